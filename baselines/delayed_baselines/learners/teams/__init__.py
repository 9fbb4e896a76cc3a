"""Learners that train a team with a central critic, and the core that they share."""
