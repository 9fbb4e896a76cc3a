"""What a sweep shows: a progress bar, and a line for each run that ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from delayed_baselines.folders import ERROR, Outcome
from delayed_baselines.sweeps.worker import Job


class Display:
    def __init__(self, bar: progress.Progress) -> None:
        self._bar, self._stage = bar, progress.TaskID(-1)
        self._ended = self._total = 0

    def start(self, stage: str, runs: int) -> None:
        self._ended, self._total = 0, runs
        self._stage = self._bar.add_task(stage, total=runs, visible=runs > 0, count=f"0/{runs}")

    def update(self, running_share: float) -> None:
        """`running_share` is the work done by the runs in progress, counted in runs."""
        count = f"{self._ended}/{self._total}"
        self._bar.update(self._stage, completed=self._ended + running_share, count=count)

    def ended(self, job: Job, outcome: Outcome, error: str) -> None:
        self._ended += outcome.status in ("finished", "failed") or outcome.frames >= job.pause_at
        if error and outcome.status == "failed":
            news = f"FAILED, see {ERROR}: {error}"
        elif outcome.status != "finished":
            news = f"stopped at {outcome.frames:,} frames"
        elif outcome.is_solved:
            news = f"solved at {outcome.frames_to_solve:,} frames"
        else:
            news = f"{job.config.score} {outcome.score:.4g} after {outcome.frames:,} frames"
        self.note(f"{self._ended}/{self._total} {job.folder}: {news}")

    def note(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee` behind us, and the runs have yet to save."""
        self.quiet = True


@contextmanager
def showing() -> Iterator[Display]:
    console = _Console()
    bar = progress.Progress(
        progress.TextColumn("{task.description} {task.fields[count]}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=600,
        disable=not console.is_terminal,
    )
    with bar:
        yield Display(bar)
