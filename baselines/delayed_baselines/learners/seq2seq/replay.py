"""A replay of whole replies, in which the demonstrations stay for good."""

import zlib
from collections.abc import Mapping

import numpy as np

from delayed_plugins import Steps
from delayed_plugins.tokens import Demonstrations
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.replay.prioritized import Prioritized
from delayed_wrappers.replay.tree import SumTree


class ReplyReplay:
    """The first `permanent` rows are never replaced, and the `size` others are the newest episodes.

    It is on the host: an episode is about a hundred bytes.
    """

    def __init__(self, demonstrations: Demonstrations, size: int, method: Prioritized) -> None:
        self.permanent, self._size, self.added = len(demonstrations.rewards), size, 0
        capacity = self.permanent + size
        self._rows = Demonstrations(
            *(np.zeros((capacity, *part.shape[1:]), part.dtype) for part in demonstrations)
        )
        self._method, self._tree = method, SumTree(capacity)
        ends = np.ones(capacity, bool)
        method.start(Steps(self._rows.rewards, ends, ~ends, 1))
        self._write(np.arange(self.permanent), demonstrations)

    def __len__(self) -> int:
        return self.permanent + min(self.added, self._size)

    def add(self, episodes: Demonstrations) -> None:
        serials = self.added + np.arange(len(episodes.rewards))
        newest = slice(-self._size, None)
        self._write(self.permanent + serials[newest] % self._size, episodes.take(newest))
        self.added += len(serials)

    def draw(
        self, count: int, progress: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, Demonstrations, np.ndarray]:
        """Rows, their episodes, and importance weights whose mean is 1."""
        rows = self._tree.draw(rng.random(count))
        weights = self._method.priorities[rows] ** -self._method.correction(progress)
        return rows, self._rows.take(rows), weights / weights.mean()

    def report(self, rows: np.ndarray, errors: np.ndarray, progress: float) -> None:
        self._update(self._method.on_errors(rows, errors, progress))

    def state(self) -> Arrays:
        filled = {name: part[: len(self)] for name, part in self._rows._asdict().items()}
        own = {"shape": self._shape(), "added": np.array(self.added)}
        own["priorities"] = self._method.priorities[: len(self)]
        return nest(replies=filled | own, prioritized=self._method.state())

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        own = dict(part_of(state, "replies"))
        if not np.array_equal(own.get("shape", ()), self._shape()):
            raise ValueError(
                "The replay was saved with other pairs, demonstrations or buffer_size."
            )
        prioritized, self.added = dict(part_of(state, "prioritized")), int(own["added"])
        for name, part in self._rows._asdict().items():
            part[: len(self)] = own[name]
        self._method.priorities[:] = 0
        self._method.priorities[: len(self)] = own["priorities"]
        self._method.restore(prioritized)
        self._update(np.arange(len(self._method.priorities)))

    def _shape(self) -> np.ndarray:
        """What a saved replay must share with this one, but for rewards, which may be noisy."""
        checksum = zlib.crc32(b"".join(part[: self.permanent].tobytes() for part in self._rows[:2]))
        return np.array([self.permanent, *self._rows.replies.shape, checksum])

    def _write(self, rows: np.ndarray, episodes: Demonstrations) -> None:
        for stored, part in zip(self._rows, episodes, strict=True):
            stored[rows] = part
        self._update(self._method.on_add(rows))

    def _update(self, rows: np.ndarray) -> None:
        self._tree.set(rows, self._method.priorities[rows])
