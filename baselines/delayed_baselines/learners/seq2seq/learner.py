"""The loop of collecting and updating, and the supervised learner that is no more than it."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import Tensor, nn
from torch.nn import functional

from delayed_baselines.learners.seq2seq.agent import Seq2SeqAgent
from delayed_baselines.learners.seq2seq.batch import Batch
from delayed_baselines.learners.seq2seq.collector import Collector
from delayed_baselines.learners.seq2seq.optimizers import Kind, Optimizer, make_optimizer
from delayed_plugins.tokens import Demonstrations


@dataclass(eq=False, repr=False, kw_only=True)
class Seq2SeqLearner(Seq2SeqAgent):
    """Sizes count episodes. A timestep is a token that the agent plays in the environment."""

    learning_rate: float | Callable[[float], float] = 5e-3
    decay_fraction: float = 0.7
    """The last share of training, over which the learning rate falls to 0."""
    optimizer: Kind = "adam"
    batch_size: int = 128
    passes: float = 4.0
    """Episodes trained on for each one that is played."""
    max_grad_norm: float = 2.0
    cross_entropy_per: Literal["reply", "token"] = "reply"
    """What weighs the same in the supervised loss. By reply, a tie goes to the shorter one."""

    _collector: Collector | None = field(default=None, init=False)
    _owed: float = field(default=0.0, init=False)
    """Episodes still to be trained on."""

    architecture: ClassVar[tuple[str, ...]] = (*Seq2SeqAgent.architecture, "optimizer")
    ranges: ClassVar[dict[str, tuple[float, float]]] = Seq2SeqAgent.ranges | {
        "decay_fraction": (0, 1),
        "batch_size": (1, 10**5),
        **dict.fromkeys(["passes", "max_grad_norm"], (1e-3, 10**6)),
    }

    def __post_init__(self, _init_setup_model: bool) -> None:
        super().__post_init__(_init_setup_model)
        if _init_setup_model:
            self._read_pairs()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4096,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. `log_interval` counts episodes."""
        if self.env is None:
            raise ValueError("This agent has no environment: pass env= to load, or call set_env.")
        if reset_num_timesteps or self._last_obs is None or self._collector is None:
            self._collector = Collector(self.env)
        self._read_pairs()
        names = reset_num_timesteps, tb_log_name or self._kind(), progress_bar
        total, callback = self._setup_learn(total_timesteps, callback, *names)
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total:
            callback.on_rollout_start()
            self._update_current_progress_remaining(self.num_timesteps, total)
            step, tokens, ended = self._collector.step(self._last_obs, self._explore)
            self._last_obs = step["new_obs"]
            self._update_info_buffer(step["infos"], step["dones"])
            if not self._count(tokens, step, callback):
                break
            callback.on_rollout_end()
            self._learn_from(ended)
            if log_interval and self._episode_num % log_interval < len(ended.rewards):
                self.dump_logs()
        else:
            if not self._is_trained():
                message = f"{self._kind()} made no update of the head that acts: learn for longer."
                warnings.warn(message, stacklevel=2)
        callback.on_training_end()
        return self

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env)
        self._has_read_pairs = False

    def _count(self, tokens: int, step: dict[str, Any], callback: BaseCallback) -> bool:
        """Add the timesteps, with a call for every `n_envs`, which callbacks' frequencies assume.

        Only the last call shows the step's rewards and endings. False asks to stop.
        """
        size, end = self.n_envs, self.num_timesteps + tokens
        callback.update_locals(
            step
            | {"rewards": 0 * step["rewards"], "dones": np.zeros(size, bool), "infos": [{}] * size}
        )
        goes_on = True
        for calls in range(self.num_timesteps // size + 1, end // size):
            self.num_timesteps = calls * size
            goes_on = goes_on and callback.on_step()
        self.num_timesteps = end
        callback.update_locals(step)
        return goes_on and callback.on_step()

    def _is_trained(self) -> bool:
        return self._n_updates > 0

    @property
    def _progress(self) -> float:
        return 1 - self._current_progress_remaining

    def _setup_model(self) -> None:
        super()._setup_model()
        trained = self.policy.trunk, self.policy.supervised_head
        self.supervised_optimizer = make_optimizer(self.optimizer, *trained)
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._pairs: Any = None
        self._has_read_pairs = False

    def _read_pairs(self) -> None:
        """Only for training: a loaded agent that just answers never calls the reward."""
        if not self._has_read_pairs:
            pairs = self._offered_pairs()
            if self._pairs is None or not all(map(np.array_equal, pairs, self._pairs)):
                self._take_pairs(pairs)
            self._has_read_pairs = True

    def _offered_pairs(self) -> Demonstrations:
        return self._env_pairs(with_rewards=False)

    def _env_pairs(self, with_rewards: bool) -> Demonstrations:
        env: Any = self.env
        if not env.has_attr("demonstrations"):
            raise ValueError(f"{self._kind()} needs an environment with demonstrations().")
        return Demonstrations(*env.env_method("demonstrations", with_rewards, indices=0)[0])

    def _take_pairs(self, pairs: Demonstrations) -> None:
        self._pairs = pairs

    def _explore(self, sources: np.ndarray) -> np.ndarray:
        return self.write(sources)

    def _learn_from(self, ended: Demonstrations) -> None:
        self._episode_num += len(ended.rewards)
        updates, self._owed = divmod(self._owed + self.passes * len(ended.rewards), self.batch_size)
        if not updates:
            return
        rng = self._generator()
        for _ in range(int(updates)):
            self._update(rng)
            self._n_updates += 1
        self._record_updates(self._learning_rate(), self._losses)

    def _update(self, rng: np.random.Generator) -> None:
        """Cross-entropy on a batch of demonstrations."""
        rows = rng.integers(len(self._pairs.sources), size=self.batch_size)
        batch = Batch(self._pairs.take(rows), self.device)
        logits = self.policy.supervised_head(batch.states(self.policy))
        losses = functional.cross_entropy(logits, batch.actions, reduction="none")
        shares = np.ones(len(rows)) / (batch.lengths if self.cross_entropy_per == "reply" else 1)
        weights = batch.per_step(shares / (shares @ batch.lengths))
        self._descend({"cross_entropy": losses @ weights}, self.supervised_optimizer)

    def _descend(self, losses: dict[str, Tensor], optimizer: Optimizer) -> None:
        """One step on the sum of `losses`."""
        for group in optimizer.param_groups:
            group["lr"] = self._learning_rate()
        self.policy.zero_grad()
        torch.autograd.backward(list(losses.values()))
        nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm, foreach=True)
        optimizer.step()
        for name, loss in losses.items():
            self._losses[name].append(loss.detach())

    def _learning_rate(self) -> float:
        remaining = self._current_progress_remaining
        decay = remaining / self.decay_fraction if remaining < self.decay_fraction else 1
        return self.lr_schedule(remaining) * decay

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_collector",
            "_losses",
            "_pairs",
            "_has_read_pairs",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "supervised_optimizer"], []


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(Seq2SeqLearner):
    """Maximum likelihood on the demonstrations. It plays episodes only so that they are logged."""
