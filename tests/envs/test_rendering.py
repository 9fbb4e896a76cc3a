import copy

import gymnasium as gym
import numpy as np
import pygame
from minigrid.core.world_object import Key

import delayed_envs  # noqa: F401
from envs.test_key_gifts_oracle import Room
from toys import run_python


def test_the_room_is_minigrids_own_picture():
    env = gym.make("KeyGifts-v0", render_mode="rgb_array")
    env.reset(seed=0)
    state = env.unwrapped.task.states[0]
    room = Room(6, {(state["key_x"], state["key_y"]): Key("yellow")})
    for action in (2, 1, 2, 0):
        env.step(action)
        room.step(action)
        np.testing.assert_array_equal(env.render()[144:336, 64:256], room.get_frame())


def test_frames_keep_their_size_and_the_panel_follows_the_state():
    env = gym.make("KeyGiftsSealed-v0", render_mode="rgb_array", delay=5)
    env.reset(seed=0)
    frames = [env.render() for _ in range(105) if env.step(6)]
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((400, 320, 3), "uint8")}
    assert len({frame[:80].tobytes() for frame in frames}) == 105
    env.unwrapped.task.states["has_key"] = True
    assert not np.array_equal(env.render()[:80], frames[-1][:80])


def test_rgb_array_needs_no_display_and_starts_nothing():
    code = """
import gymnasium as gym, importlib.metadata, pygame
env = gym.make("delayed_envs:KeyGifts-v0", render_mode="rgb_array")
env.reset(seed=0)
print(env.render().std() > 0, pygame.display.get_init(), pygame.mixer.get_init(),
      importlib.metadata.packages_distributions()["pygame"])
"""
    output = run_python(code, SDL_VIDEODRIVER=None, DISPLAY=None)
    assert output.splitlines()[-1] == "True False None ['pygame-ce']"


def test_human_mode_shows_the_frame_in_a_window():
    shown, drawn = (gym.make("KeyGifts-v0", render_mode=mode) for mode in ("human", "rgb_array"))
    for env in (shown, drawn):
        env.reset(seed=0)
        env.step(2)
    window = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(window, drawn.render())
    assert copy.deepcopy(shown).render_mode == "human"
    shown.close()
    assert not pygame.display.get_init()


def test_a_batch_renders_every_environment():
    envs = gym.make_vec("KeyGifts-v0", 2, render_mode="rgb_array")
    env = gym.make("KeyGifts-v0", render_mode="rgb_array")
    envs.reset(seed=0)
    env.reset(seed=1)
    np.testing.assert_array_equal(envs.render()[1], env.render())
