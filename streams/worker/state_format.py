"""Every key and byte of a worker's state.

Each partition of the ticks has its state in the same partition of the compacted state topic (its changelog), and a
copy in RocksDB. `NAME` is a series' name in UTF-8. An empty value is a tombstone.

    key              value                                      written
    charter/RANDOM   `StateHeader`, as JSON                     once, to partition 0
    progress         `PartitionProgress`, as JSON               last in every checkpoint
    rejected/NUMBER  `RejectedSeries`, as MessagePack           after a reject
    change/ID        how many series it changed, as text       once a `SeriesChange` has been applied
    index/NAME       its `SeriesIndex`, as MessagePack          after some 30,000 records of the bars topic
    open/NAME        its clock, open bars and held ticks        after a tick
    recent/NAME      the part of its windows that moves often   after a C bar
    older/NAME       its ring of B bars                         after a B bar
    events/NAME      its `EventLog` entry, as JSON              after an event. `*` is every series
    known/NAME       its `KnownLog` entry, as MessagePack       after a known value. `*` is every series
    TASK/NAME        one task's state                           after a B bar, or a C bar for a standalone task
    early/NAME       its `MonitorState`, as it was published    while a bar that a heartbeat closed is not final
    early-ids/NAME   ids of standalone tasks' records           if they were published before their bar was final
    snapshots/NAME   its tasks' state before a clock jump       while the jump may be undone

`TASK` is the `state_prefix` in the table of tasks, such as `forecasts`, or `standing` for decisions. The values of the
last six rows come from the `save` methods of the stores of `EngineState`, and are stored as they are. `standing` and
`early` hold a `MonitorState` as MessagePack, and `snapshots` a MessagePack map of the tasks' values by time.

A task with `page_bytes` has its value cut into pages, so that a checkpoint writes only those that differ. A page's key
is `TASK/NAME`, the byte FF, which no name has, and its offset. `TASK/NAME` itself has the value's size. Both numbers
are 4 bytes, big-endian. A page of zeros is not stored.

The three parts of a series are split by how often they change. They are made of words, which are little-endian 8-byte
integers and floats. How many there are follows from the layout.

    open     4 words   `_OpenHead`
             words     its row of the resampler's arrays: the integers of its clock, then the floats of its open bars
             bytes     its held ticks, if any, as a MessagePack list of `HeldTick`
    recent   1 word    `PartitionProgress.holes` when it was saved. Under any other count, the windows start afresh
             words     `WindowStore.save_recent`: its ring of C bars, its counters and its newest B bar
    older    words     `WindowStore.save_older`: the integers of its ring of B bars, then the floats

A series that has had only a few ticks has those three packed: as a raw deflate stream, into which the byte 80 is put
after the seventh. No plain record has that byte there, as its first word would be below -2**62.

RocksDB has two more keys, which are never in the changelog: `applied`, the changelog's next offset, and the write
markers by which `StateStore` notices lost writes. Numbers in both are decimal text.

`tests/formats` keeps state of every version, which every later release must read.
"""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from operator import not_
from typing import NamedTuple, Self
from uuid import uuid4

import msgspec
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from ...schemas.errors import TercetError
from ...schemas.settings import Layout
from ...schemas.tasks import DECISIONS, TASKS
from ...schemas.ticks import MAX_NAME_BYTES, MAX_REJECT_BYTES
from ...schemas.time import MINUTE_US

STATE_VERSION = 2
"""Raise it with any change to this format, the rows of the resampler and the windows included.

A series of an older version is converted when it is next loaded.
"""

StateRecord = tuple[bytes, bytes]
"""A key and its value."""

# Keys

