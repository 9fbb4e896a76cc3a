"""Lengthens rollouts to whole episodes, for methods that work in hindsight.

SB3's buffer is a rectangle of steps by environments, which episodes of uneven length never
fill. So its rows wait here until their episode ends, and an update trains on one long column
of finished episodes: no step is trained on without its credit.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from delayed_plugins import CreditMethod, Episodes, map_observations
from delayed_wrappers.assembler import EpisodeAssembler
from delayed_wrappers.sb3.advantages import estimate_advantages, estimate_with_credit
from delayed_wrappers.sb3.tap import Rollout

_STEP_FIELDS = ("actions", "rewards", "episode_starts", "values", "log_probs", "action_masks")
# RecurrentPPO's, shaped (steps, layers, envs, size).
_MEMORY_FIELDS = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")


class WaitingRoom:
    """Finished episodes and their buffer rows, until every environment has contributed one."""

    def __init__(self, n_envs: int, max_length: int) -> None:
        self._row_assembler = EpisodeAssembler(max_length)
        self._has_finished = np.zeros(n_envs, bool)
        self._episodes: list[Episodes] = []
        self._rows: list[Episodes] = []

    @property
    def is_ready(self) -> bool:
        return bool(self._has_finished.all())

    def forget_running(self) -> None:
        self._row_assembler = EpisodeAssembler(self._row_assembler.max_length)

    def add(self, rollout: Rollout, finished: Episodes | None, buffer: RolloutBuffer) -> None:
        """Keep `buffer`'s rows, and the episodes that its `rollout` completed."""
        stored = vars(buffer)
        rows = {name: rollout.rows(stored[name]) for name in _STEP_FIELDS if name in stored}
        rows |= {n: rollout.rows(stored[n].swapaxes(1, 2)) for n in _MEMORY_FIELDS if n in stored}
        rows["reward_units"] = rollout.reward_units
        # Riding in the observations' place, the rows are cut and joined just as the episodes are.
        pieces = replace(rollout.pieces, observations=rows, last_observations=rollout.envs)
        finished_rows = self._row_assembler.add(pieces, rollout.envs)
        if finished is not None and finished_rows is not None:
            self._episodes.append(finished)
            self._rows.append(finished_rows)
            self._has_finished[rollout.envs[pieces.finished]] = True

    def take(self) -> tuple[Episodes, Any]:
        """The finished episodes, and a dict of their buffer rows."""
        episodes, rows = Episodes.concatenate(self._episodes), Episodes.concatenate(self._rows)
        self._episodes, self._rows = [], []
        self._has_finished[:] = False
        return episodes, rows.observations


def episode_buffer(
    agent: Any,
    episodes: Episodes,
    rows: dict[str, np.ndarray],
    change: np.ndarray,
    method: CreditMethod,
    window: int | None,
) -> RolloutBuffer:
    """A buffer of the agent's own type that holds `episodes` as one environment's steps."""
    template = agent.rollout_buffer
    rows = rows | _advantages(template, episodes, rows, change, method, window)
    size = len(change)
    batch_size = getattr(agent, "batch_size", None)
    if batch_size and size > 1 and size % batch_size == 1:
        size -= 1  # sb3-contrib would normalise a last minibatch of one step to NaN
    buffer = copy.copy(template)
    buffer.buffer_size, buffer.n_envs, buffer.generator_ready = size, 1, False
    buffer.observations = map_observations(
        lambda array: array[:size].reshape(size, 1, *(array.shape[1:] or (1,))),
        episodes.observations,
    )
    for name in vars(template).keys() & rows.keys():
        setattr(buffer, name, np.expand_dims(rows[name][:size], 2 if name in _MEMORY_FIELDS else 1))
    return buffer


def _advantages(
    template: RolloutBuffer,
    episodes: Episodes,
    rows: dict[str, np.ndarray],
    change: np.ndarray,
    method: CreditMethod,
    window: int | None,
) -> dict[str, np.ndarray]:
    """SB3's estimate with an episode a column: its loop over time is slow on one long column."""
    grid = copy.copy(template)
    grid.rewards, grid.values = episodes.pad(rows["rewards"]).T, episodes.pad(rows["values"]).T
    grid.buffer_size, grid.n_envs = grid.rewards.shape
    grid.episode_starts, grid.advantages = np.zeros_like(grid.rewards), np.zeros_like(grid.rewards)

    def estimate() -> None:
        ended = np.ones(grid.n_envs, bool)
        estimate_advantages(grid, torch.zeros(grid.n_envs), ended, window)

    estimate_with_credit(grid, episodes.pad(change).T, method, estimate)
    names = ("rewards", "advantages", "returns")
    return {name: getattr(grid, name).T[episodes.mask] for name in names}
