"""The default TRT: pay each step the change that it makes to a forecast of late reward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import CreditMethod, Episodes, check_range
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.nets.encoding import encode_steps, encoded_width
from delayed_wrappers.nets.replay import EpisodeReplay, early_boost
from delayed_wrappers.nets.seeding import seeded_torch
from delayed_wrappers.trt import statistics
from delayed_wrappers.trt.forecaster import Forecaster
from delayed_wrappers.trt.network import ForecastNetwork
from delayed_wrappers.trt.noise import NoiseTest, is_static, noise_in
from delayed_wrappers.trt.rows import RowUnits, scoring_rows, training_rows
from delayed_wrappers.trt.statistics import Averages
from delayed_wrappers.trt.tally import EPISODES, Counts, Tally

# Each stream's share of the training, when both have something to forecast.
STREAMS = {"final": 3, "earlier": 1}
# Distractors' noise can dwarf a payout, so a forecast of them must prove itself first.
CAUTION = {"final": 0.0, "earlier": 2.0}
TRUST_EPISODES = 64


@dataclass(frozen=True)
class Carry:
    """Where a running episode stands."""

    time: int = 0
    forecast: float = np.nan
    memories: Mapping[str, Tensor] = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)


@dataclass(eq=False)
class ForecastTRT(CreditMethod):
    """credit_t = r_t + alpha x (F_{t+1} - F_t), where F_t forecasts the reward from step t on.

    F is 0 once an episode has ended, so its credit sums to its return less alpha x F_0, which no
    action affects. The last step's reward and the earlier ones are forecast apart, so that
    distractors' noise stays out of a final payout's credit. Paying differences of a prediction
    is RUDDER's idea (Arjona-Medina et al., 2019). Denoising changes the sum, but not its mean.
    """

    alpha: float = 1.0
    """The share of the forecast reward that is moved."""
    hidden: int = 32
    learning_rate: float = 0.01
    passes: float = 8.0
    """Steps replayed for each new one."""
    batch_steps: int = 1200
    replay_episodes: int = 256
    replay_steps: int | None = None
    """The replay holds this many steps or `replay_episodes` episodes, whichever is more.

    By default 50,000, or an off-policy learner's replay if larger: a forecast that has forgotten
    the early failures no longer tells them from successes.
    """
    replay_megabytes: float = 256.0
    tally: bool = True
    """Pay the few events that explain the last step's reward in full, and forecast the rest."""
    denoise: bool = True
    """Draw the earlier rewards towards their mean, while they test as noise and the last as not."""

    causal = True

    def __post_init__(self) -> None:
        if self.replay_steps is None:
            self.replay_steps = min(max(50_000, self.setting.replay_size), 10**8)
        check_range("alpha", self.alpha, 0, 1)
        check_range("hidden", self.hidden, 2, 4096)
        check_range("learning_rate", self.learning_rate, 1e-9, 1)
        check_range("passes", self.passes, 0.01, 1000)
        for name in ("batch_steps", "replay_episodes", "replay_steps", "replay_megabytes"):
            check_range(name, getattr(self, name), 1, 10**8)
        setting = self.setting
        self._rng = np.random.default_rng(setting.seed)
        seen = encoded_width(setting.observation_space)
        width = seen + encoded_width(setting.action_space) + 1
        with seeded_torch(self._rng):
            *networks, spare = (
                ForecastNetwork(seen, width, self.hidden).to(setting.device)
                for _ in range(len(STREAMS) + 1)
            )
        self._forecasters = {
            name: Forecaster(network, self.learning_rate, CAUTION[name], self._rng)
            for name, network in zip(STREAMS, networks, strict=True)
        }
        self._replay = EpisodeReplay(
            self.replay_episodes, self.replay_steps, self.replay_megabytes * 2**20
        )
        self._tally = Tally(seen, width)
        self._noise = NoiseTest(Forecaster(spare, self.learning_rate, 0, self._rng))
        self._units, self._steadiness = RowUnits(), Averages()
        self._episodes_seen = 0
        self._steps_owed = np.zeros(len(STREAMS))

    def encode_once(self, episodes: Episodes) -> Tensor:
        return encode_steps(self.setting, episodes)

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        rows = training_rows(self.setting, episodes)
        targets = rewards_ahead(episodes)
        self._episodes_seen += len(episodes)
        trust_share = len(episodes) / min(self._episodes_seen, TRUST_EPISODES)
        unexplained = targets | {"final": targets["final"] - self._tally.explained(rows)}
        errors = [
            f.judge(rows, episodes, unexplained[name], trust_share)
            for name, f in self._forecasters.items()
        ]
        columns = torch.as_tensor(np.stack(list(targets.values()), 1)).to(rows)
        self._replay.add(
            torch.cat([rows, columns], 1), episodes.lengths.tolist(), np.stack(errors, 1)
        )
        self._update_statistics(rows, episodes, targets)
        if self._may_be_noise():
            self._noise.fit(rows, episodes, self._units.current(), self.batch_steps // 4 + 1)
        trust = {f"trust_{name}": f.trust for name, f in self._active().items()}
        figures = trust | {"events": len(self._tally.worth), "denoising": float(self._is_noise())}
        # A batch larger than the replay must not multiply the passes over what is kept of it.
        boost = early_boost(self.setting, self._replay.steps) if self.setting.is_recorded else 1
        return figures | self._train(boost * min(len(rows), self._replay.steps))

    def credit(self, episodes: Episodes) -> np.ndarray:
        return self.continue_credit(episodes, [None] * len(episodes))[0]

    def continue_credit(
        self, pieces: Episodes, carries: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        before, after, new_carries = self._forecasts(pieces, [c or Carry() for c in carries])
        moved = after - before
        if self._is_noise():
            moved -= noise_in(pieces, float(self._steadiness["x"]))
        return pieces.rewards + self.alpha * moved, new_carries

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        return {"forecast": self._forecasts(episode, [Carry()])[0]}

    def state(self) -> Arrays:
        return nest(
            **{name: forecaster.state() for name, forecaster in self._forecasters.items()},
            replay=self._replay.state(),
            tally=self._tally.state() if self.tally else {},
            noise=self._noise.state() if self.denoise else {},
            units=self._units.values,
            steadiness=self._steadiness.values,
            counts={
                "episodes_seen": np.array(self._episodes_seen),
                "steps_owed": self._steps_owed.copy(),
            },
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if self.tally != ("tally/events" in state):
            raise ValueError("A trained model's tally cannot be switched: its network has adapted.")
        for name, forecaster in self._forecasters.items():
            forecaster.restore(part_of(state, name))
        self._replay.restore(part_of(state, "replay"), self.setting.device)
        if self.tally:
            self._tally.restore(part_of(state, "tally"))
        if self.denoise and "noise/seen/counts" in state:
            self._noise.restore(part_of(state, "noise"))
        self._units.restore(part_of(state, "units"))
        self._steadiness.restore(part_of(state, "steadiness"))
        self._episodes_seen = int(state["counts/episodes_seen"])
        self._steps_owed = state["counts/steps_owed"].copy()

    def _active(self) -> dict[str, Forecaster]:
        """The streams that vary between episodes and are no running score."""
        is_steady = not self._steadiness or is_running_score(self._steadiness)
        return {
            name: forecaster
            for name, forecaster in self._forecasters.items()
            if forecaster.scale > 0 and not (name == "earlier" and is_steady)
        }

    def _may_be_noise(self) -> bool:
        return self.denoise and bool(self._steadiness) and is_static(self._steadiness)

    def _is_noise(self) -> bool:
        """Whether the last reward has a known cause, and no model finds one for the others."""
        if not (self._may_be_noise() and self._noise.finds_nothing):
            return False
        final, earlier = self._forecasters.values()
        has_cause = earlier.is_proven or earlier.is_linked(len(self._replay))
        return (final.is_proven or bool(self._tally.worth)) and not has_cause

    def _update_statistics(
        self, rows: Tensor, episodes: Episodes, targets: Mapping[str, np.ndarray]
    ) -> None:
        share, lifetime_share = (
            len(episodes) / n for n in (len(self._replay), self._episodes_seen)
        )
        mean_rows = self._units.add(rows, episodes, share)
        units = self._units.current()
        for name, forecaster in self._forecasters.items():
            forecaster.observe(episodes, targets[name], share, lifetime_share)
            forecaster.link(mean_rows, targets[name][episodes.starts], share)
            forecaster.adapt(*units)
        if self.tally:
            self._tally.add(rows, episodes, episodes.rewards[episodes.ends])
            self._tally.refit(self._replay.latest(EPISODES), self._units.extent)
        pairs = np.flatnonzero(episodes.time + 2 < episodes.per_step(episodes.lengths))
        if len(pairs):
            now, then = episodes.rewards[pairs], episodes.rewards[pairs + 1]
            moments = statistics.pair_moments(now, then)
            self._steadiness.update(share, changes=np.mean(now != then), **moments)

    def _train(self, new_steps: float) -> dict[str, float]:
        active, losses = self._active(), []
        for column, name in enumerate(STREAMS):
            if name not in active:
                continue
            share = STREAMS[name] / sum(STREAMS[other] for other in active)
            self._steps_owed[column] += self.passes * share * new_steps
            baseline = active[name].baseline_table()
            is_rest = name == "final" and bool(self._tally.worth)  # of what the tally explains
            batches = self._replay.batches(self.batch_steps, column, self._rng)
            while self._steps_owed[column] >= min(self.batch_steps, self._replay.steps):
                batch, weights = next(batches)
                rows, targets = batch[:, : -len(STREAMS)], batch[:, column - len(STREAMS)]
                if is_rest:
                    targets = targets - torch.as_tensor(self._tally.explained(rows)).to(targets)
                losses.append(active[name].train(rows, targets, weights, baseline, is_rest))
                self._steps_owed[column] -= len(batch)
        return {"loss": torch.stack(losses).mean().item()} if losses else {}

    def _forecasts(
        self, pieces: Episodes, carries: Sequence[Carry]
    ) -> tuple[np.ndarray, np.ndarray, list[Carry]]:
        """(N,) F before and after each step, and each piece's carry."""
        # A piece has one row more than steps: its last observation's.
        first_rows = pieces.starts + np.arange(len(pieces))
        last_rows = first_rows + pieces.lengths
        offsets = np.array([carry.time for carry in carries]) - first_rows
        time = np.arange(last_rows[-1] + 1) + np.repeat(offsets, pieces.lengths + 1)
        forecasts, memories, counts = np.zeros(len(time)), {}, [c.counts for c in carries]
        if active := self._active():
            rows = scoring_rows(self.setting, pieces, time)
            is_first = torch.zeros(len(rows), dtype=torch.bool, device=rows.device)
            is_first[first_rows] = True
            forecasts, counts = self._tally.levels(rows, first_rows, counts)
        for name, forecaster in active.items():
            resumed = {
                r: c.memories[name]
                for r, c in zip(first_rows, carries, strict=True)
                if name in c.memories
            }
            forecast, memory = forecaster.forecast(rows, time, is_first, resumed)
            forecasts += forecast
            memories[name] = memory[last_rows]
        # What was forecast then, not what the weights would say now, so that the sum telescopes.
        promised = np.array([carry.forecast for carry in carries])
        forecasts[first_rows] = np.where(np.isnan(promised), forecasts[first_rows], promised)
        forecasts[last_rows[pieces.finished]] = 0
        new_carries = [
            Carry(
                time[row], forecasts[row], {name: m[b] for name, m in memories.items()}, counts[b]
            )
            for b, row in enumerate(last_rows)
        ]
        return np.delete(forecasts, last_rows), np.delete(forecasts, first_rows), new_carries


def rewards_ahead(episodes: Episodes) -> dict[str, np.ndarray]:
    """(N,) for each stream, the sum of its rewards from each step on."""
    earlier = episodes.rewards.astype(np.float64)
    final = episodes.per_step(earlier[episodes.ends])
    earlier[episodes.ends] = 0
    return {"final": final, "earlier": episodes.sum_ahead(earlier)}


def is_running_score(neighbours: Averages) -> bool:
    """Whether rewards never change, or drift smoothly from step to step.

    Rewards that hold a level and then jump are events, however long each level lasts.
    """
    changes = neighbours["changes"]
    return bool(changes == 0 or (changes > 0.5 and statistics.correlation(neighbours) > 0.5))
