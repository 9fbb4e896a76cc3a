import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import env_util
from stable_baselines3.common.vec_env import DummyVecEnv

from delayed_wrappers import make_vec_env
from delayed_wrappers.sb3.vec_env import BatchVecEnv
from toys import run_python


@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
def test_the_batch_equals_sb3s_loop_over_monitored_environments(obs_mode):
    options = {"delay": 20, "gift_reward": (0, 10), "num_gifts": 30, "obs_mode": obs_mode}
    ours = make_vec_env("KeyGiftsSealed-v0", 3, seed=5, env_kwargs=options)
    loop = env_util.make_vec_env("KeyGiftsSealed-v0", 3, seed=5, env_kwargs=options)
    assert isinstance(ours, BatchVecEnv)
    np.testing.assert_equal(ours.reset(), loop.reset())
    rng, endings = np.random.default_rng(0), 0
    for _ in range(250):
        actions = rng.integers(7, size=3)
        (*got, infos), (*expected, expected_infos) = ours.step(actions), loop.step(actions)
        np.testing.assert_equal(got, expected)
        assert got[1].dtype == np.float32 and got[2].dtype == bool
        for index in np.flatnonzero(got[2]):
            infos[index]["episode"]["t"] = expected_infos[index]["episode"]["t"]
            np.testing.assert_equal(infos[index], expected_infos[index])
            endings += 1
    assert endings == 6


def test_rendering_masks_and_attributes():
    envs = make_vec_env("KeyGifts-v0", 4, env_kwargs={"render_mode": "rgb_array"})
    envs.reset()
    assert envs.render().shape == (800, 640, 3)
    assert np.array(envs.env_method("action_masks", indices=[1, 2])).shape == (2, 7)
    assert envs.get_attr("max_steps", 0) == [150] and not envs.has_attr("nothing")
    with pytest.raises(AttributeError, match="env_kwargs"):
        envs.set_attr("delay", 3)


def test_other_ids_get_sb3s_loop():
    envs = make_vec_env("CartPole-v1", 2, seed=3)
    assert isinstance(envs, DummyVecEnv)
    assert np.array_equal(envs.reset()[1], gym.make("CartPole-v1").reset(seed=4)[0])


def test_ids_work_in_a_fresh_interpreter_and_its_workers():
    code = """
from functools import partial
import gymnasium as gym, numpy as np
from stable_baselines3.common.vec_env import SubprocVecEnv
from delayed_wrappers import make_vec_env
workers = SubprocVecEnv([partial(gym.make, "delayed_envs:KeyGifts-v0")] * 2, "spawn")
workers.seed(9)
print(np.array_equal(workers.reset(), make_vec_env("KeyGifts-v0", 2, seed=9).reset()))
print(workers.step([0, 0])[1].dtype.kind)
workers.close()
"""
    assert run_python(code).split() == ["True", "f"]
