"""A report's text: the terminal's table, Markdown and CSV."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from delayed_baselines.accuracy import FEW_EPISODES, MEANINGS
from delayed_baselines.config import Q_COLUMNS
from delayed_baselines.folders import text_cell, write_csv
from delayed_baselines.reports import replies
from delayed_baselines.reports.cells import count, escaped, figure, interval, markdown_table
from delayed_baselines.reports.estimates import NO_ESTIMATE, Estimate
from delayed_baselines.reports.loading import Record
from delayed_baselines.reports.summaries import Summary, accuracy_of

ADVISED_SEEDS = 5
KEY = (
    "Score is the interquartile mean of the runs' last episodes. Frames and seconds are "
    "medians of the time to solve, in which an unsolved run counts as never. P(better) is the "
    "chance that a run solves sooner than one of the best plain learner with its algo, or else "
    "ends with a higher score. Brackets hold 95% bootstrap intervals."
)


def notes(summaries: Sequence[Summary], copies: int) -> list[str]:
    """What a reader must know before trusting the table."""
    runs = [run for summary in summaries for run in summary.group.runs]
    statuses = Counter(run.outcome.status for run in runs)
    failed, unscored = statuses["failed"], sum(math.isnan(run.outcome.score) for run in runs)
    unfinished = len(runs) - failed - statuses["finished"]
    short = sum(
        run.outcome.episodes < run.config.window for run in runs if run.config.solved is not None
    )

    def unlike_plain(read: Callable[[Record], int]) -> str:
        pairs = [(s.group, s.baseline) for s in summaries if s.baseline]
        names = (a.learner for a, b in pairs if read(a.runs[0]) != read(b.runs[0]))
        return "; ".join(dict.fromkeys(names))

    other_tuning = unlike_plain(lambda run: run.labels.tuning_runs)
    other_budget = unlike_plain(lambda run: run.config.steps)
    is_tuning = runs[0].labels.is_tuning
    found = {
        "These are tuning runs, on which the best will look better than it is.": is_tuning,
        f"Runs with too few episodes to count as solved: {short}.": short,
        f"Failed runs, counted as far as they got: {failed}.": failed,
        f"Unfinished runs, counted as far as they got: {unfinished}.": unfinished,
        f"Runs that ended no episode, counted as worst but in no score: {unscored}.": unscored,
        f"Copies of a run, with its settings and seed, left out: {copies}.": copies,
        "Runs that stopped when solved keep their last score, in the table and the curves.": any(
            run.config.until_solved for run in runs
        ),
        f"With fewer than {ADVISED_SEEDS} seeds, the intervals are too narrow.": any(
            len(summary.group.runs) < ADVISED_SEEDS for summary in summaries
        ),
        f"Another number of tuning runs than the plain learner's: {other_tuning}.": other_tuning,
        f"Another budget of steps than the plain learner's: {other_budget}.": other_budget,
        "A method has no P(better): add runs of its learner on its task with the method none.": any(
            s.baseline is None and s.group.config.method != "none" for s in summaries
        ),
        replies.KEY: any(run.replies for run in runs),
    }
    kinds = {run.credit["kind"] for run in runs if run.credit}
    found |= {f"Credit accuracy is {text}.": kind in kinds for kind, text in MEANINGS.items()}
    is_thin = any(run.credit and run.credit["episodes"] < FEW_EPISODES for run in runs)
    found[f"Some credit accuracy rests on under {FEW_EPISODES} episodes: see runs.csv."] = is_thin
    return [note for note, applies in found.items() if applies]


def print_tables(summaries: Sequence[Summary], remarks: Iterable[str]) -> None:
    for table in _tables(summaries):
        print_table(*table)
    _console().print("", KEY, *remarks, sep="\n")


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for column in table.columns:
        column.overflow = "fold"  # never cut a number short
    table.columns[0].min_width = min(20, max(len(row[0]) for row in rows))
    for row in rows:
        table.add_row(*map(Text, row))
    _console().print(Text(f"\n{title}", "bold"), table)


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def markdown(summaries: Sequence[Summary], remarks: Iterable[str], images: Iterable[str]) -> str:
    lines = ["# Report", "", KEY, "", *(f"- {escaped(remark)}" for remark in remarks)]
    for table in _tables(summaries):
        lines += markdown_table(*table)
    lines += (f"\n![{Path(name).stem}]({name})" for name in images)
    return "\n".join(lines) + "\n"


def write_csv_files(summaries: Sequence[Summary], out: Path) -> None:
    for name, rows_of in {"summary": _summary_rows, "runs": _run_rows, "curves": _points}.items():
        rows = [
            _cells({"task": s.group.task, "learner": s.group.learner} | row)
            for s in summaries
            for row in rows_of(s)
        ]
        write_csv(out / f"{name}.csv", rows, first=["task", "learner"])


def _tables(summaries: Sequence[Summary]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Each task's title, header and rows."""
    for task, same_task in itertools.groupby(summaries, lambda summary: summary.group.task):
        rivals = list(same_task)
        config = rivals[0].group.config
        baselines = {s.baseline.learner for s in rivals if s.baseline}
        # Runs that stop when solved differ in length, so their last values compare nothing.
        shows_values = any(s.q_values and not s.group.config.until_solved for s in rivals)
        shows_credit = any(run.credit for s in rivals for run in s.group.runs)
        rows = [_row(s, s.group.learner in baselines, shows_values, shows_credit) for s in rivals]
        goal = "" if config.solved is None else f", solved at {config.solved:g}"
        yield f"{task} ({config.score}{goal})", list(rows[0]), [list(r.values()) for r in rows]
        scored = {s.group.learner: [r.replies for r in s.group.runs if r.replies] for s in rivals}
        if any(scored.values()):
            yield f"{task} (greedy replies)", *replies.table(scored.items())


