"""Draws one world in mpe2's colours, under a status panel."""

from typing import Any

import numpy as np
import pygame

from delayed_envs.core.panel import BACKGROUND, TEXT, draw_agent, write_status

SIDE, PANEL_HEIGHT = 360, 48
MIN_RANGE = 1.3  # the view widens only when a body leaves it
AGENT, PREDATOR, PREY, LANDMARK = (70, 70, 170), (170, 70, 70), (70, 170, 70), (50, 50, 50)


def draw(
    rules: Any, bodies: np.ndarray, state: Any, world: np.ndarray, contacts: str
) -> np.ndarray:
    frame = np.full((PANEL_HEIGHT + SIDE, SIDE, 3), 255, np.uint8)
    canvas = pygame.image.frombuffer(frame.data, frame.shape[1::-1], "RGB")
    radii, n_agents, n_prey = bodies["radius"], int(rules["n_agents"]), int(rules["n_prey"])
    scale = SIDE / 2 / max(MIN_RANGE, (np.abs(world[:, :2]).max(1) + radii).max())
    centres = world[:, :2] * (scale, -scale) + (SIDE / 2, PANEL_HEIGHT + SIDE / 2)
    colours = [PREDATOR if n_prey else AGENT] * n_agents + [PREY] * n_prey
    colours += [LANDMARK] * (len(bodies) - len(colours))
    for body, colour in enumerate(colours):  # landmarks last, or an agent would hide its own
        mark = str(body) if body < n_agents else " "
        draw_agent(canvas, tuple(centres[body]), float(radii[body] * scale), colour, mark)
    canvas.fill(BACKGROUND, (0, 0, SIDE, PANEL_HEIGHT))
    timing = "paid" if rules["dense"] or state["time"] == rules["max_steps"] else "due"
    left = [
        f"{contacts.capitalize()}: {state['contacts']}",
        f"Reward {state['score']:.2f} {timing}",
    ]
    steps = f"Step {state['time']} / {rules['max_steps']}"
    write_status(canvas, [(text, TEXT) for text in left], [steps])
    return frame
