"""Draws one exchange: each line's tokens as tiles, with the reference once the reply has ended."""

from collections.abc import Mapping

import numpy as np
import pygame

from delayed_envs.core.panel import BACKGROUND, DIM, MARGIN, TEXT, label

WIDTH, LEFT, TILE_HEIGHT, GAP = 560, 96, 26, 4
TOKENS_A_ROW = 7
COLOURS = {"Source": (60, 64, 76), "Reply": (31, 99, 160), "Reference": (44, 110, 70)}


def draw(lines: Mapping[str, str], max_steps: int) -> np.ndarray:
    """Every frame of a task has one size, with room for its longest lines."""
    rows = -(-max_steps // TOKENS_A_ROW)
    block = rows * (TILE_HEIGHT + GAP) + MARGIN
    frame = np.full((len(COLOURS) * block + TILE_HEIGHT + MARGIN, WIDTH, 3), BACKGROUND, np.uint8)
    canvas = pygame.image.frombuffer(frame.data, frame.shape[1::-1], "RGB")
    for index, (name, text) in enumerate(lines.items()):
        top = MARGIN + index * block
        canvas.blit(label(name, DIM), (MARGIN, top + GAP))
        tiles = _tiles(text.split(), COLOURS.get(name, BACKGROUND))
        if tiles.height > block - MARGIN:  # long words need more rows than there are
            tiles = pygame.transform.smoothscale(tiles, (tiles.width, block - MARGIN))
        canvas.blit(tiles, (LEFT, top))
    return frame


def _tiles(tokens: list[str], colour: tuple[int, int, int]) -> pygame.Surface:
    width, places, x, y = WIDTH - LEFT - MARGIN, [], 0, 0
    images = [label(token[:60], TEXT, colour) for token in tokens]
    for image in images:
        if x and x + image.width + 3 * GAP > width:
            x, y = 0, y + TILE_HEIGHT + GAP
        places.append(pygame.Rect(x, y, image.width + 3 * GAP, TILE_HEIGHT))
        x = places[-1].right + GAP
    surface = pygame.Surface((width, y + TILE_HEIGHT), depth=24)
    surface.fill(BACKGROUND)
    for image, place in zip(images, places, strict=True):
        pygame.draw.rect(surface, colour, place, border_radius=5)
        surface.blit(image, image.get_rect(center=place.center))
    return surface
