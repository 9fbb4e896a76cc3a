"""Whether some learners make a team, and what they then have in common."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from delayed_wrappers.sb3.independent.views import AgentView, Stage

# Training ends when all rollouts do, which may take this many times the longest of them.
MAX_PERIOD_RATIO = 16
REPLAY_SCHEDULE = ("buffer_size", "train_freq", "learning_starts")


def check_learners(agents: Sequence[Any]) -> None:
    for agent in agents:
        if not isinstance(agent, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise TypeError(
                f"Independent takes plain SB3 learners other than ARS, got {agent!r}. "
                "A method goes around the team: NStepWrapper(Independent(agents))."
            )


def stage_of(agents: Sequence[Any]) -> Stage:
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


def common_period(agents: Sequence[Any]) -> int:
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


def is_reshaped(agent: Any) -> bool:
    """Beyond the order of a picture's axes, which SB3's `predict` minds itself."""
    spaces = agent.observation_space, agent.env.unwrapped.observation_space
    return flatdim(spaces[0]) != flatdim(spaces[1])


def check_slots(count: int, observations: np.ndarray) -> None:
    if np.ndim(observations) == 0 or len(observations) % count:
        raise ValueError(
            f"Expected a row for each of {count} agents in every team, or a dict by agent, "
            f"got shape {np.shape(observations)}."
        )


def check_schedules(agents: Sequence[Any]) -> None:
    is_off_policy = [isinstance(agent, OffPolicyAlgorithm) for agent in agents]
    if len(set(is_off_policy)) > 1:
        raise ValueError(
            "To share a method, the learners must all be on-policy, or all off-policy."
        )
    for name in REPLAY_SCHEDULE if is_off_policy[0] else ("n_steps",):
        values = [getattr(agent, name) for agent in agents]
        if any(value != values[0] for value in values):
            raise ValueError(f"To share a method, the learners need the same {name}: got {values}.")
