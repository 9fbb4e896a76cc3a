"""Tuned settings for each task, and how a user's choices are laid over them."""

import tomllib
from dataclasses import replace
from functools import reduce
from importlib.resources import files
from typing import Any

from delayed_baselines.config import RunConfig, overlay
from delayed_baselines.tasks import make_env
from delayed_plugins import LEARNERS, split_options, stack_names
from delayed_plugins.stacks import is_replay_method, option_key
from delayed_wrappers.sb3.per_agent import agents_of

MAX_ROLLOUT_STEPS = 2048


def configure(
    env: str,
    algo: str = "ppo",
    method: str | None = None,
    large_batch: bool = False,
    preset: bool = True,
    **choices: Any,
) -> RunConfig:
    """The preset for a task, learner and method, under `choices`: `RunConfig`'s other fields.

    A choice of None is no choice, and the default method is the task's, or else TRT. A task with
    no preset gets the learner's own defaults, and so does any with `preset` false.

    >>> config = configure("KeyGifts-v0", env_kwargs={"delay": 200}, algo_kwargs={"gamma": 0.9})
    >>> config.algo_kwargs["n_steps"], config.algo_kwargs["gamma"], config.solved
    (300, 0.9, 18.0)
    """
    takes_methods = getattr(LEARNERS.load(algo), "takes_methods", True)
    name = env.rpartition(":")[2]
    table, large = _tables(name)
    task_method = table.pop("method", "trt")
    default_method = task_method if takes_methods else "none"
    names = stack_names(default_method if method is None else method)
    method = "+".join(names)
    choices = {name: value for name, value in choices.items() if value is not None}
    base = _preset(name, table, algo if preset else "", names, large if large_batch else None)
    choices["method_kwargs"] = _method_options(
        names, base.pop("method_kwargs"), choices.get("method_kwargs", {})
    )
    minibatches = base.pop("minibatches", None)
    episode_rollouts = base.pop("episode_rollouts", False)
    longest_rollout = base.pop("max_rollout_steps", MAX_ROLLOUT_STEPS)
    config = RunConfig(env, algo, method, **overlay(base, choices))
    task = make_env(config)
    task.close()
    derived, slots = {}, 1 if config.independent else len(agents_of(task)) or 1
    if episode_rollouts:
        derived["n_steps"] = min(task.get_wrapper_attr("max_steps"), longest_rollout)
    n_steps = (derived | config.algo_kwargs).get("n_steps")
    if minibatches and isinstance(n_steps, int):
        derived["batch_size"] = batch_size(n_steps, config.n_envs * slots, minibatches)
    solved = choices.get("solved", _threshold(config, task.spec, base.get("score")))
    portable = getattr(getattr(task.unwrapped, "task", None), "portable_options", {})
    options = {key: portable.get(key, value) for key, value in config.env_kwargs.items()}
    return replace(
        config, env_kwargs=options, algo_kwargs=derived | config.algo_kwargs, solved=solved
    )


def batch_size(n_steps: int, n_envs: int, minibatches: int) -> int:
    """The size that splits a rollout into `minibatches`. PPO needs at least 2."""
    return max(2, -(-n_steps * n_envs // minibatches))


def _tables(env: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The task's, over the one that it is `like`, and the large batch's."""
    tables = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
    own = tables.get(env, {})
    return overlay(tables.get(own.pop("like", None), {}), own), tables["large-batch"]


def _preset(
    env: str, task: dict[str, Any], algo: str, names: list[str], large: dict[str, Any] | None
) -> dict[str, Any]:
    """The task's settings, under the learner's for the credit method and each replay method.

    Its `method_kwargs` is a list, with each method's own.
    """
    methods = task.pop("learners", {}).get(algo, {})
    samplers = sorted(name for name in names if is_replay_method(name))
    credit = "none" if names[0] in samplers else names[0]
    base: Any = next((methods[name] for name in (credit, "trt", "none") if name in methods), {})
    preset = reduce(overlay, [task, base, *(methods.get(name, {}) for name in samplers)])
    options = [methods.get(name, {}).get("method_kwargs", {}) for name in names]
    if large:
        if not methods or algo not in large["learners"]:
            raise ValueError(
                f"{env} has no large-batch form for this learner. "
                "Set n_envs, the learner's batch size and the device yourself."
            )
        own, by_method = large.pop("learners")[algo], large.pop("methods")
        preset = overlay(preset, overlay(large, own))
        options = [
            each | by_method.get(name, {}) for name, each in zip(names, options, strict=True)
        ]
    return preset | {"method_kwargs": options}


def _method_options(
    names: list[str], presets: list[dict[str, Any]], chosen: dict[str, Any]
) -> dict[str, Any]:
    """Under each method's name in a stack, and otherwise as they are."""
    merged = [
        own if "model" in own else overlay(preset, own)  # the preset's may be another model's
        for preset, own in zip(presets, split_options(names, chosen), strict=True)
    ]
    by_name = {option_key(name): own for name, own in zip(names, merged, strict=True) if own}
    return by_name if len(names) > 1 else merged[0]


def _threshold(config: RunConfig, spec: Any, base_score: str | None) -> float | None:
    if config.score == "phase3_reward":  # 90% of the most that the goal pays
        return 0.9 * (5 + max(config.env_kwargs.get("key_bonus", 15), 0))
    if config.score == base_score and config.solved is not None:
        return config.solved
    return spec.reward_threshold if spec and config.score == "return" else None
