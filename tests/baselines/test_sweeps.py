"""Sweeps on real worker processes."""

import os
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

from delayed_baselines import sweep_commands
from delayed_baselines.sweeps.pools import LocalPool
from delayed_baselines.sweeps.spec import builtin_sweeps
from delayed_baselines.sweeps.worker import Resources
from lab import cli, curve_of, read_csv, read_json, start, wait_until
from toys import run_python

LEVERS = 'env = "lab:levers"\nalgo = "a2c"\nsteps = 200\nseeds = 2\n'
KEYS = (
    'env = "KeyGifts-v0"\nn_envs = 4\nenv_kwargs.delay = 0\nseeds = 2\nalgo_kwargs.n_epochs = 2\n'
)


@pytest.fixture(scope="module")
def warm_pool():
    pool = LocalPool(1, Resources())
    yield pool
    LocalPool.close(pool)


@pytest.fixture
def sweep(warm_pool, tmp_path, monkeypatch):
    """Runs the command into tmp_path/out, on one worker that has already imported torch."""
    monkeypatch.setattr(warm_pool, "close", lambda: None)
    monkeypatch.setattr(sweep_commands, "_pool", lambda *_: warm_pool)

    def run(text, options="--no-report"):
        (tmp_path / "s.toml").write_text(text)
        return cli(f"sweep {tmp_path}/s.toml --out {tmp_path}/out {options}")

    return run


def results(folder):
    return {str(p.parent.relative_to(folder)): read_json(p) for p in folder.rglob("result.json")}


def test_a_seed_gives_the_same_run_alone_and_in_the_pool(sweep, tmp_path):
    assert sweep(KEYS + "steps = 2000") == 0
    options = "--n-envs 4 --env-kwargs delay=0 --algo-kwargs n_epochs=2 --steps 2000 --seed 1"
    assert cli(f"train KeyGifts-v0 {options} --out {tmp_path}/alone") == 0
    group = tmp_path / "out/KeyGifts-v0/ppo+trt"
    assert curve_of(tmp_path / "alone") == curve_of(group / "seed-1") != curve_of(group / "seed-0")


def test_only_new_seeds_and_methods_run_and_changes_are_refused(sweep, tmp_path, capsys):
    assert sweep(LEVERS + 'method = "none"') == 0
    first = results(tmp_path / "out")
    assert sweep(LEVERS, "--seeds 3 --dry-run") == 0
    assert "6 runs in" in (shown := capsys.readouterr().out) and "2 finished, and 4 to" in shown
    assert results(tmp_path / "out") == first
    assert sweep(LEVERS, "--seeds 3") == 0
    assert "4 trained, 2 already finished" in capsys.readouterr().out
    both = results(tmp_path / "out")
    assert len(both) == 6 and both | first == both
    assert [row["runs"] for row in read_csv(tmp_path / "out/report/summary.csv")] == ["3", "3"]
    assert sweep(LEVERS.replace("seeds = 2", "seeds = [7]") + "env_kwargs.payoff = 2") == 2
    assert "env_kwargs.payoff was not set and is now 2" in capsys.readouterr().err
    assert results(tmp_path / "out") == both


def test_a_paused_run_goes_on_to_end_as_one_that_never_paused(sweep, tmp_path, capsys):
    text = 'env = "EpisodicSpread-v0"\nn_envs = 2\nsteps = 400\nmethod = "trt"'
    run = "EpisodicSpread-v0/ppo+trt/seed-0"
    assert sweep(text, "--seeds 1 --no-report") == 0
    whole = (tmp_path / "out").rename(tmp_path / "whole")
    for _ in range(2):
        assert sweep(text, "--seeds 1 --no-report --pause-at 170") == 0
        assert "Paused: 1." in capsys.readouterr().out
        result = results(tmp_path / "out")[run]
        assert (result["status"], result["final"]["frames"]) == ("interrupted", 200)
        assert result["credit"]["kind"] == "correlation"
    assert sweep(text, "--seeds 1 --no-report") == 0
    assert curve_of(tmp_path / "out" / run) == curve_of(whole / run)


