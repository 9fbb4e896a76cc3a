"""Credit methods on `Independent`, whose learners each have an adapter of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from delayed_plugins import CreditMethod, Episodes
from delayed_wrappers.arrays import Arrays, nest, part_of
from delayed_wrappers.teams.lockstep import meet
from delayed_wrappers.teams.padding import Padding


@dataclass(eq=False)
class Pool:
    """Puts the learners' episodes together for one method, and deals its answer out again."""

    scorer: CreditMethod
    observations: Padding
    actions: Padding

    def fit(self, own: list[Episodes]) -> list[Mapping[str, float]]:
        return [self.scorer.fit(self._slots(own))] * len(own)

    def credit(self, own: list[Episodes]) -> list[np.ndarray]:
        slots = self._slots(own)
        return _dealt(self.scorer.credit(slots), slots, len(own))

    def continue_credit(self, requests: list[tuple[Episodes, Sequence[Any]]]) -> list[Any]:
        own, carries = zip(*requests, strict=True)
        slots, count = self._slots(own), len(own)
        by_slot = [carry for team in zip(*carries, strict=True) for carry in team]
        credit, new = self.scorer.continue_credit(slots, by_slot)
        return [(share, new[i::count]) for i, share in enumerate(_dealt(credit, slots, count))]

    def _slots(self, own: Sequence[Episodes]) -> Episodes:
        if any(not np.array_equal(each.lengths, own[0].lengths) for each in own):
            raise ValueError("The learners hold different episodes. Did one get another replay?")
        wide = [
            _converted(each, agent, self.observations.widen, self.actions.widen)
            for agent, each in enumerate(own)
        ]
        by_team = np.arange(len(own) * len(own[0])).reshape(len(own), -1).T.ravel()
        return Episodes.concatenate(wide).select(by_team)


@dataclass(eq=False)
class Share(CreditMethod):
    """What one learner's adapter takes for a method. Each call waits for the other learners'."""

    pool: Pool

    @property
    def is_ready(self) -> bool:
        return self.pool.scorer.is_ready

    @property
    def options(self) -> dict[str, Any]:
        return {}

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        return meet(self.pool.fit, episodes)

    def credit(self, episodes: Episodes) -> np.ndarray:
        return meet(self.pool.credit, episodes)

    def continue_credit(
        self, pieces: Episodes, carries: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        return meet(self.pool.continue_credit, (pieces, carries))


@dataclass(eq=False)
class OneEach(CreditMethod):
    """A method that knows no teams, of which each learner has its own: saved and shown as one."""

    methods: Sequence[CreditMethod]
    observations: Padding
    actions: Padding

    @property
    def options(self) -> dict[str, Any]:
        return self.methods[0].options

    def credit(self, episodes: Episodes) -> np.ndarray:
        count, credit = len(self.methods), np.empty(len(episodes.rewards))
        for agent, method in enumerate(self.methods):
            own = episodes.select(np.arange(agent, len(episodes), count))
            own = _converted(own, agent, self.observations.narrow, self.actions.narrow)
            credit[_agents(episodes, count) == agent] = method.credit(own)
        return credit

    def state(self) -> Arrays:
        return nest(**{str(agent): method.state() for agent, method in enumerate(self.methods)})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for agent, method in enumerate(self.methods):
            method.restore(part_of(state, str(agent)))


def _converted(episodes: Episodes, agent: int, observations: Any, actions: Any) -> Episodes:
    return replace(
        episodes,
        observations=observations(agent, episodes.observations),
        last_observations=observations(agent, episodes.last_observations),
        actions=actions(agent, episodes.actions),
    )


def _agents(slots: Episodes, count: int) -> np.ndarray:
    """(N,) whose step each is."""
    return slots.per_step(np.arange(len(slots)) % count)


def _dealt(credit: np.ndarray, slots: Episodes, count: int) -> list[np.ndarray]:
    agents = _agents(slots, count)
    return [credit[agents == agent] for agent in range(count)]
