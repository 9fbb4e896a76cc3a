"""Reads a text map, and refuses one on which no episode could succeed."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from delayed_envs.alice_bob import kernel

WALL, FLOOR, TREASURE, STARTS, KEYS = "#", ".", "T", "PQ", "abcdef"
DOORS = KEYS.upper()
LEGEND = "# wall, . floor, P and Q the agents, T treasure, a-f keys, A-F their doors"
MAX_SIDE, MAX_CHARACTERS = 64, 100_000
SHIPPED = {path.stem: path for path in Path(__file__).with_name("maps").glob("*.txt")}


@dataclass(frozen=True)
class Layout:
    """A map as the kernel holds it. Positions index `cells`, whose rows are `width` long."""

    cells: np.ndarray
    width: int
    starts: np.ndarray
    keys: np.ndarray
    text: str


def read_layout(source: str | os.PathLike[str], max_steps: int) -> Layout:
    """The map that `source` is, or names: a shipped one, or a file."""
    rows = _rows(_text(source))
    width = len(rows[0]) + 2
    symbols = WALL * width + "".join(f"{WALL}{row}{WALL}" for row in rows) + WALL * width
    letters = _check_symbols(symbols)
    cells = np.zeros(len(symbols), kernel.CELL)
    locks = {WALL: kernel.WALL_LOCK} | {key.upper(): 1 << k for k, key in enumerate(letters)}
    cells["lock"] = [locks.get(symbol, 0) for symbol in symbols]
    cells["key"] = [letters.find(symbol) for symbol in symbols]
    cells["slot"] = np.cumsum(cells["lock"] != kernel.WALL_LOCK) - 1
    cells["is_treasure"] = [symbol == TREASURE for symbol in symbols]
    starts, keys = (np.array([symbols.index(s) for s in each], int) for each in (STARTS, letters))
    layout = Layout(cells, width, starts, keys, "".join(f"{row}\n" for row in rows))
    cells["is_room"] = _rooms(layout)
    if (fewest := _fewest_steps(layout)) > max_steps:
        raise ValueError(f"This map takes {fewest} steps or more, and max_steps is {max_steps}.")
    return layout


def _text(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f"layout must be a text map in one string, a name or a path, got {source!r}."
        )
    if isinstance(source, str) and "\n" in source:
        return source
    path = SHIPPED.get(str(source).lower(), Path(source).expanduser())
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that.") from error
    except OSError as error:
        raise ValueError(
            f"The layout {str(source)!r} is not a map of several lines, one of "
            f"{' and '.join(sorted(SHIPPED))}, or a file: {error.strerror}."
        ) from error


def _rows(text: str) -> list[str]:
    """Without what may separate cells, when they are typed or come from a spreadsheet."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"A map can have {MAX_CHARACTERS:,} characters at most.")
    rows: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        row = re.sub(r"""[\s,;|"']""", "", line).translate(str.maketrans("pqt", "PQT"))
        if stray := re.search(f"[^{WALL}{FLOOR}{TREASURE}{STARTS}{KEYS}{DOORS}]", row):
            raise ValueError(f"Line {number} of the map has {stray[0]!r}. It can hold: {LEGEND}.")
        if row and rows and len(row) != len(rows[0]):
            raise ValueError(
                f"Line {number} of the map has {len(row)} cells, and its first row {len(rows[0])}. "
                f"Write floor as {FLOOR!r}, not as a blank."
            )
        rows += [row] * bool(row)
    if not rows or max(len(rows), len(rows[0])) > MAX_SIDE:
        raise ValueError(f"A map must have 1 to {MAX_SIDE} rows and columns.")
    return rows


def _check_symbols(symbols: str) -> str:
    """Return the letters of the keys."""
    letters = "".join(key for key in KEYS if key in symbols.lower())
    for symbol in STARTS + TREASURE + letters:
        if (count := symbols.count(symbol)) != 1:
            raise ValueError(f"The map needs one {symbol}, and has {count}. It holds: {LEGEND}.")
    return letters


def _spread(layout: Layout, reach: np.ndarray, keys: int) -> np.ndarray:
    """(agents, cells) where each agent can be one step later, with these `keys` taken."""
    moved = (np.roll(reach, shift, 1) for shift in (0, 1, -1, layout.width, -layout.width))
    return np.any(list(moved), 0) & (layout.cells["lock"] & ~keys == 0)


def _at_starts(layout: Layout) -> np.ndarray:
    return np.arange(len(layout.cells)) == layout.starts[:, None]


def _rooms(layout: Layout) -> np.ndarray:
    """An agent's room is all that it can reach through no door, unless the treasure is there."""
    reach = _at_starts(layout)
    while ((wider := _spread(layout, reach, 0)) != reach).any():
        reach = wider
    return reach[~(reach & layout.cells["is_treasure"]).any(1)].any(0)


def _fewest_steps(layout: Layout) -> int:
    """A lower bound: each agent goes everywhere at once."""
    cells, reach, steps = layout.cells, _at_starts(layout), 0
    while not ((reach & cells["is_treasure"]).any() and (reach & ~cells["is_room"]).any(1).all()):
        keys = sum(1 << k for k, key in enumerate(layout.keys) if reach[:, key].any())
        if ((wider := _spread(layout, reach, keys)) == reach).all():
            raise ValueError(
                "No episode can succeed on this map: the treasure is out of reach, or an agent "
                "cannot leave its room."
            )
        reach, steps = wider, steps + 1
    return steps
