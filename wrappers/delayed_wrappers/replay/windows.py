"""N-step windows, worked out when they are sampled, so that nothing stored can go stale."""

import numpy as np
from numba import njit


@njit(cache=True)
def windows(
    rows: np.ndarray, continues: np.ndarray, n_envs: int, n: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(B,) each window's last row, its length k <= n, and its discount gamma ** k.

    A window stops where its episode ends, was cut, or has got to so far.
    """
    lasts, lengths = np.empty_like(rows), np.empty_like(rows)
    discounts = np.empty(len(rows), np.float32)
    for b, row in enumerate(rows):
        length, discount = 1, gamma
        while length < n and continues[row]:
            row, length, discount = (
                _after(row, n_envs, len(continues)),
                length + 1,
                discount * gamma,
            )
        lasts[b], lengths[b], discounts[b] = row, length, discount
    return lasts, lengths, discounts


@njit(cache=True)
def discounted_sums(
    rewards: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    n_envs: int,
    gamma: float,
    unit: float,
    limit: float,
) -> np.ndarray:
    """(C, K) -> (B, K): the sum over k < length of gamma ** k x clip(r_{t+k} / unit, +-limit)."""
    sums = np.empty((len(rows), rewards.shape[1]), rewards.dtype)
    for column in range(rewards.shape[1]):
        for b, row in enumerate(rows):
            total, discount = 0.0, 1.0
            for _ in range(lengths[b]):
                total += discount * np.minimum(
                    np.maximum(rewards[row, column] / unit, -limit), limit
                )
                row, discount = _after(row, n_envs, len(rewards)), discount * gamma
            sums[b, column] = total
    return sums


@njit(cache=True)
def _after(row: int, n_envs: int, capacity: int) -> int:
    return row + n_envs if row + n_envs < capacity else row + n_envs - capacity
