"""A view's VecNormalize as plain data, since a policy is wrong without the one it learned under."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

OPTIONS = (
    "norm_obs",
    "norm_reward",
    "clip_obs",
    "clip_reward",
    "gamma",
    "epsilon",
    "norm_obs_keys",
)


def describe(normalizer: VecNormalize | None) -> dict[str, Any] | None:
    if normalizer is None:
        return None
    moments = [
        {name: np.asarray(value).tolist() for name, value in vars(statistic).items()}
        for statistic in _statistics(normalizer)
    ]
    return {"options": {name: vars(normalizer).get(name) for name in OPTIONS}, "moments": moments}


def rebuilt(described: dict[str, Any], view: VecEnv) -> VecNormalize:
    normalizer = VecNormalize(view, **described["options"])
    for statistic, moments in zip(_statistics(normalizer), described["moments"], strict=True):
        vars(statistic).update({name: np.array(value) for name, value in moments.items()})
    return normalizer


def empty_view(agent: Any) -> VecEnv:
    """Something with the agent's spaces, for a VecNormalize that only serves `predict`."""
    env: gym.Env = gym.Env()
    env.observation_space, env.action_space = agent.observation_space, agent.action_space
    return DummyVecEnv([lambda: env])


def _statistics(normalizer: VecNormalize) -> list[Any]:
    observed = vars(normalizer).get("obs_rms", {}) if normalizer.norm_obs else {}
    return [normalizer.ret_rms, *(observed.values() if isinstance(observed, dict) else [observed])]
