"""Windows, priorities and saving on unmodified off-policy learners."""

import copy
import io
import warnings
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ
from sb3_contrib.common.utils import quantile_huber_loss
from stable_baselines3 import A2C, DDPG, DQN, SAC, TD3
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, VecTransposeImage
from torch.nn import functional

from delayed_plugins import ReplayMethod
from delayed_wrappers import (
    CreditCallback,
    NStepWrapper,
    PrioritizedWrapper,
    RewardBackpropWrapper,
    TRTWrapper,
    load,
    make_vec_env,
    wrap,
)
from delayed_wrappers.uniform import Uniform
from toys import AnySpaces, Levers, Scripted, collector, run_python, stored

LEARNERS = [DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ]
SMALL = {"policy_kwargs": {"net_arch": [8]}, "batch_size": 8, "learning_starts": 20, "seed": 0}
SMALL |= {"buffer_size": 64}
PICTURE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
OBSERVATIONS = {
    "box": spaces.Box(-5, 5, (3,), np.float64),
    "discrete": spaces.Discrete(5),
    "picture": PICTURE,
    "dict": spaces.Dict(a=spaces.Box(-5, 5, (2,)), b=spaces.MultiDiscrete([2, 3]), c=PICTURE),
}


def small(learner, kind="box", normalize=False, **options):
    actions = spaces.Discrete(3) if issubclass(learner, DQN | QRDQN) else spaces.Box(-2, 3, (2,))
    envs = make_vec_env(lambda: AnySpaces(copy.deepcopy(OBSERVATIONS[kind]), actions), 2)
    if kind in ("picture", "dict"):
        envs = VecTransposeImage(envs)
    if normalize:
        keys = ["a"] if kind == "dict" else None
        envs = VecNormalize(
            envs, norm_obs=kind in ("box", "dict"), clip_reward=1.5, norm_obs_keys=keys
        )
    policy = "MultiInputPolicy" if kind == "dict" else "MlpPolicy"
    return learner(policy, envs, **copy.deepcopy(SMALL) | options)


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.policy.parameters())


@pytest.mark.parametrize("terminated", [True, False])
@pytest.mark.parametrize("truncated", [True, False])
def test_the_tail_of_an_episode_that_ends_any_way(terminated, truncated):
    env = Scripted([1, 2, 4, 8, 16], terminated=terminated, truncated=truncated)
    agent = NStepWrapper(collector(env)).learn(5).learn(5)
    expected = {
        "rewards": [3, 6, 12, 16, 16],
        "next_observations": [3, 4, 5, 5, 5],
        "discounts": [0.125, 0.125, 0.125, 0.25, 0.5],
        "dones": [0, 0, *[terminated] * 3],
    }
    assert all(stored(agent, name) == values * 2 for name, values in expected.items())


def test_environments_are_summed_apart_and_gamma_is_the_agents_own():
    envs = DummyVecEnv([lambda: Scripted([1] * 9), lambda: Scripted([100] * 9)])
    agent = NStepWrapper(collector(envs), n=2).learn(6)
    assert stored(agent, "rewards") == [1.5, 150, 1.5, 150, 1, 100]
    agent.gamma = 1.0
    assert stored(agent, "rewards") == [2, 200, 2, 200, 1, 100]


@pytest.mark.parametrize("how", ["again", "go on", "stopped", "loaded", "bare", "set_env"])
def test_no_window_crosses_a_restart(how):
    # The observation never changes, so only the adapter can know of a reset.
    env = gym.wrappers.TransformObservation(Scripted([1, 2, 4, 8, 16, 32, 64]), np.zeros_like, None)
    agent = NStepWrapper(collector(env, gamma=1), n=2)
    agent.learn(*(9, lambda *_: agent.num_timesteps < 4) if how == "stopped" else (3,))
    if how == "loaded":
        agent.save_replay_buffer(file := io.BytesIO())
        agent.load_replay_buffer(io.BytesIO(file.getvalue()))
    if how == "set_env":
        agent.set_env(agent.get_env())
    if how == "bare":
        agent.agent.learn(1)
        assert stored(agent, "rewards") == [1, 2, 4, 1]
    agent.learn(1 if how == "bare" else 2, reset_num_timesteps=how == "again")
    assert stored(agent, "rewards") == [3, 6, *([12, 24, 16] if how == "go on" else [4, 3, 2])]


