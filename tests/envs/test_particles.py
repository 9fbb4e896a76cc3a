"""Spread and tag, stepped beside mpe2 from the same state."""

import json

import gymnasium as gym
import numpy as np
import pytest
from mpe2 import simple_spread_v4, simple_tag_v4

from delayed_baselines.prey_training import hunt
from delayed_envs import parallel_env
from delayed_envs.particles.task import EpisodicSpread, EpisodicTag
from lab import cli


def beside_mpe2(ours, theirs, seed, crowding):
    """Yields both sides' rewards at every step of an episode, after checking the observations."""
    ours.reset(seed=seed)
    theirs.reset(seed=seed)
    task, world, rng = ours.joint.task, theirs.unwrapped.world, np.random.default_rng(seed)
    for body, entity in zip(task.motion[0], world.entities, strict=True):
        entity.state.p_pos *= crowding
        body[:2] = entity.state.p_pos
    is_continuous = isinstance(task.agent_action_space, gym.spaces.Box)
    while ours.agents:
        size = len(ours.agents)
        chosen = rng.random((size, 5), np.float32) if is_continuous else rng.integers(5, size=size)
        seen, paid, *_ = ours.step(dict(zip(ours.agents, chosen, strict=True)))
        prey = task.prey_actions[0].astype(int)
        chosen = [*chosen, *(np.eye(5, dtype=np.float32)[prey] if is_continuous else prey)]
        expected, rewards, *_ = theirs.step(dict(zip(theirs.agents, chosen, strict=True)))
        for agent, row in seen.items():
            np.testing.assert_allclose(row, expected[agent], atol=1e-5)
        yield paid, rewards, world
    assert not theirs.agents


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("n_agents", [1, 2, 3, 6, 15])
def test_spread_is_mpe2s(n_agents, continuous):
    options, collisions = {"continuous_actions": continuous, "local_ratio": 0.3}, 0
    ours = parallel_env("EpisodicSpread-v0", n_agents=n_agents, dense=True, **options)
    theirs = simple_spread_v4.parallel_env(N=n_agents, **options)
    for seed, crowding in enumerate([1, 0.2]):
        for paid, rewards, _ in beside_mpe2(ours, theirs, seed, crowding):
            assert paid == pytest.approx(dict.fromkeys(rewards, np.mean([*rewards.values()])))
        np.testing.assert_allclose(ours.state(), theirs.state(), atol=1e-5)
        collisions += ours.joint.task.summary()["collisions"].item()
    assert collisions or n_agents == 1
    assert ours.observation_space("agent_0") == theirs.observation_space("agent_0")
    assert ours.action_space("agent_0") == theirs.action_space("agent_0")


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("n_agents", "n_prey", "n_obstacles"), [(3, 1, 2), (6, 2, 3), (15, 5, 5)])
def test_tag_is_mpe2s_with_the_papers_reward(n_agents, n_prey, n_obstacles, continuous):
    ours = parallel_env(
        "EpisodicTag-v0", n_agents=n_agents, dense=True, continuous_actions=continuous
    )
    theirs = simple_tag_v4.parallel_env(
        num_good=n_prey,
        num_adversaries=n_agents,
        num_obstacles=n_obstacles,
        continuous_actions=continuous,
    )
    catches = 0
    for seed, crowding in enumerate([1, 0.3, 0.05]):
        prey_return = 0
        for paid, rewards, world in beside_mpe2(ours, theirs, seed, crowding):
            at = np.array([agent.state.p_pos for agent in world.agents])
            gaps = np.linalg.norm(at[:n_agents, None] - at[n_agents:], axis=2)
            expected = rewards["adversary_0"] - 0.1 * gaps.min(1).sum()
            assert paid["adversary_0"] == pytest.approx(expected, abs=1e-4)
            prey_return += np.mean([rewards[f"agent_{prey}"] for prey in range(n_prey)])
        summary = ours.joint.task.summary()
        assert summary["prey_return"].item() == pytest.approx(prey_return, abs=1e-3)
        catches += summary["catches"].item()
    assert catches


