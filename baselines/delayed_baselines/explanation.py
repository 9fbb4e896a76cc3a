"""Shows where a method put one episode's reward, beside the frames."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from delayed_baselines.accuracy import Truth
from delayed_baselines.credit_scoring import credit_of, has_credit, truth_of
from delayed_baselines.evaluation import episodes_of, play_episode
from delayed_baselines.film import Film, save_gif
from delayed_baselines.folders import text_cell, write_csv
from delayed_baselines.plots import save_figure
from delayed_baselines.runs import Run
from delayed_baselines.tasks import make_env, task_of
from delayed_plugins.tokens import is_dialogue
from delayed_wrappers.sb3.per_agent import agents_of

KEY_FRAMES, MAX_LEGEND = 5, 20
CREDIT_COLOUR, REWARD_COLOUR, TRUTH_COLOUR = "tab:blue", "tab:orange", "black"


@dataclass(frozen=True)
class Explanation:
    agents: Sequence[str]
    """A team's names, or none. `credit` and `actions` have a row for each, or one."""
    rewards: np.ndarray
    credit: np.ndarray
    actions: list[list[str]]
    evidence: Mapping[str, np.ndarray]
    film: Film
    result: dict[str, float]
    exchange: Mapping[str, str] = field(default_factory=dict)
    """A dialogue's source, reply and reference."""
    truth: Truth | None = None

    @property
    def top_steps(self) -> np.ndarray:
        """In time order, those with a team's largest credit, or that a lone agent's moved most."""
        moved = np.abs(self.credit if self.agents else self.credit - self.rewards).max(0)
        return np.sort(
            np.argsort(-moved, kind="stable")[: min(KEY_FRAMES, np.count_nonzero(moved))]
        )

    def leader(self, step: int) -> tuple[float, str]:
        """The step's largest credit, and the action that it is for."""
        index = int(np.abs(self.credit[:, step]).argmax())
        owner = f"{self.agents[index]}: " if self.agents else ""
        return self.credit[index, step], owner + self.actions[index][step]


def can_draw(env: gym.Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())


def explain(run: Run, deterministic: bool = False) -> Explanation:
    """Play one episode, and ask the run's method or learner for its credit."""
    if not has_credit(run):
        trained = f"--algo {run.config.algo} --method {run.config.method}"
        raise ValueError(f"{run.folder} was trained with {trained}: it has no credit to show.")
    film, env = Film(), make_env(run.config)
    agent, taken, result = play_episode(run, deterministic, film.add if can_draw(env) else None)
    team = range(len(taken[0].dones))
    slots = episodes_of(taken, team)
    names = getattr(task_of(run.config), "action_names", ())
    actions = [
        [names[a] if names and a.ndim == 0 else str(a.round(2)) for a in slots[index].actions]
        for index in range(len(slots))
    ]
    rewards, credit = slots.pad(slots.rewards).mean(0), credit_of(agent, slots, taken)
    evidence = agent.explain(slots) if hasattr(agent, "explain") else {}
    agents = [str(name) for name in agents_of(env)]
    last = taken[-1].infos[0] if is_dialogue(env.observation_space) else {}
    exchange: dict[str, str] = {
        key: last[key] for key in ("source", "reply", "reference") if key in last
    }
    return Explanation(
        agents, rewards, credit, actions, evidence, film, result, exchange, truth_of(taken, team)
    )


def save_explanation(explanation: Explanation, folder: Path) -> list[Path]:
    """Write the table, the figure and, if the task can be drawn, the animation."""
    paths = [folder / "credit.csv", folder / "credit.png"]
    _save_table(explanation, paths[0])
    save_figure(_figure(explanation), paths[1])
    if explanation.film.frames:
        paths.append(folder / "credit.gif")
        save_gif(animation(explanation), paths[2])
    return paths


def _save_table(explanation: Explanation, path: Path) -> None:
    suffixes = [f" {name}" for name in explanation.agents] or [""]
    actions = explanation.actions
    if explanation.exchange:  # whose tokens are the user's text
        actions = [list(map(text_cell, row)) for row in actions]
    columns = {
        "step": np.arange(len(explanation.rewards)),
        **{f"action{s}": row for s, row in zip(suffixes, actions, strict=True)},
        "reward": explanation.rewards,
        **{f"credit{s}": row for s, row in zip(suffixes, explanation.credit, strict=True)},
        **{name: v.ravel() for name, v in explanation.evidence.items() if _is_one_row(v)},
    }
    if (truth := explanation.truth) and truth.dense is not None:
        columns["dense reward"] = truth.dense
    elif truth:
        columns["is decisive"] = (np.arange(len(explanation.rewards)) == truth.decisive).astype(int)
    steps = zip(*columns.values(), strict=True)
    write_csv(path, [dict(zip(columns, step, strict=True)) for step in steps])


