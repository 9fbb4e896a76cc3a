"""TRT as published (Yeh, 2020), and the variants that its text proposes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from delayed_plugins import CreditMethod, Episodes, check_range
from delayed_wrappers.arrays import Arrays
from delayed_wrappers.nets.encoding import encode_steps, encoded_width
from delayed_wrappers.nets.seeding import seeded_torch
from delayed_wrappers.nets.state import restore_training, training_state

ACTION_UNITS, HEAD_UNITS = 32, 64
POSITIVE_WEIGHT = 2.0
MAX_GRAD_NORM = 0.5
# Attention weights held at once: a large batch is worked through in parts.
MAX_WEIGHTS = 2**24


def importance(attention: Tensor, mask: Tensor) -> Tensor:
    """(B, T): the mean attention that a step gets from itself and the steps after it.

    `attention[b, j, i]` is step j's weight on step i, and `mask` (B, T) marks the real steps.

    >>> importance(torch.tensor([[[1.0, 0.0], [0.5, 0.5]]]), torch.ones(1, 2, dtype=torch.bool))
    tensor([[0.7500, 0.5000]])
    """
    onlookers = mask.flip(1).cumsum(1).flip(1).clamp(min=1)
    return (attention * mask[:, :, None]).sum(1) / onlookers


def exclusion_window(gamma: float, lengths: np.ndarray) -> np.ndarray:
    """(B,) the steps after which a reward is distal: 1 / (1 - gamma), as published.

    Where no reward of an episode could be that far off, gamma = 1 included, it is half the length.

    >>> exclusion_window(0.99, np.array([150, 10]))
    array([100,   5])
    """
    timescale = round(1 / (1 - gamma)) if gamma < 1 else np.inf
    return np.where(timescale < lengths, timescale, np.maximum(lengths // 2, 1)).astype(int)


def distal(ahead: np.ndarray, episodes: Episodes, windows: np.ndarray) -> np.ndarray:
    """(N,) `ahead` as it stands a window later, and 0 where the episode is over by then."""
    shifts = episodes.per_step(windows)
    is_inside = episodes.time + shifts < episodes.per_step(episodes.lengths)
    return ahead[np.arange(len(ahead)) + shifts * is_inside] * is_inside


def padded(rows: Tensor, mask: Tensor) -> Tensor:
    """Packed (N, width) -> (B, T, width), with zeros where the (B, T) `mask` is false."""
    return rows.new_zeros(*mask.shape, rows.shape[1]).masked_scatter_(mask[..., None], rows)


class AttentionNetwork(nn.Module):
    """One layer of masked self-attention over (embedding, action), and a score for each step."""

    def __init__(self, features: int, actions: int, key_size: int) -> None:
        super().__init__()
        self.embed_action = nn.Linear(actions, ACTION_UNITS)
        self.project = nn.Linear(features + ACTION_UNITS, 3 * key_size, bias=False)
        self.head = nn.Sequential(
            nn.Linear(key_size, HEAD_UNITS), nn.ReLU(), nn.Linear(HEAD_UNITS, 1)
        )

    def forward(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Padded (B, T, ...) inputs -> (B, T) scores and (B, T, T) attention."""
        inputs = torch.cat([features, self.embed_action(actions)], 2)
        queries, keys, values = self.project(inputs).chunk(3, 2)
        logits = queries @ keys.mT / keys.shape[2] ** 0.5
        future = torch.ones_like(logits[0], dtype=torch.bool).triu(1)  # padding is all future
        attention = logits.masked_fill(future, -torch.inf).softmax(2)
        return self.head(attention @ values)[..., 0], attention


