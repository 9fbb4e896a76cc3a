"""Frames to solve, for each method beside the best plain learner. All get one tuning budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import tyro

from delayed_baselines.config import RunConfig
from trials import Pool, Result, tune, with_settings

Grid = Mapping[str, Sequence[Any]]

# The search starts from each axis's first value.
PPO: Grid = {
    "learning_rate": [3e-3, 1.5e-3, 6e-3],
    "n_epochs": [8, 4],
    "minibatches": [4, 2, 8],
    "ent_coef": [0.01, 0.003, 0.03],
    "n_envs": [16, 8, 32],
    "clip_range": [0.2, 0.4],
}
A2C: Grid = {
    "learning_rate": [4e-3, 2e-3, 1e-2],
    "n_steps": [50, 20, 200],
    "ent_coef": [0.01, 0.003, 0.03],
    "n_envs": [16, 8],
    "normalize_advantage": [True, False],
}
UNDISCOUNTED: Grid = {"gamma": [1.0, 0.997], "gae_lambda": [1.0, 0.995], "normalize_reward": [True]}
DISCOUNTED: Grid = {"gamma": [0.99], "gae_lambda": [1.0, 0.95], "normalize_reward": [True, False]}
TRANSPORTED: Grid = {"gamma": [0.99, 0.95], "gae_lambda": [0.95, 0.85], "normalize_reward": [False]}
PUBLISHED: Grid = {
    **DISCOUNTED,
    "normalize_reward": [True],
    "method.threshold": [0.15, 0.05],
    "method.epochs": [1, 4],
}
# Plain PPO's winner at SB3's usual discount.
USUAL: Grid = {
    **{name: values[:1] for name, values in PPO.items()},
    **{"learning_rate": [1.5e-3], "clip_range": [0.4], "n_steps": [150]},
    **{"gamma": [0.99], "gae_lambda": [0.95], "normalize_reward": [True]},
}


@dataclass(frozen=True)
class Arm:
    label: str
    method: str
    grid: Grid


@dataclass(frozen=True)
class Experiment:
    base: RunConfig
    arms: Sequence[Arm]
    tuning_seeds: int = 6
    report_seeds: range = range(5)


def ppo_arms(episode_steps: int) -> list[Arm]:
    learner = {**PPO, "n_steps": [episode_steps]}
    return [
        Arm("PPO", "none", {**learner, **UNDISCOUNTED}),
        Arm("PPO + TRT", "trt", {**learner, **TRANSPORTED}),
        Arm("PPO + published TRT", "trt-published", {**learner, **PUBLISHED}),
    ]


KEY_GIFTS = RunConfig("KeyGifts-v0", steps=500_000, score="phase3_reward", solved=18.0)
SEALED = replace(
    KEY_GIFTS, env="KeyGiftsSealed-v0", env_kwargs={"delay": 100, "gift_reward": (0, 10)}
)
CARTPOLE = RunConfig("CartPole-v1", steps=200_000, delay_reward=True, solved=475.0)
EXPERIMENTS = {
    "key-gifts": Experiment(KEY_GIFTS, [*ppo_arms(150), Arm("PPO, gamma 0.99", "none", USUAL)]),
    "sealed": Experiment(SEALED, ppo_arms(200)[:2], 12, range(10, 20)),
    "sealed-published": Experiment(SEALED, ppo_arms(200)),
    "cartpole": Experiment(
        CARTPOLE,
        [
            # The clock in the observation lets a critic see the payout coming, so lambda < 1 works.
            Arm(
                "PPO", "none", {**PPO, "n_steps": [128], **UNDISCOUNTED, "gae_lambda": [0.95, 1.0]}
            ),
            Arm("PPO + TRT", "trt", {**PPO, "n_steps": [128], **TRANSPORTED}),
        ],
    ),
    "sealed-a2c": Experiment(
        replace(SEALED, algo="a2c", steps=1_000_000),
        [
            Arm("A2C, gamma 0.99", "none", {**A2C, **DISCOUNTED}),
            Arm("A2C", "none", {**A2C, "n_steps": [200, 50], **UNDISCOUNTED}),
            Arm("A2C + TRT", "trt", {**A2C, **TRANSPORTED}),
        ],
    ),
}


def row(label: str, results: list[Result], score: str) -> str:
    def middle(key: str, unit: float, digits: int) -> str:
        value = median(result[key] if result["solved"] else math.inf for result in results)
        return f"{value / unit:,.{digits}f}" if math.isfinite(value) else "unsolved"

    each = [f"{r['frames'] / 1000:,.0f}" if r["solved"] else f"({r[score]:.3g})" for r in results]
    solved = f"{sum(result['solved'] for result in results)} of {len(results)}"
    cells = label, solved, middle("frames", 1000, 0), middle("seconds", 1, 1), ", ".join(each)
    return f"| {' | '.join(cells)} |"


def main(
    names: tuple[str, ...] = tuple(EXPERIMENTS),
    /,
    methods: tuple[str, ...] = ("none", "trt", "trt-published"),
    workers: int = 2,
    cache: Path = Path("runs/benchmark-cache"),
) -> None:
    """Tune on seeds from 100, then report on others. Clear the cache after code changes."""
    pool = Pool(workers, cache)
    for name in names:
        experiment = EXPERIMENTS[name]
        print(f"\n{name}\n| Learner | Solved | Thousand frames | Seconds | Each seed |")
        for arm in (arm for arm in experiment.arms if arm.method in methods):
            base = replace(experiment.base, method=arm.method)
            best = tune(pool, base, arm.grid, experiment.tuning_seeds)
            # Twice the tuning runs' budget, so that a slow seed gets a figure.
            final = replace(with_settings(base, best), steps=2 * base.steps)
            results = pool.run(replace(final, seed=seed) for seed in experiment.report_seeds)
            print(row(arm.label, results, base.score), f"\n  tuned to {best}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
