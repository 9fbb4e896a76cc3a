"""Any PettingZoo parallel environment as one Gymnasium environment with an agent axis."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo
from gymnasium.vector.utils import batch_space, create_empty_array

from delayed_plugins import map_observations
from delayed_wrappers.teams.padding import Padding

OWN_REWARDS, OWN_INFOS = "agent_rewards", "agent_infos"
FINAL = "terminal_readings"


def parallel_maker(env_id: str) -> Callable[..., Any] | None:
    """The maker of an id, or module:id, that is PettingZoo's alone."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    is_listed = "-v".join(name.rsplit("_v", 1)) in pettingzoo.parallel_registry  # as it spells ids
    is_own = is_listed and name not in gym.registry
    return partial(pettingzoo.make, "parallel", name) if is_own else None


def as_gymnasium(env: Any) -> Any:
    if isinstance(env, pettingzoo.AECEnv):
        raise ValueError("The agents of this environment take turns. Use its parallel_env().")
    return JointEnv(env) if isinstance(env, pettingzoo.ParallelEnv) else env


class JointEnv(gym.Env):
    """The reward is the mean of the agents', whose own are in `info`.

    An episode lasts until the last agent has left. One that is absent sees zeros, earns nothing,
    and its actions are dropped. A `VecEnv` resets at once, so when an episode is cut short,
    `info[FINAL]` has the last `state` and `action_masks`, if anyone has been asking for them.
    """

    def __init__(self, env: pettingzoo.ParallelEnv) -> None:
        self.env, self.agents = env, tuple(env.possible_agents)
        self.observations = Padding([env.observation_space(agent) for agent in self.agents])
        self.actions = Padding([env.action_space(agent) for agent in self.agents])
        self.observation_space = batch_space(self.observations.space, len(self.agents))
        self.action_space = batch_space(self.actions.space, len(self.agents))
        self.metadata = {"render_modes": [], **env.metadata, "agents": self.agents}
        self.metadata["paddings"] = self.observations, self.actions
        self.render_mode = getattr(env, "render_mode", None)
        self.state_space = getattr(env, "state_space", None)
        self._asked_for: set[str] = set()
        self._indices = {agent: index for index, agent in enumerate(self.agents)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._latest = self.env.reset(seed=seed, options=options)
        return self._joint(self._latest[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        present = ((agent, self._indices[agent]) for agent in self.env.agents)
        chosen = {agent: self.actions.narrow(i, action[i : i + 1])[0] for agent, i in present}
        observations, rewards, terminated, truncated, infos = self.env.step(chosen)
        self._latest = observations, infos
        paid = np.array([rewards.get(agent, 0) for agent in self.agents], float)
        own = [infos.get(agent, {}) for agent in self.agents]
        ended = not self.env.agents
        was_cut = ended and any(cut and not terminated[agent] for agent, cut in truncated.items())
        info = (_agreed(own) if ended else {}) | {OWN_REWARDS: paid, OWN_INFOS: own}
        if was_cut and self._asked_for:
            info[FINAL] = {name: getattr(self, name)() for name in self._asked_for}
        return self._joint(observations), paid.mean().item(), ended and not was_cut, was_cut, info

    def action_masks(self) -> np.ndarray:
        """Each agent's own choices, less any that its `action_mask` rules out, end to end."""
        self._asked_for.add("action_masks")
        masks = np.zeros((len(self.agents), self.actions.space.n), bool)
        for index, agent in enumerate(self.agents):
            reports = (each.get(agent) for each in self._latest)
            given = [
                r["action_mask"] for r in reports if isinstance(r, dict) and "action_mask" in r
            ]
            masks[index, : self.actions.own[index].n] = given[0] if given else True
        return masks.ravel()

    def state(self) -> np.ndarray:
        state = self.env.state()
        self._asked_for.add("state")
        return state

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _joint(self, observations: dict) -> Any:
        return joint_observation(self.observations, self.agents, observations)


def joint_observation(padding: Padding, agents: Sequence[Any], observations: Mapping) -> Any:
    """PettingZoo's dict as a row for each of `agents`, of zeros for one that is absent."""
    joint: Any = create_empty_array(padding.space, len(agents))
    for index, agent in enumerate(agents):
        if agent in observations:
            batch = map_observations(lambda part: np.asarray(part)[None], observations[agent])
            map_observations(partial(_put, index), joint, padding.widen(index, batch))
    return joint


def _put(index: int, rows: np.ndarray, batch: np.ndarray) -> None:
    rows[index] = batch[0]


def _agreed(infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The numbers that every agent reports alike, such as `is_success`."""
    return {
        key: value
        for key, value in infos[0].items()
        if isinstance(value, numbers.Real | np.bool_) and all(i.get(key) == value for i in infos)
    }
