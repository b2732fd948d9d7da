"""`tercet feed`: writes ticks that were read from files to the ticks topic, as a producer would."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import msgspec
import numpy as np
from msgspec.json import encode

from ..models.bars import FOREVER, Ticks
from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError
from ..schemas.settings import Feed, Kafka
from ..schemas.ticks import MAX_NAME_BYTES
from ..schemas.time import END_OF_DATA_US, SECOND_US, iso
from .bars_topic import iso_times
from .kafka.admin import connect
from .kafka.produce import ProducerRecord, home_partition, topic_writer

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
) -> Iterator[int]:
    """Writes ticks that are sorted by time, one a message, with the events among them. Yields how many are stored.

    Unless `keep_open`, each series ends with a heartbeat that closes its open bars, as the end of a replay does.
    With `speed`, the ticks' time passes that many times as fast as the clock's. Raises TercetError at the end if
    any lay more than `max_ahead_us` in the future, as workers reject those.
    """
    check_names(names, events)
    with connect(kafka) as cluster:
        topic = cluster.topics.ticks
        encoder = _FeedEncoder(names, settings, events, cluster.ensure_topics()[topic].partitions)
    chunk_size = max(_VALUES_PER_WRITE // (1 + len(settings.channels)), 1)
    chunks = (ticks[first : first + chunk_size] for ticks in slices for first in range(0, len(ticks), chunk_size))
    stored = 0
    in_future = 0
    with topic_writer(kafka, topic) as write:
        for ticks in _paced(chunks, speed) if speed else chunks:
            now_us = time.time_ns() // 1000
            in_future += int((ticks.time_us > now_us + max_ahead_us).sum())
            write(encoder.encode(ticks))
            stored += len(ticks)
            yield stored
        write(encoder.finish(keep_open))
    if in_future:
        raise TercetError(
            f"all {stored:,} ticks were fed, but {in_future:,} of them are dated in the future, and workers reject "
            "those. Check --timezone. If the times are right, give the workers and this command a longer --max-ahead"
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


class _FeedEncoder:
    """Turns ticks into records by partition, and puts each event before the first tick that is not earlier."""

    def __init__(self, names: list[str], settings: Feed, events: Sequence[FeedEvent], partitions: int) -> None:
        self._keys = np.array([name.encode() for name in names], object)
        self._partitions = partitions
        self._home_partitions = np.array([home_partition(key, partitions) for key in self._keys])
        self._events = deque(sorted(events, key=lambda event: event[2]))
        # A channel's name need not be an identifier, so the struct's fields are numbered, and renamed in the JSON.
        channels = ["value", *(channel.name for channel in settings.channels)]
        json_names = {f"v{index}": channel for index, channel in enumerate(channels)}
        fields = [(field, float | None, None) for field in json_names]
        self._tick_struct = msgspec.defstruct(
            "Tick", ["time", *fields], rename=json_names, omit_defaults=True, gc=False
        )

    def encode(self, ticks: Ticks) -> dict[int, list[ProducerRecord]]:
        """Returns the records of these ticks and of the events up to the last, for each partition that has any."""
        texts = self._to_json(ticks)
        tick_partitions = self._home_partitions[ticks.series]
        events = self._take_events(int(ticks.time_us[-1]))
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

    def finish(self, keep_open: bool) -> dict[int, list[ProducerRecord]]:
        """Returns the remaining events and, unless `keep_open`, a closing heartbeat for each series."""
        events = self._take_events(END_OF_DATA_US)
        by_partition = {partition: [record for _, record in timed] for partition, timed in events.items()}
        if not keep_open:
            heartbeat = encode({"time": iso(END_OF_DATA_US), "heartbeat": True})
            for key, partition in zip(self._keys.tolist(), self._home_partitions.tolist(), strict=True):
                by_partition.setdefault(partition, []).append((key, heartbeat, ()))
        return by_partition

    def _to_json(self, ticks: Ticks) -> np.ndarray:
        columns = ticks.values.T.astype(object)
        columns[np.isnan(ticks.values.T)] = None
        structs = map(self._tick_struct, iso_times(ticks.time_us), *columns.tolist())
        return np.array(list(map(encode, structs)), object)

    def _take_events(self, until_us: int) -> dict[int, list[tuple[int, ProducerRecord]]]:
        """Removes the events up to this time, and returns each one's time and record, by partition."""
        by_partition: dict[int, list[tuple[int, ProducerRecord]]] = {}
        while self._events and self._events[0][2] <= until_us:
            series, name, time_us = self._events.popleft()
            key = series.encode()
            fields: dict[str, object] = {"time": iso(time_us), "event": name}
            partitions: Iterable[int] = [home_partition(key, self._partitions)]
            if series == EVERY_SERIES:
                # We copy it to every partition, since a worker's copies would land behind the ticks that follow.
                fields["copied"] = True
                partitions = range(self._partitions)
            record = (key, encode(fields), ())
            for partition in partitions:
                by_partition.setdefault(partition, []).append((time_us, record))
        return by_partition
