"""The wrappers that users call, by class or by plugin name."""

import inspect
from typing import Any, Self

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from delayed_plugins import LEARNERS, CreditMethod, Learner, MethodFactory, check_options
from delayed_plugins.methods import NoCredit
from delayed_wrappers.sb3.on_policy import CreditCallback
from delayed_wrappers.sb3.saving import File, read_saved


class CreditWrapper:
    """An SB3 agent that trains on a method's credit. Everything else is the agent's own.

    Attributes are read from and written to `agent`. Monitor, evaluation and logs still show the
    environment's true return.
    """

    agent: Any
    method: CreditMethod
    _callback: CreditCallback

    def __init__(self, agent: Any, method: str | MethodFactory, **options: Any) -> None:
        if isinstance(agent, CreditWrapper):
            raise ValueError(
                f"This agent already has a credit method, {type(agent.method).__name__}. "
                "To replace it, wrap its .agent."
            )
        callback = CreditCallback(method, **options)
        vars(self).update(agent=agent, method=callback.attach(agent).method, _callback=callback)

    def learn(
        self, total_timesteps: int, callback: MaybeCallback = None, *args: Any, **kwargs: Any
    ) -> Self:
        """The agent's `learn`, with the method attached."""
        if self.agent.get_env() is None:
            raise ValueError("This agent has no environment: pass env= to load, or call set_env.")
        if not isinstance(callback, list):
            callback = [
                callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)
            ]
        try:
            self.agent.learn(total_timesteps, [self._callback, *callback], *args, **kwargs)
        finally:
            self._callback.attach(self.agent).stop()
            self._callback.locals, self._callback.globals = {}, {}  # deepcopy fails on modules
        return self

    def save(self, path: File, *args: Any, **kwargs: Any) -> None:
        """The agent's zip with the method added, written atomically."""
        self._callback.attach(self.agent).saver.save(path, *args, **kwargs)

    @staticmethod
    def load(path: File, env: Any = None, **kwargs: Any) -> "CreditWrapper":
        """`delayed_wrappers.load`; the agent's own would come back without its method."""
        return load(path, env, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # Copying probes an instance that has no agent yet, and must not find the agent's hooks.
        if name == "agent" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.agent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"A wrapper's {name} is fixed: make a new wrapper to change it.")
        if name in self.method.options and not hasattr(self.agent, name):
            raise AttributeError(
                f"{name} is the method's option: give it when wrapping or to load."
            )
        setattr(self.agent, name, value)

    def __repr__(self) -> str:
        return f"<{type(self.agent).__name__} with {type(self.method).__name__}>"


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


def wrap(agent: Any, method: str | MethodFactory, **options: Any) -> Any:
    """`agent` with a method given by plugin name or class. `"none"` gives it back as it is."""
    if method == "none":
        check_options(NoCredit, options, "none")
        return agent
    return _wrapper(agent, method, options)


def _wrapper(agent: Any, method: str | MethodFactory, options: dict[str, Any]) -> CreditWrapper:
    if method == "trt":
        return TRTWrapper(agent, **options)
    return CreditWrapper(agent, method, **options)


def load(
    path: File,
    env: Any = None,
    *,
    learner: type[Learner] | None = None,
    method: MethodFactory | None = None,
    **kwargs: Any,
) -> CreditWrapper:
    """A saved agent with its method, ready to go on training if given `env`.

    `learner` and `method` are needed only for classes that are not plugins. A keyword that only
    the method has, such as `alpha`, changes that option. The rest, such as `device`, go to SB3's
    `load`, which runs the zip's pickles: open only trusted files.
    """
    saved = read_saved(path)
    factory = method or saved.method
    learner = learner or (LEARNERS.load(saved.learner) if saved.learner else None)
    if learner is None or factory is None:
        missing = "learner" if learner is None else "method"
        raise ValueError(
            f"The {missing} saved in {path} is no plugin: pass its class as {missing}=."
        )
    shared = inspect.signature(learner).parameters
    changes = {n: kwargs.pop(n) for n in saved.options if n in kwargs and n not in shared}
    agent = learner.load(path, env=env, **kwargs)
    wrapper = _wrapper(agent, factory, saved.options | changes)
    wrapper.method.restore(saved.state)
    return wrapper
