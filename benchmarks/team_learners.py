"""QMIX, COMA and SQDDPG at their presets on one core: speed, the share of collection, and memory.

BenchMARL's QMIX is timed beside ours if `--peers` names the Python of an environment that has it.
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import tyro
from stable_baselines3.common.callbacks import BaseCallback

from delayed_baselines.devices import tune_torch
from delayed_baselines.presets import configure
from delayed_baselines.sweeps import worker
from delayed_baselines.training import Trainer
from speed import keep_to_one_core, peer_rate
from team_speed import training_rate

LEARNERS = ("qmix", "coma", "sqddpg")
TASKS = {"Alice & Bob": ("AliceBob-v0", {}), "Tag, 3": ("EpisodicTag-v0", {})}
TASKS |= {f"Spread, {n}": ("EpisodicSpread-v0", {"n_agents": n}) for n in (3, 15)}


class Stopwatch(BaseCallback):
    """Collection is all of a rollout: acting, stepping, storing and the run's records."""

    seconds = 0.0

    def _on_rollout_start(self) -> None:
        self.seconds -= time.process_time()

    def _on_rollout_end(self) -> None:
        self.seconds += time.process_time()

    def _on_step(self) -> bool:
        return True


def timed(env_id: str, algo: str, episodes: int, **choices) -> tuple[float, float]:
    """Episodes a second, and the share of the time that went to collecting them."""
    trainer, watch = Trainer(configure(env_id, algo, **choices)), Stopwatch()
    training_rate(trainer, 2 * trainer.config.n_envs + 32)  # past learning_starts
    start = time.process_time()
    rate = training_rate(trainer, episodes, watch)
    return rate, watch.seconds / (time.process_time() - start)


def peak_megabytes(algo: str) -> float:
    """A sweep's worker, with 15 agents: fill the replay, train, write a checkpoint, and resume."""
    episodes = 2880
    config = configure(
        "EpisodicSpread-v0",
        algo,
        steps=25 * (episodes + 64),
        env_kwargs={"n_agents": 15},
        algo_kwargs={"learning_starts": episodes},
    )
    with tempfile.TemporaryDirectory() as folder:
        job = worker.Job(config, Path(folder), 60)
        for stop in (lambda frames: frames >= 25 * episodes, lambda frames: False):
            if failure := worker.train(worker.Resources(), job, stop).traceback:
                raise RuntimeError(failure)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(peers: Path | None = None, memory: bool = True) -> None:
    keep_to_one_core()
    tune_torch(1)
    print(f"| Task | {' | '.join(LEARNERS)} |")
    for name, (env_id, options) in TASKS.items():
        found = (timed(env_id, algo, 192, env_kwargs=options) for algo in LEARNERS)
        print(f"| {name} | {' | '.join(f'{r:.0f}, {s:.0%}' for r, s in found)} |", flush=True)
    for n in (3, 15) if peers else ():
        alike = {"preset": False, "n_envs": 32, "algo_kwargs": {"memory": "none"}}
        ours, _ = timed("EpisodicSpread-v0", "qmix", 192, env_kwargs={"n_agents": n}, **alike)
        theirs = peer_rate(peers, "benchmarl", n)
        print(f"QMIX with no memory, {n} agents: {ours:.0f}, and BenchMARL's {theirs:.1f}")
    if memory:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            peaks = pool.map(peak_megabytes, LEARNERS)
            print(f"| Peak MiB | {' | '.join(f'{peak:,.0f}' for peak in peaks)} |")


if __name__ == "__main__":
    tyro.cli(main)
