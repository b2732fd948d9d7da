"""Unpacking Kafka's record batches: offsets, timestamps, transactions, codecs and damage."""

import struct

import pytest
from aiokafka.codec import gzip_encode, lz4_encode, snappy_encode, zstd_encode
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from tercet.streams.kafka import batches
from tercet.streams.kafka.batches import KEY_START, OFFSET, unpack_batches

CODECS = {
    "gzip": (1, lambda body: gzip_encode(body, 1)),
    "snappy of Java": (2, snappy_encode),
    "snappy of librdkafka": (2, lambda body: snappy_encode(body, xerial_compatible=False)),
    "lz4": (3, lambda body: lz4_encode(body, 1)),
    "zstd": (4, zstd_encode),
}

# Positions in a batch's header, and bits of its attributes.
CRC_AT = 17
ATTRIBUTES_AT = 21
MAX_TIMESTAMP_AT = 35
RECORD_COUNT_AT = 57
HEADER_BYTES = 61
LOG_APPEND_TIME = 0x08
CONTROL = 0x20


def with_checksum(data):
    struct.pack_into(">I", data, CRC_AT, calc_crc32c(bytes(data[ATTRIBUTES_AT:])))
    return bytes(data)


def batch(first, records, producer=-1, is_marker=False, codec=(0, bytes), count=None):
    """Returns a batch as a broker stores it, from offset `first` on. `codec` is its number and its function."""
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, 0, 1 << 20)
    for delta, (key, value) in enumerate(records):
        builder.append(delta, 10**12 * delta, key, value, [("trace", b"id")])
    data = builder.build()
    codec_number, compress = codec
    data[HEADER_BYTES:] = bytes(compress(bytes(data[HEADER_BYTES:])))
    data[ATTRIBUTES_AT + 1] |= CONTROL * is_marker | codec_number
    struct.pack_into(">qi", data, 0, first, len(data) - 12)
    struct.pack_into(">i", data, RECORD_COUNT_AT, len(records) if count is None else count)
    return with_checksum(data)


def test_a_fetch_starts_within_one_batch_and_ends_within_another():
    whole = batch(10, [(b"old", b"1"), (None, b"2" * 300), (b"key", None), (b"", b"4")])
    messages, end = unpack_batches(whole + batch(14, [(b"cut", b"5")])[:-1], start=11)
    assert (list(messages.items()), end) == ([(b"", b"2" * 300), (b"key", b""), (b"", b"4")], 14)
    assert (messages.spans[:, KEY_START] < 0).tolist() == [True, False, False]


def test_each_message_has_its_producers_timestamp_or_its_brokers():
    by_producer = batch(10, [(b"a", b"1")] * 3)
    assert unpack_batches(by_producer, start=11)[0].timestamps_ms.tolist() == [10**12, 2 * 10**12]
    by_broker = bytearray(by_producer)
    by_broker[ATTRIBUTES_AT + 1] |= LOG_APPEND_TIME
    struct.pack_into(">q", by_broker, MAX_TIMESTAMP_AT, 777)
    assert unpack_batches(with_checksum(by_broker), start=11)[0].timestamps_ms.tolist() == [777, 777]


def test_only_the_aborted_transaction_of_a_producer_is_left_out():
    # Each batch's producer and value. None stands for a transaction's marker.
    log = [
        (7, b"kept"),
        (7, None),
        (7, b"aborted"),
        (8, b"other"),
        (7, b"aborted"),
        (7, None),
        (7, b"again"),
        (7, None),
    ]
    fetched = b"".join(batch(at, [(b"", value)], producer, value is None) for at, (producer, value) in enumerate(log))
    messages, end = unpack_batches(fetched, start=0, aborted=[(7, 2)])
    assert ([value for _, value in messages.items()], end) == ([b"kept", b"other", b"again"], 8)


def test_batches_that_compaction_has_emptied_and_offsets_that_it_has_removed_are_skipped():
    emptied = batch(5, [(b"gone", b"1")] * 3, producer=7, codec=(0, lambda _: b""), count=0)
    messages, end = unpack_batches(emptied + batch(20, [(b"kept", b"2")]), start=2)
    assert (list(messages.items()), messages.spans[:, OFFSET].tolist(), end) == ([(b"kept", b"2")], [20], 21)
    assert unpack_batches(emptied, start=2)[1] == 8


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_a_batch_is_decompressed_up_to_the_limit_and_past_it_comes_alone_and_whole(monkeypatch, codec):
    records = [(b"key", b"1" * 40_000)] * 3
    size = len(batch(0, records)) - HEADER_BYTES
    before = batch(0, [(b"a", b"1")], codec=codec)
    large = batch(1, records, codec=codec)
    after = batch(4, records[:1])
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", size)
    assert list(unpack_batches(before + large, start=0)[0].items()) == [(b"a", b"1"), *records]

    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", size - 1)
    messages, end = unpack_batches(before + large + after, start=0)
    assert (list(messages.items()), messages.oversized, end) == ([(b"a", b"1")], 0, 1)
    messages, end = unpack_batches(large + after, start=1)
    assert (list(messages.items()), messages.oversized, end) == ([(b"", large)], 3, 4)


def test_a_large_batch_is_returned_in_parts(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_UNPACKED_BYTES", 250)
    records = [(b"%d" % number, b"1" * 100) for number in range(10)]
    fetched = batch(0, records, codec=CODECS["zstd"])
    start = 0
    parts = []
    while start < len(records):
        messages, start = unpack_batches(fetched, start)
        parts.append(list(messages.items()))
    assert [len(part) for part in parts] == [3, 3, 3, 1]
    assert [record for part in parts for record in part] == records


def test_an_aborted_batch_is_not_decompressed():
    assert unpack_batches(batch(0, [(b"a", b"1")], producer=7, codec=(4, bytes)), start=0, aborted=[(7, 0)])[1] == 1


@pytest.mark.parametrize(
    "damaged",
    [
        batch(0, [(b"key", b"1")])[:-1] + b"?",
        batch(0, [(b"key", b"1")], count=2**31 - 1),
        batch(0, [(b"key", b"1")], count=-1),
        batch(0, [(b"key", b"1" * 99)], codec=(0, lambda body: body[:-50])),
        *(batch(0, [(b"key", b"1")], codec=(number, lambda _: b"\x05not compressed")) for number in (1, 2, 3, 4)),
    ],
    ids=["checksum", "too many", "too few", "cut short", "gzip", "snappy", "lz4", "zstd"],
)
def test_a_damaged_batch_is_not_read(damaged):
    with pytest.raises(CorruptRecordException):
        unpack_batches(damaged, start=0)


def test_an_unknown_codec_is_named():
    with pytest.raises(UnsupportedCodecError, match="codec 5"):
        unpack_batches(batch(0, [(b"key", b"1")], codec=(5, bytes)), start=0)
