"""Ranks learners on tasks where some runs may have stopped short of the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from delayed_baselines.folders import Outcome
from delayed_baselines.reports.estimates import Estimate, median_to_solve
from delayed_baselines.reports.loading import Group
from delayed_baselines.sweeps.tuning import cost


@dataclass(frozen=True)
class Cell:
    """One learner on one task."""

    outcomes: list[Outcome]
    """One for each of the task's seeds, even those that have not run."""
    budget: int
    group: Group | None

    @property
    def solved(self) -> int:
        return sum(outcome.is_solved for outcome in self.outcomes)

    @property
    def undecided(self) -> list[Outcome]:
        return list(filter(self._is_open, self.outcomes))

    def to_solve(self) -> tuple[Estimate, Estimate]:
        """The median frames if the open runs were to solve it at once, and if they never did."""
        least = [o.frames if self._is_open(o) else o.frames_to_solve for o in self.outcomes]
        most = [each.frames_to_solve for each in self.outcomes]
        return median_to_solve(np.array(least, float)), median_to_solve(np.array(most))

    def _is_open(self, run: Outcome) -> bool:
        """Whether it might yet solve the task. One that crashed has failed to."""
        return not run.is_solved and run.frames < self.budget and run.status != "failed"


Table = dict[str, dict[str, Cell]]
"""By learner, best first, and then by task."""


def learner_of(group: Group) -> str:
    """The label without the algorithm, so that a method has one row under PPO and SAC."""
    if group.config.method == "none":
        return ", ".join(["plain", *group.learner.split(", ")[1:]])
    return group.learner.partition(" + ")[2] or group.learner


def standings(groups: Sequence[Group]) -> Table:
    """Learners by their share of runs solved, then by frames to solve, and then by score."""
    tasks = {group.task: [g for g in groups if g.task == group.task] for group in groups}
    table = {
        learner: {task: _cell(learner, rivals) for task, rivals in tasks.items()}
        for learner in dict.fromkeys(map(learner_of, groups))
    }
    return dict(sorted(table.items(), key=lambda row: weakness(*row[1].values())))


def weakness(*cells: Cell) -> tuple[float, ...]:
    """Tuning's order, with a crash as one more unsolved run."""
    return cost([replace(each, status="finished") for cell in cells for each in cell.outcomes])


def _cell(learner: str, rivals: list[Group]) -> Cell:
    group = next((each for each in rivals if learner_of(each) == learner), None)
    outcomes = [run.outcome for run in group.runs] if group else []
    # Counted against the most seeds of any rival, so that one lucky seed is no perfect score.
    missing = max(len(each.runs) for each in rivals) - len(outcomes)
    return Cell(outcomes + [Outcome()] * missing, max(each.config.steps for each in rivals), group)
