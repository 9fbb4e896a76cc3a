"""Next observations that are stored once."""

from collections.abc import Mapping

import numpy as np
from numba import njit

from delayed_wrappers.arrays import Arrays, nest


class Successors:
    """A step's next value is read from the step after it. Only where there is none is it kept.

    Those kept are rows of bytes in a pool. Slot 0 stands for none, and the next `n_envs` slots
    belong to the newest steps.
    """

    def __init__(self, columns: Arrays, next_of: Mapping[str, str], n_envs: int) -> None:
        self._columns = {name: columns[source] for name, source in next_of.items()}
        self._next_of, self._n_envs = dict(next_of), n_envs
        self._pools = {
            name: np.zeros((1 + n_envs, column[:1].nbytes), np.uint8)
            for name, column in self._columns.items()
        }
        self._slots = np.zeros(len(next(iter(self._columns.values()))), np.int32)
        self._free: np.ndarray
        self._free_count: int
        self._grow(0)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self._slots, self._free, *self._pools.values()))

    def add(self, start: int, values: Mapping[str, np.ndarray], joins: np.ndarray) -> None:
        """Take the steps for the rows from `start` on.

        `joins` marks those that continue an episode. It is cleared where a step does not bring
        what the one before it promised.
        """
        n_envs, promises = self._n_envs, {}
        for name, source in self._next_of.items():
            promises[name] = promised = _bytes(values[name])
            breaks = _check(_bytes(values[source]), promised, self._pools[name], n_envs, joins)
        if breaks > self._free_count:
            self._grow(breaks)
        claimed, self._free_count = _assign(
            start, joins, n_envs, self._slots, self._free, self._free_count
        )
        for name, promised in promises.items():
            _keep(promised, self._pools[name], n_envs, claimed)

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        values = self._columns[name].take(rows + self._n_envs, 0, mode="wrap")
        _fill_in(_bytes(values), rows, self._slots, self._pools[name])
        return values

    def state(self) -> Arrays:
        (rows,) = self._slots.nonzero()
        return {"rows": rows, "slots": self._slots[rows], **nest(pool=self._pools)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._slots[state["rows"]] = state["slots"]
        self._pools = {name: state[f"pool/{name}"] for name in self._pools}
        self._grow(0)

    def _grow(self, needed: int) -> None:
        """Enlarge the pools by a share, so that copying takes linear time in all."""
        size = len(next(iter(self._pools.values())))
        extra = max(needed, min(size // 4, len(self._slots) + self._n_envs - size))
        self._pools = {
            name: np.pad(pool, ((0, extra), (0, 0))) for name, pool in self._pools.items()
        }
        is_free = np.arange(size + extra) > self._n_envs
        is_free[self._slots] = False
        self._free = np.argsort(~is_free, kind="stable")  # a stack, with room for every slot
        self._free_count = int(is_free.sum())


def _bytes(array: np.ndarray) -> np.ndarray:
    """Flat. One kernel then serves every type, and NaN equals itself."""
    return array.ravel().view(np.uint8)


@njit(cache=True)
def _check(
    brought: np.ndarray, promised: np.ndarray, pool: np.ndarray, n_envs: int, joins: np.ndarray
) -> int:
    """Clear `joins` where the promise is broken, and count the steps that join nothing."""
    brought, promised = brought.reshape(len(joins), -1), promised.reshape(len(joins), -1)
    for k in range(len(joins)):
        before, now, difference = pool[1 + k] if k < n_envs else promised[k - n_envs], brought[k], 0
        for byte in range(len(now)):
            difference |= before[byte] ^ now[byte]
        joins[k] &= difference == 0
    return len(joins) - joins.sum()


@njit(cache=True)
def _assign(
    start: int, joins: np.ndarray, n_envs: int, slots: np.ndarray, free: np.ndarray, count: int
) -> tuple[np.ndarray, int]:
    """The slot that each step's predecessor gets, and how many of `free` are then left."""
    claimed = np.zeros(len(joins), np.int32)
    for k in range(len(joins)):
        before = start + k - n_envs  # from the ring's end, if negative
        if not joins[k] and slots[before]:
            count -= 1
            claimed[k] = free[count]
        slots[before] = claimed[k]
        if slots[start + k] > n_envs:
            free[count], count = slots[start + k], count + 1
        slots[start + k] = 1 + k % n_envs
    return claimed, count


@njit(cache=True)
def _keep(promised: np.ndarray, pool: np.ndarray, n_envs: int, claimed: np.ndarray) -> None:
    promised = promised.reshape(len(claimed), -1)
    for k, slot in enumerate(claimed):
        newest = pool[1 + k % n_envs]
        if slot:
            _copy(newest, pool[slot])
        _copy(promised[k], newest)


@njit(cache=True)
def _fill_in(values: np.ndarray, rows: np.ndarray, slots: np.ndarray, pool: np.ndarray) -> None:
    values = values.reshape(len(rows), pool.shape[1])
    for b, row in enumerate(rows):
        if slots[row]:
            _copy(pool[slots[row]], values[b])


@njit(cache=True)
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for byte in range(len(source)):  # Numba vectorises this, and not a slice's assignment
        target[byte] = source[byte]
