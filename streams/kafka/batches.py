"""Unpacks Kafka's record batches (format 2) into arrays, keeping what a `read_committed` consumer would see.

Why not aiokafka's reader: it makes Python objects for each record, which takes 0.23 µs where this takes 0.035 µs
(ticks of 46 bytes, on one core of an AMD EPYC). The tick decoder then reads the same bytes in place.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import cramjam
import numpy as np
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError
from aiokafka.record.util import calc_crc32c, decode_varint

from ...models.jit import inlined, kernel

SPAN_COLUMNS = 5
OFFSET, KEY_START, KEY_END, START, END = range(SPAN_COLUMNS)
"""The columns of `Messages.spans`. START and END bound the value. A null key starts and ends at -1."""

MAX_BATCH_BYTES = 64 << 20
"""The limit on a decompressed batch. A few kilobytes can decompress to gigabytes."""

_MAX_UNPACKED_BYTES = 8 << 20  # what lies beyond is fetched again
_MIN_RECORD_BYTES = 7
_NULL_LENGTH = 1  # -1, as a zigzag varint

_HEADER = struct.Struct(">qi4xbIhiqqq6xi")  # `_split_batches` names the fields
_HEADER_BYTES = _HEADER.size
_LENGTH_COUNTS_FROM = 12
_CHECKSUM_COVERS_FROM = 21

# The bits of a batch's attributes.
_CODEC = 0x07
_LOG_APPEND_TIME = 0x08
_TRANSACTIONAL = 0x10
_CONTROL = 0x20

_SNAPPY = 2
_STREAM_CODECS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_BUFFER_FULL = "failed to write whole buffer"  # cramjam has one class for all its errors

# The columns of the table that `_scan_records` reads, which has a row for each batch.
_BATCH_COLUMNS = 5
_BASE_OFFSET, _RECORD_COUNT, _BODY_START, _BASE_TIMESTAMP_MS, _HAS_TIMESTAMP_DELTAS = range(_BATCH_COLUMNS)


class Message(NamedTuple):
    """One message as Python objects, with its nulls and its headers."""

    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class Messages(NamedTuple):
    """Messages of one partition, as one buffer and a table of where each lies in it.

    >>> messages = Messages(b"north21.5", np.array([[7, 0, 5, 5, 9]]))
    >>> list(messages.items())
    [(b'north', b'21.5')]
    """

    data: bytes
    spans: np.ndarray
    """(messages, SPAN_COLUMNS): each one's offset, and where its key and its value lie in `data`."""
    oversized: int = 0
    """The number of records in a batch that exceeds MAX_BATCH_BYTES. The one message is then that batch, as stored."""
    timestamps_ms: np.ndarray | None = None
    """Each message's Kafka timestamp, in the order of `spans`."""

    @classmethod
    def of_values(cls, values: Sequence[bytes]) -> Self:
        """Returns messages that have these values, no keys, and offsets from 0."""
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        ends = np.cumsum(lengths)
        no_keys = np.full((len(values), 2), -1)
        return cls(b"".join(values), np.column_stack([np.arange(len(values)), no_keys, ends - lengths, ends]))

    def __repr__(self) -> str:
        # `asyncio.Runner.run` takes the repr of each result, and that of the data costs more than fetching it.
        return f"<{len(self.spans)} messages>"

    @property
    def array(self) -> np.ndarray:
        """`data` as an array of bytes, for kernels."""
        return np.frombuffer(self.data, np.uint8)

    @property
    def has_value(self) -> np.ndarray:
        """Whether each message's value is neither null nor empty."""
        return self.spans[:, END] > self.spans[:, START]

    def take(self, rows: np.ndarray) -> Self:
        """Returns some of the messages, without their timestamps. They share the data."""
        return type(self)(self.data, self.spans[rows])

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields keys and values, with nulls as empty bytes."""
        data = self.data
        bounds = zip(*self.spans[:, KEY_START:].T.tolist(), strict=True)
        return ((data[key_start:key_end], data[start:end]) for key_start, key_end, start, end in bounds)

    def values(self) -> list[bytes]:
        """Returns the values alone, with nulls as empty bytes."""
        data = self.data
        return [data[start:end] for start, end in zip(*self.spans[:, START:].T.tolist(), strict=True)]

    def in_full(self, partition: int) -> Iterator[Message]:
        """Yields each message with its nulls and headers. It is slower than `items`, and only for unpacked batches."""
        data = self.data
        for key_start, key_end, start, end in self.spans[:, KEY_START:].tolist():
            key = None if key_start < 0 else data[key_start:key_end]
            is_null = start == end and data[start - 1] == _NULL_LENGTH
            value = None if is_null else data[start:end]
            headers = _read_headers(data, end) if data[end] else []
            yield Message(partition, key, value, headers)


def _read_headers(data: bytes, at: int) -> list[tuple[str, bytes]]:
    """Reads the headers that follow a record's value: their count, and then each name and value after its length."""
    count, at = decode_varint(data, at)
    parts = []
    for _ in range(2 * count):
        length, start = decode_varint(data, at)
        at = start + max(length, 0)
        parts.append(data[start:at])
    return [(name.decode(errors="replace"), value) for name, value in zip(parts[::2], parts[1::2], strict=True)]


