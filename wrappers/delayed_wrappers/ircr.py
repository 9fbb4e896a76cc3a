"""Iterative relative credit refinement (Gangwani, Zhou and Peng, 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from delayed_plugins import CreditMethod, Episodes


@dataclass(eq=False)
class IRCR(CreditMethod):
    """credit(t) = (G - the lowest G so far) / (the highest - the lowest), for the episode's G.

    Credit is never negative on the episodes fitted, so it favours long ones.
    """

    def __post_init__(self) -> None:
        self._low, self._high = np.inf, -np.inf

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        self._low = min(self._low, float(episodes.returns.min()))
        self._high = max(self._high, float(episodes.returns.max()))
        return {}

    def credit(self, episodes: Episodes) -> np.ndarray:
        if self._high <= self._low:
            return np.zeros_like(episodes.rewards)
        return episodes.per_step((episodes.returns - self._low) / (self._high - self._low))

    def state(self) -> dict[str, np.ndarray]:
        return {"bounds": np.array([self._low, self._high])}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._low, self._high = state["bounds"].tolist()
