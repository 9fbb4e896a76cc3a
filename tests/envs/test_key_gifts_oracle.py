"""Steps the kernel beside the same rooms built from MiniGrid's own classes."""

import gymnasium as gym
import numpy as np
import pytest
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Key, WorldObj
from minigrid.minigrid_env import MiniGridEnv

import delayed_envs  # noqa: F401

DONE = 6
# Weighted towards moving, so that keys, gifts and the goal are all met often.
ACTION_SHARES = [0.14, 0.14, 0.36, 0.16, 0.05, 0.13, 0.02]
PLANES = [(2, 5, 0), (5, 4, 0), (11, 0, 1), (11, 5, 0), (8, 1, 0)]


class Gift(WorldObj):
    def __init__(self):
        super().__init__("box", "red")
        self.opened = False

    def can_overlap(self):
        return True

    def toggle(self, env, pos):
        env.paid, self.opened = 0 if self.opened else 3.0, True

    def encode(self):
        return (11, COLOR_TO_IDX["grey"], 0) if self.opened else (11, COLOR_TO_IDX["red"], 1)


class Room(MiniGridEnv):
    def __init__(self, size, objects, position=(1, 1), heading=0, carrying=None):
        super().__init__(MissionSpace(lambda: ""), size, max_steps=70, see_through_walls=True)
        self.layout = objects, position, heading
        self.reset()
        self.carrying = carrying

    def _gen_grid(self, width, height):
        objects, self.agent_pos, self.agent_dir = self.layout
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        for (x, y), thing in objects.items():
            self.put_obj(thing, x, y)


def assert_same_view(obs, room):
    expected = room.gen_obs()["image"]
    view = obs["image"] if isinstance(obs, dict) else obs
    if view.ndim == 1:
        expected = np.array([(expected == code).all(2) for code in PLANES]).ravel()
        view = view[: len(expected)]
    np.testing.assert_array_equal(view, expected)


def compare_episode(env, rng, sealed, delay, gift_room):
    """Only the random placements are read from the kernel; all else is MiniGrid's doing."""
    obs, _ = env.reset()
    state, gifts = env.unwrapped.task.states[0], env.unwrapped.task.gifts[0]
    room = Room(6, {(state["key_x"], state["key_y"]): Key("yellow")})
    payout, events = None, set()
    for time in range(100 + delay):
        if time == 30:
            key = room.carrying
        if time == 30 + delay:
            room = Room(7, {(5, 5): Goal()}, carrying=None if sealed else key)
        elif time == 30:
            placed = {(int(gift["x"]), int(gift["y"])): Gift() for gift in gifts}
            position = int(state["x"]), int(state["y"])
            assert len(placed) == 4 and position not in placed
            room = Room(gift_room, placed, position, int(state["heading"]))
        assert_same_view(obs, room)
        action, room.paid = rng.choice(7, p=ACTION_SHARES), 0
        _, minigrid_reward, arrived, _, _ = room.step(action)
        if arrived and payout is None:
            holds = key if sealed else room.carrying
            payout = 4 + minigrid_reward + 15 * bool(holds)  # MiniGrid's is 1 - 0.9 x steps / 70
            events.add("goal with key" if holds else "goal")
        obs, reward, terminated, truncated, info = env.step(action)
        is_last = time == 99 + delay
        assert (terminated, truncated) == (is_last, False)
        assert reward == pytest.approx((payout or 0) if is_last else room.paid)
        events |= {"gift"} if room.paid else set()
    assert_same_view(obs, room)
    assert info["has_key"] == bool(key)
    assert info["phase3_reward"] == pytest.approx(payout or 0)
    assert info["is_success"] == ("goal with key" in events)
    return events


@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
@pytest.mark.parametrize("env_id", ["KeyGifts-v0", "KeyGiftsSealed-v0"])
@pytest.mark.parametrize(("delay", "gift_room"), [(50, 10), (0, 10), (40, 5), (30, 20)])
def test_views_and_rewards_match_minigrid(env_id, obs_mode, delay, gift_room):
    env = gym.make(env_id, obs_mode=obs_mode, delay=delay, gift_room_size=gift_room)
    env.reset(seed=0)
    rng, events = np.random.default_rng(0), set()
    wanted = {"goal", "goal with key", "gift"} if delay else {"goal", "goal with key"}
    for episode in range(1000):
        events |= compare_episode(env, rng, "Sealed" in env_id, delay, gift_room)
        if episode >= 20 and events == wanted:
            break
    assert events == wanted


def test_minigrid_tables_are_left_alone():
    env = gym.make("KeyGifts-v0", render_mode="rgb_array")
    env.reset(seed=0)
    for _ in range(31):
        env.step(DONE)
    env.render()
    assert max(OBJECT_TO_IDX.values()) == 10
