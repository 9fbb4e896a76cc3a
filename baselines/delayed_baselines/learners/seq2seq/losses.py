"""The arithmetic of the Q update. B replies are padded to T steps, and N are real."""

import torch
from torch import Tensor
from torch.nn import functional


def n_step_rewards(rewards: Tensor, n: int, gamma: float) -> Tensor:
    """(B, T) -> (B, T): the sum over k < n of gamma ** k x r_{t+k}, as a convolution along time.

    >>> n_step_rewards(torch.tensor([[0.0, 0.0, 0.0, 8.0]]), n=3, gamma=0.5)
    tensor([[0., 2., 4., 8.]])
    """
    n = min(n, rewards.shape[1])
    kernel = gamma ** torch.arange(n, dtype=rewards.dtype, device=rewards.device)
    return functional.pad(rewards, (0, n - 1)).unfold(1, n, 1) @ kernel


def quantile_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """(N, Q) and (N, Q) -> (N,): the sum over i, and mean over j, of |tau_i - [u < 0]| Huber(u).

    Here u = targets_j - predictions_i, and tau_i = (2i + 1) / 2Q.

    >>> quantile_loss(torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 3.0]]))
    tensor([2.5000])
    """
    count = predictions.shape[1]
    taus = (torch.arange(count, device=predictions.device) + 0.5) / count
    ours, theirs = torch.broadcast_tensors(predictions[:, None], targets[:, :, None])
    weights = torch.where(theirs < ours, 1 - taus, taus)
    return (weights * functional.huber_loss(ours, theirs, reduction="none")).sum((1, 2)) / count
