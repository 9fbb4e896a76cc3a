"""Makes a report: prints its tables, and writes its files."""

import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib

from delayed_baselines.config import Q_COLUMNS
from delayed_baselines.reports import figures, tables
from delayed_baselines.reports.loading import load_groups
from delayed_baselines.reports.summaries import summarise
from delayed_plugins.files import atomic, write_atomically

REPORT = "report.md"


def write_report(roots: Sequence[Path], out: Path, solved: float | None = None) -> None:
    """Report on every run under `roots`. The files in `out` replace an earlier report's."""
    groups, copies = load_groups(roots, solved)
    summaries = summarise(groups)
    remarks = tables.notes(summaries, copies)
    earlier = _earlier_figures(out)
    tables.print_tables(summaries, remarks)
    # First, so that a report which is cut short is still known for one.
    write_atomically(out / REPORT, tables.markdown(summaries, remarks, []))
    tables.write_csv_files(summaries, out)
    names = []
    with matplotlib.rc_context(figures.STYLE):
        for name, figure in figures.draw(summaries):
            for suffix in ("png", "pdf"):
                with atomic(out / f"{name}.{suffix}") as scratch:
                    figure.savefig(scratch)
                figure.set_layout_engine("none")  # laying out takes longer than drawing
            names.append(name)
    write_atomically(out / REPORT, tables.markdown(summaries, remarks, [f"{n}.png" for n in names]))
    for path in earlier:
        if path.stem not in names:
            path.unlink()


def _earlier_figures(out: Path) -> list[Path]:
    """The figures of the report in `out`. Files of those names that are no report's are refused."""
    drawn = "|".join(["curves", "solving", "improvement", *Q_COLUMNS])
    ours = rf"({drawn})(-\d+)?\.(png|pdf)|(summary|runs|curves)\.csv|report\.md"
    present = [path for path in out.glob("*") if re.fullmatch(ours, path.name)]
    is_report = (out / REPORT).is_file() and tables.KEY[:30].encode() in (out / REPORT).read_bytes()
    if present and not is_report:
        raise ValueError(f"{present[0]} is not from a report, so it stays. Choose another --out.")
    return [path for path in present if path.suffix in (".png", ".pdf")]
