import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import delayed_envs  # noqa: F401
from delayed_envs.core.vector import TaskVectorEnv
from toys import run_python


def same(ours, theirs):
    if isinstance(ours, tuple):
        return all(map(same, ours, theirs))
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(same(ours[k], theirs[k]) for k in ours)
    if ours.dtype == object:
        return data_equivalence(list(ours), list(theirs), True)
    return np.array_equal(ours, theirs)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
def test_the_batch_equals_gymnasiums_loop_over_single_environments(mode, obs_mode):
    options = {"delay": 20, "gift_reward": (0, 10), "num_gifts": 30, "obs_mode": obs_mode}
    ours = gym.make_vec("KeyGiftsSealed-v0", 5, autoreset_mode=mode, **options)
    loop = gym.make_vec("KeyGiftsSealed-v0", 5, "sync", {"autoreset_mode": mode}, **options)
    assert isinstance(ours, TaskVectorEnv) and ours.observation_space == loop.observation_space
    assert same(ours.reset(seed=7), loop.reset(seed=7))
    rng, endings = np.random.default_rng(0), 0
    for time in range(400):
        actions = rng.integers(7, size=5)
        outcome = ours.step(actions)
        assert same(outcome, loop.step(actions))
        endings += outcome[2].sum()
        # An early partial reset puts the environments out of step with each other.
        mask = np.arange(5) < 2 if time == 10 else outcome[2] & (mode is AutoresetMode.DISABLED)
        if mask.any():
            assert same(*(e.reset(options={"reset_mask": mask.copy()}) for e in (ours, loop)))
    assert endings == 15


def test_what_a_step_returned_is_not_overwritten():
    envs = gym.make_vec("KeyGifts-v0", 4, delay=0)
    envs.reset(seed=0)
    last = [envs.step(np.full(4, 2)) for _ in range(100)][-1]
    kept = last[0].copy()
    for _ in range(2):
        envs.step(np.ones(4, int))
    assert np.array_equal(last[0], kept) and last[2].all()


def test_misuse_is_refused():
    envs = gym.make_vec("KeyGifts-v0", 2, delay=0, autoreset_mode="Disabled")
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="2 seeds"):
        envs.reset(seed=[1])
    envs.reset()
    for actions in ([0], [0, 0, 0], [0.0, 1.0], [0, 7]):
        with pytest.raises(ValueError, match="Actions must"):
            envs.step(actions)
    for _ in range(100):
        envs.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    with pytest.raises(ValueError, match="num_envs"):
        gym.make_vec("KeyGifts-v0", 0)


@pytest.mark.parametrize("obs_mode", ["flat", "grid"])
def test_threads_change_nothing(obs_mode, monkeypatch):
    options = {"num_envs": 10, "delay": 5, "gift_reward": (0, 9), "obs_mode": obs_mode}
    serial = gym.make_vec("KeyGiftsSealed-v0", **options)
    monkeypatch.setattr("delayed_envs.core.threads.MIN_ENVS_A_THREAD", 3)
    monkeypatch.setattr("delayed_envs.core.threads._wanted", 4)
    monkeypatch.setattr("delayed_envs.core.threads._start_pool", lambda: 4)
    monkeypatch.setattr("numba.set_num_threads", lambda count: None)
    threaded = gym.make_vec("KeyGiftsSealed-v0", **options)
    assert (serial.task._threads, threaded.task._threads) == (1, 3)
    np.testing.assert_equal(threaded.reset(seed=0), serial.reset(seed=0))
    with pytest.raises(ValueError, match="got 7"):
        threaded.step(np.array([2] * 9 + [7]))
    for actions in np.random.default_rng(0).integers(7, size=(220, 10)):
        np.testing.assert_equal(threaded.step(actions), serial.step(actions))


def test_kernels_take_the_threads_asked_for_and_leave_torchs_alone():
    code = """
import gymnasium as gym, numba, torch, delayed_envs
torch.set_num_threads(1)
torch.ones(300, 300).sum()
delayed_envs.set_threads(2)
gym.make_vec("KeyGifts-v0", 1024).reset()
print(torch.get_num_threads(), numba.get_num_threads())
"""
    assert run_python(code, OMP_NUM_THREADS=None, NUMBA_NUM_THREADS=8) == "1 2\n"
