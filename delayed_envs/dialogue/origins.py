"""Finds the files that `corpus=` names, and reads their pairs of texts."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from delayed_envs.dialogue import cornell, tables
from delayed_envs.dialogue.tables import Pair

MAX_BYTES = 500 * 10**6


@dataclass(frozen=True)
class Origin:
    paths: tuple[Path, ...]
    """All that the pairs depend on."""
    reader: Callable[..., list[Pair]]
    """Takes the paths."""


def origin_of(corpus: str | os.PathLike[str] | None) -> Origin:
    if corpus is None:
        folder = Path(str(files("chatterbot_corpus")), "data", "english")
        return Origin(tuple(sorted(folder.glob("*.yml"))), _read_chatterbot)
    path = Path(corpus).expanduser().absolute()
    suffix = path.suffix.lower()
    if not path.exists() or corpus == "":
        raise ValueError(
            "there is no such file or folder. Set the option corpus to where it is now."
        )
    if path.name.lower() in cornell.NAMES:
        path = path.parent
    if path.is_dir():
        origin = Origin(tuple(cornell.files_in(path)), _read_cornell_folder)
    elif suffix == ".zip":
        origin = Origin((path,), _read_cornell_zip)
    elif suffix in (*tables.SEPARATORS, *tables.JSON_LINES):
        origin = Origin((path,), tables.read_pairs)
    else:
        raise ValueError("give a .tsv, .csv or .jsonl file, or the Cornell corpus's zip or folder.")
    if sum(each.stat().st_size for each in origin.paths) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 10**6:,} MB, the limit.")
    return origin


def _read_cornell_folder(lines: Path, conversations: Path) -> list[Pair]:
    return cornell.pairs_of(lines.read_bytes(), conversations.read_bytes())


def _read_cornell_zip(path: Path) -> list[Pair]:
    return cornell.pairs_of(*cornell.unzipped(path, MAX_BYTES))


def _read_chatterbot(*paths: Path) -> list[Pair]:
    """Each pair once: one file repeats ten of them a hundred times."""
    import yaml

    # The base loader builds only text, so the answers "No" and "42" stay as they are.
    topics = [yaml.load(path.read_bytes(), yaml.BaseLoader)["conversations"] for path in paths]
    talks = [talk for topic in topics for talk in topic if isinstance(talk, list)]
    talks = [talk for talk in talks if all(isinstance(line, str) for line in talk)]
    return list(dict.fromkeys(pair for talk in talks for pair in pairwise(talk)))
