"""Credit methods on replay."""

import io
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from delayed_plugins import CreditMethod
from delayed_wrappers import NStepWrapper, TRTWrapper, load, make_vec_env, wrap
from delayed_wrappers.uniform import Uniform
from toys import AnySpaces, Bonus, HindsightBonus, Levers, Scripted, collector, stored


def drawn(agent):
    batch = agent.replay_buffer.sample(2000, agent.get_vec_normalize_env())
    return set(
        zip(batch.observations.ravel().tolist(), batch.rewards.ravel().tolist(), strict=True)
    )


def test_samples_carry_the_credit_and_all_else_the_reward():
    agent = wrap(collector(Scripted([0, 0, 0, 8])), Uniform).learn(7)
    assert drawn(agent) == {(0, 2), (1, 2), (2, 2), (3, 2)}  # none from the running episode
    assert agent.replay_buffer.rewards[:7, 0].tolist() == [0, 0, 0, 8, 0, 0, 0]
    assert agent.ep_info_buffer[0]["r"] == evaluate_policy(agent, agent.get_env(), 1)[0] == 8
    assert drawn(NStepWrapper(agent, n=2)) == {(0, 3), (1, 3), (2, 3), (3, 2)}


def test_credit_is_scaled_and_clipped_as_a_reward_is():
    envs = VecNormalize(
        make_vec_env(lambda: Scripted([0, 0, 8])), False, norm_obs=False, clip_reward=2
    )
    envs.ret_rms.var = 4.0
    assert drawn(wrap(collector(envs), Bonus, amount=3.0).learn(3)) == {(0, 1.5), (1, 0), (2, 2)}


@dataclass(eq=False)
class Stamp(CreditMethod):
    """Its credit is the time at which it was computed."""

    clock = None

    def credit(self, episodes):
        return np.full(len(episodes.rewards), float(self.clock()))


@dataclass(eq=False)
class CausalStamp(Stamp):
    causal = True


@pytest.mark.parametrize("method", [Stamp, CausalStamp])
@pytest.mark.parametrize(("size", "bound", "given"), [(60, 25, 25), (60, 0, 0), (3000, 1000, None)])
def test_no_sample_is_staler_than_the_bound(method, size, bound, given):
    envs = make_vec_env(lambda: Levers(lengths=(3, 8)), 2, seed=0)
    agent = wrap(collector(envs, buffer_size=size, seed=0), method, max_staleness=given)
    agent.method.clock, ages = lambda: agent.replay_buffer.ring.added, []

    def look(*_):
        if agent.num_timesteps > 20 and (size < 100 or agent.num_timesteps % 50 == 0):
            ages.append(agent.method.clock() - agent.replay_buffer.sample(256).rewards.min().item())
        return True

    agent.learn(2500 if given is None else 300, look)
    longest_stay = 2 * 8 if size < 100 else 0  # of an episode whose start is overwritten
    assert 0.9 * bound <= max(ages) <= bound + longest_stay


def test_old_rows_follow_a_changed_model():
    agent = wrap(collector(Scripted([0, 0, 0, 8])), HindsightBonus).learn(8)
    agent.method.credit = Uniform(agent.method.setting).credit
    assert stored(agent, "rewards") == [1, 0, 0, 8] * 2
    agent.replay_buffer.relabel()
    assert stored(agent, "rewards") == [2] * 8


@pytest.mark.parametrize("method", [Bonus, HindsightBonus])
@pytest.mark.parametrize("size", [14, 40, 1000])
def test_each_episode_is_fitted_once_and_whole_however_small_the_replay(method, size):
    envs = DummyVecEnv(
        [lambda: Scripted([1] * 7), lambda: Scripted([2] * 3, terminated=False, truncated=True)]
    )
    agent = wrap(collector(envs, buffer_size=size), method).learn(20).learn(2 * 63)
    found = [
        (e.rewards.sum(), e.last_observations.item(), e.truncated[0]) for e in agent.method.seen
    ]
    assert sorted(found) == [(6, 3, True)] * (3 + 21) + [(7, 7, False)] * (1 + 9)
    assert all(e.observations.ravel().tolist() == e.time.tolist() for e in agent.method.seen)
    assert drawn(agent) == {(0, 2), (0, 3), (1, 2), (2, 2), *((t, 1) for t in range(1, 7))}


def test_an_episode_that_the_replay_cannot_hold_is_an_error():
    with pytest.raises(ValueError, match=r"passed 6 steps.*Raise buffer_size"):
        wrap(collector(Scripted([0] * 7), buffer_size=6), Uniform).learn(20)


def test_a_causal_method_scores_a_running_episode_piece_by_piece():
    agent = wrap(collector(Scripted([0] * 50)), Bonus, step=3)
    for _ in range(3):
        agent.learn(2, reset_num_timesteps=False)
        found = stored(agent, "rewards")
    assert found == [0, 0, 0, 1, 0, 0]


