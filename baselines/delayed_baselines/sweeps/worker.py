"""What a worker process does, locally or on a Ray node. It imports torch at its first job."""

import gc
import logging
import math
import os
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymnasium.error import Error as GymnasiumError

from delayed_baselines.config import RunConfig
from delayed_baselines.folders import FolderInUse
from delayed_envs import set_threads
from delayed_plugins.files import is_out_of_space


@dataclass(frozen=True)
class Resources:
    """What each run gets."""

    cpus: float = 1
    gpus: float = 0
    threads: int = 1
    """Of torch. Unlike the others, it can change a run's last digits."""


@dataclass(frozen=True)
class Job:
    config: RunConfig
    folder: Path
    checkpoint_seconds: float
    pause_at: float = math.inf

    @property
    def last_frame(self) -> int:
        return int(min(self.config.steps, self.pause_at))


@dataclass(frozen=True)
class Ending:
    """A worker's answer: what no run folder holds."""

    traceback: str = ""
    warnings: list[str] = field(default_factory=list)
    config: RunConfig | None = None

    @property
    def error(self) -> str:
        return self.traceback.strip().rpartition("\n")[2]


def resolve(resources: Resources, choices: dict[str, Any]) -> Ending:
    """Apply the presets, and build the agent once, so that a mistake stops a sweep at the start.

    A crash is no mistake, and fails only its own runs.
    """
    _prepare(resources)
    from delayed_baselines import presets, training

    config = None
    with warnings.catch_warnings(action="ignore"):  # each run will tell of them
        try:
            config = presets.configure(**choices)
            training.Trainer(config).close()
        except (ValueError, GymnasiumError) as error:
            # As plain text: the driver may be unable to import the error's own class.
            raise ValueError(str(error)) from None
        except (Exception, SystemExit):
            return Ending(traceback.format_exc(), config=config)
    return Ending(config=config)


def train(resources: Resources, job: Job, should_stop: Callable[[int], bool]) -> Ending:
    """Start or continue the job's run. Only what would stop every run is raised."""
    _prepare(resources)
    from delayed_baselines import training

    gc.collect()  # the last run's agent is in a cycle with its callbacks, and holds its replay
    failure = ""
    with warnings.catch_warnings(record=True) as caught:
        try:
            options: Any = {"checkpoint_seconds": job.checkpoint_seconds, "resume": True}
            training.train(
                job.config, job.folder, should_stop=should_stop, pause_at=job.pause_at, **options
            )
        except (Exception, SystemExit) as error:
            if is_out_of_space(error) or isinstance(error, FolderInUse):
                raise
            failure = traceback.format_exc()
    return Ending(failure, list(dict.fromkeys(str(warning.message) for warning in caught)))


def _prepare(resources: Resources) -> None:
    set_threads(max(1, int(resources.cpus)))
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from delayed_baselines.devices import tune_torch

    tune_torch(resources.threads)
    logging.getLogger("delayed_wrappers").setLevel(logging.ERROR)  # the same note for every run
