"""Credit scored against what the tasks know."""

import numpy as np
import pytest

from delayed_baselines.accuracy import Truth, accuracy
from delayed_baselines.elsewhere import Bsuite
from lab import cli, read_csv, read_json

BRIEF = "--delay-reward --algo a2c --steps 20 --env-kwargs"


def test_hits_count_only_the_steps_before_the_limit_and_episodes_with_a_decisive_step():
    truths = [
        Truth.of([{}] * 3 + [{"decisive_step": s, "decisive_before": 3}]) for s in (1, 0, -1, 2)
    ]
    credits = np.array([[0, 2, 1, 9], [0, 2, 1, 9], [0, 0, 0, 0], [1, 0, 1, 0]], float)
    assert accuracy(truths, credits) == {"kind": "hits", "value": (1 + 0 + 0.5) / 3, "episodes": 3}
    assert accuracy(truths[2:3], credits[2:3]) is None and Truth.of([{"x": 1}]) is None


def test_correlation_ignores_units_and_needs_a_truth_that_varies():
    truth = Truth.of([{"dense_reward": value} for value in (1, 3, 2)])
    scores = [accuracy([truth], [np.array(c)])["value"] for c in ([5, 9, 7], [3, 1, 2], [4, 4, 4])]
    assert scores == pytest.approx([1, -1, 0])
    assert accuracy([Truth.of([{"dense_reward": 1}] * 2)], [np.array([0, 2])]) is None


@pytest.mark.parametrize("action", [0, 1])
def test_the_umbrellas_first_step_is_decisive_when_it_is_right(action):
    env = Bsuite("umbrella_chain.UmbrellaChain", chain_length=2)
    need = env.reset(seed=0)[0][0]
    info = [env.step(action) for _ in range(2)][-1][-1]
    assert info["decisive_step"] == (0 if action == need else -1)


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("KeyGiftsSealed-v0 --env-kwargs delay=0 --n-envs 4 --steps 400", "hits"),
        (f"Pendulum-v1 {BRIEF} max_episode_steps=5", "correlation"),
        ("EpisodicSpread-v0 --n-envs 2 --steps 100", "correlation"),
        (f"mpe2:mpe/simple_speaker_listener-v4 {BRIEF} max_cycles=5", "correlation"),
    ],
)
def test_train_explain_and_report_show_it(task, kind, tmp_path, capsys):
    run = tmp_path / "run"
    assert cli(f"train {task} --method uniform --out {run}") == 0
    score = read_json(run / "result.json")["credit"]
    assert score["kind"] == kind
    if kind == "hits":  # even credit is a draw among the first room's 30 steps
        assert score["value"] == pytest.approx(1 / 30)
    capsys.readouterr()
    assert cli(f"explain {run}") == 0
    assert f"Credit accuracy: {score['value']:.2f}" in capsys.readouterr().out
    assert cli(f"report {run} --out {tmp_path}/r") == 0
    assert float(read_csv(tmp_path / "r/summary.csv")[0]["credit_accuracy"]) == score["value"]
    assert "Credit accuracy" in (tmp_path / "r/report.md").read_text()
