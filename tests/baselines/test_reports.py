"""Reports on run folders written by hand, so that every figure can be worked out."""

import math

import imageio.v3 as imageio
import numpy as np
import pytest
from scipy import stats

from delayed_baselines import folders
from delayed_baselines.config import RunConfig
from delayed_baselines.labels import Labels
from delayed_baselines.reports import estimates
from lab import cli, read_csv


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(folder, scores, status="finished", **fields):
    """A run with each of `scores` at 1,000 frames and 2 seconds more than the last."""
    config = RunConfig(**{"env": "Task-v0", "solved": 10, "steps": 4000} | fields)
    rows = [
        {"frames": 1000 * i, "seconds": 2.0 * i, "episodes": 100 * i, "return": score}
        for i, score in enumerate(scores, 1)
    ]
    solved_at = next((row for row in rows if row["return"] >= (config.solved or math.inf)), None)
    final = rows[-1] if rows else {"frames": 0, "seconds": 0, "episodes": 0}
    with folders.claim(config, folder, resume=False):
        folders.write_csv(folder / "metrics.csv", rows)
        folders.write_json(
            folder / "result.json", {"status": status, "final": final, "solved_at": solved_at}
        )


def summary(tmp_path, line="report a"):
    assert cli(line + " --out r") == 0
    return {row["learner"]: row for row in read_csv(tmp_path / "r/summary.csv")}