@pytest.mark.parametrize(
    ("kind", "normalize"),  # SB3 itself fails on a Discrete observation under VecNormalize
    [*((kind, False) for kind in OBSERVATIONS), ("box", True), ("picture", True), ("dict", True)],
)
@pytest.mark.parametrize("learner", [DQN, SAC])
def test_a_window_of_one_trains_as_the_bare_agent_does(learner, kind, normalize):
    bare = small(learner, kind, normalize).learn(80)
    wrapped = NStepWrapper(small(learner, kind, normalize), n=1).learn(80)
    assert torch.equal(weights(bare), weights(wrapped))
    for name in (
        "observations",
        "next_observations",
        "actions",
        "rewards",
        "dones",
        "timeouts",
        "pos",
    ):
        np.testing.assert_equal(*(getattr(a.replay_buffer, name) for a in (bare, wrapped)))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("n", [2, 5])
def test_samples_equal_those_of_sb3s_n_step_buffer(n, normalize):
    batches = []
    for wrapper, n_steps in ((lambda agent, n: agent, n), (NStepWrapper, 1)):
        agent = wrapper(small(TD3, "box", normalize, n_steps=n_steps, learning_starts=999), n)
        agent.learn(150)
        np.random.seed(0)
        batches.append(agent.replay_buffer.sample(500, agent.get_vec_normalize_env()))
    torch.testing.assert_close(*batches)


def test_the_learners_own_n_steps_holds_under_another_wrapper():
    agent = PrioritizedWrapper(collector(Scripted([1] * 9), n_steps=3)).learn(4)
    assert stored(agent, "discounts") == [0.125, 0.125, 0.25, 0.5]
    with pytest.warns(UserWarning, match="is ignored"):
        agent = small(DQN, "dict", gamma=0.5, n_steps=3, replay_buffer_class=DictReplayBuffer)
    assert min(stored(PrioritizedWrapper(agent).learn(10), "discounts")) == 0.125


