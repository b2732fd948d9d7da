"""Trend segments: a window cut at its turning points, and between them where its slope changes most (Li Xia, 2021)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import lags_of
from ..jit import compiled
from .windows import RaggedWindows

_PIECE = 2
_POINTS_A_SEGMENT = 8


class Trends(NamedTuple):
    """Both are shaped like the windows' values."""

    slopes: np.ndarray
    """Of the segment that leads into each point. A window's first point has the first segment's."""
    is_end: np.ndarray
    """Whether a segment ends at each point."""


def trend_segments(
    values: ArrayLike, count: int | None = None, piece: int = _PIECE, smoothing: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The borders and slopes of one channel's segments.

    The values are smoothed by a trailing mean, and cut into pieces of `piece` steps. Neighbours merge until there are
    `count`, by default one for eight points, but never across a turning point.

    >>> trend_segments([0, 1, 2, 5, 8, 7, 6, 6, 6], count=4, piece=1)
    (array([0, 2, 4, 6, 8]), array([ 1.,  3., -1.,  0.]))
    """
    window = RaggedWindows.of([values]).filled([0])
    if window.channels != 1 or min(piece, smoothing, 1 if count is None else count) < 1:
        raise TercetError("trend segments take one channel, and a count, a piece and a smoothing of 1 or more")
    slopes, is_end = find_trends(window, smoothing, piece, count or 0)
    return np.r_[0, np.flatnonzero(is_end)], slopes[is_end]


def find_trends(windows: RaggedWindows, smoothing: int, piece: int = _PIECE, count: int = 0) -> Trends:
    trends = Trends(np.zeros(windows.values.shape), np.zeros(windows.values.shape, bool))
    longest = windows.lengths.max(initial=0)
    scratch = np.empty((3, longest + 1)), np.empty((3, longest + 1), np.int64)
    _segment(windows.values, windows.borders, smoothing, piece, count, *scratch, *trends)
    return trends


@compiled
def _segment(
    values: np.ndarray,
    borders: np.ndarray,
    smoothing: int,
    piece: int,
    count: int,
    reals: np.ndarray,
    integers: np.ndarray,
    slopes: np.ndarray,
    is_end: np.ndarray,
) -> None:
    steps = reals[0]
    rises = reals[1]
    costs = reals[2]
    sizes = integers[0]
    after = integers[1]
    before = integers[2]
    for window in range(len(borders) - 1):
        first = borders[window]
        length = borders[window + 1] - borders[window]
        for channel in range(values.shape[1] if length > 1 else 0):
            # The step of a trailing mean, found without its sums, so that a level stretch is exactly level.
            for at in range(length - 1):
                gone = first + max(at + 1 - smoothing, 0)
                steps[at] = (values[first + at + 1, channel] - values[gone, channel]) / smoothing
            pieces = start = 0
            for stop in range(1, length):
                if stop < length - 1 and np.sign(steps[stop]) == np.sign(steps[start]):
                    continue
                while start < stop:
                    size = piece if stop - start >= 2 * piece else stop - start
                    rises[pieces] = 0
                    sizes[pieces] = size
                    after[pieces] = pieces + 1
                    before[pieces] = pieces - 1
                    for at in range(start, start + size):
                        rises[pieces] += steps[at]
                    pieces = pieces + 1
                    start = start + size
            _merge(pieces, count or max(length // _POINTS_A_SEGMENT, 1), rises, costs, sizes, after, before)
            point = own = 0
            slopes[first, channel] = rises[0] / sizes[0]
            while own < pieces:
                for at in range(point + 1, point + sizes[own] + 1):
                    slopes[first + at, channel] = rises[own] / sizes[own]
                point = point + sizes[own]
                own = after[own]
                is_end[first + point, channel] = True


@compiled
def _merge(
    pieces: int,
    wanted: int,
    rises: np.ndarray,
    costs: np.ndarray,
    sizes: np.ndarray,
    after: np.ndarray,
    before: np.ndarray,
) -> None:
    """Joins the cheapest neighbours, in a linked list. A piece's cost is that of joining the one after it."""
    turns = 0
    for own in range(pieces):
        costs[own] = _cost(own, own + 1, pieces, rises, sizes)
        turns += costs[own] == np.inf
    if turns >= wanted:  # every merge that is allowed will be made, so their order does not matter
        head = 0
        for own in range(1, pieces):
            if costs[own - 1] == np.inf:
                head = own
            else:
                rises[head] = rises[head] + rises[own]
                sizes[head] = sizes[head] + sizes[own]
                after[head] = own + 1
        return
    for _ in range(pieces - wanted):
        best = 0
        least = np.inf
        for own in range(pieces):
            if costs[own] < least:
                best = own
                least = costs[own]
        gone = after[best]
        rises[best] = rises[best] + rises[gone]
        sizes[best] = sizes[best] + sizes[gone]
        after[best] = after[gone]
        before[after[best]] = best
        costs[gone] = np.inf
        costs[best] = _cost(best, after[best], pieces, rises, sizes)
        if best:
            costs[before[best]] = _cost(before[best], best, pieces, rises, sizes)


@compiled
def _cost(left: int, right: int, pieces: int, rises: np.ndarray, sizes: np.ndarray) -> float:
    """What a merge adds to the squared error of the steps. A turning point lies wherever the sign changes."""
    if right == pieces or np.sign(rises[left]) != np.sign(rises[right]):
        return np.inf
    gap = rises[left] / sizes[left] - rises[right] / sizes[right]
    return sizes[left] * sizes[right] * gap * gap / (sizes[left] + sizes[right])


# MERGED models/regimes/frames.py: Frames: what the HMMs and the relative entropy see of each bar.


def smoothed_trends(windows: RaggedWindows, length: int) -> Trends:
    """Smoothed to suit windows of the usual `length`."""
    return find_trends(windows, max(length // 32, 1))


def make_frames(windows: RaggedWindows, trends: Trends, length: int) -> RaggedWindows:
    """Each channel's value and slope and, for a single channel, its changes over several lags."""
    columns = [windows.values, trends.slopes]
    points = np.arange(len(windows.values))
    starts = np.repeat(windows.borders[:-1], windows.lengths)
    for lag in lags_of(length, windows.channels):
        columns.append(windows.values - windows.values[np.maximum(points - lag, starts)])
    return RaggedWindows(np.hstack(columns), windows.borders)
