"""Once the sealed task is solved, does the pickup that counted get phase 1's largest credit?"""

from dataclasses import replace

import numpy as np
import tyro

from delayed_baselines.building import make_agent, make_envs
from delayed_baselines.config import RunConfig
from delayed_baselines.devices import tune_torch
from delayed_baselines.evaluation import episode_of, steps
from delayed_baselines.metrics import LearningCurve
from delayed_baselines.presets import configure
from trials import Pool, Result

KEY_STEPS, EPISODES = 30, 320


def accuracy(config: RunConfig) -> Result:
    tune_torch()
    curve = LearningCurve(make_envs(config, config.n_envs), config)
    agent = make_agent(config, curve).learn(config.steps, curve.should_continue)
    hits, taken = [], []
    for step in steps(agent, config.seed, deterministic=False):
        taken.append(step)
        if not step.dones.all():
            continue
        for env, info in enumerate(step.infos):
            credit = agent.method.credit(episode_of(taken, env))
            hits.append(
                credit[:KEY_STEPS].argmax() == info["pickup_step"] if info["has_key"] else np.nan
            )
        taken = []
        if len(hits) >= EPISODES:
            break
    return {"accuracy": np.nanmean(hits)}


def main(seeds: int = 5, workers: int = 2) -> None:
    """Print, for each seed, the share of new episodes with the key in which it does."""
    task = {"delay": 100, "gift_reward": (0, 10)}
    base = configure("KeyGiftsSealed-v0", steps=1_000_000, until_solved=True, env_kwargs=task)
    results = Pool(workers).run([replace(base, seed=seed) for seed in range(seeds)], accuracy)
    print(", ".join(f"{result['accuracy']:.0%}" for result in results))


if __name__ == "__main__":
    tyro.cli(main)
