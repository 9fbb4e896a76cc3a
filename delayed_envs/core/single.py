"""A task as one `gymnasium.Env`."""

from typing import Any

import gymnasium as gym
import numpy as np

from delayed_envs.core.cuts import CutWatch
from delayed_envs.core.screen import Screen
from delayed_envs.core.task import Task
from delayed_envs.core.team import TeamTask


class TaskEnv(gym.Env):
    """A batch of one, behind Gymnasium's interface."""

    def __init__(self, task: Task, render_mode: str | None = None) -> None:
        self.task = task
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self.max_steps = task.max_steps
        self.metadata = {"render_modes": list(task.render_modes), "render_fps": task.render_fps}
        self.render_mode = render_mode
        self._screen = Screen(render_mode, task.render_fps, task.render_modes)
        self._running = False
        # Checking an action costs as much as a step, so each discrete one is checked once.
        space = task.action_space
        choices = range(space.n) if isinstance(space, gym.spaces.Discrete) else ()
        self._checked = {choice: task.checked([choice]) for choice in choices}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.task.seed(0, seed)
        self.task.reset(np.ones(1, bool))
        self._running = True
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running: call reset() before step().")
        task = self.task
        actions = self._checked.get(action) if type(action) in (int, np.int64) else None
        info = {}
        if task.step(task.checked([action]) if actions is None else actions):
            self._running = False
            info = {key: values.tolist()[0] for key, values in task.summary().items()}
        return self._observe(), task.rewards.item(), not self._running, False, info

    @property
    def demonstrations(self) -> Any:
        """The task's function of this name, if it has one."""
        return self.task.demonstrations  # type: ignore[attr-defined]

    def action_masks(self) -> np.ndarray:
        return self.task.action_masks()[0]

    def render(self) -> Any:
        return self._screen.render(self.task)

    def close(self) -> None:
        self._screen.close()

    def _observe(self) -> Any:
        if self.render_mode == "human":
            self.render()
        batch = self.task.observe()
        return {key: batch[key][0] for key in batch} if isinstance(batch, dict) else batch[0]


class TeamEnv(TaskEnv):
    """A team's joint view: a row of observations and an action for each agent, and one reward."""

    task: TeamTask

    def __init__(self, task: TeamTask, render_mode: str | None = None) -> None:
        super().__init__(task, render_mode)
        self.metadata, self.state_space = self.metadata | task.metadata, task.state_space
        self._cuts, self._unpaid_steps = CutWatch("Set max_steps in place of a TimeLimit."), 0
        self._score = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._cuts.on_reset(self._unpaid_steps)
        self._unpaid_steps, self._score = 0, 0.0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcome = super().step(action)
        self._unpaid_steps = 0 if outcome[2] or self.task.dense else self._unpaid_steps + 1
        if not self.task.dense and (score := self.task.score(0)) is not None:
            outcome[4]["dense_reward"], self._score = score - self._score, score
        return outcome

    def state(self) -> np.ndarray:
        return self.task.state()[0]