def _row(
    summary: Summary, is_baseline: bool, shows_values: bool, shows_credit: bool
) -> dict[str, str]:
    group = summary.group
    labels, statuses = group.runs[0].labels, group.statuses
    tuned = f" (tuned to {labels.tuned})" if labels.tuned and not labels.is_tuning else ""
    troubles = (f", {runs} {status}" for status, runs in statuses.items() if status != "finished")
    row = {"Learner": group.learner + tuned, "Runs": f"{len(group.runs)}{''.join(troubles)}"}
    row["Score"] = interval(summary.score, figure)
    if group.config.solved is not None:
        row["Solved"] = str(summary.solved)
        row["Frames"] = interval(summary.frames_to_solve, count)
        row["Seconds"] = interval(summary.seconds_to_solve, count)
    if shows_values:
        for name, title in Q_COLUMNS.items():
            row[title] = interval(summary.q_values.get(name, NO_ESTIMATE), figure)
        row["Training seconds"] = interval(summary.seconds, count)
    if shows_credit:
        row["Credit accuracy"] = interval(accuracy_of(group), "{:.2f}".format)
    chance = interval(summary.improvement, "{:.2f}".format)
    return row | {"P(better)": "best plain" if is_baseline else chance}


def _summary_rows(summary: Summary) -> Iterator[dict[str, Any]]:
    group, config, statuses = summary.group, summary.group.config, summary.group.statuses
    row = {name: getattr(config, name) for name in ("env", "algo", "method", "steps")}
    row |= {"runs": len(group.runs), "finished": statuses["finished"], "failed": statuses["failed"]}
    row |= {name: getattr(group.runs[0].labels, name) for name in ("tuned", "tuning_runs")}
    row |= {"score_name": config.score}
    row |= {"threshold": config.solved, "solved": None if config.solved is None else summary.solved}
    for name in ("score", "frames_to_solve", "seconds_to_solve", "improvement", "higher_score"):
        row |= _bounds(name, getattr(summary, name))
    row |= {"baseline": summary.baseline.learner if summary.baseline else None}
    for name, estimate in {"seconds": summary.seconds, **summary.q_values}.items():
        row |= _bounds(name, estimate)
    is_scored = any(run.credit for run in group.runs)
    yield row | (_bounds("credit_accuracy", accuracy_of(group)) if is_scored else {})


def _run_rows(summary: Summary) -> Iterator[dict[str, Any]]:
    for run in summary.group.runs:
        row = {"seed": run.config.seed, **asdict(run.outcome), "folder": str(run.folder)}
        if run.credit:
            row["credit_accuracy"] = run.credit["value"]
            row["credit_episodes"] = run.credit["episodes"]
        values = {name: row.pop(name) for name in Q_COLUMNS}
        yield row | (values if summary.q_values else {}) | replies.columns(run.replies or {})


def _points(summary: Summary) -> Iterator[dict[str, Any]]:
    for frames, *bounds in zip(summary.frames, *summary.curve, strict=True):
        yield {"frames": int(frames), **_bounds("score", Estimate(*bounds))}


def _bounds(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(float, estimate), strict=True))


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    """NaN as an empty cell, and text that a spreadsheet will not take for a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return text_cell(value)
        return None if value != value else value

    return {name: cell(value) for name, value in row.items()}
