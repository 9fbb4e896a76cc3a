"""The GRU encoder-decoder, with the general attention of Luong et al. (2015).

Tokens arrive as NumPy arrays, so that their lengths are known without asking the device.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from delayed_plugins.tokens import EMPTY, END, START, lengths_of


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A blocking copy would first wait for all that CUDA has queued."""
    return torch.as_tensor(array).to(device, non_blocking=device.type == "cuda")


class Memory(NamedTuple):
    """What the encoder leaves of B sources of up to S tokens."""

    values: Tensor
    """(B, S, width)"""
    bias: Tensor
    """(B, 1, S) minus infinity past a source's end."""


class Trunk(nn.Module):
    def __init__(
        self, source_words: int, reply_words: int, embedding: int, width: int, input_feeding: bool
    ) -> None:
        super().__init__()
        self.width, self.input_feeding = width, input_feeding
        self.source_embedding = nn.Embedding(source_words, embedding)
        self.reply_embedding = nn.Embedding(reply_words, embedding)
        self.encoder = nn.GRU(embedding, width // 2, bidirectional=True)
        self.decoder = nn.GRU(embedding + input_feeding * width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.merge = nn.Linear(2 * width, width, bias=False)

    def forward(self, sources: np.ndarray, replies: np.ndarray) -> Tensor:
        """(N, width) the state before each of the replies' N tokens, a reply after another."""
        lengths = lengths_of(replies)
        steps = np.arange(lengths.max())
        previous = np.pad(replies[:, steps[:-1]], ((0, 0), (1, 0)), constant_values=START)
        rows = self._tensor(np.flatnonzero(steps < lengths[:, None]))
        memory, hidden = self._encode(sources)
        if self.input_feeding:
            states = [torch.zeros_like(hidden)]
            for tokens in self._tensor(previous.clip(0)).T:
                state, hidden = self._step(tokens, states[-1], hidden, memory)
                states.append(state)
            return torch.stack(states[1:], 1).flatten(0, 1).index_select(0, rows)
        outputs, _ = self._run(self.decoder, self.reply_embedding, previous, lengths, hidden[None])
        return self._attend(outputs, memory, rows)

    @torch.no_grad()
    def write(
        self, sources: np.ndarray, steps: int, choose: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        """(B, steps) replies, in which `choose` turns (B, width) states into the next tokens."""
        memory, hidden = self._encode(sources)
        rows, state = torch.arange(len(sources), device=hidden.device), torch.zeros_like(hidden)
        tokens = torch.full_like(rows, START)
        replies = torch.full((len(sources), steps), END, device=hidden.device)
        for step in range(steps):
            state, hidden = self._step(tokens, state, hidden, memory)
            replies[rows, step] = tokens = choose(state)
            if hidden.device.type == "cpu":  # a GPU would have to wait to learn which have ended
                if not len(going := (tokens != END).nonzero()[:, 0]):
                    break
                if len(going) < len(rows):
                    parts = (rows, tokens, state, hidden, *memory)
                    rows, tokens, state, hidden, *kept = (p.index_select(0, going) for p in parts)
                    memory = Memory(*kept)
        written = replies.cpu().numpy().astype(np.int32)
        written[:, 1:][np.logical_or.accumulate(written == END, axis=1)[:, :-1]] = EMPTY
        return written

    def _encode(self, sources: np.ndarray) -> tuple[Memory, Tensor]:
        """The memory, and the decoder's first (B, width) hidden state."""
        lengths = lengths_of(sources)
        values, finals = self._run(self.encoder, self.source_embedding, sources, lengths, None)
        bias = np.where(sources[:, None, : lengths.max()] == EMPTY, np.float32(-np.inf), 0)
        return Memory(values, self._tensor(bias)), torch.cat(tuple(finals), 1)

    def _run(
        self,
        gru: nn.GRU,
        embedding: nn.Embedding,
        tokens: np.ndarray,
        lengths: np.ndarray,
        hidden: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The (B, T, width) outputs and the last hidden states, with no work spent on padding."""
        on_host = torch.tensor(tokens), torch.as_tensor(lengths)
        packed: Any = pack_padded_sequence(*on_host, batch_first=True, enforce_sorted=False)
        ids, sizes, *orders = packed
        ids, *orders = (self._tensor(part.numpy()) for part in (ids, *orders))
        outputs, finals = gru(PackedSequence(embedding(ids), sizes, *orders), hidden)
        # A gather by index: the library's own unpacking copies a slice at a time.
        places = np.cumsum([0, *sizes[:-1].tolist()]) + packed.unsorted_indices.numpy()[:, None]
        places = self._tensor(places.clip(max=len(ids) - 1).ravel())
        return outputs.data.index_select(0, places).unflatten(0, (len(tokens), -1)), finals

    def _step(
        self, tokens: Tensor, state: Tensor, hidden: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        inputs = self.reply_embedding(tokens)
        if self.input_feeding:
            inputs = torch.cat([inputs, state], 1)
        hidden = self.decoder(inputs[None], hidden[None])[1][0]
        return self._attend(hidden[:, None], memory), hidden

    def _attend(self, outputs: Tensor, memory: Memory, rows: Tensor | None = None) -> Tensor:
        """(B, T, width) outputs of the decoder -> (B x T, width) states, or those of `rows`."""
        scores = torch.baddbmm(memory.bias, self.query(outputs), memory.values.mT)
        both = torch.cat([scores.softmax(-1) @ memory.values, outputs], -1).flatten(0, 1)
        return self.merge(both if rows is None else both.index_select(0, rows)).tanh()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.query.weight.device)
