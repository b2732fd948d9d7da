"""Ambiguous messages: sources that must stay apart, fields that only look like an envelope, and odd keys and times."""

import json
import random

import pytest
from ingest.test_formats import ISO, MS, US, change, ticks, translate

from tercet.schemas.errors import TercetError
from tercet.schemas.time import DAY_US

SECOND = MS // 1000


def metric(measurement, second=0, fields=None, **tags):
    return {"fields": fields or {"idle": 1}, "name": measurement, "tags": tags, "timestamp": SECOND + second}


CORES = [metric("cpu", second, host="a", cpu=core) for second in (0, 10) for core in ("cpu0", "cpu1", "cpu-total")]


def names(*messages, **settings):
    return [name for name, _, _ in ticks(*messages, **settings)]


def test_metrics_that_differ_in_a_tag_are_not_merged_without_a_flag():
    settings = {"value": "idle", "series": "host"}
    with pytest.raises(TercetError, match=r"series 'a': 'cpu' is 'cpu0' and 'cpu1'.*--series host,cpu.*--merge cpu"):
        ticks(*CORES, where="name=cpu", **settings)
    assert names(*CORES, where=["name=cpu", "cpu=cpu-total"], **settings) == ["a"] * 2
    assert names(*CORES, merge="cpu", **settings) == ["a"] * 6
    assert names({"metrics": CORES}, value="idle", series="host,cpu") == ["a/cpu0", "a/cpu1", "a/cpu-total"] * 2


def test_sources_are_told_apart_by_measurement_and_without_a_shared_time():
    with pytest.raises(TercetError, match="'@measurement' is 'mem' and 'swap'"):
        ticks(metric("mem", host="a"), metric("swap", host="a"), value="idle", series="host")
    with pytest.raises(TercetError, match="--series host,"):
        ticks(metric("cpu", 0, host="a"), metric("cpu", 3, host="b"), metric("cpu", 10, host="a"), value="idle")


