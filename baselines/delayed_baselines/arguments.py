"""Reads what users type on the command line. Nothing typed is ever run as code."""

import ast
from collections.abc import Iterable
from typing import Annotated, Any

import tyro
from tyro.constructors import PrimitiveConstructorSpec

_WORDS = {"true": True, "false": False, "none": None, "null": None}


class UsageError(Exception):
    """A mistyped argument. tyro would catch a ValueError and print a box of several lines."""


def parse_value(text: str) -> Any:
    """A Python literal if `text` is one, and otherwise the text itself.

    >>> [parse_value(text) for text in ("3", "1e-3", "4e5", "0,10", "True", "grid")]
    [3, 0.001, 400000, (0, 10), True, 'grid']
    """
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
    is_whole = isinstance(value, float) and "e" in text.lower() and value.is_integer()
    return int(value) if is_whole else value


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """`name=value` words as a dict, in which `table.name=value` makes a table.

    >>> parse_pairs(["delay=100", "gift-reward=0,10", "n-step.n=5"])
    {'delay': 100, 'gift_reward': (0, 10), 'n_step': {'n': 5}}
    """
    options: dict[str, Any] = {}
    for pair in pairs:
        path, equals, value = pair.partition("=")
        *tables, name = names = path.strip().replace("-", "_").split(".")
        if not (equals and all(map(str.isidentifier, names)) and value):
            raise UsageError(
                f"Expected name=value with no spaces, such as delay=100, got {pair!r}."
            )
        table: Any = options
        for key in tables:
            table = table.setdefault(key, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict) or name in table:
            raise UsageError(f"The option {'.'.join(names)} is given twice.")
        table[name] = parse_value(value)
    return options


def _number(kinds: tuple[type, ...], metavar: str, expected: str) -> PrimitiveConstructorSpec:
    def parse(words: list[str]) -> Any:
        value = parse_value(words[0])
        if type(value) not in kinds:
            raise UsageError(f"Expected {expected}, got {words[0]!r}.")
        return value

    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=parse,
        is_instance=lambda value: value is None or type(value) in kinds,
        str_from_instance=lambda value: [str(value)],
    )


_INTEGER = _number((int,), "INT", "a whole number, such as 400000 or 4e5")
Integer = Annotated[int, _INTEGER]
OptionalInteger = Annotated[int | None, _INTEGER]
_NUMBER = _number((int, float), "NUMBER", "a number")
Number = Annotated[float, _NUMBER]
OptionalNumber = Annotated[float | None, _NUMBER]
# A repeated flag adds to the earlier ones, which would otherwise be dropped without a word.
Pairs = Annotated[
    tuple[tuple[str, ...], ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(metavar="NAME=VALUE ...", help_behavior_hint=""),
]
Wrappers = Annotated[
    tuple[tuple[str, ...], ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(metavar="MODULE:NAME [NAME=VALUE ...]", help_behavior_hint="(repeatable)"),
]


def options_of(pairs: Pairs) -> dict[str, Any]:
    return parse_pairs(word for group in pairs for word in group)
