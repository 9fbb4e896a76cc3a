"""The replay on its own, for training loops without SB3."""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from delayed_plugins import ReplayMethod, check_options, check_range, unknown_name
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.replay.files import read_replay, unpacked, write_replay
from delayed_wrappers.replay.n_step import NStep
from delayed_wrappers.replay.ring import MAX_ROWS, Ring, as_rows, check_rewards
from delayed_wrappers.replay.sampling import Reader, Sampler
from delayed_wrappers.replay.serials import rows_of, serials_of
from delayed_wrappers.replay.windows import discounted_sums, windows

RESERVED = ("truncated", "priorities", "discounts", "indexes", "weights")
CHECKED_STEPS = 100

Names = str | Sequence[str]


class NStepBuffer:
    """Named fields, sampled as N-step windows, under any replay `methods`.

    `fields` maps each name to its "shape" (1 by default) and "dtype" (float32). In a sample,
    `rewards` are summed, `done` and `next_fields` (by default, those named like next_obs) come from
    the window's last step, and the rest from its first. For each name in `next_of`, the field
    next_NAME is added, and takes almost no memory.

    >>> buffer = NStepBuffer(100, {"obs": {}, "rew": {}, "done": {}}, gamma=0.5, next_of="obs")
    >>> for t, reward in enumerate([1, 2, 4, 8]):
    ...     buffer.add(obs=t, rew=reward, next_obs=t + 1, done=t == 3)
    >>> steps = buffer.get_all_transitions()
    >>> [steps[name].ravel().tolist() for name in ("rew", "next_obs", "done")]
    [[3.0, 6.0, 8.0, 8.0], [3.0, 4.0, 4.0, 4.0], [0.0, 1.0, 1.0, 1.0]]
    """

    def __init__(
        self,
        size: int,
        fields: Mapping[str, Mapping[str, Any]],
        n: int = 3,
        gamma: float = 0.99,
        *,
        rewards: Names = "rew",
        done: str | None = "done",
        next_fields: Names | None = None,
        next_of: Names | None = None,
        methods: Sequence[ReplayMethod] | None = None,
        n_envs: int = 1,
        seed: int | None = None,
    ) -> None:
        numbers = {"size": size, "n": n, "gamma": gamma, "n_envs": n_envs, "seed": seed}
        check_options(type(self), numbers, "NStepBuffer")
        check_range("gamma", gamma, 0, 1)
        check_range("n_envs", n_envs, 1, MAX_ROWS)
        self.n, self.gamma, self._seed = NStep(n).window, float(gamma), seed
        layout = {name: _field(name, entry) for name, entry in fields.items()}
        shared = {f"next_{name}": name for name in _among("next_of", next_of or (), layout)}
        layout |= {name: layout[source] for name, source in shared.items()}
        self._rewards, self._done = _among("rewards", rewards, layout), done
        if next_fields is None:
            next_fields = [name for name in layout if "next" in name.split("_")]
            if n > 1 and not next_fields:
                raise ValueError(
                    "No field is named like next_obs. Name them in next_fields, or pass ()."
                )
        self._last_fields = {*_among("next_fields", next_fields, layout), *shared}
        self._last_fields |= {*_among("done", done or (), layout)}
        _check_roles(layout, self._rewards, done)
        self._readers = [Reader(method) for method in _checked(methods or ())]
        self._never = np.zeros(n_envs, bool)
        self._open(Ring(size, n_envs, layout, shared))

    def __len__(self) -> int:
        return len(self._ring)

    def add(self, *, truncated: Any = None, priorities: Any = None, **values: Any) -> None:
        """One step of each environment. `done` ends an episode, as does `truncated`."""
        try:
            self._store(values, self._ring.one_step, self._never, truncated, priorities)
        except ValueError as error:
            if np.size(values.get(self._done or "", 0)) > len(self._never):
                error.add_note("add takes one step of each environment, and extend takes several.")
            raise

    def extend(self, *, truncated: Any = None, priorities: Any = None, **values: Any) -> None:
        """`add` for consecutive steps, which lie along a first axis."""
        first = np.shape(values.get(self._rewards[0], 0))
        steps, n_envs = first[0] if first else 1, self._ring.n_envs
        layout = [(name, (steps, *shape), dtype) for name, shape, dtype in self._ring.one_step]
        if steps:
            self._store(values, layout, np.zeros((steps, n_envs), bool), truncated, priorities)

    def on_episode_end(self, envs: Any = slice(None)) -> None:
        """End the running episodes, or those of `envs`. Windows stop there, and bootstrap."""
        self._ring.cut(envs)

    def sample(self, batch_size: int, beta: float | None = None, progress: float = 0.0) -> Arrays:
        """The fields, with `discounts` (B, 1), `indexes` (B,) and loss `weights` (B,).

        The weights' exponent is `beta`, or else the method's at `progress`, from 0 to 1.
        """
        check_range("batch_size", operator.index(batch_size), 1, MAX_ROWS)
        check_range("beta", beta or 0, 0, 1)
        check_range("progress", progress, 0, 1)
        self._progress = progress
        rows, weights = self._sampler.draw(batch_size, progress, beta)
        batch = self._windows(rows)
        batch["weights"] = np.ones(batch_size, np.float32) if weights is None else weights
        return batch

    def update_priorities(self, indexes: Any, priorities: Any) -> None:
        """Give TD errors for a sample's `indexes`. Steps overwritten since are passed over."""
        self._check_takes_priorities()
        ring, indexes = self._ring, np.asarray(indexes).ravel()
        errors = as_rows("priorities", priorities, indexes.shape, np.float32)
        if len(indexes) and indexes.dtype.kind not in "iu":
            raise ValueError(f"indexes must be a sample's, and are {indexes.dtype}.")
        rows, errors = rows_of(
            indexes.astype(np.int64), errors, self._cleared, ring.added, ring.capacity
        )
        if len(rows):
            self._sampler.report(rows, errors, self._progress)

    def get_all_transitions(self) -> Arrays:
        """Every stored step's window, oldest first."""
        return self._windows(self._ring.rows_since(0))

    def clear(self) -> None:
        self._open(self._ring.emptied(), self._cleared + self._ring.added)

    def save(self, path: Any) -> None:
        """Write the steps, their episodes' boundaries and their priorities."""
        write_replay(path, nest(ring=self._ring.state(), sampler=self._sampler.state()))

    def load(self, path: Any) -> None:
        """Replace the contents with a saved buffer's, which had the same fields."""
        with read_replay(path) as state:
            ring, rest = unpacked(state, self._ring)
        self._open(ring)
        self._sampler.restore(part_of(rest, "sampler"))

    def _open(self, ring: Ring, cleared: int = 0) -> None:
        self._ring, self._cleared, self._progress = ring, cleared, 0.0
        self._sampler = Sampler(ring, self._rewards[0], self._readers, self._seed)

    def _store(
        self,
        values: dict[str, Any],
        layout: Any,
        never: np.ndarray,
        truncated: Any,
        priorities: Any,
    ) -> None:
        """Everything is checked before anything is written."""
        ring = self._ring
        if values.keys() != ring.fields.keys():
            _among("add", list(values), ring.fields)
            raise ValueError(
                f"A step needs {', '.join(sorted(ring.fields.keys() - values.keys()))} too."
            )
        rows = {name: as_rows(name, values[name], shape, dtype) for name, shape, dtype in layout}
        for name in self._rewards:
            check_rewards(name, rows[name])
        cut = never if truncated is None else as_rows("truncated", truncated, never.shape, bool)
        if never.ndim > 1:
            rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in rows.items()}
            cut = cut.ravel()
        if priorities is not None:
            self._check_takes_priorities()
            priorities = np.asarray_chkfinite(
                as_rows("priorities", priorities, never.shape, np.float32)
            )
        ring.add(rows, rows[self._done].ravel().astype(bool) if self._done else never.ravel(), cut)
        if ring.added - never.size < CHECKED_STEPS * ring.n_envs <= len(ring):
            self._warn_if_nothing_follows_on()
        if priorities is not None:
            self.update_priorities(
                self._cleared + np.arange(ring.added - never.size, ring.added), priorities.ravel()
            )

    def _warn_if_nothing_follows_on(self) -> None:
        ring = self._ring
        is_cut = ~(ring.continues | ring.terminated | ring.truncated)[: len(ring)]
        if ring.next_of and self.n > 1 and is_cut.mean() > 0.9:
            warnings.warn(
                f"Steps do not begin with the {' and '.join(ring.next_of)} of the step before, so "
                "their windows are one step long. If those may differ, leave out next_of.",
                stacklevel=4,
            )

    def _check_takes_priorities(self) -> None:
        if not self._sampler.needs_errors:
            raise ValueError(
                "This buffer has no use for priorities: give it methods=[Prioritized()]."
            )

    def _windows(self, rows: np.ndarray) -> Arrays:
        ring, batch = self._ring, {}
        lasts, lengths, discounts = windows(rows, ring.continues, ring.n_envs, self.n, self.gamma)
        for name, (shape, _) in ring.fields.items():
            if name in self._rewards:
                column = ring.columns[name].reshape(ring.capacity, -1)
                sums = discounted_sums(
                    column, rows, lengths, ring.n_envs, self.gamma, 1.0, math.inf
                )
                batch[name] = sums.reshape(len(rows), *shape)
            else:
                batch[name] = ring.take(name, lasts if name in self._last_fields else rows)
        batch["indexes"] = serials_of(rows, self._cleared, ring.added, ring.capacity)
        batch["discounts"] = discounts[:, None]
        return batch


