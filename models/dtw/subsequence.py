"""Exact subsequence search: the windows of long series that are nearest to a query under DTW, with no two overlapping.

The matches are those of the obvious method: rank every window by its distance, and take each in turn unless it
overlaps one that was taken. Only the windows within a limit need a distance. The limit starts from a sample of the
windows, and falls as the scan finds nearer ones.
"""

from typing import NamedTuple

import numpy as np

from ..jit import compiled
from .bounds import Envelope
from .scan import COUNT, LIMIT, Nearest, Query, Spans, Workspace, scan

_SAMPLED_WINDOWS = 128
_SAMPLED_SHARES = np.sort(np.arange(1, _SAMPLED_WINDOWS + 1) * (1 + 5**0.5) / 2 % 1)  # multiples of the golden ratio
_SAMPLE_SLACK = 1e-4  # a sampled window is summed in another order when the scan reaches it


class Subsequences(NamedTuple):
    """The result of `nearest_subsequences`. A distance is the root mean square difference between warped points."""

    firsts: np.ndarray
    """The index of each match's first value, nearest match first."""
    distances: np.ndarray
    as_close: np.ndarray
    """For each match, how many windows are at least as near, overlapping or not."""
    windows: int
    """How many windows were searched."""
    median_distance: float
    """Of a sample of the windows. NaN if all of those were flat."""


def nearest_subsequences(
    values: np.ndarray, spans: Spans, query: Query, count: int, within: float = np.inf
) -> Subsequences:
    """Returns the `count` nearest windows that do not overlap, of those within a distance. Ties go to the first.

    `values` is float64 (channels, bars), and must be finite in every window of the spans.

    >>> own = np.full(1, np.nan)
    >>> query = Query(np.array([[-1.0], [1.0], [-1.0], [1.0]]), own, own, flat_limits=np.zeros(1), radius=1)
    >>> values = np.array([[5.0, 6, 7, 8, 10, 30, 10, 30, 9]])
    >>> every_window = Spans(np.array([0]), np.array([6]), floors=np.zeros((1, 1)))
    >>> nearest_subsequences(values, every_window, query, count=1).firsts.tolist()
    [4]
    """
    length, channels = query.points.shape
    spans = Spans(*(column[spans.stops > spans.firsts] for column in spans))
    # The kernel tests no bounds.
    is_inside = (spans.firsts >= 0) & (spans.stops + length - 1 <= values.shape[1])
    if not (0 <= query.radius < length > 1 and is_inside.all() and len(values) == spans.floors.shape[1] == channels):
        raise ValueError("the query, the spans and the values do not fit each other")
    values = np.ascontiguousarray(values, np.float64)
    envelope = Envelope.of(query.points, query.radius, np.float32)
    space = Workspace.of(query)

    def within_limit(spans: Spans, matches: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
        found = Nearest.of(_count_windows(spans), matches, limit)
        scan(values, spans, query, envelope, space, found)
        rows = np.flatnonzero(found.squared[: int(found.progress[COUNT])] <= found.progress[LIMIT])
        return found.firsts[rows], found.squared[rows]

    limit = within * within * query.points.size
    sample = _sample(spans)
    sampled, sampled_squared = within_limit(sample, len(sample.firsts) + 1, np.inf)
    best = _pick_apart(sampled, sampled_squared, 2 * length - 1, count)
    if len(best) == count:
        limit = min(limit, (float(sampled_squared[best[-1]]) ** 0.5 * (1 + _SAMPLE_SLACK) + _SAMPLE_SLACK) ** 2)
    firsts, squared = within_limit(spans, count, limit)

    matches = _pick_apart(firsts, squared, length, count)
    median = np.sort(sampled_squared)[len(sampled) // 2] if len(sampled) else np.nan
    return Subsequences(
        firsts=firsts[matches],
        distances=np.sqrt(squared[matches].astype(np.float64) / query.points.size),
        as_close=np.searchsorted(np.sort(squared), squared[matches], side="right"),
        windows=_count_windows(spans),
        median_distance=(float(median) / query.points.size) ** 0.5,
    )


def _count_windows(spans: Spans) -> int:
    return int((spans.stops - spans.firsts).sum())


def _sample(spans: Spans) -> Spans:
    """Returns windows that are spread evenly over the spans, but at no fixed interval, which a cycle could match."""
    stops = np.cumsum(spans.stops - spans.firsts)
    windows = stops[-1] if len(stops) else 0
    # The shares are more than a third of their mean spacing apart, so no window is drawn twice.
    numbers = (_SAMPLED_SHARES * windows).astype(np.int64) if windows > 3 * _SAMPLED_WINDOWS else np.arange(windows)
    chosen = np.searchsorted(stops, numbers, side="right")
    firsts = spans.stops[chosen] - stops[chosen] + numbers
    return Spans(firsts, firsts + 1, spans.floors[chosen])


def _pick_apart(firsts: np.ndarray, squared: np.ndarray, spacing: int, count: int) -> np.ndarray:
    """Returns the rows of up to `count` windows, nearest first, skipping any within `spacing` of an earlier pick."""
    picked = np.empty(min(count, len(firsts)), np.int64)
    cells = np.zeros(firsts.max(initial=0) // spacing + 3, np.int64)
    return picked[: _pick(firsts, np.argsort(squared, kind="stable"), spacing, cells, picked)]


@compiled
def _pick(firsts: np.ndarray, order: np.ndarray, spacing: int, cells: np.ndarray, picked: np.ndarray) -> int:
    """Each of `cells` covers `spacing` indices, and so at most one pick. It holds that index plus one, or else 0."""
    count = 0
    for row in order:
        cell = firsts[row] // spacing + 1
        is_free = True
        for neighbour in range(cell - 1, cell + 2):
            if cells[neighbour] and abs(cells[neighbour] - 1 - firsts[row]) < spacing:
                is_free = False
        if is_free:
            cells[cell] = firsts[row] + 1
            picked[count] = row
            count += 1
            if count == len(picked):
                break
    return count
