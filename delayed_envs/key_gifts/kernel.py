"""The rules of key, gifts and goal, compiled over a batch of records.

Rooms are empty squares, so a state is the agent's pose and a few objects, with no grid.
Coordinates are MiniGrid's: x runs east, y south, and the walls are at 0 and size - 1.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from delayed_envs.core.streams import below, uniform

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, DONE = range(7)
KEY_PHASE, GIFT_PHASE, GOAL_PHASE = range(3)
KEY_ROOM, GOAL_ROOM = 6, 7
KEY_STEPS, GOAL_STEPS = 30, 70
GOAL_X = GOAL_Y = 5
GOAL_REWARD, SLOWNESS_PENALTY = 5.0, 0.9
NOWHERE = NEVER = -1
DX, DY = (1, 0, -1, 0), (0, 1, 0, -1)  # east, south, west, north

RULES = np.dtype(
    [
        ("gift_low", "f8"),
        ("gift_high", "f8"),
        ("key_bonus", "f8"),
        ("delay", "i4"),
        ("gift_room", "i4"),
        ("sealed", "?"),
    ],
    align=True,
)
STATE = np.dtype(
    [
        ("score", "f8"),  # paid so far
        ("payout", "f8"),  # fixed at the first arrival, paid on the last step
        ("time", "i4"),
        ("phase", "i4"),
        ("phase_time", "i4"),
        ("phase_steps", "i4"),
        ("size", "i4"),
        ("x", "i4"),
        ("y", "i4"),
        ("heading", "i4"),
        ("key_x", "i4"),
        ("key_y", "i4"),
        ("pickup_step", "i4"),  # of the pickup that counted
        ("goal_step", "i4"),
        ("carrying", "?"),  # visibly, in this room
        ("has_key", "?"),  # when the first phase ended
        ("arrived_with_key", "?"),
    ],
    align=True,
)
GIFT = np.dtype([("value", "f8"), ("x", "i2"), ("y", "i2"), ("opened", "?")], align=True)

VIEW = 7
CELLS = VIEW * VIEW
WALL, KEY, CLOSED_GIFT, OPEN_GIFT, GOAL = range(5)
KINDS = 5
CLOCK_SIZE = 4
# MiniGrid's (object, colour, state) of each kind. Object 11, the gift, extends its table.
GRID_CODES = ((2, 5, 0), (5, 4, 0), (11, 0, 1), (11, 5, 0), (8, 1, 0))
EMPTY_CODE = (1, 0, 0)


def _walls_in_view() -> np.ndarray:
    """[free cells ahead, to the left, to the right] -> which of the view's cells are wall."""
    ahead, left, right, column, row = np.ogrid[:VIEW, :4, :4, :VIEW, :VIEW]
    sideways = column - VIEW // 2
    walls = (VIEW - 1 - row > ahead) | (-sideways > left) | (sideways > right)
    return walls.reshape(-1, CELLS)


# An empty room's view in each encoding: observing copies one row, then adds the objects.
FLAT_BACKDROPS = _walls_in_view().astype(np.float32)
GRID_BACKDROPS = (
    np.where(_walls_in_view()[..., None], GRID_CODES[WALL], EMPTY_CODE)
    .astype(np.uint8)
    .reshape(-1, CELLS * 3)
)


@njit(cache=True)
def reset(states: np.ndarray, streams: np.ndarray, ended: np.ndarray, which: np.ndarray) -> None:
    for i in range(len(states)):
        if not which[i]:
            continue
        state = states[i]
        _enter(state, KEY_PHASE, KEY_STEPS, KEY_ROOM)
        side = KEY_ROOM - 2
        cell = 1 + below(streams, i, side * side - 1)  # the agent stands on cell 0
        state.key_x, state.key_y = 1 + cell % side, 1 + cell // side
        state.time = 0
        state.score = state.payout = 0.0
        state.pickup_step = state.goal_step = NEVER
        state.has_key = state.arrived_with_key = False
        ended[i] = False


@njit(cache=True)
def _are_valid(actions: np.ndarray) -> bool:
    return actions.min() >= LEFT and actions.max() <= DONE


