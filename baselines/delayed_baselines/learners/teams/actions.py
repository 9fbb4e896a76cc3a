"""One agent's actions as the networks know them: a one-hot choice, or numbers in [-1, 1]."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

MAX_CHOICES = 4096


class ActionCode:
    """Several choices at once count as one choice among all their combinations.

    >>> code = ActionCode(spaces.MultiDiscrete([2, 3]))
    >>> code.size, code.decode(np.eye(6)[[4]]).tolist()
    (6, [[1, 1]])
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.is_discrete = not isinstance(space, spaces.Box)
        if isinstance(space, spaces.MultiBinary):
            self._counts = (2,) * math.prod(space.shape)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self._counts = tuple(np.ravel(counts).tolist())
        elif self.is_discrete or not np.issubdtype(space.dtype, np.floating):
            raise ValueError(f"An agent's actions must be choices or real numbers, not {space}.")
        self.size = math.prod(self._counts if self.is_discrete else space.shape)
        if self.is_discrete and self.size > MAX_CHOICES:
            raise ValueError(f"An agent has {self.size:,} choices; the limit is {MAX_CHOICES:,}.")
        self._start = getattr(space, "start", 0)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """(N, size) -> (N, ...) members of the space."""
        space, shape = self.space, (-1, *self.space.shape)
        if self.is_discrete:
            parts = np.transpose(np.unravel_index(codes.argmax(1), self._counts))
            return (parts.reshape(shape) + self._start).astype(space.dtype)
        actions = space.low + (codes.reshape(shape) + 1) / 2 * (space.high - space.low)
        return actions.clip(space.low, space.high).astype(space.dtype)

    def encode(self, actions: np.ndarray) -> Tensor:
        """The inverse of `decode`."""
        space = self.space
        if self.is_discrete:
            parts = (actions - self._start).reshape(len(actions), -1).T.astype(int)
            choices = torch.as_tensor(np.ravel_multi_index(tuple(parts), self._counts))
            return torch.nn.functional.one_hot(choices, self.size).float()
        codes = 2 * (actions - space.low) / np.maximum(space.high - space.low, 1e-30) - 1
        return torch.as_tensor(codes).flatten(1).float()
