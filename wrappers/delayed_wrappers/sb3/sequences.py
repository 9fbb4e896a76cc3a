"""Truncated backpropagation through time for sb3-contrib's recurrent rollout buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map


@contextmanager
def short_sequences(buffer: Any, steps: int) -> Iterator[None]:
    """Within the block, `buffer` gives sequences of up to `steps`, each from its stored memory."""
    device = buffer.device

    def samples(rows: np.ndarray, env_changes: np.ndarray) -> Any:
        cuts = env_changes.copy()  # the buffer starts a sequence wherever the env changes
        cuts[::steps] = 1
        batch = type(buffer)._get_samples(buffer, rows, cuts)
        return tree_map(lambda tensor: tensor.to(device), batch)

    # Padded on the CPU, or the buffer would upload every sequence on its own.
    buffer._get_samples, buffer.device = samples, torch.device("cpu")
    try:
        yield
    finally:
        del buffer._get_samples
        buffer.device = device
