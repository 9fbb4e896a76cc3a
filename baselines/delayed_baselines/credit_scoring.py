"""Asks a run's method or learner for the credit of new episodes, and scores it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from delayed_baselines.accuracy import Truth, accuracy
from delayed_baselines.evaluation import Step, episodes_of, steps
from delayed_baselines.learners.teams.learner import TeamLearner
from delayed_baselines.runs import Run
from delayed_baselines.tasks import make_env
from delayed_plugins import LEARNERS, Episodes, map_observations
from delayed_plugins.stacks import is_replay_method, stack_names
from delayed_wrappers import make_vec_env
from delayed_wrappers.sb3.per_agent import agents_of

MIN_EPISODES, MAX_EPISODES, MAX_ENVS = 8, 100, 16
# Between those counts, scoring stops at so many steps, or at this share of the run's budget.
ENOUGH_STEPS, SHARE_OF_BUDGET = 40_000, 0.05


def has_credit(run: Run) -> bool:
    if run.config.method == "none":
        return hasattr(LEARNERS.load(run.config.algo), "credit")
    return not is_replay_method(stack_names(run.config.method)[0])


def credit_of(agent: Any, slots: Episodes, taken: Sequence[Step]) -> np.ndarray:
    """(slots, T) for the episodes that one team's slots played over the steps `taken`."""
    if not isinstance(agent, TeamLearner):
        return slots.pad(agent.credit(slots))
    states = masks = None
    if taken[0].states is not None:
        states = map_observations(lambda *rows: np.concatenate(rows), *(s.states for s in taken))
    if taken[0].masks is not None:
        masks = np.stack([np.asarray(step.masks) for step in taken], 1)
    return slots.pad(agent.credit(slots, states, masks))


def truth_of(taken: Sequence[Step], slots: Iterable[int]) -> Truth | None:
    """A team's dense reward is the mean of its agents', as its reward is."""
    truths = [Truth.of([step.infos[slot] for step in taken]) for slot in slots]
    dense = [truth.dense for truth in truths if truth and truth.dense is not None]
    return Truth(np.mean(dense, 0), None, len(taken)) if dense else truths[0]


def score_credit(run: Run, deterministic: bool = False) -> Mapping[str, Any] | None:
    """The accuracy of the run's credit, or None if it has no credit or its task tells no truth."""
    if not has_credit(run):
        return None
    config = run.config
    # No more at once than training held in memory.
    with closing(make_env(config)) as env:
        count = 1 if agents_of(env) else min(config.n_envs, MAX_ENVS)
    truths, credits = [], []
    with closing(make_vec_env(partial(make_env, config), count)) as envs:
        agent = run.load_agent(envs)
        for taken, slots in _episodes(agent, count, config.seed, deterministic):
            if (truth := truth_of(taken, slots)) is None:
                return None
            episodes = episodes_of(taken, slots)
            truths.append(truth)
            credits.append(credit_of(agent, episodes, taken).mean(0))
            if len(truths) % count == 0 and _is_enough(credits, config.steps):
                break
    return accuracy(truths, credits)


def _is_enough(episodes: Sequence[np.ndarray], budget: int) -> bool:
    has_steps = sum(map(len, episodes)) >= min(ENOUGH_STEPS, SHARE_OF_BUDGET * budget)
    return len(episodes) >= (MIN_EPISODES if has_steps else MAX_EPISODES)


def _episodes(
    agent: Any, count: int, seed: int, deterministic: bool
) -> Iterator[tuple[list[Step], range]]:
    """Endless rounds of one episode from each of `count` environments, with the slots of each."""
    for round_ in itertools.count():
        taken, playing = [], np.ones(count, bool)
        for step in steps(agent, seed + (round_ << 32), deterministic):
            taken.append(step)
            size = len(step.dones) // count
            for env in np.flatnonzero(playing & step.dones[::size]):
                playing[env] = False
                yield taken, range(env * size, (env + 1) * size)
            if not playing.any():
                break
