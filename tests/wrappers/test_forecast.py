"""The default TRT's credit on toy tasks. Under a coin-flipping policy the answers are exact."""

from dataclasses import replace
from itertools import islice, pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch

from delayed_plugins import Setting
from delayed_wrappers.contract.samples import piece
from delayed_wrappers.nets.replay import EpisodeReplay
from delayed_wrappers.nets.scan import linear_scan
from delayed_wrappers.trt import ForecastTRT
from toys import Levers, Scripted, random_episodes


def fitted(env, batches=12, count=200, change=lambda episodes: episodes, **options):
    setting = Setting(env.observation_space, env.action_space, gamma=1, seed=0)
    method = ForecastTRT(setting, **options)
    for seed in range(batches):
        method.fit(change(random_episodes(env, count, seed)))
    return method


@pytest.mark.parametrize(
    "options",
    [{}, {"payoff": -1.0}, {"payoff": 1e6}, {"lengths": (6, 30)}, {"tail": 3}, {"levers": (0,)}],
    ids=str,
)
def test_the_lever_gets_all_the_credit(options):
    env = Levers(**options)
    episodes = random_episodes(env, 200, 99)
    # The forecast is half the payoff until the lever, and then all of it or nothing.
    expected = (episodes.time == env.levers[0]) * (episodes.actions - 0.5)
    errors = np.abs(fitted(env).credit(episodes) / env.payoff - expected)
    assert errors[expected != 0].mean() < 0.06 and errors[expected == 0].mean() < 0.03


def test_a_payoff_that_needs_two_actions():
    env = Levers(levers=(1, 5))
    episodes = random_episodes(env, 200, 99)
    credit, actions = episodes.pad(fitted(env).credit(episodes)), episodes.pad(episodes.actions)
    # The forecast goes from 1/4 to 1/2 or 0, and then from 1/2 to 1 or 0.
    expected = np.zeros_like(credit)
    expected[:, 1] = (actions[:, 1] - 0.5) / 2
    expected[:, 5] = actions[:, 1] * (actions[:, 5] - 0.5)
    assert np.abs(credit - expected).mean(0).max() < 0.06


def test_distractors_ten_times_the_payoff_do_not_hide_the_lever():
    env = Levers(noise=10.0)
    episodes = random_episodes(env, 200, 99)
    moved = episodes.pad(fitted(env, denoise=False).credit(episodes) - episodes.rewards)
    pulled = episodes.pad(episodes.actions)[:, 2] == 1
    assert moved[pulled, 2].mean() - moved[~pulled, 2].mean() == pytest.approx(1, abs=0.25)


def test_the_units_of_rewards_and_observations_do_not_matter():
    def rescale(episodes):  # by powers of two, so that rounding is the same too
        seen = {n: getattr(episodes, n) * 1024 for n in ("observations", "last_observations")}
        return replace(episodes, rewards=episodes.rewards * 2.0**-20, **seen)

    env = Levers(noise=0.3)
    episodes = random_episodes(env, 20, 99)
    scaled = fitted(env, 4, change=rescale).credit(rescale(episodes))
    np.testing.assert_allclose(scaled * 2.0**20, fitted(env, 4).credit(episodes), atol=1e-5)


@pytest.mark.parametrize("env", [gym.make("CartPole-v1"), Scripted([0.1] * 5), Scripted([0.0])])
def test_rewards_that_never_vary_are_left_alone(env):
    episodes = random_episodes(env, 5, 99)
    assert np.array_equal(fitted(env, 3, 20).credit(episodes), episodes.rewards)


def test_a_running_score_is_left_alone():
    env = gym.make("Pendulum-v1")
    episodes = random_episodes(env, 4, 99)
    moved = fitted(env, 10, 8).credit(episodes) - episodes.rewards
    assert np.abs(moved).mean() < 0.02 * np.abs(episodes.rewards).mean()


@pytest.fixture(scope="module")
def noisy():
    env = Levers(lengths=(8, 30), noise=0.3, tail=2)
    return fitted(env, 5), random_episodes(env, 10, 99)


