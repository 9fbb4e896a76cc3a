"""A linear recurrence in linear work and logarithmic depth, so no Python loop runs over time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Episodes


def linear_scan(keep: Tensor, add: Tensor) -> Tensor:
    """h_t = keep_t * h_{t-1} + add_t along the first axis, from h_{-1} = 0. All are (N, ...).

    >>> linear_scan(torch.tensor([9.0, 0.5, 0.0, 2.0]), torch.tensor([4.0, 1.0, 7.0, 1.0]))
    tensor([ 4.,  3.,  7., 15.])
    """
    return _LinearScan.apply(keep, add)


def sums_by_episode(rows: Tensor, episodes: Episodes) -> Tensor:
    """Packed (N, width) -> (B, width)."""
    owners = torch.as_tensor(episodes.per_step(np.arange(len(episodes))), device=rows.device)
    return rows.new_zeros(len(episodes), rows.shape[1]).index_add_(0, owners, rows)


def _scan(keep: Tensor, add: Tensor) -> Tensor:
    """Merge each pair of steps into one, solve that half-length problem, then fill the gaps."""
    steps = len(add)
    if steps == 1:
        return add.clone()
    even, odd, later_even = slice(0, steps - 1, 2), slice(1, None, 2), slice(2, None, 2)
    at_odd = _scan(keep[odd] * keep[even], torch.addcmul(add[odd], keep[odd], add[even]))
    result = add.clone()
    result[odd] = at_odd
    result[later_even].addcmul_(keep[later_even], at_odd[: (steps - 1) // 2])
    return result


class _LinearScan(torch.autograd.Function):
    """The gradient is the same recurrence run backwards, far cheaper than autograd's replay."""

    @staticmethod
    def forward(ctx: Any, keep: Tensor, add: Tensor) -> Tensor:
        result = _scan(keep, add)
        ctx.save_for_backward(keep, result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        keep, result = ctx.saved_tensors
        by_add = _scan(keep.roll(-1, 0).flip(0), gradients[0].flip(0)).flip(0)
        by_keep = by_add * result.roll(1, 0)
        by_keep[0] = 0
        return by_keep, by_add
