"""Turns `reward=` into a function of a batch: a plugin's name, module:function, or a function."""

import inspect
import math
import numbers
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from delayed_envs.dialogue import scores
from delayed_plugins import REWARDS
from delayed_plugins.tokens import Tokens

BatchReward = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes (B, length) sources, replies and references, and gives (B,)."""


@dataclass(frozen=True)
class OnTokens:
    """Marks a reward that takes (B, length) replies and references as ids, and gives (B,)."""

    score: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, _: np.ndarray, replies: np.ndarray, references: np.ndarray) -> np.ndarray:
        values = np.asarray(self.score(replies, references), float)
        if values.shape != (len(replies),) or not math.isfinite(values.sum()):
            raise ValueError(f"The reward must give {len(replies)} finite numbers, got {values}.")
        return values


BLEU, ROUGE_W = OnTokens(scores.bleu), OnTokens(scores.rouge_w)


@dataclass(frozen=True)
class _OnText:
    score: Callable[[str, str, str], float]
    spaces: tuple[Tokens, Tokens, Tokens]

    def __call__(self, *batches: np.ndarray) -> np.ndarray:
        columns = (map(space.text, rows) for space, rows in zip(self.spaces, batches, strict=True))
        return np.array([self._one(*texts) for texts in zip(*columns, strict=True)], float)

    def _one(self, source: str, reply: str, reference: str) -> float:
        value = self.score(source, reply, reference)
        if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)):
            raise ValueError(f"The reward must be a finite number, got {value!r} for {reply!r}.")
        return float(value)


def batch_reward(reward: Any, source_space: Tokens, reply_space: Tokens) -> BatchReward:
    found = _named(reward) if isinstance(reward, str) else reward
    if isinstance(found, OnTokens):
        return found
    try:
        inspect.signature(found).bind("source", "reply", "reference")
    except TypeError as error:
        raise ValueError(
            f"reward must be a name, or a function of (source, reply, reference): {error}."
        ) from error
    return _OnText(found, (source_space, reply_space, reply_space))


def _named(name: str) -> Any:
    if ":" not in name:
        return REWARDS.load(name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the reward {name}: {error}.") from error
