"""Does TRT hurt where the reward is not late? PPO at RL Zoo's settings, with and without it."""

from dataclasses import replace
from pathlib import Path
from statistics import median

import tyro

from delayed_baselines.config import RunConfig
from trials import Pool, until_solved

CONFIGS = [
    RunConfig(
        "CartPole-v1",
        steps=60_000,
        n_envs=8,
        algo_kwargs={
            **{"n_steps": 32, "batch_size": 256, "n_epochs": 20},
            **{"gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3},
        },
    ),
    RunConfig(
        "Pendulum-v1",
        steps=100_000,
        n_envs=4,
        algo_kwargs={
            **{"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3},
            **{"use_sde": True, "sde_sample_freq": 4},
        },
    ),
]


def main(
    methods: tuple[str, ...] = ("none", "trt"),
    seeds: int = 5,
    workers: int = 2,
    cache: Path | None = None,
) -> None:
    """Print each seed's mean return over its last 100 training episodes."""
    print("| Task | Method | Median | Each seed |")
    for config in CONFIGS:
        for method in methods:
            runs = [replace(config, method=method, seed=seed) for seed in range(seeds)]
            returns = [r["return"] for r in Pool(workers, cache).run(runs, until_solved)]
            each = ", ".join(f"{value:.0f}" for value in returns)
            print(f"| {config.env} | {method} | {median(returns):.0f} | {each} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
