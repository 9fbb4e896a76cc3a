"""Reads a sweep's TOML into plain data, and refuses what it cannot mean."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym

import delayed_envs  # noqa: F401 (registers the ids)
from delayed_baselines.arguments import parse_value
from delayed_baselines.config import TASK_FIELDS, Key, RunConfig, as_text, flatten
from delayed_plugins import LEARNERS, METHODS, check_options, check_range, stack_names, unknown_name

MAX_RUNS = 100_000
MAX_CHARACTERS = 1_000_000
FIRST_TUNING_SEED = 1000

OWN_KEYS = ("env", "algo", "method", "seeds", "tuning_seeds", "candidates")
OPTIONS = ("env_kwargs", "algo_kwargs", "method_kwargs")
SETTINGS = (
    *("steps", "n_envs", "device", "policy", "normalize_reward", "delay_reward", "score"),
    *("solved", "window", "until_solved", "independent", "large_batch", "preset", "wrappers"),
    *OPTIONS,
)
ENTRY_KEYS = {"env": ("tuning_on",), "algo": ("method", "env"), "method": ()}
RELABEL = " Give each a label of its own."
DEFAULTS = {"algo": "ppo", "method": ["none", "trt"], "seeds": 5, "tuning_seeds": 3}
SYNONYMS = {
    **dict.fromkeys(["envs", "task", "tasks"], "env"),
    **dict.fromkeys(["algos", "learner", "learners"], "algo"),
    **{"methods": "method", "wrapper": "wrappers"},
}


@dataclass(frozen=True)
class Choice:
    """The values of one setting: one to use, each to report, or the best to be chosen."""

    kind: Literal["fixed", "grid", "tune"]
    values: list[Any]


Layer = dict[Key, Choice]


@dataclass(frozen=True)
class Entry:
    """One task, learner or method, with the settings that only it has."""

    name: str
    label: str
    layer: Layer
    methods: list["Entry"]
    """A learner's own, in place of the sweep's."""
    envs: list[str]
    """The labels of the only tasks that a learner is for."""
    tuning_on: Layer
    """What a task's tuning runs change of it, so that they cost less."""


@dataclass(frozen=True)
class Sweep:
    envs: list[Entry]
    algos: list[Entry]
    methods: list[Entry]
    layer: Layer
    seeds: list[int]
    tuning_seeds: list[int]
    candidates: int
    """The most combinations that tuning tries for each learner."""
    overrides: Layer
    """The command line's, above all else."""


def builtin_sweeps() -> dict[str, Any]:
    paths = files(__package__).joinpath("builtin").iterdir()
    return {path.name.removesuffix(".toml"): path for path in sorted(paths, key=str)}


