"""Holds back the reward of any Gymnasium or PettingZoo environment."""

import numbers
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from delayed_envs.core.cuts import CutWatch

CLOCK_KEY = "elapsed"
# With no known time limit the clock is t / (t + this): bounded, yet different at every step.
HALF_CLOCK_STEPS = 100


class DelayReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays the sum of the rewards when the episode ends, or every `every` steps.

    A time limit pays out and becomes `terminated`, so that no learner bootstraps past the
    payout. The observation therefore gains a clock in [0, 1]: appended to a vector, the key
    `"elapsed"` in a Dict, and otherwise beside `"observation"` in a new Dict.
    `info["dense_reward"]` is what the step earned, for scoring only.

    >>> env = DelayReward(gym.make("CartPole-v1"), every=2)
    >>> obs, info = env.reset(seed=0)
    >>> obs.shape, [env.step(0)[1] for _ in range(4)]
    ((5,), [0.0, 2.0, 0.0, 2.0])
    """

    def __init__(self, env: gym.Env, every: int | None = None) -> None:
        if isinstance(env, VectorEnv):
            raise TypeError("DelayReward takes one environment: use VectorDelayReward for a batch.")
        if isinstance(env, ParallelEnv | AECEnv):
            raise TypeError("DelayReward is for Gymnasium: use ParallelDelayReward for PettingZoo.")
        gym.utils.RecordConstructorArgs.__init__(self, every=every)
        super().__init__(env)
        self._ledger = _Ledger((), every)
        self._clock = _Clock(env.observation_space, _time_limit(env))
        self.observation_space = self._clock.space
        self._cuts = CutWatch(
            "Put DelayReward outside the time limit: DelayReward(TimeLimit(env, steps))."
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._cuts.on_reset(int(self._ledger.steps) if self._ledger.owed else 0)
        obs, info = self.env.reset(seed=seed, options=options)
        self._ledger.clear(True)
        return self._clock.add(obs, self._ledger.steps), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        ended = bool(terminated or truncated)
        paid = float(self._ledger.record(float(reward), ended))
        info = info | {"dense_reward": float(reward)}
        return self._clock.add(obs, self._ledger.steps), paid, ended, False, info


class VectorDelayReward(VectorWrapper):
    """`DelayReward` for a Gymnasium vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv, every: int | None = None) -> None:
        super().__init__(env)
        self._ledger = _Ledger((env.num_envs,), every)
        self._clock = _Clock(env.single_observation_space, _time_limit(env))
        self.single_observation_space = self._clock.space
        self.observation_space = batch_space(self._clock.space, env.num_envs)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._restarting = np.zeros(env.num_envs, bool)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        which = (options or {}).get("reset_mask", True)  # read first: Gymnasium's envs pop it
        obs, info = self.env.reset(seed=seed, options=options)
        self._ledger.clear(which)
        self._restarting[which] = False
        return self._clock.add(obs, self._ledger.steps), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        ended = terminated | truncated
        paid = self._ledger.record(rewards, ended)
        self._ledger.clear(self._restarting)  # their step was a reset, not a move
        is_final = ended & (self._mode is AutoresetMode.SAME_STEP)
        is_plain = ~(self._restarting | is_final)
        info = info | {"dense_reward": np.where(is_plain, rewards, 0.0), "_dense_reward": is_plain}
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarting = ended.copy()
        elif self._mode is AutoresetMode.SAME_STEP:
            for index in np.flatnonzero(ended):
                final_obs = info["final_obs"][index]
                info["final_obs"][index] = self._clock.add(final_obs, self._ledger.steps[index])
            if ended.any():
                earned = {"dense_reward": np.where(ended, rewards, 0.0), "_dense_reward": ended}
                info["final_info"] = info.get("final_info", {}) | earned
            self._ledger.clear(ended)
        return self._clock.add(obs, self._ledger.steps), paid, ended, np.zeros_like(ended), info


