"""Runs a trained agent without learning: many episodes for scores, or one in full."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import VecEnv

from delayed_baselines.building import env_seed, make_envs
from delayed_baselines.folders import read_config
from delayed_baselines.learners.teams.agent import TeamAgent
from delayed_baselines.metrics import episode_result
from delayed_baselines.reports.replies import Scores
from delayed_baselines.runs import Run
from delayed_baselines.tasks import is_dialogue_task, make_env
from delayed_plugins import CreditMethod, Episodes, check_range, map_observations
from delayed_wrappers import make_vec_env
from delayed_wrappers.sb3.independent.team import takes_masks

MAX_EVAL_ENVS = 32
SPLIT_OPTIONS = ("split", "held_out")


@dataclass(frozen=True)
class Step:
    """One step of every environment of a batch."""

    obs: Any
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]
    masks: np.ndarray | None
    states: Any
    """The teams' global ones before the step, if the agent's critic reads them."""


def steps(agent: Any, seed: int, deterministic: bool) -> Iterator[Step]:
    """The agent acting in its own environments, for as long as the caller reads on."""
    envs: VecEnv = agent.get_env()
    envs.seed(env_seed(seed) + 2**32)  # beyond every seed that training uses
    obs, memory, starts = envs.reset(), None, np.ones(envs.num_envs, bool)
    needs_masks = takes_masks(agent)
    normalizer = agent.get_vec_normalize_env()
    lengths = np.zeros(envs.num_envs, int)
    while lengths.max() < CreditMethod.max_length:
        masks = {"action_masks": get_action_masks(envs)} if needs_masks else {}
        states = agent.critic_states() if isinstance(agent, TeamAgent) else None
        actions, memory = agent.predict(obs, memory, starts, deterministic=deterministic, **masks)
        next_obs, rewards, starts, infos = envs.step(actions)
        if normalizer is not None:
            rewards = normalizer.get_original_reward()
        yield Step(obs, actions, rewards, starts, infos, masks.get("action_masks"), states)
        obs, lengths = next_obs, (lengths + 1) * ~starts
    raise ValueError(f"An episode has passed {CreditMethod.max_length:,} steps without ending.")


def evaluate(
    run: Run, episodes: int = 100, deterministic: bool = False, device: str = "cpu"
) -> list[dict[str, float]]:
    """The results of `episodes` new episodes."""
    check_range("episodes", episodes, 1, 10**7)
    envs = make_envs(run.config, min(episodes, MAX_EVAL_ENVS))
    # A quota for each environment, or short episodes would be counted more than long ones.
    quotas = np.bincount(np.arange(episodes) % envs.num_envs)
    results = []
    for step in steps(run.load_agent(envs, device), run.config.seed, deterministic):
        slots = len(step.dones) // envs.num_envs
        for index in np.flatnonzero(step.dones[::slots] & (quotas > 0)):
            results.append(_team_result(step.infos[index * slots : (index + 1) * slots]))
            quotas[index] -= 1
        if not quotas.any():
            break
    envs.close()
    return results


def reply_scores(run: Run, device: str = "cpu") -> tuple[Scores, str] | None:
    """The scores of a dialogue run's greedy replies and its corpus's report, or else None."""
    if not is_dialogue_task(run.config):
        return None
    from delayed_baselines.dialogue.scoring import dialogue_of, score_replies

    # Under another split, pairs that it was trained on would pass for held out.
    options = {k: v for k, v in run.config.env_kwargs.items() if k not in SPLIT_OPTIONS}
    options |= {k: v for k, v in read_config(run.folder).env_kwargs.items() if k in SPLIT_OPTIONS}
    envs = make_envs(replace(run.config, env_kwargs=options), 1)
    if (task := dialogue_of(envs)) is None:
        return None
    return score_replies(run.load_agent(envs, device), envs), task.corpus.report


def _team_result(infos: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The mean of what all the slots of one environment report."""
    results = [episode_result(info) for info in infos]
    shared = (key for key in results[0] if all(key in result for result in results))
    return {key: fmean(result[key] for result in results) for key in shared}


class Filmed(gym.Wrapper):
    """Hands over each frame of the first episode, which a `VecEnv`'s reset would cut short."""

    def __init__(self, env: gym.Env, on_frame: Callable[[np.ndarray], None]) -> None:
        super().__init__(env)
        self._on_frame, self._is_over = on_frame, False

    def reset(self, **kwargs: Any) -> Any:
        return self._shoot(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        outcome = self._shoot(self.env.step(action))
        self._is_over = self._is_over or outcome[2] or outcome[3]
        return outcome

    def _shoot(self, outcome: Any) -> Any:
        if not self._is_over:
            try:
                frame: Any = self.env.render()
            except NotImplementedError as error:
                raise ValueError(
                    "The environment has no render(), so it cannot be shown."
                ) from error
            self._on_frame(frame)
        return outcome


def play_episode(
    run: Run, deterministic: bool, on_frame: Callable[[np.ndarray], None] | None
) -> tuple[Any, list[Step], dict[str, float]]:
    """Play one episode; return the agent, its steps, and the result."""
    env = Filmed(make_env(run.config, "rgb_array"), on_frame) if on_frame else make_env(run.config)
    agent = run.load_agent(make_vec_env(lambda: env))
    taken = []
    for step in steps(agent, run.config.seed, deterministic):
        taken.append(step)
        if step.dones[0]:
            break
    env.close()
    return agent, taken, _team_result(taken[-1].infos)


def episodes_of(taken: Sequence[Step], slots: Iterable[int]) -> Episodes:
    """An episode of each of `slots`, which all ran over exactly the steps `taken`."""
    return Episodes.concatenate([episode_of(taken, slot) for slot in slots])


def episode_of(taken: Sequence[Step], env: int) -> Episodes:
    """The episode that environment `env` played over exactly the steps `taken`."""

    def column(*rows: np.ndarray) -> np.ndarray:
        return np.array([row[env] for row in rows])

    info = taken[-1].infos[env]
    truncated = np.array([info["TimeLimit.truncated"]], bool)
    return Episodes(
        observations=map_observations(column, *(step.obs for step in taken)),
        actions=column(*(step.actions for step in taken)),
        rewards=column(*(step.rewards for step in taken)),
        lengths=np.array([len(taken)]),
        last_observations=map_observations(lambda o: np.array([o]), info["terminal_observation"]),
        terminated=~truncated,
        truncated=truncated,
    )
