"""Prioritized experience replay (Schaul et al., 2016)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from delayed_plugins import ReplayMethod, Steps, check_options, check_range
from delayed_wrappers.arrays import largest

# Work on every row is done once this share of them has changed, so it is constant for each change.
REFRESH_SHARE = 0.25


@dataclass(eq=False)
class Prioritized(ReplayMethod):
    """Priority (|TD error| + epsilon) ** alpha, or rank ** -alpha, with the bias weighted away.

    A new row counts as having the largest error so far.
    """

    kind: Literal["proportional", "rank"] = "proportional"
    alpha: float = 0.6
    beta: float = 0.4
    """The exponent of the importance weights at the start of training."""
    final_alpha: float | None = None
    """What alpha moves to, linearly. By default it stays."""
    final_beta: float = 1.0
    epsilon: float = 1e-6

    needs_errors = True

    def __post_init__(self) -> None:
        check_options(Prioritized, self.options, "per")
        for name in ("alpha", "beta", "final_alpha", "final_beta"):
            check_range(name, getattr(self, name) or 0, 0, 1)
        check_range("epsilon", self.epsilon, 1e-12, 10**6)

    def start(self, steps: Steps) -> None:
        super().start(steps)
        self._errors = np.zeros(len(self.priorities), np.float32)
        self._largest, self._alpha = 1.0, self.alpha
        self._stored = self._changes = 0
        self._sorted_errors = self._ranks = np.ones(1, np.float32)

    def on_add(self, rows: np.ndarray) -> np.ndarray:
        self._stored = min(self._stored + len(rows), len(self._errors))
        return self._set(rows, np.full(len(rows), self._largest, np.float32), self._alpha)

    def on_errors(self, rows: np.ndarray, errors: np.ndarray, progress: float) -> np.ndarray:
        self._largest = max(self._largest, float(largest(errors)))
        final = self.alpha if self.final_alpha is None else self.final_alpha
        return self._set(rows, errors, self.alpha + progress * (final - self.alpha))

    def correction(self, progress: float) -> float:
        return self.beta + progress * (self.final_beta - self.beta)

    def state(self) -> dict[str, np.ndarray]:
        numbers = np.array([self._largest, self._alpha, self._stored, self._changes])
        ranking = {"sorted_errors": self._sorted_errors, "ranks": self._ranks}
        return ranking | {"errors": self._errors, "numbers": numbers, "recipe": self._recipe()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._errors[:] = state["errors"]
        self._sorted_errors, self._ranks = state["sorted_errors"], state["ranks"]
        self._largest, self._alpha, stored, changes = state["numbers"].tolist()
        self._stored, self._changes = int(stored), int(changes)
        if state["recipe"] != self._recipe():
            self._refresh(self.alpha)

    def _recipe(self) -> np.ndarray:
        return np.array(str([self.kind, self.alpha, self.final_alpha, self.epsilon]))

    def _set(self, rows: np.ndarray, errors: np.ndarray, alpha: float) -> np.ndarray:
        self._errors[rows] = errors
        self._changes += len(rows)
        is_outdated = self.kind == "rank" or alpha != self._alpha
        if is_outdated and self._changes >= REFRESH_SHARE * self._stored:
            return self._refresh(alpha)
        self.priorities[rows] = self._priorities(errors)
        return rows

    def _priorities(self, errors: np.ndarray) -> np.ndarray:
        if self.kind == "proportional":
            return (errors + self.epsilon) ** self._alpha
        return self._ranks[self._sorted_errors[:-1].searchsorted(errors)] ** -self._alpha

    def _refresh(self, alpha: float) -> np.ndarray:
        """Rank all rows afresh. Until the next time, a new error is ranked among these."""
        self._alpha, self._changes = alpha, 0
        errors = self._errors[: self._stored]
        if self.kind == "rank":
            distinct, places, ranks = shared_ranks(errors)
            self._sorted_errors = np.append(distinct, np.float32(np.inf))
            self._ranks = np.append(ranks, 1)
            self.priorities[: self._stored] = (ranks**-alpha)[places]
        else:
            self.priorities[: self._stored] = self._priorities(errors)
        return np.arange(self._stored)


def shared_ranks(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct errors in order, each error's place among them, and their ranks.

    The largest has rank 1, and equal errors share the mean of their ranks.

    >>> _, places, ranks = shared_ranks(np.array([0.5, 9.0, 0.5, 0.1]))
    >>> ranks[places].tolist()
    [2.5, 1.0, 2.5, 4.0]
    """
    distinct, places, counts = np.unique(errors, return_inverse=True, return_counts=True)
    return distinct, places, len(errors) - np.cumsum(counts) + (counts + 1) / 2