@dataclass(eq=False)
class AttentionTRT(CreditMethod):
    """Adds alpha x importance x distal rewards to the steps that an attention model attends to.

    The defaults are the published recipe, which adds reward without taking any away, and to the
    advantages only. Time and memory grow with the square of an episode's length.
    """

    model: Literal["classifier", "regression"] = "classifier"
    """Predict whether the rewards-to-go pass a moving threshold, or their size."""
    transport: Literal["rewards", "values"] = "rewards"
    """Move the distal rewards-to-go, or the critic's value there."""
    alpha: float = 0.5
    threshold: float = 0.15
    """The importance above which a step is paid."""
    window: int | None = None
    """Steps after which a reward is distal; by default `exclusion_window`."""
    averaging_rate: float = 0.03
    """Of the moving average of each batch's best return."""
    learning_rate: float = 1e-3
    epochs: int = 1
    key_size: int | None = None
    """By default the length of the first episodes, up to 256."""

    enters = "advantages"
    max_length = 4096

    def __post_init__(self) -> None:
        check_range("alpha", self.alpha, 0, 1000)
        check_range("threshold", self.threshold, 0, 1)
        check_range("averaging_rate", self.averaging_rate, 0, 1)
        check_range("learning_rate", self.learning_rate, 1e-9, 1)
        check_range("epochs", self.epochs, 1, 1000)
        for name in ("window", "key_size"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, self.max_length)
        if self.transport == "values" and self.setting.policy is None:
            raise ValueError("transport='values' needs a learner with a critic.")
        self._rng = np.random.default_rng(self.setting.seed)
        self._network: AttentionNetwork | None = None  # its sizes come from the first batch
        self._best_return = self._mean_square = 0.0

    def encode_once(self, episodes: Episodes) -> Tensor:
        return encode_steps(self.setting, episodes, by_policy=True)

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        targets = self._targets(episodes)
        parts = list(self._parts(episodes))
        network = self._network or self._build(parts[0][0].shape[2], int(episodes.lengths.max()))
        for _ in range(self.epochs):
            self._optimizer.zero_grad()
            total = 0.0
            for (features, actions, mask), wanted in zip(
                parts, targets.split([int(part[2].sum()) for part in parts]), strict=True
            ):
                loss = self._loss(network(features, actions)[0][mask], wanted) / len(targets)
                loss.backward()
                total += loss.item()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRAD_NORM)
            self._optimizer.step()
        return {"loss": total}

    def credit(self, episodes: Episodes) -> np.ndarray:
        if self._network is None:
            return episodes.rewards
        weights = np.concatenate([weights for weights, _ in self._attend(episodes)])
        policy = self.setting.policy
        if self.transport == "values" and policy is not None:
            ahead = policy.values(episodes)
        else:
            ahead = episodes.sum_ahead(episodes.rewards)
        windows = exclusion_window(self.setting.gamma, episodes.lengths)
        far = distal(
            ahead, episodes, np.full_like(windows, self.window) if self.window else windows
        )
        return episodes.rewards + self.alpha * weights * (weights > self.threshold) * far

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        if self._network is None:
            return {}
        weights, attention = next(self._attend(episode))
        return {"importance": weights[None], "attention": attention[0].cpu().numpy()}

    def state(self) -> Arrays:
        if self._network is None:
            return {}
        project = self._network.project
        return training_state(self._network, self._optimizer, self._rng) | {
            "sizes": np.array([project.in_features - ACTION_UNITS, project.out_features // 3]),
            "averages": np.array([self._best_return, self._mean_square]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if state:
            network = self._build(*state["sizes"].tolist())
            restore_training(state, network, self._optimizer, self._rng)
            self._best_return, self._mean_square = state["averages"].tolist()

    def _build(self, features: int, length: int) -> AttentionNetwork:
        actions, key_size = (
            encoded_width(self.setting.action_space),
            self.key_size or min(length, 256),
        )
        with seeded_torch(self._rng):
            self._network = AttentionNetwork(features, actions, key_size).to(self.setting.device)
        self._optimizer = torch.optim.RMSprop(self._network.parameters(), self.learning_rate)
        return self._network

    def _targets(self, episodes: Episodes) -> Tensor:
        ahead = episodes.sum_ahead(episodes.rewards)
        rate = self.averaging_rate
        self._best_return += rate * (float(episodes.returns.max()) - self._best_return)
        self._mean_square += (rate if self._mean_square else 1) * (
            np.mean(ahead**2) - self._mean_square
        )
        if self.model == "classifier":
            targets = ahead > self._best_return
        else:
            targets = ahead / (np.sqrt(self._mean_square) or 1)
        return torch.as_tensor(targets, dtype=torch.float32, device=self.setting.device)

    def _loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.model == "regression":
            return functional.mse_loss(scores, targets, reduction="sum")
        return functional.binary_cross_entropy_with_logits(
            scores, targets, reduction="sum", pos_weight=scores.new_tensor(POSITIVE_WEIGHT)
        )

    @torch.no_grad()
    def _attend(self, episodes: Episodes) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Each part's packed importance, and its attention."""
        assert self._network is not None
        for features, actions, mask in self._parts(episodes):
            _, attention = self._network(features, actions)
            yield importance(attention, mask)[mask].cpu().numpy(), attention

    def _parts(self, episodes: Episodes) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Padded features, actions and masks of a few episodes at a time."""
        check_range("An episode's length", int(episodes.lengths.max()), 1, self.max_length)
        count = max(1, MAX_WEIGHTS // int(episodes.lengths.max()) ** 2)
        steps, actions = self.encode_once(episodes), encoded_width(self.setting.action_space)
        masks = torch.as_tensor(episodes.mask, device=steps.device)
        for first in range(0, len(episodes), count):
            part = slice(first, first + count)
            mask = masks[part, : episodes.lengths[part].max()]
            rows = steps[episodes.starts[first] : episodes.ends[part][-1] + 1]
            yield padded(rows[:, :-actions], mask), padded(rows[:, -actions:], mask), mask
