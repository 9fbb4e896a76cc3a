"""The leaderboard's text. Every figure and verdict in it comes from the runs."""

import math
from collections.abc import Callable, Iterator, Sequence

from delayed_baselines.reports import cells
from delayed_baselines.reports.leaderboard.standings import Cell, Table, standings, weakness
from delayed_baselines.reports.loading import Group
from delayed_baselines.reports.summaries import accuracy_of, column, typical

Section = tuple[str, list[str], list[list[str]]]
"""A table's title, header and rows."""

LADDER = "KeyGiftsSealed-v0"
HEADING = "# Leaderboard\n\nWritten by `delayed-envs report --leaderboard`."
KEY = """\
`delayed-envs sweep leaderboard --method NAME` trains one method on these tasks and ranks it here.
The manual's page *Choosing a method* (`docs/choosing.md`) says how far to trust it.

- **Solved** counts seeds, and **frames** to solve are their median. Brackets hold 95% bootstrap
  intervals. `plain` is the tuned learner with no method: PPO, or SAC on Pendulum and Reacher.
- Ranks go by the runs solved, and then by the geometric mean of their frames.
- A run that stopped unsolved before the task's budget is **open**. It may yet solve the task, so
  a share becomes a range, and `>300k` means not within 300,000 frames.
- **Score** is the interquartile mean where the runs stopped: at the threshold, if they solved.
- **Credit accuracy** is a mean over seeds, on new episodes. Where one step decides the payout, it
  is the share of episodes with the right choice in which that step gets the most credit. Under
  `DelayReward` it is the correlation of credit with the withheld reward.
- **Cost** is wall time a frame on one core, learner included, of the quickest seed. It compares
  only runs from one machine."""
# What each task stands for, by the first word of its label.
KINDS = {
    "sealed": "One early choice, then a long wait among distractors",
    "umbrella": "One early choice, then noise in every reward",
    "discounting": "A slightly better payout that comes late",
    "delayed": "Every step counts, and the sum is paid at the end",
}


def sections(groups: Sequence[Group]) -> list[Section]:
    contested = {group.task for group in groups if group.config.method != "none"}
    ladder = standings([g for g in groups if g.config.env == LADDER])
    elsewhere = standings([g for g in groups if g.config.env != LADDER and g.task in contested])
    references = standings(
        [g for g in groups if g.config.env != LADDER and g.task not in contested]
    )
    found = [
        _ranking("The ladder: solved, and frames", ladder),
        _ranking("Tasks written elsewhere: solved, and frames", elsewhere),
        _matrix("Tasks written elsewhere: score", elsewhere, _score),
        _matrix("With the reward on time: solved, frames and score", references, _reference),
        _matrix("The ladder: credit accuracy", ladder, _accuracy),
        _matrix("Tasks written elsewhere: credit accuracy", elsewhere, _accuracy),
        _matrix("The ladder: cost in microseconds", ladder, _cost),
        _matrix("Tasks written elsewhere: cost in microseconds", elsewhere, _cost),
        _budgets(groups),
        _tuning(groups),
    ]
    return [section for section in found if section[2]]


def advice(groups: Sequence[Group]) -> Iterator[str]:
    """For each kind of task, the learner that leads on each task of that kind."""
    for word, kind in KINDS.items():
        table = standings(
            [group for group in groups if group.task.replace(",", " ").split()[:1] == [word]]
        )
        tasks = next(iter(table.values()), {})
        verdicts = [
            _verdict(task, {name: row[task] for name, row in table.items()}) for task in tasks
        ]
        if any(cell.group is None for row in table.values() for cell in row.values()):
            verdicts.append("Not every method has run on each of these.")
        if verdicts:
            yield f"{kind}. {' '.join(verdicts)}"


