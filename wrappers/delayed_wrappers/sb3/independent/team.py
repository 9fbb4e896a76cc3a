"""One SB3 learner for each agent, behind the interface of a single learner."""

import inspect
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from delayed_plugins import map_observations
from delayed_wrappers.sb3.independent.checks import (
    check_learners,
    check_slots,
    common_period,
    is_reshaped,
    stage_of,
)
from delayed_wrappers.sb3.independent.files import read_team, replay_paths, write_team
from delayed_wrappers.sb3.independent.normalizers import empty_view, rebuilt
from delayed_wrappers.sb3.independent.relay import Prefixed, Relay, TeamEvents
from delayed_wrappers.sb3.independent.views import (
    Stage,
    agent_rows,
    agent_views,
    slot_rows,
)
from delayed_wrappers.sb3.saving import File
from delayed_wrappers.teams.lockstep import run_in_lockstep
from delayed_wrappers.teams.padding import Padding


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
        check_learners(agents)
        stage = stage_of(agents)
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

    def __getattr__(self, name: str) -> Any:
        """A setting that all the learners have, such as `ent_coef`: the first one's."""
        if not all(self._have_setting(name) or [False]):
            raise AttributeError(f"Independent has no {name!r}. Its learners are in .agents.")
        return getattr(self.agents[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting goes to every learner, since on the team it would change nothing."""
        if not any(owners := self._have_setting(name)):
            super().__setattr__(name, value)
        elif not all(owners):
            raise AttributeError(f"Only some of the learners have {name}: set it through .agents.")
        else:
            for agent in self.agents:
                setattr(agent, name, value)

    def _have_setting(self, name: str) -> list[bool]:
        agents = vars(self).get("agents", ())
        return [name in _settings(agent.__class__) and hasattr(agent, name) for agent in agents]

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
        period, first = common_period(self.agents), self.agents[0]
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
        if self.stage and any(map(is_reshaped, self.agents)):
            raise ValueError(
                "A wrapper reshapes what a learner sees, and predict cannot repeat that. "
                "Pass a dict by agent of the reshaped observations."
            )
        map_observations(partial(check_slots, count), observation)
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
        """`env` is a per-agent `VecEnv`, whose views get their saved VecNormalize back, or a list
        of views to use as they are.
        """
        members, is_listed = read_team(path, learner), isinstance(env, Sequence)
        views: Any = agent_views(env) if isinstance(env, VecEnv) else env
        if views and len(views) != len(members):
            raise ValueError(f"{path} has {len(members)} agents, and the environment {len(views)}.")
        agents = []
        for member, view in zip(members, views or [None] * len(members), strict=True):
            if member.normalizer and view and not is_listed:
                view = rebuilt(member.normalizer, view)
            agents.append(agent := member.learner.load(member.content, view, **kwargs))
            if member.normalizer and not view:
                agent._vec_normalize_env = rebuilt(member.normalizer, empty_view(agent))
        team = cls.__new__(cls)
        team._adopt(agents, [member.name for member in members], stage_of(agents) if env else None)
        return team

    def save_replay_buffer(self, path: str | Path) -> None:
        """A file for each off-policy learner, with its index added to the name."""
        for agent, own in replay_paths(self.agents, Path(path)):
            agent.save_replay_buffer(own)

    def load_replay_buffer(self, path: str | Path) -> None:
        for agent, own in replay_paths(self.agents, Path(path)):
            agent.load_replay_buffer(own)

    @property
    def replay_buffer(self) -> list[Any] | None:
        return [a.replay_buffer for a in self.agents if hasattr(a, "replay_buffer")] or None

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

    learners = learners_of(agent)
    return any(getattr(each, "takes_masks", isinstance(each, MaskablePPO)) for each in learners)


@cache
def _settings(learner: type) -> set[str]:
    return inspect.signature(learner).parameters.keys() - {"policy", "env", "device"}
