"""B replies as their N steps, one reply after another, and the Q update's targets for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from delayed_baselines.learners.seq2seq.losses import n_step_rewards
from delayed_baselines.learners.seq2seq.policy import Seq2SeqPolicy
from delayed_baselines.learners.seq2seq.trunk import upload
from delayed_plugins.tokens import Demonstrations, lengths_of


@dataclass(frozen=True, eq=False)
class Batch:
    """Every index is worked out on the host, so that the device is never asked for a length."""

    episodes: Demonstrations
    device: torch.device

    @cached_property
    def lengths(self) -> np.ndarray:
        return lengths_of(self.episodes.replies)

    @cached_property
    def left(self) -> np.ndarray:
        """(B, T) the steps that follow each one. Negative past a reply's end."""
        return self.lengths[:, None] - 1 - np.arange(self.episodes.replies.shape[1])

    @cached_property
    def actions(self) -> Tensor:
        """(N,)"""
        return self.tensor(self.episodes.replies[self.left >= 0].astype(np.int64))

    def states(self, policy: Seq2SeqPolicy) -> Tensor:
        """(N, width), teacher-forced on the stored actions."""
        return policy.trunk(self.episodes.sources, self.episodes.replies)

    def per_step(self, by_episode: np.ndarray) -> Tensor:
        """(B,) -> (N,)"""
        return self.tensor(by_episode.repeat(self.lengths).astype(np.float32))

    def sums(self, by_step: Tensor) -> np.ndarray:
        """(N,) -> (B,)"""
        return np.add.reduceat(by_step.detach().cpu().numpy(), self.lengths.cumsum() - self.lengths)

    def longer_than(self, steps: int) -> "Batch":
        return Batch(self.episodes.take(self.lengths > steps), self.device)

    def followed_by(self, steps: int) -> Tensor:
        """The indices, among the N, of the steps that at least `steps` more follow."""
        return self.tensor(np.flatnonzero(self.left[self.left >= 0] >= steps))

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)


@torch.no_grad()
def n_step_targets(
    batch: Batch,
    n: int,
    gamma: float,
    target: Seq2SeqPolicy,
    chooser: tuple[Seq2SeqPolicy, Tensor] | None,
) -> Tensor:
    """(N, quantiles): n steps' rewards, plus gamma ** n x Z_target(s_{t+n}, a) if that step exists.

    a is the best action by `chooser`, a policy and its states of the batch, or else by `target`.
    """
    rewards = np.where(batch.left == 0, batch.episodes.rewards[:, None], 0).astype(np.float32)
    sums = n_step_rewards(batch.tensor(rewards), n, gamma).flatten()
    real = batch.tensor(np.flatnonzero(batch.left >= 0))
    targets = sums[real, None].repeat(1, target.q_head.quantiles)
    long = batch.longer_than(n)  # most replies are too short to need the target network
    if len(long.lengths):
        now = batch.followed_by(n)
        ahead = target.q_head(long.states(target)[long.followed_by(n) + n], with_noise=True)
        choice = chooser[0].q_head(chooser[1][now + n], with_noise=True) if chooser else ahead
        targets[now] += gamma**n * ahead.quantiles(choice.means().argmax(-1))
    return targets
