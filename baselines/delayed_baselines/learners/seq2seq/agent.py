"""SB3's interface for an encoder-decoder: building, predicting, and writing whole replies."""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from delayed_baselines.learners.base import DataclassAlgorithm
from delayed_baselines.learners.seq2seq.heads import QHead
from delayed_baselines.learners.seq2seq.policy import Head, Seq2SeqPolicy
from delayed_baselines.learners.seq2seq.trunk import Trunk
from delayed_plugins import unknown_name
from delayed_plugins.tokens import Tokens, is_dialogue
from delayed_wrappers.sb3.vec_env import make_vec_env

DEFAULT_ENVS = 256
MAX_HEAD_WEIGHTS = 10**8  # which, with noise, gradients, Adam and a target, take 4 GB


@dataclass(eq=False, repr=False, kw_only=True)
class Seq2SeqAgent(DataclassAlgorithm):
    embedding: int = 64
    width: int = 128
    """Of the decoder. Each of the encoder's two directions has half."""
    input_feeding: bool = False
    """Each step also reads the last one's attended state, which costs a Python loop over time."""

    policy_aliases: ClassVar[dict[str, Any]] = {"MultiInputPolicy": Seq2SeqPolicy}
    architecture: ClassVar[tuple[str, ...]] = ("embedding", "width", "input_feeding")
    ranges: ClassVar[dict[str, tuple[float, float]]] = DataclassAlgorithm.ranges | {
        "embedding": (1, 4096),
        "width": (2, 4096),
    }

    @property
    def heads(self) -> tuple[Head, ...]:
        """Those that are trained. The first one acts."""
        return ("supervised",)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """The best next token. It never explores, whatever `deterministic` says."""
        sources, replies = (np.atleast_2d(observation[key]) for key in ("source", "reply"))
        tokens = self.policy.next_scores(sources, replies, self.heads[0]).argmax(-1).cpu().numpy()
        return tokens.reshape(np.shape(observation["source"])[:-1]), None

    def write(self, sources: np.ndarray, head: Head | None = None) -> np.ndarray:
        """(B, length) the greedy replies to (B, length) sources, as rows of actions."""
        head = head or self.heads[0]
        return self._write(sources, lambda states: self.policy.scores(states, head).argmax(-1))

    def _write(self, sources: np.ndarray, choose: Any) -> np.ndarray:
        return self.policy.trunk.write(sources, self._tokens("reply").length, choose)

    def _get_policy_from_name(self, policy_name: str) -> Any:
        if policy_name not in self.policy_aliases:
            raise ValueError(unknown_name("policy", policy_name, self.policy_aliases))
        return self.policy_aliases[policy_name]

    def _make_q_head(self) -> QHead | None:
        return None

    def _setup_model(self) -> None:
        self._check_options()
        if self.width % 2:
            raise ValueError(f"width must be even, got {self.width}.")
        self._check_head(1)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        words = len(self._tokens("source").words), len(self._tokens("reply").words)
        trunk = Trunk(*words, self.embedding, self.width, self.input_feeding)
        self.policy = self.policy_class(trunk, self._make_q_head()).to(self.device)

    def _check_head(self, outputs_a_word: int) -> None:
        words = len(self._tokens("reply").words)
        if (weights := words * outputs_a_word * self.width) > MAX_HEAD_WEIGHTS:
            raise ValueError(
                f"A head for {words:,} words would have {weights:,} weights, and the limit is "
                f"{MAX_HEAD_WEIGHTS:,}. Raise min_count, or lower width or quantiles."
            )

    def _tokens(self, name: str) -> Tokens:
        return self.observation_space[name]  # type: ignore[index]

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, gym.vector.VectorEnv):
            raise ValueError(
                "SB3 has a batch of its own: use delayed_wrappers.make_vec_env(id, n)."
            )
        if isinstance(env, str):
            env = make_vec_env(env, DEFAULT_ENVS)
        if not is_dialogue(env.observation_space):
            raise ValueError(
                "This learner writes replies, and needs the observations of Dialogue-v0: "
                f"a source and a reply as Tokens. It got {env.observation_space}."
            )
        envs = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if unwrap_vec_normalize(envs):
            raise ValueError(
                "This learner scales rewards itself. Leave out VecNormalize, or normalize_reward."
            )
        return envs
