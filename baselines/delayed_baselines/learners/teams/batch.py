"""A team's episodes as tables of floats, and several of them as a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from delayed_wrappers.nets.scan import linear_scan

# A batch goes through the networks in parts of about this many steps of one agent.
PART_STEPS = 2**14


@dataclass(frozen=True)
class Batch:
    """B episodes, time first. The row after an episode's last step is where it ended.

    Padding is zeros, which is why choices are marked as forbidden and not as allowed.
    """

    observations: Tensor
    """(T + 1, B, agents, features)"""
    states: Tensor
    """(T + 1, B, size), where the size is 0 unless the environment has a state of its own."""
    forbidden: Tensor
    """(T + 1, B, agents, choices)"""
    actions: Tensor
    """(T + 1, B, agents, choices or numbers), in `ActionCode`'s form."""
    rewards: Tensor
    """(T + 1, B)"""
    is_step: Tensor
    """(T + 1, B) 1 or 0"""
    has_future: Tensor
    """(T + 1, B) 1 at steps, and where an episode was cut short."""

    def central(self) -> Tensor:
        """(T + 1, B, size) what a central critic reads: all observations, and any state."""
        seen = self.observations.flatten(2)
        return torch.cat([seen, self.states], 2) if self.states.shape[2] else seen


@dataclass(frozen=True)
class Layout:
    """A table has a row for each time, which holds `Batch`'s fields in their order."""

    agents: int
    features: int
    state: int
    actions: int

    @property
    def widths(self) -> list[int]:
        by_action = self.agents * self.actions
        return [self.agents * self.features, self.state, by_action, by_action, 3]

    @property
    def central(self) -> int:
        return self.agents * self.features + self.state

    @staticmethod
    def rows(
        seen: Tensor, states: Tensor, forbidden: Tensor, actions: Tensor, scalars: Tensor
    ) -> Tensor:
        """(N, width) for N teams. `scalars` has the reward, `is_step` and `has_future`."""
        by_team = [part.reshape(len(scalars), -1) for part in (seen, forbidden, actions)]
        return torch.cat([by_team[0], states, *by_team[1:], scalars], 1)

    def batch(self, tables: Sequence[Tensor]) -> Batch:
        seen, states, forbidden, actions, scalars = pad_sequence(list(tables)).split(self.widths, 2)
        by_agent = (part.unflatten(2, (self.agents, -1)) for part in (seen, forbidden, actions))
        seen, forbidden, actions = by_agent
        return Batch(
            seen.contiguous(), states, forbidden.bool(), actions.contiguous(), *scalars.unbind(2)
        )

    def parts(self, tables: Sequence[Tensor]) -> Iterator[list[int]]:
        """Indices, longest first, in parts of bounded size."""
        rest = sorted(range(len(tables)), key=lambda index: -len(tables[index]))
        while rest:
            size = max(1, PART_STEPS // (len(tables[rest[0]]) * self.agents))
            yield rest[:size]
            rest = rest[size:]


def lambda_returns(batch: Batch, values: Tensor, gamma: float, td_lambda: float) -> Tensor:
    """G(t) = r(t) + gamma ((1 - lambda) V(t + 1) + lambda G(t + 1)), like `values`: (T + 1, B, N).

    Where an episode terminated G is 0, and where it was cut short G is V.
    """
    is_step, values = batch.is_step[..., None], values * batch.has_future[..., None]
    ahead = gamma * (1 - td_lambda) * values.roll(-1, 0)
    own = torch.lerp(values, batch.rewards[..., None] + ahead, is_step)
    return linear_scan((gamma * td_lambda * is_step).flip(0), own.flip(0)).flip(0)
