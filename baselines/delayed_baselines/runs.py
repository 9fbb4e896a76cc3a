"""Opens the agent of a run's folder."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from delayed_baselines.building import load_agent, opener
from delayed_baselines.config import RunConfig
from delayed_baselines.folders import MODEL, REWARD_SCALE, read_config
from delayed_baselines.reward_scale import restore_reward_scale
from delayed_plugins.tokens import is_dialogue


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig

    @classmethod
    def open(cls, path: Path) -> "Run":
        """The run in the folder `path`, which may also be its model file."""
        folder = path.parent if path.name == MODEL else path
        return cls(folder, read_config(folder))

    def changed(self, seed: int, env_kwargs: dict[str, Any]) -> "Run":
        """The same agent, to be tried on other episodes or a variant of its task."""
        options = self.config.env_kwargs | env_kwargs
        return replace(self, config=replace(self.config, seed=seed, env_kwargs=options))

    @property
    def model(self) -> Path:
        if not (self.folder / MODEL).is_file():
            raise ValueError(f"{self.folder} has no {MODEL}: its training has saved nothing yet.")
        return self.folder / MODEL

    def load_alone(self) -> Any:
        """The agent with no environment, and so with no need of the task's files."""
        return opener(self.config)(self.model, device="cpu")

    def load_agent(self, env: VecEnv, device: str = "cpu") -> Any:
        given = env.observation_space
        if is_dialogue(given) and (own := self.load_alone().observation_space) != given:
            raise ValueError(
                f"This corpus has another vocabulary than {self.folder} was trained with: "
                f"{given} in place of {own}. Use the run's own corpus and options."
            )
        config = replace(self.config, device=device, n_envs=env.num_envs)
        agent = load_agent(config, self.model, env, training=False)
        if config.normalize_reward:  # a method that reads the critic needs the scale it learned in
            restore_reward_scale(agent, json.loads((self.folder / REWARD_SCALE).read_bytes()))
        agent.set_random_seed(self.config.seed)
        return agent
