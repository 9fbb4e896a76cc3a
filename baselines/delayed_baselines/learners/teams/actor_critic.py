"""What COMA and SQDDPG share: an actor that follows a critic's value for each of its choices."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from delayed_baselines.learners.teams.batch import Batch
from delayed_baselines.learners.teams.learner import TeamLearner


def advantages(values: Tensor, odds: Tensor) -> Tensor:
    """A(u) = Q(u) - sum over u' of pi(u') Q(u'). All are (..., choices).

    >>> import torch
    >>> advantages(torch.tensor([0.0, 4.0]), torch.tensor([0.75, 0.25]))
    tensor([-1.,  3.])
    """
    return values - (odds * values).sum(-1, keepdim=True)


def log_of(odds: Tensor) -> Tensor:
    """Finite where a choice is forbidden."""
    return odds.clamp(min=1e-20).log()


@dataclass(eq=False, repr=False, kw_only=True)
class TeamActorCritic(TeamLearner):
    critic_learning_rate: float = 3e-3
    exploration_final_eps: float = 0.02
    ent_coef: float = 0.1
    normalize_advantage: bool = True
    """Otherwise advantages are in the reward's units, and so is `ent_coef`."""

    ranges: ClassVar[dict[str, tuple[float, float]]] = TeamLearner.ranges | {"ent_coef": (0, 10**6)}

    def _gains(self, batch: Batch, outputs: Tensor, odds: Tensor) -> Tensor:
        """Each choice's advantage, from the critic's (T + 1, B, agents, choices) outputs."""
        gains = advantages(outputs, odds).detach().masked_fill(batch.forbidden, 0)
        if not self.normalize_advantage:
            return self.units.scale * gains
        is_real = ~batch.forbidden * batch.is_step[..., None, None]
        return gains / ((gains.square() * is_real).sum() / is_real.sum() + 1e-16).sqrt()

    def _with_entropy(self, objective: Tensor, odds: Tensor) -> Tensor:
        """The loss of each step, from each agent's objective."""
        return (self.ent_coef * (odds * log_of(odds)).sum(3) - objective).mean(2)
