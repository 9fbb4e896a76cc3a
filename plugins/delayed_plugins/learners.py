"""The learner contract: the part of SB3's interface that runs and commands rely on."""

from typing import Any, Protocol, Self, runtime_checkable


@runtime_checkable
class Learner(Protocol):
    """An agent, built as `cls(policy, env, seed=, device=, **options)` on an SB3 `VecEnv`.

    Every SB3 and sb3-contrib algorithm is one, and so is a wrapped agent.
    """

    num_timesteps: int

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        """Train, honouring SB3's `callback`, `progress_bar` and `reset_num_timesteps`."""

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return (actions, state), honouring `state`, `episode_start` and `deterministic`."""

    def set_logger(self, logger: Any) -> None:
        """Send metrics to an SB3 logger."""

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Write a zip to a path or an open binary file."""

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        """Read what `save` wrote, honouring `env` and `device`."""
