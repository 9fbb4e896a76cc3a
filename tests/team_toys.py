"""Toy teams whose right answers can be worked out by hand."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from delayed_plugins import CreditMethod, Episodes


class Crew(ParallelEnv):
    """Agent i sees (i, t, its last action), and pays everyone i + 1 at the end if it chose 1 first.

    Episodes take `lengths` in turn, starting at the seed's place.
    """

    def __init__(self, n_agents=3, lengths=(4,), truncated=False, continuous=False):
        self.metadata, self.render_mode = {"name": "crew"}, None
        self.possible_agents = [f"hand_{index}" for index in range(n_agents)]
        self.lengths, self.truncated, self.episode = lengths, truncated, 0
        self.seen = spaces.Box(0, 100, (3,), np.float32)
        self.choices = spaces.Box(0, 1, (1,), np.float32) if continuous else spaces.Discrete(2)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        self.episode = self.episode + 1 if seed is None else seed
        self.agents, self.time = self.possible_agents[:], 0
        return self.observe([0] * len(self.agents)), {agent: {} for agent in self.agents}

    def step(self, actions):
        chosen, agents = [np.ravel(actions[agent])[0] for agent in self.agents], self.agents
        if self.time == 0:
            self.owed = float(np.dot(chosen, np.arange(len(chosen)) + 1))
        self.time += 1
        ended = self.time == self.lengths[self.episode % len(self.lengths)]
        self.agents = [] if ended else agents
        columns = self.owed * ended, ended and not self.truncated, ended and self.truncated, {}
        return self.observe(chosen), *(dict.fromkeys(agents, value) for value in columns)

    def observe(self, chosen):
        return {
            agent: np.array([index, self.time, chosen[index]], np.float32)
            for index, agent in enumerate(self.possible_agents)
        }


def solo():
    return Crew(n_agents=1)


@dataclass(eq=False)
class Signature(CreditMethod):
    """Pays agent i 100 i + t + 10 x the next agent's action: wrong unless teammates line up."""

    warmup: int = 0

    causal = True
    for_teams = True

    def __post_init__(self):
        self.seen = []

    @property
    def is_ready(self):
        return len(self.seen) >= self.warmup

    def fit(self, episodes):
        self.seen += [episodes[index] for index in range(len(episodes))]
        return {}

    def credit(self, episodes):
        who, time, _ = np.moveaxis(episodes.observations, -1, 0)
        return 100 * who + time + 10 * np.roll(episodes.actions.reshape(who.shape), -1, 1)


@dataclass(eq=False)
class HindsightSignature(Signature):
    causal = False


