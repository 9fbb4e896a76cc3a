"""The part of a payout that a few events explain, such as a key being taken.

An event is a feature of the observation rising or falling. Its worth comes from least squares on
whole episodes, so it is found as easily over a thousand steps as over ten, and it is paid at the
step that caused it, however sure the agent was to get there. Explaining a payout as a sum over
steps is from RRD (Ren et al., 2022) and synthetic returns (Raposo et al., 2021), and reading the
changes in an observation is from RUDDER (Arjona-Medina et al., 2019).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Episodes
from delayed_wrappers.arrays import Arrays
from delayed_wrappers.nets.scan import sums_by_episode
from delayed_wrappers.trt.statistics import forward_selection

EPISODES, CHOICES, MAX_EVENTS = 256, 4, 8
REFIT_SHARE = 1 / 32  # of the episodes must be new
HABIT = 0.95  # the share of episodes from which an event's absence is too rare to learn from
NEVER, ALWAYS = -1, -2


class Event(NamedTuple):
    column: int
    sign: int
    """1 for a rise and -1 for a fall."""
    undone_by: int = NEVER
    """The column of the action that is positive when the opposite change takes it back: a key
    that is dropped is lost, and one that goes out of sight is not."""


Counts = Mapping[Event, float]


def total_changes(seen: Tensor, episodes: Episodes) -> Tensor:
    """Packed (N, D) features -> (B, 2 D): each one's rises over an episode, then its falls."""
    rises = (seen - seen.roll(1, 0)).relu_()
    rises[episodes.starts] = 0
    rises = sums_by_episode(rises, episodes)
    falls = rises - (seen[episodes.ends] - seen[episodes.starts])
    return torch.cat([rises, falls], 1)


def counted(changes: np.ndarray, actions: np.ndarray, undone_by: np.ndarray) -> np.ndarray:
    """(R, K) what each row adds to K events' counts, from their `changes` and (R, A) actions.

    >>> changes, actions = np.array([[1, -1, 1, -1]] * 3).T, np.eye(5)[[3, 4, 3, 0]]
    >>> counted(changes, actions, np.array([NEVER, 4, ALWAYS])).sum(0)
    array([2, 1, 0])
    """
    is_undone = np.where(undone_by < 0, undone_by == ALWAYS, actions[:, undone_by.clip(0)] > 0)
    return changes * ((changes > 0) | is_undone)


