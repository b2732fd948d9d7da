"""`tercet init --topic` finds the format and the paths of messages in well-known shapes, with made-up numbers."""

import json
from datetime import timedelta

import numpy as np
import pytest
from ingest.serializers import MS, TIME, as_fetch, gauge_data, influx_line, otlp_binary, otlp_json

from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Options
from tercet.streams.ingest.propose import propose_for

NOISE = np.random.default_rng(0).normal(size=120).round(2).tolist()


def sensor(number):
    return f"s{number % 3}"


def moment(number):
    return TIME + timedelta(minutes=number // 3)


def level(number):
    return 100 * (1 + number % 3) + NOISE[number]


def binance(n):
    time_ms = MS + 1000 * n
    trade = {
        "e": "trade",
        "E": time_ms + 5,
        "s": sensor(n),
        "t": 1_500_000_000 + n,
        "p": str(level(n)),
        "q": str(n % 7),
    }
    return {"stream": f"{sensor(n)}@trade", "data": trade | {"T": time_ms, "m": n % 2 == 0}}


def kraken(n):
    trade = {"symbol": sensor(n), "side": "buy", "qty": 0.1 * n, "price": level(n), "timestamp": moment(n).isoformat()}
    return {"channel": "trade", "data": [trade, trade]} if n % 10 else {"channel": "heartbeat"}


def debezium(n):
    after = {"id": n, "updated_at": MS + n, "measuredAt": MS + 60_000 * n, "meter_id": n % 3, "kwh": level(n)}
    return {"before": None, "after": after, "source": {"table": "t", "ts_ms": MS + n}, "op": "c", "ts_ms": MS + n}


def telegraf(n):
    tags = {"host": f"h{n % 2}", "region": f"r{n % 2}", "cpu": f"cpu{n % 4 // 2}"}
    return {"name": "cpu", "tags": tags, "fields": {"cores": 4, "idle": level(n)}, "timestamp": MS // 1000 + n // 4}


def without_names(n):
    return {"when": moment(n).isoformat(), "kind": "xy"[n % 2], "place": sensor(n), "bytes": 1e9 + 1e6 * level(n)}


def two_labels(n):
    return {"time": MS + 1000 * (n // 6), "station": sensor(n), "depth": "ab"[n % 6 // 3], "value": NOISE[n]}


SHAPES = {
    "Binance": (binance, {"value": "data.p", "time": "data.T", "series": "data.s"}),
    "Kraken": (kraken, {"value": "data.price", "time": "data.timestamp", "series": "data.symbol"}),
    "Debezium": (debezium, {"value": "kwh", "time": "measuredAt", "series": "meter_id"}),
    "Telegraf": (telegraf, {"value": "idle", "time": "time", "series": "host,cpu"}),
    "no telling names": (without_names, {"value": "bytes", "time": "when", "series": "place"}),
    "two labels": (two_labels, {"value": "value", "time": "time", "series": "station,depth"}),
    "one series": (lambda n: {"x": NOISE[n], "side": "ab"[n % 2]}, {"value": "x", "time": "@timestamp", "name": "t"}),
    "taking turns": (lambda n: {"x": level(n), "of": sensor(n)}, {"value": "x", "time": "@timestamp", "series": "of"}),
    "a state": (
        lambda n: {"x": level(n // 20), "is": sensor(n // 20)},
        {"value": "x", "time": "@timestamp", "name": "t"},
    ),
    "numbers": (
        lambda n: (sensor(n).encode(), b"%f" % level(n)),
        {"format": "number", "value": "value", "time": "@timestamp", "series": "@key"},
    ),
    "Influx": (
        lambda n: influx_line(sensor(n), moment(n), level(n)),
        {"format": "influx", "value": "speed", "time": "time", "series": "sensor"},
    ),
    **{
        encode.__name__: (
            lambda n, encode=encode: encode(gauge_data(sensor(n), moment(n), level(n))),
            {"format": "otlp", "value": "road.speed", "time": "time", "series": "sensor.id"},
        )
        for encode in (otlp_binary, otlp_json)
    },
}


def propose(make, **given):
    records = [json.dumps(each).encode() if type(each) is dict else each for each in map(make, range(len(NOISE)))]
    return propose_for([(0, as_fetch(*records))], Options(given), "t")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_settings_of(shape):
    make, settings = SHAPES[shape]
    proposal = propose(make)
    assert proposal.settings == settings
    assert len(proposal.ticks) >= len(NOISE)


def test_what_is_given_is_kept():
    proposal = propose(binance, value="data.q", where=["data.s!=s0"])
    assert proposal.settings == {"time": "data.T", "series": "data.s"}
    assert {tick["series"] for tick in proposal.ticks} == {"s1", "s2"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\0\0\0\0\7\2a", "give --registry URL"),
        (b"some words", "malformed"),
        ({"id": 5, "text": "a"}, "no field of t holds a measurement"),
    ],
)
def test_a_topic_with_nothing_to_propose(message, cause):
    with pytest.raises(TercetError, match=cause):
        propose(lambda _: message)
