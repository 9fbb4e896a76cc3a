"""One SB3 learner for each agent of a team."""
