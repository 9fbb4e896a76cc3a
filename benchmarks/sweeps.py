"""The sweep's own costs and promises, measured through the command line."""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import imageio.v3 as imageio
import psutil
import tyro

PROGRAM = str(Path(sys.executable).with_name("delayed-envs"))
SHORT_RUNS = """
env = "KeyGifts-v0"
seeds = {seeds}
steps = 24_000
grid.env_kwargs.delay = [0, 50]
"""
# Each has about 100 points on its curve.
TINY_RUNS = """
env = "FrozenLake-v1"
algo = "a2c"
seeds = 25
steps = 800
n_envs = 4
solved = 0.02
algo_kwargs.n_steps = 100
method = [{name = "none"}, {name = "trt", method_kwargs.passes = 0.1}]
grid.algo_kwargs.learning_rate = [0.001, 0.01]
grid.env_kwargs.success_rate = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
"""


def start(*arguments: object) -> subprocess.Popen[bytes]:
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)


def timed(*arguments: object) -> float:
    begun = time.perf_counter()
    if start(*arguments).wait():
        raise RuntimeError(f"{arguments} failed.")
    return time.perf_counter() - begun


def pool(scratch: Path) -> None:
    """Wall time of the whole command, with its start-up and report."""
    for seeds in (3, 12):
        (file := scratch / "short.toml").write_text(SHORT_RUNS.format(seeds=seeds))
        one, two = (
            timed("sweep", file, "--out", scratch / f"pool-{seeds}-{n}", "--workers", n)
            for n in (1, 2)
        )
        print(f"{4 * seeds} runs: {one:.1f} s on one worker, {two:.1f} s on two: {two / one:.2f}")


def thousand(scratch: Path) -> None:
    """Resident memory as 1,000 runs go by, and then the time to report on them."""
    (file := scratch / "tiny.toml").write_text(TINY_RUNS)
    out, marks = scratch / "thousand", [50, 250, 500, 750, 950]
    driver = psutil.Process((process := start("sweep", file, "--out", out, "--no-report")).pid)
    while marks and process.poll() is None:
        time.sleep(1)
        if len(list(out.glob("*/*/*/result.json"))) >= marks[0]:
            worker = max(child.memory_info().rss for child in driver.children())
            own = driver.memory_info().rss
            print(f"{marks.pop(0)} runs: driver {own / 1e6:.1f} MB, worker {worker / 1e6:.0f} MB")
    if process.wait():
        raise RuntimeError("The sweep failed.")
    print(f"report: {timed('report', out):.1f} s")
    for path in out.glob("*/*/*/metrics.csv"):  # as long as a curve gets
        header, *rows = path.read_text().splitlines()
        path.write_text("\n".join([header, *(rows[i * len(rows) // 1000] for i in range(1000))]))
    print(f"report, with 1,000 rows in each curve: {timed('report', out):.1f} s")


def kills(scratch: Path) -> None:
    """SIGKILL 20 times, each at a random moment after the sweep has begun to write."""
    (file := scratch / "kills.toml").write_text(SHORT_RUNS.format(seeds=10))
    whole, out, rng = scratch / "whole", scratch / "killed", random.Random(0)
    timed("sweep", file, "--out", whole)
    finished: dict[Path, bytes] = {}
    lost = unreadable = 0
    for _ in range(20):
        begun, process = time.time(), start("sweep", file, "--out", out, "--checkpoint-seconds", 0)
        while not any(p.stat().st_mtime > begun for p in out.glob("*/*/*/versions.json")):
            if process.poll() is not None:
                raise RuntimeError("The sweep ended before it could be killed.")
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 6))
        (os.killpg if rng.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()
        time.sleep(0.2)
        unreadable += sum(not is_readable(path) for path in out.glob("*/*/*/[!.]*"))
        lost += sum(not p.exists() or p.read_bytes() != content for p, content in finished.items())
        finished |= {
            path: path.read_bytes()
            for path in out.glob("*/*/*/result.json")
            if json.loads(path.read_bytes())["status"] == "finished"
        }
    timed("sweep", file, "--out", out)
    runs = [path.parent.relative_to(whole) for path in whole.glob("*/*/*/result.json")]
    same = sum(curve(out / run) == curve(whole / run) for run in runs)
    resumed = sum(
        bool(json.loads((out / r / "result.json").read_bytes())["resumed_at"]) for r in runs
    )
    print(f"20 kills: {lost} of {len(finished)} finished runs lost, {unreadable} unreadable files")
    print(f"{resumed} runs resumed; {same} of {len(runs)} curves equal those of an unbroken sweep")


def curve(run: Path) -> list[dict[str, str]]:
    rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    return [row | {"seconds": ""} for row in rows]


def is_readable(path: Path) -> bool:
    with suppress(Exception):
        if path.suffix in (".zip", ".npz"):
            return zipfile.ZipFile(path).testzip() is None
        if path.suffix == ".png":
            return imageio.imread(path).size > 0
        if path.suffix == ".json":
            return bool(json.loads(path.read_bytes()))
        if path.suffix == ".csv":
            return len({len(row) for row in csv.reader(path.read_text().splitlines())}) == 1
        return path.stat().st_size > 0
    return False


PARTS = {"pool": pool, "thousand": thousand, "kills": kills}


def main(parts: tuple[str, ...] = tuple(PARTS), /) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in parts:
            PARTS[name](Path(scratch))


if __name__ == "__main__":
    tyro.cli(main)
