"""`Dialogue-v0`: its options, spaces and reports."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from delayed_envs.core.task import Task
from delayed_envs.dialogue import kernel
from delayed_envs.dialogue.corpus import load_corpus
from delayed_envs.dialogue.demonstrations import demonstrations
from delayed_envs.dialogue.rewards import batch_reward
from delayed_plugins.tokens import EMPTY, END, Demonstrations, Tokens


class Dialogue(Task):
    """Answer a line of a corpus, a token at a time (Retkowski and Waibel, 2021).

    ## Action Space
    Any token of the reply vocabulary. Token 3 ends the reply.

    ## Observation Space
    `source`, the line to answer, and `reply`, the actions so far: token ids, and then -1.

    ## Rewards
    On the last step, the reply's score against the drawn pair's own reference.

    ## Episode End
    Terminates at the end token, or after `max_tokens` + 1 actions.

    ## Arguments
    - `corpus`: None for ChatterBot's English corpus, the Cornell corpus's zip or folder, or a
      TSV, CSV or JSON Lines file of pairs.
    - `min_count`, `max_tokens`: pairs with a rarer token, or with more on a side, are left out.
    - `reward`: `"bleu"`, `"rouge-w"`, another plugin, or a function of the source, reply and
      reference as text, which may be named as `"module:function"`.
    - `split`: the pairs to draw from. `held_out` is the share of sources kept from `"train"`.

    >>> import gymnasium as gym
    >>> env = gym.make("delayed_envs:Dialogue-v0")
    >>> _ = env.reset(seed=0)
    >>> sorted(env.step(3)[-1])
    ['reference', 'reply', 'source']
    """

    render_modes = (*Task.render_modes, "ansi")
    render_fps = 3
    state_arrays = ("drawn", "replies", "times")

    def __init__(
        self,
        num_envs: int,
        corpus: str | os.PathLike[str] | None = None,
        min_count: int = 1,
        reward: str | Callable[..., Any] = "bleu",
        split: Literal["train", "held-out", "all"] = "train",
        max_tokens: int = 12,
        held_out: float = 0.1,
    ) -> None:
        super().__init__(num_envs)
        self.corpus = load_corpus(corpus, min_count, max_tokens, held_out)
        self.split, self.pairs = split, self.corpus.splits[split]
        if not len(self.pairs):
            change = "Lower" if split == "train" else "Raise"
            raise ValueError(f"held_out={held_out} leaves {split!r} no source. {change} held_out.")
        if corpus is not None:
            self.portable_options = {"corpus": str(Path(corpus).expanduser().absolute())}
        self.max_steps, self.action_names = max_tokens + 1, self.corpus.reply_words
        self.source_space = Tokens(self.corpus.source_words, max_tokens)
        self.reply_space = Tokens(self.corpus.reply_words, self.max_steps)
        self.observation_space = spaces.Dict(source=self.source_space, reply=self.reply_space)
        self.action_space = spaces.Discrete(len(self.action_names))
        self.score = batch_reward(reward, self.source_space, self.reply_space)
        self.drawn, self.times, self._endings = (np.zeros(num_envs, np.int64) for _ in range(3))
        self.replies = np.full((num_envs, self.max_steps), EMPTY, np.int32)

    def reset(self, which: np.ndarray) -> None:
        state = self.drawn, self.replies, self.times, self.ended
        kernel.reset(len(self.pairs), self.streams, *state, which)

    def step(self, actions: np.ndarray) -> int:
        words, state = len(self.action_names), (self.replies, self.times, self.rewards, self.ended)
        count = kernel.step(words, actions, *state, self._endings)
        if count < 0:
            raise self._out_of_range(actions, words - 1)
        if count:
            which = self._endings[:count]
            self.rewards[which] = self.score(*self._exchanges(which))
        return count

    def observe(self) -> dict[str, np.ndarray]:
        return {"source": self.pairs.sources.take(self.drawn, 0), "reply": self.replies.copy()}

    def summary(self) -> dict[str, np.ndarray]:
        which = self.ended.nonzero()[0]
        texts = {key: np.empty(self.num_envs, object) for key in ("source", "reply", "reference")}
        for column, own in zip(texts.values(), self._texts(which), strict=True):
            column[which] = own
        return texts

    def demonstrations(self, with_rewards: bool = True) -> Demonstrations:
        """This split's pairs, as episodes that say the reference, with their expected rewards."""
        return demonstrations(self.pairs, self.score if with_rewards else None)

    def draw(self, index: int) -> np.ndarray:
        from delayed_envs.dialogue.drawing import draw  # pygame is slow to import

        return draw(self._transcript(index), self.max_steps)

    def write(self, index: int) -> str:
        return "".join(f"{name + ':':11}{text}\n" for name, text in self._transcript(index).items())

    def _exchanges(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        drawn, said = self.drawn.take(which), self.replies.take(which, 0)
        said[said == END] = EMPTY
        return self.pairs.sources.take(drawn, 0), said, self.pairs.references.take(drawn, 0)

    def _texts(self, which: np.ndarray) -> list[list[str]]:
        owners = self.source_space, self.reply_space, self.reply_space
        batches = zip(owners, self._exchanges(which), strict=True)
        return [[space.text(row) for row in rows] for space, rows in batches]

    def _transcript(self, index: int) -> dict[str, str]:
        (source,), (reply,), (reference,) = self._texts(np.array([index]))
        lines = {"Source": source, "Reply": reply}
        paid = {"Reference": reference, "Reward": f"{self.rewards[index]:.3f}"}
        return lines | paid if self.ended[index] else lines
