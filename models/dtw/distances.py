"""The matrix of DTW distances between two sets of series, at any level and scale.

The SIMD kernel works in float32. The few pairs for which that is too coarse are computed again, singly, in float64.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..jit import compiled, kernel
from .search import Candidates, check_channels, checked_radius, checked_windows
from .simd import LANES

_TOP_EXPONENT = 40  # values are scaled to below 2**40: sums of their squares fit float32, with most room left below
_UNDERFLOW = 2.0**-50  # a scaled distance below this may have lost squares that float32 cannot hold
_ROUNDING = 2.0**-23  # how far float32 can move a difference, relative to the two values
_TOLERANCE = 1e-4  # the relative error allowed in a distance
_PAIRS_AT_ONCE = 1 << 17  # so that the intermediate float32 results stay in the CPU's cache


def distances(queries: ArrayLike, candidates: ArrayLike, radius: int | None) -> np.ndarray:
    """Returns the DTW distances, shaped (n_queries, n_candidates): the root of the least sum of squares in the band.

    Each side is shaped (n, time) or (n, time, channels), and their lengths may differ. A radius of None means no band.
    Values are read as float64, then centred and scaled for the float32 lanes. A pair so close that this rounding could
    move its distance by one part in 10,000 is done again in float64. Raises ValueError for unusable input.

    >>> distances([[0, 1, 2, 2]], [[0, 0, 1, 2], [0, 1, 2, 5]], radius=1)
    array([[0., 3.]])
    """
    queries = checked_windows(queries, "queries", np.float64)
    candidates = checked_windows(candidates, "candidates", np.float64)
    check_channels(queries.shape[2], candidates.shape[2])
    radius = checked_radius(radius, max(queries.shape[1], candidates.shape[1]))
    largest = max(_magnitude(queries, "queries"), _magnitude(candidates, "candidates"))
    if not len(queries) or not len(candidates):
        return np.empty((len(queries), len(candidates)))
    # DTW is symmetric, so the lanes can go to whichever side fills them.
    if len(candidates) < min(len(queries), 4 * LANES):
        return np.ascontiguousarray(_matrix(candidates, queries, radius, largest).T)
    return _matrix(queries, candidates, radius, largest)


def _magnitude(windows: np.ndarray, name: str) -> float:
    """The largest absolute value. Raises ValueError if it is not finite."""
    low = windows.min(initial=0)
    high = windows.max(initial=0)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{name} hold NaN or infinity")
    return float(max(-low, high))


def _matrix(queries: np.ndarray, candidates: np.ndarray, radius: int, largest: float) -> np.ndarray:
    """The distances between checked windows, with the candidates in the lanes."""
    scale = _scale_for(largest)
    level = np.sort(queries[:, 0], axis=0)[len(queries) // 2] * scale
    rounded_queries = _to_float32(queries, scale, level)
    packed = Candidates(_to_float32(candidates, scale, level))
    # A path has fewer cells than the two lengths together, and a close candidate is about as large as its query.
    terms = (queries.shape[1] + candidates.shape[1]) * queries.shape[2]
    worst_errors = np.abs(rounded_queries).max(axis=(1, 2)) * (math.sqrt(terms) * _ROUNDING)
    inexact_below = (worst_errors / _TOLERANCE + _UNDERFLOW) ** 2

    result = np.empty((len(queries), len(candidates)))
    rows_per_pass = max(_PAIRS_AT_ONCE // len(candidates), 8)
    buffer = np.empty((min(rows_per_pass, len(queries)), len(candidates)), np.float32)
    for start in range(0, len(queries), rows_per_pass):
        part = slice(start, start + rows_per_pass)
        squared = packed.squared(rounded_queries[part], radius, out=buffer[: len(queries) - start])
        if _take_roots(squared, 1 / scale, inexact_below[part], result[part]):
            pairs = np.flatnonzero(squared < inexact_below[part, None])
            _recompute(queries[part], candidates, radius, pairs, result[part])
    return result


def _to_float32(windows: np.ndarray, scale: float, level: np.ndarray) -> np.ndarray:
    """Scales the windows, and takes each channel's `level` from them, before they are rounded."""
    rounded = np.empty(windows.shape, np.float32)
    flat = (len(windows), -1)
    _shift_rows(windows.reshape(flat), scale, np.tile(level, windows.shape[1]), rounded.reshape(flat))
    return rounded


@compiled
def _scale_for(largest: float) -> float:
    """The factor that brings `largest` just below 2**40. It is a power of two, so that scaling rounds nothing."""
    return math.ldexp(1.0, min(_TOP_EXPONENT - math.frexp(largest)[1], 1022))


@compiled
def _shift_rows(rows: np.ndarray, scale: float, levels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(levels)):
            out[row, column] = rows[row, column] * scale - levels[column]


@compiled
def _take_roots(squared: np.ndarray, unit: float, inexact_below: np.ndarray, out: np.ndarray) -> bool:
    """Writes the distances in the caller's units. Returns whether any is too small for float32 to be accurate."""
    inexact = 0
    for query in range(len(squared)):
        limit = inexact_below[query]
        for candidate in range(squared.shape[1]):
            inexact += squared[query, candidate] < limit
            out[query, candidate] = np.sqrt(squared[query, candidate]) * unit
    return inexact > 0


@compiled
def _recompute(queries: np.ndarray, candidates: np.ndarray, radius: int, pairs: np.ndarray, out: np.ndarray) -> None:
    """Computes some pairs again in float64. `pairs` are flat indices into `out`."""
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


@compiled
def band_of_row(row: int, rows: int, columns: int, radius: int) -> tuple[int, int]:
    """Returns the first column of a row that is in the band, and the one after the last."""
    first = max(row - radius - max(rows - columns, 0), 0)
    stop = min(row + radius + max(columns - rows, 0) + 1, columns)
    return first, stop


@compiled
def squared_distance(one: np.ndarray, other: np.ndarray, radius: int, scale: float) -> float:
    """The squared DTW distance, in float64, between two (time, channels) windows, each multiplied by `scale`."""
    return squared_distance_within(one, other, radius, scale, np.empty(0), np.empty(len(other) + 1))


@kernel
def squared_distance_within(
    one: np.ndarray, other: np.ndarray, radius: int, scale: float, budgets: np.ndarray, costs: np.ndarray
) -> float:
    """The same, or infinity once every path has cost more by a point of `one` than its budget, if there are budgets.

    `costs` has room for one row of the cost matrix, after a border cell.
    """
    for column in range(len(other) + 1):
        costs[column] = np.inf if column else 0.0
    for row in range(len(one)):
        first, stop = band_of_row(row, len(one), len(other), radius)
        diagonal = costs[first]
        left = np.inf
        least = np.inf
        costs[first] = np.inf
        for column in range(first, stop):
            cost = 0.0
            for channel in range(one.shape[1]):
                difference = one[row, channel] * scale - other[column, channel] * scale
                cost += difference * difference
            above = costs[column + 1]
            left = cost + min(min(diagonal, above), left)
            costs[column + 1] = left
            diagonal = above
            least = min(least, left)
        if len(budgets) and least > budgets[row]:
            return np.inf
    return costs[len(other)]
