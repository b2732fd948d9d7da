"""The engine's second stage: C bars in, and each series' A, B and C windows out at every B close."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ...schemas.records import EXTREMES, Measure
from ...schemas.settings.layout import AGGREGATES, Layout
from .aggregate import BY_MEAN, TURN, unwrap_degrees
from .grid import Grid, ends_after, grid_of
from .rings import B_AGE, B_RING, C_RING, COUNTERS, BarColumns, BatchColumns, CloseSelection, RingLayout, push_bars
from .sessions import max_missing_bars
from .tables import (
    CLOSE,
    FIRST_CHANNEL,
    FIRST_COVARIATE,
    LAST,
    WEIGHT,
    ArrayTable,
    Bars,
    SeriesArrays,
    as_words,
    fill_from,
)

NO_LAGS = np.empty(0, np.int64)
EVERY_CLOSE = np.empty(0, bool)

# These bound the memory of one batch.
_BARS_PER_PASS = 8192
_LOOKBACK_VALUES_PER_PASS = 1 << 21
_SERIES_PER_PREVIEW = 256


@dataclass(frozen=True)
class Lookbacks(ArrayTable):
    """The latest raw B bars at each close, ending with the bar that closed. Bars without a target tick are left out."""

    ends_us: np.ndarray
    """(closes, bars). 0 where `values` has no bar."""
    values: np.ndarray
    """(closes, bars, 3 + covariates). NaN before a series began or restarted, and where a covariate had no tick."""

    @property
    def time_us(self) -> np.ndarray:
        """The time of each close."""
        return self.ends_us[:, -1]

    def latest(self, bars: int) -> Self:
        """Returns lookbacks of only the newest `bars` bars."""
        return type(self)(self.ends_us[:, -bars:], self.values[:, -bars:])

    def has_gap(self, grid: Grid) -> np.ndarray:
        """Returns whether a bar is missing from each lookback. A closed market has none to miss."""
        earlier_us = self.ends_us[:, :-1]
        return (ends_after(grid, earlier_us.ravel(), 1).reshape(earlier_us.shape) != self.ends_us[:, 1:]).any(axis=1)


@dataclass(frozen=True)
class WindowBatch(ArrayTable):
    """What is known of a series at the close of a B bar, with one row for each close.

    Windows end with their newest point, and are NaN before their oldest.
    """

    series: np.ndarray
    time_us: np.ndarray
    """The end of the bar."""
    age: np.ndarray
    """How many B bars the series has had since its windows last restarted, this one included."""
    depth: np.ndarray
    """How many points the scale with the fewest has had since then."""
    bar: np.ndarray
    """(rows, 6): the B bar, in the columns of `Bars.values`."""
    points: np.ndarray
    """(rows, scales, points, channels): the windows."""
    closes: np.ndarray
    """(rows, 2, points): the last values of the latest B bars, and of the latest C bars."""
    ends_us: np.ndarray
    """(rows, 2, points): when those bars ended."""
    lagged: np.ndarray
    """(rows, lags): the target's last value as it stood each of the requested lags ago. NaN if there was none."""
    lookback_ends_us: np.ndarray
    lookback_values: np.ndarray
    lookback_extremes: np.ndarray
    """(rows, bars, 2): the high and the low of those bars. The last axis is empty unless the layout keeps them."""

    @property
    def lookbacks(self) -> Lookbacks:
        """The latest raw B bars at each close, as many as were requested."""
        return Lookbacks(self.lookback_ends_us, self.lookback_values)

    @property
    def reference(self) -> np.ndarray:
        """The target's last value at each close."""
        return self.bar[:, CLOSE]


