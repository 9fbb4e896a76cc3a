"""One agent's slots of a per-agent `VecEnv`, as the environment of that agent's own learner."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from delayed_plugins import map_observations
from delayed_wrappers.sb3.per_agent import team_of
from delayed_wrappers.teams.lockstep import meet
from delayed_wrappers.teams.padding import Padding

LAST = "terminal_observation"


def agent_views(envs: VecEnv) -> list["AgentView"]:
    """A `VecEnv` for each agent, with its own spaces, to build the learners of `Independent` on.

    >>> from delayed_wrappers import make_vec_env
    >>> envs = make_vec_env("delayed_envs:AliceBob-v0", 4, per_agent=True)
    >>> [(view.name, view.num_envs) for view in agent_views(envs)]
    [('bob', 4), ('alice', 4)]
    """
    stage = Stage(envs)
    return [AgentView(stage, index) for index in range(len(stage.names))]


def agent_rows(padding: Padding, agent: int, slots: Any) -> Any:
    """(slots, ...) in the common space -> (teams, ...) in the agent's own."""
    count = len(padding.own)
    return padding.narrow(agent, map_observations(lambda rows: rows[agent::count], slots))


def slot_rows(padding: Padding, by_agent: Sequence[Any]) -> Any:
    """The inverse of `agent_rows`, for all the agents."""
    return map_observations(
        lambda *parts: np.stack(parts, 1).reshape(-1, *parts[0].shape[1:]),
        *(padding.widen(agent, rows) for agent, rows in enumerate(by_agent)),
    )


class Stage:
    """Steps the teams once every agent's learner has chosen."""

    def __init__(self, envs: VecEnv) -> None:
        team = team_of(envs) if isinstance(envs, VecEnv) else None
        if team is None:
            raise ValueError("A learner for each agent needs make_vec_env(..., per_agent=True).")
        is_alike = envs.observation_space == team.observation_space
        if not is_alike or unwrap_vec_normalize(envs):
            raise ValueError(
                "Put VecNormalize, and any wrapper that changes a space, around each of the "
                "agent_views, where its learner can find it."
            )
        self.envs, self.names = envs, team.agents
        self.observations, self.actions = team.observations, team.actions
        self.latest: dict[str, Any] = {}
        """The last step, under the names that SB3's callbacks know."""

    def reset(self, _: list[None]) -> list[Any]:
        return self.split(self.envs.reset())

    def split(self, slots: Any) -> list[Any]:
        return [agent_rows(self.observations, agent, slots) for agent in range(len(self.names))]

    def step(self, chosen: list[np.ndarray]) -> list[VecEnvStepReturn]:
        actions, count = slot_rows(self.actions, chosen), len(self.names)
        seen, rewards, dones, infos = self.envs.step(actions)
        self.latest = {"actions": actions, "new_obs": seen, "rewards": rewards}
        self.latest |= {"dones": dones, "infos": infos}
        own_infos = list(infos)
        for slot in dones.nonzero()[0].tolist():
            last = map_observations(lambda part: np.asarray(part)[None], infos[slot][LAST])
            own = map_observations(
                lambda part: part[0], self.observations.narrow(slot % count, last)
            )
            own_infos[slot] = infos[slot] | {LAST: own}
        return [
            (own, rewards[agent::count].copy(), dones[agent::count], own_infos[agent::count])
            for agent, own in enumerate(self.split(seen))
        ]


class AgentView(VecEnv):
    """Its `reset` and `step` wait for the other agents', so they work only within `learn`."""

    def __init__(self, stage: Stage, index: int) -> None:
        self.stage, self.index, self.name = stage, index, stage.names[index]
        own = copy.deepcopy((stage.observations.own[index], stage.actions.own[index]))
        self.num_envs = stage.envs.num_envs // len(stage.names)
        super().__init__(self.num_envs, *own)

    def reset(self) -> Any:
        return meet(self.stage.reset)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return meet(self.stage.step, self._actions)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return self.stage.envs.seed(seed)

    def close(self) -> None:
        self.stage.envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.stage.envs.get_attr(attr_name, self._slots(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.stage.envs.set_attr(attr_name, value, self._slots(indices))

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        rows = self.stage.envs.env_method(
            method_name, *args, indices=self._slots(indices), **kwargs
        )
        if method_name == "action_masks":
            return [mask[: spaces.flatdim(self.action_space)] for mask in rows]
        return rows

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return self.stage.envs.env_is_wrapped(wrapper_class, self._slots(indices))

    def _slots(self, indices: VecEnvIndices) -> list[int]:
        return [team * len(self.stage.names) + self.index for team in self._get_indices(indices)]
