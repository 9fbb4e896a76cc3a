"""Atari games as DQN met them (Mnih et al., 2015), through ale-py and Gymnasium's preprocessing.

Observation Space: the last 4 frames, grey and 84x84. Action Space: the game's own, held for 4
frames. Rewards: the sign of the change in score, which `info["score"]` sums unclipped. Episode
End: the game's, or 108,000 frames.
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from delayed_plugins import require


class Scored(gym.Wrapper):
    """Reports the game's score so far, whether or not the reward is clipped."""

    def __init__(self, env: gym.Env, clip_reward: bool) -> None:
        super().__init__(env)
        self._clip_reward, self._score = clip_reward, 0.0

    def reset(self, **kwargs: Any) -> Any:
        self._score = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self._score += float(reward)
        paid = float(np.sign(float(reward)) if self._clip_reward else reward)
        return obs, paid, terminated, truncated, {"score": self._score}


def make_game(
    game: str, clip_reward: bool = True, sticky_actions: float = 0.0, render_mode: str | None = None
) -> gym.Env:
    """`sticky_actions` is the chance that a frame repeats the action before."""
    ale_py = require("ale_py", extra="atari")
    require("cv2", extra="atari")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = ale_py.AtariEnv(
        game,
        obs_type="grayscale",
        frameskip=1,
        repeat_action_probability=sticky_actions,
        max_num_frames_per_episode=108_000,
        render_mode=render_mode,
    )
    stacked = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
    return Scored(stacked, clip_reward)


pong = partial(make_game, "pong")
breakout = partial(make_game, "breakout")
ice_hockey = partial(make_game, "ice_hockey")
bowling = partial(make_game, "bowling")