@pytest.mark.parametrize("env_id", ["EpisodicSpread-v0", "EpisodicTag-v0"])
def test_the_last_step_pays_the_dense_sum_and_the_clock_is_one_more_column(env_id):
    late, dense = gym.make_vec(env_id, 8), gym.make_vec(env_id, 8, dense=True, clock=True)
    late.reset(seed=0)
    assert (dense.reset(seed=0)[0][..., -1] == -1).all()
    total = 0
    for time, actions in enumerate(np.random.default_rng(0).integers(5, size=(25, 8, 3)), 1):
        (seen, paid, ended, *_), (timed, earned, *_) = late.step(actions), dense.step(actions)
        total += earned
        assert np.array_equal(seen, timed[..., :-1]) and (ended == (time == 25)).all()
        np.testing.assert_allclose(paid, total * (time == 25))
    assert (timed[..., -1] == 1).all()


def test_starts_fill_mpe2s_squares():
    task = EpisodicTag(2000)
    task.streams[:] = np.arange(2000) << 20
    task.reset(np.ones(2000, bool))
    reach = np.array([1, 1, 1, 1, 0.9, 0.9])[:, None]
    for extreme in (task.motion.max(0), -task.motion.min(0)):
        np.testing.assert_allclose(extreme, reach * [1, 1, 0, 0], atol=0.01)


@pytest.mark.parametrize("maker", [EpisodicSpread, EpisodicTag])
def test_coincident_bodies_part_with_no_nan(maker):
    task = maker(1)
    task.reset(np.ones(1, bool))
    task.motion[:] = 0
    while not task.step(np.zeros((1, 3), int)):
        assert np.isfinite(task.observe()).all()
    assert np.isfinite(task.rewards).all() and np.ptp(task.motion[0, :3, 0]) > 0


def test_strengths_are_clipped_and_a_nan_changes_nothing():
    wild, tame = (gym.make("EpisodicSpread-v0", continuous_actions=True).unwrapped for _ in "ab")
    wild.reset(seed=0), tame.reset(seed=0)
    actions = np.random.default_rng(0).normal(0, 3, (3, 5))
    with pytest.raises(ValueError, match="NaN"):
        wild.step(actions * np.nan)
    assert np.array_equal(wild.step(actions)[0], tame.step(actions.clip(0, 1))[0])


@pytest.mark.parametrize(("n_agents", "share"), [(1, 0.2), (3, 0.3), (6, 0.45), (15, 0.65)])
def test_the_shipped_prey_is_caught_far_less_than_a_random_one(n_agents, share):
    trained, random = (
        hunt(EpisodicTag(300, n_agents, prey=prey), 0, seed=1) for prey in ("trained", "random")
    )
    assert trained["catches"] < share * random["catches"]
    assert trained["prey_return"] > 0.7 * random["prey_return"]  # both negative: it stays near


def test_the_command_trains_a_prey_that_the_task_then_uses(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("delayed_baselines.prey_training.TEST_EPISODES", 100)
    path = tmp_path / "mine.json"
    assert cli(f"train-prey {path} --generations 8") == 0
    short, random = (hunt(EpisodicTag(300, prey=p), 0, seed=1) for p in (path, "random"))
    assert short["catches"] < 0.9 * random["catches"]
    assert cli(f"train-prey {path}") == 2 and "exists already" in capsys.readouterr().err
    path.write_text(json.dumps({"format": 1, "weights": [[1.0]]}))
    with pytest.raises(ValueError, match="20 rows"):
        EpisodicTag(1, prey=path)
    with pytest.raises(ValueError, match="trained, random, or a file"):
        EpisodicTag(1, prey="randm")


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="n_agents must be from 1 to 1,000"):
        EpisodicSpread(1, n_agents=10**9)
    with pytest.raises(ValueError, match="GiB"):
        EpisodicSpread(10_000, n_agents=1000)
