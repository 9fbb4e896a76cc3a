"""Ranks some runs beside the results that ship: prints the tables, and writes the files."""

from collections.abc import Sequence
from pathlib import Path

from delayed_baselines.config import TASK_FIELDS, as_text, flatten
from delayed_baselines.reports import tables
from delayed_baselines.reports.leaderboard import page
from delayed_baselines.reports.leaderboard.stored import RESULTS, shipped_records, to_json
from delayed_baselines.reports.loading import Group, Record, grouped, load_records
from delayed_baselines.sweeps.plan import plan, task_positions
from delayed_baselines.sweeps.spec import read_sweep
from delayed_plugins.files import write_atomically

SWEEP, PAGE = "leaderboard", "leaderboard.md"


def comparable(records: Sequence[Record]) -> list[Record]:
    """Those with one of the sweep's seeds and tasks, and that task's learner and budget."""
    sweep, fixed = read_sweep(SWEEP), (*TASK_FIELDS, "algo", "steps")
    tasks = {
        first.task: {k: as_text(v) for k, v in flatten(first.choices).items() if k[0] in fixed}
        for first, *_ in plan(sweep)
    }

    def fits(record: Record) -> bool:
        planned, settings = tasks.get(record.labels.task), record.config.settings()
        options = {key for key in settings if key[0] == "env_kwargs"}
        return bool(planned and planned.items() <= settings.items() and options <= planned.keys())

    return [each for each in records if each.config.seed in sweep.seeds and fits(each)]


def leaderboard_groups(records: Sequence[Record] = ()) -> list[Group]:
    """The shipped groups, with those of `records` in place of any with their task and learner."""

    def place(record: Record) -> object:
        return record.labels.task, record.labels.learner

    taken = set(map(place, records))
    groups = grouped([*records, *(each for each in shipped_records() if place(each) not in taken)])
    positions = task_positions(plan(read_sweep(SWEEP)))
    return sorted(groups, key=lambda group: positions.get(group.task, len(positions)))


def write_leaderboard(roots: Sequence[Path], out: Path) -> None:
    records = load_records(roots) if roots else []
    if any(record.labels.is_tuning for record in records):
        raise ValueError("There are only tuning runs so far, which are never ranked.")
    is_ours = (out / PAGE).is_file() and page.HEADING.encode() in (out / PAGE).read_bytes()
    for path in (out / name for name in (PAGE, RESULTS) if (out / name).exists() and not is_ours):
        raise ValueError(f"{path} is not from a report, so it stays. Choose another --out.")
    ranked = comparable(records)
    groups = leaderboard_groups(ranked)
    for section in page.sections(groups):
        if "solved, and frames" in section[0]:
            tables.print_table(*section)
    print("", *page.advice(groups), sep="\n")
    if records:
        print(f"\nYour runs ranked: {len(ranked):,}. They replace any shipped under their names.")
    if left_out := len(records) - len(ranked):
        print(f"Left out: {left_out:,}, whose task, learner, steps or seed is not the sweep's.")
    write_atomically(out / PAGE, page.markdown(groups))
    write_atomically(out / RESULTS, to_json(groups))
