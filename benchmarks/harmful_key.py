"""Can an agent trained to take the key learn to leave it, once the key costs 15?"""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import tyro
from stable_baselines3.common.vec_env import VecNormalize

from delayed_baselines.building import make_agent, make_envs
from delayed_baselines.config import RunConfig
from delayed_baselines.devices import tune_torch
from delayed_baselines.metrics import LearningCurve
from delayed_baselines.presets import configure
from trials import Pool, Result

TASK = {"delay": 100, "gift_reward": (0, 10)}
FRAMES, LAST_FRAMES = 600_000, 100_000


def reversal(config: RunConfig) -> Result:
    """Train until solved, then go on, method and all, with `key_bonus=-15`."""
    tune_torch()
    before = LearningCurve(make_envs(config, config.n_envs), replace(config, until_solved=True))
    agent = make_agent(config, before)
    agent.learn(config.steps, before.should_continue)
    harmful = replace(config, env_kwargs=TASK | {"key_bonus": -15})
    after = LearningCurve(make_envs(harmful, config.n_envs), harmful)
    gamma = config.algo_kwargs["gamma"]
    agent.set_env(
        VecNormalize(after, norm_obs=False, gamma=gamma) if config.normalize_reward else after
    )
    agent.learn(FRAMES)
    return {"before": before.latest(), "rows": after.rows}


def main(
    methods: tuple[str, ...] = ("none", "trt"),
    seeds: int = 5,
    workers: int = 2,
    cache: Path | None = None,
) -> None:
    """Print each seed's rates before the change, and over the last 100,000 frames after it."""
    print("| Method | Seed | Key before | Key after | Goal without the key |")
    for method in methods:
        base = configure("KeyGiftsSealed-v0", "ppo", method, steps=1_000_000, env_kwargs=TASK)
        results = Pool(workers, cache).run([replace(base, seed=s) for s in range(seeds)], reversal)
        for seed, result in enumerate(results):
            last = [row for row in result["rows"] if row["frames"] > FRAMES - LAST_FRAMES]
            key, goal = (fmean(row[name] for row in last) for name in ("has_key", "is_success"))
            before = result["before"]["has_key"]
            print(f"| {method} | {seed} | {before:.0%} | {key:.1%} | {goal:.0%} |")


if __name__ == "__main__":
    tyro.cli(main)
