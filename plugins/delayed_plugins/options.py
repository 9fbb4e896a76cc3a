"""Checks of the names and values that users type, with messages that name the cause."""

import difflib
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

MAX_LISTED = 30
_SCALARS: dict[Any, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    dict: (dict, "a mapping"),
    types.NoneType: (types.NoneType, "None"),
}


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """One line that rejects `name` and offers the nearest valid names.

    >>> unknown_name("learner", "PP0", ["a2c", "ppo"])
    "Unknown learner 'PP0'. Did you mean ppo?"
    """
    by_lower_case = {choice.lower(): choice for choice in sorted(valid)}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case)
    if nearest:
        hint = f"Did you mean {' or '.join(by_lower_case[match] for match in nearest)}?"
    elif len(by_lower_case) > MAX_LISTED:
        nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, cutoff=0)
        hint = f"The nearest are {', '.join(by_lower_case[match] for match in nearest)}."
    else:
        hint = f"Choose from: {', '.join(by_lower_case.values()) or '(there are none)'}."
    return f"Unknown {kind} {name!r}. {hint}"


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Raise ValueError unless low <= value <= high. NaN is outside every range."""
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {value!r}.")


def check_options(target: Callable[..., Any], options: Mapping[str, Any], owner: str) -> None:
    """Raise ValueError unless `target`'s signature accepts the names and types of `options`.

    Annotations other than scalars, literals and their unions are left for `target` to check.
    """
    try:
        parameters = inspect.signature(target, eval_str=True).parameters
    except NameError:  # an annotation names something imported for type checkers only
        parameters = inspect.signature(target).parameters
    takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, value in options.items():
        if name in parameters:
            _check_value(f"{name} for {owner}", value, parameters[name].annotation)
        elif not takes_any_name:
            optional = [p.name for p in parameters.values() if p.default is not p.empty]
            public = [known for known in optional if not known.startswith("_")]
            raise ValueError(unknown_name(f"{owner} option", name, public))


def _check_value(label: str, value: Any, annotation: Any) -> None:
    origin = typing.get_origin(annotation)
    if origin is Literal:
        if value not in typing.get_args(annotation):
            raise ValueError(unknown_name(label, value, map(str, typing.get_args(annotation))))
        return
    is_union = origin in (types.UnionType, typing.Union)
    members = typing.get_args(annotation) if is_union else (annotation,)
    kinds = [typing.get_origin(member) or member for member in members]
    # A callable alternative, such as a schedule, still rules out text and lists.
    if Callable in kinds and callable(value):
        return
    kinds = [kind for kind in kinds if kind is not Callable]
    if not kinds or any(kind not in _SCALARS for kind in kinds):
        return
    accepted = tuple(_SCALARS[kind][0] for kind in kinds)
    if not isinstance(value, accepted) or (isinstance(value, bool) and bool not in kinds):
        expected = " or ".join(_SCALARS[kind][1] for kind in kinds)
        raise ValueError(f"{label} must be {expected}, got {value!r}.")
