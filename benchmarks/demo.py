"""Wall time and peak memory of `make demo`, after the install and with no compiled kernels."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        subprocess.run(
            ["make", "demo", f"DEMO_OUT={scratch}/run"],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"NUMBA_CACHE_DIR": f"{scratch}/numba"},
            check=True,
        )
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{seconds:.0f} s, {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.2f} GB")
