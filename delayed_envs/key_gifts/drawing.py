"""Draws one environment's state: MiniGrid's tiles under a pygame status panel."""

from typing import Any

import numpy as np
import pygame
from minigrid.core.constants import COLORS, TILE_PIXELS
from minigrid.core.grid import Grid
from minigrid.core.world_object import Goal, Key, WorldObj
from minigrid.utils.rendering import fill_coords, point_in_rect

from delayed_envs.key_gifts import kernel

MIN_TILES = 10
PANEL_HEIGHT = 80
MARGIN = 8
BACKGROUND, TEXT, DIM = (24, 24, 28), (235, 235, 235), (140, 140, 145)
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
    side = max(MIN_TILES, int(rules["gift_room"])) * TILE_PIXELS
    canvas = pygame.Surface((side, PANEL_HEIGHT + side))
    canvas.fill(BACKGROUND)
    room = pygame.surfarray.make_surface(_room(state, gifts).swapaxes(0, 1))
    canvas.blit(room, room.get_rect(center=(side // 2, PANEL_HEIGHT + side // 2)))
    _draw_status(canvas, rules, state)
    _draw_timeline(canvas, rules, state)
    return np.ascontiguousarray(pygame.surfarray.array3d(canvas).swapaxes(0, 1))


def _room(state: Any, gifts: np.ndarray) -> np.ndarray:
    size, agent = int(state["size"]), (state["x"], state["y"])
    grid = Grid(size, size)
    grid.wall_rect(0, 0, size, size)
    if state["phase"] == kernel.GIFT_PHASE:
        for gift in gifts:
            grid.set(int(gift["x"]), int(gift["y"]), Gift(gift["opened"]))
    if state["phase"] == kernel.GOAL_PHASE:
        grid.set(kernel.GOAL_X, kernel.GOAL_Y, Goal())
    if state["key_x"] != kernel.NOWHERE:
        grid.set(state["key_x"], state["key_y"], Key("yellow"))
    seen = np.zeros((size, size), bool)
    for cell in np.ndindex(size, size):
        seen[cell] = cell == agent or kernel.view_cell(state, *cell) != kernel.NOWHERE
    return grid.render(TILE_PIXELS, agent, int(state["heading"]), seen)


def _draw_status(canvas: pygame.Surface, rules: Any, state: Any) -> None:
    pygame.font.init()  # and nothing else: no display is needed
    font = pygame.font.Font(None, 22)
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
    for row, (text, colour) in enumerate(left):
        canvas.blit(font.render(text, True, colour), (MARGIN, MARGIN + 19 * row))
    for row, text in enumerate(right):
        image = font.render(text, True, TEXT)
        canvas.blit(image, image.get_rect(topright=(canvas.width - MARGIN, MARGIN + 19 * row)))


def _draw_timeline(canvas: pygame.Surface, rules: Any, state: Any) -> None:
    lengths = _phase_lengths(rules)
    scale = (canvas.width - 2 * MARGIN) / sum(lengths)
    top, start = PANEL_HEIGHT - 11, 0
    for length, colour in zip(lengths, PHASE_COLOURS, strict=True):
        canvas.fill(colour, (MARGIN + start * scale, top, length * scale, 4))
        start += length
    pygame.draw.circle(canvas, TEXT, (MARGIN + float(state["time"]) * scale, top + 2), 5)


def _phase_lengths(rules: Any) -> tuple[int, int, int]:
    return kernel.KEY_STEPS, int(rules["delay"]), kernel.GOAL_STEPS
