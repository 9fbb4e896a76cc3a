"""The device path, on a simulated accelerator. tests/test_gpu.py has the real one."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC

from delayed_wrappers import GridExtractor, make_vec_env, wrap
from delayed_wrappers.sb3.device_buffer import use_device_buffer
from delayed_wrappers.sb3.sequences import short_sequences
from simulated_gpu import DEVICE, SimulatedGPU, is_on_device
from toys import AnySpaces, Levers

METHODS = {
    "default": ("trt", {"batch_steps": 40}),
    "published": ("trt-published", {"threshold": 0.0}),
    "rrd": ("rrd", {}),
    "rudder": ("rudder", {}),
    "synthetic": ("synthetic-returns", {}),
    "stas": ("stas", {"warmup_episodes": 1, "batch_episodes": 4, "pairs": True}),
    "values": ("trt", {"model": "regression", "transport": "values", "threshold": 0.0}),
}


def trained(learner, policy, envs, method, device, steps, **options):
    agent = learner(policy, envs, seed=0, device=device, **options)
    return wrap(agent, METHODS[method][0], **METHODS[method][1]).learn(steps)


def test_the_simulation_refuses_what_cuda_refuses():
    with SimulatedGPU():
        there, here = torch.ones(3, device=DEVICE), torch.ones(3)
        assert is_on_device(there * torch.tensor(2.0)) and not is_on_device(there.cpu())
        assert there[here.long()].device == here.to(there).device == DEVICE != here.device
        for mix in (
            lambda: there + here,
            lambda: torch.cat([here, there]),
            lambda: here[there > 0],
        ):
            with pytest.raises(RuntimeError, match="both the device and the CPU"):
                mix()
        with pytest.raises(TypeError, match="cpu"):
            there.numpy()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("learner", "policy"), [(PPO, "MultiInputPolicy"), (RecurrentPPO, "MultiInputLstmPolicy")]
)
def test_training_mixes_no_devices_and_gives_the_cpus_numbers(learner, policy, method):
    space = spaces.Dict(a=spaces.Box(-1, 1, (3,)), b=spaces.Discrete(4))

    def state(device):
        envs = make_vec_env(lambda: AnySpaces(space, spaces.Discrete(3)), 2)
        agent = trained(
            learner, policy, envs, method, device, 96, n_steps=16, n_epochs=1, batch_size=32
        )
        saved = agent.method.state()
        agent.method.restore(saved)
        assert agent.method.setting.device == str(device)
        return agent.learn(32).method.state()

    expected = state("cpu")
    with SimulatedGPU() as gpu:
        found = state(DEVICE)
    assert gpu.uploads and found.keys() == expected.keys()
    for name in (name for name in expected if expected[name].dtype.kind == "f"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("stack", ["trt+n-step+per+reward-backprop", "trt-published+per"])
@pytest.mark.parametrize("learner", [DQN, SAC])
def test_replay_mixes_no_devices_and_gives_the_cpus_priorities(learner, stack):
    space = spaces.Dict(a=spaces.Box(-1, 1, (3,)), b=spaces.Discrete(4))
    actions = spaces.Discrete(3) if learner is DQN else spaces.Box(-1, 1, (2,))

    def priorities(device):
        envs = make_vec_env(lambda: AnySpaces(space, actions), 2)
        options = {"buffer_size": 64, "batch_size": 8, "learning_starts": 40, "train_freq": 4}
        agent = learner("MultiInputPolicy", envs, seed=0, device=device, **options)
        return wrap(agent, stack).learn(64).replay_buffer.priorities

    expected = priorities("cpu")
    with SimulatedGPU() as gpu:
        np.testing.assert_allclose(priorities(DEVICE), expected, rtol=1e-3)
    assert gpu.uploads


@pytest.mark.parametrize("method", ["default", "published"])
@pytest.mark.parametrize("n_steps", [100, 25], ids=["whole episodes", "episodes in pieces"])
def test_each_observation_is_uploaded_once(method, n_steps):
    envs = make_vec_env("KeyGifts-v0", 4, env_kwargs={"delay": 0, "key_bonus": 1})
    with SimulatedGPU() as gpu:
        trained(A2C, "MlpPolicy", envs, method, DEVICE, 1200, n_steps=n_steps)
    row = envs.observation_space.sample().nbytes
    of_steps = [size for size in gpu.uploads if size >= 25 * 4 * row and size % row == 0]
    assert sum(of_steps) == 1200 * row
    assert len(of_steps) == (1200 // (4 * n_steps) if method == "default" else 3)


@pytest.mark.parametrize("method", ["default", "published"])
def test_waits_do_not_grow_with_the_steps_in_a_rollout(method):
    def waits(n_steps):
        with SimulatedGPU() as gpu:
            envs = make_vec_env(Levers, 4)
            trained(A2C, "MlpPolicy", envs, method, DEVICE, 3 * 4 * n_steps, n_steps=n_steps)
        return gpu.waits

    assert waits(50) == waits(400) != {}


@pytest.mark.parametrize("method", ["default", "published"])
@pytest.mark.parametrize("space", [spaces.Discrete(5), spaces.Box(0, 9, (2, 3), np.uint8)])
def test_the_device_buffer_trains_as_sb3s_does(space, method):
    def weights(device, prepare):
        envs = make_vec_env(lambda: AnySpaces(space, spaces.Box(-1, 1, (2,))), 3)
        agent = PPO("MlpPolicy", envs, n_steps=16, batch_size=12, n_epochs=2, seed=0, device=device)
        prepare(agent)
        wrap(agent, METHODS[method][0], **METHODS[method][1]).learn(144)
        return torch.nn.utils.parameters_to_vector(agent.policy.parameters()).cpu()

    expected = weights("cpu", lambda agent: None)
    assert torch.equal(weights("cpu", use_device_buffer), expected)
    with SimulatedGPU() as gpu:
        torch.testing.assert_close(weights(DEVICE, use_device_buffer), expected, atol=1e-4, rtol=0)
    uploads = sum(n for name, n in gpu.waits.items() if name.startswith("DeviceRolloutBuffer"))
    assert uploads == 3 * (6 + 2)  # in each update, six columns and an order for each epoch


def test_short_sequences_are_uploaded_together():
    def uploads(n_steps):
        with SimulatedGPU() as gpu:
            agent = RecurrentPPO("MlpLstmPolicy", Levers(), n_steps=n_steps, device=DEVICE)
            with short_sequences(agent.rollout_buffer, 2):
                agent.batch_size, agent.n_epochs = None, 1
                agent.learn(n_steps)
        return len(gpu.uploads)

    assert uploads(8) == uploads(40) > 0


def test_the_grid_extractor_waits_only_once():
    envs = make_vec_env("KeyGiftsSealed-v0", 2, env_kwargs={"obs_mode": "grid"})
    options = {"policy_kwargs": {"features_extractor_class": GridExtractor}}
    with SimulatedGPU() as gpu:
        A2C("MultiInputPolicy", envs, device=DEVICE, **options).learn(100)
    assert gpu.waits == {"GridExtractor.forward": 1}
