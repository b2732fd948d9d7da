"""The latest raw B bars of a series, as they stood at a B close."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ...schemas.records import Measure
from ...schemas.settings.layout import AGGREGATES, Layout
from ..jit import compiled, inlined
from .aggregate import TURN, interpolate_direction, unwrap_degrees
from .grid import Grid, bar_around, bar_starts, grid_of
from .tables import (
    CLOSE,
    COUNT,
    FIRST_COVARIATE,
    HIGH,
    LOW,
    MEAN,
    OPEN,
    ArrayTable,
    Bars,
    SeriesArrays,
    as_words,
    fill_from,
)

WEIGHT, LAST, FIRST_CHANNEL = range(3)
"""The columns of a kept bar: the target's count and last value, then its mean and each covariate."""


@dataclass(frozen=True)
class Lookbacks(ArrayTable):
    """A row for each close, ending with the bar that closed. Bars without ticks of the target are left out."""

    ends_us: np.ndarray
    """(closes, bars). 0 where `values` has no bar."""
    values: np.ndarray
    """(closes, bars, 3 + covariates). NaN before a series began or started afresh, and for a silent covariate."""

    @property
    def time_us(self) -> np.ndarray:
        return self.ends_us[:, -1]

    def latest(self, bars: int) -> Self:
        return type(self)(self.ends_us[:, -bars:], self.values[:, -bars:])

    def starts_us(self, grid: Grid) -> np.ndarray:
        """A bar follows a gap if its start is not the end of the one before."""
        return bar_starts(grid, self.ends_us.ravel() - 1).reshape(self.ends_us.shape)


# MERGED models/windows/lines.py: One number of each B bar, end to end.


@dataclass(frozen=True)
class BarSeries(ArrayTable):
    ends_us: np.ndarray
    values: np.ndarray
    reach: np.ndarray
    """How many bars before each one are of the same series, since it last started afresh."""