class Tally:
    """Reads packed rows of (observation, the action that led to it, time)."""

    def __init__(self, observation_width: int, width: int) -> None:
        self._seen, self._actions = observation_width, slice(observation_width, width - 1)
        self.worth: dict[Event, float] = {}
        self._extents, self._mean, self._new = np.zeros(observation_width), 0.0, 0
        # Of the latest episodes: each feature's total rise, its total fall, and then the payout.
        self._totals = np.zeros((0, 2 * observation_width + 1), np.float32)

    def add(self, rows: Tensor, episodes: Episodes, payouts: np.ndarray) -> None:
        changes = total_changes(rows[:, : self._seen], episodes).cpu().numpy()
        new = np.column_stack([changes, payouts.astype(np.float32)])
        self._totals = np.concatenate([self._totals, new[-EPISODES:]])[-EPISODES:]
        self._new += len(episodes)

    def refit(self, latest: Sequence[Tensor], extents: np.ndarray) -> None:
        """Choose events and their worth, from the rows of the `latest` episodes that were added."""
        if self._new < REFIT_SHARE * len(latest):
            return
        self._new, self._extents = 0, extents[: self._seen]
        totals = self._totals[-len(latest) :].astype(np.float64)
        # Whether a feature rose, not how often: going back to the goal pays nothing more.
        changed, payouts = np.minimum(totals[:, :-1], np.tile(self._extents, 2)), totals[:, -1]
        found = [
            Event(index % self._seen, 1 - 2 * (index // self._seen))
            for index in forward_selection(changed, payouts, CHOICES)
        ]
        kinds = list(dict.fromkeys([*found, *(Event(*each[:2]) for each in self.worth)]))
        if not kinds:
            return
        events, shares = self._variants(kinds, latest)
        chosen = forward_selection(shares, payouts, CHOICES, rivals=changed.shape[1])
        centred = shares[:, chosen] - shares[:, chosen].mean(0)
        worth = np.linalg.lstsq(centred, payouts - payouts.mean())[0]
        fitted = {events[index]: float(w) for index, w in zip(chosen, worth, strict=True)}
        # Once an agent all but always takes the key, little shows what it is worth, so that stays.
        habits = {
            event: kept
            for event, kept in self.worth.items()
            if shares[:, events.index(event)].mean() >= HABIT
            and not any(event[:2] == other[:2] for other in fitted)
        }
        self.worth = dict([*fitted.items(), *habits.items()][:MAX_EVENTS])
        self._mean = sum(w * shares[:, events.index(e)].mean() for e, w in self.worth.items())

    def levels(
        self, rows: Tensor, starts: np.ndarray, carried: Sequence[Counts] = ()
    ) -> tuple[np.ndarray, list[Counts]]:
        """(R,) the worth of the events so far, less a mean episode's; and each piece's counts."""
        if not self.worth:
            return np.zeros(len(rows)), [{}] * len(starts)
        events, lengths = list(self.worth), np.diff(starts, append=len(rows))
        changes, actions = self._changes(events, [rows], starts)
        added = counted(changes, actions, np.array([event.undone_by for event in events]))
        counts = added.cumsum(0)
        before = np.array([[each.get(event, 0) for event in events] for each in carried] or 0)
        counts += np.repeat(before - counts[starts], lengths, 0)
        ends = [dict(zip(events, row, strict=True)) for row in counts[starts + lengths - 1]]
        return counts.clip(0, 1) @ list(self.worth.values()) - self._mean, list(ends)

    def explained(self, rows: Tensor) -> np.ndarray:
        """(R,) at every row of whole episodes, the level at which its episode ends."""
        starts = np.flatnonzero(rows[:, -1].cpu().numpy() == 0)
        lengths = np.diff(starts, append=len(rows))
        return np.repeat(self.levels(rows, starts)[0][starts + lengths - 1], lengths)

    def state(self) -> Arrays:
        return {
            "events": np.array(list(self.worth), np.int64),
            "worth": np.array(list(self.worth.values())),
            "extents": self._extents,
            "totals": self._totals,
            "mean": np.array(self._mean),
            "new": np.array(self._new),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        events = (Event(*row) for row in state["events"].tolist())
        self.worth = dict(zip(events, state["worth"].tolist(), strict=True))
        self._extents, self._totals = state["extents"], state["totals"]
        self._mean, self._new = state["mean"].item(), state["new"].item()

    def _variants(
        self, kinds: list[Event], episodes: Sequence[Tensor]
    ) -> tuple[list[Event], np.ndarray]:
        """Each kind of event with each way to undo it, and (B, events) how far it happened."""
        lengths = np.array([len(rows) for rows in episodes])
        changes, actions = self._changes(kinds, episodes, lengths.cumsum() - lengths)
        owners, events, shares = np.repeat(np.arange(len(episodes)), lengths), [], []
        for kind, change in zip(kinds, changes.T, strict=True):
            rows = np.flatnonzero(change)
            held = (event.undone_by for event in self.worth if event[:2] == kind[:2])
            taken = actions[rows]
            for way in dict.fromkeys([NEVER, ALWAYS, *held, *np.flatnonzero(taken.any(0))]):
                added = counted(change[rows, None], taken, np.array([way]))[:, 0]
                events.append(kind._replace(undone_by=int(way)))
                shares.append(np.bincount(owners[rows], added, len(episodes)))
        return events, np.stack(shares, 1).clip(0, 1)

    def _changes(
        self, events: list[Event], parts: Sequence[Tensor], starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(R, K) changes towards each event, as shares of its feature's range; and the actions."""
        columns, signs, _ = map(list, zip(*events, strict=True))
        wanted = torch.as_tensor(columns, device=parts[0].device)
        watched = torch.cat([rows.index_select(1, wanted) for rows in parts]).cpu().numpy()
        actions = (torch.cat([rows[:, self._actions] for rows in parts]) > 0).cpu().numpy()
        changes = np.diff(watched, axis=0, prepend=0) * (signs / self._extents[columns])
        changes[starts] = 0
        return changes, actions
