"""Robust estimates over seeds, with 95% percentile-bootstrap intervals (Agarwal et al., 2021)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
TRIMMED = 0.25
# Stands for "never" in sums, where infinity would turn into NaN.
_NEVER = 1e100


class Estimate(NamedTuple):
    """Numbers, or arrays of one shape. One seed gives no interval, and so NaN bounds."""

    value: Any
    low: Any
    high: Any


NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def interquartile_mean(values: np.ndarray) -> Estimate:
    """(seeds, ...) -> the mean of the middle half, at each point apart.

    >>> float(interquartile_mean(np.array([0.0, 1.0, 2.0, 6.0, 100.0])).value)
    3.0
    """
    ordered, count = np.sort(values, axis=0), len(values)
    cut = int(TRIMMED * count)

    def from_ranks(ranks: np.ndarray, axis: int) -> np.ndarray:
        # Resampling ranks makes a whole curve one matrix product, not a sort at every point.
        kept = np.sort(np.atleast_2d(ranks))[:, cut : count - cut]
        weights = np.zeros((len(kept), count))
        np.add.at(weights, (np.arange(len(kept))[:, None], kept), 1 / kept.shape[1])
        means = ordered.T @ weights.T
        return means if ranks.ndim == 2 else means[..., 0]

    return _estimate(from_ranks, np.arange(count)) if count else NO_ESTIMATE


def mean(values: np.ndarray) -> Estimate:
    return _estimate(np.mean, values) if len(values) else NO_ESTIMATE


def median_to_solve(costs: np.ndarray) -> Estimate:
    """The median of costs that are infinite for unsolved runs.

    >>> median_to_solve(np.array([10, 30, np.inf]))
    Estimate(value=30.0, low=10.0, high=inf)
    """
    found = _estimate(np.median, np.minimum(costs, _NEVER))
    return Estimate(*(math.inf if each > _NEVER**0.5 else float(each) for each in found))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """The chance that one of our runs is higher than one of theirs. A tie counts half.

    >>> float(probability_of_improvement(np.array([1, 3]), np.array([1, 2])).value)
    0.625
    """

    def share_of_pairs(x: np.ndarray, y: np.ndarray, axis: int) -> np.ndarray:
        ranks = stats.rankdata(np.concatenate([x, y], axis), axis=axis)[..., : len(ours)]
        return (ranks.mean(axis) - (len(ours) + 1) / 2) / len(theirs)  # Mann and Whitney's U

    return _estimate(share_of_pairs, ours, theirs)


def _estimate(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> Estimate:
    value = statistic(*samples, axis=-1)
    if min(map(len, samples)) < 2:
        return Estimate(value, value * math.nan, value * math.nan)
    result = stats.bootstrap(
        samples, statistic, n_resamples=RESAMPLES, vectorized=True, method="percentile", rng=0
    )
    return Estimate(value, *result.confidence_interval)
