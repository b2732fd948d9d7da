"""Reads other people's JSON: dotted paths into it, and the envelopes of Kafka Connect, Debezium and Telegraf.

Unwrapping lifts a row's fields up beside those of its envelope, so a path may start from either.
"""

from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Any

import msgspec
from pydantic_core import from_json

from ...schemas.time import DAY_US

Row = dict[str, Any]
"""A decoded JSON object."""

WILDCARD = "*"
"""A step of a path that stands for each element of an array."""
KEY = "@key"
"""A path that starts with this leads into the message's key."""
TIMESTAMP = "@timestamp"
"""The path to the record's Kafka timestamp, unless the message has a field of this name, as Logstash's have."""
HEADER = "@header"
"""A path that starts with this leads to one of the record's headers."""
MEASUREMENT = "@measurement"
"""The path to a metric's own name, which a tag called `name` hides."""
ENVELOPE_FIELDS = frozenset({"payload", "after", "op", "__deleted", "__op", "metrics", "fields"})
"""A message with none of these fields is in no envelope."""
FLATTENING_FIELDS = frozenset({"__deleted", "__op", "__table", "__ts_ms", "__source_ts_ms"})
"""Debezium adds these to a row when it takes the envelope off."""
OUT_OF_RANGE = "out of range"
"""Stands in for a time that cannot be formatted. A tick that has it is rejected as `bad_time`."""
DECIMAL_TYPES = ("decimal", "org.apache.kafka.connect.data.Decimal")
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_REGISTRY_PREFIX_BYTES = 5  # Schema Registry's: a zero, then the schema's id
_MAX_ID_BYTES = 16
_DEBEZIUM_OPERATIONS = ("c", "r", "u", "d", "t", "m")
_ROWLESS_OPERATIONS = ("d", "t", "m")  # a delete, a truncation, a logical decoding message

_decode = msgspec.json.Decoder().decode


# Messages and keys


def parse_json(text: bytes) -> Any:
    """Decodes JSON after any prefix of Schema Registry. Returns None if it is empty. Raises ValueError."""
    if not text:
        return None
    if text[0] == 0:
        text = text[_REGISTRY_PREFIX_BYTES:]
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return from_json(text)  # slower, but it reads the NaN that Python's `json` writes


def parse_key(key: bytes) -> Any:
    """Returns a key as text or, if a converter wrote it, as what it encodes. None if it is empty or unreadable."""
    has_prefix = key.startswith(b"\0")
    with suppress(ValueError):
        if has_prefix or key.startswith((b"{", b'"')):
            parsed = parse_json(key)
            return parsed["payload"] if type(parsed) is dict and parsed.keys() == {"schema", "payload"} else parsed
    with suppress(UnicodeError):
        body = key[_REGISTRY_PREFIX_BYTES:]
        if has_prefix and len(body) > 1:
            is_avro_string = body[0] == 2 * (len(body) - 1)  # its length comes first, doubled
            text = (body[1:] if is_avro_string else body).decode()
            if text.isprintable():
                return text
        # A binary integer begins with zeros too, and all of its bytes are needed to tell it from others.
        if key and (not has_prefix or len(key) in (2, 4, 8)):
            return key.decode()
    return None


def parse_header(value: bytes) -> str | int | None:
    """Returns a header's text or, as Java's serializers write them, its integer of 4 or 8 bytes.

    >>> parse_header(b"north"), parse_header((1705138200000).to_bytes(8))
    ('north', 1705138200000)
    """
    with suppress(UnicodeError):
        if (text := value.decode()).isprintable():
            return text
    return int.from_bytes(value, signed=True) if len(value) in (4, 8) else None


# Paths


def field_at(node: Any, path: str) -> Any:
    """Returns the value at a dotted path, or None. A key may itself have dots, and a number picks from an array.

    >>> field_at({"data": [{"p": 1.5}, {"p": 2.5}]}, "data.1.p")
    2.5
    """
    if type(node) is list:
        step, _, rest = path.partition(".")
        element = node[int(step)] if step.isdecimal() and int(step) < len(node) else None
        return field_at(element, rest) if rest else element
    if type(node) is not dict:
        return None
    if path in node:
        return node[path]
    step, _, rest = path.partition(".")
    return field_at(node.get(step), rest) if rest else None


