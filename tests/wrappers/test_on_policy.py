"""What each on-policy learner's `train` receives, against values worked out by hand."""

import copy
import logging
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, HerReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from delayed_plugins import CreditMethod
from delayed_wrappers import CreditCallback, NStepWrapper, TRTWrapper, wrap
from delayed_wrappers.uniform import Uniform
from toys import Bonus, HindsightBonus, Levers, Scripted

LEARNERS = [A2C, PPO, RecurrentPPO, MaskablePPO, TRPO]
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


def spy(learner, env, value=0.0, **options):
    """An agent whose critic says `value` everywhere, and whose updates are noted, not made."""
    updates = []

    class Spy(learner):
        def train(self):
            names = ("rewards", "advantages", "returns", "observations")
            updates.append(
                {n: getattr(self.rollout_buffer, n).swapaxes(0, 1).ravel() for n in names}
            )

    agent = Spy("MlpLstmPolicy" if learner is RecurrentPPO else "MlpPolicy", env, **options)
    with torch.no_grad():
        agent.policy.value_net.weight.zero_()
        agent.policy.value_net.bias.fill_(value)
    return agent, updates


def joined(updates, name):
    return np.concatenate([update[name] for update in updates])


@pytest.mark.parametrize("enters", ["rewards", "advantages"])
@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
@pytest.mark.parametrize("learner", LEARNERS)
def test_credit_reaches_the_advantages(learner, method, enters):
    agent, updates = spy(learner, Scripted([0, 0, 1]), n_steps=3, gamma=0.5, gae_lambda=1)
    wrap(agent, type("Method", (method,), {"enters": enters})).learn(3)
    # Rewards [1, 0, 1] discounted by a half; the true ones give [0.25, 0.5, 1].
    assert updates[0]["advantages"].tolist() == [1.25, 0.5, 1]
    assert updates[0]["returns"].tolist() == [1.25 if enters == "rewards" else 0.25, 0.5, 1]


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_unfinished_episode_bootstraps_from_its_next_value(learner):
    agent, updates = spy(learner, Scripted([0] * 9), 8, n_steps=2, gamma=0.5, gae_lambda=1)
    wrap(agent, Bonus).learn(2)
    assert updates[0]["returns"].tolist() == [1 + 0.25 * 8, 0.5 * 8]


@pytest.mark.parametrize("method", [None, Bonus, HindsightBonus])
@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("learner", LEARNERS)
def test_n_step_advantages(learner, truncated, method):
    env = Scripted([1, 2, 4, 8, 16], terminated=not truncated, truncated=truncated)
    agent, updates = spy(learner, env, 8, n_steps=10, gamma=0.5)
    NStepWrapper(wrap(agent, method) if method else agent).learn(10)
    # Three rewards and an eighth of the value 8; at the tail, only a time limit bootstraps.
    returns = [3 + 1 + bool(method), 6 + 1, *([13, 18, 20] if truncated else [12, 16, 16])] * 2
    assert updates[0]["returns"] == pytest.approx(returns)
    assert updates[0]["advantages"] == pytest.approx(np.subtract(returns, 8))


def test_an_n_step_window_stops_at_the_rollouts_end_and_only_within_the_wrapper():
    agent, updates = spy(A2C, Scripted([1] * 99), 8, n_steps=4, gamma=0.5)
    NStepWrapper(agent, n=2).learn(4).agent.learn(4)
    assert [u["returns"].tolist() for u in updates] == [[3.5, 3.5, 3.5, 5], [2.375, 2.75, 3.5, 5]]


def test_the_learner_gets_the_credit_and_the_logs_the_true_return():
    agent, updates = spy(PPO, Scripted([0, 0, 0, 8]), n_steps=8)
    wrapped = wrap(agent, Uniform).learn(8)
    assert updates[0]["rewards"].tolist() == [2] * 8
    assert [episode["r"] for episode in agent.ep_info_buffer] == [8, 8]
    assert evaluate_policy(wrapped, Monitor(Scripted([0, 0, 0, 8])))[0] == 8


@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("terminated", "expected"), [(False, [1, 1, 10]), (True, [1, 1, 1])])
def test_a_time_limits_bootstrap_stays_out_of_the_method(learner, method, terminated, expected):
    env = Scripted([1, 1, 1], terminated=terminated, truncated=True)
    agent, updates = spy(learner, env, 10, n_steps=3, gamma=0.9)
    (episode,) = wrap(agent, method, amount=0.0).learn(3).method.seen
    assert episode.returns == 3 and episode.last_observations == 3
    assert (episode.terminated, episode.truncated) == (terminated, not terminated)
    assert updates[0]["rewards"] == pytest.approx(expected)


@pytest.mark.parametrize("learner", LEARNERS)
def test_hindsight_lengthens_short_rollouts_and_says_so(learner, caplog):
    agent, updates = spy(learner, Scripted([0] * 149 + [300]), n_steps=5)
    with caplog.at_level(logging.WARNING):
        wrap(agent, Uniform).learn(300)
    assert [update["rewards"].tolist() for update in updates] == [[2] * 150] * 2
    assert caplog.text.count("150 steps in place of 5") == 1


