"""Gives every environment plugin a Gymnasium id, and teams a PettingZoo one, importing none."""

from typing import Any

import gymnasium as gym
import pettingzoo
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from delayed_envs.core.parallel import TaskParallelEnv
from delayed_envs.core.single import TaskEnv, TeamEnv
from delayed_envs.core.task import Task
from delayed_envs.core.team import TeamTask
from delayed_envs.core.vector import TaskVectorEnv, TeamVectorEnv
from delayed_plugins import ENVS, TEAMS, check_options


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
    for env_id in set(TEAMS.names()) & gym.registry.keys() - pettingzoo.parallel_registry.keys():
        maker = f"{__name__}:parallel_env"
        pettingzoo.register("parallel", env_id, maker, kwargs={"env_id": env_id})


def parallel_env(env_id: str, max_cycles: int | None = None, **options: Any) -> TaskParallelEnv:
    """The PettingZoo view of a team's task. `max_cycles` is PettingZoo's name for `max_steps`.

    >>> parallel_env("AliceBob-v0").possible_agents
    ['bob', 'alice']
    """
    if max_cycles is not None and options.setdefault("max_steps", max_cycles) != max_cycles:
        raise ValueError("max_cycles and max_steps are one option: give only one.")
    name = env_id.rpartition(":")[2]
    joint = make_single(name, **options)
    if not isinstance(joint, TeamEnv):
        raise ValueError(f"{name} has one agent. The teams are {', '.join(TEAMS.names())}.")
    return TaskParallelEnv(joint, name)


def make_single(plugin: str, **options: Any) -> gym.Env:
    """The environment behind `gym.make`. A plugin is a `Task`, or any maker of a `gym.Env`."""
    maker = ENVS.load(plugin)
    if not _is_task(maker):
        return maker(**options)
    render_mode = options.pop("render_mode", None)
    check_options(maker, options, plugin)
    view = TeamEnv if issubclass(maker, TeamTask) else TaskEnv
    return view(maker(1, **options), render_mode)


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
    view = TeamVectorEnv if issubclass(maker, TeamTask) else TaskVectorEnv
    return view(maker(num_envs, **options), AutoresetMode(autoreset_mode), render_mode)


def _is_task(maker: object) -> bool:
    return isinstance(maker, type) and issubclass(maker, Task)
