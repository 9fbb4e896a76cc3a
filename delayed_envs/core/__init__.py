"""What all tasks share: the batch contract, its adapters, random streams and drawing."""
