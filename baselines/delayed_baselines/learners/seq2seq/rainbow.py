"""Rainbow for an encoder-decoder (Retkowski and Waibel, 2021). Each part is a switch."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from delayed_baselines.learners.seq2seq.batch import Batch, n_step_targets
from delayed_baselines.learners.seq2seq.heads import QHead
from delayed_baselines.learners.seq2seq.imitation import Examples, imitation_loss
from delayed_baselines.learners.seq2seq.learner import Seq2SeqLearner
from delayed_baselines.learners.seq2seq.losses import quantile_loss
from delayed_baselines.learners.seq2seq.optimizers import make_optimizer
from delayed_baselines.learners.seq2seq.policy import Head
from delayed_baselines.learners.seq2seq.replay import ReplyReplay
from delayed_plugins import Episodes
from delayed_plugins.tokens import Demonstrations
from delayed_wrappers.replay.prioritized import Prioritized

Q_BLOCK = 100
REWARD_WRAPPERS = (gym.RewardWrapper, gym.wrappers.NormalizeReward)
EPSILON_WITHOUT_NOISE = 0.03


@dataclass(eq=False, repr=False, kw_only=True)
class Rainbow(Seq2SeqLearner):
    """Q-learning over tokens, on a replay of whole replies. docs/seq2seq.md has the options."""

    gamma: float = 1.0
    n_step: int = 4
    double_q: bool = True
    dueling: bool = True
    quantiles: int = 5
    noisy: bool = True
    epsilon: float | None = None
    prioritized: bool = True
    alpha: float = 0.6
    beta: float = 1.0
    priority: Literal["mean", "sum"] = "mean"
    buffer_size: int = 20_000
    target_update_interval: int = 50
    demonstrations: bool = True
    demonstration_reward: float | None = None
    imitation: float = 0.02
    transfer: float = 0.0
    multitask: int = 0
    multitask_fraction: float = 2 / 3

    reward_unit: float = field(default=1.0, init=False)
    """The largest reward of a demonstration. The head's outputs are in this unit."""
    _q_updates: int = field(default=0, init=False)
    _target_age: int | None = field(default=None, init=False)
    """Q updates since the target network was copied. None asks for a copy."""

    architecture = (*Seq2SeqLearner.architecture, "dueling", "quantiles", "noisy")
    ranges: ClassVar[dict[str, tuple[float, float]]] = Seq2SeqLearner.ranges | {
        **dict.fromkeys(["gamma", "epsilon", "alpha", "beta", "multitask_fraction"], (0, 1)),
        **dict.fromkeys(["n_step", "target_update_interval"], (1, 10**8)),
        **dict.fromkeys(["imitation", "multitask"], (0, 10**6)),
        "demonstration_reward": (-(10**12), 10**12),
        "batch_size": (2, 10**5),
        "quantiles": (1, 256),
        "buffer_size": (1, 10**7),
        "transfer": (0, 0.99),
    }

    @property
    def heads(self) -> tuple[Head, ...]:
        return ("q", "supervised") if self.multitask else ("q",)

    @property
    def replay_buffer(self) -> Any:
        """None until there is an environment to take the demonstrations from."""
        if self.env is not None:
            self._read_pairs()
        return self._replay_buffer

    @torch.no_grad()
    def credit(self, episodes: Episodes) -> np.ndarray:
        """(N,) how much more each token is worth than the best other one, by the Q head."""
        values, actions = self._values(episodes), np.ravel(episodes.actions)
        own = values[np.arange(len(actions)), actions]
        values[np.arange(len(actions)), actions] = -np.inf
        return own - values.max(1)

    def explain(self, episode: Episodes) -> dict[str, np.ndarray]:
        actions = np.ravel(episode.actions)
        return {"expected reward": self._values(episode)[np.arange(len(actions)), actions]}

    def _values(self, episodes: Episodes) -> np.ndarray:
        seen: Any = episodes.observations
        scores = self.policy.next_scores(seen["source"], seen["reply"], "q")
        return self.reward_unit * scores.cpu().numpy()

    def _make_q_head(self) -> QHead:
        self._check_head(self.quantiles)
        words = len(self._tokens("reply").words)
        return QHead(self.width, words, self.quantiles, self.dueling, self.noisy)

    def _setup_model(self) -> None:
        self._replay_buffer: Any = None
        super()._setup_model()
        # Moving the copy packs its GRUs' weights again, as cuDNN needs them.
        self.policy_target = deepcopy(self.policy).requires_grad_(False).to(self.device)
        self.q_optimizer = make_optimizer(self.optimizer, self.policy.trunk, self.policy.q_head)

    def _offered_pairs(self) -> Demonstrations:
        env: Any = self.env
        if self.demonstrations and any(env.env_is_wrapped(kind, 0)[0] for kind in REWARD_WRAPPERS):
            raise ValueError(
                "A reward wrapper would pay episodes otherwise than the demonstrations. Give the "
                "task your function as reward=, or set demonstrations=False."
            )
        if self.demonstrations or self.transfer or self.multitask:
            return self._env_pairs(with_rewards=self.demonstrations)
        sources, replies = (
            np.empty((0, self._tokens(k).length), np.int32) for k in ("source", "reply")
        )
        return Demonstrations(sources, replies, np.empty(0, np.float32))

    def _take_pairs(self, pairs: Demonstrations) -> None:
        super()._take_pairs(pairs)
        if self._replay_buffer is not None and self._replay_buffer.added:
            warnings.warn(
                "The pairs or their rewards have changed: a new replay starts.", stacklevel=4
            )
        if not self._n_updates:
            self.reward_unit = float(np.abs(pairs.rewards).max(initial=0)) or 1.0
        if self.demonstration_reward is not None:
            pairs = pairs._replace(rewards=np.full_like(pairs.rewards, self.demonstration_reward))
        kept = pairs if self.demonstrations else pairs.take(slice(0))
        method = Prioritized(alpha=self.alpha if self.prioritized else 0, beta=self.beta)
        self._replay_buffer = ReplyReplay(kept, self.buffer_size, method)
        self._examples = Examples(kept) if self.demonstrations else None

    def _is_trained(self) -> bool:
        return self._q_updates > 0

    def _is_pretraining(self) -> bool:
        return not self._is_trained() and self._progress < self.transfer

    def _explore(self, sources: np.ndarray) -> np.ndarray:
        if self._is_pretraining():
            return self.write(sources, "supervised")
        epsilon = EPSILON_WITHOUT_NOISE * (not self.noisy) if self.epsilon is None else self.epsilon

        def choose(states: Tensor) -> Tensor:
            values = self.policy.scores(states, "q", with_noise=True)
            best = values.argmax(-1)
            is_random = torch.rand(len(best), device=best.device) < epsilon
            return torch.where(is_random, torch.randint_like(best, values.shape[1]), best)

        return self._write(sources, choose)

    def _learn_from(self, ended: Demonstrations) -> None:
        self.replay_buffer.add(ended)
        super()._learn_from(ended)

    def _update(self, rng: np.random.Generator) -> None:
        is_supervised_block = self._n_updates % (Q_BLOCK + self.multitask) >= Q_BLOCK
        is_multitask = is_supervised_block and self._progress < self.multitask_fraction
        if is_multitask or self._is_pretraining():
            self._target_age = None
            super()._update(rng)
            return
        if self._target_age is None or self._target_age >= self.target_update_interval:
            self.policy_target.load_state_dict(self.policy.state_dict())
            self._target_age = 0
        self._target_age += 1
        self._q_updates += 1
        self._update_q(rng)

    def _update_q(self, rng: np.random.Generator) -> None:
        rows, batch, weights = self._draw(rng)
        states = batch.states(self.policy)
        values = self.policy.q_head(states, with_noise=True)
        chooser = (self.policy, states) if self.double_q else None
        targets = n_step_targets(batch, self.n_step, self.gamma, self.policy_target, chooser)
        predictions = values.quantiles(batch.actions)
        errors = quantile_loss(predictions, targets)
        step_weights = batch.per_step(weights / (batch.lengths + 1) / len(weights))
        losses = {"q_loss": errors @ step_weights}
        if len(rows) < len(weights):
            first = int(batch.lengths[: len(rows)].sum())
            # The quantile loss is a sum over quantiles, which this keeps in proportion to.
            strength = self.imitation * self.quantiles * self._current_progress_remaining
            mistakes = imitation_loss(values, batch.actions, first)
            losses["imitation_loss"] = strength * (mistakes @ step_weights[first:])
        self._descend(losses, self.q_optimizer)
        if self.prioritized:
            errors = errors if self.quantiles > 1 else (predictions - targets)[:, 0].abs()
            priorities = batch.sums(errors) / (batch.lengths if self.priority == "mean" else 1)
            self.replay_buffer.report(rows, priorities[: len(rows)], self._progress)

    def _draw(self, rng: np.random.Generator) -> tuple[np.ndarray, Batch, np.ndarray]:
        """The replay's rows, a batch of them and then any examples to imitate, and its weights."""
        shown = self.batch_size // 2 if self._examples and self.imitation else 0
        rows, drawn, weights = self.replay_buffer.draw(self.batch_size - shown, self._progress, rng)
        if self._examples and shown:
            both = zip(drawn, self._examples.draw(shown, rng), strict=True)
            drawn = Demonstrations(*map(np.concatenate, both))
            weights = np.concatenate([weights, np.ones(shown)])
        scaled = drawn._replace(rewards=drawn.rewards / self.reward_unit)
        return rows, Batch(scaled, self.device), weights

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_examples", "_replay_buffer"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "policy_target", "q_optimizer"], []
