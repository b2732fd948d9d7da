"""The closed bars and the events of named series, which every task is fitted on and replayed over."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain, pairwise
from typing import Self

import numpy as np

from ..schemas.records import Measure
from ..schemas.settings import Layout
from ..schemas.time import DAY_US, END_OF_DATA_US
from .bars import Bars
from .bars.grid import Grid, local_us
from .bars.tables import CLOSE, COUNT, HIGH, LOW, MEAN
from .bars.windows import EVERY_CLOSE, NO_LAGS, BarSeries, Lookbacks, WindowBatch, WindowStore, bar_measure
from .events import EventLog
from .known.log import KnownLog

MIN_SERIES_BARS = 16
"""A series with fewer bars is not mined: it has nothing to teach, and there may be very many such names."""

_BARS_PER_CHUNK = 1 << 16


@dataclass(frozen=True)
class History:
    """Closed C bars and events, whether they came from files or from the bars topic.

    >>> starts_us = np.array([0, 0, 10])
    >>> bars = Bars(np.array([0, 1, 0]), starts_us, starts_us + 10, np.ones((3, 6)))
    >>> history = History.of(["oil", "gas"], bars, events=[])
    >>> list(history.series), history.last_end_us()
    (['gas', 'oil'], 20)
    >>> len(history.until(10).bars), len(history.only("g*").bars)
    (2, 1)
    """

    series: dict[str, list[str]]
    """Each series' attributes by its name, in the order that `bars.series` indexes."""
    named: bool
    """Whether the source named its series."""
    events: Sequence[tuple[str, str, int]]
    """Each event's series, name and time."""
    bars: Bars
    """Sorted by their ends, then by series."""
    read_at_us: int | None = None
    """For a live history, the time at which it was read. A bar that ends after that has a wrong time."""
    known: KnownLog = field(default_factory=KnownLog)
    """The inputs that are known in advance. They stay whole in a part of the history, as each has its time of issue."""

    @classmethod
    def of(cls, names: Sequence[str], bars: Bars, events: Sequence[tuple[str, str, int]]) -> Self:
        """Renumbers and sorts the bars in place, as a file's are, so that the same bars give the same library."""
        ordered = sorted(names)
        bars.series[:] = _renumbering(names, ordered)[bars.series]
        bars.sort()
        return cls({name: [] for name in ordered}, bool(names), events, bars)

    def continued_by(self, later: Self) -> Self:
        """The two histories joined. Where both have a series, this one's bars count up to the other's first."""
        events = sorted({*self.events, *later.events})
        known = self.known.continued_by(later.known)
        if not self.series:
            return replace(later, events=events, known=known)
        names = sorted({*self.series, *later.series})
        later_from_us = np.full(len(names), END_OF_DATA_US)
        for chunk in later._renumbered_chunks(names):
            np.minimum.at(later_from_us, chunk.series, chunk.start_us)
        earlier = (chunk[chunk.end_us <= later_from_us[chunk.series]] for chunk in self._renumbered_chunks(names))
        bars = Bars.gather(chain([self.bars[:0]], earlier, later._renumbered_chunks(names)))
        bars.sort()
        series = {name: self.series.get(name, []) for name in names}
        return type(self)(series, self.named or later.named, events, bars, later.read_at_us, known)

    def only(self, glob: str) -> Self:
        """The history of the series that match, or all of it if the source did not name its series."""
        names = [name for name in self.series if fnmatchcase(name, glob)]
        return self.of_series(names) if self.named else self

    def of_series(self, names: list[str]) -> Self:
        """The history of these series. All events stay."""
        if len(names) == len(self.series):
            return self
        numbers = _renumbering(self.series, names)[self.bars.series]
        bars = replace(self.bars, series=numbers)
        is_kept = numbers >= 0
        series = {name: self.series[name] for name in names}
        return replace(self, series=series, bars=bars if is_kept.all() else bars[is_kept])

    def until(self, time_us: int) -> Self:
        """The history as it was known at that time, without the series that had not begun."""
        events = [event for event in self.events if event[2] < time_us]
        bars = self._bars_until(time_us)
        names = list(self.series)
        begun = [names[number] for number in np.flatnonzero(np.bincount(bars.series))]
        return replace(self, events=events, bars=bars).of_series(begun)

    def last_end_us(self, limit_us: int = END_OF_DATA_US) -> int | None:
        """The end of the latest bar that had ended by the limit, if any. Marks do not count as bars."""
        bars = self._bars_until(limit_us)
        is_bar = (bars.end_us > bars.start_us)[::-1]
        return int(bars.end_us[-1 - is_bar.argmax()]) if is_bar.any() else None

    def rows_by_series(self) -> list[np.ndarray]:
        """The rows of `bars` that belong to each series."""
        return group_rows(self.bars.series, len(self.series))

    def event_log(self) -> EventLog:
        """A new log that holds the events."""
        event_log = EventLog()
        for event in self.events:
            event_log.add(*event)
        return event_log

    def closes(
        self,
        layout: Layout,
        lags_us: np.ndarray = NO_LAGS,
        lookback: int = 0,
        windows: bool = True,
        wanted: np.ndarray = EVERY_CLOSE,
    ) -> Iterator[WindowBatch]:
        """The B closes in the order that the engine meets them, in batches. The options are `WindowStore.push`'s."""
        store = WindowStore(layout)
        for number in range(len(self.series)):
            store.state.reset(number)
        return store.push(self.bars, lags_us, lookback, windows, wanted)

    def _bars_until(self, time_us: int) -> Bars:
        return self.bars[: np.searchsorted(self.bars.end_us, time_us, side="right")]

    def _renumbered_chunks(self, names: Sequence[str]) -> Iterator[Bars]:
        """The bars with their series numbered as in `names`, a chunk at a time so that they are not held twice."""
        numbers = _renumbering(self.series, names)
        for first in range(0, len(self.bars), _BARS_PER_CHUNK):
            chunk = self.bars[first : first + _BARS_PER_CHUNK]
            yield replace(chunk, series=numbers[chunk.series])


