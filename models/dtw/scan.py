"""The kernel of subsequence search: the DTW distance from a query to each window of a series that is within a limit.

It follows the UCR Suite (Rakthanmanon et al., 2012), with many windows at each step:

1. The means and deviations of a group of consecutive windows come from running sums.
2. Lower bounds rule out most of them, 32 at a time.
3. The rest are packed into a block, and get their DTW distances 64 at a time.

Every sum is taken about a value that all the group's windows contain, and only over a window's own values. So neither
a large offset nor a wild value next to a window costs it any precision.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import uintp

from ..jit import compiled_with
from .bounds import BOUND_LANES, Envelope, add_improvement, add_keogh, count_bits
from .simd import LANES, address, aligned_floats, warp_block

ROUNDING = 1e-14
"""A deviation below this share of the values is only their rounding."""

_BOUND_SLACK = 1e-3  # float32 can overstate a bound, by far less than this share
_SAFE_SCALE = 1e30  # a window that must be scaled by more, or by less than the inverse, does not fit the float32 bound
_WORTH_IMPROVING = 24  # windows left by LB_Keogh, times the radius: for fewer, DTW costs less than the second bound
_NO_LIMIT = 1e38
_TINY = 1e-300

COUNT, LIMIT, _LATEST, _LATEST_SQUARED = range(4)

_kernel = compiled_with(_nrt=False, error_model="numpy", nogil=True)
_inlined = compiled_with(_nrt=False, error_model="numpy", forceinline=True)


class Query(NamedTuple):
    """An example, normalised, and how windows are to be normalised to compare with it."""

    points: np.ndarray
    """float64 (time, channels)"""
    centres: np.ndarray
    """By channel, what is subtracted from a window. NaN for its own mean."""
    units: np.ndarray
    """By channel, what it is then divided by. NaN for its own standard deviation."""
    flat_limits: np.ndarray
    """By channel, the deviation above which a window is not flat, whatever the floor of its span."""
    radius: int


class Spans(NamedTuple):
    """Ranges of consecutive windows, in order. A window is known by the index of its first value."""

    firsts: np.ndarray
    stops: np.ndarray
    floors: np.ndarray
    """(spans, channels): a window whose deviation is no greater is flat in that channel."""


class Workspace(NamedTuple):
    """The working arrays of `scan` for one query. A group has at most as many windows as the query has points."""

    query: np.ndarray
    sums: np.ndarray
    """(2, windows): of each window's values about the reference, and of their squares."""
    shifts: np.ndarray
    """(channels, windows): a value is normalised as (value - reference) * scale + shift."""
    scales: np.ndarray
    rounded: np.ndarray
    """float32 (channels, 3, 2 * windows): the group's values less the reference, the scales and the shifts."""
    bounds: np.ndarray
    block: np.ndarray
    packed: np.ndarray
    """The window in each lane of the block."""
    squared: np.ndarray
    band: np.ndarray

    @classmethod
    def of(cls, query: Query) -> Self:
        length, channels = query.points.shape
        windows = length + BOUND_LANES
        block_size = length * channels * LANES
        vectors = aligned_floats(block_size + (2 * query.radius + 3) * LANES)
        vectors.fill(0)
        return cls(
            query=query.points.astype(np.float32, order="C"),
            sums=np.zeros((2, windows)),
            shifts=np.zeros((channels, windows)),
            scales=np.zeros((channels, windows)),
            rounded=np.zeros((channels, 3, 2 * windows), np.float32),
            bounds=np.zeros(windows, np.float32),
            block=vectors[:block_size],
            packed=np.empty(LANES, np.int64),
            squared=np.empty(LANES, np.float32),
            band=vectors[block_size:],
        )


class Nearest(NamedTuple):
    """The windows that `scan` has found within the limit, and what it needs to lower that limit.

    A match overlaps at most one of some windows that lie two lengths apart. So if K matches are wanted, the K best of
    such windows bound the distance of the last.
    """

    firsts: np.ndarray
    squared: np.ndarray
    heap: np.ndarray
    """A max-heap of the best K - 1 such windows before the latest, which a nearer neighbour may yet replace."""
    progress: np.ndarray
    """The numbers that `COUNT` and the others name."""

    @classmethod
    def of(cls, windows: int, matches: int, limit: float) -> Self:
        """Has room for every window. Pages that are never written cost no memory."""
        progress = np.array([0, min(limit, _NO_LIMIT), -np.inf, np.inf])
        return cls(np.empty(windows, np.int64), np.empty(windows, np.float32), np.full(matches - 1, np.inf), progress)


