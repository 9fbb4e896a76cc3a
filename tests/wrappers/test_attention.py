"""Published TRT against values worked out by hand, and its variants on a toy task."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from delayed_plugins import Setting
from delayed_wrappers.trt import AttentionTRT, attention
from toys import Levers, Scripted, random_episodes


class Critic:
    def feature_tensor(self, observations):
        return torch.as_tensor(observations)

    def values(self, episodes):
        return 100.0 + episodes.time


def evenly_attending(script, gamma, **options):
    env = Scripted(script)
    method = AttentionTRT(
        Setting(env.observation_space, env.action_space, gamma, policy=Critic()), **options
    )
    episode = random_episodes(env, 1, 0)
    method.fit(episode)
    state = method.state()
    state["model/project.weight"][:] = 0
    method.restore(state)
    return method, episode


def test_the_published_equations():
    method, episode = evenly_attending([1, 2, 4, 8], gamma=0.5, threshold=0.4)
    # Step j gives 1 / (j + 1) to each step so far, and importance is a column's mean.
    expected = [(1 + 1 / 2 + 1 / 3 + 1 / 4) / 4, (1 / 2 + 1 / 3 + 1 / 4) / 3, 7 / 24, 1 / 4]
    evidence = method.explain(episode)
    assert evidence["importance"][0] == pytest.approx(expected)
    assert evidence["attention"][1].tolist() == [0.5, 0.5, 0, 0]
    # Only step 0 passes 0.4. The window is 1 / (1 - gamma) = 2, so its distal rewards are 4 + 8.
    assert method.credit(episode) == pytest.approx([1 + 0.5 * expected[0] * 12, 2, 4, 8])


def test_transporting_values():
    method, episode = evenly_attending([0] * 4, 0.5, threshold=0.0, alpha=1.0, transport="values")
    assert method.credit(episode) == pytest.approx([25 / 48 * 102, 13 / 36 * 103, 0, 0])


@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_short_episodes_and_no_discount_still_move_reward(gamma):
    method, episode = evenly_attending([0] * 9 + [1], gamma, threshold=0.0)
    assert (method.credit(episode) > episode.rewards).tolist() == [True] * 5 + [False] * 5


@pytest.mark.parametrize("model", ["classifier", "regression"])
def test_attention_finds_the_lever(model):
    env = Levers(lengths=(8, 12))
    setting = Setting(env.observation_space, env.action_space, seed=0)
    method = AttentionTRT(setting, model=model, epochs=30, key_size=16)
    for seed in range(10):
        method.fit(random_episodes(env, 64, seed))
    episodes = random_episodes(env, 100, 99)
    moved = episodes.pad(method.credit(episodes) - episodes.rewards)
    assert moved[episodes.returns > 0].mean(0).argmax() == 2
    assert not moved[episodes.returns == 0].any()


def test_padding_and_splitting_a_batch_change_nothing(monkeypatch):
    env = Levers(lengths=(4, 20), noise=1.0)
    episodes = random_episodes(env, 12, 0)

    def fitted():
        method = AttentionTRT(
            Setting(env.observation_space, env.action_space, seed=0), threshold=0.0
        )
        return method, method.fit(episodes)["loss"]

    method, loss = fitted()
    alone = np.concatenate([method.credit(episodes[b]) for b in range(12)])
    np.testing.assert_allclose(method.credit(episodes), alone, atol=1e-5)
    monkeypatch.setattr(attention, "MAX_WEIGHTS", 1000)
    assert fitted()[1] == pytest.approx(loss)


def test_the_classifiers_threshold_is_a_moving_average_of_the_best_return():
    method, episode = evenly_attending([0, 10], 0.5)
    method.fit(replace(episode, rewards=np.array([0, 20])))
    assert method.state()["averages"][0] == pytest.approx(0.3 + 0.03 * (20 - 0.3))


def test_overlong_episodes_are_refused():
    method, _ = evenly_attending([0, 1], 0.5)
    with torch.no_grad(), pytest.raises(ValueError, match="4,096"):
        method.credit(random_episodes(Scripted([0] * 5000), 1, 0))
