"""Where bars begin and end on a local clock, across changes of its UTC offset."""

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
    """The borders of all bars of one step in one time zone, in a form that kernels can read."""

    step_us: int
    origin_us: int
    month_edges_us: np.ndarray
    """The local starts of all bars, for steps of months. Otherwise empty."""
    changes_us: np.ndarray
    """The instants at which the zone's UTC offset changes."""
    offsets_us: np.ndarray
    """What turns UTC into the session's local time, before, between and after the changes."""


def make_grid(step: Span, zone: str = "UTC", session_start_us: int = 0) -> Grid:
    """Returns the grid of a step, with days that begin `session_start_us` after local midnight.

    The day on which New York's clocks go forward has 23 hours:

    >>> grid = make_grid(Span.parse("1d"), "America/New_York")
    >>> start_us, end_us = bar_around(grid, to_us(datetime(2021, 3, 14, 12, tzinfo=UTC)))
    >>> (end_us - start_us) // (3600 * SECOND_US)
    23
    """
    month_edges_us = np.empty(0, np.int64)
    if step.months:
        first = -1970 * 12 // step.months  # the year 0
        last = 8030 * 12 // step.months  # the year 10,000
        months = np.arange(first, last + 1) * step.months
        month_edges_us = months.astype("M8[M]").astype("M8[us]").view(np.int64)
    changes_us, offsets_us = clock_changes(zone)
    return Grid(step.us, step.origin_us, month_edges_us, changes_us, offsets_us - session_start_us)


def grid_of(layout: Layout, step: Span | None = None) -> Grid:
    """Returns the grid of a layout's B bars, or of another step on the layout's clock."""
    return make_grid(layout.layers.step if step is None else step, layout.timezone, layout.session_start_us)


@cache
def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns when a zone's offset changes, and its offsets. zoneinfo lists neither, so they are found by bisection."""
    zone_info = ZoneInfo(zone)

    def offset_at(time_us: int) -> int:
        return to_us(from_us(time_us).astimezone(zone_info).replace(tzinfo=UTC)) - time_us

    first_us, last_us = (to_us(datetime(year, 1, 1, tzinfo=UTC)) for year in _ZONE_YEARS)
    probes_us = () if zone == "UTC" else range(first_us, last_us, _PROBE_US)
    changes_us = []
    offsets_us = [offset_at(first_us)]
    for before_us, after_us in pairwise(probes_us):
        if offset_at(after_us) == offsets_us[-1]:
            continue
        while after_us - before_us > SECOND_US:
            middle_us = (before_us + after_us) // (2 * SECOND_US) * SECOND_US
            if offset_at(middle_us) == offsets_us[-1]:
                before_us = middle_us
            else:
                after_us = middle_us
        changes_us.append(after_us)
        offsets_us.append(offset_at(after_us))
    return np.array(changes_us, np.int64), np.array(offsets_us, np.int64)


def local_us(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    """Converts UTC times to the grid's local clock."""
    return times_us + grid.offsets_us[np.searchsorted(grid.changes_us, times_us, side="right")]


@compiled
def bar_around(grid: Grid, time_us: int) -> tuple[int, int]:
    """Returns the start and the end of the bar that contains an instant.

    A bar runs on through a clock change while the local time stays inside it, so a day may last 23 or 25 hours.
    A bar no longer than the step back is not stretched: the repeated hour has bars of its own.
    """
    changes = grid.changes_us
    offsets = grid.offsets_us
    offset_index = _bisect_right(changes, time_us)
    local = time_us + offsets[offset_index]
    if len(grid.month_edges_us):
        index = _bisect_right(grid.month_edges_us, local)
        local_start = grid.month_edges_us[index - 1]
        local_end = grid.month_edges_us[index]
    else:
        local_start = local - (local - grid.origin_us) % grid.step_us
        local_end = local_start + grid.step_us

    def spans_change(change: int) -> bool:
        before = changes[change] - 1 + offsets[change]
        after = changes[change] + offsets[change + 1]
        return (
            local_start <= before < local_end
            and local_start <= after < local_end
            and local_end - local_start > offsets[change] - offsets[change + 1]
        )

    first = last = offset_index
    while first > 0 and spans_change(first - 1):
        first -= 1
    while last < len(changes) and spans_change(last):
        last += 1
    start_us = local_start - offsets[first]
    end_us = local_end - offsets[last]
    if first:
        start_us = max(start_us, changes[first - 1])
    if last < len(changes):
        end_us = min(end_us, changes[last])
    return start_us, end_us


@compiled
def ends_after(grid: Grid, times_us: np.ndarray, bars: int) -> np.ndarray:
    """Returns, for each bar border, the border that is `bars` bars later."""
    ends_us = np.empty(len(times_us), np.int64)
    for index, end_us in enumerate(times_us):
        for _ in range(bars):
            end_us = bar_around(grid, end_us)[1]
        ends_us[index] = end_us
    return ends_us


@compiled
def bar_starts(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    """Returns the start of the bar that contains each instant."""
    starts_us = np.empty(len(times_us), np.int64)
    for index, time_us in enumerate(times_us):
        starts_us[index] = bar_around(grid, time_us)[0]
    return starts_us


@compiled
def bar_number(grid: Grid, time_us: int) -> int:
    """Numbers the bar of an instant on the local clock, so that the same hour of every day has the same remainder."""
    local = time_us + grid.offsets_us[_bisect_right(grid.changes_us, time_us)]
    if len(grid.month_edges_us):
        return _bisect_right(grid.month_edges_us, local)
    return (local - grid.origin_us) // grid.step_us


@compiled
def bar_numbers(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    """Returns the `bar_number` of each instant."""
    numbers = np.empty(len(times_us), np.int64)
    for index, time_us in enumerate(times_us):
        numbers[index] = bar_number(grid, time_us)
    return numbers


@compiled
def _bisect_right(ordered: np.ndarray, value: int) -> int:
    # numba's np.searchsorted takes seconds to compile.
    low = 0
    high = len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low