def game(payoff, n_agents, count, seed, lengths=(1, 1)):
    """Episodes in which each agent flips a coin at every step, and sees nothing.

    `payoff` takes one episode's (steps, agents) coins.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(lengths[0], lengths[1] + 1, count)
    coins, ends = rng.integers(2, size=(lengths.sum(), n_agents)), np.cumsum(lengths)
    rewards = np.zeros(len(coins))
    rewards[ends - 1] = [payoff(own) for own in np.split(coins, ends[:-1])]
    blank, over = np.zeros((len(coins), n_agents, 1), np.float32), np.ones(count, bool)
    return Episodes(blank, coins, rewards, lengths, blank[:count], over, ~over)


class Relay(ParallelEnv):
    """One agent runs steps 1 and 2, earning 1 a step. The other joins at 2, earning 10, until 4.

    Their spaces differ in kind.
    """

    def __init__(self):
        self.metadata, self.render_mode = {"name": "relay"}, None
        self.possible_agents = ["first", "second"]
        self.seen = {"first": spaces.Discrete(5), "second": spaces.Box(0, 4, (2,), np.float32)}
        self.choices = {"first": spaces.Discrete(2), "second": spaces.Discrete(4)}

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.choices[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["first"], 0
        return {"first": 0}, {"first": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action in self.choices[agent] for agent, action in actions.items())
        self.time += 1
        present = self.agents + ["second"] * (self.time == 2)
        self.agents = [["first"], ["second"], ["second"], []][self.time - 1]
        columns = (
            {"first": self.time, "second": np.full(2, self.time, np.float32)},
            {"first": 1, "second": 10},
            {"first": self.time == 2, "second": False},
            {"first": False, "second": self.time == 4},
            {"first": {}, "second": {}},
        )
        return tuple({agent: column[agent] for agent in present} for column in columns)


class Game(ParallelEnv):
    """A team moves through numbered states, which all see one-hot.

    `rule(state, actions)` gives the next state, or None at the end, and the team's reward.
    With `limit`, an episode is cut short after that many steps.
    """

    def __init__(self, rule, n_agents=2, n_states=1, choices=None, limit=None):
        self.metadata, self.render_mode = {"name": "game"}, None
        self.possible_agents = [f"player_{index}" for index in range(n_agents)]
        self.rule, self.limit, self.choices = rule, limit, choices or spaces.Discrete(2)
        self.seen = spaces.Box(0, 1, (n_states,), np.float32)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        self.agents, self.place, self.time = self.possible_agents[:], 0, 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents = self.agents
        assert all(actions[agent] in self.choices for agent in agents)
        place, reward = self.rule(self.place, [actions[agent] for agent in agents])
        self.place, self.time = place or 0, self.time + 1
        ended, cut = place is None, place is not None and self.time == self.limit
        self.agents = [] if ended or cut else agents
        return self.observe(), *(dict.fromkeys(agents, v) for v in (float(reward), ended, cut, {}))

    def observe(self):
        return dict.fromkeys(
            self.possible_agents, np.eye(len(self.seen.low), dtype="f")[self.place]
        )


def two_step_rule(state, actions):
    """Rashid et al.'s: the first agent picks a sure 7, or a game with 8 for agreeing on 1."""
    if state == 0:
        return 1 + actions[0], 0
    return None, 7 if state == 1 else [[0, 1], [1, 8]][actions[0]][actions[1]]


class Secret(Game):
    """Pays a coin that only `state()` shows, at every step, and is cut short after two."""

    state_space = spaces.Dict(coin=spaces.Discrete(2))

    def __init__(self):
        super().__init__(lambda state, actions: (0, self.coin), limit=2)
        self.coin = 0

    def reset(self, seed=None, options=None):
        self.coin = 1 - self.coin
        return super().reset(seed, options)

    def state(self):
        return {"coin": self.coin}


class Whispered(Game):
    """Only `info` says that choice 2, which is never allowed, is not. It has a state of its own."""

    state_space = spaces.Discrete(3)

    def __init__(self, render_mode=None):
        super().__init__(self.pay, choices=spaces.Discrete(3))

    def pay(self, state, actions):
        assert 2 not in actions, "a forbidden action was taken"
        return None if self.time else 0, sum(actions)

    def reset(self, seed=None, options=None):
        return super().reset()[0], self.infos()

    def step(self, actions):
        return *super().step(actions)[:4], self.infos()

    def infos(self):
        return {agent: {"action_mask": np.int8([1, 1, 0])} for agent in self.possible_agents}

    def state(self):
        return self.time


class Turnstile(Game):
    """Choice 2 would pay best, and is never allowed. Nor is choice t mod 2, at time t."""

    def __init__(self):
        super().__init__(self.pay, choices=spaces.Discrete(4), limit=3)
        self.seen = spaces.Dict(observation=self.seen, action_mask=spaces.MultiBinary(4))

    def pay(self, state, actions):
        assert self.mask()[actions].all(), "a forbidden action was taken"
        return 0, sum(action == 3 for action in actions)

    def mask(self):
        return np.array([self.time % 2, 1 - self.time % 2, 0, 1], np.int8)

    def observe(self):
        seen = {"observation": np.ones(1, "f"), "action_mask": self.mask()}
        return dict.fromkeys(self.possible_agents, seen)
