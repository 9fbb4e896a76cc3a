"""Steps a second on one core, beside the peers, in one run.

EnvPool and Navix are timed if `--peers` names the Python of an environment that has them.
"""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

from delayed_envs import set_threads
from delayed_wrappers import make_vec_env
from peers import best_rate

TASKS = ("delayed_envs:KeyGifts-v0", "delayed_envs:KeyGiftsSealed-v0")
MINIGRID = "minigrid:MiniGrid-DoorKey-8x8-v0"


def single_rate(env_id: str, **options: Any) -> float:
    env = gym.make(env_id, **options)
    env.reset(seed=0)

    def step(action: Any) -> None:
        _, _, terminated, truncated, _ = env.step(action)
        if env.render_mode:
            env.render()
        if terminated or truncated:
            env.reset()

    return best_rate(step, np.random.default_rng(0).integers(7, size=3000))


def batch_rate(
    step: Callable[[np.ndarray], Any], size: int, clock: Any = time.process_time
) -> float:
    # Whole episodes, so that every phase and the resets are in the time.
    return size * best_rate(step, np.random.default_rng(0).integers(7, size=(1510, size)), clock)


def peer_rate(python: Path | None, *arguments: object) -> float:
    command = map(str, [python, Path(__file__).with_name("peers.py"), *arguments])
    output = subprocess.run([*command], check=True, capture_output=True, text=True).stdout
    return float(output.split()[-1])


def keep_to_one_core() -> None:
    """Or the peers would use every core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def main(peers: Path | None = None) -> None:
    """Print a table of rates, each the best of five passes of CPU time with random actions."""
    for threads in dict.fromkeys([os.cpu_count() or 1, 1]):
        set_threads(threads)
        (envs := gym.make_vec(TASKS[0], 4096)).reset(seed=0)
        rate = batch_rate(envs.step, 4096, time.perf_counter)
        print(f"Batch of 4096, threads {threads}: {rate:,.0f} steps a second of wall time")
    keep_to_one_core()
    minigrid = single_rate(MINIGRID)
    rates = {"minigrid DoorKey-8x8, `gym.make`": minigrid}
    for peer in ("envpool", "navix") if peers else ():
        rates[f"{peer} DoorKey-8x8, batch of 256"] = peer_rate(peers, peer)
    for task in TASKS:
        for obs_mode in ("flat", "grid"):
            label = f"{task.partition(':')[2]} {obs_mode}"
            rates[f"{label}, `gym.make`"] = single_rate(task, obs_mode=obs_mode)
            for size in (8, 256, 4096):
                envs = gym.make_vec(task, size, obs_mode=obs_mode)
                envs.reset(seed=0)
                rates[f"{label}, batch of {size}"] = batch_rate(envs.step, size)
            sb3_envs = make_vec_env(task, 256, 0, {"obs_mode": obs_mode})
            sb3_envs.reset()
            rates[f"{label}, SB3 VecEnv of 256"] = batch_rate(sb3_envs.step, 256)
    rates["minigrid, with rendering"] = single_rate(MINIGRID, render_mode="rgb_array")
    rates["KeyGifts-v0, with rendering"] = single_rate(TASKS[0], render_mode="rgb_array")
    print("| What | Steps a second | x minigrid |")
    for label, rate in rates.items():
        print(f"| {label} | {rate:,.0f} | {rate / minigrid:,.2f} |")


if __name__ == "__main__":
    tyro.cli(main)
