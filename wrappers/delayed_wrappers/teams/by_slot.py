"""Lets the adapters, which know only slots, call a method that sees a whole team."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from delayed_plugins import CreditMethod, Episodes, map_observations
from delayed_wrappers import checked
from delayed_wrappers.teams.opponents import OpponentWatch


def stand_in(base: type[CreditMethod], like: CreditMethod, **changes: Any) -> Any:
    """A subclass of `base` that declares what `like` does, and goes by its name in messages."""
    declared = {name: getattr(like, name) for name in ("causal", "enters", "max_length")}
    return _subclass(base, type(like).__name__, **declared | changes)


@cache
def _subclass(base: type, name: str, **declared: Any) -> type:
    return type(name, (base,), declared)


@dataclass(eq=False)
class BySlot(CreditMethod):
    """Takes batches in which each team's episodes follow one another, in the agents' order."""

    team_method: CreditMethod

    def __post_init__(self) -> None:
        self.n_agents = checked.team_size(self)
        self._opponents = OpponentWatch()

    @property
    def is_ready(self) -> bool:
        return self.team_method.is_ready

    def encode_once(self, episodes: Episodes) -> Any:
        teams, rows = self._together(episodes)
        encoded = self.team_method.encode_once(teams)
        return None if encoded is None else _apart(encoded, rows)

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        if finding := self._opponents.finding(episodes.returns.reshape(-1, self.n_agents)):
            raise ValueError(
                f"{finding} {type(self).__name__} shares out one reward, so it needs a "
                "cooperative team."
            )
        return self.team_method.fit(self._together(episodes)[0])

    def credit(self, episodes: Episodes) -> np.ndarray:
        teams, rows = self._together(episodes)
        return self._by_slot(self.team_method.credit(teams), teams, rows)

    def continue_credit(
        self, pieces: Episodes, carries: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        teams, rows = self._together(pieces)
        credit, carries = self.team_method.continue_credit(teams, carries[:: self.n_agents])
        by_slot = [carry for carry in carries for _ in range(self.n_agents)]
        return self._by_slot(credit, teams, rows), by_slot

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        return self.team_method.explain(self._together(episode)[0])

    def _by_slot(self, credit: np.ndarray, teams: Episodes, rows: np.ndarray) -> np.ndarray:
        checked.check_shape(self.team_method, credit, rows.shape)
        checked.reward_moved(self.team_method, teams, credit.sum(1))
        return _apart(credit, rows)

    def _together(self, slots: Episodes) -> tuple[Episodes, np.ndarray]:
        """The teams' episodes, paid their agents' mean, and (N, agents) each step's old row."""
        count = self.n_agents
        lengths, rows = team_rows(slots, count)
        teams = Episodes(
            observations=map_observations(lambda array: array[rows], slots.observations),
            actions=slots.actions[rows],
            rewards=slots.rewards[rows].mean(1),
            lengths=lengths,
            last_observations=map_observations(
                lambda array: array.reshape(-1, count, *array.shape[1:]), slots.last_observations
            ),
            terminated=slots.terminated[::count],
            truncated=slots.truncated[::count],
        )
        return teams.with_encoded(None if slots.encoded is None else slots.encoded[rows]), rows


def team_rows(slots: Episodes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each team's length, and (N, agents) the slots' rows at each of the teams' steps."""
    lengths = slots.lengths[::count]
    if not np.array_equal(np.repeat(lengths, count), slots.lengths):
        raise ValueError("A team's slots must end together. Did a wrapper change `dones`?")
    firsts = slots.starts.reshape(-1, count) - (np.cumsum(lengths) - lengths)[:, None]
    return lengths, np.repeat(firsts, lengths, 0) + np.arange(lengths.sum())[:, None]


def _apart(values: Any, rows: np.ndarray) -> Any:
    """(N, agents, ...) -> (N x agents, ...), back in the slots' order."""
    places = np.empty(rows.size, int)
    places[rows.ravel()] = np.arange(rows.size)
    return values.reshape(rows.size, *values.shape[2:])[places]
