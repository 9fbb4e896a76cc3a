"""A rollout buffer for large batches, where copying on the CPU would keep a GPU waiting."""

from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples


class DeviceRolloutBuffer(RolloutBuffer):
    """SB3's minibatches, drawn on the device from one upload a rollout.

    SB3's own buffer reorders the whole rollout, and then gathers and uploads each minibatch.
    """

    def reset(self) -> None:
        observations = getattr(self, "observations", None)
        super().reset()
        if observations is not None:  # every row is written again, and fresh pages cost more
            self.observations = observations
        self._columns: list[torch.Tensor] = []

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        size = self.buffer_size * self.n_envs
        if not self.generator_ready:
            actions = self.actions.astype(np.float32)
            scalars = self.values, self.log_probs, self.advantages, self.returns
            self._columns = [
                torch.as_tensor(array, device=self.device).flatten(0, 1)
                for array in (self.observations, actions, *scalars)
            ]
            self.generator_ready = True
        envs, steps = np.divmod(np.random.permutation(size), self.buffer_size)  # as SB3 counts
        order = torch.as_tensor(steps * self.n_envs + envs, device=self.device)
        for rows in order.split(batch_size or size):
            yield RolloutBufferSamples(*(column.index_select(0, rows) for column in self._columns))


def use_device_buffer(agent: Any) -> None:
    """Give A2C or PPO this buffer in place of the plain one. Its zips stay as they were."""
    if type(agent) in (A2C, PPO) and type(agent.rollout_buffer) is RolloutBuffer:
        agent.rollout_buffer = DeviceRolloutBuffer(
            agent.n_steps,
            agent.observation_space,
            agent.action_space,
            agent.device,
            agent.gae_lambda,
            agent.gamma,
            agent.n_envs,
        )
