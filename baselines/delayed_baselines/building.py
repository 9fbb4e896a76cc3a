"""Turns a run's configuration into environments and an agent."""

import os
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from delayed_baselines.config import RunConfig
from delayed_envs import DelayReward, Task
from delayed_envs.core.single import TaskEnv
from delayed_plugins import LEARNERS, Learner, check_options, check_range, unknown_name
from delayed_wrappers import GridExtractor, make_vec_env, wrap

# Ranges that SB3 leaves unchecked.
RANGES = {"gamma": (0, 1), "gae_lambda": (0, 1), "n_steps": (1, 10**7), "n_epochs": (1, 10**4)}
# The options of a learner that a run's own fields set, and the flag for each.
RUN_FIELDS = {
    "seed": "--seed",
    "device": "--device",
    "policy": "--policy",
    "env": "the first argument",
}


def make_env(config: RunConfig, render_mode: str | None = None) -> gym.Env:
    """One environment of the run's task."""
    if ":" not in config.env and config.env not in gym.registry:
        raise ValueError(unknown_name("environment", config.env, gym.registry))
    options: dict[str, Any] = config.env_kwargs | (
        {"render_mode": render_mode} if render_mode else {}
    )
    try:
        env = gym.make(config.env, **options)
    except (TypeError, ImportError) as error:
        raise ValueError(f"Cannot make {config.env}: {error}") from error
    if isinstance(env.observation_space, gym.spaces.Tuple):  # which SB3 cannot read
        env = gym.wrappers.FlattenObservation(env)
    return DelayReward(env) if config.delay_reward else env


def make_envs(config: RunConfig, n_envs: int) -> VecEnv:
    """A batch of the run's task: compiled if it is a `Task` with nothing wrapped around it."""
    seed = env_seed(config.seed)
    if task_of(config) is None or config.delay_reward:
        return make_vec_env(partial(make_env, config), n_envs, seed)
    return make_vec_env(config.env, n_envs, seed, config.env_kwargs)


def task_of(config: RunConfig) -> Task | None:
    """A batch of one of the run's task, if it is a `Task`."""
    env = make_env(config).unwrapped
    env.close()
    return env.task if isinstance(env, TaskEnv) else None


def make_agent(config: RunConfig, envs: VecEnv) -> Learner:
    """The run's learner on `envs`, wrapped in its method."""
    learner = LEARNERS.load(config.algo)
    options = dict(config.algo_kwargs)
    for name in options.keys() & RUN_FIELDS:
        raise ValueError(f"Set {name} with {RUN_FIELDS[name]}, not as a learner option.")
    check_options(learner, options, config.algo)
    for name in options.keys() & RANGES:
        check_range(name, options[name], *RANGES[name])
    if getattr(task_of(config), "obs_mode", None) == "grid":
        extractor = {"features_extractor_class": GridExtractor}
        options["policy_kwargs"] = extractor | (options.get("policy_kwargs") or {})
    if config.normalize_reward:
        envs = VecNormalize(envs, norm_obs=False, gamma=options.get("gamma", 0.99))
    policy = _policy_name(config.policy, learner, envs.observation_space)
    check_device(config.device)
    try:
        agent = learner(policy, envs, seed=config.seed, device=config.device, **options)
    except (AssertionError, NotImplementedError, TypeError) as error:
        # These are how SB3 rejects spaces and settings.
        raise ValueError(f"Cannot build {config.algo} on {config.env}: {error}") from error
    envs.seed(env_seed(config.seed))  # the learner has just reseeded them
    return wrap(agent, config.method, **config.method_kwargs)


def tune_torch() -> None:
    """Process-wide settings for small networks, which a library call must not make itself."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # a seed's result then does not depend on the number of cores
    torch.distributions.Distribution.set_default_validate_args(False)


def env_seed(seed: int) -> int:
    """Environment i is seeded with this + i. With `seed` + i, runs would share their episodes."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0])


def check_device(device: str) -> None:
    """SB3 would fall back from a missing GPU to the CPU without a word."""
    kind = device.partition(":")[0]
    if kind not in ("auto", "cpu", "cuda", "mps"):
        raise ValueError(unknown_name("device", device, ["auto", "cpu", "cuda", "mps"]))
    if kind in ("cuda", "mps") and not getattr(torch, kind).is_available():
        raise ValueError(f"The device {device} is not available to this build of torch.")


def _policy_name(chosen: str | None, learner: Any, space: gym.Space) -> str:
    names = list(getattr(learner, "policy_aliases", ()))
    if chosen is not None:
        if names and chosen not in names:
            raise ValueError(unknown_name("policy", chosen, names))
        return chosen
    is_dict = isinstance(space, gym.spaces.Dict)
    prefix = "MultiInput" if is_dict else "Cnn" if is_image_space(space) else "Mlp"
    return next((name for name in names if name.startswith(prefix)), f"{prefix}Policy")
