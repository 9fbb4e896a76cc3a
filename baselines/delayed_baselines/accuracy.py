"""Scores credit against the truth, which a task tells in `info` and no method sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

DENSE, DECISIVE, BEFORE = "dense_reward", "decisive_step", "decisive_before"
MEANINGS = {
    "hits": "the share of episodes in which the decisive step got the most credit",
    "correlation": "the correlation of credit with the withheld dense reward",
}

FEW_EPISODES = 8

Info = Mapping[str, Any]


@dataclass(frozen=True)
class Truth:
    """What earned one episode's reward."""

    dense: np.ndarray | None
    """(T,) the reward that each step earned, if the task withheld it."""
    decisive: int | None
    """The step that decided the payout, if one did."""
    before: int
    """The decisive step is compared with those before this one."""

    @classmethod
    def of(cls, infos: Sequence[Info]) -> Self | None:
        """From the `info` of each step, or None if the task tells nothing."""
        last = infos[-1]
        if DECISIVE in last:
            step = int(last[DECISIVE])
            return cls(None, step if step >= 0 else None, int(last.get(BEFORE, len(infos))))
        if DENSE in last:
            return cls(np.array([info.get(DENSE, 0) for info in infos], float), None, len(infos))
        return None


def hit(credit: np.ndarray, step: int) -> float:
    """Whether `step` has the most `credit`. A tie counts as a draw by lot would.

    >>> [hit(np.array([0.0, 2.0, 2.0, 1.0]), step) for step in (0, 1)]
    [0.0, 0.5]
    """
    is_top = credit >= credit.max() - 1e-6 * np.abs(credit).max()
    return float(is_top[step] / is_top.sum())


def accuracy(truths: Sequence[Truth], credits: Sequence[np.ndarray]) -> dict[str, Any] | None:
    """The `kind` of score, its `value` and its `episodes`; or None if none of them has a truth."""
    if dense := [truth.dense for truth in truths if truth.dense is not None]:
        earned, given = np.concatenate(dense), np.concatenate(credits)
        if np.ptp(earned) == 0:  # every step earned the same, so there is nothing to find
            return None
        value = np.corrcoef(earned, given)[0, 1] if np.ptp(given) else 0
        return {"kind": "correlation", "value": float(value), "episodes": len(dense)}
    hits = [
        hit(credit[: truth.before], truth.decisive)
        for truth, credit in zip(truths, credits, strict=True)
        if truth.decisive is not None
    ]
    return {"kind": "hits", "value": float(np.mean(hits)), "episodes": len(hits)} if hits else None


def describe(score: Mapping[str, Any]) -> str:
    meaning = MEANINGS[score["kind"]]
    return f"Credit accuracy: {score['value']:.2f}, {meaning} (episodes: {score['episodes']:,})."
