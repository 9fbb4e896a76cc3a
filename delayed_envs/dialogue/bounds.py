"""What a score pays for the best constant reply, and for the best reply known to each source."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from delayed_envs.dialogue.corpus import Pairs
from delayed_plugins.tokens import EMPTY

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
Sentence = tuple[int, ...]

# The search starts from the commonest references, and edits with their commonest tokens.
MAX_STARTS, MAX_WORDS = 200, 24
MAX_REFERENCES = 20_000


def best_reply(score: Score, references: np.ndarray) -> np.ndarray:
    """The best of the references as a reply to them all, improved by one-token edits.

    It is attained, so it is a lower bound on the optimum.
    """
    width, evenly = references.shape[1], references[:: -(-len(references) // MAX_REFERENCES)]
    counts = Counter(tuple(token for token in row if token != EMPTY) for row in evenly.tolist())
    if len(counts) == 1:
        return references[0]
    distinct, weights = _rows(list(counts), width), np.array(list(counts.values()))
    words = [word for word, _ in Counter(evenly[evenly != EMPTY].tolist()).most_common(MAX_WORDS)]
    candidates, best = [sentence for sentence, _ in counts.most_common(MAX_STARTS)], -np.inf
    while True:
        rows = _rows(candidates, width)
        totals = _totals(score, rows, distinct, weights)
        if totals.max() <= best + 1e-9:
            return rows[0]
        best, reply = totals.max(), candidates[totals.argmax()]
        candidates = [reply, *(edit for edit in _edits(reply, words) if len(edit) <= width)]


def best_replies(score: Score, pairs: Pairs) -> np.ndarray:
    """A `best_reply` for each distinct source, in the order of `pairs.by_source`."""
    places = pairs.by_source[1]
    groups = np.split(pairs.references[places.argsort(kind="stable")], np.bincount(places).cumsum())
    return np.array([best_reply(score, group) for group in groups[:-1]])


def _totals(
    score: Score, replies: np.ndarray, references: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    totals = []
    for part in np.array_split(replies, 1 + len(replies) * len(references) // 2**18):
        scores = score(part.repeat(len(references), 0), np.tile(references, (len(part), 1)))
        totals.append(scores.reshape(len(part), len(references)) @ weights)
    return np.concatenate(totals)


def _edits(reply: Sentence, words: list[int]) -> Iterator[Sentence]:
    for place in range(len(reply) + 1):
        before, after = reply[:place], reply[place:]
        yield before + after[1:]
        for word in words:
            yield (*before, word, *after)
            yield (*before, word, *after[1:])


def _rows(sentences: list[Sentence], width: int) -> np.ndarray:
    return np.array([each + (EMPTY,) * (width - len(each)) for each in sentences], np.int32)
