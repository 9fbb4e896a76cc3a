"""The file that holds a prey's policy: the weights of a small network, as JSON."""

import json
import os
from pathlib import Path

import numpy as np

from delayed_envs.particles.kernel import ACTIONS, PREY_INPUTS
from delayed_plugins.files import write_atomically

FORMAT = 1
ROWS = PREY_INPUTS + 1 + ACTIONS
SHIPPED = Path(__file__).with_name("prey.json")


def read_policy(source: str | os.PathLike[str]) -> np.ndarray:
    """(ROWS, units) for `"trained"` or a file. With `"random"` there are no units."""
    if source == "random":
        return np.zeros((ROWS, 0), np.float32)
    try:
        saved = json.loads((SHIPPED if source == "trained" else Path(source)).read_bytes())
        version, weights = saved["format"], np.array(saved["weights"], np.float32)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"prey must be trained, random, or a file that `delayed-envs train-prey` wrote. "
            f"Reading {source!r} gave: {error}"
        ) from error
    if version != FORMAT:
        raise ValueError(f"{source} is in format {version}, and this release reads {FORMAT}.")
    if (
        weights.ndim != 2
        or len(weights) != ROWS
        or not weights.size
        or not np.isfinite(weights).all()
    ):
        raise ValueError(f"The weights in {source} must be {ROWS} rows of finite numbers.")
    return weights


def write_policy(path: Path, weights: np.ndarray) -> None:
    rounded = weights.astype(float).round(4).tolist()
    write_atomically(path, json.dumps({"format": FORMAT, "weights": rounded}) + "\n")
