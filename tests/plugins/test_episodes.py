from dataclasses import asdict, replace

import numpy as np
import pytest

from delayed_plugins import Episodes


def team_batch(seed):
    """Uneven episodes with Dict observations and an axis of 3 agents."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 9, size=6)

    def seen(rows):
        return {"a": rng.random((rows, 3, 2)), "b": rng.integers(5, size=(rows, 3))}

    steps, cut = lengths.sum(), rng.random(6) < 0.5
    actions = rng.integers(4, size=(steps, 3))
    return Episodes(seen(steps), actions, rng.normal(size=steps), lengths, seen(6), ~cut, cut)


@pytest.mark.parametrize("seed", range(5))
def test_packed_arithmetic_equals_a_loop_over_episodes(seed):
    batch = team_batch(seed)
    each = [batch[b] for b in range(len(batch))]
    np.testing.assert_equal(asdict(Episodes.concatenate(each)), asdict(batch))
    picked = Episodes.concatenate([each[4], each[0], each[4]])
    np.testing.assert_equal(asdict(batch.select(np.array([4, 0, 4]))), asdict(picked))
    ahead = np.concatenate([episode.rewards[::-1].cumsum()[::-1] for episode in each])
    np.testing.assert_allclose(batch.sum_ahead(batch.rewards), ahead, atol=1e-12)
    np.testing.assert_allclose(batch.returns, ahead[batch.starts])
    following = [[*e.observations["b"][1:], *e.last_observations["b"]] for e in each]
    assert np.array_equal(batch.next_observations["b"], np.concatenate(following))
    assert np.array_equal(batch.pad(batch.actions)[batch.mask], batch.actions)


def test_joined_pieces_end_as_the_last_one_does():
    batch = team_batch(0)
    whole = Episodes.join([batch[0], batch[1]])
    assert whole.lengths.tolist() == [batch.lengths[:2].sum()]
    np.testing.assert_equal(whole.last_observations, batch[1].last_observations)


def test_inconsistent_arrays_are_refused():
    batch = team_batch(0)
    with pytest.raises(ValueError, match="actions has 3 rows"):
        replace(batch, actions=batch.actions[:3])
    with pytest.raises(ValueError, match="at least one step"):
        replace(batch, lengths=batch.lengths * 0)


def test_an_encoding_follows_its_steps_and_is_dropped_with_them():
    plain = team_batch(0)
    batch = plain.with_encoded(2 * plain.rewards)
    for part in (batch[1], batch.select(np.array([3, 0])), Episodes.join([batch[0], batch[2]])):
        assert np.array_equal(part.encoded, 2 * part.rewards)
    assert replace(batch, rewards=-batch.rewards).encoded is None
