"""Takes rows out of the envelopes of Kafka Connect, Debezium and Telegraf.

A row's fields are lifted beside its envelope's, so a path may start from either.
"""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...schemas.spans import DAY_US
from ...schemas.times import iso
from .paths import Row

MARKS = frozenset({"payload", "after", "op", "__deleted", "metrics", "fields"})
"""A message with none of these fields is in no envelope."""

_ROWLESS_OPERATIONS = ("d", "t", "m")  # a delete, a truncation, a logical decoding message
_DAYS_BELOW = 200_000


def unwrap(message: Row) -> list[Row]:
    """Empty for a delete or a tombstone. Raises ValueError if the payload does not fit its schema."""
    if message.keys() == {"schema", "payload"}:
        payload = _by_schema(message["schema"], message["payload"])
        if type(payload) is not dict:
            return [] if payload is None else [{"payload": payload}]
        message = {"payload": payload} | payload
    if message.get("__deleted") in ("true", True):
        return []
    if is_change_event(message):
        row = message.get("after")
        if message["op"] in _ROWLESS_OPERATIONS or type(row) is not dict:
            return []
        row = {name: _variable_scale(value) if type(value) is dict else value for name, value in row.items()}
        return [message | {"after": row} | row]
    if type(metrics := message.get("metrics")) is list and metrics and all(map(_is_metric, metrics)):
        return [_from_metric(metric) | {"metrics": metric} for metric in metrics]
    return [_from_metric(message) if _is_metric(message) else message]


def is_change_event(message: Row) -> bool:
    return "op" in message and ("source" in message or "after" in message)


def dated(row: Row, time: int) -> int | str:
    """Debezium writes a DATE as days and nothing as seconds, which settles it when there is no schema."""
    return _date(time) if abs(time) < _DAYS_BELOW and is_change_event(row) else time


def _is_metric(message: Any) -> bool:
    return type(message) is dict and type(message.get("fields")) is dict and "timestamp" in message


def _from_metric(metric: Row) -> Row:
    tags = metric.get("tags")
    return (tags if type(tags) is dict else {}) | metric["fields"] | metric | {"time": metric["timestamp"]}


def _decimal(unscaled: str, scale: Any) -> float:
    """The bytes are a big-endian integer in two's complement."""
    whole = int.from_bytes(b64decode(unscaled, validate=True), signed=True)
    return float(f"{whole}e{-int(scale)}")


def _variable_scale(value: Row) -> Any:
    is_decimal = value.keys() == {"scale", "value"} and type(value["value"]) is str and type(value["scale"]) is int
    return _decimal(value["value"], value["scale"]) if is_decimal else value


def _date(days: int) -> str:
    return iso(days * DAY_US)[:10]


_TIME_TYPES: dict[str, Callable[[int], str]] = {
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Timestamp": lambda ms: iso(ms * 1000),
    "io.debezium.time.Date": _date,
    "io.debezium.time.Timestamp": lambda ms: iso(ms * 1000),
    "io.debezium.time.MicroTimestamp": iso,
    "io.debezium.time.NanoTimestamp": lambda ns: iso(ns // 1000),
}


def _by_schema(schema: Any, value: Any) -> Any:
    """Spells out the logical types, whose numbers mean nothing without the schema."""
    if type(schema) is not dict:
        return value
    name = schema.get("name")
    if type(value) is dict:
        if name == "io.debezium.data.VariableScaleDecimal":
            return _variable_scale(value)
        for field in schema.get("fields") or ():
            if field["field"] in value and ("name" in field or "fields" in field or "items" in field):
                value[field["field"]] = _by_schema(field, value[field["field"]])
    elif type(value) is list:
        return [_by_schema(schema.get("items"), element) for element in value]
    elif name == "org.apache.kafka.connect.data.Decimal" and type(value) is str:
        return _decimal(value, schema["parameters"]["scale"])
    elif name in _TIME_TYPES and type(value) is int:
        with suppress(OverflowError):  # such as PostgreSQL's `infinity`, perhaps in a column that nobody wants
            return _TIME_TYPES[name](value)
        return "out of range"
    return value