def unpack_batches(fetched: bytes, start: int, aborted: Sequence[tuple[int, int]] = ()) -> tuple[Messages, int]:
    """Returns the committed messages from offset `start` on, and the offset to fetch next.

    `aborted` is the broker's list of aborted transactions: each one's producer id and first offset. Raises
    CorruptRecordException if a batch is damaged.
    """
    decompressor = _Decompressor()
    bodies: list[bytes | memoryview] = []
    rows = []
    size = 0
    next_offset = start
    for batch, base_offset, end_offset, count, attributes, timestamp_ms in _split_batches(fetched, aborted):
        if count:
            stored = batch[_HEADER_BYTES:]
            body = decompressor.decompress(attributes & _CODEC, stored) if attributes & _CODEC else stored
            if body is None:
                if bodies:  # it comes first in the next fetch
                    break
                whole = np.array([(base_offset, -1, -1, 0, len(batch))], np.int64)
                return Messages(bytes(batch), whole, oversized=count), end_offset
            if not 0 < count * _MIN_RECORD_BYTES <= len(body):
                raise CorruptRecordException(f"the batch at offset {base_offset} cannot hold {count} records")
            bodies.append(body)
            rows.append((base_offset, count, size, timestamp_ms, not attributes & _LOG_APPEND_TIME))
            size += len(body)
        if end_offset > next_offset:
            next_offset = end_offset
        if size >= _MAX_UNPACKED_BYTES:
            break

    data = b"".join(bodies)
    spans, timestamps_ms = _locate_records(data, rows, start)
    count = len(spans)
    if size > _MAX_UNPACKED_BYTES and count:  # one batch may hold far more than is wanted at a time
        within_limit = 1 + int(np.searchsorted(spans[:, END], spans[0, START] + _MAX_UNPACKED_BYTES))
        if within_limit < count:
            count = within_limit
            next_offset = int(spans[count, OFFSET])
    return Messages(data, spans[:count], timestamps_ms=timestamps_ms[:count]), next_offset


def _split_batches(
    fetched: bytes, aborted: Sequence[tuple[int, int]]
) -> Iterator[tuple[memoryview, int, int, int, int, int]]:
    """Yields each whole batch with its first offset, the offset after it, its count, attributes and timestamp.

    The count is of committed records, so it is 0 for a transaction's marker and for an aborted batch. The tuples are
    plain because a producer may send one record a batch, and a class for the header makes that case 50% slower.
    """
    view = memoryview(fetched)
    upcoming_aborts = sorted(((offset, producer_id) for producer_id, offset in aborted), reverse=True)
    aborting_producers = set()
    position = 0
    while position + _HEADER_BYTES <= len(view):
        header = _HEADER.unpack_from(view, position)
        base_offset, length, magic, crc, attributes, last_delta, base_ms, max_ms, producer_id, count = header
        size = _LENGTH_COUNTS_FROM + length
        batch = view[position : position + size]
        if len(batch) < size:  # a fetch ends wherever its limit of bytes does
            return
        if magic != 2 or size < _HEADER_BYTES or calc_crc32c(batch[_CHECKSUM_COVERS_FROM:]) != crc:
            raise CorruptRecordException(f"the batch at offset {base_offset} is damaged, or older than Kafka 0.11")

        end_offset = base_offset + last_delta + 1
        while upcoming_aborts and upcoming_aborts[-1][0] < end_offset:
            _, aborting_producer = upcoming_aborts.pop()
            aborting_producers.add(aborting_producer)
        if attributes & _CONTROL:  # a producer has one transaction at a time, so any marker ends it
            aborting_producers.discard(producer_id)
            count = 0
        elif attributes & _TRANSACTIONAL and producer_id in aborting_producers:
            count = 0

        # With LogAppendTime, the broker has given one timestamp to the whole batch.
        timestamp_ms = max_ms if attributes & _LOG_APPEND_TIME else base_ms
        yield batch, base_offset, end_offset, count, attributes, timestamp_ms
        position += size


