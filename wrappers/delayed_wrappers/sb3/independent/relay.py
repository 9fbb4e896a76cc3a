"""Passes the events and logs of a team's learners on to one callback and one logger."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger

from delayed_wrappers.sb3.independent.views import Stage
from delayed_wrappers.teams.lockstep import meet


class TeamEvents:
    """The team's rollout lasts `period` steps, after which all its learners' have ended."""

    def __init__(self, team: Any, stage: Stage, callback: BaseCallback, period: int) -> None:
        self._team, self._stage, self._callback, self.period = team, stage, callback, period

    def rollout_start(self, members: list[None]) -> list[None]:
        self._callback.on_rollout_start()
        return members

    def step(self, members: list[None]) -> list[bool]:
        self._callback.update_locals(self._stage.latest)
        return [self._callback.on_step()] * len(members)

    def rollout_end(self, members: list[None]) -> list[None]:
        self._callback.on_rollout_end()
        return members

    def dump_logs(self, members: list[None]) -> list[None]:
        if self._team.logger.name_to_value:
            self._team.logger.record(
                "time/total_timesteps", self._team.num_timesteps, "tensorboard"
            )
            self._team.logger.dump(self._team.num_timesteps)
        return members


class Relay(BaseCallback):
    """One learner's side of `TeamEvents`."""

    def __init__(self, events: TeamEvents) -> None:
        super().__init__()
        self._events = events

    def _on_rollout_start(self) -> None:
        if self.n_calls % self._events.period == 0:
            meet(self._events.dump_logs)
            meet(self._events.rollout_start)

    def _on_step(self) -> bool:
        return meet(self._events.step)

    def _on_rollout_end(self) -> None:
        if self.n_calls % self._events.period == 0:
            meet(self._events.rollout_end)


class Prefixed(KVWriter):
    """Writes one learner's figures into the team's log, under its agent's name."""

    def __init__(self, logger: Logger, name: str) -> None:
        self._logger, self._name = logger, name

    def write(self, key_values: dict[str, Any], key_excluded: dict, step: int = 0) -> None:
        for key, value in key_values.items():
            self._logger.record(f"{self._name}/{key}", value, key_excluded[key])

    def close(self) -> None:
        pass