def test_tasks_share_their_tuning_on_a_cheaper_one(sweep, tmp_path):
    text = """algo = "a2c"\nmethod = "none"\nsteps = 100\nseeds = 1\ntuning_seeds = 1
        tune.algo_kwargs.gamma = [0.5, 1]
        [[env]]\nname = "lab:levers"\ngrid.env_kwargs.payoff = [1, 2]
        tuning_on = { env_kwargs.payoff = 3, steps = 50 }"""
    assert sweep(text) == 0
    configs = [read_json(path) for path in (tmp_path / "out").rglob("config.json")]
    runs = sorted((c["seed"], c["env_kwargs"]["payoff"], c["steps"]) for c in configs)
    assert runs == [(0, 1, 100), (0, 2, 100), (1000, 3, 50), (1000, 3, 50)]


def test_only_picks_groups_by_whole_words(capsys):
    assert cli("sweep smoke --dry-run --only TRT") == 0
    *groups, _ = capsys.readouterr().out.splitlines()
    assert groups and all("trt" in line.lower() for line in groups)
    assert cli("sweep smoke --dry-run --only tr") == 2


def test_a_new_label_trains_nothing_and_shows_in_the_report(sweep, tmp_path, capsys):
    assert sweep(LEVERS + 'method = "none"') == 0
    assert sweep(LEVERS + 'method = {name = "none", label = "plain"}', "") == 0
    assert "0 trained, 2 already finished" in capsys.readouterr().out
    (row,) = read_csv(tmp_path / "out/report/summary.csv")
    assert (row["learner"], row["runs"]) == ("a2c, plain", "2")


def test_tuning_chooses_on_its_own_seeds_and_reports_the_winner(sweep, tmp_path):
    text = """method = "none"
        score = "is_success"
        tuning_seeds = 2
        tune.algo_kwargs.learning_rate = [1e-9, 0.01]"""
    assert sweep(LEVERS + text.replace("0.01", "2e-9"), "--steps 1500") == 0
    shutil.rmtree(tmp_path / "out/tuning/lab_levers/a2c/learning_rate=2e-09")
    earlier = {name for name in results(tmp_path / "out") if not name.startswith("tuning")}
    assert sweep(LEVERS + text, "--steps 1500") == 0
    tuning = [f"tuning/lab_levers/a2c/learning_rate={r}" for r in ("1e-09", "0.01")]
    assert results(tmp_path / "out").keys() == {
        *earlier,
        *(f"{group}/seed-{seed}" for group in tuning for seed in (1000, 1001)),
        *(f"lab_levers/a2c/learning_rate=0.01/seed-{seed}" for seed in (0, 1)),
    }
    (row,) = read_csv(tmp_path / "out/report/summary.csv")
    assert (row["runs"], row["tuned"], row["tuning_runs"]) == ("2", "learning_rate=0.01", "4")
    assert cli(f"report {tmp_path}/out/tuning") == 0
    assert len(read_csv(tmp_path / "out/tuning/report/summary.csv")) == 2


def test_failing_runs_are_recorded_counted_and_stop_no_other(sweep, tmp_path):
    entry = '{name = "lab:levers", label = "K", wrappers = {name = "lab:Trouble", kind = "K"}}'
    entries = [entry.replace("K", kind) for kind in ("raise", "at once", "none")]
    text = f'env = [{", ".join(entries)}]\nalgo = "a2c"\nmethod = "none"\nsteps = 200\nseeds = 1\n'
    assert sweep(text + 'score = "is_success"', "") == 1
    out = tmp_path / "out"
    assert "the simulator broke" in (out / "raise/a2c/seed-0/error.txt").read_text()
    assert "lab.py" in (out / "at_once/a2c/seed-0/error.txt").read_text()
    failures = {row["task"]: row["failed"] for row in read_csv(out / "report/summary.csv")}
    assert list(failures.items()) == [("raise", "1"), ("at once", "1"), ("none", "0")]  # in order


@pytest.mark.parametrize("kind", ["raise", "die"])
def test_a_run_goes_on_from_its_checkpoint_after_trouble(kind, sweep, tmp_path):
    wrapper = f'{{name = "lab:Trouble", kind = "{kind}", at = 13, marker = "{tmp_path}/marker"}}'
    text = f'{LEVERS}method = "trt"\nwrappers = {wrapper}'
    options = "--seeds 1 --steps 20 --checkpoint-seconds 0 --no-report"
    if kind == "raise":
        assert sweep(text, options) == 1
    assert sweep(text, options) == 0
    (result,) = results(tmp_path / "out").values()
    assert (result["resumed_at"], result["final"]["frames"]) == ([10], 20)
    assert not list(tmp_path.rglob("error.txt"))


