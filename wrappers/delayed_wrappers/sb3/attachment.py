"""Builds methods for an agent, or says why they do not fit it or each other."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from delayed_plugins import (
    METHODS,
    CreditMethod,
    ReplayMethod,
    Setting,
    check_options,
    check_range,
    split_options,
    stack_names,
)
from delayed_wrappers.sb3.policy_view import policy_view
from delayed_wrappers.teams.by_slot import BySlot, stand_in
from delayed_wrappers.teams.per_agent import team_of

ALREADY_TRAINING = "This agent is already training with a method. To use two, stack their wrappers."
STALENESS = "max_staleness"

Method = CreditMethod | ReplayMethod
MethodChoice = str | Callable[..., Method]
"""A plugin's name, several joined by +, or a method's class."""


@dataclass(eq=False)
class Layer:
    """A method, with the plugin name and options that build it again."""

    method: Method
    name: str | None
    options: dict[str, Any]
    max_staleness: int | None = None
    on_replay: Any = None
    """What the off-policy adapter keeps for it. Wrappers stacked on this one share that."""

    @cached_property
    def scorer(self) -> CreditMethod:
        """The credit method as the adapters call it, on each slot's episodes."""
        method = self.method
        assert isinstance(method, CreditMethod)
        return stand_in(BySlot, method)(method.setting, method) if method.for_teams else method

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Give a credit method what it had learned."""
        self.method.restore(state)
        if self.on_replay:
            self.on_replay.has_learned = True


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
        layer = _build(agent, each, own)
        _check_fit(agent, layers, layer.method)
        layers.append(layer)
    return layers


def window_of(layers: Sequence[Layer]) -> int | None:
    windows = (layer.method.window for layer in layers if isinstance(layer.method, ReplayMethod))
    return next(filter(None, windows), None)


def _build(agent: Any, method: MethodChoice, options: dict[str, Any]) -> Layer:
    name = method if isinstance(method, str) else METHODS.name_of(method)
    factory: Any = METHODS.load(method) if isinstance(method, str) else method
    if not callable(factory) or (isinstance(factory, type) and not issubclass(factory, Method)):
        raise TypeError(
            "A method is a plugin's name, or a subclass of CreditMethod or ReplayMethod, "
            f"not {factory!r}."
        )
    is_undecorated = isinstance(factory, type) and "__init__" not in vars(factory)
    if is_undecorated and inspect.get_annotations(factory).keys() & options.keys():
        raise TypeError(f"{factory.__name__} needs @dataclass for its fields to be options.")
    _check_agent(agent)
    if isinstance(factory, type) and issubclass(factory, ReplayMethod):
        check_options(factory, options, name or "method")
        return Layer(factory(**options), name, options)
    own = dict(options)
    is_off_policy = isinstance(agent, OffPolicyAlgorithm)
    staleness = own.pop(STALENESS, None) if is_off_policy else None
    check_options(Layer, {STALENESS: staleness}, name or "method")
    check_range(STALENESS, staleness or 0, 0, 10**12)
    check_options(factory, own, name or "method")
    setting = Setting(
        agent.observation_space,
        agent.action_space,
        gamma=agent.gamma,
        device=str(agent.device),
        seed=agent.seed,
        n_agents=team_of(agent.env).n_agents if getattr(factory, "for_teams", False) else None,
        policy=policy_view(agent),
        replay_size=agent.buffer_size if is_off_policy else 0,
    )
    built = factory(setting, **own)
    if not isinstance(built, CreditMethod):
        raise TypeError(f"The method {name or factory!r} is not a delayed_plugins.CreditMethod.")
    return Layer(built, name, ({STALENESS: staleness} if is_off_policy else {}) | own, staleness)


def _check_agent(agent: Any) -> None:
    learner = type(agent).__name__
    if not isinstance(agent, BaseAlgorithm):
        raise TypeError(f"Expected an SB3 agent, such as PPO('MlpPolicy', env), got {agent!r}.")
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
