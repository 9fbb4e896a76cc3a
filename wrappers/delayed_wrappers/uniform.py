"""The simplest redistribution, against which a learned one has to be judged."""

from dataclasses import dataclass

import numpy as np

from delayed_plugins import CreditMethod, Episodes


@dataclass(eq=False)
class Uniform(CreditMethod):
    """credit(t) = the episode's return / its length."""

    keeps_return = True

    def credit(self, episodes: Episodes) -> np.ndarray:
        return episodes.per_step(episodes.returns / episodes.lengths)
