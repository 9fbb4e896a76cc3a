"""Causal attention over each agent's steps, and over the agents in the order that they join."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

TIME, AGENTS = -3, -2  # axes of (..., steps, agents, width)
# The direct path from the inputs is slowed, or with so many weights it would overshoot.
DIRECT_GAIN = 0.1


class Block(nn.Module):
    """A transformer layer along one axis, in which a token sees only those before it.

    Both branches start at zero, so it trains with no layer norm.
    """

    def __init__(self, axis: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.axis, self.head_width, self.dropout = axis, width // heads, nn.Dropout(dropout)
        self.project, self.merge = nn.Linear(width, 3 * width, bias=False), _silent(width, width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(True), _silent(width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        # Over time, each agent's heads are simply further heads, so no token has to be moved.
        batch, length = math.prod(tokens.shape[: self.axis]), tokens.shape[self.axis]
        by_head = self.project(tokens).view(batch, length, -1, 3, self.head_width)
        queries, keys, values = by_head.transpose(1, 2).unbind(3)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        tokens = tokens + self.dropout(self.merge(mixed.transpose(1, 2).reshape(tokens.shape)))
        return tokens + self.dropout(self.feed(tokens))


class ShapleyNetwork(nn.Module):
    """STAS is `layers` temporal blocks and then a Shapley one. STAS-ML is `layers` such pairs."""

    def __init__(
        self,
        inputs: int,
        n_agents: int,
        width: int,
        heads: int,
        layers: int,
        multi_layer: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Linear(inputs, 2 * width),
            nn.Linear(2 * width, width, bias=False),
        )
        self.direct = _silent(inputs, 1)
        self.identities = nn.Parameter(torch.zeros(n_agents, 2 * width))
        axes = [TIME, AGENTS] * layers if multi_layer else [TIME] * layers + [AGENTS]
        blocks = [Block(axis, width, heads, dropout) for axis in axes]
        # Blocks before the first over agents are the same for every order, and run once.
        self.shared = nn.Sequential(*blocks[: axes.index(AGENTS)])
        self.ordered = nn.ModuleList(blocks[axes.index(AGENTS) :])
        self.head = _silent(axes.count(AGENTS) * width, 1)

    def forward(self, inputs: Tensor, orders: Tensor) -> Tensor:
        """(B, T, agents, inputs) and (B, K, agents) -> (B, K, T, places).

        The result is what the agent in each place of each order adds to those before it.
        Padding comes after an episode's steps, so causality hides it with no mask.
        """
        tokens = self.shared(self.second((self.first(inputs) + self.identities).relu_()))
        tokens, outputs = _in_orders(tokens, orders), []
        for block in self.ordered:
            tokens = block(tokens)
            outputs += [tokens] * (block.axis == AGENTS)
        direct = DIRECT_GAIN * _in_orders(self.direct(inputs), orders)
        return (self.head(torch.cat(outputs, -1).relu_()) + direct).squeeze(-1)


def _in_orders(tokens: Tensor, orders: Tensor) -> Tensor:
    """(B, T, agents, width) -> (B, K, T, places, width)."""
    batch, steps, agents, width = tokens.shape
    firsts = agents * torch.arange(batch * steps, device=tokens.device).view(batch, 1, steps, 1)
    rows = firsts + orders[:, :, None]
    return tokens.reshape(-1, width).index_select(0, rows.ravel()).view(*rows.shape, width)


def _silent(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts at zero, so that the simplest explanation is tried first."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
