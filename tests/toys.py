"""Toy tasks and methods whose right answers can be worked out by hand."""

import os
import subprocess
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from delayed_plugins import CreditMethod, Episodes


class Scripted(gym.Env):
    """Pays fixed rewards whatever the action. Several scripts take turns; the observation is t."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, *scripts, terminated=True, truncated=False):
        self.scripts, self.ending, self.episode = scripts, (terminated, truncated), -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episode = 0, self.episode + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        script = self.scripts[self.episode % len(self.scripts)]
        self.time += 1
        ending = self.ending if self.time == len(script) else (False, False)
        return np.array([self.time], np.float32), script[self.time - 1], *ending, {}

    def action_masks(self):
        return np.ones(2, bool)


class Levers(gym.Env):
    """`payoff` is paid late if action 1 was taken at every lever, and nothing shows that it was.

    The observation is which lever the agent stands at, whether this step pays, and one
    irrelevant bit. `tail` steps follow the payoff, and `noise` is paid on every other step.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, levers=(2,), lengths=(10, 10), payoff=1.0, tail=0, noise=0.0):
        self.levers, self.lengths, self.payoff = levers, lengths, payoff
        self.tail, self.noise = tail, noise
        self.observation_space = spaces.Box(0, 1, (len(levers) + 2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.pulled = 0, 0
        self.length = self.np_random.integers(self.lengths[0], self.lengths[1] + 1)
        return self.observe(), {}

    def step(self, action):
        self.pulled += self.time in self.levers and action == 1
        won = self.pulled == len(self.levers)
        reward = self.payoff * won if self.pays() else self.noise * self.np_random.normal()
        self.time += 1
        ended = bool(self.time == self.length)
        return self.observe(), float(reward), ended, False, {"is_success": bool(won)}

    def pays(self):
        return self.time == self.length - 1 - self.tail

    def observe(self):
        at_lever = [self.time == lever for lever in self.levers]
        return np.array([*at_lever, self.pays(), self.np_random.integers(2)], np.float32)

    def action_masks(self):
        return np.ones(2, bool)


class AnySpaces(gym.Env):
    """Random observations, and episodes of 3 to 8 steps that end either way."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.left = self.np_random.integers(3, 9)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        ended, cut = bool(self.left == 0), bool(self.np_random.integers(2))
        reward = self.np_random.normal() if ended else 0.0
        return self.observation_space.sample(), reward, ended and not cut, ended and cut, {}

    def action_masks(self):
        return np.ones(spaces.flatdim(self.action_space), bool)


@dataclass(eq=False)
class Bonus(CreditMethod):
    """Adds `amount` at one step, and notes the episodes that it is fitted on."""

    amount: float = 1.0
    step: int = 0

    causal = True

    def __post_init__(self):
        self.seen = []

    def fit(self, episodes):
        self.seen += [episodes[index] for index in range(len(episodes))]
        return {"loss": 0.5}

    def credit(self, episodes):
        return episodes.rewards + self.amount * (episodes.time == self.step)


@dataclass(eq=False)
class HindsightBonus(Bonus):
    causal = False


def random_episodes(env, count, seed):
    """`count` episodes of a uniformly random policy."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    batch = []
    for _ in range(count):
        observations, actions, rewards = [env.reset()[0]], [], []
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(env.action_space.sample())
            obs, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(obs)
            rewards.append(reward)
        parts = observations[:-1], actions, rewards, [len(rewards)], observations[-1:]
        batch.append(Episodes(*map(np.array, (*parts, [terminated], [truncated]))))
    return Episodes.concatenate(batch)


def collector(env, **options):
    """A DQN that takes exactly the steps it is asked for, and by default never trains."""
    from stable_baselines3 import DQN  # most users of this module need no torch

    defaults = {"gamma": 0.5, "train_freq": 1, "learning_starts": 10**6, "buffer_size": 1000}
    return DQN("MlpPolicy", env, **defaults | options)


def stored(agent, name):
    """One field of every stored step's sample, oldest first."""
    buffer = agent.replay_buffer
    return getattr(buffer.samples_at(buffer.ring.rows_since(0)), name).ravel().tolist()


def run_python(code, *arguments, **environment):
    """The output of `code` in a fresh interpreter. A variable set to None is removed."""
    variables = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