def test_a_hindsight_method_trains_only_once_an_episode_has_ended():
    agent = wrap(collector(Scripted([0] * 149 + [1]), learning_starts=100), Uniform)
    with pytest.warns(UserWarning, match="made no update"):
        agent.learn(149)
    assert agent._n_updates == 0 and agent.learn(3, reset_num_timesteps=False)._n_updates == 3


def test_a_method_sees_the_actions_and_observations_that_the_agent_had():
    class Noting(gym.Wrapper):
        def step(self, action):
            actions.append(action)
            return self.env.step(action)

    actions, space = [], spaces.Box(100, 109, (2,), np.uint8)
    envs = VecNormalize(make_vec_env(lambda: Noting(AnySpaces(space, spaces.Box(5, 9, (2,))))))
    agent = wrap(SAC("MlpPolicy", envs, buffer_size=99), HindsightBonus).learn(30)
    episode = agent.method.seen[0]
    np.testing.assert_allclose(episode.actions, actions[: len(episode.actions)], rtol=1e-6)
    assert -5 < episode.observations.min() < 0 < episode.observations.max() < 5


@pytest.mark.parametrize("learner", [DQN, QRDQN, SAC, TD3, TQC, CrossQ])
def test_a_method_can_read_any_learners_features_and_values(learner):
    task = "CartPole-v1" if learner in (DQN, QRDQN) else "Pendulum-v1"
    env = gym.make(task, max_episode_steps=6)
    agent = learner(
        "MlpPolicy", env, batch_size=4, learning_starts=6, policy_kwargs={"net_arch": [8]}
    )
    agent = wrap(agent, "trt-published", transport="values", max_staleness=0).learn(16)
    assert (agent.replay_buffer.credit != agent.replay_buffer.rewards).any()
    states = agent.replay_buffer.observations[:5, 0].copy()
    agent.policy.set_training_mode(False)
    inputs, actions = torch.tensor(states), agent.predict(states, deterministic=True)[0]
    if learner in (DQN, QRDQN):
        values = (agent.q_net if learner is DQN else agent.quantile_net)(inputs)[
            range(5), ..., actions
        ]
    else:
        values = agent.critic(inputs, torch.tensor(agent.policy.scale_action(actions)))
        values = values if learner is TQC else torch.cat(values, 1)
    found = agent.method.setting.policy.best_values(states)
    np.testing.assert_allclose(found, values.detach().reshape(5, -1).mean(1), atol=1e-5)


@pytest.mark.parametrize("is_trained", [True, False])
def test_a_loaded_replay_is_fitted_on_only_by_a_method_that_has_not_seen_it(is_trained):
    first, model, replay = (
        wrap(collector(Scripted([0] * 7)), HindsightBonus),
        io.BytesIO(),
        io.BytesIO(),
    )
    first.learn(10).save(model)
    first.save_replay_buffer(replay)
    if is_trained:
        second = load(model, env=Scripted([0] * 7), method=HindsightBonus)
    else:
        second = wrap(collector(Scripted([0] * 7)), HindsightBonus)
    second.load_replay_buffer(io.BytesIO(replay.getvalue()))
    second.learn(14, reset_num_timesteps=False)
    assert [episode.lengths[0] for episode in second.method.seen] == [7] * (2 if is_trained else 3)


def test_a_hindsight_method_takes_no_credit_from_another_methods_file():
    first, file = (
        wrap(collector(Scripted([0, 0, 0, 8])), Bonus, amount=7.0).learn(6).learn(4),
        io.BytesIO(),
    )
    first.save_replay_buffer(file)
    second = wrap(collector(Scripted([0, 0, 0, 8])), Uniform).learn(4)
    second.load_replay_buffer(io.BytesIO(file.getvalue()))
    assert {reward for _, reward in drawn(second)} == {2}


def dqn(seed, lengths=(30, 30)):
    envs = make_vec_env(lambda: Levers(lengths=lengths), 8)
    options = {"learning_rate": 3e-3, "target_update_interval": 200, "exploration_fraction": 0.5}
    return DQN("MlpPolicy", envs, gamma=0.9, train_freq=1, seed=seed, **options)


def test_trt_at_zero_strength_trains_as_the_bare_agent_does():
    bare, wrapped = dqn(0).learn(600), TRTWrapper(dqn(0), alpha=0).learn(600)
    torch.testing.assert_close(
        bare.policy.state_dict(), wrapped.policy.state_dict(), rtol=0, atol=0
    )


def test_dqn_learns_with_trt_what_no_later_observation_shows():
    def gap(agent):
        values = agent.learn(6000).q_net(torch.tensor([[1.0, 0, 0], [1.0, 0, 1]]))
        return (values[:, 1] - values[:, 0]).mean().item()

    assert gap(TRTWrapper(dqn(0))) > 0.5 > 0.1 > abs(gap(dqn(0)))
