"""The bars topic's records, from arrays and back to them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Annotated

import msgspec
import numpy as np

from ..models.bars import NEVER, Bars
from ..models.bars.tables import COUNT, FIRST_COVARIATE, MEAN
from ..schemas.errors import TercetError
from ..schemas.records import BARS_VERSION
from ..schemas.settings import Layout
from ..schemas.time import iso, to_us

_RECORDS_A_STEP = 1 << 16
_Time = Annotated[datetime, msgspec.Meta(tz=True)]

_encode = msgspec.json.Encoder().encode  # it writes NaN as null
_to_us = lru_cache(1 << 14)(to_us)
_target = attrgetter("count", "mean", "open", "high", "low", "close")


class _Written(msgspec.Struct, gc=False, omit_defaults=True):
    """`schemas.bars.Bar`, with its numbers in the order of `Bars.values`."""

    version: int
    series: str
    time: str
    end: str
    step: str
    count: int
    mean: float
    open: float
    high: float
    low: float
    close: float
    channels: dict[str, float] | None = None
    closed_by_heartbeat: bool = False
    last_tick: str | None = None
    retracted: bool = False


class _Read(msgspec.Struct, gc=False):
    """A bar or an event."""

    version: Annotated[int, msgspec.Meta(le=BARS_VERSION)]
    series: str
    time: _Time
    event: str | None = None
    end: _Time | None = None
    count: int = 0
    mean: float | None = None
    open: float | None = None
    high: float | None = None
    low: float | None = None
    close: float | None = None
    channels: dict[str, float | None] | None = None
    last_tick: _Time | None = None


def encode_bars(
    bars: Bars,
    names: list[str],
    layout: Layout,
    by_heartbeat: np.ndarray | None = None,
    last_ticks_us: np.ndarray | None = None,
) -> list[bytes]:
    """`last_ticks_us` is NEVER for all but the newest backfilled bar of each series."""
    records = _records(bars, names, layout)
    for row in () if by_heartbeat is None else np.flatnonzero(by_heartbeat).tolist():
        records[row].closed_by_heartbeat = True
    if last_ticks_us is not None:
        for row in np.flatnonzero(last_ticks_us != NEVER).tolist():
            records[row].last_tick = iso(int(last_ticks_us[row]))
    return list(map(_encode, records))


def encode_retractions(bars: Bars, series: str, layout: Layout) -> list[bytes]:
    """Records that replace these bars of one series with empty ones."""
    empty = Bars.marks(np.zeros(len(bars), np.int64), bars.start_us, bars)
    records = _records(replace(empty, end_us=bars.end_us), [series], layout)
    return [_encode(msgspec.structs.replace(record, retracted=True)) for record in records]


def _records(bars: Bars, names: list[str], layout: Layout) -> list[_Written]:
    covariates = [channel.name for channel in layout.channels]
    columns = [
        map(names.__getitem__, bars.series.tolist()),
        iso_times(bars.start_us),
        iso_times(bars.end_us),
        repeat(str(layout.layers.finest)),
        bars.values[:, COUNT].astype(np.int64).tolist(),
        *bars.values[:, MEAN:FIRST_COVARIATE].T.tolist(),
    ]
    if covariates:
        columns.append([dict(zip(covariates, row, strict=True)) for row in bars.values[:, FIRST_COVARIATE:].tolist()])
    return list(map(_Written, repeat(BARS_VERSION), *columns))


def encode_event(series: str, name: str, time_us: int) -> bytes:
    return _encode({"version": BARS_VERSION, "series": series, "time": iso(time_us), "event": name})


def iso_times(times_us: np.ndarray) -> list[str]:
    """As `iso` spells each."""
    distinct, numbers = np.unique(times_us, return_inverse=True)  # many series share a time
    spelled = np.datetime_as_string(distinct.astype("datetime64[us]"), timezone="UTC").tolist()
    return list(map([text.replace(".000000", "") for text in spelled].__getitem__, numbers.tolist()))


def bars_to_fill(windows: Layout, collected: Layout) -> int:
    """Enough collected bars to fill the rings of these windows, with room for long days and months."""
    longest_us = max(windows.b_bars * windows.layers.step.us, windows.c_bars * windows.layers.finest.us)
    return (longest_us * 9 // 8 + 2 * windows.layers.step.us) // collected.layers.finest.us


class BarArchive:
    """Gathers records in any order, since a backfill writes old bars after new ones."""

    def __init__(self, layout: Layout, latest: int | None = None) -> None:
        """With `latest`, only so many of each series' bars with ticks of the target are sure to be kept."""
        self._covariates = [channel.name for channel in layout.channels]
        self._latest = latest
        self._rows: dict[str, int] = {}
        self._parts = [Bars.none(len(self._covariates))]
        self.events: set[tuple[str, str, int]] = set()
        self.last_ticks_us: dict[str, int] = {}
        """By series, the time of the last tick that was backfilled."""

    @property
    def names(self) -> list[str]:
        return list(self._rows)

    def add(self, values: Iterable[bytes]) -> None:
        records = _decoded(values)
        while some := list(islice(records, _RECORDS_A_STEP)):
            self.events.update((each.series, each.event, to_us(each.time)) for each in some if each.event)
            self.last_ticks_us.update((each.series, to_us(each.last_tick)) for each in some if each.last_tick)
            self._add_bars([each for each in some if each.end])
            if self._latest and sum(map(len, self._parts)) > 2 * len(self._parts[0]) + _RECORDS_A_STEP:
                self.bars()

    def bars(self) -> Bars:
        """By series and time. Of two bars with one start, the one that was written later counts, unless empty."""
        self._parts = [Bars.join(self._parts)]  # each copy replaces the last, so that there are never three
        self._parts = [self._parts[0][_in_order_and_once(self._parts[0])]]
        if self._latest and len(self._parts[0]):
            self._parts = [self._trimmed(self._parts[0], self._latest)]
        return self._parts[0]

    def bars_by_series(self) -> dict[str, Bars]:
        bars = self.bars()
        borders = np.searchsorted(bars.series, np.arange(len(self._rows) + 1)).tolist()
        return {name: bars[borders[row] : borders[row + 1]] for name, row in self._rows.items()}

    def share(self, names: Iterable[str], bars: Bars) -> None:
        """Drops its own copy for this one, of the same bars in any order, which it will never change."""
        self._rows = {name: row for row, name in enumerate(names)}
        self._parts = [bars]

    @staticmethod
    def _trimmed(bars: Bars, latest: int) -> Bars:
        last = np.searchsorted(bars.series, bars.series, side="right") - 1
        ticked = np.cumsum(bars.values[:, COUNT] > 0)
        kept = np.less(ticked[last] - ticked, latest)
        older = ~kept
        for covariate in bars.values[:, FIRST_COVARIATE:].T:  # a slow one still holds its value from before those
            known = np.flatnonzero(older & ~np.isnan(covariate))
            kept[known[np.diff(bars.series[known], append=-1) != 0]] = True
        return bars[kept]

    def _add_bars(self, bars: list[_Read]) -> None:
        rows = self._rows
        count = len(bars)
        series = np.fromiter((rows.setdefault(bar.series, len(rows)) for bar in bars), np.int64, count)
        starts, ends = (np.fromiter(map(_to_us, map(attrgetter(at), bars)), np.int64, count) for at in ("time", "end"))
        values = np.empty((count, FIRST_COVARIATE + len(self._covariates)))
        numbers = np.fromiter(chain.from_iterable(map(_target, bars)), float)  # None becomes NaN
        values[:, :FIRST_COVARIATE] = numbers.reshape(count, FIRST_COVARIATE)
        for column, name in enumerate(self._covariates, FIRST_COVARIATE):
            values[:, column] = [bar.channels.get(name) if bar.channels else None for bar in bars]
        self._parts.append(Bars(series, starts, ends, values))


def _in_order_and_once(bars: Bars) -> np.ndarray:
    order = np.lexsort((bars.start_us, bars.series))
    order = order[(np.diff(bars.series[order], append=-1) != 0) | (np.diff(bars.start_us[order], append=0) != 0)]
    is_retracted = bars.values[:, COUNT] == 0
    is_retracted[is_retracted] = np.isnan(bars.values[is_retracted, MEAN:]).all(axis=1)
    return order[~is_retracted[order]]


def _decoded(values: Iterable[bytes]) -> Iterator[_Read]:
    try:
        yield from map(msgspec.json.Decoder(_Read).decode, filter(None, values))
    except msgspec.DecodeError as error:
        raise TercetError(f"the bars topic holds a record that this Tercet did not write: {error}") from None
