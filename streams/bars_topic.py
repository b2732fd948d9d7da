"""The topic `<app>.bars`: encodes bars and events as its records, and reads those back into arrays.

A record replaces any earlier one of the same series and time. A tombstone deletes all of its series' earlier records.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import compress, islice, repeat
from operator import attrgetter
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np

from ..models.bars import FOREVER, NEVER, Bars
from ..models.bars.tables import COUNT, FIRST_COVARIATE, MEAN
from ..models.events import EVERY_SERIES
from ..models.known.log import ALWAYS
from ..models.times import iso_times
from ..schemas.errors import TercetError
from ..schemas.records import BARS_VERSION
from ..schemas.settings import Kafka, Layout
from ..schemas.time import iso, to_us
from .decode import with_keys
from .decode.bar_scanner import BACKFILLED, CORRECTED, UNREAD, scan_bars
from .kafka.admin import connect
from .kafka.batches import Messages
from .kafka.consume import ProgressCallback, TopicReader, read_ranges
from .kafka.produce import home_partition
from .known_messages import KnownArchive

_RECORDS_PER_CHUNK = 1 << 16
_EVENT_FIELD = b',"event":"'
_AwareTime = Annotated[datetime, msgspec.Meta(tz=True)]

_encode = msgspec.json.Encoder().encode  # it writes NaN as null
cached_to_us = lru_cache(1 << 14)(to_us)  # many series share a time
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


class _IncomingRecord(msgspec.Struct, gc=False, kw_only=True):
    """A record that is read back: a bar, which has `end`, an `event`, or `known` values."""

    version: Annotated[int, msgspec.Meta(le=BARS_VERSION)]
    time: _AwareTime
    end: _AwareTime | None = None
    count: int = 0
    channels: dict[str, float | None] | None = None
    backfilled: bool = False
    corrected: bool = False
    series: str
    event: str | None = None
    mean: float | None = None
    open: float | None = None
    high: float | None = None
    low: float | None = None
    close: float | None = None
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


def mark_backfilled(record: bytes, is_correction: bool = False) -> bytes:
    """Adds the fields by which workers tell a backfill's records from their own.

    >>> mark_backfilled(b'{"version":1}')
    b'{"version":1,"backfilled":true}'
    """
    return record[:-1] + (b',"backfilled":true,"corrected":true}' if is_correction else b',"backfilled":true}')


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


class BarLimit(NamedTuple):
    """How many of each series' latest bars to keep, of those that have the target."""

    each: int
    total: int = 0
    """The series that have `each` bars share this many equally, if that gives them more."""

    def per_series(self, counts: Sequence[int] | np.ndarray) -> int:
        """Returns the limit for series that have so many bars.

        >>> BarLimit(each=10, total=100).per_series([500, 500, 3])
        50
        """
        return max(self.each, self.total // max(1, int(np.count_nonzero(np.asarray(counts) >= self.each))))


class BarArchive:
    """Collects the bars topic's records into arrays. They may come in any order, as a backfill writes old bars last.

    With a `limit`, it bounds its memory: it is sure to keep only so many of each series' bars that end by `until_us`.
    """

    def __init__(self, layout: Layout, limit: BarLimit | None = None, until_us: int = FOREVER) -> None:
        self._layout = layout
        self._covariates = [channel.name for channel in layout.channels]
        self._limit = limit
        self._until_us = until_us
        self._series_indexes: dict[str, int] = {}
        self._chunks = [Bars.none(len(self._covariates))]
        self._is_compact = True
        self.events: set[tuple[str, str, int]] = set()
        """Each event's series, name and time."""
        self.known = KnownArchive()
        self.last_ticks_us: dict[str, int] = {}
        """By series, the time of the last tick that was backfilled."""
        self.cuts_us: dict[str, int] = {}
        """By series, the time up to which its bars are left out, as not all of their records are being read."""
        self.is_truncated = False
        """Whether the limit or a cut has left bars out."""

    @property
    def names(self) -> list[str]:
        """The names that the `series` column of `bars()` indexes."""
        return list(self._series_indexes)

    def add(self, values: Iterable[bytes]) -> None:
        """Adds records. Raises TercetError if one is not of a kind and a version that we know."""
        values = iter(values)
        while chunk := list(islice(values, _RECORDS_PER_CHUNK)):
            self._add_records(Messages.of_values(chunk))

    def add_items(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        """Like `add`, for keys and values, among which there may be tombstones."""
        items = list(items)
        if tombstones := {key: place for place, (key, value) in enumerate(items) if not value}:
            self._delete({key.decode(errors="replace") for key in tombstones})
            items = [item for place, item in enumerate(items) if place > tombstones.get(item[0], -1)]
        self.add(value for _, value in items)

    def add_messages(self, messages: Messages) -> None:
        """Like `add_items`, but it looks at the keys only if there is a tombstone."""
        if not messages.has_value.all():
            self.add_items(messages.items())
        elif len(messages.spans):
            self._add_records(messages)

    def add_bars(self, names: Iterable[str], bars: Bars) -> None:
        """Adds the bars of records that are already decoded. Their series index `names`."""
        indexes = self._series_indexes
        numbers = np.array([indexes.setdefault(name, len(indexes)) for name in names], np.int64)
        bars = replace(bars, series=numbers[bars.series])
        is_kept = bars.end_us <= self._until_us
        if self.cuts_us and len(bars):
            cuts_us = np.fromiter(map(self.cuts_us.get, indexes, repeat(NEVER)), np.int64)
            is_kept &= bars.start_us > cuts_us[bars.series]
        self._chunks.append(bars if is_kept.all() else bars[is_kept])
        self._is_compact = False
        if self._limit and sum(map(len, self._chunks)) > 2 * len(self._chunks[0]) + _RECORDS_PER_CHUNK:
            self._compact()

    def cut(self, name: str, time_us: int, covariates: list[float]) -> None:
        """Leaves out a series' bars that start by this time. A mark stands for them, with their last covariates."""
        self.cuts_us[name] = time_us
        self.is_truncated = True
        number = self._series_indexes.setdefault(name, len(self._series_indexes))
        if len(covariates) == len(self._covariates) and not np.isnan(covariates).all():
            mark = Bars.marks(np.array([number]), np.array([time_us]), self._chunks[0])
            mark.values[0, FIRST_COVARIATE:] = covariates
            self._chunks.append(mark)
            self._is_compact = False

    def of_series(self, names: Iterable[str]) -> Self:
        """Returns a new archive with a copy of these series' bars."""
        bars = self.bars()
        numbers = {name: self._series_indexes[name] for name in names if name in self._series_indexes}
        firsts = np.searchsorted(bars.series, list(numbers.values()))
        stops = np.searchsorted(bars.series, list(numbers.values()), side="right")
        own = Bars.join([bars[:0], *(bars[first:stop] for first, stop in zip(firsts, stops, strict=True))])
        part = type(self)(self._layout)
        part.share(numbers, replace(own, series=np.repeat(np.arange(len(numbers)), stops - firsts)))
        part.last_ticks_us = {name: self.last_ticks_us[name] for name in numbers if name in self.last_ticks_us}
        return part

    def bars(self) -> Bars:
        """Returns the bars by series and time. A later record replaces or retracts an earlier one with its start."""
        if not self._is_compact:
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
        self._is_compact = False

    def _add_records(self, messages: Messages) -> None:
        names, bars, _, unusual = decode_bars(messages, self._covariates)
        for record in unusual.values():
            if record.event:
                self.events.add((record.series, record.event, to_us(record.time)))
            if record.last_tick:
                self.last_ticks_us[record.series] = to_us(record.last_tick)
            if record.known:
                since = record.issued or record.received
                since_us = to_us(since) if since else ALWAYS
                self.known.add(record.series, to_us(record.time), record.known, since_us, bool(record.issued))
        self.add_bars(names, bars[bars.series != UNREAD] if unusual else bars)

    def _delete(self, names: Collection[str]) -> None:
        self.events = {event for event in self.events if event[0] not in names}
        self.known.delete(names)
        for name in names:
            self.last_ticks_us.pop(name, None)
            self.cuts_us.pop(name, None)
        if any(name in self._series_indexes for name in names):
            is_kept = np.array([name not in names for name in self._series_indexes])
            numbers = np.cumsum(is_kept) - 1
            self._series_indexes = {name: number for number, name in enumerate(compress(self.names, is_kept))}
            for place, chunk in enumerate(self._chunks):
                kept = chunk[is_kept[chunk.series]]
                self._chunks[place] = replace(kept, series=numbers[kept.series])

    def _compact(self) -> None:
        # Each step replaces the last one's result at once, so that there are never three copies in memory.
        self._chunks = [Bars.join(self._chunks)]
        self._chunks = [self._chunks[0][_current_rows(self._chunks[0])]]
        if self._limit and (count := len(self._chunks[0])):
            self._chunks = [_keep_latest(self._chunks[0], self._limit)]
            self.is_truncated |= len(self._chunks[0]) < count
        self._is_compact = True


class BarsTopicReader:
    """Reads an app's bars topic, or just the series that `only` names, into a `BarArchive`. Every call blocks."""

    def __init__(self, kafka: Kafka, layout: Layout, only: Collection[str] | None = None) -> None:
        self.kafka = kafka
        self.layout = layout
        self.records_read = 0
        """It grows whenever the archive may have changed."""
        self._keys = None if only is None else {name.encode() for name in only}
        self._archive = BarArchive(layout)
        self._reader = TopicReader(kafka, "bars", on_reset=self._reset)

    @property
    def is_truncated(self) -> bool:
        """Whether old bars have been left out."""
        return self._archive.is_truncated

    def read(self, advance: ProgressCallback | None = None) -> BarArchive:
        """Returns all that the topic holds. It fetches only what is new since the last call."""
        without_copies = event_copy_filter(self.kafka)
        for number, messages in self._reader.read(advance=advance):
            self._add(without_copies(number, messages))
            self.records_read += len(messages.spans)
        return self._archive

    def _add(self, messages: Messages) -> None:
        self._archive.add_messages(messages if self._keys is None else with_keys(messages, self._keys.__contains__))

    def _reset(self) -> None:
        self._archive = BarArchive(self.layout)


def read_stored(
    kafka: Kafka, layout: Layout, ends: Sequence[int] | None = None, advance: ProgressCallback | None = None
) -> Iterator[BarArchive]:
    """Yields what each partition of the bars topic holds up to its end offset, after deletes and replacements.

    Each has its own copy of the known values of `*`, and may have one of its events. Every call blocks.
    """
    with connect(kafka) as cluster:
        topic = cluster.topics.bars
        info = cluster.describe([topic]).get(topic)
        if not info:
            return
        starts = cluster.start_offsets(topic, info.partitions)
        ends = cluster.end_offsets(topic, info.partitions) if ends is None else ends
    without_copies = event_copy_filter(kafka)
    read = 0
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        archive = BarArchive(layout)
        for _, messages in read_ranges(kafka, topic, {number: range(start, end)}):
            archive.add_messages(without_copies(number, messages))
            read += len(messages.spans)
            if advance:
                advance(read, sum(ends) - sum(starts))
        yield archive


def event_copy_filter(kafka: Kafka) -> Callable[[int, Messages], Messages]:
    """Returns a function that drops, from a partition's messages, the events of other partitions' series.

    Backfills used to write such copies. A series' tombstone is only in its own partition, so they would outlive it.
    """
    with connect(kafka) as cluster:
        # The state has as many partitions as the ticks, which a miner may not see.
        topics = map(cluster.describe_topic, (cluster.topics.state, cluster.topics.bars))
        ticks, bars = (info.partitions if info else 1 for info in topics)

    def is_copy(number: int, key: bytes, value: bytes) -> bool:
        is_event = value.endswith(b'"}') and _EVENT_FIELD in value
        return is_event and key != EVERY_SERIES.encode() and home_partition(key, ticks) % bars != number

    def without_copies(number: int, messages: Messages) -> Messages:
        if _EVENT_FIELD not in messages.data:
            return messages
        is_dropped = np.fromiter((is_copy(number, *item) for item in messages.items()), bool)
        return messages.take(~is_dropped)

    return without_copies


class DecodedRecords(NamedTuple):
    """Some records of the bars topic."""

    names: list[str]
    bars: Bars
    """A row for each record. Its series indexes `names`, or is UNREAD if it is no bar."""
    flags: np.ndarray
    """Whether each record is BACKFILLED, and whether it is CORRECTED, in those columns."""
    unusual: dict[int, _IncomingRecord]
    """By row, those that the scanner left. They include all inputs, and all bars that have a `last_tick`."""


def decode_bars(messages: Messages, covariates: list[str]) -> DecodedRecords:
    """Decodes messages, none of which is a tombstone. Raises TercetError as `decode_records` does."""
    names, bars, flags = scan_bars(messages, covariates)
    unread = np.flatnonzero(bars.series == UNREAD)
    records = decode_records(messages.take(unread).values())
    unusual = dict(zip(unread.tolist(), records, strict=True))
    flags[unread, BACKFILLED] = [record.backfilled for record in unusual.values()]
    flags[unread, CORRECTED] = [record.corrected for record in unusual.values()]
    if rows := [row for row, record in unusual.items() if record.end]:
        own = [unusual[row] for row in rows]
        indexes = {name: index for index, name in enumerate(names)}
        bars.series[rows] = [indexes.setdefault(bar.series, len(indexes)) for bar in own]
        bars.start_us[rows] = list(map(cached_to_us, map(attrgetter("time"), own)))
        bars.end_us[rows] = list(map(cached_to_us, map(attrgetter("end"), own)))
        bars.values[rows, :FIRST_COVARIATE] = np.array(list(map(_target_values, own)), float)  # None becomes NaN
        for column, name in enumerate(covariates, FIRST_COVARIATE):
            bars.values[rows, column] = np.array([(bar.channels or {}).get(name) for bar in own], float)
        names = list(indexes)
    return DecodedRecords(names, bars, flags, unusual)


def decode_records(values: Iterable[bytes]) -> Iterator[_IncomingRecord]:
    """Yields each value but the tombstones. Raises TercetError if one is not of a kind and a version that we know."""
    try:
        yield from map(msgspec.json.Decoder(_IncomingRecord).decode, filter(None, values))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TercetError(f"the bars topic holds a record that this Tercet did not write: {error}") from None


def is_record(value: bytes) -> bool:
    """Returns whether `decode_bars` can read a value."""
    try:
        return bool(list(decode_records([value])))
    except TercetError:
        return False


def _current_rows(bars: Bars) -> np.ndarray:
    """Returns the row of the last record of each bar, by series and time, unless that record is a retraction."""
    order = np.lexsort((bars.start_us, bars.series))
    is_last = (np.diff(bars.series[order], append=-1) != 0) | (np.diff(bars.start_us[order], append=0) != 0)
    order = order[is_last]
    is_retracted = bars.values[:, COUNT] == 0
    is_retracted[is_retracted] = np.isnan(bars.values[is_retracted, MEAN:]).all(axis=1)
    return order[~is_retracted[order]]


def _keep_latest(bars: Bars, limit: BarLimit) -> Bars:
    """Keeps, of sorted bars, those since each series' latest that have the target."""
    count = limit.per_series(np.bincount(bars.series[bars.values[:, COUNT] > 0]))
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
