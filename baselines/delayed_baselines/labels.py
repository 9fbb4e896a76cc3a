"""What a sweep calls a group of runs. The file stands beside their folders."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from delayed_baselines.folders import naming, write_json

FORMAT = 1
LABELS = "labels.json"


@dataclass(frozen=True)
class Labels:
    task: str
    learner: str
    """With its method and options."""
    tuned: str = ""
    """The values that tuning tried or chose."""
    is_tuning: bool = False
    """The runs only chose options, so a report leaves them out if it has others."""
    tuning_runs: int = 0
    """How many runs chose these runs' options."""
    position: int = 0
    """Of the task, among its sweep's."""
    is_superseded: bool = False
    """Further tuning has chosen other options, so no report counts these runs."""

    def write(self, folder: Path) -> None:
        write_json(folder / LABELS, {"format": FORMAT} | asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / LABELS).is_file():
            return None
        with naming(folder / LABELS):
            fields = json.loads((folder / LABELS).read_bytes())
            if (version := fields.pop("format")) != FORMAT:
                raise ValueError(f"it is in format {version}, and this release reads {FORMAT}")
            return cls(**fields)