class _Decompressor:
    """Decompresses the body of a batch in any of Kafka's four codecs, up to MAX_BATCH_BYTES."""

    @cached_property
    def _buffer(self) -> memoryview:
        return np.empty(MAX_BATCH_BYTES, np.uint8).data  # untouched pages cost no memory

    def decompress(self, codec: int, body: memoryview) -> bytes | None:
        """Returns the records' bytes, or None if they would exceed the limit."""
        if codec != _SNAPPY and codec not in _STREAM_CODECS:
            raise UnsupportedCodecError(f"a batch is compressed with codec {codec}, which this Tercet does not know")
        try:
            if codec == _SNAPPY:
                return _decompress_snappy(body)
            size = _STREAM_CODECS[codec].decompress_into(body, self._buffer)
            return bytes(self._buffer[:size])
        except cramjam.DecompressionError as error:
            if _BUFFER_FULL in str(error):
                return None
            raise CorruptRecordException(f"a compressed batch is damaged: {error}") from None


def _decompress_snappy(body: memoryview) -> bytes | None:
    """librdkafka writes one bare block. Java writes a header, and then blocks that each follow a 4-byte length."""
    blocks = [body]
    if body[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC:
        blocks = []
        at = _XERIAL_HEADER_BYTES
        while (start := at + 4) < len(body):
            at = start + int.from_bytes(body[at:start])
            blocks.append(body[start:at])
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MAX_BATCH_BYTES:
        return None
    return b"".join(map(cramjam.snappy.decompress_raw, blocks))


def _locate_records(data: bytes, rows: Sequence[tuple[int, ...]], start: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spans and timestamps of the records from offset `start` on, in the joined bodies of batches."""
    batches = np.array(rows, np.int64).reshape(-1, _BATCH_COLUMNS)
    spans = np.empty((batches[:, _RECORD_COUNT].sum(), SPAN_COLUMNS), np.int64)
    timestamps_ms = np.empty(len(spans), np.int64)
    count = _scan_records(np.frombuffer(data, np.uint8), batches, start, spans, timestamps_ms)
    if count < 0:
        raise CorruptRecordException(f"a record after offset {start} runs past its batch")
    return spans[:count], timestamps_ms[:count]


@kernel
def _scan_records(
    data: np.ndarray, batches: np.ndarray, start: int, spans: np.ndarray, timestamps_ms: np.ndarray
) -> int:
    """Fills `spans` and `timestamps_ms`. Returns the number of rows filled, or -1 if the lengths do not add up."""
    count = 0
    for row in range(len(batches)):
        batch = batches[row]
        at = batch[_BODY_START]
        for _ in range(batch[_RECORD_COUNT]):
            length, at = _read_varint(data, at)
            record_end = at + length
            timestamp_delta_ms, at = _read_varint(data, at + 1)  # past the record's attributes
            offset_delta, at = _read_varint(data, at)
            key_length, key_start = _read_varint(data, at)
            value_length, value_start = _read_varint(data, key_start + max(key_length, 0))
            value_end = value_start + max(value_length, 0)
            if not 0 <= key_start <= value_start <= value_end <= record_end <= len(data):
                return -1
            at = record_end
            offset = batch[_BASE_OFFSET] + offset_delta
            if offset >= start:
                span = spans[count]
                span[OFFSET] = offset
                span[KEY_START] = key_start if key_length >= 0 else -1
                span[KEY_END] = key_start + key_length if key_length >= 0 else -1
                span[START] = value_start
                span[END] = value_end
                timestamps_ms[count] = batch[_BASE_TIMESTAMP_MS] + timestamp_delta_ms * batch[_HAS_TIMESTAMP_DELTAS]
                count += 1
    return count


@inlined
def _read_varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """Returns a zigzag varint, and the position after it."""
    bits = 0
    shift = 0
    while 0 <= at < len(data):
        byte = data[at]
        at += 1
        bits |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return (bits >> 1) ^ -(bits & 1), at
