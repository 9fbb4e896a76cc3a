"""Helpers for arrays, and for the sets of named ones that are saved in place of a pickle."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from delayed_plugins import map_observations

Arrays = dict[str, np.ndarray]


def nest(**parts: Mapping[str, np.ndarray]) -> Arrays:
    """Several sets of arrays as one, named "part/name"."""
    return {f"{part}/{name}": a for part, arrays in parts.items() for name, a in arrays.items()}


def part_of(state: Mapping[str, np.ndarray], part: str) -> Mapping[str, np.ndarray]:
    """The inverse of `nest`. If `state` is an open npz file, an array is read only when used."""
    return _Part(state, f"{part}/")


def largest(values: np.ndarray) -> Any:
    """`max`, NaN included, at a fifth of its cost on a small batch."""
    return values[values.argmax()]


def generator_state(rng: np.random.Generator) -> Arrays:
    return {"json": np.array(json.dumps(rng.bit_generator.state))}


def restore_generator(state: Mapping[str, np.ndarray], rng: np.random.Generator) -> None:
    rng.bit_generator.state = json.loads(state["json"].item())


@dataclass(frozen=True, eq=False)
class _Part(Mapping[str, np.ndarray]):
    whole: Mapping[str, np.ndarray]
    prefix: str

    def __getitem__(self, name: str) -> np.ndarray:
        return self.whole[self.prefix + name]

    def __iter__(self) -> Iterator[str]:
        return (
            name.removeprefix(self.prefix) for name in self.whole if name.startswith(self.prefix)
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)


def stacked(rows: Iterable[Any]) -> Any:
    """Observations or states, which may be dicts, along a new first axis."""
    return map_observations(lambda *parts: np.array(parts), *rows)
