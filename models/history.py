"""History as the miner takes it: closed C bars and events, whether they came from files or from a topic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from ..schemas.settings import Columns, Extras, Layout
from ..schemas.settings.tasks import Measure
from ..schemas.time import DAY_US, END_OF_DATA_US
from .bars import Bars
from .bars.grid import Grid, local_us
from .bars.tables import CLOSE, COUNT, MEAN
from .bars.windows import BarSeries, Lookbacks, bar_measure
from .engine import Engine
from .events import EventLog
from .task import KeyedState, Task, TaskOutput

_BARS_A_PART = 1 << 16


@dataclass(frozen=True)
class History:
    series: dict[str, list[str]]
    """Names, in the order that `bars.series` indexes, each with its attributes."""
    named: bool
    """Whether the source named its series."""
    events: Sequence[tuple[str, str, int]]
    """Series, name and time."""
    bars: Bars
    """By their ends, then by series."""
    read_at_us: int | None = None
    """For a live history, the time at which it was read. A bar that ends after that has a wrong time."""

    @classmethod
    def read(cls, sources: Sequence[Any], layout: Layout, columns: Columns, extras: Extras) -> Self:
        from .. import readers as files  # polars starts threads, and only the first rank needs it

        events = files.read_events(extras.events, layout.timezone, columns) if extras.events else []
        if not sources:
            return replace(cls.of([], Bars.none(len(layout.channels)), events), named=False)
        names, bars, named = files.read_bars(sources, columns, layout)
        attributes = files.read_attributes(sources, columns, extras.attributes)
        return cls({name: attributes.get(name, []) for name in names}, named, events, bars)

    @classmethod
    def of(cls, names: Sequence[str], bars: Bars, events: Sequence[tuple[str, str, int]]) -> Self:
        """Takes the bars over, and puts them as files are read, so that the same bars give the same library."""
        ordered = sorted(names)
        bars.series[:] = _renumbering(names, ordered)[bars.series]
        bars.sort()
        return cls({name: [] for name in ordered}, bool(names), events, bars)

    def continued_by(self, later: Self) -> Self:
        """Where both have a series, this one's bars count up to the other's first. Neither is changed."""
        events = sorted({*self.events, *later.events})
        if not self.series:
            return replace(later, events=events)
        names = sorted({*self.series, *later.series})
        first_us = np.full(len(names), END_OF_DATA_US)
        for part in later._parts(names):
            np.minimum.at(first_us, part.series, part.start_us)
        own = (part[part.end_us <= first_us[part.series]] for part in self._parts(names))
        bars = Bars.gather(chain([self.bars[:0]], own, later._parts(names)))
        bars.sort()
        series = {name: self.series.get(name, []) for name in names}
        return type(self)(series, self.named or later.named, events, bars, later.read_at_us)

    def _parts(self, names: Sequence[str]) -> Iterator[Bars]:
        """The bars, a few at a time, with their series numbered as in `names`."""
        rows = _renumbering(self.series, names)
        for first in range(0, len(self.bars), _BARS_A_PART):
            part = self.bars[first : first + _BARS_A_PART]
            yield replace(part, series=rows[part.series])

    def only(self, glob: str) -> Self:
        """The series that match. All of it, if the source did not name its series."""
        names = [name for name in self.series if fnmatchcase(name, glob)]
        return self.of_series(names) if self.named else self

    def of_series(self, names: list[str]) -> Self:
        if len(names) == len(self.series):
            return self
        rows = _renumbering(self.series, names)[self.bars.series]
        bars = replace(self.bars, series=rows)
        series = {name: self.series[name] for name in names}
        return replace(self, series=series, bars=bars if (rows >= 0).all() else bars[rows >= 0])

    def rows_by_series(self) -> list[np.ndarray]:
        return group_rows(self.bars.series, len(self.series))

    def until(self, time_us: int) -> Self:
        """What was known then."""
        events = [event for event in self.events if event[2] < time_us]
        bars = self.bars[: np.searchsorted(self.bars.end_us, time_us, side="right")]
        names = list(self.series)
        begun = [names[row] for row in np.flatnonzero(np.bincount(bars.series))]
        return replace(self, events=events, bars=bars).of_series(begun)

    def last_end_us(self, limit_us: int = END_OF_DATA_US) -> int | None:
        """Of the latest bar that had ended by then. Marks are not bars."""
        bars = self.bars[: np.searchsorted(self.bars.end_us, limit_us, side="right")]
        real = (bars.end_us > bars.start_us)[::-1]
        return int(bars.end_us[-1 - real.argmax()]) if real.any() else None

    def event_log(self) -> EventLog:
        log = EventLog()
        for event in self.events:
            log.add(*event)
        return log

    def engine(self, layout: Layout, app: str = "tercet") -> Engine:
        """One that knows these series and events, and has seen no bar yet."""
        engine = Engine(layout, app=app)
        for name in self.series:
            engine.add_series(name)
        engine.tasks.events = self.event_log()
        return engine


def as_sources(source: Any) -> list[Any]:
    """A Python function's source, which may be one or several."""
    return list(source) if isinstance(source, list | tuple) else [source]


def group_rows(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below the count, where it stands, in order."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))


def _renumbering(old: Iterable[str], new: Sequence[str]) -> np.ndarray:
    rows = {name: row for row, name in enumerate(new)}
    return np.array([rows.get(name, -1) for name in old], np.int64)


# MERGED miner/trails.py: A history as the companion methods see it live: through the engine's windows.


def lookbacks_of(history: History, layout: Layout, bars: int) -> Iterator[tuple[np.ndarray, Lookbacks]]:
    """Each B close in order, some thousands at a time: its series' row in the history, and its last `bars` bars."""
    for occasions in history.engine(layout).windows.push(history.bars, trail=bars, windows=False):
        yield occasions.series, occasions.lookbacks


def run_task(
    history: History, layout: Layout, companion: Task, memory: KeyedState | None = None
) -> Iterator[TaskOutput]:
    names = list(history.series)
    memory = memory or KeyedState()
    for rows, trails in lookbacks_of(history, layout, companion.trail):
        yield companion.step(trails, [names[row] for row in rows.tolist()], memory)


# MERGED miner/lines.py: Each series of a history as a line of B bars.

_WILD = 20
"""How far a value must lie outside the middle 98%, in widths of that, to be taken for a fault."""
_FEWEST_RETURNS = 3


@dataclass(frozen=True)
class _Mixed(BarSeries):
    series: np.ndarray


def series_of(history: History, layout: Layout, measure: Measure) -> dict[str, BarSeries]:
    no_rows = np.empty(0, np.int64)
    parts = (
        _Mixed(each.time_us, bar_measure(measure, *each.bar[:, [COUNT, CLOSE, MEAN]].T), each.age - 1, each.series)
        for each in history.engine(layout).windows.push(history.bars, windows=False)
    )
    whole = _Mixed.gather(chain([_Mixed(no_rows, np.empty(0), no_rows, no_rows)], parts))
    whole.reorder(np.argsort(whole.series, kind="stable"))
    line = BarSeries(whole.ends_us, whole.values, whole.reach)
    borders = np.searchsorted(whole.series, range(len(history.series) + 1))
    return {name: line[first:stop] for name, (first, stop) in zip(history.series, pairwise(borders), strict=True)}


def latest(line: BarSeries, bars: int) -> BarSeries:
    line = line[max(len(line) - bars, 0) :]
    return BarSeries(line.ends_us, line.values, np.minimum(line.reach, np.arange(len(line))))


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
    return BarSeries(line.ends_us, line.values[sources], line.reach)
