"""Tasks written by others, as factories for `train` and sweeps. Their rules are untouched."""

import inspect
import pkgutil
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from delayed_plugins import require


def minigrid(id: str = "MiniGrid-DoorKey-5x5-v0", **options: Any) -> gym.Env:
    """A MiniGrid task whose view is flat and one-hot. SB3 cannot read the mission's text.

    >>> minigrid().observation_space.shape
    (980,)
    """
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    env = gym.make(f"minigrid:{id}", **options)
    sizes = np.array([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(STATE_TO_IDX)])
    height, width, _ = env.observation_space["image"].shape  # type: ignore[index]
    firsts = np.arange(height * width)[:, None] * sizes.sum() + np.cumsum(sizes) - sizes
    space = spaces.Box(0, 1, (height * width * sizes.sum(),), np.uint8)

    def one_hot(obs: Any) -> np.ndarray:
        row = np.zeros(space.shape, np.uint8)
        row[firsts.ravel() + obs["image"].ravel()] = 1
        return row

    return gym.wrappers.TransformObservation(env, one_hot, space)


class Bsuite(gym.Env):
    """A task of bsuite by its module and class, such as "catch.Catch", with its options."""

    def __init__(self, task: str = "catch.Catch", **options: Any) -> None:
        if options.pop("render_mode", None):
            raise ValueError("bsuite's tasks cannot be drawn.")
        module, _, name = task.partition(".")
        require("bsuite", extra="bsuite")
        self._maker = pkgutil.resolve_name(f"bsuite.environments.{module}:{name}")
        self._parameters = inspect.signature(self._maker).parameters
        # It says which action does what, so copies that differed in it would be different tasks.
        mapping = {"mapping_seed": 0} if "mapping_seed" in self._parameters else {}
        self._options = mapping | options
        self._task = self._maker(**self._options)
        size = np.prod(self._task.observation_spec().shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = spaces.Discrete(self._task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None and "seed" in self._parameters:
            self._task = self._maker(**self._options | {"seed": seed % 2**32})
        self._return = 0.0
        return self._flat(self._task.reset()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._task.step(int(action))
        reward = float(step.reward)
        self._return += reward
        info = self._summary(reward) if step.last() else {}
        return self._flat(step), reward, step.last(), False, info

    def _summary(self, last_reward: float) -> dict[str, float]:
        """In both chains, the first action decides whether the best payout comes."""
        summary = {"last_reward": last_reward}
        payouts = {"UmbrellaChain": last_reward, "DiscountingChain": self._return}
        if (payout := payouts.get(self._maker.__name__)) is not None:
            summary["decisive_step"] = 0 if payout >= self._task.optimal_return else -1
        return summary

    @staticmethod
    def _flat(step: Any) -> np.ndarray:
        return np.array(step.observation, np.float32).ravel()
