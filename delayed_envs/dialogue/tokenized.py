"""A corpus's short pairs as numbers. This is the slow step, so its result is cached."""

import hashlib
import os
import zipfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile
from platformdirs import user_cache_path

from delayed_envs.dialogue.origins import Origin
from delayed_envs.dialogue.tables import Pair
from delayed_plugins.files import atomic
from delayed_plugins.tokens import EMPTY

FORMAT = 1  # part of a file's name, so a change to reading or tokenizing must raise it
CACHE_VARIABLE = "DELAYED_ENVS_CACHE"
MAX_TOKEN_CHARACTERS = 200  # on average over a text, past which it is too long unread


class Tokenized(NamedTuple):
    words: list[str]
    sentences: np.ndarray
    """(S, max_tokens) indices into `words`."""
    pairs: np.ndarray
    """(N, 2) indices into `sentences`."""
    pairs_read: int


def tokenized(origin: Origin, max_tokens: int) -> Tokenized:
    """The pairs with 1 to `max_tokens` tokens on both sides."""
    folder = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("delayed-envs"), "dialogue")
    path = folder / f"{_digest(origin, max_tokens)}.npz"
    absent_or_damaged = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with suppress(*absent_or_damaged), NpzFile(path) as saved:  # type: ignore[arg-type]
        words = saved["words"].tobytes().decode().split()
        return Tokenized(words, saved["sentences"], saved["pairs"], int(saved["pairs_read"]))
    result = _tokenize(origin.reader(*origin.paths), max_tokens)
    with suppress(OSError):  # a read-only home costs only time
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's text
        spaced = np.frombuffer(" ".join(result.words).encode(), np.uint8)
        with atomic(path) as scratch:
            np.savez(scratch, allow_pickle=False, **result._asdict() | {"words": spaced})
    return result


def _digest(origin: Origin, max_tokens: int) -> str:
    recipe = [FORMAT, version("sacremoses"), max_tokens]
    for path in origin.paths:
        with path.open("rb") as file:
            recipe += [path.suffix.lower(), hashlib.file_digest(file, "sha256").hexdigest()]
    return hashlib.sha256(str(recipe).encode()).hexdigest()[:32]


def _tokenize(pairs: list[Pair], max_tokens: int) -> Tokenized:
    from delayed_envs.dialogue.moses import tokenize  # sacremoses is slow to import

    words: dict[str, int] = {}
    sentences: dict[tuple[int, ...], int] = {}

    def could_fit(text: str) -> bool:
        return len(text) <= MAX_TOKEN_CHARACTERS * max_tokens and len(text.split()) <= max_tokens

    @cache
    def number(text: str) -> int:
        tokens = tokenize(text)
        if not 0 < len(tokens) <= max_tokens:
            return EMPTY
        row = tuple(words.setdefault(token, len(words)) for token in tokens)
        return sentences.setdefault(row, len(sentences))

    numbers = [(number(a), number(b)) for a, b in pairs if could_fit(a) and could_fit(b)]
    kept = np.array([pair for pair in numbers if EMPTY not in pair], np.int32).reshape(-1, 2)
    rows = np.full((len(sentences), max_tokens), EMPTY, np.int32)
    for row, sentence in zip(rows, sentences, strict=True):
        row[: len(sentence)] = sentence
    return Tokenized(list(words), rows, kept, len(pairs))
