"""The commands. Each imports torch only when it runs, so that `--help` answers at once."""

import os
import shlex
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import DisallowNone, arg

from delayed_baselines.arguments import (
    Integer,
    Number,
    OptionalInteger,
    OptionalNumber,
    Pairs,
    UsageError,
    Wrappers,
    options_of,
    parse_pairs,
)
from delayed_baselines.config import Q_COLUMNS
from delayed_baselines.cores import usable_cores
from delayed_baselines.sweep_commands import make_report, sweep
from delayed_envs import set_threads
from delayed_plugins import ENVS, LEARNERS, METHODS, REWARDS, PluginError

RunFolder = Annotated[Path, arg(metavar="RUN")]


def list_plugins(check: bool = False) -> int:
    """List the installed environments, learners, methods and dialogue rewards.

    Args:
        check: Also import each one, and report those that are broken.
    """
    status = 0
    for group in (ENVS, LEARNERS, METHODS, REWARDS):
        print(f"{group.kind.capitalize()}s")
        for name in group.names():
            packages = group.packages(name)
            note = ", ".join(packages)
            try:
                if check or len(packages) > 1:
                    group.load(name)
                    note += ": loads"
            except PluginError as error:
                note, status = f"BROKEN: {error}", 1
            print(f"  {name:22}{note}")
    return status


def train(
    env: Annotated[str, arg(metavar="ENV")],
    /,
    algo: str = "ppo",
    method: str | None = None,
    steps: OptionalInteger = None,
    seed: Integer = 0,
    out: Path | None = None,
    n_envs: OptionalInteger = None,
    env_kwargs: Pairs = (),
    algo_kwargs: Pairs = (),
    method_kwargs: Pairs = (),
    wrapper: Wrappers = (),
    policy: str | None = None,
    normalize_reward: DisallowNone[bool | None] = None,
    delay_reward: bool = False,
    independent: bool = False,
    score: str | None = None,
    solved: OptionalNumber = None,
    window: OptionalInteger = None,
    until_solved: bool = False,
    device: str | None = None,
    large_batch: bool = False,
    preset: bool = True,
    resume: bool = False,
    checkpoint_seconds: Number = 60,
    progress: bool = True,
) -> int:
    """Train an agent into a new run folder. Options left out come from the task's preset.

    Args:
        env: A Gymnasium or PettingZoo id, module:id to import a module first, or module:function.
        algo: A learner from `list`.
        method: A method from `list`, or a stack such as trt+n-step; none is the plain learner.
            By default trt, or stas on our team tasks.
        steps: Frames to train for, over all environments. A whole team's step is one frame.
        seed: Seeds the learner, the method and the environments.
        out: The new folder. By default, the next free one under runs/.
        n_envs: Environments stepped together.
        env_kwargs: The environment's options, such as delay=100 gift_reward=0,10.
        algo_kwargs: The learner's options, such as gamma=0.95 n_epochs=4.
        method_kwargs: The method's options, such as model=regression or, in a stack, n-step.n=5.
        wrapper: A wrapper's import path and options, such as my_module:Noise scale=0.1.
        policy: An SB3 policy name. By default it follows the observation space.
        normalize_reward: Scale rewards with SB3's VecNormalize.
        delay_reward: Hold every reward back until the episode ends.
        independent: Give each agent of a team its own learner, in place of a shared one.
        score: What the run is judged by: return, or a key of the last step's info.
        solved: The mean score that counts as solved.
        window: The episodes in a mean score. By default 100.
        until_solved: Stop as soon as the run is solved.
        device: Where the learner and the method run: cpu (the default), cuda or auto.
        large_batch: Use the preset's form for thousands of environments, on the device auto.
        preset: Start from the learner's preset for the task. Otherwise, from its defaults.
        resume: If --out holds this run, go on from its checkpoint.
        checkpoint_seconds: The time between checkpoints.
        progress: Show a progress bar.
    """
    options: dict[str, Any] = {
        "env_kwargs": options_of(env_kwargs),
        "algo_kwargs": options_of(algo_kwargs),
        "method_kwargs": options_of(method_kwargs),
        "wrappers": [{"name": name} | parse_pairs(pairs) for name, *pairs in filter(None, wrapper)],
    }
    if resume and out is None:
        raise UsageError("--resume needs the run's first command, with --out and its folder.")
    from delayed_baselines import accuracy, devices, presets, signals, tasks, training

    devices.tune_torch()
    set_threads(usable_cores())
    config = presets.configure(
        env,
        algo,
        method,
        large_batch,
        preset,
        steps=steps,
        seed=seed,
        n_envs=n_envs,
        policy=policy,
        normalize_reward=normalize_reward,
        delay_reward=delay_reward,
        independent=independent,
        score=score,
        solved=solved,
        window=window,
        until_solved=until_solved,
        device=device,
        **options,
    )
    with signals.stop_request() as stop:
        folder, result = training.train(
            config,
            out,
            progress,
            resume=resume,
            checkpoint_seconds=checkpoint_seconds,
            should_stop=lambda frames: stop.is_set(),
        )
    final, solved_at = dict(result["final"]), result["solved_at"]
    frames, seconds, episodes = (final.pop(key) for key in ("frames", "seconds", "episodes"))
    print(
        f"Training {result['status']}: {frames:,} frames, {episodes:,} episodes, {seconds:.1f} s."
    )
    q_values = {key: final.pop(key) for key in Q_COLUMNS if key in final}
    if final:
        print(f"Mean of the last episodes: {_listed(final)}")
    if q_values:
        print(f"Values of stored states: {_listed(q_values)}")
    if config.solved is not None:
        when = f"at {solved_at['frames']:,} frames" if solved_at else "not yet"
        goal = f"{config.score} of {config.solved:g} over {config.window:,} episodes"
        print(f"Solved ({goal}): {when}.")
    if result.get("credit"):
        print(accuracy.describe(result["credit"]))
    if "replies" in result:
        task: Any = tasks.task_of(config)
        _print_replies(result["replies"], task.corpus.report)
    print(f"Saved in {folder}, with the learning curve in curve.png.")
    if result["status"] == "interrupted":
        print(f"To go on, repeat the command with: --out {shlex.quote(str(folder))} --resume")
    return 130 if result["status"] == "interrupted" else 0


