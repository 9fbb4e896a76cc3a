"""Records what SB3's rollout buffer lacks: true rewards, endings and last observations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.vec_env import VecNormalize

from delayed_plugins import Episodes, map_observations
from delayed_wrappers.arrays import stacked


@dataclass(frozen=True)
class Rollout:
    """A rollout cut at its episode ends, environment after environment, but teammates together."""

    pieces: Episodes
    envs: np.ndarray
    """(B,) each piece's environment."""
    reward_units: np.ndarray
    """(N,) what VecNormalize divided each step's reward by."""
    cells: np.ndarray
    """(N,) each step's place in a flattened (steps, envs) array."""

    def rows(self, grid: np.ndarray) -> np.ndarray:
        """(steps, envs, ...) -> (N, ...), as a copy."""
        return _rows(grid, self.cells)

    def grid(self, rows: np.ndarray, n_envs: int) -> np.ndarray:
        """(N,) -> (steps, envs)."""
        flat = np.empty_like(rows)
        flat[self.cells] = rows
        return flat.reshape(-1, n_envs)


def reward_unit(normalizer: VecNormalize | None) -> float:
    """The true reward that the learner now sees as 1."""
    if normalizer is None or not normalizer.norm_reward:
        return 1.0
    return float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))


def as_learner_sees(
    rewards: np.ndarray, units: np.ndarray, normalizer: VecNormalize | None
) -> np.ndarray:
    """True rewards, scaled and clipped as VecNormalize would have done at their steps."""
    if normalizer is None or not normalizer.norm_reward:
        return rewards
    return np.clip(rewards / units, -normalizer.clip_reward, normalizer.clip_reward)


def _rows(grid: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return grid.reshape(-1, *grid.shape[2:]).take(cells, 0)


class StepTap:
    """One rollout's steps, read from the collection loop's variables."""

    def __init__(self, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer
        self._steps: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
        self._endings: dict[tuple[int, int], tuple[Any, bool]] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def record(self, loop: Mapping[str, Any], previous_obs: Any) -> None:
        # A copy, because SB3 is about to add the time-limit bootstrap in place.
        rewards = np.array(loop["rewards"], np.float32)
        unit = reward_unit(self._normalizer)
        if self._normalizer is not None:
            # Undo the clip too, while keeping what any wrapper outside VecNormalize changed.
            original = self._normalizer.get_original_reward()
            outer_change = rewards - self._normalizer.normalize_reward(original)
            rewards = (original + unit * outer_change).astype(np.float32)
        dones = np.array(loop["dones"], bool)
        for env in dones.nonzero()[0].tolist():
            info = loop["infos"][env]
            last = info.get("terminal_observation")
            if last is None:  # optional for a VecEnv
                last = _row(previous_obs, env)
            self._endings[env, len(self._steps)] = last, info.get("TimeLimit.truncated", False)
        actions = np.array(loop.get("clipped_actions", loop["actions"]))
        self._steps.append((actions, rewards, dones, unit))

    def take(self, buffer: RolloutBuffer, next_obs: Any, team_size: int) -> Rollout:
        """The recorded steps with `buffer`'s observations, leaving the tap empty."""
        actions, rewards, dones, units = map(np.array, zip(*self._steps, strict=True))
        cuts = dones.copy()
        cuts[-1] = True
        envs, last_steps = cuts.T.nonzero()
        lengths = np.diff(envs * len(dones) + last_steps, prepend=-1)
        order = np.lexsort((last_steps, envs // team_size))
        envs, last_steps, lengths = envs[order], last_steps[order], lengths[order]
        times = np.arange(dones.size) + np.repeat(last_steps + 1 - np.cumsum(lengths), lengths)
        cells = times * buffer.n_envs + np.repeat(envs, lengths)
        rows = partial(_rows, cells=cells)
        endings = [
            self._endings.get((env, step)) or (_row(next_obs, env), False)
            for env, step in zip(envs.tolist(), last_steps.tolist(), strict=True)
        ]
        truncated = np.array([was_cut for _, was_cut in endings], bool)
        last = stacked(obs for obs, _ in endings)
        space = buffer.observation_space
        pieces = Episodes(
            observations=in_space(map_observations(rows, buffer.observations), space),
            actions=rows(actions),
            rewards=rows(rewards),
            lengths=lengths,
            last_observations=in_space(last, space),
            terminated=dones[last_steps, envs] & ~truncated,
            truncated=truncated,
        )
        self._steps, self._endings = [], {}
        return Rollout(pieces, envs, units[times], cells)


def _row(observations: Any, index: int) -> Any:
    return map_observations(lambda array: array[index], observations)


def in_space(observations: Any, space: spaces.Space) -> Any:
    """Rows in their space's shape and type; a buffer gives a Discrete one an extra axis."""
    return map_observations(
        lambda part, array: array.reshape(-1, *part.shape).astype(part.dtype, copy=False),
        space.spaces if isinstance(space, spaces.Dict) else space,
        observations,
    )
