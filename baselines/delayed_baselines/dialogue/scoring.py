"""Scores greedy replies on training and held-out pairs, between a floor and a ceiling."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from delayed_baselines.dialogue.decoding import greedy_replies
from delayed_baselines.reports.replies import AGENT, BEST_KNOWN, CONSTANT, OTHER_HEAD, Scores
from delayed_envs.dialogue import bounds, rewards, scores
from delayed_envs.dialogue.corpus import Corpus, Pairs
from delayed_envs.dialogue.task import Dialogue
from delayed_plugins import Tokens

MAX_PAIRS = 20_000
PAPER_SCORES = {"bleu": scores.bleu, "rouge_w": scores.rouge_w}


def score_replies(agent: Any, env: Any = None) -> Scores:
    """Mean scores as `[policy][score][split]`, on the corpus of `env` or of the agent's own.

    `env` must split the corpus as in training. One that does not draw from "train" has nothing
    that is known to be held out, and gives only the split "drawn".
    """
    task = dialogue_of(agent.get_env() if env is None else env)
    if task is None:
        raise ValueError("Scoring needs a Dialogue-v0: pass env, or load the agent with one.")
    if agent.observation_space != task.observation_space:
        raise ValueError(
            f"The agent observes {agent.observation_space}, and this corpus gives "
            f"{task.observation_space}."
        )
    splits, table = _splits(task.corpus, task.split), {}
    for name, head in zip((AGENT, OTHER_HEAD), getattr(agent, "heads", [None]), strict=False):
        replies = {
            split: greedy_replies(agent, pairs.by_source[0], head)[pairs.by_source[1]]
            for split, pairs in splits.items()
        }
        table[name] = _scored(task.corpus, splits, dict.fromkeys(PAPER_SCORES, replies))
        if task.score not in (rewards.BLEU, rewards.ROUGE_W):
            table[name]["reward"] = {
                split: float(task.score(pairs.sources, replies[split], pairs.references).mean())
                for split, pairs in splits.items()
            }
    return table | _floor_and_ceiling(task.corpus, task.split)


def dialogue_of(env: Any) -> Dialogue | None:
    """The task beneath an environment, a vector one or a `VecEnv`, if it is a dialogue."""
    if hasattr(env, "get_attr"):
        task = env.get_attr("task", 0)[0] if env.has_attr("task") else None
    else:
        task = getattr(getattr(env, "unwrapped", None), "task", None)
    return task if isinstance(task, Dialogue) else None


def _whole_splits(corpus: Corpus, drawn: str) -> dict[str, Pairs]:
    names = {"train": "train", "held-out": "held-out"} if drawn == "train" else {"drawn": drawn}
    return {column: corpus.splits[name] for column, name in names.items() if corpus.splits[name]}


def _splits(corpus: Corpus, drawn: str) -> dict[str, Pairs]:
    return {
        name: Pairs(_thinned(pairs.sources), _thinned(pairs.references))
        for name, pairs in _whole_splits(corpus, drawn).items()
    }


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // MAX_PAIRS)]


@lru_cache(maxsize=4)
def _floor_and_ceiling(corpus: Corpus, drawn: str) -> Scores:
    """Each is searched for under each score. The constant knows only the training references."""
    splits, constant, best = _splits(corpus, drawn), {}, {}
    for name, score in PAPER_SCORES.items():
        one = bounds.best_reply(score, corpus.splits[drawn].references)
        constant[name] = {split: np.tile(one, (len(own), 1)) for split, own in splits.items()}
        best[name] = {
            split: bounds.best_replies(score, own)[_thinned(own.by_source[1])]
            for split, own in _whole_splits(corpus, drawn).items()
        }
    return {CONSTANT: _scored(corpus, splits, constant), BEST_KNOWN: _scored(corpus, splits, best)}


def _scored(
    corpus: Corpus, splits: dict[str, Pairs], replies: dict[str, dict[str, np.ndarray]]
) -> dict[str, dict[str, float]]:
    """`replies[score][split]` has a row for each pair. sacreBLEU reads those for BLEU."""
    measures = {name: (_mean(score), name) for name, score in PAPER_SCORES.items()}
    measures["sacrebleu"] = _sacrebleu(corpus), "bleu"
    return {
        name: {
            split: measure(replies[made_for][split], pairs.references)
            for split, pairs in splits.items()
        }
        for name, (measure, made_for) in measures.items()
    }


def _mean(score: bounds.Score) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda replies, references: float(score(replies, references).mean())


@lru_cache(maxsize=1)
def _sacrebleu(corpus: Corpus) -> Callable[[np.ndarray, np.ndarray], float]:
    """Standard corpus BLEU, from 0 to 100, on detokenized text."""
    from sacrebleu import BLEU

    from delayed_envs.dialogue.moses import detokenize

    space, plain = Tokens(corpus.reply_words, 1), cache(detokenize)

    def measure(replies: np.ndarray, references: np.ndarray) -> float:
        ours, theirs = ([plain(space.text(row)) for row in rows] for rows in (replies, references))
        return BLEU(force=True).corpus_score(ours, [theirs]).score

    return measure
