"""Can an agent trained to take the key learn to leave it, once the key costs 15?"""

import io
from dataclasses import replace
from pathlib import Path

import tyro

from delayed_baselines.building import make_agent, make_envs
from delayed_baselines.commands import tune_torch
from delayed_baselines.config import RunConfig
from delayed_baselines.metrics import LearningCurve
from delayed_baselines.presets import configure
from trials import Pool, Result

TASK = {"delay": 100, "gift_reward": (0, 10)}
FRAMES = 1_000_000


def reversal(config: RunConfig) -> Result:
    """Train until solved, then go on, method and all, with `key_bonus=-15`."""
    tune_torch()
    before = LearningCurve(make_envs(config, config.n_envs), config)
    agent = make_agent(config, before)
    agent.learn(config.steps, lambda *_: before.solved_at is None)
    saved = io.BytesIO()
    agent.save(saved)
    harmful = replace(config, steps=FRAMES, env_kwargs=TASK | {"key_bonus": -15})
    after = LearningCurve(make_envs(harmful, config.n_envs), harmful)
    envs = after
    if config.normalize_reward:
        envs = agent.get_vec_normalize_env()
        envs.venv = after
    agent.load(saved, env=envs).learn(FRAMES)
    return {"before": before.latest(), "rows": after.rows}


def main(seeds: int = 5, workers: int = 2, cache: Path | None = None) -> None:
    pass
