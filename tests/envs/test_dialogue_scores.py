import itertools
import math
from collections import Counter

import numpy as np
import pytest
from sacrebleu.metrics.helpers import extract_word_ngrams

from delayed_envs.dialogue import bounds
from delayed_envs.dialogue.corpus import Pairs
from delayed_envs.dialogue.scores import bleu, rouge_w

WORDS = {}


def rows(*texts, width=13):
    ids = [[WORDS.setdefault(word, len(WORDS)) for word in text.split()] for text in texts]
    return np.array([each + [-1] * (width - len(each)) for each in ids])


# What the authors' BLEU and py-rouge give.
@pytest.mark.parametrize(
    ("reply", "reference", "expected"),
    [
        ("No .", "Yes .", (0.7598, 0.4654)),
        ("Why ?", "Yes .", (0.6389, 0)),
        ("What", "Yes", (0.8409, 0)),
        ("What", "Yes .", (0.3093, 0)),
        ("I do not know .", "I know .", (0.3861, 0.6867)),
        ("I know .", "I do not know .", (0.3901, 0.5461)),
        ("a b x c", "a b c d", (0.5081, 0.6467)),
        ("", "Yes .", (0, 0)),
    ],
)
def test_known_scores(reply, reference, expected):
    found = [score(rows(reply), rows(reference, width=12))[0] for score in (bleu, rouge_w)]
    assert found == pytest.approx(expected, abs=5e-5)


def test_the_papers_example_of_a_mixed_reply():
    references = rows("Why ?", "What ?")
    sums = [rouge_w(rows(text, text), references).sum() for text in ("What Why ?", "Why ?")]
    assert sums == pytest.approx([1.5102, 1.3962], abs=5e-5)


@pytest.mark.parametrize("length", [1, 2, 4, 8, 12])
def test_an_exact_match(length):
    row = np.arange(length)[None]
    assert bleu(row, row) == 1 and rouge_w(row, row) == pytest.approx(2 / (1 + length**0.2))


def random_rows(rng, count, shortest):
    """Of three words, so that repeats and ties are the rule."""
    lengths = rng.integers(shortest, 13, count)
    return np.where(np.arange(12) < lengths[:, None], rng.integers(3, size=(count, 12)), -1)


def slow_bleu(reply, reference):
    precisions = []
    for n in range(1, 5):
        ours, theirs = (extract_word_ngrams(list(map(str, each)), n) for each in (reply, reference))
        precisions.append(((ours & theirs).total() + 1) / (ours.total() + 1))
    return math.prod(precisions) ** 0.25 * min(1, math.exp(1 - len(reference) / len(reply)))


def slow_rouge_w(reply, reference):
    """Each cell carries its matched places forward, where the kernel traces them back."""
    cells = Counter()
    for (i, theirs), (j, ours) in itertools.product(enumerate(reference), enumerate(reply)):
        above, beside, before = (
            cells[k] or (0, 0, ()) for k in ((i - 1, j), (i, j - 1), (i - 1, j - 1))
        )
        total, run, places = before if ours == theirs else max(above, beside, key=lambda c: c[0])
        matched = total + (run + 1) ** 1.2 - run**1.2, run + 1, (*places, i)
        cells[i, j] = matched if ours == theirs else (total, 0, places)
    runs = Counter(place - rank for rank, place in enumerate(cells[i, j][2]))
    weight = sum(length**1.2 for length in runs.values()) ** (1 / 1.2)
    precision, recall = weight / len(reply), weight / len(reference) ** 1.2
    return 2 * precision * recall / (precision + recall) if weight else 0


@pytest.mark.parametrize(("score", "slow"), [(bleu, slow_bleu), (rouge_w, slow_rouge_w)])
def test_random_batches_agree_with_the_definitions(score, slow):
    rng = np.random.default_rng(0)
    replies, references = random_rows(rng, 1500, 1), random_rows(rng, 1500, 1)
    pairs = zip(replies, references, strict=True)
    expected = [slow(ours[ours >= 0], theirs[theirs >= 0]) for ours, theirs in pairs]
    np.testing.assert_allclose(score(replies, references), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("replies", "message"),
    [(["Yes ."], "2-D arrays"), ([[0.5]], "token ids"), ([[1], [2]], "2 replies for 1")],
)
def test_bad_batches_are_refused(replies, message):
    with pytest.raises(ValueError, match=message):
        bleu(replies, [[1]])


def test_the_search_finds_the_papers_mixed_reply():
    references = rows("Why ?", "What ?")
    found = bounds.best_reply(rouge_w, references)
    assert rouge_w(np.tile(found, (2, 1)), references).sum() == pytest.approx(1.5102, abs=5e-5)


def test_each_source_gets_its_own_best_reply():
    pairs = Pairs(rows("b", "a", "b", "b"), rows("No .", "I do not know .", "Yes !", "No ."))
    found = bounds.best_replies(bleu, pairs)[pairs.by_source[1]]
    assert found.tolist() == rows("No .", "I do not know .", "No .", "No .").tolist()
