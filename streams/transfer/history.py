"""Reads a whole bars topic series by series, in memory that grows only with the longest series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from struct import Struct
from typing import NamedTuple

import msgspec
import numpy as np
from rocksdict import Rdict, WriteBatch

from ...models.bars import FOREVER, NEVER
from ...models.bars.tables import FIRST_COVARIATE
from ...models.task import adjacent_slices
from ...schemas.time import to_us
from ..bars_topic import BarArchive, decode_bars
from ..decode import distinct_keys, join_messages
from ..decode.bar_scanner import UNREAD
from ..kafka.admin import Cluster
from ..kafka.batches import OFFSET, Messages
from ..kafka.consume import ProgressCallback, read_ranges
from ..packed_bars import pack_by_series, unpack
from .snapshot import Snapshot, scratch_database

_RECORDS_PER_PART = 1 << 18
_BYTES_PER_BLOCK = 12 << 20
# A key of the scratch database is a flag for `since_reset`, the series' key, and this suffix.
_KEY_SUFFIX = Struct(">BIQ")  # a separator, the partition and the run's number
_SEPARATOR = 0xFF  # no name has this byte, so a series' keys are adjacent


class HistoryPart(NamedTuple):
    """All that the bars topic holds of some series. One that has been reset is in two parts."""

    bars: BarArchive
    inputs: list[bytes]
    """Their events and known values, as the topic has them."""
    since_reset: bool


class _SeriesRun(msgspec.Struct, array_like=True):
    """What a run of one partition's records has of one series. It is a value of the scratch database."""

    bars: bytearray = msgspec.field(default_factory=bytearray)
    """Rows of `packed_bars`."""
    inputs: list[bytes] = []
    last_tick_us: int = NEVER


_decode_run = msgspec.msgpack.Decoder(_SeriesRun).decode


def read_history_parts(
    cluster: Cluster, snapshot: Snapshot, scratch: Path, advance: ProgressCallback
) -> Iterator[HistoryPart]:
    """Yields the topic at the snapshot, without what was deleted, replaced or retracted. It sorts in `scratch`."""
    layout = snapshot.header.layout
    topic = cluster.topics.bars
    ranges = list(map(range, cluster.start_offsets(topic, len(snapshot.bar_ends)), snapshot.bar_ends))
    with scratch_database(scratch / "bars") as database:
        sorter = _SeriesSorter(database, snapshot)
        read = 0
        for partition, offsets in enumerate(ranges):
            for messages in _in_blocks(read_ranges(cluster.kafka, topic, {partition: offsets})):
                sorter.add(partition, messages)
                read += len(messages.spans)
                advance(read, sum(map(len, ranges)))
            sorter.end_run(partition)

        part = HistoryPart(BarArchive(layout), [], since_reset=False)
        records = 0
        for since_reset, name, runs in sorter.series():
            if records >= _RECORDS_PER_PART or since_reset != part.since_reset:
                yield part
                part = HistoryPart(BarArchive(layout), [], since_reset)
                records = 0
            bars = unpack([[run.bars for run in runs]], FIRST_COVARIATE + len(layout.channels))
            if len(bars):
                part.bars.add_bars([name], bars)
            if last_ticks_us := [run.last_tick_us for run in runs if run.last_tick_us != NEVER]:
                part.bars.last_ticks_us[name] = last_ticks_us[-1]
            inputs = _without_copies([record for run in runs for record in run.inputs])
            part.inputs.extend(inputs)
            records += len(bars) + len(inputs)
        yield part


def _in_blocks(fetches: Iterable[tuple[int, Messages]]) -> Iterator[Messages]:
    """Joins fetches. One alone has only a few bars of each series, if there are thousands."""
    waiting = []
    for _, messages in fetches:
        waiting.append(messages)
        if sum(len(each.data) for each in waiting) >= _BYTES_PER_BLOCK:
            yield join_messages(waiting)
            waiting = []
    yield join_messages(waiting)


