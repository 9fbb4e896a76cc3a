"""Seeding torch without touching the learner's random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded_torch(rng: np.random.Generator, device: str = "cpu") -> Iterator[None]:
    """What the block draws on the CPU or `device`, such as initial weights, comes from `rng`."""
    seed, gpus = int(rng.integers(2**63)), [torch.device(device)] * device.startswith("cuda")
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
