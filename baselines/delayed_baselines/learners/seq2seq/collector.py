"""Plays episodes whose replies are written whole, so that a GPU is not waited for at each token."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from delayed_plugins.tokens import EMPTY, END, Demonstrations, lengths_of
from delayed_wrappers.sb3.vec_env import Scripts, takes_scripts


class Collector:
    """A compiled batch takes whole replies in one step. Any other is fed a token at a time."""

    def __init__(self, env: Any) -> None:
        self._env: VecEnv = env
        self._is_scripted = takes_scripts(env)
        self._plans = np.full(
            (env.num_envs, env.observation_space["reply"].length), EMPTY, np.int32
        )
        self._returns = np.zeros(env.num_envs, np.float32)

    def step(
        self, obs: Any, write: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[dict[str, Any], int, Demonstrations]:
        """What SB3's callbacks read of a step, the tokens played, and the episodes that ended."""
        plans, written = self._plans, lengths_of(obs["reply"])
        if (is_new := written == 0).any():
            plans[is_new], self._returns[is_new] = write(obs["source"][is_new]), 0
        if self._is_scripted:
            actions: np.ndarray = np.where(plans == EMPTY, END, plans).view(Scripts)
        else:
            actions = plans[np.arange(len(plans)), written].astype(np.int64)
        new_obs, rewards, dones, infos = self._env.step(actions)
        self._returns += rewards
        step: dict[str, Any] = {"new_obs": new_obs, "actions": actions, "rewards": rewards}
        step |= {"dones": dones, "infos": infos}
        tokens = int(lengths_of(plans).sum()) if self._is_scripted else len(plans)
        if not self._is_scripted:  # a wrapper may have cut a reply short
            plans[dones[:, None] & (np.arange(plans.shape[1]) > written[:, None])] = EMPTY
        return (
            step,
            tokens,
            Demonstrations(obs["source"][dones], plans[dones], self._returns[dones]),
        )
