"""Runs a sweep's plan on a pool: tuning runs, then the winners on the report's seeds."""

import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from delayed_baselines import folders
from delayed_baselines.config import RunConfig
from delayed_baselines.events import write_events
from delayed_baselines.labels import Labels
from delayed_baselines.sweeps import tuning
from delayed_baselines.sweeps.checking import check_candidates
from delayed_baselines.sweeps.display import Display
from delayed_baselines.sweeps.plan import Arm, Candidate, plan, task_positions, with_words
from delayed_baselines.sweeps.pools import ATTEMPTS, POLL_SECONDS, Pool, WorkerLost
from delayed_baselines.sweeps.spec import Sweep
from delayed_baselines.sweeps.twins import copy_twins
from delayed_baselines.sweeps.worker import Ending, Job
from delayed_plugins.files import clear_partial


@dataclass
class Tally:
    """What became of a sweep's runs."""

    skipped: int = 0
    finished: int = 0
    stopped: int = 0
    paused: int = 0
    failed: list[Path] = field(default_factory=list)
    warnings: Counter[str] = field(default_factory=Counter)


class Driver:
    """One sweep in one folder. Making it checks the plan, and writes nothing."""

    def __init__(
        self,
        sweep: Sweep,
        out: Path,
        checkpoint_seconds: float = 60,
        only: str = "",
        pause_at: float = math.inf,
    ) -> None:
        self.sweep, self.out, self.arms = sweep, out, plan(sweep)
        self._checkpoint_seconds, self._pause_at = checkpoint_seconds, pause_at
        self._configs: dict[Candidate, RunConfig] = {}
        self._crashes: dict[Candidate, Ending] = {}  # those with no configuration
        self._positions = task_positions(self.arms)
        self.arms = with_words(self.arms, only)
        self.tally = Tally()

    def modules(self) -> set[str]:
        """The modules that the sweep's import paths start with."""
        choices = [arm[0].choices for arm in self.arms]
        names = [each["env"] for each in choices]
        names += [wrapper["name"] for each in choices for wrapper in each.get("wrappers", ())]
        options = (str(value) for each in choices for value in each.get("env_kwargs", {}).values())
        # An option may be an import path too, as a dialogue's reward is.
        names += [text for text in options if re.fullmatch(r"[\w.]+:[\w.]+", text)]
        return {re.split("[.:]", name)[0] for name in names}

    def describe(self) -> Iterator[str]:
        """A line for each arm, and the totals, for a dry run."""
        runs = finished = frames = 0
        counted: set[Path] = set()  # tasks may share their tuning runs
        for arm in self.arms:
            tuning_jobs = self.tuning_jobs(arm)
            jobs = [*tuning_jobs, *self.jobs(self.winner(arm), is_tuning=False)]
            jobs = [job for job in jobs if job.folder not in counted]
            counted.update(job.folder for job in jobs)
            left = [job for job in jobs if not folders.is_finished(job.folder)]
            runs, finished = runs + len(jobs), finished + len(jobs) - len(left)
            frames += sum(job.last_frame for job in left)
            tuning = f", tuning runs {len(tuning_jobs)} ({len(arm)} candidates)"
            crash = next((self._crashes[c] for c in arm if c in self._crashes), None)
            yield (
                f"{arm[0].task} | {arm[0].learner}: seeds {len(self.sweep.seeds)}"
                f"{tuning * bool(tuning_jobs)}, to train {len(left)}"
                + (f". WILL FAIL: {crash.error}" if crash else "")
            )
        yield (
            f"{runs:,} runs in {self.out}: {finished:,} finished, and {runs - finished:,} to train "
            f"for up to {frames:,} frames."
        )

    def resolve(self, pool: Pool) -> None:
        """Get every candidate's configuration. All else needs this first."""
        everyone = dict.fromkeys(c for arm in self.arms for each in arm for c in (each, each.trial))
        for candidate, ending in check_candidates(everyone, pool).items():
            if ending.config:
                self._configs[candidate] = ending.config
            else:
                self._crashes[candidate] = ending

    def check_folder(self) -> None:
        """Refuse settings that differ from those of any run under the same name."""
        for candidate, config in self._configs.items():
            for is_tuning in (False, True):
                for folder in (self.out / candidate.folder(is_tuning)).glob("seed-*"):
                    if (folder / folders.CONFIG).is_file():
                        seed = folders.read_config(folder).seed
                        folders.check_unchanged(replace(config, seed=seed), folder)

    def jobs(self, candidate: Candidate, is_tuning: bool) -> list[Job]:
        group = self.out / candidate.folder(is_tuning)
        given = {name: value for name, value in candidate.choices.items() if name != "large_batch"}
        config = self._configs.get(candidate) or RunConfig(**given)
        # Tuning never pauses, or the winner would depend on when it did.
        pacing = self._checkpoint_seconds, math.inf if is_tuning else self._pause_at
        return [
            Job(replace(config, seed=seed), group / f"seed-{seed}", *pacing)
            for seed in (self.sweep.tuning_seeds if is_tuning else self.sweep.seeds)
        ]

    def tuning_jobs(self, arm: Arm) -> list[Job]:
        return [job for each in arm for job in self.jobs(each.trial, True)] if len(arm) > 1 else []

    def winner(self, arm: Arm) -> Candidate:
        """The best candidate by the tuning runs, or the first among equals."""

        def cost(candidate: Candidate) -> tuple[float, ...]:
            jobs = self.jobs(candidate.trial, is_tuning=True)
            return tuning.cost([folders.read_outcome(j.folder, j.config) for j in jobs])

        return min(arm, key=cost) if len(arm) > 1 else arm[0]

    def run(self, pool: Pool, display: Display, stop: Event) -> None:
        """Train all that is not finished, until `stop` is set. The caller holds the folder."""
        tuned = list(dict.fromkeys(c.trial for arm in self.arms if len(arm) > 1 for c in arm))
        for candidate in tuned:
            self._label(candidate, True, 0)
        self._train(tuned, True, pool, display, stop)
        if stop.is_set():
            return
        winners = [self.winner(arm) for arm in self.arms]
        for arm, winner in zip(self.arms, winners, strict=True):
            self._label(winner, False, len(self.tuning_jobs(arm)))
            if winner.tuned:
                self._supersede_rivals(self.out / winner.folder())
        self._train(winners, False, pool, display, stop)

    def _label(self, candidate: Candidate, is_tuning: bool, tuning_runs: int) -> None:
        group = self.out / candidate.folder(is_tuning)
        clear_partial(group)
        names = candidate.task, candidate.learner, ", ".join(candidate.tuned)
        Labels(*names, is_tuning, tuning_runs, self._positions.get(candidate.task, 0)).write(group)

    def _supersede_rivals(self, group: Path) -> None:
        """More candidates or tuning seeds can bring a new winner. The old one's runs stay."""
        for rival in group.parent.iterdir():
            if rival != group and (labels := Labels.read(rival)):
                replace(labels, is_superseded=True).write(rival)

    def _unfinished(self, candidate: Candidate, is_tuning: bool) -> Iterator[Job]:
        for job in self.jobs(candidate, is_tuning):
            if folders.tidy_if_finished(job.folder):
                write_events(job.folder)
                self.tally.skipped += 1
            elif _is_paused(job):
                self.tally.paused += 1
            elif candidate in self._crashes and folders.has_trained(job.folder):
                yield replace(job, config=folders.read_config(job.folder))
            else:
                yield job

    def _train(
        self,
        candidates: list[Candidate],
        is_tuning: bool,
        pool: Pool,
        display: Display,
        stop: Event,
    ) -> None:
        known = [each for each in candidates if each in self._configs]
        copy_twins([job for each in known for job in self.jobs(each, is_tuning)], self.out)
        jobs = {each: list(self._unfinished(each, is_tuning)) for each in candidates}
        display.start("Tuning" if is_tuning else "Runs", sum(map(len, jobs.values())))
        for candidate in filter(self._crashes.get, candidates):
            for job in jobs.pop(candidate):
                self._record(job, self._crashes[candidate], display)
        # Seed by seed, so that a sweep which is cut short still compares like with like.
        waiting = deque(sorted(itertools.chain(*jobs.values()), key=lambda job: job.config.seed))
        running: dict[Future[Ending], Job] = {}
        losses: Counter[Path] = Counter()
        while running or (waiting and not stop.is_set()):
            size = pool.size
            while waiting and len(running) < size and not stop.is_set():
                job = waiting.popleft()
                running[pool.train(job)] = job
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    self._record(job, pool.collect(future), display)
                except WorkerLost as loss:
                    losses[job.folder] += 1
                    if losses[job.folder] < ATTEMPTS:
                        display.note(f"{job.folder} lost its worker, and will go on with another.")
                        waiting.appendleft(job)
                    else:
                        self._record(job, Ending(f"{loss}\n"), display)
            frames = pool.poll(stop.is_set())
            shares = [frames.get(job.folder, 0) / job.last_frame for job in running.values()]
            display.update(sum(min(share, 1) for share in shares))

    def _record(self, job: Job, ending: Ending, display: Display) -> None:
        self.tally.warnings.update(ending.warnings)
        if ending.traceback:
            folders.record_failure(job.config, job.folder, ending.traceback)
        outcome = folders.read_outcome(job.folder, job.config)
        if outcome.status == "finished":
            self.tally.finished += 1
            self.tally.warnings.update([f"After finishing: {ending.error}"] * bool(ending.error))
        elif ending.traceback:
            self.tally.failed.append(job.folder)
        elif _is_paused(job):
            self.tally.paused += 1
        else:
            self.tally.stopped += 1
        display.ended(job, outcome, ending.error)


def _is_paused(job: Job) -> bool:
    result = folders.read_result(job.folder)
    return result["status"] == "interrupted" and result["final"]["frames"] >= job.pause_at
