"""One space that holds those of all a team's agents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate


class Padding:
    """Equal spaces stay as they are. Choices become the largest, and the rest padded vectors.

    >>> padding = Padding([spaces.Box(-9, 9, (1,)), spaces.Box(-9, 9, (3,))])
    >>> padding.widen(0, np.array([[7.0]])).tolist(), padding.narrow(0, np.ones((1, 3))).tolist()
    ([[7.0, 0.0, 0.0]], [[1.0]])
    """

    def __init__(self, own: Sequence[spaces.Space]) -> None:
        self.own: list[Any] = list(own)
        self.are_equal = all(space == own[0] for space in own)
        self.space: Any = own[0] if self.are_equal else _common(self.own)

    def widen(self, agent: int, batch: Any) -> Any:
        """(N, ...) members of an agent's own space -> members of the common one."""
        own = self.own[agent]
        if self.are_equal:
            return batch
        if isinstance(self.space, spaces.Discrete):
            return batch - own.start
        if not isinstance(own, spaces.Box):
            batch = [spaces.flatten(own, row) for row in iterate(batch_space(own), batch)]
        wide = np.zeros((len(batch), *self.space.shape), self.space.dtype)
        wide[:, : spaces.flatdim(own)] = np.reshape(batch, (len(batch), -1))
        return wide

    def narrow(self, agent: int, batch: Any) -> Any:
        """The inverse of `widen`. A choice that the agent lacks becomes its first."""
        own = self.own[agent]
        if self.are_equal:
            return batch
        if isinstance(self.space, spaces.Discrete):
            return np.where(batch < own.n, batch, 0) + own.start
        return _unflattened(own, batch[:, : spaces.flatdim(own)])


def _common(own: Sequence[Any]) -> spaces.Space:
    if all(isinstance(space, spaces.Discrete) for space in own):
        return spaces.Discrete(max(space.n for space in own))
    boxes: list[Any] = [spaces.flatten_space(space) for space in own]
    bounds = np.zeros((2, len(own), max(len(box.low) for box in boxes)), np.float32)
    for agent, box in enumerate(boxes):
        bounds[:, agent, : len(box.low)] = box.low, box.high
    return spaces.Box(bounds[0].min(0), bounds[1].max(0))


def _unflattened(space: Any, flat: np.ndarray) -> Any:
    """Unlike Gymnasium's, for a batch, and for a shared policy's output, which is not one-hot."""
    if isinstance(space, spaces.Dict):
        parts = _split(flat, [spaces.flatdim(part) for part in space.values()])
        return {key: _unflattened(space[key], part) for key, part in zip(space, parts, strict=True)}
    if isinstance(space, spaces.Discrete):
        return flat.argmax(1) + space.start
    if isinstance(space, spaces.MultiDiscrete):
        choices = np.stack([part.argmax(1) for part in _split(flat, [*space.nvec.flat])], 1)
        return choices.reshape(-1, *space.shape) + space.start
    rows = flat.reshape(-1, *space.shape)
    is_box = isinstance(space, spaces.Box)
    return (rows.clip(space.low, space.high) if is_box else rows > 0.5).astype(space.dtype)


def _split(flat: np.ndarray, widths: Sequence[int]) -> list[np.ndarray]:
    return np.split(flat, np.cumsum(widths)[:-1], 1)
