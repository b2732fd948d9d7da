"""Each series' latest raw bars, and the A, B and C windows that are cut from them at every B close."""

from collections.abc import Iterator

import numpy as np
from numba import njit

from ...schemas.settings.layout import AGGREGATES, Layout
from ..bars.batches import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars
from ..bars.grid import Grid, bar_around, make_grid
from ..series_arrays import SeriesArrays, as_words, fill_from
from .occasions import Occasions
from .trails import FIRST_CHANNEL, LAST, WEIGHT

NO_LAGS = np.empty(0, np.int64)
_BARS_A_PASS, _TRAIL_NUMBERS_A_PASS = 8192, 1 << 21  # they bound the memory of what is cut

BY_MEAN, BY_SUM, BY_LAST, BY_MIN, BY_MAX = map(AGGREGATES.index, ("mean", "sum", "last", "min", "max"))

# A series has a ring of B bars, then a ring of C bars, then one more row. In a ring, a bar has its end as a whole
# number, and the real ones of a trail. The open B bar is the newest of its ring. Under a layout with a trail, one more
# column has a bit for each covariate that had a tick in the B bar, as the rings carry the last known value forward.
# The extra row holds the open B bar's open, high and low, then each covariate's last known value.
B_OPEN, B_HIGH, B_LOW = range(3)
# The whole numbers end with how many bars each ring has been given, and whether the newest B bar has closed.
B_AGE, C_AGE, B_CLOSED = -3, -2, -1


