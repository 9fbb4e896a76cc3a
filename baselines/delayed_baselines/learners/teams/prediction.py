"""Brings what users hand to `predict` into slots, and actions back into the same form."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from delayed_plugins import map_observations
from delayed_wrappers.teams.joint import joint_observation
from delayed_wrappers.teams.padding import Padding

Slots = tuple[Any, Callable[[np.ndarray], Any]]
"""Observations with a row for each slot, and what turns the slots' actions into the answer."""


def is_by_agent(observation: Any, agents: Sequence[Any]) -> bool:
    return isinstance(observation, Mapping) and observation.keys() <= set(agents)


def from_agents(
    observations: Mapping, agents: Sequence[Any], seen: Padding, done: Padding
) -> Slots:
    """PettingZoo's dict, from which some agents may be absent."""

    def by_agent(actions: np.ndarray) -> dict[Any, Any]:
        present = ((agents.index(agent), agent) for agent in observations)
        return {agent: done.narrow(i, actions[i : i + 1])[0] for i, agent in present}

    return joint_observation(seen, agents, observations), by_agent


def from_arrays(observations: Any, space: Any, n_agents: int) -> Slots:
    """Rows for the slots of one or more teams, or a batch of joint views."""
    is_dict = isinstance(space, spaces.Dict)
    if isinstance(observations, Mapping) != is_dict or (
        is_dict and observations.keys() != space.keys()
    ):
        given = list(observations) if isinstance(observations, Mapping) else "an array"
        raise ValueError(f"Expected a dict by agent, or a row of {space} for each, got {given}.")
    shapes = {key: part.shape for key, part in space.items()} if is_dict else space.shape
    axes = set()

    def by_slot(rows: Any, shape: Any) -> np.ndarray:
        rows = np.asarray(rows)
        leading = rows.shape[: max(0, rows.ndim - len(shape))]
        is_whole = leading[1:] == (n_agents,) or (len(leading) == 1 and not leading[0] % n_agents)
        if not is_whole or rows.shape[len(leading) :] != shape:
            raise ValueError(
                f"Expected a row of shape {shape} for each of {n_agents} agents in every team, "
                f"or a dict by agent, got shape {rows.shape}."
            )
        axes.add(leading)
        return rows.reshape(-1, *shape)

    slots = map_observations(by_slot, observations, shapes)
    return slots, lambda actions: actions.reshape(*min(axes), *actions.shape[1:])
