"""mpe2's physics, and the rules of spread and tag, compiled over a batch.

`motion` is (envs, bodies, 4): x, y and their velocities. The bodies are the agents, then any
prey, and then the landmarks. A world with prey is tag, and its landmarks are solid.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from delayed_envs.core.streams import below, uniform

X, Y, VX, VY = range(4)
ACTIONS = 5
PUSH_X, PUSH_Y = (0.0, -1.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.0, -1.0, 1.0)
DT, DAMPING, CONTACT_FORCE, CONTACT_MARGIN = 0.1, 0.25, 100.0, 0.001
# Across a wider gap the soft contact's force is under 1e-18, and is left out.
CONTACT_RANGE = 40 * CONTACT_MARGIN
CATCH_REWARD, DISTANCE_REWARD = 10.0, -0.1
# What a prey sees: its velocity and position, and the nearest of these.
SEEN_PREDATORS, SEEN_OBSTACLES = 3, 2
PREY_INPUTS = 4 + 2 * (SEEN_PREDATORS + SEEN_OBSTACLES)

RULES = np.dtype(
    [
        ("local_ratio", "f8"),
        ("n_agents", "i4"),
        ("n_prey", "i4"),
        ("max_steps", "i4"),
        ("dense", "?"),
        ("clock", "?"),
    ],
    align=True,
)
BODY = np.dtype([("radius", "f8"), ("force", "f8"), ("max_speed", "f8"), ("start_range", "f8")])
STATE = np.dtype(
    [
        ("score", "f8"),  # earned so far
        ("prey_score", "f8"),  # by mpe2's reward, summed over the prey
        ("time", "i4"),
        ("contacts", "i4"),  # collisions in spread, and catches in tag
    ],
    align=True,
)


@njit(cache=True)
def reset(
    bodies: np.ndarray,
    states: np.ndarray,
    motion: np.ndarray,
    streams: np.ndarray,
    ended: np.ndarray,
    which: np.ndarray,
) -> None:
    for i in range(len(states)):
        if which[i]:
            state, ended[i] = states[i], False
            state.score = state.prey_score = state.time = state.contacts = 0
            for body in range(len(bodies)):
                for axis in (X, Y):
                    motion[i, body, axis] = bodies[body].start_range * (2 * uniform(streams, i) - 1)
                    motion[i, body, VX + axis] = 0


@njit(cache=True)
def step(
    rules_array: np.ndarray,
    bodies: np.ndarray,
    policy: np.ndarray,
    states: np.ndarray,
    motion: np.ndarray,
    prey_actions: np.ndarray,
    streams: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
) -> int:
    """Count the episodes that end, or return -1 for an invalid action.

    `actions` is (envs, agents, 1) choices, or (envs, agents, 5) strengths.
    """
    is_discrete = actions.shape[2] == 1
    for action in actions.flat:
        if not (0 <= action < ACTIONS if is_discrete else math.isfinite(action)):
            return -1
    rules, endings = rules_array[0], 0
    movers = rules.n_agents + rules.n_prey
    forces, seen = np.empty((len(bodies), 2)), np.empty(PREY_INPUTS, np.float32)
    hidden, gaps = np.empty(policy.shape[1], np.float32), np.empty(len(bodies))
    for i in range(len(states)):
        rewards[i] = 0.0
        if ended[i]:
            continue
        state, world = states[i], motion[i]
        for agent in range(rules.n_agents):
            if is_discrete:
                _push(forces, bodies, agent, int(actions[i, agent, 0]))
            else:
                for axis in (X, Y):
                    back, ahead = actions[i, agent, 1 + 2 * axis], actions[i, agent, 2 + 2 * axis]
                    strength = min(max(ahead, 0), 1) - min(max(back, 0), 1)
                    forces[agent, axis] = bodies[agent].force * strength
        for prey in range(rules.n_agents, movers):
            if len(hidden):
                _prey_view(rules, world, prey, gaps, seen)
                choice = _prey_choice(policy, seen, hidden)
            else:
                choice = below(streams, i, ACTIONS)
            prey_actions[i, prey - rules.n_agents] = choice
            _push(forces, bodies, prey, choice)
        _add_contacts(forces, bodies, world, movers, len(bodies) if rules.n_prey else movers)
        _integrate(forces, bodies, world, movers)
        if rules.n_prey:
            earned = _tag_reward(rules, bodies, world, state)
        else:
            earned = _spread_reward(rules, bodies, world, state)
        state.score += earned
        state.time += 1
        ended[i] = state.time == rules.max_steps
        endings += ended[i]
        rewards[i] = earned if rules.dense else state.score if ended[i] else 0.0
    return endings


@njit(cache=True, inline="always")
def _push(forces: np.ndarray, bodies: np.ndarray, body: int, action: int) -> None:
    forces[body, X] = bodies[body].force * PUSH_X[action]
    forces[body, Y] = bodies[body].force * PUSH_Y[action]


@njit(cache=True, inline="always")
def _squared_gap(world: np.ndarray, a: int, b: int) -> float:
    return (world[a, X] - world[b, X]) ** 2 + (world[a, Y] - world[b, Y]) ** 2


@njit(cache=True, inline="always")
def _touch(bodies: np.ndarray, world: np.ndarray, a: int, b: int, slack: float = 0.0) -> bool:
    return _squared_gap(world, a, b) < (bodies[a].radius + bodies[b].radius + slack) ** 2


@njit(cache=True, inline="always")
def _nearest(world: np.ndarray, body: int, first: int, stop: int) -> float:
    least = math.inf
    for other in range(first, stop):
        least = min(least, _squared_gap(world, body, other))
    return math.sqrt(least)


@njit(cache=True)
def _add_contacts(
    forces: np.ndarray, bodies: np.ndarray, world: np.ndarray, movers: int, solids: int
) -> None:
    for a in range(movers):
        for b in range(a + 1, solids):
            if not _touch(bodies, world, a, b, CONTACT_RANGE):
                continue
            gap = math.sqrt(_squared_gap(world, a, b))
            overlap = (bodies[a].radius + bodies[b].radius - gap) / CONTACT_MARGIN
            force = CONTACT_FORCE * CONTACT_MARGIN * np.logaddexp(0.0, overlap)
            for axis in (X, Y):
                # Coincident bodies have no line between them, so they part along x.
                share = (world[a, axis] - world[b, axis]) / gap if gap else 1.0 - axis
                forces[a, axis] += force * share
                forces[b, axis] -= force * share


@njit(cache=True)
def _integrate(forces: np.ndarray, bodies: np.ndarray, world: np.ndarray, movers: int) -> None:
    """As in mpe2, a body moves by its old velocity, so an action shows one step later."""
    for body in range(movers):
        for axis in (X, Y):
            world[body, axis] += world[body, VX + axis] * DT
            world[body, VX + axis] *= 1 - DAMPING
            world[body, VX + axis] += forces[body, axis] * DT
        squared, limit = world[body, VX] ** 2 + world[body, VY] ** 2, bodies[body].max_speed
        if squared > limit**2:
            for axis in (VX, VY):
                world[body, axis] *= limit / math.sqrt(squared)


@njit(cache=True)
def _spread_reward(rules: Any, bodies: np.ndarray, world: np.ndarray, state: Any) -> float:
    """The mean of mpe2's rewards, in which both agents of a collision lose 1."""
    agents, distance, pairs = rules.n_agents, 0.0, 0
    for landmark in range(agents, len(bodies)):
        distance += _nearest(world, landmark, 0, agents)
    for a in range(agents):
        for b in range(a):
            pairs += _touch(bodies, world, a, b)
    state.contacts += pairs
    return -(1 - rules.local_ratio) * distance - rules.local_ratio * 2 * pairs / agents


