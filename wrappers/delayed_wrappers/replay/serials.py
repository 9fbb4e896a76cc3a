"""Steps' serial numbers, by which one that has been overwritten is told from its successor."""

import numpy as np
from numba import njit


@njit(cache=True)
def serials_of(rows: np.ndarray, first: int, added: int, capacity: int) -> np.ndarray:
    """For a ring whose first step had the number `first`."""
    position = added % capacity
    return rows + (first + added - position) - capacity * (rows >= position)


@njit(cache=True)
def rows_of(
    serials: np.ndarray, values: np.ndarray, first: int, added: int, capacity: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the steps that are still stored, and those steps' `values`."""
    rows, kept, count = np.empty_like(serials), np.empty_like(values), 0
    for b, serial in enumerate(serials):
        if not 0 <= serial < first + added:
            raise ValueError("indexes must be a sample's, and one is of no step that was added.")
        if serial >= first + max(added - capacity, 0):
            rows[count], kept[count], count = (serial - first) % capacity, values[b], count + 1
    return rows[:count], kept[:count]
