"""Several methods under one name, innermost first, as in "trt+n-step"."""

from collections.abc import Mapping, Sequence
from typing import Any

from delayed_plugins.discovery import METHODS
from delayed_plugins.options import unknown_name
from delayed_plugins.replay import ReplayMethod


def stack_names(name: str) -> list[str]:
    names = [part.strip() for part in name.split("+")]
    if "," in name or (len(names) > 1 and ("none" in names or "" in names)):
        raise ValueError(f"Cannot stack {name!r}: join methods other than none, as in trt+n-step.")
    return names


def is_replay_method(name: str) -> bool:
    plugin = METHODS.load(name)
    return isinstance(plugin, type) and issubclass(plugin, ReplayMethod)


def split_options(names: Sequence[str], options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each method's options. They stand under its name, which a lone method may leave out.

    >>> split_options(["trt", "n-step"], {"N-step": {"n": 5}}), split_options(["per"], {"alpha": 1})
    ([{}, {'n': 5}], [{'alpha': 1}])
    """
    keys = [option_key(name) for name in names]
    named = {option_key(key): value for key, value in options.items() if isinstance(value, dict)}
    loose = {
        key: value
        for key, value in options.items()
        if not (isinstance(value, dict) and option_key(key) in keys)
    }
    if len(names) == 1:
        return [loose | named.get(keys[0], {})]
    for key, value in loose.items():
        if isinstance(value, dict):
            raise ValueError(unknown_name(f"method of {'+'.join(names)}", key, names))
        raise ValueError(
            f"In a stack, an option follows its method's name: write METHOD.{key}, "
            f"or in Python METHOD={{{key!r}: {value!r}}}, where METHOD is {' or '.join(keys)}."
        )
    return [dict(named.get(key, {})) for key in keys]


def option_key(name: str) -> str:
    """A method's name as a Python keyword."""
    return name.lower().replace("-", "_")
