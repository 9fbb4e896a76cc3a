"""A run's folder: who may write to it, and what it says of the run. Imports no torch."""

import csv
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from delayed_baselines.config import Q_COLUMNS, RunConfig
from delayed_plugins.files import PARTIAL, clear_partial, write_atomically

CONFIG, RESULT, ERROR, VERSIONS = "config.json", "result.json", "error.txt", "versions.json"
MODEL, REWARD_SCALE, CHECKPOINT = "model.zip", "reward_scale.json", "checkpoint.npz"
METRICS, PROGRESS, LOCK = "metrics.csv", "progress.csv", ".lock"

Status = Literal["finished", "unfinished", "interrupted", "failed"]


class FolderInUse(ValueError):
    """Another process holds the folder, or it holds something that must not be overwritten."""


@dataclass(frozen=True)
class Outcome:
    """How far a run got. It has no score before its first episode ends."""

    status: Status = "unfinished"
    frames: int = 0
    seconds: float = 0.0
    episodes: int = 0
    score: float = math.nan
    frames_to_solve: float = math.inf
    seconds_to_solve: float = math.inf
    mean_q: float = math.nan
    max_q: float = math.nan

    @property
    def is_solved(self) -> bool:
        return self.frames_to_solve < math.inf


def find_runs(roots: Sequence[Path]) -> Iterator[Path]:
    """Every run folder under `roots`, once."""
    seen = set()
    for root in roots:
        if not root.is_dir():
            raise ValueError(f"{root} is not a folder.")
        for name, subfolders, files in os.walk(root, followlinks=True):
            is_new = (real := os.path.realpath(name)) not in seen
            seen.add(real)
            # Other programs write a config.json too.
            is_run = CONFIG in files and {VERSIONS, RESULT} & set(files)
            visible = sorted(each for each in subfolders if not each.startswith("."))
            subfolders[:] = visible if is_new and not is_run else []
            if is_new and is_run:
                yield Path(name)


def read_config(folder: Path) -> RunConfig:
    if not (folder / CONFIG).is_file():
        raise ValueError(f"{folder} is not a run folder: it has no {CONFIG}.")
    with naming(folder / CONFIG):
        return RunConfig.from_json((folder / CONFIG).read_bytes())


def read_result(folder: Path) -> dict[str, Any]:
    if not (folder / RESULT).is_file():
        nothing = {"frames": 0, "seconds": 0.0, "episodes": 0}
        return {"status": "unfinished", "final": nothing, "solved_at": None}
    with naming(folder / RESULT):
        return json.loads((folder / RESULT).read_bytes())


def is_finished(folder: Path) -> bool:
    return read_result(folder)["status"] == "finished"


def read_outcome(folder: Path, config: RunConfig) -> Outcome:
    """As of the run's budget: a learner finishes its last rollout, which must gain it nothing."""
    result = read_result(folder)
    with naming(folder / RESULT):
        status, final, solved_at = result["status"], result["final"], result["solved_at"]
        is_solved = solved_at and solved_at["frames"] <= config.budget
        solving = (solved_at["frames"], solved_at["seconds"]) if is_solved else ()
        is_over = final["frames"] > config.budget
    if is_over:
        final = _last_row(folder / METRICS, config.budget)
    with naming(folder / RESULT):
        counts = int(final["frames"]), float(final["seconds"]), int(final["episodes"])
        values = {name: float(final[name]) for name in Q_COLUMNS if final.get(name, "") != ""}
        score = float(final.get(config.score, math.nan))
        return replace(Outcome(status, *counts, score, *solving), **values)  # type: ignore[arg-type]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file raises into an error that names it."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` against other processes. The system lets go of it if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FolderInUse(
            f"{folder} is in use by another process. Let that end, or choose another --out."
        ) from None
    with lock:
        clear_partial(folder)
        yield


@contextmanager
def claim(config: RunConfig, folder: Path, resume: bool) -> Iterator[Path]:
    """Hold `folder`, which must be new or empty or, with `resume`, this same run's."""
    _check_free(config, folder, resume)  # first, so that a stranger's folder gets no lock file
    with locked(folder):
        _check_free(config, folder, resume)
        if not has_trained(folder):
            write_atomically(folder / CONFIG, config.to_json())
        yield folder


@contextmanager
def claim_next(config: RunConfig) -> Iterator[Path]:
    """Hold the next free folder under runs/."""
    stem = re.sub(r"[^\w.-]", "_", f"{config.env}_{config.algo}_{config.method}")
    for number in itertools.count(1):
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(claim(config, Path("runs", f"{stem}_{number}"), False))
            except FolderInUse:
                continue
            yield folder
            return


def check_unchanged(config: RunConfig, folder: Path) -> None:
    """Refuse `config` if `folder` holds a run with other settings."""
    if not has_trained(folder):
        return
    old, new = read_config(folder).settings(), config.settings()
    changes = {
        key: f"{'.'.join(key)} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key)
    }
    if changes:
        raise ValueError(
            f"{folder} holds a run with other settings: {'; '.join(changes.values())}. "
            "Put them back, or choose another --out."
            + " To judge runs by another threshold, use report --solved."
            * (("solved",) in changes)
        )


def record_failure(config: RunConfig, folder: Path, traceback: str) -> None:
    """Mark an unfinished run as failed, in case it was not able to do so itself."""
    with claim(config, folder, resume=True):
        if (result := read_result(folder))["status"] != "finished":
            write_atomically(folder / ERROR, traceback)
            write_json(folder / RESULT, result | {"status": "failed"})


def tidy_if_finished(folder: Path) -> bool:
    """Whether the run has finished. If so, drop what only an unfinished one needs."""
    if not is_finished(folder):
        return False
    for name in (CHECKPOINT, ERROR):
        (folder / name).unlink(missing_ok=True)
    clear_partial(folder)
    return True


def has_trained(folder: Path) -> bool:
    """Whether `folder` holds any work, which ties it to its settings."""
    return (
        (folder / MODEL).exists() or (folder / CHECKPOINT).exists() or (folder / METRICS).exists()
    )


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(data, indent=2) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], first: Iterable[str] = ()) -> None:
    """A column for every key of `rows`, those of `first` leading."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(itertools.chain(first, *rows))))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, text.getvalue())


def text_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _last_row(path: Path, frames: int) -> dict[str, Any]:
    """The curve as it stood after `frames`."""
    with naming(path):
        header, *lines = path.read_text("utf-8").splitlines()
        rows = csv.DictReader([header, *reversed(lines)])
        row = next((r for r in rows if int(r["frames"]) <= frames), {"seconds": 0, "episodes": 0})
        return row | {"frames": frames}


def _check_free(config: RunConfig, folder: Path, resume: bool) -> None:
    is_run = (folder / CONFIG).is_file()
    if is_run and resume:
        read_config(folder)  # other programs write a config.json too
        check_unchanged(config, folder)
    elif folder.is_file() or any(not p.name.startswith((LOCK, PARTIAL)) for p in folder.glob("*")):
        advice = ", or add --resume to continue it" if is_run else ""
        raise FolderInUse(
            f"{folder} already exists, and a run is never overwritten. "
            f"Choose another --out{advice}."
        )
