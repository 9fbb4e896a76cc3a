"""The key, gifts and goal task."""
