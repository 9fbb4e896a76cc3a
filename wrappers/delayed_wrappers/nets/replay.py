"""A replay of encoded episodes, kept on the model's device and bounded in bytes."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

# The objects around one episode's numbers, which outweigh those of a very short episode.
OVERHEAD_BYTES = 600


class EpisodeReplay:
    """Keeps the newest `episodes` episodes or `steps` steps, whichever is more, in `max_bytes`.

    An episode is a (steps, width) tensor. The newest one stays, whatever its size.
    """

    def __init__(self, episodes: int, steps: int, max_bytes: float) -> None:
        self._wanted_episodes, self._wanted_steps, self._max_bytes = episodes, steps, max_bytes
        self._episodes: deque[Tensor] = deque()
        self.nbytes = self.steps = 0

    def __len__(self) -> int:
        return len(self._episodes)

    def add(self, rows: Tensor, lengths: Sequence[int]) -> None:
        for episode in rows.split(list(lengths)):
            self._episodes.append(episode.clone())  # a view would keep its whole batch alive
            self._count(episode, +1)
            while len(self) > 1 and self._is_overfull():
                self._count(self._episodes.popleft(), -1)

    def sample(self, steps: int, rng: np.random.Generator) -> Tensor:
        """Different episodes, drawn evenly and packed end to end, with about `steps` rows."""
        count = min(-(-steps * len(self) // self.steps), len(self))
        return torch.cat([self._episodes[i] for i in rng.choice(len(self), count, replace=False)])

    def state(self) -> dict[str, np.ndarray]:
        if not self._episodes:
            return {}
        rows = torch.cat(list(self._episodes)).cpu().numpy()
        return {"rows": rows, "lengths": np.array([len(episode) for episode in self._episodes])}

    def restore(self, state: Mapping[str, np.ndarray], device: str) -> None:
        if state:
            self.add(torch.as_tensor(state["rows"], device=device), state["lengths"].tolist())

    def _is_overfull(self) -> bool:
        has_enough = len(self) > self._wanted_episodes and self.steps > self._wanted_steps
        return has_enough or self.nbytes > self._max_bytes

    def _count(self, episode: Tensor, sign: int) -> None:
        self.nbytes += sign * (episode.nbytes + OVERHEAD_BYTES)
        self.steps += sign * len(episode)
