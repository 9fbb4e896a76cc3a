"""The team tasks' steps and STAS's episodes, a second of CPU time on one core, in one run.

JaxMARL is timed if `--peers` names the Python of an environment that has it.
"""

import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tyro
from mpe2 import simple_spread_v4, simple_tag_v4

from delayed_baselines.devices import tune_torch
from delayed_baselines.presets import configure
from delayed_baselines.training import Trainer
from delayed_envs import parallel_env
from delayed_wrappers import make_vec_env
from peers import best_rate
from speed import MINIGRID, keep_to_one_core, peer_rate, single_rate

COLUMNS = ["PettingZoo", "Joint", "Batch of 8", "Of 256", "Of 4,096", "Per agent, 256"]


def parallel_rate(env: Any, steps: int) -> float:
    def step(actions: dict[str, Any]) -> None:
        env.step(actions)
        if not env.agents:
            env.reset()

    env.reset(seed=0)
    actions = [{a: env.action_space(a).sample() for a in env.agents} for _ in range(steps)]
    return best_rate(step, actions)


def own_rates(env_id: str, **options: Any) -> list[float]:
    """Steps of a whole team, through each interface."""

    def joint_step(actions: np.ndarray) -> None:
        if joint.step(actions)[2]:
            joint.reset()

    (joint := gym.make(env_id, **options)).reset(seed=0)
    choices, rng = joint.action_space.nvec, np.random.default_rng(0)
    rates = [parallel_rate(parallel_env(env_id, **options), 2000)]
    rates.append(best_rate(joint_step, rng.integers(choices, size=(2000, len(choices)))))
    for size, steps in ((8, 1066), (256, 208), (4096, 52)):  # resets included
        (batch := gym.make_vec(env_id, size, **options)).reset(seed=0)
        actions = rng.integers(choices, size=(steps, size, len(choices)))
        rates.append(size * best_rate(batch.step, actions))
    (slots := make_vec_env(env_id, 256, 0, options, per_agent=True)).reset()
    return [
        *rates,
        256 * best_rate(slots.step, rng.integers(choices[0], size=(80, slots.num_envs))),
    ]


def environments(peers: Path | None) -> None:
    print(f"minigrid DoorKey-8x8: {single_rate(MINIGRID):,.0f}")
    print(f"| Task | {' | '.join(COLUMNS)} | mpe2 | JaxMARL, 256 |")
    rows = {f"Alice & Bob, {m}": own_rates("AliceBob-v0", obs_mode=m) for m in ("flat", "raw")}
    for n in (3, 6, 15):
        rates = own_rates("EpisodicSpread-v0", n_agents=n)
        rates.append(parallel_rate(simple_spread_v4.parallel_env(N=n), 50))
        rows[f"Spread, {n}"] = rates + ([peer_rate(peers, "jaxmarl", n)] if peers else [])
    for n, prey, obstacles in ((3, 1, 2), (6, 2, 3), (15, 5, 5)):
        env = simple_tag_v4.parallel_env(num_good=prey, num_adversaries=n, num_obstacles=obstacles)
        theirs = parallel_rate(env, 50)
        rows[f"Tag, {n}"] = [*own_rates("EpisodicTag-v0", n_agents=n), theirs]
    for name, rates in rows.items():
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |")


def warmed_up(env_id: str, method: str, **choices: Any) -> Trainer:
    trainer = Trainer(configure(env_id, "ppo", method, **choices))
    trainer.agent.learn(1)
    return trainer


def training_rate(trainer: Trainer, episodes: int, callback: Any = None) -> float:
    """The whole loop: collecting, any method, and the learner's updates."""
    agent, curve = trainer.agent, trainer.curve
    steps = episodes * curve.get_attr("max_steps")[0] * agent.n_envs // curve.num_envs
    before, start = curve.latest()["episodes"], time.process_time()
    agent.learn(steps, callback, reset_num_timesteps=False)
    return (curve.latest()["episodes"] - before) / (time.process_time() - start)


def published_rate() -> float:
    """As the authors' code was timed: not STAS-ML, and 50 steps of 256 every 520 episodes."""
    at_once = {"multi_layer": False, "warmup_episodes": 0, "round_episodes": 1}
    trainer = warmed_up("AliceBob-v0", "stas-published", method_kwargs=at_once)
    trainer.agent.method.round_episodes = 520  # now that it has trained, and PPO may too
    return training_rate(trainer, 520)


def training() -> None:
    print("| Task | Plain PPO | STAS | STAS, independent |")
    tasks = {"Alice & Bob": ("AliceBob-v0", {})}
    tasks |= {f"Spread, {n}": ("EpisodicSpread-v0", {"n_agents": n}) for n in (3, 6, 15)}
    for name, (env_id, options) in tasks.items():
        rates = (
            training_rate(warmed_up(env_id, method, env_kwargs=options, independent=apart), 256)
            for method, apart in (("none", False), ("stas", False), ("stas", True))
        )
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)
    print(f"Alice & Bob, stas-published at the paper's size: {published_rate():.1f}")


def main(peers: Path | None = None, tasks: bool = True, learners: bool = True) -> None:
    keep_to_one_core()
    tune_torch(1)
    if tasks:
        environments(peers)
    if learners:
        training()


if __name__ == "__main__":
    tyro.cli(main)