def evaluate(
    run: RunFolder,
    /,
    episodes: Integer = 100,
    seed: Integer = 0,
    deterministic: bool = False,
    env_kwargs: Pairs = (),
    device: str = "cpu",
) -> None:
    """Score a run's agent on new episodes, and a dialogue's on its training and held-out pairs.

    Args:
        run: A folder that `train` wrote.
        episodes: How many to play.
        seed: Chooses the episodes, none of which training has seen.
        deterministic: Take the likeliest action, where training samples one.
        env_kwargs: Changes to the environment's options.
        device: cpu, cuda or auto.
    """
    from delayed_baselines import evaluation

    opened = _open(run, seed, env_kwargs)
    results = evaluation.evaluate(opened, episodes, deterministic, device)
    print(f"{f'{episodes:,} episodes':20}{'mean':>10}{'std':>10}")
    for key in dict.fromkeys(key for result in results for key in result):
        values = [result[key] for result in results if key in result]
        print(f"{key:20}{statistics.fmean(values):10.2f}{statistics.pstdev(values):10.2f}")
    if scored := evaluation.reply_scores(opened, device):
        _print_replies(*scored)


def play(
    target: Annotated[str, arg(metavar="RUN_OR_ENV")],
    /,
    gif: Path | None = None,
    seed: Integer = 0,
    deterministic: bool = False,
    env_kwargs: Pairs = (),
    beam: Integer = 1,
) -> None:
    """Watch or record a run's agent for one episode, or play an environment by keyboard.

    A team's episode is shown beside each agent's credit, if its run has a credit method.
    A dialogue's agent answers the lines that you type, and in its environment you answer one.

    Args:
        target: A run folder to watch, or an environment id to play.
        gif: Record to this file. An agent then needs no window.
        seed: Chooses the episode.
        deterministic: Take the likeliest action, where training samples one.
        env_kwargs: Changes to the environment's options.
        beam: The hypotheses that a dialogue's agent keeps while it answers you. 1 is greedy.
    """
    from delayed_baselines import config, film, playing, tasks

    if gif:
        film.check_gif_path(gif)
    is_run = Path(target).exists() or (os.sep in target and "-v" not in target[-5:])
    run = _open(Path(target), seed, env_kwargs) if is_run else None
    task = (
        run.config
        if run
        else config.RunConfig(target, seed=seed, env_kwargs=options_of(env_kwargs))
    )
    is_typed = not (run and gif) and tasks.is_dialogue_task(task)
    if beam != 1 and not (run and is_typed):
        raise UsageError("--beam is for typing to a dialogue run, without --gif.")
    if is_typed:
        _play_by_typing(run, task, beam, gif or (run and env_kwargs))
        return
    recording = film.Film()
    try:
        if run:
            on_frame = recording.add if gif else playing.watcher()
            result = playing.watch(run, deterministic, on_frame)
        else:
            env = tasks.make_env(task, "rgb_array")
            turns = "".join(f", one for {name}" for name in tasks.agents_of(env))
            print(f"Keys: {', '.join(playing.key_bindings(env))}{turns}. Escape quits.")
            result = playing.play_by_keyboard(env, seed, recording.add)
        print(f"Episode: {_listed(result)}")
    except playing.WindowClosed:
        print("Stopped before the episode ended.")
    if gif:
        film.save_gif(recording.frames.values(), gif)
        print(f"Wrote {gif}")


