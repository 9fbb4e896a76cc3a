"""The learning curve of one run."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from delayed_baselines.config import RunConfig
from delayed_plugins.files import atomic


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=130)


def save_learning_curve(config: RunConfig, rows: list[dict[str, float]], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for key in dict.fromkeys([config.score, "return"]):
        known = [row for row in rows if key in row]
        axes.plot([row["frames"] for row in known], [row[key] for row in known], label=key)
    if config.solved is not None:
        axes.axhline(config.solved, color="grey", linestyle="--", linewidth=1, label="solved")
    axes.set_title(f"{config.env}: {config.algo}, method {config.method}", parse_math=False)
    axes.set(xlabel="Frames", ylabel=f"Mean of the last {config.window:,} episodes")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    save_figure(figure, path)
