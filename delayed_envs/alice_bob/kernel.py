"""The rules of Alice & Bob, compiled over a batch of records.

A map has a ring of wall added around it and is flattened, so a position is one index, and
a move is an offset. `CELL` says what each index holds.
"""

from typing import Any

import numpy as np
from numba import njit

RIGHT, LEFT, UP, DOWN = range(4)
AGENTS = 2
TREASURE_REWARD, BUMP_REWARD = 200.0, -0.2
# The raw view's codes. Those of the first two keys are the authors'.
FREE, BLOCKED, TREASURE, BUMPED = 0, 1, 7, -1
AGENT_CODES, KEY_CODES = (5, 6), (2, 3, 4, 8, 9, 10)
NONE = -1
WALL_LOCK = 1 << len(KEY_CODES)  # a lock whose key no map has

CELL = np.dtype(
    [
        ("lock", "i2"),  # the bit of the key that opens it, or 0
        ("key", "i2"),  # the index of the key that lies here, or NONE
        ("slot", "i2"),  # its place in a one-hot position
        ("is_room", "?"),
        ("is_treasure", "?"),
    ],
    align=True,
)
STATE = np.dtype(
    [
        ("positions", "i4", AGENTS),
        ("events", "i4", AGENTS),  # of the last step
        ("time", "i4"),
        ("keys", "i4"),  # a bit for each one taken
        ("bumps", "i4"),
        ("succeeded", "?"),
    ],
    align=True,
)


@njit(cache=True)
def reset(starts: np.ndarray, states: np.ndarray, ended: np.ndarray, which: np.ndarray) -> None:
    for i in range(len(states)):
        if which[i]:
            state = states[i]
            state.time = state.keys = state.bumps = 0
            state.succeeded = ended[i] = False
            for agent in range(AGENTS):
                state.positions[agent], state.events[agent] = starts[agent], FREE


@njit(cache=True)
def step(
    cells: np.ndarray,
    width: int,
    max_steps: int,
    dense: bool,
    states: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
) -> int:
    """Count the episodes that end, or return -1 for an invalid action."""
    for action in actions.flat:
        if not RIGHT <= action <= DOWN:
            return -1
    offsets, endings = (1, -1, -width, width), 0
    for i in range(len(states)):
        rewards[i] = 0.0
        if ended[i]:
            continue
        state = states[i]
        earlier_bumps = state.bumps
        for agent in range(AGENTS):
            target = state.positions[agent] + offsets[actions[i, agent]]
            is_blocked = cells[target].lock & ~state.keys != 0
            state.positions[agent] = state.positions[agent] if is_blocked else target
            state.events[agent] = BUMPED if is_blocked else FREE
            state.bumps += is_blocked
        _collect(cells, state)  # after both moves: a door opens for the next step
        state.time += 1
        ended[i] = state.succeeded or state.time == max_steps
        endings += ended[i]
        if dense or ended[i]:
            bumps = state.bumps - earlier_bumps * dense
            rewards[i] = TREASURE_REWARD * state.succeeded + BUMP_REWARD * bumps
    return endings


@njit(cache=True, inline="always")
def _collect(cells: np.ndarray, state: Any) -> None:
    are_out = not (cells[state.positions[0]].is_room or cells[state.positions[1]].is_room)
    for agent in range(AGENTS):
        cell = cells[state.positions[agent]]
        if _has_key(cell, state):
            state.keys |= 1 << cell.key
            state.events[agent] = KEY_CODES[cell.key]
        if cell.is_treasure and are_out:
            state.succeeded = True
            state.events[agent] = TREASURE


@njit(cache=True, inline="always")
def _has_key(cell: Any, state: Any) -> bool:
    return cell.key != NONE and not state.keys >> cell.key & 1


@njit(cache=True)
def observe_flat(
    cells: np.ndarray, n_keys: int, max_steps: int, states: np.ndarray, out: np.ndarray
) -> None:
    """Own and other's position, one-hot; keys taken; who it is; a bump; the clock."""
    first_flag = out.shape[2] - n_keys - AGENTS - 2
    out.fill(0)
    for i in range(len(states)):
        state = states[i]
        for agent in range(AGENTS):
            out[i, agent, cells[state.positions[agent]].slot] = 1
            out[i, agent, first_flag // 2 + cells[state.positions[1 - agent]].slot] = 1
            for key in range(n_keys):
                out[i, agent, first_flag + key] = state.keys >> key & 1
            out[i, agent, first_flag + n_keys + agent] = 1
            out[i, agent, -2] = state.events[agent] == BUMPED
            out[i, agent, -1] = state.time / max_steps


@njit(cache=True)
def observe_raw(
    cells: np.ndarray, width: int, keys: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """The 3x3 codes; own position; its offsets from the other and the keys; in a room; event."""
    for i in range(len(states)):
        state = states[i]
        for agent in range(AGENTS):
            own, other = state.positions[agent], state.positions[1 - agent]
            for place in range(9):
                position = own + (place // 3 - 1) * width + place % 3 - 1
                out[i, agent, place] = _code(cells, state, position, agent)
            row, column = divmod(own, width)
            out[i, agent, 9], out[i, agent, 10] = row - 1, column - 1
            out[i, agent, 11], out[i, agent, 12] = row - other // width, column - other % width
            for key in range(len(keys)):
                is_there = not state.keys >> key & 1
                out[i, agent, 13 + 2 * key] = is_there * (row - keys[key] // width)
                out[i, agent, 14 + 2 * key] = is_there * (column - keys[key] % width)
            out[i, agent, -2], out[i, agent, -1] = cells[own].is_room, state.events[agent]


@njit(cache=True)
def observe_codes(cells: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(states)):
        for position in range(len(cells)):
            out[i, position] = _code(cells, states[i], position, 0)


@njit(cache=True, inline="always")
def _code(cells: np.ndarray, state: Any, position: int, viewer: int) -> int:
    cell, code = cells[position], FREE
    if position == state.positions[viewer]:
        code = AGENT_CODES[viewer]
    elif position == state.positions[1 - viewer]:
        code = AGENT_CODES[1 - viewer]
    elif cell.lock & ~state.keys:
        code = BLOCKED
    elif _has_key(cell, state):
        code = KEY_CODES[cell.key]
    elif cell.is_treasure:
        code = TREASURE
    return code
