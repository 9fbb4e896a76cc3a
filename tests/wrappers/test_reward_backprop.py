"""Algorithm 1 of Zhong, Wang and Wang, traced by hand, and the tree that draws by it."""

import numpy as np
import pytest

from delayed_wrappers import RewardBackprop
from delayed_wrappers.replay.ring import Ring
from delayed_wrappers.replay.sampling import Reader, Sampler
from delayed_wrappers.replay.tree import SumTree


class Replay:
    def __init__(self, size=20, n_envs=1, **options):
        self.ring, self.method = (
            Ring(size, n_envs, {"r": ((), float)}, {}),
            RewardBackprop(**options),
        )
        self.sampler = Sampler(self.ring, "r", [Reader(self.method)], seed=0)

    def add(self, *scripts):
        """A script an environment: . pays 0, r pays, t terminates, and c is cut by a time limit."""
        for step in map(np.array, zip(*scripts, strict=True)):
            self.ring.add({"r": -1.0 * (step == "r")}, step == "t", step == "c")
        return self.sample()

    def sample(self, *rows):
        """The priorities after a batch of these very rows."""
        self.sampler.can_draw()
        self.method.on_sample(np.array(rows, int))
        return self.method.priorities[: len(self.ring)].tolist()


def test_a_hand_traced_example():
    replay = Replay(beta=10, decay=0.3)
    assert replay.add("..r.t..c") == [1, 1, 10, 1, 10, 1, 1, 1]
    assert replay.sample(0, 2, 7) == [1, 10, 1, 1, 10, 1, 1, 1]  # only a high priority moves
    assert replay.sample(1, 0, 4) == [10, 1, 1, 10, 1, 1, 1, 1]  # row 0 was sampled before it took
    assert replay.sample(0, 3, 3) == [1, 1, 3, 1, 3, 1, 1, 1]  # from the start, and from a reward
    assert replay.sample(2, 4) == [1, 3, 1, 3, 1, 1, 1, 1]
    assert replay.sample(1, 3) == [3, 1, 1, 1, 1, 1, 1, 1]  # 0.9 is below the floor
    assert replay.sample(0) == [1] * 8


def test_a_reward_with_no_zero_before_it_starts_its_next_round_in_place():
    replay = Replay(beta=8, decay=0.5)
    replay.add("rr")
    assert [replay.sample(0, 1) for _ in range(3)] == [[4, 4], [2, 2], [1, 1]]


def test_interleaved_environments_keep_to_themselves():
    replay = Replay(n_envs=2, beta=4, decay=0.5)
    assert replay.add("..r", "c.t") == [1, 1, 1, 1, 4, 4]
    assert replay.sample(4, 5) == [1, 1, 4, 4, 1, 1]
    assert replay.sample(2, 3) == [4, 1, 1, 1, 1, 2]


def test_the_oldest_step_of_an_overwritten_episode_is_its_start():
    replay = Replay(size=4, beta=8, decay=0.5)
    assert replay.add("...t..") == [1, 1, 1, 8]  # rows 0 and 1 now hold the next episode
    assert [replay.sample(row) for row in (3, 2)] == [[1, 1, 8, 1], [1, 1, 1, 4]]
    assert replay.add("..") == [1, 1, 1, 1]


def test_the_default_beta_counts_the_steps_that_are_stored():
    replay = Replay(size=8)
    assert replay.add("...t...t") == [1] * 8
    assert replay.add("...r...r") == [1, 1, 1, 3] * 2
    assert replay.add("....t")[4] == 7
    assert replay.add("rrrrr.rr") == [1] * 8


@pytest.mark.parametrize("seed", range(10))
def test_a_priority_visits_its_own_steps_in_reverse_once_a_round(seed):
    rng = np.random.default_rng(seed)
    scripts = ["".join(rng.choice(list("....rtc"), 30)) for _ in range(3)]
    replay = Replay(size=60, n_envs=3, beta=9, decay=1 / 3)
    replay.add(*scripts)
    visits = {}
    while replay.method.priorities.max() > 1:
        before = replay.method.priorities.copy()
        for row in set(replay.sampler.draw(8, 0)[0].tolist()):
            if before[row] > 1:
                visits.setdefault(row, []).append(before[row])
    expected = {
        (t * 3 + env) % 60: [9, 3]
        for env, script in enumerate(scripts)
        for t in range(10, 30)
        if script[t:].lstrip(".")[:1] in ("r", "t")
    }
    assert visits == expected


@pytest.mark.parametrize("capacity", [1, 8, 9, 64, 65, 5000])
def test_the_tree_draws_as_a_cumulative_sum_does(capacity):
    rng, tree, priorities = np.random.default_rng(capacity), SumTree(capacity), np.zeros(capacity)
    for _ in range(20):
        rows = rng.integers(capacity, size=30)
        priorities[rows] = 10 ** rng.uniform(-6, 6, 30) * (rng.random(30) < 0.8)
        priorities[rows[-1]] = 1
        tree.set(rows, priorities[rows])
        uniforms = rng.random(50)
        marks = (np.arange(50) + uniforms) / 50 * priorities.sum()
        assert np.array_equal(tree.draw(uniforms), priorities.cumsum().searchsorted(marks, "right"))
        assert priorities[tree.draw(np.array([0.0, 1.0]))].all()  # even at the very ends
