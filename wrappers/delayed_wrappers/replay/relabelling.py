"""Keeps a credit method's rewards beside a ring's own, which stay as they were paid."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from delayed_plugins import CreditMethod, Episodes
from delayed_wrappers import checked
from delayed_wrappers.arrays import Arrays
from delayed_wrappers.replay.ring import Ring
from delayed_wrappers.replay.spans import Spans, oldest_time

# A call of a method has a fixed cost, so finished episodes wait for each other this many steps.
FIT_STEPS = 256
# By default all credit is renewed when this share of the replay is new: a fixed cost for each step.
STALE_SHARE, MIN_STALENESS = 0.05, 1000
PART_STEPS, PART_BYTES = 2**14, 2**27


class Learner(Protocol):
    """What relabelling needs of the agent that fills the ring."""

    def episodes(self, spans: Spans) -> Episodes:
        """The spans' steps, as the agent saw them."""

    def log(self, figures: Mapping[str, float]) -> None: ...


class Relabeller:
    """Fits a method on episodes as they finish, and caches its credit.

    When a batch is drawn, at most `staleness` steps have been added since any of its credit was
    computed. The exception is an episode whose start has been overwritten, which keeps its last
    credit for the rest of its stay.
    """

    def __init__(self, method: CreditMethod, max_staleness: int | None) -> None:
        self.method, self._max_staleness = method, max_staleness
        self.has_learned = self.has_moved = False
        self.ring: Ring  # once it is opened

    def open(
        self, ring: Ring, rewards: str, learner: Learner, on_gate: Callable[[np.ndarray], None]
    ) -> None:
        """`on_gate` is told the rows whose entry in `gate` has changed."""
        self._learner, self._on_gate = learner, on_gate
        if ring is vars(self).get("ring"):
            return
        self.ring = ring
        self._rewards = ring.columns[rewards]
        self.credit = np.zeros(ring.capacity, np.float32)
        self._is_scored = np.zeros(ring.capacity, bool)
        self._heads = np.zeros(ring.n_envs, np.int64)  # when the first unfitted episodes began
        self._tails: dict[int, tuple[int, Any]] = {}  # by environment: scored until, and the carry
        self._seen = self._scored_at = self._due = 0
        self._part_steps = max(1, min(PART_STEPS, PART_BYTES // ring.row_bytes))

    @property
    def gate(self) -> np.ndarray | None:
        """(C,) the rows that may be drawn. A causal method can score any when it is."""
        return None if self.method.causal else self._is_scored

    @property
    def staleness(self) -> int:
        if self._max_staleness is not None:
            return self._max_staleness
        return max(MIN_STALENESS, int(STALE_SHARE * len(self.ring)))

    def before_add(self) -> None:
        """Take in finished episodes now and then, and always before their start is overwritten."""
        ring = self.ring
        if ring.added < self._due:
            return
        self.take_finished()
        longest = ring.capacity // ring.n_envs
        head = int(self._heads.min())
        if ring.added // ring.n_envs - head >= longest:
            raise ValueError(
                f"An episode has passed {longest:,} steps, all that the replay holds for each "
                f"environment, and {type(self.method).__name__} needs it whole. Raise buffer_size."
            )
        self._due = min(ring.added + FIT_STEPS, (head + longest) * ring.n_envs)

    def is_warming_up(self) -> bool:
        if not self.method.is_ready:
            self.take_finished()
        return not self.method.is_ready

    def before_draw(self) -> None:
        self._clear_new_rows()
        if self.ring.added - self._scored_at > self.staleness:
            self.relabel()

    def take_finished(self) -> None:
        """Fit on the episodes that have ended since the last time, and score them."""
        self._clear_new_rows()
        spans = Spans.since(self.ring, self._heads)
        checked.check_length(self.method.max_length, int(spans.lengths.max(initial=0)))
        ended = spans[~spans.is_running]
        whole = ended[ended.has_start]
        for part in self._parts(whole[whole.is_finished]):
            self._score(part, fit=True)
        if self.method.causal:
            for part in self._parts(whole[~whole.is_finished]):
                self._score(part)
            self._is_scored[ended.rows] = True  # those with no start keep their rewards
        np.maximum.at(self._heads, ended.envs, ended.firsts + ended.lengths)
        np.maximum(self._heads, oldest_time(self.ring), out=self._heads)
        for env in ended.envs.tolist():
            self._tails.pop(env, None)

    def relabel(self) -> None:
        """Score everything again, with the method as it is now."""
        self.take_finished()
        spans = Spans.since(self.ring, np.zeros_like(self._heads))
        can_score = ~spans.is_running if self.method.causal else spans.is_finished
        for part in self._parts(spans[can_score & spans.has_start]):
            self._score(part)
        self._is_scored[spans[spans.is_running].rows] = False
        self._tails, self._scored_at = {}, self.ring.added

    def cover(self, rows: np.ndarray) -> None:
        """See that `rows`, and the steps before them in their episodes, have their credit."""
        if self._is_scored.take(rows).all():
            return
        self.take_finished()
        times = self._heads.copy()
        for env, (until, _) in self._tails.items():
            times[env] = until
        for part in self._parts(Spans.since(self.ring, times)):
            pieces, envs = (
                checked.encoded(self.method, self._learner.episodes(part)),
                part.envs.tolist(),
            )
            carries = [self._tails.get(env, (0, None))[1] for env in envs]
            credit, carries = self.method.continue_credit(pieces, carries)
            self._write(part, pieces, credit)
            now = self.ring.added // self.ring.n_envs
            self._tails |= {env: (now, carry) for env, carry in zip(envs, carries, strict=True)}

    def state(self) -> Arrays:
        self._clear_new_rows()
        return {"credit": self.credit, "is_scored": self._is_scored, "heads": self._heads}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """A method that has learned nothing yet is left to fit on the stored episodes."""
        if state and self.has_learned:
            self.credit[:], self._is_scored[:] = state["credit"], state["is_scored"]
            self._heads[:], self._seen = state["heads"], self.ring.added
            self._scored_at = -(2**62)  # the method may not be the one that gave this credit
            spans = Spans.since(self.ring, np.zeros_like(self._heads))
            self._is_scored[spans[~spans.is_finished].rows] &= self.method.causal

    def _parts(self, spans: Spans) -> Iterator[Spans]:
        """Spans come by their last step and then their slot, which keeps teammates together."""
        return spans.in_parts(self._part_steps, checked.team_size(self.method))

    def _clear_new_rows(self) -> None:
        if self._seen < self.ring.added:
            rows, self._seen = self.ring.rows_since(self._seen), self.ring.added
            self.credit[rows], self._is_scored[rows] = self._rewards[rows], False
            if not self.method.causal:
                self._on_gate(rows)

    def _score(self, spans: Spans, fit: bool = False) -> None:
        episodes = checked.encoded(self.method, self._learner.episodes(spans))
        if fit:
            self._learner.log(checked.fitted(self.method, episodes))
            self.has_learned = True
        self._write(spans, episodes, self.method.credit(episodes))

    def _write(self, spans: Spans, episodes: Episodes, credit: np.ndarray) -> None:
        moved, rows = checked.reward_moved(self.method, episodes, credit), spans.rows
        self.has_moved |= moved > 0
        self._learner.log({"credit/reward_moved": moved})
        is_new = ~self._is_scored[rows]
        self.credit[rows], self._is_scored[rows] = credit, True
        if not self.method.causal:
            self._on_gate(rows[is_new])
