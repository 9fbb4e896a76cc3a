"""The rules of a dialogue episode, compiled over a batch: draw a pair, and append tokens."""

import numpy as np
from numba import njit

from delayed_envs.core.streams import below
from delayed_plugins.tokens import EMPTY, END


@njit(cache=True)
def reset(
    count: int,
    streams: np.ndarray,
    pairs: np.ndarray,
    replies: np.ndarray,
    times: np.ndarray,
    ended: np.ndarray,
    which: np.ndarray,
) -> None:
    for i in range(len(pairs)):
        if which[i]:
            pairs[i], times[i], ended[i] = below(streams, i, count), 0, False
            replies[i] = EMPTY


@njit(cache=True)
def step(
    words: int,
    actions: np.ndarray,
    replies: np.ndarray,
    times: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
    endings: np.ndarray,
) -> int:
    """List the newly ended in `endings`, and count them. An action out of range gives -1."""
    for action in actions:
        if not 0 <= action < words:
            return -1
    count = 0
    for i in range(len(actions)):
        rewards[i] = 0
        if not ended[i]:
            replies[i, times[i]] = actions[i]
            times[i] += 1
            if actions[i] == END or times[i] == replies.shape[1]:
                ended[i], endings[count] = True, i
                count += 1
    return count
