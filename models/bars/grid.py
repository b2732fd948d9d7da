"""Where bars begin and end on a local clock, across changes of its UTC offset, or in a market's sessions."""

from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from ...schemas.markets import Schedule, schedule_of
from ...schemas.settings import Layout
from ...schemas.time import DAY_US, SECOND_US, Span, from_us, to_us
from ..jit import compiled, inlined, kernel

_ZONE_YEARS = (1840, 2200)
_PROBE_US = 6 * 86_400 * SECOND_US  # no zone has changed its offset and changed it back within six days

# The rows of `Grid.periods`.
_OPEN = 0
_CLOSE = 1
_ANCHOR = 2  # where the first bar would begin if it were whole
_FIRST_NUMBER = 3  # that bar's `bar_number`
_NO_PERIODS = np.empty((4, 0), np.int64)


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
    periods: np.ndarray
    """For a market, a column for each stretch of trading that bars are cut from. Otherwise it has no columns.

    Where the step is a day or more, each is one bar. Before the first and after the last, bars follow the clock.
    """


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
    return Grid(step.us, step.origin_us, month_edges_us, changes_us, offsets_us - session_start_us, _NO_PERIODS)


def grid_of(layout: Layout, step: Span | None = None) -> Grid:
    """Returns the grid of a layout's B bars, or of another step on the layout's clock."""
    step = layout.layers.step if step is None else step
    if layout.market:
        return _market_grid(layout.market, step, layout.timezone, layout.session_start_us)
    return make_grid(step, layout.timezone, layout.session_start_us)


def clock_zone(layout: Layout) -> str:
    """Returns the time zone whose clock a layout's bars follow: its market's, if it has one."""
    return schedule_of(layout.market, layout.timezone).zone if layout.market else layout.timezone


@cache
def _market_grid(market: str, step: Span, local_zone: str, session_start_us: int) -> Grid:
    schedule = schedule_of(market, local_zone)
    grid = make_grid(step, schedule.zone, session_start_us)
    if step.us >= DAY_US:
        return grid._replace(periods=_whole_sessions(schedule, step))
    return grid._replace(periods=_trading_periods(schedule, grid, from_open=not session_start_us))


def _whole_sessions(schedule: Schedule, step: Span) -> np.ndarray:
    """One period for each bar, from the first open to the last close of the sessions whose dates it has."""
    numbers, firsts = np.unique(bar_numbers(make_grid(step), schedule.days * DAY_US), return_index=True)
    opens_us = schedule.opens_us[firsts]
    return np.stack([opens_us, np.maximum.reduceat(schedule.closes_us, firsts), opens_us, numbers])


def _trading_periods(schedule: Schedule, clock: Grid, from_open: bool) -> np.ndarray:
    """The periods of a market, whose bars are counted from each open, or else keep to the borders of the clock."""
    numbers, past_border_us = np.divmod(local_us(clock, schedule.opens_us) - clock.origin_us, clock.step_us)
    anchors_us = schedule.opens_us - (0 if from_open else past_border_us)
    # Around a short break, two bars may begin within one step of the clock. Each needs a number of its own.
    bars = -((anchors_us - schedule.closes_us) // clock.step_us)
    bars_before = bars.cumsum() - bars
    numbers = bars_before + np.maximum.accumulate(numbers - bars_before)
    return np.stack([schedule.opens_us, schedule.closes_us, anchors_us, numbers])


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


@kernel
def bar_around(grid: Grid, time_us: int) -> tuple[int, int]:
    """Returns the start and the end of the bar that contains an instant or, while a market is closed, of the next."""
    periods = grid.periods
    if not periods.shape[1]:
        return _clock_bar_around(grid, time_us)
    if time_us < periods[_OPEN, 0]:
        start_us, end_us = _clock_bar_around(grid, time_us)
        return start_us, min(end_us, periods[_OPEN, 0])
    if time_us >= periods[_CLOSE, -1]:
        start_us, end_us = _clock_bar_around(grid, time_us)
        return max(start_us, periods[_CLOSE, -1]), end_us
    period, index = _place_in_periods(grid, time_us)
    if grid.step_us >= DAY_US:
        return periods[_OPEN, period], periods[_CLOSE, period]
    start_us = periods[_ANCHOR, period] + index * grid.step_us
    return max(start_us, periods[_OPEN, period]), min(start_us + grid.step_us, periods[_CLOSE, period])


@inlined
def _place_in_periods(grid: Grid, time_us: int) -> tuple[int, int]:
    """The first period that closes after an instant, and how many of its bars have ended by then."""
    periods = grid.periods
    period = _bisect_right(periods[_CLOSE], time_us)
    if grid.step_us >= DAY_US:
        return period, 0
    return period, (max(time_us, periods[_OPEN, period]) - periods[_ANCHOR, period]) // grid.step_us


@inlined
def _clock_bar_around(grid: Grid, time_us: int) -> tuple[int, int]:
    """The start and the end of the bar of the local clock that contains an instant.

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


def next_ends(grid: Grid, ends_us: np.ndarray, steps: int) -> np.ndarray:
    """Returns (ends, steps): the ends of the bars that follow each bar's end.

    The hour after the close before Thanksgiving is the first of Friday's:

    >>> grid = grid_of(Layout(layers="1d,1h,1h", holidays="XNYS"))
    >>> ends_us = next_ends(grid, np.array([to_us(datetime(2024, 11, 27, 20, 30, tzinfo=UTC))]), steps=2)
    >>> ends_us.astype("M8[us]").astype("M8[m]").astype(str).tolist()
    [['2024-11-27T21:00', '2024-11-29T15:30']]
    """
    following_us = np.empty((len(ends_us), steps), np.int64)
    for step in range(steps):
        following_us[:, step] = ends_us = ends_after(grid, ends_us, 1)
    return following_us


@compiled
def bar_starts(grid: Grid, times_us: np.ndarray) -> np.ndarray:
    """Returns the start of the bar that contains each instant."""
    starts_us = np.empty(len(times_us), np.int64)
    for index, time_us in enumerate(times_us):
        starts_us[index] = bar_around(grid, time_us)[0]
    return starts_us


@inlined
def bar_number(grid: Grid, time_us: int) -> int:
    """Numbers the bar of an instant on the local clock, so that the same hour of every day has the same remainder."""
    periods = grid.periods
    if periods.shape[1] and periods[_OPEN, 0] <= time_us < periods[_CLOSE, -1]:
        period, index = _place_in_periods(grid, time_us)
        return periods[_FIRST_NUMBER, period] + index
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


@inlined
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
