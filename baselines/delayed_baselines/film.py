"""An episode's frames, in bounded memory, and their GIF."""

from collections.abc import Iterable
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

from delayed_plugins.files import atomic

MAX_FRAMES = 400
FRAME_MS, LAST_FRAME_MS = 80, 2000


class Film:
    """Frames by time step. A long episode keeps every second one, then every fourth, and so on."""

    def __init__(self) -> None:
        self.frames: dict[int, np.ndarray] = {}
        self._time, self._stride = 0, 1

    def add(self, frame: np.ndarray) -> None:
        if len(self.frames) >= MAX_FRAMES:
            self._stride *= 2
        self.frames = {t: kept for t, kept in self.frames.items() if t % self._stride == 0}
        self.frames[self._time] = frame  # the newest always stays: it may be the last
        self._time += 1

    def nearest(self, time: int) -> np.ndarray:
        return self.frames[min(self.frames, key=lambda kept: abs(kept - time))]


def check_gif_path(path: Path) -> None:
    if path.suffix.lower() != ".gif":
        raise ValueError(f"A GIF's name must end in .gif, got {path}.")


def save_gif(frames: Iterable[np.ndarray], path: Path) -> None:
    stack = list(frames)
    durations = [FRAME_MS] * (len(stack) - 1) + [LAST_FRAME_MS]
    with atomic(path) as scratch:
        imageio.imwrite(scratch, stack, extension=".gif", duration=durations, loop=0)