HEADER_PARTITION = 0
HEADER_PREFIX = b"charter/"
PROGRESS_KEY = b"progress"
REJECTED_PREFIX = b"rejected/"
CHANGE_PREFIX = b"change/"
INDEX_PREFIX = b"index/"
OPEN_PREFIX = b"open/"
RECENT_PREFIX = b"recent/"
OLDER_PREFIX = b"older/"
EVENTS_PREFIX = b"events/"
KNOWN_PREFIX = b"known/"
EARLY_CLOSE_PREFIX = b"early/"
EARLY_RECORDS_PREFIX = b"early-ids/"
SNAPSHOTS_PREFIX = b"snapshots/"
TASK_PREFIXES = {task: f"{spec.state_prefix}/".encode() for task, spec in TASKS.items()}
PAGE_BYTES = {TASK_PREFIXES[task]: spec.page_bytes for task, spec in TASKS.items() if spec.page_bytes}
"""By the prefix of each task whose values are stored in pages. They are whole words."""
PAGE_SEPARATOR = b"\xff"
MONITOR_PREFIX = TASK_PREFIXES[DECISIONS]
SERIES_PREFIXES = (
    *(INDEX_PREFIX, OPEN_PREFIX, RECENT_PREFIX, OLDER_PREFIX, EVENTS_PREFIX, KNOWN_PREFIX),
    *(EARLY_CLOSE_PREFIX, EARLY_RECORDS_PREFIX, SNAPSHOTS_PREFIX, *TASK_PREFIXES.values()),
)
"""All that a series' name may follow."""

CHANGELOG_OFFSET_KEY = b"applied"
WRITE_MARKER_PREFIX = b"\xffwrite/"


def rejected_key(partition: int) -> bytes:
    """Returns the key of a partition's `RejectedSeries`."""
    return b"%s%d" % (REJECTED_PREFIX, partition)


def change_key(change_id: str) -> bytes:
    """Returns the key that says that a partition has applied a `SeriesChange`."""
    return CHANGE_PREFIX + change_id.encode()


def write_marker_key(number: int) -> bytes:
    """Returns the key that marks a store's write of this number."""
    return b"%s%d" % (WRITE_MARKER_PREFIX, number)


def is_local_key(key: bytes) -> bool:
    """Whether a key is RocksDB's own bookkeeping, and not part of the changelog."""
    return key == CHANGELOG_OFFSET_KEY or key.startswith(WRITE_MARKER_PREFIX)


# Records of the app and of a partition


class _Versioned(BaseModel):
    version: int = STATE_VERSION


class StateHeader(_Versioned):
    """The settings that all of an app's state was built under.

    Workers that start together each write one, and the first counts. Each has a key of its own, so that the first
    outlives compaction.

    >>> header = StateHeader(layout=Layout(layers="4m,2m,1m"), partitions=4, ticks_topic_id="id")
    >>> StateHeader.read(*header.to_record(), topic="app.state") == header
    True
    """

    layout: Layout
    """The layout of the bars. The windows follow the library."""
    partitions: int
    ticks_topic_id: str
    """Kafka's id for the ticks topic, which changes if the topic is created again."""

    def to_record(self) -> StateRecord:
        """Returns the header under a new key."""
        return HEADER_PREFIX + uuid4().hex.encode(), self.model_dump_json().encode()

    @classmethod
    def read(cls, key: bytes, value: bytes, topic: str) -> Self:
        """Returns the header in a record. Raises TercetError, naming `topic`, if this release cannot read it."""
        with suppress(ValidationError):
            if key.startswith(HEADER_PREFIX) and 1 <= _Versioned.model_validate_json(value).version <= STATE_VERSION:
                return cls.model_validate_json(value)
        raise TercetError(
            f"{topic} does not hold state of version {STATE_VERSION} or older, which this Tercet reads. "
            "Run the release that wrote it, or restore an export of this one: see docs/procedures.md"
        )


UNKNOWN_BACKFILL = "unknown"
"""As `PartitionProgress.backfill`, it has every series rebuilt."""