@_kernel
def scan(values: np.ndarray, spans: Spans, query: Query, envelope: Envelope, space: Workspace, found: Nearest) -> None:
    """Adds to `found` each window whose squared distance is within the limit as it stands then.

    `values` is (channels, bars). Where windows are divided by their own deviation, one that is flat in every channel is
    left out.
    """
    length, channels = query.points.shape
    group_size = length if length < BOUND_LANES else length - length % BOUND_LANES
    bound_limit = _bound_limit(found)
    packed = 0
    for span in range(len(spans.firsts)):
        for first in range(spans.firsts[span], spans.stops[span], group_size):
            size = min(group_size, spans.stops[span] - first)
            for window in range(size + BOUND_LANES):
                space.bounds[window] = np.inf
            for channel in range(channels):
                _sum_windows(values[channel], first, size, length, space.sums)
                _set_scales(values[channel, first + size - 1], size, spans.floors[span, channel], query, channel, space)
                _round_values(values[channel], first, size, length, space.rounded[channel, 0])
            for lane_zero in range(0, size, BOUND_LANES):
                mask = _bound_lanes(lane_zero, query.radius, envelope, bound_limit, space)
                while mask:
                    lowest = count_bits(~mask & (mask - 1))
                    _pack(values, first, size, lane_zero + lowest, packed, space)
                    mask &= mask - 1
                    packed += 1
                    if packed == LANES:
                        _warp(query, space, packed, found)
                        bound_limit = _bound_limit(found)
                        packed = 0
    if packed:
        _warp(query, space, packed, found)


@_inlined
def _bound_limit(found: Nearest) -> np.float32:
    return np.float32((np.sqrt(found.progress[LIMIT]) * (1 + _BOUND_SLACK) + _BOUND_SLACK) ** 2)


@_inlined
def _sum_windows(values: np.ndarray, first: int, size: int, length: int, sums: np.ndarray) -> None:
    """Sums each window outwards from the reference, which is the first value of the group's last window."""
    middle = first + size - 1
    reference = values[uintp(middle)]
    total = 0.0
    squares = 0.0
    for window in range(size - 1, -1, -1):
        value = values[uintp(first + window)] - reference
        total += value
        squares += value * value
        sums[0, uintp(window)] = total
        sums[1, uintp(window)] = squares
    total = 0.0
    squares = 0.0
    for index in range(middle + 1, first + length - 1):
        value = values[uintp(index)] - reference
        total += value
        squares += value * value
    for window in range(size):
        value = values[uintp(first + window + length - 1)] - reference
        total += value
        squares += value * value
        sums[0, uintp(window)] += total
        sums[1, uintp(window)] += squares


@_inlined
def normalisation(
    total: float, squares: float, length: int, reference: float, floor: float, centre: float, unit: float
) -> tuple[float, float]:
    """Returns a window's scale and shift, from its sums about a reference. The scale is 0 if it counts as flat."""
    mean = total * (1 / length)
    variance = squares * (1 / length) - mean * mean
    least = max(floor, ROUNDING * abs(reference))
    own_scale = (variance > least * least) / np.sqrt(abs(variance) + _TINY)  # with no branch, so that it vectorises
    scale = own_scale if np.isnan(unit) else 1 / unit
    return scale, (-mean if np.isnan(centre) else reference - centre) * scale


@_inlined
def _set_scales(reference: float, size: int, floor: float, query: Query, channel: int, space: Workspace) -> None:
    """Sets each window's scale and shift in one channel, and starts its bound at 0 unless it is flat."""
    length = len(query.points)
    centre = query.centres[channel]
    unit = query.units[channel]
    floor = min(floor, query.flat_limits[channel])
    totals = space.sums[0]
    squares = space.sums[1]
    scales = space.scales[channel]
    shifts = space.shifts[channel]
    for window in range(size):
        scales[window], shifts[window] = normalisation(
            totals[window], squares[window], length, reference, floor, centre, unit
        )
    rounded_scales = space.rounded[channel, 1]
    rounded_shifts = space.rounded[channel, 2]
    bounds = space.bounds
    # As one loop, or with a load in a branch, these would not be vectorised.
    for window in range(size):
        rounded_scales[window] = scales[window]
    for window in range(size):
        is_safe = (scales[window] > 1 / _SAFE_SCALE) & (scales[window] < _SAFE_SCALE)
        rounded_shifts[window] = np.float32(shifts[window]) + np.float32(0 if is_safe else np.nan)
    for window in range(size):
        bounds[window] = min(bounds[window], np.float32(0 if scales[window] else np.inf))


