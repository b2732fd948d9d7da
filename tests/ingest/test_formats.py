"""The relay reads exchanges, Telegraf, Kafka Connect and Debezium, in their documented shapes with made-up numbers."""

import json
from base64 import b64encode

import numpy as np
import pytest

from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Columns, Feed, Options, Relay
from tercet.streams.decode import TickDecoder
from tercet.streams.ingest.extract import TickExtractor
from tercet.streams.ingest.translate import MessageTranslator
from tercet.streams.kafka.batches import Messages

ISO = "2024-01-13T09:30:00Z"
MS = 1705138200000
US = MS * 1000


def as_messages(messages, key):
    """Each message is bytes, or what JSON can hold. All share the key."""
    data = key
    spans = []
    for offset, message in enumerate(messages):
        text = message if isinstance(message, bytes) else json.dumps(message).encode()
        spans.append([offset, 0, len(key), len(data), len(data) + len(text)])
        data += text
    return Messages(data, np.array(spans))


def values_in(text, feed):
    """Returns a relayed tick's values as a worker reads them: by channel, or the target alone if that is all."""
    tick, _ = TickDecoder(feed).validate(text)
    fields = tick.model_dump(by_alias=True)
    channels = ["value", *(channel.name for channel in feed.channels)]
    values = {name: fields[name] for name in channels if fields[name] is not None}
    return values["value"] if list(values) == ["value"] else values


def translate(*messages, key=b"", **settings):
    """Returns the relayed ticks as (series, time, values), and the rejects."""
    options = Options(settings)
    feed = options.get(Feed)
    extractor = TickExtractor(options.get(Columns), feed, options.get(Relay))
    relayed, rejects = MessageTranslator(extractor, feed).translate(as_messages(messages, key))
    names = [name.decode() for name in relayed.keys]
    values = [values_in(text, feed) for text in relayed.texts]
    return list(zip(names, relayed.time_us.tolist(), values, strict=True)), rejects


def ticks(*messages, **settings):
    """As `translate`, for messages of which none may be rejected."""
    found, rejects = translate(*messages, **settings)
    assert not rejects
    return found


BINANCE = {"e": "trade", "E": MS + 5, "s": "X", "t": 7, "p": "1.50", "q": "3", "T": MS, "m": True, "M": True}
# Each exchange's message, with the paths of its time, value and series.
TRADES = {
    "Binance": (BINANCE, "T p s"),
    "Binance, combined": ({"stream": "x@trade", "data": BINANCE}, "data.T data.p data.s"),
    "Bybit": ({"topic": "publicTrade.X", "ts": 1, "data": [{"T": MS, "s": "X", "p": "1.5"}]}, "data.T data.p data.s"),
    "Coinbase Exchange": ({"type": "match", "time": ISO, "product_id": "X", "price": "1.5"}, "time price product_id"),
    "Coinbase Advanced": (
        {"channel": "market_trades", "events": [{"trades": [{"product_id": "X", "price": "1.5", "time": ISO}]}]},
        "events.trades.time events.trades.price events.trades.product_id",
    ),
    "Kraken 2": (
        {"channel": "trade", "type": "update", "data": [{"symbol": "X", "price": 1.5, "timestamp": ISO}]},
        "data.timestamp data.price data.symbol",
    ),
    "Kraken 1": ([0, [["1.5", "3", "1705138200.000000", "s", "l", ""]], "trade", "X"], "1.*.2 1.*.0 3"),
    "an array of ticks": ([{"time": MS, "value": 1.5, "series": "X"}], "time value series"),
    "a registry's prefix": (b"\0\0\0\0\x07" + json.dumps(BINANCE).encode(), "T p s"),
    "keys with dots": ({"a": {"b.c": 1.5}, "d.e": MS, "s": ["X"]}, "d.e a.b.c s.0"),
}


@pytest.mark.parametrize("feed", TRADES)
def test_trades_are_found_among_an_exchanges_other_messages(feed):
    message, paths = TRADES[feed]
    others = [{"result": None, "id": 1}, {"op": "subscribe", "success": True}, {"channel": "heartbeat"}, b"", b"null"]
    settings = dict(zip(("time", "value", "series"), paths.split(), strict=True))
    assert ticks(*others, message, **settings) == [("X", US, 1.5)]