class PartitionProgress(_Versioned):
    """How far one partition has been processed, and what its saved windows were built under."""

    offset: int
    """The offset of the next tick."""
    series: int = 0
    """How many series count towards --max-series."""
    holes: int = 0
    """How often all saved windows have been invalidated: by ticks that were deleted unread, or by a rebuild."""
    layout: Layout | None = None
    """The layout of the windows, once a library has changed it from the header's."""
    backfill: str = ""
    """The token of the latest backfill that the windows include."""
    clock_us: int | None = Field(None, exclude_if=not_)
    """The end of the latest bar of any series. It is kept only once `*` has known values."""
    rebuilds_on_load: bool = Field(False, exclude_if=not_)
    """Whether windows that were saved under another count of holes are built from the bars topic, or start afresh."""
    indexed: int = Field(0, exclude_if=not_)
    """The offset of the bars topic up to which the `index` records go."""
    bars_topic_id: str = Field("", exclude_if=not_)
    """Kafka's id for the topic that they index."""
    published: int = Field(0, exclude_if=not_)
    """After a restore: the ticks before this offset have had their records, so they only bring the state up to date."""
    lost_bars: bool = Field(False, exclude_if=not_)
    """Whether those ticks' bars must be written again all the same, as the bars topic was restored too."""
    bars_end: int = Field(0, exclude_if=not_)
    """If it was not, where it ended at the export. Its later bars are in the state's future until then."""

    @property
    def is_behind_its_bars(self) -> bool:
        """Whether it is reading ticks again whose bars are stored already."""
        return self.offset < self.published and not self.lost_bars

    def to_record(self) -> StateRecord:
        """Returns the record that ends a checkpoint."""
        return PROGRESS_KEY, self.model_dump_json().encode()

    @classmethod
    def read(cls, value: bytes) -> Self:
        """Returns saved progress, marked with the version that it will be written in.

        Raises TercetError if a later release wrote it. The header cannot tell, as it keeps its first version.
        """
        version = _Versioned.model_validate_json(value).version
        if version > STATE_VERSION:
            raise TercetError(
                f"a later release has written state of version {version}, and this Tercet reads up to {STATE_VERSION}. "
                "Run that release, or restore an export of this one: see docs/procedures.md"
            )
        progress = cls.model_validate_json(value)
        progress.version = STATE_VERSION
        return progress


class Rejections(msgspec.Struct, array_like=True, gc=False):
    """A count of one series' recently rejected ticks."""

    reason: str = ""
    """Why the latest was rejected."""
    total: int = 0
    in_a_row: int = 0
    """How many came after the series' last accepted tick."""
    latest_us: int = 0
    expires_us: int = 0


_decode_rejections = msgspec.msgpack.Decoder(dict[bytes, Rejections]).decode
_MAX_REJECTED_SERIES = 1000
_MIN_REJECTED_RETENTION_US = 15 * MINUTE_US


class RejectedSeries:
    """The series of one partition that have lately had ticks rejected, for `tercet status` and the metrics.

    A series is listed until it has had no reject for 15 minutes or three B bars, whichever is longer. Only the 1,000
    most recent are kept.
    """

    def __init__(self, saved: bytes | None, b_bar_us: int = 0) -> None:
        self.has_changed = False
        self._by_name = _decode_rejections(saved) if saved else {}
        self._retention_us = max(_MIN_REJECTED_RETENTION_US, 3 * b_bar_us)

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self._by_name)

    def add(self, name: bytes, reason: str, count: int, now_us: int) -> None:
        """Counts rejected ticks of a series."""
        name = name[:MAX_NAME_BYTES]
        before = self._by_name.pop(name, None) or Rejections()
        expires_us = now_us + self._retention_us
        self._by_name[name] = Rejections(reason, before.total + count, before.in_a_row + count, now_us, expires_us)
        if len(self._by_name) > _MAX_REJECTED_SERIES:
            del self._by_name[next(iter(self._by_name))]
        self.has_changed = True

    def forget(self, is_forgotten: Callable[[bytes], bool]) -> None:
        """Drops the entries of some series."""
        self._by_name = {name: entry for name, entry in self._by_name.items() if not is_forgotten(name)}
        self.has_changed = True

    def end_streaks(self, last_arrival_us: Callable[[bytes], int]) -> None:
        """Resets `in_a_row` for each series that, by `last_arrival_us`, has had a tick accepted since its reject."""
        for name, rejections in self._by_name.items():
            if rejections.in_a_row and last_arrival_us(name) >= rejections.latest_us:
                rejections.in_a_row = 0
                self.has_changed = True

    def current(self, now_us: int) -> dict[str, Rejections]:
        """Drops the entries that have expired, and returns the others by series."""
        self._by_name = {name: entry for name, entry in self._by_name.items() if entry.expires_us > now_us}
        return {name.decode(errors="replace"): entry for name, entry in self._by_name.items()}


# Records of a series


class HeldTick(msgspec.Struct, array_like=True, gc=False):
    """A tick that waits for later ones to show whether its time is right."""

    time_us: int
    values: list[float]
    written_us: int
    original: tuple[bytes, int]
    """Its bytes and its offset, in case it is rejected."""


class _OpenHead(NamedTuple):
    """The first four words of an `open` record."""

    heartbeat_due_us: int
    last_arrival_us: int
    negated_version: int
    """Version 1 has the offset of its one held tick here, which is never negative."""
    held_bytes: int
    """The size of the held ticks that end the record."""


