"""STAS alone, on games whose Shapley values are known."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from delayed_plugins import Episodes, Setting
from delayed_wrappers.stas import STAS, PublishedSTAS
from delayed_wrappers.stas.orders import draw_orders
from team_toys import game

BLANK, COIN = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
VARIANTS = {
    "default": {},
    "deep": {"layers": 2, "heads": 4, "dropout": 0.3},
    "multi-layer": {"layers": 3, "multi_layer": True, "training_coalitions": None},
}


def trained(payoff, n_agents, rounds=12, lengths=(1, 1), **options):
    method = STAS(Setting(BLANK, COIN, seed=0, n_agents=n_agents), **options)
    for seed in range(rounds):
        method.fit(game(payoff, n_agents, 256, seed, lengths))
    return method


def shapley_values(payoff, coins):
    """By the definition, with v(C) the mean payoff over the coins of those outside C."""
    agents = range(len(coins))

    def worth(members):
        options = ([coins[i]] if i in members else [0, 1] for i in agents)
        return np.mean([payoff(np.array([row])) for row in itertools.product(*options)])

    values, orders = np.zeros(len(coins)), list(itertools.permutations(agents))
    for order in orders:
        for place, agent in enumerate(order):
            values[agent] += (worth(order[: place + 1]) - worth(order[:place])) / len(orders)
    return values


def both(coins):
    return 8.0 * coins[0, 0] * coins[0, 1]


def gloves(coins):
    return 8.0 * coins[0, 0] * (coins[0, 1] | coins[0, 2])


def test_the_oracle_gives_the_values_worked_by_hand():
    # v() = 2, v(0) = v(1) = 4 and v(0, 1) = 8, so each adds 2 or 4. Agent 2 adds nothing.
    assert shapley_values(both, [1, 1, 0]) == pytest.approx([3, 3, 0])
    # v(1) = v(0, 1) = 0: agent 0 adds 2 or 0, and agent 1 adds -2 or -4.
    assert shapley_values(both, [1, 0, 1]) == pytest.approx([1, -3, 0])


@pytest.mark.parametrize("payoff", [both, gloves])
@pytest.mark.parametrize("multi_layer", [False, True])
def test_credit_is_the_shapley_value(payoff, multi_layer):
    options = {"multi_layer": multi_layer, "layers": 1 + multi_layer}
    method = trained(
        payoff, 3, 30, coalitions=6, batch_episodes=64, passes=8, coalition_loss=1.0, **options
    )
    episodes = game(payoff, 3, 64, seed=99)
    credit = method.credit(episodes)
    expected = np.array([shapley_values(payoff, coins) for coins in episodes.actions])
    np.testing.assert_allclose(credit, expected, atol=0.5)  # a null player's 0, and symmetry
    mean_return = 2 if payoff is both else 3
    np.testing.assert_allclose(credit.sum(1), episodes.returns - mean_return, atol=0.7)


@pytest.mark.parametrize(("outcomes", "expected"), [(False, [3, 3, 0]), (True, [2, 2, 2])])
def test_an_idle_agent_that_watches_the_others_shares_in_what_it_knows(outcomes, expected):
    def watched(seed):
        episodes = game(both, 3, 256, seed)
        coins = np.repeat(episodes.actions[:, None], 3, 1)
        return replace(episodes, observations=0 * coins, last_observations=coins)

    method = STAS(Setting(spaces.Box(0, 1, (3,)), COIN, seed=0, n_agents=3), outcomes=outcomes)
    for seed in range(8):
        method.fit(episodes := watched(seed))
    credit = method.credit(episodes)[episodes.returns > 0].mean(0)
    assert credit == pytest.approx(expected, abs=0.8)


def test_pairs_find_a_reward_for_being_near():
    def correlation(**options):
        method = STAS(Setting(spaces.Box(-1, 1, (8,)), COIN, seed=0, n_agents=1), **options)
        for seed in range(5):
            episodes = game(np.sum, 1, 128, seed, (8, 8))
            seen = np.random.default_rng(seed).uniform(-1, 1, (128, 9, 1, 8))
            earned = (np.hypot(seen[:, 1:, 0, 4], seen[:, 1:, 0, 5]) < 0.25).astype(float)
            episodes = replace(
                episodes,
                observations=np.concatenate(seen[:, :-1]),
                last_observations=seen[:, -1],
                rewards=np.outer(earned.sum(1), np.arange(8) == 7).ravel(),
            )
            credit = method.credit(episodes)
            method.fit(episodes)
        return np.corrcoef(credit.ravel(), earned.ravel())[0, 1]

    assert correlation() > 0.7 > 0.4 > correlation(pairs=False)


def test_credit_goes_to_the_step_and_the_agent_that_earned_it():
    method = trained(lambda coins: 4.0 * coins[2, 1], 2, rounds=6, lengths=(4, 8))
    episodes = game(lambda coins: 4.0 * coins[2, 1], 2, 64, seed=99, lengths=(4, 8))
    flipped = episodes.actions.copy()
    flipped[episodes.time == 2, 1] ^= 1
    change = method.credit(episodes) - method.credit(replace(episodes, actions=flipped))
    change *= episodes.per_step(episodes.returns / 2 - 1)[:, None]
    assert change[episodes.time == 2, 1].mean() == pytest.approx(4, abs=0.5)
    change[episodes.time == 2, 1] = 0
    assert np.abs(change).max() < 0.3


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("n_agents", [1, 3])
def test_neither_later_steps_nor_padding_nor_chance_change_credit(variant, n_agents):
    rng = np.random.default_rng(0)
    setting = Setting(spaces.Box(-9, 9, (4,)), COIN, seed=0, n_agents=n_agents)
    method = STAS(setting, learning_rate=0.02, passes=2, **VARIANTS[variant])
    episodes = game(np.sum, n_agents, 48, seed=0, lengths=(1, 12))
    seen = rng.normal(size=(len(episodes.rewards) + 48, n_agents, 4))
    episodes = replace(episodes, observations=seen[48:], last_observations=seen[:48])
    method.fit(episodes)
    whole = method.credit(episodes)
    assert whole.std() > 0.05 and np.array_equal(whole, method.credit(episodes))
    for index in range(0, 48, 5):
        one, steps = episodes[index], rng.integers(episodes.lengths[index]) + 1
        start = Episodes(
            *(part[:steps] for part in (one.observations, one.actions, 0 * one.rewards)),
            np.array([steps]),
            one.next_observations[steps - 1 : steps],
            *np.zeros((2, 1), bool),
        )
        expected = whole[episodes.starts[index] :][:steps]
        np.testing.assert_allclose(method.credit(start), expected, atol=1e-4)


@pytest.mark.parametrize("count", [1, 3, 11])
def test_coalitions_are_drawn_with_shapleys_weights(count):
    orders = draw_orders(np.random.default_rng(0), 6000, count, 4).reshape(-1, 4).tolist()
    drawn = Counter(frozenset(order[: order.index(0)]) for order in orders)
    assert len(drawn) == 8
    for members, times in drawn.items():  # fair coins would give each 1/8
        weight = math.factorial(len(members)) * math.factorial(3 - len(members)) / 24
        assert times / len(orders) == pytest.approx(weight, abs=0.015)


def test_six_orders_of_three_agents_are_all_of_them():
    for orders in draw_orders(np.random.default_rng(0), 10, 6, 3).tolist():
        assert sorted(map(tuple, orders)) == list(itertools.permutations(range(3)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_weight_is_trained_and_a_restored_copy_goes_on_alike(variant):
    before = torch.get_rng_state()
    untrained = trained(np.sum, 2, 0, sparsity=0.0, **VARIANTS[variant])
    method = trained(np.sum, 2, 1, (2, 3), sparsity=0.0, passes=0.5, **VARIANTS[variant])
    assert torch.equal(before, torch.get_rng_state())
    state, start = method.state(), untrained.state()
    assert not any(np.array_equal(state[key], start[key]) for key in start if "model/2." in key)
    copy = STAS(replace(method.setting, seed=5), **method.options)
    copy.restore(state)
    episodes = game(np.sum, 2, 40, seed=7, lengths=(2, 3))
    assert method.fit(episodes) == copy.fit(episodes)
    assert np.array_equal(method.credit(episodes), copy.credit(episodes))


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_credit_follows_the_rewards_unit(unit):
    episodes = game(both, 2, 16, seed=99)
    plain, scaled = (trained(lambda c, u=u: u * both(c), 2, 1, passes=1) for u in (1, unit))
    np.testing.assert_allclose(scaled.credit(episodes) / unit, plain.credit(episodes), atol=0.02)


def test_returns_that_never_differ_give_no_credit_and_hold_the_learner():
    method = trained(lambda coins: 0.1, 2, rounds=2)
    assert not method.is_ready and not method.credit(game(np.sum, 2, 8, seed=0)).any()


def test_the_published_schedule_is_fifty_steps_every_820_episodes():
    method = PublishedSTAS(Setting(BLANK, COIN, seed=0, n_agents=2), width=8)
    steps = []
    for seed in range(49):
        assert not method.is_ready
        method.fit(game(np.sum, 2, 82, seed))
        steps.append(int(method.state().get("training/optimizer/0/step", 0)))
    assert method.is_ready and steps[8:11] == [0, 50, 50] and steps[-1] == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [({"heads": 3}, "multiple of heads"), ({"coalitions": 0}, "coalitions must be from 1")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        STAS(Setting(BLANK, COIN, n_agents=2), **options)


def test_a_nan_is_refused_before_it_reaches_the_model():
    method, episodes = trained(np.sum, 2, 1, passes=0.1), game(np.sum, 2, 4, seed=0)
    with pytest.raises(ValueError, match="NaN"):
        method.fit(replace(episodes, observations=episodes.observations * np.nan))
    assert np.isfinite(method.credit(episodes)).all()
