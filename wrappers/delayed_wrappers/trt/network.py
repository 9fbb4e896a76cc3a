"""The recurrent network that forecasts a payout from the episode so far."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from delayed_wrappers.nets.scan import linear_scan


class ForecastNetwork(nn.Module):
    """Reads packed rows of (observation, the action that led to it, time).

    The memory is a minimal GRU (Feng et al., 2024): its gates see only the current step, so the
    recurrence is linear and one scan covers all steps at once.
    """

    centre: Tensor
    gain: Tensor
    length: Tensor
    timescales: Tensor

    def __init__(self, observation_width: int, width: int, hidden: int) -> None:
        super().__init__()
        self.observation_width = observation_width
        slots = hidden // 2
        hidden = 2 * slots
        self.embed = nn.Linear(width, hidden)
        self.write = nn.Linear(hidden, 2 * slots)
        self.read = nn.Sequential(nn.Linear(slots, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        with torch.no_grad():
            for parameter in self.read[-1].parameters():
                parameter.mul_(0.1)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.zeros(width))
        self.register_buffer("length", torch.ones(()))  # of a typical episode
        self.register_buffer("timescales", torch.linspace(1.1, 0.2, slots))

    def set_units(self, centre: np.ndarray, gain: np.ndarray, length: float) -> None:
        self.centre.copy_(torch.as_tensor(centre))
        self.gain.copy_(torch.as_tensor(gain))
        self.length.fill_(length)

    def forward(
        self, rows: Tensor, is_first: Tensor, carried: Mapping[int, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """(R, width) rows -> (R,) forecasts and (R, slots) memories.

        The memory restarts where `is_first`, from `carried[row]` if there is one.
        """
        goes_on = (~is_first)[:, None].float()
        gate, value = self.write(self._events(rows, goes_on)).chunk(2, 1)
        # Untrained, each slot remembers for about length ** timescale steps.
        gate = torch.sigmoid(gate - self.timescales * self.length.log())
        written = gate * value
        if carried:
            written[list(carried)] = torch.stack(list(carried.values()))
        memory = linear_scan((1 - gate) * goes_on, written)
        return self.read(memory)[:, 0], memory

    def _events(self, rows: Tensor, goes_on: Tensor) -> Tensor:
        """Half the units pair an action with what it was taken on, and half with what followed."""
        # Standardising the weights is far cheaper than standardising the rows.
        weight, split = self.embed.weight * self.gain, self.observation_width
        seen, done = (
            functional.linear(rows[:, part], weight[:, part], -weight[:, part] @ self.centre[part])
            for part in (slice(split), slice(split, None))
        )
        before, after = seen.chunk(2, 1)
        paired = torch.cat([before.roll(1, 0) * goes_on, after], 1)
        return torch.relu(paired + done + self.embed.bias)
