"""A checkpoint: all that a run needs to go on, in one file that is replaced whole."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.npyio import NpzFile

from delayed_plugins.files import atomic
from delayed_wrappers.arrays import nest, part_of

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    model: bytes
    """The agent's zip, with its method."""
    snapshot: Mapping[str, np.ndarray]
    records: dict[str, Any]
    """The curve, the log and the reward scale."""

    def write(self, path: Path) -> None:
        records = json.dumps({"format": FORMAT} | self.records).encode()
        with atomic(path) as scratch:
            np.savez(
                scratch,
                allow_pickle=False,
                model=np.frombuffer(self.model, np.uint8),
                records=np.frombuffer(records, np.uint8),
                **nest(snapshot=self.snapshot),
            )

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator[Self]:
        """The snapshot's arrays are read as they are used, so a replay is never held twice."""
        with ExitStack() as stack:
            with _blaming(path, ValueError, KeyError):
                arrays = stack.enter_context(NpzFile(path))  # type: ignore[arg-type]
                model, records = arrays["model"].tobytes(), json.loads(arrays["records"].tobytes())
            if (version := records.pop("format")) != FORMAT:
                raise ValueError(f"{path} is in format {version}, and this release reads {FORMAT}.")
            with _blaming(path):
                yield cls(model, part_of(arrays, "snapshot"), records)


@contextmanager
def _blaming(path: Path, *also: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = (zipfile.BadZipFile, EOFError, *also)
    try:
        yield
    except damage as error:
        raise ValueError(f"{path} is damaged. Delete it to start the run again.") from error
