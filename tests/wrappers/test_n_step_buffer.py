"""The standalone buffer, against hand-derived values, cpprb and a plain list."""

import io

import cpprb
import numpy as np
import pytest

from delayed_wrappers import NStepBuffer, Prioritized, RewardBackprop
from delayed_wrappers.replay import ring
from toys import run_python

FIELDS = {"obs": {}, "rew": {}, "next_obs": {}, "done": {}}
both_layouts = pytest.mark.parametrize("next_of", [(), "obs"])


def columns(buffer, *names):
    steps = buffer.get_all_transitions()
    return [steps[name].ravel().tolist() for name in names]


def filled(rewards, size=100, done=False, **options):
    buffer = NStepBuffer(size, FIELDS, **{"gamma": 0.5} | options)
    for t, reward in enumerate(rewards):
        buffer.add(obs=t, rew=reward, next_obs=t + 1, done=done and t == len(rewards) - 1)
    return buffer


@both_layouts
@pytest.mark.parametrize("ending", ["done", "on_episode_end", "truncated"])
def test_an_episodes_tail(ending, next_of):
    buffer = filled([1, 2, 4, 8], next_of=next_of)
    buffer.add(obs=4, rew=16, next_obs=5, done=ending == "done", truncated=ending == "truncated")
    if ending == "on_episode_end":
        buffer.on_episode_end()
    buffer.add(obs=5, rew=100, next_obs=6, done=False)
    assert columns(buffer, "rew", "next_obs", "discounts", "done") == [
        [3, 6, 12, 16, 16, 100],
        [3, 4, 5, 5, 5, 6],
        [0.125, 0.125, 0.125, 0.25, 0.5, 0.5],
        [0, 0, 1, 1, 1, 0] if ending == "done" else [0] * 6,
    ]


@both_layouts
def test_no_window_crosses_the_write_point(next_of):
    buffer = filled([1, 2, 4, 8, 16, 32], size=4, next_of=next_of)
    assert columns(buffer, "obs", "rew", "discounts", "next_obs") == [
        [2, 3, 4, 5],
        [12, 24, 32, 32],
        [0.125, 0.125, 0.25, 0.5],
        [5, 6, 6, 6],
    ]


def test_whole_windows_equal_cpprbs_with_several_reward_and_next_fields():
    fields = {"obs": {"shape": (2, 2)}, "r": {}, "cost": {"shape": 3}, "done": {}}
    fields |= {"next_obs": {"shape": (2, 2)}, "goal": {"dtype": np.int16}}
    windows = {"size": 4, "gamma": 0.9, "rew": ["r", "cost"], "next": ["next_obs", "goal"]}
    theirs = cpprb.ReplayBuffer(64, fields, Nstep=windows)
    ours = NStepBuffer(64, fields, 4, 0.9, rewards=["r", "cost"], next_fields=["next_obs", "goal"])
    rng = np.random.default_rng(0)
    for t in range(30):
        step = {name: rng.random(entry.get("shape", 1)) for name, entry in fields.items()}
        for buffer in (theirs, ours):
            buffer.add(**step | {"done": 0, "goal": t})
    expected, found = theirs.get_all_transitions(), ours.get_all_transitions()
    assert len(expected["r"]) == 27
    for name, values in expected.items():
        assert found[name].dtype == values.dtype
        np.testing.assert_allclose(found[name][:27], values, rtol=1e-5)


@both_layouts
@pytest.mark.parametrize("seed", range(25))
def test_any_history_gives_the_windows_of_a_plain_list(seed, next_of, monkeypatch):
    monkeypatch.setattr(ring, "BLOCK_BYTES", 16)
    rng = np.random.default_rng(seed)
    n_envs, length, n = (int(rng.integers(1, top)) for top in (4, 12, 7))
    buffer = NStepBuffer(length * n_envs, FIELDS, n, 0.5, n_envs=n_envs, next_of=next_of)
    history, obs = [], rng.random(n_envs)
    for _ in range(20):
        block = []
        for _ in range(rng.choice([1, 1, 3, 30])):
            done, truncated = rng.random((2, n_envs)) < 0.15
            step = {"obs": obs, "rew": rng.random(n_envs), "next_obs": rng.random(n_envs)}
            block.append(step | {"done": done, "truncated": truncated})
            obs = np.where(done | truncated, rng.random(n_envs), step["next_obs"])
        if len(block) == 1:
            buffer.add(**block[0])
        else:
            buffer.extend(**{name: [step[name] for step in block] for name in block[0]})
        history += block
        if rng.random() < 0.2:  # which cuts the running episodes
            buffer.save(file := io.BytesIO())
            buffer.load(io.BytesIO(file.getvalue()))
            history[-1]["truncated"] = np.ones(n_envs, bool)
        expected = []
        for t in range(max(0, len(history) - length), len(history)):
            for env in range(n_envs):
                total = 0
                for k, step in enumerate(history[t : t + n]):
                    total += 0.5**k * step["rew"][env]
                    if step["done"][env] or step["truncated"][env]:
                        break
                ending = step["next_obs"][env], step["done"][env], 0.5 ** (k + 1)
                expected.append((history[t]["obs"][env], total, *ending, t * n_envs + env))
        found = columns(buffer, "obs", "rew", "next_obs", "done", "discounts", "indexes")
        np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-5)


