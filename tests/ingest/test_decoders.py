"""Avro, Protobuf, JSON Schema, Influx, OTLP and bare numbers, as their own serializers write them."""

import json
import sys
from datetime import date
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.serialization import MessageField
from google.protobuf.json_format import ParseDict
from ingest.serializers import (
    ISO,
    MS,
    TIME,
    as_fetch,
    avro_record,
    confluent,
    gauge_data,
    influx_line,
    logical,
    mutations,
    otlp_binary,
    otlp_json,
    proto_class,
    relayed,
    ticks,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from tercet.schemas.errors import TercetError
from tercet.schemas.settings import Options
from tercet.streams.ingest.decoders.base import MAX_ENCODED_BYTES
from tercet.streams.ingest.progress import RelayProgress
from tercet.streams.ingest.translate import MessageTranslator

MILLIS = logical("long", "timestamp-millis")
READING = avro_record("Reading", series="string", time=MILLIS, value="double")
ROW = {"series": "a", "time": TIME, "value": 1.5}
TICK = ("a", ISO, 1.5)

PLACE_PROTO = 'syntax = "proto3"; package acme; message Place { string sensor = 1; }'
READING_PROTO = """
    syntax = "proto3";
    package acme;
    import "place.proto";
    import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "google/type/date.proto";
    import "google/type/datetime.proto";
    import "google/type/money.proto";
    message Batch {
      message Reading {
        enum Quality { UNKNOWN = 0; GOOD = 1; }
        Place place = 1;
        google.protobuf.Timestamp time = 2;
        double value = 3 [(confluent.field_meta) = {doc: "km/h"}];
        optional double maybe = 4;
        google.protobuf.Int64Value wrapped = 5;
        Quality quality = 6;
        map<string, double> extra = 7;
        confluent.type.Decimal exact = 8;
        google.protobuf.Duration wait = 9;
        google.protobuf.Struct free = 10;
        google.protobuf.Any packed = 11;
        google.type.Date day = 12;
        google.type.DateTime local = 13;
        google.type.Money toll = 14;
        Reading previous = 15;
      }
      repeated Reading readings = 1;
    }
"""
PROTO_ROW = {"place": {"sensor": "a"}, "time": ISO, "value": 1.5}


def avro(schema, row):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, row)
    return buffer.getvalue()


def protobuf(fields, name="Batch.Reading"):
    message_class = proto_class(READING_PROTO, name, place=PLACE_PROTO)
    return ParseDict(fields, message_class(), descriptor_pool=message_class.DESCRIPTOR.file.pool).SerializeToString()


def register_proto(registry):
    """Registers source, as Java's serializer does, and returns the prefix of a `Batch.Reading`."""
    registry.register("acme/place", PLACE_PROTO, "PROTOBUF")
    references = [{"name": "place.proto", "subject": "acme/place", "version": 1}]
    return registry.register("t-value", READING_PROTO, "PROTOBUF", references) + b"\4\0\0"


# Avro


def test_avro_evolves_with_references_keys_and_aliases(registry, caplog):
    place = avro_record("acme.Place", road="string")
    registry.register("place", place)
    renamed = {"type": ["null", "float"], "aliases": ["speed"]}
    first = avro_record("Reading", time=MILLIS, speed="int", place="acme.Place")
    second = avro_record(
        "Reading", rain="double", time=logical("long", "timestamp-micros"), kph=renamed, place="acme.Place"
    )
    references = [SchemaReference("acme.Place", "place", 1)]
    old, new = (confluent(registry.url, "t", Schema(json.dumps(each), "AVRO", references)) for each in (first, second))
    key = confluent(registry.url, "t", avro_record("Key", id="long"), MessageField.KEY)({"id": 7})
    row = {"time": TIME, "place": {"road": "A1"}}
    heartbeat = confluent(registry.url, "t", avro_record("Heartbeat", time=MILLIS))(row)
    values = [old(row | {"speed": 80}), new(row | {"kph": 0.5, "rain": 2}), new(row | {"rain": 3}), heartbeat, None]
    settings = {"registry": registry.url, "value": "speed", "series": "place.road,@key.id", "channels": "rain"}
    assert ticks(*((key, value) for value in values), **settings) == [
        ("A1/7", ISO, 80),
        ("A1/7", ISO, 0.5, 2),
        ("A1/7", ISO, 3),
    ]
    assert [record.message for record in caplog.records if record.name.startswith("tercet")] == [
        "The registry's schema 3 has no field 'speed', so its messages give no value."
    ]


