"""The contract between a task's compiled rules and the adapters that all tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from delayed_plugins import Observations, check_range

MAX_ENVS = 1_000_000


class Task(ABC):
    """A batch of episodes of one task, held in arrays.

    The horizon is part of a task, so an episode always ends by termination.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_steps: int
    render_fps: ClassVar[int] = 10
    render_modes: ClassVar[Sequence[str]] = ("human", "rgb_array")
    """A task that adds "ansi" has a `write`."""
    action_names: Sequence[str] = ()
    keys: ClassVar[Mapping[str, int]] = {}
    """The action of each pygame key name, for play by keyboard."""
    state_arrays: ClassVar[Sequence[str]] = ()
    """The attributes that, with `streams`, hold all the state. A checkpoint saves them."""
    portable_options: Mapping[str, Any] = MappingProxyType({})
    """In place of options that name files, what a run should record so as to outlive them."""

    def __init__(self, num_envs: int) -> None:
        check_range("num_envs", num_envs, 1, MAX_ENVS)
        self.num_envs = num_envs
        # One stream each, so that a seed gives the same episode at any batch size.
        self.streams = np.random.SeedSequence().generate_state(num_envs, np.uint64)
        self.rewards = np.zeros(num_envs)
        self.ended = np.ones(num_envs, bool)

    def seed(self, index: int, seed: int) -> None:
        """Restart one environment's random stream."""
        self.streams[index] = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]

    def checked(self, actions: Any) -> np.ndarray:
        """One action per environment in the type that `step` takes, which checks their range."""
        array = np.asarray(actions)
        space: Any = self.action_space
        if array.shape != (self.num_envs, *space.shape):
            expected = (self.num_envs, *space.shape)
            raise ValueError(f"Actions must have shape {expected}, got {array.shape}.")
        if array.dtype != space.dtype and not np.can_cast(array.dtype, space.dtype, "same_kind"):
            raise ValueError(f"Actions must be in {space}, got values of type {array.dtype}.")
        return np.ascontiguousarray(array, space.dtype)

    def action_masks(self) -> np.ndarray:
        """(num_envs, actions) which discrete actions are allowed, for MaskablePPO."""
        return np.ones((self.num_envs, gym.spaces.flatdim(self.action_space)), bool)

    @staticmethod
    def _out_of_range(actions: np.ndarray, last: int) -> ValueError:
        invalid = actions[(actions < 0) | (actions > last)][0]
        return ValueError(f"Actions must be from 0 to {last}, got {invalid}.")

    @abstractmethod
    def reset(self, which: np.ndarray) -> None:
        """Start a new episode, and clear `ended`, where the mask `which` is true."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> int:
        """Advance the running episodes, fill `rewards` and `ended`, and count the new endings.

        An episode that had ended stays as it is and earns nothing. An action out of range
        raises ValueError before anything changes.
        """

    @abstractmethod
    def observe(self) -> Observations:
        """Every environment's observation, in new arrays."""

    @abstractmethod
    def summary(self) -> dict[str, np.ndarray]:
        """The last step's `info`, an array a key. It counts only where an episode has ended."""

    @abstractmethod
    def draw(self, index: int) -> np.ndarray:
        """One environment as an (H, W, 3) uint8 image."""

    def write(self, index: int) -> str:
        """One environment as text."""
        raise NotImplementedError(f"{type(self).__name__} lists ansi but has no write().")
