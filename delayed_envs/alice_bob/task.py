"""`AliceBob-v0`: its options, spaces and reports."""

import os
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from gymnasium import spaces

from delayed_envs.alice_bob import kernel
from delayed_envs.alice_bob.layout import SHIPPED, Layout, read_layout
from delayed_envs.core.team import MAX_STEPS, TeamTask
from delayed_plugins import check_range


class AliceBob(TeamTask):
    """Two agents free each other, and then reach a treasure (Chen et al., 2024).

    Alice's room has the key to Bob's door, and the key to hers lies outside. A key is taken by
    standing on it, and its doors are open from the next step. Agents never block each other.

    ## Action Space
    Right, left, up or down, for each of Bob and Alice. There is no standing still.

    ## Observation Space
    `"flat"`: both positions, one-hot; the keys taken; which agent this is; whether it has just
    bumped; the share of the time gone. `"raw"`: the authors' 19 unscaled numbers.

    ## Rewards
    200 for the treasure, and -0.2 for each move into a wall or closed door, on the last step.

    ## Episode End
    Terminates when one agent is on the treasure and neither in its room, or after `max_steps`.

    ## Arguments
    - `layout`: a text map, a file that holds one, `"default"` or `"large"`.
    - `dense`: pay each reward at its own step.
    - `max_steps`, `obs_mode`.

    >>> import gymnasium as gym
    >>> gym.make("delayed_envs:AliceBob-v0", obs_mode="raw").reset()[0].shape
    (2, 19)
    """

    render_fps = 4
    state_arrays = ("states",)
    action_names = ("right", "left", "up", "down")
    keys: ClassVar[Mapping[str, int]] = {name: action for action, name in enumerate(action_names)}

    def __init__(
        self,
        num_envs: int,
        max_steps: int = 40,
        obs_mode: Literal["flat", "raw"] = "flat",
        layout: str | os.PathLike[str] = "default",
        dense: bool = False,
    ) -> None:
        check_range("max_steps", max_steps, 1, MAX_STEPS)
        self.max_steps, self.obs_mode, self.dense = max_steps, obs_mode, dense
        self.layout = read_layout(layout, max_steps)
        if str(layout).lower() not in SHIPPED:
            self.portable_options = {"layout": self.layout.text}
        seen = _flat_space(self.layout) if obs_mode == "flat" else _raw_space(self.layout)
        super().__init__(num_envs, ("bob", "alice"), seen, spaces.Discrete(4))
        self.states = np.zeros(num_envs, kernel.STATE)
        self.states["positions"] = self.layout.starts
        if obs_mode == "raw":
            size = self._inside(self.layout.cells[None]).size
            self.state_space = spaces.Box(0, max(kernel.KEY_CODES), (size,), np.float32)

    def reset(self, which: np.ndarray) -> None:
        kernel.reset(self.layout.starts, self.states, self.ended, which)

    def step(self, actions: np.ndarray) -> int:
        rules = self.layout.cells, self.layout.width, self.max_steps, self.dense
        endings = kernel.step(*rules, self.states, actions, self.rewards, self.ended)
        if endings < 0:
            raise self._out_of_range(actions, kernel.DOWN)
        return endings

    def observe(self) -> np.ndarray:
        layout, out = self.layout, self._blank_observations()
        if self.obs_mode == "flat":
            kernel.observe_flat(layout.cells, len(layout.keys), self.max_steps, self.states, out)
        else:
            kernel.observe_raw(layout.cells, layout.width, layout.keys, self.states, out)
        return out

    def state(self) -> np.ndarray:
        """With raw observations, the code of every cell, as the authors gave it to QMIX."""
        if self.obs_mode == "flat":
            return super().state()
        codes = np.empty((self.num_envs, len(self.layout.cells)), np.float32)
        kernel.observe_codes(self.layout.cells, self.states, codes)
        return self._inside(codes).reshape(self.num_envs, -1)

    def summary(self) -> dict[str, np.ndarray]:
        states = self.states
        return {
            "keys_taken": np.bitwise_count(states["keys"]).astype(int),
            "is_success": states["succeeded"],
            "bumps": states["bumps"],
        }

    def draw(self, index: int) -> np.ndarray:
        from delayed_envs.alice_bob.drawing import draw  # pygame is slow to import

        return draw(self.layout, self.states[index], self.max_steps)

    def _inside(self, by_cell: np.ndarray) -> np.ndarray:
        return by_cell.reshape(len(by_cell), -1, self.layout.width)[:, 1:-1, 1:-1]


def _flat_space(layout: Layout) -> spaces.Box:
    places = int(layout.cells["slot"].max()) + 1
    return spaces.Box(0, 1, (2 * places + len(layout.keys) + kernel.AGENTS + 2,), np.float32)


def _raw_space(layout: Layout) -> spaces.Box:
    bound = max(layout.width, len(layout.cells) // layout.width, *kernel.KEY_CODES)
    return spaces.Box(-bound, bound, (15 + 2 * len(layout.keys),), np.float32)
