"""Draws a ring's rows under any number of replay methods at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from delayed_plugins import ReplayMethod, Steps
from delayed_wrappers.arrays import (
    Arrays,
    generator_state,
    largest,
    nest,
    part_of,
    restore_generator,
)
from delayed_wrappers.replay.ring import Ring
from delayed_wrappers.replay.tree import SumTree


class Reader:
    """A replay method, and how much of a ring it has been told of. Samplers may share one."""

    def __init__(self, method: ReplayMethod) -> None:
        self.method, self.seen = method, 0
        self._ring: Ring | None = None

    def open(self, ring: Ring, rewards: str) -> None:
        if ring is not self._ring:
            self._ring, self.seen = ring, 0
            steps = Steps(ring.columns[rewards], ring.terminated, ring.continues, ring.n_envs)
            self.method.start(steps)

    def state(self) -> Arrays:
        counts = {"seen": np.array(self.seen), "priorities": self.method.priorities}
        return counts | nest(own=self.method.state())

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.seen, self.method.priorities[:] = int(state["seen"]), state["priorities"]
        self.method.restore(dict(part_of(state, "own")))


class Sampler:
    """A row's chance is the product of its priorities, and 0 where `gate` is false.

    Methods hear of new rows only at the next draw, all at once, which keeps adding cheap.
    """

    def __init__(
        self,
        ring: Ring,
        rewards: str,
        readers: Sequence[Reader],
        seed: int | None,
        gate: np.ndarray | None = None,
    ) -> None:
        self.ring, self.rng = ring, np.random.default_rng(seed)
        self._readers, self._gate = readers, gate
        self.methods = [reader.method for reader in readers]
        self.needs_errors = any(method.needs_errors for method in self.methods)
        self.is_uniform = not readers and gate is None
        self._tree = SumTree(1 if self.is_uniform else ring.capacity)
        self._seen = 0
        for reader in readers:
            reader.open(ring, rewards)

    def can_draw(self) -> bool:
        self._catch_up()
        return len(self.ring) > 0 if self.is_uniform else self._tree.total > 0

    def draw(
        self, count: int, progress: float, beta: float | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """(B,) rows, and their loss weights if a method corrects its bias. The largest is 1."""
        if not self.can_draw():
            raise ValueError("The replay has no step to sample yet.")
        if self.is_uniform:
            return self.rng.integers(len(self.ring), size=count), None
        rows, weights = self._tree.draw(self.rng.random(count)), None
        for method in self.methods:
            is_given = beta is not None and method.needs_errors
            if exponent := beta if is_given else method.correction(progress):
                factors = method.priorities.take(rows) ** -exponent
                weights = factors if weights is None else weights * factors
        for method in self.methods:
            self.update(method.on_sample(rows))
        return rows, None if weights is None else (weights / largest(weights)).astype(np.float32)

    def report(self, rows: np.ndarray, errors: np.ndarray, progress: float) -> None:
        """Pass on the TD errors of `rows`."""
        errors = np.abs(errors, dtype=np.float32)
        if not largest(errors) < np.inf:
            raise ValueError("A TD error is NaN or infinite, and so can be no priority.")
        self._catch_up()
        for method in self.methods:
            if method.needs_errors:
                self.update(method.on_errors(rows, errors, progress))

    def update(self, rows: np.ndarray) -> None:
        """Take in a change to these rows' priorities, or to the gate."""
        if len(rows) and not self.is_uniform:
            self._tree.set(rows, self.priorities(rows))

    def priorities(self, rows: np.ndarray) -> np.ndarray:
        product = self.methods[0].priorities.take(rows) if self.methods else np.ones(len(rows))
        for method in self.methods[1:]:
            product *= method.priorities.take(rows)
        return product if self._gate is None else product * self._gate.take(rows)

    def state(self) -> Arrays:
        readers = {type(reader.method).__name__: reader.state() for reader in self._readers}
        return nest(rng=generator_state(self.rng), **readers)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Before any draw. A method that `state` lacks will take every row for new."""
        if state:
            restore_generator(part_of(state, "rng"), self.rng)
        for reader in self._readers:
            if saved := part_of(state, type(reader.method).__name__):
                reader.restore(saved)

    def _catch_up(self) -> None:
        ring = self.ring
        if self._seen == ring.added or self.is_uniform:
            return
        new = ring.rows_since(self._seen)
        for reader in self._readers:
            rows = new if reader.seen == self._seen else ring.rows_since(reader.seen)
            if len(rows):
                reader.seen, reader.method.priorities[rows] = ring.added, 1
                changed = reader.method.on_add(rows)
                self.update(changed)
        self._seen = ring.added
        self.update(new)