def test_a_shared_next_field_that_does_not_follow_on_cuts_the_episode():
    buffer = filled([1, 2], next_of="obs")
    buffer.add(obs=50, rew=100, next_obs=np.nan, done=False)
    buffer.add(obs=np.nan, rew=100, next_obs=52, done=False)
    assert columns(buffer, "rew", "next_obs") == [[2, 2, 150, 100], [2, 2, 52, 52]]


def shares(buffer, draws=10_000):
    return np.bincount(buffer.sample(draws)["indexes"], minlength=len(buffer)) / draws


def test_priorities_and_weights_are_cpprbs():
    priorities = np.array([0.5, 1.0, 3.0, 0.0, 8.0])
    ours = filled([0] * 5, methods=[Prioritized(alpha=0.7, epsilon=0.1)], seed=0)
    theirs = cpprb.PrioritizedReplayBuffer(5, {"obs": {}}, alpha=0.7, eps=0.1)
    theirs.add(obs=np.arange(5), priorities=priorities)
    ours.update_priorities(np.arange(5), -priorities)
    odds = (priorities + 0.1) ** 0.7
    np.testing.assert_allclose(shares(ours), odds / odds.sum(), atol=1e-3)
    found, expected = (
        dict(zip(batch["indexes"].tolist(), batch["weights"].tolist(), strict=True))
        for batch in (buffer.sample(1000, beta=0.8) for buffer in (ours, theirs))
    )
    assert found == pytest.approx(expected, rel=1e-4)


def test_ranks_follow_the_errors_and_a_new_step_comes_first():
    buffer = filled([0] * 4, methods=[Prioritized("rank", alpha=1)], seed=0)
    buffer.update_priorities(np.arange(4), [0.3, 0.01, 0.9, 0.2])
    buffer.add(obs=4, rew=0, next_obs=5, done=False)
    odds = 1 / np.array([2, 4, 1, 3, 1])  # placed among the four that were ranked
    np.testing.assert_allclose(shares(buffer), odds / odds.sum(), atol=1e-3)
    odds = 1 / np.array([3, 5, 2, 4, 1])
    buffer.update_priorities([1], [0.02])  # a quarter has now changed, so all are ranked again
    np.testing.assert_allclose(shares(buffer), odds / odds.sum(), atol=1e-3)


def test_alpha_and_beta_move_with_the_progress():
    buffer = filled([0] * 2, methods=[Prioritized(alpha=1, final_alpha=0, beta=0)], seed=0)
    buffer.update_priorities([0, 1], [1, 9])
    assert buffer.sample(100)["weights"].min() == 1
    assert buffer.sample(100, progress=0.5)["weights"].min() == pytest.approx(1 / 3)
    buffer.update_priorities([1], [9])
    np.testing.assert_allclose(shares(buffer), [0.25, 0.75], atol=1e-3)


def test_the_error_of_an_overwritten_step_is_not_given_to_its_successor():
    buffer = filled([0] * 2, size=2, methods=[Prioritized(alpha=1)], seed=0)
    indexes = buffer.sample(2)["indexes"]
    buffer.add(obs=2, rew=0, next_obs=3, done=False, priorities=0.75)
    buffer.update_priorities(indexes, [100, 0.25])
    np.testing.assert_allclose(shares(buffer), [0, 0.25, 0.75], atol=1e-3)


def test_an_index_from_before_a_clear_is_passed_over():
    buffer = filled([0] * 2, methods=[Prioritized(alpha=1)], seed=0)
    old = buffer.sample(2)["indexes"]
    buffer.clear()
    buffer.extend(obs=[0, 1], rew=[0, 0], next_obs=[1, 2], done=[0, 0], priorities=[1, 3])
    buffer.update_priorities(old, [100, 100])
    np.testing.assert_allclose(shares(buffer), [0, 0, 0.25, 0.75], atol=1e-3)


