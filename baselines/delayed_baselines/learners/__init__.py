"""The papers' own learners, as plugins."""
