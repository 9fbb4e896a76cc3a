"""Expands a sweep into its runs, and gives each a folder."""

import hashlib
import itertools
import math
import random
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from delayed_baselines.config import TASK_FIELDS, Key, as_text, describe, overlay
from delayed_baselines.sweeps.spec import MAX_RUNS, Entry, Layer, Sweep

MAX_NAME_BYTES = 100


@dataclass(frozen=True, eq=False)
class Candidate:
    """One set of choices for `presets.configure`, short of a seed."""

    task: str
    learner: str
    tuned: list[str]
    """The values that tuning gave it, as name=value."""
    choices: dict[str, Any]
    stand_in: "Candidate | None" = None
    """The same on a cheaper form of the task, which several tasks may share."""

    @property
    def trial(self) -> "Candidate":
        """What its tuning runs train."""
        return self.stand_in or self

    def folder(self, is_tuning: bool = False) -> Path:
        names = [self.task, self.learner, *([", ".join(self.tuned)] if self.tuned else [])]
        return Path(*["tuning"] * is_tuning, *map(folder_name, names))


Arm = list[Candidate]
"""A learner and method on a task: one row of the report, after tuning has picked a candidate."""


def plan(sweep: Sweep) -> list[Arm]:
    """Every arm, tasks first."""
    cells, total = [], 0
    learners = [(algo, method) for algo in sweep.algos for method in algo.methods or sweep.methods]
    for env, (algo, method) in itertools.product(sweep.envs, learners):
        if algo.envs and env.label not in algo.envs:
            continue
        entries = env, algo, method
        layer = _merged(sweep, *entries)
        candidates = min(_size(_of_kind(layer, "tune")), sweep.candidates)
        tuning_runs = candidates * len(sweep.tuning_seeds) if candidates > 1 else 0
        total += _size(_of_kind(layer, "grid")) * (len(sweep.seeds) + tuning_runs)
        if total > MAX_RUNS:
            raise ValueError(f"This sweep has over {MAX_RUNS:,} runs, the most that one can have.")
        if tuning_runs and (shared := set(sweep.seeds) & set(sweep.tuning_seeds)):
            raise ValueError(f"Seed {min(shared)} is also a tuning seed, which would flatter it.")
        cells.append((entries, layer))
    if _has_method_options(sweep.layer) and all(m.name == "none" for _, m in learners):
        raise ValueError("method_kwargs is set, but the only method is none, which takes none.")
    arms = [arm for entries, layer in cells for arm in _arms(*entries, layer, sweep.candidates)]
    _check_folders(arms)
    positions = task_positions(arms)
    return sorted(arms, key=lambda arm: positions[arm[0].task])


def with_words(arms: list[Arm], text: str) -> list[Arm]:
    """Those whose task and learner, between them, have every word of `text` in any letter case."""

    def words(label: str) -> set[str]:
        return set(re.findall(r"[^\s,|]+", label.casefold()))

    chosen = [arm for arm in arms if words(text) <= words(f"{arm[0].task} {arm[0].learner}")]
    if not chosen:
        raise ValueError(f"No group has all the words {text!r}. A dry run lists the groups.")
    return chosen


def task_positions(arms: list[Arm]) -> dict[str, int]:
    return {task: i for i, task in enumerate(dict.fromkeys(arm[0].task for arm in arms))}


def folder_name(label: str) -> str:
    """A label as a name that any file system and shell takes.

    >>> folder_name("KeyGifts-v0, gift_reward=[0, 10]"), folder_name("../ppo + trt")
    ('KeyGifts-v0,gift_reward=0,10', 'ppo+trt')
    """
    label = unicodedata.normalize("NFC", label)  # é is one letter, however it was typed
    tight = re.sub(r" *([,+=]) *", r"\1", re.sub(r"[\[\]{}]", "", label))
    name = re.sub(r"[^\w.,=+-]+", "_", tight).lstrip("._-").rstrip(".")
    if 0 < len(name.encode()) <= MAX_NAME_BYTES and name.lower() not in ("tuning", "report"):
        return name
    short = name.encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore")
    return f"{short}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def _has_method_options(layer: Layer) -> bool:
    return any(key[0] == "method_kwargs" for key in layer)


