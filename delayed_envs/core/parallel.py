"""A team's task as a PettingZoo `ParallelEnv`."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

from delayed_envs.core.single import TeamEnv


class TaskParallelEnv(ParallelEnv):
    """The joint view, split by agent. Each agent is handed the team's reward."""

    def __init__(self, joint: TeamEnv, name: str) -> None:
        self.joint, task = joint, joint.task
        self.possible_agents, self.agents = list(task.agents), list[str]()
        self.metadata = joint.metadata | {"name": name, "is_parallelizable": True}
        self.render_mode, self.max_cycles = joint.render_mode, task.max_steps
        self.state_space = task.state_space
        # A copy each, so that seeding one agent's space leaves the others' alone.
        self.observation_spaces = {a: copy.copy(task.agent_observation_space) for a in task.agents}
        self.action_spaces = {a: copy.deepcopy(task.agent_action_space) for a in task.agents}

    def observation_space(self, agent: str) -> gym.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observations, _ = self.joint.reset(seed=seed, options=options)
        self.agents = agents = self.possible_agents[:]
        return dict(zip(agents, observations, strict=True)), {agent: {} for agent in agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.agents
        try:
            chosen = [actions[agent] for agent in agents]
        except KeyError as error:
            raise ValueError(f"Every agent needs an action, and {error} has none.") from None
        except (TypeError, IndexError):
            raise TypeError(f"Give a dict of actions by agent, not {actions!r}.") from None
        observations, reward, ended, _, info = self.joint.step(chosen)
        if ended:
            self.agents = []
        return (
            dict(zip(agents, observations, strict=True)),
            dict.fromkeys(agents, reward),
            dict.fromkeys(agents, ended),
            dict.fromkeys(agents, False),
            {agent: info.copy() for agent in agents},
        )

    def state(self) -> np.ndarray:
        return self.joint.state()

    def render(self) -> Any:
        return self.joint.render()

    def close(self) -> None:
        self.joint.close()
