"""A `VecEnv` of teams, with a slot for each agent."""

from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_wrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from delayed_plugins import map_observations
from delayed_wrappers.arrays import stacked
from delayed_wrappers.teams.joint import OWN_INFOS, OWN_REWARDS
from delayed_wrappers.teams.padding import Padding


class PerAgentVecEnv(VecEnvWrapper):
    """Agent a of team t has slot t x n_agents + a, and a team's slots end together.

    `venv` steps joint views, whose `metadata["agents"]` names their first axis.
    """

    def __init__(self, venv: VecEnv) -> None:
        metadata = venv.get_attr("metadata", 0)[0]
        if "agents" not in metadata:
            raise ValueError(
                "per_agent needs a team: a task such as AliceBob-v0, or a PettingZoo parallel_env."
            )
        self.agents = tuple(metadata["agents"])
        self.n_agents = count = len(self.agents)
        self.observations, self.actions = metadata.get("paddings") or (
            Padding([_one_agent(joint, count)] * count)
            for joint in (venv.observation_space, venv.action_space)
        )
        super().__init__(venv, self.observations.space, self.actions.space)
        self.num_envs = venv.num_envs * count
        self._returns = np.zeros((venv.num_envs, count))
        # SB3 reads only its keys, and its values cannot be copied.
        self.class_attributes = dict.fromkeys(self.class_attributes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Without this, a copy would look for it in the `venv` that it has not got yet."""
        vars(self).update(state)

    def reset(self) -> Any:
        self._returns[:] = 0
        return self.by_slot(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        shape: Any = self.venv.action_space.shape
        self.venv.step_async(np.reshape(actions, (self.venv.num_envs, *shape)))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        paid = np.repeat(rewards, self.n_agents).reshape(-1, self.n_agents)
        by_slot: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for team, info in enumerate(infos):
            if info:
                paid[team] = info.get(OWN_REWARDS, paid[team])
                by_slot[team * self.n_agents : (team + 1) * self.n_agents] = self._infos(team, info)
        return self.by_slot(observations), paid.ravel(), np.repeat(dones, self.n_agents), by_slot

    def by_slot(self, joint: Any) -> Any:
        """(teams, agents, ...) -> (slots, ...)."""
        return map_observations(lambda array: array.reshape(-1, *array.shape[2:]), joint)

    def state(self) -> Any:
        """(teams, ...) each team's global state."""
        return stacked(self.venv.env_method("state"))

    def own_state_space(self) -> spaces.Space | None:
        """The state's space, if there is a state and it may say more than the observations."""
        is_observed = self.venv.get_attr("metadata", 0)[0].get("state_is_observations")
        if is_observed or not self.venv.has_attr("state_space"):
            return None
        return self.venv.get_attr("state_space", 0)[0]

    def has_masks(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete) and self.venv.has_attr("action_masks")

    def masks(self) -> np.ndarray:
        """(slots, choices) what is allowed now: `action_masks`, with no list of the slots."""
        return np.array(self.venv.env_method("action_masks")).reshape(self.num_envs, -1)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return self.venv.get_attr(attr_name, self._teams(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.venv.set_attr(attr_name, value, self._teams(indices))

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Called once on each team that has one of the slots."""
        teams = list(dict.fromkeys(self._teams(indices)))
        results = self.venv.env_method(method_name, *args, indices=teams, **kwargs)
        by_team = dict(zip(teams, results, strict=True))
        places = (divmod(slot, self.n_agents) for slot in self._get_indices(indices))
        if method_name == "action_masks":
            return [by_team[team].reshape(self.n_agents, -1)[agent] for team, agent in places]
        return [by_team[team] for team, _ in places]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return self.venv.env_is_wrapped(wrapper_class, self._teams(indices))

    def _teams(self, indices: VecEnvIndices) -> list[int]:
        return [slot // self.n_agents for slot in self._get_indices(indices)]

    def _infos(self, team: int, info: dict[str, Any]) -> list[dict[str, Any]]:
        shared = {key: value for key, value in info.items() if key not in (OWN_REWARDS, OWN_INFOS)}
        infos = [own | shared for own in info.get(OWN_INFOS, [{}] * self.n_agents)]
        if (last := info.get("terminal_observation")) is not None:
            for agent, own in enumerate(infos):
                own["terminal_observation"] = map_observations(itemgetter(agent), last)
        if OWN_REWARDS in info:
            self._returns[team] += info[OWN_REWARDS]
            if "episode" in info:
                for own, total in zip(infos, self._returns[team].tolist(), strict=True):
                    own["episode"] = info["episode"] | {"r": round(total, 6)}
                self._returns[team] = 0
        return infos


def agents_of(env: Env | VecEnv) -> tuple[Any, ...]:
    """A team's names, or none."""
    metadata = env.get_attr("metadata", 0)[0] if isinstance(env, VecEnv) else env.metadata
    return metadata.get("agents", ())


def team_of(envs: VecEnv | None) -> PerAgentVecEnv | None:
    """The per-agent layer among `envs` and what it wraps."""
    return unwrap_vec_wrapper(envs, PerAgentVecEnv)  # type: ignore[arg-type]


def _one_agent(joint: Any, count: int) -> spaces.Space:
    """The inverse of Gymnasium's `batch_space`, for a Box or a Discrete."""
    if isinstance(joint, spaces.MultiDiscrete) and len(joint) == count:
        return joint[0]
    if not isinstance(joint, spaces.Box) or joint.shape[:1] != (count,):
        raise ValueError(f"{joint} has no first axis for {count} agents. Did a wrapper reshape it?")
    return spaces.Box(joint.low[0], joint.high[0], joint.shape[1:], joint.dtype)