def _figure(explanation: Explanation) -> Figure:
    has_frames = explanation.film.frames and not explanation.exchange  # its text is the title
    frames = [f"frame {step}" for step in explanation.top_steps] if has_frames else []
    rows = {"credit": 3.4 if explanation.exchange else 2.4} | {
        n: 1.5 if _is_one_row(v) else 4 for n, v in explanation.evidence.items()
    }
    heights = [2.6] * bool(frames) + list(rows.values())
    figure = Figure((10, sum(heights)), layout="constrained")
    mosaic: Any = [frames] * bool(frames) + [[name] * (len(frames) or 1) for name in rows]
    axes = figure.subplot_mosaic(mosaic, height_ratios=heights)
    for name, step in zip(frames, explanation.top_steps, strict=False):
        axes[name].imshow(explanation.film.nearest(step))
        credit, action = explanation.leader(step)
        title = f"Step {step}: credit {credit:+.2f}\n{textwrap.shorten(action, 26)}"
        axes[name].set_title(title, fontsize=10, parse_math=False)
        axes[name].set_axis_off()
    if explanation.agents:
        figure.suptitle(f"The team's true return: {explanation.rewards.sum():.2f}", fontsize=11)
    if explanation.exchange:
        lines = (f"{name.capitalize()}: {text}" for name, text in explanation.exchange.items())
        figure.suptitle("\n".join(lines), x=0.06, ha="left", fontsize=11, parse_math=False)
    _plot_credit(axes["credit"], explanation)
    for name, values in explanation.evidence.items():
        _plot_evidence(axes[name], name, values)
        axes[name].sharex(axes["credit"])
    return figure


def _plot_credit(axes: Axes, explanation: Explanation) -> None:
    steps, paid = np.arange(len(explanation.rewards)), np.flatnonzero(explanation.rewards)
    agents, credit = explanation.agents, explanation.credit
    if agents:  # a team's one payout would flatten its many small credits, so it is left out
        palette = colormaps["tab10" if len(agents) <= 10 else "tab20"]
        axes.set_prop_cycle(color=palette(np.arange(palette.N)))
        axes.plot(steps, credit.T, marker=".", label=list(agents))
    else:
        axes.vlines(steps, 0, credit[0], CREDIT_COLOUR, linewidth=2, label="credit")
        rewards = explanation.rewards[paid]
        axes.plot(paid, rewards, "o", color=REWARD_COLOUR, ms=4, label="true reward")
    if (truth := explanation.truth) and truth.dense is not None:
        axes.plot(steps, truth.dense, "--", color=TRUTH_COLOUR, linewidth=1, label="dense reward")
    elif truth and truth.decisive is not None:
        axes.axvline(truth.decisive, color=TRUTH_COLOUR, ls=":", zorder=0, label="decisive step")
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.set(xlabel="Step", ylabel="Credit" if agents else "Reward")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if explanation.exchange:
        axes.set_xticks(steps, explanation.actions[0], rotation=30, parse_math=False)
        axes.set(xlabel="Token", xlim=(-0.6, len(steps) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
    if len(agents) <= MAX_LEGEND:
        style: Any = {"ncols": 3} if len(agents) < 4 else {"ncols": 4, "fontsize": 7}
        axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), **style)


def _plot_evidence(axes: Axes, name: str, values: np.ndarray) -> None:
    axes.set_title(name.capitalize(), loc="left", fontsize=10, parse_math=False)
    if values.ndim == 1:
        axes.step(np.arange(len(values)), values, where="mid")
        axes.spines[["top", "right"]].set_visible(False)
        return
    # The first step can attend only to itself, and its weight of 1 would leave the rest dark.
    top = np.quantile(values, 0.999)
    image = axes.imshow(values, aspect="auto", interpolation="nearest", vmax=top)
    axes.figure.colorbar(image, ax=axes, pad=0.01, extend="max")
    if _is_one_row(values):
        axes.set_yticks([])
    else:
        axes.set(xlabel="Earlier step", ylabel="Step")


def _is_one_row(values: np.ndarray) -> bool:
    return values.ndim == 1 or len(values) == 1


def animation(explanation: Explanation) -> Iterator[np.ndarray]:
    """Each frame beside the credit chart, on which the steps still to come are faded."""
    frame_height = len(explanation.film.nearest(0))
    height = max(frame_height, 300)
    figure = Figure((4.8, height / 100), dpi=100, layout="constrained")
    axes = figure.subplots()
    _plot_credit(axes, explanation)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    chart = np.asarray(canvas.buffer_rgba())[..., :3]  # drawn once: Matplotlib is the slow part
    faded = (191 + chart // 4).astype(np.uint8)
    top, bottom = len(chart) - int(axes.bbox.y1), len(chart) - int(axes.bbox.y0) - 1
    for time, frame in explanation.film.frames.items():
        now = int(axes.transData.transform((time - 0.5, 0))[0]) + 1
        panel = chart.copy()
        if time < len(explanation.rewards):
            panel[top:bottom, now:] = faded[top:bottom, now:]
        padding = ((0, max(0, len(panel) - frame_height)), (0, 0), (0, 0))
        yield np.hstack([np.pad(frame[: len(panel)], padding), panel])
