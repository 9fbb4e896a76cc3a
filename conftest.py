"""Settings for the tests and doctests, made before anything imports Numba, SDL or Ray."""

import atexit
import os
import shutil
import tempfile

import hypothesis

# Numba's cache misses edits to helpers in other files, so each run compiles afresh.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="numba-")
    atexit.register(shutil.rmtree, os.environ["NUMBA_CACHE_DIR"], ignore_errors=True)
os.environ["DELAYED_ENVS_CACHE"] = os.environ["NUMBA_CACHE_DIR"]  # never the user's own
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every subprocess compiles our modules again
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only, on any system

# The same examples in every run, and no time limit, since a first call compiles.
hypothesis.settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