def _field(name: str, entry: Mapping[str, Any]) -> tuple[tuple[int, ...], np.dtype]:
    if name in RESERVED:
        raise ValueError(f"The field name {name} is the buffer's own. Choose another.")
    if not isinstance(entry, Mapping):
        raise ValueError(f'The field {name} needs a dict, such as {{"shape": 4}}, got {entry!r}.')
    for key in entry.keys() - {"shape", "dtype", "add_shape"}:  # cpprb writes the last into a dict
        raise ValueError(unknown_name(f"key of the field {name}", key, ["shape", "dtype"]))
    shape, dtype = (
        np.broadcast_shapes(entry.get("shape", 1)),
        np.dtype(entry.get("dtype", np.float32)),
    )
    if dtype.kind not in "biuf" or 0 in shape:
        raise ValueError(f"The field {name} must hold numbers, and is {dtype} of shape {shape}.")
    return shape, dtype


def _among(role: str, names: Names, fields: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if name not in fields:
            raise ValueError(unknown_name(f"field for {role}", name, fields))
    return listed


def _check_roles(layout: Mapping[str, Any], rewards: list[str], done: str | None) -> None:
    if not rewards or any(layout[name][1] not in (np.float32, np.float64) for name in rewards):
        raise ValueError("rewards must name fields of float32 or float64, since they are summed.")
    if done and math.prod(layout[done][0]) != 1:
        raise ValueError(f"The field {done} must be one flag a step.")


def _checked(methods: Sequence[ReplayMethod]) -> Sequence[ReplayMethod]:
    if not isinstance(methods, Sequence) or not all(isinstance(m, ReplayMethod) for m in methods):
        raise TypeError(f"methods must be a list such as [Prioritized()], got {methods!r}.")
    for method in methods:
        name = type(method).__name__
        if method.window is not None:
            raise ValueError(f"Give the window as n, and not as {name}.")
        if hasattr(method, "steps") or [type(each) for each in methods].count(type(method)) > 1:
            raise ValueError(f"A buffer takes one {name}, which no other buffer has.")
    return methods
