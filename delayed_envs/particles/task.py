"""`EpisodicSpread-v0` and `EpisodicTag-v0`: their options, spaces and reports."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from delayed_envs.core.team import MAX_STEPS, TeamTask
from delayed_envs.particles import kernel
from delayed_envs.particles.prey import read_policy
from delayed_plugins import check_range

MAX_BODIES = 1000  # of each kind
# Radius, force, top speed, and the half-width of the square in which each starts.
AGENT, LANDMARK = (0.15, 5.0, math.inf, 1.0), (0.05, 0.0, 0.0, 1.0)
PREDATOR, PREY, OBSTACLE = (0.075, 3.0, 1.0, 1.0), (0.05, 4.0, 1.3, 1.0), (0.2, 0.0, 0.0, 0.9)


class Particles(TeamTask):
    """What both tasks share: mpe2's world, actions and layout of observations."""

    state_arrays = ("states", "motion", "prey_actions")
    action_names = ("stay", "left", "right", "down", "up")
    keys: ClassVar[Mapping[str, int]] = {"space": 0, "left": 1, "right": 2, "down": 3, "up": 4}
    agent_name: ClassVar[str]
    contact_name: ClassVar[str]

    def __init__(
        self, num_envs: int, rules: np.ndarray, bodies: list[tuple], continuous_actions: bool
    ) -> None:
        n_agents, n_prey, self.max_steps = rules[["n_agents", "n_prey", "max_steps"]].item()
        size = 2 * (1 + len(bodies) + (n_prey or n_agents - 1)) + int(rules["clock"].item())
        strengths = spaces.Box(0, 1, (kernel.ACTIONS,), np.float32)
        super().__init__(
            num_envs,
            [f"{self.agent_name}_{index}" for index in range(n_agents)],
            spaces.Box(-np.inf, np.inf, (size,), np.float32),
            strengths if continuous_actions else spaces.Discrete(kernel.ACTIONS),
        )
        self.rules, self.bodies = rules, np.array(bodies, kernel.BODY)
        self.dense, self.policy = bool(rules["dense"].item()), read_policy("random")
        self.states = np.zeros(num_envs, kernel.STATE)
        self.motion = np.zeros((num_envs, len(bodies), 4))
        self.prey_actions = np.zeros((num_envs, n_prey), np.int8)

    def reset(self, which: np.ndarray) -> None:
        kernel.reset(self.bodies, self.states, self.motion, self.streams, self.ended, which)

    def step(self, actions: np.ndarray) -> int:
        endings = kernel.step(
            self.rules,
            self.bodies,
            self.policy,
            self.states,
            self.motion,
            self.prey_actions,
            self.streams,
            actions if actions.ndim == 3 else actions[..., None],
            self.rewards,
            self.ended,
        )
        if endings >= 0:
            return endings
        if actions.ndim == 3:
            raise ValueError("An action is NaN or infinite.")
        raise self._out_of_range(actions, kernel.ACTIONS - 1)

    def observe(self) -> np.ndarray:
        out = self._blank_observations()
        kernel.observe(self.rules, self.states, self.motion, out)
        return out

    def summary(self) -> dict[str, np.ndarray]:
        return {self.contact_name: self.states["contacts"]}

    def score(self, index: int) -> float:
        return self.states["score"].item(index)

    def draw(self, index: int) -> np.ndarray:
        from delayed_envs.particles.drawing import draw  # pygame is slow to import

        state, world = self.states[index], self.motion[index]
        return draw(self.rules[0], self.bodies, state, world, self.contact_name)


