"""Compact dates, missing covariates and empty keys. The scanner and the schema must agree on each."""

import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from streams.test_decoding import FEED, GOOD, assert_as_the_schema_reads, messages_of

from tercet.schemas.time import iso, parse_time
from tercet.streams.decode import TickDecoder
from tercet.streams.worker.intake import ELSEWHERE, route


def decoded_times(*times):
    """Returns each time in UTC, or why it is rejected. Local times are New York's."""
    decoded = assert_as_the_schema_reads([json.dumps({"time": time, "value": 1}).encode() for time in times])
    return [
        ": ".join(decoded.rejected[index]) if index in decoded.rejected else iso(time_us)
        for index, time_us in enumerate(decoded.time_us.tolist())
    ]


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (20240301, "2024-03-01T05:00:00Z"),
        (20240301.0, "2024-03-01T05:00:00Z"),
        (19500101, "1950-01-01T05:00:00Z"),
        (202403011030, "2024-03-01T15:30:00Z"),
        (20240301103059, "2024-03-01T15:30:59Z"),
        (20240301103059.25, "2024-03-01T15:30:59.250000Z"),
        (20240301103059123, "2024-03-01T15:30:59.123000Z"),
        (20240301103059123456, "2024-03-01T15:30:59.123456Z"),
        (2024030110, "2034-02-20T06:35:10Z"),
        (2024030110000, "2034-02-20T06:35:10Z"),
        (86_400 * 235, "1970-08-24T00:00:00Z"),
        (86_400_000 * 2343, "1976-06-01T00:00:00Z"),
        (-20240301, "1969-05-11T17:41:39Z"),
    ],
)
def test_digits_are_a_date_only_where_no_epoch_time_is_likely(number, expected):
    assert decoded_times(number, str(number)) == [expected, expected]


def test_a_compact_time_may_have_a_zone():
    spellings = ["20240301T103000Z", "20240301103000Z", "202403011130+0100", "20240301103000000Z", "2024030116+05:30"]
    assert set(decoded_times(*spellings)) == {"2024-03-01T10:30:00Z"}
    assert iso(parse_time("20240301103000", "UTC")) == "2024-03-01T10:30:00Z"


@pytest.mark.parametrize(
    ("time", "detail"),
    [
        (20240230, "not a valid date"),
        ("20241301", "not a valid date"),
        (20240301.5, "not a valid date"),
        ("202402301000", "not a valid date"),
        (20240301250000, "not a valid date"),
        ("1709287200Z", "not a valid date"),
        ("01032024", "year last"),
        ("25032024", "year last"),
        (202309200000, "may be 2023-09-20T00:00:00 or, as epoch milliseconds, 1976-05-30T13:00:00Z"),
    ],
)
def test_digits_that_are_no_date_or_have_two_readings_are_rejected_with_the_reason(time, detail):
    (result,) = decoded_times(time)
    assert result.startswith("bad_time")
    assert detail in result


def test_the_scanner_reads_compact_times_and_agrees_with_the_schema_on_any_digits(monkeypatch):
    rng = random.Random(0)
    digits = [
        int(str(rng.randint(1400, 2300)) + "".join(rng.choices("0001123569", k=20))[: rng.randint(2, 20)])
        for _ in range(5000)
    ]
    decoded_times(*digits, *map(str, digits), *map(float, digits))

    start = datetime(1990, 1, 1, tzinfo=UTC)
    instants = [start + timedelta(seconds=rng.uniform(0, 2e9)) for _ in range(500)]
    spelled = [f"{instant:%Y%m%d%H%M%S%f}"[:length] for instant in instants for length in (8, 12, 14, 17)]
    texts = [json.dumps({"time": kind(time), "value": 1}).encode() for time in spelled for kind in (int, str)]
    assert not assert_as_the_schema_reads(texts).rejected
    monkeypatch.setattr(TickDecoder, "validate", lambda _, text: pytest.fail(f"{text} took the slow path"))
    TickDecoder(FEED).decode(messages_of(texts))


USUAL_GAPS = [b"NaN", b'"NaN"', b'""', b"null"]
OTHER_GAPS = [b"Infinity", b"-Infinity", b"1e999", b"1e101", b'"n/a"', b'"1,5"', b"true", b"{}", b"[1]"]


@pytest.mark.parametrize("extra", [b"", b',"nested":{}'], ids=["flat", "nested"])
def test_an_unusable_covariate_is_missing_and_the_other_values_count(extra, caplog):
    texts = [b'{"time":0,"temp":%s,"value":1,"rain":2%s}' % (gap, extra) for gap in USUAL_GAPS + OTHER_GAPS]
    decoded = assert_as_the_schema_reads(texts)
    assert not decoded.rejected
    np.testing.assert_array_equal(decoded.values, [[1, np.nan, 2]] * len(texts))
    assert caplog.text.count("The covariate 'temp' is not a finite number") == 1


def test_usual_gaps_stay_on_the_fast_path(monkeypatch):
    monkeypatch.setattr(TickDecoder, "validate", lambda _, text: pytest.fail(f"{text} took the slow path"))
    texts = [b'{"time":0,"value":1,"temp":%s,"other":%s}' % (gap, gap) for gap in USUAL_GAPS]
    assert TickDecoder(FEED).decode(messages_of(texts)).values[:, 0].tolist() == [1] * len(texts)


@pytest.mark.parametrize(("partitions", "reasons"), [(1, []), (3, ["unkeyed", "unkeyed"])])
def test_an_empty_key_is_no_key(partitions, reasons):
    decoded = TickDecoder(FEED).decode(messages_of([GOOD, b'{"time":0,"value":1,"series":"a"}'], key=b""))
    route(decoded, 0, partitions, lambda *_: 0, np.full(len(decoded.names), ELSEWHERE))
    assert [reason for reason, _ in decoded.rejected.values()] == reasons
