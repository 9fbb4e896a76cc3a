"""Draws one environment's state: MiniGrid's tiles and the two agents, under a status panel."""

from functools import lru_cache
from typing import Any

import numpy as np
import pygame
from minigrid.core.constants import TILE_PIXELS
from minigrid.core.grid import Grid
from minigrid.core.world_object import Door, Goal, Key, Wall, WorldObj

from delayed_envs.alice_bob import kernel
from delayed_envs.alice_bob.layout import Layout
from delayed_envs.core.panel import BACKGROUND, DIM, TEXT, draw_agent, write_status

PANEL_HEIGHT, MIN_WIDTH = 48, 288
KEY_COLOURS = ("yellow", "purple", "red", "blue", "green", "grey")
AGENT_COLOURS, AGENT_MARKS = ((31, 119, 180), (230, 110, 10)), "BA"


def draw(layout: Layout, state: Any, max_steps: int) -> np.ndarray:
    frame = _backdrop(layout.cells.tobytes(), layout.width, int(state["keys"])).copy()
    canvas = pygame.image.frombuffer(frame.data, frame.shape[1::-1], "RGB")
    is_shared = state["positions"][0] == state["positions"][1]
    for agent, position in enumerate(state["positions"].tolist()):
        row, column = divmod(position, layout.width)
        x = (column - 0.5 + is_shared * (agent - 0.5) / 2) * TILE_PIXELS
        centre = float(x), PANEL_HEIGHT + (row - 0.5) * TILE_PIXELS
        draw_agent(canvas, centre, 8 if is_shared else 12, AGENT_COLOURS[agent], AGENT_MARKS[agent])
    keys = f"Keys: {int(state['keys']).bit_count()} of {len(layout.keys)}"
    treasure = ("Treasure found", TEXT) if state["succeeded"] else ("No treasure yet", DIM)
    counts = [f"Step {state['time']} / {max_steps}", f"Bumps {state['bumps']}"]
    write_status(canvas, [(keys, TEXT), treasure], counts)
    return frame


@lru_cache(maxsize=16)
def _backdrop(cell_bytes: bytes, width: int, keys: int) -> np.ndarray:
    cells = np.frombuffer(cell_bytes, kernel.CELL).reshape(-1, width)[1:-1, 1:-1]
    grid = Grid(*(max(3, side) for side in cells.shape[::-1]))  # MiniGrid's smallest
    for (row, column), cell in np.ndenumerate(cells):
        grid.set(column, row, _thing(cell, keys))
    height, breadth = (side * TILE_PIXELS for side in cells.shape)
    frame = np.full((PANEL_HEIGHT + height, max(breadth, MIN_WIDTH), 3), BACKGROUND, np.uint8)
    frame[PANEL_HEIGHT:, :breadth] = grid.render(TILE_PIXELS, (-1, -1))[:height, :breadth]
    return frame


def _thing(cell: Any, keys: int) -> WorldObj | None:
    lock, key = int(cell["lock"]), int(cell["key"])
    if lock == kernel.WALL_LOCK:
        return Wall()
    if lock:
        is_open = bool(lock & keys)
        return Door(KEY_COLOURS[lock.bit_length() - 1], is_open, is_locked=not is_open)
    if key != kernel.NONE and not keys >> key & 1:
        return Key(KEY_COLOURS[key])
    return Goal() if cell["is_treasure"] else None
