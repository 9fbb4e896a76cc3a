import imageio.v3 as imageio
import numpy as np
import pygame
import pytest

from delayed_baselines import metrics
from delayed_baselines.evaluation import episodes_of, play_episode
from delayed_baselines.film import MAX_FRAMES, Film
from delayed_baselines.runs import Run
from delayed_plugins import LEARNERS
from lab import cli, read_csv, read_json
from toys import run_python

QUICK = "--steps 800 --n-envs 2 --env-kwargs delay=0 --no-progress"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    line = (
        "train KeyGiftsSealed-v0 --steps 9600 --env-kwargs delay=20 --env-kwargs gift-reward=0,10"
    )
    assert cli(f"{line} --algo-kwargs n_epochs=1 --method-kwargs hidden=8 --out {folder}") == 0
    return folder


def test_a_run_folder_holds_everything(run):
    config, result = read_json(run / "config.json"), read_json(run / "result.json")
    assert config["env_kwargs"] == {"delay": 20, "gift_reward": [0, 10]}
    assert (config["algo_kwargs"]["n_epochs"], config["algo_kwargs"]["n_steps"]) == (1, 120)
    assert result["status"] == "finished" and result["final"]["frames"] == 9600
    assert result["final"]["episodes"] == 80 and result["solved_at"] is None
    assert float(read_csv(run / "metrics.csv")[-1]["return"]) == result["final"]["return"]
    assert float(read_csv(run / "progress.csv")[-2]["credit/loss"]) > 0
    assert {"torch", "delayed-envs", "python"} <= read_json(run / "versions.json").keys()
    assert imageio.imread(run / "curve.png").std() > 0


def test_a_run_is_never_overwritten(run, capsys, tmp_path):
    before = (run / "model.zip").read_bytes()
    assert cli(f"train KeyGifts-v0 {QUICK} --out {run}") == 2
    assert "never overwritten" in capsys.readouterr().err
    assert (run / "model.zip").read_bytes() == before
    assert cli(f"train KeyGifts-v0 {QUICK}") == cli(f"train KeyGifts-v0 {QUICK}") == 0
    first, second = (read_csv(path) for path in sorted(tmp_path.glob("runs/*/progress.csv")))
    assert first[-1]["train/loss"] == second[-1]["train/loss"]  # the same seed


def test_eval_is_seeded_and_counts_every_episode(run, capsys):
    outputs = []
    for options in ("", "", "--seed 1", "--env-kwargs delay=0"):
        assert cli(f"eval {run} --episodes 50 {options}") == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]
    assert "120.00" in outputs[0] and "100.00" in outputs[3] and "has_key" in outputs[0]


def test_play_records_and_watches(run, tmp_path, capsys, monkeypatch):
    assert cli(f"play {run} --gif out/episode.gif") == 0
    assert imageio.imread(tmp_path / "out/episode.gif").shape[:3] == (121, 400, 320)
    recorded = capsys.readouterr().out.splitlines()[0]
    monkeypatch.setattr("delayed_baselines.playing.WATCH_FPS", 0)
    assert cli(f"play {run}") == 0
    assert capsys.readouterr().out.strip() == recorded


def test_play_by_keyboard(capsys, monkeypatch):
    monkeypatch.setattr("delayed_baselines.playing.KEYBOARD_FPS", 0)
    up, right, wait = pygame.K_UP, pygame.K_RIGHT, pygame.K_RETURN
    presses = iter([pygame.K_x] + [wait] * 30 + [up] * 4 + [right] + [up] * 4 + [wait] * 61)

    def press(timeout):
        return pygame.event.Event(pygame.KEYDOWN, key=next(presses, pygame.K_ESCAPE))

    monkeypatch.setattr(pygame.event, "wait", press)
    assert cli("play KeyGifts-v0 --env-kwargs delay=0") == 0
    assert "phase3_reward 4.88" in capsys.readouterr().out
    assert cli("play KeyGifts-v0") == 0
    assert "Stopped" in capsys.readouterr().out