@pytest.mark.parametrize("n_steps", [2, 5, 16])
def test_hindsight_trains_on_every_step_once_whatever_the_lengths(n_steps):
    scripts = [[0] * (length - 1) + [length**2] for length in (3, 7, 1, 11, 4)]
    envs = DummyVecEnv([lambda: Scripted(*scripts[:3]), lambda: Scripted(*scripts[3:])])
    agent, updates = spy(A2C, envs, n_steps=n_steps, gamma=1)
    wrap(agent, Uniform).learn(160)
    time, length = joined(updates, "observations"), joined(updates, "rewards")
    assert 160 - 2 * 11 - 2 * n_steps <= len(time) <= 160
    assert np.array_equal(joined(updates, "returns"), length * (length - time))
    for size in (3, 7, 1, 11, 4):
        assert len(set(np.bincount(time[length == size].astype(int), minlength=size))) == 1


def test_a_causal_method_scores_episodes_across_rollouts():
    agent, updates = spy(A2C, DummyVecEnv([lambda: Scripted([0] * 13, [0] * 8)] * 2))
    wrapped = wrap(agent, Bonus, step=7).learn(100)
    assert np.array_equal(joined(updates, "rewards"), joined(updates, "observations") == 7)
    assert [episode.lengths[0] for episode in wrapped.method.seen] == [13, 13, 8, 8] * 2


@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
def test_methods_see_true_rewards_under_vec_normalize(method):
    def rewards(script, **options):
        envs = VecNormalize(DummyVecEnv([lambda: Scripted(script)]), norm_obs=False, clip_reward=3)
        envs.training, envs.ret_rms.var = False, 4.0
        agent, updates = spy(A2C, envs, n_steps=3)
        wrapped = wrap(agent, method, **options).learn(3)
        assert wrapped.method.seen[0].rewards.tolist() == script
        return updates[0]["rewards"]

    assert rewards([0, 2, 100], amount=4.0) == pytest.approx([2, 1, 3])
    assert rewards([0, 2, 100], amount=-98.0, step=2) == pytest.approx([0, 1, 1])


@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
@pytest.mark.parametrize("restart", ["reset", "continue", "stopped", "stopped at a start", "plain"])
def test_no_episode_spans_a_restart(method, restart):
    stop_at = {"stopped": 9, "stopped at a start": 8}.get(restart)
    agent = wrap(A2C("MlpPolicy", Scripted([1] * 7)), method)
    if restart == "plain":
        agent.agent.learn(10)
    else:
        agent.learn(10, lambda *_: agent.num_timesteps != stop_at)
    agent.learn(20, reset_num_timesteps=restart == "reset")
    assert len(agent.method.seen) >= (4 if restart == "continue" else 2)
    for episode in agent.method.seen:
        assert episode.observations.ravel().tolist() == list(range(7))


@pytest.mark.parametrize("learner", LEARNERS)
def test_zero_strength_gives_the_bare_agents_weights_bit_for_bit(learner):
    def weights(alpha):
        policy = "MlpLstmPolicy" if learner is RecurrentPPO else "MlpPolicy"
        agent = learner(policy, Levers(), n_steps=64, seed=0, policy_kwargs={"net_arch": [8]})
        (agent if alpha is None else TRTWrapper(agent, alpha=alpha)).learn(256)
        return agent.policy.parameters_to_vector()

    assert np.array_equal(weights(0.0), weights(None))
    assert not np.array_equal(weights(1.0), weights(None))


def test_the_callback_trains_as_the_wrapper_does():
    wrapped = TRTWrapper(A2C("MlpPolicy", Levers(), seed=0)).learn(300)
    plain = A2C("MlpPolicy", Levers(), seed=0).learn(300, CreditCallback("trt"))
    assert np.array_equal(*(a.policy.parameters_to_vector() for a in (wrapped, plain)))


def test_a_last_minibatch_of_one_step_gives_no_nan():
    agent = MaskablePPO("MlpPolicy", Scripted([0] * 8 + [1]), n_steps=4, batch_size=4)
    wrap(agent, Uniform).learn(12)
    assert agent._n_updates and np.isfinite(agent.policy.parameters_to_vector()).all()


def test_loss_and_reward_moved_are_logged():
    class Rows(KVWriter, list):
        def write(self, values, excluded, step=0):
            self.append(dict(values))

    agent, rows = wrap(PPO("MlpPolicy", Scripted([0] * 4), n_steps=8), Bonus), Rows()
    agent.set_logger(Logger(None, [rows]))
    agent.learn(8)
    assert (rows[0]["credit/loss"], rows[0]["credit/reward_moved"]) == (0.5, 0.25)