def field_getter(path: str) -> Callable[[Row], Any]:
    """Returns a faster `field_at` for one path, which is split only once."""
    steps = path.split(".")
    if len(steps) == 1:
        return lambda row: row.get(path)
    first, second, *others = steps

    def get(row: Row) -> Any:
        try:
            node = row[first][second]
            if others:
                node = reduce(getitem, others, node)
        except (KeyError, TypeError):  # an array, a key with dots, or nothing there
            return field_at(row, path)
        return node

    return get


def explode(node: Any, steps: list[str]) -> list[Any]:
    """Returns a copy of `node` for each element of the arrays on a path, with the element in place of its array.

    Other paths through the same arrays then meet the same element.

    >>> explode({"s": "X", "data": [{"p": 1}, {"p": 2}]}, ["data", "p"])
    [{'s': 'X', 'data': {'p': 1}}, {'s': 'X', 'data': {'p': 2}}]
    """
    reached = node
    for step in steps:
        if type(reached) is not dict:
            break
        reached = reached.get(step)
    else:  # the usual case: there is no array on the way
        return [node]
    step, *rest = steps
    if type(node) is list:
        if step == WILDCARD:
            return [{WILDCARD: copy} for element in node for copy in explode(element, rest)]
        if not step.isdecimal():
            return [copy for element in node for copy in explode(element, steps)]
        node = {str(index): element for index, element in enumerate(node)}
    if not rest or type(node) is not dict or step not in node:
        return [node]
    return [node | {step: copy} for copy in explode(node[step], rest)]


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each plain value after its path. An array of objects is represented by its first."""
    if type(node) is dict:
        for name, value in node.items():
            yield from leaves(value, f"{prefix}{name}.")
    elif type(node) is list and node and type(node[0]) is dict:
        yield from leaves(node[0], prefix)
    else:
        yield prefix.removesuffix("."), node


def leaf_paths(node: Any) -> list[str]:
    return [path for path, _ in leaves(node)]


# Envelopes


def unwrap(message: Row) -> list[Row]:
    """Returns the rows in a message, and none for a delete. Raises ValueError if a payload does not fit its schema."""
    if "payload" in message and message.keys() == {"schema", "payload"}:
        payload = _apply_schema(message["schema"], message["payload"])
        if type(payload) is not dict:
            return [] if payload is None else [{"payload": payload}]
        message = {"payload": payload} | payload
    if message.get("__deleted") in ("true", True) or message.get("__op") in _ROWLESS_OPERATIONS:
        return []
    if "op" in message and is_change_event(message):
        return [] if message["op"] in _ROWLESS_OPERATIONS else [_unwrap_change_event(message)]
    metrics = message.get("metrics")
    if type(metrics) is list and metrics and all(map(_is_metric, metrics)):
        return [_unwrap_metric(metric) | {"metrics": metric} for metric in metrics]
    return [_unwrap_metric(message) if _is_metric(message) else message]


# Debezium


def is_change_event(message: Row) -> bool:
    """Whether a message is in Debezium's envelope. Others have an `op`, `source` or `after` too, so contents count."""
    if message.get("op") not in _DEBEZIUM_OPERATIONS:
        return False
    source = message.get("source")
    if type(source) is dict:
        return "after" in message or "before" in message or "connector" in source
    return source is None and dict in (type(message.get("after")), type(message.get("before")))


def is_from_debezium(row: Row) -> bool:
    """Whether a row has Debezium's envelope, or a field that flattening adds. With neither, there is no telling."""
    return is_change_event(row) or not FLATTENING_FIELDS.isdisjoint(row)


def _unwrap_change_event(message: Row) -> Row:
    row = message.get("after")
    if type(row) is str:  # MongoDB's connector writes the document as text
        row = _from_extended_json(parse_json(row.encode()))
    if type(row) is not dict:  # such as an update that carries only its changes
        return message
    row = {name: _variable_scale_decimal(value) if type(value) is dict else value for name, value in row.items()}
    unwrapped = message | {"after": row} | row
    if "payload" in message and "payload" not in row:
        unwrapped["payload"] = message["payload"] | {"after": row}
    return unwrapped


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
        return _format_ms(inner)
    return inner if name in ("$date", "$numberDouble", "$numberDecimal", "$oid") else fields