def explain(
    run: RunFolder,
    /,
    out: Path | None = None,
    seed: Integer = 0,
    deterministic: bool = False,
    env_kwargs: Pairs = (),
) -> None:
    """Show one episode with the credit that a run's method gives each step, and its accuracy.

    Args:
        run: A folder that `train` wrote.
        out: The folder for the table, figure and GIF. By default, explain-SEED in the run.
        seed: Chooses the episode.
        deterministic: Take the likeliest action, where training samples one.
        env_kwargs: Changes to the environment's options.
    """
    from delayed_baselines import accuracy, credit_scoring, explanation

    opened = _open(run, seed, env_kwargs)
    found = explanation.explain(opened, deterministic)
    print(f"Episode: {_listed(found.result)}")
    for name, text in found.exchange.items():
        print(f"{name.capitalize() + ':':11}{text}")
    if not len(found.top_steps):
        print("The method moved no reward in this episode.")
    for step in range(len(found.rewards)) if found.exchange else found.top_steps:
        credit, action = found.leader(step)
        print(
            f"Step {step:4}: reward {found.rewards[step]:7.2f}, credit {credit:7.2f} for {action}"
        )
    for name, credit in zip(found.agents, found.credit.sum(1), strict=False):
        print(f"Credit of {name} in all: {credit:.2f}")
    if found.truth and found.truth.decisive is not None:
        print(f"The decisive step was {found.truth.decisive}.")
    elif found.truth and found.truth.dense is None:
        print("No step was decisive in this episode.")
    if found.truth and (score := credit_scoring.score_credit(opened, deterministic)):
        print(accuracy.describe(score))
    paths = explanation.save_explanation(found, out or opened.folder / f"explain-{seed}")
    print(f"Wrote {', '.join(map(str, paths))}")


def train_prey(
    out: Annotated[Path, arg(metavar="FILE")], /, generations: Integer = 600, seed: Integer = 0
) -> None:
    """Train a prey for EpisodicTag-v0, whose option prey=FILE then uses it.

    Args:
        out: The new JSON file. The defaults give the prey that is shipped.
        generations: Of evolution strategies.
        seed: Seeds the weights and the episodes.
    """
    from delayed_baselines import prey_training

    prey_training.train_prey(out, generations, seed)
    print(prey_training.escape_table(out))
    print(f"Wrote {out}")


def _play_by_typing(run: Any, task: Any, beam: int, has_other_flags: object) -> None:
    from delayed_baselines import tasks
    from delayed_baselines.dialogue import terminal

    if has_other_flags:
        flag = "--env-kwargs" if run else "--gif"
        raise UsageError(f"{flag} has no effect on typed lines. Use it with `play RUN --gif FILE`.")
    if run:
        terminal.chat(run.load_alone(), beam)
    elif result := terminal.answer(tasks.make_env(task), task.seed):
        print(f"Episode: {_listed(result)}")


def _print_replies(scores: Any, corpus_report: str) -> None:
    from delayed_baselines.reports import replies, tables

    tables.print_table("Greedy replies", *replies.table([("Agent", [scores])]))
    print(corpus_report)


def _open(path: Path, seed: int, env_kwargs: Pairs) -> Any:
    from delayed_baselines.devices import tune_torch
    from delayed_baselines.runs import Run

    tune_torch()
    return Run.open(path).changed(seed, options_of(env_kwargs))


def _listed(result: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {round(value, 2):g}" for key, value in result.items())


COMMANDS: dict[str, Callable[..., int | None]] = {
    "list": list_plugins,
    "train": train,
    "eval": evaluate,
    "play": play,
    "explain": explain,
    "sweep": sweep,
    "report": make_report,
    "train-prey": train_prey,
}
