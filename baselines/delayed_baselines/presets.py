"""Tuned settings for each task, and how a user's choices are laid over them."""

import tomllib
from dataclasses import replace
from importlib.resources import files
from typing import Any

from delayed_baselines.config import RunConfig, overlay
from delayed_baselines.tasks import make_env
from delayed_plugins import LEARNERS, METHODS

MAX_ROLLOUT_STEPS = 2048


def configure(
    env: str, algo: str = "ppo", method: str = "trt", large_batch: bool = False, **choices: Any
) -> RunConfig:
    """The preset for a task, learner and method, under `choices`: `RunConfig`'s other fields.

    A choice of None is no choice. A task with no preset gets the learner's own defaults.

    >>> config = configure("KeyGifts-v0", env_kwargs={"delay": 200}, algo_kwargs={"gamma": 0.9})
    >>> config.algo_kwargs["n_steps"], config.algo_kwargs["gamma"], config.solved
    (300, 0.9, 18.0)
    """
    LEARNERS.load(algo)
    METHODS.load(method)
    choices = {name: value for name, value in choices.items() if value is not None}
    preset = _preset(env.rpartition(":")[2], algo, method, large_batch)
    if "model" in choices.get("method_kwargs", ()):  # the preset's options are another model's
        preset.pop("method_kwargs", None)
    minibatches = preset.pop("minibatches", None)
    episode_rollouts = preset.pop("episode_rollouts", False)
    longest_rollout = preset.pop("max_rollout_steps", MAX_ROLLOUT_STEPS)
    config = RunConfig(env, algo, method, **overlay(preset, choices))
    task = make_env(config)
    task.close()
    derived = {}
    if episode_rollouts:
        derived["n_steps"] = min(task.get_wrapper_attr("max_steps"), longest_rollout)
    n_steps = (derived | config.algo_kwargs).get("n_steps")
    if minibatches and isinstance(n_steps, int):
        derived["batch_size"] = batch_size(n_steps, config.n_envs, minibatches)
    solved = choices.get("solved", _threshold(config, task.spec))
    return replace(config, algo_kwargs=derived | config.algo_kwargs, solved=solved)


def batch_size(n_steps: int, n_envs: int, minibatches: int) -> int:
    """The size that splits a rollout into `minibatches`. PPO needs at least 2."""
    return max(2, -(-n_steps * n_envs // minibatches))


def _preset(env: str, algo: str, method: str, large_batch: bool) -> dict[str, Any]:
    """The task's settings, then the learner's, then those for this method or else for TRT."""
    tables = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
    large = tables.pop("large-batch")
    task = tables.get(env, {})
    methods = task.pop("learners", {}).get(algo, {})
    preset = overlay(task, methods.get(method, methods.get("trt", {})))
    if not large_batch:
        return preset
    if not methods:
        raise ValueError(
            f"{algo} on {env} has no preset, and so no large-batch form. "
            "Set n_envs, the learner's batch size and the device yourself."
        )
    own = overlay(large.pop("learners")[algo], large.pop("methods").get(method, {}))
    return overlay(preset, overlay(large, own))


def _threshold(config: RunConfig, spec: Any) -> float | None:
    if config.score == "phase3_reward":  # 90% of the most that the goal pays
        return 0.9 * (5 + max(config.env_kwargs.get("key_bonus", 15), 0))
    return spec.reward_threshold if spec and config.score == "return" else None
