"""Puts changed rewards through SB3's own advantage estimate."""

from collections.abc import Callable

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from delayed_plugins import CreditMethod


def estimate_with_credit(
    buffer: RolloutBuffer, change: np.ndarray, method: CreditMethod, estimate: Callable[[], None]
) -> None:
    """Run `estimate`, which fills `buffer`'s advantages and returns, on its rewards + `change`.

    Adding a change, not replacing the rewards, leaves a time-limit bootstrap at its own step.
    """
    if method.enters == "rewards":
        buffer.rewards += change
        estimate()
        return
    estimate()
    true_rewards, true_returns = buffer.rewards, buffer.returns
    buffer.rewards = (true_rewards + change).astype(np.float32)
    estimate()
    buffer.rewards, buffer.returns = true_rewards, true_returns
