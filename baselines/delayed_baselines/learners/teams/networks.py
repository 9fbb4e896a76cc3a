"""The networks that the learners share. Tensors are (time, episodes, agents, ...)."""

from typing import Literal

import torch
from torch import Tensor, nn

from delayed_baselines.learners.teams.batch import Batch, Layout

Memory = Literal["lstm", "gru", "none", None]  # the command line reads the word none as None
Recollection = tuple[Tensor, ...]
"""Each (slots, ...): the last actions, and then the recurrent layer's state. Empty at the start."""


class Head(nn.Linear):
    """Starts near zero, so that no action is favoured at first.

    Each output is a common part plus its own (Wang et al., 2016). The common one carries the
    state's value, so that an action seldom taken is not left behind as that changes.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, 1 + outputs)
        self.weight.data.mul_(0.01)
        self.bias.data.zero_()

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(
            hidden, self.weight[1:] + self.weight[0], self.bias[1:] + self.bias[0]
        )


class AgentNetwork(nn.Module):
    """One network for all agents, told which it is. With memory it also reads its last action."""

    def __init__(self, layout: Layout, width: int, memory: Memory) -> None:
        super().__init__()
        kind = {"lstm": nn.LSTM, "gru": nn.GRU, "none": nn.Linear}[memory or "none"]
        self.is_recurrent = kind is not nn.Linear
        self.first = nn.Linear(layout.features + self.is_recurrent * layout.actions, width)
        self.identities = nn.Parameter(torch.randn(layout.agents, width) / width**0.5)
        self.second = kind(width, width)
        self.head = Head(width, layout.actions)

    def forward(self, batch: Batch) -> Tensor:
        """(T + 1, B, agents, outputs) over whole episodes."""
        before = nn.functional.pad(batch.actions[:-1], (0, 0) * 3 + (1, 0))
        return self._outputs(batch.observations, before, ())[0]

    def step(self, seen: Tensor, recollection: Recollection) -> tuple[Tensor, Recollection]:
        """(slots, features) -> (slots, outputs), and the recurrent layer's new state."""
        seen = seen.view(1, -1, len(self.identities), seen.shape[1])
        shape = *seen.shape[:3], self.head.out_features - 1
        before = recollection[0].view(shape) if recollection else seen.new_zeros(shape)
        outputs, carried = self._outputs(seen, before, recollection[1:])
        return outputs.flatten(0, 2), carried

    def _outputs(
        self, seen: Tensor, before: Tensor, carried: Recollection
    ) -> tuple[Tensor, Recollection]:
        inputs = torch.cat([seen, before], 3) if self.is_recurrent else seen
        hidden = (self.first(inputs) + self.identities).relu_()
        if not self.is_recurrent:
            return self.head(self.second(hidden).relu()), ()
        start = [part[None] for part in carried]  # an LSTM has two parts, and a GRU a bare one
        outputs, end = self.second(
            hidden.flatten(1, 2), start[0] if len(start) == 1 else start or None
        )
        parts = end if isinstance(end, tuple) else (end,)
        return self.head(outputs.view_as(hidden)), tuple(part[0] for part in parts)


class CoalitionCritic(nn.Module):
    """For each agent, a value given the central inputs and the actions of some of the agents."""

    def __init__(self, layout: Layout, width: int, outputs: int) -> None:
        super().__init__()
        self.central = nn.Linear(layout.central, width)
        self.own = nn.Linear(layout.features, width, bias=False)
        self.identities = nn.Parameter(torch.randn(layout.agents, width) / width**0.5)
        # A 1 beside each action tells one of all zeros from one that is hidden.
        self.others = nn.Linear(layout.agents * (layout.actions + 1), width, bias=False)
        self.second = nn.Linear(width, width)
        self.head = Head(width, outputs)

    def forward(
        self, batch: Batch, actions: Tensor, visible: Tensor, extra: Tensor | float = 0
    ) -> Tensor:
        """(T + 1, B, K, agents, outputs), in which agent i sees j's action if visible[b, k, i, j].

        `extra` is added to each agent's first layer.
        """
        context = self.own(batch.observations) + (self.identities + extra)
        context += self.central(batch.central())[:, :, None]
        marked = nn.functional.pad(actions, (0, 1), value=1).flatten(2)[:, :, None, None]
        shown = marked * visible.repeat_interleave(actions.shape[3] + 1, 3)
        hidden = (self.others(shown) + context[:, :, None]).relu_()
        return self.head(self.second(hidden).relu())
