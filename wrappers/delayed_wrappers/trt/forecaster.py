"""Learns to forecast one stream of rewards: baseline(t) + trust x scale x network(history)."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Episodes
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.nets.state import restore_training, training_state
from delayed_wrappers.trt import statistics
from delayed_wrappers.trt.network import ForecastNetwork
from delayed_wrappers.trt.statistics import Averages, ratio

# Loose, because a tight limit would mute the rare batches that hold a large payout.
MAX_GRAD_NORM = 5.0
PROOF = 2.5  # standard errors
LINK_ODDS = 10  # against a link by chance, at the least
# A calm network pays this for every change of its output, and loses this share of its input
# weights at each step, which clears out what fitted the first few payouts by chance.
RESTLESSNESS, INPUT_DECAY = 0.02, 0.01
NEGLIGIBLE = 1e-12


class Forecaster:
    """The reward still to come in one stream.

    The baseline is the mean at each time step, so the network is left with what the history
    adds. Trust is how much of that held on episodes it had not yet seen: a network that only
    memorises noise is turned down to nothing. `caution` is the standard errors of that evidence
    which do not count.
    """

    def __init__(
        self,
        network: ForecastNetwork,
        learning_rate: float,
        caution: float,
        rng: np.random.Generator,
    ) -> None:
        self.network, self._caution, self._rng = network, caution, rng
        self._optimizer = torch.optim.Adam(
            network.parameters(), learning_rate, betas=(0.9, 0.99), fused=True
        )
        self._targets, self._links, self._skill = Averages(), Averages(), Averages()

    @property
    def scale(self) -> float:
        """The targets' spread around the baseline. At 0 there is nothing to forecast."""
        return float(np.sqrt(self._targets["variance"])) if self._targets else 0.0

    @property
    def trust(self) -> float:
        if not self._skill:
            return 0.0
        doubt = self._caution * np.sqrt(self._skill["agreement_noise"])
        slope = ratio(self._skill["agreement"] - doubt, self._skill["boldness"])
        return float(np.clip(2 * slope, 0, 1))  # from a slope of 1/2, it beats the baseline

    @property
    def is_proven(self) -> bool:
        """Whether the network agrees with unseen episodes more than chance would have it."""
        skill = self._skill
        return bool(skill and skill["agreement"] > PROOF * np.sqrt(skill["agreement_noise"]))

    def baseline(self, time: np.ndarray) -> np.ndarray:
        means = ratio(self._targets["total_by_time"], self._targets["count_by_time"])
        return means[np.minimum(time, len(means) - 1)]

    @torch.no_grad()
    def judge(
        self, rows: Tensor, episodes: Episodes, targets: np.ndarray, share: float
    ) -> np.ndarray:
        """Update the trust on unseen episodes, and return (B,) their mean squared errors."""
        truth = targets - self.baseline(episodes.time) if self._targets else targets
        if self.scale > 0:
            outputs, _ = self.network(rows, rows[:, -1] == 0)
            guess = self.scale * outputs.cpu().numpy().astype(np.float64)
            agreements = np.add.reduceat(guess * truth, episodes.starts)
            self._skill.update(
                share,
                agreement=agreements.mean(),
                agreement_noise=np.mean(agreements**2) * min(share, 1) / len(episodes),
                boldness=np.sum(guess**2) / len(episodes),
            )
            truth = truth - guess
        return np.add.reduceat(truth**2, episodes.starts) / episodes.lengths

    def observe(
        self, episodes: Episodes, targets: np.ndarray, share: float, lifetime_share: float
    ) -> None:
        """Update the baseline and the scale."""
        self._targets.update(
            share,
            total_by_time=np.bincount(episodes.time, targets) / len(episodes),
            count_by_time=np.bincount(episodes.time) / len(episodes),
        )
        errors = np.mean((targets - self.baseline(episodes.time)) ** 2)
        is_rounding = errors < 1e-10 * np.mean(targets**2)
        # Over the whole lifetime, because a change of scale changes what the weights mean.
        self._targets.update(lifetime_share, variance=0.0 if is_rounding else errors)

    def link(self, mean_rows: np.ndarray, totals: np.ndarray, share: float) -> None:
        """Update each feature's correlation with the stream's (B,) totals."""
        self._links.update(share, **statistics.pair_moments(mean_rows, totals))

    def is_linked(self, episodes: int) -> bool:
        """Whether some feature goes with the totals of so many episodes, at any lag."""
        links = np.abs(statistics.correlation(self._links))
        return bool(links.max() > statistics.chance_correlation(LINK_ODDS * len(links), episodes))

    def adapt(self, centre: np.ndarray, spread: np.ndarray, length: float) -> None:
        """Tell the network the features' units, and which to favour."""
        gain = statistics.relevance(statistics.correlation(self._links))
        # Clocks read the same in every episode: they correlate with nothing, yet say when to act.
        gain[statistics.variance(self._links["x"], self._links["xx"]) == 0] = 1
        gain[self.network.observation_width :] = 1  # the action and the time
        self.network.set_units(centre, ratio(gain, spread), length)

    def train(
        self,
        rows: Tensor,
        targets: Tensor,
        weights: Tensor,
        baseline: Tensor,
        is_calm: bool = False,
    ) -> Tensor:
        """One gradient step on whole episodes; `baseline` is by time step. Returns the loss."""
        surprises = (targets - baseline[rows[:, -1].long()]) / self.scale
        is_first = rows[:, -1] == 0
        outputs, _ = self.network(rows, is_first)
        loss = (weights * (outputs - surprises).square()).mean()
        if is_calm:
            changes = weights[1:] * (outputs.diff() * ~is_first[1:]).abs()
            loss = loss + RESTLESSNESS * changes.sum() / is_first.sum()
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRAD_NORM, foreach=True)
        self._optimizer.step()
        if is_calm:
            # A weight with no gradient would turn subnormal, on which a CPU is many times slower.
            weight = self.network.embed.weight.data
            weight.copy_(torch.nn.functional.hardshrink(weight * (1 - INPUT_DECAY), NEGLIGIBLE))
        return loss.detach()

    def baseline_table(self) -> Tensor:
        every_time = np.arange(len(self._targets["count_by_time"]))
        return torch.as_tensor(self.baseline(every_time)).to(self.network.gain)

    @torch.no_grad()
    def forecast(
        self, rows: Tensor, time: np.ndarray, is_first: Tensor, carried: Mapping[int, Tensor]
    ) -> tuple[np.ndarray, Tensor]:
        """(R,) forecasts in the reward's units, and the network's memory at each row."""
        outputs, memory = self.network(rows, is_first, carried)
        return self.baseline(time) + self.trust * self.scale * outputs.cpu().numpy(), memory

    def state(self) -> Arrays:
        return nest(
            training=training_state(self.network, self._optimizer, self._rng),
            **{name: averages.values for name, averages in self._averages().items()},
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        training = part_of(state, "training")
        restore_training(training, self.network, self._optimizer, self._rng)
        for name, averages in self._averages().items():
            averages.restore(part_of(state, name))

    def _averages(self) -> dict[str, Averages]:
        return {"targets": self._targets, "links": self._links, "skill": self._skill}