@pytest.mark.parametrize(
    ("kind", "written", "time"),
    [
        (logical("long", "timestamp-millis"), 5, "1970-01-01T00:00:00.005000Z"),
        (logical("long", "timestamp-nanos"), -5000, "1969-12-31T23:59:59.999995Z"),
        (["null", logical("long", "local-timestamp-micros")], MS * 1000, "2024-01-13T08:30:00Z"),
        (logical("int", "date"), date(2024, 1, 13), "2024-01-12T23:00:00Z"),
        ({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}, 5, "1970-01-01T00:00:00.000005Z"),
        (logical("long", "some-later-type"), MS, ISO),
    ],
)
def test_avro_times_and_decimals(registry, kind, written, time):
    schema = avro_record("R", time=kind, value=logical("bytes", "decimal", precision=9, scale=2), until=MILLIS)
    message = avro(schema, {"time": written, "value": Decimal("-123.45"), "until": 2**63 - 1})
    settings = {"registry": registry.url, "timezone": "Europe/Paris"}
    assert ticks(registry.register("t", schema) + message, **settings) == [("default", time, -123.45)]


def test_debezium_in_avro(registry):
    number = avro_record("Number", scale="int", value="bytes") | {
        "connect.name": "io.debezium.data.VariableScaleDecimal"
    }
    row = avro_record("Value", time={"type": "int", "connect.name": "io.debezium.time.Date"}, speed=number)
    bad_default = {"type": ["null", "string"], "default": 5}  # which registries have accepted
    schema = avro_record(
        "Envelope", before=["null", row], after=["null", "Value"], op="string", note=["null", "string"]
    )
    prefix = registry.register("t", schema | {"fields": [*schema["fields"][:3], {"name": "note"} | bad_default]})
    after = {"time": 2, "speed": {"scale": 1, "value": b"\x0f"}}
    messages = [prefix + avro(schema, event) for event in ({"after": after, "op": "c"}, {"before": after, "op": "d"})]
    assert ticks(*messages, registry=registry.url, value="speed") == [("default", "1970-01-03T00:00:00Z", 1.5)]


def test_a_schema_of_one_number_or_of_several_types(registry):
    number = confluent(registry.url, "t", {"type": "double"})(2.5)
    key = confluent(registry.url, "t", {"type": "string"}, MessageField.KEY)("a" * 100)
    assert ticks((key, number), registry=registry.url, time="@timestamp", series="@key") == [("a" * 100, ISO, 2.5)]
    registry.register("reading", READING)
    prefix = registry.register(
        "any", ["null", "Reading"], references=[{"name": "Reading", "subject": "reading", "version": 1}]
    )
    assert ticks(prefix + b"\2" + avro(READING, ROW), registry=registry.url) == [TICK]


def test_ids_in_headers_json_schema_and_plain_json_share_a_topic(registry):
    headers = []
    in_header = confluent(registry.url, "t", READING, **{"schema.id.serializer": header_schema_id_serializer})
    bare = in_header(ROW, headers)
    assert bare == avro(READING, ROW)
    plain = ROW | {"time": ISO}
    framed_json = confluent(registry.url, "t", {"title": "R", "type": "object", "properties": {}})(plain)
    assert ticks((None, bare, headers), framed_json, json.dumps(plain).encode(), registry=registry.url) == [TICK] * 3
    assert "give --registry URL" in relayed((None, bare, headers))[1][0][2]


def test_avro_by_a_file(tmp_path):
    (tmp_path / "acme.Place.avsc").write_text(json.dumps(avro_record("acme.Place", id="long", time=MILLIS)))
    (tmp_path / "r.avsc").write_text(json.dumps(avro_record("R", place="acme.Place", value="double")))
    row = {"place": {"id": 0, "time": TIME}, "value": 1.5}
    bare = avro(fastavro.schema.load_schema(str(tmp_path / "r.avsc")), row)
    messages = [bare, b"\0\0\0\0\7" + bare, b"\xc3\x01" + bytes(8) + bare, bare + b"\0"]
    found, rejects = relayed(*messages, schema=tmp_path / "r.avsc", time="place.time", series="place.id")
    assert found == [("0", ISO, 1.5)] * 3
    assert rejects == [(3, "malformed", "it is not Avro of --schema: it is longer than its schema says")]


