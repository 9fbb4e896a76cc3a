"""Teams through the commands."""

import imageio.v3 as imageio
import numpy as np
import pygame
import pytest
import torch

from delayed_baselines import training
from delayed_baselines.building import make_envs
from delayed_baselines.presets import configure
from delayed_baselines.runs import Run
from delayed_wrappers.sb3.independent.team import learners_of
from lab import cli, curve_of, read_csv, read_json

SMALL = "--n-envs 4 --steps 600 --no-progress"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(folder):
    run = Run.open(folder)
    learners = learners_of(run.load_agent(make_envs(run.config, 1)))
    return torch.cat([torch.nn.utils.parameters_to_vector(a.policy.parameters()) for a in learners])


@pytest.mark.parametrize("flags", ["--method stas", "--method trt --independent"])
def test_a_run_counts_the_teams_frames_and_shows_each_agents_credit(flags, tmp_path, capsys):
    assert cli(f"train EpisodicTag-v0 {flags} {SMALL} --out run") == 0
    final = read_json(tmp_path / "run/result.json")["final"]
    assert (final["frames"], final["episodes"]) == (600, 24) and "catches" in final
    assert cli("eval run --episodes 5") == cli("explain run") == cli("play run --gif a.gif") == 0
    output, rows = capsys.readouterr().out, read_csv(tmp_path / "run/explain-0/credit.csv")
    for agent in ("adversary_0", "adversary_1", "adversary_2"):
        credit = [float(row[f"credit {agent}"]) for row in rows]
        assert len(credit) == 25 and np.std(credit) > 0
        assert f"Credit of {agent} in all: {sum(credit):.2f}" in output
        assert {row[f"action {agent}"] for row in rows} <= {"stay", "left", "right", "down", "up"}
    played = imageio.imread("a.gif")
    assert played.shape[2] > 800 and np.array_equal(
        played, imageio.imread("run/explain-0/credit.gif")
    )


def test_any_pettingzoo_environment_trains_and_is_scored_by_its_agents_mean(tmp_path, capsys):
    task = "mpe2:mpe/simple_speaker_listener-v4 --env-kwargs max_cycles=5 --delay-reward"
    options = "--method stas --independent --normalize-reward --algo-kwargs n_steps=32"
    assert cli(f"train {task} {options} {SMALL} --out run") == cli("explain run") == 0
    assert len(read_json(tmp_path / "run/reward_scale.json")["var"]) == 2
    assert "credit speaker_0" in read_csv(tmp_path / "run/explain-0/credit.csv")[0]
    assert cli("train team_toys:Relay --algo a2c --method none --steps 20 --out relay") == 0
    assert read_json(tmp_path / "relay/result.json")["final"]["return"] == 16
    capsys.readouterr()
    assert cli("eval relay --episodes 3") == 0 and "16.00" in capsys.readouterr().out


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("method", ["none", "stas"])
def test_a_resumed_team_is_the_one_that_never_stopped(method, independent, tmp_path):
    options = {"steps": 1000, "n_envs": 4, "independent": independent, "normalize_reward": True}
    config = configure("EpisodicSpread-v0", "ppo", method, **options)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    training.train(config, whole)
    training.train(config, parts, should_stop=lambda frames: frames >= 600)
    assert training.train(config, parts, resume=True)[1]["resumed_at"] == [600]
    assert curve_of(whole) == curve_of(parts) and torch.equal(weights(whole), weights(parts))


def test_a_teams_payout_is_scaled_and_never_clipped():
    config = configure("EpisodicTag-v0", "ppo", "none", normalize_reward=True)
    normalizer = training.Trainer(config).agent.get_vec_normalize_env()
    assert normalizer.normalize_reward(np.array([500.0])) == pytest.approx(500)


@pytest.mark.filterwarnings("ignore:.*still warming up")
def test_each_learners_replay_is_resumed(tmp_path):
    options = {"buffer_size": 1000, "learning_starts": 50, "train_freq": 5}
    config = configure(
        "AliceBob-v0", "dqn", "stas", steps=400, independent=True, algo_kwargs=options
    )
    training.train(config, tmp_path, should_stop=lambda frames: frames >= 200)
    trainer = training.Trainer(config)
    training._go_to_checkpoint(trainer, tmp_path)
    for index, agent in enumerate(trainer.agent.agents):
        identities = agent.replay_buffer.observations[:200, 0, -4:-2]
        assert (identities == np.eye(2)[index]).all()
    assert training.train(config, tmp_path, resume=True)[1]["final"]["episodes"] == 10


def test_a_run_outlives_its_map_file(tmp_path):
    (tmp_path / "map.txt").write_text("P,Q,T\n")
    assert cli(f"train AliceBob-v0 --env-kwargs layout=map.txt {SMALL} --out run") == 0
    (tmp_path / "map.txt").unlink()
    config = Run.open(tmp_path / "run").config
    assert (config.method, config.env_kwargs) == ("stas", {"layout": "PQT\n"})
    assert cli("eval run --episodes 2") == 0


def test_the_keyboard_moves_each_agent_in_turn(capsys):
    names = [pygame.K_RIGHT, pygame.K_LEFT, pygame.K_UP, pygame.K_DOWN]
    moves = [[0, 2, 3, 3, 3, 3, 1, 0, 0, 0, 0, 0], [1, 1, 3, 3, 0, 0, 1, 3, 3, 0, 3, 3]]
    pygame.display.init()
    for move in np.transpose(moves).ravel():
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=names[move]))
    assert cli("play AliceBob-v0") == 0 and "return 199.8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("KeyGifts-v0 --independent", "is for teams"),
        ("AliceBob-v0 --delay-reward", "pays at the end"),
        ("mpe2:mpe2/simple_tag-v4", "Did you mean mpe/simple_tag-v4"),
        ("mpe2:simple_tag_v4", "Write mpe2.simple_tag_v4:parallel_env"),
        ("AliceBob-v0 --wrapper gymnasium.wrappers:TimeLimit max_episode_steps=9", "unpaid"),
        ("mpe2.simple_tag_v4:env", "take turns"),
    ],
)
def test_mistakes_are_named(line, message, capsys):
    assert cli(f"train {line}") == 2 and message in capsys.readouterr().err
