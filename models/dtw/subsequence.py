"""Exact subsequence search: the windows of long series that are nearest to a query under DTW, with no two overlapping.

The matches are those of the obvious method: rank every window by its distance, and take each in turn unless it
overlaps one that was taken. Only the windows within a limit need a distance. The limit starts from a sample of the
windows, and falls as the scan finds nearer ones.
"""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, kernel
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
    # The kernel tests no bounds.
    windows = _count_windows(spans, values.shape[1] - length + 1)
    if not (0 <= query.radius < length > 1 and windows >= 0 and len(values) == spans.floors.shape[1] == channels):
        raise ValueError("the query, the spans and the values do not fit each other")
    values = np.ascontiguousarray(values, np.float64)
    envelope = Envelope.of(query.points, query.radius, np.float32)
    space = Workspace.of(query)

    def ranked(spans: Spans, found: Nearest) -> tuple[np.ndarray, np.ndarray]:
        """Returns the windows that are within the final limit, nearest first, and their squared distances."""
        scan(values, spans, query, envelope, space, found)
        kept = _drop_beyond_limit(found)
        order = found.squared[:kept].argsort(kind="stable")
        return found.firsts[order], found.squared[order]

    limit = within * within * query.points.size
    sample = _sample(spans, windows)
    sampled, sampled_squared = ranked(sample, Nearest.of(len(sample.firsts), len(sample.firsts) + 1, np.inf))
    best = _pick_apart(sampled, 2 * length - 1, count)
    if len(best) == count:
        limit = min(limit, (float(sampled_squared[best[-1]]) ** 0.5 * (1 + _SAMPLE_SLACK) + _SAMPLE_SLACK) ** 2)
    firsts, squared = ranked(spans, Nearest.of(windows, count, limit))

    matches = _pick_apart(firsts, length, count)
    median = sampled_squared[len(sampled) // 2] if len(sampled) else np.nan
    return Subsequences(
        firsts=firsts[matches],
        distances=np.sqrt(squared[matches].astype(np.float64) / query.points.size),
        as_close=squared.searchsorted(squared[matches], side="right"),
        windows=windows,
        median_distance=(float(median) / query.points.size) ** 0.5,
    )


# These steps are compiled because, on a short series, numpy's cost for each call would be as much as the scan's.


@kernel
def _count_windows(spans: Spans, stop: int) -> int:
    """Returns how many windows the spans have, or -1 if one is not in `range(stop)`."""
    windows = 0
    for span in range(len(spans.firsts)):
        if spans.stops[span] > spans.firsts[span]:
            if spans.firsts[span] < 0 or spans.stops[span] > stop:
                return -1
            windows += spans.stops[span] - spans.firsts[span]
    return windows


def _sample(spans: Spans, windows: int) -> Spans:
    """Returns windows that are spread evenly over the spans, but at no fixed interval, which a cycle could match."""
    # The shares are more than a third of their mean spacing apart, so no window is drawn twice.
    numbers = (_SAMPLED_SHARES * windows).astype(np.int64) if windows > 3 * _SAMPLED_WINDOWS else np.arange(windows)
    sample = Spans(np.empty_like(numbers), np.empty_like(numbers), np.empty((len(numbers), spans.floors.shape[1])))
    _select_windows(spans, numbers, sample)
    return sample


@kernel
def _select_windows(spans: Spans, numbers: np.ndarray, out: Spans) -> None:
    """Fills `out` with a span for each of some windows, which are numbered through all the spans, in rising order."""
    span = -1
    passed = 0
    for row, number in enumerate(numbers):
        while passed <= number:
            span += 1
            passed += max(spans.stops[span] - spans.firsts[span], 0)
        out.firsts[row] = spans.stops[span] - passed + number
        out.stops[row] = out.firsts[row] + 1
        for channel in range(spans.floors.shape[1]):
            out.floors[row, channel] = spans.floors[span, channel]


@kernel
def _drop_beyond_limit(found: Nearest) -> int:
    """Moves the windows that are still within the limit to the front, in order, and returns how many they are."""
    kept = 0
    for row in range(int(found.progress[COUNT])):
        if found.squared[row] <= found.progress[LIMIT]:
            found.firsts[kept] = found.firsts[row]
            found.squared[kept] = found.squared[row]
            kept += 1
    return kept


@compiled
def _pick_apart(firsts: np.ndarray, spacing: int, count: int) -> np.ndarray:
    """Returns the rows of up to `count` windows, in order, skipping any within `spacing` of an earlier pick."""
    latest = 0
    for first in firsts:
        latest = max(latest, first)
    # A cell covers `spacing` indices, and so at most one pick. It holds that index plus one, or else 0.
    cells = np.zeros(latest // spacing + 3, np.int64)
    rows = np.zeros(min(count, len(firsts)), np.int64)
    picked = 0
    for row, first in enumerate(firsts):
        if picked == count:
            break
        cell = first // spacing + 1
        is_free = True
        for neighbour in range(cell - 1, cell + 2):
            if cells[neighbour] and abs(cells[neighbour] - 1 - first) < spacing:
                is_free = False
        if is_free:
            cells[cell] = first + 1
            rows[picked] = row
            picked += 1
    return rows[:picked]
