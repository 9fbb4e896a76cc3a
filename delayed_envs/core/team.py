"""What a task adds when several agents share its reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from delayed_envs.core.task import Task

MAX_STEPS, MAX_OBSERVED_BYTES = 1_000_000, 2**32


class TeamTask(Task):
    """A task whose observations and actions have an agent axis after the batch's.

    `rewards` stays one number an episode: the team's. `action_names` and `keys` are one agent's.
    """

    dense = False
    """Each step pays its own reward. Otherwise the last pays them all."""

    def __init__(
        self, num_envs: int, agents: Sequence[str], observations: spaces.Box, actions: spaces.Space
    ) -> None:
        """`observations` and `actions` are the spaces of one of the named `agents`."""
        super().__init__(num_envs)
        self.agents = tuple(agents)
        self.agent_observation_space, self.agent_action_space = observations, actions
        self._observed_shape = (num_envs, len(agents), *observations.shape)
        if (size := num_envs * len(agents) * observations.low.nbytes) > MAX_OBSERVED_BYTES:
            raise ValueError(
                f"One step's observations would take {size / 2**30:,.0f} GiB, and the limit is "
                f"{MAX_OBSERVED_BYTES // 2**30}. Use fewer environments or agents."
            )
        joint: Any = batch_space(observations, len(agents))
        self.observation_space, self.action_space = joint, batch_space(actions, len(agents))
        self.state_space = self._all_observed = spaces.flatten_space(joint)

    @property
    def metadata(self) -> dict[str, Any]:
        """What each view tells learners. A state of a task's own has a `state_space` of its own."""
        is_observed = self.state_space is self._all_observed
        return {"agents": self.agents, "state_is_observations": is_observed}

    def state(self) -> np.ndarray:
        """(num_envs, size) the global state, for a central critic: all observations end to end."""
        return np.reshape(self.observe(), (self.num_envs, -1))  # type: ignore[arg-type]

    def score(self, index: int) -> float | None:
        """What one episode has earned so far, paid or not, if the task keeps count of it."""
        return None

    def _blank_observations(self) -> np.ndarray:
        return np.empty(self._observed_shape, np.float32)
