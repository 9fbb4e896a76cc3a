"""The STAS paper's Table 1: a predator's credit against the inverse of its distance to the prey."""

from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tyro
from scipy.stats import pearsonr

from delayed_baselines.building import make_envs
from delayed_baselines.devices import tune_torch
from delayed_baselines.evaluation import episodes_of, steps
from delayed_baselines.reports.loading import load_groups
from delayed_baselines.runs import Run
from delayed_plugins import Episodes

PREY = slice(12, 14)  # its offset, in what one of 3 predators sees
LEARNERS = ("COMA", "QMIX", "SQDDPG", "PPO + STAS")


def played(agent, seed: int, length: int = 25) -> Episodes:
    taken = list(islice(steps(agent, seed, deterministic=False), length))
    return episodes_of(taken, range(len(taken[0].dones)))


def random_player(envs, seed: int) -> SimpleNamespace:
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        get_env=lambda: envs,
        get_vec_normalize_env=lambda: None,
        predict=lambda *args, **kwargs: (rng.integers(envs.action_space.n, size=envs.num_envs), ()),
    )


def nearness(episodes: Episodes, after: bool) -> np.ndarray:
    seen = np.roll(episodes.observations, -after, 0)
    if after:
        seen[episodes.ends] = episodes.last_observations
    return 1 / np.linalg.norm(seen[:, PREY], axis=1)


def correlations(run: Run, episodes: int) -> list:
    agent, seed = run.load_agent(make_envs(run.config, episodes)), run.config.seed
    own, common = played(agent, seed), played(random_player(agent.get_env(), seed), seed)
    credit = agent.credit(own)
    return [
        pearsonr(credit, nearness(own, True)),
        pearsonr(credit, nearness(own, False)),
        pearsonr(agent.credit(common), nearness(common, True)),
    ]


def main(sweep: Path, /, episodes: int = 1000) -> None:
    """Means and ranges over the runs of the sweep stas-3, and the first column's largest p."""
    tune_torch()
    groups = {g.learner: g for g in load_groups([sweep])[0] if g.config.env == "EpisodicTag-v0"}
    print("| Learner | After the step | Before it | Random play, after it | p |")
    for name in (name for name in LEARNERS if name in groups):
        found = np.array([correlations(Run.open(r.folder), episodes) for r in groups[name].runs])
        cells = (f"{r.mean():.3f} ({r.min():.3f} to {r.max():.3f})" for r in found[..., 0].T)
        print(f"| {name} | {' | '.join(cells)} | {found[:, 0, 1].max():.1g} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
