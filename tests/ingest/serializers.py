"""Writes readings with each format's own serializer, and passes messages through a relay's translator."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from influxdb_client import Point
from opentelemetry.exporter.otlp.json.common.metrics_encoder import encode_metrics as encode_json_metrics
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics.export import Gauge, Metric, MetricsData, NumberDataPoint, ResourceMetrics, ScopeMetrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from tercet.schemas.settings import Options
from tercet.streams.ingest.decoders.protoc import compile_registered
from tercet.streams.ingest.translate import MessageTranslator
from tercet.streams.kafka.batches import unpack_batches

TIME = datetime(2024, 1, 13, 9, 30, tzinfo=UTC)
ISO = "2024-01-13T09:30:00Z"
MS = 1705138200000


def avro_record(name, /, **fields):
    """Returns a record's schema. A field is a type, or the whole of a field but its name."""
    whole = {
        field: kind if type(kind) is dict and kind.keys() & {"default", "aliases"} else {"type": kind}
        for field, kind in fields.items()
    }
    return {"type": "record", "name": name, "fields": [{"name": field} | rest for field, rest in whole.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name} | more


@cache
def proto_class(text, name, **imports):
    """Compiles the source of a file. `imports` has that of each file that it imports, by its name without `.proto`."""
    file = compile_registered(text, {f"{stem}.proto": source for stem, source in imports.items()})
    return GetMessageClass(file.type_named(name))


def confluent(url, topic, schema, field=MessageField.VALUE, **settings):
    """Returns confluent-kafka's serializer, of dictionaries, for a Protobuf class, an Avro schema or a JSON Schema."""
    client = SchemaRegistryClient({"url": url})
    settings = {"subject.name.strategy": topic_subject_name_strategy} | settings
    if isinstance(schema, type):
        serializer = ProtobufSerializer(schema, client, settings)
    elif isinstance(schema, dict) and "properties" in schema:
        serializer = JSONSerializer(json.dumps(schema), client, conf=settings)
    else:
        serializer = AvroSerializer(client, schema if isinstance(schema, Schema) else json.dumps(schema), conf=settings)

    def serialize(fields, headers=None):
        message = ParseDict(fields, schema()) if isinstance(schema, type) else fields
        return serializer(message, SerializationContext(topic, field, headers))

    return serialize


def nanoseconds(time):
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 1000


def influx_line(sensor, time, speed, **more):
    point = Point("road").tag("sensor", sensor).field("speed", speed).time(nanoseconds(time))
    for name, value in more.items():
        point.field(name, value)
    return point.to_line_protocol().encode()


def gauge_data(sensor, time, speed):
    """Returns what the OpenTelemetry SDK hands an exporter for one reading of a gauge."""
    point = NumberDataPoint({"sensor.id": sensor}, 0, nanoseconds(time), speed)
    scope = ScopeMetrics(InstrumentationScope("roads"), [Metric("road.speed", "", "km/h", Gauge([point]))], "")
    return MetricsData([ResourceMetrics(Resource({"service.name": "gateway"}), [scope], "")])


def otlp_binary(data):
    return encode_metrics(data).SerializeToString()


def otlp_json(data):
    return encode_json_metrics(data).to_json().encode()


def as_fetch(*records):
    """Returns messages as a fetch has them. Each record is a value, or a key, a value and perhaps headers."""
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 30)
    for offset, record in enumerate(records):
        key, value, headers = (*record, [])[:3] if type(record) is tuple else (None, record, [])
        builder.append(offset, MS + 1000 * offset, key, value, headers)
    messages, _ = unpack_batches(bytes(builder.build()), 0)
    return messages


def relayed(*records, **settings):
    """Returns the ticks as (series, time, value, ...), and the rejects as (offset, reason, detail).

    It translates twice, as a decoder reads fewer fields once it has found a tick.
    """
    translator = MessageTranslator.of(Options(settings))
    results = []
    for _ in range(2):
        ticks, rejects = translator.translate(as_fetch(*records))
        described = [tuple(tick.values()) for tick in translator.describe(ticks)]
        results.append((described, [(reject.offset, reject.reason, reject.detail) for reject in rejects]))
    assert results[0] == results[1]
    return results[0]


def ticks(*records, **settings):
    """As `relayed`, for messages of which none may be rejected."""
    found, rejects = relayed(*records, **settings)
    assert not rejects
    return found


def mutations(message, count):
    """Yields every truncation of a message, and so many copies with random bytes changed or added."""
    yield from (message[:length] for length in range(1, len(message)))
    random = np.random.default_rng(0)
    for _ in range(count):
        at = random.integers(len(message))
        yield message[:at] + random.bytes(random.integers(1, 4)) + message[at + random.integers(3) :]
