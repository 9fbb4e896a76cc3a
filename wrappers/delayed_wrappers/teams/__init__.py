"""Several agents on SB3: a slot for each, a learner for each, and credit that sees them all."""