class WindowStore:
    """Keeps the latest bars of many series, and cuts their windows at every B close.

    It holds raw bars only, so any library of the same layout can take over without a new warm-up. It may be given
    finer bars than its own C bars, if they tile those.

    >>> store = WindowStore(Layout(layers="4m,2m,1m"))
    >>> store.state.reset(0)
    >>> minutes = np.arange(4)
    >>> values = np.column_stack([np.ones(4), *[10.0 * minutes] * 5])  # one tick in each bar
    >>> bars = Bars(np.zeros(4, int), minutes * 60_000_000, (minutes + 1) * 60_000_000, values)
    >>> (batch,) = store.push(bars)
    >>> batch.reference.tolist()
    [10.0, 30.0]
    >>> batch.points[-1, :, -1, 0].tolist()  # the newest point of A, B and C at the second close
    [15.0, 25.0, 30.0]
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.grid = grid_of(layout)
        self._rings = RingLayout(
            b_grid=self.grid,
            c_grid=grid_of(layout, layout.layers.finest),
            max_gap_us=layout.max_gap_us,
            max_missing_bars=max_missing_bars(layout) if layout.market else -1,
            b_slots=layout.b_bars,
            c_slots=layout.c_bars,
            scale_rings=np.array([B_RING if scale.from_b else C_RING for scale in layout.layers.scales]),
            scale_bars=np.array([scale.bars for scale in layout.layers.scales]),
            aggregates=np.array([BY_MEAN] + [AGGREGATES.index(channel.aggregate) for channel in layout.channels]),
            lag_bars=layout.decision_bars,
        )
        self._lookback_columns = FIRST_CHANNEL + len(self._rings.aggregates)
        slots = layout.b_bars + layout.c_bars
        extra_columns = 3 if layout.extremes else bool(layout.trail and layout.channels)  # the mask, high and low
        reals = np.full((slots + 1, self._lookback_columns + extra_columns), np.nan)
        self.state = SeriesArrays(np.zeros(slots + COUNTERS), reals)

    def push(
        self,
        bars: Bars,
        lags_us: np.ndarray = NO_LAGS,
        lookback: int = 0,
        windows: bool = True,
        wanted: np.ndarray = EVERY_CLOSE,
    ) -> Iterator[WindowBatch]:
        """Consumes the bars as it is iterated, and yields their B closes in batches of bounded size.

        Each row has the target's value `lags_us` ago, and the last `lookback` B bars. Cutting takes most of the time,
        so a caller may do without the `windows`, or flag the closes that are `wanted`.
        """
        if len(bars) and not 0 <= bars.series.min() <= bars.series.max() < len(self.state.integers):
            raise IndexError("a bar belongs to a series that has no row")
        if bars.values.shape[1] != FIRST_COVARIATE + len(self._layout.channels):
            raise ValueError("the bars have other channels than the layout")
        if lookback > self._layout.trail:
            raise ValueError(f"a lookback of {lookback} bars is longer than the layout's")
        bars_per_pass = min(_BARS_PER_PASS, _LOOKBACK_VALUES_PER_PASS // (1 + lookback * self._lookback_columns))
        points = self._layout.points if windows else 0
        selection = CloseSelection(wanted, seen=np.zeros(1, np.int64))
        for first in range(0, len(bars), bars_per_pass):
            part = bars[first : first + bars_per_pass]
            columns = BarColumns(*map(np.ascontiguousarray, vars(part).values()))
            # A bar may close the B bar before it, and its own.
            batch = self._empty_batch(2 * len(part), len(lags_us), lookback, points)
            out = BatchColumns(**vars(batch))
            count = push_bars(self.state.integers, self.state.reals, columns, self._rings, lags_us, selection, out)
            if count:
                yield self._unwrap_angles(batch[:count])

    def preview(self, bars: Bars, lags_us: np.ndarray, lookback: int) -> Iterator[WindowBatch]:
        """Yields what `push` would, but leaves the state as it is. Each series' bars must be adjacent."""
        borders = np.flatnonzero(np.diff(bars.series, prepend=-1))[::_SERIES_PER_PREVIEW].tolist()
        for first, stop in pairwise([*borders, len(bars)]):
            rows = np.unique(bars.series[first:stop])
            integers = self.state.integers[rows]
            reals = self.state.reals[rows]
            batches = list(self.push(bars[first:stop], lags_us, lookback))
            self.state.integers[rows] = integers
            self.state.reals[rows] = reals
            yield from batches

    def newest_b_ends(self, rows: np.ndarray) -> np.ndarray:
        """Returns the end of each series' newest B bar. While that is unchanged, `save_older` need not be repeated."""
        return self.state.integers[rows, self._newest_b_slots(rows)]

    def save_older(self, rows: np.ndarray) -> np.ndarray:
        """Returns each series' B ring as a row of words. That is most of its state, and it seldom changes."""
        b_ring = slice(self._layout.b_bars)
        return as_words(self.state.integers[rows, b_ring], self.state.reals[rows, b_ring])

    def save_recent(self, rows: np.ndarray) -> np.ndarray:
        """Returns all that a C bar changes, the newest B bar included, as a row of words for each series."""
        rest = slice(self._layout.b_bars, None)
        newest = self.state.reals[rows, self._newest_b_slots(rows)]
        return as_words(self.state.integers[rows, rest], self.state.reals[rows, rest], newest)

    def load(self, row: int, older: bytes, recent: bytes) -> None:
        """Restores one series from both saved parts. Raises ValueError if they were saved under another layout."""
        integers = self.state.integers[row]
        reals = self.state.reals[row]
        b_slots = self._layout.b_bars
        newest = np.empty_like(reals[0])
        fill_from(older, integers[:b_slots], reals[:b_slots])
        fill_from(recent, integers[b_slots:], reals[b_slots:], newest)
        reals[(integers[B_AGE] - 1) % b_slots] = newest

    def _newest_b_slots(self, rows: np.ndarray) -> np.ndarray:
        return (self.state.integers[rows, B_AGE] - 1) % self._layout.b_bars

    def _unwrap_angles(self, batch: WindowBatch) -> WindowBatch:
        """Makes directions continuous across north, and brings every scale to the same turn as the finest."""
        for channel in self._layout.angles:
            points = unwrap_degrees(batch.points[..., channel])
            finest = finest_scale(self._layout)
            turns = np.rint(np.nan_to_num(points[:, :, -1:] - points[:, [finest], -1:]) / TURN)
            batch.points[..., channel] = points - TURN * turns
            lookback = batch.lookback_values[..., FIRST_CHANNEL + channel]
            lookback[:] = unwrap_degrees(lookback)
        return batch

    def _empty_batch(self, rows: int, lags: int, lookback: int, points: int) -> WindowBatch:
        return WindowBatch(
            series=np.empty(rows, np.int64),
            time_us=np.empty(rows, np.int64),
            age=np.empty(rows, np.int64),
            depth=np.empty(rows, np.int64),
            bar=np.empty((rows, FIRST_COVARIATE)),
            points=np.empty((rows, len(self._rings.scale_bars), points, len(self._rings.aggregates))),
            closes=np.empty((rows, 2, points)),
            ends_us=np.empty((rows, 2, points), np.int64),
            lagged=np.empty((rows, lags)),
            lookback_ends_us=np.empty((rows, lookback), np.int64),
            lookback_values=np.empty((rows, lookback, self._lookback_columns)),
            lookback_extremes=np.empty((rows, lookback, 2 * self._layout.extremes)),
        )


