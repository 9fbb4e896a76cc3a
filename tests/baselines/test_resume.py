import errno
import io
import os
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from delayed_baselines import folders, training
from delayed_baselines.checkpoints import Checkpoint
from delayed_baselines.presets import configure
from delayed_plugins import LEARNERS
from delayed_wrappers import load
from lab import cli, curve_of, read_csv, read_json, start, wait_until

STORED = Path(__file__).parents[1] / "stored"
SHORT = {"steps": 4000, "n_envs": 4, "env_kwargs": {"delay": 0, "gift_reward": (0, 10)}}
QUICK = "KeyGifts-v0 --steps 2000 --n-envs 4 --env-kwargs delay=0 --no-progress"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stopped(config, folder, at):
    _, result = training.train(config, folder, resume=True, should_stop=lambda frames: frames >= at)
    assert result["status"] == "interrupted" and at <= result["final"]["frames"] < config.steps
    return result["final"]["frames"]


def weights(folder, algo="ppo"):
    policy = LEARNERS.load(algo).load(folder / "model.zip").policy
    return torch.nn.utils.parameters_to_vector(policy.parameters())


@pytest.mark.parametrize(
    ("algo", "method", "options"),
    [
        ("ppo", "none", {}),
        ("ppo", "trt", {}),
        ("ppo", "trt-published", {}),
        ("a2c", "trt", {"n_steps": 30}),  # rollouts and episodes end together every 300 steps
        ("recurrent-a2c", "trt-published", {"n_steps": 100}),
    ],
)
def test_a_resumed_run_is_the_run_that_never_stopped(algo, method, options, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "PATIENCE_SECONDS", 600)
    config = configure("KeyGiftsSealed-v0", algo, method, algo_kwargs=options, **SHORT)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    training.train(config, whole)
    stops = [stopped(config, parts, at) for at in (700, 2100)]
    _, result = training.train(config, parts, resume=True)
    assert result["resumed_at"] == stops and not (parts / "checkpoint.npz").exists()
    assert curve_of(parts) == curve_of(whole)
    assert torch.equal(weights(parts, algo), weights(whole, algo))
    if method != "none":
        expected, found = (load(f / "model.zip").method.state() for f in (whole, parts))
        assert expected and all(np.array_equal(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize("algo", LEARNERS.names())
def test_every_learner_goes_on_with_its_counts(algo, tmp_path):
    task = "Pendulum-v1" if algo in ("sac", "td3", "ddpg", "tqc", "crossq") else "CartPole-v1"
    task = "toys:Levers" if algo == "maskable-ppo" else task
    accepted = LEARNERS.load(algo).__init__.__code__.co_varnames
    small = {"n_steps": 64, "learning_starts": 290, "batch_size": 16, "n_epochs": 1, "n_delta": 1}
    if algo in ("qmix", "coma", "sqddpg"):  # which count episodes, of 4 steps
        task, small = "team_toys:solo", {"learning_starts": 64}
    choices = {}
    if algo.startswith(("rainbow", "supervised")):
        task, small = "Dialogue-v0", {"width": 8, "batch_size": 16}
        choices = {"n_envs": 4, "env_kwargs": {"min_count": 3}}
    options = {name: value for name, value in small.items() if name in accepted}
    config = configure(task, algo, "none", steps=300, algo_kwargs=options, **choices)
    at = stopped(config, tmp_path / "a", 100)
    _, result = training.train(config, tmp_path / "a", resume=True)
    agent = LEARNERS.load(algo).load(tmp_path / "a/model.zip")
    assert result["status"] == "finished" and result["resumed_at"] == [at]
    assert agent.num_timesteps == result["final"]["frames"] >= 300
    assert algo == "ars" or agent.num_timesteps < 300 + 64


def test_a_replay_buffer_comes_back_with_its_last_episodes_cut_off(tmp_path):
    config = configure(
        "KeyGiftsSealed-v0",
        "dqn",
        "none",
        steps=900,
        n_envs=2,
        env_kwargs={"obs_mode": "grid"},
        algo_kwargs={"buffer_size": 100, "learning_starts": 900},
    )
    first, second = training.Trainer(config), training.Trainer(config)
    first.agent.learn(120)
    first.save(tmp_path, "unfinished", with_checkpoint=True)
    with Checkpoint.opened(tmp_path / "checkpoint.npz") as checkpoint:
        second.restore(checkpoint)
    old, new = first.agent.replay_buffer, second.agent.replay_buffer
    assert (new.pos, new.full) == (10, True) and np.array_equal(new.actions, old.actions)
    assert np.array_equal(new.next_observations["image"], old.next_observations["image"])
    assert np.flatnonzero(new.dones.any(1)) == np.flatnonzero(new.timeouts.all(1)) == [9]


def test_another_environment_resumes_on_new_episodes(tmp_path):
    config = configure("CartPole-v1", "a2c", steps=600, normalize_reward=True)
    stopped(config, tmp_path / "a", 300)
    fresh, resumed = training.Trainer(config), training.Trainer(config)
    with Checkpoint.opened(tmp_path / "a/checkpoint.npz") as checkpoint:
        resumed.restore(checkpoint)
    assert resumed.agent.get_vec_normalize_env().ret_rms.count == pytest.approx(300, abs=0.01)
    assert not np.array_equal(fresh.agent.env.reset(), resumed.agent.env.reset())


def test_resume_starts_skips_and_refuses_changes(tmp_path, capsys):
    assert cli(f"train {QUICK} --out a --resume") == 0
    before = {path.name: path.read_bytes() for path in Path("a").iterdir()}
    assert cli(f"train {QUICK} --out a --resume --device auto") == 0
    assert cli(f"train {QUICK} --out a --resume --algo-kwargs gamma=0.5") == 2
    assert "algo_kwargs.gamma was 0.99 and is now 0.5" in capsys.readouterr().err
    with folders.locked(Path("a")):
        assert cli(f"train {QUICK} --out a --resume") == 2
    assert "in use by another process" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in Path("a").iterdir()} == before


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch, capsys):
    sync, line = os.fsync, f"train {QUICK} --out a --resume --checkpoint-seconds 0"

    def sync_until_full(descriptor):
        if folders.read_result(Path("a"))["final"]["frames"] >= 800:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", sync_until_full)
    assert cli(line) == 2 and "Free some space" in capsys.readouterr().err
    monkeypatch.setattr(os, "fsync", sync)
    assert cli(line) == 0 and read_json(tmp_path / "a/result.json")["resumed_at"] == [800]