def read_sweep(name_or_file: str, seeds: int | None = None, **overrides: Any) -> Sweep:
    """The sweep in a file or of a built-in name. An override of None is no override."""
    builtin, path = builtin_sweeps(), Path(name_or_file)
    source = path if path.is_file() else builtin.get(name_or_file)
    if source is None:
        raise ValueError(f"There is no file {path}. {unknown_name('sweep', name_or_file, builtin)}")
    try:
        with source.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"A sweep's file can have {MAX_CHARACTERS:,} characters at most.")
        table = tomllib.loads(text, parse_float=_number)
        return parse_sweep(table, seeds, {k: v for k, v in overrides.items() if v is not None})
    except UnicodeDecodeError as error:
        raise ValueError(f"{name_or_file} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1][:100]
        raise ValueError(  # in ASCII, which shows up look-alike quotes and spaces
            f"{name_or_file} is not valid TOML: {error}: {line!a}. Text needs straight quotes, "
            "true and false are lower case, and a comment starts with #."
        ) from error
    except ValueError as error:
        raise ValueError(f"{name_or_file}: {error}") from error


def with_method(sweep: Sweep, name: str) -> Sweep:
    """The sweep with one method alone. One that it does not list takes the place of the others."""
    (new,), algos = _entries("method", name, METHODS.names()), []
    for algo in sweep.algos:
        methods = algo.methods or sweep.methods
        own = [method for method in methods if method.name == new.name]
        if own or any(method.name != "none" for method in methods):
            algos.append(replace(algo, methods=own or [new]))
    if not algos:
        raise ValueError("This sweep has only plain learners, so there is no method to replace.")
    return replace(sweep, algos=algos)


def parse_sweep(table: dict[str, Any], seeds: int | None, overrides: dict[str, Any]) -> Sweep:
    top = DEFAULTS | _known_keys(table, (*OWN_KEYS, *SETTINGS, "grid", "tune"))
    if "env" not in top:
        raise ValueError('Name a task above the first [table], as in env = "KeyGifts-v0".')
    report_seeds = _seeds("seeds", top["seeds"] if seeds is None else seeds, 0)
    candidates = _whole("candidates", top.get("candidates", MAX_RUNS))
    check_range("candidates", candidates, 1, MAX_RUNS)
    envs = _entries("env", top["env"], gym.registry)
    algos = _entries("algo", top["algo"], LEARNERS.names())
    _check_pairing([env.label for env in envs], algos)
    return Sweep(
        envs,
        algos,
        _entries("method", top["method"], METHODS.names()),
        _layer({name: value for name, value in top.items() if name not in OWN_KEYS}),
        report_seeds,
        _seeds("tuning_seeds", top["tuning_seeds"], FIRST_TUNING_SEED),
        candidates,
        _layer(overrides),
    )


def _check_pairing(labels: list[str], algos: list[Entry]) -> None:
    for label in (label for algo in algos for label in algo.envs if label not in labels):
        raise ValueError(unknown_name("env label", label, labels))
    for label in labels:
        learners = [algo.label for algo in algos if label in (algo.envs or labels)]
        _check_distinct("algo", learners, RELABEL)
        if not learners:
            raise ValueError(f"No algo lists the env {label}, so nothing would train on it.")


def _number(text: str) -> float:
    """TOML makes 4e5 a float, where a count is meant as often as not."""
    value = parse_value(text)
    return float(text) if isinstance(value, str) else value


def _known_keys(table: Any, valid: Iterable[str], where: str = "") -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, as in [{where}], got {as_text(table)}.")
    known: dict[str, Any] = {}
    for typed, value in table.items():
        name = typed.strip().lower().replace("-", "_")
        name = SYNONYMS.get(name, name)
        if name not in valid:
            raise ValueError(
                f"{unknown_name(f'{where} key'.strip(), typed, valid)} An option of a task, "
                f"learner or method goes under its table, as in env_kwargs.{name}."
            )
        if name in known:
            raise ValueError(f"{name} is given twice.")
        known[name] = value
    return known


def _listed(name: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values:
        raise ValueError(f"{name} is an empty list.")
    return values


def _check_distinct(name: str, texts: list[str], advice: str = "") -> None:
    seen = set()
    for text in texts:
        if text in seen:
            raise ValueError(f"{name} has {text} twice.{advice}")
        seen.add(text)


def _whole(name: str, value: Any) -> int:
    number = parse_value(value) if isinstance(value, str) else value
    if type(number) not in (int, float) or number % 1 != 0:
        raise ValueError(f"{name} must be a whole number, got {value!r}.")
    return int(number)


def _seeds(name: str, value: Any, first: int) -> list[int]:
    """A list of seeds, or how many to take from `first` on."""
    if not isinstance(value, list):
        check_range(name, count := _whole(name, value), 1, MAX_RUNS)
        return list(range(first, first + count))
    seeds = [_whole(f"Each of {name}", seed) for seed in _listed(name, value)]
    for seed in seeds:
        check_range(f"Each of {name}", seed, 0, 2**32 - 1)
    _check_distinct(name, list(map(str, seeds)))
    return seeds


def _entries(axis: str, value: Any, known: Iterable[str]) -> list[Entry]:
    entries, names = [], set(known)
    by_lower_case = {name.lower(): name for name in names}
    for item in _listed(axis, value):
        table = item if isinstance(item, dict) else {"name": item}
        own = ENTRY_KEYS[axis]
        table = _known_keys(table, ("name", "label", *own, *SETTINGS, "grid", "tune"), axis)
        name, label = table.pop("name", None), table.pop("label", None)
        if not isinstance(name, str):
            raise ValueError(f'Each {axis} is a name in quotes, or a table with name = "...".')
        parts = stack_names(name) if axis == "method" else [name]
        name = "+".join(
            p if p in names else by_lower_case.get(p.strip().lower(), p.strip()) for p in parts
        )
        methods = _entries("method", table["method"], METHODS.names()) if "method" in table else []
        envs = list(map(as_text, _listed("env", table["env"]))) if "env" in table else []
        cheaper = _layer(_known_keys(table.get("tuning_on", {}), SETTINGS, "tuning_on"))
        label = as_text(label) if label else name
        entries.append(Entry(name, label, _layer(table), methods, envs, cheaper))
    if axis != "algo":  # learners for different tasks may share a label
        _check_distinct(axis, [entry.label for entry in entries], RELABEL)
    return entries


def _layer(table: dict[str, Any]) -> Layer:
    fixed = {name: value for name, value in table.items() if name in SETTINGS}
    layer = {key: Choice("fixed", [_checked(key, value)]) for key, value in _leaves(fixed)}
    for kind in ("grid", "tune"):
        for key, value in _leaves(_known_keys(table.get(kind, {}), SETTINGS, kind)):
            name = ".".join(key)
            if key in layer:
                raise ValueError(f"{name} is in {kind}, and is also set beside it. Keep one.")
            if kind == "tune" and key[0] in (*TASK_FIELDS, "steps"):
                raise ValueError(f"Tuning {name} would choose an easier task. Move it to grid.")
            values = [_checked(key, each) for each in _listed(f"{kind}.{name}", value)]
            _check_distinct(f"{kind}.{name}", list(map(as_text, values)))
            layer[key] = Choice(kind, values)
    return layer


def _leaves(settings: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    for name, value in settings.items():
        is_table = name in OPTIONS and isinstance(value, dict)
        for key, leaf in (flatten(value) if is_table else {(): value}).items():
            yield (name, *(part.replace("-", "_") for part in key[:1]), *key[1:]), leaf


def _checked(key: Key, value: Any) -> Any:
    """`value` in the type of its run field. Options are checked by those who take them."""
    name = ".".join(key)
    _check_plain(name, value)
    if len(key) > 1:
        return value
    if name == "wrappers":
        return [_wrapper(each) for each in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        raise ValueError(f"{name} takes one value. To try several, put it under [grid].")
    if name in ("steps", "n_envs", "window"):
        return _whole(name, value)
    if isinstance(value, str) and name not in ("score", "policy"):
        value = parse_value(value.lower())
    if name not in ("large_batch", "preset"):
        check_options(RunConfig, {name: value}, "a run")
    elif not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, got {value!r}.")
    return value


def _wrapper(value: Any) -> dict[str, Any]:
    table = value if isinstance(value, dict) else {"name": value}
    if not isinstance(table.get("name"), str):
        raise ValueError('Each wrapper is "module:Class", or a table with that as its name.')
    return table


def _check_plain(name: str, value: Any) -> None:
    if isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            _check_plain(name, member)
    elif not isinstance(value, str | int | float):
        raise ValueError(f"{name} holds the date or time {value}. Put it in quotes.")
