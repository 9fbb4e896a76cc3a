"""Builds a corpus's two vocabularies, and splits its pairs so that no source is in both parts."""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from delayed_envs.dialogue.origins import Origin, origin_of
from delayed_envs.dialogue.tokenized import tokenized
from delayed_plugins import check_range
from delayed_plugins.tokens import EMPTY, REPLY_SPECIALS, SOURCE_SPECIALS, Tokens

MAX_TOKENS = 128


@dataclass(frozen=True, eq=False)
class Pairs:
    sources: np.ndarray
    """(N, max_tokens)"""
    references: np.ndarray
    """(N, max_tokens), with no `END`."""

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def by_source(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct sources, and each pair's index among them."""
        return np.unique(self.sources, axis=0, return_inverse=True)


@dataclass(frozen=True, eq=False)
class Corpus:
    source_words: tuple[str, ...]
    reply_words: tuple[str, ...]
    splits: dict[str, Pairs]
    """`train`, `held-out`, and `all`."""
    report: str
    """How many pairs there are, and how many were left out."""


def load_corpus(
    corpus: str | os.PathLike[str] | None = None,
    min_count: int = 1,
    max_tokens: int = 12,
    held_out: float = 0.1,
) -> Corpus:
    """The pairs that are short enough, and whose tokens all occur `min_count` times on their side.

    >>> load_corpus().reply_words[:5]
    ('<unk>', '<pad>', '<s>', '</s>', '.')
    """
    check_range("min_count", min_count, 1, 10**9)
    check_range("max_tokens", max_tokens, 1, MAX_TOKENS)
    check_range("held_out", held_out, 0, 0.9)
    if not isinstance(corpus, str | os.PathLike | None):
        raise ValueError(f"corpus must be a path or None, got {type(corpus).__name__}.")
    name = "the built-in corpus" if corpus is None else f"the corpus {os.fspath(corpus)!r}"
    try:
        origin = origin_of(corpus)
        stamps = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, origin.paths))
        return _prepared(origin, stamps, min_count, max_tokens, held_out)
    except ValueError as error:
        raise ValueError(f"Cannot use {name}: {error}") from error
    except OSError as error:
        raise ValueError(f"Cannot read {name}: {error.strerror}.") from error


@lru_cache(maxsize=4)
def _prepared(
    origin: Origin, stamps: object, min_count: int, max_tokens: int, held_out: float
) -> Corpus:
    """`stamps` only keeps an edited file from being taken for the one before."""
    words, sentences, short, read = tokenized(origin, max_tokens)
    if not read:
        raise ValueError("it holds no pairs.")
    if not len(short):
        raise ValueError(f"none of its {read:,} pairs fits max_tokens={max_tokens} on both sides.")
    source_words, sources = _encoded(words, sentences[short[:, 0]], SOURCE_SPECIALS, min_count)
    reply_words, references = _encoded(words, sentences[short[:, 1]], REPLY_SPECIALS, min_count)
    is_known = sources.all(1) & references.all(1)  # the unknown word is 0
    if not is_known.any():
        raise ValueError(
            f"each of its {len(short):,} pairs has a token that occurs fewer than "
            f"min_count={min_count} times. Lower min_count."
        )
    sources, references = sources[is_known], references[is_known]
    is_held = _is_held_out(short[is_known, 0], sources, Tokens(source_words, max_tokens), held_out)
    masks = {"train": ~is_held, "held-out": is_held, "all": np.ones_like(is_held)}
    splits = {name: Pairs(sources[mask], references[mask]) for name, mask in masks.items()}
    for pairs in splits.values():  # every environment of the process shares them
        pairs.sources.flags.writeable = pairs.references.flags.writeable = False
    report = (
        f"{len(splits['train']):,} training and {len(splits['held-out']):,} held-out pairs, with "
        f"{len(source_words):,} source and {len(reply_words):,} reply tokens. Of {read:,} pairs "
        f"read, max_tokens={max_tokens} left out {read - len(short):,} and min_count={min_count} "
        f"left out {len(short) - len(sources):,}."
    )
    return Corpus(source_words, reply_words, splits, report)


def _encoded(
    words: list[str], rows: np.ndarray, specials: tuple[str, ...], min_count: int
) -> tuple[tuple[str, ...], np.ndarray]:
    """One side's vocabulary, by falling count and then by spelling, and its rows in it."""
    counts = np.bincount(rows[rows != EMPTY], minlength=len(words))
    kept = sorted(np.flatnonzero(counts >= min_count), key=lambda old: (-counts[old], words[old]))
    new = np.zeros(len(words) + 1, np.int32)
    new[kept], new[EMPTY] = len(specials) + np.arange(len(kept)), EMPTY
    return (*specials, *(words[old] for old in kept)), new[rows]


def _is_held_out(names: np.ndarray, sources: np.ndarray, space: Tokens, share: float) -> np.ndarray:
    """(N,) true for the pairs of `share` of the sources. Equal sources have equal `names`.

    A few sources, such as "What?", have a tenth of all pairs, so a random draw would make either
    part much easier than the whole. Sources are taken evenly along their order of frequency.
    """
    _, first, places, counts = np.unique(names, True, True, True)
    texts = [space.text(row) for row in sources[first]]
    order = sorted(
        range(len(texts)), key=lambda i: (-counts[i], zlib.crc32(texts[i].encode()), texts[i])
    )
    is_held = np.empty(len(order), bool)
    is_held[order] = np.diff(np.floor(share * np.arange(len(order) + 1) + 0.5)) > 0
    return is_held[places]
