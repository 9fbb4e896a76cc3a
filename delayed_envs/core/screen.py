"""Delivers a task's frames in the chosen render mode. pygame is imported only for a window."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from delayed_envs.core.task import Task
from delayed_plugins import unknown_name


class Screen:
    """Returns frames (`rgb_array`) or shows them in a window at a steady rate (`human`)."""

    def __init__(
        self, render_mode: str | None, fps: int, modes: Sequence[str] = Task.render_modes
    ) -> None:
        if render_mode is not None and render_mode not in modes:
            raise ValueError(unknown_name("render_mode", render_mode, modes))
        self.render_mode = render_mode
        self.fps = fps
        self._clock: Any = None

    def render(self, task: Task, index: int = 0) -> np.ndarray | str | None:
        return task.write(index) if self.render_mode == "ansi" else self.present(task.draw(index))

    def present(self, frame: np.ndarray) -> np.ndarray | None:
        if self.render_mode is None:
            gym.logger.warn("render() shows nothing, because no render_mode was given to make().")
        elif self.render_mode == "human":
            self._show(frame)
        else:
            return frame
        return None

    def close(self) -> None:
        if self._clock is not None:
            import pygame

            pygame.display.quit()
            self._clock = None

    def _show(self, frame: np.ndarray) -> None:
        import pygame

        # pygame.init() would also start audio and joysticks, which is slow.
        pygame.display.init()
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != image.get_size():
            window = pygame.display.set_mode(image.get_size())
            pygame.display.set_caption("delayed-envs")
        window.blit(image, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock = self._clock or pygame.time.Clock()
        self._clock.tick(self.fps)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clock": None}
