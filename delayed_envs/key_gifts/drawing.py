"""Draws one environment's state: MiniGrid's tiles under a pygame status panel."""

from functools import cache
from typing import Any

import numpy as np
import pygame
from minigrid.core.constants import COLORS, TILE_PIXELS
from minigrid.core.grid import Grid
from minigrid.core.world_object import Goal, Key, WorldObj
from minigrid.utils.rendering import fill_coords, point_in_rect

from delayed_envs.core.panel import BACKGROUND, DIM, MARGIN, TEXT, write_status
from delayed_envs.key_gifts import kernel

MIN_TILES = 10
PANEL_HEIGHT = 80
PHASE_NAMES = ("key", "gifts", "goal")
PHASE_COLOURS = ((255, 215, 0), (235, 80, 80), (60, 210, 90))


class Gift(WorldObj):
    def __init__(self, opened: bool) -> None:
        super().__init__("box", "grey" if opened else "red")  # MiniGrid's table has no gift
        self.opened = opened

    def encode(self) -> tuple[int, int, int]:
        return kernel.GRID_CODES[kernel.OPEN_GIFT if self.opened else kernel.CLOSED_GIFT]

    def render(self, image: np.ndarray) -> None:
        fill_coords(image, point_in_rect(0.16, 0.84, 0.2, 0.84), COLORS[self.color])
        if self.opened:
            fill_coords(image, point_in_rect(0.24, 0.76, 0.2, 0.76), (0, 0, 0))
        else:
            fill_coords(image, point_in_rect(0.45, 0.55, 0.1, 0.84), (255, 255, 255))
            fill_coords(image, point_in_rect(0.16, 0.84, 0.4, 0.5), (255, 255, 255))


def draw(rules: Any, state: Any, gifts: np.ndarray) -> np.ndarray:
    """An (H, W, 3) frame whose size is the same in every phase."""
    rules, state = _fields(rules), _fields(state)
    side, size = max(MIN_TILES, rules["gift_room"]) * TILE_PIXELS, state["size"] * TILE_PIXELS
    frame = _blank(side).copy()
    margin = (side - size) // 2
    _draw_room(frame[PANEL_HEIGHT + margin :][:size, margin : margin + size], state, gifts)
    panel = pygame.image.frombuffer(frame[:PANEL_HEIGHT].data, (side, PANEL_HEIGHT), "RGB")
    _draw_status(panel, rules, state)
    _draw_timeline(panel, rules, state)
    return frame


def _fields(record: Any) -> dict[str, Any]:
    return dict(zip(record.dtype.names, record.item(), strict=True))


@cache
def _blank(side: int) -> np.ndarray:
    return np.full((PANEL_HEIGHT + side, side, 3), BACKGROUND, np.uint8)


@cache
def _empty_room(size: int, lit: bool) -> np.ndarray:
    grid = Grid(size, size)
    grid.wall_rect(0, 0, size, size)
    return grid.render(TILE_PIXELS, (-1, -1), None, np.full((size, size), lit))


def _draw_room(image: np.ndarray, state: Any, gifts: np.ndarray) -> None:
    """The empty room, lit where the agent sees it, and then a tile for each thing in it."""
    x, y, heading = state["x"], state["y"], state["heading"]
    reach = kernel.VIEW // 2
    middle = x + reach * kernel.DX[heading], y + reach * kernel.DY[heading]
    columns, rows = (range(max(0, at - reach), at + reach + 1) for at in middle)
    image[:] = _empty_room(state["size"], False)
    image[_pixels(rows, columns)] = _empty_room(state["size"], True)[_pixels(rows, columns)]
    things: dict[tuple[int, int], Any] = {(x, y): None}
    if state["phase"] == kernel.GIFT_PHASE:
        things |= {(gift["x"], gift["y"]): Gift(gift["opened"]) for gift in map(_fields, gifts)}
    if state["phase"] == kernel.GOAL_PHASE:
        things[kernel.GOAL_X, kernel.GOAL_Y] = Goal()
    if state["key_x"] != kernel.NOWHERE:
        things[state["key_x"], state["key_y"]] = Key("yellow")
    for (column, row), thing in things.items():
        agent = heading if (column, row) == (x, y) else None
        tile = Grid.render_tile(thing, agent, column in columns and row in rows, TILE_PIXELS)
        image[_pixels(range(row, row + 1), range(column, column + 1))] = tile


def _pixels(*spans: range) -> tuple[slice, ...]:
    return tuple(slice(span.start * TILE_PIXELS, span.stop * TILE_PIXELS) for span in spans)


def _draw_status(canvas: pygame.Surface, rules: Any, state: Any) -> None:
    phase, arrived = state["phase"], state["goal_step"] != kernel.NEVER
    unseen = phase == kernel.GIFT_PHASE or (phase == kernel.GOAL_PHASE and rules["sealed"])
    has_key = state["has_key"] if unseen else state["carrying"]
    key = "No key" if not has_key else "Has key (hidden)" if unseen else "Has key"
    timing = "paid" if state["phase_time"] == state["phase_steps"] else "due"
    left = [
        (f"Phase {phase + 1}: {PHASE_NAMES[phase]}", PHASE_COLOURS[phase]),
        (key, PHASE_COLOURS[kernel.KEY_PHASE] if has_key else DIM),
        (f"Goal: {state['payout']:.2f} {timing}", TEXT) if arrived else ("Goal: not reached", DIM),
    ]
    right = [f"Step {state['time']} / {sum(_phase_lengths(rules))}", f"Reward {state['score']:.2f}"]
    write_status(canvas, left, right)


def _draw_timeline(canvas: pygame.Surface, rules: Any, state: Any) -> None:
    lengths = _phase_lengths(rules)
    scale = (canvas.width - 2 * MARGIN) / sum(lengths)
    top, start = PANEL_HEIGHT - 11, 0
    for length, colour in zip(lengths, PHASE_COLOURS, strict=True):
        canvas.fill(colour, (MARGIN + start * scale, top, length * scale, 4))
        start += length
    pygame.draw.circle(canvas, TEXT, (MARGIN + state["time"] * scale, top + 2), 5)


def _phase_lengths(rules: Any) -> tuple[int, int, int]:
    return kernel.KEY_STEPS, rules["delay"], kernel.GOAL_STEPS
