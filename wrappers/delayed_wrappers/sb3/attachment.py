"""Builds methods for an agent, or says why they do not fit it or each other."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from delayed_plugins import (
    CreditMethod,
    Setting,
    check_options,
    check_range,
    split_options,
    stack_names,
)
from delayed_wrappers.factories import (
    MethodChoice,
    check_method_options,
    credit_method,
    factory_of,
    is_for_replay,
    is_for_teams,
    name_of,
)
from delayed_wrappers.sb3.independent.checks import check_schedules
from delayed_wrappers.sb3.independent.team import Independent, learners_of
from delayed_wrappers.sb3.layers import Layer, Method, window_of
from delayed_wrappers.sb3.per_agent import agents_of, team_of
from delayed_wrappers.sb3.policy_view import policy_view
from delayed_wrappers.teams.by_slot import stand_in
from delayed_wrappers.teams.shares import OneEach, Pool, Share

ALREADY_TRAINING = "This agent is already training with a method. To use two, stack their wrappers."
STALENESS = "max_staleness"


def _choices(
    method: MethodChoice, options: dict[str, Any]
) -> list[tuple[MethodChoice, dict[str, Any]]]:
    """Each method that `method` names, innermost first, with its options."""
    if not isinstance(method, str):
        return [(method, options)]
    names = stack_names(method)
    return list(zip(names, split_options(names, options), strict=True))


def build_layers(
    agent: Any, inner: Sequence[Layer], method: MethodChoice, options: dict[str, Any]
) -> list[Layer]:
    """`inner`, and around it the methods given by plugin name or factory."""
    layers = list(inner)
    for each, own in _choices(method, options):
        build = _build_for_team if isinstance(agent, Independent) else _build
        layer = build(agent, each, own)
        for learner in learners_of(agent):
            _check_fit(learner, layers, layer.method)
        layers.append(layer)
    return layers


def check_team_size(agent: Any, layers: Sequence[Layer]) -> None:
    """Before training, which may be on another environment than the methods were built for."""
    method = layers[0].method
    if not (isinstance(method, CreditMethod) and method.for_teams):
        return
    built, size = method.setting.n_agents, _team_size(agent)
    if built != size:
        raise ValueError(
            f"{type(method).__name__} was built for teams of {built}, and this environment has "
            f"{size}. A team's needs make_vec_env(..., per_agent=True)."
        )


def _team_size(agent: Any) -> int:
    if team := team_of(agent.env):
        return team.n_agents
    if agent.env and agents_of(agent.env):
        warnings.warn(
            "One learner drives this whole team, so credit is split over time alone. For each "
            "agent's own, use make_vec_env(..., per_agent=True).",
            stacklevel=1,
        )
    return 1


def _build_for_team(team: Independent, method: MethodChoice, options: dict[str, Any]) -> Layer:
    """One method that the learners share if it is for teams, and otherwise one for each."""
    paddings = team.observations, team.actions
    if not is_for_teams(method):
        members = [_build(agent, method, options) for agent in team.agents]
        first, own = members[0].method, [member.method for member in members]
        if isinstance(first, CreditMethod):
            first = stand_in(OneEach, first)(first.setting, own, *paddings)
        return replace(members[0], method=first, members=members)
    check_schedules(team.agents)
    layer = _build(team, method, options)
    pool = Pool(layer.scorer, *paddings)
    # Each learner draws its own batches, so they would ask about running episodes at other times.
    changes = {"causal": False} if isinstance(team.agents[0], OffPolicyAlgorithm) else {}
    share = stand_in(Share, layer.scorer, **changes)(
        replace(layer.scorer.setting, n_agents=None), pool
    )
    layer.members = [Layer(share, None, {}, layer.max_staleness) for _ in team.agents]
    return layer


def _build(agent: Any, method: MethodChoice, options: dict[str, Any]) -> Layer:
    name, learner = name_of(method), learners_of(agent)[0]
    is_replay, for_teams = is_for_replay(method), is_for_teams(method)
    _check_agent(learner)
    if is_replay:
        check_method_options(method, options)
        return Layer(factory_of(method)(**options), name, options)
    own = dict(options)
    is_off_policy = isinstance(learner, OffPolicyAlgorithm)
    staleness = own.pop(STALENESS, None) if is_off_policy else None
    check_options(Layer, {STALENESS: staleness}, name or "method")
    check_range(STALENESS, staleness or 0, 0, 10**12)
    if for_teams:
        # A plain number, which SB3 saves, so that a loaded agent has it with no environment.
        vars(agent).setdefault("team_size", _team_size(agent))
    setting = Setting(
        agent.observation_space,
        agent.action_space,
        gamma=agent.gamma,
        device=str(agent.device),
        seed=agent.seed,
        n_agents=agent.team_size if for_teams else None,
        policy=None if for_teams else policy_view(agent),
        replay_size=learner.buffer_size if is_off_policy else 0,
    )
    built = credit_method(method, setting, own)
    return Layer(built, name, ({STALENESS: staleness} if is_off_policy else {}) | own, staleness)


def _check_agent(agent: Any) -> None:
    learner = type(agent).__name__
    if not isinstance(agent, BaseAlgorithm):
        raise TypeError(f"Expected an SB3 agent, such as PPO('MlpPolicy', env), got {agent!r}.")
    if not getattr(agent, "takes_methods", True):
        raise ValueError(f"{learner} assigns credit itself, so its only method is none.")
    if not hasattr(agent, "gamma"):
        raise ValueError(
            f"{learner} ranks whole episodes by their total reward, as ARS does, "
            "so moving reward between steps cannot change what it learns."
        )
    if not isinstance(agent, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise ValueError(f"{learner} is built on neither of SB3's collection loops.")


def _check_fit(agent: Any, inner: Sequence[Layer], method: Method) -> None:
    name, others = type(method).__name__, [layer.method for layer in inner]
    if isinstance(method, CreditMethod):
        if others and isinstance(others[0], CreditMethod):
            raise ValueError(
                f"This agent already has a credit method, {type(others[0]).__name__}. "
                "To replace it, wrap its .agent."
            )
        if others:
            raise ValueError(
                f"{name} must be innermost: it sets each step's reward, which "
                f"{type(others[0]).__name__} then samples. Write NStepWrapper(TRTWrapper(agent)), "
                "or trt+n-step."
            )
        return
    if type(method) in map(type, others) or (method.window and window_of(inner)):
        raise ValueError(f"This agent already has {name}. To change it, wrap its .agent.")
    learner, window = type(agent).__name__, method.window
    if isinstance(agent, OffPolicyAlgorithm):
        own = getattr(agent, "n_steps", 1)
        if window and own not in (1, window):
            raise ValueError(f"{learner} has n_steps={own}, and {name} has n={window}. Keep one.")
    elif method.prioritizes:
        raise ValueError(
            f"{name} chooses among stored steps, and {learner} is on-policy: it keeps none. "
            "Use an off-policy learner, such as DQN or SAC."
        )
    elif (window or 0) > agent.n_steps and all(getattr(m, "causal", True) for m in others):
        raise ValueError(
            f"A window of {window} steps never fits in {learner}'s rollouts of {agent.n_steps}. "
            "Raise its n_steps."
        )
