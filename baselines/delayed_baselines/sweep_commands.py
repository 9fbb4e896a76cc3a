"""The `sweep` and `report` commands."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from delayed_baselines.arguments import Number, OptionalInteger, OptionalNumber, UsageError
from delayed_baselines.cores import torch_threads, usable_cores
from delayed_plugins import check_range

if TYPE_CHECKING:
    from delayed_baselines.sweeps.driver import Driver
    from delayed_baselines.sweeps.pools import Pool

MAX_WORKERS = 1024


def sweep(
    sweep: Annotated[str, arg(metavar="NAME_OR_FILE")],
    /,
    out: Path | None = None,
    dry_run: bool = False,
    only: str = "",
    method: str | None = None,
    pause_at: OptionalInteger = None,
    seeds: OptionalInteger = None,
    steps: OptionalInteger = None,
    device: str | None = None,
    workers: OptionalInteger = None,
    ray: Annotated[str | None, arg(metavar="ADDRESS")] = None,
    cpus_per_run: OptionalNumber = None,
    gpus_per_run: Number = 0,
    checkpoint_seconds: Number = 60,
    report: bool = True,
) -> int:
    """Train a grid of tasks, learners, methods and seeds. The same command continues it.

    Args:
        sweep: A TOML file, or the name of a built-in sweep, such as smoke, trt-delay or stas-3.
        out: The folder. By default runs/NAME.
        dry_run: Check the settings and list the runs, with nothing trained or written.
        only: Train only the groups whose line in a dry run has all these words, such as "111 BLEU".
        method: Train this method alone, in place of the file's methods and plain learners.
        pause_at: Pause each run at so many frames. Without it, the same command continues them.
        seeds: Report on this many seeds, in place of the file's.
        steps: Frames for each run, in place of the file's.
        device: cpu, cuda or auto, in place of the file's.
        workers: Runs at once on this machine. By default, as many as its cores allow.
        ray: Train on this Ray cluster: HOST:PORT, or auto.
        cpus_per_run: By default 1, or OMP_NUM_THREADS.
        gpus_per_run: With --ray: 0.25 puts four runs on a GPU. It makes cuda the device.
        checkpoint_seconds: The time between a run's checkpoints.
        report: End with a report, in OUT/report.
    """
    from delayed_baselines import folders, signals
    from delayed_baselines.sweeps import display, spec
    from delayed_baselines.sweeps.driver import Driver

    check_range("--checkpoint-seconds", checkpoint_seconds, 0, 10**9)
    device = device or ("cuda" if gpus_per_run else None)
    out = out or Path("runs", Path(sweep).stem)
    if out.is_file() or (out / folders.CONFIG).exists():
        raise UsageError(f"{out} is a file or a single run. Choose another --out.")
    if pause_at is not None:
        check_range("--pause-at", pause_at, 1, 10**12)
    planned = spec.read_sweep(sweep, seeds, steps=steps, device=device)
    if method is not None:
        planned = spec.with_method(planned, method)
    driver = Driver(planned, out, checkpoint_seconds, only, pause_at or math.inf)
    with ExitStack() as stack:
        is_held = (out / folders.LOCK).exists() and not dry_run
        if is_held:  # so that a second sweep is refused before it starts any worker
            stack.enter_context(folders.locked(out))
        pool = stack.enter_context(closing(_pool(driver, workers, ray, cpus_per_run, gpus_per_run)))
        driver.resolve(pool)
        if not (is_held or dry_run):  # only now, so that a mistake leaves no folder
            stack.enter_context(folders.locked(out))
        driver.check_folder()
        if dry_run:
            print(*driver.describe(), sep="\n")
            return 0
        with signals.stop_request() as stop, display.showing() as shown:
            driver.run(pool, shown, stop)
        pool.close()
        print(*_closing_lines(driver, stop.is_set()), sep="\n")
        if report and not stop.is_set():
            make_report((out,), leaderboard=sweep == "leaderboard")
    return 130 if stop.is_set() else 1 if driver.tally.failed else 0


def make_report(
    folders: Annotated[tuple[Path, ...], arg(metavar="DIR ...")] = (),
    /,
    out: Path | None = None,
    solved: OptionalNumber = None,
    leaderboard: bool = False,
) -> None:
    """Compare all the runs under some folders: a table, CSV, Markdown and plots.

    Args:
        folders: Sweeps, runs, or folders that hold them.
        out: Where to write. By default DIR/report for one folder, and ./report for several.
        solved: Judge the runs by this score, in place of their own thresholds.
        leaderboard: Rank the runs, if any, beside the shipped results of the sweep leaderboard.
    """
    if leaderboard and solved is not None:
        raise UsageError("The leaderboard's thresholds are fixed. Leave out --solved.")
    if not (folders or leaderboard):
        raise UsageError("Give at least one folder of runs.")
    out = out or (folders[0] if len(folders) == 1 else Path()) / "report"
    if out.is_file():
        raise UsageError(f"{out} is a file, and a report needs a folder.")
    if leaderboard:
        from delayed_baselines.reports.leaderboard.writing import PAGE, write_leaderboard

        write_leaderboard(folders, out)
        print(f"Wrote {out / PAGE}, with scores, credit accuracy and cost.")
        return
    from delayed_baselines.reports.writing import REPORT, write_report

    write_report(folders, out, solved)
    print(f"Wrote {out / REPORT}, with CSV files and plots beside it.")


def _pool(
    driver: "Driver", workers: int | None, ray: str | None, cpus: float | None, gpus: float
) -> "Pool":
    from delayed_baselines.sweeps.pools import LocalPool
    from delayed_baselines.sweeps.worker import Resources

    threads = torch_threads()
    resources = Resources(threads if cpus is None else cpus, gpus, threads)
    check_range("--cpus-per-run", resources.cpus, 0.01, 10**4)
    check_range("--gpus-per-run", gpus, 0, 1)
    if ray is None:
        if gpus:
            raise UsageError("--gpus-per-run needs --ray. Local workers share --device cuda.")
        fitting = min(max(1, int(usable_cores() / resources.cpus)), MAX_WORKERS)
        size = fitting if workers is None else workers
        check_range("--workers", size, 1, MAX_WORKERS)
        return LocalPool(size, resources)
    if workers is not None:
        raise UsageError("--workers is for this machine. With --ray, set --cpus-per-run.")
    if not gpus and any("cuda" in arm[0].choices.get("device", "") for arm in driver.arms):
        raise UsageError("On Ray, the device cuda needs a share of a GPU: --gpus-per-run 0.25.")
    if not find_spec("ray"):
        raise UsageError('--ray needs Ray. In the clone, run: pip install ".[ray]"')
    from delayed_baselines.sweeps.cluster import RayPool

    return RayPool(ray, resources, driver.modules())


def _closing_lines(driver: "Driver", was_stopped: bool) -> Iterator[str]:
    from delayed_baselines.events import has_tensorboard
    from delayed_baselines.folders import ERROR

    tally = driver.tally
    for message, runs in tally.warnings.items():
        yield f"Warning from {runs} of the runs: {message}"
    yield (
        f"Runs: {tally.finished:,} trained, {tally.skipped:,} already finished, "
        f"{len(tally.failed):,} failed."
    )
    if tally.paused:
        yield f"Paused: {tally.paused:,}. A higher --pause-at, or none, continues them."
    if tally.failed:
        yield f"The same command tries them again. See {tally.failed[0] / ERROR}."
    if was_stopped:
        yield f"Stopped, with {tally.stopped} in progress. The same command continues."
    elif not has_tensorboard():
        yield "For TensorBoard's files: pip install tensorboard, and repeat this command."
