"""Seeding torch without touching the learner's random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Weights initialised within the block come from `rng`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield
