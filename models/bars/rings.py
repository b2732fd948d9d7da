"""Ring buffers of each series' latest B and C bars, and the kernels that fill them and cut windows from them.

A series' state is a row of `integers` and a matrix of `reals`. Both begin with the slots of the B ring and then those
of the C ring. A slot has its bar's end in `integers`, and the columns of a lookback in `reals`. The open B bar is the
newest of its ring. This layout is part of the stored state.

The rings carry a covariate's last known value forward. So under a layout with a lookback, `reals` has one more
column: a mask with a bit for each covariate that had a tick in the B bar. Under a layout with `extremes`, the mask
is always there, and two more columns follow it: the B bar's high and low.
"""

from typing import NamedTuple

import numpy as np

from ..jit import inlined, kernel
from .aggregate import BY_SUM, merge_values
from .grid import Grid, bar_around
from .tables import CLOSE, COUNT, FIRST_CHANNEL, FIRST_COVARIATE, HIGH, LAST, LOW, MEAN, OPEN, WEIGHT

B_RING, C_RING = range(2)

# The counters that follow the slots in `integers`.
B_AGE = -3  # how many bars the B ring has been given since the windows last restarted
_C_AGE = -2  # the same for the C ring
_B_CLOSED = -1  # whether the newest B bar has closed
COUNTERS = 3

# The row that follows the slots in `reals` has the open B bar's open, high and low, then each covariate's last known
# value, then the mask so far.
_RUNNING = -1
_B_OPEN, _B_HIGH, _B_LOW = range(3)

_SLOT_HIGH = -2
_SLOT_LOW = -1


class RingLayout(NamedTuple):
    """What the kernels need to know of a `Layout`."""

    b_grid: Grid
    c_grid: Grid
    max_gap_us: int
    max_missing_bars: int
    """For a market, the windows restart only if more C bars than this are missing. Otherwise -1."""
    b_slots: int
    c_slots: int
    scale_rings: np.ndarray
    """For each scale, the ring that its points are made from."""
    scale_bars: np.ndarray
    """For each scale, how many bars make one point."""
    aggregates: np.ndarray
    """For each channel, the target first."""
    lag_bars: int
    """How many B bars are searched for a lagged value. Not the whole ring, or a lookback would change decisions."""


class BarColumns(NamedTuple):
    """The arrays of a `Bars`, as kernels take named tuples but no dataclasses."""

    series: np.ndarray
    start_us: np.ndarray
    end_us: np.ndarray
    values: np.ndarray


class BatchColumns(NamedTuple):
    """The arrays of a `WindowBatch` that is to be filled."""

    series: np.ndarray
    time_us: np.ndarray
    age: np.ndarray
    depth: np.ndarray
    bar: np.ndarray
    points: np.ndarray
    closes: np.ndarray
    ends_us: np.ndarray
    lagged: np.ndarray
    lookback_ends_us: np.ndarray
    lookback_values: np.ndarray
    lookback_extremes: np.ndarray


class CloseSelection(NamedTuple):
    """Which B closes are to be cut."""

    wanted: np.ndarray
    """A flag for each close, in the order in which they occur. Empty to cut them all."""
    seen: np.ndarray
    """One number: how many closes have occurred so far."""


@kernel
def push_bars(
    all_integers: np.ndarray,
    all_reals: np.ndarray,
    bars: BarColumns,
    layout: RingLayout,
    lags_us: np.ndarray,
    selection: CloseSelection,
    out: BatchColumns,
) -> int:
    """Adds C bars to their series' rings, and writes a row of `out` at each B close. Returns how many it wrote."""
    count = 0
    for bar in range(len(bars.series)):
        series = bars.series[bar]
        integers = all_integers[series]
        reals = all_reals[series]
        start_us = bars.start_us[bar]
        end_us = bars.end_us[bar]
        values = bars.values[bar]
        b_slot = (integers[B_AGE] - 1) % layout.b_slots

        # A bar may close the B bar before it, and then its own.
        if _close_b_bar(integers, reals, b_slot, start_us, layout, selection):
            _cut(series, integers, reals, layout, lags_us, out, count)
            count += 1
        _update_covariates(reals, values, end_us > start_us, layout)
        if values[COUNT]:
            b_slot = _add_bar(integers, reals, b_slot, start_us, values, layout)
        if _close_b_bar(integers, reals, b_slot, end_us, layout, selection):
            _cut(series, integers, reals, layout, lags_us, out, count)
            count += 1
    return count


