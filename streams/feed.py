"""`tercet feed`: writes ticks that were read from files to the ticks topic, as a producer would."""

import heapq
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.json import encode

from ..models.bars import FOREVER, Ticks
from ..models.events import EVERY_SERIES
from ..models.known.log import KnownLog
from ..models.times import iso_times
from ..schemas.errors import TercetError, list_names
from ..schemas.settings import Feed, Kafka
from ..schemas.ticks import MAX_KNOWN_VALUES, MAX_NAME_BYTES
from ..schemas.time import DAY_US, END_OF_DATA_US, SECOND_US, iso
from .kafka.admin import connect
from .kafka.produce import ProducerRecord, home_partition, topic_writer
from .known_messages import KnownMessage, schedule_messages

log = logging.getLogger(__name__)

FeedEvent = tuple[str, str, int]
"""A series, the event's name, and its time in microseconds."""

_VALUES_PER_WRITE = 1 << 15  # bounds the memory that Python's numbers take
_LINGER_S = 0.02  # paced ticks that are closer than this share a write


def feed(
    kafka: Kafka,
    names: list[str],
    slices: Iterable[Ticks],
    settings: Feed,
    events: Sequence[FeedEvent] = (),
    keep_open: bool = False,
    speed: float | None = None,
    max_ahead_us: int = FOREVER,
    known: KnownLog | None = None,
    step_us: int = DAY_US,
) -> Iterator[int]:
    """Writes ticks that are sorted by time, one a message, with the events among them. Yields how many are stored.

    Unless `keep_open`, each series ends with a heartbeat that closes its open bars, as the end of a replay does.
    With `speed`, the ticks' time passes that many times as fast as the clock's. Raises TercetError at the end if
    any lay more than `max_ahead_us` in the future, as workers reject those.

    The `known` values go far enough ahead of the ticks for any horizon of B bars of `step_us`.
    """
    known = known or KnownLog()
    check_names([*names, *(series for series, _, _ in known)], events)
    with connect(kafka) as cluster:
        topic = cluster.topics.ticks
        scheduled = schedule_messages(known, step_us)
        encoder = _FeedEncoder(names, settings, events, scheduled, cluster.ensure_topics()[topic].partitions)
    chunk_size = max(_VALUES_PER_WRITE // (1 + len(settings.channels)), 1)
    chunks = (ticks[first : first + chunk_size] for ticks in slices for first in range(0, len(ticks), chunk_size))
    stored = 0
    in_future = 0
    last_us = -FOREVER
    with topic_writer(kafka, topic) as write:
        for ticks in _paced(chunks, speed) if speed else chunks:
            now_us = time.time_ns() // 1000
            in_future += int((ticks.time_us > now_us + max_ahead_us).sum())
            for records in encoder.due_by(int(ticks.time_us[0])):
                write(records)
            write(encoder.encode(ticks))
            last_us = int(ticks.time_us[-1])
            stored += len(ticks)
            yield stored
        for records in encoder.due_by(END_OF_DATA_US):
            write(records)
        if not keep_open:
            write(encoder.closing_heartbeats())
    _warn_of_excess(known, last_us)
    if in_future:
        raise TercetError(
            f"all {stored:,} ticks were fed, but {in_future:,} of them are dated in the future, and workers reject "
            "those. Check --timezone. If the times are right, give the workers and this command a longer --max-ahead"
        )


def _warn_of_excess(known: KnownLog, last_tick_us: int) -> None:
    counts = Counter[str]()
    for series, _, columns in known:
        counts[series] += len(np.unique(columns.times_us[columns.times_us > last_tick_us]))
    if crowded := [series for series, count in counts.items() if count > MAX_KNOWN_VALUES]:
        log.warning(
            f"A worker keeps {MAX_KNOWN_VALUES:,} known values ahead of a series' ticks, and {list_names(crowded)} got "
            "more. If the ticks are still to come, feed both files in one command."
        )


def check_names(series: Iterable[str], events: Iterable[FeedEvent]) -> None:
    """Raises TercetError if the name of a series or an event is longer than workers accept."""
    names = list(series)
    for event_series, event_name, _ in events:
        names += [event_series, event_name]
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise TercetError(f"the name {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")


def _paced(chunks: Iterable[Ticks], speed: float) -> Iterator[Ticks]:
    """Yields the same ticks, sleeping until each is due."""
    began = time.monotonic()
    first_us = None
    for ticks in chunks:
        if first_us is None:
            first_us = ticks.time_us[0]
        due_at = began + (ticks.time_us - first_us) / speed / SECOND_US
        start = 0
        while start < len(ticks):
            now = time.monotonic()
            if due_at[-1] > now:
                time.sleep(max(due_at[start] - now, _LINGER_S))
            stop = int(np.searchsorted(due_at, time.monotonic(), side="right"))
            if stop > start:
                yield ticks[start:stop]
            start = stop


class _Announcement(NamedTuple):
    """An event or known values. For `*` it is marked as copied, as a worker's copies would land behind later ticks."""

    due_us: int
    series: str
    message: bytes


def _event_announcement(event: FeedEvent) -> _Announcement:
    series, name, time_us = event
    fields = {"time": iso(time_us), "event": name} | ({"copied": True} if series == EVERY_SERIES else {})
    return _Announcement(time_us, series, encode(fields))


def _known_announcement(scheduled: tuple[int, KnownMessage]) -> _Announcement:
    due_us, message = scheduled
    return _Announcement(due_us, message.series, message.for_ticks(copied=message.series == EVERY_SERIES))


class _FeedEncoder:
    """Turns ticks into records by partition, and puts events and known values before the ticks that they are due by."""

    def __init__(
        self,
        names: list[str],
        settings: Feed,
        events: Sequence[FeedEvent],
        known: Iterator[tuple[int, KnownMessage]],
        partitions: int,
    ) -> None:
        self._keys = np.array([name.encode() for name in names], object)
        self._partitions = partitions
        self._home_partitions = np.array([home_partition(key, partitions) for key in self._keys])
        announcements = map(_event_announcement, sorted(events, key=itemgetter(2))), map(_known_announcement, known)
        self._announcements = heapq.merge(*announcements, key=itemgetter(0))
        self._next = next(self._announcements, None)
        # A channel's name need not be an identifier, so the struct's fields are numbered, and renamed in the JSON.
        channels = ["value", *(channel.name for channel in settings.channels)]
        json_names = {f"v{index}": channel for index, channel in enumerate(channels)}
        fields = [(field, float | None, None) for field in json_names]
        self._tick_struct = msgspec.defstruct(
            "Tick", ["time", *fields], rename=json_names, omit_defaults=True, gc=False
        )

    def encode(self, ticks: Ticks) -> dict[int, list[ProducerRecord]]:
        """Returns the records of these ticks and of all else that is due by the last, by partition."""
        texts = self._to_json(ticks)
        tick_partitions = self._home_partitions[ticks.series]
        events = self._take(int(ticks.time_us[-1]))
        by_partition = {}
        for partition in {*np.unique(tick_partitions).tolist(), *events}:
            rows = np.flatnonzero(tick_partitions == partition)
            keys = self._keys[ticks.series[rows]].tolist()
            records: list[ProducerRecord] = list(zip(keys, texts[rows].tolist(), repeat(())))
            if partition in events:
                event_times_us, event_records = zip(*events[partition], strict=True)
                records = [*event_records, *records]
                order = np.argsort(np.r_[event_times_us, ticks.time_us[rows]], kind="stable")
                records = [records[index] for index in order.tolist()]
            by_partition[partition] = records
        return by_partition

    def due_by(self, time_us: int) -> Iterator[dict[int, list[ProducerRecord]]]:
        """Yields the records of the events and known values that are due by this time, a bounded number at once."""
        while due := self._take(time_us, _VALUES_PER_WRITE):
            yield {partition: [record for _, record in timed] for partition, timed in due.items()}

    def closing_heartbeats(self) -> dict[int, list[ProducerRecord]]:
        """Returns, for each series, a heartbeat that closes its open bars."""
        heartbeat = encode({"time": iso(END_OF_DATA_US), "heartbeat": True})
        by_partition: dict[int, list[ProducerRecord]] = {}
        for key, partition in zip(self._keys.tolist(), self._home_partitions.tolist(), strict=True):
            by_partition.setdefault(partition, []).append((key, heartbeat, ()))
        return by_partition

    def _to_json(self, ticks: Ticks) -> np.ndarray:
        columns = ticks.values.T.astype(object)
        columns[np.isnan(ticks.values.T)] = None
        structs = map(self._tick_struct, iso_times(ticks.time_us), *columns.tolist())
        return np.array(list(map(encode, structs)), object)

    def _take(self, until_us: int, limit: int = FOREVER) -> dict[int, list[tuple[int, ProducerRecord]]]:
        """Removes the announcements that are due by this time, and returns each one's time and record, by partition."""
        by_partition: dict[int, list[tuple[int, ProducerRecord]]] = {}
        while self._next and self._next.due_us <= until_us and limit:
            due_us, series, message = self._next
            key = series.encode()
            is_shared = series == EVERY_SERIES
            for partition in range(self._partitions) if is_shared else [home_partition(key, self._partitions)]:
                by_partition.setdefault(partition, []).append((due_us, (key, message, ())))
            self._next = next(self._announcements, None)
            limit -= 1
        return by_partition
