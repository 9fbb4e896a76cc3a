"""A task as a Gymnasium `VectorEnv`, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from delayed_envs.core.screen import Screen
from delayed_envs.core.task import Task
from delayed_envs.core.team import TeamTask


class TaskVectorEnv(VectorEnv):
    """Steps the whole batch in one call, and reports as `SyncVectorEnv` does."""

    def __init__(
        self, task: Task, autoreset_mode: AutoresetMode, render_mode: str | None = None
    ) -> None:
        self.task = task
        self.num_envs = task.num_envs
        self.single_observation_space = task.observation_space
        self.single_action_space = task.action_space
        self.observation_space = batch_space(task.observation_space, task.num_envs)
        self.action_space = batch_space(task.action_space, task.num_envs)
        self.max_steps = task.max_steps
        self.autoreset_mode = autoreset_mode
        self.metadata = {
            "render_modes": list(task.render_modes),
            "render_fps": task.render_fps,
            "autoreset_mode": autoreset_mode,
        }
        self.render_mode = render_mode
        self._screen = Screen(render_mode, task.render_fps, task.render_modes)
        self._started = False
        self._any_ended = True

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Environment i gets `seed + i`. `options["reset_mask"]` resets only some."""
        which = self._reset_mask(options or {})
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        if seed is not None:
            if len(seed) != self.num_envs:
                raise ValueError(f"Expected {self.num_envs} seeds, got {len(seed)}.")
            for index, own_seed in enumerate(seed):
                if own_seed is not None and which[index]:
                    self.task.seed(index, own_seed)
        self.task.reset(which)
        return self._start(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        task = self.task
        restart = self._due_for_restart() if self._any_ended else None
        self._any_ended = task.step(task.checked(actions)) > 0
        if restart is not None:
            task.reset(restart)
        return self._outcome(task.rewards.copy())

    def play(self, scripts: np.ndarray) -> tuple[Any, ...]:
        """Take each environment's row of actions, as far as its episode goes.

        It returns what `step` does, with the rewards summed, and then the steps that each took.
        """
        task = self.task
        if self._any_ended:
            task.reset(self._due_for_restart())
        rewards, steps = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        for actions in np.swapaxes(scripts, 0, 1):
            if task.ended.all():
                break
            steps += ~task.ended
            task.step(task.checked(actions))
            rewards += task.rewards
        self._any_ended = bool(task.ended.any())
        return *self._outcome(rewards), steps

    @property
    def demonstrations(self) -> Any:
        """The task's function of this name, if it has one."""
        return self.task.demonstrations  # type: ignore[attr-defined]

    def action_masks(self) -> np.ndarray:
        return self.task.action_masks()

    def snapshot(self) -> dict[str, np.ndarray]:
        """A copy of the whole state, or nothing if the task names no `state_arrays`."""
        names = (*self.task.state_arrays, "streams", "ended") if self.task.state_arrays else ()
        return {name: getattr(self.task, name).copy() for name in names}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> Any:
        """Go back to `snapshot`, and return the observations there."""
        for name, array in snapshot.items():
            getattr(self.task, name)[...] = array
        return self._start()

    def render(self) -> Any:
        """Every environment's frame, or in `human` mode a window on the first."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before render().")
        if self.render_mode in ("rgb_array", "ansi"):
            return tuple(self._screen.render(self.task, index) for index in range(self.num_envs))
        return self._screen.render(self.task)

    def close_extras(self, **kwargs: Any) -> None:
        self._screen.close()

    def _outcome(self, rewards: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        terminated = self.task.ended.copy()
        info = self._finish(terminated) if self._any_ended else {}
        return self._observe(), rewards, terminated, np.zeros(self.num_envs, bool), info

    def _start(self) -> Any:
        self._started = True
        self._any_ended = bool(self.task.ended.any())
        return self._observe()

    def _observe(self) -> Any:
        if self.render_mode == "human":
            self.render()
        return self.task.observe()

    def _reset_mask(self, options: dict[str, Any]) -> np.ndarray:
        which = np.array(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if which.shape != (self.num_envs,) or which.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {which!r}.")
        if not self._started and not which.all():
            raise gym.error.ResetNeeded("The first reset() must reset every environment.")
        return which

    def _due_for_restart(self) -> np.ndarray:
        if not self._started or self.autoreset_mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded("Not every episode is running: call reset() before step().")
        return self.task.ended.copy()

    def _finish(self, ended: np.ndarray) -> dict[str, Any]:
        """The info of the episodes that just ended; in same-step mode, also restart them."""
        info: dict[str, Any] = {}
        for key, values in self.task.summary().items():
            blank: Any = None if values.dtype == object else np.zeros_like(values)
            info[key] = np.where(ended, values, blank)
            info[f"_{key}"] = ended.copy()
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            return info
        final_obs = np.full(self.num_envs, None)
        for index, obs in enumerate(iterate(self.observation_space, self.task.observe())):
            if ended[index]:
                final_obs[index] = obs
        self.task.reset(ended)
        self._any_ended = False
        return {
            "final_obs": final_obs,
            "_final_obs": ended.copy(),
            "final_info": info,
            "_final_info": ended.copy(),
        }


class TeamVectorEnv(TaskVectorEnv):
    """A batch of a team's joint views."""

    task: TeamTask

    def __init__(
        self, task: TeamTask, autoreset_mode: AutoresetMode, render_mode: str | None = None
    ) -> None:
        super().__init__(task, autoreset_mode, render_mode)
        self.metadata, self.state_space = self.metadata | task.metadata, task.state_space

    def state(self) -> np.ndarray:
        """(num_envs, size), each row in `state_space`."""
        return self.task.state()
