"""`KeyGifts-v0` and `KeyGiftsSealed-v0`: their options, spaces and reports."""

import numbers
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from gymnasium import spaces

from delayed_envs.core.task import Task
from delayed_envs.core.threads import threads_for
from delayed_envs.key_gifts import kernel
from delayed_plugins import Observations, check_range

MAX_DELAY = 1_000_000
MAX_GIFT_ROOM = 32
MAX_REWARD = 10**12
GRID_SHAPE = (kernel.VIEW, kernel.VIEW, 3)


class KeyGifts(Task):
    """Take a key, be distracted by gifts, then be paid for the key at a goal (Yeh, 2020).

    Each phase lasts its full time in a room of its own: 30 steps with the key, `delay` steps
    with the gifts, and 70 with the goal.

    ## Action Space
    MiniGrid's `Discrete(7)`: left, right, forward, pickup, drop, toggle, done.

    ## Observation Space
    The 7x7 cells ahead; a carried key shows on the agent's own cell, except among the gifts.
    `"flat"` is five one-hot planes (wall, key, closed gift, open gift, goal) as 245 floats.
    `"grid"` is MiniGrid's 7x7x3 encoding.

    ## Rewards
    A gift pays once, when toggled. The first arrival at the goal fixes the final reward,
    5 + `key_bonus` if holding the key - 0.9 x steps in the phase / 70, which the last step pays.

    ## Episode End
    Terminates after 100 + `delay` steps.

    ## Arguments
    - `delay`: steps among the gifts; 0 skips that phase.
    - `gift_reward`: a number, or `(low, high)` for a uniform draw per gift.
    - `num_gifts`, `gift_room_size` (counting the walls), `key_bonus`, `obs_mode`.

    >>> import gymnasium as gym
    >>> env = gym.make("delayed_envs:KeyGifts-v0", delay=0)
    >>> obs, info = env.reset(seed=0)
    >>> obs.shape, env.unwrapped.max_steps
    ((245,), 100)
    """

    sealed: ClassVar[bool] = False
    state_arrays = ("states", "gifts")
    action_names = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
    keys: ClassVar[Mapping[str, int]] = {
        "left": kernel.LEFT,
        "right": kernel.RIGHT,
        "up": kernel.FORWARD,
        "p": kernel.PICKUP,
        "d": kernel.DROP,
        "space": kernel.TOGGLE,
        "return": kernel.DONE,
    }

    def __init__(
        self,
        num_envs: int,
        delay: int = 50,
        gift_reward: float | tuple[float, float] = 3.0,
        num_gifts: int = 4,
        key_bonus: float = 15.0,
        obs_mode: Literal["flat", "grid"] = "flat",
        gift_room_size: int = 10,
    ) -> None:
        super().__init__(num_envs)
        check_range("delay", delay, 0, MAX_DELAY)
        check_range("key_bonus", key_bonus, -MAX_REWARD, MAX_REWARD)
        check_range("gift_room_size", gift_room_size, 3, MAX_GIFT_ROOM)
        check_range("num_gifts", num_gifts, 0, (gift_room_size - 2) ** 2 - 1)
        rules = (*_gift_range(gift_reward), key_bonus, delay, gift_room_size, self.sealed)
        self.rules = np.array([rules], kernel.RULES)
        self.states = np.zeros(num_envs, kernel.STATE)
        self.gifts = np.zeros((num_envs, num_gifts), kernel.GIFT)
        self.obs_mode = obs_mode
        self.max_steps = kernel.KEY_STEPS + delay + kernel.GOAL_STEPS
        self.action_space = spaces.Discrete(kernel.DONE + 1)
        self._flat_size = kernel.KINDS * kernel.CELLS + self.sealed * kernel.CLOCK_SIZE
        self.observation_space = self._observation_space()
        self._threads = threads_for(num_envs)

    def reset(self, which: np.ndarray) -> None:
        kernel.reset(self.states, self.streams, self.ended, which)

    def step(self, actions: np.ndarray) -> int:
        step = kernel.step if self._threads == 1 else partial(kernel.step_in_parts, self._threads)
        endings = step(
            self.rules, self.states, self.gifts, self.streams, actions, self.rewards, self.ended
        )
        if endings < 0:
            raise self._out_of_range(actions, kernel.DONE)
        return endings

    def observe(self) -> Observations:
        if self.obs_mode == "flat":
            flat = self._views(kernel.FLAT_BACKDROPS, self._flat_size)
            if self.sealed:
                kernel.observe_clock(self.states, flat)
            return flat
        image = self._views(kernel.GRID_BACKDROPS, kernel.CELLS * 3).reshape(-1, *GRID_SHAPE)
        if not self.sealed:
            return image
        clock = np.zeros((self.num_envs, kernel.CLOCK_SIZE), np.float32)
        kernel.observe_clock(self.states, clock)
        return {"clock": clock, "image": image}

    def summary(self) -> dict[str, np.ndarray]:
        states = self.states
        bonus = self.rules["key_bonus"]
        best_bonus = bonus * states["arrived_with_key"] == np.maximum(bonus, 0)
        return {
            "phase3_reward": states["payout"],
            "has_key": states["has_key"],
            "is_success": (states["goal_step"] != kernel.NEVER) & best_bonus,
            "pickup_step": states["pickup_step"],
            "goal_step": states["goal_step"],
            "decisive_step": np.where(bonus > 0, states["pickup_step"], kernel.NEVER),
            "decisive_before": np.full(self.num_envs, kernel.KEY_STEPS),
        }

    def draw(self, index: int) -> np.ndarray:
        from delayed_envs.key_gifts.drawing import draw  # pygame is slow to import

        return draw(self.rules[0], self.states[index], self.gifts[index])

    def _views(self, backdrops: np.ndarray, width: int) -> np.ndarray:
        out = np.empty((self.num_envs, width), backdrops.dtype)
        if self._threads > 1:
            kernel.observe_in_parts(self._threads, backdrops, self.states, self.gifts, out)
        else:
            kernel.observe(backdrops, self.states, self.gifts, out)
        return out

    def _observation_space(self) -> spaces.Space:
        if self.obs_mode == "flat":
            return spaces.Box(0, 1, (self._flat_size,), np.float32)
        # With 255 as the bound, SB3 would take the codes for pixels and divide them by 255.
        image = spaces.Box(0, np.max(kernel.GRID_CODES), GRID_SHAPE, np.uint8)
        clock = spaces.Box(0, 1, (kernel.CLOCK_SIZE,), np.float32)
        return spaces.Dict(clock=clock, image=image) if self.sealed else image


class KeyGiftsSealed(KeyGifts):
    """KeyGifts in which nothing after the first phase reveals the key.

    The last room does not show the key, which cannot be dropped there, so a critic cannot carry
    its value across the delay. The observation gains a clock: the phase, one-hot, and the share
    of it that has passed. `"flat"` appends it; `"grid"` is a Dict of `"image"` and `"clock"`.
    """

    sealed = True


def _gift_range(gift_reward: object) -> tuple[float, float]:
    bounds = np.array(gift_reward, dtype=object).ravel()
    if len(bounds) not in (1, 2) or not all(isinstance(b, numbers.Real) for b in bounds):
        raise ValueError(f"gift_reward must be a number or (low, high), got {gift_reward!r}.")
    check_range("gift_reward", bounds[0], -MAX_REWARD, MAX_REWARD)
    check_range("gift_reward's upper bound", bounds[-1], bounds[0], MAX_REWARD)
    return float(bounds[0]), float(bounds[-1])