@njit(cache=True)
def step(
    rule_set: np.ndarray,
    states: np.ndarray,
    gifts: np.ndarray,
    streams: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
) -> int:
    """Returns how many episodes ended, or -1, with nothing changed, for an invalid action."""
    if not _are_valid(actions):
        return -1
    rules = rule_set[0]
    endings = 0
    for i in range(len(states)):
        rewards[i] = 0.0
        if ended[i]:
            continue
        state = states[i]
        _act(rules, state, actions[i])
        if actions[i] == TOGGLE and state.phase == GIFT_PHASE:
            rewards[i] = _open_gift(state, gifts[i])
        state.time += 1
        state.phase_time += 1
        if state.phase_time == state.phase_steps:
            if state.phase == GOAL_PHASE:
                rewards[i] = state.payout
                ended[i] = True
                endings += 1
            else:
                _next_phase(rules, state, gifts[i], streams, i)
        state.score += rewards[i]
    return endings


@njit(cache=True, parallel=True)
def step_in_parts(
    parts: int,
    rule_set: np.ndarray,
    states: np.ndarray,
    gifts: np.ndarray,
    streams: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
) -> int:
    if not _are_valid(actions):
        return -1
    endings = 0
    for part in prange(parts):
        i = _rows(part, parts, len(states))
        endings += step(rule_set, states[i], gifts[i], streams[i], actions[i], rewards[i], ended[i])
    return endings


