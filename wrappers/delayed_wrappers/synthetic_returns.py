"""Synthetic returns, by state-associative learning (Raposo et al., 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from delayed_plugins import Episodes, StepwiseMethod, check_range
from delayed_wrappers.nets.replayed import ReplayedModel, perceptron


def predicted_rewards(contributions: Tensor, gates: Tensor, own: Tensor) -> Tensor:
    """gate_t x the sum of contribution_k over k < t, + own_t. All are (T,), of one episode.

    >>> predicted_rewards(torch.tensor([2.0, 4, 8]), torch.tensor([1, 0, 0.5]), torch.ones(3))
    tensor([1., 1., 4.])
    """
    return gates * (contributions.cumsum(0) - contributions) + own


@dataclass(eq=False)
class SyntheticReturns(ReplayedModel, StepwiseMethod):
    """credit(t) = alpha x c(step t) + beta x r(t), where c is what a step adds to later rewards.

    Each reward is modelled apart, so a distractor's noise need not drown a payout.
    """

    learning_rate: float = 0.001
    alpha: float = 0.3
    beta: float = 1.0

    def __post_init__(self) -> None:
        check_range("alpha", self.alpha, 0, 1000)
        check_range("beta", self.beta, 0, 1000)
        super().__post_init__()

    @torch.no_grad()
    def credit(self, episodes: Episodes) -> np.ndarray:
        if not self._has_met_reward:
            return self.beta * episodes.rewards
        contribution, *_ = self._network.children()
        synthetic = self._reward_size * contribution(self._inputs(episodes))[:, 0]
        return self.alpha * synthetic.cpu().numpy() + self.beta * episodes.rewards

    def _build(self, width: int) -> nn.Module:
        return nn.ModuleList(
            perceptron(each, self.hidden) for each in (width, width + 1, width + 1)
        )

    def _loss(self, episodes: Sequence[Tensor]) -> tuple[Tensor, int]:
        inputs, rewards = self._inputs_and_rewards(episodes)
        lengths = list(map(len, episodes))
        # With no clock to tell them the last step, the gate and b could not place a final payout.
        marked = functional.pad(inputs, (0, 1))
        marked[np.cumsum(lengths) - 1, -1] = 1
        contribution, gate, own = self._network.children()
        outputs = torch.cat([contribution(inputs), gate(marked), own(marked)], 1)
        predicted = [
            predicted_rewards(each[:, 0], each[:, 1].sigmoid(), each[:, 2])
            for each in outputs.split(lengths)
        ]
        return (torch.cat(predicted) - rewards / self._reward_size).square().mean(), len(inputs)
