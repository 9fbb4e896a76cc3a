"""Off-policy runs through the command line: stacks, resuming, Atari and others' tasks."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from minigrid.wrappers import OneHotPartialObsWrapper

from delayed_baselines import elsewhere, folders, training
from delayed_baselines.checkpoints import Checkpoint
from delayed_baselines.presets import configure
from delayed_baselines.sweeps.plan import plan
from delayed_baselines.sweeps.spec import read_sweep
from delayed_wrappers import load
from delayed_wrappers.sb3.probe import q_values
from lab import cli, read_csv, read_json
from toys import Scripted, collector, stored

STORED = Path(__file__).parents[1] / "stored"
LEVERS = "toys:Levers --algo dqn --steps 300 --no-progress"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_stack_by_name_trains_evaluates_explains_and_reports(capsys):
    options = "--method-kwargs n-step.n=5 per.kind=rank trt.alpha=0.5 trt.max_staleness=50"
    assert cli(f"train {LEVERS} --method trt+n-step+per {options} --out a/stack") == 0
    trt, window, per = load("a/stack/model.zip").methods
    assert (trt.alpha, window.n, per.kind) == (0.5, 5, "rank")
    assert cli(f"train {LEVERS} --method reward-backprop --method-kwargs beta=9 --out a/one") == 0
    assert cli("eval a/stack --episodes 2") == cli("explain a/stack") == cli("report a") == 0
    assert "Max Q" in capsys.readouterr().out and Path("a/report/mean_q.png").is_file()
    final = read_json(Path("a/one/result.json"))["final"]
    row = read_csv(Path("a/report/summary.csv"))[0]
    assert all(float(row[name]) == final[name] for name in ("mean_q", "max_q", "seconds"))
    assert cli("explain a/one") == 2 and "no credit to show" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("n-step+trt", "must be innermost"),
        ("trt+nstep", "Did you mean n-step"),
        ("trt+per --method-kwargs alpha=1", "write METHOD.alpha"),
        ("n-step,per", "as in trt+n-step"),
        ("n-step --method per", "as in trt+n-step"),
        ("trt+per --method-kwargs pre.alpha=1", "Unknown method of trt+per 'pre'"),
        ("per --method-kwargs per.beta=1 per=2", "given twice"),
        ("per --method-kwargs beta=2", "beta must be from 0 to 1"),
    ],
)
def test_a_mistaken_stack_gets_one_line_and_no_folder(words, message, capsys):
    assert cli(f"train {LEVERS} --method {words}") == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_a_checkpoint_holds_the_steps_and_their_priorities(tmp_path):
    options = {"buffer_size": 100, "learning_starts": 20}
    stack = "trt+n-step+per+reward-backprop"
    config = configure("toys:Levers", "dqn", stack, steps=400, n_envs=2, algo_kwargs=options)
    first, second = training.Trainer(config), training.Trainer(config)
    first.agent.learn(152)
    first.save(tmp_path, "unfinished", with_checkpoint=True)
    with Checkpoint.opened(tmp_path / "checkpoint.npz") as checkpoint:
        second.restore(checkpoint)
    old, new = first.agent.replay_buffer, second.agent.replay_buffer
    assert np.array_equal(new.credit, old.credit) and np.array_equal(new.priorities, old.priorities)
    for name in ("observations", "next_observations", "dones", "discounts"):
        assert stored(second.agent, name) == stored(first.agent, name)


@pytest.mark.parametrize("name", ["dqn", "trt"])
def test_a_checkpoint_of_release_0_2_goes_on(name):
    shutil.copytree(STORED / "352af7d" / name, "old")
    config, before = folders.read_config(Path("old")), read_csv(Path("old/metrics.csv"))
    _, result = training.train(config, Path("old"), resume=True)
    assert (result["status"], result["final"]["frames"]) == ("finished", config.steps)
    assert result["resumed_at"] == [int(before[-1]["frames"])] and cli("report old") == 0
    assert before[0].items() <= read_csv(Path("old/metrics.csv"))[0].items()


def test_a_sweep_of_release_0_2_is_found_finished(capsys):
    shutil.copytree(STORED / "352af7d", "old")
    assert cli("sweep old/s.toml --out old/sweep --workers 1") == 0
    assert "0 trained, 1 already finished" in capsys.readouterr().out


def test_a_stack_and_a_replay_of_release_0_3_open_whole():
    agent = load(STORED / "0.3.0/agent.zip", env=Scripted([0, 0, 0, 8]))
    agent.load_replay_buffer(STORED / "0.3.0/replay.npz")
    assert repr(agent) == "<DQN with ForecastTRT + NStep + Prioritized + RewardBackprop>"
    assert stored(agent, "rewards") == [0, 0, 4, 8] * 2 + [0, 0]
    assert stored(agent, "next_observations") == [2, 3, 4, 4] * 2 + [2, 2]
    printed = [
        8.63,
        3.249,
        0.888,
        0.548,
        1.0,
        1.029,
        9.013,
        3.698,
        0.888,
        0.592,
    ]  # by its own release
    assert agent.replay_buffer.priorities.ravel() == pytest.approx(printed, abs=1e-3)


def test_q_values_are_the_best_actions_over_the_stored_states():
    agent = collector(Scripted([0] * 9), policy_kwargs={"net_arch": []}).learn(2)
    layer = agent.q_net.q_net[0]
    layer.weight.data[:], layer.bias.data[:] = torch.tensor([[4.0], [-1.0]]), torch.tensor([0, 2])
    agent.learn(126, reset_num_timesteps=False)
    states = agent.replay_buffer.observations[:128]
    assert q_values(agent) == {"mean_q": np.maximum(4 * states, 2 - states).mean(), "max_q": 32}


def test_the_atari_sweep_has_the_papers_options():
    found = {}
    for (candidate,) in plan(read_sweep("replay-atari")):
        config = configure(**candidate.choices)
        found[config.env[5:-3], config.method] = config.method_kwargs
    assert found["Pong", "reward-backprop"] == {"beta": 100, "decay": 0.1}
    for game in ("Breakout", "IceHockey"):
        assert found[game, "reward-backprop"] == {"beta": 10, "decay": 0.3}
    schedule = ("kind", "alpha", "final_alpha", "beta", "final_beta")
    assert [found["Pong", "per"][name] for name in schedule] == ["rank", 0.5, 0, 0, 0]
    assert [found["Breakout", "per"][name] for name in schedule] == ["rank", 0.7, 0.7, 0.5, 1]
    stack = configure("AtariPong-v0", "dqn", "n-step+reward-backprop")
    assert stack.method_kwargs == {"reward_backprop": {"beta": 100, "decay": 0.1}}
    one, other = (configure("AtariPong-v0", "dqn", m) for m in ("per+n-step", "n-step+per"))
    assert one.algo_kwargs == other.algo_kwargs != stack.algo_kwargs
    assert configure("AtariPong-v0", "dqn", "per", preset=False).algo_kwargs == {}


@pytest.mark.parametrize(
    ("game", "method"), [("Breakout", "none"), ("Breakout", "per"), ("Bowling", "trt")]
)
def test_an_atari_preset_trains(game, method):
    small = "--steps 240 --algo-kwargs buffer_size=300 learning_starts=230"
    assert cli(f"train Atari{game}-v0 --algo dqn --method {method} {small} --out a") == 0
    assert read_json(Path("a/result.json"))["final"]["max_q"] != 0


def test_atari_reports_the_score_that_it_clips():
    totals = []
    for clip_reward in (True, False):
        env = gym.make("delayed_envs:AtariBowling-v0", clip_reward=clip_reward)
        assert env.reset(seed=0)[0].shape == (4, 84, 84)
        steps = [env.step(action) for action in np.random.default_rng(0).integers(6, size=1500)]
        totals.append((sum(step[1] for step in steps), steps[-1][4]["score"]))
    assert 0 < totals[0][0] < totals[0][1] == totals[1][0] == totals[1][1]


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert cli("train AtariPong-v0 --algo dqn") == 2
    assert 'pip install ".[atari]"' in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_others_tasks_are_seeded_and_minigrids_view_is_its_own_one_hot():
    ours, theirs = (
        elsewhere.minigrid(),
        OneHotPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0")),
    )
    assert np.array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0]["image"].ravel())
    check_env(elsewhere.Bsuite(rows=4), skip_render_check=True)
    check_env(elsewhere.Bsuite("deep_sea.DeepSea", size=9, seed=1), skip_render_check=True)
