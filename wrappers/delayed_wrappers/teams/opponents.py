"""Notices agents that are no team. Their mean reward would teach a prey to be caught."""

import numpy as np

# Agents are opponents once this many episodes give their returns this correlation, or less.
MIN_EPISODES, OPPOSED = 100, -0.3


class OpponentWatch:
    def __init__(self) -> None:
        self._returns: list[list[float]] = []

    def finding(self, returns: np.ndarray) -> str | None:
        """Take (episodes, agents) further returns. Names two opponents, at most once."""
        if len(self._returns) >= MIN_EPISODES or returns.shape[1] == 1:
            return None
        self._returns += returns.tolist()
        if len(self._returns) < MIN_EPISODES:
            return None
        with np.errstate(invalid="ignore", divide="ignore"):  # a constant return opposes none
            opposed = np.argwhere(np.corrcoef(self._returns, rowvar=False) <= OPPOSED)
        if not len(opposed):
            return None
        return (
            f"Agents {opposed[0, 0]} and {opposed[0, 1]}, counting from 0, are opponents: one "
            "gains when the other loses."
        )
