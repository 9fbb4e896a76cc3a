"""Turns observations and actions of any SB3 space into rows of floats. Nothing here learns."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from delayed_plugins import Episodes, Setting, Tokens

PICTURE_SIDE = 21
TEXT_WIDTH = 64


def encode(space: spaces.Space, batch: Any, device: str) -> Tensor:
    """(N, ...) members of `space` -> (N, width): choices one-hot, and the rest flat.

    Pictures are pooled, and text is the sum of a fixed code for each of its tokens and places.

    >>> encode(spaces.Discrete(3, start=1), np.array([1, 3]), "cpu").tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    if isinstance(space, spaces.Dict):
        return torch.cat([encode(part, batch[key], device) for key, part in space.items()], 1)
    if not isinstance(
        space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete
    ):
        raise ValueError(f"Our networks cannot read {space}. Flatten it with a Gymnasium wrapper.")
    values = torch.as_tensor(np.ascontiguousarray(batch), device=device)
    if math.prod(values.shape[1:]) != math.prod(space.shape or ()):
        raise ValueError(f"A step holds the shape {tuple(values.shape[1:])}, unlike {space}.")
    if isinstance(space, Tokens):
        words, places = _codes(len(space.words), space.length, device)
        return torch.einsum("npw,pw->nw", words[values.long()], places)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        choices = np.reshape(batch, (len(values), -1)) - np.ravel(space.start)
        if ((choices < 0) | (choices >= sizes) | (choices % 1 != 0)).any():
            raise ValueError(
                f"An observation or action is outside {space}. For recorded episodes, give "
                "fit_method an observation_space and action_space that hold every value."
            )
        offsets = torch.as_tensor(np.cumsum(sizes) - sizes - np.ravel(space.start), device=device)
        columns = values.reshape(len(values), -1).long() + offsets
        return torch.zeros(len(values), int(sizes.sum()), device=device).scatter_(1, columns, 1.0)
    if values.ndim == 4 and sorted(space.shape)[1] > PICTURE_SIDE:
        values = _pooled(values.movedim(1 + int(np.argmin(space.shape)), 1))
    return values.reshape(len(values), -1).float()


def encode_steps(setting: Setting, episodes: Episodes, by_policy: bool = False) -> Tensor:
    """(N, width) on the device: each observation, or the policy's features, and then its action."""
    if episodes.encoded is not None:
        return episodes.encoded
    if by_policy and setting.policy:
        seen = setting.policy.feature_tensor(episodes.observations)
    else:
        seen = encode(setting.observation_space, episodes.observations, setting.device)
    return torch.cat([seen, encode(setting.action_space, episodes.actions, setting.device)], 1)


def check_finite(rows: Tensor) -> Tensor:
    if not rows.ravel().dot(rows.ravel()).isfinite():
        raise ValueError("An observation or action is NaN, infinite or too large to square.")
    return rows


def encoded_width(space: spaces.Space) -> int:
    return encode(space, _zeros(space), "cpu").shape[1]


def squared_pairs(rows: Tensor) -> Tensor:
    """(..., n) -> (..., n - 1): the squared length of every two neighbouring numbers as a vector.

    >>> squared_pairs(torch.tensor([3.0, 4.0, 0.0]))
    tensor([25., 16.])
    """
    squares = rows.square()
    return squares[..., 1:] + squares[..., :-1]


@lru_cache(maxsize=8)
def _codes(words: int, length: int, device: str) -> tuple[Tensor, Tensor]:
    """Random signs for each word, then zeros for an empty place; and signs for each place."""
    # NumPy has frozen this generator's stream, on which saved methods depend.
    signs = 2 * np.random.RandomState(0).randint(2, size=(words + 1 + length, TEXT_WIDTH)) - 1
    signs[words] = 0
    by_word, by_place = torch.as_tensor(signs, device=device).float().split([words + 1, length])
    return by_word, by_place


def _pooled(pictures: Tensor) -> Tensor:
    # In parts, because a whole rollout of full-size pictures as floats takes gigabytes.
    parts = pictures.split(256)
    return torch.cat([functional.adaptive_avg_pool2d(p.float(), PICTURE_SIDE) for p in parts])


def _zeros(space: Any) -> Any:
    """A batch of one, without `sample()`, which would advance the space's random stream."""
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    return np.zeros((1, *(space.shape or ())), np.int64) + getattr(space, "start", 0)
