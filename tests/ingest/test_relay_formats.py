"""Other people's formats on a real broker: from their own serializers to decisions, and `init --topic`."""

import json
import tomllib
from datetime import datetime
from pathlib import Path

import pytest
import synthetic
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from ingest.conftest import TIMEOUT_S
from ingest.registries import apicurio
from ingest.serializers import (
    avro_record,
    confluent,
    gauge_data,
    influx_line,
    logical,
    otlp_binary,
    otlp_json,
    proto_class,
)
from ingest.test_relay import KILLED_AT_COMMIT, get, scrape
from mined import calls, later, records, run, wave_library
from streams.rig import App, wait_for
from streams.scenario import by_series

from tercet.schemas.time import END_OF_DATA_US, iso
from tercet.streams.broker import free_port
from tercet.streams.kafka.produce import produce
from tercet.streams.registry import publish
from tercet.streams.tail import follow

PROTO = """
    syntax = "proto3";
    package roads;
    import "google/protobuf/timestamp.proto";
    message Reading { string sensor = 1; google.protobuf.Timestamp time = 2; double speed = 3; %s }
"""


def avro_writers(url, topic):
    """The second schema has another order, another unit of time, and a field whose type is in another schema."""
    first = avro_record("Reading", sensor="string", time=logical("long", "timestamp-millis"), speed="double")
    lane = {"type": ["null", "roads.Lane"], "default": None}
    second = avro_record(
        "Reading", lane=lane, speed="double", time=logical("long", "timestamp-micros"), sensor="string"
    )
    SchemaRegistryClient({"url": url}).register_schema(
        "lane", Schema(json.dumps(avro_record("roads.Lane", n="int")), "AVRO")
    )
    second = Schema(json.dumps(second), "AVRO", [SchemaReference("roads.Lane", "lane", 1)])
    return [writer(confluent(url, topic, schema), lane={"n": 1}) for schema in (first, second)]


def text_time_writers(url, topic, schemas):
    return [writer(confluent(url, topic, schema), format_time=datetime.isoformat) for schema in schemas]


def writer(serialize, format_time=lambda time: time, **more):
    return lambda sensor, time, speed: serialize({"sensor": sensor, "time": format_time(time), "speed": speed} | more)


def formats(url):
    """Returns, by name, each format's flags, and what makes its writers for before and after a change."""
    by_registry = ["--registry", url, "--value", "speed", "--series", "sensor"]
    protos = [proto_class(PROTO % added, "Reading") for added in ("", "int32 lane = 4;")]
    json_schemas = [{"title": "Reading", "type": "object", "properties": added} for added in ({}, {"lane": {}})]
    return {
        "avro": (by_registry, lambda topic: avro_writers(url, topic)),
        "protobuf": (by_registry, lambda topic: text_time_writers(url, topic, protos)),
        "json-schema": (by_registry, lambda topic: text_time_writers(url, topic, json_schemas)),
        "influx": (
            ["--format", "influx", "--value", "speed", "--series", "sensor"],
            lambda _: [influx_line, lambda *reading: influx_line(*reading, lane=1)],
        ),
        "otlp": (
            ["--format", "otlp", "--value", "road.speed", "--series", "sensor.id"],
            lambda _: [
                lambda *reading, encode=encode: encode(gauge_data(*reading)) for encode in (otlp_binary, otlp_json)
            ],
        ),
    }


