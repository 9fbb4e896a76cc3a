"""COMA (Foerster et al., 2018): an agent's advantage over what it might have done instead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from delayed_baselines.learners.teams.actor_critic import TeamActorCritic, advantages, log_of
from delayed_baselines.learners.teams.batch import Batch
from delayed_baselines.learners.teams.networks import CoalitionCritic


def counterfactuals(critic: nn.Module, batch: Batch) -> Tensor:
    """(T + 1, B, agents, choices) the value of each choice, given the others' actions alone."""
    others = 1 - torch.eye(batch.actions.shape[2], device=batch.actions.device)
    return critic(batch, batch.actions, others[None, None])[:, :, 0]


@dataclass(eq=False, repr=False, kw_only=True)
class COMA(TeamActorCritic):
    """The critic learns TD(lambda) from the replay, and the actor from each new episode once.

    `credit` is the counterfactual advantage of each agent's action.
    """

    learning_rate: float | Callable[[float], float] = 3e-3
    batch_size: int = 16
    passes: float = 8.0
    rollout_episodes: int = 8
    exploration_initial_eps: float = 0.5

    def _make_critic(self) -> nn.Module:
        return CoalitionCritic(self.layout, self.width, self.layout.actions)

    def _replay_step(self, tables: Sequence[Tensor], weights: Tensor) -> None:
        self._descend("critic_loss", self._critic_loss, [self.critic], tables, weights)

    def _rollout_step(self, fresh: Sequence[Tensor]) -> None:
        steps = max(1, len(fresh) // self.rollout_episodes)  # as many with any number of teams
        for first in range(steps):
            self._descend("actor_loss", self._actor_loss, [self.policy], fresh[first::steps])

    def _critic_loss(self, batch: Batch) -> Tensor:
        def taken(critic: nn.Module) -> Tensor:
            return (counterfactuals(critic, batch) * batch.actions).sum(3)

        targets = self._targets(batch, taken(self.critic_target))
        return (taken(self.critic) - targets).square().mean(2)

    def _actor_loss(self, batch: Batch) -> Tensor:
        outputs = self.policy.network(batch)
        odds = self.policy.probabilities(outputs, batch.forbidden, self.exploration_rate)
        with torch.no_grad():
            gains = self._gains(batch, counterfactuals(self.critic, batch), odds)
        return self._with_entropy((log_of(odds) * gains * batch.actions).sum(3), odds)

    def _shares(self, batch: Batch) -> Tensor:
        odds = self.policy.probabilities(self.policy.network(batch), batch.forbidden)
        gains = advantages(counterfactuals(self.critic, batch), odds)
        return self.units.scale * (gains * batch.actions).sum(3)
