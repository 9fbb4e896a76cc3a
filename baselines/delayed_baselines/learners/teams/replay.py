"""The newest episodes of a team, as a checkpoint and `save_replay_buffer` can keep them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from delayed_baselines.learners.teams.batch import Layout
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.nets.replay import EpisodeReplay


class TeamReplay:
    def __init__(self, layout: Layout, episodes: int, megabytes: float, device: str) -> None:
        self._limits, self._device = (episodes, 0, megabytes * 2**20), device
        self._widths = layout.widths
        self.added = 0
        """Episodes so far, those that have been dropped included."""
        self._episodes = EpisodeReplay(*self._limits)

    def __len__(self) -> int:
        return len(self._episodes)

    def add(self, tables: Sequence[Tensor], surprises: np.ndarray) -> None:
        self.added += len(tables)
        lengths = [len(table) for table in tables]
        self._episodes.add(torch.cat(list(tables)), lengths, surprises[:, None])

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Endless batches of tables, in which the surprising come oftener and weigh less."""
        return self._episodes.draws(min(count, len(self)), 0, rng)

    def state(self) -> Arrays:
        own = {"team_widths": np.array(self._widths), "team_added": np.array(self.added)}
        return nest(team=self._episodes.state()) | own

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if not np.array_equal(state.get("team_widths", ()), self._widths):
            raise ValueError("it was saved by another kind of learner, or on another environment")
        episodes = EpisodeReplay(*self._limits)
        episodes.restore(part_of(state, "team"), self._device)
        self._episodes, self.added = episodes, int(state["team_added"])
