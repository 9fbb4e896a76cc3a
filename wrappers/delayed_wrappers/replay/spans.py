"""Finds the episodes in a ring. Time here counts an environment's steps since the ring was new."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from delayed_wrappers.replay.ring import Ring


@dataclass(frozen=True)
class Spans:
    """B runs of one environment's consecutive steps, each within one episode."""

    ring: Ring
    envs: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def since(cls, ring: Ring, times: np.ndarray) -> Self:
        """Each environment's stored steps from its entry in `times` on, by their last step."""
        now, times = ring.added // ring.n_envs, np.maximum(times, oldest_time(ring))
        first = int(times.min())
        is_last = ~ring.continues[ring.rows_since(first * ring.n_envs)].reshape(-1, ring.n_envs)
        envs, lasts = (is_last & (np.arange(first, now)[:, None] >= times)).T.nonzero()
        lasts += first
        firsts = np.where(np.diff(envs, prepend=-1) == 0, np.roll(lasts, 1) + 1, times[envs])
        return cls(ring, envs, firsts, lasts + 1 - firsts)[np.argsort(lasts, kind="stable")]

    def __len__(self) -> int:
        return len(self.envs)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(self.ring, self.envs[which], self.firsts[which], self.lengths[which])

    @property
    def rows(self) -> np.ndarray:
        """(N,) every step's row, span after span."""
        shifts = np.repeat(self.firsts - (np.cumsum(self.lengths) - self.lengths), self.lengths)
        return self._row(np.arange(len(shifts)) + shifts, np.repeat(self.envs, self.lengths))

    @property
    def last_rows(self) -> np.ndarray:
        return self._row(self.firsts + self.lengths - 1, self.envs)

    @property
    def has_start(self) -> np.ndarray:
        """The span begins with its episode, whose first steps the ring has not overwritten."""
        return self.ring.begins[self._row(self.firsts, self.envs)]

    @property
    def is_finished(self) -> np.ndarray:
        return self.ring.terminated[self.last_rows] | self.ring.truncated[self.last_rows]

    @property
    def is_running(self) -> np.ndarray:
        is_newest = self.firsts + self.lengths == self.ring.added // self.ring.n_envs
        return is_newest & self.ring.is_open[self.envs]

    def in_parts(self, steps: int, group: int) -> Iterator[Self]:
        """Whole groups of `group` spans, about `steps` steps at a time."""
        ends = np.cumsum(self.lengths)[group - 1 :: group]
        firsts = group * np.unique((ends - 1) // steps, return_index=True)[1]
        for first, stop in zip(firsts, [*firsts[1:], len(self)], strict=False):
            yield self[first:stop]

    def _row(self, times: np.ndarray, envs: np.ndarray) -> np.ndarray:
        return (times * self.ring.n_envs + envs) % self.ring.capacity


def oldest_time(ring: Ring) -> int:
    return (ring.added - len(ring)) // ring.n_envs
