"""The episode batch that credit methods are fitted on and score."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

Observations = np.ndarray | dict[str, np.ndarray]


def map_observations(function: Callable[..., Any], *observations: Any) -> Any:
    """Apply `function` to arrays, or key by key to dicts of arrays."""
    if observations[0] is None:
        return None
    if isinstance(observations[0], dict):
        return {key: function(*(obs[key] for obs in observations)) for key in observations[0]}
    return function(*observations)


@dataclass(frozen=True, eq=False)
class Episodes:
    """B episodes packed end to end into N steps, so uneven lengths cost no padding.

    An episode that is neither terminated nor truncated is still running. A team's batch has
    an agent axis after the first in `observations`, `actions` and `last_observations`.

    >>> batch = Episodes(
    ...     observations=np.arange(3), actions=np.zeros(3), rewards=np.array([0.0, 8.0, 1.0]),
    ...     lengths=np.array([2, 1]), last_observations=np.array([10, 20]),
    ...     terminated=np.array([True, True]), truncated=np.array([False, False]))
    >>> batch.returns, batch.time, batch.next_observations
    (array([8., 1.]), array([0, 1, 0]), array([ 1, 10, 20]))
    >>> batch.pad(batch.rewards).tolist()
    [[0.0, 8.0], [1.0, 0.0]]
    """

    observations: Observations
    """(N, ...) what the agent saw before each action."""
    actions: np.ndarray
    """(N, ...) what the environment received."""
    rewards: np.ndarray
    """(N,) the environment's own rewards: no normalisation, no bootstrap. Read-only."""
    lengths: np.ndarray
    """(B,) steps in each episode."""
    last_observations: Observations
    """(B, ...) what the agent saw after each episode's last action."""
    terminated: np.ndarray
    """(B,) the episode reached its natural end."""
    truncated: np.ndarray
    """(B,) the episode was cut off instead."""
    encoded: Any = field(default=None, init=False)
    """(N, ...) what the method's `encode_once` made of these steps. `replace` drops it."""

    def __post_init__(self) -> None:
        if len(self.lengths) == 0 or self.lengths.min() < 1:
            raise ValueError("A batch needs at least one episode, and each at least one step.")
        for name, value in self._arrays():
            expected = self.lengths.sum() if name in _PER_STEP else len(self.lengths)
            if len(value) != expected:
                raise ValueError(f"{name} has {len(value)} rows, but lengths imply {expected}.")
        if not np.isfinite(self.rewards).all():
            raise ValueError("A reward is NaN or infinite, so no credit can be assigned.")
        # Credit is compared with these, so editing them in place would look like no change.
        object.__setattr__(self, "rewards", self.rewards.view())
        self.rewards.flags.writeable = False

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Episodes:
        """One episode, as a batch of one that shares this batch's memory."""
        index = range(len(self))[index]
        steps = slice(self.starts[index], self.starts[index] + self.lengths[index])
        return self._pick(steps, slice(index, index + 1))

    def select(self, indices: np.ndarray) -> Episodes:
        """A copy of the episodes at the integer `indices`."""
        lengths = self.lengths[indices]
        shifts = self.starts[indices] - (np.cumsum(lengths) - lengths)
        return self._pick(np.arange(lengths.sum()) + np.repeat(shifts, lengths), indices)

    @staticmethod
    def concatenate(batches: Sequence[Episodes]) -> Episodes:
        """A copy of all the episodes of several batches, in order."""
        return _build(**{name: _concatenate(batches, name) for name in _FIELDS})

    @staticmethod
    def join(pieces: Sequence[Episodes]) -> Episodes:
        """A copy of one episode, from its consecutive pieces."""
        steps = {name: _concatenate(pieces, name) for name in _PER_STEP}
        ending = {name: _concatenate(pieces[-1:], name) for name in _FIELDS if name not in steps}
        return _build(**steps, **ending | {"lengths": np.array([len(steps["rewards"])])})

    @cached_property
    def starts(self) -> np.ndarray:
        """(B,) the row of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def ends(self) -> np.ndarray:
        """(B,) the row of each episode's last step."""
        return np.cumsum(self.lengths) - 1

    @cached_property
    def time(self) -> np.ndarray:
        """(N,) each step's index within its episode."""
        return np.arange(len(self.rewards)) - self.per_step(self.starts)

    @property
    def finished(self) -> np.ndarray:
        """(B,) terminated or truncated."""
        return self.terminated | self.truncated

    @property
    def returns(self) -> np.ndarray:
        """(B,) undiscounted sums of the rewards."""
        return np.add.reduceat(self.rewards, self.starts)

    @property
    def next_observations(self) -> Observations:
        """(N, ...) what the agent saw after each action."""

        def shift(before: np.ndarray, last: np.ndarray) -> np.ndarray:
            after = np.roll(before, -1, axis=0)
            after[self.ends] = last
            return after

        return map_observations(shift, self.observations, self.last_observations)

    @property
    def mask(self) -> np.ndarray:
        """(B, T) true at real steps, so that `padded[mask]` packs a padded array again."""
        return np.arange(self.lengths.max()) < self.lengths[:, None]

    @cached_property
    def nbytes(self) -> int:
        return sum(value.nbytes for _, value in self._arrays())

    def with_encoded(self, encoded: Any) -> Episodes:
        return _build(**{name: getattr(self, name) for name in _FIELDS} | {"encoded": encoded})

    def per_step(self, values: np.ndarray) -> np.ndarray:
        """(B, ...) -> (N, ...): each episode's value at every one of its steps."""
        return np.repeat(values, self.lengths, axis=0)

    def pad(self, values: np.ndarray) -> np.ndarray:
        """(N, ...) -> (B, T, ...), with zeros after each episode's end."""
        padded = np.zeros((len(self), self.lengths.max(), *values.shape[1:]), values.dtype)
        padded[self.mask] = values
        return padded

    def sum_ahead(self, values: np.ndarray) -> np.ndarray:
        """(N, ...) -> (N, ...): the sum from each step, inclusive, to its episode's end."""
        totals = np.cumsum(values, axis=0, dtype=np.float64)
        return self.per_step(totals[self.ends]) - totals + values

    def _pick(self, steps: Any, episodes: Any) -> Episodes:
        def pick(name: str) -> Any:
            rows = steps if name in _PER_STEP else episodes
            return map_observations(lambda array: array[rows], getattr(self, name))

        return _build(**{name: pick(name) for name in _FIELDS})

    def _arrays(self) -> list[tuple[str, np.ndarray]]:
        return [
            (name, array)
            for name in _FIELDS
            if (value := getattr(self, name)) is not None
            for array in (value.values() if isinstance(value, dict) else [value])
        ]


_FIELDS = tuple(each.name for each in fields(Episodes))
_PER_STEP = ("observations", "actions", "rewards", "encoded")


def _build(encoded: Any, **arrays: Any) -> Episodes:
    episodes = Episodes(**arrays)
    object.__setattr__(episodes, "encoded", encoded)
    return episodes


def _concatenate(batches: Sequence[Episodes], name: str) -> Any:
    columns = (getattr(batch, name) for batch in batches)
    return map_observations(_end_to_end, *columns)


def _end_to_end(*arrays: Any) -> Any:
    """By the arrays' own library, so that torch tensors stay on their device."""
    library = np if isinstance(arrays[0], np.ndarray) else inspect.getmodule(type(arrays[0]))
    assert library is not None
    return library.concatenate(arrays)
