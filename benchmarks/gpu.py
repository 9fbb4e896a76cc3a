"""Training frames a second on each device, beside SB3's PPO on stock MiniGrid, in one run."""

import os
import time
from dataclasses import replace
from typing import Any

import gymnasium as gym
import torch
import tyro
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from delayed_baselines.devices import choose_device, tune_torch
from delayed_baselines.presets import configure
from delayed_baselines.training import Trainer
from delayed_envs import set_threads

PRESETS = [
    ("KeyGifts-v0", "ppo", "none", False),
    ("KeyGifts-v0", "ppo", "trt", False),
    ("KeyGifts-v0", "recurrent-a2c", "trt-published", False),
    ("KeyGifts-v0", "ppo", "none", True),
    ("KeyGifts-v0", "ppo", "trt", True),
    ("EpisodicSpread-v0", "ppo", "stas", False),
    *(("EpisodicSpread-v0", algo, "none", False) for algo in ("qmix", "coma", "sqddpg")),
    *(("Dialogue-v0", algo, "none", False) for algo in ("rainbow", "rainbow-published")),
]


def minigrid() -> gym.Env:
    env = ImgObsWrapper(gym.make("minigrid:MiniGrid-DoorKey-8x8-v0"))
    return gym.wrappers.FlattenObservation(env)


def rate(agent: Any, seconds: float) -> float:
    """Frames a second of wall time over whole updates, after two that warm up."""
    rollout = getattr(agent, "n_steps", 25) * agent.n_envs  # or else an episode of spread
    agent.learn(2 * rollout)
    start, before = time.perf_counter(), agent.num_timesteps
    while time.perf_counter() < start + seconds:
        agent.learn(rollout, reset_num_timesteps=False)
    frames = agent.num_timesteps - before
    return frames / (time.perf_counter() - start)  # an update ends by reading its loss


def main(seconds: float = 8) -> None:
    """The peer is the fastest of its set-ups, and has the large batch's 4 epochs."""
    tune_torch()
    set_threads(os.cpu_count() or 1)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(f"GPU: {torch.cuda.get_device_name() if 'cuda' in devices else 'none'}")
    print("| Agent | Device | Frames a second | x MiniGrid | `auto` picks |")
    peers = {}
    for kind, count in ((DummyVecEnv, 16), (DummyVecEnv, 64), (SubprocVecEnv, os.cpu_count() or 1)):
        for device in devices:
            envs = make_vec_env(minigrid, count, vec_env_cls=kind)
            options: Any = {"n_steps": 128, "batch_size": 32 * count, "n_epochs": 4}
            label = f"SB3 PPO on MiniGrid, {kind.__name__} of {count} | {device}"
            peers[label] = rate(PPO("MlpPolicy", envs, device=device, **options), seconds)
            envs.close()
    best = max(peers.values())
    for label, found in peers.items():
        print(f"| {label} | {found:,.0f} | {found / best:.1f} | |", flush=True)
    for task, algo, method, is_large in PRESETS:
        config = configure(task, algo, method, is_large, device="auto")
        for device in devices:
            agent = Trainer(replace(config, device=device)).agent
            found = rate(agent, seconds) * config.n_envs / agent.n_envs  # a team's step is a frame
            auto = choose_device(config, agent.observation_space)
            label = f"{task}, {algo}, {method}{', large batch' * is_large} | {device}"
            print(f"| {label} | {found:,.0f} | {found / best:.1f} | {auto} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