def test_figures_count_unsolved_and_failed_runs(tmp_path, capsys):
    plain = [[0, 0, 10, 12], [0, 0, 0, 4], [0, 0, 0, 2], [0, 10, 10, 11]]
    trt = [[10, 10, 10, 20], [0, 10, 10, 16], [0, 0, 10, 10], [0, 3]]
    for seed in range(4):
        write_run(tmp_path / f"a/{seed}", plain[seed], method="none", seed=seed)
        write_run(
            tmp_path / f"b/{seed}", trt[seed], "finished" if seed < 3 else "failed", seed=seed
        )
    rows = summary(tmp_path, "report a b")
    names = ("runs", "solved", "failed", "score", "frames_to_solve", "seconds_to_solve")
    assert [float(rows["ppo"][name]) for name in names] == [4, 2, 0, 7.5, math.inf, math.inf]
    assert [float(rows["ppo + trt"][name]) for name in names] == [4, 3, 1, 13, 2500, 5]
    # TRT's runs beat 4, 3 and a tie, 2 and a tie, and 1 of the plain four.
    assert float(rows["ppo + trt"]["improvement"]) == (4 + 3.5 + 2.5 + 1) / 16
    assert float(rows["ppo + trt"]["higher_score"]) == (4 + 4 + 2 + 1) / 16
    last = [row for row in read_csv(tmp_path / "r/curves.csv") if row["frames"] == "4000"]
    assert [float(row["score"]) for row in last] == [7.5, 13]
    assert "Failed runs, counted as far as they got: 1" in capsys.readouterr().out
    assert "| ppo + trt | 4, 1 failed | 13 [" in (tmp_path / "r/report.md").read_text()
    for name in ("curves", "solving", "improvement"):
        assert imageio.imread(tmp_path / f"r/{name}.png").std() > 0
        assert (tmp_path / f"r/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_other_settings_are_never_pooled_and_the_best_plain_learner_is_the_baseline(tmp_path):
    write_run(tmp_path / "a/1", [1], method="none", algo_kwargs={"gamma": 0.9})
    write_run(tmp_path / "a/2", [5], method="none", algo_kwargs={"gamma": 1.0})
    write_run(tmp_path / "a/3", [3])
    write_run(tmp_path / "a/4", [3], device="cuda")  # the same run again
    write_run(tmp_path / "a/5", [9], algo="a2c", env_kwargs={"delay": 5})
    rows = summary(tmp_path, "report a a/3")
    assert list(rows) == ["ppo, gamma=0.9", "ppo, gamma=1", "ppo + trt", "a2c + trt"]
    assert [rows["ppo + trt"][k] for k in ("runs", "baseline", "improvement")] == [
        "1",
        "ppo, gamma=1",
        "0.0",
    ]
    assert (rows["a2c + trt"]["task"], rows["a2c + trt"]["improvement"]) == ("Task-v0, delay=5", "")


def test_a_crash_does_not_make_a_weak_plain_learner_the_baseline(tmp_path):
    write_run(tmp_path / "a/1", [10], method="none", n_envs=2)
    write_run(tmp_path / "a/2", [], "failed", method="none", n_envs=2, seed=1)
    write_run(tmp_path / "a/3", [1], method="none", n_envs=3)
    write_run(tmp_path / "a/4", [1, 10])
    assert summary(tmp_path)["ppo + trt"]["baseline"] == "ppo, n_envs=2"


def test_frames_past_the_budget_gain_a_learner_nothing(tmp_path):
    write_run(tmp_path / "a/1", [1, 2, 30], steps=2500)
    row = summary(tmp_path)["ppo + trt"]
    assert (row["score"], row["solved"]) == ("2.0", "0")
    assert summary(tmp_path, "report a --solved 20")["ppo + trt"]["solved"] == "0"
    assert max(float(row["score"]) for row in read_csv(tmp_path / "r/curves.csv")) == 2


def test_a_run_with_no_episode_counts_as_worst(tmp_path):
    write_run(tmp_path / "a/1", [-5], method="none", solved=None)
    write_run(tmp_path / "a/2", [], "failed", solved=None)
    row = summary(tmp_path)["ppo + trt"]
    assert (row["runs"], row["score"], row["solved"], row["improvement"]) == ("1", "", "", "0.0")


def test_another_threshold_is_read_from_the_curves(tmp_path, capsys):
    write_run(tmp_path / "a/1", [1, 6, 10], until_solved=True)
    assert summary(tmp_path, "report a --solved 5")["ppo + trt"]["frames_to_solve"] == "2000.0"
    assert cli("report a --solved 11") == 2 and "short of 11" in capsys.readouterr().err


def test_labels_stay_text(tmp_path, capsys):
    write_run(tmp_path / "a/seed-0", [1, 2])
    Labels("$\\oops{$ <img>", "=cmd|[bold]x").write(tmp_path / "a")
    assert list(summary(tmp_path)) == ["'=cmd|[bold]x"]
    assert "=cmd|[bold]x" in capsys.readouterr().out
    text = (tmp_path / "r/report.md").read_text()
    assert r"\<img\>" in text and r"| =cmd\|\[bold\]x | 1 |" in text


def test_a_report_replaces_only_a_report(tmp_path, capsys):
    write_run(tmp_path / "a/1", [1])
    write_run(tmp_path / "b/1", [1], method="none")
    summary(tmp_path, "report a b")
    summary(tmp_path, "report a")
    assert not (tmp_path / "r/improvement.png").exists()
    (tmp_path / "report.md").write_text("My thesis")
    assert cli("report a --out .") == 2 and "not from a report" in capsys.readouterr().err
    assert (tmp_path / "report.md").read_text() == "My thesis"


@pytest.mark.parametrize("name", ["config.json", "result.json", "metrics.csv"])
def test_a_damaged_file_is_named(name, tmp_path, capsys):
    write_run(tmp_path / "a/1", [1, 2])
    path = tmp_path / "a/1" / name
    path.write_bytes(path.read_bytes()[:-9])
    assert cli("report a") == 2 and name in capsys.readouterr().err


@pytest.mark.parametrize("seeds", [2, 5, 8, 23])
def test_the_band_is_scipys_bootstrap_of_the_trimmed_mean(seeds):
    curves = np.random.default_rng(seeds).normal(size=(seeds, 3))
    found = estimates.interquartile_mean(curves)
    np.testing.assert_allclose(found.value, stats.trim_mean(curves, 0.25))
    for point, values in enumerate(curves.T):
        expected = stats.bootstrap(
            (np.sort(values),),
            lambda x, axis: stats.trim_mean(x, 0.25, axis),
            n_resamples=estimates.RESAMPLES,
            method="percentile",
            rng=0,
        ).confidence_interval
        np.testing.assert_allclose([found.low[point], found.high[point]], expected)


@pytest.mark.parametrize("seed", range(5))
def test_improvement_is_the_share_of_pairs(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(5, size=7), rng.integers(5, size=4)
    found = estimates.probability_of_improvement(ours, theirs)
    assert found.value == pytest.approx((np.sign(ours[:, None] - theirs).mean() + 1) / 2)
    assert 0 <= found.low < found.value < found.high <= 1
