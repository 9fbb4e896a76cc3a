"""BLEU and ROUGE-W as Retkowski and Waibel paid them, compiled over rows of tokens.

A row ends at its first negative number. Neither score is the standard one: see docs/dialogue.md.
"""

import math

import numpy as np
from numba import njit

ORDERS = 4
WEIGHT = 1.2
DIAGONAL, UP, LEFT = range(3)


def bleu(replies: np.ndarray, references: np.ndarray) -> np.ndarray:
    """(B,) sentence BLEU-4 (Papineni et al., 2002), with 1 added to every order's counts.

    Two tokens of which one matches have the precisions 2/3, 1/2, 1 and 1:

    >>> bleu(np.array([[5, 9]]), np.array([[6, 9]])).round(4).tolist()
    [0.7598]
    """
    return _bleu(*_checked(replies, references))


def rouge_w(replies: np.ndarray, references: np.ndarray) -> np.ndarray:
    """(B,) the F1 of ROUGE-W (Lin, 2004) with weight 1.2, as py-rouge computes it.

    An exact match of r tokens gets 2 / (1 + r ** 0.2):

    >>> rouge_w(np.array([[5, 9]]), np.array([[5, 9]])).round(4).tolist()
    [0.9308]
    """
    return _rouge_w(*_checked(replies, references))


def _checked(replies: np.ndarray, references: np.ndarray) -> list[np.ndarray]:
    pair = [np.asarray(rows) for rows in (replies, references)]
    if any(rows.ndim != 2 or rows.dtype.kind != "i" for rows in pair):
        raise ValueError("Give two 2-D arrays of signed token ids, each row padded with -1.")
    if len(pair[0]) != len(pair[1]):
        raise ValueError(f"There are {len(pair[0])} replies for {len(pair[1])} references.")
    return [np.ascontiguousarray(rows, np.int32) for rows in pair]


@njit(cache=True, inline="always")
def _length(rows: np.ndarray, b: int) -> int:
    length = 0
    while length < rows.shape[1] and rows[b, length] >= 0:
        length += 1
    return length


@njit(cache=True)
def _bleu(replies: np.ndarray, references: np.ndarray) -> np.ndarray:
    scores, matches = np.zeros(len(replies)), np.zeros(ORDERS, np.int64)
    # Each n-gram of the reference pays once, which clips the counts. Bit n is order n + 1's.
    spent = np.zeros(references.shape[1], np.int64)
    for b in range(len(replies)):
        c, r = _length(replies, b), _length(references, b)
        spent[:r] = matches[:] = 0
        for i in range(c):
            paid = 0
            for j in range(r):
                n = 0
                while n < min(ORDERS, c - i, r - j) and replies[b, i + n] == references[b, j + n]:
                    if not (paid | spent[j]) >> n & 1:
                        paid, spent[j] = paid | 1 << n, spent[j] | 1 << n
                        matches[n] += 1
                    n += 1
        hits = tries = 1.0
        for n in range(ORDERS):
            hits, tries = hits * (matches[n] + 1), tries * (max(c - n, 0) + 1)
        if c:
            brevity = math.exp(1 - r / c) if c < r else 1.0
            scores[b] = brevity * math.sqrt(math.sqrt(hits / tries))
    return scores


@njit(cache=True)
def _rouge_w(replies: np.ndarray, references: np.ndarray) -> np.ndarray:
    scores, shape = np.zeros(len(replies)), (references.shape[1] + 1, replies.shape[1] + 1)
    worth = np.arange(shape[0] + 1) ** WEIGHT
    totals, runs, moves = np.zeros(shape), np.zeros(shape, np.int64), np.zeros(shape, np.int8)
    for b in range(len(replies)):
        c, r = _length(replies, b), _length(references, b)
        for i in range(1, r + 1):
            for j in range(1, c + 1):
                if references[b, i - 1] == replies[b, j - 1]:
                    run = runs[i - 1, j - 1]
                    totals[i, j] = totals[i - 1, j - 1] + worth[run + 1] - worth[run]
                    runs[i, j], moves[i, j] = run + 1, DIAGONAL
                else:
                    above, beside = totals[i - 1, j], totals[i, j - 1]
                    totals[i, j], runs[i, j] = max(above, beside), 0
                    moves[i, j] = UP if above >= beside else LEFT
        # A gap in the reply does not break a run: only a skipped token of the reference does.
        i, j, run, total = r, c, 0, 0.0
        while i and j:
            move = moves[i, j]
            if move == UP:
                total, run = total + worth[run], 0
            i, j, run = i - (move != LEFT), j - (move != UP), run + (move == DIAGONAL)
        if total + worth[run] > 0:
            scores[b] = 2 * (total + worth[run]) ** (1 / WEIGHT) / (c + worth[r])
    return scores