def lookbacks_of(history: History, layout: Layout, bars: int) -> Iterator[tuple[np.ndarray, Lookbacks]]:
    """The B closes in order, in batches: the number of each close's series, and its last `bars` B bars."""
    for batch in history.closes(layout, lookback=bars, windows=False):
        yield batch.series, batch.lookbacks


@dataclass(frozen=True)
class _InterleavedSeries(BarSeries):
    series: np.ndarray


def series_of(history: History, layout: Layout, measure: Measure) -> dict[str, BarSeries]:
    """One measure of every B bar of each series, by the series' name."""

    def measure_batch(batch: WindowBatch) -> _InterleavedSeries:
        bar = batch.bar
        values = bar_measure(measure, bar[:, COUNT], bar[:, CLOSE], bar[:, MEAN], bar[:, HIGH : LOW + 1])
        return _InterleavedSeries(batch.time_us, values, batch.age - 1, batch.series)

    no_rows = np.empty(0, np.int64)
    empty = _InterleavedSeries(no_rows, np.empty(0), no_rows, no_rows)
    table = _InterleavedSeries.gather(chain([empty], map(measure_batch, history.closes(layout, windows=False))))
    table.reorder(np.argsort(table.series, kind="stable"))
    end_to_end = BarSeries(table.ends_us, table.values, table.bars_before)
    borders = np.searchsorted(table.series, range(len(history.series) + 1))
    return {name: end_to_end[first:stop] for name, (first, stop) in zip(history.series, pairwise(borders), strict=True)}


def group_rows(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below `count`, the rows at which it occurs, in order.

    >>> [rows.tolist() for rows in group_rows(np.array([2, 0, 2]), 3)]
    [[1], [], [0, 2]]
    """
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))


def _renumbering(old_names: Iterable[str], new_names: Sequence[str]) -> np.ndarray:
    """Each old name's index among the new names, or -1."""
    numbers = {name: number for number, name in enumerate(new_names)}
    return np.array([numbers.get(name, -1) for name in old_names], np.int64)


_WILD = 20
"""How far a value must lie outside the middle 98%, in widths of that, to be taken for a fault."""
_FEWEST_RETURNS = 3


def latest(line: BarSeries, bars: int) -> BarSeries:
    line = line[max(len(line) - bars, 0) :]
    return BarSeries(line.ends_us, line.values, np.minimum(line.bars_before, np.arange(len(line))))


def replace_outliers(line: BarSeries, grid: Grid) -> BarSeries:
    """With a wild value, such as a sensor's 9999, replaced by the one before. It would set every scale.

    Short spikes that come back at one time of day, as a nightly job's do, are no faults.
    """
    low = np.quantile(line.values, 0.01, method="higher")
    high = np.quantile(line.values, 0.99, method="lower")
    sound = (low == high) | (np.abs(line.values - (low + high) / 2) <= _WILD * (high - low))
    if sound.all():
        return line
    times_us = local_us(grid, line.ends_us)
    days = len(np.unique(times_us // DAY_US))
    of_day = times_us[~sound] % DAY_US
    slots, which, counts = np.unique(of_day, return_inverse=True, return_counts=True)
    if grid.step_us < DAY_US and len(slots) * grid.step_us <= DAY_US / 2:
        sound[~sound] = counts[which] >= max(_FEWEST_RETURNS, days / 10)
    sources = np.maximum.accumulate(np.where(sound, np.arange(len(line)), sound.argmax()))
    return BarSeries(line.ends_us, line.values[sources], line.bars_before)
