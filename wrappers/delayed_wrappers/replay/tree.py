"""Draws rows in proportion to their priorities, in logarithmic time."""

import numpy as np
from numba import njit

FAN = 8  # a node's children fill one cache line


class SumTree:
    """A parent is always summed afresh from its children, so rounding never builds up.

    >>> tree = SumTree(100)
    >>> tree.set(np.array([7, 90]), np.array([1.0, 3.0]))
    >>> tree.total, tree.draw(np.full(4, 0.5)).tolist()
    (4.0, [7, 90, 90, 90])
    """

    def __init__(self, capacity: int) -> None:
        widths = [-(-capacity // FAN) * FAN]
        while widths[-1] > FAN:
            widths.append(-(-widths[-1] // FAN**2) * FAN)
        self._starts = np.cumsum([0, *widths])  # of each level, from the leaves to the root
        self._nodes = np.zeros(self._starts[-1] + 1)

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def set(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        if not _set(self._nodes, self._starts, rows, priorities):
            raise ValueError("A priority is negative, NaN or infinite.")

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """(B,) one row from each of B equal shares of the total, at `uniforms` within them."""
        return _draw(self._nodes, self._starts, uniforms)


# Both kernels take the whole batch a level at a time, so that its cache misses overlap.
@njit(cache=True)
def _set(nodes: np.ndarray, starts: np.ndarray, rows: np.ndarray, priorities: np.ndarray) -> bool:
    for priority in priorities:
        if not 0 <= priority < np.inf:
            return False
    for b, row in enumerate(rows):
        nodes[row] = priorities[b]
    places = rows.astype(np.int64)
    for level in range(len(starts) - 1):
        previous = -1
        for b in range(len(places)):
            parent = places[b] = places[b] // FAN
            if parent != previous:
                first, total = starts[level] + FAN * parent, 0.0
                for child in range(FAN):
                    total += nodes[first + child]
                nodes[starts[level + 1] + parent], previous = total, parent
    return True


@njit(cache=True)
def _draw(nodes: np.ndarray, starts: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    marks = (np.arange(len(uniforms)) + uniforms) * (nodes[-1] / len(uniforms))
    places = np.zeros(len(uniforms), np.int64)
    for level in range(len(starts) - 2, -1, -1):
        for b in range(len(places)):
            first, chosen, total, passed = starts[level] + FAN * places[b], 0, 0.0, 0.0
            for child in range(FAN - 1):
                total += nodes[first + child]
                chosen += total <= marks[b]
                passed = total if total <= marks[b] else passed
            while nodes[first + chosen] == 0 and chosen > 0:  # rounding overshot the last row
                chosen -= 1
            places[b], marks[b] = FAN * places[b] + chosen, marks[b] - passed
    return places
