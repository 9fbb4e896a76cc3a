"""The text on tasks' frames."""

from collections.abc import Sequence
from functools import lru_cache

import pygame

Colour = tuple[int, int, int]
BACKGROUND, TEXT, DIM = (24, 24, 28), (235, 235, 235), (140, 140, 145)
MARGIN, LINE_HEIGHT = 8, 19


@lru_cache(maxsize=2048)
def label(text: str, colour: Colour, background: Colour = BACKGROUND) -> pygame.Surface:
    pygame.font.init()  # and nothing else: no display is needed
    image = pygame.font.Font(None, 22).render(text, True, colour, background)
    # In the frame's own pixel format, a blit is a plain copy.
    return pygame.image.frombytes(pygame.image.tobytes(image, "RGB"), image.size, "RGB")


def write_status(
    canvas: pygame.Surface, left: Sequence[tuple[str, Colour]], right: Sequence[str]
) -> None:
    """Lines from the top of `canvas`, against each side."""
    for row, (text, colour) in enumerate(left):
        canvas.blit(label(text, colour), (MARGIN, MARGIN + LINE_HEIGHT * row))
    for row, text in enumerate(right):
        image, corner = label(text, TEXT), (canvas.width - MARGIN, MARGIN + LINE_HEIGHT * row)
        canvas.blit(image, image.get_rect(topright=corner))


def draw_agent(
    canvas: pygame.Surface, centre: tuple[float, float], radius: float, colour: Colour, mark: str
) -> None:
    """A disc, with `mark` on it if there is room."""
    pygame.draw.aacircle(canvas, colour, centre, radius)
    image = label(mark, TEXT, colour).copy()
    image.set_colorkey(colour)
    if max(image.size) < 2.2 * radius:
        canvas.blit(image, image.get_rect(center=centre))
