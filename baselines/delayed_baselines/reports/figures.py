"""A report's figures, sized for a paper's page: 7 inches wide, with 8-point text."""

import itertools
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from delayed_baselines.config import Q_COLUMNS
from delayed_baselines.reports.estimates import Estimate
from delayed_baselines.reports.summaries import Summary, column

WIDTH = 7.0
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "text.parse_math": False,  # labels are users' text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.constrained_layout.w_pad": 0.06,
    "savefig.dpi": 200,
}
# Okabe and Ito's, which colour-blind readers can tell apart. Plain learners are grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREYS = ("#A6A6A6", "#666666", "#000000")
DASHES = {"-": "o", "--": "s", "-.": "^", ":": "D"}  # each with its marker
MAX_PANELS, MAX_COLUMNS, MAX_ROWS = 12, 4, 48

Task = list[Summary]
Looks = dict[str, dict[str, Any]]


def draw(summaries: Sequence[Summary]) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name. Call it within `STYLE`. Many tasks take several pages."""
    tasks = [list(same) for _, same in itertools.groupby(summaries, lambda s: s.group.task)]
    looks = _looks(summaries)
    solvable = [task for task in tasks if task[0].group.config.solved is not None]
    methods = (
        [s for s in task if s.baseline and s.group.config.method != "none"] for task in tasks
    )
    compared = list(filter(None, methods))
    rows = max(1, MAX_ROWS // max(map(len, tasks)))
    pages: list[tuple[str, Any, list[Task], int]] = [
        ("curves", _curves, tasks, MAX_PANELS),
        ("solving", _solving, solvable, rows),
        ("improvement", _improvement, compared, rows),
    ]
    for q, title in Q_COLUMNS.items():
        valued = ([_with_curve(s, q) for s in task if q in s.q_curves] for task in tasks)
        pages.append((q, partial(_curves, title=title), list(filter(None, valued)), MAX_PANELS))
    for name, drawer, shown, page_size in pages:
        for page, first in enumerate(range(0, len(shown), page_size), 1):
            figure = drawer(shown[first : first + page_size], looks)
            yield (name if page == 1 else f"{name}-{page}"), figure


def _with_curve(summary: Summary, q_column: str) -> Summary:
    frames, curve = summary.q_curves[q_column]
    return replace(summary, frames=frames, curve=curve)


def _looks(summaries: Sequence[Summary]) -> Looks:
    """A colour and dash for each learner, the same in every figure."""
    looks = {}
    for is_plain, colours in ((True, GREYS), (False, COLOURS)):
        names = [
            s.group.learner for s in summaries if (s.group.config.method == "none") == is_plain
        ]
        palette = colours[-len(set(names)) :] if is_plain else colours  # a lone one is black
        styles = itertools.cycle(itertools.product(DASHES, palette))
        for name, (dash, colour) in zip(dict.fromkeys(names), styles, strict=False):
            looks[name] = {"color": colour, "linestyle": dash}
    return looks


def _marker(look: dict[str, Any]) -> dict[str, Any]:
    return {"marker": DASHES[look["linestyle"]], "markersize": 4}


def _page(
    tasks: list[Task], looks: Looks, width: float, height: float, has_markers: bool = False
) -> Figure:
    """A figure with room for axes of this size, above a legend."""
    present = {summary.group.learner for task in tasks for summary in task}
    names = [name for name in looks if name in present]
    labels = [textwrap.fill(name, int(14 * width)) for name in names]
    columns = min(len(names), max(1, int(width / (0.5 + 0.06 * max(map(len, labels))))))
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure = Figure((width, height + 0.1 + 0.17 * lines), layout="constrained")
    styles = [looks[name] | (_marker(looks[name]) if has_markers else {}) for name in names]
    handles = [Line2D([], [], linewidth=1.4, **style) for style in styles]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _curves(tasks: list[Task], looks: Looks, title: str | None = None) -> Figure:
    """Of the score, or of what has that `title`."""
    configs = [task[0].group.config for task in tasks]
    variants = set(Counter(config.env for config in configs).values())
    # A row for each environment, where they have as many variants.
    columns = variants.pop() if len(variants) == 1 else 0
    columns = columns if 1 < columns <= MAX_COLUMNS else min(len(tasks), 3)
    rows = math.ceil(len(tasks) / columns)
    width = WIDTH if columns > 1 else 0.65 * WIDTH
    figure = _page(tasks, looks, width, rows * (0.55 + min(0.72 * width / columns, 2.3)))
    is_one_scale = len({(c.score, c.solved) for c in configs}) == 1 and bool(configs[0].solved)
    grid = figure.subplots(rows, columns, squeeze=False, sharey=is_one_scale and not title)
    for index, (axes, task) in enumerate(itertools.zip_longest(grid.flat, tasks)):
        if task is None:
            axes.remove()
            continue
        _draw_curves(axes, task, looks, None if title else configs[index].solved)
        axes.set_title(_wrapped(task[0].group.task, int(14 * width / columns)))
        if index % columns == 0 or configs[index].score != configs[index - 1].score:
            axes.set_ylabel(f"{title or configs[index].score} (IQM)")
        if index + columns >= len(tasks):
            axes.set_xlabel("Frames")
    return figure


def _draw_curves(axes: Axes, task: Task, looks: Looks, solved: float | None) -> None:
    for summary in task:
        look, (value, low, high) = looks[summary.group.learner], summary.curve
        axes.fill_between(summary.frames, low, high, color=look["color"], alpha=0.16, linewidth=0)
        axes.plot(summary.frames, value, linewidth=1.2, marker="." * (len(value) == 1), **look)
    if solved is not None:
        axes.axhline(solved, color="#BBBBBB", linestyle=":", linewidth=0.8, zorder=0)
    axes.set_xlim(left=0)
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=FuncFormatter(_tick_label))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _solving(tasks: list[Task], looks: Looks) -> Figure:
    figure = _page(tasks, looks, WIDTH, _rows_height(tasks), has_markers=True)
    for axes, unit in zip(figure.subplots(1, 2, sharey=True), ("frames", "seconds"), strict=True):
        name, placed = f"{unit}_to_solve", _place_rows(axes, tasks)
        reach = max(column(summary.group, unit).max() for _, summary in placed) or 1
        never = 1.18 * reach
        for y, summary in placed:
            look, costs = looks[summary.group.learner], column(summary.group, name)
            _draw_interval(axes, y, Estimate(*np.minimum(getattr(summary, name), never)), look)
            solved = costs[np.isfinite(costs)]
            axes.plot(solved, np.full_like(solved, y), "|", color=look["color"], markersize=5)
            if len(solved) < len(costs):
                count = f"{len(costs) - len(solved)} of {len(costs)}"
                axes.text(1.035 * never, y, count, va="center", fontsize=6, color=look["color"])
        ticks = [t for t in MaxNLocator(5).tick_values(0, reach) if t <= 1.02 * reach]
        axes.set_xticks([*ticks, never], [*map(_tick_label, ticks), "never"])
        axes.axvline(1.09 * reach, color="#BBBBBB", linestyle=":", linewidth=0.8)
        axes.set(xlim=(0, 1.2 * never), xlabel=f"{unit.capitalize()} to solve (runs and median)")
    return figure


def _improvement(tasks: list[Task], looks: Looks) -> Figure:
    figure = _page(tasks, looks, 0.75 * WIDTH, _rows_height(tasks), has_markers=True)
    axes = figure.subplots()
    for y, summary in _place_rows(axes, tasks):
        _draw_interval(axes, y, summary.improvement, looks[summary.group.learner])
    axes.axvline(0.5, color="#888888", linestyle=":", linewidth=0.8)
    axes.set(xlim=(-0.03, 1.03), xlabel="Probability of improvement over its algo with no method")
    return figure


def _rows_height(tasks: list[Task]) -> float:
    return 0.55 + len(tasks) * max(0.4, 0.1 * (1 + max(map(len, tasks))))


def _place_rows(axes: Axes, tasks: list[Task]) -> list[tuple[float, Summary]]:
    """Give each task a band, and return the height of each learner's row."""
    axes.set_yticks(range(len(tasks)), [_wrapped(task[0].group.task, 30) for task in tasks])
    axes.set_ylim(len(tasks) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    for index in range(0, len(tasks), 2):
        axes.axhspan(index - 0.5, index + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    return [
        (index - 0.5 + (position + 1) / (len(task) + 1), summary)
        for index, task in enumerate(tasks)
        for position, summary in enumerate(task)
    ]


def _draw_interval(axes: Axes, y: float, estimate: Estimate, look: dict[str, Any]) -> None:
    points = [estimate.low, estimate.value, estimate.high]
    axes.plot(points, [y] * 3, linewidth=1, markevery=[1], **look, **_marker(look))


def _tick_label(value: float, position: int | None = None) -> str:
    return EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}"


def _wrapped(label: str, width: int) -> str:
    """The environment on a line of its own, above its options."""
    return "\n".join(textwrap.fill(part, width) for part in label.split(", ", 1))
