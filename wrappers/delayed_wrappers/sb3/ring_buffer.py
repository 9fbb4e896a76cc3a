"""A ring behind the attributes and the `add` of SB3's replay buffer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from delayed_plugins import map_observations
from delayed_wrappers.replay.ring import as_rows, check_rewards
from delayed_wrappers.sb3.replay_storage import ACTIONS, NEXT_OBS, OBS, REWARDS, imported, named


class RingBuffer(ReplayBuffer):
    """Takes over `original`'s steps. Of its arrays, only actions and rewards can be edited."""

    def __init__(self, original: Any) -> None:
        # SB3's constructor would allocate its arrays.
        self.observation_space, self.obs_shape = original.observation_space, original.obs_shape
        self.action_space, self.action_dim = original.action_space, original.action_dim
        self.device, self.n_envs = original.device, original.n_envs
        self.handle_timeout_termination = original.handle_timeout_termination
        self.optimize_memory_usage = False
        self.ring = imported(original)
        self._never = np.zeros(self.n_envs, bool)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        action = action if action.ndim < 3 else action.reshape(len(action), -1)
        given = named(OBS, obs) | named(NEXT_OBS, next_obs) | {ACTIONS: action, REWARDS: reward}
        layout = self.ring.one_step
        values = {name: as_rows(name, given[name], shape, dtype) for name, shape, dtype in layout}
        check_rewards("reward", values[REWARDS])
        terminated, truncated = as_rows("done", done, (self.n_envs,), bool), self._never
        if self.handle_timeout_termination and True in terminated.tolist():
            truncated = terminated & [bool(info.get("TimeLimit.truncated")) for info in infos]
            terminated = terminated & ~truncated
        self.ring.add(values, terminated, truncated)

    buffer_size = property(lambda self: self.ring.capacity // self.n_envs)
    pos = property(lambda self: self.ring.added % self.ring.capacity // self.n_envs)
    full = property(lambda self: self.ring.added >= self.ring.capacity)
    observations = property(lambda self: self._frozen(self._parts(OBS, self.ring.columns.get)))
    next_observations = property(lambda self: self._frozen(self._take(NEXT_OBS, self._rows())))
    actions = property(lambda self: self._by_env(self.ring.columns[ACTIONS]))
    rewards = property(lambda self: self._by_env(self.ring.columns[REWARDS]))
    dones = property(lambda self: self._flags(self.ring.terminated | self.ring.truncated))
    timeouts = property(lambda self: self._flags(self.ring.truncated))

    def _rows(self) -> np.ndarray:
        return np.arange(self.ring.capacity)

    def _take(self, prefix: str, rows: np.ndarray) -> Any:
        return self._parts(prefix, lambda name: self.ring.take(name, rows))

    def _parts(self, prefix: str, read: Callable[[str], np.ndarray]) -> Any:
        if isinstance(self.obs_shape, dict):
            return {key: read(f"{prefix}.{key}") for key in self.obs_shape}
        return read(prefix)

    def _by_env(self, columns: Any) -> Any:
        """(rows, ...) -> (positions, environments, ...)."""
        return map_observations(lambda a: a.reshape(-1, self.n_envs, *a.shape[1:]), columns)

    def _frozen(self, columns: Any) -> Any:
        """An edit would reach nothing, or miss the next observations that are kept apart."""
        grids = self._by_env(columns)
        map_observations(lambda array: array.setflags(write=False), grids)
        return grids

    def _flags(self, flags: np.ndarray) -> np.ndarray:
        return self._frozen(flags.astype(np.float32))
