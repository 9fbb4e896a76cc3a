"""Alice & Bob: two agents unlock each other's rooms, and then reach a treasure."""