def markdown(groups: Sequence[Group]) -> str:
    lines = [HEADING, KEY]
    for section in sections(groups):
        lines += cells.markdown_table(*section)
    lines += ["", "## Which to pick", "", *(f"- {cells.escaped(line)}" for line in advice(groups))]
    return "\n".join(lines) + "\n"


def _verdict(task: str, by_learner: dict[str, Cell]) -> str:
    name = min(by_learner, key=lambda learner: weakness(by_learner[learner]))
    best, plain = by_learner[name], by_learner.get("plain")
    if not best.solved:
        return f"On {task}, none has solved it, and {name} scores highest."
    frames = best.to_solve()[1].value
    if plain is None or plain is best or frames == math.inf:
        return f"On {task}, {name} leads."
    least, most = (each.value for each in plain.to_solve())
    times = f"{'over ' * (most > min(least, plain.budget))}{min(least, plain.budget) / frames:.1f}"
    return f"On {task}, {name} leads; plain needs {times} times its frames."


def _matrix(title: str, table: Table, text: Callable[[Cell], str]) -> Section:
    rows = [
        [name, *(text(c) if c.group else "" for c in row.values())] for name, row in table.items()
    ]
    return title, ["Method", *next(iter(table.values()), {})], [r for r in rows if any(r[1:])]


def _ranking(title: str, table: Table) -> Section:
    rows = [
        [f"{rank}. {name}", _share(list(row.values())), *map(_solving, row.values())]
        for rank, (name, row) in enumerate(table.items(), 1)
    ]
    return title, ["Method", "Share solved", *next(iter(table.values()), {})], rows


def _share(row: list[Cell]) -> str:
    runs, solved = sum(len(cell.outcomes) for cell in row), sum(cell.solved for cell in row)
    most = solved + sum(len(cell.undecided) for cell in row)
    return " to ".join(dict.fromkeys(f"{count / runs:.0%}" for count in (solved, most)))


def _solving(cell: Cell) -> str:
    if cell.group is None:
        return "not run"
    value, low, high = (
        f">{cells.count(least)}" if least < most else cells.count(most)
        for least, most in zip(*cell.to_solve(), strict=True)
    )
    frames = value if len(cell.outcomes) == 1 or low == high else f"{value} [{low}, {high}]"
    still_open = f", {len(cell.undecided)} open" if cell.undecided else ""
    return f"{cell.solved}/{len(cell.outcomes)}{still_open}: {frames}"


def _score(cell: Cell) -> str:
    assert cell.group
    return cells.interval(typical(column(cell.group, "score")), cells.figure)


def _reference(cell: Cell) -> str:
    return f"{_solving(cell)}; {_score(cell)}"


def _accuracy(cell: Cell) -> str:
    assert cell.group
    return cells.interval(accuracy_of(cell.group), "{:.2f}".format)


def _cost(cell: Cell) -> str:
    costs = [1e6 * each.seconds / each.frames for each in cell.outcomes if each.frames]
    return f"{min(costs):,.0f}" if costs else ""


def _budgets(groups: Sequence[Group]) -> Section:
    configs = {group.task: group.config for group in sorted(groups, key=lambda g: g.config.steps)}
    rows = [
        [
            task,
            f"{c.score} over {c.window} episodes",
            "" if c.solved is None else f"{c.solved:g}",
            cells.count(c.steps),
        ]
        for task, c in ((task, configs[task]) for task in dict.fromkeys(g.task for g in groups))
    ]
    return "The tasks", ["Task", "Score", "Solved at", "Budget of frames"], rows


def _tuning(groups: Sequence[Group]) -> Section:
    """The ladder's rungs share their tuning, and so a row."""
    labels = (group.runs[0].labels for group in groups)
    rows = dict.fromkeys(
        (each.learner, each.task.partition(",")[0], str(each.tuning_runs), each.tuned)
        for each in labels
        if each.tuning_runs
    )
    return "Tuning, on other seeds", ["Learner", "Task", "Runs", "Winner"], list(map(list, rows))
