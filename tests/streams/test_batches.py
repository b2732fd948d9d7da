import struct

import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from tercet.streams.log.batches import unpack


def batch(first, records, producer=-1, is_marker=False):
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, 0, 1 << 20)
    for delta, (key, value) in enumerate(records):
        builder.append(delta, 10**12 * delta, key, value, [("trace", b"id")])
    data = builder.build()
    data[22] |= 0x20 * is_marker
    struct.pack_into(">q", data, 0, first)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data)


def test_a_fetch_starts_within_one_batch_and_ends_within_another():
    whole = batch(10, [(b"old", b"1"), (None, b"2" * 300), (b"key", None), (b"", b"4")])
    messages, end = unpack(whole + batch(14, [(b"cut", b"5")])[:-1], start=11)
    assert (list(messages.items()), end) == ([(b"", b"2" * 300), (b"key", b""), (b"", b"4")], 14)
    assert (messages.spans[:, 1] < 0).tolist() == [True, False, False]


def test_only_the_aborted_transaction_of_a_producer_is_left_out():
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
    messages, end = unpack(fetched, start=0, aborted=[(7, 2)])
    assert ([value for _, value in messages.items()], end) == ([b"kept", b"other", b"again"], 8)


def test_a_damaged_batch_is_not_read():
    with pytest.raises(CorruptRecordException):
        unpack(batch(0, [(b"key", b"1")])[:-1] + b"?", start=0)
