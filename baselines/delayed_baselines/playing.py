"""An episode in a window: watched, or played by keyboard."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import pygame
from stable_baselines3.common.monitor import Monitor

from delayed_baselines.credit_scoring import has_credit
from delayed_baselines.evaluation import play_episode
from delayed_baselines.explanation import animation, can_draw, explain
from delayed_baselines.metrics import episode_result
from delayed_baselines.runs import Run
from delayed_baselines.tasks import make_env
from delayed_envs.core.screen import Screen
from delayed_envs.core.single import TaskEnv
from delayed_wrappers.sb3.per_agent import agents_of

WATCH_FPS, KEYBOARD_FPS = 12, 60


class WindowClosed(Exception):
    """The user closed the window or pressed Escape."""


def open_window(fps: int) -> Screen:
    pygame.display.init()
    # With no screen, SDL falls back on a driver whose window nobody can see or type into.
    if (
        pygame.display.get_driver() in ("offscreen", "dummy")
        and "SDL_VIDEODRIVER" not in os.environ
    ):
        raise ValueError("There is no display. Only `play RUN --gif FILE` works without one.")
    return Screen("human", fps)


def watcher() -> Callable[[np.ndarray], None]:
    """A function that shows each frame in a window, and raises once the user closes it."""
    window = open_window(WATCH_FPS)

    def show(frame: np.ndarray) -> None:
        window.present(frame)
        for event in pygame.event.get():
            _key_name(event)

    return show


def watch(
    run: Run, deterministic: bool, on_frame: Callable[[np.ndarray], None]
) -> dict[str, float]:
    """One episode of the run's agent. A team's credit needs its chart, so it is played first."""
    env = make_env(run.config, "rgb_array")
    if not (has_credit(run) and agents_of(env) and can_draw(env)):
        return play_episode(run, deterministic, on_frame)[2]
    found = explain(run, deterministic)
    for frame in animation(found):
        on_frame(frame)
    return found.result


def key_bindings(env: gym.Env) -> Mapping[str, int]:
    """The task's own keys, or else the digits."""
    inner, space = env.unwrapped, env.action_space
    if agents_of(env) and isinstance(space, gym.spaces.MultiDiscrete):
        space = space[0]
    if isinstance(inner, TaskEnv) and inner.task.keys and isinstance(space, gym.spaces.Discrete):
        return inner.task.keys
    if not isinstance(space, gym.spaces.Discrete) or space.n > 10:
        raise ValueError(f"The keyboard plays up to 10 discrete actions, not {space}.")
    return {str(digit): int(space.start) + digit for digit in range(space.n)}


def play_by_keyboard(
    env: gym.Env, seed: int, on_frame: Callable[[np.ndarray], None]
) -> dict[str, float]:
    """One episode in which time passes only on a key press; holding a key repeats it.

    A team's step takes a key for each agent, in turn.
    """
    keys, window = key_bindings(env), open_window(KEYBOARD_FPS)
    pygame.key.set_repeat(250, 60)
    env = Monitor(env)
    _, info = env.reset(seed=seed)
    while True:
        frame: Any = env.render()
        window.present(frame)
        on_frame(frame)
        if "episode" in info:
            return episode_result(info)
        chosen = np.array([_next_action(keys) for _ in agents_of(env)])
        *_, info = env.step(chosen if len(chosen) else _next_action(keys))


def _next_action(keys: Mapping[str, int]) -> int:
    while (name := _key_name(pygame.event.wait(200))) not in keys:
        pygame.display.flip()  # repaints a window that was covered
    return keys[name]


def _key_name(event: pygame.event.Event) -> str:
    name = pygame.key.name(event.key) if event.type == pygame.KEYDOWN else ""
    if event.type == pygame.QUIT or name == "escape":
        raise WindowClosed
    return name
