"""Randomized return decomposition (Ren, Guo, Zhou and Peng, 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delayed_plugins import Episodes, StepwiseMethod, check_range
from delayed_wrappers.nets.replayed import ReplayedModel, perceptron


def decomposition_loss(sample: Tensor, length: int, total: Tensor, unbiased: bool) -> Tensor:
    """(length x the mean of the (K,) `sample` - total)^2, for K of an episode's steps.

    Sampling adds that estimate's variance to the loss, which evens out the rewards. `unbiased`
    subtracts it, so that the mean over all samples is the whole episode's squared error.

    >>> [decomposition_loss(torch.tensor([1.0, 3.0]), 4, 5, u).item() for u in (False, True)]
    [9.0, 1.0]
    """
    error, count = (length * sample.mean() - total).square(), len(sample)
    if unbiased and count < length:
        return error - length * (length - count) * sample.var() / count
    return error


@dataclass(eq=False)
class RRD(ReplayedModel, StepwiseMethod):
    """credit(t) = r(step t), fitted so that a random sample of steps adds up to the return."""

    hidden: int = 64
    subsequence: int = 64
    """K, the steps drawn from each episode."""
    unbiased: bool = False

    def __post_init__(self) -> None:
        check_range("subsequence", self.subsequence, 2, self.max_length)
        super().__post_init__()

    @torch.no_grad()
    def credit(self, episodes: Episodes) -> np.ndarray:
        if not self._has_met_reward:
            return episodes.rewards
        return (self._return_size * self._shares(self._inputs(episodes))).cpu().numpy()

    def _build(self, width: int) -> nn.Module:
        return perceptron(width, self.hidden)

    def _shares(self, inputs: Tensor) -> Tensor:
        """Rewards, as shares of a typical return."""
        return self._network(inputs)[:, 0] / self._totals.mean[1]

    def _loss(self, episodes: Sequence[Tensor]) -> tuple[Tensor, int]:
        drawn = [rows[self._rng.permutation(len(rows))[: self.subsequence]] for rows in episodes]
        inputs, _ = self._inputs_and_rewards(drawn)
        samples, size = self._shares(inputs).split(list(map(len, drawn))), self._return_size
        losses = [
            decomposition_loss(sample, len(rows), rows[:, -1].sum() / size, self.unbiased)
            for sample, rows in zip(samples, episodes, strict=True)
        ]
        return torch.stack(losses).mean(), len(inputs)
