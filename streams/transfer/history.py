"""Reads a whole bars topic series by series, in memory that grows only with the longest series."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from struct import Struct
from typing import NamedTuple

import msgspec
from rocksdict import Rdict, WriteBatch

from ..bars_topic import BarArchive
from ..kafka.admin import Cluster
from ..kafka.batches import OFFSET
from ..kafka.consume import ProgressCallback, read_ranges
from .snapshot import Snapshot, scratch_database

_RECORDS_PER_PART = 1 << 18
# A key of the scratch database is a flag for `since_reset`, the series' key, and this suffix.
_KEY_SUFFIX = Struct(">BIQ")  # a separator, the partition and the fetch's number
_SEPARATOR = 0xFF  # no name has this byte, so a series' keys are adjacent

_decode_values = msgspec.msgpack.Decoder(list[bytes]).decode


class HistoryPart(NamedTuple):
    """All that the bars topic holds of some series. One that has been reset is in two parts."""

    bars: BarArchive
    inputs: list[bytes]
    """Their events and known values, as the topic has them."""
    since_reset: bool


def read_history_parts(
    cluster: Cluster, snapshot: Snapshot, scratch: Path, advance: ProgressCallback
) -> Iterator[HistoryPart]:
    """Yields the topic at the snapshot, without what was deleted, replaced or retracted. It sorts in `scratch`."""
    layout = snapshot.header.layout
    with scratch_database(scratch / "bars") as database:
        deleted_before = _sort_by_series(cluster, snapshot.bar_ends, snapshot.reset_offsets, database, advance)
        part = HistoryPart(BarArchive(layout), [], since_reset=False)
        records = 0
        for flagged, entries in groupby(_scan(database), lambda entry: entry[0][: -_KEY_SUFFIX.size]):
            since_reset = bool(flagged[0])
            if records >= _RECORDS_PER_PART or since_reset != part.since_reset:
                yield part
                part = HistoryPart(BarArchive(layout), [], since_reset)
                records = 0
            inputs: dict[bytes, None] = {}
            bars: list[bytes] = []
            for key, saved in entries:
                _, partition, fetch = _KEY_SUFFIX.unpack(key[-_KEY_SUFFIX.size :])
                if fetch >= deleted_before.get((flagged[1:], partition), 0):
                    records += _split(saved, bars, inputs)
                if len(bars) >= _RECORDS_PER_PART:
                    part.bars.add(bars)
                    bars = []
            part.bars.add(bars)
            part.inputs.extend(inputs)
        yield part


def _sort_by_series(
    cluster: Cluster, ends: list[int], reset_offsets: Mapping[bytes, int], database: Rdict, advance: ProgressCallback
) -> dict[tuple[bytes, int], int]:
    """Stores each fetch's values by key. Returns, by key and partition, the number of the last fetch to delete it."""
    topic = cluster.topics.bars
    ranges = dict(enumerate(map(range, cluster.start_offsets(topic, len(ends)), ends)))
    deleted_before = {}
    for fetch, (partition, messages) in enumerate(read_ranges(cluster.kafka, topic, ranges, advance)):
        earlier = defaultdict[bytes, list[bytes]](list)
        since_reset = defaultdict(list)
        for offset, (key, value) in zip(messages.spans[:, OFFSET].tolist(), messages.items(), strict=True):
            if not value:  # any reset came after this, as a deletion leaves no trace of one
                earlier.pop(key, None)
                deleted_before[key, partition] = fetch
            elif key in reset_offsets and offset >= reset_offsets[key]:
                since_reset[key].append(value)
            else:
                earlier[key].append(value)
        batch = WriteBatch(raw_mode=True)
        suffix = _KEY_SUFFIX.pack(_SEPARATOR, partition, fetch)
        for flag, by_key in (b"\0", earlier), (b"\1", since_reset):
            for key, values in by_key.items():
                batch.put(flag + key + suffix, msgspec.msgpack.encode(values))
        database.write(batch)
    return deleted_before


def _scan(database: Rdict) -> Iterator[tuple[bytes, bytes]]:
    """Unlike `items`, it raises if a read fails, and does not just end."""
    cursor = database.iter()
    cursor.seek_to_first()
    while cursor.valid():
        yield cursor.key(), cursor.value()
        cursor.next()
    cursor.status()


def _split(saved: bytes, bars: list[bytes], inputs: dict[bytes, None]) -> int:
    """Adds each of a fetch's records to the bars or to the inputs, and returns their number.

    Several partitions may have a copy of one input. It is kept in the place of its last, as a later value counts.
    """
    values = _decode_values(saved)
    if not _has_input(saved):
        bars += values
        return len(values)
    for value in values:
        if _has_input(value):
            record = value.replace(b',"backfilled":true', b"")
            inputs.pop(record, None)
            inputs[record] = None
        else:
            bars.append(value)
    return len(values)


def _has_input(text: bytes) -> bool:
    return b'"known":{' in text or b'"event":"' in text  # in a name, the quotes would be escaped
