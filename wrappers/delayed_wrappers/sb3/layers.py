"""A method as it stands on an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from delayed_plugins import CreditMethod, ReplayMethod
from delayed_wrappers.teams.by_slot import BySlot, stand_in

Method = CreditMethod | ReplayMethod


@dataclass(eq=False)
class Layer:
    """A method, with the plugin name and options that build it again."""

    method: Method
    name: str | None
    options: dict[str, Any]
    max_staleness: int | None = None
    on_replay: Any = None
    """What the off-policy adapter keeps for it. Wrappers stacked on this one share that."""
    members: Sequence["Layer"] = ()
    """On `Independent`, what each of its learners has."""

    @cached_property
    def scorer(self) -> CreditMethod:
        """The credit method as the adapters call it, on each slot's episodes."""
        method = self.method
        if not isinstance(method, CreditMethod):
            raise ValueError(f"{type(method).__name__} is no credit method.")
        return stand_in(BySlot, method)(method.setting, method) if method.for_teams else method

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Give a credit method what it had learned."""
        self.method.restore(state)
        for layer in (self, *self.members):
            if layer.on_replay:
                layer.on_replay.has_learned = True


def window_of(layers: Sequence[Layer]) -> int | None:
    windows = (layer.method.window for layer in layers if isinstance(layer.method, ReplayMethod))
    return next(filter(None, windows), None)
