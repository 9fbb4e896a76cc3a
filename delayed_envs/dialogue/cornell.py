"""Reads the Cornell Movie-Dialogs Corpus (Danescu-Niculescu-Mizil and Lee, 2011) as distributed."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PurePath

from delayed_envs.dialogue.tables import Pair

LINES, CONVERSATIONS = NAMES = "movie_lines.txt", "movie_conversations.txt"
SEPARATOR = "+++$+++"


def files_in(folder: Path) -> list[Path]:
    """The two files that matter, at any depth."""
    return [folder / path for path in _chosen(p.relative_to(folder) for p in folder.rglob("*"))]


def unzipped(path: Path, max_bytes: int) -> list[bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(each.filename): each for each in archive.infolist()}
            chosen = [members[name] for name in _chosen(members)]
            if sum(member.file_size for member in chosen) > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes // 10**6:,} MB, the limit.")
            return [archive.read(member) for member in chosen]
    except zipfile.BadZipFile as error:
        raise ValueError(f"it is cut off, or is no zip: {error}.") from error


def pairs_of(lines: bytes, conversations: bytes) -> list[Pair]:
    """Every two adjacent lines of a conversation."""
    texts = {fields[0]: fields[-1] for _, fields in _records(lines, LINES, 5)}
    pairs: list[Pair] = []
    for number, fields in _records(conversations, CONVERSATIONS, 4):
        names = re.findall(r"\w+", fields[-1])
        if missing := [name for name in names if name not in texts]:
            raise ValueError(
                f"line {number} of {CONVERSATIONS} names {missing[0]}, not in {LINES}."
            )
        pairs.extend(pairwise(texts[name] for name in names))
    return pairs


def _chosen(paths: Iterable[PurePath]) -> list[PurePath]:
    found = [path for path in paths if path.name.lower() in NAMES]
    chosen = []
    for name in NAMES:
        copies = sorted(path for path in found if path.name.lower() == name)
        if not copies:
            raise ValueError(
                f"it holds no {name}. A zip or folder is read as the Cornell corpus; "
                "for pairs of your own, give their file."
            )
        if len(copies) > 1:
            raise ValueError(f"it holds both {copies[0]} and {copies[1]}. Give one's folder.")
        chosen += copies
    return chosen


def _records(content: bytes, name: str, width: int) -> Iterator[tuple[int, list[str]]]:
    # Not splitlines(), which would also break at the byte 0x85 that some texts hold.
    for number, line in enumerate(content.decode("iso-8859-1").split("\n"), 1):
        if line.strip():
            fields = [field.strip() for field in line.split(SEPARATOR, width - 1)]
            if len(fields) != width:
                raise ValueError(f"line {number} of {name} has {len(fields)} fields, not {width}.")
            yield number, fields
