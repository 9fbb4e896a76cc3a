"""A run's SB3 logger, and the versions that it ran on."""

import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common import logger
from stable_baselines3.common.utils import get_latest_run_id

from delayed_baselines.config import RunConfig
from delayed_baselines.events import has_tensorboard
from delayed_baselines.folders import VERSIONS, write_json
from delayed_plugins import ENVS, LEARNERS, METHODS, stack_names

LIBRARIES = ("delayed-envs", "gymnasium", "numba", "numpy", "stable-baselines3", "torch")


class LoggedRows(logger.KVWriter):
    """Keeps the log in memory. SB3's CSV writer edits its file in place, and cannot resume."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []

    def write(self, key_values: dict[str, Any], key_excluded: dict, step: int = 0) -> None:
        kept = logger.filter_excluded_keys(key_values, key_excluded, "csv")
        self.rows.append({name: _plain(value) for name, value in kept.items()})

    def close(self) -> None:
        pass


def check_outputs(config: RunConfig) -> None:
    if config.algo_kwargs.get("tensorboard_log") and not has_tensorboard():
        raise ValueError("tensorboard_log needs TensorBoard: pip install tensorboard")


def make_logger(config: RunConfig, rows: LoggedRows) -> logger.Logger:
    """Writes to `rows`, and to what `verbose` and `tensorboard_log` give in SB3's own logger."""
    options, outputs = config.algo_kwargs, list[logger.KVWriter]([rows])
    if options.get("verbose"):
        outputs.append(logger.HumanOutputFormat(sys.stdout))
    if folder := options.get("tensorboard_log"):
        number = get_latest_run_id(folder, config.algo) + 1
        outputs.append(logger.TensorBoardOutputFormat(str(Path(folder, f"{config.algo}_{number}"))))
    return logger.Logger(None, outputs)


def write_versions(config: RunConfig, folder: Path, frames: int) -> None:
    """A run that resumes on other versions keeps those of its start too."""
    versions, path = _versions(config), folder / VERSIONS
    if frames and path.is_file() and json.loads(path.read_bytes()) != versions:
        path = path.with_stem(f"{path.stem}-from-{frames}")
    write_json(path, versions)


def _versions(config: RunConfig) -> dict[str, str]:
    plugins = ENVS.packages(config.env) + LEARNERS.packages(config.algo)
    plugins += [
        package for name in stack_names(config.method) for package in METHODS.packages(name)
    ]
    names = {*LIBRARIES, *plugins, "sb3-contrib"}
    return {"python": platform.python_version()} | {name: version(name) for name in sorted(names)}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | float | str) else str(value)
