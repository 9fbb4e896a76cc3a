"""Where a run computes: the device, and the threads."""

import gymnasium as gym
import torch
from stable_baselines3.common.preprocessing import is_image_space
from threadpoolctl import threadpool_limits

from delayed_baselines.config import RunConfig
from delayed_baselines.cores import torch_threads
from delayed_plugins import unknown_name

DEVICES = ("auto", "cpu", "cuda", "mps")
# Below this, a small network's step is over on the CPU before a GPU's kernels have launched.
MIN_ENVS_FOR_GPU = 256


def choose_device(config: RunConfig, observation_space: gym.Space) -> str:
    """The run's device. `auto` takes a GPU for pictures or a large batch, and else the CPU."""
    kind, _, index = config.device.partition(":")
    if kind not in DEVICES or (index and not (kind == "cuda" and index.isdigit())):
        raise ValueError(unknown_name("device", config.device, DEVICES))
    if kind == "auto":
        is_heavy = config.n_envs >= MIN_ENVS_FOR_GPU or _has_pictures(observation_space)
        return "cuda" if is_heavy and torch.cuda.is_available() else "cpu"
    # SB3 would fall back from a missing GPU to the CPU without a word.
    if kind != "cpu" and int(index or 0) >= getattr(torch, kind).device_count():
        raise ValueError(f"The device {config.device} is not available to this build of torch.")
    return config.device


def tune_torch(threads: int | None = None) -> None:
    """Process-wide settings for small networks, which a library call must not make itself."""
    threads = threads or torch_threads()
    torch.set_num_threads(threads)
    threadpool_limits(threads, "blas")
    torch.distributions.Distribution.set_default_validate_args(False)


def _has_pictures(space: gym.Space) -> bool:
    parts = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    return any(map(is_image_space, parts))
