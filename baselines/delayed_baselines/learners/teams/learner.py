"""The loop that all three learners run: collect whole episodes, then train on a replay of them."""

import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor, nn

from delayed_baselines.learners.teams.agent import TeamAgent
from delayed_baselines.learners.teams.batch import Batch, lambda_returns
from delayed_baselines.learners.teams.collector import Collector
from delayed_baselines.learners.teams.readout import batch_of
from delayed_baselines.learners.teams.replay import TeamReplay
from delayed_plugins import Episodes

Loss = Callable[[Batch], Tensor]
"""Gives (T + 1, B): each step's loss. What it gives beyond an episode's steps is ignored."""


@dataclass(eq=False, repr=False, kw_only=True)
class TeamLearner(TeamAgent):
    """Sizes count episodes of a whole team. Timesteps count one for each agent, as in SB3."""

    critic_learning_rate: float = 2e-3
    gamma: float = 0.99
    td_lambda: float = 0.8
    """0 gives one-step targets, and 1 whole returns."""
    batch_size: int = 32
    passes: float = 16.0
    """Episodes replayed for each new one."""
    rollout_episodes: int = 1
    """It trains once at least this many new episodes have ended."""
    learning_starts: int = 32
    buffer_size: int = 8000
    buffer_megabytes: float = 384.0
    tau: float = 0.2
    target_update_interval: int = 1
    """In gradient steps."""
    exploration_initial_eps: float = 1.0
    exploration_final_eps: float = 0.05
    exploration_fraction: float = 0.1
    max_grad_norm: float = 10.0

    _collector: Collector | None = field(default=None, init=False)
    _owed: float = field(default=0.0, init=False)
    """Episodes still to be replayed."""

    ranges: ClassVar[dict[str, tuple[float, float]]] = TeamAgent.ranges | {
        **dict.fromkeys(["critic_learning_rate", "tau", "exploration_fraction"], (1e-9, 1)),
        **dict.fromkeys(["gamma", "td_lambda"], (0, 1)),
        **dict.fromkeys(["exploration_initial_eps", "exploration_final_eps"], (0, 1)),
        **dict.fromkeys(["batch_size", "rollout_episodes", "buffer_size"], (1, 10**8)),
        **dict.fromkeys(["buffer_megabytes", "target_update_interval"], (1, 10**8)),
        **dict.fromkeys(["passes", "max_grad_norm"], (1e-3, 10**6)),
        "learning_starts": (0, 10**8),
    }

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 100,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. `log_interval` counts episodes."""
        state_space = self._state_space(self._slots())
        if reset_num_timesteps or self._last_obs is None or self._collector is None:
            self._collector = Collector(self.env, self.policy, self.layout, state_space)
        total_timesteps, callback = self._setup_learn(
            total_timesteps,
            callback,
            reset_num_timesteps,
            tb_log_name or self._kind(),
            progress_bar,
        )
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            if not self._collect(self._collector, callback):
                break
            fresh = self._collector.finished
            if len(fresh) >= self.rollout_episodes:
                self._collector.finished = []
                self._learn_from(fresh)
                if log_interval and self._episode_num % log_interval < len(fresh):
                    self.dump_logs()
        else:
            if not self._n_updates:
                warnings.warn(
                    f"{self._kind()} made no update: it waits for {self._first_update()} whole "
                    "episodes. A timestep is one agent's, so learn for longer.",
                    stacklevel=2,
                )
        callback.on_training_end()
        return self

    @torch.no_grad()
    def credit(
        self, episodes: Episodes, states: Any = None, action_masks: np.ndarray | None = None
    ) -> np.ndarray:
        """(N,) each agent's share in each step, as the subclass reads it, in the reward's units.

        A team's episodes follow one another. A critic that reads a state needs `states`, with a
        row for each of a team's steps. `action_masks` has one for each of the episodes' rows.
        """
        state_space = self._state_space(self._slots()) if self.layout.state else None
        masks = self._masks(episodes.observations, action_masks)
        batch = batch_of(episodes, self.policy, self.layout, state_space, states, masks)
        shares = self._shares(self.units.standardised(batch)).cpu().numpy()
        return shares[:-1].reshape(-1, len(episodes)).T[episodes.mask]

    def dump_logs(self) -> None:
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()

    @property
    def exploration_rate(self) -> float:
        ends = self.exploration_initial_eps, self.exploration_final_eps
        return LinearSchedule(*ends, self.exploration_fraction)(self._current_progress_remaining)

    @abstractmethod
    def _replay_step(self, tables: Sequence[Tensor], weights: Tensor) -> None:
        """Train on one batch from the replay."""

    @abstractmethod
    def _shares(self, batch: Batch) -> Tensor:
        """(T + 1, B, agents)"""

    def _rollout_step(self, fresh: Sequence[Tensor]) -> None:
        """Train on the newest episodes, after the replay."""

    def _followers(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each target network, and the one that it follows."""
        return [(self.critic_target, self.critic)]

    def _setup_model(self) -> None:
        super()._setup_model()
        limits = self.buffer_size, self.buffer_megabytes
        self.replay_buffer = TeamReplay(self.layout, *limits, str(self.device))
        self._losses: dict[str, list[Tensor]] = defaultdict(list)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_collector", "_losses"]

    def _first_update(self) -> int:
        return max(self.learning_starts, self.rollout_episodes)

    def _collect(self, collector: Collector, callback: BaseCallback) -> bool:
        """One rollout, or what the budget has left. False if a callback asks to stop."""
        callback.on_rollout_start()
        total = self._total_timesteps
        while len(collector.finished) < self.rollout_episodes and self.num_timesteps < total:
            self._update_current_progress_remaining(self.num_timesteps, total)
            step = collector.step(self._last_obs, self.exploration_rate)
            self._last_obs = step["new_obs"]
            if (masks := step["action_masks"]) is not None:
                teams = self.n_envs // self.layout.agents
                self.has_met_masks |= bool(masks.sum() < teams * sum(self.team["choices"]))
            self.num_timesteps += self.n_envs
            if step["dones"].any():
                self._update_info_buffer(step["infos"], step["dones"])
            callback.update_locals(step)
            if not callback.on_step():
                return False
        callback.on_rollout_end()
        return True

    def _learn_from(self, fresh: list[Tensor]) -> None:
        surprises = self.units.observe(fresh, self.gamma)
        self.replay_buffer.add(fresh, surprises.cpu().numpy())
        self._episode_num += len(fresh)
        if self.replay_buffer.added < self.learning_starts:
            return
        rates = self.lr_schedule(self._current_progress_remaining), self.critic_learning_rate
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        updates, self._owed = divmod(self._owed + self.passes * len(fresh), self.batch_size)
        draws = self.replay_buffer.draws(self.batch_size, self._generator())
        for _ in range(int(updates)):
            self._n_updates += 1
            self._replay_step(*next(draws))
            if self._n_updates % self.target_update_interval == 0:
                self._update_targets()
        self._rollout_step(fresh)
        self._record_updates(rates[0], self._losses)

    def _descend(
        self,
        name: str,
        loss: Loss,
        modules: Sequence[nn.Module],
        tables: Sequence[Tensor],
        weights: Tensor | None = None,
    ) -> None:
        """One gradient step of `modules`, on the mean of `loss` over the episodes' steps."""
        parameters = [each for module in modules for each in module.parameters()]
        steps = sum(map(len, tables)) - len(tables)
        total = tables[0].new_zeros(())
        self.optimizer.zero_grad()
        for part in self.layout.parts(tables):
            batch = self.units.standardised(self.layout.batch([tables[index] for index in part]))
            by_episode = (loss(batch) * batch.is_step).sum(0)
            mean = (by_episode if weights is None else by_episode * weights[part]).sum() / steps
            mean.backward(inputs=parameters)
            total += mean.detach()
        nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
        self.optimizer.step()
        self._losses[name].append(total)

    def _targets(self, batch: Batch, outputs: Tensor) -> Tensor:
        """TD(lambda) targets from the target critic's (T + 1, B, N) outputs, in their units."""
        values = self.units.value(outputs)
        return self.units.output(lambda_returns(batch, values, self.gamma, self.td_lambda))

    @torch.no_grad()
    def _update_targets(self) -> None:
        for target, online in self._followers():
            for follower, leader in zip(target.parameters(), online.parameters(), strict=True):
                follower.lerp_(leader, self.tau)
