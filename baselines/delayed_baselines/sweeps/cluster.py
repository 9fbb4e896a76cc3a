"""Runs on a Ray cluster. Files travel through Ray, so the nodes need no shared disk."""

import logging
import math
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from delayed_baselines import folders
from delayed_baselines.events import PREFIX, write_events
from delayed_baselines.sweeps import worker
from delayed_baselines.sweeps.pools import WorkerLost
from delayed_baselines.sweeps.worker import Ending, Job, Resources
from delayed_plugins.files import write_atomically

REPORT_SECONDS, CONNECT_SECONDS = 1.0, 10.0
LOSSES = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.LocalRayletDiedError,
)

Files = dict[str, bytes]


class RayPool:
    """Each run is a task that trains in a scratch folder, and posts every checkpoint back."""

    def __init__(self, address: str, resources: Resources, modules: Iterable[str]) -> None:
        self._resources = resources
        _check_answers(address)
        with tempfile.TemporaryDirectory() as code:
            setup: Any = {"working_dir": code} if _copy_local_code(modules, Path(code)) else {}
            if not resources.gpus:  # or the device auto would take one that is another job's
                setup["env_vars"] = {"CUDA_VISIBLE_DEVICES": ""}
            ray.init(address, runtime_env=setup, logging_level=logging.ERROR)
        if not self._slots():
            self.close()
            raise ValueError(
                f"No node of the Ray cluster fits --cpus-per-run {resources.cpus:g} and "
                f"--gpus-per-run {resources.gpus:g}."
            )
        # On the driver's node, so that losing any other loses nothing that was posted.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox: Any = (
            ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()
        )
        options: Any = {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "max_retries": 0}
        self._resolve: Any = ray.remote(**options)(worker.resolve)
        self._train: Any = ray.remote(**options)(_train)
        self._running: dict[Future[Ending], tuple[int, Job]] = {}
        self._frames: dict[int, int] = {}
        self._unstarted: dict[int, Any] = {}
        self._tickets, self._should_stop, self._had_room = 0, False, True

    @property
    def size(self) -> int:
        slots = self._slots()
        if self._had_room and not slots:
            print("No node of the cluster can take a run now. Waiting for one.", file=sys.stderr)
        self._had_room = slots > 0
        return slots + 1  # one that waits tells an autoscaler to grow the cluster

    def resolve(self, choices: dict[str, Any]) -> Future[Ending]:
        return self._resolve.remote(self._resources, choices).future()

    def train(self, job: Job) -> Future[Ending]:
        self._tickets += 1
        # With the model too if there is no checkpoint, so that the node sees what it would replace.
        has_checkpoint = (job.folder / folders.CHECKPOINT).is_file()
        agent = folders.CHECKPOINT if has_checkpoint else folders.MODEL
        names = folders.CONFIG, folders.VERSIONS, agent
        files = _read(job.folder / name for name in names)
        task = self._train.remote(self._resources, job, files, self._mailbox, self._tickets)
        self._unstarted[self._tickets], future = task, task.future()
        self._running[future] = self._tickets, job
        return future

    def collect(self, future: Future[Ending]) -> Ending:
        if future in self._running:
            self.poll(self._should_stop)  # the task posted its files before it returned
            ticket, _ = self._running.pop(future)
            self._frames.pop(ticket, None)
            self._unstarted.pop(ticket, None)
        try:
            return future.result()
        except ray.exceptions.TaskCancelledError:
            return Ending()
        except LOSSES as error:
            if self._should_stop:  # how a forced cancellation ends
                return Ending()
            raise WorkerLost(f"Its node or process died: {error}") from error
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise OSError(f"Ray cannot run the sweep: {error}") from error

    def poll(self, should_stop: bool) -> dict[Path, int]:
        self._should_stop = should_stop
        try:
            frames, parcels = ray.get(self._mailbox.take.remote(should_stop))
        except ray.exceptions.RayError as error:
            raise OSError(f"Lost the Ray cluster. The same command continues: {error}") from error
        self._frames |= frames
        self._unstarted = {t: task for t, task in self._unstarted.items() if t not in frames}
        while should_stop and self._unstarted:  # they might wait for a node for ever
            ray.cancel(self._unstarted.popitem()[1], force=True)
        jobs = dict(self._running.values())
        for ticket in parcels.keys() & jobs.keys():
            _store(jobs[ticket], parcels[ticket])
        return {job.folder: self._frames[t] for t, job in jobs.items() if t in self._frames}

    def close(self) -> None:
        ray.shutdown()

    def _slots(self) -> int:
        needs = {"CPU": self._resources.cpus, "GPU": self._resources.gpus}
        return sum(
            min(math.floor(node["Resources"].get(k, 0) / n + 1e-9) for k, n in needs.items() if n)
            for node in ray.nodes()
            if node["Alive"]
        )