def test_a_tag_may_change_and_a_covariate_may_come_from_another_metric():
    upgraded = [metric("cpu", second, host="a", version=str(second // 20)) for second in (0, 20, 10, 30)]
    assert names(*upgraded, value="idle", series="host") == ["a"] * 4
    memory = metric("mem", 0, {"used": 2}, host="a")
    assert names(upgraded[0], memory, value="idle", series="host", channels="used") == ["a"] * 2


@pytest.mark.parametrize("where", ["name=diskio", "@measurement=diskio", "name!=cpu"])
def test_a_tag_called_name_is_not_hidden(where):
    metrics = [metric("diskio", host="a", name="sda"), metric("diskio", host="a", name="sdb"), CORES[0]]
    assert names(*metrics, value="idle", series="host,name", where=where) == ["a/sda", "a/sdb"]
    assert names(*metrics, value="idle", series="@measurement", where="name=sdb") == ["diskio"]


def test_unnamed_messages_of_two_sources_are_not_merged_without_a_flag():
    messages = [{"time": MS, "value": value, "at": {"room": room}} for value, room in enumerate(["hall", "attic"])]
    with pytest.raises(TercetError, match=r"'at.room' is 'hall' and 'attic'.*--series at.room.*--name"):
        ticks(*messages)
    assert names(*messages, series="at.room") == ["hall", "attic"]
    assert names(*messages, name="house") == ["house"] * 2
    one_source = [{"time": MS, "value": str(value), "sent": f"2024-01-13T09:30:0{value}Z"} for value in range(3)]
    assert names(*one_source, change("c", one_source[0]), change("u", one_source[1])) == ["default"] * 5


def test_trades_that_share_a_time_are_one_series_and_close_sensors_are_not():
    sides = random.Random(0).choices(["buy", "sell"], k=200)
    trades = [{"time": MS + n // 4, "value": 100 + n % 3 / 50, "side": s, "id": f"t{n}"} for n, s in enumerate(sides)]
    assert names(*trades) == ["default"] * 200
    readings = [{"time": MS + n // 2, "value": 1013 + n % 2, "gauge": "ab"[n % 2]} for n in range(40)]
    with pytest.raises(TercetError, match="'gauge' is 'a' and 'b'"):
        ticks(*readings)


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "read", "source": "plc-1"},
        {"op": "d", "source": "plc-1"},
        {"op": "c", "source": {"host": "a"}},
        {"op": "u", "before": 1, "after": 2},
        {"op": {"id": 1}, "source": {"connector": "usb"}, "after": None},
    ],
    ids=str,
)
def test_an_ordinary_message_is_no_change_event(fields):
    assert ticks({"time": MS, "value": 1} | fields) == [("default", US, 1)]


@pytest.mark.parametrize("prefix", ["", "payload.after."])
@pytest.mark.parametrize("date", [MS, ISO, {"$numberLong": str(MS)}])
@pytest.mark.parametrize("number", [7.0, {"$numberLong": "7"}, {"$numberDecimal": "7.0"}, {"$numberDouble": "7.0"}])
def test_debezium_mongodb(number, date, prefix):
    document = {"_id": {"$oid": "5f"}, "sensor": {"$numberLong": "12"}, "at": {"$date": date}, "m": {"speed": number}}
    events = [change("c", json.dumps(document)), change("u", None), change("d", None, json.dumps(document))]
    if prefix:
        schema = {"type": "struct", "fields": [{"field": "after", "type": "string", "name": "io.debezium.data.Json"}]}
        events = [{"schema": schema, "payload": event} for event in events]
    assert ticks(*events, time=f"{prefix}at", value=f"{prefix}m.speed", series=f"{prefix}sensor") == [("12", US, 7)]


def test_a_flattened_date_is_read_as_days_or_rejected_as_ambiguous():
    row = {"time": 19783, "value": 1}
    march = [("default", 19783 * DAY_US, 1)]
    assert ticks(row | {"__deleted": "false"}) == ticks(row | {"__op": "c"}, row | {"__op": "d"}) == march
    found, (reject,) = translate([row, {"time": MS, "value": 2}])
    assert (found, reject.reason) == ([("default", US, 2)], "bad_time")
    assert "may be days since 1970 (2024-03-01) or seconds. Give --time-unit" in reject.detail
    assert ticks(row, time_unit="d") == march
    assert ticks(row, time_unit="d", timezone="Asia/Tokyo")[0][1] == 19783 * DAY_US - 9 * 3600 * 10**6
    assert ticks(row, row | {"time": "19783.5"}, row | {"time": ISO}, time_unit="s") == [
        ("default", time_us, 1) for time_us in (19783_000_000, 19783_500_000, US)
    ]
    assert translate(row | {"time": "1e999999"}, time_unit="d")[1][0].reason == "bad_time"


@pytest.mark.parametrize(
    ("body", "path", "name"),
    [
        (b'"north"', "@key", "north"),
        (b"12", "@key", "12"),
        (b'{"id": "north"}', "@key.id", "north"),
        (b"north", "@key", "north"),
        (b"\x0anorth", "@key", "north"),
    ],
)
def test_a_key_loses_the_registry_prefix(body, path, name):
    for schema_id in (7, 200):
        key = b"\0" + schema_id.to_bytes(4) + body
        assert names({"time": MS, "value": 1}, key=key, series=path) == [name]


@pytest.mark.parametrize("key", [b"", b'""', b"\0\0\0\0\7", b"\0\0\0\0\7\x02\x01"])
def test_an_empty_or_unreadable_key_names_no_series(key):
    assert translate({"time": MS, "value": 1}, key=key, series="@key")[1][0].reason == "bad_name"


@pytest.mark.parametrize("gap", [b"NaN", b"-Infinity", b"1e999", b'""', b"null", b'"n/a"', b"{}"])
def test_an_unusable_covariate_leaves_the_target(gap):
    found, rejects = translate(b'{"time": %d, "value": 1, "temp": %s}' % (MS, gap), channels="temp")
    assert (found, rejects) == ([("default", US, 1)], [])
    assert not translate(b'{"time": %d, "value": %s}' % (MS, gap))[0]


def test_a_compact_time_is_a_date():
    assert ticks({"time": 20240113093000, "value": 1}, {"time": "202401130930", "value": 1}) == [("default", US, 1)] * 2
