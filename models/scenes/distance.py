"""DTWCorr: a DTW distance that correlation shortens, and that a mirror image does not lengthen."""

import math

import numpy as np

from ..dtw.pair import squared_distance
from ..kernels import compiled, kernel


@compiled
def dtw_corr(one: np.ndarray, other: np.ndarray, standardise: bool) -> float:
    """Between two segments, each with at least one value. Missing bars are left out. It is not a metric."""
    first, second = _known(one, standardise), _known(other, standardise)
    correlation = _correlation(first, second) if len(first) >= len(second) else _correlation(second, first)
    if correlation < 0:
        mean = _moments(second)[0]
        for row in range(len(second)):
            second[row, 0] = 2 * mean - second[row, 0]
    return math.sqrt(squared_distance(first, second, len(first) + len(second), 1.0)) / (1 + abs(correlation))


@compiled
def _known(segment: np.ndarray, standardise: bool) -> np.ndarray:
    """A copy, as a column."""
    known, count = np.empty((len(segment), 1)), 0
    for value in segment:
        if not math.isnan(value):
            known[count, 0] = value
            count += 1
    if standardise:
        mean, deviation = _moments(known[:count])
        for row in range(count):
            known[row, 0] = (known[row, 0] - mean) / deviation if deviation else 0.0
    return known[:count]


@kernel
def _moments(column: np.ndarray) -> tuple[float, float]:
    """Measured from the first value, so that a constant has no deviation at all."""
    total = squares = 0.0
    for row in range(len(column)):
        total += column[row, 0] - column[0, 0]
    mean = column[0, 0] + total / len(column)
    for row in range(len(column)):
        squares += (column[row, 0] - mean) * (column[row, 0] - mean)
    return mean, math.sqrt(squares / len(column))


@kernel
def _correlation(longer: np.ndarray, shorter: np.ndarray) -> float:
    """Pearson's, with the shorter stretched to the longer's length. 0 if either is constant."""
    mean, deviation = _moments(longer)
    total = squares = products = 0.0
    for row in range(len(longer)):
        time = row * (len(shorter) - 1) / max(len(longer) - 1, 1)
        before = shorter[int(time), 0]
        after = shorter[min(int(time) + 1, len(shorter) - 1), 0]
        stretched = before - shorter[0, 0] + (time - int(time)) * (after - before)
        total += stretched
        squares += stretched * stretched
        products += stretched * (longer[row, 0] - mean)
    spread = deviation * math.sqrt(max(squares * len(longer) - total * total, 0.0))
    return products / spread if spread else 0.0
