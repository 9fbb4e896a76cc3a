"""The trunk with its two heads, as an agent's `policy`."""

from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from delayed_baselines.learners.seq2seq.heads import QHead
from delayed_baselines.learners.seq2seq.trunk import Trunk
from delayed_plugins.tokens import EMPTY, END, lengths_of

Head = Literal["q", "supervised"]


class Seq2SeqPolicy(nn.Module):
    def __init__(self, trunk: Trunk, q_head: QHead | None) -> None:
        super().__init__()
        self.trunk = trunk
        self.q_head: Any = q_head
        self.supervised_head = nn.Linear(trunk.width, trunk.reply_embedding.num_embeddings)

    def scores(self, states: Tensor, head: Head, with_noise: bool = False) -> Tensor:
        """(N, words) each token's Q-value, or its log-probability."""
        if head not in get_args(Head) or (head == "q" and self.q_head is None):
            raise ValueError(f"This policy has no head {head!r}.")
        if head == "q":
            return self.q_head(states, with_noise).means()
        return self.supervised_head(states).log_softmax(-1)

    @torch.no_grad()
    def next_scores(self, sources: np.ndarray, replies: np.ndarray, head: Head) -> Tensor:
        """(B, words) the scores of the token after each reply so far."""
        lengths = lengths_of(replies)
        extended = np.pad(replies, ((0, 0), (0, 1)), constant_values=EMPTY)
        extended[np.arange(len(replies)), lengths] = END
        return self.scores(self.trunk(sources, extended)[np.cumsum(lengths + 1) - 1], head)

    def set_training_mode(self, mode: bool) -> None:
        """SB3 calls this. No layer here has two modes, and cuDNN differentiates only in one."""
