"""Turns the first Ctrl-C into a request, so that runs can stop at a checkpoint."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # schedulers such as Slurm send the second


@contextmanager
def stop_request() -> Iterator[Event]:
    """An event that the first signal sets. The next raises KeyboardInterrupt."""
    requested = Event()

    def handle(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()
        with suppress(OSError):  # the signal may have ended a `tee` behind us
            os.write(2, b"\nStopping at a checkpoint. Ctrl-C again stops at once.\n")

    previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