def finest_scale(layout: Layout) -> int:
    """Returns the index, along the scales of `WindowBatch.points`, of the one with the shortest points."""
    scales = layout.layers.scales
    return min(range(len(scales)), key=lambda index: scales[index].span.us)


def b_scale(layout: Layout) -> int:
    """Returns the index of layer B's first scale. That of layer A's is 0."""
    return len(layout.layers.a)


@dataclass(frozen=True)
class BarSeries(ArrayTable):
    """One value for each B bar, of one series or of several end to end."""

    ends_us: np.ndarray
    values: np.ndarray
    bars_before: np.ndarray
    """How many bars before each one belong to the same series, since it last restarted."""


def bar_measure(
    measure: Measure, count: np.ndarray, close: np.ndarray, mean: np.ndarray, extremes: np.ndarray
) -> np.ndarray:
    """Returns one figure of each bar. The last axis of `extremes` has the high and the low."""
    if measure in EXTREMES:
        return extremes[..., EXTREMES.index(measure)]
    if measure == "close":
        return close
    return mean if measure == "mean" else mean * count


def flatten_lookbacks(windows: WindowBatch, measure: Measure) -> BarSeries:
    """Returns one measure of the target, with the lookbacks laid end to end."""
    bars = windows.lookback_values
    extremes = windows.lookback_extremes[:, -bars.shape[1] :]
    values = bar_measure(measure, bars[:, :, WEIGHT], bars[:, :, LAST], bars[:, :, FIRST_CHANNEL], extremes)
    bars_before = np.cumsum(~np.isnan(values), axis=1) - 1
    return BarSeries(windows.lookback_ends_us.ravel(), values.ravel(), bars_before.ravel())