def test_a_damaged_checkpoint_is_named(tmp_path):
    config = configure("KeyGifts-v0", **SHORT)
    stopped(config, tmp_path / "a", 400)
    os.truncate(tmp_path / "a/checkpoint.npz", 1000)
    with pytest.raises(ValueError, match=r"checkpoint\.npz is damaged"):
        training.train(config, tmp_path / "a", resume=True)


@pytest.mark.parametrize("is_piped", [False, True])
def test_ctrl_c_saves_a_checkpoint_at_once(is_piped, tmp_path):
    process = start("train KeyGifts-v0 --steps 1e9 --out a --checkpoint-seconds 1000")
    wait_until((tmp_path / "a/versions.json").exists, process)
    if is_piped:  # into a `tee`, which Ctrl-C ends too
        process.stdout.close()
    process.send_signal(signal.SIGINT)
    process.wait()
    assert is_piped or ("--out a --resume" in process.stdout.read() and process.returncode == 130)
    frames = read_json(tmp_path / "a/result.json")["final"]["frames"]
    with Checkpoint.opened(tmp_path / "a/checkpoint.npz") as checkpoint:
        assert PPO.load(io.BytesIO(checkpoint.model)).num_timesteps == frames


def test_tensorboard_sees_each_point_once_across_a_resume(tmp_path):
    config = configure("KeyGifts-v0", **SHORT)
    stopped(config, tmp_path / "a", 1200)
    training.train(config, tmp_path / "a", resume=True)
    events = EventAccumulator("a").Reload()
    expected = [
        (int(row["frames"]), float(row["return"])) for row in read_csv(Path("a/metrics.csv"))
    ]
    assert np.allclose([(e.step, e.value) for e in events.Scalars("episodes/return")], expected)
    assert [e.step for e in events.Scalars("rollout/ep_rew_mean")] == list(range(400, 4001, 400))


def test_tensorboard_log_is_honoured(tmp_path):
    assert cli(f"train {QUICK} --algo-kwargs tensorboard_log=board --out a") == 0
    assert EventAccumulator("board/ppo_1").Reload().Scalars("rollout/ep_rew_mean")


@pytest.mark.parametrize("method", ["trt", "trt-published"])
def test_a_run_of_the_first_release_opens_whole(method, tmp_path, capsys):
    shutil.copytree(STORED / "f988568" / method, "old")
    assert cli("eval old --episodes 5") == cli("explain old") == cli("report old") == 0
    assert "25.80" in capsys.readouterr().out  # the return that its own release printed
    assert float(read_csv(Path("old/report/runs.csv"))[0]["score"]) == pytest.approx(16.8667, 1e-4)
    with np.load(io.BytesIO(zipfile.ZipFile("old/model.zip").read("delayed/state.npz"))) as stored:
        state = load("old/model.zip").method.state()
        assert state and all(np.array_equal(stored[f"layer0/{k}"], v) for k, v in state.items())
        assert len(stored) == len(state)
    config, before = folders.read_config(Path("old")), Path("old/model.zip").read_bytes()
    for options in (config.method_kwargs, load("old/model.zip").method.options):
        is_forecast_only = {"tally": False, "denoise": False}.items() <= options.items()
        assert is_forecast_only == (method == "trt")
    folders.write_json(
        Path("old/result.json"), folders.read_result(Path("old")) | {"status": "interrupted"}
    )
    with pytest.raises(ValueError, match="would replace its agent"):
        training.train(config, Path("old"), resume=True)
    assert Path("old/model.zip").read_bytes() == before


def test_resume_leaves_another_programs_folder_alone(capsys):
    Path("config.json").write_text('{"mine": 1}')
    assert cli(f"train {QUICK} --out . --resume") == 2 and "config.json" in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ['{"mine": 1}']
