"""The same relay in Quix Streams, exactly once.

Arguments: broker, consumer group, trades topic, ticks topic, format, the registry's URL or "", and the schema.
"""

import json
import sys
from base64 import b64decode

from google.protobuf import descriptor_pool, message_factory, timestamp_pb2  # noqa: F401, as the schema imports it
from quixstreams import Application
from quixstreams.models import SchemaRegistryClientConfig
from quixstreams.models.serializers.avro import AvroDeserializer
from quixstreams.models.serializers.protobuf import ProtobufDeserializer


def is_json_trade(message: dict) -> bool:
    return message["data"]["e"] == "trade"


def tick_of_json(message: dict) -> dict:
    trade = message["data"]
    return {"series": trade["s"], "time": trade["T"], "value": trade["p"]}


def tick_of_avro(trade: dict) -> dict:
    return {"series": trade["s"], "time": trade["T"].timestamp(), "value": trade["p"]}


def tick_of_protobuf(trade) -> dict:
    return {"series": trade.s, "time": trade.T.seconds * 1000 + trade.T.nanos // 1_000_000, "value": trade.p}


def steps_for(format: str, registry: str, schema: str) -> tuple:
    """Returns the deserializer, the filter and the mapping. Protobuf skips the default conversion, which is slow."""
    config = SchemaRegistryClientConfig(url=registry) if registry else None
    if format == "avro":
        deserializer = AvroDeserializer(None if config else json.loads(schema), schema_registry_client_config=config)
        return deserializer, lambda trade: trade["e"] == "trade", tick_of_avro
    if format == "protobuf":
        file = descriptor_pool.Default().AddSerializedFile(b64decode(schema))
        trade_class = message_factory.GetMessageClass(file.message_types_by_name["Trade"])
        deserializer = ProtobufDeserializer(trade_class, to_dict=False, schema_registry_client_config=config)
        return deserializer, lambda trade: trade.e == "trade", tick_of_protobuf
    return "json", is_json_trade, tick_of_json


def main(broker: str, group: str, trades: str, ticks: str, format: str, registry: str, schema: str) -> None:
    application = Application(
        broker_address=broker,
        consumer_group=group,
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        auto_offset_reset="earliest",
        loglevel="ERROR",
    )
    deserializer, is_trade, tick_of = steps_for(format, registry, schema)
    frame = application.dataframe(application.topic(trades, value_deserializer=deserializer))
    frame = frame.filter(is_trade)
    frame = frame.apply(tick_of)
    frame.to_topic(application.topic(ticks, key_serializer="str"), key=lambda tick: tick["series"])
    application.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
