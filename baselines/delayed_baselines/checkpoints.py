"""A checkpoint: all that a run needs to go on, in one file that is replaced whole."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from delayed_plugins.files import atomic
from delayed_wrappers.nets.state import Arrays, nest, part_of

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    model: bytes
    """The agent's zip, with its method."""
    snapshot: Arrays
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
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            records = json.loads(arrays["records"].tobytes())
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
            raise ValueError(f"{path} is damaged. Delete it to start the run again.") from error
        if (version := records.pop("format")) != FORMAT:
            raise ValueError(f"{path} is in format {version}, and this release reads {FORMAT}.")
        return cls(arrays["model"].tobytes(), part_of(arrays, "snapshot"), records)
