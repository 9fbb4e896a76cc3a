"""How a team acts: each agent from its own observations, with no critic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from delayed_baselines.learners.teams.actions import ActionCode
from delayed_baselines.learners.teams.batch import Layout
from delayed_baselines.learners.teams.networks import AgentNetwork, Memory, Recollection
from delayed_wrappers.nets.encoding import encode, squared_pairs
from delayed_wrappers.nets.moments import Moments


class TeamPolicy(nn.Module):
    """The outputs are values if `is_greedy`, and otherwise logits, or numbers before a tanh."""

    lacking: Tensor
    """(agents, choices) those that only pad an agent's own."""

    def __init__(
        self,
        observation_space: spaces.Space,
        code: ActionCode,
        layout: Layout,
        own_choices: Sequence[int],
        is_greedy: bool,
        width: int,
        memory: Memory,
        pairs: bool,
    ) -> None:
        super().__init__()
        self.observation_space, self.code, self.is_greedy = observation_space, code, is_greedy
        self.pairs = pairs
        self.moments, self.network = Moments(layout.features), AgentNetwork(layout, width, memory)
        lacking = torch.arange(code.size) >= torch.tensor(own_choices)[:, None]
        self.register_buffer("lacking", lacking, persistent=False)

    def features(self, observations: Any) -> Tensor:
        seen = encode(self.observation_space, observations, str(self.lacking.device))
        return torch.cat([seen, squared_pairs(seen).sqrt()], 1) if self.pairs else seen

    def read(self, observations: Any, masks: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """Slots' observations and allowed choices -> (slots, features), and forbidden choices."""
        seen = self.features(observations)
        forbidden = self.lacking.expand(len(seen) // len(self.lacking), -1, -1).flatten(0, 1)
        if masks is None or masks.all():
            return seen, forbidden
        # An agent that has left may be allowed nothing, and what it does is dropped.
        ruled_out = np.logical_not(masks) & masks.any(1, keepdims=True)
        return seen, forbidden | torch.as_tensor(ruled_out, device=seen.device)

    @torch.inference_mode()
    def act(
        self,
        seen: Tensor,
        forbidden: Tensor,
        recollection: Recollection,
        exploration: float = 0,
        deterministic: bool = False,
    ) -> tuple[Tensor, Recollection]:
        """(slots, size) coded actions, and what to remember."""
        outputs, carried = self.network.step(self.moments.standardise_(seen.clone()), recollection)
        actions = self.choose(outputs, forbidden, exploration, deterministic)
        return actions, (actions, *carried) if carried else ()

    def choose(
        self,
        outputs: Tensor,
        forbidden: Tensor,
        exploration: float = 0,
        deterministic: bool = False,
    ) -> Tensor:
        """`exploration` is the chance of a random choice, or the deviation of added noise."""
        if not self.code.is_discrete:
            actions = outputs.tanh()
            noise = exploration * torch.randn_like(actions) if exploration else 0
            return (actions + noise).clamp(-1, 1)
        if deterministic or (self.is_greedy and not exploration):
            return best(outputs, forbidden)
        odds = self.probabilities(outputs, forbidden, exploration)
        # The first of exponential clocks to ring, which is faster than `multinomial`.
        return best(odds / -torch.rand_like(odds).log(), forbidden)

    def probabilities(self, outputs: Tensor, forbidden: Tensor, exploration: float = 0) -> Tensor:
        if self.is_greedy:
            odds = best(outputs, forbidden)
        else:
            odds = outputs.masked_fill(forbidden, -torch.inf).softmax(-1)
        if not exploration:
            return odds
        allowed = (~forbidden).float()
        return odds.lerp(allowed / allowed.sum(-1, keepdim=True), exploration)


def best(scores: Tensor, forbidden: Tensor) -> Tensor:
    """One-hot, like `scores`: the highest that is not forbidden."""
    choices = scores.masked_fill(forbidden, -torch.inf).max(-1, keepdim=True).indices
    return torch.zeros_like(scores).scatter_(-1, choices, 1)


def forgetting(recollection: Recollection, starts: np.ndarray) -> Recollection:
    """With the slots whose episodes start now set to zero."""
    if not recollection or not starts.any():
        return recollection
    kept = torch.as_tensor(~starts, device=recollection[0].device)[:, None]
    return tuple(part * kept for part in recollection)
