"""Grids of runs. The driver imports no torch: only its workers do."""
