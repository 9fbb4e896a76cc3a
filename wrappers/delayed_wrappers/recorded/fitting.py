"""Fits a method on recorded episodes, and asks it for their credit."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from delayed_plugins import CreditMethod, Episodes, Setting, map_observations
from delayed_wrappers import checked
from delayed_wrappers.factories import MethodChoice, credit_method, is_for_teams
from delayed_wrappers.recorded.reading import recorded_episodes, space_of

# Episodes come in parts, as from a learner, so that a method can test itself on each next one.
MIN_PARTS, PART_STEPS = 32, 5000


def fit_method(
    method: MethodChoice,
    episodes: Episodes,
    *,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    seed: int = 0,
    device: str = "cpu",
    **options: Any,
) -> CreditMethod:
    """`method`, by name or class, after it has learned from `episodes` in a random order.

    A space that is not given is read off the arrays. A method for teams needs an agent axis.
    """
    seen = map_observations(
        lambda *parts: np.concatenate(parts), episodes.observations, episodes.last_observations
    )
    actions, n_agents = episodes.actions, None
    if is_for_teams(method):
        n_agents = _team_size(seen, actions)
        seen, actions = (map_observations(_by_agent, each) for each in (seen, actions))
    setting = Setting(
        _space("observations", observation_space, seen, most_dimensions=0),
        _space("actions", action_space, actions, most_dimensions=1),
        gamma=1.0,
        device=device,
        seed=seed,
        n_agents=n_agents,
        replay_size=len(episodes.rewards),
        is_recorded=True,
    )
    built = credit_method(method, setting, options)
    checked.check_length(built.max_length, episodes.lengths.max())
    for part in _parts(episodes, np.random.default_rng(seed).permutation(len(episodes))):
        checked.fitted(built, checked.encoded(built, episodes.select(part)))
    if not built.is_ready:
        raise ValueError(
            f"{type(built).__name__} is still warming up after {len(episodes):,} episodes."
        )
    return built


def assign_credit(
    method: MethodChoice,
    observations: Any,
    actions: Any,
    rewards: Any,
    *,
    dones: Any = None,
    lengths: Any = None,
    **options: Any,
) -> Any:
    """Each step's credit, laid out as the steps were: `recorded_episodes`, then `fit_method`.

    >>> assign_credit("uniform", [[0, 1], [0]], [[1, 0], [1]], [[0, 8], [3]])
    [array([4., 4.]), array([3.])]
    """
    episodes = recorded_episodes(observations, actions, rewards, dones=dones, lengths=lengths)
    built, credits, moved = fit_method(method, episodes, **options), [], 0.0
    for part in map(episodes.select, _parts(episodes, np.arange(len(episodes)))):
        credits.append(built.credit(part))
        checked.check_shape(built, credits[-1], checked.credit_shape(built, part))
        moved += checked.reward_moved(
            built, part, credits[-1].reshape(len(part.rewards), -1).sum(1)
        )
    if not moved and method != "none":
        warnings.warn(f"{type(built).__name__} found no reward to move.", stacklevel=2)
    credit = np.concatenate(credits, dtype=np.float64)
    if dones is not None:
        return credit
    by_episode = np.split(credit, episodes.starts[1:])
    if lengths is None and getattr(actions, "ndim", 0) < 2:
        return by_episode
    padded = np.zeros((len(episodes), max(map(len, actions)), *credit.shape[1:]))
    padded[np.arange(padded.shape[1]) < episodes.lengths[:, None]] = credit
    return padded


def _parts(episodes: Episodes, order: np.ndarray) -> list[np.ndarray]:
    count = max(MIN_PARTS, len(episodes.rewards) // PART_STEPS)
    return np.array_split(order, min(count, len(order)))


def _team_size(seen: Any, actions: np.ndarray) -> int:
    parts = seen.values() if isinstance(seen, dict) else [seen]
    if actions.ndim < 2 or any(part.shape[1:2] != actions.shape[1:2] for part in parts):
        raise ValueError(
            "This method is for teams: each step's observations and actions need a row for each "
            "agent, even for one."
        )
    return actions.shape[1]


def _by_agent(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[2:])


def _space(name: str, given: Any, values: Any, most_dimensions: int) -> gym.Space:
    if given is None:
        return space_of(values, most_dimensions)
    if isinstance(given, gym.spaces.Dict) != isinstance(values, dict):
        fits = False
    elif isinstance(values, dict):
        fits = values.keys() == given.keys() and all(
            _space(name, given[key], part, 0) is not None for key, part in values.items()
        )
    elif isinstance(given, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        fits = all(each.astype(np.int64) in given for each in (values.min(0), values.max(0)))
    else:
        fits = given.shape == values.shape[1:]
    if not fits:
        raise ValueError(f"The {name} do not fit the space {given}.")
    return given
