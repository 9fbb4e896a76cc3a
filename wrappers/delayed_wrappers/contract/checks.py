"""`check_method`: what every learner's adapter takes for granted of a credit method."""

import io
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from delayed_plugins import CreditMethod, Episodes, Setting
from delayed_plugins.saved import plain_number
from delayed_wrappers import checked
from delayed_wrappers.contract.samples import MAX_STEPS, SPACES, FixedPolicy, piece, sample_episodes
from delayed_wrappers.factories import MethodChoice, credit_method, is_for_teams

BATCH_EPISODES, MIN_BATCHES, MAX_BATCHES = 64, 6, 200
TOLERANCE = 1e-3  # of the largest credit or reward: batches of other shapes round otherwise


@dataclass(frozen=True)
class Trial:
    build: Callable[[Mapping[str, Any]], CreditMethod]
    """A new one in the same setting, with these options."""
    method: CreditMethod
    """Fitted on `batches`."""
    batches: list[Episodes]
    episodes: Episodes
    """Which it has not seen."""


def check_method(
    method: MethodChoice,
    *,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    device: str = "cpu",
    **options: Any,
) -> None:
    """Fit `method` on toy episodes, and raise AssertionError at the first promise that it breaks.

    It is tried on three pairs of spaces, but for a space that is given.

    >>> check_method("uniform")
    """
    given = observation_space, action_space
    for index, pair in enumerate(SPACES[:1] if None not in given else SPACES):
        seen, done = (p if g is None else g for p, g in zip(pair, given, strict=True))
        team = index + 1 if is_for_teams(method) else None
        policy = None if team else FixedPolicy(seen, device)
        setting = Setting(seen, done, device=device, seed=0, n_agents=team, policy=policy)
        trial = _trial(method, setting, options)
        for name, check in CHECKS.items():
            try:
                check(replace(trial, episodes=deepcopy(trial.episodes)))
            except Exception as error:
                cause = error if isinstance(error, AssertionError) else f"it raised {error!r}"
                raise AssertionError(
                    f"{type(trial.method).__name__} fails the check of {name}, with observations "
                    f"in {seen} and actions in {done}: {cause}"
                ) from error


def _trial(method: MethodChoice, setting: Setting, options: dict[str, Any]) -> Trial:
    def build(own: Mapping[str, Any]) -> CreditMethod:
        return credit_method(method, setting, options | dict(own))

    built, batches = build({}), list[Episodes]()
    while len(batches) < MIN_BATCHES or not built.is_ready:
        _require(len(batches) < MAX_BATCHES, f"{type(built).__name__} never becomes ready.")
        batches.append(sample_episodes(setting, BATCH_EPISODES, len(batches) + 1))
        _fit(built, batches[-1])
    return Trial(build, built, batches, sample_episodes(setting, 6, 0))


def _shapes(trial: Trial) -> None:
    episodes = trial.episodes
    for method in (trial.build({}), trial.method):  # credit may be asked for before any fit
        credit = method.credit(episodes)
        _require(isinstance(credit, np.ndarray), "credit() must return a NumPy array.")
        checked.check_shape(method, credit, checked.credit_shape(method, episodes))
        _require(np.isfinite(credit).all(), "its credit is NaN or infinite.")
    for name, values in trial.method.explain(episodes[1]).items():
        fits = np.ndim(values) in (1, 2) and np.shape(values)[-1] == MAX_STEPS
        _require(
            fits, f"explain() gave {name} the shape {np.shape(values)}, not (T,) or (rows, T)."
        )


def _purity(trial: Trial) -> None:
    method, episodes = trial.method, deepcopy(trial.episodes)
    state, first = deepcopy(method.state()), method.credit(episodes).copy()
    _same(trial, method.credit(episodes), first, "a second call gave other credit")
    _require(_is_equal(method.state(), state), "credit() changed its state.")
    _same(trial, method.credit(checked.encoded(method, episodes)), first, "encode_once changed it")
    _fit(trial.build({}), episodes)
    for name in ("observations", "actions", "last_observations"):
        is_kept = _is_equal(getattr(episodes, name), getattr(trial.episodes, name))
        _require(is_kept, f"it changed the episodes' {name}, which the learner also uses.")


def _padding(trial: Trial) -> None:
    method, episodes = trial.method, trial.episodes
    alone = np.concatenate([method.credit(episodes[index]) for index in range(len(episodes))])
    problem = "an episode got other credit beside longer and shorter ones than alone"
    _same(trial, method.credit(episodes), alone, problem)


def _causality(trial: Trial) -> None:
    method, episodes = trial.method, trial.episodes
    if not method.causal:
        return
    for episode in (episodes[index] for index in range(1, len(episodes))):
        whole, length = method.credit(episode), episode.lengths[0]
        for stop in range(1, length):
            problem = "it declares causal, but a step's credit depends on later steps"
            _same(trial, method.credit(piece(episode, 0, stop)), whole[:stop], problem)
        carries: list[Any] = [None]
        for start, stop in pairwise(sorted({0, 1, length // 2, length})):
            credit, carries = method.continue_credit(piece(episode, start, stop), carries)
            _same(trial, credit, whole[start:stop], "continue_credit() and credit() disagree")


def _return(trial: Trial) -> None:
    episodes = trial.episodes
    for method in (trial.build({}), trial.method) if trial.method.keeps_return else ():
        sums = episodes.pad(method.credit(episodes)).reshape(len(episodes), -1).sum(1)
        _same(trial, sums, episodes.returns, "it declares keeps_return, but sums to another total")


def _seeding(trial: Trial) -> None:
    twin = trial.build({})
    for batch in trial.batches:
        _fit(twin, batch)
    problem = "the same seed and episodes gave other credit, so draw from setting.seed"
    _same(trial, twin.credit(trial.episodes), trial.method.credit(trial.episodes), problem)


def _saving(trial: Trial) -> None:
    """The last check, since it goes on fitting."""
    method, episodes, file = trial.method, trial.episodes, io.BytesIO()
    np.savez(file, allow_pickle=False, **method.state())
    loaded = trial.build(json.loads(json.dumps(method.options, default=plain_number)))
    loaded.restore(dict(np.load(io.BytesIO(file.getvalue()))))
    _same(
        trial, loaded.credit(episodes), method.credit(episodes), "a loaded copy gave other credit"
    )
    for each in (method, loaded):
        _fit(each, trial.batches[0])
    problem = "a loaded copy learned otherwise, so state() leaves something out"
    _same(trial, loaded.credit(episodes), method.credit(episodes), problem)


CHECKS = {
    "shapes": _shapes,
    "purity": _purity,
    "padding": _padding,
    "causality": _causality,
    "return preservation": _return,
    "seeding": _seeding,
    "save and load": _saving,
}


def _fit(method: CreditMethod, episodes: Episodes) -> None:
    checked.fitted(method, checked.encoded(method, episodes))


def _same(trial: Trial, got: np.ndarray, expected: np.ndarray, problem: str) -> None:
    gap, size = np.abs(got - expected).max(), np.abs(expected).max()
    limit = TOLERANCE * max(size, np.abs(trial.episodes.rewards).mean())
    _require(gap <= limit, f"{problem} (by {gap:.3g}).")


def _is_equal(ours: Any, theirs: Any) -> bool:
    try:
        np.testing.assert_equal(ours, theirs)
    except AssertionError:
        return False
    return True


def _require(holds: Any, problem: str) -> None:
    """Unlike `assert`, this stays under `python -O`."""
    if not holds:
        raise AssertionError(problem)
