"""Episodes that a user has played, as a batch from which a learner can read its credit."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.nn.functional import pad

from delayed_baselines.learners.teams.batch import Batch, Layout
from delayed_baselines.learners.teams.collector import encoded_states
from delayed_baselines.learners.teams.policy import TeamPolicy
from delayed_plugins import Episodes, map_observations
from delayed_wrappers.teams.by_slot import team_rows


def batch_of(
    slots: Episodes,
    policy: TeamPolicy,
    layout: Layout,
    state_space: spaces.Space | None,
    states: Any,
    masks: np.ndarray | None = None,
) -> Batch:
    """It has no rewards, and nothing where episodes ended."""
    if state_space is not None and states is None:
        raise ValueError("This critic reads the environment's state: pass it as states=.")
    device = policy.lacking.device
    lengths, rows = team_rows(slots, layout.agents)
    in_step_order = rows.ravel()
    observations = map_observations(lambda part: part[in_step_order], slots.observations)
    seen, forbidden = policy.read(observations, None if masks is None else masks[in_step_order])
    actions = policy.code.encode(slots.actions).to(device)
    scalars = torch.as_tensor([0.0, 1, 1], device=device).expand(len(rows), -1)
    states = encoded_states(state_space, states, scalars)
    table = layout.rows(seen, states, forbidden, actions[rows], scalars)
    return layout.batch([pad(own, (0, 0, 0, 1)) for own in table.split(lengths.tolist())])
