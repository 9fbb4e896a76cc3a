import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from delayed_envs import DelayReward, VectorDelayReward
from toys import AnySpaces, Scripted


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize(
    ("every", "expected"), [(None, [0, 0, 0, 0, 31]), (2, [0, 3, 0, 12, 16]), (1, [1, 2, 4, 8, 16])]
)
def test_payouts(every, expected, truncated):
    env = DelayReward(
        Scripted([1, 2, 4, 8, 16], terminated=not truncated, truncated=truncated), every
    )
    env.reset()
    env.step(0)  # an abandoned episode's debt is not carried over
    env.reset()
    _, rewards, terminated, cut, infos = zip(*(env.step(0) for _ in range(5)), strict=True)
    assert list(rewards) == expected and all(type(reward) is float for reward in rewards)
    assert terminated == (False, False, False, False, True) and not any(cut)
    assert [info["dense_reward"] for info in infos] == [1, 2, 4, 8, 16]


def test_the_clock_runs_to_the_time_limit_and_seeds_pass_through():
    bare, env = gym.make("Pendulum-v1"), DelayReward(gym.make("Pendulum-v1"))
    assert np.array_equal(env.reset(seed=42)[0], [*bare.reset(seed=42)[0], 0])
    total = 0
    for time in range(1, 201):
        obs, reward, *_ = env.step([0.5])
        bare_obs, earned, *_ = bare.step([0.5])
        total += earned
        np.testing.assert_allclose(obs, [*bare_obs, time / 200], rtol=1e-6)
    assert reward == pytest.approx(total)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (3,), np.float64),
        spaces.Box(0, 9, (3,), np.uint8),
        spaces.Box(0, 255, (8, 8, 3), np.uint8),
        spaces.Discrete(4),
        spaces.Dict(a=spaces.Discrete(2)),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
    ],
)
def test_any_observation_gains_a_clock(space):
    env = DelayReward(AnySpaces(space, spaces.Discrete(2)))
    observations = [env.reset(seed=0)[0], env.step(0)[0]]
    assert all(obs in env.observation_space for obs in observations)
    clocks = [obs["elapsed"][0] if isinstance(obs, dict) else obs[-1] for obs in observations]
    assert clocks == pytest.approx([0, 1 / 101])


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
def test_it_passes_the_checker_and_is_rebuilt_from_its_spec():
    env = DelayReward(gym.make("CartPole-v1"), every=3)
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    again.reset(seed=0)
    assert [again.step(0)[1] for _ in range(3)] == [0, 0, 3]


def finals(*infos):
    return [[info["final_info"] for info in infos]] if "final_info" in infos[1] else []


def test_a_time_limit_on_the_outside_is_noticed():
    env = gym.wrappers.TimeLimit(DelayReward(Scripted([1] * 9)), 3)
    with pytest.warns(UserWarning, match="after 3 steps with their reward unpaid"):
        for _ in range(3):
            env.reset()
            assert sum(env.step(0)[1] for _ in range(3)) == 0


@pytest.mark.parametrize("every", [None, 4])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_form_equals_wrapping_each_environment(mode, every):
    limit = {"max_episode_steps": 15}
    inner = gym.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode}, **limit)
    ours = VectorDelayReward(inner, every)
    each = SyncVectorEnv(
        [lambda: DelayReward(gym.make("CartPole-v1", **limit), every)] * 3, autoreset_mode=mode
    )
    np.testing.assert_array_equal(ours.reset(seed=0)[0], each.reset(seed=0)[0])
    rng, lengths = np.random.default_rng(0), set()
    for _ in range(200):
        actions = rng.integers(2, size=3)
        (*got, info), (*expected, expected_info) = ours.step(actions), each.step(actions)
        np.testing.assert_equal(got, expected)
        np.testing.assert_equal(*(list(i.get("final_obs", [])) for i in (info, expected_info)))
        for ours_part, expected_part in [(info, expected_info), *finals(info, expected_info)]:
            np.testing.assert_equal(
                ours_part["dense_reward"], expected_part.get("dense_reward", np.zeros(3))
            )
        lengths |= set(got[1])
        if mode is AutoresetMode.DISABLED and got[2].any():
            np.testing.assert_equal(
                *(e.reset(options={"reset_mask": got[2]})[0] for e in (ours, each))
            )
    assert len(lengths) > 3


def test_misuse_is_refused():
    for every in (0, -1, 2.5):
        with pytest.raises(ValueError, match="every must be"):
            DelayReward(gym.make("CartPole-v1"), every)
    with pytest.raises(TypeError, match="VectorDelayReward"):
        DelayReward(gym.make_vec("CartPole-v1", 2))
