"""A complete credit method. Copy this folder, rename it, and change `credit`."""

from dataclasses import dataclass

import numpy as np

from delayed_plugins import CreditMethod, Episodes, check_range


@dataclass(eq=False)
class SpreadBack(CreditMethod):
    """Shares part of each reward evenly among its own step and all the steps before it."""

    share: float = 1.0  # a field is an option: --method-kwargs share=0.5

    causal = False  # a step's credit depends on later rewards, so it waits for the episode's end
    keeps_return = True

    def __post_init__(self) -> None:
        check_range("share", self.share, 0, 1)

    def credit(self, episodes: Episodes) -> np.ndarray:
        spread = episodes.sum_ahead(episodes.rewards / (episodes.time + 1))
        return self.share * spread + (1 - self.share) * episodes.rewards