@inlined
def _close_b_bar(
    integers: np.ndarray, reals: np.ndarray, b_slot: int, now_us: int, layout: RingLayout, selection: CloseSelection
) -> bool:
    """Closes the open B bar if it has ended. Returns True if it did, and that close is to be cut."""
    if not integers[B_AGE] or integers[_B_CLOSED] or integers[b_slot] > now_us:
        return False
    integers[_B_CLOSED] = True
    mask_column = FIRST_CHANNEL + len(layout.aggregates)
    if mask_column < reals.shape[1]:
        reals[b_slot, mask_column] = reals[_RUNNING, mask_column]
        reals[_RUNNING, mask_column] = 0
    number = selection.seen[0]
    selection.seen[0] += 1
    return not len(selection.wanted) or (number < len(selection.wanted) and selection.wanted[number])


@inlined
def _update_covariates(reals: np.ndarray, values: np.ndarray, is_real_bar: bool, layout: RingLayout) -> None:
    """Notes each covariate's last known value, and which of them had a tick."""
    mask = 0
    for channel in range(1, len(layout.aggregates)):
        value = values[FIRST_COVARIATE + channel - 1]
        if not np.isnan(value):
            reals[_RUNNING, FIRST_CHANNEL + channel] = value
            mask |= 1 << channel
        elif layout.aggregates[channel] == BY_SUM:  # the sum of no ticks is known to be 0
            reals[_RUNNING, FIRST_CHANNEL + channel] = 0.0
            mask |= 1 << channel
    mask_column = FIRST_CHANNEL + len(layout.aggregates)
    if mask_column < reals.shape[1] and is_real_bar:
        earlier_mask = reals[_RUNNING, mask_column]
        reals[_RUNNING, mask_column] = mask | (0 if np.isnan(earlier_mask) else int(earlier_mask))


@inlined
def _add_bar(
    integers: np.ndarray, reals: np.ndarray, b_slot: int, start_us: int, values: np.ndarray, layout: RingLayout
) -> int:
    """Merges a bar into the newest slot of each ring, opening new slots as needed. Returns the open B bar's slot."""
    c_slot = layout.b_slots + (integers[_C_AGE] - 1) % layout.c_slots
    if not integers[_C_AGE] or integers[c_slot] <= start_us:
        c_start_us, c_end_us = bar_around(layout.c_grid, start_us)
        is_late = integers[_C_AGE] and c_start_us - integers[c_slot] > layout.max_gap_us
        if is_late and _misses_too_many(layout, integers[c_slot], c_start_us):  # the windows restart
            integers[_C_AGE] = integers[B_AGE] = 0
        c_slot = layout.b_slots + integers[_C_AGE] % layout.c_slots
        integers[_C_AGE] += 1
        integers[c_slot] = c_end_us
        reals[c_slot, WEIGHT] = 0.0
    if not integers[B_AGE] or integers[b_slot] <= start_us:
        b_slot = integers[B_AGE] % layout.b_slots
        integers[B_AGE] += 1
        integers[b_slot] = bar_around(layout.b_grid, start_us)[1]
        integers[_B_CLOSED] = False
        reals[b_slot, WEIGHT] = 0.0
        reals[_RUNNING, _B_OPEN] = values[OPEN]
        reals[_RUNNING, _B_HIGH] = -np.inf
        reals[_RUNNING, _B_LOW] = np.inf

    reals[_RUNNING, _B_HIGH] = max(reals[_RUNNING, _B_HIGH], values[HIGH])
    reals[_RUNNING, _B_LOW] = min(reals[_RUNNING, _B_LOW], values[LOW])
    if reals.shape[1] > FIRST_CHANNEL + len(layout.aggregates) + 1:
        reals[b_slot, _SLOT_HIGH] = reals[_RUNNING, _B_HIGH]
        reals[b_slot, _SLOT_LOW] = reals[_RUNNING, _B_LOW]
    for slot in (c_slot, b_slot):
        is_new = reals[slot, WEIGHT] == 0
        reals[slot, WEIGHT] += values[COUNT]
        reals[slot, LAST] = values[CLOSE]
        share = values[COUNT] / reals[slot, WEIGHT]
        for channel in range(len(layout.aggregates)):
            column = FIRST_CHANNEL + channel
            value = reals[_RUNNING, column] if channel else values[MEAN]
            if not is_new:
                value = merge_values(layout.aggregates[channel], reals[slot, column], value, share)
            reals[slot, column] = value
    return b_slot