class Windows:
    """Holds raw bars only, so any library of the same layout can take over without a new warm-up.

    It may be given finer bars than its own C bars, if they tile those.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.grid = make_grid(layout.layers.step, layout.timezone, layout.session_start_us)
        self._c_grid = make_grid(layout.layers.finest, layout.timezone, layout.session_start_us)
        self._aggregates = np.array([BY_MEAN] + [AGGREGATES.index(channel.aggregate) for channel in layout.channels])
        self._scales = np.array([(not scale.from_b, scale.bars) for scale in layout.layers.scales], np.int64)
        self._rings = np.array([(0, layout.b_bars), (layout.b_bars, layout.c_bars)])
        slots = layout.b_bars + layout.c_bars
        self._columns = FIRST_CHANNEL + len(self._aggregates)
        reals = np.full((slots + 1, self._columns + bool(layout.trail and layout.channels)), np.nan)
        self.state = SeriesArrays(np.zeros(slots + 3), reals)

    def push(self, bars: Bars, lags_us: np.ndarray = NO_LAGS, trail: int = 0) -> Iterator[Occasions]:
        """Takes the bars in as it is iterated, and yields the B closes that they bring, a bounded number at a time."""
        if len(bars) and not 0 <= bars.series.min() <= bars.series.max() < len(self.state.integers):
            raise IndexError("a bar belongs to a series that has no row")
        if bars.values.shape[1] != FIRST_COVARIATE + len(self._layout.channels):
            raise ValueError("the bars have other channels than the layout")
        if trail > self._layout.trail:
            raise ValueError(f"a trail of {trail} bars is longer than the layout's")
        size = min(_BARS_A_PASS, _TRAIL_NUMBERS_A_PASS // (1 + trail * self._columns))
        for first in range(0, len(bars), size):
            part = bars[first : first + size]
            # A bar may close the B bar before it, and its own.
            occasions = self._blank(2 * len(part), len(lags_us), trail)
            count = _push(
                self.state.integers,
                self.state.reals,
                tuple(np.ascontiguousarray(column) for column in vars(part).values()),
                self.grid,
                self._c_grid,
                self._layout.max_gap_us,
                self._rings,
                self._scales,
                self._aggregates,
                lags_us,
                tuple(vars(occasions).values()),
            )
            if count:
                yield occasions[:count]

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
        integers, reals, b_slots = self.state.integers[row], self.state.reals[row], self._layout.b_bars
        newest = np.empty_like(reals[0])
        fill_from(older, integers[:b_slots], reals[:b_slots])
        fill_from(recent, integers[b_slots:], reals[b_slots:], newest)
        reals[(integers[B_AGE] - 1) % b_slots] = newest

    def _newest_b_slots(self, rows: np.ndarray) -> np.ndarray:
        return (self.state.integers[rows, B_AGE] - 1) % self._layout.b_bars

    def _blank(self, count: int, lags: int, trail: int) -> Occasions:
        points = self._layout.points
        return Occasions(
            series=np.empty(count, np.int64),
            time_us=np.empty(count, np.int64),
            age=np.empty(count, np.int64),
            bar=np.empty((count, FIRST_COVARIATE)),
            points=np.empty((count, len(self._scales), points, len(self._aggregates))),
            closes=np.empty((count, 2, points)),
            ends_us=np.empty((count, 2, points), np.int64),
            recalled=np.empty((count, lags)),
            trail_ends_us=np.empty((count, trail), np.int64),
            trail_values=np.empty((count, trail, self._columns)),
        )


@njit(cache=True)
def _merged(aggregate: int, earlier: float, later: float, later_share: float) -> float:
    if np.isnan(earlier) or aggregate == BY_LAST:
        return later
    if aggregate == BY_MEAN:
        return earlier + (later - earlier) * later_share
    return (
        earlier + later if aggregate == BY_SUM else min(earlier, later) if aggregate == BY_MIN else max(earlier, later)
    )


@njit(cache=True)
def _push(
    integers: np.ndarray,
    reals: np.ndarray,
    bars: tuple,
    grid: Grid,
    c_grid: Grid,
    max_gap: int,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    lags: np.ndarray,
    out: tuple,
) -> int:
    series, starts, ends, values = bars
    count, b_slots, c_slots = 0, rings[0, 1], rings[1, 1]
    heard_column = FIRST_CHANNEL + len(aggregates)
    for bar in range(len(series)):
        row = series[bar]
        clock, kept = integers[row], reals[row]
        b = (clock[B_AGE] - 1) % b_slots
        if clock[B_AGE] and not clock[B_CLOSED] and clock[b] <= starts[bar]:
            count = _cut(row, clock, kept, rings, scales, aggregates, lags, grid.step_us, out, count)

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
                clock[c], kept[c, WEIGHT] = end, 0.0
            if not clock[B_AGE] or clock[b] <= starts[bar]:
                b = clock[B_AGE] % b_slots
                clock[B_AGE] += 1
                clock[b], kept[b, WEIGHT], clock[B_CLOSED] = bar_around(grid, starts[bar])[1], 0.0, False
                kept[-1, B_OPEN], kept[-1, B_HIGH], kept[-1, B_LOW] = values[bar, OPEN], -np.inf, np.inf
            kept[-1, B_HIGH] = max(kept[-1, B_HIGH], values[bar, HIGH])
            kept[-1, B_LOW] = min(kept[-1, B_LOW], values[bar, LOW])
            for slot in (c, b):
                is_new = kept[slot, WEIGHT] == 0
                kept[slot, WEIGHT] += weight
                kept[slot, LAST] = values[bar, CLOSE]
                for channel in range(len(aggregates)):
                    column = FIRST_CHANNEL + channel
                    earlier, later = kept[slot, column], kept[-1, column] if channel else values[bar, MEAN]
                    share = weight / kept[slot, WEIGHT]
                    kept[slot, column] = later if is_new else _merged(aggregates[channel], earlier, later, share)

        if clock[B_AGE] and not clock[B_CLOSED] and clock[b] <= ends[bar]:
            count = _cut(row, clock, kept, rings, scales, aggregates, lags, grid.step_us, out, count)
    return count


@njit(cache=True)
def _cut(
    row: int,
    clock: np.ndarray,
    kept: np.ndarray,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    lags: np.ndarray,
    step: int,
    out: tuple,
    at: int,
) -> int:
    """Closes the series' newest B bar, and writes what is then known as occasion `at`."""
    series, times, ages, bars, points, closes, ends, recalled, trail_ends, trail_values = out
    length, b_slots = points.shape[2], rings[0, 1]
    b = (clock[B_AGE] - 1) % b_slots
    clock[B_CLOSED] = True
    series[at], times[at], ages[at] = row, clock[b], clock[B_AGE]
    bars[at, COUNT], bars[at, MEAN], bars[at, CLOSE] = kept[b, WEIGHT], kept[b, FIRST_CHANNEL], kept[b, LAST]
    bars[at, OPEN], bars[at, HIGH], bars[at, LOW] = kept[-1, B_OPEN], kept[-1, B_HIGH], kept[-1, B_LOW]

    for scale in range(len(scales)):
        ring, per_point = scales[scale, 0], scales[scale, 1]
        base, slots = rings[ring, 0], rings[ring, 1]
        for channel in range(len(aggregates)):
            number = clock[B_AGE + ring] - length * per_point
            slot = number % slots
            for point in range(length):
                value, weight, whole = np.nan, 0.0, number >= 0
                for _ in range(per_point):
                    if whole:
                        weight += kept[base + slot, WEIGHT]
                        share = kept[base + slot, WEIGHT] / weight
                        value = _merged(aggregates[channel], value, kept[base + slot, FIRST_CHANNEL + channel], share)
                    slot = slot + 1 if slot + 1 < slots else 0
                points[at, scale, point, channel] = value
                number += per_point

    for ring in range(2):
        for point in range(length):
            number = clock[B_AGE + ring] - length + point
            slot = rings[ring, 0] + number % rings[ring, 1]
            closes[at, ring, point] = kept[slot, LAST] if number >= 0 else np.nan
            ends[at, ring, point] = clock[slot] if number >= 0 else 0

    known = min(clock[B_AGE], b_slots)
    for lag in range(len(lags)):
        # The newest bar that had ended by then, give or take half a step for clock changes and unequal months.
        then, low, high = clock[b] - lags[lag] + step // 2, 0, known
        while low < high:
            back = (low + high) // 2
            low, high = (low, back) if clock[(b - back) % b_slots] <= then else (back + 1, high)
        slot = (b - low) % b_slots
        recalled[at, lag] = kept[slot, LAST] if low < known and then - clock[slot] < step else np.nan

    heard_column = trail_values.shape[2]
    if heard_column < kept.shape[1]:
        kept[b, heard_column], kept[-1, heard_column] = kept[-1, heard_column], 0
    slot = b
    for back in range(trail_ends.shape[1]):
        trail_ends[at, -1 - back] = clock[slot] if back < known else 0
        for column in range(heard_column):
            is_silent = back >= known or (
                column > FIRST_CHANNEL and not int(kept[slot, heard_column]) >> (column - FIRST_CHANNEL) & 1
            )
            trail_values[at, -1 - back, column] = np.nan if is_silent else kept[slot, column]
        slot = slot - 1 if slot else b_slots - 1
    return at + 1
