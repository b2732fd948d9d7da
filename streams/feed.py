"""Produces ticks that were read from elsewhere."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import msgspec
import numpy as np
from kafka.partitioner import murmur2
from msgspec.json import encode

from ..models.bars import FOREVER, Ticks
from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError
from ..schemas.settings import Feed, Kafka
from ..schemas.ticks import MAX_NAME_BYTES
from ..schemas.time import END_OF_DATA_US, SECOND_US, iso
from .bars_topic import iso_times
from .kafka.admin import connect
from .kafka.produce import ProducerRecord, topic_writer

FeedEvent = tuple[str, str, int]
"""A series, the event's name, and its time in microseconds."""

_VALUES_A_WRITE = 1 << 15  # bounds the memory of Python's numbers
_LINGER_S = 0.02  # paced ticks that are closer than this share a write


def home_partition(series: bytes, partitions: int) -> int:
    """Where Java's default partitioner puts this key."""
    return (murmur2(series) & 0x7FFFFFFF) % partitions


def check_names(series: Iterable[str], events: Iterable[FeedEvent]) -> None:
    for name in (*series, *(name for event in events for name in event[:2])):
        if len(name.encode()) > MAX_NAME_BYTES:
            raise TercetError(f"the name {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")


def feed(
    kafka: Kafka,
    names: list[str],
    slices: Iterable[Ticks],
    shape: Feed,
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
        script = _Script(names, shape, events, cluster.ensure_topics()[topic].partitions)
    step = max(_VALUES_A_WRITE // (1 + len(shape.channels)), 1)
    stored = 0
    pieces = (ticks[first : first + step] for ticks in slices for first in range(0, len(ticks), step))
    ahead = 0
    with topic_writer(kafka, topic) as write:
        for ticks in _when_due(pieces, speed) if speed else pieces:
            ahead += int((ticks.time_us > time.time_ns() // 1000 + max_ahead_us).sum())
            write(script.records(ticks))
            yield (stored := stored + len(ticks))
        write(script.ending(keep_open))
    if ahead:
        raise TercetError(
            f"all {stored:,} ticks were fed, but {ahead:,} of them are dated in the future, and workers reject those. "
            "Check --timezone. If the times are right, give the workers and this command a longer --max-ahead"
        )


def _when_due(pieces: Iterable[Ticks], speed: float) -> Iterator[Ticks]:
    began = time.monotonic()
    first_us = None
    for ticks in pieces:
        first_us = ticks.time_us[0] if first_us is None else first_us
        due = began + (ticks.time_us - first_us) / speed / SECOND_US
        start = 0
        while start < len(ticks):
            if due[-1] > (now := time.monotonic()):
                time.sleep(max(due[start] - now, _LINGER_S))
            stop = int(np.searchsorted(due, time.monotonic(), side="right"))
            if stop > start:
                yield ticks[start:stop]
            start = stop


class _Script:
    """What each partition is to be sent. Only partitions that have something are listed."""

    def __init__(self, names: list[str], shape: Feed, events: Sequence[FeedEvent], partitions: int) -> None:
        self._keys = np.array([name.encode() for name in names], object)
        self._partitions = partitions
        self._homes = np.array([home_partition(key, partitions) for key in self._keys])
        self._events = deque(sorted(events, key=lambda event: event[2]))
        fields = {f"v{n}": name for n, name in enumerate(["value", *(channel.name for channel in shape.channels)])}
        optional = [(field, float | None, None) for field in fields]
        self._tick = msgspec.defstruct("Tick", ["time", *optional], rename=fields, omit_defaults=True, gc=False)

    def records(self, ticks: Ticks) -> dict[int, list[ProducerRecord]]:
        """An event goes before the first tick that is not earlier."""
        values = ticks.values.T.astype(object)
        values[np.isnan(ticks.values.T)] = None
        texts = np.array(list(map(encode, map(self._tick, iso_times(ticks.time_us), *values.tolist()))), object)
        homes = self._homes[ticks.series]
        events = self._events_until(int(ticks.time_us[-1]))
        found = {}
        for home in {*np.unique(homes).tolist(), *events}:
            rows = np.flatnonzero(homes == home)
            own: list[ProducerRecord] = list(
                zip(self._keys[ticks.series[rows]].tolist(), texts[rows].tolist(), repeat(()))
            )
            if home in events:
                times_us, records = zip(*events[home], strict=True)
                own = [*records, *own]
                order = np.argsort(np.r_[times_us, ticks.time_us[rows]], kind="stable")
                own = [own[place] for place in order.tolist()]
            found[home] = own
        return found

    def ending(self, keep_open: bool) -> dict[int, list[ProducerRecord]]:
        found = {home: [record for _, record in own] for home, own in self._events_until(END_OF_DATA_US).items()}
        heartbeat = encode({"time": iso(END_OF_DATA_US), "heartbeat": True})
        for key, home in () if keep_open else zip(self._keys.tolist(), self._homes.tolist(), strict=True):
            found.setdefault(home, []).append((key, heartbeat, ()))
        return found

    def _events_until(self, time_us: int) -> dict[int, list[tuple[int, ProducerRecord]]]:
        found: dict[int, list[tuple[int, ProducerRecord]]] = {}
        while self._events and self._events[0][2] <= time_us:
            series, name, at_us = self._events.popleft()
            key = series.encode()
            is_for_all = series == EVERY_SERIES
            # A worker's copies would land behind the ticks that follow.
            text = encode({"time": iso(at_us), "event": name} | ({"copied": True} if is_for_all else {}))
            for home in range(self._partitions) if is_for_all else [home_partition(key, self._partitions)]:
                found.setdefault(home, []).append((at_us, (key, text, ())))
        return found
