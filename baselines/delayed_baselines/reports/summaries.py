"""The figures of each group of runs, beside the best plain learner on its task."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from delayed_baselines.config import Q_COLUMNS
from delayed_baselines.reports import estimates
from delayed_baselines.reports.estimates import NO_ESTIMATE, Estimate
from delayed_baselines.reports.loading import Group, read_curve
from delayed_baselines.sweeps.tuning import cost

CURVE_POINTS = 100


@dataclass(frozen=True)
class Summary:
    group: Group
    score: Estimate
    frames_to_solve: Estimate
    seconds_to_solve: Estimate
    baseline: Group | None
    improvement: Estimate
    """The chance of solving sooner than `baseline`, or else of ending with a higher score."""
    higher_score: Estimate
    frames: np.ndarray
    curve: Estimate
    """The score at `frames`."""
    seconds: Estimate
    q_values: dict[str, Estimate]
    """The last of each Q column, if the runs have them."""
    q_curves: dict[str, tuple[np.ndarray, Estimate]]

    @property
    def solved(self) -> int:
        return sum(run.outcome.is_solved for run in self.group.runs)


def summarise(groups: list[Group]) -> list[Summary]:
    """`groups` must have each task's together."""
    summaries = []
    for _, same_task in itertools.groupby(groups, lambda group: group.task):
        rivals = list(same_task)
        horizon = max(column(group, "frames").max() for group in rivals)
        summaries += [_summary(group, best_plain(group, rivals), horizon) for group in rivals]
    return summaries


def column(group: Group, name: str) -> np.ndarray:
    """(runs,) one field of the runs' outcomes."""
    return np.array([getattr(run.outcome, name) for run in group.runs], float)


def accuracy_of(group: Group) -> Estimate:
    """A plain mean, so that a seed whose credit is wrong still shows."""
    values = np.array([run.credit["value"] for run in group.runs if run.credit])
    return estimates.mean(values)


def best_plain(group: Group, rivals: list[Group]) -> Group | None:
    """The best of the same learner with no method, unless that is `group`."""
    plain = [g for g in rivals if (g.config.algo, g.config.method) == (group.config.algo, "none")]
    best = min(plain, key=_weakness, default=None)
    return None if best is group else best


def _weakness(group: Group) -> tuple[float, ...]:
    """Tuning's order, but a crash must not hand a method a weaker rival."""
    outcomes = [replace(run.outcome, status="finished") for run in group.runs]
    return cost([each for each in outcomes if not math.isnan(each.score)] or outcomes)


def _summary(group: Group, baseline: Group | None, horizon: float) -> Summary:
    scores, config = column(group, "score"), group.config
    frames, seconds = (
        NO_ESTIMATE if config.solved is None else estimates.median_to_solve(column(group, name))
        for name in ("frames_to_solve", "seconds_to_solve")
    )
    improvement = higher_score = NO_ESTIMATE
    if baseline and not np.isnan([*scores, *column(baseline, "score")]).all():
        improvement = _chance(group, baseline, by_frames=True)
        # A run that stops when solved ends on the threshold, however good it is.
        if not (config.until_solved or baseline.config.until_solved):
            higher_score = _chance(group, baseline, by_frames=False)
    end = min(horizon, config.steps) if config.until_solved else column(group, "frames").max()
    recorded = (name for name in Q_COLUMNS if not np.isnan(column(group, name)).all())
    values = {name: typical(column(group, name)) for name in recorded}
    return Summary(
        group,
        typical(scores),
        frames,
        seconds,
        baseline,
        improvement,
        higher_score,
        *_curve(group, end),
        typical(column(group, "seconds")),
        values,
        {name: _curve(group, end, name) for name in values},
    )


def typical(values: np.ndarray) -> Estimate:
    return estimates.interquartile_mean(values[~np.isnan(values)])


def _chance(group: Group, baseline: Group, by_frames: bool) -> Estimate:
    scores, frames = (
        np.concatenate([column(group, name), column(baseline, name)])
        for name in ("score", "frames_to_solve")
    )
    merits = np.stack([-frames, np.nan_to_num(scores, nan=-math.inf)], 1)
    if by_frames:
        merits[np.isfinite(frames), 1] = 0  # solving on the same frame is a tie
    _, ranks = np.unique(merits if by_frames else merits[:, 1:], axis=0, return_inverse=True)
    return estimates.probability_of_improvement(*np.split(ranks.ravel(), [len(group.runs)]))


def _curve(group: Group, end: float, q_column: str | None = None) -> tuple[np.ndarray, Estimate]:
    """From when every run has a score. A run that ends sooner than `end` keeps its last one."""
    curves = [
        curve for run in group.runs if len(curve := read_curve(run.folder, run.config, q_column))
    ]
    if not curves:
        return np.empty(0), Estimate(*np.empty((3, 0)))
    frames = np.unique(np.linspace(max(c[0, 0] for c in curves), end, CURVE_POINTS).round())
    scores = np.array([np.interp(frames, curve[:, 0], curve[:, 3]) for curve in curves])
    return frames, estimates.interquartile_mean(scores)
