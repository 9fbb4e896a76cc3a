"""QMIX (Rashid et al., 2018): the team's value rises with each agent's own."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from delayed_baselines.learners.teams.batch import Batch, Layout
from delayed_baselines.learners.teams.learner import TeamLearner
from delayed_baselines.learners.teams.networks import Memory
from delayed_baselines.learners.teams.policy import best


class MonotonicMixer(nn.Module):
    """Q = |w2(s)| . elu(|W1(s)| q + b1(s)) + b2(s), so each agent's best action is the team's."""

    def __init__(self, layout: Layout, width: int, mixing_width: int) -> None:
        super().__init__()
        self.sizes = [layout.agents * mixing_width, mixing_width, mixing_width, 1]
        self.hyper = nn.Sequential(
            nn.Linear(layout.central, width), nn.ReLU(True), nn.Linear(width, sum(self.sizes))
        )

    def forward(self, values: Tensor, central: Tensor) -> Tensor:
        """(..., agents) and (..., size) -> (..., 1)."""
        first, bias, second, offset = self.hyper(central).split(self.sizes, -1)
        weighted = values[..., None] * first.abs().unflatten(-1, (values.shape[-1], -1))
        hidden = nn.functional.elu(weighted.sum(-2) + bias)
        return (hidden * second.abs()).sum(-1, keepdim=True) + offset


class AdditiveMixer(nn.Module):
    """VDN (Sunehag et al., 2018)."""

    def forward(self, values: Tensor, central: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True)


@dataclass(eq=False, repr=False, kw_only=True)
class QMIX(TeamLearner):
    """Recurrent agents under a monotonic mixer, trained by double Q-learning.

    Its targets are Peng's Q(lambda). The paper's have `td_lambda=0`.

    `credit` is each agent's value of the action that it took, before mixing.

    >>> QMIX("MlpPolicy", "AliceBob-v0").team["agents"]
    ['bob', 'alice']
    """

    memory: Memory = "lstm"
    mixer: Literal["monotonic", "additive"] = "monotonic"
    mixing_width: int = 32

    is_greedy: ClassVar[bool] = True
    ranges: ClassVar[dict[str, tuple[float, float]]] = TeamLearner.ranges | {
        "mixing_width": (1, 4096)
    }

    def _make_critic(self) -> nn.Module:
        if self.mixer == "additive":
            return AdditiveMixer()
        return MonotonicMixer(self.layout, self.width, self.mixing_width)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.network_target = deepcopy(self.policy.network).requires_grad_(False)
        self.network_target.to(self.device)  # which packs a copied LSTM's weights for cuDNN

    def _replay_step(self, tables: Sequence[Tensor], weights: Tensor) -> None:
        self._descend("loss", self._loss, [self.policy, self.critic], tables, weights)

    def _loss(self, batch: Batch) -> Tensor:
        values, central = self.policy.network(batch), batch.central()
        with torch.no_grad():  # the online network chooses, and the target one values the choice
            ahead = (self.network_target(batch) * best(values, batch.forbidden)).sum(3)
            targets = self._targets(batch, self.critic_target(ahead, central))
        return (self.critic((values * batch.actions).sum(3), central) - targets).square()[..., 0]

    def _shares(self, batch: Batch) -> Tensor:
        return self.units.scale * (self.policy.network(batch) * batch.actions).sum(3)

    def _followers(self) -> list[tuple[nn.Module, nn.Module]]:
        return [*super()._followers(), (self.network_target, self.policy.network)]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "network_target"], []
