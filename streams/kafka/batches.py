"""Kafka's four codecs, with a limit: a batch of a few kilobytes can inflate to gigabytes."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import cramjam
import numpy as np
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError
from aiokafka.record.util import calc_crc32c

from ...models.jit import inlined, kernel

MAX_BATCH_BYTES = 64 << 20

_SNAPPY = 2
_STREAMS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_NO_ROOM = "failed to write whole buffer"  # cramjam has one class for all its errors


class Decompressor:
    @cached_property
    def _room(self) -> memoryview:
        return np.empty(MAX_BATCH_BYTES, np.uint8).data  # untouched pages cost no memory

    def inflate(self, codec: int, body: memoryview) -> bytes | None:
        """None if there would be more than MAX_BATCH_BYTES."""
        if codec != _SNAPPY and codec not in _STREAMS:
            raise UnsupportedCodecError(f"a batch is compressed with codec {codec}, which this Tercet does not know")
        try:
            if codec == _SNAPPY:
                return _inflate_snappy(body)
            return bytes(self._room[: _STREAMS[codec].decompress_into(body, self._room)])
        except cramjam.DecompressionError as error:
            if _NO_ROOM in str(error):
                return None
            raise CorruptRecordException(f"a compressed batch is damaged: {error}") from None


def _inflate_snappy(body: memoryview) -> bytes | None:
    """librdkafka writes one bare block. Java writes a header, and then blocks that each follow their length."""
    blocks = [body]
    if body[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC:
        blocks = []
        end = _XERIAL_HEADER_BYTES
        while (start := end + 4) < len(body):
            end = start + int.from_bytes(body[end:start])
            blocks.append(body[start:end])
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MAX_BATCH_BYTES:
        return None
    return b"".join(map(cramjam.snappy.decompress_raw, blocks))


# MERGED streams/log/batches.py: Kafka's record batches (format 2), read as a committed-only consumer would.

OFFSET, KEY_START, KEY_END, START, END = range(5)
"""The columns of `Messages.spans`. A null key starts and ends at -1."""

# The first offset, the length, the format, the checksum, the flags, the last offset's delta, the first and the latest
# timestamp, the producer, and the count.
_HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_LENGTH_FROM = 12
_CHECKSUM_FROM = 21
_CODEC = 0x07
_LOG_APPEND_TIME = 0x08
_TRANSACTIONAL = 0x10
_CONTROL = 0x20
_SMALLEST_RECORD_BYTES = 7
_MOST_INFLATED_BYTES = 8 << 20  # the rest is fetched again


class Messages(NamedTuple):
    data: bytes
    spans: np.ndarray
    """(messages, 5): each one's offset, and where its key and its value lie in `data`."""
    oversized: int = 0
    """The number of records in a batch that inflates past the limit. The one message is then that batch, as stored."""
    timestamps_ms: np.ndarray | None = None
    """Each message's Kafka timestamp, in the order of `spans`."""

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Keys and values, with nulls as empty bytes."""
        data = self.data
        return ((data[a:b], data[c:d]) for a, b, c, d in zip(*self.spans[:, KEY_START:].T.tolist(), strict=True))


def unpack_batches(fetched: bytes, start: int, aborted: Sequence[tuple[int, int]] = ()) -> tuple[Messages, int]:
    """The committed messages from offset `start` on, and the offset to fetch next.

    `aborted` is the broker's list of aborted transactions: each one's producer and first offset.
    """
    view = memoryview(fetched)
    position = 0
    end = start
    size = 0
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    bodies: list[bytes | memoryview] = []
    batches = []
    inflater = Decompressor()
    while position + _HEADER.size <= len(view) and size < _MOST_INFLATED_BYTES:
        header = _HEADER.unpack_from(view, position)
        first, length, version, checksum, flags, last_delta, first_ms, latest_ms, producer, count = header
        batch = view[position : position + _LENGTH_FROM + length]
        if len(batch) < _LENGTH_FROM + length:  # a fetch ends wherever its quota of bytes does
            break
        if version != 2 or len(batch) < _HEADER.size or calc_crc32c(batch[_CHECKSUM_FROM:]) != checksum:
            raise CorruptRecordException(f"the batch at offset {first} is damaged, or older than Kafka 0.11")
        while upcoming and upcoming[-1][1] <= first + last_delta:
            aborting.add(upcoming.pop()[0])
        if flags & _CONTROL:  # a producer has one transaction at a time, so any marker ends it
            aborting.discard(producer)
        elif count and not (flags & _TRANSACTIONAL and producer in aborting):
            stored = batch[_HEADER.size :]
            body = inflater.inflate(flags & _CODEC, stored) if flags & _CODEC else stored
            if body is None and bodies:  # it comes first in the next fetch
                break
            if body is None:
                whole = np.array([(first, -1, -1, 0, len(batch))], np.int64)
                return Messages(bytes(batch), whole, oversized=count), first + last_delta + 1
            if not 0 < count * _SMALLEST_RECORD_BYTES <= len(body):
                raise CorruptRecordException(f"the batch at offset {first} cannot hold {count} records")
            bodies.append(body)
            by_broker = bool(flags & _LOG_APPEND_TIME)  # it then gives one timestamp to the whole batch
            batches.append((first, count, size, latest_ms if by_broker else first_ms, not by_broker))
            size += len(body)
        position = position + len(batch)
        end = max(end, first + last_delta + 1)
    data = b"".join(bodies)
    table = np.array(batches, np.int64).reshape(-1, 5)
    spans = np.empty((table[:, 1].sum(), 5), np.int64)
    timestamps_ms = np.empty(len(spans), np.int64)
    count = _walk(np.frombuffer(data, np.uint8), table, start, spans, timestamps_ms)
    if count < 0:
        raise CorruptRecordException(f"a record after offset {start} runs past its batch")
    if size > _MOST_INFLATED_BYTES and count:  # one batch may hold far more than is wanted at a time
        wanted = 1 + int(np.searchsorted(spans[:count, END], spans[0, START] + _MOST_INFLATED_BYTES))
        if wanted < count:
            count = wanted
            end = int(spans[wanted, OFFSET])
    return Messages(data, spans[:count], timestamps_ms=timestamps_ms[:count]), end


@inlined
def _varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """A zigzag number, and where it ends."""
    bits = shift = 0
    while 0 <= at < len(data):
        byte = data[at]
        at = at + 1
        bits |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return (bits >> 1) ^ -(bits & 1), at


@kernel
def _walk(data: np.ndarray, batches: np.ndarray, start: int, spans: np.ndarray, timestamps_ms: np.ndarray) -> int:
    """Returns how many rows of `spans` it filled, or -1 if the lengths do not add up."""
    count = 0
    for batch in range(len(batches)):
        at = batches[batch, 2]
        for _ in range(batches[batch, 1]):
            length, at = _varint(data, at)
            record_end = at + length
            delta_ms, at = _varint(data, at + 1)  # past the flags
            delta, at = _varint(data, at)
            key_length, key_start = _varint(data, at)
            value_length, value_start = _varint(data, key_start + max(key_length, 0))
            value_end = value_start + max(value_length, 0)
            if not 0 <= key_start <= value_start <= value_end <= record_end <= len(data):
                return -1
            at = record_end
            if batches[batch, 0] + delta >= start:
                span = spans[count]
                span[OFFSET] = batches[batch, 0] + delta
                span[START] = value_start
                span[END] = value_end
                span[KEY_START], span[KEY_END] = (key_start, key_start + key_length) if key_length >= 0 else (-1, -1)
                timestamps_ms[count] = batches[batch, 3] + delta_ms * batches[batch, 4]
                count += 1
    return count
