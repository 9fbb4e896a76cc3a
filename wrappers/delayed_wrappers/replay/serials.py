"""Steps' serial numbers, by which one that has been overwritten is told from its successor."""

import numpy as np
from numba import njit


@njit(cache=True)
def serials_of(rows: np.ndarray, added: int, capacity: int) -> np.ndarray:
    position = added % capacity
    return rows + (added - position) - capacity * (rows >= position)


@njit(cache=True)
def rows_of(
    serials: np.ndarray, values: np.ndarray, added: int, capacity: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the steps that are still stored, and those steps' `values`."""
    rows, kept, count = np.empty_like(serials), np.empty_like(values), 0
    for b, serial in enumerate(serials):
        if not 0 <= serial < added:
            raise ValueError("indexes must be a sample's, and one is of no step that was added.")
        if serial >= added - capacity:
            rows[count], kept[count], count = serial % capacity, values[b], count + 1
    return rows[:count], kept[:count]
