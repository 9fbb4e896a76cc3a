"""One SB3 learner for each agent, behind the interface of a single learner."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium.spaces import flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, TrainFrequencyUnit
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from delayed_plugins import map_observations
from delayed_wrappers.sb3.independent.files import read_team, write_team
from delayed_wrappers.sb3.independent.relay import Prefixed, Relay, TeamEvents
from delayed_wrappers.sb3.independent.views import (
    AgentView,
    Stage,
    agent_rows,
    agent_views,
    slot_rows,
)
from delayed_wrappers.sb3.saving import File
from delayed_wrappers.teams.lockstep import run_in_lockstep
from delayed_wrappers.teams.padding import Padding

# Training ends when all rollouts do, which may take this many times the longest of them.
MAX_PERIOD_RATIO = 16


class Independent:
    """Trains each agent's own learner, by that learner's own loop, while they act together.

    Timesteps are counted over all agents, as for one policy shared on the same environments.

    >>> from stable_baselines3 import DQN, PPO
    >>> from delayed_wrappers import make_vec_env
    >>> bob, alice = agent_views(make_vec_env("delayed_envs:AliceBob-v0", per_agent=True))
    >>> Independent([PPO("MlpPolicy", bob), DQN("MlpPolicy", alice, buffer_size=1000)])
    <Independent PPO, DQN>
    """

    def __init__(self, agents: Iterable[Any]) -> None:
        agents = list(agents.values() if isinstance(agents, Mapping) else agents)
        _check_learners(agents)
        stage = _stage_of(agents)
        self._adopt(sorted(agents, key=lambda agent: agent.env.unwrapped.index), stage.names, stage)

    def _adopt(self, agents: list[Any], names: Sequence[Any], stage: Stage | None) -> None:
        self.agents, self.names, self.stage = agents, tuple(names), stage
        self.observations = Padding([agent.observation_space for agent in agents])
        self.actions = Padding([agent.action_space for agent in agents])
        self.observation_space, self.action_space = self.observations.space, self.actions.space
        self.member_callbacks: Sequence[BaseCallback] = ()
        """One for each learner, through which methods attach."""
        self.team_size, self.start_time = len(agents), 0
        self._custom_logger: Logger | None = None
        self._part_random_actions()

    env = property(lambda self: self.stage and self.stage.envs)
    n_envs = property(lambda self: sum(agent.n_envs for agent in self.agents))
    num_timesteps = property(lambda self: sum(agent.num_timesteps for agent in self.agents))
    device = property(lambda self: self.agents[0].device)
    gamma = property(lambda self: self.agents[0].gamma)
    seed = property(lambda self: self.agents[0].seed)
    verbose = property(lambda self: self.agents[0].verbose)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = None,
        tb_log_name: str = "Independent",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As SB3's. `callback` is the team's: it is called once a step, with this as its model."""
        if self.stage is None:
            raise ValueError("This team has no environment: pass env= to load.")
        period, first = _period(self.agents), self.agents[0]
        each = math.ceil(total_timesteps / (period * self.n_envs)) * period * first.n_envs
        self.start_time = time.time_ns()
        self.logger = self._custom_logger or configure_logger(
            first.verbose, first.tensorboard_log, tb_log_name, reset_num_timesteps
        )
        for agent, name in zip(self.agents, self.names, strict=True):
            agent.set_logger(Logger(None, [Prefixed(self.logger, str(name))]))
            agent.num_timesteps *= not reset_num_timesteps
        total_timesteps = self.num_timesteps + each * len(self.agents)
        callback = BaseAlgorithm._init_callback(self, callback, progress_bar)  # type: ignore[arg-type]
        self.member_callbacks = ()
        callback.on_training_start(locals(), globals())
        events = TeamEvents(self, self.stage, callback, period)
        options = {"log_interval": log_interval} if log_interval else {}
        run_in_lockstep(
            [
                partial(
                    agent.learn,
                    each,
                    [*self.member_callbacks[index : index + 1], Relay(events)],
                    reset_num_timesteps=reset_num_timesteps,
                    **options,
                )
                for index, agent in enumerate(self.agents)
            ]
        )
        for agent in self.agents:
            agent.logger.dump()  # the last update's figures
        events.dump_logs([])
        callback.on_training_end()
        return self

    def predict(
        self,
        observation: Any,
        state: Sequence[Any] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[Any, list[Any]]:
        """Actions for the slots of a per-agent `VecEnv`, or for PettingZoo's dict of agents.

        Observations are as the environment gives them: each learner's VecNormalize is applied.
        """
        count, states = len(self.agents), list(state or [None] * len(self.agents))

        def choose(index: int, seen: Any) -> np.ndarray:
            agent, options = self.agents[index], {}
            if normalizer := agent.get_vec_normalize_env():
                seen = normalizer.normalize_obs(seen)
            if action_masks is not None and takes_masks(agent):
                options["action_masks"] = action_masks[index::count, : agent.action_space.n]
            starts = episode_start
            if starts is not None and np.size(starts) > 1:
                starts = starts[index::count]
            action, states[index] = agent.predict(
                seen, states[index], starts, deterministic, **options
            )
            return action

        if isinstance(observation, Mapping) and observation.keys() <= set(self.names):
            chosen = {name: choose(self.names.index(name), o) for name, o in observation.items()}
            return {name: action[()] for name, action in chosen.items()}, states
        if self.stage and any(map(_is_reshaped, self.agents)):
            raise ValueError(
                "A wrapper reshapes what a learner sees, and predict cannot repeat that. "
                "Pass a dict by agent of the reshaped observations."
            )
        map_observations(partial(_check_slots, count), observation)
        by_agent = [choose(i, agent_rows(self.observations, i, observation)) for i in range(count)]
        return slot_rows(self.actions, by_agent), states

    def save(
        self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """One zip that holds each learner's own, written atomically."""
        write_team(path, self.names, self.agents, exclude, include)

    @classmethod
    def load(
        cls,
        path: File,
        env: VecEnv | Sequence[VecEnv] | None = None,
        learner: Any = None,
        **kwargs: Any,
    ) -> Self:
        """`env` is a per-agent `VecEnv`, or its views if they are wrapped."""
        names, saved = read_team(path, learner)
        views: Any = agent_views(env) if isinstance(env, VecEnv) else env
        views = views or [None] * len(names)
        if len(views) != len(names):
            raise ValueError(f"{path} has {len(names)} agents, and the environment {len(views)}.")
        agents = [
            c.load(zip_, view, **kwargs) for (c, zip_), view in zip(saved, views, strict=True)
        ]
        team = cls.__new__(cls)
        team._adopt(agents, names, _stage_of(agents) if env else None)
        return team

    def get_env(self) -> VecEnv | None:
        return self.env

    def get_vec_normalize_env(self) -> None:
        """The team's environment has none, though each learner's view may."""

    def set_logger(self, logger: Logger) -> None:
        self.logger = self._custom_logger = logger

    def set_random_seed(self, seed: int | None = None) -> None:
        for agent in self.agents:
            agent.set_random_seed(seed)
        self._part_random_actions(seed)

    def _part_random_actions(self, seed: int | None = None) -> None:
        """With one seed for all, off-policy learners would explore by the very same actions."""
        for index, agent in enumerate(self.agents):
            if (own := agent.seed if seed is None else seed) is not None:
                agent.action_space.seed(
                    int(np.random.SeedSequence([own, index]).generate_state(1)[0])
                )

    def __repr__(self) -> str:
        return f"<Independent {', '.join(type(agent).__name__ for agent in self.agents)}>"


def learners_of(agent: Any) -> list[Any]:
    """The SB3 learners beneath any wrapper: a team's, or the one."""
    inner = getattr(agent, "agent", agent)
    return inner.agents if isinstance(inner, Independent) else [inner]


def takes_masks(agent: Any) -> bool:
    from sb3_contrib import MaskablePPO

    return any(isinstance(learner, MaskablePPO) for learner in learners_of(agent))


def _check_learners(agents: Sequence[Any]) -> None:
    for agent in agents:
        if not isinstance(agent, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise TypeError(
                f"Independent takes plain SB3 learners other than ARS, got {agent!r}. "
                "A method goes around the team: NStepWrapper(Independent(agents))."
            )


def _stage_of(agents: Sequence[Any]) -> Stage:
    views = [agent.env and agent.env.unwrapped for agent in agents]
    if not views or not all(isinstance(view, AgentView) for view in views):
        raise ValueError(
            "Build each learner on its agent's view: "
            'Independent(PPO("MlpPolicy", view) for view in agent_views(envs)).'
        )
    stage = views[0].stage
    if any(view.stage is not stage for view in views):
        raise ValueError("The learners' views must come from one call of agent_views.")
    if sorted(view.index for view in views) != list(range(len(stage.names))):
        given = [view.name for view in views]
        raise ValueError(
            f"Each of {list(stage.names)} needs one learner, and these are for {given}."
        )
    return stage


def _period(agents: Sequence[Any]) -> int:
    """The fewest steps after which every learner's rollout has just ended."""
    lengths = []
    for agent in agents:
        if isinstance(agent, OnPolicyAlgorithm):
            lengths.append(agent.n_steps)
        elif agent.train_freq.unit is TrainFrequencyUnit.STEP:
            lengths.append(agent.train_freq.frequency)
        else:
            raise ValueError("In a team, train_freq must count steps, not episodes.")
    if (period := math.lcm(*lengths)) > MAX_PERIOD_RATIO * max(lengths):
        raise ValueError(
            f"Rollouts of {lengths} steps end together only every {period:,}. "
            "Choose values of n_steps and train_freq that divide one another."
        )
    return period


def _is_reshaped(agent: Any) -> bool:
    """Beyond the order of a picture's axes, which SB3's `predict` minds itself."""
    spaces = agent.observation_space, agent.env.unwrapped.observation_space
    return flatdim(spaces[0]) != flatdim(spaces[1])


def _check_slots(count: int, observations: np.ndarray) -> None:
    if np.ndim(observations) == 0 or len(observations) % count:
        raise ValueError(
            f"Expected a row for each of {count} agents in every team, or a dict by agent, "
            f"got shape {np.shape(observations)}."
        )
