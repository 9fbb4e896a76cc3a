"""The credit-method contract. A method sees episodes and returns rewards; it knows no learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import gymnasium as gym
import numpy as np

from delayed_plugins.episodes import Episodes, Observations
from delayed_plugins.options import unknown_name
from delayed_plugins.saved import SavedMethod


class PolicyView(Protocol):
    """What the learner's current networks make of some observations, computed on request."""

    def features(self, observations: Observations) -> np.ndarray:
        """(N, F) the policy's embedding, before any recurrent layer."""

    def feature_tensor(self, observations: Observations) -> Any:
        """`features`, as a torch tensor that has not left the learner's device."""

    def values(self, episodes: Episodes) -> np.ndarray:
        """(N,) the critic's value before each step, in the units of `episodes.rewards`."""


@dataclass(frozen=True)
class Setting:
    """All that a method is told about the learner and the task."""

    observation_space: gym.Space
    action_space: gym.Space
    gamma: float = 0.99
    device: str = "cpu"
    seed: int | None = None
    n_agents: int | None = None
    """For a method `for_teams`, the size of the episodes' agent axis. Spaces are one agent's."""
    policy: PolicyView | None = None
    replay_size: int = 0
    """The steps that an off-policy learner keeps, all of which the method will go on scoring."""
    is_recorded: bool = False
    """There is no learner, and the method will get no more than `replay_size` steps in all."""


@dataclass(eq=False)
class CreditMethod(SavedMethod, ABC):
    """Moves reward to the steps that earned it.

    A subclass is a dataclass whose further fields are its options. They are saved as JSON.
    It draws random numbers from `setting.seed`, never from a global generator.
    """

    setting: Setting

    causal: ClassVar[bool] = False
    """Step t's credit needs only steps up to t. Otherwise the method works in hindsight, and
    is given finished episodes only."""
    keeps_return: ClassVar[bool] = False
    """A finished episode's credit sums to its return."""
    enters: ClassVar[Literal["rewards", "advantages"]] = "rewards"
    """With "advantages", the critic's target keeps the true rewards."""
    max_length: ClassVar[int] = 100_000
    """Episodes are held in memory until they end, so one with more steps is refused."""
    for_teams: ClassVar[bool] = False
    """Episodes have an agent axis, even for one agent. Otherwise each agent's stands alone."""

    def __init_subclass__(cls) -> None:
        if cls.enters not in ("rewards", "advantages"):
            raise ValueError(unknown_name("value of enters", cls.enters, ["rewards", "advantages"]))

    @property
    def is_ready(self) -> bool:
        """While this is false, the learner collects steps and makes no update."""
        return True

    @abstractmethod
    def credit(self, episodes: Episodes) -> np.ndarray:
        """The rewards to train on: (N,), or (N, agents) for a team. Changes no state."""

    def encode_once(self, episodes: Episodes) -> Any:
        """(N, ...) an array or tensor of each step alone, such as its inputs on a GPU, or None.

        The adapter asks once a rollout, and hands the result back as `episodes.encoded`, cut and
        joined with the steps. So nothing is uploaded twice. Other callers leave it None.
        """
        return None

    def fit(self, episodes: Episodes) -> Mapping[str, float]:
        """Learn from finished episodes, each given once. Returns figures to log."""
        return {}

    def continue_credit(
        self, pieces: Episodes, carries: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        """A causal method's credit for the next pieces of running episodes, and their carries.

        A piece's carry is None if it starts its episode, and otherwise what was returned for
        the piece before. Here the carry is the episode so far, scored again from its start;
        override this to carry a summary, so that short rollouts take linear time.
        """
        so_far = [
            Episodes.join([pieces[index]] if carry is None else [carry, pieces[index]])
            for index, carry in enumerate(carries)
        ]
        whole = Episodes.concatenate(so_far)
        is_new = whole.time >= whole.per_step(whole.lengths - pieces.lengths)
        return self.credit(whole)[is_new], so_far

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        """Named evidence for one episode of T steps: (T,) curves and (rows, T) heat maps."""
        return {}


MethodFactory = Callable[..., CreditMethod]
"""What an entry point names: `factory(setting, **options)`, usually the class itself."""


@dataclass(eq=False)
class StepwiseMethod(CreditMethod):
    """A method whose credit for a step needs that step alone, and not its place in the episode."""

    causal = True

    def continue_credit(
        self, pieces: Episodes, carries: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]:
        return self.credit(pieces), [None] * len(pieces)


@dataclass(eq=False)
class NoCredit(StepwiseMethod):
    """The plain learner: every reward stays where it is."""

    keeps_return = True

    def credit(self, episodes: Episodes) -> np.ndarray:
        return episodes.rewards
