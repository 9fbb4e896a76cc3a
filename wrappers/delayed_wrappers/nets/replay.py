"""A replay of encoded episodes, kept on the model's device and bounded in bytes."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Setting

# The objects around one episode's numbers, which outweigh those of a very short episode.
OVERHEAD_BYTES = 600
EARLY_STEPS, MAX_BOOST = 100_000, 16


def early_boost(setting: Setting, steps_seen: int) -> float:
    """How many times its usual passes a model makes.

    An off-policy learner can master a task in a few dozen episodes, and the model has to keep up.
    A recording may hold no more than that.
    """
    return float(np.clip(EARLY_STEPS / steps_seen, 1, MAX_BOOST)) if setting.replay_size else 1.0


class EpisodeReplay:
    """Keeps the newest `episodes` episodes or `steps` steps, whichever is more, in `max_bytes`.

    An episode is a (steps, width) tensor. The newest one stays, whatever its size.
    """

    def __init__(self, episodes: int, steps: int, max_bytes: float) -> None:
        self._wanted_episodes, self._wanted_steps, self._max_bytes = episodes, steps, max_bytes
        self._episodes: deque[Tensor] = deque()
        self._priorities: deque[list[float]] = deque()
        self.nbytes = self.steps = 0

    def __len__(self) -> int:
        return len(self._episodes)

    def add(self, rows: Tensor, lengths: Sequence[int], priorities: np.ndarray) -> None:
        """Add packed episodes, with (B, K) priorities: a column for each of K readers."""
        for episode, priority in zip(rows.split(list(lengths)), priorities.tolist(), strict=True):
            self._episodes.append(episode.clone())  # a view would keep its whole batch alive
            self._priorities.append(priority)
            self._count(episode, +1)
            while len(self) > 1 and self._is_overfull():
                self._count(self._episodes.popleft(), -1)
                self._priorities.popleft()

    def latest(self, count: int) -> list[Tensor]:
        """Up to `count` episodes, oldest first."""
        return list(islice(reversed(self._episodes), count))[::-1]

    def batches(
        self, steps: int, column: int, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Endless batches of about `steps` rows of whole episodes, and a weight for each row."""
        count = min(-(-steps * len(self) // self.steps), len(self))
        for episodes, weights in self.draws(count, column, rng):
            by_row = [weights[index].expand(len(rows)) for index, rows in enumerate(episodes)]
            yield torch.cat(episodes), torch.cat(by_row)

    def draws(
        self, count: int, column: int, rng: np.random.Generator
    ) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Endless draws of `count` episodes, and a weight for each.

        Half the draws are even and half follow the priorities. The weights undo that, so a
        weighted mean estimates the plain one, only with rare episodes present in every batch.
        """
        priorities = np.array([priority[column] for priority in self._priorities])
        odds = (1 + priorities / priorities.mean()) / 2 if priorities.any() else priorities + 1
        bounds = np.cumsum(odds)
        episodes = list(self._episodes)
        # Uploaded once: a copy for each batch would make a GPU wait at every gradient step.
        weights = torch.as_tensor(1 / odds).to(episodes[0])
        while True:
            marks = (np.arange(count) + rng.random(count)) * (bounds[-1] / count)  # stratified
            drawn = np.searchsorted(bounds, marks).clip(max=len(self) - 1).tolist()
            yield [episodes[i] for i in drawn], torch.stack([weights[i] for i in drawn])

    def state(self) -> dict[str, np.ndarray]:
        if not self._episodes:
            return {}
        return {
            "rows": torch.cat(list(self._episodes)).cpu().numpy(),
            "lengths": np.array([len(episode) for episode in self._episodes]),
            "priorities": np.array(self._priorities),
        }

    def restore(self, state: Mapping[str, np.ndarray], device: str) -> None:
        if state:
            rows = torch.as_tensor(state["rows"], device=device)
            self.add(rows, state["lengths"].tolist(), state["priorities"])

    def _is_overfull(self) -> bool:
        has_enough = len(self) > self._wanted_episodes and self.steps > self._wanted_steps
        return has_enough or self.nbytes > self._max_bytes

    def _count(self, episode: Tensor, sign: int) -> None:
        self.nbytes += sign * (episode.nbytes + OVERHEAD_BYTES)
        self.steps += sign * len(episode)