def test_the_wrapper_stands_in_for_the_agent():
    agent = TRTWrapper(A2C("MlpPolicy", Levers(), seed=0)).learn(105)
    agent.ent_coef = 0.25
    assert agent.agent.ent_coef == 0.25 and agent.num_timesteps == 105
    agent.predict(np.zeros(3))  # SB3 cannot copy a policy straight after a gradient step
    twin = copy.deepcopy(agent)
    twin.learn(50, reset_num_timesteps=False)
    assert (agent.num_timesteps, twin.num_timesteps) == (105, 155)
    assert len(twin.method.state()["replay/lengths"]) == 15
    assert len(agent.method.state()["replay/lengths"]) == 10
    assert wrap(agent.agent, "none") is agent.agent


def test_hooks_are_removed_after_an_error():
    agent = wrap(A2C("MlpPolicy", Scripted([0] * 3)), Uniform)
    with pytest.raises(ZeroDivisionError):
        agent.learn(20, lambda *_: 1 / 0)
    agent.agent.learn(20)
    assert agent._n_updates == 4


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="ARS ranks whole episodes"):
        TRTWrapper(ARS("LinearPolicy", "Pendulum-v1"))
    with pytest.raises(ValueError, match="HER recomputes"):
        TRTWrapper(DQN("MultiInputPolicy", BitFlippingEnv(4), replay_buffer_class=HerReplayBuffer))
    with pytest.raises(TypeError, match="Expected an SB3 agent"):
        TRTWrapper(gym.make("CartPole-v1"))
    agent = A2C("MlpPolicy", Levers())
    with pytest.raises(ValueError, match="Did you mean alpha"):
        TRTWrapper(agent, alpah=1)
    with pytest.raises(ValueError, match="Did you mean classifier"):
        TRTWrapper(agent, model="clasifier")
    with pytest.raises(ValueError, match="already has a credit method"):
        TRTWrapper(TRTWrapper(agent))
    with pytest.raises(ValueError, match="already training"):
        TRTWrapper(agent).learn(10, CreditCallback("trt"))


@pytest.mark.parametrize(
    ("script", "credit", "message"),
    [
        ([0, np.nan], lambda rewards: rewards, "reward is NaN"),
        ([0, 1], lambda rewards: rewards + np.inf, "credit that is NaN"),
        ([0, 1], lambda rewards: rewards[:, None], "credit of shape"),
        ([0] * 30, lambda rewards: rewards, "passed 20 steps"),
    ],
)
def test_bad_episodes_and_bad_credit_are_errors(script, credit, message):
    @dataclass(eq=False)
    class Faulty(CreditMethod):
        max_length = 20

        def credit(self, episodes):
            return credit(episodes.rewards)

    with pytest.raises(ValueError, match=message):
        wrap(A2C("MlpPolicy", Scripted(script)), Faulty).learn(50)


def test_a_call_of_learn_that_changes_nothing_says_so():
    agent = wrap(A2C("MlpPolicy", Scripted([0] * 49 + [1])), Uniform).learn(50)
    with pytest.warns(UserWarning, match="made no update"):
        agent.learn(40)
    with pytest.warns(UserWarning, match="moved no reward"):
        TRTWrapper(A2C("MlpPolicy", "CartPole-v1")).learn(100)


@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
@pytest.mark.parametrize("resume_with_credit", [False, True])
def test_an_error_under_the_callback_leaves_the_agent_usable(method, resume_with_credit):
    agent, updates = spy(A2C, Scripted([0] * 5))
    with pytest.raises(ZeroDivisionError):
        agent.learn(20, [CreditCallback(method), ConvertCallback(lambda *_: 1 / 0)])
    agent.learn(5, CreditCallback(method) if resume_with_credit else None)
    assert updates[0]["rewards"].tolist() == [resume_with_credit, 0, 0, 0, 0]


def test_a_methods_slips_are_errors():
    class InPlace(CreditMethod):
        def credit(self, episodes):
            episodes.rewards[0] += 1

    class Leaky(HindsightBonus):
        keeps_return = True

    class Undecorated(Uniform):
        share: float = 1.0

    agent = A2C("MlpPolicy", Scripted([0, 1]))
    for method, message in [(InPlace, "read-only"), (Leaky, "keeps_return")]:
        with pytest.raises(ValueError, match=message):
            wrap(agent, method).learn(10)
    with pytest.raises(TypeError, match="needs @dataclass"):
        wrap(agent, Undecorated, share=0.5)
    with pytest.raises(TypeError, match="subclass of CreditMethod"):
        wrap(agent, dict)
    with pytest.raises(TypeError, match="JSON"):
        wrap(agent, dataclass(type("Odd", (Uniform,), {"__annotations__": {"x": set}})), x={1})
    with pytest.raises(ValueError, match="Did you mean rewards"):
        type("Typo", (Uniform,), {"enters": "reward"})
    with pytest.raises(AttributeError, match="method's option"):
        TRTWrapper(agent).alpha = 0
