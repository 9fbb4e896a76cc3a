"""How well STAS's credit follows the dense reward that it never sees, as its parts are removed."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import tyro

import delayed_envs  # noqa: F401
from delayed_baselines.devices import tune_torch
from delayed_plugins import Episodes, Setting
from delayed_wrappers.stas import STAS

PAPERS = {"pairs": False, "outcomes": False, "coalition_loss": 0, "sparsity": 0, "focus": False}
VARIANTS = {"Default": {}, "No pairs": {"pairs": False}, "The paper's inputs and loss": PAPERS}
BATCH = 64


def random_play(envs: gym.vector.VectorEnv) -> Episodes:
    seen, done, paid = [envs.reset()[0]], [], []
    for _ in range(envs.max_steps):
        done.append(envs.action_space.sample())
        observations, rewards, ended, *_ = envs.step(done[-1])
        seen.append(observations)
        paid.append(rewards)
    steps = (np.concatenate(np.stack(column, 1)) for column in (seen[:-1], done, paid))
    return Episodes(*steps, np.full(BATCH, len(done)), seen[-1], ended, ~ended)


def correlation(env_id: str, n_agents: int, episodes: int, seed: int, options: dict) -> float:
    envs = gym.make_vec(env_id, BATCH, n_agents=n_agents, dense=True)
    envs.reset(seed=seed * BATCH)
    envs.action_space.seed(seed)
    spaces = envs.task.agent_observation_space, envs.task.agent_action_space
    method = STAS(Setting(*spaces, seed=seed, n_agents=n_agents), **options)
    for _ in range(episodes // BATCH):
        dense = random_play(envs)
        late = np.zeros_like(dense.rewards)
        late[dense.ends] = dense.returns
        method.fit(replace(dense, rewards=late))
    new = Episodes.concatenate([random_play(envs) for _ in range(8)])
    return np.corrcoef(method.credit(new).sum(1), new.rewards)[0, 1]


def main(episodes: int = 1024, seeds: int = 5) -> None:
    """Print the mean and range over seeds of Pearson's r, on new episodes of random play."""
    tune_torch()
    print(f"| Task | {' | '.join(VARIANTS)} |")
    for env_id in ("EpisodicSpread-v0", "EpisodicTag-v0"):
        found = [
            [correlation(env_id, 3, episodes, seed, options) for seed in range(1, seeds + 1)]
            for options in VARIANTS.values()
        ]
        cells = (f"{np.mean(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in found)
        print(f"| {env_id} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
