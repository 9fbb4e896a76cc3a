"""The on-policy adapter: makes an SB3 learner train on credit and N-step advantages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from delayed_plugins import Episodes
from delayed_wrappers import checked
from delayed_wrappers.assembler import EpisodeAssembler
from delayed_wrappers.sb3.advantages import estimate_advantages, estimate_with_credit
from delayed_wrappers.sb3.attachment import ALREADY_TRAINING
from delayed_wrappers.sb3.layers import Layer, window_of
from delayed_wrappers.sb3.saving import Saver
from delayed_wrappers.sb3.tap import Rollout, StepTap, as_learner_sees
from delayed_wrappers.sb3.whole_episodes import WaitingRoom, episode_buffer

_log = logging.getLogger("delayed_wrappers")


class OnPolicyAdapter:
    """Hooks in where an agent's rollout becomes advantages. On its own, it gives N-step ones.

    A callback's `on_rollout_end` would be too late: the advantages exist by then. The hooks stand
    only between `start` and `stop`, so the agent is otherwise plain.
    """

    def __init__(self, agent: Any, layers: Sequence[Layer]) -> None:
        self.agent, self.layers, self.saver = agent, layers, Saver(agent, layers)
        self.saver.install()
        self._learn_call: int | None = None

    def start(self) -> None:
        agent = self.agent
        hook = vars(agent.rollout_buffer).get("compute_returns_and_advantage")
        if hook is not None:
            if hook.__self__._learn_call == agent.start_time:
                raise ValueError(ALREADY_TRAINING)
            hook.__self__.stop()
        self._learn_call = agent.start_time
        self.saver.install()
        agent.rollout_buffer.compute_returns_and_advantage = self._end_rollout

    def stop(self) -> None:
        vars(self.agent.rollout_buffer).pop("compute_returns_and_advantage", None)
        vars(self.agent).pop("train", None)

    def finish(self) -> list[str]:
        return []

    def _end_rollout(self, last_values: torch.Tensor, dones: np.ndarray) -> None:
        estimate = partial(estimate_advantages, self.agent.rollout_buffer, last_values, dones)
        if self._learn_call != self.agent.start_time:  # an error gave a callback no chance to stop
            self.stop()
            estimate(None)
        else:
            self._estimate(partial(estimate, window_of(self.layers)))

    def _estimate(self, estimate: Callable[[], None]) -> None:
        estimate()


class CreditAdapter(OnPolicyAdapter):
    """Also taps the agent's steps, and puts a method's credit in place of their rewards."""

    def __init__(self, agent: Any, layers: Sequence[Layer]) -> None:
        super().__init__(agent, layers)
        self.method = layers[0].scorer
        self._tap = StepTap(None)
        self._waiting = WaitingRoom(agent.n_envs, self.method.max_length)
        self._tapped_obs: Any = None
        self._next_obs: Any = None
        self._has_announced = self._has_scored = self._has_moved = False

    def start(self) -> None:
        super().start()
        self._has_scored = self._has_moved = False
        if len(self._tap) or self.agent._last_obs is not self._next_obs:
            self._begin_episodes()
        if not self.method.causal:
            self.agent.train = self._train_on_whole_episodes
        elif not self.method.is_ready:
            self.agent.train = self._train_if_ready

    def record(self, loop: Mapping[str, Any]) -> None:
        self._tapped_obs = self.agent._last_obs
        self._tap.record(loop, self._tapped_obs)

    def finish(self) -> list[str]:
        if not self._has_scored and not self.method.causal:
            name = type(self.method).__name__
            return [
                f"The agent made no update: {name} waits for an episode from every environment."
            ]
        if not self.method.is_ready:
            return [checked.never_ready(self.method)]
        return [] if self._has_moved else [checked.unmoved(self.method)]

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

    def _estimate(self, estimate: Callable[[], None]) -> None:
        buffer = self.agent.rollout_buffer
        self._next_obs = self.agent._last_obs
        rollout = self._tap.take(buffer, self._next_obs, checked.team_size(self.method))
        if not self.method.causal:
            self._waiting.add(rollout, self._assembler.add(rollout.pieces, rollout.envs), buffer)
            return
        rollout = replace(rollout, pieces=checked.encoded(self.method, rollout.pieces))
        if (finished := self._assembler.add(rollout.pieces, rollout.envs)) is not None:
            self._fit(finished)
        change = self._change(rollout.pieces, self._causal_credit(rollout), rollout.reward_units)
        estimate_with_credit(buffer, rollout.grid(change, buffer.n_envs), self.method, estimate)

    def _causal_credit(self, rollout: Rollout) -> np.ndarray:
        envs = rollout.envs.tolist()
        carries = [self._carries.pop(env, None) for env in envs]  # each env's first piece only
        credit, carries = self.method.continue_credit(rollout.pieces, carries)
        self._carries = {envs[b]: carries[b] for b in np.flatnonzero(~rollout.pieces.finished)}
        return credit

    def _train_if_ready(self) -> None:
        if self.method.is_ready or self._learn_call != self.agent.start_time:
            type(self.agent).train(self.agent)

    def _train_on_whole_episodes(self) -> None:
        agent = self.agent
        if not self._waiting.is_ready:
            return
        episodes, rows = self._waiting.take()
        episodes = checked.encoded(self.method, episodes)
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
        agent.rollout_buffer = episode_buffer(
            agent, episodes, rows, change, self.method, window_of(self.layers)
        )
        try:
            self._train_if_ready()
        finally:
            agent.rollout_buffer = collector

    def _fit(self, episodes: Episodes) -> None:
        for name, value in checked.fitted(self.method, episodes).items():
            self.agent.logger.record(name, value)

    def _change(self, episodes: Episodes, credit: np.ndarray, units: np.ndarray) -> np.ndarray:
        """What to add to the learner's rewards so that they become `credit`."""
        moved = checked.reward_moved(self.method, episodes, credit)
        self._has_scored, self._has_moved = True, self._has_moved or moved > 0
        self.agent.logger.record_mean("credit/reward_moved", moved)
        seen = partial(as_learner_sees, units=units, normalizer=self.agent.get_vec_normalize_env())
        return seen(credit) - seen(episodes.rewards)
