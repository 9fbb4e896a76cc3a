"""A replay's file: plain arrays in NumPy's npz, with no pickle."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from delayed_plugins.files import atomic, with_suffix
from delayed_wrappers.arrays import Arrays, part_of
from delayed_wrappers.replay.ring import Ring

FORMAT = 1
SUFFIX = ".npz"
VERSION = "replay_format"


def write_replay(path: Any, state: Arrays) -> None:
    """To an open binary file, or atomically to a path, which gets ".npz" if it has no suffix."""
    if not isinstance(path, str | Path):
        np.savez(path, allow_pickle=False, **{VERSION: np.array(FORMAT)}, **state)
        return
    with atomic(with_suffix(path, SUFFIX)) as scratch, scratch.open("wb") as file:
        write_replay(file, state)


@contextmanager
def read_replay(path: Any) -> Iterator[Mapping[str, np.ndarray]]:
    """The file's arrays, each read when it is used. An error in the block names the file."""
    source: Any = with_suffix(path, SUFFIX) if isinstance(path, str | Path) else path
    try:
        with NpzFile(source) as state:
            if VERSION not in state:
                raise ValueError("it is no saved replay")
            if (version := int(state[VERSION])) != FORMAT:
                raise ValueError(f"it is in format {version}, and this release reads {FORMAT}")
            yield state
    except (zipfile.BadZipFile, EOFError, KeyError) as error:
        raise ValueError(f"{path} is cut off, or is no saved replay: {error}.") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def unpacked(state: Mapping[str, np.ndarray], like: Ring) -> tuple[Ring, Arrays]:
    """The saved steps in a ring no smaller than `like`, and all else that goes with its rows.

    It is all read here, so that a damaged file replaces nothing.
    """
    saved = like.restored(part_of(state, "ring"))
    ring = saved.enlarged(like.capacity)
    return ring, {name: state[name] for name in state if ring is saved and name[:5] != "ring/"}
