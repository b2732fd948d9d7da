"""Dotted paths into decoded JSON."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from pydantic_core import from_json

from ...schemas.time import DAY_US, iso

Row = dict[str, Any]

EACH = "*"
KEY = "@key"
"""A path that starts so leads into the message's key."""


def field_at(node: Any, path: str) -> Any:
    """None if it is not there. A key may itself have dots, and a number picks from an array."""
    if type(node) is list:
        step, _, rest = path.partition(".")
        found = node[int(step)] if step.isdecimal() and int(step) < len(node) else None
        return field_at(found, rest) if rest else found
    if type(node) is not dict:
        return None
    if path in node:
        return node[path]
    step, _, rest = path.partition(".")
    return field_at(node.get(step), rest) if rest else None


def getter(path: str) -> Callable[[Row], Any]:
    """`field_at` for one path, which is taken apart only once."""
    steps = path.split(".")
    if len(steps) == 1:
        return lambda row: row.get(path)

    def get(row: Row) -> Any:
        node = row
        try:
            for step in steps:
                node = node[step]
        except (KeyError, TypeError):  # an array, a key with dots, or nothing there
            return field_at(row, path)
        return node

    return get


def one_for_each(node: Any, steps: list[str]) -> list[Any]:
    """Copies of `node`, one for each element of the arrays that these steps pass through, standing in for its array.

    Other paths through the same arrays then meet the same element.
    """
    reached = node
    for step in steps:
        if type(reached) is not dict:
            break
        reached = reached.get(step)
    else:  # the usual case: there is no array on the way
        return [node]
    step = steps[0]
    rest = steps[1:]
    if type(node) is list:
        if step == EACH:
            return [{EACH: each} for element in node for each in one_for_each(element, rest)]
        if not step.isdecimal():
            return [each for element in node for each in one_for_each(element, steps)]
        node = {str(index): element for index, element in enumerate(node)}
    if not rest or type(node) is not dict or step not in node:
        return [node]
    return [node | {step: each} for each in one_for_each(node[step], rest)]


def paths_in(node: Any, prefix: str = "") -> Iterator[str]:
    if type(node) is dict:
        for name, value in node.items():
            yield from paths_in(value, f"{prefix}{name}.")
    elif type(node) is list and node and type(node[0]) is dict:
        yield from paths_in(node[0], prefix)
    else:
        yield prefix.removesuffix(".")


# MERGED streams/ingest/envelopes.py: Takes rows out of the envelopes of Schema Registry, Kafka Connect, Debezium and Telegraf.
#
# A row's fields are lifted beside its envelope's, so a path may start from either.

MARKS = frozenset({"payload", "after", "op", "__deleted", "__op", "metrics", "fields"})
"""A message with none of these fields is in no envelope."""
MEASUREMENT = "@measurement"
"""The path to a metric's own name, which a tag called `name` hides."""

_OPERATIONS = ("c", "r", "u", "d", "t", "m")
_ROWLESS_OPERATIONS = ("d", "t", "m")  # a delete, a truncation, a logical decoding message
_FLATTENING_MARKS = frozenset({"__deleted", "__op", "__table", "__ts_ms", "__source_ts_ms"})
_REGISTRY_PREFIX_BYTES = 5  # a zero, then the schema's id
_decode = msgspec.json.Decoder().decode


def parse_json(text: bytes) -> Any:
    """Skips the registry's prefix, and reads Python's NaN. None if empty. Raises ValueError if it is not JSON."""
    if not text:
        return None
    if text[0] == 0:
        text = text[_REGISTRY_PREFIX_BYTES:]
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return from_json(text)


def open_key(key: bytes) -> Any:
    """A key as text or, if a converter wrote it, as what that encodes. None if it is empty or cannot be read."""
    has_prefix = key.startswith(b"\0")
    body = key[_REGISTRY_PREFIX_BYTES:]
    with suppress(ValueError):
        if has_prefix or key.startswith((b"{", b'"')):
            opened = parse_json(key)
            return opened["payload"] if type(opened) is dict and opened.keys() == {"schema", "payload"} else opened
    with suppress(UnicodeError):
        if has_prefix and len(body) > 1:
            is_avro_string = body[0] == 2 * (len(body) - 1)  # its length comes first, doubled
            text = body[is_avro_string:].decode()
            if text.isprintable():
                return text
        # A binary integer begins with zeros too, and all of its bytes tell it from others.
        if key and (not has_prefix or len(key) in (2, 4, 8)):
            return key.decode()
    return None


