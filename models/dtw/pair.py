"""DTW for a single pair in float64, for when the lanes' float32 is not enough."""

import numpy as np

from ..kernels import compiled


@compiled
def band_of_row(row: int, rows: int, columns: int, radius: int) -> tuple[int, int]:
    """The first column in the band, and the one after the last."""
    return max(row - radius - max(rows - columns, 0), 0), min(row + radius + max(columns - rows, 0) + 1, columns)


@compiled
def squared_distance(one: np.ndarray, other: np.ndarray, radius: int, scale: float) -> float:
    """Between two (time, channels) windows, each multiplied by `scale`."""
    costs = np.full(len(other) + 1, np.inf)  # one row, led by a cell of rim
    costs[0] = 0.0
    for row in range(len(one)):
        first, stop = band_of_row(row, len(one), len(other), radius)
        diagonal, left = costs[first], np.inf
        costs[first] = np.inf
        for column in range(first, stop):
            cost = 0.0
            for channel in range(one.shape[1]):
                gap = one[row, channel] * scale - other[column, channel] * scale
                cost += gap * gap
            above = costs[column + 1]
            left = costs[column + 1] = cost + min(min(diagonal, above), left)
            diagonal = above
    return costs[-1]
