"""SB3's interface for a team: building and predicting."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn

from delayed_baselines.learners.base import DataclassAlgorithm
from delayed_baselines.learners.teams import prediction
from delayed_baselines.learners.teams.actions import ActionCode
from delayed_baselines.learners.teams.batch import Layout
from delayed_baselines.learners.teams.networks import Memory
from delayed_baselines.learners.teams.policy import TeamPolicy, forgetting
from delayed_baselines.learners.teams.units import Units
from delayed_wrappers.nets.encoding import encoded_width
from delayed_wrappers.sb3.per_agent import team_of
from delayed_wrappers.sb3.vec_env import as_per_agent
from delayed_wrappers.teams.padding import Padding


@dataclass(eq=False, repr=False, kw_only=True)
class TeamAgent(DataclassAlgorithm):
    width: int = 64
    memory: Memory = "none"
    pairs: bool = False
    """As in STAS: the length of every two neighbouring numbers of an observation is an input."""
    global_state: bool = True
    """Besides all the observations, the critic reads the environment's `state()` if it has one."""

    has_met_masks: bool = field(default=False, init=False)
    """Whether a mask has ruled out any of an agent's own choices in training."""

    policy_aliases: ClassVar[dict[str, Any]] = {
        "MlpPolicy": TeamPolicy,
        "MultiInputPolicy": TeamPolicy,
    }
    is_greedy: ClassVar[bool] = False
    needs_choices: ClassVar[bool] = True
    architecture = ("width", "memory", "pairs", "global_state", "mixer", "mixing_width")
    ranges: ClassVar[dict[str, tuple[float, float]]] = DataclassAlgorithm.ranges | {
        "width": (1, 4096)
    }

    @property
    def takes_masks(self) -> bool:
        return self.env is not None and self._slots().has_masks()

    def critic_states(self) -> Any:
        """The teams' present states if the critic reads them, and otherwise None."""
        return self._slots().state() if self.layout.state else None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[Any, Any]:
        """Actions for slots, for joint views, or for PettingZoo's dict by agent.

        It never explores, but an actor's choices are sampled unless `deterministic`.
        With `memory`, hand the returned state back, and say where episodes start.
        """
        agents = self.team["agents"]
        slots, answer = (
            prediction.from_agents(observation, agents, *self._paddings())
            if prediction.is_by_agent(observation, agents)
            else prediction.from_arrays(observation, self.observation_space, len(agents))
        )
        seen, forbidden = self.policy.read(slots, self._masks(slots, action_masks))
        recollection = tuple(torch.as_tensor(part, device=self.device) for part in state or ())
        if episode_start is not None:  # one for each slot, for each team, or for all
            starts = np.ravel(episode_start).astype(bool)
            recollection = forgetting(recollection, starts.repeat(len(seen) // len(starts)))
        codes, recollection = self.policy.act(seen, forbidden, recollection, 0, deterministic)
        state = tuple(part.cpu().numpy() for part in recollection) or None
        return answer(self.policy.code.decode(codes.cpu().numpy())), state

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        env = self._wrap_env(env)
        self._check_team(env)
        super().set_env(env)

    @abstractmethod
    def _make_critic(self) -> nn.Module:
        """What is trained centrally, and plays no part in acting."""

    def _setup_model(self) -> None:
        self._check_options()
        code, team = ActionCode(self.action_space), self.team
        if self.needs_choices and not code.is_discrete:
            raise ValueError(
                f"{self._kind()} needs discrete actions, got {self.action_space}. Use SQDDPG."
            )
        if self.env is not None:
            self._check_team(self.env)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        features = encoded_width(self.observation_space)
        features += self.pairs * (features - 1)
        self.layout = Layout(len(team["agents"]), features, team["state"], code.size)
        shape = self.layout, team["choices"], self.is_greedy, self.width, self.memory, self.pairs
        self.policy = self.policy_class(self.observation_space, code, *shape).to(self.device)
        self.units = Units(self.layout, self.policy.moments).to(self.device)
        self.critic: Any = self._make_critic().to(self.device)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        groups = [{"params": list(part.parameters())} for part in (self.policy, self.critic)]
        self.optimizer = torch.optim.Adam(groups, eps=1e-6, fused=True)

    def _read_env(self) -> None:
        self.team = self._described_team()

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        envs = as_per_agent(env)
        if unwrap_vec_normalize(envs):
            raise ValueError(
                "This learner standardises observations and returns itself. "
                "Leave out VecNormalize, or normalize_reward."
            )
        return envs

    def _slots(self) -> Any:
        if self.env is None:
            raise ValueError("This agent has no environment: pass env= to load, or call set_env.")
        return team_of(self.env)

    def _masks(self, observations: Any, given: np.ndarray | None) -> np.ndarray | None:
        """(rows, choices) the allowed ones, as given or else as the observations hold them."""
        if given is None and isinstance(observations, dict) and self.policy.code.is_discrete:
            given = observations.get("action_mask")
        if given is None and self.has_met_masks:
            raise ValueError(
                "This agent was trained with action masks that its observations do not hold. Pass "
                "action_masks=, as sb3_contrib's MaskableEvalCallback and evaluate_policy do."
            )
        return None if given is None else np.reshape(given, (-1, self.layout.actions))

    def _state_space(self, slots: Any) -> spaces.Space | None:
        return slots.own_state_space() if self.global_state else None

    def _described_team(self, env: VecEnv | None = None) -> dict[str, Any]:
        """What the networks are built for, as JSON can hold it."""
        slots: Any = team_of(env) if env else self._slots()
        state_space, size = self._state_space(slots), ActionCode(self.action_space).size
        is_padded = isinstance(slots.action_space, spaces.Discrete)
        return {
            "agents": list(slots.agents),
            "state": 0 if state_space is None else encoded_width(state_space),
            "choices": [int(own.n) if is_padded else size for own in slots.actions.own],
            "are_alike": slots.observations.are_equal and slots.actions.are_equal,
        }

    def _check_team(self, env: VecEnv) -> None:
        built, given = self.team, self._described_team(env)
        if len(built["agents"]) != len(given["agents"]):
            raise ValueError(
                f"This agent was built for teams of {len(built['agents'])}, and the environment "
                f"has {len(given['agents'])}."
            )
        for name in ("state", "choices"):
            if built[name] != given[name]:
                raise ValueError(
                    f"This agent was built for {name} of size {built[name]}, and the environment "
                    f"has {given[name]}."
                )

    def _paddings(self) -> tuple[Padding, Padding]:
        if self.team["are_alike"]:
            count = self.layout.agents
            return Padding([self.observation_space] * count), Padding([self.action_space] * count)
        if self.env is None:
            raise ValueError("The agents' spaces differ, so a dict by agent needs env= in load.")
        return self._slots().observations, self._slots().actions

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "layout"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "units", "critic", "critic_target", "optimizer"], []