def test_credit_sums_to_the_return_less_the_first_forecast(noisy):
    method, episodes = noisy
    first = [method.explain(episodes[b])["forecast"][0] for b in range(10)]
    sums = episodes.pad(method.credit(episodes)).sum(1)
    np.testing.assert_allclose(sums, episodes.returns - first, atol=1e-5)


def test_credit_needs_neither_later_steps_nor_other_episodes(noisy):
    method, episodes = noisy
    together, rng = episodes.pad(method.credit(episodes)), np.random.default_rng(0)
    for b, length in enumerate(episodes.lengths):
        cuts, carries, parts = (
            [0, *sorted(rng.choice(length - 1, 3, False) + 1), length],
            [None],
            [],
        )
        for start, stop in pairwise(cuts):
            credit, carries = method.continue_credit(piece(episodes[b], start, stop), carries)
            parts.append(credit)
        np.testing.assert_allclose(np.concatenate(parts), together[b, :length], atol=1e-5)


def test_learning_within_an_episode_does_not_change_its_total():
    env = Levers()
    method, episode = fitted(env, 2), random_episodes(env, 1, 99)
    first = method.explain(episode)["forecast"][0]
    head, carries = method.continue_credit(piece(episode, 0, 4), [None])
    method.fit(random_episodes(Levers(payoff=50.0), 200, 5))
    tail, _ = method.continue_credit(piece(episode, 4, 10), carries)
    assert head.sum() + tail.sum() == pytest.approx(episode.returns[0] - first, abs=1e-5)


def test_a_nan_observation_is_refused_before_it_is_learned():
    env = Levers()
    method, episodes = fitted(env, 2), random_episodes(env, 3, 99)
    before = method.state()
    episodes.observations[4] = np.nan
    with pytest.raises(ValueError, match="observation or action is NaN"):
        method.fit(episodes)
    np.testing.assert_equal(method.state(), before)


@pytest.mark.parametrize("steps", [1, 2, 3, 8, 37])
def test_the_scan_equals_a_loop_and_has_the_right_gradient(steps):
    keep, add = torch.rand(2, steps, 3, dtype=torch.float64, generator=torch.manual_seed(steps))
    memory, expected = 0, []
    for step in range(steps):
        memory = keep[step] * memory + add[step]
        expected.append(memory)
    torch.testing.assert_close(linear_scan(keep, add), torch.stack(expected))
    assert torch.autograd.gradcheck(linear_scan, (keep.requires_grad_(), add.requires_grad_()))


@pytest.mark.parametrize(
    ("limits", "kept"),
    [((3, 1, 1e9), 3), ((1, 50, 1e9), 5), ((99, 999, 10_000), 2), ((9, 9, 1), 1)],
)
def test_the_replay_keeps_the_newest_episodes_within_its_limits(limits, kept):
    replay = EpisodeReplay(*limits)
    replay.add(
        torch.arange(20.0).repeat_interleave(10)[:, None].expand(-1, 100),
        [10] * 20,
        np.zeros((20, 1)),
    )
    sample, _ = next(replay.batches(10**6, 0, np.random.default_rng(0)))
    assert sorted(sample[::10, 0].tolist()) == list(range(20 - kept, 20))


def test_a_rare_surprise_is_in_every_batch_and_the_weights_undo_that():
    replay, payoffs = EpisodeReplay(100, 1, 1e9), np.eye(100)[17]
    replay.add(torch.tensor(payoffs)[:, None], [1] * 100, payoffs[:, None])
    batches = replay.batches(4, 0, np.random.default_rng(0))
    means = [(rows[:, 0] * weights).mean() for rows, weights in islice(batches, 2000)]
    assert min(means) > 0 and np.mean(means) == pytest.approx(0.01, rel=0.05)


def test_a_payoff_that_lasts_several_steps_is_no_running_score():
    def spread_out(episodes):
        payoffs = episodes.per_step(episodes.returns) * np.isin(episodes.time, range(12, 17))
        return replace(episodes, rewards=payoffs / 5 - 0.01)

    env = Levers(lengths=(20, 20))
    episodes = spread_out(random_episodes(env, 100, 99))
    credit = episodes.pad(fitted(env, 8, change=spread_out).credit(episodes))
    assert credit[:, 2] == pytest.approx(episodes.pad(episodes.actions)[:, 2] - 0.5, abs=0.1)