@njit(cache=True)
def _tag_reward(rules: Any, bodies: np.ndarray, world: np.ndarray, state: Any) -> float:
    agents, movers, distance, pairs = rules.n_agents, rules.n_agents + rules.n_prey, 0.0, 0
    for agent in range(agents):
        distance += _nearest(world, agent, agents, movers)
        for prey in range(agents, movers):
            pairs += _touch(bodies, world, agent, prey)
    state.contacts += pairs
    state.prey_score -= CATCH_REWARD * pairs
    for prey in range(agents, movers):
        state.prey_score -= _straying(abs(world[prey, X])) + _straying(abs(world[prey, Y]))
    return DISTANCE_REWARD * distance + CATCH_REWARD * pairs


@njit(cache=True)
def _straying(x: float) -> float:
    return max(0.0, 10 * (x - 0.9)) if x < 1 else min(math.exp(2 * x - 2), 10.0)


@njit(cache=True)
def _prey_view(rules: Any, world: np.ndarray, prey: int, gaps: np.ndarray, out: np.ndarray) -> None:
    """The same inputs at any team size. With too few bodies, the farthest is repeated."""
    out[:] = 0
    out[0], out[1], out[2], out[3] = (
        world[prey, VX],
        world[prey, VY],
        world[prey, X],
        world[prey, Y],
    )
    for body in range(len(gaps)):
        gaps[body] = _squared_gap(world, prey, body)
    movers = rules.n_agents + rules.n_prey
    _see_nearest(world, prey, gaps, 0, rules.n_agents, out[4 : 4 + 2 * SEEN_PREDATORS])
    if movers < len(gaps):
        _see_nearest(world, prey, gaps, movers, len(gaps), out[4 + 2 * SEEN_PREDATORS :])


