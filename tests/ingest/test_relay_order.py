"""`tercet ingest` on a real broker: wrong clocks, sources that must stay apart, and another app's ticks."""

import json
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from ingest.test_relay import FIELDS, MS, by_series, trade
from ingest.test_sources import CORES
from kafka import KafkaConsumer
from streams.managed import set_quota

from tercet.streams.ingest import merge
from tercet.streams.kafka import fetch
from tercet.streams.kafka.admin import connect
from tercet.streams.kafka.produce import home_partition, produce
from tercet.streams.tail import follow

DAY_MS = 86_400_000


def reading(sensor, number, error_ms=0):
    return json.dumps({"s": sensor, "T": MS + 1000 * number + error_ms, "p": number}).encode()


def test_readings_dated_ahead_make_no_other_sensor_late(harness, monkeypatch):
    monkeypatch.setattr(fetch, "_MAX_PARTITION_BYTES", 1)  # a batch at a time
    monkeypatch.setattr(merge, "_READ_AHEAD_TICKS", 0)
    monkeypatch.setattr(merge, "_MIN_READ_AHEAD_TICKS", 200)
    began_ms = time.time() * 1000
    for first in range(0, 2400, 300):
        records = [(number % 3, None, reading(f"S{number % 5}", number)) for number in range(first, first + 300)]
        if first in (300, 1200):
            records[100:100] = [(1, None, reading("fast", first + number, DAY_MS)) for number in range(first // 2)]
        produce(harness.kafka, harness.topic, records)
    harness.relay(*FIELDS)
    relayed = harness.ticks()
    assert len(relayed.pop("fast")) == 750
    assert relayed == {f"S{sensor}": list(range(sensor, 2400, 5)) for sensor in range(5)}
    settings = {"bootstrap_servers": harness.kafka.broker, "auto_offset_reset": "earliest"}
    with closing(KafkaConsumer(harness.cluster.topics.ticks, consumer_timeout_ms=60_000, **settings)) as consumer:
        assert next(consumer).timestamp >= began_ms


def test_two_sources_stop_the_relay_before_it_commits(harness):
    harness.write(json.dumps(metric).encode() for metric in CORES)
    flags = ["--value", "idle", "--series", "host", "--where", "name=cpu"]
    assert "--series host,cpu" in harness.relay(*flags, status=1)
    harness.relay(*flags, "--where", "cpu=cpu-total")
    assert harness.ticks() == {"a": [1, 1]}
    assert not list(follow(harness.kafka, "rejects", lambda: True))


def test_ticks_that_another_app_forwards_are_relayed_once(harness):
    with connect(harness.kafka.model_copy(update={"app": f"{harness.kafka.app}-old"})) as old:
        old.ensure_topics()
        old.end_offsets(old.topics.ticks, 2)
    tick = [json.dumps({"time": MS + 1000 * number, "value": number}).encode() for number in range(4)]
    home = home_partition(b"north", 2)
    records = [
        (home, b"north", tick[0]),
        (1 - home, b"north", tick[1]),
        (1 - home, b"north", tick[2]),
        (home, b"north", b"[%s,%s]" % (tick[1], tick[2])),  # as a worker forwards them
        (1 - home, None, tick[3].replace(b"{", b'{"series": "north", ')),  # which a worker rejects
    ]
    produce(harness.kafka, old.topics.ticks, records)
    harness.arguments[1] = old.topics.ticks
    assert "2 left for the copies" in harness.relay()
    assert harness.ticks() == {"north": [0, 1, 2, 3]}


@pytest.mark.soak
def test_a_backlog_drains_under_a_produce_quota(harness):
    harness.write(map(trade, range(150_000)))
    set_quota(SimpleNamespace(kafka=harness.kafka, admin=harness.cluster.admin), producer_byte_rate=128_000)
    relay = harness.start(*FIELDS, "--exit", "--stall-timeout", "30s")
    stderr = relay.communicate()[1]
    assert relay.returncode == 0, stderr
    assert "throttling" in stderr
    assert harness.ticks() == by_series(150_000)
