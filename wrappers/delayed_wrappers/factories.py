"""Builds a method from its plugin name or its class, or says why it cannot be built."""

import inspect
from collections.abc import Callable
from typing import Any

from delayed_plugins import METHODS, CreditMethod, ReplayMethod, Setting, check_options

MethodChoice = str | Callable[..., CreditMethod | ReplayMethod]
"""A plugin's name or a method's class. A wrapper also takes several names joined by +."""


def name_of(method: MethodChoice) -> str | None:
    return method if isinstance(method, str) else METHODS.name_of(method)


def factory_of(method: MethodChoice) -> Any:
    factory = METHODS.load(method) if isinstance(method, str) else method
    is_other = isinstance(factory, type) and not issubclass(factory, CreditMethod | ReplayMethod)
    if not callable(factory) or is_other:
        raise TypeError(
            "A method is a plugin's name, or a subclass of CreditMethod or ReplayMethod, "
            f"not {factory!r}."
        )
    return factory


def is_for_teams(method: MethodChoice) -> bool:
    return getattr(factory_of(method), "for_teams", False)


def is_for_replay(method: MethodChoice) -> bool:
    factory = factory_of(method)
    return isinstance(factory, type) and issubclass(factory, ReplayMethod)


def check_method_options(method: MethodChoice, options: dict[str, Any]) -> None:
    factory = factory_of(method)
    is_undecorated = isinstance(factory, type) and "__init__" not in vars(factory)
    if is_undecorated and inspect.get_annotations(factory).keys() & options.keys():
        raise TypeError(f"{factory.__name__} needs @dataclass for its fields to be options.")
    check_options(factory, options, name_of(method) or "method")


def credit_method(method: MethodChoice, setting: Setting, options: dict[str, Any]) -> CreditMethod:
    factory = factory_of(method)
    name = name_of(method) or repr(factory)
    if is_for_replay(method):
        raise ValueError(f"{name} is a replay method: it samples steps, and gives them no credit.")
    check_method_options(method, options)
    built = factory(setting, **options)
    if not isinstance(built, CreditMethod):
        raise TypeError(f"The method {name} is not a delayed_plugins.CreditMethod.")
    if built.for_teams and not is_for_teams(method):
        raise TypeError(f"{name} builds a method for teams: set its for_teams too.")
    return built
