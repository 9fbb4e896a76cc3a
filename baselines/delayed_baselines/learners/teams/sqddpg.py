"""SQDDPG (Wang et al., 2020): each actor raises its own Shapley Q-value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from delayed_baselines.learners.teams.actor_critic import TeamActorCritic
from delayed_baselines.learners.teams.batch import Batch, Layout
from delayed_baselines.learners.teams.networks import CoalitionCritic
from delayed_wrappers.stas.orders import draw_orders

# Holds a continuous actor's outputs back from where tanh has no gradient.
SATURATION_PENALTY = 1e-3


class MarginalCritic(nn.Module):
    """What an agent's action adds to those of the agents before it."""

    def __init__(self, layout: Layout, width: int, is_discrete: bool) -> None:
        super().__init__()
        self.coalition = CoalitionCritic(layout, width, layout.actions if is_discrete else 1)
        self.own = None if is_discrete else nn.Linear(layout.actions, width, bias=False)

    def outputs(self, batch: Batch, actions: Tensor, before: Tensor) -> Tensor:
        """(T + 1, B, K, agents, each choice or 1). No gradient reaches the others' actions."""
        own = 0 if self.own is None else self.own(actions)
        return self.coalition(batch, actions.detach(), before, own)

    def forward(self, batch: Batch, actions: Tensor, before: Tensor) -> Tensor:
        """(T + 1, B, K, agents) for `actions`."""
        outputs = self.outputs(batch, actions, before)
        return (outputs * actions[:, :, None] if self.own is None else outputs).sum(4)


@dataclass(eq=False, repr=False, kw_only=True)
class SQDDPG(TeamActorCritic):
    """An agent's Shapley Q-value is its mean marginal over sampled orders of the agents.

    The critic learns that their sum is the team's value. `credit` is each agent's.
    """

    learning_rate: float | Callable[[float], float] = 1e-3
    coalitions: int = 1
    """The orders drawn for each episode of a batch."""
    coalition_loss: float = 1.0
    """The weight of fitting every partial sum too. The paper's loss fixes only the total."""
    policy_delay: int = 2
    """Critic steps for each of the actor's."""
    action_noise_std: float = 0.3
    """The least deviation of a continuous action's noise, as a share of half its range."""

    needs_choices: ClassVar[bool] = False
    ranges: ClassVar[dict[str, tuple[float, float]]] = TeamActorCritic.ranges | {
        "coalitions": (1, 1000),
        "coalition_loss": (0, 1000),
        "policy_delay": (1, 10**6),
        "action_noise_std": (0, 10),
    }

    @property
    def exploration_rate(self) -> float:
        rate = super().exploration_rate
        return rate if self.policy.code.is_discrete else max(rate, self.action_noise_std)

    def _make_critic(self) -> nn.Module:
        return MarginalCritic(self.layout, self.width, self.policy.code.is_discrete)

    def _replay_step(self, tables: Sequence[Tensor], weights: Tensor) -> None:
        self._descend("critic_loss", self._critic_loss, [self.critic], tables, weights)
        if self._n_updates % self.policy_delay == 0:
            self._descend("actor_loss", self._actor_loss, [self.policy], tables, weights)

    def _critic_loss(self, batch: Batch) -> Tensor:
        before = self._before(self._generator(), batch.rewards.shape[1], self.coalitions)
        with torch.no_grad():
            next_actions = self.policy.choose(self.policy.network(batch), batch.forbidden)
            ahead = self.critic_target(batch, next_actions, before).mean(2).sum(2, keepdim=True)
            targets = self._targets(batch, ahead)
        marginals = self.critic(batch, batch.actions, before)
        team_error = (marginals.mean(2).sum(2) - targets[..., 0]).square()
        # Least when the sum up to each agent is the expected return, given those agents' actions.
        partial_sums = marginals + (marginals[..., None, :] * before).sum(4)
        coalition_error = (partial_sums - targets[..., None]).square().mean((2, 3))
        return team_error + self.coalition_loss * coalition_error

    def _actor_loss(self, batch: Batch) -> Tensor:
        before = self._before(self._generator(), batch.rewards.shape[1], self.coalitions)
        outputs = self.policy.network(batch)
        actions = self.policy.choose(outputs, batch.forbidden)
        if not self.policy.code.is_discrete:
            values = self.critic(batch, actions, before).mean((2, 3))
            return SATURATION_PENALTY * outputs.square().mean((2, 3)) - values
        # The exact mean over an agent's choices, which Gumbel-softmax would only estimate.
        odds = self.policy.probabilities(outputs, batch.forbidden)
        with torch.no_grad():
            gains = self._gains(batch, self.critic.outputs(batch, actions, before).mean(2), odds)
        return self._with_entropy((odds * gains).sum(3), odds)

    def _shares(self, batch: Batch) -> Tensor:
        # Rotations and their reverses: every agent has every place twice, and 3 have every order.
        before = self._before(np.random.default_rng(0), 1, 2 * self.layout.agents)
        each = (self.critic(batch, batch.actions, order) for order in before.split(1, 1))
        values = self.units.scale * torch.cat(list(each), 2).mean(2)
        return values + self.units.returns.mean / self.layout.agents

    def _before(self, rng: np.random.Generator, episodes: int, count: int) -> Tensor:
        """(episodes, count, agents, agents) 1 where the second agent joins before the first."""
        places = draw_orders(rng, episodes, count, self.layout.agents).argsort()
        is_before = places[..., None, :] < places[..., None]
        return torch.as_tensor(is_before.astype(np.float32), device=self.device)
