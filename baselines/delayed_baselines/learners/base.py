"""What our learners with loops of their own share: checked options, a versioned zip, and logs."""

import io
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import safe_mean

from delayed_plugins import check_options, check_range
from delayed_wrappers.replay.files import read_replay, write_replay
from delayed_wrappers.sb3.saving import File, check_format, opened, write_zip


@dataclass(eq=False, repr=False)
class DataclassAlgorithm(BaseAlgorithm):
    """A subclass is a dataclass whose further fields are its options."""

    policy: Any
    env: Any
    _: KW_ONLY
    learning_rate: float | Callable[[float], float] = 2e-3
    stats_window_size: int = 100
    tensorboard_log: str | None = None
    verbose: int = 0
    seed: int | None = None
    device: Any = "auto"
    _init_setup_model: InitVar[bool] = True

    takes_methods: ClassVar[bool] = False
    zip_format: ClassVar[int] = 1
    architecture: ClassVar[tuple[str, ...]] = ()
    """The options that shape the networks."""
    ranges: ClassVar[dict[str, tuple[float, float]]] = {"learning_rate": (1e-9, 1)}

    def __post_init__(self, _init_setup_model: bool) -> None:
        shared = ("stats_window_size", "tensorboard_log", "verbose", "seed", "device")
        super().__init__(
            self.policy,
            None if self.env is None else self._wrap_env(self.env),
            self.learning_rate,
            support_multi_env=True,
            **{name: getattr(self, name) for name in shared},
        )
        if _init_setup_model:
            self.saved_as = {"learner": self._kind(), "format": self.zip_format}
            self._read_env()
            self._setup_model()

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        env = self._wrap_env(env)
        self.n_envs = env.num_envs  # nothing here is sized by it
        super().set_env(env)

    def save(
        self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """SB3's zip, written atomically. The replay is left out: see `save_replay_buffer`."""
        if "replay_buffer" in (include := list(include or ())):
            raise ValueError("The replay is no pickle: save it with save_replay_buffer.")
        super().save(content := io.BytesIO(), exclude, include)
        write_zip(path, content)

    @classmethod
    def load(cls, path: File, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        """SB3's `load`, which runs the zip's pickles: open only trusted files."""
        with opened(path) as archive:
            data = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
        saved = data.get("saved_as", {"learner": "another learner"})
        if saved["learner"] != cls._kind():
            raise ValueError(f"{path} holds {saved['learner']}, not {cls._kind()}.")
        check_format(path, saved["format"], cls.zip_format)
        for name in kwargs.keys() & set(cls.architecture):
            if kwargs[name] != data.get(name, kwargs[name]):
                raise ValueError(f"{name} shaped the saved networks, and is fixed at {data[name]}.")
        sb3_own = ("custom_objects", "print_system_info", "force_reset")
        check_options(cls, {k: v for k, v in kwargs.items() if k not in sb3_own}, cls.__name__)
        return super().load(path, env, *args, **kwargs)

    def save_replay_buffer(self, path: Any) -> None:
        write_replay(path, self._replay().state())

    def load_replay_buffer(self, path: Any) -> None:
        with read_replay(path) as state:
            self._replay().restore(state)

    def dump_logs(self) -> None:
        record, seconds = self.logger.record, max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([each["r"] for each in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([each["l"] for each in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        record("time/time_elapsed", int(seconds), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _record_updates(self, learning_rate: float, losses: dict[str, list[torch.Tensor]]) -> None:
        """Log the mean of each of `losses`, and empty it."""
        self.logger.record("train/learning_rate", learning_rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        while losses:
            name, values = losses.popitem()
            self.logger.record(f"train/{name}", torch.stack(values).mean().item())

    def _read_env(self) -> None:
        """Note what a new agent is built for. A loaded one has it from the zip."""

    def _replay(self) -> Any:
        if (replay := getattr(self, "replay_buffer", None)) is None:
            raise ValueError(f"This {self._kind()} has no replay.")
        return replay

    def _check_options(self) -> None:
        options = {
            option.name: getattr(self, option.name) for option in fields(self) if option.init
        }
        check_options(type(self), options, self._kind())
        for name, bounds in self.ranges.items():
            if (value := options[name]) is not None and not callable(value):
                check_range(name, value, *bounds)

    @classmethod
    def _kind(cls) -> str:
        """The name of ours that the class derives from, so that a user's subclass loads."""
        return next(c.__name__ for c in cls.__mro__ if c.__module__.startswith(f"{__package__}."))

    @staticmethod
    def _generator() -> np.random.Generator:
        """From NumPy's global one, which SB3 seeds and a checkpoint saves."""
        return np.random.default_rng(np.random.randint(2**31))
