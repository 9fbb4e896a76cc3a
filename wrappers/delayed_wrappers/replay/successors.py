"""Next observations that are stored once."""

from collections.abc import Mapping

import numpy as np

from delayed_wrappers.arrays import Arrays, nest


class Successors:
    """A step's next value is read from the step after it. Only where there is none is it kept.

    Those kept are in a pool. Slot 0 stands for none, and the next `n_envs` slots belong to the
    newest steps.
    """

    def __init__(self, columns: Arrays, next_of: Mapping[str, str], n_envs: int) -> None:
        self._columns = {name: columns[source] for name, source in next_of.items()}
        self._next_of, self._n_envs = dict(next_of), n_envs
        self._pools = {
            name: np.zeros((1 + n_envs, *column.shape[1:]), column.dtype)
            for name, column in self._columns.items()
        }
        self._slots = np.zeros(len(next(iter(self._columns.values()))), np.int32)
        self._newest = np.arange(1, 1 + n_envs, dtype=np.int32)
        self._free: list[int] = []

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + sum(pool.nbytes for pool in self._pools.values())

    def join_newest(
        self, rows: slice, is_open: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Which of the newest `rows` the first steps in `values` continue."""
        promised = {name: pool[1 : 1 + self._n_envs] for name, pool in self._pools.items()}
        return self._join(rows, is_open, promised, values, 0)

    def add(self, rows: slice, is_open: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Take `values` for `rows`; return which of them continue into later ones among them."""
        n_envs, replaced = self._n_envs, self._slots[rows]
        if np.count_nonzero(replaced):
            self._free += replaced[replaced > n_envs].tolist()
        if len(is_open):
            promised = {name: values[name][:-n_envs] for name in self._pools}
            inner = slice(rows.start, rows.stop - n_envs)
            is_open = self._join(inner, is_open, promised, values, n_envs)
        replaced[-n_envs:] = self._newest
        for name, pool in self._pools.items():
            pool[1 : 1 + n_envs] = values[name][-n_envs:]
        return is_open

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        values = self._columns[name].take(rows + self._n_envs, 0, mode="wrap")
        slots = self._slots.take(rows)
        (kept,) = slots.nonzero()
        if len(kept):
            values[kept] = self._pools[name].take(slots.take(kept), 0)
        return values

    def state(self) -> Arrays:
        (rows,) = self._slots.nonzero()
        return {"rows": rows, "slots": self._slots[rows], **nest(pool=self._pools)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        slots = self._slots[state["rows"]] = state["slots"]
        self._pools = {name: state[f"pool/{name}"].copy() for name in self._pools}
        self._free = np.setdiff1d(np.arange(1 + self._n_envs, self._pool_size()), slots).tolist()

    def _join(
        self,
        rows: slice,
        is_open: np.ndarray,
        promised: Arrays,
        values: Mapping[str, np.ndarray],
        first: int,
    ) -> np.ndarray:
        """Keep what `rows` promised, unless `values`, from `first` on, bring just that."""
        for name, source in self._next_of.items():
            brought = values[source][first : first + len(is_open)]
            if brought.tobytes() != promised[name].tobytes():
                is_open = is_open & (_bytes(brought) == _bytes(promised[name])).all(1)
        self._slots[rows] = 0
        if np.count_nonzero(is_open) < len(is_open):
            ends = np.flatnonzero(~is_open)
            slots = self._slots[rows.start + ends] = self._claim(len(ends))
            for name, pool in self._pools.items():
                pool[slots] = promised[name][ends]
        return is_open

    def _claim(self, count: int) -> list[int]:
        if (missing := count - len(self._free)) > 0:
            size = self._pool_size()
            extra = max(missing, size // 4)
            self._free += range(size, size + extra)
            for name, pool in self._pools.items():
                self._pools[name] = np.concatenate(
                    [pool, np.zeros_like(pool, shape=(extra, *pool.shape[1:]))]
                )
        slots = self._free[-count:]
        del self._free[-count:]
        return slots

    def _pool_size(self) -> int:
        return len(next(iter(self._pools.values())))


def _bytes(rows: np.ndarray) -> np.ndarray:
    """So that NaN equals itself."""
    return np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