class OpenRecord(NamedTuple):
    """A series' `open` record, taken apart."""

    last_arrival_us: int
    resampler_row: bytes
    held: list[HeldTick]


class OpenRecordV1(NamedTuple):
    """An `open` record of version 1, which holds one tick at most, and has its time and values in the row."""

    last_arrival_us: int
    resampler_row: bytes
    held_original: tuple[bytes, int] | None
    """That tick's bytes and offset."""


_OPEN_HEAD = struct.Struct("<4q")
_RECENT_HEAD = struct.Struct("<q")
_WORD_BYTES = 8
_COMPARED_BYTES = 48 << 10  # enough to share numpy's cost for each call, and within the CPU's cache
_PAGE_NUMBER = struct.Struct(">I")
_PACKED_AT = 7
_PACKED = b"\x80"
_decode_held = msgspec.msgpack.Decoder(list[HeldTick]).decode


def pack(value: bytes) -> bytes:
    """Compresses an `open`, `recent` or `older` record. It is worth its time only for one that is mostly empty.

    >>> packed = pack(bytes(4000))
    >>> len(packed) < 50, unpack(packed) == unpack(bytes(4000))
    (True, True)
    """
    stream = zlib.compress(value, 1, -zlib.MAX_WBITS).ljust(_PACKED_AT)
    return stream[:_PACKED_AT] + _PACKED + stream[_PACKED_AT:]


def is_packed(value: bytes) -> bool:
    """Whether a record is one that `pack` returned."""
    return value.startswith(_PACKED, _PACKED_AT)


def unpack(value: bytes) -> bytes:
    """Returns the plain form of a record, packed or not."""
    return zlib.decompress(value[:_PACKED_AT] + value[_PACKED_AT + 1 :], -zlib.MAX_WBITS) if is_packed(value) else value


def encode_open(
    keys: list[bytes],
    heartbeat_due_us: np.ndarray,
    last_arrival_us: np.ndarray,
    resampler_rows: np.ndarray,
    held: Mapping[int, list[HeldTick]],
) -> Iterator[StateRecord]:
    """Returns the `open` records of many series. `held` has the ticks of those that hold any, by index in `keys`."""
    trailers = {index: _encode_held(ticks) for index, ticks in held.items()}
    held_bytes = np.zeros(len(keys), np.int64)
    for index, trailer in trailers.items():
        held_bytes[index] = len(trailer)
    negated_version = np.full(len(keys), -STATE_VERSION)
    values = _to_bytes(
        np.column_stack([heartbeat_due_us, last_arrival_us, negated_version, held_bytes, resampler_rows])
    )
    for index, trailer in trailers.items():
        values[index] += trailer
    return _with_keys(OPEN_PREFIX, keys, values)


def decode_open(value: bytes) -> OpenRecord | OpenRecordV1:
    """Returns the parts of an `open` record."""
    value = unpack(value)
    head = _OpenHead._make(_OPEN_HEAD.unpack_from(value))
    row_end = len(value) - head.held_bytes
    row = value[_OPEN_HEAD.size : row_end]
    held = value[row_end:]
    if head.negated_version >= 0:
        return OpenRecordV1(head.last_arrival_us, row, (held, head.negated_version) if held else None)
    return OpenRecord(head.last_arrival_us, row, _decode_held(held) if held else [])


def decode_open_times(value: bytes) -> tuple[int, int]:
    """Returns only when an `open` record's next heartbeat falls due, and when its last tick arrived."""
    heartbeat_due_us, last_arrival_us, _, _ = _OPEN_HEAD.unpack_from(unpack(value))
    return heartbeat_due_us, last_arrival_us


def encode_recent(keys: list[bytes], holes: int, rows: np.ndarray) -> Iterator[StateRecord]:
    """Returns the `recent` records of many series, from a row of words for each."""
    return _with_keys(RECENT_PREFIX, keys, _to_bytes(np.insert(rows, 0, holes, axis=1)))


def decode_recent(value: bytes, holes: int) -> bytes | None:
    """Returns the windows' words in a `recent` record, or None if it was saved under another count of holes."""
    value = unpack(value)
    [saved_holes] = _RECENT_HEAD.unpack_from(value)
    return value[_RECENT_HEAD.size :] if saved_holes == holes else None