def test_observations_that_never_follow_on_are_warned_of():
    buffer, zeros = filled([], next_of="obs"), np.zeros(100)
    with pytest.warns(UserWarning, match="leave out next_of"):
        buffer.extend(obs=zeros, next_obs=zeros + 1e-6, rew=zeros, done=zeros)


@pytest.mark.parametrize("kind", ["proportional", "rank"])
def test_a_loaded_buffer_goes_on_as_the_saved_one(kind, tmp_path):
    def build():
        methods = [Prioritized(kind), RewardBackprop()]
        return filled([0, 0, 0, 1] * 30, size=50, methods=methods, next_of="obs", seed=3)

    def batches(buffer):
        for _ in range(20):
            batch = buffer.sample(4)
            buffer.update_priorities(batch["indexes"], batch["obs"])
            yield batch

    first, second = build(), build()
    list(batches(first))
    first.save(tmp_path / "steps")
    second.clear()
    assert len(second) == 0
    second.load(tmp_path / "steps")
    np.testing.assert_equal(list(batches(second)), list(batches(first)))


def test_a_file_that_does_not_fit_is_named_and_costs_nothing(tmp_path):
    buffer, path = filled([1, 2]), tmp_path / "steps.npz"
    NStepBuffer(9, FIELDS | {"obs": {"shape": 2}}).save(path)
    with pytest.raises(ValueError, match=r"steps.npz: it holds .*float32\[2\]"):
        buffer.load(path)
    NStepBuffer(9, FIELDS, n_envs=3).save(path)
    with pytest.raises(ValueError, match="from 3 environments"):
        buffer.load(path)
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(ValueError, match="cut off"):
        buffer.load(path)
    np.savez(path, replay_format=9)
    with pytest.raises(ValueError, match="format 9"):
        buffer.load(path)
    assert columns(buffer, "rew") == [[2, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": [1, 2, 3]}, r"obs must be float32 of shape \(2, 3\)"),
        ({"obs": np.ones((3, 2))}, r"obs must have the shape \(2, 3\), got \(3, 2\)"),
        ({"rew": "much"}, "rew must be float32"),
        ({"rews": 1}, "Did you mean rew"),
        ({"priorities": [1, 1]}, "no use for priorities"),
    ],
)
def test_a_bad_step_is_refused_whole(change, message):
    buffer = NStepBuffer(2, {"obs": {"shape": 3}, "rew": {}}, done=None, next_fields=(), n_envs=2)
    buffer.add(obs=np.ones((2, 3)), rew=[1, 2])
    with pytest.raises(ValueError, match=message):
        buffer.add(**{"obs": np.zeros((2, 3)), "rew": [0, 0]} | change)
    assert columns(buffer, "obs", "rew") == [[1] * 6, [1, 2]]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: NStepBuffer(9, FIELDS, rewards="reward"), "Did you mean rew"),
        (lambda: NStepBuffer(9, {"s2": {}, "rew": {}, "done": {}}), "Name them in next_fields"),
        (lambda: filled([]).add(**dict.fromkeys(FIELDS, (0, 0))), "extend takes several"),
        (lambda: NStepBuffer(9, FIELDS, n=0), "n must be from 1"),
        (lambda: NStepBuffer(10**10, FIELDS), "size must be from 1"),
        (lambda: NStepBuffer(9, FIELDS | {"rew": {"dtype": int}}), "since they are summed"),
        (lambda: NStepBuffer(9, FIELDS | {"weights": {}}), "buffer's own"),
        (lambda: filled([]).sample(1), "no step to sample"),
        (lambda: filled([]).add(obs=1), "needs done, next_obs, rew too"),
        (lambda: filled([1], methods=[Prioritized()]).update_priorities([1], [1]), "a sample's"),
        (lambda: filled([1], methods=[Prioritized()]).update_priorities([0], [np.nan]), "NaN"),
        (lambda: Prioritized("ranked"), "Did you mean rank"),
    ],
)
def test_mistakes_are_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_it_imports_no_learning_library():
    code = "from delayed_wrappers import NStepBuffer, Prioritized, RewardBackprop; import sys;"
    assert run_python(code + "print({'torch', 'stable_baselines3'} & {*sys.modules})") == "set()\n"