# Protobuf


def test_protobuf_types(registry):
    prefix = register_proto(registry)
    full = PROTO_ROW | {
        "maybe": 0,
        "wrapped": "2",
        "quality": "GOOD",
        "extra": {"rain": 3},
        "exact": {"value": "/8fP", "scale": 2},
        "wait": "1.5s",
        "free": {"a": [{"b": 4}]},
        "packed": {"@type": "type.googleapis.com/acme.Batch.Reading", "value": 5},
        "toll": {"units": 6, "nanos": 250_000_000},
        "previous": {"value": 7},
        "day": {"year": 2024, "month": 1, "day": 13},
        "local": {"year": 2024, "month": 1, "day": 13, "hours": 10, "minutes": 30, "time_zone": {"id": "Europe/Paris"}},
    }
    messages = [prefix + protobuf(full), prefix + protobuf(PROTO_ROW | {"value": 0})]
    paths = ["maybe", "wrapped", "extra.rain", "exact", "wait", "free.a.0.b", "packed.value", "toll", "previous.value"]
    channels = {f"c{index}": path for index, path in enumerate(paths)}
    settings = {"registry": registry.url, "series": "place.sensor"}
    mapped = {"channels": list(channels), "channel_fields": [f"{name}={path}" for name, path in channels.items()]}
    assert ticks(*messages, **settings, **mapped) == [(*TICK, 0, 2, 3, -143.85, 1.5, 4, 5, 6.25, 7), ("a", ISO, 0)]
    assert ticks(*messages, **settings, time="local", where=["quality=GOOD", "day=2024-01-13"]) == [TICK]


def test_protobuf_whose_value_is_renamed_is_rejected_beside_the_older_schemas_ticks(registry):
    source = 'syntax = "proto3"; message Reading { string series = 1; string time = 2; double value = 3; }'
    body = proto_class(source, "Reading")(series="a", time=ISO, value=1.5).SerializeToString()
    old, new = (registry.register("t", each, "PROTOBUF") for each in (source, source.replace("value", "kph")))
    found, rejects = relayed(new + b"\0" + body, old + b"\0" + body, registry=registry.url)
    assert found == [TICK]
    assert [(offset, reason) for offset, reason, _ in rejects] == [(0, "no_value_field")]


def test_protobuf_by_confluents_serializer(registry):
    """It registers descriptors, and not source."""
    batch = confluent(registry.url, "t", proto_class(READING_PROTO, "Batch", place=PLACE_PROTO))
    key = confluent(registry.url, "t", proto_class(READING_PROTO, "Place", place=PLACE_PROTO), MessageField.KEY)
    record = (key({"sensor": "k"}), batch({"readings": [PROTO_ROW, PROTO_ROW | {"value": 2}]}))
    settings = {"time": "readings.time", "value": "readings.value", "series": "@key.sensor,readings.place.sensor"}
    assert ticks(record, registry=registry.url, **settings) == [("k/a", ISO, 1.5), ("k/a", ISO, 2)]


def test_protobuf_by_a_file(tmp_path):
    (tmp_path / "place.proto").write_text(PLACE_PROTO)
    (tmp_path / "acme").mkdir()
    schema = tmp_path / "acme/reading.proto"
    schema.write_text(READING_PROTO)
    bare = protobuf(PROTO_ROW)
    settings = {"schema": schema, "series": "place.sensor"}
    assert ticks(bare, b"\0\0\0\0\7\0" + bare, message_type="Batch.Reading", **settings) == [TICK] * 2
    batch = protobuf({"readings": [PROTO_ROW]}, "Batch")
    assert ticks(batch, schema=schema, time="readings.time", value="readings.value", name="a") == [TICK]
    schema.write_text(READING_PROTO + "message Other {}")
    found, [(_, _, detail)] = relayed(b"\0\0\0\0\7\4\0\0" + bare, bare, **settings)
    assert found == [TICK]
    assert "several types (Batch, Other): choose one with --message-type" in detail


