"""Ranks some runs beside the results that ship: prints the tables, and writes the files."""

from collections.abc import Sequence
from pathlib import Path

from delayed_baselines.reports import tables
from delayed_baselines.reports.leaderboard import page
from delayed_baselines.reports.leaderboard.stored import RESULTS, shipped_records, to_json
from delayed_baselines.reports.loading import Group, Record, grouped, load_records, split_settings
from delayed_baselines.sweeps.plan import plan, task_positions
from delayed_baselines.sweeps.spec import read_sweep
from delayed_plugins.files import write_atomically

SWEEP, PAGE = "leaderboard", "leaderboard.md"


def leaderboard_groups(records: Sequence[Record] = ()) -> list[Group]:
    """The shipped groups, with those of `records` in place of any with their task and learner."""

    def place(record: Record) -> object:
        return split_settings(record.config)[0], record.labels.learner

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
    groups = leaderboard_groups(records)
    for section in page.sections(groups):
        if "solved, and frames" in section[0]:
            tables.print_table(*section)
    print("", *page.advice(groups), sep="\n")
    write_atomically(out / PAGE, page.markdown(groups))
    write_atomically(out / RESULTS, to_json(groups))
