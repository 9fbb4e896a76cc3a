"""Watches an off-policy agent's Q-values, whose growth shows overestimation."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from delayed_plugins import map_observations
from delayed_wrappers.sb3.policy_view import ActionValueView

STATES = 128


def q_values(agent: Any) -> dict[str, float]:
    """The mean and maximum of the best action's value, at states spread evenly over the replay.

    It draws no random numbers, so it changes no run. Other learners and policies give nothing.
    """
    buffer = getattr(agent, "replay_buffer", None)
    if not isinstance(buffer, ReplayBuffer) or not buffer.size():
        return {}
    if not type(agent.policy).__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        return {}  # whose networks may be called in any way
    times = np.linspace(0, buffer.size() - 1, STATES).astype(int)
    envs = np.arange(STATES) % buffer.n_envs
    states = map_observations(lambda stored: stored[times, envs], buffer.observations)
    values = ActionValueView(agent).best_values(
        buffer._normalize_obs(states, agent.get_vec_normalize_env())
    )
    return {"mean_q": float(values.mean()), "max_q": float(values.max())}
