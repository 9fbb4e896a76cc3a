"""Running statistics, which put inputs and targets of any size into a network's units."""

import numpy as np
import torch
from torch import Tensor, nn

# A column's spread counts as at least this share of its range, or a rare value would be huge.
MIN_SPREAD = 0.15


class Moments(nn.Module):
    """The running mean, variance and range of each column."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        starts = {"count": 0, "mean": 0, "variance": 0, "low": np.inf, "high": -np.inf}
        for name, start in starts.items():
            self.register_buffer(name, torch.full((width,), float(start)))

    def add(self, rows: Tensor) -> None:
        """Chan's update, which leaves a constant column with no variance at all."""
        offsets = rows - rows[0]
        offset = offsets.mean(0)
        variance, mean = offsets.sub_(offset).square_().mean(0), rows[0] + offset
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.variance = self.variance.lerp(variance, share) + share * (1 - share) * shift**2
        self.mean = self.mean.lerp(mean, share)
        self.low, self.high = self.low.minimum(rows.amin(0)), self.high.maximum(rows.amax(0))

    def spread(self) -> Tensor:
        return self.variance.sqrt().maximum(MIN_SPREAD * (self.high - self.low))

    def standardise_(self, rows: Tensor) -> Tensor:
        spread = self.spread()
        return rows.sub_(self.mean).mul_(torch.where(spread > 0, 1 / spread, 0))
