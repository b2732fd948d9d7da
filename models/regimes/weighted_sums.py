"""The sums over frames that one step of Baum-Welch needs."""

import numpy as np

from ..kernels import compiled_with
from .windows import Windows

_BLOCK = 256  # frames that stay in the nearest cache for all the states


def weighted_sums(frames: Windows, occupancy: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """(states, 2 + factors, columns): of each column, of its square, and of it times each factor `beta @ frame`."""
    states, factors, columns = beta.shape
    sums = np.zeros((states, 2 + factors, columns))
    _add(frames.columns, occupancy, np.ascontiguousarray(beta), np.empty(_BLOCK), sums)
    return sums


@compiled_with(fastmath={"reassoc", "contract"})
def _add(columns: np.ndarray, occupancy: np.ndarray, beta: np.ndarray, factor: np.ndarray, sums: np.ndarray) -> None:
    for first in range(0, columns.shape[1], _BLOCK):
        for state in range(len(occupancy)):
            weights = occupancy[state][first : first + _BLOCK]
            for column in range(len(columns)):
                line, total, squares = columns[column][first:], 0.0, 0.0
                for frame in range(len(weights)):
                    total += weights[frame] * line[frame]
                    squares += weights[frame] * line[frame] * line[frame]
                sums[state, 0, column] += total
                sums[state, 1, column] += squares
            for index in range(beta.shape[1]):
                for frame in range(len(weights)):
                    factor[frame] = 0
                for column in range(len(columns)):
                    line, share = columns[column][first:], beta[state, index, column]
                    for frame in range(len(weights)):
                        factor[frame] += share * line[frame] * weights[frame]
                for column in range(len(columns)):
                    line, total = columns[column][first:], 0.0
                    for frame in range(len(weights)):
                        total += factor[frame] * line[frame]
                    sums[state, 2 + index, column] += total
