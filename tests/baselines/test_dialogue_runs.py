import io
from pathlib import Path

import pytest
import torch

from delayed_baselines import training
from delayed_baselines.dialogue import reply
from delayed_baselines.learners import Rainbow, Supervised
from delayed_baselines.presets import configure
from dialogue_toys import BEST, PAIRS, write_corpus
from lab import cli, curve_of, read_csv, read_json

SMALL = {"embedding": 16, "width": 32, "batch_size": 32, "learning_rate": 0.02}
OPTIONS = " ".join(f"{name}={value}" for name, value in SMALL.items())
TASK = "Dialogue-v0 --no-progress --n-envs 32 --env-kwargs corpus=pairs.tsv"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path, [*PAIRS, *PAIRS[2:], *[("bye", "hello .")] * 3])


def test_from_training_to_conversation(tmp_path, capsys, monkeypatch):
    assert (
        cli(f"train {TASK} held_out=0 --algo rainbow --steps 5000 --algo-kwargs {OPTIONS} --out a")
        == 0
    )
    assert "13 training and 0 held-out pairs" in capsys.readouterr().out
    result = read_json(tmp_path / "a/result.json")
    assert (
        5000 <= result["final"]["frames"] < 5000 + 32 * 13 and "steps_taken" not in result["final"]
    )
    assert result["replies"]["agent"]["bleu"] == result["replies"]["best known"]["bleu"]
    monkeypatch.chdir(tmp_path / "a")  # from where the corpus's relative path leads nowhere
    assert cli("explain . --out shown") == cli("play . --gif a.gif") == 0
    rows = read_csv(tmp_path / "a/shown/credit.csv")
    assert rows[-1]["action"] == "</s>" and all(float(row["credit"]) > 0 for row in rows)
    assert f"Reply:     {' '.join(row['action'] for row in rows[:-1])}\n" in capsys.readouterr().out
    (tmp_path / "pairs.tsv").unlink()
    for flag in ("", "--beam 3"):
        monkeypatch.setattr("sys.stdin", io.StringIO("Hi\n\ngo you\nhi zebra\n"))
        assert cli(f"play . {flag}") == 0
        said = capsys.readouterr()
        assert said.out.split("\n")[:3] == ["hello.", "", BEST["go you"]]
        assert "1 to 12 tokens" in said.err and "Not in the vocabulary: zebra" in said.err
    assert cli("eval .") != 0 and "pairs.tsv" in capsys.readouterr().err


def test_trained_pairs_are_never_reported_as_held_out(tmp_path, capsys):
    line = f"--algo supervised --steps 900 --algo-kwargs {OPTIONS}"
    assert cli(f"train {TASK} split=all {line} --out a") == 0
    assert list(read_json(tmp_path / "a/result.json")["replies"]["agent"]["bleu"]) == ["drawn"]
    capsys.readouterr()
    assert cli(f"train {TASK} {line} --out b") == 0
    table = capsys.readouterr().out.split("Greedy replies")[1].split("Saved in")[0]
    assert cli("eval b --episodes 2 --env-kwargs held_out=0.6 split=held-out") == 0
    assert "BLEU held-out" in table and capsys.readouterr().out.endswith(table)
    write_corpus(tmp_path, [("Other", "words")])
    assert cli("eval b") == 2 and "another vocabulary" in capsys.readouterr().err


def test_a_person_can_answer(tmp_path, capsys, monkeypatch):
    write_corpus(tmp_path, [("Well?", "Yes."), ("Well?", "Yes.")])
    monkeypatch.setattr("sys.stdin", io.StringIO("\nNo.\n"))
    assert cli("play Dialogue-v0 --env-kwargs corpus=pairs.tsv") == 0
    shown = "Source:    Well ?\nReference: Yes .\nEpisode: return 0.76, length 3\n"
    assert capsys.readouterr().out.endswith(shown)
    assert cli("play KeyGifts-v0 --beam 2") == cli("play Dialogue-v0 --gif a.gif") == 2


@pytest.mark.parametrize(
    "choice", ["ppo --method trt", "dqn --method trt+n-step", "recurrent-ppo --method trt"]
)
def test_sb3_gets_the_extractor_and_credit_for_each_token(choice, tmp_path, capsys):
    steps = "n_steps=13" if "ppo" in choice else "learning_starts=100"
    assert cli(f"train {TASK} --algo {choice} --steps 400 --algo-kwargs {steps} --out a") == 0
    assert cli("explain a") == cli("eval a --episodes 3") == 0
    printed = capsys.readouterr().out
    assert printed.count("sacreBLEU held-out") == 2 and "Reference: " in printed
    from delayed_wrappers import DialogueExtractor, load

    assert any(isinstance(m, DialogueExtractor) for m in load("a/model.zip").policy.modules())


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("rainbow", {}),
        ("rainbow", {"multitask": 9, "optimizer": "ranger"}),
        ("supervised", {"optimizer": "muon"}),
    ],
)
def test_a_resumed_run_is_the_run_that_never_stopped(algo, options, tmp_path):
    task = {"env_kwargs": {"corpus": "pairs.tsv"}, "algo_kwargs": SMALL | options}
    config = configure("Dialogue-v0", algo, steps=2000, n_envs=32, **task)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    training.train(config, whole)
    _, result = training.train(config, parts, should_stop=lambda frames: frames >= 900)
    assert result["status"] == "interrupted" and "replies" not in result
    training.train(config, parts, resume=True)
    learner = Rainbow if algo == "rainbow" else Supervised
    policies = (learner.load(folder / "model.zip").policy.state_dict() for folder in (whole, parts))
    torch.testing.assert_close(*policies, atol=0, rtol=0)
    assert curve_of(whole) == curve_of(parts)


def test_a_report_puts_training_and_held_out_scores_beside_the_floor(tmp_path, capsys):
    for seed in (0, 1):
        line = f"train {TASK} --algo supervised --steps 900 --seed {seed} --algo-kwargs {OPTIONS}"
        assert cli(f"{line} --out runs/{seed}") == 0
    assert cli("report runs") == 0
    runs = read_csv(tmp_path / "runs/report/runs.csv")
    cells = {
        row[1].strip(): [cell.split()[0] for cell in row[2:4]]
        for line in (tmp_path / "runs/report/report.md").read_text().splitlines()
        if len(row := line.split("|")) == 9
    }
    means = [sum(float(run[f"bleu_{s}"]) for run in runs) / 2 for s in ("train", "held_out")]
    assert cells["supervised"] == [f"{mean:.3f}" for mean in means]
    assert float(cells["Constant reply"][0]) < float(cells["Best known"][0])


@pytest.mark.parametrize("learner", [Rainbow, Supervised])
def test_a_stored_agent_of_format_1_answers(learner):
    agent = learner.load(Path(__file__).parents[1] / f"stored/0.6.0/{learner.__name__.lower()}.zip")
    assert {line: reply(agent, line) for line in BEST} == BEST
