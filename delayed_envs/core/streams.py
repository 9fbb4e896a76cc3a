"""Random numbers for kernels: SplitMix64 (Steele et al., 2014), one uint64 of state a stream.

Numba's cache of a kernel does not notice edits here: delete `__pycache__` after making one.
"""

import numpy as np
from numba import njit


@njit(cache=True)
def uniform(streams: np.ndarray, index: int) -> float:
    """The next number in [0, 1) of one stream."""
    streams[index] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[index]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53


@njit(cache=True)
def below(streams: np.ndarray, index: int, count: int) -> int:
    """The next integer in [0, count) of one stream."""
    return int(uniform(streams, index) * count)