class Mailbox:
    """Holds each run's latest news until the driver takes it."""

    def __init__(self) -> None:
        self._frames: dict[int, int] = {}
        self._parcels: dict[int, Files] = {}
        self._should_stop = False

    def post(self, ticket: int, frames: int, files: Files) -> bool:
        self._frames[ticket] = frames
        if files:
            self._parcels[ticket] = files
        return self._should_stop

    def take(self, should_stop: bool) -> tuple[dict[int, int], dict[int, Files]]:
        news = self._frames, self._parcels
        self._frames, self._parcels, self._should_stop = {}, {}, should_stop
        return news


class _Courier:
    """A run's stop check, which also posts its progress and any new checkpoint."""

    def __init__(self, mailbox: Any, ticket: int, folder: Path) -> None:
        self._mailbox, self._ticket, self._folder = mailbox, ticket, folder
        self._posted_at, self._posted_version, self._frames = -math.inf, 0, 0

    def __call__(self, frames: int) -> bool:
        self._frames = frames
        return time.monotonic() - self._posted_at >= REPORT_SECONDS and self.post()

    def post(self, always: bool = False) -> bool:
        result = self._folder / folders.RESULT
        version = result.stat().st_mtime_ns if result.is_file() else 0
        is_new = version and (always or version != self._posted_version)
        files = _read(self._folder.iterdir()) if is_new else {}
        self._posted_at, self._posted_version = time.monotonic(), version
        # Not ray.get, which would lend this run's CPU to another task while it waits.
        return self._mailbox.post.remote(self._ticket, self._frames, files).future().result()


def _check_answers(address: str) -> None:
    """Ray would try a mistyped address for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    try:
        if place.port:
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ValueError(f"No Ray cluster answers at {address}: {error}") from error


def _train(resources: Resources, job: Job, files: Files, mailbox: Any, ticket: int) -> Ending:
    with tempfile.TemporaryDirectory(prefix="delayed-envs-") as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        courier = _Courier(mailbox, ticket, Path(scratch))
        ending = worker.train(resources, replace(job, folder=Path(scratch)), courier)
        courier.post(always=True)
        return ending


def _read(paths: Iterable[Path]) -> Files:
    kept = (p for p in paths if p.is_file() and not p.name.startswith((".", PREFIX)))
    return {path.name: path.read_bytes() for path in kept}


def _store(job: Job, files: Files) -> None:
    with folders.claim(job.config, job.folder, resume=True):
        # In the order of a local save: the checkpoint first, and the result last.
        order = {folders.CHECKPOINT: -1, folders.RESULT: 1}
        for name in sorted(files.keys() - {folders.CONFIG}, key=lambda name: order.get(name, 0)):
            write_atomically(job.folder / name, files[name])
        folders.tidy_if_finished(job.folder)
        write_events(job.folder)


def _copy_local_code(modules: Iterable[str], target: Path) -> bool:
    """If the sweep names a module of the current folder, copy the Python code there."""
    roots = set(modules) - set(sys.modules)
    if not any(Path(f"{root}.py").is_file() or Path(root).is_dir() for root in roots):
        return False
    for path in Path().iterdir():
        if path.suffix == ".py" and path.is_file():
            shutil.copy(path, target)
        elif path.is_dir() and (path.name in roots or (path / "__init__.py").is_file()):
            shutil.copytree(path, target / path, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return True
