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

    Past 20,000 pairs, a split is thinned to about that many by source.
    """
    task = dialogue_of(agent.get_env() if env is None else env)
    if task is None:
        raise ValueError("Scoring needs a Dialogue-v0: pass env, or load the agent with one.")
    if agent.observation_space != task.observation_space:
        raise ValueError(
            f"The agent observes {agent.observation_space}, and this corpus gives "
            f"{task.observation_space}."
        )
    heads = zip((AGENT, OTHER_HEAD), getattr(agent, "heads", [None]), strict=False)
    table: Scores = {}
    for name, head in heads:
        replies = {
            split: greedy_replies(agent, pairs.by_source[0], head)[pairs.by_source[1]]
            for split, pairs in _splits(task.corpus).items()
        }
        table[name] = _scored(task.corpus, dict.fromkeys(PAPER_SCORES, replies))
        if task.score not in (rewards.BLEU, rewards.ROUGE_W):
            table[name]["reward"] = {
                split: float(task.score(pairs.sources, replies[split], pairs.references).mean())
                for split, pairs in _splits(task.corpus).items()
            }
    return table | _floor_and_ceiling(task.corpus)


def dialogue_of(env: Any) -> Dialogue | None:
    """The task beneath an environment, a vector one or a `VecEnv`, if it is a dialogue."""
    if hasattr(env, "get_attr"):
        task = env.get_attr("task", 0)[0] if env.has_attr("task") else None
    else:
        task = getattr(getattr(env, "unwrapped", None), "task", None)
    return task if isinstance(task, Dialogue) else None


@lru_cache(maxsize=4)
def _splits(corpus: Corpus) -> dict[str, Pairs]:
    splits = {}
    for name in ("train", "held-out"):
        if len(pairs := corpus.splits[name]):
            kept = pairs.by_source[1] % -(-len(pairs) // MAX_PAIRS) == 0
            splits[name] = Pairs(pairs.sources[kept], pairs.references[kept])
    return splits


@lru_cache(maxsize=4)
def _floor_and_ceiling(corpus: Corpus) -> Scores:
    """Each is searched for under each score. The constant knows only the training references."""
    splits, constant, best = _splits(corpus), {}, {}
    for name, score in PAPER_SCORES.items():
        one = bounds.best_reply(score, splits["train"].references)
        constant[name] = {split: np.tile(one, (len(own), 1)) for split, own in splits.items()}
        best[name] = {
            split: bounds.best_replies(score, own)[own.by_source[1]]
            for split, own in splits.items()
        }
    return {CONSTANT: _scored(corpus, constant), BEST_KNOWN: _scored(corpus, best)}


def _scored(
    corpus: Corpus, replies: dict[str, dict[str, np.ndarray]]
) -> dict[str, dict[str, float]]:
    """`replies[score][split]` has a row for each pair. sacreBLEU reads those for BLEU."""
    measures = {name: (_mean(score), name) for name, score in PAPER_SCORES.items()}
    measures["sacrebleu"] = _sacrebleu(corpus), "bleu"
    return {
        name: {
            split: measure(replies[made_for][split], pairs.references)
            for split, pairs in _splits(corpus).items()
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