@_inlined
def _round_values(values: np.ndarray, first: int, size: int, length: int, rounded: np.ndarray) -> None:
    reference = values[first + size - 1]
    for index in range(size + length - 1):
        rounded[index] = values[uintp(first + index)] - reference


@_inlined
def _bound_lanes(first: int, radius: int, envelope: Envelope, limit: float, space: Workspace) -> int:
    """Returns a mask of the windows, from the group's `first` on, whose bounds are within the limit."""
    length, channels = space.query.shape
    points = envelope.by_cost.shape[1]
    mask = 0
    for channel in range(channels):
        mask = add_keogh(_lanes(first, channel, space), address(envelope.by_cost, 3 * channel * points), points, limit)
        if not mask:
            return 0
    if count_bits(mask) * radius >= _WORTH_IMPROVING:
        for channel in range(channels):
            by_time = address(envelope.by_time, 3 * channel * length)
            mask = add_improvement(
                _lanes(first, channel, space), by_time, (length, radius), address(space.band, 0), limit
            )
    return mask


@_inlined
def _lanes(first: int, channel: int, space: Workspace) -> tuple[int, int, int, int]:
    """Returns the addresses of the values, scales, shifts and sums that the bounds take."""
    row_size = space.rounded.shape[2]
    start = 3 * channel * row_size + first
    return (
        address(space.rounded, start),
        address(space.rounded, start + row_size),
        address(space.rounded, start + 2 * row_size),
        address(space.bounds, first),
    )


@_inlined
def _pack(values: np.ndarray, first: int, size: int, window: int, lane: int, space: Workspace) -> None:
    """Normalises one window of the group into a lane of the block."""
    length, channels = space.query.shape
    space.packed[lane] = first + window
    for channel in range(channels):
        series = values[channel]
        reference = series[first + size - 1]
        scale = space.scales[channel, window]
        shift = space.shifts[channel, window]
        for time in range(length):
            value = (series[uintp(first + window + time)] - reference) * scale + shift
            space.block[uintp((time * channels + channel) * LANES + lane)] = value


@_kernel
def _warp(query: Query, space: Workspace, packed: int, found: Nearest) -> None:
    """Computes the distances of the packed windows, and keeps those that are within the limit."""
    length, channels = query.points.shape
    sizes = (length, length, channels, query.radius)
    points = address(space.query, 0)
    block = address(space.block, 0)
    if channels == 1:
        warp_block(points, block, sizes, address(space.band, 0), address(space.squared, 0), (), (0,), ())
    else:
        warp_block(points, block, sizes, address(space.band, 0), address(space.squared, 0), (), (), ())
    for lane in range(packed):
        if space.squared[lane] <= found.progress[LIMIT]:
            _keep(space.packed[lane], space.squared[lane], 2 * length - 1, found)


@_inlined
def _keep(first: int, squared: float, spacing: int, found: Nearest) -> None:
    """Adds a window to those found, and lowers the limit if it can."""
    progress = found.progress
    count = int(progress[COUNT])
    found.firsts[count] = first
    found.squared[count] = squared
    progress[COUNT] += 1
    if first - progress[_LATEST] >= spacing:
        _replace_greatest(found.heap, progress[_LATEST_SQUARED])
    elif squared >= progress[_LATEST_SQUARED]:
        return
    progress[_LATEST] = first
    progress[_LATEST_SQUARED] = squared
    progress[LIMIT] = min(progress[LIMIT], max(found.heap[0], squared) if len(found.heap) else squared)


@_inlined
def _replace_greatest(heap: np.ndarray, value: float) -> None:
    """Puts a value in place of the greatest of a max-heap, if it is less."""
    if not len(heap) or value >= heap[0]:
        return
    parent = 0
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= value:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = value