class ParallelDelayReward(BaseParallelWrapper):
    """`DelayReward` for a PettingZoo parallel environment.

    Each agent is paid its own sum at its own end, since one that has left can be paid nothing.
    Its clock starts when it joins.
    """

    def __init__(self, env: ParallelEnv, every: int | None = None) -> None:
        if not isinstance(env, ParallelEnv):
            raise TypeError(f"Expected a PettingZoo parallel_env(), got {type(env).__name__}.")
        super().__init__(env)
        limit, agents = getattr(env.unwrapped, "max_cycles", None), env.possible_agents
        self._ledgers = {agent: _Ledger((), every) for agent in agents}
        self._clocks = {agent: _Clock(env.observation_space(agent), limit) for agent in agents}
        self.observation_spaces = {agent: clock.space for agent, clock in self._clocks.items()}

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.observation_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observations, infos = self.env.reset(seed=seed, options=options)
        for ledger in self._ledgers.values():
            ledger.clear(True)
        return self._with_clocks(observations), infos

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        ended = {agent: bool(terminated[agent] or truncated[agent]) for agent in terminated}
        paid, infos = {}, dict(infos)
        for agent, reward in rewards.items():
            paid[agent] = float(self._ledgers[agent].record(float(reward), ended[agent]))
            infos[agent] = infos.get(agent, {}) | {"dense_reward": float(reward)}
        return self._with_clocks(observations), paid, ended, dict.fromkeys(ended, False), infos

    def _with_clocks(self, observations: dict) -> dict:
        return observations | {
            agent: self._clocks[agent].add(observations[agent], self._ledgers[agent].steps)
            for agent in self._clocks.keys() & observations.keys()
        }


class _Ledger:
    """The steps taken and the reward owed, for one environment (shape ()) or a batch."""

    def __init__(self, shape: tuple[int, ...], every: int | None) -> None:
        if every is not None and not (isinstance(every, numbers.Integral) and every >= 1):
            raise ValueError(f"every must be a whole number from 1, or None, got {every!r}.")
        self.every = every
        self.steps = np.zeros(shape, int)
        self.owed = np.zeros(shape)

    def record(self, rewards: Any, ended: Any) -> np.ndarray:
        """Count one step, and return what is due."""
        self.steps += 1
        self.owed += rewards
        due = ended if self.every is None else ended | (self.steps % self.every == 0)
        paid = np.where(due, self.owed, 0.0)
        self.owed[due] = 0.0
        return paid

    def clear(self, which: Any) -> None:
        self.steps[which] = 0
        self.owed[which] = 0.0


class _Clock:
    """Adds the elapsed time to single or batched observations of `inner`."""

    def __init__(self, inner: spaces.Space, limit: int | None) -> None:
        self.limit = limit
        self.inner = inner
        dial = spaces.Box(0, 1, (1,), np.float32)
        self.space: spaces.Space
        if isinstance(inner, spaces.Box) and len(inner.shape) == 1:
            dtype: Any = np.result_type(inner.dtype, np.float32)
            low, high = np.append(inner.low, 0), np.append(inner.high, 1)
            self.space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        elif isinstance(inner, spaces.Dict):
            if CLOCK_KEY in inner.spaces:
                raise ValueError(f"The observation already has the clock's key, {CLOCK_KEY!r}.")
            self.space = spaces.Dict({**inner.spaces, CLOCK_KEY: dial})
        else:
            self.space = spaces.Dict({"observation": inner, CLOCK_KEY: dial})

    def add(self, obs: Any, steps: np.ndarray) -> Any:
        share = steps / (self.limit or steps + HALF_CLOCK_STEPS)
        clock = np.minimum(share, 1).astype(np.float32)[..., None]
        if isinstance(self.space, spaces.Box):
            return np.concatenate([obs, clock], axis=-1, dtype=self.space.dtype)
        parts = obs if isinstance(self.inner, spaces.Dict) else {"observation": obs}
        return {**parts, CLOCK_KEY: clock}


def _time_limit(env: gym.Env | VectorEnv) -> int | None:
    """The registered limit, or the `max_steps` of our tasks and MiniGrid's."""
    spec = env.spec
    registered = spec and (spec.kwargs.get("max_episode_steps") or spec.max_episode_steps)
    return registered or getattr(env.unwrapped, "max_steps", None)
