"""One replay, whose windows, priorities and relabelling combine. It needs neither SB3 nor torch."""