def _variable_scale_decimal(value: Row) -> Any:
    """Returns the number if this is one of Debezium's `VariableScaleDecimal`, and otherwise the object itself."""
    is_decimal = value.keys() == {"scale", "value"} and type(value["value"]) is str and type(value["scale"]) is int
    return _decimal(value["value"], value["scale"]) if is_decimal else value


# Telegraf


def _is_metric(message: Any) -> bool:
    return type(message) is dict and type(message.get("fields")) is dict and "timestamp" in message


def _unwrap_metric(metric: Row) -> Row:
    tags = metric.get("tags")
    row = (tags if type(tags) is dict else {}) | metric["fields"]
    own_name = row.get("name")  # a tag or a field, which wins over the metric's name
    row |= metric
    row["time"] = metric["timestamp"]
    row[MEASUREMENT] = metric.get("name")
    if own_name is not None:
        row["name"] = own_name
    return row


# The logical types of Avro and Kafka Connect


def iso_date(days: int) -> str:
    """Formats a number of days since 1970 as a date."""
    return format_instant(days * DAY_US).removesuffix("T00:00:00Z")


def format_instant(time_us: int) -> str:
    """Formats an instant as `schemas.time.iso` does, in half the time. One that is out of range gives OUT_OF_RANGE."""
    try:
        return msgspec.to_builtins(_EPOCH + timedelta(0, 0, time_us))
    except OverflowError:  # such as PostgreSQL's `infinity`, perhaps in a column that nobody wants
        return OUT_OF_RANGE


def _format_ms(time_ms: int) -> str:
    return format_instant(time_ms * 1000)


def _format_ns(time_ns: int) -> str:
    return format_instant(time_ns // 1000)


TIME_FORMATTERS: dict[str, Callable[[int], str]] = {
    "date": iso_date,
    "timestamp-millis": _format_ms,
    "timestamp-micros": format_instant,
    "timestamp-nanos": _format_ns,
    "local-timestamp-millis": lambda ms: _format_ms(ms).removesuffix("Z"),
    "local-timestamp-micros": lambda us: format_instant(us).removesuffix("Z"),
    "local-timestamp-nanos": lambda ns: _format_ns(ns).removesuffix("Z"),
    "org.apache.kafka.connect.data.Date": iso_date,
    "org.apache.kafka.connect.data.Timestamp": _format_ms,
    "io.debezium.time.Date": iso_date,
    "io.debezium.time.Timestamp": _format_ms,
    "io.debezium.time.MicroTimestamp": format_instant,
    "io.debezium.time.NanoTimestamp": _format_ns,
}
"""By logical type, what turns its number into ISO 8601."""


def _apply_schema(schema: Any, value: Any) -> Any:
    """Converts decimals to numbers and times to ISO 8601, as their encodings mean nothing without the schema."""
    if type(schema) is not dict:
        return value
    logical_type = schema.get("name")
    if type(value) is dict:
        if logical_type == VARIABLE_SCALE_DECIMAL:
            return _variable_scale_decimal(value)
        for field in schema.get("fields") or ():
            name = field["field"]
            if name in value and ("name" in field or "fields" in field or "items" in field):
                value[name] = _apply_schema(field, value[name])
    elif type(value) is list:
        return [_apply_schema(schema.get("items"), element) for element in value]
    elif logical_type in DECIMAL_TYPES and type(value) is str:
        return _decimal(value, schema["parameters"]["scale"])
    elif logical_type in TIME_FORMATTERS and type(value) is int:
        return TIME_FORMATTERS[logical_type](value)
    return value


def _decimal(unscaled_base64: str, scale: Any) -> float:
    return scaled_decimal(b64decode(unscaled_base64, validate=True), scale)


def scaled_decimal(unscaled: bytes, scale: Any) -> float:
    """Decodes a decimal, whose unscaled value is a big-endian integer in two's complement."""
    number = int.from_bytes(unscaled, signed=True)
    if int(scale) == 0 and len(unscaled) <= _MAX_ID_BYTES:  # it may be an id, which names a series
        return number
    return float(f"{number}e{-int(scale)}")
