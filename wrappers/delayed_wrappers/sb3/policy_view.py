"""Lets a method read an agent's features and values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.utils import obs_as_tensor

from delayed_plugins import Episodes, Observations, PolicyView, map_observations
from delayed_wrappers.sb3.tap import reward_unit

# A CNN's activations for a whole rollout of pictures would take gigabytes.
ROWS_AT_ONCE = 4096
ACTING_NETWORKS = ("actor", "q_net", "quantile_net")


def policy_view(agent: Any) -> PolicyView:
    return (ActorCriticView if isinstance(agent, OnPolicyAlgorithm) else ActionValueView)(agent)


class _View:
    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def features(self, observations: Observations) -> np.ndarray:
        return self.feature_tensor(observations).cpu().numpy()

    def feature_tensor(self, observations: Observations) -> torch.Tensor:
        return self._in_parts(self._features, observations)

    def _features(self, inputs: Any) -> torch.Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def _in_parts(
        self, function: Callable[[Any], torch.Tensor], observations: Observations
    ) -> torch.Tensor:
        policy = self._agent.policy
        inputs = obs_as_tensor(observations, policy.device)
        count = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        parts = (
            map_observations(itemgetter(slice(start, start + ROWS_AT_ONCE)), inputs)
            for start in range(0, count, ROWS_AT_ONCE)
        )
        with _evaluating(policy):
            return torch.cat([function(part) for part in parts])

    def _in_true_units(self, values: torch.Tensor) -> np.ndarray:
        return values.cpu().numpy().ravel() * reward_unit(self._agent.get_vec_normalize_env())


class ActionValueView(_View):
    """The `PolicyView` of an off-policy agent. A value is that of the action that it would take."""

    def values(self, episodes: Episodes) -> np.ndarray:
        return self.best_values(episodes.observations)

    def best_values(self, observations: Observations) -> np.ndarray:
        return self._in_true_units(self._in_parts(self._best_values, observations))

    def _features(self, inputs: Any) -> torch.Tensor:
        network = self._acting_network()
        return network.extract_features(inputs, network.features_extractor)

    def _best_values(self, inputs: Any) -> torch.Tensor:
        """Means over critics and quantiles."""
        policy = self._agent.policy
        if not hasattr(policy, "critic"):
            values = self._acting_network()(inputs)
            return values.reshape(len(values), -1, values.shape[-1]).mean(1).amax(1)
        values = policy.critic(inputs, policy._predict(inputs, deterministic=True))
        return (torch.cat(values, 1) if isinstance(values, tuple) else values).flatten(1).mean(1)

    def _acting_network(self) -> Any:
        for name in ACTING_NETWORKS:
            if hasattr(self._agent.policy, name):
                return getattr(self._agent.policy, name)
        raise ValueError(f"This method reads a policy's {' or '.join(ACTING_NETWORKS)}.")


class ActorCriticView(_View):
    """The `PolicyView` of an on-policy agent."""

    def _features(self, inputs: Any) -> torch.Tensor:
        policy = self._agent.policy
        return BaseModel.extract_features(policy, inputs, policy.pi_features_extractor)

    @torch.no_grad()
    def values(self, episodes: Episodes) -> np.ndarray:
        policy = self._agent.policy
        if not hasattr(policy, "lstm_hidden_state_shape"):
            return self._in_true_units(self._in_parts(policy.predict_values, episodes.observations))
        with _evaluating(policy):
            values = [self._recurrent_values(episodes[b]) for b in range(len(episodes))]
        return self._in_true_units(torch.cat(values))

    def _recurrent_values(self, episode: Episodes) -> torch.Tensor:
        policy = self._agent.policy
        memory = torch.zeros(policy.lstm_hidden_state_shape, device=policy.device)
        restarts = torch.zeros(len(episode.rewards), device=policy.device)
        inputs = obs_as_tensor(episode.observations, policy.device)
        return policy.predict_values(inputs, (memory, memory), restarts)


@contextmanager
def _evaluating(policy: torch.nn.Module) -> Iterator[None]:
    """Batch norm must not learn from our reads, which may come in the middle of an update."""
    modes = [(module, module.training) for module in policy.modules()]
    policy.eval()
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training
