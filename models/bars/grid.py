"""Where bars begin and end, on a local clock."""

from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from ...schemas.settings import Layout
from ...schemas.time import SECOND_US, Span, from_us, to_us
from ..jit import compiled

_ZONE_YEARS = (1840, 2200)
_PROBE_US = 6 * 86_400 * SECOND_US  # no zone has changed its offset and changed it back within six days


class Grid(NamedTuple):
    step_us: int
    origin_us: int
    month_edges_us: np.ndarray
    """The local starts of all bars, for steps of months. Otherwise empty."""
    changes_us: np.ndarray
    """The instants at which the zone's clock is reset."""
    offsets_us: np.ndarray
    """What turns UTC into the session's local time, before, between and after the changes."""


def make_grid(step: Span, zone: str = "UTC", session_start_us: int = 0) -> Grid:
    edges = np.empty(0, np.int64)
    if step.months:
        first, last = (year * 12 // step.months for year in (-1970, 8030))
        edges = (np.arange(first, last + 1) * step.months).astype("M8[M]").astype("M8[us]").view(np.int64)
    changes_us, offsets_us = clock_changes(zone)
    return Grid(step.us, step.origin_us, edges, changes_us, offsets_us - session_start_us)


def grid_of(layout: Layout, step: Span | None = None) -> Grid:
    """On the layout's clock: of its B bars, unless another step is given."""
    return make_grid(layout.layers.step if step is None else step, layout.timezone, layout.session_start_us)


@cache
def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """When a zone's offset changes, and its offsets. zoneinfo lists neither, so they are found by bisection."""
    rules = ZoneInfo(zone)

    def offset_us(time_us: int) -> int:
        return to_us(from_us(time_us).astimezone(rules).replace(tzinfo=UTC)) - time_us

    first, last = (to_us(datetime(year, 1, 1, tzinfo=UTC)) for year in _ZONE_YEARS)
    changes = []
    offsets = [offset_us(first)]
    for before, after in pairwise(() if zone == "UTC" else range(first, last, _PROBE_US)):
        if offset_us(after) != offsets[-1]:
            while after - before > SECOND_US:
                middle = (before + after) // (2 * SECOND_US) * SECOND_US
                before, after = (middle, after) if offset_us(middle) == offsets[-1] else (before, middle)
            changes.append(after)
            offsets.append(offset_us(after))
    return np.array(changes, np.int64), np.array(offsets, np.int64)


def local_us(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    return times_us + grid.offsets_us[np.searchsorted(grid.changes_us, times_us, side="right")]


@compiled
def _count_up_to(ordered: np.ndarray, limit: int) -> int:
    # numba's np.searchsorted takes seconds to compile.
    low = 0
    high = len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] <= limit else (low, middle)
    return low


@compiled
def bar_around(grid: Grid, time_us: int) -> tuple[int, int]:
    """The start and end of the bar that holds an instant.

    A bar runs on through a clock change while the local time stays inside it, so a day may last 23 or 25 hours.
    A bar no longer than the step back is not stretched: the repeated hour has bars of its own.
    """
    changes = grid.changes_us
    offsets = grid.offsets_us
    era = _count_up_to(changes, time_us)
    local = time_us + offsets[era]
    if len(grid.month_edges_us):
        index = _count_up_to(grid.month_edges_us, local)
        low = grid.month_edges_us[index - 1]
        high = grid.month_edges_us[index]
    else:
        low = local - (local - grid.origin_us) % grid.step_us
        high = low + grid.step_us

    def runs_through(change: int) -> bool:
        before = changes[change] - 1 + offsets[change]
        after = changes[change] + offsets[change + 1]
        return low <= before < high and low <= after < high and high - low > offsets[change] - offsets[change + 1]

    first = last = era
    while first > 0 and runs_through(first - 1):
        first -= 1
    while last < len(changes) and runs_through(last):
        last += 1
    start = low - offsets[first]
    end = high - offsets[last]
    return max(start, changes[first - 1]) if first else start, min(end, changes[last]) if last < len(changes) else end


@compiled
def ends_after(grid: Grid, times_us: np.ndarray, bars: int) -> np.ndarray:
    """For each bar border, the border `bars` bars later."""
    ends = np.empty(len(times_us), np.int64)
    for index, end in enumerate(times_us):
        for _ in range(bars):
            end = bar_around(grid, end)[1]
        ends[index] = end
    return ends


@compiled
def bar_starts(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    """The start of the bar that holds each instant."""
    starts = np.empty(len(times_us), np.int64)
    for index, time_us in enumerate(times_us):
        starts[index] = bar_around(grid, time_us)[0]
    return starts


@compiled
def bar_number(grid: Grid, time_us: int) -> int:
    """Counts bars on the local clock, so that the same hour of every day has the same remainder."""
    local = time_us + grid.offsets_us[_count_up_to(grid.changes_us, time_us)]
    if len(grid.month_edges_us):
        return _count_up_to(grid.month_edges_us, local)
    return (local - grid.origin_us) // grid.step_us


@compiled
def bar_numbers(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(times_us), np.int64)
    for index, time_us in enumerate(times_us):
        numbers[index] = bar_number(grid, time_us)
    return numbers
