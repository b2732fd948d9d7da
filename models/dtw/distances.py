"""The matrix of DTW distances between two sets of series, at any level and scale."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..jit import compiled
from .search import Candidates, check_channels, checked_radius, checked_windows
from .simd import LANES

_TOP_EXPONENT = 40  # values are scaled to below 2**40: sums of their squares fit float32, with most room left below
_UNDERFLOW = 2.0**-50  # a scaled distance below this may have lost squares that float32 cannot hold
_ROUNDING = 2.0**-23  # how far float32 can move a gap, relative to the values either side of it
_TOLERANCE = 1e-4
_PAIRS_AT_ONCE = 1 << 17  # the float32 results in between stay in cache


def distances(queries: ArrayLike, candidates: ArrayLike, radius: int | None) -> np.ndarray:
    """DTW distances, float64 and shaped (n_queries, n_candidates): the root of the least sum of squares in the band.

    Each side is shaped (n, time) or (n, time, channels), and their lengths may differ. A radius of None means no band.
    Values are read as float64, then centred and scaled for the float32 lanes. A pair so close that this rounding could
    move its distance by one part in 10,000 is done again in float64. Raises ValueError for unusable input.

    >>> distances([[0, 1, 2, 2]], [[0, 0, 1, 2], [0, 1, 2, 5]], radius=1)
    array([[0., 3.]])
    """
    asked = checked_windows(queries, "queries", np.float64)
    stored = checked_windows(candidates, "candidates", np.float64)
    check_channels(asked.shape[2], stored.shape[2])
    reach = checked_radius(radius, max(asked.shape[1], stored.shape[1]))
    largest = max(_magnitude(asked, "queries"), _magnitude(stored, "candidates"))
    if not len(asked) or not len(stored):
        return np.empty((len(asked), len(stored)))
    # DTW is symmetric, so the lanes can go to whichever side fills them.
    if len(stored) < min(len(asked), 4 * LANES):
        return np.ascontiguousarray(_matrix(stored, asked, reach, largest).T)
    return _matrix(asked, stored, reach, largest)


def _magnitude(windows: np.ndarray, name: str) -> float:
    low = windows.min(initial=0)
    high = windows.max(initial=0)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{name} hold NaN or infinity")
    return float(max(-low, high))


def _matrix(queries: np.ndarray, candidates: np.ndarray, radius: int, largest: float) -> np.ndarray:
    scale = _scale_for(largest)
    level = np.sort(queries[:, 0], axis=0)[len(queries) // 2] * scale
    narrow_queries = _narrow(queries, scale, level)
    lanes = Candidates(_narrow(candidates, scale, level))
    # A path has fewer cells than the two lengths together, and a close candidate is about as large as its query.
    terms = (queries.shape[1] + candidates.shape[1]) * queries.shape[2]
    worst_errors = np.abs(narrow_queries).max(axis=(1, 2)) * (math.sqrt(terms) * _ROUNDING)
    doubtful_below = (worst_errors / _TOLERANCE + _UNDERFLOW) ** 2

    result = np.empty((len(queries), len(candidates)))
    step = max(_PAIRS_AT_ONCE // len(candidates), 8)
    buffer = np.empty((min(step, len(queries)), len(candidates)), np.float32)
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        squared = lanes.squared(narrow_queries[part], radius, out=buffer[: len(queries) - start])
        if _take_roots(squared, 1 / scale, doubtful_below[part], result[part]):
            pairs = np.flatnonzero(squared < doubtful_below[part, None])
            _redo(queries[part], candidates, radius, pairs, result[part])
    return result


def _narrow(windows: np.ndarray, scale: float, level: np.ndarray) -> np.ndarray:
    narrow = np.empty(windows.shape, np.float32)
    flat = (len(windows), -1)
    _shift_rows(windows.reshape(flat), scale, np.tile(level, windows.shape[1]), narrow.reshape(flat))
    return narrow


@compiled
def _scale_for(largest: float) -> float:
    """A power of two, so that scaling rounds nothing."""
    return math.ldexp(1.0, min(_TOP_EXPONENT - math.frexp(largest)[1], 1022))


@compiled
def _shift_rows(rows: np.ndarray, scale: float, levels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(levels)):
            out[row, column] = rows[row, column] * scale - levels[column]


@compiled
def _take_roots(squared: np.ndarray, unit: float, doubtful_below: np.ndarray, out: np.ndarray) -> bool:
    """Returns whether any pair is in doubt."""
    doubtful = 0
    for query in range(len(squared)):
        limit = doubtful_below[query]
        for candidate in range(squared.shape[1]):
            doubtful += squared[query, candidate] < limit
            out[query, candidate] = np.sqrt(squared[query, candidate]) * unit
    return doubtful > 0


@compiled
def _redo(queries: np.ndarray, candidates: np.ndarray, radius: int, pairs: np.ndarray, out: np.ndarray) -> None:
    for pair in pairs:
        query, candidate = divmod(pair, len(candidates))
        one = queries[query]
        other = candidates[candidate]
        largest = 0.0
        for value in one.flat:
            largest = max(largest, abs(value))
        for value in other.flat:
            largest = max(largest, abs(value))
        scale = _scale_for(largest)
        out[query, candidate] = math.sqrt(squared_distance(one, other, radius, scale)) / scale


# MERGED models/dtw/pair.py: DTW for a single pair in float64, for when the lanes' float32 is not enough.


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
        diagonal = costs[first]
        left = np.inf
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
