"""The two learners at the sizes and settings of Retkowski and Waibel (2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from delayed_baselines.learners.seq2seq.learner import Seq2SeqLearner
from delayed_baselines.learners.seq2seq.optimizers import Kind
from delayed_baselines.learners.seq2seq.rainbow import Rainbow


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedSupervised(Seq2SeqLearner):
    embedding: int = 100
    width: int = 500
    input_feeding: bool = True
    learning_rate: float | Callable[[float], float] = 1e-3
    decay_fraction: float = 0.0
    optimizer: Kind = "ranger"
    batch_size: int = 32
    passes: float = 8.0
    cross_entropy_per: Literal["reply", "token"] = "token"


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedRainbow(Rainbow):
    embedding: int = PublishedSupervised.embedding
    width: int = PublishedSupervised.width
    input_feeding: bool = PublishedSupervised.input_feeding
    learning_rate: float | Callable[[float], float] = 1e-3
    decay_fraction: float = PublishedSupervised.decay_fraction
    optimizer: Kind = PublishedSupervised.optimizer
    batch_size: int = PublishedSupervised.batch_size
    passes: float = PublishedSupervised.passes
    cross_entropy_per: Literal["reply", "token"] = PublishedSupervised.cross_entropy_per
    gamma: float = 0.99
    quantiles: int = 21
    beta: float = 0.4
    buffer_size: int = 1_000_000
    target_update_interval: int = 10_000
    demonstration_reward: float | None = 1.0
    imitation: float = 0.0