def test_explain_shows_credit_that_adds_up(run, tmp_path):
    assert cli(f"explain {run} --out why") == 0
    rows = read_csv(tmp_path / "why/credit.csv")
    credit, reward = (sum(float(row[key]) for row in rows) for key in ("credit", "reward"))
    assert len(rows) == 120 and credit == pytest.approx(
        reward - float(rows[0]["forecast"]), abs=1e-3
    )
    assert imageio.imread(tmp_path / "why/credit.gif").shape[:3] == (121, 400, 800)


def test_explain_adds_heat_maps_for_attention(run, tmp_path):
    assert cli(f"train KeyGifts-v0 {QUICK} --method trt-published --out a") == 0
    assert cli("explain a") == cli(f"explain {run} --out b") == 0
    assert "importance" in read_csv(tmp_path / "a/explain-0/credit.csv")[0]
    taller, shorter = (imageio.imread(tmp_path / f / "credit.png") for f in ("a/explain-0", "b"))
    assert len(taller) > len(shorter)


@pytest.mark.parametrize("algo", LEARNERS.names())
def test_every_learner_trains_and_evaluates(algo, tmp_path):
    continuous = algo in ("sac", "td3", "ddpg", "tqc", "crossq")
    task = "Pendulum-v1" if continuous else "KeyGifts-v0 --n-envs 1"
    task = "team_toys:Crew" if algo in ("qmix", "coma", "sqddpg") else task
    if algo.startswith(("rainbow", "supervised")):
        task = "Dialogue-v0 --n-envs 4 --env-kwargs min_count=3 --algo-kwargs width=8"
    assert cli(f"train {task} --algo {algo} --method none --steps 110 --no-progress --out a") == 0
    assert read_json(tmp_path / "a/result.json")["final"]["frames"] >= 110
    assert cli("eval a --episodes 2") == 0


@pytest.mark.parametrize(
    "task",
    [
        "CartPole-v1 --delay-reward --normalize-reward",
        "FrozenLake-v1",
        "Blackjack-v1",
        "KeyGifts-v0 --wrapper lab.Trouble --env-kwargs obs_mode=grid delay=0",
        "KeyGiftsSealed-v0 --env-kwargs obs_mode=grid delay=0",
    ],
)
def test_other_tasks_from_training_to_explanation(task, tmp_path):
    assert cli(f"train {task} --algo a2c --steps 400 --n-envs 2 --out a") == cli("explain a") == 0
    assert (tmp_path / "a/explain-0/credit.gif").stat().st_size > 0


def test_a_normalised_run_is_explained_in_true_units(tmp_path, capsys):
    options = "--method-kwargs model=regression transport=values --algo-kwargs verbose=1"
    assert (
        cli(f"train Pendulum-v1 --algo a2c --steps 400 --normalize-reward {options} --out a") == 0
    )
    assert "reward_moved" in capsys.readouterr().out
    agent, taken, result = play_episode(Run.open(tmp_path / "a"), False, None)
    episode = episodes_of(taken, [0])
    assert episode.returns[0] == pytest.approx(result["return"], rel=1e-4)
    raw = agent.policy.predict_values(agent.policy.obs_to_tensor(episode.observations[0])[0]).item()
    scale = read_json(tmp_path / "a/reward_scale.json")["var"] ** 0.5
    assert scale > 10
    assert agent.method.setting.policy.values(episode)[0] == pytest.approx(raw * scale, rel=1e-3)


