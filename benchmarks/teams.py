"""Reads the stas-* sweeps: tables with 95% intervals over seeds, and learning curves."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from delayed_baselines import folders
from delayed_baselines.devices import tune_torch
from delayed_baselines.evaluation import evaluate
from delayed_baselines.plots import save_figure
from delayed_baselines.reports.estimates import median_to_solve
from delayed_baselines.reports.loading import Group, load_groups, read_curve
from delayed_baselines.runs import Run

BINS = 40  # a point is the mean over a 40th of the budget, and the final return over the last 10th
STAS, DENSE = "PPO + STAS", "PPO, dense"
COLOURS = {"PPO": "grey", "PPO + uniform": "tab:olive", DENSE: "tab:green", STAS: "tab:blue"}
COLOURS |= {"QMIX": "tab:red", "COMA": "tab:purple", "SQDDPG": "tab:orange"}


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds, and half of its Student's interval."""
    return values.mean(0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def cell(values: Sequence[float] | np.ndarray) -> str:
    return "{:.1f} ± {:.1f}".format(*interval(np.array(values)))


def binned(group: Group) -> tuple[np.ndarray, np.ndarray]:
    """The episodes at each bin's end, and (seeds, BINS) mean returns in training."""
    curves = [read_curve(run.folder, run.config) for run in group.runs]
    fine = np.linspace(0, curves[0][-1, 2], 10 * BINS + 1)[1:].reshape(BINS, 10)
    return fine[:, -1], np.array([np.interp(fine, *curve[:, 2:].T).mean(1) for curve in curves])


def greedy(group: Group, episodes: int) -> list[float]:
    played = (evaluate(Run.open(run.folder), episodes, deterministic=True) for run in group.runs)
    return [fmean(result["return"] for result in results) for results in played]


def to_reach(level: float, episodes: np.ndarray, returns: np.ndarray) -> str:
    passing = episodes[returns.mean(0) >= level]
    return f"{passing[0]:,.0f}" if len(passing) else "never"


def compare(groups: dict[str, Group], axes: Axes, evaluated: int) -> None:
    curves = {label: binned(group) for label, group in groups.items()}
    # Before any update, every learner plays at random.
    runs = [run for group in groups.values() for run in group.runs]
    start = fmean(read_curve(run.folder, run.config)[0, 3] for run in runs)
    print(f"The first episodes earn {start:.1f}.")
    last = " STAS to the same |" * (STAS in curves)
    print(f"| Learner | Final | Greedy | To 95% of its gain |{last}")
    for label, (episodes, returns) in curves.items():
        final = returns[:, -BINS // 10 :].mean(1)
        level = start + 0.95 * (final.mean() - start)
        cells = [cell(final), cell(greedy(groups[label], evaluated))]
        cells += [to_reach(level, *curves[name]) for name in (label, STAS) if name in curves]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
        mean, half = interval(returns)
        colour = axes.plot(episodes, mean, color=COLOURS.get(label), label=label)[0].get_color()
        axes.fill_between(episodes, mean - half, mean + half, color=colour, alpha=0.15, lw=0)
    axes.set(ylabel="Return")


def solving(groups: dict[str, Group], axes: Axes) -> None:
    print("| Learner | Solved | Median | Interval | First treasure | From there | Seconds |")
    for label, group in groups.items():
        results = [folders.read_result(run.folder) for run in group.runs]
        costs = np.array(
            [r["solved_at"]["episodes"] if r["solved_at"] else np.inf for r in results]
        )
        curves = [read_curve(run.folder, run.config) for run in group.runs]
        firsts = np.array([curve[curve[:, 3] > 0, 2].min(initial=np.inf) for curve in curves])
        solved, seconds = np.isfinite(costs), fmean(r["final"]["seconds"] for r in results)
        median = "{:,.0f} | {:,.0f} to {:,.0f}".format(*median_to_solve(costs))
        after = np.median(costs[solved] - firsts[solved]) if solved.any() else np.inf
        median += f" | {np.median(firsts):,.0f} | {after:,.0f}"
        print(f"| {label} | {solved.sum()} of {len(costs)} | {median} | {seconds:.0f} |")
        budget = group.config.steps // 40  # in episodes that run to the time limit
        ends = [0, *np.sort(costs[solved]), budget]
        shares = np.minimum(np.arange(len(ends)), solved.sum()) / len(costs)
        axes.step(np.maximum.accumulate(ends), shares, where="post", color=COLOURS[label])
    axes.set(ylabel="Share of seeds solved")


def panel_of(group: Group) -> str:
    """Its task. The dense reward has the same returns, so it shares the episodic one's."""
    config = group.config
    if config.env == "AliceBob-v0":
        return "Alice & Bob"
    return f"{config.env[len('Episodic') : -3]}, {config.env_kwargs.get('n_agents', 3)} agents"


def main(sweeps: list[Path], /, figure: Path | None = None, evaluated: int = 320) -> None:
    """Each final agent also plays `evaluated` episodes greedily."""
    tune_torch()
    panels: dict[str, dict[str, Group]] = defaultdict(dict)
    for group in (group for sweep in sweeps for group in load_groups([sweep])[0]):
        if group.statuses.keys() != {"finished"}:
            raise SystemExit(f"{group.learner} on {group.task} has unfinished runs.")
        if panels[panel_of(group)].setdefault(group.learner, group) is not group:
            raise SystemExit(f"Two sweeps have {group.learner} on {group.task}: read them apart.")
    columns = min(len(panels), 3 if len(panels) % 3 == 0 else 2)
    rows = -(-len(panels) // columns)
    canvas = Figure((max(8, 4 * columns), 3.4 * rows + 0.6), layout="constrained")
    for index, (name, found) in enumerate(panels.items(), 1):
        groups = {label: found[label] for label in COLOURS if label in found} | found
        print(f"\n{name}")
        axes = canvas.add_subplot(rows, columns, index, title=name, xlabel="Episodes")
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", nbins=5)
        if name == "Alice & Bob":
            solving(groups, axes)
        else:
            compare(groups, axes, evaluated)
    if figure:
        handles = canvas.axes[-1].get_legend_handles_labels()
        canvas.legend(
            *handles, loc="outside upper center", ncols=(3, 4, 7)[columns - 1], frameon=False
        )
        save_figure(canvas, figure)


if __name__ == "__main__":
    tyro.cli(main)
