"""Finds the runs under some folders, and groups those that differ only by seed."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from delayed_baselines import folders
from delayed_baselines.config import TASK_FIELDS, Key, RunConfig, describe
from delayed_baselines.folders import Outcome
from delayed_baselines.labels import LABELS, Labels
from delayed_baselines.reports.replies import Scores

Settings = tuple[tuple[Key, str], ...]


@dataclass(frozen=True)
class Record:
    folder: Path
    config: RunConfig
    outcome: Outcome
    labels: Labels
    replies: Scores | None = None
    """Of a finished dialogue run."""
    credit: Mapping[str, Any] | None = None
    """What `accuracy.accuracy` gave, if the run was scored."""


@dataclass(frozen=True)
class Group:
    """One learner on one task, over its seeds. Its two labels tell it from every other."""

    task: str
    learner: str
    runs: list[Record]

    @property
    def config(self) -> RunConfig:
        return self.runs[0].config

    @property
    def statuses(self) -> Counter[str]:
        return Counter(run.outcome.status for run in self.runs)


def load_groups(roots: Sequence[Path], solved: float | None = None) -> tuple[list[Group], int]:
    """The groups in order, and how many copies of a run were left out."""
    records = load_records(roots, solved)
    groups = grouped(records)
    return groups, len(records) - sum(len(group.runs) for group in groups)


def load_records(roots: Sequence[Path], solved: float | None = None) -> list[Record]:
    """The runs to report on, the latest labelled first."""
    records = [_record(folder, solved) for folder in folders.find_runs(roots)]
    current = [record for record in records if not record.labels.is_superseded]
    records = [record for record in current if not record.labels.is_tuning] or current
    records.sort(key=_labelled_at, reverse=True)  # so that the latest name for a group is used
    if not records:
        raise ValueError(f"There is no run to report in {', '.join(map(str, roots))}.")
    return records


def grouped(records: Sequence[Record]) -> list[Group]:
    by_settings: dict[tuple[Settings, Settings], dict[int, Record]] = defaultdict(dict)
    for record in records:
        seeds, seed = by_settings[split_settings(record.config)], record.config.seed
        seeds[seed] = max(seeds.get(seed, record), record, key=_progress)
    firsts = {key: next(iter(seeds.values())) for key, seeds in by_settings.items()}
    tasks = _distinct({task: first.labels.task for (task, _), first in reversed(firsts.items())})
    learners: dict[Settings, dict[Settings, str]] = defaultdict(dict)
    for (task, learner), first in firsts.items():
        learners[task][learner] = first.labels.learner
    learners = {task: _distinct(labels) for task, labels in learners.items()}
    groups = [
        Group(tasks[task], learners[task][learner], [seeds[seed] for seed in sorted(seeds)])
        for (task, learner), seeds in by_settings.items()
    ]
    return _ordered(groups)


def read_curve(folder: Path, config: RunConfig, q_column: str | None = None) -> np.ndarray:
    """(rows, 4) of frames, seconds, episodes and the score or `q_column`, within the budget."""
    path, score = folder / folders.METRICS, q_column or config.score
    header, *lines = path.read_text("utf-8").splitlines() or [""] if path.is_file() else [""]
    columns = next(csv.reader([header]))
    if score not in columns:
        return np.empty((0, 4))
    with folders.naming(path):
        wanted = [columns.index(name) for name in ("frames", "seconds", "episodes", score)]
        blanks: Any = {wanted[3]: lambda cell: float(cell or "nan")} if q_column else None
        curve = np.loadtxt(lines, delimiter=",", usecols=wanted, ndmin=2, converters=blanks)
    curve = curve[~np.isnan(curve[:, 3])] if q_column else curve
    return curve[curve[:, 0] <= config.budget]


def _record(folder: Path, solved: float | None) -> Record:
    config = folders.read_config(folder)
    outcome = folders.read_outcome(folder, config)
    if solved is not None and solved != config.solved:
        outcome = _solved_anew(folder, config, outcome, solved)
        config = replace(config, solved=solved)
    learner = config.algo if config.method == "none" else f"{config.algo} + {config.method}"
    labels = Labels.read(folder.absolute().parent) or Labels(config.env, learner)
    result = folders.read_result(folder)
    return Record(folder, config, outcome, labels, result.get("replies"), result.get("credit"))


def _solved_anew(folder: Path, config: RunConfig, outcome: Outcome, solved: float) -> Outcome:
    if config.until_solved and config.solved is not None and solved > config.solved:
        raise ValueError(
            f"{folder} was to stop at {config.solved:g}, short of {solved:g}. "
            "A higher threshold needs new runs."
        )
    curve = read_curve(folder, config)
    passing = curve[(curve[:, 2] >= config.window) & (curve[:, 3] >= solved)]
    frames, seconds = (int(passing[0, 0]), passing[0, 1]) if len(passing) else (math.inf, math.inf)
    return replace(outcome, frames_to_solve=frames, seconds_to_solve=seconds)


def _labelled_at(record: Record) -> int:
    path = record.folder.absolute().with_name(LABELS)
    return path.stat().st_mtime_ns if path.is_file() else 0


def _progress(record: Record) -> tuple[bool, int]:
    return record.outcome.status == "finished", record.outcome.frames


def split_settings(config: RunConfig) -> tuple[Settings, Settings]:
    """The task's settings and the learner's, without the seed."""
    items = sorted(item for item in config.settings().items() if item[0] != ("seed",))
    of_task = tuple(item for item in items if item[0][0] in TASK_FIELDS)
    return of_task, tuple(item for item in items if item not in of_task)


def _distinct(labels: Mapping[Settings, str]) -> dict[Settings, str]:
    """Where settings share a label, add to each what sets it apart."""
    sharing = defaultdict(list)
    for settings, label in labels.items():
        sharing[label].append(settings)
    common = {label: set(all_[0]).intersection(*all_) for label, all_ in sharing.items()}
    return {
        settings: ", ".join([label, *describe(dict(i for i in settings if i not in common[label]))])
        for settings, label in labels.items()
    }


def _ordered(groups: list[Group]) -> list[Group]:
    """Tasks as their sweep lists them or, if sweeps are merged, by name. Plain learners lead."""
    positions = {group.task: group.runs[0].labels.position for group in reversed(groups)}
    is_one_sweep = len(set(positions.values())) == len(positions)

    def key(group: Group) -> tuple[object, ...]:
        task = positions[group.task] if is_one_sweep else _natural(group.task)
        return task, group.config.method != "none", _natural(group.learner)

    return sorted(groups, key=key)


def _natural(label: str) -> list[str | float]:
    """A key that puts delay=50 before delay=100."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
