import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import delayed_envs  # noqa: F401
from toys import run_python

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, DONE = range(7)
IDS = ["KeyGifts-v0", "KeyGiftsSealed-v0"]
TO_GOAL = [FORWARD] * 4 + [RIGHT] + [FORWARD] * 4


def play(env_id, first_phase, last_phase, **options):
    """One episode with no delay, in which the key lies right in front of the agent."""
    env = gym.make(env_id, delay=0, **options)
    env.reset(seed=0)
    env.unwrapped.task.states[["key_x", "key_y"]] = (2, 1)
    actions = (first_phase + [DONE] * 30)[:30] + (last_phase + [DONE] * 70)[:70]
    steps = [env.step(action) for action in actions]
    assert not any(step[1] for step in steps[:-1])
    return steps[-1][1], steps[-1][4]


@pytest.mark.parametrize(
    ("env_id", "first", "last", "expected"),
    [
        (IDS[0], [PICKUP], TO_GOAL, 20 - 0.9 * 9 / 70),
        (IDS[0], [], TO_GOAL, 5 - 0.9 * 9 / 70),
        (IDS[0], [PICKUP], [], 0),
        (IDS[0], [PICKUP, DROP], TO_GOAL, 5 - 0.9 * 9 / 70),
        (IDS[0], [DONE] * 29 + [PICKUP], [DONE] * 61 + TO_GOAL, 20 - 0.9),
        (IDS[0], [PICKUP], [RIGHT, DROP, LEFT, *TO_GOAL], 5 - 0.9 * 12 / 70),
        (IDS[1], [PICKUP], [RIGHT, DROP, LEFT, *TO_GOAL], 20 - 0.9 * 12 / 70),
        # Leaving the goal and coming back changes nothing.
        (IDS[1], [], [*TO_GOAL, RIGHT, FORWARD, LEFT, LEFT, FORWARD], 5 - 0.9 * 9 / 70),
    ],
)
def test_final_reward(env_id, first, last, expected):
    reward, info = play(env_id, first, last)
    assert reward == pytest.approx(expected) == info["phase3_reward"]


def test_info_names_the_steps_that_counted():
    _, info = play(IDS[1], [PICKUP, DROP, DONE, PICKUP], TO_GOAL)
    assert (info["pickup_step"], info["goal_step"]) == (3, 38)
    assert play(IDS[1], [PICKUP, DROP], [])[1]["pickup_step"] == -1


def test_success_is_leaving_a_harmful_key():
    reward, info = play(IDS[1], [PICKUP], TO_GOAL, key_bonus=-15)
    assert reward == pytest.approx(-10 - 0.9 * 9 / 70) and not info["is_success"]
    assert play(IDS[1], [], TO_GOAL, key_bonus=-15)[1]["is_success"]


@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
@pytest.mark.parametrize(("env_id", "leaks"), [(IDS[0], True), (IDS[1], False)])
def test_only_the_published_task_reveals_the_key(env_id, leaks, obs_mode):
    later_actions = np.random.default_rng(0).integers(7, size=120)

    def later_observations(first_action):
        env = gym.make(env_id, obs_mode=obs_mode)
        env.reset(seed=1)
        env.unwrapped.task.states[["key_x", "key_y"]] = (2, 1)
        return [env.step(a)[0] for a in [first_action, *[DONE] * 29, *later_actions]][29:]

    assert data_equivalence(later_observations(PICKUP), later_observations(DONE), True) != leaks


def test_sealed_clock():
    env = gym.make(IDS[1], delay=10)
    clocks = [env.reset(seed=0)[0][-4:]] + [env.step(DONE)[0][-4:] for _ in range(110)]
    expected = {0: [1, 0, 0, 0], 15: [1, 0, 0, 0.5], 30: [0, 1, 0, 0], 39: [0, 1, 0, 0.9]}
    for time, clock in (expected | {40: [0, 0, 1, 0], 110: [0, 0, 1, 1]}).items():
        np.testing.assert_allclose(clocks[time], clock)


def test_random_policy_statistics():
    envs = gym.make_vec(IDS[0], 4096, gift_reward=(0, 10))
    envs.reset(seed=0)
    cells, counts = np.unique(envs.task.states[["key_x", "key_y"]], return_counts=True)
    assert len(cells) == 15 and counts.min() > 0.8 * 4096 / 15
    rng = np.random.default_rng(0)
    steps = [envs.step(rng.integers(7, size=4096))[1:] for _ in range(150)]
    assert steps[-1][3]["has_key"].mean() == pytest.approx(0.07, abs=0.015)
    gifts = np.concatenate([rewards[rewards != 0] for rewards, *_ in steps[:-1]])
    assert gifts.min() >= 0 and gifts.max() <= 10
    assert (gifts.mean(), gifts.var()) == pytest.approx((5, 100 / 12), rel=0.12)


@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
@pytest.mark.parametrize("env_id", IDS)
def test_checkers_pass_without_warnings(env_id, obs_mode):
    env = gym.make(env_id, obs_mode=obs_mode, render_mode="rgb_array").unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
        # SB3 warns about every 3-D observation that is not a picture of at least 36x36.
        check_for_sb3(env, warn=obs_mode == "flat", skip_render_check=False)


def test_a_seed_gives_the_same_episode_in_another_process():
    code = """
import gymnasium as gym, hashlib, numpy as np
env = gym.make("delayed_envs:KeyGifts-v0", gift_reward=(0, 10))
env.reset(seed=42)
steps = [env.step(a) for a in np.random.default_rng(0).integers(7, size=150)]
print(hashlib.sha1(b"".join(s[0].tobytes() + str(s[1]).encode() for s in steps)).hexdigest())
"""
    assert run_python(code) == run_python(code) != run_python(code.replace("42", "43"))


def test_a_copy_continues_the_episode_independently():
    env = gym.make(IDS[0])
    env.reset(seed=3)
    twin = copy.deepcopy(env)
    actions = np.random.default_rng(0).integers(7, size=150)
    assert data_equivalence([env.step(a) for a in actions], [twin.step(a) for a in actions], True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "delay must be from 0"),
        ({"delay": 2.5}, "whole number"),
        ({"delay": 10**9}, "1,000,000"),
        ({"dealy": 5}, "Did you mean delay"),
        ({"gift_reward": (5, 1)}, "upper bound"),
        ({"gift_reward": "3"}, "a number or"),
        ({"gift_reward": (1, 2, 3)}, "a number or"),
        ({"gift_reward": float("nan")}, "gift_reward must be"),
        ({"key_bonus": float("inf")}, "key_bonus must be"),
        ({"num_gifts": 64}, "0 to 63"),
        ({"obs_mode": "gird"}, "Did you mean grid"),
        ({"render_mode": "rgb"}, "rgb_array"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(IDS[0], **options)


@pytest.mark.parametrize("action", [7, -1, 1.0, 2.5, "left", None, [1, 2], np.uint64(2**63)])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env = gym.make(IDS[0]).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="Actions must"):
        env.step(action)
    assert env.task.states["time"] == 0


def test_step_needs_a_running_episode():
    env = gym.make(IDS[0], delay=0).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset()
    for _ in range(100):
        env.step(np.array(0))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_importing_is_light_and_can_be_repeated():
    code = """
import importlib, sys, warnings
warnings.simplefilter("error")
import delayed_envs
importlib.reload(delayed_envs)
print(sorted({"numba", "pygame", "torch", "stable_baselines3"} & set(sys.modules)))
"""
    assert run_python(code).strip() == "[]"
