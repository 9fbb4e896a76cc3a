"""The shipped leaderboard, and new runs ranked beside it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from delayed_baselines import folders
from delayed_baselines.config import flatten
from delayed_baselines.labels import Labels
from delayed_baselines.reports.leaderboard import stored
from delayed_baselines.reports.leaderboard.writing import leaderboard_groups
from delayed_baselines.sweeps.plan import plan
from delayed_baselines.sweeps.spec import read_sweep, with_method
from lab import cli

PAGE = Path(__file__).parents[2] / "docs/leaderboard.md"


def test_the_docs_page_is_what_report_writes_and_the_results_survive_a_round_trip(tmp_path):
    assert cli(f"report --leaderboard --out {tmp_path}") == 0
    assert (tmp_path / "leaderboard.md").read_text("utf-8") == PAGE.read_text("utf-8")
    shipped = Path(stored.__file__).with_name(stored.RESULTS)
    assert (tmp_path / stored.RESULTS).read_text("utf-8") == shipped.read_text("utf-8")


def test_the_shipped_results_have_the_sweeps_settings():
    candidates = [each for arm in plan(read_sweep("leaderboard")) for each in arm]
    choices = {(c.task, c.learner, ", ".join(c.tuned)): c.choices for c in candidates}
    groups = leaderboard_groups()
    assert {group.task for group in groups} == {each.task for each in candidates}
    for group in groups:
        planned = flatten(choices[group.task, group.learner, group.runs[0].labels.tuned])
        assert planned.items() <= flatten(json.loads(group.config.to_json())).items()


def test_a_new_method_is_tuned_as_the_others_and_skips_the_plain_references():
    sweep = read_sweep("leaderboard")
    theirs, mine = (plan(with_method(sweep, name)) for name in ("rrd", "stas"))
    assert [[(c.task, c.tuned) for c in arm] for arm in mine] == [
        [(c.task, c.tuned) for c in arm] for arm in theirs
    ]
    assert {c.choices["method"] for arm in mine for c in arm} == {"stas"} and len(mine) == 8


def write_runs(out, task, learner, endings, **settings):
    """Each ending is a run's status, its frames, and whether it solved the task then."""
    like = next(group for group in leaderboard_groups() if group.task == task)
    for seed, (status, frames, is_solved) in enumerate(endings):
        final = {"frames": frames, "seconds": 1.0, "episodes": 100, like.config.score: 0}
        config = replace(like.config, method="mine", seed=seed, **settings)
        with folders.claim(config, out / task / f"seed-{seed}", resume=False) as folder:
            result = {"status": status, "final": final, "solved_at": final if is_solved else None}
            folders.write_json(folder / "result.json", result)
    Labels(task, learner).write(out / task)


def test_a_new_method_is_ranked_and_open_runs_are_neither_solved_nor_unsolved(tmp_path, capsys):
    solved, paused = ("finished", 1000, True), ("interrupted", 300_000, False)
    unsolved, crashed = ("finished", 10**7, False), ("failed", 5, False)
    endings = {50: [solved] * 5, 200: [solved] * 2 + [paused] * 3, 500: [unsolved] * 4 + [crashed]}
    for delay, runs in endings.items():
        write_runs(tmp_path, f"sealed, delay={delay}", "PPO + <mine>", runs)
    assert cli(f"report {tmp_path} --leaderboard") == 0
    assert "On sealed, delay=50, <mine> leads" in capsys.readouterr().out
    cells = "35% to 75% | 5/5: 1k | 2/5, 3 open: >300k [1k, >300k] | 0/5: never | not run |"
    row = rf". \<mine\> | {cells}"
    assert row in (tmp_path / "report/leaderboard.md").read_text("utf-8")


def test_runs_with_another_seed_budget_or_learner_displace_nothing(tmp_path, capsys):
    task, quick = "sealed, delay=50", [("finished", 1000, True)]
    write_runs(tmp_path / "a", task, "PPO + trt", quick, steps=1000)
    write_runs(tmp_path / "b", task, "DQN + trt", quick, algo="dqn")
    assert cli(f"report {tmp_path} --leaderboard") == 0
    assert "Left out: 2," in capsys.readouterr().out
    assert (tmp_path / "report/leaderboard.md").read_text("utf-8") == PAGE.read_text("utf-8")
    write_runs(tmp_path / "c", task, "PPO + mine", quick * 6)
    assert cli(f"report {tmp_path} --leaderboard") == 0
    assert "/6" not in (tmp_path / "report/leaderboard.md").read_text("utf-8")


def test_a_short_trial_cuts_the_tuning_short_too():
    arms = plan(read_sweep("leaderboard", None, steps=1000))
    assert {each.trial.choices["steps"] for arm in arms for each in arm} == {1000}


def test_a_strangers_file_is_not_replaced(tmp_path, capsys):
    (tmp_path / "leaderboard.md").write_text("mine")
    assert cli(f"report --leaderboard --out {tmp_path}") == 2
    assert "is not from a report" in capsys.readouterr().err
    assert (tmp_path / "leaderboard.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("algos", "cause"),
    [
        ('[{ name = "ppo", env = "C" }]', "env label"),
        ('[{ name = "ppo", env = "A" }]', "No algo lists the env B"),
        ('[{ name = "ppo", env = "A" }, "ppo"]', "algo has ppo twice"),
    ],
)
def test_learners_and_tasks_must_pair_up(algos, cause, tmp_path):
    envs = ", ".join(f'{{ name = "CartPole-v1", label = "{label}" }}' for label in "AB")
    (tmp_path / "s.toml").write_text(f"steps = 9\nenv = [{envs}]\nalgo = {algos}")
    with pytest.raises(ValueError, match=cause):
        read_sweep(str(tmp_path / "s.toml"))