@kernel
def _misses_too_many(layout: RingLayout, end_us: int, start_us: int) -> bool:
    """Whether more than `max_missing_bars` C bars lie between the end of one and the start of another."""
    for _ in range(layout.max_missing_bars + 1):
        end_us = bar_around(layout.c_grid, end_us)[1]
        if end_us > start_us:
            return False
    return True


@kernel
def _cut(
    series: int,
    integers: np.ndarray,
    reals: np.ndarray,
    layout: RingLayout,
    lags_us: np.ndarray,
    out: BatchColumns,
    row: int,
) -> None:
    """Writes what is known at the close of the series' newest B bar to one row of `out`."""
    b_slot = (integers[B_AGE] - 1) % layout.b_slots
    out.series[row] = series
    out.time_us[row] = integers[b_slot]
    out.age[row] = integers[B_AGE]

    bar = out.bar[row]
    bar[COUNT] = reals[b_slot, WEIGHT]
    bar[MEAN] = reals[b_slot, FIRST_CHANNEL]
    bar[OPEN] = reals[_RUNNING, _B_OPEN]
    bar[HIGH] = reals[_RUNNING, _B_HIGH]
    bar[LOW] = reals[_RUNNING, _B_LOW]
    bar[CLOSE] = reals[b_slot, LAST]

    depth = integers[B_AGE]
    for scale in range(len(layout.scale_rings)):
        bars_given = _ring_extent(integers, layout, layout.scale_rings[scale])[2]
        depth = min(depth, bars_given // layout.scale_bars[scale])
        _cut_points(integers, reals, layout, scale, out.points[row, scale])
    out.depth[row] = depth

    _cut_closes(integers, reals, layout, out.closes[row], out.ends_us[row])
    _cut_lagged(integers, reals, b_slot, layout, lags_us, out.lagged[row])
    _cut_lookback(integers, reals, b_slot, layout, out.lookback_ends_us[row], out.lookback_values[row])
    if out.lookback_extremes.shape[2]:
        _cut_extremes(integers, reals, b_slot, layout, out.lookback_extremes[row])


@inlined
def _ring_extent(integers: np.ndarray, layout: RingLayout, ring: int) -> tuple[int, int, int]:
    """A ring's first slot, its number of slots, and how many bars it has been given."""
    if ring == B_RING:
        return 0, layout.b_slots, integers[B_AGE]
    return layout.b_slots, layout.c_slots, integers[_C_AGE]


@inlined
def _cut_points(integers: np.ndarray, reals: np.ndarray, layout: RingLayout, scale: int, points: np.ndarray) -> None:
    """Fills one scale's window, (points, channels). A point is NaN unless the ring has all of its bars."""
    first_slot, slots, bars_given = _ring_extent(integers, layout, layout.scale_rings[scale])
    bars_per_point = layout.scale_bars[scale]
    for channel in range(len(layout.aggregates) if len(points) else 0):
        aggregate = layout.aggregates[channel]
        first_bar = bars_given - len(points) * bars_per_point
        slot = first_bar % slots
        for point in range(len(points)):
            value = np.nan
            weight = 0.0
            for _ in range(bars_per_point):
                if first_bar >= 0:
                    bar = reals[first_slot + slot]
                    weight += bar[WEIGHT]
                    value = merge_values(aggregate, value, bar[FIRST_CHANNEL + channel], bar[WEIGHT] / weight)
                slot = slot + 1 if slot + 1 < slots else 0
            points[point, channel] = value
            first_bar += bars_per_point


@inlined
def _cut_closes(
    integers: np.ndarray, reals: np.ndarray, layout: RingLayout, closes: np.ndarray, ends_us: np.ndarray
) -> None:
    """Fills (rings, points) with the last value and the end of each of the latest bars."""
    length = closes.shape[1]
    for ring in range(len(closes)):
        first_slot, slots, bars_given = _ring_extent(integers, layout, ring)
        for point in range(length):
            number = bars_given - length + point
            slot = first_slot + number % slots
            closes[ring, point] = reals[slot, LAST] if number >= 0 else np.nan
            ends_us[ring, point] = integers[slot] if number >= 0 else 0


@inlined
def _cut_lagged(
    integers: np.ndarray, reals: np.ndarray, b_slot: int, layout: RingLayout, lags_us: np.ndarray, lagged: np.ndarray
) -> None:
    """Fills `lagged` with the last value of the newest B bar that had ended each lag ago, or NaN if that is a gap."""
    step_us = layout.b_grid.step_us
    searchable = min(integers[B_AGE], layout.lag_bars)
    for lag in range(len(lags_us)):
        # Half a step of tolerance allows for clock changes and unequal months.
        time_us = integers[b_slot] - lags_us[lag] + step_us // 2
        low = 0
        high = searchable
        while low < high:  # a binary search for how many bars back that is
            middle = (low + high) // 2
            if integers[(b_slot - middle) % layout.b_slots] <= time_us:
                high = middle
            else:
                low = middle + 1
        slot = (b_slot - low) % layout.b_slots
        lagged[lag] = reals[slot, LAST] if low < searchable and time_us - integers[slot] < step_us else np.nan


@inlined
def _cut_lookback(
    integers: np.ndarray, reals: np.ndarray, b_slot: int, layout: RingLayout, ends_us: np.ndarray, values: np.ndarray
) -> None:
    """Fills one lookback, newest bar last. A covariate is NaN in a bar in which it had no tick."""
    mask_column = values.shape[1]
    available = min(integers[B_AGE], layout.b_slots)
    slot = b_slot
    for back in range(len(ends_us)):
        ends_us[-1 - back] = integers[slot] if back < available else 0
        for column in range(mask_column):
            channel = column - FIRST_CHANNEL
            is_missing = back >= available or (channel > 0 and not int(reals[slot, mask_column]) >> channel & 1)
            values[-1 - back, column] = np.nan if is_missing else reals[slot, column]
        slot = slot - 1 if slot else layout.b_slots - 1


@inlined
def _cut_extremes(
    integers: np.ndarray, reals: np.ndarray, b_slot: int, layout: RingLayout, extremes: np.ndarray
) -> None:
    """Fills (bars, 2) with the high and the low of each bar of the lookback."""
    for back in range(len(extremes)):
        slot = (b_slot - back) % layout.b_slots
        is_missing = back >= min(integers[B_AGE], layout.b_slots)
        extremes[-1 - back, 0] = np.nan if is_missing else reals[slot, _SLOT_HIGH]
        extremes[-1 - back, 1] = np.nan if is_missing else reals[slot, _SLOT_LOW]
