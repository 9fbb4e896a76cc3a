"""How much of this machine a command may use."""

import os


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def torch_threads() -> int:
    """A fixed number, so that a seed's result does not depend on the number of cores."""
    return int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
