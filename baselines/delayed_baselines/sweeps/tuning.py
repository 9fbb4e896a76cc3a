"""Ranks a learner's candidates by their runs on the tuning seeds."""

import math
from collections.abc import Sequence
from statistics import fmean

from delayed_baselines.folders import Outcome


def cost(outcomes: Sequence[Outcome]) -> tuple[float, ...]:
    """Lower is better: fewer failures, more runs solved, in fewer frames, to a higher score.

    >>> slow, fast = (Outcome("finished", n, score=9, frames_to_solve=n) for n in (900, 100))
    >>> unsolved = Outcome("finished", 1000, score=8)
    >>> cost([fast, fast]) < cost([slow, slow]) < cost([fast, unsolved])
    True
    """
    solved = [math.log(each.frames_to_solve) for each in outcomes if each.is_solved]
    scores = [-math.inf if math.isnan(each.score) else each.score for each in outcomes]
    failures = fmean(each.status == "failed" for each in outcomes)
    return failures, -len(solved) / len(outcomes), fmean(solved or [0]), -fmean(scores)
