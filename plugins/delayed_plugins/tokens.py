"""Text as an observation, which tasks and learners share without knowing each other."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

EMPTY = -1
"""Fills a row after its last token. It is no word, because every word is a legal action."""
UNKNOWN, START, END = 0, 2, 3
SOURCE_SPECIALS = ("<unk>", "<pad>")
REPLY_SPECIALS = (*SOURCE_SPECIALS, "<s>", "</s>")


class Tokens(spaces.Box):
    """Up to `length` indices into `words`, and then `EMPTY`. They are names, not amounts.

    Spaces with other words are unequal, so SB3 refuses an agent that was trained on another corpus.

    >>> Tokens(["no", "yes", "."], 4).text(np.array([1, 2, EMPTY, EMPTY]))
    'yes .'
    """

    def __init__(self, words: Sequence[str], length: int) -> None:
        super().__init__(EMPTY, len(words) - 1, (length,), np.int32)
        self.words, self.length = tuple(words), length

    def text(self, row: np.ndarray) -> str:
        return " ".join([self.words[token] for token in row.tolist() if token != EMPTY])

    def __eq__(self, other: Any) -> bool:
        is_alike = isinstance(other, Tokens) and self.length == other.length
        return is_alike and self.words == other.words

    def __repr__(self) -> str:
        checksum = zlib.crc32(" ".join(self.words).encode())
        return f"Tokens({self.length} from vocabulary {checksum:08x} of {len(self.words):,} words)"


class Demonstrations(NamedTuple):
    """Whole episodes that a task offers to learners, from its `demonstrations(with_rewards)`."""

    sources: np.ndarray
    """(N, source length)"""
    replies: np.ndarray
    """(N, reply length) the actions, `END` included."""
    rewards: np.ndarray
    """(N,) what each earns on average. Zeros, if they were not asked for."""

    def take(self, rows: Any) -> "Demonstrations":
        return Demonstrations(*(part[rows] for part in self))


def is_dialogue(space: spaces.Space) -> bool:
    """Whether observations are a `source` and the `reply` so far, and nothing else."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    are_tokens = all(isinstance(part, Tokens) for part in parts.values())
    return are_tokens and parts.keys() == {"source", "reply"}


def lengths_of(rows: np.ndarray) -> np.ndarray:
    return np.count_nonzero(rows != EMPTY, axis=-1)


def without_end(replies: np.ndarray) -> np.ndarray:
    """Rows of actions as rewards read them: the tokens before the first `END`.

    >>> without_end(np.array([[7, END, 9], [7, 8, 9]])).tolist()
    [[7, -1, -1], [7, 8, 9]]
    """
    return np.where(np.logical_or.accumulate(replies == END, axis=-1), EMPTY, replies)