def with_holes(value: bytes, holes: int) -> bytes:
    """Returns a `recent` record as if it had been saved under this count of holes."""
    changed = _RECENT_HEAD.pack(holes) + unpack(value)[_RECENT_HEAD.size :]
    return pack(changed) if is_packed(value) else changed


def encode_older(keys: list[bytes], rows: np.ndarray) -> Iterator[StateRecord]:
    """Returns the `older` records of many series, from a row of words for each."""
    return _with_keys(OLDER_PREFIX, keys, _to_bytes(rows))


def encode_pages(changes: Iterable[tuple[bytes, bytes, bytes]], page_bytes: int) -> Iterator[StateRecord]:
    """For each key, value and stored value, yields the records that turn the stored pages into those of the value.

    >>> list(encode_pages([(b"t/a", b"same....changed.", b"same....original")], page_bytes=8))
    [(b't/a\\xff\\x00\\x00\\x00\\x08', b'changed.')]
    """
    chunk = []
    chunk_bytes = 0
    for key, value, stored in changes:
        if len(value) != len(stored):
            yield key, _PAGE_NUMBER.pack(len(value)) if value else b""
        size = -(-max(len(value), len(stored)) // page_bytes) * page_bytes
        chunk.append((key, chunk_bytes, value.ljust(size, b"\0"), stored.ljust(size, b"\0")))
        chunk_bytes += size
        if chunk_bytes >= _COMPARED_BYTES:
            yield from _changed_pages(chunk, page_bytes)
            chunk = []
            chunk_bytes = 0
    if chunk:
        yield from _changed_pages(chunk, page_bytes)


def _changed_pages(chunk: list[tuple[bytes, int, bytes, bytes]], page_bytes: int) -> Iterator[StateRecord]:
    """Compares many values at once. Each has its key, its start in the chunk, and whole pages as new and as stored."""
    keys, starts, values, stored = zip(*chunk, strict=True)
    pages = b"".join(values)
    differs = (np.frombuffer(pages, np.uint64) != np.frombuffer(b"".join(stored), np.uint64)).tobytes()
    word = differs.find(True)
    while word >= 0:
        start = word * _WORD_BYTES // page_bytes * page_bytes
        index = bisect_right(starts, start) - 1
        key = keys[index] + PAGE_SEPARATOR + _PAGE_NUMBER.pack(start - starts[index])
        yield key, pages[start : start + page_bytes].rstrip(b"\0")
        word = differs.find(True, (start + page_bytes) // _WORD_BYTES)


def split_page(name: bytes) -> tuple[bytes, int | None]:
    """Takes what follows a key's prefix. Returns its series and, if it is that of a page, the page's offset.

    >>> split_page(b"north"), split_page(join_page(b"north", 512))
    ((b'north', None), (b'north', 512))
    """
    series, _, page = name.partition(PAGE_SEPARATOR)
    return series, int.from_bytes(page) if page else None


def join_page(series: bytes, offset: int | None) -> bytes:
    """The inverse of `split_page`."""
    return series if offset is None else series + PAGE_SEPARATOR + _PAGE_NUMBER.pack(offset)


def decode_pages(size: bytes, pages: Iterable[StateRecord]) -> bytes:
    """Returns a value from the record of its size, and from its pages by what follows the separator in their keys."""
    value = bytearray(*_PAGE_NUMBER.unpack(size))
    for key, page in pages:
        [offset] = _PAGE_NUMBER.unpack(key)
        value[offset : offset + len(page)] = page
    return bytes(value)


def _encode_held(ticks: list[HeldTick]) -> bytes:
    """Truncates the ticks' original bytes, in place, so that all fit in one record."""
    max_bytes = MAX_REJECT_BYTES // len(ticks)
    for tick in ticks:
        text, offset = tick.original
        tick.original = (text[:max_bytes], offset)
    return msgspec.msgpack.encode(ticks)


def _to_bytes(rows: np.ndarray) -> list[bytes]:
    """Returns each row's bytes, with no loop in Python."""
    row_bytes = rows.shape[1] * rows.itemsize
    return np.ascontiguousarray(rows).view(f"V{row_bytes}").ravel().tolist()


def _with_keys(prefix: bytes, keys: list[bytes], values: list[bytes]) -> Iterator[StateRecord]:
    return zip(map(prefix.__add__, keys), values, strict=True)
