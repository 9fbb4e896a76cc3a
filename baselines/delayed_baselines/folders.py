"""A run's folder: who may write to it, and what it says of the run. Imports no torch."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from delayed_baselines.config import RunConfig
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
    score: float = math.nan
    frames_to_solve: float = math.inf
    seconds_to_solve: float = math.inf

    @property
    def is_solved(self) -> bool:
        return self.frames_to_solve < math.inf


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


def read_outcome(folder: Path, score: str) -> Outcome:
    result = read_result(folder)
    with naming(folder / RESULT):
        final, solved_at = result["final"], result["solved_at"]
        solving = (solved_at["frames"], solved_at["seconds"]) if solved_at else ()
        counts = final["frames"], final["seconds"]
        return Outcome(result["status"], *counts, final.get(score, math.nan), *solving)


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
    changes = [
        f"{'.'.join(key)} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if changes:
        raise ValueError(
            f"{folder} holds a run with other settings: {'; '.join(changes)}. "
            "Put them back, or choose another --out."
        )


def record_failure(config: RunConfig, folder: Path, traceback: str) -> None:
    """Mark a run as failed, for one that was not able to do so itself."""
    with claim(config, folder, resume=True):
        write_atomically(folder / ERROR, traceback)
        write_json(folder / RESULT, read_result(folder) | {"status": "failed"})


def tidy_if_finished(folder: Path) -> bool:
    """Whether the run has finished. If so, drop what only an unfinished one needs."""
    is_finished = read_result(folder)["status"] == "finished"
    if is_finished:
        for name in (CHECKPOINT, ERROR):
            (folder / name).unlink(missing_ok=True)
        clear_partial(folder)
    return is_finished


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


def _check_free(config: RunConfig, folder: Path, resume: bool) -> None:
    is_run = (folder / CONFIG).is_file()
    if is_run and resume:
        check_unchanged(config, folder)
    elif folder.is_file() or any(not p.name.startswith((LOCK, PARTIAL)) for p in folder.glob("*")):
        advice = ", or add --resume to continue it" if is_run else ""
        raise FolderInUse(
            f"{folder} already exists, and a run is never overwritten. "
            f"Choose another --out{advice}."
        )
