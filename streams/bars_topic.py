"""The topic `<app>.bars`: encodes bars and events as its records, and reads those back into arrays."""

from collections.abc import Collection, Iterable, Iterator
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
from ..models.known.log import ALWAYS
from ..schemas.errors import TercetError
from ..schemas.records import BARS_VERSION
from ..schemas.settings import Kafka, Layout
from ..schemas.time import iso, to_us
from .kafka.consume import ProgressCallback, TopicReader
from .known_messages import KnownArchive

_RECORDS_PER_CHUNK = 1 << 16
_AwareTime = Annotated[datetime, msgspec.Meta(tz=True)]

_encode = msgspec.json.Encoder().encode  # it writes NaN as null
_cached_to_us = lru_cache(1 << 14)(to_us)  # many series share a time
_target_values = attrgetter("count", "mean", "open", "high", "low", "close")


class _OutgoingBar(msgspec.Struct, gc=False, omit_defaults=True):
    """`schemas.records.Bar` as a struct that is quick to encode, with its numbers in the order of `Bars.values`."""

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


class _IncomingRecord(msgspec.Struct, gc=False):
    """A record that is read back: a bar if it has `end`, an event if it has `event`, or `known` values."""

    version: Annotated[int, msgspec.Meta(le=BARS_VERSION)]
    series: str
    time: _AwareTime
    event: str | None = None
    end: _AwareTime | None = None
    count: int = 0
    mean: float | None = None
    open: float | None = None
    high: float | None = None
    low: float | None = None
    close: float | None = None
    channels: dict[str, float | None] | None = None
    last_tick: _AwareTime | None = None
    known: dict[str, float | None] | None = None
    issued: _AwareTime | None = None
    received: _AwareTime | None = None


# Writing


def encode_bars(
    bars: Bars,
    names: list[str],
    layout: Layout,
    by_heartbeat: np.ndarray | None = None,
    last_ticks_us: np.ndarray | None = None,
) -> list[bytes]:
    """Returns a JSON record for each bar. `bars.series` indexes `names`.

    `by_heartbeat` marks the bars that a heartbeat closed. `last_ticks_us` is for a backfill: the time of the last tick
    for the newest bar of each series, and NEVER for the others.
    """
    records = _to_structs(bars, names, layout)
    if by_heartbeat is not None:
        for row in np.flatnonzero(by_heartbeat).tolist():
            records[row].closed_by_heartbeat = True
    if last_ticks_us is not None:
        for row in np.flatnonzero(last_ticks_us != NEVER).tolist():
            records[row].last_tick = iso(int(last_ticks_us[row]))
    return list(map(_encode, records))


def encode_retractions(bars: Bars, series: str, layout: Layout) -> list[bytes]:
    """Returns records that replace these bars of one series with empty ones."""
    empty = Bars.marks(np.zeros(len(bars), np.int64), bars.start_us, bars)
    records = _to_structs(replace(empty, end_us=bars.end_us), [series], layout)
    return [_encode(msgspec.structs.replace(record, retracted=True)) for record in records]


def encode_event(series: str, name: str, time_us: int) -> bytes:
    """Returns the record of an event.

    >>> encode_event("*", "holiday", 0)
    b'{"version":1,"series":"*","time":"1970-01-01T00:00:00Z","event":"holiday"}'
    """
    return _encode({"version": BARS_VERSION, "series": series, "time": iso(time_us), "event": name})


def iso_times(times_us: np.ndarray) -> list[str]:
    """Formats a whole array of times as `iso` formats one.

    >>> iso_times(np.array([0, 1_500_000]))
    ['1970-01-01T00:00:00Z', '1970-01-01T00:00:01.500000Z']
    """
    distinct_us, indexes = np.unique(times_us, return_inverse=True)  # many series share a time
    texts = np.datetime_as_string(distinct_us.astype("datetime64[us]"), timezone="UTC").tolist()
    texts = [text.replace(".000000", "") for text in texts]
    return list(map(texts.__getitem__, indexes.tolist()))


def _to_structs(bars: Bars, names: list[str], layout: Layout) -> list[_OutgoingBar]:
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
    return list(map(_OutgoingBar, repeat(BARS_VERSION), *columns))


# Reading


