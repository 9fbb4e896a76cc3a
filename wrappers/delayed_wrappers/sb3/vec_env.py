"""SB3's `VecEnv` on a compiled batch."""

import inspect
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common import env_util
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from delayed_plugins import ENVS, check_range
from delayed_wrappers.sb3.independent.views import AgentView
from delayed_wrappers.sb3.per_agent import PerAgentVecEnv, agents_of, team_of
from delayed_wrappers.teams.joint import as_gymnasium, parallel_maker

MAX_LOOPED_ENVS = 10_000
STEPS_TAKEN = "steps_taken"


def make_vec_env(
    env_id: str | Callable[..., gym.Env | ParallelEnv],
    n_envs: int = 1,
    seed: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    per_agent: bool = False,
) -> VecEnv:
    """An SB3 `VecEnv` with episode statistics, in which environment i is seeded `seed + i`.

    A task with a compiled batch steps in one call. Any other Gymnasium id, or a function that
    makes an environment, gets SB3's loop. So does a PettingZoo parallel environment, by either.

    With `per_agent`, a team's agents get a slot each, and `n_envs` counts the teams.

    >>> make_vec_env("delayed_envs:AliceBob-v0", 4, per_agent=True).num_envs
    8
    """
    envs = _joint_envs(env_id, n_envs, seed, env_kwargs or {})
    return PerAgentVecEnv(envs) if per_agent else envs


def as_per_agent(env: Any) -> VecEnv:
    """A team in any form, as a per-agent `VecEnv`: an id, a function, or any of its views."""
    if isinstance(env, VectorEnv):
        raise ValueError("SB3 has a batch of its own: use delayed_wrappers.make_vec_env(id, n).")
    if not isinstance(env, VecEnv):
        is_made = isinstance(env, gym.Env | ParallelEnv | AECEnv)
        env = make_vec_env(partial(lambda made: made, env) if is_made else env)
    if not agents_of(env):
        raise ValueError(
            "This learner is for teams, and the environment has one agent. Give it a task such "
            "as AliceBob-v0, or a PettingZoo parallel_env."
        )
    if isinstance(env.unwrapped, AgentView):
        raise ValueError("This learner trains a whole team, so it cannot be independent.")
    return env if team_of(env) else PerAgentVecEnv(env)


