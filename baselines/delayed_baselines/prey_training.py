"""Trains tag's prey to escape scripted predators, by evolution strategies (Salimans et al., 2017).

The network lives in the task's kernel, so a candidate is scored by playing a batch with it.
"""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.progress import track

from delayed_envs.particles import kernel
from delayed_envs.particles.prey import ROWS, write_policy
from delayed_envs.particles.task import EpisodicTag
from delayed_plugins import check_range

UNITS, PAIRS, EPISODES, TEST_EPISODES = 16, 32, 64, 10_000
NOISE, LEARNING_RATE = 0.1, 0.2
TEAM_SIZES = (3, 3, 6, 3, 3, 15)  # a generation each, in turn
LEAD_SECONDS = 0.4


def chase(
    task: EpisodicTag, clumsiness: float | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each predator steers to where its nearest prey is heading, or at random by `clumsiness`."""
    agents, prey = len(task.agents), task.prey_actions.shape[1]
    ahead = task.motion[..., :2] + LEAD_SECONDS * task.motion[..., 2:]
    offsets = ahead[:, None, agents : agents + prey] - ahead[:, :agents, None]
    nearest = (offsets**2).sum(-1, keepdims=True).argmin(2, keepdims=True)
    aims = np.take_along_axis(offsets, nearest, 2)[:, :, 0]
    best = (aims @ np.array([kernel.PUSH_X, kernel.PUSH_Y])).argmax(-1)
    slips = rng.random(best.shape) < clumsiness
    return np.where(slips, rng.integers(kernel.ACTIONS, size=best.shape), best)


def hunt(task: EpisodicTag, clumsiness: float | np.ndarray, seed: int) -> dict[str, float]:
    """The means over one batch of episodes against `chase`. A seed gives the same starts."""
    rng = np.random.default_rng(seed)
    task.streams[:] = rng.integers(2**63, size=task.num_envs)
    task.reset(np.ones(task.num_envs, bool))
    while not task.step(chase(task, clumsiness, rng)):
        pass
    return {name: float(values.mean()) for name, values in task.summary().items()}


def generations(count: int, seed: int) -> Iterator[np.ndarray]:
    """The policy after each generation. Its fitness is mpe2's reward for a prey."""
    rng = np.random.default_rng(seed)
    tasks = [EpisodicTag(EPISODES, n_agents, prey="random") for n_agents in TEAM_SIZES]
    clumsiness = np.linspace(0, 0.6, EPISODES)[:, None]
    weights = rng.normal(0, 0.3, (ROWS, UNITS))
    for generation in range(count):
        task, episodes = tasks[generation % len(tasks)], int(rng.integers(2**63))
        noise = rng.normal(size=(PAIRS, *weights.shape))
        noise = np.concatenate([noise, -noise])
        scores = []
        for change in noise:
            task.policy = (weights + NOISE * change).astype(np.float32)
            scores.append(hunt(task, clumsiness, episodes)["prey_return"])
        ranks = np.argsort(np.argsort(scores)) / (len(scores) - 1) - 0.5
        rate = LEARNING_RATE * (1 - generation / count)
        weights = weights + rate * np.tensordot(ranks, noise, 1) / PAIRS
        yield weights


def train_prey(out: Path, count: int, seed: int) -> None:
    check_range("generations", count, 1, 10**6)
    check_range("seed", seed, 0, 2**32 - 1)
    if out.exists():
        raise ValueError(f"{out} exists already. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    (weights,) = deque(track(generations(count, seed), "Training", count, transient=True), maxlen=1)
    write_policy(out, weights)


def escape_table(prey: str | Path) -> str:
    """How a prey and a random one fare against `chase`, on episodes that training did not see."""
    lines = [f"{'Predators':10}{'Prey':10}{'Catches':>10}{'Prey return':>14}"]
    for n_agents in sorted(set(TEAM_SIZES)):
        for name, source in {"random": "random", "trained": prey}.items():
            means = hunt(EpisodicTag(TEST_EPISODES, n_agents, prey=source), 0, seed=0)
            lines.append(
                f"{n_agents:<10}{name:10}{means['catches']:10.2f}{means['prey_return']:14.1f}"
            )
    return "\n".join(lines)