def unwrap(message: Row) -> list[Row]:
    """Empty for a delete or a tombstone. Raises ValueError if the payload does not fit its schema."""
    if "payload" in message and message.keys() == {"schema", "payload"}:
        payload = _by_schema(message["schema"], message["payload"])
        if type(payload) is not dict:
            return [] if payload is None else [{"payload": payload}]
        message = {"payload": payload} | payload
    if message.get("__deleted") in ("true", True) or message.get("__op") in _ROWLESS_OPERATIONS:
        return []
    if "op" in message and is_change_event(message):
        return [] if message["op"] in _ROWLESS_OPERATIONS else [_from_change_event(message)]
    if type(metrics := message.get("metrics")) is list and metrics and all(map(_is_metric, metrics)):
        return [_from_metric(metric) | {"metrics": metric} for metric in metrics]
    return [_from_metric(message) if _is_metric(message) else message]


def is_change_event(message: Row) -> bool:
    """Ordinary messages have fields called `op`, `source` or `after` too, so their contents must be Debezium's."""
    if message.get("op") not in _OPERATIONS:
        return False
    source = message.get("source")
    if type(source) is dict:
        return "after" in message or "before" in message or "connector" in source
    return source is None and dict in (type(message.get("after")), type(message.get("before")))


def is_from_debezium(row: Row) -> bool:
    """A row that was flattened with no added field cannot be told from any other message."""
    return is_change_event(row) or not _FLATTENING_MARKS.isdisjoint(row)


def date_of(days: int) -> str:
    return iso(days * DAY_US)[:10]


def _from_change_event(message: Row) -> Row:
    row = message.get("after")
    if type(row) is str:  # MongoDB's connector writes the document as text
        row = _from_extended_json(parse_json(row.encode()))
    if type(row) is not dict:  # such as an update that carries only its changes
        return message
    row = {name: _variable_scale(value) if type(value) is dict else value for name, value in row.items()}
    opened = message | {"after": row} | row
    if "payload" in message and "payload" not in row:
        opened["payload"] = message["payload"] | {"after": row}
    return opened


def _from_extended_json(value: Any) -> Any:
    """Replaces MongoDB's wrappers, such as `{"$numberLong": "7"}`, by what they hold."""
    if type(value) is list:
        return list(map(_from_extended_json, value))
    if type(value) is not dict:
        return value
    fields = {name: _from_extended_json(inner) for name, inner in value.items()}
    if len(fields) != 1:
        return fields
    ((name, inner),) = fields.items()
    if name in ("$numberLong", "$numberInt"):
        return int(inner)
    if name == "$date" and type(inner) is int:
        return _spelled_time("io.debezium.time.Timestamp", inner)
    return inner if name in ("$date", "$numberDouble", "$numberDecimal", "$oid") else fields


def _is_metric(message: Any) -> bool:
    return type(message) is dict and type(message.get("fields")) is dict and "timestamp" in message


def _from_metric(metric: Row) -> Row:
    tags = metric.get("tags")
    row = (tags if type(tags) is dict else {}) | metric["fields"]
    name = row.get("name")
    row |= metric
    row["time"] = metric["timestamp"]
    row[MEASUREMENT] = metric.get("name")
    if name is not None:
        row["name"] = name
    return row


def _decimal(unscaled: str, scale: Any) -> float:
    """The bytes are a big-endian integer in two's complement."""
    whole = int.from_bytes(b64decode(unscaled, validate=True), signed=True)
    return float(f"{whole}e{-int(scale)}")


def _variable_scale(value: Row) -> Any:
    is_decimal = value.keys() == {"scale", "value"} and type(value["value"]) is str and type(value["scale"]) is int
    return _decimal(value["value"], value["scale"]) if is_decimal else value


_TIME_TYPES: dict[str, Callable[[int], str]] = {
    "org.apache.kafka.connect.data.Date": date_of,
    "org.apache.kafka.connect.data.Timestamp": lambda ms: iso(ms * 1000),
    "io.debezium.time.Date": date_of,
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
        return _spelled_time(name, value)
    return value


def _spelled_time(logical_type: str, number: int) -> str:
    with suppress(OverflowError):  # such as PostgreSQL's `infinity`, perhaps in a column that nobody wants
        return _TIME_TYPES[logical_type](number)
    return "out of range"
