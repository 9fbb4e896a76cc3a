"""The on-policy adapter: makes an SB3 learner train on a method's credit."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from delayed_plugins import CreditMethod, Episodes, MethodFactory
from delayed_wrappers.assembler import EpisodeAssembler
from delayed_wrappers.sb3.advantages import estimate_with_credit
from delayed_wrappers.sb3.attachment import build_method
from delayed_wrappers.sb3.saving import Saver
from delayed_wrappers.sb3.tap import Rollout, StepTap, as_learner_sees
from delayed_wrappers.sb3.whole_episodes import WaitingRoom, episode_buffer

_log = logging.getLogger("delayed_wrappers")


class OnPolicyAdapter:
    """Taps an agent's steps, and hooks the method in where its rollout becomes advantages.

    Editing rewards in a callback's `on_rollout_end` would be too late: the advantages exist by
    then. The hooks stand only between `start` and `stop`, so the agent is otherwise plain.
    """

    def __init__(self, agent: Any, method: str | MethodFactory, options: dict[str, Any]) -> None:
        attached = build_method(agent, method, options)
        self.agent, self.method = agent, attached.method
        self.saver = Saver(agent, attached)
        self.saver.install()
        self._tap = StepTap(None)
        self._waiting = WaitingRoom(agent.n_envs, self.method.max_length)
        self._tapped_obs: Any = None
        self._next_obs: Any = None
        self._learn_call: int | None = None
        self._has_announced = self._has_scored = self._has_moved = False

    def start(self) -> None:
        agent = self.agent
        hook = vars(agent.rollout_buffer).get("compute_returns_and_advantage")
        if hook is not None:
            if hook.__self__._learn_call == agent.start_time:
                raise ValueError("This agent is already training with a credit method.")
            hook.__self__.stop()
        self._learn_call = agent.start_time
        self._has_scored = self._has_moved = False
        if len(self._tap) or agent._last_obs is not self._next_obs:
            self._begin_episodes()
        self.saver.install()
        agent.rollout_buffer.compute_returns_and_advantage = self._end_rollout
        if not self.method.causal:
            agent.train = self._train_on_whole_episodes

    def record(self, loop: Mapping[str, Any]) -> None:
        self._tapped_obs = self.agent._last_obs
        self._tap.record(loop, self._tapped_obs)

    def stop(self) -> None:
        vars(self.agent.rollout_buffer).pop("compute_returns_and_advantage", None)
        vars(self.agent).pop("train", None)

    def warn_if_idle(self) -> None:
        """Say so if this call of `learn` did nothing that the bare agent would not."""
        name = type(self.method).__name__
        if not self._has_scored and not self.method.causal:
            message = (
                f"The agent made no update: {name} waits for an episode from every environment."
            )
        elif not self._has_moved:
            message = f"{name} moved no reward: no episode has ended yet, or it found none to move."
        else:
            return
        warnings.warn(message, stacklevel=2)

    def _begin_episodes(self) -> None:
        """Forget the running episodes, because steps were taken or skipped out of our sight."""
        agent = self.agent
        # A callback that stops a rollout leaves the agent one observation behind its envs.
        is_behind = len(self._tap) > 0 and agent._last_obs is self._tapped_obs
        if is_behind or not agent._last_episode_starts.all():
            agent._last_obs = agent.env.reset()
            agent._last_episode_starts = np.ones(agent.n_envs, bool)
        self._tap = StepTap(agent.get_vec_normalize_env())
        self._assembler = EpisodeAssembler(self.method.max_length)
        self._waiting.forget_running()
        self._carries: dict[int, Any] = {}

    def _end_rollout(self, last_values: torch.Tensor, dones: np.ndarray) -> None:
        buffer = self.agent.rollout_buffer
        estimate = partial(type(buffer).compute_returns_and_advantage, buffer, last_values, dones)
        if self._learn_call != self.agent.start_time:  # an error gave a callback no chance to stop
            self.stop()
            estimate()
            return
        self._next_obs = self.agent._last_obs
        rollout = self._tap.take(buffer, self._next_obs)
        if not self.method.causal:
            self._waiting.add(rollout, self._assembler.add(rollout.pieces, rollout.envs), buffer)
            return
        rollout = replace(rollout, pieces=self._encoded(rollout.pieces))
        if (finished := self._assembler.add(rollout.pieces, rollout.envs)) is not None:
            self._fit(finished)
        change = self._change(rollout.pieces, self._causal_credit(rollout), rollout.reward_units)
        estimate_with_credit(buffer, change.reshape(buffer.n_envs, -1).T, self.method, estimate)

    def _causal_credit(self, rollout: Rollout) -> np.ndarray:
        envs = rollout.envs.tolist()
        carries = [self._carries.pop(env, None) for env in envs]  # each env's first piece only
        credit, carries = self.method.continue_credit(rollout.pieces, carries)
        self._carries = {envs[b]: carries[b] for b in np.flatnonzero(~rollout.pieces.finished)}
        return credit

    def _train_on_whole_episodes(self) -> None:
        agent = self.agent
        if not self._waiting.is_ready:
            return
        episodes, rows = self._waiting.take()
        episodes = self._encoded(episodes)
        if not self._has_announced and len(episodes.rewards) != agent.n_steps * agent.n_envs:
            self._has_announced = True
            _log.warning(
                "%s works in hindsight, so rollouts follow whole episodes: an update "
                "waits until every environment has finished one (%d steps in place of %d).",
                type(self.method).__name__,
                len(episodes.rewards),
                agent.n_steps * agent.n_envs,
            )
        self._fit(episodes)
        change = self._change(episodes, self.method.credit(episodes), rows["reward_units"])
        collector = agent.rollout_buffer
        agent.rollout_buffer = episode_buffer(agent, episodes, rows, change, self.method)
        try:
            type(agent).train(agent)
        finally:
            agent.rollout_buffer = collector

    def _encoded(self, episodes: Episodes) -> Episodes:
        return episodes.with_encoded(self.method.encode_once(episodes))

    def _fit(self, episodes: Episodes) -> None:
        figures = self.method.fit(episodes) or {}
        if not isinstance(figures, Mapping):
            raise TypeError(f"fit() must return a dict of figures to log, got {figures!r}.")
        for name, value in figures.items():
            self.agent.logger.record(f"credit/{name}", value)

    def _change(self, episodes: Episodes, credit: np.ndarray, units: np.ndarray) -> np.ndarray:
        """What to add to the learner's rewards so that they become `credit`."""
        rewards, name = episodes.rewards, type(self.method).__name__
        if np.shape(credit) != rewards.shape:
            raise ValueError(
                f"{name} gave credit of shape {np.shape(credit)}, not {rewards.shape}."
            )
        if not np.isfinite(credit).all():
            raise ValueError(f"{name} gave credit that is NaN or infinite.")
        if self.method.keeps_return and not self.method.causal:
            leaks = np.add.reduceat(credit - rewards, episodes.starts)
            if np.abs(leaks).sum() > 1e-3 * (np.abs(credit).sum() + np.abs(rewards).sum()):
                raise ValueError(f"{name} declares keeps_return, but its credit has another sum.")
        moved = float(np.abs(credit - rewards).mean())
        self._has_scored, self._has_moved = True, self._has_moved or moved > 0
        self.agent.logger.record_mean("credit/reward_moved", moved)
        seen = partial(as_learner_sees, units=units, normalizer=self.agent.get_vec_normalize_env())
        return seen(credit) - seen(rewards)


class CreditCallback(BaseCallback):
    """Attaches a method through `agent.learn(callback=CreditCallback("trt"))`.

    It is for tools that take callbacks but no wrappers. Reuse the instance to keep what the
    method has learned across calls of `learn`.
    """

    def __init__(self, method: str | MethodFactory = "trt", **options: Any) -> None:
        super().__init__()
        self._recipe = method, options
        self.adapter: OnPolicyAdapter | None = None

    @property
    def method(self) -> CreditMethod | None:
        """The method, once training has started."""
        return self.adapter.method if self.adapter else None

    def attach(self, agent: Any) -> OnPolicyAdapter:
        """The adapter on `agent`, built at first use."""
        if self.adapter is None or self.adapter.agent is not agent:
            self.adapter = OnPolicyAdapter(agent, *self._recipe)
        return self.adapter

    def _on_training_start(self) -> None:
        self.attach(self.model).start()

    def _on_step(self) -> bool:
        self.attach(self.model).record(self.locals)
        return True

    def _on_training_end(self) -> None:
        adapter = self.attach(self.model)
        adapter.stop()
        adapter.warn_if_idle()