def bar_measure(measure: Measure, count: np.ndarray, close: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return close if measure == "close" else mean if measure == "mean" else mean * count


def flatten_lookbacks(trails: Lookbacks, measure: Measure) -> BarSeries:
    bars = trails.values
    values = bar_measure(measure, bars[:, :, WEIGHT], bars[:, :, LAST], bars[:, :, FIRST_CHANNEL])
    return BarSeries(trails.ends_us.ravel(), values.ravel(), np.cumsum(values == values, axis=1).ravel() - 1)


# MERGED models/windows/occasions.py: What is known of a series at the close of a B bar.


@dataclass(frozen=True)
class WindowBatch(ArrayTable):
    """One row for each B bar that closed. Windows end with their newest point, and are NaN before their oldest."""

    series: np.ndarray
    time_us: np.ndarray
    """The end of the bar."""
    age: np.ndarray
    """How many B bars the series has had since its windows last started afresh, this one included."""
    depth: np.ndarray
    """How many points the granularity with the fewest has had since then."""
    bar: np.ndarray
    """(occasions, 6): the B bar, in the columns of `Bars.values`."""
    points: np.ndarray
    """(occasions, scales, points, channels)"""
    closes: np.ndarray
    """(occasions, 2, points): the last values of the latest B bars, and of the latest C bars."""
    ends_us: np.ndarray
    """(occasions, 2, points): when those bars ended."""
    lagged: np.ndarray
    """(occasions, lags): the last value as it stood each of the asked lengths of time ago. NaN if there was none."""
    lookback_ends_us: np.ndarray
    lookback_values: np.ndarray

    @property
    def lookbacks(self) -> Lookbacks:
        """As long as was asked for."""
        return Lookbacks(self.lookback_ends_us, self.lookback_values)

    @property
    def reference(self) -> np.ndarray:
        return self.bar[:, CLOSE]


# MERGED models/windows/rings.py: How a series' latest raw bars are laid out, and how two of them merge.

BY_MEAN, BY_SUM, BY_LAST, BY_MIN, BY_MAX = map(AGGREGATES.index, ("mean", "sum", "last", "min", "max"))
BY_ANGLE = AGGREGATES.index("angle")

# A series has a ring of B bars, then a ring of C bars, then one more row. In a ring, a bar has its end as a whole
# number, and the real ones of a trail. The open B bar is the newest of its ring. Under a layout with a trail, one more
# column has a bit for each covariate that had a tick in the B bar, as the rings carry the last known value forward.
# The extra row holds the open B bar's open, high and low, then each covariate's last known value.
B_OPEN, B_HIGH, B_LOW = range(3)
# The whole numbers end with how many bars each ring has been given, and whether the newest B bar has closed.
B_AGE = -3
C_AGE = -2
B_CLOSED = -1


@compiled
def merged(aggregate: int, earlier: float, later: float, later_share: float) -> float:
    if np.isnan(earlier) or aggregate == BY_LAST:
        return later
    if aggregate == BY_MEAN:
        return earlier + (later - earlier) * later_share
    if aggregate == BY_ANGLE:
        return interpolate_direction(earlier, later, later_share)
    return (
        earlier + later if aggregate == BY_SUM else min(earlier, later) if aggregate == BY_MIN else max(earlier, later)
    )


# MERGED models/windows/cutting.py: Cuts the windows and the trail from a series' rings.


@compiled
def cut(
    row: int,
    clock: np.ndarray,
    kept: np.ndarray,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    recall: tuple[np.ndarray, int],
    step: int,
    out: tuple,
    at: int,
) -> None:
    """Writes what is known at the close of the series' newest B bar, as occasion `at`."""
    series, times, ages, depths, bars, points, closes, ends, recalled, trail_ends, trail_values = out
    length = points.shape[2]
    b_slots = rings[0, 1]
    b = (clock[B_AGE] - 1) % b_slots
    series[at] = row
    times[at] = clock[b]
    ages[at] = clock[B_AGE]
    bars[at, COUNT] = kept[b, WEIGHT]
    bars[at, MEAN] = kept[b, FIRST_CHANNEL]
    bars[at, CLOSE] = kept[b, LAST]
    bars[at, OPEN] = kept[-1, B_OPEN]
    bars[at, HIGH] = kept[-1, B_HIGH]
    bars[at, LOW] = kept[-1, B_LOW]

    depths[at] = clock[B_AGE]
    for scale in range(len(scales)):
        ring = scales[scale, 0]
        per_point = scales[scale, 1]
        depths[at] = min(depths[at], clock[B_AGE + ring] // per_point)
        base = rings[ring, 0]
        slots = rings[ring, 1]
        for channel in range(len(aggregates) if length else 0):
            number = clock[B_AGE + ring] - length * per_point
            slot = number % slots
            for point in range(length):
                value = np.nan
                weight = 0.0
                whole = number >= 0
                for _ in range(per_point):
                    if whole:
                        weight += kept[base + slot, WEIGHT]
                        share = kept[base + slot, WEIGHT] / weight
                        value = merged(aggregates[channel], value, kept[base + slot, FIRST_CHANNEL + channel], share)
                    slot = slot + 1 if slot + 1 < slots else 0
                points[at, scale, point, channel] = value
                number += per_point

    for ring in range(2):
        for point in range(length):
            number = clock[B_AGE + ring] - length + point
            slot = rings[ring, 0] + number % rings[ring, 1]
            closes[at, ring, point] = kept[slot, LAST] if number >= 0 else np.nan
            ends[at, ring, point] = clock[slot] if number >= 0 else 0

    lags, reach = recall  # not the whole ring, or a longer trail would change the decisions
    known = min(clock[B_AGE], reach)
    for lag in range(len(lags)):
        # The newest bar that had ended by then, give or take half a step for clock changes and unequal months.
        then = clock[b] - lags[lag] + step // 2
        low = 0
        high = known
        while low < high:
            back = (low + high) // 2
            low, high = (low, back) if clock[(b - back) % b_slots] <= then else (back + 1, high)
        slot = (b - low) % b_slots
        recalled[at, lag] = kept[slot, LAST] if low < known and then - clock[slot] < step else np.nan

    heard_column = trail_values.shape[2]
    slot = b
    known = min(clock[B_AGE], b_slots)
    for back in range(trail_ends.shape[1]):
        trail_ends[at, -1 - back] = clock[slot] if back < known else 0
        for column in range(heard_column):
            is_silent = back >= known or (
                column > FIRST_CHANNEL and not int(kept[slot, heard_column]) >> (column - FIRST_CHANNEL) & 1
            )
            trail_values[at, -1 - back, column] = np.nan if is_silent else kept[slot, column]
        slot = slot - 1 if slot else b_slots - 1


# MERGED models/windows/pushing.py: Takes C bars into the rings, and closes B bars.


@compiled
def push_bars(
    integers: np.ndarray,
    reals: np.ndarray,
    bars: tuple,
    grid: Grid,
    c_grid: Grid,
    max_gap: int,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    recall: tuple[np.ndarray, int],
    wanted: np.ndarray,
    tally: np.ndarray,
    out: tuple,
) -> int:
    """Returns how many occasions it wrote. `tally` counts the closes, and `wanted` says which to write, if not all."""
    series, starts, ends, values = bars
    count = 0
    b_slots = rings[0, 1]
    c_slots = rings[1, 1]
    heard_column = FIRST_CHANNEL + len(aggregates)
    for bar in range(len(series)):
        row = series[bar]
        clock = integers[row]
        kept = reals[row]
        b = (clock[B_AGE] - 1) % b_slots
        if _closes(clock, kept, b, starts[bar], heard_column, wanted, tally):
            cut(row, clock, kept, rings, scales, aggregates, recall, grid.step_us, out, count)
            count += 1

        heard = 0
        for channel in range(1, len(aggregates)):
            value = values[bar, FIRST_COVARIATE + channel - 1]
            heard |= (aggregates[channel] == BY_SUM or not np.isnan(value)) << channel
            if aggregates[channel] == BY_SUM:  # no ticks add up to nothing
                kept[-1, FIRST_CHANNEL + channel] = 0.0 if np.isnan(value) else value
            elif not np.isnan(value):
                kept[-1, FIRST_CHANNEL + channel] = value
        if heard_column < kept.shape[1] and ends[bar] > starts[bar]:
            before = kept[-1, heard_column]
            kept[-1, heard_column] = heard | (0 if np.isnan(before) else int(before))
        weight = values[bar, COUNT]
        if weight:
            c = b_slots + (clock[C_AGE] - 1) % c_slots
            if not clock[C_AGE] or clock[c] <= starts[bar]:
                start, end = bar_around(c_grid, starts[bar])
                if start - clock[c] > max_gap:
                    clock[C_AGE] = clock[B_AGE] = 0
                c = b_slots + clock[C_AGE] % c_slots
                clock[C_AGE] += 1
                clock[c] = end
                kept[c, WEIGHT] = 0.0
            if not clock[B_AGE] or clock[b] <= starts[bar]:
                b = clock[B_AGE] % b_slots
                clock[B_AGE] += 1
                clock[b] = bar_around(grid, starts[bar])[1]
                kept[b, WEIGHT] = 0.0
                clock[B_CLOSED] = False
                kept[-1, B_OPEN] = values[bar, OPEN]
                kept[-1, B_HIGH] = -np.inf
                kept[-1, B_LOW] = np.inf
            kept[-1, B_HIGH] = max(kept[-1, B_HIGH], values[bar, HIGH])
            kept[-1, B_LOW] = min(kept[-1, B_LOW], values[bar, LOW])
            for slot in (c, b):
                is_new = kept[slot, WEIGHT] == 0
                kept[slot, WEIGHT] += weight
                kept[slot, LAST] = values[bar, CLOSE]
                for channel in range(len(aggregates)):
                    column = FIRST_CHANNEL + channel
                    earlier = kept[slot, column]
                    later = kept[-1, column] if channel else values[bar, MEAN]
                    share = weight / kept[slot, WEIGHT]
                    kept[slot, column] = later if is_new else merged(aggregates[channel], earlier, later, share)

        if _closes(clock, kept, b, ends[bar], heard_column, wanted, tally):
            cut(row, clock, kept, rings, scales, aggregates, recall, grid.step_us, out, count)
            count += 1
    return count


@inlined
def _closes(
    clock: np.ndarray, kept: np.ndarray, b: int, now_us: int, heard_column: int, wanted: np.ndarray, tally: np.ndarray
) -> bool:
    """Closes the open B bar if it has ended. Returns whether it did, and that close is wanted."""
    if not clock[B_AGE] or clock[B_CLOSED] or clock[b] > now_us:
        return False
    clock[B_CLOSED] = True
    if heard_column < kept.shape[1]:
        kept[b, heard_column] = kept[-1, heard_column]
        kept[-1, heard_column] = 0
    tally[0] += 1
    return not len(wanted) or (tally[0] <= len(wanted) and wanted[tally[0] - 1])


# MERGED models/windows/history.py: Each series' latest raw bars, and the A, B and C windows that are cut from them at every B close.

NO_LAGS = np.empty(0, np.int64)
EVERY_CLOSE = np.empty(0, bool)
# they bound the memory of what is cut
_BARS_A_PASS = 8192
_TRAIL_NUMBERS_A_PASS = 1 << 21
_SERIES_A_PREVIEW = 256


class WindowStore:
    """Holds raw bars only, so any library of the same layout can take over without a new warm-up.

    It may be given finer bars than its own C bars, if they tile those.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.grid = grid_of(layout)
        self._c_grid = grid_of(layout, layout.layers.finest)
        self._aggregates = np.array([BY_MEAN] + [AGGREGATES.index(channel.aggregate) for channel in layout.channels])
        self._scales = np.array([(not scale.from_b, scale.bars) for scale in layout.layers.scales], np.int64)
        self._rings = np.array([(0, layout.b_bars), (layout.b_bars, layout.c_bars)])
        slots = layout.b_bars + layout.c_bars
        self._columns = FIRST_CHANNEL + len(self._aggregates)
        reals = np.full((slots + 1, self._columns + bool(layout.trail and layout.channels)), np.nan)
        self.state = SeriesArrays(np.zeros(slots + 3), reals)

    def push(
        self,
        bars: Bars,
        lags_us: np.ndarray = NO_LAGS,
        trail: int = 0,
        windows: bool = True,
        wanted: np.ndarray = EVERY_CLOSE,
    ) -> Iterator[WindowBatch]:
        """Takes the bars in as it is iterated, and yields the B closes that they bring, a bounded number at a time.

        Cutting takes most of the time, so a caller may do without the `windows`, or have only the `wanted` closes.
        """
        if len(bars) and not 0 <= bars.series.min() <= bars.series.max() < len(self.state.integers):
            raise IndexError("a bar belongs to a series that has no row")
        if bars.values.shape[1] != FIRST_COVARIATE + len(self._layout.channels):
            raise ValueError("the bars have other channels than the layout")
        if trail > self._layout.trail:
            raise ValueError(f"a trail of {trail} bars is longer than the layout's")
        size = min(_BARS_A_PASS, _TRAIL_NUMBERS_A_PASS // (1 + trail * self._columns))
        tally = np.zeros(1, np.int64)
        for first in range(0, len(bars), size):
            part = bars[first : first + size]
            # A bar may close the B bar before it, and its own.
            occasions = self._blank(2 * len(part), len(lags_us), trail, self._layout.points * windows)
            count = push_bars(
                self.state.integers,
                self.state.reals,
                tuple(np.ascontiguousarray(column) for column in vars(part).values()),
                self.grid,
                self._c_grid,
                self._layout.max_gap_us,
                self._rings,
                self._scales,
                self._aggregates,
                (lags_us, self._layout.decision_bars),
                wanted,
                tally,
                tuple(vars(occasions).values()),
            )
            if count:
                yield self._unwrap_angles(occasions[:count])

    def preview(self, bars: Bars, lags_us: np.ndarray, trail: int) -> Iterator[WindowBatch]:
        """The closes that `push` would yield. The windows stay as they are. A series' bars must stand together."""
        borders = np.flatnonzero(np.diff(bars.series, prepend=-1))[::_SERIES_A_PREVIEW].tolist()
        for first, end in pairwise([*borders, len(bars)]):
            rows = np.unique(bars.series[first:end])
            integers = self.state.integers[rows]
            reals = self.state.reals[rows]
            closes = list(self.push(bars[first:end], lags_us, trail))
            self.state.integers[rows] = integers
            self.state.reals[rows] = reals
            yield from closes

    def newest_b_ends(self, rows: np.ndarray) -> np.ndarray:
        """Each series' `save_older` stays the same for as long as this does."""
        return self.state.integers[rows, self._newest_b_slots(rows)]

    def save_older(self, rows: np.ndarray) -> np.ndarray:
        """A row of words for each series: its ring of B bars. That is most of its state, and it seldom changes."""
        b_ring = slice(self._layout.b_bars)
        return as_words(self.state.integers[rows, b_ring], self.state.reals[rows, b_ring])

    def save_recent(self, rows: np.ndarray) -> np.ndarray:
        """A row of words for each series: all that a C bar changes, the newest B bar included."""
        rest = slice(self._layout.b_bars, None)
        newest = self.state.reals[rows, self._newest_b_slots(rows)]
        return as_words(self.state.integers[rows, rest], self.state.reals[rows, rest], newest)

    def load(self, row: int, older: bytes, recent: bytes) -> None:
        """Raises ValueError if the bytes were saved under another layout."""
        integers = self.state.integers[row]
        reals = self.state.reals[row]
        b_slots = self._layout.b_bars
        newest = np.empty_like(reals[0])
        fill_from(older, integers[:b_slots], reals[:b_slots])
        fill_from(recent, integers[b_slots:], reals[b_slots:], newest)
        reals[(integers[B_AGE] - 1) % b_slots] = newest

    def _newest_b_slots(self, rows: np.ndarray) -> np.ndarray:
        return (self.state.integers[rows, B_AGE] - 1) % self._layout.b_bars

    def _unwrap_angles(self, occasions: WindowBatch) -> WindowBatch:
        """Makes directions continuous across north, and brings every scale to the same turn as the finest."""
        scales = self._layout.layers.scales
        for channel in self._layout.angles:
            finest = min(range(len(scales)), key=lambda index: scales[index].span.us)
            points = unwrap_degrees(occasions.points[..., channel])
            turns = np.rint(np.nan_to_num(points[:, :, -1:] - points[:, [finest], -1:]) / TURN)
            occasions.points[..., channel] = points - TURN * turns
            trail = occasions.lookback_values[..., FIRST_CHANNEL + channel]
            trail[:] = unwrap_degrees(trail)
        return occasions

    def _blank(self, count: int, lags: int, trail: int, points: int) -> WindowBatch:
        return WindowBatch(
            series=np.empty(count, np.int64),
            time_us=np.empty(count, np.int64),
            age=np.empty(count, np.int64),
            depth=np.empty(count, np.int64),
            bar=np.empty((count, FIRST_COVARIATE)),
            points=np.empty((count, len(self._scales), points, len(self._aggregates))),
            closes=np.empty((count, 2, points)),
            ends_us=np.empty((count, 2, points), np.int64),
            lagged=np.empty((count, lags)),
            lookback_ends_us=np.empty((count, trail), np.int64),
            lookback_values=np.empty((count, trail, self._columns)),
        )
