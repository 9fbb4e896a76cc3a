"""Default TRT's time and memory as episodes grow, with PPO on the sealed task."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import tyro
from stable_baselines3 import PPO

from delayed_baselines.devices import tune_torch
from delayed_wrappers import make_vec_env, wrap

ENVS, UNDELAYED_STEPS = 4, 100


def measure(method: str, length: int, frames: int) -> tuple[float, float]:
    """Microseconds of CPU time a frame, and the process's peak memory in GB."""
    tune_torch()
    options = {"delay": length - UNDELAYED_STEPS, "gift_reward": (0, 10)}
    envs = make_vec_env("delayed_envs:KeyGiftsSealed-v0", ENVS, seed=0, env_kwargs=options)
    learner = PPO("MlpPolicy", envs, n_steps=length, batch_size=1000, n_epochs=1, seed=0)
    agent = wrap(learner, method).learn(1)  # one rollout, so that the clock misses compiling
    start = time.process_time()
    agent.learn(frames)
    seconds = time.process_time() - start
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1e6 * seconds / agent.num_timesteps, peak_kilobytes / 1e6


def main(lengths: tuple[int, ...] = (1000, 10_000), frames: int = 320_000) -> None:
    """Each figure is from a process of its own. 320,000 frames fill TRT's replay."""
    print("| Steps an episode | Method | Microseconds a frame | Peak GB |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for length in lengths:
            for method in ("none", "trt"):
                cost, peak = pool.submit(measure, method, length, frames).result()
                print(f"| {length:,} | {method} | {cost:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