def bars_to_fill(windows: Layout, collected: Layout) -> int:
    """Returns how many collected bars are enough to fill these windows, with room for long days and months."""
    longest_us = max(windows.b_bars * windows.layers.step.us, windows.c_bars * windows.layers.finest.us)
    return (longest_us * 9 // 8 + 2 * windows.layers.step.us) // collected.layers.finest.us


class BarArchive:
    """Collects the bars topic's records into arrays. They may come in any order, as a backfill writes old bars last.

    With `latest`, it bounds its memory: it is sure to keep only so many of each series' bars that have the target.
    """

    def __init__(self, layout: Layout, latest: int | None = None) -> None:
        self._covariates = [channel.name for channel in layout.channels]
        self._latest = latest
        self._series_indexes: dict[str, int] = {}
        self._chunks = [Bars.none(len(self._covariates))]
        self.events: set[tuple[str, str, int]] = set()
        """Each event's series, name and time."""
        self.known = KnownArchive()
        self.last_ticks_us: dict[str, int] = {}
        """By series, the time of the last tick that was backfilled."""

    @property
    def names(self) -> list[str]:
        """The names that the `series` column of `bars()` indexes."""
        return list(self._series_indexes)

    def add(self, values: Iterable[bytes]) -> None:
        """Adds records. Raises TercetError if one is not of a kind and a version that we know."""
        records = _decode(values)
        while chunk := list(islice(records, _RECORDS_PER_CHUNK)):
            self.events.update((record.series, record.event, to_us(record.time)) for record in chunk if record.event)
            self.last_ticks_us.update((record.series, to_us(record.last_tick)) for record in chunk if record.last_tick)
            for record in chunk:
                if record.known:
                    since = record.issued or record.received
                    since_us = to_us(since) if since else ALWAYS
                    self.known.add(record.series, to_us(record.time), record.known, since_us, bool(record.issued))
            self._chunks.append(self._to_arrays([record for record in chunk if record.end]))
            if self._latest and sum(map(len, self._chunks)) > 2 * len(self._chunks[0]) + _RECORDS_PER_CHUNK:
                self._compact()

    def bars(self) -> Bars:
        """Returns the bars by series and time. A later record replaces or retracts an earlier one with its start."""
        self._compact()
        return self._chunks[0]

    def bars_by_series(self) -> dict[str, Bars]:
        """Returns `bars()`, split by the series' names."""
        bars = self.bars()
        bounds = np.searchsorted(bars.series, np.arange(len(self._series_indexes) + 1)).tolist()
        return {name: bars[bounds[index] : bounds[index + 1]] for name, index in self._series_indexes.items()}

    def share(self, names: Iterable[str], bars: Bars) -> None:
        """Saves memory by dropping its own bars for the caller's copy, in any order. It never changes that copy."""
        self._series_indexes = {name: index for index, name in enumerate(names)}
        self._chunks = [bars]

    def _compact(self) -> None:
        # Each step replaces the last one's result at once, so that there are never three copies in memory.
        self._chunks = [Bars.join(self._chunks)]
        self._chunks = [self._chunks[0][_current_rows(self._chunks[0])]]
        if self._latest and len(self._chunks[0]):
            self._chunks = [_keep_latest(self._chunks[0], self._latest)]

    def _to_arrays(self, records: list[_IncomingRecord]) -> Bars:
        indexes = self._series_indexes
        count = len(records)
        series = np.fromiter((indexes.setdefault(bar.series, len(indexes)) for bar in records), np.int64, count)
        start_us = np.fromiter(map(_cached_to_us, map(attrgetter("time"), records)), np.int64, count)
        end_us = np.fromiter(map(_cached_to_us, map(attrgetter("end"), records)), np.int64, count)
        values = np.empty((count, FIRST_COVARIATE + len(self._covariates)))
        target_values = np.fromiter(chain.from_iterable(map(_target_values, records)), float)  # None becomes NaN
        values[:, :FIRST_COVARIATE] = target_values.reshape(count, FIRST_COVARIATE)
        for column, name in enumerate(self._covariates, FIRST_COVARIATE):
            values[:, column] = [bar.channels.get(name) if bar.channels else None for bar in records]
        return Bars(series, start_us, end_us, values)


class BarsTopicReader:
    """Reads an app's bars topic, or just the series that `only` names, into a `BarArchive`. Every call blocks."""

    def __init__(self, kafka: Kafka, layout: Layout, only: Collection[str] | None = None) -> None:
        self.kafka = kafka
        self.layout = layout
        self._keys = None if only is None else {name.encode() for name in only}
        self._archive = BarArchive(layout)
        self._reader = TopicReader(kafka, "bars", on_reset=self._reset)

    def read(self, advance: ProgressCallback | None = None) -> BarArchive:
        """Returns all that the topic holds. It fetches only what is new since the last call."""
        for _, messages in self._reader.read(advance=advance):
            self._archive.add(value for key, value in messages.items() if self._keys is None or key in self._keys)
        return self._archive

    def _reset(self) -> None:
        self._archive = BarArchive(self.layout)


def _decode(values: Iterable[bytes]) -> Iterator[_IncomingRecord]:
    try:
        yield from map(msgspec.json.Decoder(_IncomingRecord).decode, filter(None, values))
    except msgspec.DecodeError as error:
        raise TercetError(f"the bars topic holds a record that this Tercet did not write: {error}") from None


def _current_rows(bars: Bars) -> np.ndarray:
    """Returns the row of the last record of each bar, by series and time, unless that record is a retraction."""
    order = np.lexsort((bars.start_us, bars.series))
    is_last = (np.diff(bars.series[order], append=-1) != 0) | (np.diff(bars.start_us[order], append=0) != 0)
    order = order[is_last]
    is_retracted = bars.values[:, COUNT] == 0
    is_retracted[is_retracted] = np.isnan(bars.values[is_retracted, MEAN:]).all(axis=1)
    return order[~is_retracted[order]]


def _keep_latest(bars: Bars, count: int) -> Bars:
    """Keeps, of sorted bars, those since each series' `count` latest that have the target."""
    last_of_series = np.searchsorted(bars.series, bars.series, side="right") - 1
    with_target = np.cumsum(bars.values[:, COUNT] > 0)
    is_kept = np.less(with_target[last_of_series] - with_target, count)
    is_older = ~is_kept
    # A slow covariate is carried forward, so its last value before those bars is kept too.
    for covariate in bars.values[:, FIRST_COVARIATE:].T:
        rows = np.flatnonzero(is_older & ~np.isnan(covariate))
        is_last = np.diff(bars.series[rows], append=-1) != 0
        is_kept[rows[is_last]] = True
    return bars[is_kept]
