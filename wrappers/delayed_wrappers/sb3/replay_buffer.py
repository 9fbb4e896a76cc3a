"""The buffer that an off-policy learner adds to and samples from, whatever methods it has."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from delayed_plugins import Episodes, map_observations
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.replay.files import unpacked
from delayed_wrappers.replay.relabelling import Relabeller
from delayed_wrappers.replay.ring import Ring
from delayed_wrappers.replay.sampling import Reader, Sampler
from delayed_wrappers.replay.spans import Spans
from delayed_wrappers.replay.windows import discounted_sums, windows
from delayed_wrappers.sb3.discounts import DiscountWatch
from delayed_wrappers.sb3.replay_storage import ACTIONS, NEXT_OBS, OBS, REWARDS
from delayed_wrappers.sb3.ring_buffer import RingBuffer
from delayed_wrappers.sb3.tap import in_space, reward_unit
from delayed_wrappers.sb3.weighting import LossTap


class SharedReplayBuffer(RingBuffer):
    """The steps are the agent's, and its wrappers take turns to `use` them.

    With no priorities it makes SB3's own random draws, so a window of 1 trains as SB3 does.
    """

    def __init__(self, agent: Any, original: Any) -> None:
        super().__init__(original)
        self._agent = agent
        self.own_window = max(getattr(agent, "n_steps", 1), getattr(original, "n_steps", 1))
        self.stored_at = 0
        """The agent's `num_timesteps` as of the newest step."""
        self.learn_call: int | None = None
        """The `start_time` of the last `learn` that had methods."""
        self._is_training = False
        self._kept: tuple[tuple[Any, ...], Sampler] | None = None
        self._discounts = DiscountWatch()
        self._tapped: tuple[np.ndarray, LossTap] | None = None
        self.use()

    def use(
        self,
        window: int | None = None,
        readers: Sequence[Reader] = (),
        relabeller: Relabeller | None = None,
    ) -> None:
        """Sample by these methods from now on."""
        self.methods = window, readers, relabeller
        self.window, self.relabeller = window or self.own_window, relabeller
        if not (readers or relabeller):
            self.sampler = Sampler(self.ring, REWARDS, (), None)
            return
        if relabeller:
            relabeller.open(self.ring, REWARDS, self, self._update_gate)
        # Its tree takes linear time to build, and holds until other methods have had a turn.
        users = self.ring, relabeller, *readers
        if self._kept is None or self._kept[0] != users:
            gate = relabeller.gate if relabeller else None
            seed = self._agent.seed
            if seed is None and (readers or gate is not None):
                seed = np.random.randint(2**31)  # so that `set_random_seed` reaches these draws too
            self._kept = users, Sampler(self.ring, REWARDS, readers, seed, gate)
        self.sampler = self._kept[1]

    def replace(self, ring: Ring) -> None:
        self.ring, self.stored_at, self._kept = ring, -1, None
        self.use(*self.methods)

    def reset(self) -> None:
        self.replace(self.ring.emptied())

    def add(self, *step: Any, **named_parts: Any) -> None:
        if self.relabeller:
            self.relabeller.before_add()
        super().add(*step, **named_parts)
        self.stored_at = self._agent.num_timesteps

    def can_sample(self) -> bool:
        if self.relabeller:
            self.relabeller.before_draw()
            if not self.sampler.can_draw():
                self.relabeller.take_finished()
        return self.sampler.can_draw()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        self._finish_batch()
        if not self.can_sample():
            raise ValueError(
                "The replay has no step to sample yet."
                + " Its credit method scores finished episodes only." * bool(len(self.ring))
            )
        if self.sampler.is_uniform:
            times = np.random.randint(0, self.size(), size=batch_size)
            envs = np.random.randint(0, self.n_envs, size=batch_size)
            rows, weights = times * self.n_envs + envs, None
        else:
            rows, weights = self.sampler.draw(batch_size, self._progress())
        samples = self.samples_at(rows, env)
        if self._is_training and self.window > 1 and not self._discounts.are_used:
            samples = samples._replace(discounts=self._discounts.watch(samples.discounts))
        if not (self._is_training and self.sampler.needs_errors):
            return samples
        tap = LossTap(None if weights is None else self._tensor(weights))
        self._tapped = rows, tap
        return samples._replace(rewards=tap.mark(samples.rewards))

    def _finish_batch(self) -> None:
        """Hand the last batch's TD errors to the methods."""
        tapped, self._tapped = self._tapped, None
        if tapped:
            self.sampler.report(tapped[0], tapped[1].errors(), self._progress())

    def train(self, update: Callable[[], None]) -> None:
        """Run the learner's `update`, in which batches are watched on their way into its loss."""
        self._is_training = True
        try:
            update()
            self._finish_batch()
            self._discounts.check()
        finally:
            self._is_training, self._tapped = False, None

    def samples_at(self, rows: np.ndarray, env: VecNormalize | None = None) -> Any:
        """The windows that begin at `rows`, where row = position x n_envs + environment."""
        ring, gamma = self.ring, float(self._agent.gamma)
        lasts, lengths, discounts = windows(rows, ring.continues, ring.n_envs, self.window, gamma)
        if self.relabeller:
            self.relabeller.cover(lasts)
        paid = self.relabeller.credit if self.relabeller else ring.columns[REWARDS]
        limit = float(env.clip_reward) if env is not None and env.norm_reward else math.inf
        rewards = discounted_sums(
            paid[:, None], rows, lengths, ring.n_envs, gamma, reward_unit(env), limit
        )
        before = _normalized(self._take(OBS, rows), env)
        after = _normalized(self._take(NEXT_OBS, lasts), env)
        kind: Any = DictReplayBufferSamples if isinstance(before, dict) else ReplayBufferSamples
        return kind(
            map_observations(self._tensor, before),
            self._tensor(ring.take(ACTIONS, rows)),
            map_observations(self._tensor, after),
            self._tensor(ring.terminated.take(lasts).astype(np.float32)[:, None]),
            self._tensor(rewards),
            self._tensor(discounts[:, None]) if self.window > 1 else None,
        )

    def relabel(self) -> None:
        """Renew all the cached credit now."""
        if self.relabeller is None:
            raise ValueError("This agent has no credit method.")
        self.relabeller.relabel()

    def episodes(self, spans: Spans) -> Episodes:
        ring, rows, lasts, space = self.ring, spans.rows, spans.last_rows, self.action_space
        actions = ring.take(ACTIONS, rows).reshape(len(rows), *(space.shape or ()))
        if isinstance(space, spaces.Box):
            actions = self._agent.policy.unscale_action(actions)
        observations, last_observations = (
            _normalized(
                in_space(stored, self.observation_space), self._agent.get_vec_normalize_env()
            )
            for stored in (self._take(OBS, rows), self._take(NEXT_OBS, lasts))
        )
        endings = ring.terminated[lasts], ring.truncated[lasts]
        rewards = ring.take(REWARDS, rows)
        return Episodes(observations, actions, rewards, spans.lengths, last_observations, *endings)

    def log(self, figures: Mapping[str, float]) -> None:
        if hasattr(self._agent, "_logger"):  # which SB3 makes at the first `learn`
            for name, value in figures.items():
                self._agent.logger.record(name, value)

    def state(self) -> Arrays:
        credit = self.relabeller.state() if self.relabeller else {}
        return nest(ring=self.ring.state(), sampler=self.sampler.state(), credit=credit)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        ring, rest = unpacked(state, self.ring)
        self.replace(ring)
        self.sampler.restore(part_of(rest, "sampler"))
        if self.relabeller:
            self.relabeller.restore(part_of(rest, "credit"))

    @property
    def credit(self) -> np.ndarray:
        """The cached credit. A step that is not scored yet shows its reward."""
        cache = self.relabeller.state()["credit"] if self.relabeller else self.ring.columns[REWARDS]
        return self._frozen(cache.copy())

    @property
    def priorities(self) -> np.ndarray:
        """What each step's chance of being drawn is in proportion to."""
        self.can_sample()
        return self._frozen(self.sampler.priorities(self._rows()) * (self._rows() < len(self.ring)))

    def _update_gate(self, rows: np.ndarray) -> None:
        self.sampler.update(rows)

    def _progress(self) -> float:
        return min(1.0, 1 - self._agent._current_progress_remaining)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)


def _normalized(observations: Any, env: VecNormalize | None) -> Any:
    # `normalize_obs` would copy them even if it changes nothing.
    return env.normalize_obs(observations) if env and env.norm_obs else observations
