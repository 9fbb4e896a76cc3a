"""Reward backpropagation prioritized experience replay (Zhong, Wang and Wang)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numba import njit

from delayed_plugins import ReplayMethod, Steps, check_range


@dataclass(eq=False)
class RewardBackprop(ReplayMethod):
    """A rewarding or terminal step gets a high priority, which walks back as it is sampled.

    At the episode's start or the reward before, it returns to where it began, times `decay`.
    """

    beta: float | None = None
    """The high priority. By default, the zero-reward steps stored for each rewarding one."""
    decay: float = 0.3
    """The paper's lambda."""

    def __post_init__(self) -> None:
        if self.beta is not None:
            check_range("beta", self.beta, 1, 10**9)
        check_range("decay", self.decay, 0, 1)

    @property
    def current_beta(self) -> float:
        stored, rewarding = self._counts.tolist()
        return self.beta or (max(1.0, (stored - rewarding) / rewarding) if rewarding else 1.0)

    def start(self, steps: Steps) -> None:
        super().start(steps)
        self._is_rewarding = np.zeros(len(self.priorities), bool)
        self._counts = np.zeros(2, np.int64)  # of the steps stored, and of the rewarding ones
        self._has_raised = False

    def on_add(self, rows: np.ndarray) -> np.ndarray:
        steps = self.steps
        sources = _note(rows, steps.rewards, steps.terminated, self._is_rewarding, self._counts)
        if len(sources):
            self.priorities[sources] = beta = self.current_beta
            self._has_raised |= beta > 1
        return sources

    def on_sample(self, rows: np.ndarray) -> np.ndarray:
        steps = self.steps
        links = self._is_rewarding, steps.continues, steps.n_envs
        return _hand_back(self.priorities, rows, *links, float(self.decay))

    def idle_reason(self) -> str | None:
        if self._has_raised or self.beta == 1:
            return None
        if self._counts[1] == 0:
            return "no step has paid a reward"
        return "at least half of the steps pay a reward, so its beta is 1"

    def state(self) -> dict[str, np.ndarray]:
        marks = {"is_rewarding": self._is_rewarding, "has_raised": np.array(self._has_raised)}
        return marks | {"counts": self._counts}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._is_rewarding[:], self._counts[:] = state["is_rewarding"], state["counts"]
        self._has_raised = bool(state["has_raised"])


@njit(cache=True)
def _note(
    rows: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    is_rewarding: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Count `rows` in place of those that they overwrote; return the rewarding or terminal."""
    for row in rows:
        counts[1] -= is_rewarding[row]
        is_rewarding[row] = rewards[row] != 0
        counts[1] += is_rewarding[row]
    counts[0] = min(counts[0] + len(rows), len(is_rewarding))
    return rows[is_rewarding[rows] | terminated[rows]]


@njit(cache=True)
def _hand_back(
    priorities: np.ndarray,
    rows: np.ndarray,
    is_rewarding: np.ndarray,
    continues: np.ndarray,
    n_envs: int,
    decay: float,
) -> np.ndarray:
    """Move each sampled high priority one step; return the rows that gave or took one.

    All give before any takes. In turn, a priority would be lost whenever its taker is sampled too.
    """
    givers = rows[priorities[rows] > 1]
    held, takers = priorities[givers], np.empty_like(givers)
    priorities[givers] = 1
    for b, row in enumerate(givers):
        taker, priority = (row - n_envs) % len(continues), held[b]
        if not continues[taker] or is_rewarding[taker]:
            taker, priority = row, max(decay * priority, 1.0)
            while continues[taker] and not is_rewarding[taker]:  # linear, but once a round
                taker = (taker + n_envs) % len(continues)
        priorities[taker], takers[b] = priority, taker
    return np.concatenate((givers, takers))