def test_each_element_has_its_own_fields_and_shares_the_outer_ones():
    message = {"s": "X", "data": [{"T": MS, "p": 1, "q": "2"}, {"T": MS + 1, "p": 3, "q": ""}]}
    settings = {"time": "data.T", "value": "data.p", "series": "s", "channels": "volume:sum"}
    assert ticks(message, channel_fields="volume=data.q", **settings) == [
        ("X", US, {"value": 1, "volume": 2}),
        ("X", US + 1000, 3),
    ]
    with pytest.raises(TercetError, match="'size', which is not among --channels"):
        ticks(message, channel_fields="size=data.q", **settings)


def metric(name, host, **fields):
    return {"fields": fields, "name": name, "tags": {"host": host}, "timestamp": MS // 1000}


@pytest.mark.parametrize(
    "settings",
    [
        {"value": "idle", "series": "host"},
        {"value": "fields.idle", "series": "tags.host", "time": "timestamp"},
    ],
)
def test_telegraf_alone_and_batched(settings):
    metrics = [metric("cpu", "a", idle=1), metric("mem", "a", used=9), metric("cpu", "b", idle=2)]
    assert ticks(*metrics, **settings) == ticks({"metrics": metrics}, **settings) == [("a", US, 1), ("b", US, 2)]


def test_paths_may_spell_the_envelope_out():
    batch = {"metrics": [metric("cpu", "a", idle=1)]}
    settings = {"time": "metrics.timestamp", "value": "metrics.fields.idle", "series": "metrics.name,metrics.tags.host"}
    assert ticks(batch, **settings) == [("cpu/a", US, 1)]


def unscaled(number):
    """Encodes a decimal's unscaled value as Kafka Connect does."""
    return b64encode(number.to_bytes(3, signed=True)).decode()


DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def row_schema(time_type, value_schema=DECIMAL):
    time = {"field": "time", "type": "int64", "name": time_type}
    return {"type": "struct", "fields": [time, {"field": "value"} | value_schema]}


@pytest.mark.parametrize(
    ("time_type", "written", "time_us"),
    [
        ("org.apache.kafka.connect.data.Timestamp", 86_400_000, 86_400_000_000),
        ("org.apache.kafka.connect.data.Date", 2, 2 * 86_400_000_000),
        ("io.debezium.time.Date", 2, 2 * 86_400_000_000),
        ("io.debezium.time.Timestamp", MS, US),
        ("io.debezium.time.MicroTimestamp", 5, 5),
        ("io.debezium.time.NanoTimestamp", 5000, 5),
        ("io.debezium.time.ZonedTimestamp", ISO, US),
    ],
)
def test_connect_logical_types(time_type, written, time_us):
    message = {"schema": row_schema(time_type), "payload": {"time": written, "value": unscaled(-12345)}}
    assert ticks(message, {"schema": None, "payload": None}) == [("default", time_us, -123.45)]


def change(operation, after, before=None):
    """Returns a change event of Debezium."""
    return {"before": before, "after": after, "source": {"table": "t", "ts_ms": MS + 1}, "op": operation, "ts_ms": 1}


@pytest.mark.parametrize("prefix", ["", "after.", "payload.after."])
def test_debezium_with_schemas(prefix):
    row = row_schema("io.debezium.time.MicroTimestamp")
    schema = {"type": "struct", "fields": [{"field": "before"} | row, {"field": "after"} | row]}
    one, two = ({"time": US, "value": unscaled(number)} for number in (150, 250))
    payloads = [change("r", one), change("u", two, one), change("d", None, two), change("t", None)]
    messages = [{"schema": schema, "payload": payload} for payload in payloads]
    settings = {"time": f"{prefix}time", "value": f"{prefix}value", "series": "source.table"}
    assert ticks(*messages, b"", **settings) == [("t", US, 1.5), ("t", US, 2.5)]
    assert ticks(*messages, where=["op!=u"], **settings) == [("t", US, 1.5)]


def test_debezium_without_schemas():
    assert ticks(change("c", {"time": 2, "value": {"scale": 1, "value": unscaled(15)}})) == [
        ("default", 2 * 86_400_000_000, 1.5)
    ]
    flattened = [{"time": MS, "value": value, "__deleted": deleted} for value, deleted in ((1, "false"), (2, "true"))]
    assert ticks(*flattened) == [("default", US, 1)]
    assert translate(change("c", {"time": MS, "value": unscaled(150)}))[1][0].reason == "bad_value"


@pytest.mark.parametrize(
    ("key", "path"),
    [(b"7", "@key"), (b'"7"', "@key"), (b'{"id": 7}', "@key.id"), (b'{"schema": {}, "payload": {"id": 7}}', "@key.id")],
)
def test_a_key_names_the_series_only_on_request(key, path):
    assert ticks({"time": MS, "value": 1}, key=key, series=path) == [("7", US, 1)]
    assert ticks({"time": MS, "value": 1}, key=key) == [("default", US, 1)]


@pytest.mark.parametrize(
    ("where", "values"),
    [("s=a", [1]), (["s=a", "s=b"], [1, 2]), (["s!=a", "ok=true"], [3]), (["value=2"], [2]), (["s=7"], [3])],
)
def test_filters(where, values):
    rows = [("a", True, 1), ("b", False, 2.0), ("7", True, 3)]
    messages = [{"time": MS, "s": name, "ok": ok, "value": value} for name, ok, value in rows]
    assert [value for *_, value in ticks(*messages, where=where, name="all")] == values


def test_a_local_time_leaves_with_its_zone():
    options = Options({"timezone": "Europe/Paris"})
    text = b'{"time": "2024-01-13 10:30:00", "value": 1}'
    feed = options.get(Feed)
    translator = MessageTranslator(TickExtractor(Columns(), feed, Relay()), feed)
    relayed, _ = translator.translate(Messages(text, np.array([[0, -1, -1, 0, len(text)]])))
    assert json.loads(relayed.texts[0])["time"] == ISO


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"cpu,host=a idle=1", "malformed"),
        (b'{"s": "\xff"}', "malformed"),
        (b"[" * 100_000, "malformed"),
        ({"schema": row_schema(""), "payload": {"value": "not base64!"}}, "malformed"),
        ({"schema": {"fields": [1]}, "payload": {}}, "malformed"),
        ({"s": "a", "value": 1}, "bad_time"),
        ({"s": "a", "time": "soon", "value": 1}, "bad_time"),
        ({"s": "a", "time": MS, "value": "1,5"}, "bad_value"),
        ({"s": "a", "time": MS, "value": {"x": 1}}, "bad_value"),
        ({"time": MS, "value": 1}, "bad_name"),
        ({"s": "*", "time": MS, "value": 1}, "bad_name"),
        ({"s": "a" * 257, "time": MS, "value": 1}, "bad_name"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_bad_message_is_rejected_and_affects_no_other(message, reason):
    good = {"s": "a", "time": MS, "value": 1}
    found, (reject,) = translate(good, message, good, series="s")
    assert (len(found), reject.offset, reject.reason) == (2, 1, reason)


@pytest.mark.parametrize(
    ("message", "is_rejected"),
    [
        ({"s": "X", "T": MS, "price": 2}, True),
        ({"s": "X", "T": MS, "price": "2.5e1"}, True),
        ({"s": "X", "T": MS, "p2": {"usd": 2}}, True),
        ({"s": "X", "T": MS, "p": None, "q": 2}, False),
        ({"s": "X", "T": MS, "e": "heartbeat", "up": True}, False),
        ({"T": MS, "sequence": 2}, False),
        ({"s": "X", "sequence": 2}, False),
    ],
)
def test_a_tick_whose_value_has_another_name_is_rejected_and_not_skipped(message, is_rejected):
    fields = {"time": "T", "value": "p", "series": "s"}
    good = {"s": "Y", "T": MS, "p": 1}
    ticks, rejects = translate(message, good, **fields)
    assert ticks == [("Y", US, 1)]
    assert [(json.loads(each.message), each.reason) for each in rejects] == [(message, "no_value_field")] * is_rejected
    assert translate(message, good, **fields, where=["p!=null"]) == (ticks, [])
