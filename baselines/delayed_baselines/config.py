"""Everything that defines a run, as plain data."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from delayed_plugins import check_range

# Format 3 has no `window` and a forecast-only TRT, 2 no `independent` either, and 1 no `wrappers`.
FORMAT = 4
# The fields that say what is to be learned. Runs can be compared if they agree on these.
TASK_FIELDS = ("env", "env_kwargs", "wrappers", "delay_reward", "score", "solved", "window")
# What an off-policy run records of its values, and their titles.
Q_COLUMNS = {"mean_q": "Mean Q", "max_q": "Max Q"}

Key = tuple[str, ...]
"""The path to a setting, such as ("algo_kwargs", "gamma")."""


@dataclass(frozen=True)
class RunConfig:
    """A run with no preset left to apply; `presets.configure` builds one."""

    env: str
    """A Gymnasium or PettingZoo id, module:id, or module:function for a factory."""
    algo: str = "ppo"
    method: str = "trt"
    steps: int = 100_000
    seed: int = 0
    n_envs: int = 1
    device: str = "cpu"
    policy: str | None = None
    """An SB3 policy name, or None to choose by the observation space."""
    normalize_reward: bool = False
    delay_reward: bool = False
    """Put the environment under `DelayReward`."""
    score: str = "return"
    """What a run is judged by: the return, or a key of the last step's `info`."""
    solved: float | None = None
    """The mean score over `window` episodes that counts as solved."""
    until_solved: bool = False
    """Stop then, with `steps` as the limit."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    algo_kwargs: dict[str, Any] = field(default_factory=dict)
    method_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[dict[str, Any]] = field(default_factory=list)
    """Innermost first: each has an import path as its `name`, and its options."""
    independent: bool = False
    """A team gets a learner for each agent, in place of one that they share."""
    window: int = 100
    """The episodes in a mean score."""

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, 10**12)
        check_range("seed", self.seed, 0, 2**32 - 1)
        check_range("window", self.window, 1, 10**6)
        if self.solved is not None and not math.isfinite(self.solved):
            raise ValueError(f"solved must be a finite number, got {self.solved}.")

    @property
    def budget(self) -> int:
        """`steps`, rounded up to whole steps of all the environments."""
        return -(-self.steps // self.n_envs) * self.n_envs

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "RunConfig":
        fields = json.loads(text)
        version = fields.pop("format", None)
        if version not in range(1, FORMAT + 1):
            raise ValueError(f"it is in format {version}, and this release reads up to {FORMAT}")
        config = cls(**fields)
        return _from_format_3(config) if version < 4 else config

    def settings(self) -> dict[Key, str]:
        """What the run's result depends on, as comparable text. A run may change its device."""
        return {key: as_text(v) for key, v in flatten(vars(self)).items() if key != ("device",)}


def _from_format_3(config: RunConfig) -> RunConfig:
    """Say what the run's TRT was, so that it is never taken for a seed of today's."""
    is_stack, options = "+" in config.method, config.method_kwargs
    own = options.get("trt", {}) if is_stack else options
    if config.method.split("+")[0] != "trt" or own.get("model", "forecast") != "forecast":
        return config
    own = own | {"tally": False, "denoise": False}
    return replace(config, method_kwargs=options | {"trt": own} if is_stack else own)


def flatten(tree: Mapping[str, Any]) -> dict[Key, Any]:
    """Nested tables as one.

    >>> flatten({"steps": 5, "env_kwargs": {"delay": 0}, "algo_kwargs": {}})
    {('steps',): 5, ('env_kwargs', 'delay'): 0}
    """
    return {
        (name, *key): leaf
        for name, value in tree.items()
        for key, leaf in (flatten(value) if isinstance(value, dict) else {(): value}).items()
    }


def overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """`top` over `base`, table by table."""
    tables = [k for k in base if isinstance(base[k], dict) and isinstance(top.get(k), dict)]
    return base | top | {key: overlay(base[key], top[key]) for key in tables}


def as_text(value: Any) -> str:
    """A value as labels show it: the same for 1 and 1.0, and for a tuple and a list.

    >>> as_text([(0, 10.0), "grid", True, {"b": 1e-3, "a": None}])
    '[[0, 10], grid, true, {a=none, b=0.001}]'
    """
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k}={as_text(value[k])}" for k in sorted(value, key=str)) + "}"
    return value if isinstance(value, str) else repr(value).lower().removesuffix(".0")


def describe(settings: Mapping[Key, str]) -> list[str]:
    """`name=value` for each setting, by its last name unless another shares that."""
    names = [key[-1] for key in settings]
    return [
        f"{key[-1] if names.count(key[-1]) == 1 else '.'.join(key)}={value}"
        for key, value in settings.items()
    ]
