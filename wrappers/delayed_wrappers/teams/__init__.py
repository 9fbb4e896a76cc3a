"""What teams need of no learner: joint views, padding, and credit that sees all the agents."""