def _merged(sweep: Sweep, env: Entry, algo: Entry, method: Entry) -> Layer:
    """The nearer to the method a setting stands, the more it counts."""
    shared = sweep.layer | env.layer | algo.layer
    if method.name == "none":
        shared = {key: choice for key, choice in shared.items() if key[0] != "method_kwargs"}
    layer = shared | method.layer | sweep.overrides
    if ("steps",) not in layer:
        # The presets' own budgets differ by method.
        raise ValueError("Give every learner one budget above the first [table]: steps = 100_000.")
    return layer


def _of_kind(layer: Layer, kind: str) -> dict[Key, list[Any]]:
    return {key: layer[key].values for key in sorted(layer) if layer[key].kind == kind}


def _size(axes: Mapping[Key, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _point(axes: Mapping[Key, list[Any]], index: int) -> dict[Key, Any]:
    """Combination `index` of the axes' values, in which the last axis changes fastest."""
    point = {}
    for key, values in reversed(list(axes.items())):
        index, position = divmod(index, len(values))
        point[key] = values[position]
    return {key: point[key] for key in axes}


def _candidates(axes: Mapping[Key, list[Any]], limit: int) -> list[dict[Key, Any]]:
    """Every combination, or the first and a random sample that a higher limit only extends."""
    size, rng = _size(axes), random.Random(0)
    chosen = dict.fromkeys(range(size) if size <= limit else [0])
    while len(chosen) < min(size, limit):
        chosen[rng.randrange(size)] = None
    return [_point(axes, index) for index in chosen]


def _arms(env: Entry, algo: Entry, method: Entry, layer: Layer, limit: int) -> Iterator[Arm]:
    names = {"env": env.name, "algo": algo.name, "method": method.name}
    fixed, grid = _point(_of_kind(layer, "fixed"), 0), _of_kind(layer, "grid")
    candidates = _candidates(_of_kind(layer, "tune"), limit)
    learner = f"{algo.label} + {method.label}"
    if method.name == "none":
        learner = algo.label if method.label == "none" else f"{algo.label}, {method.label}"
    cheaper, trials = _point(_of_kind(env.tuning_on, "fixed"), 0), dict[str, Candidate]()
    if ("steps",) in cheaper.keys() & fixed.keys():  # --steps may have cut the runs shorter still
        cheaper["steps",] = min(cheaper["steps",], fixed["steps",])
    for key in cheaper.keys() & candidates[0].keys():
        raise ValueError(f"{'.'.join(key)} is in tune, and is also set in tuning_on. Keep one.")

    def candidate(
        point: dict[Key, Any], tuned: dict[Key, Any], changes: dict[Key, Any]
    ) -> Candidate:
        is_of_task = {key: key[0] in TASK_FIELDS or key in changes for key in point | changes}
        of_task = _described({k: v for k, v in (point | changes).items() if is_of_task[k]})
        of_learner = _described({k: v for k, v in point.items() if not is_of_task[k]})
        labels = ", ".join([env.label, *of_task]), ", ".join([learner, *of_learner])
        choices = names | _nested(fixed | point | tuned | changes)
        return Candidate(*labels, _described(tuned), choices)

    def with_stand_in(point: dict[Key, Any], tuned: dict[Key, Any]) -> Candidate:
        trial = candidate(point, tuned, cheaper)
        shared = trials.setdefault(str((trial.task, trial.learner, trial.tuned)), trial)
        return replace(candidate(point, tuned, {}), stand_in=shared)

    for index in range(_size(grid)):
        point = _point(grid, index)
        if cheaper and len(candidates) > 1:
            yield [with_stand_in(point, tuned) for tuned in candidates]
        else:
            yield [candidate(point, tuned, {}) for tuned in candidates]


def _described(point: Mapping[Key, Any]) -> list[str]:
    return describe({key: as_text(value) for key, value in point.items()})


def _nested(point: Mapping[Key, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in point.items():
        for name in reversed(key):
            value = {name: value}
        tree = overlay(tree, value)
    return tree


def _check_folders(arms: list[Arm]) -> None:
    owners: dict[str, Candidate] = {}
    for candidate in itertools.chain(*arms):
        # Without case, as on macOS and Windows.
        other = owners.setdefault(str(candidate.folder()).casefold(), candidate)
        if other is not candidate:
            raise ValueError(
                f"Two groups of runs would share the folder {candidate.folder()}. "
                "Give them labels that differ by more than case and punctuation."
            )
