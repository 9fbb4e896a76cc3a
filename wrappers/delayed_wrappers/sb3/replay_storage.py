"""SB3's transitions in a ring: their layout, and the move out of SB3's own buffers."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from delayed_wrappers.replay.ring import Ring

SB3_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
OBS, NEXT_OBS, ACTIONS, REWARDS = "obs", "next_obs", "actions", "rewards"


def named(prefix: str, observations: Any) -> dict[str, Any]:
    """An observation's parts, or a space's, by their fields' names."""
    if hasattr(observations, "items"):
        return {f"{prefix}.{key}": part for key, part in observations.items()}
    return {prefix: observations}


def empty_ring(size: int, n_envs: int, observation_space: Any, action_space: Any) -> Ring:
    seen, after = (named(prefix, observation_space) for prefix in (OBS, NEXT_OBS))
    fields: Any = {name: (get_obs_shape(part), part.dtype) for name, part in (seen | after).items()}
    action_type = ReplayBuffer._maybe_cast_dtype(action_space.dtype)
    fields |= {ACTIONS: ((get_action_dim(action_space),), action_type), REWARDS: ((), np.float32)}
    return Ring(size, n_envs, fields, dict(zip(after, seen, strict=True)))


def imported(buffer: Any) -> Ring:
    """A ring of `buffer`'s size with its steps. Resets that it did not record become cuts."""
    length, n_envs = buffer.buffer_size, buffer.n_envs
    ring = empty_ring(length * n_envs, n_envs, buffer.observation_space, buffer.action_space)
    # In the memory-saving layout, the oldest row's observation is already overwritten.
    oldest = buffer.pos + buffer.optimize_memory_usage - length if buffer.full else 0
    at_once = ring.steps_per_block
    for first in range(oldest, buffer.pos, at_once):
        times = np.arange(first, min(first + at_once, buffer.pos)) % length
        columns = named(OBS, buffer.observations) | {
            ACTIONS: buffer.actions,
            REWARDS: buffer.rewards,
        }
        if not buffer.optimize_memory_usage:
            columns |= named(NEXT_OBS, buffer.next_observations)
        values = {name: _steps(column, times) for name, column in columns.items()}
        if buffer.optimize_memory_usage:
            values[NEXT_OBS] = _steps(buffer.observations, (times + 1) % length)
        done, timeout = (_steps(flags, times) != 0 for flags in (buffer.dones, buffer.timeouts))
        ring.add(values, done & ~timeout, done & timeout)
    if buffer.full:
        ring.begins[:n_envs] = False
    ring.cut()
    return ring


def _steps(column: np.ndarray, times: np.ndarray) -> np.ndarray:
    return column[times].reshape(-1, *column.shape[2:])
