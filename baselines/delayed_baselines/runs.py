"""A run's folder: training into a new one, and opening it again."""

import csv
import itertools
import json
import math
import platform
import re
import sys
import traceback
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stable_baselines3.common import logger
from stable_baselines3.common.utils import get_latest_run_id
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from delayed_baselines.building import check_device, make_agent, make_envs
from delayed_baselines.config import RunConfig
from delayed_baselines.metrics import LearningCurve, check_score
from delayed_plugins import ENVS, LEARNERS, METHODS, Learner
from delayed_wrappers import load
from delayed_wrappers.files import atomic

CONFIG, MODEL, REWARD_SCALE = "config.json", "model.zip", "reward_scale.json"
MOMENTS = ("mean", "var", "count")
LIBRARIES = ("delayed-envs", "gymnasium", "numba", "numpy", "stable-baselines3", "torch")


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig

    @classmethod
    def open(cls, path: Path) -> "Run":
        """The run in the folder `path`, which may also be its model file."""
        folder = path.parent if path.name == MODEL else path
        if not (folder / CONFIG).is_file():
            raise ValueError(f"{path} is not a run folder: it has no {CONFIG}.")
        try:
            return cls(folder, RunConfig.from_json((folder / CONFIG).read_bytes()))
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"Cannot read {folder / CONFIG}: {error}.") from error

    def changed(self, seed: int, env_kwargs: dict[str, Any]) -> "Run":
        """The same agent, to be tried on other episodes or a variant of its task."""
        options = self.config.env_kwargs | env_kwargs
        return replace(self, config=replace(self.config, seed=seed, env_kwargs=options))

    def load_agent(self, env: VecEnv, device: str = "cpu") -> Any:
        path = self.folder / MODEL
        if not path.is_file():
            raise ValueError(f"{self.folder} has no {MODEL}: its training has not finished.")
        check_device(device)
        if self.config.normalize_reward:
            # A method that reads the critic needs the scale that it learned in.
            env = VecNormalize(env, training=False, norm_obs=False, clip_reward=math.inf)
            vars(env.ret_rms).update(json.loads((self.folder / REWARD_SCALE).read_bytes()))
        opener = LEARNERS.load(self.config.algo).load if self.config.method == "none" else load
        agent = opener(path, env=env, device=device)
        agent.set_random_seed(self.config.seed)
        return agent


def train(
    config: RunConfig, out: Path | None = None, progress_bar: bool = False
) -> tuple[Run, dict[str, Any]]:
    """Train into the new folder `out`, or one under runs/; return the run and its result.

    Ctrl-C or an error still leaves the agent and metrics so far, with the status in result.json.
    """
    curve = LearningCurve(make_envs(config, config.n_envs), config)
    # All that can be mistyped comes first, so that a mistake leaves no folder.
    agent = make_agent(config, curve)
    check_score(config)
    if config.until_solved and config.solved is None:
        raise ValueError(f"{config.env} has no threshold to stop at. Give one with --solved.")
    outputs = _requested_outputs(config)
    run = Run(_claim_folder(config, out), config)
    _write(run.folder / "versions.json", _as_json(_versions(config)))
    metrics_log = logger.Logger(None, [logger.make_output_format("csv", str(run.folder)), *outputs])
    agent.set_logger(metrics_log)
    status = "failed"
    try:
        agent.learn(config.steps, curve.should_continue, progress_bar=progress_bar)
        status = "finished"
    except KeyboardInterrupt:
        status = "interrupted"
    except Exception:
        _write(run.folder / "error.txt", traceback.format_exc())
        raise
    finally:
        result = {"status": status, "final": curve.latest(), "solved_at": curve.solved_at}
        _save(run, agent, curve, result)
        if metrics_log.name_to_value:  # the last update's figures
            metrics_log.record("time/total_timesteps", agent.num_timesteps)
            metrics_log.dump(agent.num_timesteps)
        metrics_log.close()
        curve.close()
    return run, result


def _requested_outputs(config: RunConfig) -> list[logger.KVWriter]:
    """What `verbose` and `tensorboard_log` give in SB3's own logger, which ours replaces."""
    options, outputs = config.algo_kwargs, list[logger.KVWriter]()
    if options.get("verbose"):
        outputs.append(logger.HumanOutputFormat(sys.stdout))
    if folder := options.get("tensorboard_log"):
        if not find_spec("tensorboard"):
            raise ValueError("tensorboard_log needs TensorBoard: pip install tensorboard")
        number = get_latest_run_id(folder, config.algo) + 1
        outputs.append(logger.TensorBoardOutputFormat(str(Path(folder, f"{config.algo}_{number}"))))
    return outputs


def _claim_folder(config: RunConfig, out: Path | None) -> Path:
    stem = re.sub(r"[^\w.-]", "_", f"{config.env}_{config.algo}_{config.method}")
    folders = [out] if out else (Path("runs", f"{stem}_{n}") for n in itertools.count(1))
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                # Exclusive, so that only one of two racing runs gets the folder.
                with (folder / CONFIG).open("x", encoding="utf-8") as file:
                    file.write(config.to_json())
                return folder
        except FileExistsError:
            continue
    raise ValueError(f"{out} already exists, and a run is never overwritten. Choose another --out.")


def _save(run: Run, agent: Learner, curve: LearningCurve, result: dict[str, Any]) -> None:
    from delayed_baselines.plots import save_learning_curve  # Matplotlib is slow to import

    with atomic(run.folder / MODEL) as path:
        agent.save(path)
    if normalizer := getattr(agent, "get_vec_normalize_env", lambda: None)():
        moments = {name: float(getattr(normalizer.ret_rms, name)) for name in MOMENTS}
        _write(run.folder / REWARD_SCALE, _as_json(moments))
    rows = [*curve.rows, result["final"]]
    columns = dict.fromkeys(["frames", "seconds", "episodes", *itertools.chain(*rows)])
    with atomic(run.folder / "metrics.csv") as path, path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows(rows)
    _write(run.folder / "result.json", _as_json(result))
    save_learning_curve(run.config, rows, run.folder / "curve.png")


def _versions(config: RunConfig) -> dict[str, str]:
    plugins = ENVS.packages(config.env) + LEARNERS.packages(config.algo)
    names = {*LIBRARIES, *plugins, *METHODS.packages(config.method), "sb3-contrib"}
    return {"python": platform.python_version()} | {name: version(name) for name in sorted(names)}


def _as_json(data: dict[str, Any]) -> str:
    return json.dumps(data, indent=2) + "\n"


def _write(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
