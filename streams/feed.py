"""Produces ticks that were read from elsewhere."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from math import isnan

from kafka.partitioner import murmur2
from msgspec.json import encode

from ..models.bars import Ticks
from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError
from ..schemas.settings import Feed, Kafka
from ..schemas.spans import SECOND_US
from ..schemas.ticks import MAX_NAME_BYTES
from ..schemas.times import END_OF_DATA_US, iso
from .cluster import connect
from .producing import produce

Event = tuple[str, str, int]
"""A series, the event's name, and its time in microseconds."""

_TICKS_A_STEP = 1 << 16  # bounds the memory of Python's numbers


def home_partition(series: bytes, partitions: int) -> int:
    """Where Java's default partitioner puts this key."""
    return (murmur2(series) & 0x7FFFFFFF) % partitions


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise TercetError(f"the name {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")


def feed(
    kafka: Kafka,
    names: list[str],
    ticks: Ticks,
    shape: Feed,
    events: Sequence[Event] = (),
    keep_open: bool = False,
    speed: float | None = None,
) -> None:
    """Writes ticks that are sorted by time, with the events among them. Returns once all are stored.

    Unless `keep_open`, each series ends with a heartbeat that closes its open bars, as the end of a replay does.
    With `speed`, the ticks' time passes that many times as fast as the clock's.
    """
    check_names([*names, *(name for event in events for name in event[:2])])
    with connect(kafka) as cluster:
        partitions = cluster.ensure_topics()[cluster.topics.ticks].partitions
        fields = ["value", *(channel.name for channel in shape.channels)]
        produce(kafka, cluster.topics.ticks, _messages(names, ticks, fields, events, partitions, keep_open, speed))


def _messages(
    names: list[str],
    ticks: Ticks,
    fields: list[str],
    events: Sequence[Event],
    partitions: int,
    keep_open: bool,
    speed: float | None,
) -> Iterator[tuple[int, bytes, bytes]]:
    homes = [(home_partition(name.encode(), partitions), name.encode()) for name in names]
    waiting = deque(sorted(events, key=lambda event: event[2]))
    began = time.monotonic()
    for first in range(0, len(ticks), _TICKS_A_STEP):
        part = ticks[first : first + _TICKS_A_STEP]
        for row, time_us, values in zip(part.series.tolist(), part.time_us.tolist(), part.values.tolist(), strict=True):
            if speed:
                time.sleep(max(0, began + (time_us - ticks.time_us[0]) / speed / SECOND_US - time.monotonic()))
            while waiting and waiting[0][2] <= time_us:
                yield from _event_messages(*waiting.popleft(), partitions)
            present = {field: value for field, value in zip(fields, values, strict=True) if not isnan(value)}
            partition, key = homes[row]
            yield partition, key, encode({"time": iso(time_us), **present})
    for event in waiting:
        yield from _event_messages(*event, partitions)
    for home in () if keep_open else homes:
        yield *home, encode({"time": iso(END_OF_DATA_US), "heartbeat": True})


def _event_messages(series: str, name: str, time_us: int, partitions: int) -> Iterator[tuple[int, bytes, bytes]]:
    key, event = series.encode(), {"time": iso(time_us), "event": name}
    if series == EVERY_SERIES:  # a worker's copies would land behind the ticks that follow
        yield from ((number, key, encode(event | {"copied": True})) for number in range(partitions))
    else:
        yield home_partition(key, partitions), key, encode(event)
