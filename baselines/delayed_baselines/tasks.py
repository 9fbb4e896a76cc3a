"""Makes one environment from an id or a factory, under the run's wrappers."""

import pkgutil
from functools import partial
from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv, parallel_registry

from delayed_baselines.config import RunConfig
from delayed_envs import DelayReward, ParallelDelayReward, Task
from delayed_envs.core.single import TaskEnv, TeamEnv
from delayed_plugins import unknown_name
from delayed_plugins.tokens import is_dialogue
from delayed_wrappers.sb3.per_agent import agents_of
from delayed_wrappers.teams.joint import as_gymnasium, parallel_maker


def make_env(config: RunConfig, render_mode: str | None = None) -> gym.Env:
    """One environment of the run's task. A team's is its joint view."""
    options: dict[str, Any] = config.env_kwargs | (
        {"render_mode": render_mode} if render_mode else {}
    )
    env = _built(config.env, _maker(config.env), **options)
    for wrapper in config.wrappers:
        options = dict(wrapper)
        name = options.pop("name")
        env = _built(name, _imported(name), env, **options)
    if not isinstance(env, gym.Env):
        return as_gymnasium(ParallelDelayReward(env) if config.delay_reward else env)
    if isinstance(inner := env.unwrapped, TeamEnv) and not inner.task.dense:
        limit = env.spec and env.spec.max_episode_steps
        if limit and limit < inner.max_steps:
            raise ValueError(
                f"A time limit of {limit} would end {config.env} unpaid: set max_steps."
            )
    if config.delay_reward and agents_of(env):
        raise ValueError(
            f"{config.env} pays at the end unless dense is set: leave out delay_reward."
        )
    if isinstance(env.observation_space, gym.spaces.Tuple):  # which SB3 cannot read
        env = gym.wrappers.FlattenObservation(env)
    return DelayReward(env) if config.delay_reward else env


def task_of(config: RunConfig) -> Task | None:
    """A batch of one of the run's task, if it is a `Task`."""
    env = make_env(config)
    env.close()
    return env.unwrapped.task if isinstance(env.unwrapped, TaskEnv) else None


def is_dialogue_task(config: RunConfig) -> bool:
    """Our own id is known without making it, since its corpus may be gone."""
    if config.env.rpartition(":")[2] == "Dialogue-v0" and not (
        config.wrappers or config.delay_reward
    ):
        return True
    env = make_env(config)
    env.close()
    return is_dialogue(env.observation_space)


def is_bare_task(config: RunConfig) -> bool:
    """Whether the run's task is a `Task` by id with nothing around it, and so has a batch."""
    is_bare = not (config.wrappers or config.delay_reward)
    return is_bare and task_of(config) is not None and _is_id(config.env)


def _is_id(name: str) -> bool:
    return name.rpartition(":")[2] in gym.registry


def _maker(name: str) -> Any:
    module, _, last = name.rpartition(":")
    if module:
        _imported(module)  # which may register the id
    if maker := parallel_maker(name):
        return maker
    if not _is_id(name) and not module and "." not in last:
        raise ValueError(unknown_name("environment", name, gym.registry))
    if "/" in last and not any(
        spec.namespace == last.split("/")[0] for spec in gym.registry.values()
    ):
        raise ValueError(unknown_name("environment", last, [*gym.registry, *parallel_registry]))
    # An id may leave out its version, and so look like a class's name.
    is_id = _is_id(name) or any(spec.name == last for spec in gym.registry.values())
    is_path = all(part.isidentifier() for part in last.split("."))
    return _imported(name) if is_path and not is_id else partial(gym.make, name)


def _imported(path: str) -> Any:
    """The module, or the object at module:name or module.name."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {path}: {error}. Write module:name, with a module that is "
            "installed or in the current folder."
        ) from error


def _built(name: str, maker: Any, /, *args: Any, **options: Any) -> Any:
    if hasattr(maker, "parallel_env") and not callable(maker):
        raise ValueError(f"{name} is a module. Write {maker.__name__}:parallel_env.")
    try:
        env = maker(*args, **options)
    except (TypeError, ImportError) as error:
        raise ValueError(f"Cannot make {name}: {error}") from error
    if not isinstance(env, gym.Env | ParallelEnv | AECEnv):
        kind = type(env).__name__
        raise ValueError(f"{name} must give a gymnasium.Env or a ParallelEnv, but gave {kind}.")
    return env
