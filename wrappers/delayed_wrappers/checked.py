"""Calls a credit method as every adapter does, holding it to its contract."""

from collections.abc import Mapping

import numpy as np

from delayed_plugins import CreditMethod, Episodes


def encoded(method: CreditMethod, episodes: Episodes) -> Episodes:
    return episodes.with_encoded(method.encode_once(episodes))


def fitted(method: CreditMethod, episodes: Episodes) -> dict[str, float]:
    """Fit `method`, and return its figures under the names that they are logged by."""
    figures = method.fit(episodes) or {}
    if not isinstance(figures, Mapping):
        raise TypeError(f"fit() must return a dict of figures to log, got {figures!r}.")
    return {f"credit/{name}": value for name, value in figures.items()}


def reward_moved(method: CreditMethod, episodes: Episodes, credit: np.ndarray) -> float:
    """The mean of |credit - reward| a step, or an error if `credit` cannot be right."""
    rewards, name = episodes.rewards, type(method).__name__
    check_shape(method, credit, rewards.shape)
    if not np.isfinite(credit).all():
        raise ValueError(f"{name} gave credit that is NaN or infinite.")
    if method.keeps_return and not method.causal:
        leaks = np.add.reduceat(credit - rewards, episodes.starts)
        if np.abs(leaks).sum() > 1e-3 * (np.abs(credit).sum() + np.abs(rewards).sum()):
            raise ValueError(f"{name} declares keeps_return, but its credit has another sum.")
    return float(np.abs(credit - rewards).mean())


def credit_shape(method: CreditMethod, episodes: Episodes) -> tuple[int, ...]:
    return len(episodes.rewards), *[team_size(method)] * method.for_teams


def check_shape(method: CreditMethod, credit: np.ndarray, shape: tuple[int, ...]) -> None:
    if np.shape(credit) != shape:
        name = type(method).__name__
        raise ValueError(f"{name} gave credit of shape {np.shape(credit)}, not {shape}.")


def check_length(max_length: int, length: int) -> None:
    if length > max_length:
        raise ValueError(
            f"An episode has passed {max_length:,} steps, the most that this method "
            "takes. Shorten it with gymnasium.wrappers.TimeLimit."
        )


def never_ready(method: CreditMethod) -> str:
    return f"The agent made no update: {type(method).__name__} is still warming up on its returns."


def team_size(method: CreditMethod) -> int:
    """How many consecutive slots' episodes `method` must be given together."""
    return method.setting.n_agents or 1


def unmoved(method: CreditMethod) -> str:
    name = type(method).__name__
    return f"{name} moved no reward: no episode has ended yet, or it found none to move."
