"""Puts changed rewards and N-step windows through SB3's own advantage estimate."""

from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from delayed_plugins import CreditMethod


def estimate_advantages(
    buffer: RolloutBuffer, last_values: torch.Tensor, dones: np.ndarray, window: int | None
) -> None:
    """Fill `buffer`'s advantages and returns: by its GAE, or with a `window` as N-step returns."""
    gae_lambda = buffer.gae_lambda
    buffer.gae_lambda = 1 if window else gae_lambda
    type(buffer).compute_returns_and_advantage(buffer, last_values, dones)
    buffer.gae_lambda = gae_lambda
    if window:
        buffer.advantages = windowed(buffer.advantages, buffer.episode_starts, buffer.gamma, window)
        buffer.returns = buffer.advantages + buffer.values


def windowed(
    advantages: np.ndarray, episode_starts: np.ndarray, gamma: float, n: int
) -> np.ndarray:
    """(T, envs) A_t - gamma^n A_{t+n}, where A sums the discounted TD errors to the episode's end.

    That leaves the first n of them, whose sum is the N-step return less the value.

    >>> windowed(np.array([[3.0], [4.0], [4.0]]), np.array([[1], [0], [0]]), 0.5, 2).ravel()
    array([2., 4., 4.])
    """
    episodes, result = np.cumsum(episode_starts, 0), advantages.copy()
    result[:-n] -= gamma**n * advantages[n:] * (episodes[n:] == episodes[:-n])
    return result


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
