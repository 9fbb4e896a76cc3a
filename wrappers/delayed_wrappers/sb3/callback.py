"""Attaches methods to an agent for the length of one `learn`."""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from delayed_plugins import CreditMethod
from delayed_wrappers.factories import MethodChoice
from delayed_wrappers.sb3.attachment import (
    ALREADY_TRAINING,
    build_layers,
    check_team_size,
)
from delayed_wrappers.sb3.independent.team import Independent
from delayed_wrappers.sb3.layers import Layer, Method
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

    def release(self, agent: Any) -> None:
        """After a `learn`, however it ended."""
        self.attach(agent).stop()
        self.locals, self.globals = {}, {}  # deepcopy fails on modules

    def _on_training_start(self) -> None:
        adapter = self.attach(self.model)
        check_team_size(self.model, adapter.layers)
        adapter.start()

    def _on_step(self) -> bool:
        if isinstance(self.adapter, CreditAdapter):  # the others find all they need in a buffer
            self.adapter.record(self.locals)
        return True

    def _on_training_end(self) -> None:
        adapter = self.attach(self.model)
        adapter.stop()
        for message in adapter.finish():
            warnings.warn(message, stacklevel=2)


class TeamAdapter:
    """Gives each learner of `Independent` the adapter that it would have alone."""

    def __init__(self, agent: Any, layers: Sequence[Layer]) -> None:
        self.agent, self.layers, self.saver = agent, layers, Saver(agent, layers)
        self.saver.install()
        self._callbacks = [CreditCallback() for _ in agent.agents]
        for index, callback in enumerate(self._callbacks):
            own = [layer.members[index] for layer in layers]
            callback.adapter = _adapter(agent.agents[index], own)

    def start(self) -> None:
        if self.agent.member_callbacks:
            raise ValueError(ALREADY_TRAINING)
        self.saver.install()
        self.agent.member_callbacks = self._callbacks

    def finish(self) -> list[str]:
        return []

    def stop(self) -> None:
        for agent, callback in zip(self.agent.agents, self._callbacks, strict=True):
            callback.release(agent)


def _adapter(agent: Any, layers: Sequence[Layer]) -> Adapter:
    if isinstance(agent, Independent):
        return TeamAdapter(agent, layers)
    if isinstance(agent, OnPolicyAlgorithm):
        has_credit = isinstance(layers[0].method, CreditMethod)
        return (CreditAdapter if has_credit else OnPolicyAdapter)(agent, layers)
    from delayed_wrappers.sb3.off_policy import OffPolicyAdapter  # which imports Numba

    return OffPolicyAdapter(agent, layers)