class _SeriesSorter:
    """Sorts the bars topic by series on disk. It groups a run of records in memory, and stores each series' share."""

    def __init__(self, database: Rdict, snapshot: Snapshot) -> None:
        self._database = database
        self._reset_offsets = snapshot.reset_offsets
        self._covariates = [channel.name for channel in snapshot.header.layout.channels]
        self._run = defaultdict[tuple[bool, bytes], _SeriesRun](_SeriesRun)
        """By `since_reset` and key."""
        self._run_number = 0
        self._run_records = 0
        self._deleted_before: dict[tuple[bytes, int], int] = {}
        """By key and partition, the number of the last run to delete it."""

    def add(self, partition: int, messages: Messages) -> None:
        """Takes a partition's next messages."""
        # 1. Apply the tombstones. Any reset came after them, as a deletion leaves no trace of one.
        keys, indexes = distinct_keys(messages)
        last_tombstones = np.full(len(keys), -1)
        for row in np.flatnonzero(~messages.has_value).tolist():
            last_tombstones[indexes[row]] = row
            self._run.pop((False, keys[indexes[row]]), None)
            self._deleted_before[keys[indexes[row]], partition] = self._run_number
        is_kept = np.arange(len(indexes)) > last_tombstones[indexes]
        messages = messages.take(is_kept)
        indexes = indexes[is_kept]

        # 2. Add the other records to their series' shares of the run.
        reset_offsets = np.array([self._reset_offsets.get(key, FOREVER) for key in keys], np.int64)
        since_reset = messages.spans[:, OFFSET] >= reset_offsets[indexes]
        _, bars, _, unusual = decode_bars(messages, self._covariates)
        for row, record in unusual.items():
            own = self._run[bool(since_reset[row]), keys[indexes[row]]]
            if record.event or record.known is not None:
                own.inputs += messages.take(np.array([row])).values()
            elif record.last_tick:
                own.last_tick_us = to_us(record.last_tick)
        for flag in (False, True):
            is_own = (bars.series != UNREAD) & (since_reset == flag)
            series, rows = pack_by_series(replace(bars, series=indexes)[is_own])
            packed = rows.view(np.uint8).data
            distinct, counts = np.unique(series, return_counts=True)
            for index, span in zip(distinct.tolist(), adjacent_slices((counts * rows.itemsize).tolist()), strict=True):
                self._run[flag, keys[index]].bars += packed[span]

        self._run_records += len(messages.spans)
        if self._run_records >= _RECORDS_PER_PART:
            self.end_run(partition)

    def end_run(self, partition: int) -> None:
        """Stores what it holds, which is all from this partition."""
        batch = WriteBatch(raw_mode=True)
        suffix = _KEY_SUFFIX.pack(_SEPARATOR, partition, self._run_number)
        for (since_reset, key), run in self._run.items():
            batch.put(bytes([since_reset]) + key + suffix, msgspec.msgpack.encode(run))
        self._database.write(batch)
        self._run.clear()
        self._run_number += 1
        self._run_records = 0

    def series(self) -> Iterator[tuple[bool, str, list[_SeriesRun]]]:
        """Yields `since_reset`, a series' name, and its runs in the order of each partition."""
        for flagged, entries in groupby(_scan(self._database), lambda entry: entry[0][: -_KEY_SUFFIX.size]):
            runs = []
            for key, saved in entries:
                _, partition, number = _KEY_SUFFIX.unpack(key[-_KEY_SUFFIX.size :])
                if number >= self._deleted_before.get((flagged[1:], partition), 0):
                    runs.append(_decode_run(saved))
            yield bool(flagged[0]), flagged[1:].decode(errors="replace"), runs


def _scan(database: Rdict) -> Iterator[tuple[bytes, bytes]]:
    """Unlike `items`, it raises if a read fails, and does not just end."""
    cursor = database.iter()
    cursor.seek_to_first()
    while cursor.valid():
        yield cursor.key(), cursor.value()
        cursor.next()
    cursor.status()


def _without_copies(inputs: list[bytes]) -> list[bytes]:
    """Several partitions may have a copy of one input. It is kept in the place of its last, as a later value counts."""
    newest_first = dict.fromkeys(record.replace(b',"backfilled":true', b"") for record in reversed(inputs))
    return list(reversed(newest_first))