@pytest.mark.parametrize(
    ("kind", "text", "references", "cause"),
    [
        ("AVRO", '{"type": "record"}', [], "not valid Avro"),
        ("PROTOBUF", "message {", [], "not valid Protobuf"),
        ("PROTOBUF", PLACE_PROTO, [{"name": "../out.proto", "subject": "place", "version": 1}], "not a relative path"),
    ],
)
def test_a_schema_that_cannot_be_used_stops_the_relay(registry, kind, text, references, cause):
    registry.register("place", PLACE_PROTO, "PROTOBUF")
    with pytest.raises(TercetError, match=f"cannot use the registry's schema 2: .*{cause}"):
        relayed(registry.register("t", text, kind, references) + b"\0", registry=registry.url)


def test_a_missing_extra_is_named(registry, monkeypatch):
    monkeypatch.delitem(sys.modules, "tercet.streams.ingest.decoders.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(TercetError, match=r'schema 1 is Avro, .* pip install "fastavro>=[\d.]+"$'):
        relayed(registry.register("t", READING), registry=registry.url)


# Influx, OTLP and bare numbers


def test_influx():
    name = 'a b,c="d'
    lines = [
        influx_line(name, TIME, 1.5, note='x="1"\nroad speed=9', cars=3),
        b"# it's \"odd",
        b"road,sensor=b speed=2i\r",
        b"",
    ]
    settings = {"format": "influx", "value": "speed", "series": "sensor", "channels": "cars"}
    assert ticks(b"\n".join(lines), None, **settings) == [(name, ISO, 1.5, 3), ("b", ISO, 2)]
    found, rejects = relayed(b"road speed=\nroad,sensor=b speed=2 1705138200\nroad", **settings)
    assert found == [("b", ISO, 2)]
    assert [(reason, detail[:7]) for _, reason, detail in rejects] == [("malformed", "line 1:")]


@pytest.mark.parametrize("encode", [otlp_binary, otlp_json])
def test_otlp(encode):
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], Resource({"host.name": "h", "cpu": "all"}), shutdown_on_exit=False).get_meter("m")
    gauge = meter.create_gauge("system.cpu.utilization")
    gauge.set(0.0, {"cpu": 0, "idle": True})
    gauge.set(0.25, {"idle": False, "cpu": 1})
    meter.create_counter("requests").add(7)
    histogram = meter.create_histogram("latency")
    histogram.record(2)
    histogram.record(5)
    message = encode(reader.get_metrics_data())

    def values(**settings):
        return [(series, *numbers) for series, _, *numbers in ticks(message, format="otlp", **settings)]

    assert values(value="system.cpu.utilization", series="host.name,cpu") == [("h/0", 0), ("h/1", 0.25)]
    assert values(where=["idle=true"], series="resource.cpu,attributes.cpu") == [("all/0", 0)]
    assert values(where=["name=requests"], series="@measurement") == [("requests", 7)]
    assert values(value="max", channels="count,sum", series="host.name") == [("h", 5, 2, 7)]
    with pytest.raises(TercetError, match="two sources"):
        values(value="system.cpu.utilization", series="host.name")
    assert ticks(encode(gauge_data("a", TIME, 1.5)), format="otlp", series="sensor.id") == [TICK]


def test_bare_numbers_and_the_fields_of_a_record():
    later = "2024-01-13T09:30:01Z"
    assert ticks((b"a", b"1.5"), b" -2e1\n", format="number") == [TICK, ("default", later, -20)]
    headers = [("site.id", b"old"), ("site.id", b"a"), ("at", (MS + 1000).to_bytes(8)), ("empty", None)]
    settings = {"time": "@header.at", "series": "@header.site.id"}
    assert ticks((None, b"1.5", headers), format="number", **settings) == [("a", later, 1.5)]
    own = b'{"value": 2, "@timestamp": "2020-01-01T00:00:00Z"}'
    assert ticks(b'{"value": 1.5}', own, time="@timestamp", name="a") == [TICK, ("a", "2020-01-01T00:00:00Z", 2)]


