"""Gives every environment plugin a Gymnasium id, without importing any of them."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from delayed_envs.core.single import TaskEnv
from delayed_envs.core.task import Task
from delayed_envs.core.vector import TaskVectorEnv
from delayed_plugins import ENVS, check_options


def register_plugins() -> None:
    """Register the ids of the `delayed_envs.envs` entry points. An id that is taken is kept."""
    # Versioned ids first: Gymnasium refuses whichever of "Task" and "Task-v0" comes second.
    for env_id in sorted(ENVS.names(), key=lambda name: "-v" not in name):
        if env_id in gym.registry:
            continue
        try:
            gym.register(
                env_id,
                entry_point=f"{__name__}:make_single",
                vector_entry_point=f"{__name__}:make_batch",
                kwargs={"plugin": env_id},
            )
        except gym.error.Error as error:
            owners = " and ".join(ENVS.packages(env_id))
            gym.logger.warn("The environment %r from %s is left out: %s", env_id, owners, error)


def make_single(plugin: str, **options: Any) -> gym.Env:
    """The environment behind `gym.make`. A plugin is a `Task`, or any maker of a `gym.Env`."""
    maker = ENVS.load(plugin)
    if not _is_task(maker):
        return maker(**options)
    render_mode = options.pop("render_mode", None)
    check_options(maker, options, plugin)
    return TaskEnv(maker(1, **options), render_mode)


def make_batch(
    plugin: str,
    num_envs: int = 1,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **options: Any,
) -> VectorEnv:
    """The environment behind `gym.make_vec`."""
    maker = ENVS.load(plugin)
    if not _is_task(maker):
        return SyncVectorEnv([lambda: maker(**options)] * num_envs, autoreset_mode=autoreset_mode)
    render_mode = options.pop("render_mode", None)
    check_options(maker, options | {"num_envs": num_envs}, plugin)
    return TaskVectorEnv(maker(num_envs, **options), AutoresetMode(autoreset_mode), render_mode)


def _is_task(maker: object) -> bool:
    return isinstance(maker, type) and issubclass(maker, Task)
