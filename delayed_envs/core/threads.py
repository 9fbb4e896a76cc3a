"""Runs a kernel on the parts of a large batch at once. The kernel must release the GIL.

Python threads, not `prange`: Numba's thread pool would share torch's OpenMP settings, and does
not survive a fork.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numba
import numpy as np

# With fewer, waking a thread takes longer than stepping its part.
MIN_ENVS_A_THREAD = 2048

T = TypeVar("T")


def parts_of(num_envs: int) -> list[slice]:
    """A slice of the batch for each core that it can use, up to `NUMBA_NUM_THREADS`."""
    count = max(1, min(numba.config.NUMBA_NUM_THREADS, num_envs // MIN_ENVS_A_THREAD))
    return [slice(*ends) for ends in pairwise(num_envs * i // count for i in range(count + 1))]


def on_threads(
    kernel: Callable[..., T], arrays: Sequence[np.ndarray], parts: list[slice]
) -> list[T]:
    """`kernel` on each part of `arrays`, the first of them on this thread."""
    first, *others = ([array[part] for array in arrays] for part in parts)
    futures = [_threads(os.getpid()).submit(kernel, *other) for other in others]
    return [kernel(*first), *(future.result() for future in futures)]


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
