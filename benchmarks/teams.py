"""Reads the stas-* sweeps: episodes to solve Alice & Bob, and STAS between plain and dense PPO."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

from delayed_baselines import folders
from delayed_baselines.plots import save_figure
from delayed_baselines.reports.loading import Group, load_groups, read_curve

BINS = 40  # a point is the mean over a 40th of the budget, and the final return over the last 10th
COLOURS = {"PPO": "tab:grey", "PPO, dense": "tab:green", "PPO + STAS": "tab:blue"}


def binned(group: Group) -> tuple[np.ndarray, np.ndarray, float]:
    """The episodes at each bin's end, (seeds, BINS) mean returns, and the first rollout's."""
    curves = [read_curve(run.folder, run.config) for run in group.runs]
    means = [[part.mean() for part in np.array_split(curve[:, 3], BINS)] for curve in curves]
    episodes = np.array([part[-1] for part in np.array_split(curves[0][:, 2], BINS)])
    return episodes, np.array(means), float(np.mean([curve[0, 3] for curve in curves]))


def compare(name: str, groups: dict[str, Group], axes) -> None:
    """Thresholds are crossed by the mean over seeds."""
    curves = {label: binned(group) for label, group in groups.items()}
    finals = {label: means[:, -BINS // 10 :].mean(1) for label, (_, means, _) in curves.items()}
    plain, dense, start = finals["PPO"].mean(), finals["PPO, dense"].mean(), curves["PPO"][2]
    for label, (episodes, means, _) in curves.items():
        passing = episodes[means.mean(0) >= start + 0.95 * (plain - start)]
        final, gap = finals[label], (finals[label].mean() - plain) / (dense - plain)
        cells = [f"{final.mean():.1f} ({final.min():.1f} to {final.max():.1f})"]
        cells += [
            f"{passing[0]:,.0f}" if len(passing) else "never",
            f"{gap:.0%}" if dense > plain else "",
        ]
        print(f"| {name} | {label} | {' | '.join(cells)} |")
        colour = COLOURS.get(label, "tab:orange")
        axes.plot(episodes, means.mean(0), color=colour, label=label)
        axes.fill_between(episodes, means.min(0), means.max(0), color=colour, alpha=0.15, lw=0)
    axes.set(title=name, xlabel="Episodes", ylabel="Return")
    axes.spines[["top", "right"]].set_visible(False)


def solving(group: Group) -> None:
    results = [folders.read_result(run.folder) for run in group.runs]
    episodes = sorted(r["solved_at"]["episodes"] if r["solved_at"] else np.inf for r in results)
    seconds = max(result["final"]["seconds"] for result in results)
    each = ", ".join(f"{count:,.0f}" for count in episodes)
    print(f"{group.learner}: median {np.median(episodes):,.0f} of {each}; at most {seconds:.0f} s")


def main(sweeps: list[Path], /, figure: Path | None = None) -> None:
    tasks: dict[tuple[str, int], dict[str, Group]] = defaultdict(dict)
    for group in load_groups(sweeps)[0]:
        config = group.config
        if group.statuses.keys() != {"finished"}:
            raise SystemExit(f"{group.learner} on {group.task} has unfinished runs.")
        if config.env == "AliceBob-v0":
            solving(group)
        else:
            label = "PPO, dense" if config.env_kwargs.get("dense") else group.learner
            tasks[config.env[len("Episodic") : -3], config.env_kwargs["n_agents"]][label] = group
    canvas = Figure((10, 6), layout="constrained")
    print("| Task | Learner | Final return | Episodes to 95% of PPO's gain | Gap closed |")
    for index, ((task, n_agents), groups) in enumerate(sorted(tasks.items())):
        compare(
            f"{task}, {n_agents}", groups, canvas.add_subplot(2, -(-len(tasks) // 2), index + 1)
        )
    if figure:
        canvas.legend(
            *canvas.axes[0].get_legend_handles_labels(),
            loc="outside upper center",
            ncols=4,
            frameon=False,
        )
        save_figure(canvas, figure)


if __name__ == "__main__":
    tyro.cli(main)
