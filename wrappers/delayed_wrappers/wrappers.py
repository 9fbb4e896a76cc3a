"""The wrappers that users call, by class or by plugin name."""

import inspect
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from delayed_plugins import (
    LEARNERS,
    CreditMethod,
    Episodes,
    Learner,
    NoCredit,
    check_options,
    unknown_name,
)
from delayed_plugins.stacks import option_key
from delayed_wrappers.checked import team_size
from delayed_wrappers.factories import MethodChoice
from delayed_wrappers.sb3.attachment import STALENESS
from delayed_wrappers.sb3.callback import CreditCallback
from delayed_wrappers.sb3.independent.files import read_team
from delayed_wrappers.sb3.independent.team import Independent
from delayed_wrappers.sb3.layers import Layer
from delayed_wrappers.sb3.saving import File, Saved, holds_team, read_saved


class CreditWrapper:
    """An SB3 agent that trains under a method, and under those of any wrapper that it was given.

    Everything else is the agent's own: attributes are read from and written to `agent`. Monitor,
    evaluation and logs still show the environment's true return.
    """

    agent: Any
    method: Any
    """The outermost."""
    methods: tuple[Any, ...]
    """All of them, innermost first."""
    _layers: Sequence[Layer]
    _callback: CreditCallback

    def __init__(self, agent: Any, method: MethodChoice, **options: Any) -> None:
        agent, inner = (
            (agent.agent, agent._layers) if isinstance(agent, CreditWrapper) else (agent, ())
        )
        callback = CreditCallback(method, **options)
        layers = callback.attach(agent, inner).layers
        methods = tuple(layer.method for layer in layers)
        vars(self).update(agent=agent, method=methods[-1], methods=methods)
        vars(self).update(_layers=layers, _callback=callback)

    def learn(
        self, total_timesteps: int, callback: MaybeCallback = None, *args: Any, **kwargs: Any
    ) -> Self:
        """The agent's `learn`, with the methods attached."""
        if self.agent.get_env() is None:
            raise ValueError("This agent has no environment: pass env= to load, or call set_env.")
        if not isinstance(callback, BaseCallback | list | None):
            callback = ConvertCallback(callback)
        others = [callback] if isinstance(callback, BaseCallback) else callback
        try:
            callbacks = [self._callback, *others] if others else self._callback  # a list is slower
            self.agent.learn(total_timesteps, callbacks, *args, **kwargs)
        finally:
            self._callback.release(self.agent)
        return self

    def credit(self, episodes: Episodes) -> np.ndarray:
        """(N,) what the credit method would pay now. A team's episodes follow one another."""
        return self._layers[0].scorer.credit(episodes)

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        """The credit method's evidence for one episode, or for one team's if it is for teams."""
        scorer = self._layers[0].scorer
        return scorer.explain(episode) if len(episode) == team_size(scorer) else {}

    def save(self, path: File, *args: Any, **kwargs: Any) -> None:
        """The agent's zip with the methods added, written atomically."""
        self._callback.attach(self.agent).saver.save(path, *args, **kwargs)

    @staticmethod
    def load(path: File, env: Any = None, **kwargs: Any) -> "CreditWrapper":
        """`delayed_wrappers.load`; the agent's own would come back without its method."""
        return load(path, env, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # Copying probes an instance that has no agent yet, and must not find the agent's hooks.
        if name in ("agent", "_callback") or name.startswith("__"):
            raise AttributeError(name)
        adapter = self._callback.adapter
        is_own = name in ("save_replay_buffer", "load_replay_buffer") and hasattr(adapter, name)
        return getattr(adapter if is_own else self.agent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"A wrapper's {name} is fixed: make a new wrapper to change it.")
        is_option = name == STALENESS or any(name in method.options for method in self.methods)
        if is_option and not hasattr(self.agent, name):
            raise AttributeError(
                f"{name} is the method's option: give it when wrapping or to load."
            )
        setattr(self.agent, name, value)

    def __repr__(self) -> str:
        names = " + ".join(type(method).__name__ for method in self.methods)
        return f"<{type(self.agent).__name__} with {names}>"


class TRTWrapper(CreditWrapper):
    """Temporal reward transport: pays late rewards at the steps that earned them.

    `model` is `"forecast"` (`ForecastTRT`), or the attention models `"classifier"` (as
    published) and `"regression"` (`AttentionTRT`). The other options are the model's.

    >>> from stable_baselines3 import PPO
    >>> TRTWrapper(PPO("MlpPolicy", "CartPole-v1"))
    <PPO with ForecastTRT>
    """

    def __init__(self, agent: Any, **options: Any) -> None:
        super().__init__(agent, "trt", **options)


class STASWrapper(CreditWrapper):
    """Pays each agent its Shapley value at each step, learned from the returns: see `STAS`.

    >>> from stable_baselines3 import PPO
    >>> from delayed_wrappers import make_vec_env
    >>> STASWrapper(PPO("MlpPolicy", make_vec_env("delayed_envs:AliceBob-v0", per_agent=True)))
    <PPO with STAS>
    """

    def __init__(self, agent: Any, **options: Any) -> None:
        super().__init__(agent, "stas", **options)


class NStepWrapper(CreditWrapper):
    """N-step returns, at the agent's gamma: in replay, or as an on-policy learner's advantages.

    >>> from stable_baselines3 import DQN
    >>> NStepWrapper(TRTWrapper(DQN("MlpPolicy", "CartPole-v1")), n=5)
    <DQN with ForecastTRT + NStep>
    """

    def __init__(self, agent: Any, n: int = 3, **options: Any) -> None:
        super().__init__(agent, "n-step", n=n, **options)


class RewardBackpropWrapper(CreditWrapper):
    """Replays rewarding steps first, and then the steps before them: see `RewardBackprop`."""

    def __init__(self, agent: Any, **options: Any) -> None:
        super().__init__(agent, "reward-backprop", **options)


class PrioritizedWrapper(CreditWrapper):
    """Replays steps by their TD errors, and weights the critic's loss: see `Prioritized`."""

    def __init__(self, agent: Any, **options: Any) -> None:
        super().__init__(agent, "per", **options)


_BY_NAME: dict[Any, Any] = {
    "trt": TRTWrapper,
    "stas": STASWrapper,
    "n-step": NStepWrapper,
    "reward-backprop": RewardBackpropWrapper,
    "per": PrioritizedWrapper,
}


def wrap(agent: Any, method: MethodChoice, **options: Any) -> Any:
    """`agent` with a method given by plugin name or class. `"none"` gives it back as it is.

    A stack, such as `"trt+n-step"`, takes options by method: `n_step={"n": 5}`.
    """
    if method == "none":
        check_options(NoCredit, options, "none")
        return agent
    return _wrapper(agent, method, options)


def _wrapper(agent: Any, method: MethodChoice, options: dict[str, Any]) -> CreditWrapper:
    if isinstance(method, str) and method in _BY_NAME:
        return _BY_NAME[method](agent, **options)
    return CreditWrapper(agent, method, **options)


def load(
    path: File,
    env: Any = None,
    *,
    learner: type[Learner] | None = None,
    method: MethodChoice | Sequence[MethodChoice] | None = None,
    **kwargs: Any,
) -> CreditWrapper:
    """A saved agent with its methods, ready to go on training if given `env`.

    `learner` and `method` (a list, if there are several) are needed only for classes that are not
    plugins. A keyword that only one method has, such as `alpha`, changes that option, and so does
    `per={"alpha": 1}`. The rest, such as `device`, go to SB3's `load`, which runs the zip's
    pickles: open only trusted files.
    """
    learner_name, layers = read_saved(path)
    classes: list[Any] = []
    if holds_team(path):
        classes = [member.learner for member in read_team(path, learner)]
        learner, kwargs = Independent, kwargs | {"learner": learner}
    learner = learner or (LEARNERS.load(learner_name) if learner_name else None)
    if learner is None:
        raise ValueError(f"The learner saved in {path} is no plugin: pass its class as learner=.")
    factories = _factories(layers, method, path)
    shared = {name for each in classes or [learner] for name in inspect.signature(each).parameters}
    changes = _take_changes(layers, kwargs, shared)
    agent: Any = learner.load(path, env=env, **kwargs)
    for layer, factory, changed in zip(layers, factories, changes, strict=True):
        agent = _wrapper(agent, factory, layer.options | changed)
        if isinstance(agent.method, CreditMethod):
            agent._layers[-1].restore(layer.state)
    return agent


def _factories(layers: Sequence[Saved], given: Any, path: File) -> list[MethodChoice]:
    """`given` has one for every method, or for every one that is no plugin."""
    given = list(given) if isinstance(given, list | tuple) else [given] if given else []
    if len(given) == len(layers):
        return given
    if len(given) != (unnamed := sum(layer.name is None for layer in layers)):
        raise ValueError(
            f"Of the methods saved in {path}, {unnamed} of {len(layers)} are no plugins: "
            "pass their classes as method=."
        )
    return [layer.name or given.pop(0) for layer in layers]


def _take_changes(
    layers: Sequence[Saved], kwargs: dict[str, Any], shared: Any
) -> list[dict[str, Any]]:
    """Move each method's options out of `kwargs`. Those named in `shared` are the learner's."""
    changes = [dict(kwargs.pop(option_key(layer.name or ""), {})) for layer in layers]
    for name in kwargs.keys() - shared:
        owners = [index for index, layer in enumerate(layers) if name in layer.options]
        if len(owners) > 1:
            ways = (f"{option_key(layers[i].name or '')}={{{name!r}: ...}}" for i in owners)
            raise ValueError(f"Several methods have {name}. Write {' or '.join(ways)}.")
        options = [option for layer in layers for option in layer.options]
        if not owners and get_close_matches(name, options, cutoff=0.8):  # SB3 would take any name
            raise ValueError(unknown_name("option", name, options))
        for index in owners:
            changes[index][name] = kwargs.pop(name)
    return changes
