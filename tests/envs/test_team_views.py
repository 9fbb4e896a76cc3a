"""What every team's task has: four views of one kernel. And PettingZoo's `DelayReward`."""

import copy

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.test.state_test import test_parallel_env as check_state

from delayed_envs import DelayReward, ParallelDelayReward, parallel_env
from delayed_wrappers import make_vec_env
from team_toys import Crew, Relay

TASKS = pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("AliceBob-v0", {}),
        ("AliceBob-v0", {"obs_mode": "raw", "layout": "large"}),
        ("EpisodicSpread-v0", {"n_agents": 4, "continuous_actions": True}),
        ("EpisodicTag-v0", {"n_agents": 6, "clock": True}),
        ("EpisodicTag-v0", {"n_agents": 1, "n_obstacles": 0, "prey": "random"}),
    ],
)


@TASKS
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|unconventional)")
def test_the_libraries_own_checks_pass(env_id, options):
    check_env(gym.make(env_id, **options).unwrapped)
    parallel_api_test(parallel_env(env_id, **options))
    parallel_seed_test(lambda: pettingzoo.make("parallel", env_id, **options))
    check_state(parallel_env(env_id, **options))


@TASKS
def test_a_seed_gives_the_same_episodes_through_every_view(env_id, options):
    joint, zoo = gym.make(env_id, **options).unwrapped, parallel_env(env_id, **options)
    batch = gym.make_vec(env_id, 3, autoreset_mode="SameStep", **options)
    slots, count = make_vec_env(env_id, 3, 4, options, per_agent=True), len(zoo.possible_agents)
    joint.reset(seed=5), zoo.reset(seed=5), batch.reset(seed=4), slots.reset()
    batch.action_space.seed(0)
    for _ in range(2 * joint.max_steps):
        actions = batch.action_space.sample()
        seen, reward, ended, _, info = joint.step(actions[1])
        by_name = zoo.step(dict(zip(zoo.agents, actions[1], strict=True)))
        batched = batch.step(actions)
        by_slot = [part[count : 2 * count] for part in slots.step(np.concatenate(actions))]
        assert np.array_equal([*by_name[0].values()], seen)
        assert {*by_name[1].values(), batched[1][1]} == {reward}
        assert (by_slot[1] == np.float32(reward)).all() and (by_slot[2] == ended).all()
        if ended:
            shared = {key: value for key, value in info.items() if key != "dense_reward"}
            for row, own, named in zip(seen, by_slot[3], by_name[4].values(), strict=True):
                assert np.array_equal(own["terminal_observation"], row) and named == info
                assert own["episode"]["r"] == pytest.approx(reward, abs=1e-5)
                assert own["TimeLimit.truncated"] is False and shared.items() <= own.items()
            seen, _ = joint.reset()
            zoo.reset()
        assert np.array_equal(batched[0][1], seen) and np.array_equal(by_slot[0], seen)
        for state in (zoo.state(), batch.state()[1], slots.state()[1]):
            assert np.array_equal(state, joint.state()) and state in joint.state_space


@TASKS
def test_frames_change_keep_their_size_and_leave_the_episode_alone(env_id, options):
    env = parallel_env(env_id, render_mode="rgb_array", **options)
    env.reset(seed=0)
    twin, frames = copy.deepcopy(env), [env.render()]
    while env.agents:
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        assert env.step(actions)[1] == twin.step(actions)[1]
        frames.append(env.render())
    assert np.array_equal(env.state(), twin.state()) and np.array(frames).dtype == np.uint8
    assert len({frame[48:].tobytes() for frame in frames}) > 5  # below the panel's step count


def test_mistakes_are_named():
    env = parallel_env("AliceBob-v0")
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})
    env.reset()
    with pytest.raises(ValueError, match="'alice' has none"):
        env.step({"bob": 0})
    with pytest.raises(ValueError, match="from 0 to 3, got 4"):
        env.step({"bob": 0, "alice": 4})
    with pytest.raises(ValueError, match="The teams are AliceBob-v0"):
        parallel_env("KeyGifts-v0")
    with pytest.raises(TypeError, match="ParallelDelayReward"):
        DelayReward(env)
    assert pettingzoo.make("parallel", "EpisodicTag-v0", max_cycles=7).joint.max_steps == 7


def test_delayed_spread_pays_the_reported_sum():
    env = ParallelDelayReward(simple_spread_v4.parallel_env(max_cycles=2))
    env.reset(seed=0)
    first, last = (env.step({"agent_0": 2, "agent_1": 0, "agent_2": 0}) for _ in range(2))
    for agent in env.possible_agents:
        assert (first[1][agent], last[1][agent]) == (0, pytest.approx(-1.723163, abs=1e-6))
        dense = [step[4][agent]["dense_reward"] for step in (first, last)]
        assert dense == pytest.approx([-0.868188, -0.854975], abs=1e-6)
        assert last[2][agent] is True and last[3][agent] is False
        assert (first[0][agent][-1], last[0][agent][-1]) == (0.5, 1)


@pytest.mark.parametrize("maker", [simple_speaker_listener_v4.parallel_env, Crew, Relay])
def test_delayed_environments_pass_pettingzoos_checks(maker):
    parallel_api_test(ParallelDelayReward(maker(), every=3))
    parallel_seed_test(lambda: ParallelDelayReward(maker()))


def test_an_agent_that_leaves_early_or_joins_late_is_paid_its_own_sum():
    env, paid = ParallelDelayReward(Relay()), []
    env.reset()
    while env.agents:
        paid.append(env.step(dict.fromkeys(env.agents, 1))[1])
    assert paid == [{"first": 0}, {"first": 2, "second": 0}, {"second": 0}, {"second": 30}]


def test_a_time_limit_that_leaves_episodes_unpaid_is_noticed():
    env = gym.make("EpisodicSpread-v0", max_episode_steps=3)
    with pytest.warns(UserWarning, match="after 3 steps with their reward unpaid"):
        for _ in range(3):
            env.reset()
            assert [env.step(np.zeros(3, int))[1] for _ in range(3)] == [0] * 3
