"""A user's own module, as a sweep names it by import path; and helpers to drive commands."""

import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym

from delayed_baselines.cli import main
from toys import Levers


class Trouble(gym.Wrapper):
    """At step `at`: raises, kills its process, or does that only until `marker` exists."""

    def __init__(self, env, kind="none", at=50, marker=None):
        super().__init__(env)
        self.kind, self.left, self.marker = kind, at, marker and Path(marker)
        if kind == "at once":
            raise RuntimeError("no licence")

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self.kind != "none" and not (self.marker and self.marker.exists()):
            if self.marker:
                self.marker.touch()
            if self.kind == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("the simulator broke")
        return self.env.step(action)


class Poison(gym.Wrapper):
    """As a CUDA error does, one failure breaks every later run in its process."""

    has_failed = False

    def __init__(self, env, fails):
        super().__init__(env)
        self.fails, self.has_stepped = fails, False

    def step(self, action):
        Poison.has_failed |= self.fails == "step"
        assert not Poison.has_failed
        self.has_stepped = True
        return self.env.step(action)

    def close(self):
        assert not (self.has_stepped and self.fails == "close")


def levers(payoff=1.0):
    return Levers(payoff=payoff)


def cli(line):
    return main(shlex.split(line))


def start(line, **options):
    """The command in a process group of its own, as a terminal would run it."""
    command = [str(Path(sys.executable).with_name("delayed-envs")), *shlex.split(line)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes, **options)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 180
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def curve_of(folder):
    """All of a run's results but the clock."""
    return [row | {"seconds": None} for row in read_csv(folder / "metrics.csv")]
