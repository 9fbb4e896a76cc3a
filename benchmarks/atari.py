"""The Atari presets' speed and memory, in runs too short to learn. Each has a process to itself."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tyro

from delayed_baselines.devices import tune_torch
from delayed_baselines.presets import configure
from delayed_baselines.training import Trainer

GAMES = ("AtariPong-v0", "AtariBreakout-v0", "AtariIceHockey-v0")
RUNS = [(game, method) for game in GAMES for method in ("none", "per", "reward-backprop")]
RUNS += [("AtariBowling-v0", "none"), ("AtariBowling-v0", "trt")]
SB3_DEFAULT = {"optimize_memory_usage": False}


def measure(game: str, method: str, fill: int, steps: int, **options: Any) -> str:
    """Store `fill` steps of random play, and then time `steps` more with updates."""
    tune_torch(1)
    warnings.simplefilter("ignore")
    options |= {"learning_starts": fill, "exploration_initial_eps": 0.1}
    agent = Trainer(configure(game, "dqn", method, device="cpu", algo_kwargs=options)).agent
    agent.learn(fill + 100)  # the first updates compile and allocate
    start = time.process_time()
    agent.learn(steps, reset_num_timesteps=False)
    rate = steps / (time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"| {game} | {method} {options} | {rate:.0f} steps a second | {peak:.2f} GB |"


def main(fill: int = 10_000, steps: int = 5_000, full: int = 100_000, workers: int = 2) -> None:
    """Print the rate of each preset, and then Pong's peak memory after `full` steps."""
    with ProcessPoolExecutor(workers, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(measure, game, method, fill, steps) for game, method in RUNS]
        jobs += [pool.submit(measure, GAMES[0], "none", full, 1000, **SB3_DEFAULT)]
        jobs += [pool.submit(measure, GAMES[0], "reward-backprop", full, 1000)]
        for job in jobs:
            print(job.result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
