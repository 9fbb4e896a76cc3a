"""From a team's episodes to the network's standardised inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from delayed_plugins import Episodes, Setting, map_observations
from delayed_wrappers.nets.encoding import encode, encoded_width, squared_pairs
from delayed_wrappers.nets.moments import Moments

# A pair's nearness halves at this share of an observed number's typical size.
NEAR = 0.25


def has_coordinates(space: spaces.Space) -> bool:
    """Whether observations are a vector of signed numbers, as offsets and velocities are."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and bool((space.low < 0).any())


def tracks_of(setting: Setting, episodes: Episodes) -> list[Tensor]:
    """For each episode, (T + 1, agents, width): observations beside actions, and the last one."""

    def by_agent(space: spaces.Space, batch: Any) -> Tensor:
        rows = map_observations(lambda array: array.reshape(-1, *array.shape[2:]), batch)
        return encode(space, rows, setting.device).unflatten(0, (-1, setting.n_agents))

    seen, done = setting.observation_space, setting.action_space
    steps = torch.cat([by_agent(seen, episodes.observations), by_agent(done, episodes.actions)], -1)
    last = nn.functional.pad(by_agent(seen, episodes.last_observations), (0, encoded_width(done)))
    if not (steps.square().sum() + last.square().sum()).isfinite():
        raise ValueError("An observation or action is NaN, infinite or too large to square.")
    pairs = zip(steps.split(episodes.lengths.tolist()), last.split(1), strict=True)
    return [torch.cat(pair) for pair in pairs]


class Inputs(nn.Module):
    """A step's time, observation and action, then any outcome, and then any pairs.

    A reward often depends on how far apart two things are, which a network is slow to discover
    from one number an episode. So every two neighbouring numbers of the latest observation are
    also read as a vector, whose length and nearness to zero are inputs.
    """

    def __init__(self, setting: Setting, outcomes: bool, pairs: bool) -> None:
        super().__init__()
        self.outcomes, self.pairs = outcomes, pairs
        self.seen = encoded_width(setting.observation_space)
        self.width = 1 + (1 + outcomes) * self.seen + encoded_width(setting.action_space)
        self.width += 2 * pairs * (self.seen - 1)
        self.observed, self.moments = Moments(self.seen), Moments(self.width)

    def forward(self, tracks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(B, T, agents, width) inputs, and (B, T) which steps are real."""
        raw, is_real = self._raw(tracks)
        return self.moments.standardise_(raw), is_real

    def observe(self, tracks: Sequence[Tensor]) -> None:
        """Take new episodes into the units."""
        self.observed.add(torch.cat(list(tracks)).flatten(0, 1)[:, : self.seen])
        raw, is_real = self._raw(tracks)
        self.moments.add(raw[is_real].flatten(0, 1))

    def _raw(self, tracks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        padded = pad_sequence(list(tracks), batch_first=True)
        steps, after = padded[:, :-1], padded[:, 1:, :, : self.seen]
        time = torch.arange(steps.shape[1], device=steps.device)
        parts = [time.to(steps)[:, None, None].expand(*steps.shape[:3], 1), steps]
        parts += [after] * self.outcomes
        if self.pairs:
            squared_lengths = squared_pairs(after if self.outcomes else steps[..., : self.seen])
            near = self._squared_near()
            parts += [squared_lengths.sqrt(), near / (near + squared_lengths)]
        lengths = torch.as_tensor([len(track) - 1 for track in tracks], device=steps.device)
        return torch.cat(parts, -1), time < lengths[:, None]

    def _squared_near(self) -> Tensor:
        varies = self.observed.variance > 0
        mean_squares = (self.observed.variance + self.observed.mean**2) * varies
        return (NEAR**2 * mean_squares.sum() / varies.sum().clamp(min=1)).clamp(min=1e-30)
