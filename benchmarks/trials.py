"""What the learning benchmarks share: runs in a process pool, and one tuning budget for all."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from delayed_baselines.building import make_agent, make_envs
from delayed_baselines.config import RunConfig
from delayed_baselines.devices import tune_torch
from delayed_baselines.metrics import LearningCurve
from delayed_baselines.presets import batch_size
from delayed_plugins.files import write_atomically

Settings = Mapping[str, Any]
Result = dict[str, Any]

CANDIDATES, FINALISTS = 10, 3
FIRST_TUNING_SEED = 100


def until_solved(config: RunConfig) -> Result:
    """Train until the run is solved or out of steps. Seconds are one core's CPU time."""
    tune_torch()
    curve = LearningCurve(make_envs(config, config.n_envs), replace(config, until_solved=True))
    agent = make_agent(config, curve)
    curve.venv.reset()
    curve.venv.step(_some_actions(curve))  # load the kernels before the clock starts
    start = time.process_time()
    agent.learn(config.steps, curve.should_continue)
    seconds = time.process_time() - start
    return curve.latest() | {"seconds": seconds, "solved": curve.solved_at is not None}


def _some_actions(envs: Any) -> list[Any]:
    return [envs.action_space.sample() for _ in range(envs.num_envs)]


@dataclass(frozen=True)
class Pool:
    """Runs trials in parallel. With a `cache` folder, a finished trial is not run again."""

    workers: int = 2
    cache: Path | None = None

    def run(
        self, configs: Iterable[RunConfig], trial: Callable[[RunConfig], Result] = until_solved
    ) -> list[Result]:
        with ProcessPoolExecutor(self.workers) as executor:
            futures = [executor.submit(self._run_one, config, trial) for config in configs]
            return [future.result() for future in futures]

    def _run_one(self, config: RunConfig, trial: Callable[[RunConfig], Result]) -> Result:
        if self.cache is None:
            return trial(config)
        key = hashlib.sha1((trial.__name__ + config.to_json()).encode()).hexdigest()[:16]
        path = self.cache / f"{config.method}-{key}.json"
        if not path.exists():
            record = {"config": json.loads(config.to_json()), "result": trial(config)}
            write_atomically(path, json.dumps(record))
        return json.loads(path.read_text())["result"]


def with_settings(base: RunConfig, settings: Settings) -> RunConfig:
    """`base` with tuned settings: run fields, "method.NAME", `minibatches`, and the learner's."""
    learner = dict(settings)
    run = {name: learner.pop(name) for name in ("n_envs", "normalize_reward") if name in learner}
    method = {
        n.removeprefix("method."): learner.pop(n) for n in settings if n.startswith("method.")
    }
    if "minibatches" in learner:
        learner["batch_size"] = batch_size(
            learner["n_steps"], run["n_envs"], learner.pop("minibatches")
        )
    return replace(base, **run, algo_kwargs=learner, method_kwargs=base.method_kwargs | method)


def candidates(grid: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """The first value of every axis, then variants among which the other values are dealt out."""
    start = {name: values[0] for name, values in grid.items()}
    changes = [(name, value) for name, values in grid.items() for value in values[1:]]
    variants = CANDIDATES - 1
    return [start, *(start | dict(changes[first::variants]) for first in range(variants))]


def tune(pool: Pool, base: RunConfig, grid: Mapping[str, Sequence[Any]], count: int) -> Settings:
    """The best of 10 candidates: all run on two seeds, and the best three on `count`."""
    seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + count)
    if all(len(values) == 1 for values in grid.values()):
        return candidates(grid)[0]

    def ranked(entries: list[Settings], seeds: Sequence[int]) -> list[Settings]:
        configs = [with_settings(replace(base, seed=seed), e) for e in entries for seed in seeds]
        costs = [_cost(base, result) for result in pool.run(configs)]
        means = [fmean(costs[i : i + len(seeds)]) for i in range(0, len(costs), len(seeds))]
        return [entries[index] for index in sorted(range(len(entries)), key=means.__getitem__)]

    finalists = ranked(candidates(grid), seeds[:2])[:FINALISTS]
    return ranked(finalists, seeds)[0]


def _cost(config: RunConfig, result: Result) -> float:
    """Log frames to solve. An unsolved run costs more, the further it fell short."""
    assert config.solved is not None
    shortfall = 0 if result["solved"] else 1 - result[config.score] / config.solved
    return math.log(result["frames"]) + shortfall
