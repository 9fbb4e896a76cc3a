"""Whatever a task is given, it works or names the mistake. Numba checks bounds in these tests."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from delayed_envs.alice_bob.layout import SHIPPED

OPTIONS = {
    "KeyGifts-v0": "delay gift_reward num_gifts key_bonus gift_room_size obs_mode",
    "KeyGiftsSealed-v0": "delay gift_reward num_gifts key_bonus gift_room_size obs_mode",
    "AliceBob-v0": "max_steps obs_mode layout dense",
    "EpisodicSpread-v0": "n_agents continuous_actions max_steps dense",
    "EpisodicTag-v0": "n_agents continuous_actions max_steps dense",
}
TASKS = [
    *((name, {}) for name in [*OPTIONS, "Dialogue-v0"]),
    *((name, {"continuous_actions": True}) for name in ("EpisodicSpread-v0", "EpisodicTag-v0")),
]
NUMBERS = st.integers(-3, 12) | st.sampled_from([2**31, 2**63, -(2**63), 10**30]) | st.floats()
VALUES = (
    NUMBERS
    | st.sampled_from([None, True, "", "3", "grid", "raw", (), {}])
    | st.lists(NUMBERS, max_size=3)
)


def play(env, steps):
    assert env.reset(seed=0)[0] in env.observation_space
    env.action_space.seed(0)
    for _ in range(steps):
        seen, reward, ended, *_ = env.step(env.action_space.sample())
        assert seen in env.observation_space and np.isfinite(reward)
        if ended:
            env.reset()


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize(("name", "options"), TASKS)
@given(data=st.data())
def test_an_action_is_taken_if_valid_and_otherwise_changes_nothing(name, options, data):
    envs, twin = (gym.make_vec(name, 2, **options) for _ in range(2))
    envs.reset(seed=0), twin.reset(seed=0)
    space = envs.action_space
    shapes = st.just(space.shape) | arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
    kinds = st.sampled_from(
        ["int8", "uint64", "int64", "float32", "float64", "bool", "complex64", "U1"]
    )
    actions = data.draw(arrays.arrays(kinds, shapes))
    try:
        seen, rewards, *_ = envs.step(actions)
    except ValueError as error:
        assert "action" in str(error).lower()
        assert not (actions.dtype == space.dtype and actions in space)
        space.seed(0)
        valid = space.sample()
        np.testing.assert_equal(envs.step(valid), twin.step(valid))
    else:
        assert seen in envs.observation_space and np.isfinite(rewards).all()
        assert options or actions.astype(space.dtype) in space  # continuous ones are clipped


@pytest.mark.parametrize("name", OPTIONS)
@given(data=st.data())
def test_an_option_gives_a_working_task_or_is_named(name, data):
    option, value = data.draw(st.sampled_from(OPTIONS[name].split())), data.draw(VALUES)
    try:
        env = gym.make(name, disable_env_checker=True, **{option: value})
    except ValueError as error:
        assert option in str(error) or "num_gifts" in str(error)  # which a small room cannot hold
    else:
        play(env, 160)


@given(st.data())
def test_a_damaged_map_is_played_or_refused(data):
    cells = list(text := SHIPPED["default"].read_text("utf-8"))
    for _ in range(data.draw(st.integers(1, 4))):
        place = data.draw(st.integers(0, len(cells) - 1))
        cells[place] = data.draw(st.sampled_from(["", "\t", "é", *sorted(set(text))]))
    env = None
    with contextlib.suppress(ValueError):
        env = gym.make("AliceBob-v0", layout="".join(cells))
    if env:
        play(env, 45)
