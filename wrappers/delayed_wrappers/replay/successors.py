"""Next observations that are stored once."""

from collections.abc import Iterable, Mapping

import numpy as np
from numba import njit

from delayed_wrappers.arrays import Arrays


class Successors:
    """A step's next values are read from the step after it. Only where there is none are they kept.

    Those kept are rows of bytes in a pool, so that one kernel serves every type and NaN equals
    itself. Slot 0 stands for none, and the next `n_envs` slots belong to the newest steps.
    """

    def __init__(self, columns: Arrays, next_of: Mapping[str, str], n_envs: int) -> None:
        next_of = dict(sorted(next_of.items()))  # the order of a saved pool's bytes
        self._columns = {name: columns[source] for name, source in next_of.items()}
        self._next_of, self._n_envs = next_of, n_envs
        *offsets, width = np.cumsum([0, *(c[:1].nbytes for c in self._columns.values())]).tolist()
        self._offsets = dict(zip(next_of, offsets, strict=True))
        self._pool = np.zeros((1 + n_envs, width), np.uint8)
        self._slots = np.zeros(len(next(iter(self._columns.values()))), np.int32)
        self._grow(0)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._free.nbytes + self._pool.nbytes

    def add(self, start: int, values: Mapping[str, np.ndarray], joins: np.ndarray) -> None:
        """Take the steps for the rows from `start` on.

        `joins` marks those that continue an episode. It is cleared where a step does not bring
        what the one before it promised.
        """
        steps = _bytes(values, self._next_of.values()), _bytes(values, self._next_of), joins
        while needed := _add(start, *steps, self._n_envs, self._pool, self._slots, self._free):
            self._grow(needed)

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        values = self._columns[name].take(rows + self._n_envs, 0, mode="wrap")
        _fill_in(
            np.frombuffer(values, np.uint8), rows, self._slots, self._pool, self._offsets[name]
        )
        return values

    def state(self) -> Arrays:
        (rows,) = self._slots.nonzero()
        return {"rows": rows, "slots": self._slots[rows], "pool": self._pool}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._slots[state["rows"]], self._pool = state["slots"], state["pool"]
        self._grow(0)

    def _grow(self, needed: int) -> None:
        """Enlarge the pool by a share, so that copying takes linear time in all."""
        size = len(self._pool)
        extra = max(needed, min(size // 4, len(self._slots) + self._n_envs - size))
        self._pool = np.pad(self._pool, ((0, extra), (0, 0)))
        is_free = np.arange(size + extra) > self._n_envs
        is_free[self._slots] = False
        # A stack with room for every slot, after its height.
        self._free = np.append(is_free.sum(), np.argsort(~is_free, kind="stable"))


def _bytes(values: Mapping[str, np.ndarray], names: Iterable[str]) -> np.ndarray:
    """Flat: each step's values under `names`, side by side."""
    first, *others = names
    if not others:
        return values[first].ravel().view(np.uint8)
    count = len(values[first])
    return np.hstack([_bytes(values, [n]).reshape(count, -1) for n in (first, *others)]).ravel()


@njit(cache=True)
def _add(
    start: int,
    brought: np.ndarray,
    promised: np.ndarray,
    joins: np.ndarray,
    n_envs: int,
    pool: np.ndarray,
    slots: np.ndarray,
    free: np.ndarray,
) -> int:
    """Returns 0, or else writes nothing but `joins` and returns the free slots that it needs."""
    nows, promises = brought.reshape(len(joins), -1), promised.reshape(len(joins), -1)
    needed = 0
    for k in range(len(joins)):
        if k < n_envs:
            joins[k] &= _equal(nows[k], pool[1 + k])
        else:
            joins[k] &= _equal(nows[k], promises[k - n_envs])
        needed += not joins[k]
    if needed > free[0]:
        return needed
    for k in range(len(joins)):
        before, newest, slot = start + k - n_envs, 1 + k % n_envs, 0  # negative: from the end
        if slots[before] and not joins[k]:
            slot, free[0] = free[free[0]], free[0] - 1
            _copy(pool[newest], pool[slot])
        slots[before] = slot
        if slots[start + k] > n_envs:
            free[0] += 1
            free[free[0]] = slots[start + k]
        slots[start + k] = newest
        _copy(promises[k], pool[newest])
    return 0


@njit(cache=True)
def _fill_in(
    values: np.ndarray, rows: np.ndarray, slots: np.ndarray, pool: np.ndarray, offset: int
) -> None:
    width = len(values) // max(len(rows), 1)
    for b, row in enumerate(rows):
        if slots[row]:
            _copy(pool[slots[row], offset : offset + width], values[b * width :])


# Numba vectorises these loops, and not a slice's assignment or an early exit.
@njit(cache=True)
def _equal(left: np.ndarray, right: np.ndarray) -> bool:
    difference = 0
    for byte in range(len(left)):
        difference |= left[byte] ^ right[byte]
    return difference == 0


@njit(cache=True)
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for byte in range(len(source)):
        target[byte] = source[byte]
