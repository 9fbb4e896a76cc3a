"""Tells a stream of rewards that is only noise from one that the agent has a part in."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Episodes
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.trt import statistics
from delayed_wrappers.trt.forecaster import Forecaster
from delayed_wrappers.trt.statistics import Averages

# The test must have had this many rewards to learn from before its silence counts.
MIN_STEPS = 20_000
# Some of the noise stays, so that a cause which no model has found can still be learned.
NOISE_KEPT = 0.01
TEST_EPISODES = 256


def is_static(neighbours: Averages) -> bool:
    """Whether rewards change at many steps, and one says nothing of the next."""
    return bool(neighbours["changes"] > 0.3 and abs(statistics.correlation(neighbours)) < 0.1)


def noise_in(pieces: Episodes, mean: float) -> np.ndarray:
    """(N,) nearly all of each reward's distance from `mean`, but none of an episode's last."""
    noise = (1 - NOISE_KEPT) * (pieces.rewards - mean)
    noise[pieces.ends[pieces.finished]] = 0
    return noise


class NoiseTest:
    """Tries to tell each reward from all that the agent has seen and done, up to just after it."""

    def __init__(self, model: Forecaster) -> None:
        self._model, self._steps, self._episodes = model, 0, 0

    @property
    def finds_nothing(self) -> bool:
        return self._steps >= MIN_STEPS and not self._model.is_proven

    def fit(
        self,
        rows: Tensor,
        episodes: Episodes,
        units: tuple[np.ndarray, np.ndarray, float],
        batch_steps: int,
    ) -> None:
        """Judge the model on these episodes, and then have it learn from each once."""
        self._steps, self._episodes = self._steps + len(rows), self._episodes + len(episodes)
        share = len(episodes) / min(self._episodes, TEST_EPISODES)
        received = np.roll(episodes.rewards.astype(np.float64), 1)
        received[episodes.starts] = 0
        model = self._model
        model.judge(rows, episodes, received, share)
        model.observe(episodes, received, share, len(episodes) / self._episodes)
        # With a length of 1, memory starts out short: the cause is most often the last action.
        model.network.set_units(units[0], statistics.ratio(1.0, units[1]), 1.0)
        if model.scale == 0:
            return
        _, firsts = np.unique(episodes.starts // batch_steps, return_index=True)
        cuts, baseline = episodes.starts[firsts[1:]].tolist(), model.baseline_table()
        targets = torch.as_tensor(received).to(rows).tensor_split(cuts)
        for batch, target in zip(rows.tensor_split(cuts), targets, strict=True):
            model.train(batch, target, torch.ones_like(target), baseline)

    def state(self) -> Arrays:
        seen = {"counts": np.array([self._steps, self._episodes])}
        return nest(model=self._model.state(), seen=seen)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._model.restore(part_of(state, "model"))
        self._steps, self._episodes = state["seen/counts"].tolist()
