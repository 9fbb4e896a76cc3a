"""Turns a run's configuration into environments and an agent."""

import math
import warnings
from functools import partial
from inspect import signature
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from delayed_baselines.config import RunConfig
from delayed_baselines.devices import MIN_ENVS_FOR_GPU, choose_device
from delayed_baselines.tasks import is_bare_task, make_env, task_of
from delayed_plugins import LEARNERS, Learner, check_options, check_range, unknown_name
from delayed_plugins.tokens import is_dialogue
from delayed_wrappers import (
    DialogueExtractor,
    GridExtractor,
    Independent,
    agent_views,
    load,
    make_vec_env,
    wrap,
)
from delayed_wrappers.sb3.device_buffer import use_device_buffer
from delayed_wrappers.sb3.independent.team import learners_of
from delayed_wrappers.sb3.per_agent import PerAgentVecEnv, agents_of
from delayed_wrappers.sb3.saving import File

# Ranges that SB3 leaves unchecked.
RANGES = {"gamma": (0, 1), "gae_lambda": (0, 1), "n_steps": (1, 10**7), "n_epochs": (1, 10**4)}
RANGES |= {"buffer_size": (1, 10**10), "tau": (0, 1)}
# The options of a learner that a run's own fields set, and the flag for each.
RUN_FIELDS = {
    "seed": "--seed",
    "device": "--device",
    "policy": "--policy",
    "env": "the first argument",
}


def make_envs(config: RunConfig, n_envs: int) -> VecEnv:
    """A batch of the run's task: compiled if it is a `Task` with nothing wrapped around it."""
    seed = env_seed(config.seed)
    if not is_bare_task(config):
        return make_vec_env(partial(make_env, config), n_envs, seed)
    return make_vec_env(config.env, n_envs, seed, config.env_kwargs)


def make_agent(config: RunConfig, envs: VecEnv) -> Learner:
    """The run's learner on `envs`, wrapped in its method."""
    learner = LEARNERS.load(config.algo)
    options = dict(config.algo_kwargs)
    for name in options.keys() & RUN_FIELDS:
        raise ValueError(f"Set {name} with {RUN_FIELDS[name]}, not as a learner option.")
    check_options(learner, options, config.algo)
    for name in options.keys() & RANGES:
        check_range(name, options[name], *RANGES[name])
    if kind := _extractor(config, learner, envs.observation_space):
        extractor = {"features_extractor_class": kind}
        options["policy_kwargs"] = extractor | (options.get("policy_kwargs") or {})
    policy_envs = learner_envs(config, envs)
    device = choose_device(config, policy_envs[0].observation_space)
    try:
        with warnings.catch_warnings():
            if config.n_envs >= MIN_ENVS_FOR_GPU:  # SB3's advice is for small batches
                warnings.filterwarnings("ignore", "You are trying to run .* on the GPU")
            agents = [
                learner(
                    _policy_name(config.policy, learner, own.observation_space),
                    own,
                    seed=config.seed if index == 0 else env_seed(config.seed, index),
                    device=device,
                    **options,
                )
                for index, own in enumerate(policy_envs)
            ]
    except (AssertionError, NotImplementedError, TypeError) as error:
        # These are how SB3 rejects spaces and settings.
        raise ValueError(f"Cannot build {config.algo} on {config.env}: {error}") from error
    envs.seed(env_seed(config.seed))  # the learner has just reseeded them
    agent = Independent(agents) if config.independent else agents[0]
    return wrap(_fitted_to_batch(agent, envs), config.method, **config.method_kwargs)


def opener(config: RunConfig) -> Any:
    """The function that opens the run's zip."""
    learner = Independent if config.independent else LEARNERS.load(config.algo)
    return learner.load if config.method == "none" else load


def load_agent(config: RunConfig, model: File, envs: VecEnv, training: bool = True) -> Any:
    """The run's learner and method as `model` holds them, on `envs`."""
    own = learner_envs(config, envs, training)
    device = choose_device(config, own[0].observation_space)
    agent = opener(config)(model, env=own if config.independent else own[0], device=device)
    return _fitted_to_batch(agent, envs)


def learner_envs(config: RunConfig, envs: VecEnv, training: bool = True) -> list[VecEnv]:
    """What each of the run's learners acts in."""
    if is_team := bool(agents_of(envs)):
        envs = PerAgentVecEnv(envs)
    elif config.independent:
        raise ValueError(f"independent is for teams, and {config.env} has one agent.")
    each: Any = agent_views(envs) if config.independent else [envs]
    if not config.normalize_reward:
        return each
    gamma = config.algo_kwargs.get("gamma", 0.99)
    # A team's one payout is often past SB3's limit, which would cut the best episodes short.
    limit: Any = {"clip_reward": math.inf} if is_team or not training else {}
    return [VecNormalize(own, training, norm_obs=False, gamma=gamma, **limit) for own in each]


def env_seed(seed: int, frames: int = 0) -> int:
    """Environment i is seeded with this + i. With `seed` + i, runs would share their episodes.

    A run that resumes after `frames` gets other episodes than it began with.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(frames,) if frames else ())
    return int(sequence.generate_state(1)[0])


def _fitted_to_batch(agent: Any, envs: VecEnv) -> Any:
    if envs.num_envs >= MIN_ENVS_FOR_GPU:
        for learner in learners_of(agent):
            use_device_buffer(learner)
    return agent


def _extractor(config: RunConfig, learner: Any, space: gym.Space) -> type | None:
    """For observations that are codes, which SB3's own extractors would take for amounts."""
    if is_dialogue(space):
        return DialogueExtractor if "policy_kwargs" in signature(learner).parameters else None
    return GridExtractor if _shows_grid_codes(config, space) else None


def _shows_grid_codes(config: RunConfig, space: gym.Space) -> bool:
    task = task_of(config)
    if task is None or getattr(task, "obs_mode", None) != "grid":
        return False
    return not config.wrappers or space == task.observation_space  # a wrapper may reshape them


def _policy_name(chosen: str | None, learner: Any, space: gym.Space) -> str:
    names = list(getattr(learner, "policy_aliases", ()))
    if chosen is not None:
        if names and chosen not in names:
            raise ValueError(unknown_name("policy", chosen, names))
        return chosen
    is_dict = isinstance(space, gym.spaces.Dict)
    prefix = "MultiInput" if is_dict else "Cnn" if is_image_space(space) else "Mlp"
    fitting = [name for name in names if name.startswith(prefix)]
    return next(iter(fitting or names), f"{prefix}Policy")
