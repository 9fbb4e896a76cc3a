"""What credit models that learn from a replay of whole episodes have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delayed_plugins import CreditMethod, Episodes, check_range
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.nets.encoding import check_finite, encode, encode_steps, encoded_width
from delayed_wrappers.nets.moments import Moments
from delayed_wrappers.nets.replay import EpisodeReplay, early_boost
from delayed_wrappers.nets.seeding import seeded_torch
from delayed_wrappers.nets.state import restore_training, training_state

MIN_EPISODES, MIN_STEPS = 256, 50_000
MIN_BATCH_STEPS = 256
MAX_GRAD_NORM = 5.0


def perceptron(width: int, hidden: int) -> nn.Module:
    """(..., width) -> (..., 1), through two hidden layers. Untrained, it is 0."""
    last = nn.Linear(hidden, 1)
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(
        nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), last
    )


@dataclass(eq=False)
class ReplayedModel(CreditMethod):
    """Trains a network whose input is a step: its observation, its action, and what changed.

    Inputs are standardised, so they may come in any units. A subclass gives the network, the
    loss and the credit.
    """

    hidden: int = 32
    learning_rate: float = 0.003
    passes: float = 2.0
    """Steps replayed for each new one, and more while an off-policy learner has few."""
    batch_episodes: int = 4
    replay_megabytes: float = 256.0

    def __post_init__(self) -> None:
        check_range("hidden", self.hidden, 1, 4096)
        check_range("learning_rate", self.learning_rate, 1e-9, 1)
        check_range("passes", self.passes, 0.01, 1000)
        check_range("batch_episodes", self.batch_episodes, 1, 10**6)
        check_range("replay_megabytes", self.replay_megabytes, 1, 10**8)
        setting = self.setting
        self._seen_width = encoded_width(setting.observation_space)
        width = 2 * self._seen_width + encoded_width(setting.action_space)
        self._rng = np.random.default_rng(setting.seed)
        with seeded_torch(self._rng):
            self._network = self._build(width)
        self._steps, self._totals = Moments(width), Moments(3)
        self._model = nn.ModuleList([self._steps, self._totals, self._network]).to(setting.device)
        self._optimizer = torch.optim.Adam(self._model.parameters(), self.learning_rate, fused=True)
        self._replay = EpisodeReplay(
            MIN_EPISODES, max(MIN_STEPS, setting.replay_size), self.replay_megabytes * 2**20
        )
        self._steps_seen, self._steps_owed = 0, 0.0

    @abstractmethod
    def _build(self, width: int) -> nn.Module:
        """The network, for steps of `width` numbers."""

    @abstractmethod
    def _loss(self, episodes: Sequence[Tensor]) -> tuple[Tensor, int]:
        """The loss on (T, width + 1) steps, each ending in its reward; and how many it read."""

    def encode_once(self, episodes: Episodes) -> Tensor:
        return encode_steps(self.setting, episodes)

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        steps, rewards = self._transitions(episodes), episodes.rewards
        totals = episodes.returns, episodes.lengths, np.add.reduceat(rewards**2, episodes.starts)
        self._steps.add(steps)
        self._totals.add(torch.as_tensor(np.stack(totals, 1)).to(steps))
        rows = torch.cat([steps, torch.tensor(rewards).to(steps)[:, None]], 1)
        self._replay.add(rows, episodes.lengths.tolist(), np.zeros((len(episodes), 1)))
        self._steps_seen += len(rows)
        if not self._has_met_reward:
            return {}
        boost = early_boost(self.setting, self._steps_seen)
        # A batch larger than the replay must not multiply the passes over what is kept of it.
        self._steps_owed += self.passes * boost * min(len(rows), self._replay.steps)
        return self._train()

    def state(self) -> Arrays:
        return nest(
            training=training_state(self._model, self._optimizer, self._rng),
            replay=self._replay.state(),
            steps={"seen": np.array(self._steps_seen), "owed": np.array(self._steps_owed)},
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        restore_training(part_of(state, "training"), self._model, self._optimizer, self._rng)
        self._replay.restore(part_of(state, "replay"), self.setting.device)
        self._steps_seen, self._steps_owed = state["steps/seen"].item(), state["steps/owed"].item()

    @property
    def _has_met_reward(self) -> bool:
        return bool(self._totals.mean[2] > 0)

    @property
    def _reward_size(self) -> Tensor:
        """The root mean square of a step's reward."""
        return (self._totals.mean[2] / self._totals.mean[1]).sqrt()

    @property
    def _return_size(self) -> Tensor:
        """The root mean square of a return, or 1 if rewards have always cancelled."""
        size = (self._totals.mean[0].square() + self._totals.variance[0]).sqrt()
        return torch.where(size > 0, size, 1)

    def _inputs(self, episodes: Episodes) -> Tensor:
        """(N, width) for the network."""
        return self._steps.standardise_(self._transitions(episodes))

    def _inputs_and_rewards(self, rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        packed = torch.cat(list(rows))
        return self._steps.standardise_(packed[:, :-1]), packed[:, -1]

    def _transitions(self, episodes: Episodes) -> Tensor:
        setting, steps = self.setting, self.encode_once(episodes)
        seen = steps[:, : self._seen_width]
        after = seen.roll(-1, 0)
        after[episodes.ends] = encode(
            setting.observation_space, episodes.last_observations, setting.device
        )
        return check_finite(torch.cat([steps, after.sub_(seen)], 1))

    def _train(self) -> dict[str, float]:
        # Very short episodes come in larger batches, or each gradient step would read next to none.
        short = MIN_BATCH_STEPS * len(self._replay) // self._replay.steps
        count = min(max(self.batch_episodes, short), len(self._replay))
        draws, losses = self._replay.draws(count, 0, self._rng), []
        while self._steps_owed > 0:
            loss, steps = self._loss(next(draws)[0])
            self._optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self._network.parameters(), MAX_GRAD_NORM, foreach=True)
            self._optimizer.step()
            losses.append(loss.detach())
            self._steps_owed -= steps
        return {"loss": torch.stack(losses).mean().item()} if losses else {}
