"""Teaches a Q head the demonstrations' tokens directly, which the paper does not."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from delayed_baselines.learners.seq2seq.heads import Values
from delayed_plugins.tokens import Demonstrations

# In units of the best demonstration's reward: a token e times as common is this much better.
TEMPERATURE = 0.05


class Examples:
    """Draws demonstrations, a source by the square root of its count.

    A common source is played often enough to be learned from its rewards, and a rare one is not.
    """

    def __init__(self, pairs: Demonstrations) -> None:
        _, places, counts = np.unique(
            pairs.sources, axis=0, return_inverse=True, return_counts=True
        )
        self._pairs, self._bounds = pairs, np.cumsum(counts[places] ** -0.5)

    def draw(self, count: int, rng: np.random.Generator) -> Demonstrations:
        rows = self._bounds.searchsorted(rng.random(count) * self._bounds[-1])
        return self._pairs.take(rows)


def imitation_loss(values: Values, actions: Tensor, first: int) -> Tensor:
    """(N - first,) cross-entropy of the steps from `first` on, with Q / TEMPERATURE as logits.

    This is the regulariser of conservative Q-learning (Kumar et al., 2020). A TD loss moves only
    the token that was said, so without it every other token must be tried to be ruled out.
    """
    shown = values._replace(features=values.features[first:], shift=values.shift[first:])
    return functional.cross_entropy(shown.means() / TEMPERATURE, actions[first:], reduction="none")
