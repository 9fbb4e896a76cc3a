"""The true results of episodes, read beneath any method or normalisation."""

import numbers
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from delayed_baselines import accuracy
from delayed_baselines.config import RunConfig
from delayed_baselines.tasks import make_env
from delayed_plugins import CreditMethod, unknown_name
from delayed_wrappers.sb3.vec_env import STEPS_TAKEN

MAX_ROWS = 1000


def episode_result(info: Mapping[str, Any]) -> dict[str, float]:
    """An episode's return and length, and the numbers in its last step's `info`."""
    reported = {
        key: float(value)
        for key, value in info.items()
        if isinstance(value, numbers.Real | np.bool_) and key not in _NOT_RESULTS
    }
    return reported | {"return": float(info["episode"]["r"]), "length": float(info["episode"]["l"])}


# SB3's own entries, and the true credit, whose mean says nothing.
_NOT_RESULTS = {"terminal_observation", "TimeLimit.truncated", STEPS_TAKEN}
_NOT_RESULTS |= {"pickup_step", "goal_step", accuracy.DENSE, accuracy.DECISIVE, accuracy.BEFORE}


def check_score(config: RunConfig) -> None:
    """Play one random episode, to refuse a score that the task does not report."""
    if config.score == "return":
        return
    info: dict[str, Any] = {}
    # An environment that breaks is no mistake in the settings: training will record it.
    with Monitor(make_env(config)) as env, suppress(Exception):
        env.reset(seed=0)
        for _ in range(CreditMethod.max_length):
            *_, info = env.step(env.action_space.sample())
            if "episode" in info:
                break
    if "episode" in info:
        _score_of(episode_result(info), config)


def _score_of(result: Mapping[str, float], config: RunConfig) -> float:
    if config.score not in result:
        raise ValueError(unknown_name("score", config.score, result))
    return result[config.score]


class LearningCurve(VecEnvWrapper):
    """Keeps means over the last episodes as training goes, and notes when it is solved."""

    passes_scripts = True

    def __init__(self, envs: VecEnv, config: RunConfig) -> None:
        super().__init__(envs)
        self.config = config
        self.rows: list[dict[str, float]] = []
        self.solved_at: dict[str, float] | None = None
        self.probe: Callable[[], dict[str, float]] = dict
        """Figures of the agent, for each row."""
        self.tells_truth = False
        """Whether the task has said what earned an episode's reward."""
        self._frames = self._episodes = 0
        self._start_time: float | None = None
        window = max(config.window, envs.num_envs)  # so that a large batch has every one counted
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=window))

    def reset(self) -> Any:
        self._start_time = self._start_time or time.perf_counter()
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        is_scripted = STEPS_TAKEN in infos[0]
        self._frames += sum(info[STEPS_TAKEN] for info in infos) if is_scripted else self.num_envs
        if dones.any():
            last = [infos[index] for index in dones.nonzero()[0]]
            self.tells_truth = accuracy.Truth.of(last[:1]) is not None
            self._add([episode_result(info) for info in last if "episode" in info])
        return obs, rewards, dones, infos

    def should_continue(self, *_: Any) -> bool:
        """An SB3 callback that stops a run which is to last only until it is solved."""
        return not (self.config.until_solved and self.solved_at)

    def latest(self) -> dict[str, float]:
        """The counts so far, and the mean of each result."""
        seconds = time.perf_counter() - (self._start_time or time.perf_counter())
        means = {key: sum(values) / len(values) for key, values in self._recent.items()}
        return means | {"frames": self._frames, "seconds": seconds, "episodes": self._episodes}

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The block's time does not count as training."""
        begun = time.perf_counter()
        yield
        self._start_time = self._start_time and self._start_time + time.perf_counter() - begun

    def rows_until(self, final: dict[str, float]) -> list[dict[str, float]]:
        return [*(row for row in self.rows if row["frames"] < final["frames"]), final]

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, as JSON can hold it."""
        latest = self.latest()
        counts: dict[str, Any] = {key: latest[key] for key in ("frames", "seconds", "episodes")}
        recent = {key: list(values) for key, values in self._recent.items()}
        return counts | {"rows": self.rows, "solved_at": self.solved_at, "recent": recent}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.rows, self.solved_at = state["rows"], state["solved_at"]
        self._frames, self._episodes = state["frames"], state["episodes"]
        self._start_time = time.perf_counter() - state["seconds"]
        for key, values in state["recent"].items():
            self._recent[key].extend(values)

    def _add(self, results: list[dict[str, float]]) -> None:
        config = self.config
        for result in results:
            _score_of(result, config)
            self._episodes += 1
            for key, value in result.items():
                self._recent[key].append(value)
        if not results:
            return
        row = self.latest()
        can_solve = self.solved_at is None and self._episodes >= config.window
        if can_solve and config.solved is not None and row[config.score] >= config.solved:
            self.solved_at = row
        if not self.rows or row["frames"] - self.rows[-1]["frames"] >= config.steps / MAX_ROWS:
            with self.paused():
                self.rows.append(row | self.probe())
