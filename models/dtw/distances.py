"""The matrix of DTW distances between two sets of series, at any level and scale.

The SIMD kernel works in float32. The few pairs for which that is too coarse are computed again, singly, in float64.
"""

import math

import numpy as np
from numba import uintp
from numpy.typing import ArrayLike

from ..jit import compiled, kernel
from .search import Candidates, check_channels, checked_radius, checked_windows
from .simd import LANES

_TOP_EXPONENT = 40  # values are scaled to below 2**40: sums of their squares fit float32, with most room left below
_UNDERFLOW = 2.0**-50  # a scaled distance below this may have lost squares that float32 cannot hold
_ROUNDING = 2.0**-23  # how far float32 can move a difference, relative to the two values
_TOLERANCE = 1e-4  # the relative error allowed in a distance
_VALUES_PER_PIECE = 256  # of each channel: enough to fill the vectors, which a short window would not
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
    rounded_queries, queries_are_exact = _to_float32(queries, scale, level)
    rounded_candidates, candidates_are_exact = _to_float32(candidates, scale, level)
    packed = Candidates(rounded_candidates)
    # A path has fewer cells than the two lengths together, and a close candidate is about as large as its query.
    terms = (queries.shape[1] + candidates.shape[1]) * queries.shape[2]
    rounding = 0.0 if queries_are_exact and candidates_are_exact else _ROUNDING
    worst_errors = np.abs(rounded_queries).max(axis=(1, 2)).astype(np.float64) * (math.sqrt(terms) * rounding)
    inexact_below = np.square(worst_errors / _TOLERANCE + _UNDERFLOW).astype(np.float32)

    result = np.empty((len(queries), len(candidates)))
    rows_per_pass = max(_PAIRS_AT_ONCE // len(candidates), 8)
    buffer = np.empty((min(rows_per_pass, len(queries)), len(candidates)), np.float32)
    zeros_are_exact = None
    for start in range(0, len(queries), rows_per_pass):
        part = slice(start, start + rows_per_pass)
        squared = packed.squared(rounded_queries[part], radius, out=buffer[: len(queries) - start])
        pairs = _take_roots(squared, 1 / scale, inexact_below[part], result[part])
        if not pairs:
            continue
        # Counts and idle sensors repeat their windows exactly. To prove that takes a sort, which must pay for itself.
        if zeros_are_exact is None and pairs * len(queries) > len(candidates) * len(squared):
            zeros_are_exact = _least_differences(queries, candidates) > 2 * (worst_errors + _UNDERFLOW) / scale
        keeps_zeros = np.zeros(len(squared), bool) if zeros_are_exact is None else zeros_are_exact[part]
        _recompute(queries[part], candidates, radius, squared, inexact_below[part], keeps_zeros, result[part])
    return result


def _to_float32(windows: np.ndarray, scale: float, level: np.ndarray) -> tuple[np.ndarray, bool]:
    """Scales the windows, takes each channel's `level` from them, and rounds them. Says too if that lost nothing."""
    rounded = np.empty(windows.shape, np.float32)
    levels = np.tile(level, _VALUES_PER_PIECE)
    return rounded, _shift(windows.reshape(-1), scale, levels, rounded.reshape(-1))


def _least_differences(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each query, the least difference but zero between one of its values and a candidate's, in the same channel.

    None of the query's distances can lie between that and zero.
    """
    least = np.full(len(queries), np.inf)
    for channel in range(queries.shape[2]):
        known = np.concatenate([[-np.inf], np.sort(candidates[:, :, channel], axis=None), [np.inf]])
        known = known[np.append(True, known[1:] != known[:-1])]
        values = queries[:, :, channel]
        places = known.searchsorted(values)
        with np.errstate(over="ignore"):
            gaps = np.minimum(values - known[places - 1], known[places + (known[places] == values)] - values)
        least = np.minimum(least, gaps.min(axis=1))
    return least


@compiled
def _scale_for(largest: float) -> float:
    """The factor that brings `largest` just below 2**40. It is a power of two, so that scaling rounds nothing."""
    return math.ldexp(1.0, min(_TOP_EXPONENT - math.frexp(largest)[1], 1022))


@kernel
def _shift(values: np.ndarray, scale: float, levels: np.ndarray, out: np.ndarray) -> bool:
    """Fills `out`, with `levels` repeated to its length. Returns whether every value can be had back from it."""
    unit = 1 / scale
    is_exact = True
    for start in range(0, len(values), len(levels)):
        for place in range(min(len(levels), len(values) - start)):
            value = values[uintp(start + place)]
            rounded = np.float32(value * scale - levels[place])
            out[uintp(start + place)] = rounded
            is_exact &= (rounded + levels[place]) * unit == value
    return is_exact


@kernel
def _take_roots(squared: np.ndarray, unit: float, inexact_below: np.ndarray, out: np.ndarray) -> int:
    """Writes the distances in the caller's units. Returns how many are too small for float32 to be accurate."""
    inexact = 0
    for query in range(len(squared)):
        limit = inexact_below[query]
        for candidate in range(squared.shape[1]):
            inexact += squared[query, candidate] < limit
            out[query, candidate] = np.sqrt(squared[query, candidate]) * unit
    return inexact


@compiled
def _recompute(
    queries: np.ndarray,
    candidates: np.ndarray,
    radius: int,
    squared: np.ndarray,
    inexact_below: np.ndarray,
    keeps_zeros: np.ndarray,
    out: np.ndarray,
) -> None:
    """Computes again, in float64, the pairs whose `squared` is too small for float32 to be accurate."""
    costs = np.empty(candidates.shape[1] + 1)
    for query in range(len(queries)):
        limit = inexact_below[query]
        exact = np.float32(0 if keeps_zeros[query] else -1)
        left = 0
        for candidate in range(len(candidates)):
            left += (squared[query, candidate] < limit) & (squared[query, candidate] != exact)
        for candidate in range(len(candidates) if left else 0):
            if squared[query, candidate] < limit and squared[query, candidate] != exact:
                out[query, candidate] = _distance_in_float64(queries[query], candidates[candidate], radius, costs)


@kernel
def _distance_in_float64(one: np.ndarray, other: np.ndarray, radius: int, costs: np.ndarray) -> float:
    largest = 0.0
    for value in one.flat:
        largest = max(largest, abs(value))
    for value in other.flat:
        largest = max(largest, abs(value))
    scale = _scale_for(largest)
    return math.sqrt(squared_distance_within(one, other, radius, scale, costs[:0], costs)) / scale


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
