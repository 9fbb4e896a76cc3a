"""Stores steps in named columns, and knows which of them follow one another."""

import json
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numba import njit

from delayed_plugins import check_range
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.replay.successors import Successors

MAX_ROWS = 2**31 - 1
# Columns are saved in blocks, so that loading never holds a second copy of a whole one.
BLOCK_BYTES = 2**26
FLAGS = ("terminated", "truncated", "continues", "begins")

Fields = Mapping[str, tuple[tuple[int, ...], Any]]
"""Each field's shape and dtype."""


class Ring:
    """The newest `size` steps of `n_envs` environments, interleaved.

    Step t of environment e has the serial number t x n_envs + e, and its row is that modulo the
    capacity. `next_of` maps a field such as next_obs to the one whose next value it is, and
    with which it then shares its memory. Where the two disagree, an episode has been cut.
    """

    def __init__(self, size: int, n_envs: int, fields: Fields, next_of: Mapping[str, str]) -> None:
        check_range("The replay's size", size, 1, MAX_ROWS)
        self.n_envs, self.capacity = n_envs, max(size // n_envs, 1) * n_envs
        self.fields = {name: (tuple(shape), np.dtype(t)) for name, (shape, t) in fields.items()}
        self.one_step = [(name, (n_envs, *shape), t) for name, (shape, t) in self.fields.items()]
        """Each field with its shape and dtype in one step of all the environments."""
        self.next_of = dict(next_of)
        self.columns = {
            name: np.zeros((self.capacity, *shape), dtype)
            for name, (shape, dtype) in self.fields.items()
            if name not in next_of
        }
        self.terminated, self.truncated, self.continues, self.begins = (
            np.zeros(self.capacity, bool) for _ in FLAGS
        )
        self.is_open = np.zeros(n_envs, bool)
        """Whether each environment's next step will continue an episode."""
        self.added = 0
        self._successors = Successors(self.columns, next_of, n_envs) if next_of else None

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, values: Mapping[str, np.ndarray], terminated: Any, truncated: Any) -> None:
        """Write one or more steps of every environment. Each argument has a row for each."""
        count, n_envs, start = len(terminated), self.n_envs, self.added % self.capacity
        if start + count > self.capacity:
            for part in np.split(
                np.arange(count), range(self.capacity - start, count, self.capacity)
            ):
                self.add({k: v[part] for k, v in values.items()}, terminated[part], truncated[part])
            return
        for name, column in self.columns.items():
            column[start : start + count] = values[name]
        joins = _end_steps(
            start, terminated, truncated, self.is_open, self.terminated, self.truncated
        )
        if self._successors:
            self._successors.add(start, values, joins)
        _link(start, joins, n_envs, self.continues, self.begins)
        self.added += count

    def cut(self, envs: Any = slice(None)) -> None:
        """End these environments' episodes where they stand, as a time limit would."""
        self.is_open[envs] = False

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        if self._successors and name in self.next_of:
            return self._successors.take(name, rows)
        return self.columns[name].take(rows, 0)

    def rows_since(self, serial: int) -> np.ndarray:
        """The rows written from `serial` on that are still stored, oldest first."""
        return np.arange(max(serial, self.added - self.capacity), self.added) % self.capacity

    @property
    def row_bytes(self) -> int:
        return sum(column[:1].nbytes for column in self.columns.values())

    @property
    def nbytes(self) -> int:
        arrays = [*self.columns.values(), *(getattr(self, flag) for flag in FLAGS)]
        return sum(a.nbytes for a in arrays) + (self._successors.nbytes if self._successors else 0)

    def state(self) -> Arrays:
        """Views of what is stored, which take no memory of their own."""
        return {
            "layout": np.array(self._layout()),
            "counts": np.array([self.capacity, self.n_envs, self.added]),
            **self._blocks(),
            **nest(next=self._successors.state() if self._successors else {}),
        }

    @property
    def steps_per_block(self) -> int:
        """How many steps of all the environments to copy at once."""
        return max(1, BLOCK_BYTES // (self.n_envs * self.row_bytes))

    def emptied(self, capacity: int | None = None) -> Self:
        return type(self)(capacity or self.capacity, self.n_envs, self.fields, self.next_of)

    def enlarged(self, capacity: int) -> Self:
        """This ring, if it is as large. Otherwise a new one with its steps, in other rows."""
        if capacity <= self.capacity:
            return self
        ring, rows = self.emptied(capacity), self.rows_since(0)
        at_once = self.n_envs * self.steps_per_block
        for part in (rows[first : first + at_once] for first in range(0, len(rows), at_once)):
            values = {name: self.take(name, part) for name in self.fields}
            ring.add(values, self.terminated[part], ~self.continues[part])
        ring.truncated[: len(rows)] = self.truncated[rows]
        ring.begins[: len(rows)] = self.begins[rows]
        return ring

    def restored(self, state: Mapping[str, np.ndarray]) -> Self:
        """A ring with this one's fields, and the size and steps in `state`. No episode goes on."""
        capacity, n_envs, added = state["counts"].tolist()
        if n_envs != self.n_envs:
            raise ValueError(f"it is from {n_envs} environments, and there are {self.n_envs} now")
        if (layout := state["layout"].item()) != self._layout():
            raise ValueError(f"it holds {layout}, and not {self._layout()}")
        ring = self.emptied(capacity)
        ring.added = added
        for name, block in ring._blocks().items():
            block[:] = state[name]
        if ring._successors:
            ring._successors.restore(part_of(state, "next"))
        return ring

    def _layout(self) -> str:
        described = {name: f"{dtype}{list(shape)}" for name, (shape, dtype) in self.fields.items()}
        return json.dumps(
            described | {n: f"next {of}" for n, of in self.next_of.items()}, sort_keys=True
        )

    def _blocks(self) -> Arrays:
        arrays = nest(column=self.columns) | {flag: getattr(self, flag) for flag in FLAGS}
        return {
            f"{name}/{first}": array[first : min(first + length, len(self))]
            for name, array in arrays.items()
            for length in [max(1, BLOCK_BYTES // array[:1].nbytes)]
            for first in range(0, len(self), length)
        }


@njit(cache=True)
def _end_steps(
    start: int,
    terminates: np.ndarray,
    truncates: np.ndarray,
    is_open: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> np.ndarray:
    """Note how the steps for the rows from `start` on end; return which continue an episode."""
    joins = np.empty(len(terminates), np.bool_)
    for k in range(len(terminates)):
        terminated[start + k], truncated[start + k] = terminates[k], truncates[k]
        env = k % len(is_open)
        joins[k], is_open[env] = is_open[env], not (terminates[k] or truncates[k])
    return joins


@njit(cache=True)
def _link(
    start: int, joins: np.ndarray, n_envs: int, continues: np.ndarray, begins: np.ndarray
) -> None:
    for k in range(len(joins)):
        continues[start + k - n_envs] = joins[k]  # from the ring's end, if negative
        continues[start + k], begins[start + k] = False, not joins[k]


def check_rewards(name: str, values: np.ndarray) -> None:
    # On one step's rewards, a Python sum is several times as fast as NumPy's own test.
    if not math.isfinite(sum(values.ravel().tolist())):
        raise ValueError(
            f"One of the {name} values is NaN or infinite, so the step was not stored."
        )


def as_rows(name: str, value: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`value` in `shape`. Axes of length 1 may come and go, but nothing is broadcast.

    >>> as_rows("obs", [1, 2], (1, 2), np.float32)
    array([[1., 2.]], dtype=float32)
    """
    try:
        array = np.asarray(value, dtype)
        if array.shape == shape:
            return array
        shaped = array.reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{name} must be {np.dtype(dtype)} of shape {shape}: {error}.") from None
    if array.shape != shape[1:] and array.squeeze().shape != shaped.squeeze().shape:
        raise ValueError(f"{name} must have the shape {shape}, got {array.shape}.")
    return shaped
