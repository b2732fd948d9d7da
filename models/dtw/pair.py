"""DTW for a single pair in float64, keeping the table from which the warping path is read."""

import numpy as np
from numba import njit


@njit(cache=True)
def accumulate(one: np.ndarray, other: np.ndarray, radius: int, table: np.ndarray) -> float:
    """The squared distance between two (time, channels) windows.

    `table[i + 1, j + 1]` becomes the least cost of matching up to points i and j, inside the band, and infinity on
    its rim. It needs `len(other) + 2` columns. For the path it needs `len(one) + 1` rows; otherwise two will do.
    """
    rows, columns = len(one), len(other)
    lag, lead = radius + max(rows - columns, 0), radius + max(columns - rows, 0)
    for column in range(columns + 1):
        table[0, column] = np.inf
    table[0, 0] = 0.0
    here, left = 0, np.inf
    for row in range(rows):
        above, here = here, here + 1 if here + 1 < len(table) else 0
        first, stop = max(row - lag, 0), min(row + lead + 1, columns)
        table[here, first] = table[here, stop + 1] = left = np.inf
        for column in range(first, stop):
            cost = 0.0
            for channel in range(one.shape[1]):
                gap = np.float64(one[row, channel]) - other[column, channel]
                cost += gap * gap
            left = cost + min(min(table[above, column], table[above, column + 1]), left)
            table[here, column + 1] = left
    return left
