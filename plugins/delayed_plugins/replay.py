"""The replay contract. A replay method decides what is sampled, never what is paid."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from delayed_plugins.saved import SavedMethod

NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Steps:
    """The C rows of a replay, as its own arrays: they change as it fills, and are not to be edited.

    Environments are interleaved, so the step after row i is row (i + n_envs) % C.
    """

    reward_column: np.ndarray
    terminated: np.ndarray
    """(C,) the step ended its episode, other than by a time limit."""
    continues: np.ndarray
    """(C,) the step after is stored, and is of the same episode."""
    n_envs: int

    @property
    def rewards(self) -> np.ndarray:
        """(C,) the environment's own. Of a reward with several numbers, the first."""
        column = self.reward_column
        return column if column.ndim == 1 else column.reshape(len(column), -1)[:, 0]


@dataclass(eq=False)
class ReplayMethod(SavedMethod):
    """Sets the length of a sample's window, or gives each row a priority.

    A subclass is a dataclass whose fields are its options. A row is drawn in proportion to the
    product of its priorities under all the stacked methods. Each `on_` hook edits `priorities`
    in place, and returns the rows that it changed. `state` is saved with the replay, beside the
    priorities, and `restore` follows `start`.
    """

    priorities: np.ndarray = field(init=False, repr=False)
    """(C,) at least 0. A row enters with 1."""

    prioritizes: ClassVar[bool] = True
    """False for a method that only sets a window. Its hooks are never called."""
    needs_errors: ClassVar[bool] = False
    """Have the learner's TD errors read, for `on_errors`, and its loss weighted."""

    @property
    def window(self) -> int | None:
        """The most steps whose rewards one sample sums."""
        return None

    def start(self, steps: Steps) -> None:
        """Begin on a replay, forgetting any earlier one."""
        self.steps = steps
        self.priorities = np.zeros(len(steps.continues))

    def on_add(self, rows: np.ndarray) -> np.ndarray:
        """Told of the rows written since the last draw, oldest first."""
        return NO_ROWS

    def on_sample(self, rows: np.ndarray) -> np.ndarray:
        """Told of a batch as it is drawn. A row may be in it twice."""
        return NO_ROWS

    def on_errors(self, rows: np.ndarray, errors: np.ndarray, progress: float) -> np.ndarray:
        """Told a batch's absolute TD errors. `progress` runs from 0 to 1 over the training."""
        return NO_ROWS

    def correction(self, progress: float) -> float:
        """b, where a sample's loss is weighted by priority ** -b. At 1, that undoes the bias."""
        return 0.0

    def idle_reason(self) -> str | None:
        """Why the method has changed nothing, if so. The user is warned of it."""
        return None
