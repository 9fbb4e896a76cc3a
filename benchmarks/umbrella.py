"""bsuite's umbrella chain (Osband et al., 2020) as the Gymnasium id `umbrella:Umbrella-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np
from bsuite.environments.umbrella_chain import UmbrellaChain


class Umbrella(gym.Env):
    """The first action decides a final +-1, under +-1 noise at every other step."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int = 40, distractors: int = 20) -> None:
        self._options = length, distractors
        self._chain = UmbrellaChain(*self._options)
        self.observation_space = gym.spaces.Box(0, 1, (3 + distractors,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._chain = UmbrellaChain(*self._options, seed=seed % 2**32)
        return self._chain.reset().observation[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._chain.step(int(action))
        info = {"is_success": step.reward > 0} if step.last() else {}
        return step.observation[0], step.reward, step.last(), False, info


gym.register("Umbrella-v0", Umbrella)
