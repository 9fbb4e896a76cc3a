"""RUDDER, synthetic returns, RRD, IRCR and uniform, against answers worked out by hand."""

from itertools import combinations

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC

from delayed_wrappers import assign_credit, fit_method, load, recorded_episodes, wrap
from delayed_wrappers.rrd import decomposition_loss
from delayed_wrappers.rudder import redistributed
from toys import AnySpaces, Levers, Scripted, collector, random_episodes, stored

RIVALS = ["rudder", "synthetic-returns", "rrd", "ircr", "uniform"]


def paying(*rewards):
    return recorded_episodes(*[[np.zeros(len(each)) for each in rewards]] * 2, rewards)


@pytest.mark.parametrize(
    ("name", "at_lever", "at_end"), [("rudder", 1, 0), ("rrd", 1, 0), ("synthetic-returns", 0.3, 1)]
)
def test_pulling_the_lever_is_worth_the_payoff_at_that_step(name, at_lever, at_end):
    episodes = random_episodes(Levers(payoff=50.0), 300, 0)
    credit = episodes.pad(fit_method(name, episodes).credit(episodes)) / 50
    pulled = episodes.pad(episodes.actions)[:, 2] == 1
    expected = [0, 0, at_lever, 0, 0, 0, 0, 0, 0, at_end]
    assert credit[pulled].mean(0) - credit[~pulled].mean(0) == pytest.approx(expected, abs=0.1)


def test_synthetic_returns_place_a_payout_with_no_clock():
    cause = np.random.default_rng(0).integers(20, size=200)
    is_on, actions = np.arange(13) > cause[:, None], np.arange(12) == cause[:, None]
    credit = assign_credit("synthetic-returns", is_on[..., None], actions, 10.0 * (cause < 12))
    assert (credit[:, :-1].argmax(1) == cause)[cause < 11].all()


def test_a_mistyped_option_is_not_handed_to_the_learner(tmp_path):
    wrap(A2C("MlpPolicy", "CartPole-v1"), "synthetic-returns").save(tmp_path / "a.zip")
    with pytest.raises(ValueError, match="alpha"):
        load(tmp_path / "a.zip", alpah=0.9)


def test_ircr_scales_returns_by_the_extremes_so_far():
    method = fit_method("ircr", paying([0, -2], [1, 5], [0, 0, 0]))
    assert method.credit(paying([0, -2], [1, 5], [0, 0, 0])).tolist() == [0, 0, 1, 1, *[0.25] * 3]
    assert fit_method("ircr", paying([3], [3])).credit(paying([3])).tolist() == [0]


def test_rudder_pays_differences_and_spreads_what_is_left():
    credit = redistributed(np.array([1.0, 4, 4, 2]), paying([0, 0, 10], [7]))
    assert credit.tolist() == [1 + 2, 3 + 2, 0 + 2, 7]


def test_rrds_unbiased_loss_averages_to_the_whole_episodes_error():
    rewards, total = torch.tensor([1.0, -2, 4, 0, 3]), torch.tensor(2.0)
    samples = [rewards[list(chosen)] for chosen in combinations(range(5), 3)]
    plain, unbiased = (
        np.mean([decomposition_loss(sample, 5, total, fix) for sample in samples])
        for fix in (False, True)
    )
    assert unbiased == pytest.approx((6 - 2) ** 2) and plain > unbiased + 1


@pytest.mark.parametrize(
    ("name", "expected"), [("uniform", [2] * 4 + [1] * 2), ("ircr", [1] * 4 + [0] * 2)]
)
def test_a_replay_holds_the_credit(name, expected):
    assert (
        stored(wrap(collector(Scripted([0, 0, 0, 8], [0, 2])), name).learn(6), "rewards")
        == expected
    )


@pytest.mark.parametrize("name", RIVALS)
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (PPO, {"n_steps": 32, "batch_size": 32, "n_epochs": 1}),
        (A2C, {}),
        (DQN, {"learning_starts": 16, "buffer_size": 100}),
        (SAC, {"learning_starts": 16, "buffer_size": 100, "train_freq": 16}),
    ],
    ids=["ppo", "a2c", "dqn", "sac"],
)
def test_it_changes_what_any_learner_learns_and_is_saved(name, learner, options, tmp_path):
    def agent():
        actions = spaces.Box(-1, 1, (1,)) if learner is SAC else spaces.Discrete(2)
        env = AnySpaces(spaces.Box(-1, 1, (2,)), actions)
        return learner("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **options)

    def weights(each):
        return torch.nn.utils.parameters_to_vector(each.policy.parameters())

    wrapped = wrap(agent(), name, **{"passes": 0.1} if name in RIVALS[:3] else {}).learn(96)
    assert not torch.equal(weights(wrapped), weights(agent().learn(96)))
    wrapped.save(tmp_path / "a.zip")
    episodes = random_episodes(agent().env.envs[0], 3, 0)
    assert np.array_equal(load(tmp_path / "a.zip").credit(episodes), wrapped.credit(episodes))