def check_decisions_equal_replays(harness, url, names, tmp_path):
    """Each format has a topic and two series of its own. Its relay is killed just after and just before a commit."""
    library = wave_library()
    with App(harness.kafka.broker, tmp_path, partitions=2) as app:
        publish(app.kafka, library)
        worker = app.worker()
        expected = {}
        for name in names:
            flags, make_writers = formats(url)[name]
            topic = f"{harness.topic}-{name}"
            app.admin.create_topics({topic: {"num_partitions": 2}})
            app.cluster.end_offsets(topic, 2)
            ticks = later(synthetic.waves(2, 240, seed=3))
            ticks = ticks.with_columns(series=name + ticks["series"])
            expected |= by_series(records(ticks, library, app=app.kafka.app))
            old, new = make_writers(topic)
            readings = ticks.select("series", "time", "value").rows()
            messages = [(old if number < 250 else new)(*reading) for number, reading in enumerate(readings)]
            messages.insert(300, messages[300][:9])
            for first in range(0, len(messages), 40):
                produce(
                    app.kafka, topic, [(first // 40 % 2, None, message) for message in messages[first : first + 40]]
                )

            harness.arguments = ["ingest", topic, *app.flags, *flags]
            for moment in ("after", "before"):
                assert harness.start(program=("-c", KILLED_AT_COMMIT, moment)).wait(TIMEOUT_S) == -9
            assert "Relayed 0 " not in harness.relay()
        app.send((series.encode(), {"time": iso(END_OF_DATA_US), "heartbeat": True}) for series in expected)
        app.catch_up()
        assert by_series(app.read("decisions")) == expected, worker.log
        assert all(len(calls(decisions)) > 20 for decisions in expected.values())
        assert [reject["reason"] for reject in app.read("rejects")] == ["malformed"] * len(names)


def test_avro_reaches_replays_decisions_across_kills_and_a_change_of_schema(harness, registry, tmp_path):
    check_decisions_equal_replays(harness, registry.url, ["avro"], tmp_path)


def test_every_format_does_with_a_real_registry(harness, tmp_path):
    with apicurio(tmp_path / "apicurio") as url:
        check_decisions_equal_replays(harness, url, list(formats(url)), tmp_path)


def test_a_registry_that_is_away_holds_the_relay_up(harness, registry, monkeypatch):
    old, new = avro_writers(registry.url, harness.topic)
    readings = [("a", synthetic.START.replace(minute=number), number) for number in range(20)]
    messages = [old(*reading) for reading in readings[:10]] + [new(*reading) for reading in readings[10:]]
    monkeypatch.setenv("TERCET_REGISTRY_TOKEN", "hunter2")
    registry.authorization = "Bearer hunter2"
    port = free_port()
    flags = ["--registry", registry.url, "--value", "speed", "--series", "sensor"]
    harness.write(messages[:10])
    relay = harness.start(*flags, "--metrics-port", str(port))
    harness.wait_for({"a": list(range(10))})

    registry.fault = (503, b"hunter2")
    harness.write(messages[10:])
    wait_for(lambda: scrape(port, harness.topic)["waiting_for_registry", None])
    wait_for(lambda: scrape(port, harness.topic)["lag_messages", None] == 10)
    with pytest.raises(OSError, match="503"):
        get(port, "/readyz")
    registry.fault = None
    harness.wait_for({"a": list(range(20))})
    assert get(port, "/readyz") == "OK"
    relay.terminate()
    stderr = relay.communicate()[1]
    assert all(part in stderr for part in ("answers 503", "answers again", "Relayed 20 ticks"))
    assert "hunter2" not in stderr
    assert not list(follow(harness.kafka, "rejects", lambda: True))


def test_a_renamed_value_raises_the_alerts_gauge_and_a_second_relay_takes_up_its_ticks(harness, registry):
    def reading(field, number):
        schema = avro_record("Reading", sensor="string", time="long", **{field: "double"})
        return confluent(registry.url, harness.topic, schema)({"sensor": "a", "time": 60 * number, field: number})

    def is_waiting():
        return scrape(port, harness.topic)["waiting_for_ticks", None]

    port = free_port()
    flags = ["--registry", registry.url, "--series", "sensor"]
    harness.write([reading("speed", 0)])
    harness.start(*flags, "--value", "speed", "--metrics-port", str(port))
    harness.wait_for({"a": [0]})
    assert not is_waiting()
    harness.write([reading("kph", 1)])
    wait_for(is_waiting)
    harness.relay(*flags, "--value", "kph", "--relay", "renamed")
    harness.write([reading("speed", 2)])
    harness.wait_for({"a": [0, 1, 2]})
    wait_for(lambda: not is_waiting())


def test_init_proposes_what_the_dry_run_and_the_relay_then_use(harness, registry, capsys):
    old, _ = avro_writers(registry.url, harness.topic)
    readings = synthetic.waves(2, 50).select("series", "time", "value").rows()
    harness.write(old(*reading) for reading in readings)
    cluster = ["--broker", harness.kafka.broker, "--app", "new"]
    stderr = harness.relay(status=1)
    assert "give --registry URL" in stderr
    assert not any(advice in stderr for advice in ("--time", "tail rejects"))
    assert "give --registry URL" in run(capsys, "init", "--topic", harness.topic, *cluster)[2]

    status, out, err = run(capsys, "init", "--topic", harness.topic, "--registry", registry.url, *cluster)
    assert status == 0, err
    assert "--time time --value speed --series sensor" in err
    assert tomllib.loads(Path("tercet.toml").read_text())["layers"] == "5m,1m,1m"
    status, out, err = run(capsys, "ingest", harness.topic, "--dry-run")
    assert (status, "Nothing was written" in err) == (0, True)
    expected = [(series, time.isoformat().replace("+00:00", "Z"), value) for series, time, value in readings]
    assert sorted(tuple(json.loads(line).values()) for line in out.splitlines()) == sorted(expected)
    assert harness.cluster.describe_topic("new.ticks") is None
    status, _, err = run(capsys, "ingest", harness.topic, "--dry-run", "--value", "sped")
    assert (status, "has the fields sensor, time, speed" in err) == (1, True)
    assert "Relayed 100 ticks" in harness.relay()

    with_login = registry.url.replace("//", "//ann:hunter2@")
    status, out, err = run(capsys, "init", "--topic", harness.topic, "--registry", with_login, "--force")
    assert status == 0, err
    assert "hunter2" not in out + err + Path("tercet.toml").read_text()
