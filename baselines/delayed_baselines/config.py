"""Everything that defines a run, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from delayed_plugins import check_range

FORMAT = 1


@dataclass(frozen=True)
class RunConfig:
    """A run with no preset left to apply; `presets.configure` builds one."""

    env: str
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
    """The mean score over 100 episodes that counts as solved."""
    until_solved: bool = False
    """Stop then, with `steps` as the limit."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    algo_kwargs: dict[str, Any] = field(default_factory=dict)
    method_kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, 10**12)
        check_range("seed", self.seed, 0, 2**32 - 1)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        version = fields.pop("format", None)
        if version != FORMAT:
            raise ValueError(f"it is in format {version}, and this release reads format {FORMAT}")
        return cls(**fields)
