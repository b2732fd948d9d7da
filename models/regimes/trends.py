"""Trend segments (Li Xia, 2021), and the feature frames that are built from them.

A window is cut at its turning points and into short pieces between them. Neighbouring pieces are then merged bottom-up,
the most similar slopes first, but never across a turning point.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import lags_of
from ..jit import kernel
from .windows import RaggedWindows

_PIECE_STEPS = 2
_POINTS_PER_SEGMENT = 8


class Trends(NamedTuple):
    """The trend segments of some windows, as two arrays that are shaped like the windows' values."""

    slopes: np.ndarray
    """The slope of the segment that leads into each point. A window's first point has the first segment's."""
    is_end: np.ndarray
    """Whether a segment ends at each point."""


class _Pieces(NamedTuple):
    """Scratch space for one channel of one window: its pieces, as a doubly linked list."""

    rises: np.ndarray
    sizes: np.ndarray
    """In steps."""
    costs: np.ndarray
    """The cost of merging each piece with the one after it."""
    after: np.ndarray
    before: np.ndarray


def trend_segments(
    values: ArrayLike, count: int | None = None, piece: int = _PIECE_STEPS, smoothing: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the borders and slopes of one channel's trend segments.

    The values are smoothed by a trailing mean, and cut into pieces of `piece` steps. Neighbours merge until there are
    `count`, by default one for eight points, but never across a turning point.

    >>> trend_segments([0, 1, 2, 5, 8, 7, 6, 6, 6], count=4, piece=1)
    (array([0, 2, 4, 6, 8]), array([ 1.,  3., -1.,  0.]))
    """
    window = RaggedWindows.of([values]).filled([0])
    if window.channels != 1 or min(piece, smoothing, 1 if count is None else count) < 1:
        raise TercetError("trend segments take one channel, and a count, a piece and a smoothing of 1 or more")
    slopes, is_end = _find_trends(window, smoothing, piece, count or 0)
    return np.r_[0, np.flatnonzero(is_end)], slopes[is_end]


def smoothed_trends(windows: RaggedWindows, length: int) -> Trends:
    """Returns the trend segments of every channel, with the smoothing that suits windows of about `length` points."""
    return _find_trends(windows, max(length // 32, 1), _PIECE_STEPS, 0)


def make_frames(windows: RaggedWindows, trends: Trends, length: int) -> RaggedWindows:
    """Returns a feature vector, or frame, for each point. The HMM and entropy members work on these.

    A frame holds each channel's value and slope and, if there is only one channel, its changes over several lags.
    """
    columns = [windows.values, trends.slopes]
    points = np.arange(len(windows.values))
    starts = np.repeat(windows.starts, windows.lengths)
    for lag in lags_of(length, windows.channels):
        columns.append(windows.values - windows.values[np.maximum(points - lag, starts)])
    return RaggedWindows(np.hstack(columns), windows.offsets)


def _find_trends(windows: RaggedWindows, smoothing: int, piece_steps: int, count: int) -> Trends:
    """Segments every channel of every window. A `count` of 0 stands for the default."""
    trends = Trends(np.zeros(windows.values.shape), np.zeros(windows.values.shape, bool))
    size = windows.lengths.max(initial=0) + 1
    steps, rises, costs = np.empty((3, size))
    sizes, after, before = np.empty((3, size), np.int64)
    pieces = _Pieces(rises, sizes, costs, after, before)
    _fill_trends(windows.values, windows.offsets, smoothing, piece_steps, count, steps, pieces, trends)
    return trends


@kernel
def _fill_trends(
    values: np.ndarray,
    offsets: np.ndarray,
    smoothing: int,
    piece_steps: int,
    count: int,
    steps: np.ndarray,
    pieces: _Pieces,
    out: Trends,
) -> None:
    rises, sizes, _, after, _ = pieces
    slopes, is_end = out
    for window in range(len(offsets) - 1):
        first = offsets[window]
        length = offsets[window + 1] - first
        if length < 2:
            continue
        for channel in range(values.shape[1]):
            # The steps of the trailing mean are found without its sums, so that a level stretch is exactly level.
            for step in range(length - 1):
                dropped = first + max(step + 1 - smoothing, 0)
                steps[step] = (values[first + step + 1, channel] - values[dropped, channel]) / smoothing
            piece_count = _split(steps, length - 1, piece_steps, pieces)
            _merge(pieces, piece_count, count or max(length // _POINTS_PER_SEGMENT, 1))

            slopes[first, channel] = rises[0] / sizes[0]
            point = first
            piece = 0
            while piece < piece_count:
                for row in range(point + 1, point + sizes[piece] + 1):
                    slopes[row, channel] = rises[piece] / sizes[piece]
                point += sizes[piece]
                is_end[point, channel] = True
                piece = after[piece]


@kernel
def _split(steps: np.ndarray, step_count: int, piece_steps: int, pieces: _Pieces) -> int:
    """Cuts each run of steps of one sign into pieces, the last of which takes the remainder. Returns their number."""
    rises, sizes, _, after, before = pieces
    count = 0
    start = 0
    for stop in range(1, step_count + 1):
        if stop < step_count and np.sign(steps[stop]) == np.sign(steps[start]):
            continue
        while start < stop:
            size = piece_steps if stop - start >= 2 * piece_steps else stop - start
            rises[count] = 0
            for step in range(start, start + size):
                rises[count] += steps[step]
            sizes[count] = size
            after[count] = count + 1
            before[count] = count - 1
            count += 1
            start += size
    return count


@kernel
def _merge(pieces: _Pieces, count: int, wanted: int) -> None:
    """Merges the cheapest neighbours among `count` pieces until `wanted` are left, or only turning points part them."""
    rises, sizes, costs, after, before = pieces
    runs = 0
    for piece in range(count):
        costs[piece] = _merge_cost(piece, piece + 1, count, rises, sizes)
        runs += costs[piece] == np.inf

    if runs >= wanted:  # every merge that is allowed will be made, so their order does not matter
        head = 0
        for piece in range(1, count):
            if costs[piece - 1] == np.inf:
                head = piece
            else:
                rises[head] += rises[piece]
                sizes[head] += sizes[piece]
                after[head] = piece + 1
        return

    for _ in range(count - wanted):
        left = 0
        min_cost = np.inf
        for piece in range(count):
            if costs[piece] < min_cost:
                left = piece
                min_cost = costs[piece]
        right = after[left]
        rises[left] += rises[right]
        sizes[left] += sizes[right]
        after[left] = after[right]
        before[after[left]] = left
        costs[right] = np.inf
        costs[left] = _merge_cost(left, after[left], count, rises, sizes)
        if left:
            costs[before[left]] = _merge_cost(before[left], left, count, rises, sizes)


@kernel
def _merge_cost(left: int, right: int, count: int, rises: np.ndarray, sizes: np.ndarray) -> float:
    """Returns what a merge adds to the squared error of the steps: infinity across a turning point or the end."""
    if right == count or np.sign(rises[left]) != np.sign(rises[right]):
        return np.inf
    difference = rises[left] / sizes[left] - rises[right] / sizes[right]
    return sizes[left] * sizes[right] * difference * difference / (sizes[left] + sizes[right])