@njit(cache=True, inline="always")
def _see_nearest(
    world: np.ndarray, prey: int, gaps: np.ndarray, first: int, stop: int, out: np.ndarray
) -> None:
    nearest = first
    for column in range(0, len(out), 2):
        for body in range(first, stop):
            nearest = body if gaps[body] < gaps[nearest] else nearest
        gaps[nearest] = math.inf
        # An offset grows as its body nears, so that what is far away hardly counts.
        scale = 0.3 / (_squared_gap(world, prey, nearest) + 0.02)
        for axis in (X, Y):
            out[column + axis] = scale * (world[nearest, axis] - world[prey, axis])


@njit(cache=True)
def _prey_choice(policy: np.ndarray, seen: np.ndarray, hidden: np.ndarray) -> int:
    """A ReLU network. `policy` has a row for each input, the bias, and each action."""
    for unit in range(len(hidden)):
        hidden[unit] = policy[PREY_INPUTS, unit]
    for row in range(PREY_INPUTS):
        for unit in range(len(hidden)):
            hidden[unit] += seen[row] * policy[row, unit]
    best, choice = np.float32(-math.inf), 0
    for action in range(ACTIONS):
        score = np.float32(0)
        for unit in range(len(hidden)):
            score += max(hidden[unit], np.float32(0)) * policy[PREY_INPUTS + 1 + action, unit]
        if score > best:
            best, choice = score, action
    return choice


@njit(cache=True)
def observe(
    rules_array: np.ndarray, states: np.ndarray, motion: np.ndarray, out: np.ndarray
) -> None:
    """Velocity, position, the offsets of landmarks and other movers, and the prey's velocities.

    What remains of a row is spread's channel for messages, which stays silent, and any clock.
    """
    agents = rules_array[0].n_agents
    movers = agents + rules_array[0].n_prey
    first_other = 4 + 2 * (motion.shape[1] - movers)
    first_rest = first_other + 2 * (movers - 1)
    for i in range(len(motion)):
        for agent in range(agents):
            x, y = motion[i, agent, X], motion[i, agent, Y]
            out[i, agent, 0], out[i, agent, 1] = motion[i, agent, VX], motion[i, agent, VY]
            out[i, agent, 2], out[i, agent, 3] = x, y
            for body in range(motion.shape[1]):
                if body >= movers:
                    column = np.uint64(4 + 2 * (body - movers))
                elif body != agent:
                    column = np.uint64(first_other + 2 * (body - (body > agent)))
                else:
                    continue
                out[i, agent, column] = motion[i, body, X] - x
                out[i, agent, column + np.uint64(1)] = motion[i, body, Y] - y
            for rest in range(np.uint64(first_rest), np.uint64(out.shape[2])):
                out[i, agent, rest] = 0
            for prey in range(agents, movers):
                start = first_rest + 2 * (prey - agents)
                out[i, agent, start] = motion[i, prey, VX]
                out[i, agent, start + 1] = motion[i, prey, VY]
            if rules_array[0].clock:
                out[i, agent, -1] = 2 * states[i].time / rules_array[0].max_steps - 1
