"""Builds a method for an agent, or says why the two do not fit."""

import inspect
from dataclasses import dataclass
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from delayed_plugins import METHODS, CreditMethod, MethodFactory, Setting, check_options
from delayed_wrappers.sb3.policy_view import ActorCriticView


@dataclass(frozen=True)
class Attached:
    """A method, with the plugin name and options that build it again."""

    method: CreditMethod
    name: str | None
    options: dict[str, Any]


def build_method(agent: Any, method: str | MethodFactory, options: dict[str, Any]) -> Attached:
    """The method given by plugin name or factory, on `agent`'s spaces, device and seed."""
    name = method if isinstance(method, str) else METHODS.name_of(method)
    factory = METHODS.load(method) if isinstance(method, str) else method
    if not callable(factory) or (
        isinstance(factory, type) and not issubclass(factory, CreditMethod)
    ):
        raise TypeError(
            f"A method is a plugin's name or a subclass of CreditMethod, not {factory!r}."
        )
    is_undecorated = isinstance(factory, type) and "__init__" not in vars(factory)
    if is_undecorated and inspect.get_annotations(factory).keys() & options.keys():
        raise TypeError(f"{factory.__name__} needs @dataclass for its fields to be options.")
    _check_agent(agent)
    check_options(factory, options, name or "method")
    setting = Setting(
        agent.observation_space,
        agent.action_space,
        gamma=agent.gamma,
        device=str(agent.device),
        seed=agent.seed,
        policy=ActorCriticView(agent),
    )
    built = factory(setting, **options)
    if not isinstance(built, CreditMethod):
        raise TypeError(f"The method {name or factory!r} is not a delayed_plugins.CreditMethod.")
    return Attached(built, name, options)


def _check_agent(agent: Any) -> None:
    learner = type(agent).__name__
    if not isinstance(agent, BaseAlgorithm):
        raise TypeError(f"Expected an SB3 agent, such as PPO('MlpPolicy', env), got {agent!r}.")
    if isinstance(getattr(agent, "replay_buffer", None), HerReplayBuffer):
        raise ValueError(
            "HER recomputes the rewards of the steps that it relabels, "
            "so it would discard a method's credit."
        )
    if not hasattr(agent, "gamma"):
        raise ValueError(
            f"{learner} ranks whole episodes by their total reward, as ARS does, "
            "so moving reward between steps cannot change what it learns."
        )
    if not isinstance(agent, OnPolicyAlgorithm):
        raise ValueError(
            f"{learner} is off-policy, and credit methods attach to on-policy learners only: "
            "A2C, PPO, RecurrentPPO, MaskablePPO or TRPO."
        )