class EpisodicSpread(Particles):
    """Cover every landmark without colliding: mpe2's `simple_spread_v4`, paid at the end.

    ## Action Space
    For each agent: stay, left, right, down or up; or a strength in [0, 1] for each of these.

    ## Observation Space
    mpe2's 6 x `n_agents` numbers an agent.

    ## Rewards
    A step earns the mean of mpe2's rewards. The last step pays the sum.

    ## Episode End
    Terminates after `max_steps`.

    ## Arguments
    - `n_agents`: also the number of landmarks.
    - `local_ratio`: the weight of collisions against distances, as in mpe2.
    - `dense`: pay each reward at its own step.
    - `clock`: append the time, from -1 to 1, to each agent's observation.
    - `continuous_actions`, `max_steps`.

    >>> import gymnasium as gym
    >>> gym.make("delayed_envs:EpisodicSpread-v0", n_agents=6).reset()[0].shape
    (6, 36)
    """

    agent_name, contact_name = "agent", "collisions"

    def __init__(
        self,
        num_envs: int,
        n_agents: int = 3,
        continuous_actions: bool = False,
        max_steps: int = 25,
        local_ratio: float = 0.5,
        dense: bool = False,
        clock: bool = False,
    ) -> None:
        check_range("local_ratio", local_ratio, 0, 1)
        rules = _rules(n_agents, 0, max_steps, dense, clock, local_ratio)
        bodies = [AGENT] * n_agents + [LANDMARK] * n_agents
        super().__init__(num_envs, rules, bodies, continuous_actions)


class EpisodicTag(Particles):
    """Predators catch faster prey: mpe2's `simple_tag_v4`, with the prey's policy built in.

    Actions and the episode's end are as in `EpisodicSpread`.

    ## Observation Space
    What mpe2 shows an adversary.

    ## Rewards
    A step earns 10 for each predator and prey that touch, less 0.1 x each predator's distance to
    its nearest prey (Chen et al., 2024). The last step pays the sum.

    ## Arguments
    - `n_agents`: the predators.
    - `n_prey`, `n_obstacles`: by default 1 and 2 for 3 predators, 2 and 3 for 6, 5 and 5 for 15.
    - `prey`: `"trained"`, `"random"`, or a file from `delayed-envs train-prey`.
    - `continuous_actions`, `max_steps`, `dense`, `clock`.

    >>> import gymnasium as gym
    >>> gym.make("delayed_envs:EpisodicTag-v0").reset()[0].shape
    (3, 16)
    """

    agent_name, contact_name = "adversary", "catches"

    def __init__(
        self,
        num_envs: int,
        n_agents: int = 3,
        continuous_actions: bool = False,
        max_steps: int = 25,
        n_prey: int | None = None,
        n_obstacles: int | None = None,
        prey: str | os.PathLike[str] = "trained",
        dense: bool = False,
        clock: bool = False,
    ) -> None:
        n_prey = max(1, n_agents // 3) if n_prey is None else n_prey
        n_obstacles = 2 + n_agents // 4 if n_obstacles is None else n_obstacles
        check_range("n_agents", n_agents, 1, MAX_BODIES)
        check_range("n_prey", n_prey, 1, MAX_BODIES)
        check_range("n_obstacles", n_obstacles, 0, MAX_BODIES)
        bodies = [PREDATOR] * n_agents + [PREY] * n_prey + [OBSTACLE] * n_obstacles
        rules = _rules(n_agents, n_prey, max_steps, dense, clock)
        super().__init__(num_envs, rules, bodies, continuous_actions)
        self.policy = read_policy(prey)
        if prey not in ("trained", "random"):
            self.portable_options = {"prey": str(Path(prey).resolve())}

    def summary(self) -> dict[str, np.ndarray]:
        return super().summary() | {"prey_return": self.states["prey_score"] / self.rules["n_prey"]}


def _rules(
    n_agents: int, n_prey: int, max_steps: int, dense: bool, clock: bool, local_ratio: float = 0
) -> np.ndarray:
    check_range("n_agents", n_agents, 1, MAX_BODIES)
    check_range("max_steps", max_steps, 1, MAX_STEPS)
    return np.array([(local_ratio, n_agents, n_prey, max_steps, dense, clock)], kernel.RULES)
