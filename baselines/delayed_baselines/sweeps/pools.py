"""Where runs train: the contract, and this machine's processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from delayed_baselines.signals import STOP_SIGNALS
from delayed_baselines.sweeps import worker
from delayed_baselines.sweeps.worker import Ending, Job, Resources

POLL_SECONDS = 0.25
ATTEMPTS = 3
"""A run whose worker dies goes on from its checkpoint, and fails after this many deaths."""
# A forked child would inherit the sweep's lock, and cannot use CUDA.
CONTEXT = multiprocessing.get_context("spawn")


class WorkerLost(Exception):
    """The process or node that had a job died."""


class Pool(Protocol):
    """Takes up to `size` calls at a time. Each future's result is read through `collect`."""

    @property
    def size(self) -> int: ...

    def resolve(self, choices: dict[str, Any]) -> Future[Ending]: ...

    def train(self, job: Job) -> Future[Ending]: ...

    def collect(self, future: Future[Ending]) -> Ending:
        """A done future's result, with any run's folder up to date. May raise `WorkerLost`."""

    def poll(self, should_stop: bool) -> dict[Path, int]:
        """Pass on the request, take in checkpoints, and return the running jobs' frames."""

    def close(self) -> None: ...


@dataclass
class _Slot:
    """One process in a pool of its own, so that its death breaks no other run."""

    executor: ProcessPoolExecutor
    frames: Any
    folder: Path | None = None


class LocalPool:
    """Processes that live for the whole sweep, so that each imports torch once."""

    def __init__(self, size: int, resources: Resources) -> None:
        self.size, self._resources = size, resources
        # Raw, because a worker may be killed while it holds a lock.
        self._stop = CONTEXT.RawValue("b", False)
        self._idle: list[_Slot] = []
        self._busy: dict[Future[Ending], _Slot] = {}
        self._earlier_children = set(multiprocessing.active_children())

    def resolve(self, choices: dict[str, Any]) -> Future[Ending]:
        return self._submit(None, worker.resolve, choices)

    def train(self, job: Job) -> Future[Ending]:
        return self._submit(job.folder, _train, job)

    def collect(self, future: Future[Ending]) -> Ending:
        slot = self._busy.pop(future)
        if isinstance(future.exception(), BrokenProcessPool):
            slot.executor.shutdown()
            raise WorkerLost("Its process died, as happens on a crash or when memory runs out.")
        if future.exception() is None and future.result().traceback:
            slot.executor.shutdown(wait=False)  # some errors, such as CUDA's, stay with a process
        else:
            self._idle.append(slot)
        return future.result()

    def poll(self, should_stop: bool) -> dict[Path, int]:
        self._stop.value = should_stop
        return {slot.folder: slot.frames.value for slot in self._busy.values() if slot.folder}

    def close(self) -> None:
        # Every write is atomic, so a kill is safe, and it spares torch's slow shutdown.
        for process in set(multiprocessing.active_children()) - self._earlier_children:
            process.kill()
        for slot in [*self._idle, *self._busy.values()]:
            slot.executor.shutdown()

    def _submit(
        self, folder: Path | None, work: Callable[..., Any], argument: Any
    ) -> Future[Ending]:
        slot = self._idle.pop(0) if self._idle else self._new_slot()
        slot.folder, slot.frames.value = folder, 0
        try:
            future = slot.executor.submit(work, self._resources, argument)
        except BrokenProcessPool:  # it died while idle
            return self._submit(folder, work, argument)
        self._busy[future] = slot
        return future

    def _new_slot(self) -> _Slot:
        frames = CONTEXT.RawValue("q", 0)
        return _Slot(ProcessPoolExecutor(1, CONTEXT, _start, (frames, self._stop)), frames)


_shared: dict[str, Any] = {}


def _start(frames: Any, stop: Any) -> None:
    _shared.update(frames=frames, stop=stop)
    for number in STOP_SIGNALS:  # they reach the whole process group; the driver decides
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_die_with_driver, daemon=True).start()


def _die_with_driver() -> None:
    driver = multiprocessing.parent_process()
    assert driver is not None
    driver.join()
    os._exit(1)


def _train(resources: Resources, job: Job) -> Ending:
    def should_stop(frames: int) -> bool:
        _shared["frames"].value = frames
        return bool(_shared["stop"].value)

    return worker.train(resources, job, should_stop)
