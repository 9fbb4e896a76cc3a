"""Attaches methods to an agent for the length of one `learn`."""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from delayed_plugins import CreditMethod
from delayed_wrappers.sb3.attachment import Layer, Method, MethodChoice, build_layers
from delayed_wrappers.sb3.on_policy import CreditAdapter, OnPolicyAdapter
from delayed_wrappers.sb3.saving import Saver


class Adapter(Protocol):
    agent: Any
    layers: Sequence[Layer]
    saver: Saver

    def start(self) -> None: ...

    def finish(self) -> list[str]:
        """After a `learn` that raised nothing. Returns what the user must be warned of."""

    def stop(self) -> None: ...


class CreditCallback(BaseCallback):
    """Attaches methods through `agent.learn(callback=CreditCallback("trt"))`.

    It is for tools that take callbacks but no wrappers. Reuse the instance to keep what the
    methods have learned across calls of `learn`.
    """

    def __init__(self, method: MethodChoice = "trt", **options: Any) -> None:
        super().__init__()
        self._recipe = method, options
        self.adapter: Adapter | None = None

    @property
    def method(self) -> Method | None:
        """The outermost method, once training has started."""
        return self.adapter.layers[-1].method if self.adapter else None

    def attach(self, agent: Any, inner: Sequence[Layer] = ()) -> Adapter:
        """The adapter on `agent`, built at first use around the `inner` methods."""
        if self.adapter is None or self.adapter.agent is not agent:
            self.adapter = _adapter(agent, build_layers(agent, inner, *self._recipe))
        return self.adapter

    def _on_training_start(self) -> None:
        self.attach(self.model).start()

    def _on_step(self) -> bool:
        if isinstance(self.adapter, CreditAdapter):  # the others find all they need in a buffer
            self.adapter.record(self.locals)
        return True

    def _on_training_end(self) -> None:
        adapter = self.attach(self.model)
        adapter.stop()
        for message in adapter.finish():
            warnings.warn(message, stacklevel=2)


def _adapter(agent: Any, layers: Sequence[Layer]) -> Adapter:
    if isinstance(agent, OnPolicyAlgorithm):
        has_credit = isinstance(layers[0].method, CreditMethod)
        return (CreditAdapter if has_credit else OnPolicyAdapter)(agent, layers)
    from delayed_wrappers.sb3.off_policy import OffPolicyAdapter  # which imports Numba

    return OffPolicyAdapter(agent, layers)