@njit(cache=True)
def _rows(part: int, parts: int, count: int) -> slice:
    return slice(np.int64(part) * count // parts, np.int64(part + 1) * count // parts)


@njit(cache=True)
def _enter(state: Any, phase: int, steps: int, size: int) -> None:
    state.phase, state.phase_time, state.phase_steps, state.size = phase, 0, steps, size
    state.x, state.y, state.heading = 1, 1, 0
    state.key_x = state.key_y = NOWHERE
    state.carrying = False


@njit(cache=True)
def _next_phase(rules: Any, state: Any, gifts: np.ndarray, streams: np.ndarray, i: int) -> None:
    if state.phase == KEY_PHASE:
        state.has_key = state.carrying
    if state.phase == GIFT_PHASE or rules.delay == 0:
        _enter(state, GOAL_PHASE, GOAL_STEPS, GOAL_ROOM)
        state.carrying = state.has_key and not rules.sealed
        return
    _enter(state, GIFT_PHASE, rules.delay, rules.gift_room)
    for placed in range(len(gifts)):
        gift = gifts[placed]
        gift.x, gift.y = _free_cell(state.size, gifts[:placed], streams, i)
        # Drawn now, so that the stream, and later episodes, do not depend on the actions.
        gift.value = rules.gift_low + uniform(streams, i) * (rules.gift_high - rules.gift_low)
        gift.opened = False
    state.x, state.y = _free_cell(state.size, gifts, streams, i)
    state.heading = below(streams, i, 4)


@njit(cache=True)
def _free_cell(size: int, gifts: np.ndarray, streams: np.ndarray, i: int) -> tuple[int, int]:
    while True:
        x, y = 1 + below(streams, i, size - 2), 1 + below(streams, i, size - 2)
        if _gift_at(gifts, x, y) == NOWHERE:
            return x, y


@njit(cache=True)
def _gift_at(gifts: np.ndarray, x: int, y: int) -> int:
    for index in range(len(gifts)):
        if gifts[index].x == x and gifts[index].y == y:
            return index
    return NOWHERE


@njit(cache=True)
def _open_gift(state: Any, gifts: np.ndarray) -> float:
    index = _gift_at(gifts, state.x + DX[state.heading], state.y + DY[state.heading])
    if index == NOWHERE or gifts[index].opened:
        return 0.0
    gifts[index].opened = True
    return gifts[index].value


@njit(cache=True)
def _act(rules: Any, state: Any, action: int) -> None:
    x, y = state.x + DX[state.heading], state.y + DY[state.heading]
    faces_key = (x == state.key_x) & (y == state.key_y)
    faces_goal = (state.phase == GOAL_PHASE) & (x == GOAL_X) & (y == GOAL_Y)
    walkable = (min(x, y) > 0) & (max(x, y) < state.size - 1) & (not faces_key)
    # Arithmetic in place of branches for the common actions, which no CPU can predict.
    moves = (action == FORWARD) & walkable
    state.x += moves * DX[state.heading]
    state.y += moves * DY[state.heading]
    state.heading = (state.heading + (action == RIGHT) - (action == LEFT)) & 3
    if faces_goal and moves and state.goal_step == NEVER:
        _arrive(rules, state)
    elif faces_key and action == PICKUP:
        state.carrying = True
        state.key_x = state.key_y = NOWHERE
        if state.phase == KEY_PHASE:
            state.pickup_step = state.time
    elif state.carrying and action == DROP and walkable and not faces_goal:
        state.carrying = False
        state.key_x, state.key_y = x, y
        if state.phase == KEY_PHASE:
            state.pickup_step = NEVER


@njit(cache=True)
def _arrive(rules: Any, state: Any) -> None:
    state.goal_step = state.time
    state.arrived_with_key = state.has_key if rules.sealed else state.carrying
    penalty = SLOWNESS_PENALTY * (state.phase_time + 1) / GOAL_STEPS
    state.payout = GOAL_REWARD + rules.key_bonus * state.arrived_with_key - penalty


@njit(cache=True)
def observe(backdrops: np.ndarray, states: np.ndarray, gifts: np.ndarray, out: np.ndarray) -> None:
    """Write each view into a row of `out`: one-hot planes, or grid codes if uint8."""
    width = backdrops.shape[1]
    for i in range(len(states)):
        state = states[i]
        backdrop = _backdrop(state)
        for column in range(width):
            out[i, column] = backdrops[backdrop, column]
        out[i, width:] = 0
        if state.phase == GIFT_PHASE:
            for index in range(gifts.shape[1]):
                gift = gifts[i, index]
                _paint(out, i, _view_cell(state, gift.x, gift.y), CLOSED_GIFT + gift.opened)
        elif state.phase == GOAL_PHASE:
            _paint(out, i, _view_cell(state, GOAL_X, GOAL_Y), GOAL)
        if state.carrying:
            _paint(out, i, VIEW // 2 * VIEW + VIEW - 1, KEY)
        elif state.key_x != NOWHERE:
            _paint(out, i, _view_cell(state, state.key_x, state.key_y), KEY)


@njit(cache=True, parallel=True)
def observe_in_parts(
    parts: int, backdrops: np.ndarray, states: np.ndarray, gifts: np.ndarray, out: np.ndarray
) -> None:
    for part in prange(parts):
        i = _rows(part, parts, len(states))
        observe(backdrops, states[i], gifts[i], out[i])


@njit(cache=True)
def observe_clock(states: np.ndarray, out: np.ndarray) -> None:
    """Write the phase, one-hot, and the share of it that has passed, at each zeroed row's end."""
    first = out.shape[1] - CLOCK_SIZE
    for i in range(len(states)):
        state = states[i]
        out[i, first + state.phase] = 1.0
        out[i, first + CLOCK_SIZE - 1] = state.phase_time / state.phase_steps


@njit(cache=True)
def _backdrop(state: Any) -> int:
    free = (state.size - 2 - state.x, state.size - 2 - state.y, state.x - 1, state.y - 1)
    ahead = min(free[state.heading], VIEW - 1)
    left, right = min(free[(state.heading + 3) & 3], 3), min(free[(state.heading + 1) & 3], 3)
    return (ahead * 4 + left) * 4 + right


@njit(cache=True)
def _view_cell(state: Any, x: int, y: int) -> int:
    """Where (x, y) lies in the view. As in MiniGrid, the agent hides the cell it stands on."""
    east, south = x - state.x, y - state.y
    ahead = east * DX[state.heading] + south * DY[state.heading]
    right = south * DX[state.heading] - east * DY[state.heading]
    seen = (ahead >= 0) & (ahead < VIEW) & (abs(right) <= VIEW // 2) & ((east | south) != 0)
    return (VIEW // 2 + right) * VIEW + VIEW - 1 - ahead if seen else NOWHERE


@njit(cache=True, inline="always")
def _paint(out: np.ndarray, i: int, cell: int, kind: int) -> None:
    if cell == NOWHERE:
        return
    if out.itemsize == 1:
        out[i, 3 * cell], out[i, 3 * cell + 1], out[i, 3 * cell + 2] = GRID_CODES[kind]
    else:
        out[i, kind * CELLS + cell] = 1
