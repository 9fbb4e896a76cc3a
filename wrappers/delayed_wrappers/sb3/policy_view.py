"""Lets a method read an on-policy agent's features and values."""

from operator import itemgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.utils import obs_as_tensor

from delayed_plugins import Episodes, Observations, map_observations
from delayed_wrappers.sb3.tap import reward_unit

# A CNN's activations for a whole rollout of pictures would take gigabytes.
ROWS_AT_ONCE = 4096


class ActorCriticView:
    """The `PolicyView` of an agent with an actor-critic policy."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def features(self, observations: Observations) -> np.ndarray:
        return self.feature_tensor(observations).cpu().numpy()

    @torch.no_grad()
    def feature_tensor(self, observations: Observations) -> torch.Tensor:
        policy = self._policy()
        inputs = obs_as_tensor(observations, policy.device)
        count = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        parts = (
            map_observations(itemgetter(slice(start, start + ROWS_AT_ONCE)), inputs)
            for start in range(0, count, ROWS_AT_ONCE)
        )
        extractor = policy.pi_features_extractor
        return torch.cat([BaseModel.extract_features(policy, part, extractor) for part in parts])

    @torch.no_grad()
    def values(self, episodes: Episodes) -> np.ndarray:
        policy = self._policy()
        if hasattr(policy, "lstm_hidden_state_shape"):
            values = torch.cat([self._recurrent_values(episodes[b]) for b in range(len(episodes))])
        else:
            values = policy.predict_values(obs_as_tensor(episodes.observations, policy.device))
        return values.cpu().numpy().ravel() * reward_unit(self._agent.get_vec_normalize_env())

    def _recurrent_values(self, episode: Episodes) -> torch.Tensor:
        policy = self._agent.policy
        memory = torch.zeros(policy.lstm_hidden_state_shape, device=policy.device)
        restarts = torch.zeros(len(episode.rewards), device=policy.device)
        inputs = obs_as_tensor(episode.observations, policy.device)
        return policy.predict_values(inputs, (memory, memory), restarts)

    def _policy(self) -> Any:
        self._agent.policy.set_training_mode(False)  # or batch norm would learn from our reads
        return self._agent.policy