def test_a_failure_spoils_neither_the_next_run_nor_a_finished_one(sweep, tmp_path, capsys):
    grid = ", ".join(f'{{name = "lab:Poison", fails = "{when}"}}' for when in ("step", "close"))
    assert sweep(f'{LEVERS}method = "none"\ngrid.wrappers = [{grid}]', "--seeds 1 --no-report") == 1
    assert sorted(r["status"] for r in results(tmp_path / "out").values()) == ["failed", "finished"]
    assert "After finishing: AssertionError" in capsys.readouterr().out


def test_a_run_that_always_kills_its_worker_fails_alone(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("delayed_baselines.sweeps.driver.ATTEMPTS", 1)
    text = 'method = [{name = "trt", wrappers = {name = "lab:Trouble", kind = "die"}}, "none"]'
    assert sweep(LEVERS + text, "--seeds 1 --no-report") == 1
    assert sorted(r["status"] for r in results(tmp_path / "out").values()) == ["failed", "finished"]
    assert "process died" in next(tmp_path.rglob("error.txt")).read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algo_kwargs.gama = 1", "Did you mean gamma"),
        ("env_kwargs.num_gifts = [1, 2]", "put it under [grid]"),
        ("[algo_kwargs]\nsolved = 3", "move it above the first [table]"),
        ('algo = "ars"', "ars + trt on KeyGifts-v0: ARS ranks whole"),
        ('score = "sucess"', "Did you mean is_success"),
        ('wrappers = "lab:Nothing"', "Cannot import lab:Nothing"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_run(text, message, sweep, tmp_path, capsys):
    assert sweep(f'env = "KeyGifts-v0"\nsteps = 100\n{text}') == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", builtin_sweeps())
def test_every_built_in_sweep_builds(name, sweep, tmp_path, capsys, monkeypatch):
    if name.startswith("dialogue"):  # a new worker, whose current folder has the corpus
        monkeypatch.setattr(sweep_commands, "_pool", lambda *_: LocalPool(1, Resources()))
        monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(
        tmp_path / "cornell.zip", "w"
    ) as corpus:  # one exchange, often enough to be kept
        corpus.writestr("movie_lines.txt", " +++$+++ ".join(["L1", "u0", "m0", "ANN", "Hi."]))
        talk = " +++$+++ ".join(["u0", "u1", "m0", "['L1', 'L1']\n"])
        corpus.writestr("movie_conversations.txt", talk * 680)
    assert cli(f"sweep {name} --out {tmp_path}/out --dry-run") == 0
    assert "WILL FAIL" not in capsys.readouterr().out and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda pid: os.killpg(pid, signal.SIGINT), 130), (lambda pid: os.kill(pid, 9), -9)],
    ids=["Ctrl-C", "SIGKILL of the driver alone"],
)
def test_a_stopped_sweep_ends_as_one_that_never_stopped(stop, status, sweep, tmp_path, capsys):
    text, out = KEYS + 'steps = 40_000\nmethod = "trt"', tmp_path / "out"
    assert sweep(text, "--seeds 1 --no-report") == 0
    whole, run = out.rename(tmp_path / "whole"), Path("KeyGifts-v0/ppo+trt/seed-0")
    process = start(f"sweep {tmp_path}/s.toml --out {out} --checkpoint-seconds 0.2 --workers 1")
    wait_until((out / run / "checkpoint.npz").exists, process)
    assert sweep(text) == 2 and "in use by another process" in capsys.readouterr().err
    stop(process.pid)
    output, _ = process.communicate(timeout=60)  # which waits for the workers too
    assert process.returncode == status and "Traceback" not in output
    assert sweep(text, "--seeds 1 --no-report") == 0
    assert read_json(out / run / "result.json")["resumed_at"]
    assert curve_of(out / run) == curve_of(whole / run) and not list(out.rglob(".partial-*"))


def test_the_driver_imports_no_torch(tmp_path):
    code = """
import sys
from delayed_baselines.cli import main
assert main(["sweep", "smoke", "--steps", "100", "--seeds", "1", "--out", sys.argv[1]]) == 0
print("torch" in sys.modules)
"""
    assert run_python(code, tmp_path / "out").endswith("False\n")