# Bad messages


def messages_and_settings(registry):
    """Returns a good message of each format, by name, with the settings that read it."""
    data = gauge_data("a", TIME, 1.5)
    by_registry = {"registry": registry.url}
    return {
        "Avro": (registry.register("t", READING) + avro(READING, ROW), by_registry),
        "Protobuf": (register_proto(registry) + protobuf(PROTO_ROW), by_registry | {"series": "place.sensor"}),
        "Influx": (influx_line("a", TIME, 1.5), {"format": "influx", "value": "speed", "series": "name,sensor"}),
        "binary OTLP": (otlp_binary(data), {"format": "otlp", "series": "name,sensor.id,service.name"}),
        "OTLP in JSON": (otlp_json(data), {"format": "otlp", "series": "name,sensor.id,service.name"}),
        "number": (b"1.5", {"format": "number", "name": "a", "time": "@key"}),
    }


def test_a_damaged_or_oversized_message_is_at_most_one_reject_and_affects_no_other(registry):
    key = ISO.encode()
    for name, (good, settings) in messages_and_settings(registry).items():
        translator = MessageTranslator.of(Options(settings))
        (expected,) = translator.translate(as_fetch((key, good)))[0].texts
        rejected = 0
        for damaged in [*mutations(good, 40), good + b" " * MAX_ENCODED_BYTES]:
            found, rejects = translator.translate(as_fetch((key, good), (key, damaged), (key, good)))
            assert set(found.texts[found.offsets != 1]) == {expected}, name
            assert [reject.offset for reject in rejects] in ([], [1]), name
            rejected += len(rejects)
        assert rejects[0].reason == "too_large", name
        assert rejected > 20, name


def test_a_few_bytes_cannot_take_any_time_or_memory(registry):
    nulls = avro_record("Nulls", time=MILLIS, value="double", rest={"type": "array", "items": avro_record("Empty")})
    chain = avro_record("Chain", rest=["null", "Chain"], time=MILLIS, value="double")
    start = registry.register("t", nulls) + avro(nulls, ROW | {"rest": []})[:-1]
    link = avro(chain, ROW)
    messages = [
        start + b"\4\0",
        start + b"\xfe" + b"\xff" * 7 + b"\1\0",
        registry.register("t", chain) + b"\2" + link + link[1:],
        registry.register("t", chain) + b"\2" * 500_000,
        register_proto(registry)[:5] + b"\0" + b"\n\0" * 300_000,
    ]
    found, rejects = MessageTranslator.of(Options({"registry": registry.url})).translate(as_fetch(*messages))
    assert found.offsets.tolist() == [0, 2]
    assert [(each.offset, each.reason) for each in rejects] == [(1, "malformed"), (3, "malformed"), (4, "too_large")]


def test_a_format_that_was_not_asked_for_is_named(registry):
    messages = {name: message for name, (message, _) in messages_and_settings(registry).items()}
    for message, settings, advice in [
        (messages["Avro"], {}, "Avro or Protobuf from a schema registry: give --registry URL"),
        (messages["Protobuf"], {}, "give --registry URL"),
        (messages["Avro"][5:], {}, "such as Avro or Protobuf: give its --schema FILE"),
        (messages["Influx"], {}, "Influx line protocol: give --format influx"),
        (messages["binary OTLP"], {}, "give --format otlp"),
        (messages["OTLP in JSON"], {}, "give --format otlp"),
        (messages["number"], {}, "give --format number"),
        (b'{"time": 1, "value": 2}', {"format": "influx"}, "JSON: leave --format"),
        (messages["Influx"], {"format": "otlp"}, "give --format influx"),
        (b"\0\0\0\0\x63\2", {"registry": registry.url}, "the registry has no schema 99"),
    ]:
        translator = MessageTranslator.of(Options(settings))
        progress = RelayProgress("t", translator)
        progress.record_fetch(0, 0, translator.translate(as_fetch(message))[1], unread=0)
        with pytest.raises(TercetError, match=advice) as raised:
            progress.report_no_ticks(is_caught_up=True, is_last_chance=True)
        assert "--time" not in str(raised.value)