def test_solved_needs_a_full_window(tmp_path):
    cli("train KeyGifts-v0 --n-envs 10 --env-kwargs delay=0 --solved -1 --until-solved --out a")
    result = read_json(tmp_path / "a/result.json")
    assert result["solved_at"]["frames"] == result["final"]["frames"] == 10_000


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (ValueError("broke"), 2)])
def test_a_stopped_run_keeps_its_agent(error, status, tmp_path, monkeypatch):
    def stop(self, results):
        raise error

    monkeypatch.setattr(metrics.LearningCurve, "_add", stop)
    assert cli(f"train KeyGifts-v0 {QUICK} --out a") == status
    assert read_json(tmp_path / "a/result.json")["status"] != "finished"
    assert cli("eval a --episodes 1") == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        ("train keygifts-v0", "Did you mean KeyGifts-v0"),
        ("train KeyGifts-v0 --algo PPO", "Did you mean ppo"),
        ("train KeyGifts-v0 --method tr", "Did you mean trt"),
        ("train KeyGifts-v0 --setps 5", "Did you mean --steps"),
        ("train KeyGifts-v0 --steps many", "whole number"),
        ("train KeyGifts-v0 --steps 0", "steps must be"),
        ("train KeyGifts-v0 ppo", "Unexpected argument 'ppo'"),
        ("train KeyGifts-v0 --env-kwargs dleay=5", "Did you mean delay"),
        ("train KeyGifts-v0 --env-kwargs delay", "name=value"),
        ("train KeyGifts-v0 --env-kwargs delay=__import__", "whole number"),
        ("train KeyGifts-v0 --algo-kwargs gama=1", "Did you mean gamma"),
        ("train KeyGifts-v0 --algo-kwargs learning_rate=fast", "must be a number"),
        ("train KeyGifts-v0 --algo-kwargs seed=1", "--seed"),
        ("train KeyGifts-v0 --method-kwargs model=regresion", "Did you mean regression"),
        ("train KeyGifts-v0 --method none --method-kwargs alpha=1", "Unknown none option"),
        ("train KeyGifts-v0 --algo ars", "ARS ranks"),
        ("train KeyGifts-v0 --algo sac --method none", "Cannot build sac"),
        ("train KeyGifts-v0 --policy Mlp", "MlpPolicy"),
        ("train KeyGifts-v0 --device gpu", "Unknown device"),
        ("train nowhere:Task-v0", "nowhere"),
        ("train", "Give the env first"),
        ("train --env KeyGifts-v0", "Give the env first"),
        ("train KeyGifts-v0 --score is_sucess", "Did you mean is_success"),
        ("train KeyGifts-v0 --algo-kwargs gamma=99", "gamma must be from 0 to 1"),
        ("train KeyGifts-v0 --algo-kwargs n_steps=0", "n_steps must be"),
        ("train Pendulum-v1 --until-solved", "--solved"),
        ("train KeyGifts-v0 --resume", "--resume needs"),
        ("train KeyGifts-v0 --device cuda:99", "not available"),
        ("train CartPole-v1 --large-batch", "no large-batch form"),
        ("train lab:lever", "Cannot import lab:lever"),
        ("train lab:levers --env-kwargs pay=1", "unexpected keyword argument 'pay'"),
        ("train lab:levers --wrapper builtins:str", "must give a gymnasium.Env"),
        ("report missing", "not a folder"),
        ("report .", "no run to report"),
        ("sweep smok", "Did you mean smoke"),
        ("sweep smoke --gpus-per-run 0.5", "needs --ray"),
        ("sweep smoke --workers 0", "--workers must be"),
        ("eval missing", "not a run folder"),
        ("play runs/missing", "not a run folder"),
        ("play KeyGifts-v0 --gif a.mp4", "must end in .gif"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, message, capsys, tmp_path):
    assert cli(line) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_imports_no_learning_library():
    code = """
import sys
from delayed_baselines.cli import main
main(["list"])
try:
    main(["train", "--help"])
except SystemExit:
    print("torch" in sys.modules)
"""
    output = run_python(code)
    assert "--env-kwargs" in output and "trt-published" in output and output.endswith("False\n")


def test_a_long_film_is_thinned_and_keeps_both_ends():
    film = Film()
    for time in range(5003):
        film.add(np.array(time))
    assert MAX_FRAMES // 2 <= len(film.frames) <= MAX_FRAMES
    assert (film.nearest(0), film.nearest(9999)) == (0, 5002)


def test_a_factory_under_wrappers_from_training_to_explanation(tmp_path):
    clip = "gymnasium.wrappers:ClipReward max_reward=2"
    line = f"lab:levers --env-kwargs payoff=7 --wrapper {clip} --wrapper lab:Trouble"
    assert cli(f"train {line} --algo a2c --steps 1000 --out a") == cli("eval a") == 0
    final = read_json(tmp_path / "a/result.json")["final"]
    assert final["return"] == pytest.approx(2 * final["is_success"]) != 0
    assert cli("explain a") == 0
