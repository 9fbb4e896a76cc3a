"""The default TRT's tally of events and its denoising, on episodes written by hand."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from delayed_plugins import Setting
from delayed_wrappers import recorded_episodes
from delayed_wrappers.contract.samples import piece
from delayed_wrappers.trt import ForecastTRT
from toys import Levers, random_episodes

TAKE, DROP = 1, 2


def keys(count, seed, length=40, take=0.15):
    """A key can be taken and dropped for 10 steps. It then goes out of sight, and pays 15."""
    rng = np.random.default_rng(seed)
    odds = [1 - take - (drop := 0.1 * (take < 1)), take, drop]
    actions = np.pad(rng.choice(3, (count, 9), p=odds), ((0, 0), (0, length - 9)))
    seen = rng.integers(2, size=(count, length + 1, 6)).astype(np.float32)
    seen[..., 0] = 0
    for t in range(9):
        seen[:, t + 1, 0] = np.where(actions[:, t] == 0, seen[:, t, 0], actions[:, t] == TAKE)
    return recorded_episodes(seen, actions, 5 + 15 * seen[:, 9, 0])


def trt(**options):
    return ForecastTRT(
        Setting(spaces.Box(0, 1, (6,)), spaces.Discrete(3), seed=0), passes=1, **options
    )


@pytest.mark.parametrize("length", [40, 2000])
def test_taking_and_dropping_the_key_are_worth_its_bonus_at_any_delay(length):
    method, episodes = trt(), keys(6, 1, length)
    method.fit(keys(48, 0, length))
    held = episodes.pad(episodes.observations)[:, :10, 0]
    credit = episodes.pad(method.credit(episodes))
    assert (np.diff(held) < 0).any()
    np.testing.assert_allclose(credit[:, :9], 15 * np.diff(held), atol=1e-3)
    np.testing.assert_allclose(credit[:, 9:], 0, atol=1e-3)
    for index in range(len(episodes)):
        _, carries = method.continue_credit(piece(episodes[index], 0, 5), [None])
        rest, _ = method.continue_credit(piece(episodes[index], 5, length), carries)
        np.testing.assert_allclose(rest, credit[index, 5:], atol=1e-3)


def test_the_key_keeps_its_worth_once_it_is_always_taken_and_loses_it_when_it_stops_paying():
    method, always = trt(), keys(300, 1, take=1)
    for batch in (keys(48, 0), always):
        method.fit(batch)
    assert method.credit(always[0])[0] == pytest.approx(15, abs=1)
    unpaid = keys(300, 2)
    assert method.fit(replace(unpaid, rewards=5.0 * (unpaid.rewards > 0)))["events"] == 0


def denoised(change=lambda episodes: episodes, env=None, **options):
    """The spread of the credit between the lever and the payout, as a share of the rewards'."""
    env = env or Levers(noise=3.0, lengths=(20, 20))
    method = ForecastTRT(
        Setting(env.observation_space, env.action_space, seed=0), passes=2, **options
    )
    for seed in range(12):
        method.fit(episodes := change(random_episodes(env, 100, seed)))
    return (
        episodes.pad(method.credit(episodes))[:, 4:-1].std()
        / episodes.pad(episodes.rewards)[:, 4:-1].std()
    )


def test_rewards_that_are_only_noise_are_paid_at_their_mean():
    assert denoised() < 0.15 and denoised(denoise=False) > 0.95


def test_noisy_rewards_stay_if_the_action_has_a_part_in_them():
    def matching_pays(e):  # neither the action nor the observation shows it alone
        return replace(
            e, rewards=e.rewards + 2 * (e.time < 19) * (e.actions == e.observations[:, -1])
        )

    assert denoised(matching_pays) > 0.95


def test_noisy_rewards_stay_if_the_last_one_is_noise_too():
    assert denoised(env=Levers(noise=3.0, lengths=(20, 20), tail=5)) > 0.95


def test_noisy_rewards_stay_if_a_much_earlier_action_has_a_part_in_them():
    def pays_late(e):
        early = np.roll(e.actions, 14) * ((e.time >= 14) & (e.time < 19))
        return replace(e, rewards=e.rewards + 4 * early)

    assert denoised(pays_late, learning_rate=1e-6) > 0.95  # so no network finds it


def test_a_copy_restored_while_denoising_goes_on_alike():
    env = Levers(noise=3.0, lengths=(20, 20))
    setting = Setting(env.observation_space, env.action_space, seed=0)
    method, copy = ForecastTRT(setting, passes=2), ForecastTRT(setting, passes=2)
    for seed in range(11):
        method.fit(random_episodes(env, 100, seed))
    copy.restore(method.state())
    episodes = random_episodes(env, 100, 11)
    assert method.fit(episodes)["denoising"] == copy.fit(episodes)["denoising"] == 1
    assert np.array_equal(method.credit(episodes), copy.credit(episodes))
    with pytest.raises(ValueError, match="tally cannot be switched"):
        ForecastTRT(setting, tally=False).restore(method.state())


def switched_on(is_on, payouts):
    seen = np.zeros((len(is_on), 11, 6))
    seen[:, 3:, 0] = is_on[:, None]
    return recorded_episodes(seen, np.zeros((len(is_on), 10), int), payouts)


@pytest.mark.parametrize(("successes", "events"), [(1, 0), (2, 0), (3, 1)])
def test_an_event_needs_three_episodes_to_show_it(successes, events):
    is_on = np.arange(200) < successes
    assert trt().fit(switched_on(is_on, 10.0 * is_on))["events"] == events


def test_one_miss_among_noisy_payouts_does_not_end_a_habit():
    method, half, nearly_all = trt(), np.arange(256) % 2 == 0, np.arange(256) > 0
    method.fit(switched_on(half, 15.0 * half))
    noisy = switched_on(nearly_all, 15 * nearly_all + np.random.default_rng(0).normal(0, 8, 256))
    method.fit(noisy)
    assert method.credit(noisy[1])[2] == pytest.approx(15, abs=1)


def test_any_part_of_an_action_can_undo_an_event():
    def in_second_part(e):
        return replace(e, actions=np.stack([e.time % 2, e.actions], 1))

    method = ForecastTRT(Setting(spaces.Box(0, 1, (6,)), spaces.MultiDiscrete([2, 3]), seed=0))
    method.fit(episodes := in_second_part(keys(48, 0)))
    held = episodes.pad(episodes.observations)[:, :10, 0]
    credit = episodes.pad(method.credit(episodes))
    np.testing.assert_allclose(credit[:, :9], 15 * np.diff(held), atol=1e-3)
