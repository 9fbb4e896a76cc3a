"""Groups of runs as one file: their settings and outcomes, with no curve or agent."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from delayed_baselines.config import RunConfig
from delayed_baselines.folders import Outcome
from delayed_baselines.labels import Labels
from delayed_baselines.reports.loading import Group, Record

FORMAT = 1
RESULTS = "leaderboard.json"


def shipped_records() -> list[Record]:
    return from_json(files(__package__).joinpath(RESULTS).read_text("utf-8"))


def to_json(groups: Sequence[Group]) -> str:
    """A line for each group, so that a change to the file shows which ran again."""
    lines = ",\n".join(json.dumps(_entry(group), allow_nan=False) for group in groups)
    return f'{{"format": {FORMAT}, "groups": [\n{lines}\n]}}\n'


def from_json(text: str) -> list[Record]:
    stored = json.loads(text)
    if stored["format"] != FORMAT:
        raise ValueError(f"These results are in format {stored['format']}, not {FORMAT}.")
    return [
        Record(
            Path(),
            RunConfig.from_json(json.dumps(group["config"] | {"seed": run["seed"]})),
            Outcome(**run["outcome"]),
            Labels(**group["labels"]),
            credit=run["credit"],
        )
        for group in stored["groups"]
        for run in group["runs"]
    ]


def _entry(group: Group) -> dict[str, Any]:
    runs = [
        {"seed": run.config.seed, "outcome": _known(run.outcome), "credit": run.credit}
        for run in group.runs
    ]
    config = json.loads(group.config.to_json())
    return {"labels": asdict(group.runs[0].labels), "config": config, "runs": runs}


def _known(outcome: Outcome) -> dict[str, Any]:
    """Without NaN and infinity, which JSON lacks and which are the defaults."""
    fields = asdict(outcome).items()
    return {name: v for name, v in fields if isinstance(v, str) or math.isfinite(v)}