@pytest.mark.parametrize("kind", ["box", "dict"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_trains_under_every_part_at_once(learner, kind):
    if (learner, kind) == (CrossQ, "dict"):
        assert "MultiInputPolicy" not in CrossQ.policy_aliases
        kind = "picture"
    bare = small(learner, kind, normalize=True, train_freq=4)
    before = weights(bare)
    agent = RewardBackpropWrapper(PrioritizedWrapper(NStepWrapper(TRTWrapper(bare)))).learn(96)
    buffer = agent.replay_buffer
    assert weights(agent).isfinite().all() and not torch.equal(weights(agent), before)
    assert len(np.unique(buffer.priorities)) > 8 and (buffer.credit != buffer.rewards).any()


def row_losses(agent, batch, targets):
    """The critic's loss and TD error for each row, written out."""
    if isinstance(agent, DQN):
        values = agent.q_net(batch.observations).gather(1, batch.actions)
        return functional.smooth_l1_loss(values, targets, reduction="none"), values - targets
    if isinstance(agent, QRDQN | TQC):
        if isinstance(agent, TQC):
            values, targets = agent.critic(batch.observations, batch.actions), targets[:, None]
        else:
            values = agent.quantile_net(batch.observations)[range(8), :, batch.actions[:, 0]]
        rows = zip(values.split(1), targets.split(1), strict=True)
        losses = [quantile_huber_loss(*row, sum_over_quantiles=values.ndim == 2) for row in rows]
        return torch.stack(losses), values.flatten(1).mean(1) - targets.flatten()
    inputs = batch.observations, batch.actions
    if isinstance(agent, CrossQ):  # whose batch norm sees the next states too
        agent.critic.set_bn_training_mode(True)
        with torch.no_grad():
            agent.actor.set_bn_training_mode(False)
            next_actions = agent.actor.action_log_prob(batch.next_observations)[0]
        after = batch.next_observations, next_actions
        inputs = [torch.cat(pair) for pair in zip(inputs, after, strict=True)]
    errors = torch.cat(agent.critic(*inputs), 1)[:8] - targets
    return errors.square().sum(1) * (1 if isinstance(agent, TD3) else 0.5), errors.abs().mean(1)


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_gradient_is_that_of_a_hand_weighted_loss(learner):
    # At gamma 0 the target is the reward. Large rewards go past the Huber loss's bend.
    clip = {"max_grad_norm": 1e9} if learner is DQN else {}
    agent = small(learner, gamma=0, learning_starts=999, **clip)
    wrapped = PrioritizedWrapper(agent, alpha=1, beta=0.7, final_beta=0.7).learn(40)
    buffer, old = agent.replay_buffer, np.arange(1.0, 41)
    buffer.rewards[:20] = np.linspace(-4, 4, 40).reshape(20, 2)
    buffer.sampler.report(np.arange(40), old, 0)
    rows = copy.deepcopy(buffer.sampler).draw(8, 0)[0]
    by_hand = torch.tensor((old[rows] / old[rows].min()) ** -0.7, dtype=torch.float32)
    twin, batch = copy.copy(agent), buffer.samples_at(rows)
    name = "q_net" if learner is DQN else "quantile_net" if learner is QRDQN else "critic"
    network = getattr(agent, name)
    setattr(twin, name, copy.deepcopy(network))
    torch.manual_seed(0)
    losses, errors = row_losses(twin, batch, batch.rewards)
    expected = torch.autograd.grad(
        (by_hand * losses.ravel()).mean(), getattr(twin, name).parameters()
    )
    found = []
    optimizer = getattr(network, "optimizer", None) or agent.policy.optimizer
    optimizer.register_step_pre_hook(
        lambda *_: found.extend(p.grad.clone() for p in network.parameters())
    )
    torch.manual_seed(0)
    wrapped.train(gradient_steps=1, batch_size=8)
    assert by_hand.min() < 0.5
    torch.testing.assert_close(found, list(expected), rtol=1e-4, atol=1e-5)
    errors = errors.detach().abs().ravel()
    np.testing.assert_allclose(buffer.priorities.ravel()[rows], errors, rtol=1e-4, atol=1e-5)


def test_the_td_error_includes_the_bootstrap():
    agent = PrioritizedWrapper(
        NStepWrapper(collector(Scripted([1, 2, 4, 8]), buffer_size=3)), alpha=1
    )
    for network, value in ((agent.q_net, 1), (agent.q_net_target, 8)):
        network.q_net[-1].weight.data[:], network.q_net[-1].bias.data[:] = 0, value
    agent.learn(3).train(1, batch_size=3)
    # Targets 3 + 8 / 8, 4 + 8 / 4 and 4 + 8 / 2, less the prediction of 1.
    assert agent.replay_buffer.priorities.ravel() == pytest.approx([3, 5, 7])


def test_environments_in_one_row_have_their_own_priorities_and_the_hybrid_multiplies():
    envs = DummyVecEnv([lambda: Scripted([0] * 9), lambda: Scripted([1] * 9)])
    agent = PrioritizedWrapper(collector(envs), alpha=1).learn(2)
    agent.replay_buffer.sampler.report(np.arange(2), np.array([1.0, 3.0]), 0)
    assert agent.replay_buffer.sample(10_000).rewards.mean() == pytest.approx(0.75, abs=1e-3)
    hybrid = RewardBackpropWrapper(agent, beta=5).replay_buffer
    assert hybrid.priorities[0] == pytest.approx([1, 15])
    rows, weights = hybrid.sampler.draw(16, progress=1)
    # Only the TD errors' bias is undone: reward backpropagation's is its purpose.
    assert rows.tolist() == [0] + [1] * 15 and weights == pytest.approx([1] + [1 / 3] * 15)


def test_a_learner_whose_errors_cannot_be_read_is_an_error():
    class Blind(DQN):
        def train(self, gradient_steps, batch_size):
            self.replay_buffer.sample(batch_size)

    with pytest.raises(RuntimeError, match="found no TD error"):
        PrioritizedWrapper(small(Blind)).learn(40)


def test_a_learner_that_ignores_the_discounts_is_an_error():
    class OneStep(DQN):
        def train(self, gradient_steps, batch_size):
            batch = self.replay_buffer.sample(batch_size)
            assert (batch.rewards + self.gamma * (1 - batch.dones)).isfinite().all()

    with pytest.raises(RuntimeError, match=r"ignores replay_data\.discounts"):
        NStepWrapper(small(OneStep)).learn(40)


def test_actions_of_several_axes():
    def agent():
        return SAC(
            "MlpPolicy",
            AnySpaces(spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (2, 3))),
            **copy.deepcopy(SMALL),
        )

    assert torch.equal(weights(agent().learn(30)), weights(TRTWrapper(agent(), alpha=0).learn(30)))


def test_a_wrapper_saves_and_loads_its_own_priorities_whoever_trained_last(tmp_path):
    agent = PrioritizedWrapper(small(DQN)).learn(40)
    expected = agent.replay_buffer.priorities[:20]
    agent.agent.learn(8)
    agent.save_replay_buffer(tmp_path / "replay")
    agent.load_replay_buffer(tmp_path / "replay")
    assert np.array_equal(agent.learn(0).replay_buffer.priorities[:20], expected)


def test_the_global_seed_reaches_an_unseeded_agents_priorities():
    def priorities():
        set_random_seed(0)
        agent = PrioritizedWrapper(collector(Scripted([1, 2, 3]))).learn(30)
        agent.train(2, batch_size=4)
        return agent.replay_buffer.priorities != 1

    assert np.array_equal(priorities(), priorities())


def test_a_refused_stack_leaves_the_agent_as_it_was():
    agent = small(DQN)
    with pytest.raises(ValueError, match="innermost"):
        wrap(agent, "per+trt")
    assert type(agent.replay_buffer) is ReplayBuffer and "save" not in vars(agent)


def test_reward_backprop_says_when_it_has_nothing_to_do():
    with pytest.warns(UserWarning, match="its beta is 1"):
        RewardBackpropWrapper(DQN("MlpPolicy", "CartPole-v1", **SMALL)).learn(40)
    with warnings.catch_warnings(action="error"):
        RewardBackpropWrapper(small(DQN)).learn(40)


def test_each_frame_is_stored_once():
    env = gym.wrappers.TransformObservation(
        Levers(lengths=(100, 100)), lambda obs: PICTURE.sample(), PICTURE
    )
    agent = DQN("CnnPolicy", env, buffer_size=1000, learning_starts=9999)
    plain = agent.replay_buffer.observations.nbytes + agent.replay_buffer.next_observations.nbytes
    assert NStepWrapper(agent).learn(3000).replay_buffer.ring.nbytes < 0.52 * plain


@pytest.mark.parametrize("steps", [20, 100])
@pytest.mark.parametrize("saves_memory", [False, True])
def test_steps_from_before_the_wrapper_are_kept(steps, saves_memory, tmp_path):
    options = (
        {"replay_buffer_kwargs": {"handle_timeout_termination": False}} if saves_memory else {}
    )
    agent = collector(
        Scripted(range(1, 8)), buffer_size=30, optimize_memory_usage=saves_memory, **options
    )
    agent.learn(steps).save_replay_buffer(tmp_path / "plain")
    first = max(0, steps - 30 + saves_memory)
    expected = [
        t % 7 + 1 + (t % 7 < 6 and t < steps - 1) * (t % 7 + 2) / 2 for t in range(first, steps)
    ]
    assert stored(NStepWrapper(agent, n=2), "rewards") == expected
    other = NStepWrapper(collector(Scripted([0])), n=2)
    other.load_replay_buffer(tmp_path / "plain")
    assert stored(other, "rewards") == expected


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_smaller_replay_is_loaded_without_shrinking_the_buffer(is_ours, tmp_path):
    demos = collector(Scripted(range(7), terminated=False, truncated=True), buffer_size=12)
    demos = (PrioritizedWrapper(demos) if is_ours else demos).learn(10).learn(9)
    demos.save_replay_buffer(tmp_path / "demos")
    agent = wrap(collector(Scripted([9] * 7), buffer_size=100), "n-step+per")
    agent.load_replay_buffer(tmp_path / "demos")
    agent.learn(50)
    assert stored(agent, "rewards")[:12] == stored(NStepWrapper(demos), "rewards")
    assert agent.replay_buffer.timeouts[:12, 0].tolist() == [0] * 9 + [1, 0, 0]
    assert agent.replay_buffer.priorities.sum() == pytest.approx(62, 1e-4)


def test_a_changed_window_holds_from_the_next_learn():
    agent = NStepWrapper(collector(Scripted([1] * 9)), n=2)
    agent.method.n = 3
    assert stored(agent.learn(3), "discounts") == [0.125, 0.25, 0.5]


def test_a_stack_and_its_replay_come_back_from_a_checkpoint_callback(tmp_path):
    options = {"n_step": {"n": 4}, "per": {"kind": "rank"}, "trt": {"max_staleness": 7}}
    agent = wrap(small(DQN, "dict"), "trt+n-step+per+reward-backprop", **options)
    saved = {}

    def note(*_):
        if agent.num_timesteps == 100:
            saved.update(priorities=agent.replay_buffer.priorities, ends=stored(agent, "discounts"))
        return True

    agent.learn(
        100, [ConvertCallback(note), CheckpointCallback(50, tmp_path, save_replay_buffer=True)]
    )
    path = tmp_path / "rl_model_100_steps.zip"
    again = load(path, env=agent.get_env(), n=2, per={"beta": 0.5})
    assert repr(again) == repr(agent) and (again.methods[1].n, again.methods[2].beta) == (2, 0.5)
    with pytest.raises(ValueError, match=r"Several methods have alpha. Write trt=\{"):
        load(path, alpha=0.5)
    again = load(path, env=agent.get_env())
    again.load_replay_buffer(tmp_path / "rl_model_replay_buffer_100_steps.pkl")
    np.testing.assert_equal(again.replay_buffer.priorities, saved["priorities"])
    assert (
        stored(again, "discounts") == saved["ends"]
        and again.replay_buffer.relabeller.staleness == 7
    )
    assert again.learn(20, reset_num_timesteps=False).num_timesteps >= 120
    code = "import sys; sys.modules['delayed_wrappers'] = None; from stable_baselines3 import DQN;"
    found = run_python(code + "print(type(DQN.load(sys.argv[1]).replay_buffer).__name__)", path)
    assert found == "DictReplayBuffer\n"


def test_the_callback_and_a_copy_train_as_the_wrapper_does():
    stack = "trt+n-step+per"
    wrapped = wrap(small(DQN), stack).learn(80)
    assert torch.equal(weights(small(DQN).learn(80, CreditCallback(stack))), weights(wrapped))
    wrapped._logger, before = None, wrapped.replay_buffer.priorities
    twin = copy.deepcopy(wrapped).learn(80)
    assert np.array_equal(wrapped.replay_buffer.priorities, before)
    assert not np.array_equal(twin.replay_buffer.priorities, before)


@dataclass(eq=False)
class OnlyPaid(ReplayMethod):
    def on_add(self, rows):
        self.priorities[rows] = self.steps.rewards[rows] != 0
        return rows


def test_a_strangers_replay_method_stacks_and_loads(tmp_path):
    agent = wrap(NStepWrapper(collector(Scripted([0, 3, 0])), n=1), OnlyPaid).learn(9)
    assert set(agent.replay_buffer.sample(99).rewards.ravel().tolist()) == {3}
    agent.save(tmp_path / "agent")
    assert repr(load(tmp_path / "agent", method=OnlyPaid)) == "<DQN with NStep + OnlyPaid>"


class Mine(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: TRTWrapper(NStepWrapper(small(DQN))), "ForecastTRT must be innermost"),
        (
            lambda: wrap(NStepWrapper(TRTWrapper(small(DQN))), Uniform),
            "already has a credit method",
        ),
        (lambda: wrap(small(DQN), "n-step+per+n-step"), "already has NStep"),
        (lambda: NStepWrapper(small(DQN, n_steps=5)), "n_steps=5, and NStep has n=3"),
        (lambda: NStepWrapper(small(DQN), n=2.5), "whole number"),
        (lambda: NStepWrapper(small(DQN), gamma=0.9), "Unknown n-step option 'gamma'"),
        (lambda: NStepWrapper(small(DQN, replay_buffer_class=Mine)), "Mine would go unused"),
        (lambda: PrioritizedWrapper(A2C("MlpPolicy", Levers())), "A2C is on-policy"),
        (lambda: NStepWrapper(A2C("MlpPolicy", Levers()), n=6), "rollouts of 5"),
        (lambda: wrap(small(DQN), "trt+per", alpha=1), "METHOD is trt or per"),
        (lambda: wrap(small(DQN), "none+per"), "other than none"),
        (lambda: NStepWrapper(small(DQN)).learn(9, CreditCallback("per")), "already training"),
        (
            lambda: NStepWrapper(small(DQN)).save(io.BytesIO(), include=["replay_buffer"]),
            "no pickle",
        ),
        (
            lambda: NStepWrapper(
                DQN(
                    "CnnPolicy",
                    VecNormalize(
                        make_vec_env(lambda: AnySpaces(PICTURE, spaces.Discrete(2))), norm_obs=False
                    ),
                    **SMALL,
                )
            ),
            "Put VecTransposeImage",
        ),
    ],
)
def test_what_makes_no_sense_is_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()
