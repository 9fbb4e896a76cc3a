"""The replay's speed beside cpprb's and SB3's, and what each wrapper adds to DQN's training."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import cpprb
import gymnasium as gym
import numpy as np
import tyro
from stable_baselines3 import DQN

from delayed_baselines.devices import tune_torch
from delayed_baselines.elsewhere import Bsuite
from delayed_wrappers import NStepBuffer, NStepWrapper, Prioritized, make_vec_env, wrap

EPISODE = 200
RNG = np.random.default_rng(0)


def microseconds(
    calls: Mapping[str, Callable[[], Any]], repeats: int, rounds: int = 7
) -> dict[str, float]:
    """The median CPU time of each call. They take turns, so that all meet the same machine."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.process_time()
            for _ in range(repeats):
                call()
            times[name].append(1e6 * (time.process_time() - start) / repeats)
    return {name: median(found[1:]) for name, found in times.items()}


def show(label: str, costs: Mapping[str, float]) -> None:
    """The first is the peer."""
    peer = next(iter(costs.values()))
    cells = (f"{name} {cost:.1f} us ({peer / cost:.1f}x)" for name, cost in costs.items())
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def steps(count: int, width: int) -> dict[str, np.ndarray]:
    obs = RNG.random((count + 1, width), np.float32)
    done = np.arange(1, count + 1) % EPISODE == 0
    scalars = {"act": RNG.random(count), "rew": RNG.random(count), "done": done}
    return {"obs": obs[:-1], "next_obs": obs[1:]} | scalars


def prioritized(size: int, width: int, batch_size: int) -> None:
    fields = {
        "obs": {"shape": width},
        "next_obs": {"shape": width},
        "act": {},
        "rew": {},
        "done": {},
    }
    window = {"size": 5, "gamma": 0.99, "rew": "rew", "next": "next_obs"}
    buffers = {
        "cpprb": cpprb.PrioritizedReplayBuffer(size, fields, Nstep=window),
        "ours": NStepBuffer(size, fields, 5, methods=[Prioritized()]),
        "next_of": NStepBuffer(size, fields, 5, methods=[Prioritized()], next_of="obs"),
        "rank": NStepBuffer(size, fields, 5, methods=[Prioritized("rank")]),
    }
    block = steps(min(size, 100_000), width)
    for name, buffer in buffers.items():
        for _ in range(-(-size // len(block["rew"]))):
            (buffer.add if name == "cpprb" else buffer.extend)(**block)
    errors = RNG.exponential(size=(997, batch_size))
    episode = [{name: rows[t] for name, rows in block.items()} for t in range(EPISODE)]

    def cycle(buffer: Any) -> Callable[[], None]:
        def call() -> None:
            for each in errors:
                buffer.update_priorities(buffer.sample(batch_size, beta=0.4)["indexes"], each)

        return call

    def adding(buffer: Any) -> Callable[[], None]:
        def call() -> None:
            for _ in range(5):
                for step in episode:
                    buffer.add(**step)
                buffer.on_episode_end()
            buffer.sample(1)  # at which ours gives the new steps their priorities

        return call

    label = f"{size:,} rows of {width}"
    for what, make, count in (
        (f"sample and update {batch_size}", cycle, len(errors)),
        ("add", adding, 5 * EPISODE),
    ):
        costs = microseconds({name: make(buffer) for name, buffer in buffers.items()}, 1)
        show(f"{label}: {what}", {name: cost / count for name, cost in costs.items()})


class Blank(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, space: gym.Space) -> None:
        self.observation_space = space


def uniform(size: int, space: gym.spaces.Box, n_envs: int, n: int, batch_size: int) -> None:
    def agent(**options: Any) -> Any:
        envs = make_vec_env(lambda: Blank(space), n_envs)
        return DQN("MlpPolicy", envs, buffer_size=size, policy_kwargs={"net_arch": []}, **options)

    theirs, ours = agent(n_steps=n), agent(n_steps=n)
    for buffer in (theirs.replay_buffer, ours.replay_buffer):
        buffer.observations[:] = buffer.next_observations[:] = obs = space.sample()
        buffer.dones[EPISODE - 1 :: EPISODE], buffer.full = 1, True
    buffers = {"SB3": theirs.replay_buffer, "ours": NStepWrapper(ours, n).replay_buffer}
    label = f"{size:,} rows of {space.shape}, {n_envs} environments, n = {n}"
    draws = {name: lambda b=buffer: b.sample(batch_size) for name, buffer in buffers.items()}
    show(f"{label}: sample {batch_size}", microseconds(draws, 500))
    rows, zeros = np.stack([obs] * n_envs), np.zeros(n_envs, np.float32)
    step = rows, rows.copy(), zeros.astype(int), zeros, zeros.astype(bool), [{}] * n_envs
    adds = {name: lambda b=buffer: b.add(*step) for name, buffer in buffers.items()}
    show(f"{label}: add", microseconds(adds, 500))


def training(
    label: str, make_env: Callable[[], Any], policy: str, frames: int, **options: Any
) -> None:
    """Microseconds a frame, all of them with updates."""
    calls = {}
    for method in ("none", "n-step", "reward-backprop", "per", "trt"):
        agent = DQN(policy, make_env(), seed=0, exploration_initial_eps=0.1, **options)
        agent = wrap(agent, method).learn(agent.learning_starts + frames)
        calls[method] = lambda a=agent: a.learn(frames, reset_num_timesteps=False)
    costs = microseconds(calls, 1, rounds=15)
    cells = (f"{m} {c / frames:.0f} us ({c / costs['none'] - 1:+.1%})" for m, c in costs.items())
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main(parts: tuple[str, ...] = ("prioritized", "uniform", "training")) -> None:
    tune_torch(1)
    if "prioritized" in parts:
        for size in (10**3, 10**4, 10**5, 10**6, 10**7):
            prioritized(size, 32, 256)
        prioritized(50_000, 4, 32)
        prioritized(200_000, 376, 1024)
    if "uniform" in parts:
        uniform(10**6, gym.spaces.Box(0, 1, (32,)), 1, 5, 256)
        uniform(10**4, gym.spaces.Box(0, 1, (4,)), 1, 3, 32)
        uniform(200_000, gym.spaces.Box(0, 1, (376,)), 16, 10, 1024)
        uniform(20_000, gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), 1, 3, 32)
    if "training" in parts:
        training("Catch", Bsuite, "MlpPolicy", 2000)
        training("KeyGifts", lambda: gym.make("delayed_envs:KeyGifts-v0"), "MlpPolicy", 2000)
        options: Any = {"buffer_size": 20_000, "learning_starts": 2000}
        training("Pong", lambda: gym.make("delayed_envs:AtariPong-v0"), "CnnPolicy", 200, **options)


if __name__ == "__main__":
    tyro.cli(main)