def _joint_envs(env_id: Any, n_envs: int, seed: int | None, options: dict[str, Any]) -> VecEnv:
    if not (isinstance(env_id, str) or callable(env_id)):
        raise TypeError(f"Give an id, or a function that makes an environment, not {env_id!r}.")
    if isinstance(env_id, str) and env_id not in gym.registry and env_id in ENVS.names():
        plugin = ENVS.load(env_id)  # a task registers on import; a plain environment need not
        env_id = env_id if env_id in gym.registry else plugin
    if isinstance(env_id, str) and _has_same_step_batch(env_id):
        batch = gym.make_vec(env_id, n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        envs = BatchVecEnv(batch)
        if seed is not None:
            envs.seed(seed)
        return envs
    check_range("n_envs", n_envs, 1, MAX_LOOPED_ENVS)
    maker = env_id if callable(env_id) else parallel_maker(env_id) or partial(gym.make, env_id)
    made: dict[int, Any] = {}

    def make() -> gym.Env:
        env = maker(**options)
        if id(env) in made:  # SB3's own check would not see through a joint view
            raise ValueError("The function must make a new environment at every call.")
        made[id(env)] = env
        return as_gymnasium(env)

    return env_util.make_vec_env(make, n_envs, seed)


def _has_same_step_batch(env_id: str) -> bool:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    maker: Any = gym.registry[name].vector_entry_point if name in gym.registry else None
    if isinstance(maker, str):
        maker = load_env_creator(maker)
    return maker is not None and "autoreset_mode" in inspect.signature(maker).parameters


class Scripts(np.ndarray):
    """In place of one action each: (n_envs, T, ...), which each plays until its episode ends.

    Every `info` of that step then holds the number of steps taken, under `STEPS_TAKEN`.
    """


def takes_scripts(envs: VecEnv) -> bool:
    """Whether `envs` is a compiled batch, under no wrapper that has to see each step."""
    while isinstance(envs, VecEnvWrapper) and getattr(type(envs), "passes_scripts", False):
        envs = envs.venv
    return isinstance(envs, BatchVecEnv) and hasattr(envs.batch, "play")


class BatchVecEnv(VecEnv):
    """A same-step Gymnasium `VectorEnv` behind SB3's interface, reporting as `Monitor` does."""

    def __init__(self, batch: VectorEnv) -> None:
        if batch.metadata.get("autoreset_mode") is not AutoresetMode.SAME_STEP:
            raise ValueError("SB3 needs a vector environment with autoreset_mode=SAME_STEP.")
        self.batch = batch
        super().__init__(batch.num_envs, batch.single_observation_space, batch.single_action_space)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, int)
        self._start_time = time.time()

    def reset(self) -> Any:
        seeds: Any = self._seeds
        obs, _ = self.batch.reset(seed=seeds, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        batch: Any = self.batch
        if is_scripted := isinstance(self._actions, Scripts):
            obs, rewards, terminated, truncated, info, steps = batch.play(self._actions)
        else:
            (obs, rewards, terminated, truncated, info), steps = batch.step(self._actions), 1
        self._returns += rewards
        self._lengths += steps
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if info:
            for index, done in enumerate(dones):
                infos[index] = self._ending(info, index, terminated) if done else _row(info, index)
            self._returns[dones] = self._lengths[dones] = 0
        if is_scripted:
            for own, count in zip(infos, steps.tolist(), strict=True):
                own[STEPS_TAKEN] = count
        return obs, rewards.astype(np.float32), dones, infos

    def snapshot(self) -> dict[str, np.ndarray]:
        """The batch's whole state, if it offers one and every episode is at its start."""
        can_save = hasattr(self.batch, "snapshot") and not self._lengths.any()
        return self.batch.snapshot() if can_save else {}  # type: ignore[attr-defined]

    def restore(self, snapshot: dict[str, np.ndarray]) -> Any:
        """In place of `reset`: go back to `snapshot`, and return the observations there."""
        self._reset_seeds()
        return self.batch.restore(snapshot)  # type: ignore[attr-defined]

    def close(self) -> None:
        self.batch.close()

    def get_images(self) -> Sequence[Any]:
        return self.batch.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        own = attr_name in ("observation_space", "action_space")
        value = getattr(self if own else self.batch, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"A batch's options are fixed: pass {attr_name} in env_kwargs.")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name == "demonstrations":  # which all the environments share
            return [getattr(self.batch, method_name)(*args, **kwargs)] * len(
                list(self._get_indices(indices))
            )
        if method_name not in ("action_masks", "render", "state"):
            raise AttributeError(f"A batch has no single environments to call {method_name} on.")
        rows = getattr(self.batch, method_name)(*args, **kwargs)
        return [None if rows is None else rows[index] for index in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _ending(self, info: dict[str, Any], index: int, terminated: np.ndarray) -> dict[str, Any]:
        return _row(info["final_info"], index) | {
            "terminal_observation": info["final_obs"][index],
            "TimeLimit.truncated": not terminated[index],
            "episode": {
                "r": round(float(self._returns[index]), 6),
                "l": int(self._lengths[index]),
                "t": round(time.time() - self._start_time, 6),
            },
        }


def _row(info: dict[str, Any], index: int) -> dict[str, Any]:
    """One environment's entries of a vector info, where "_key" masks each key."""
    return {
        key: _row(values, index) if isinstance(values, dict) else values[index]
        for key, values in info.items()
        if f"_{key}" in info and info[f"_{key}"][index]
    }
