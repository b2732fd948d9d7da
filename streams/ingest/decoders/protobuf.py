"""Decodes Protobuf with Google's own parser, and turns its messages into rows.

Why not `json_format.MessageToDict`: it is ten times slower, and leaves out a field whose value is 0.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from ....schemas.time import SECOND_US
from ..formats import ENVELOPE_FIELDS, OUT_OF_RANGE, Row, format_instant, scaled_decimal
from .base import MAX_ELEMENTS, check_size, too_many_elements

_Converter = Callable[[Any], Any]

_WRAPPED_TYPES = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_CONTAINERS = ("google.protobuf.Struct", "google.protobuf.ListValue")
_MAX_ANY_DEPTH = 4


class ProtobufReader:
    """Reads messages of one type. A field that is not set is None if it can tell, and otherwise has its default.

    With `names`, fields of other names are left out.
    """

    def __init__(self, message_type: Descriptor, names: frozenset[str] | None, has_json_names: bool = False) -> None:
        self._pool = message_type.file.pool
        self._has_json_names = has_json_names
        self._converters: dict[tuple[str, bool], _Converter] = {}
        self._elements = 0
        self._any_depth = 0
        self._parse = GetMessageClass(message_type).FromString
        self._convert = self._converter_of(message_type, names)

    def read(self, message: bytes, start: int = 0) -> Any:
        """Reads the body that runs from `start` to the end. Raises ValueError if it is malformed."""
        check_size(message)
        self._elements = 0
        self._any_depth = 0
        try:
            return self._convert(self._parse(message[start:]))
        except (DecodeError, RecursionError):
            raise ValueError("it does not fit its schema") from None

    def _converter_of(self, message_type: Descriptor, names: frozenset[str] | None) -> _Converter:
        """Returns the function that converts messages of this type."""
        full_name = message_type.full_name
        if full_name in _WELL_KNOWN:
            return _WELL_KNOWN[full_name]
        if full_name == "google.protobuf.Any":
            return self._convert_any
        is_container = full_name in (*_CONTAINERS, "google.protobuf.Value")
        if is_container or (not self._has_json_names and not ENVELOPE_FIELDS.isdisjoint(message_type.fields_by_name)):
            names = None  # no path names what these hold
        key = (full_name, names is None)
        if key not in self._converters:
            self._converters[key] = lambda message: self._converters[key](message)  # for a type that holds itself
            to_row = self._row_converter(message_type, names)
            self._converters[key] = (lambda message: _only_value(to_row(message))) if is_container else to_row
        return self._converters[key]

    def _row_converter(self, message_type: Descriptor, names: frozenset[str] | None) -> _Converter:
        # Each list has the name in the row, the field's own name, and how to convert its value, if at all.
        always_set: list[tuple[str, str, _Converter | None]] = []
        optional: list[tuple[str, str, _Converter | None]] = []
        for field in message_type.fields:
            if names is None or field.name in names:
                name = field.json_name if self._has_json_names else field.name
                fields = optional if field.has_presence else always_set
                fields.append((name, field.name, self._field_converter(field, names)))

        def to_row(message: Any) -> Row:
            row = {}
            for name, field_name, convert in always_set:
                value = getattr(message, field_name)
                row[name] = convert(value) if convert else value
            for name, field_name, convert in optional:
                if message.HasField(field_name):
                    value = getattr(message, field_name)
                    row[name] = convert(value) if convert else value
                else:
                    row[name] = None
            return row

        return to_row

    def _field_converter(self, field: FieldDescriptor, names: frozenset[str] | None) -> _Converter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            convert_value = self._field_converter(field.message_type.fields_by_name["value"], names) or _unchanged
            return lambda entries: {str(key): convert_value(entries[key]) for key in self._counted(entries)}
        convert = None
        if field.message_type:
            convert = self._converter_of(field.message_type, names)
        elif field.enum_type:
            convert = _enum_converter(field)
        if not field.is_repeated:
            return convert
        return (lambda items: list(map(convert, self._counted(items)))) if convert else list

    def _counted(self, items: Any) -> Any:
        self._elements += len(items)
        if self._elements > MAX_ELEMENTS:
            raise too_many_elements()
        return items

    def _convert_any(self, packed: Any) -> Any:
        """Returns the message inside, or None if the schema does not have its type."""
        try:
            message_type = self._pool.FindMessageTypeByName(packed.type_url.rpartition("/")[2])
        except KeyError:
            return None
        if self._any_depth >= _MAX_ANY_DEPTH:  # each level copies the bytes of the next
            return None
        self._any_depth += 1
        unpacked = self._converter_of(message_type, None)(GetMessageClass(message_type).FromString(packed.value))
        self._any_depth -= 1
        return unpacked


def _unchanged(value: Any) -> Any:
    return value


def _only_value(row: Row) -> Any:
    return next((value for value in row.values() if value is not None), None)


def _enum_converter(field: Any) -> _Converter:
    if field.enum_type.full_name == "google.protobuf.NullValue":
        return lambda _: None
    names = {value.number: value.name for value in reversed(field.enum_type.values)}
    return lambda number: names.get(number, number)


# Well-known types


def _format_date(day: Any) -> str:
    with suppress(ValueError):
        return date(day.year, day.month, day.day).isoformat()
    return OUT_OF_RANGE


def _format_date_time(at: Any) -> str:
    with suppress(ValueError, LookupError, OverflowError, OSError):
        zone = ZoneInfo(at.time_zone.id) if at.HasField("time_zone") else UTC
        if at.HasField("utc_offset"):
            zone = timezone(timedelta(seconds=at.utc_offset.seconds))
        moment = datetime(at.year, at.month, at.day, at.hours, at.minutes, at.seconds, at.nanos // 1000, zone)
        return (moment if at.WhichOneof("time_offset") else moment.replace(tzinfo=None)).isoformat()
    return OUT_OF_RANGE


_WELL_KNOWN: dict[str, _Converter] = {
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED_TYPES},
    "google.protobuf.Timestamp": lambda at: format_instant(at.seconds * SECOND_US + at.nanos // 1000),
    "google.protobuf.Duration": lambda span: (span.seconds * 10**9 + span.nanos) / 10**9,
    "google.type.Date": _format_date,
    "google.type.DateTime": _format_date_time,
    "google.type.Decimal": attrgetter("value"),
    "google.type.Money": lambda money: (money.units * 10**9 + money.nanos) / 10**9,
    "confluent.type.Decimal": lambda decimal: scaled_decimal(decimal.value, decimal.scale),
}
