"""Decodes Avro, with fastavro. Each message is read by the schema that it was written with."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.repository import SchemaRepositoryError
from fastavro.schema import SchemaParseException, UnknownType, load_schema

from ....schemas.errors import TercetError
from ..formats import DECIMAL_TYPES, TIME_FORMATTERS, VARIABLE_SCALE_DECIMAL, Row, scaled_decimal
from .base import check_size

_ROOT = "TercetMessage"  # in no namespace, which the names inside would inherit
_COMPLEX_TYPES = ("record", "error", "enum", "fixed", "array", "map")
_SCHEMA_ERRORS = (SchemaParseException, UnknownType, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class AvroReader:
    """Reads the bodies of one schema's messages. `imports` are the schemas that it refers to, each after its own.

    >>> AvroReader('{"type": "record", "name": "R", "fields": [{"name": "on", "type": "boolean"}]}').read(b"\\1")
    {'on': True}
    """

    def __init__(self, text: str, imports: Iterable[str] = ()) -> None:
        """Raises TercetError if the schema is not valid."""
        self._text = text
        self._imports = list(imports)
        self.narrow(None)

    def narrow(self, names: frozenset[str] | None) -> None:
        """Leaves the times and decimals in fields of other names as they are written, which is much faster."""
        named: dict[str, Any] = {}
        try:
            for imported in self._imports:
                fastavro.parse_schema(_with_our_types(json.loads(imported), names), named)
            schema = _with_our_types(json.loads(self._text), names)
            # fastavro would parse anything but a record again for each message, and without the imports.
            self._is_wrapped = type(schema) is not dict or schema["type"] != "record"
            if self._is_wrapped:
                schema = {"type": "record", "name": _ROOT, "fields": [{"name": "value", "type": schema}]}
            self._schema: Any = fastavro.parse_schema(schema, named)
        except _SCHEMA_ERRORS as error:
            raise TercetError(f"it is not valid Avro ({type(error).__name__}: {error!s:.200})") from None

    def read(self, message: bytes, start: int = 0) -> Any:
        """Reads the body that runs from `start` to the end. Raises ValueError unless it fits the schema exactly."""
        check_size(message)
        stream = BytesIO(message)
        stream.seek(start)
        try:
            record: Any = fastavro.schemaless_reader(stream, self._schema)
        except Exception:  # fastavro has no error of its own, and raises whatever the bytes lead to
            raise ValueError("it does not fit its schema") from None
        if stream.tell() != len(message):
            raise ValueError("it is longer than its schema says")
        return record["value"] if self._is_wrapped else record


def read_schema_file(path: Path) -> AvroReader:
    """Reads an .avsc file. A type that it does not define is looked for beside it, in `FULL.NAME.avsc`."""
    text = path.read_text(encoding="utf-8-sig")
    try:
        return AvroReader(text)
    except TercetError as first_error:
        try:
            return AvroReader(json.dumps(load_schema(str(path), _write_hint=False)))
        except (SchemaRepositoryError, *_SCHEMA_ERRORS):
            raise first_error from None


# Logical types


def _with_our_types(schema: Any, names: frozenset[str] | None, is_wanted: bool = True) -> Any:
    """Returns a schema whose logical types give what JSON would hold, in place of fastavro's Python objects.

    Those fail on a time out of range, even in a field that nobody wants. Defaults go too: a writer's are never used,
    and registries accept some that fastavro refuses.
    """
    if type(schema) is list:
        return [_with_our_types(branch, names, is_wanted) for branch in schema]
    if type(schema) is not dict:
        return schema
    if type(schema["type"]) is not str:
        return _with_our_types(schema["type"], names, is_wanted)
    is_plain = schema["type"] not in _COMPLEX_TYPES
    if is_plain and not is_wanted:
        return schema["type"]
    ours = {name: value for name, value in schema.items() if name not in ("logicalType", "default")}
    for inner in ours.keys() & ("items", "values"):
        ours[inner] = _with_our_types(ours[inner], names)
    if "fields" in ours:
        ours["renamed"] = {alias: field["name"] for field in ours["fields"] for alias in field.get("aliases") or ()}
        ours["fields"] = [_field_with_our_types(field, names) for field in ours["fields"]]
    logical_types = [schema.get("connect.name"), schema.get("logicalType"), "renamed" if ours.get("renamed") else None]
    for logical_type in logical_types:
        name = f"tercet.{logical_type}"
        if f"{ours['type']}-{name}" in _OUR_READERS:
            return ours | {"logicalType": name}
    return ours["type"] if is_plain else ours


def _field_with_our_types(field: Row, names: frozenset[str] | None) -> Row:
    is_wanted = names is None or not names.isdisjoint([field["name"], *(field.get("aliases") or ())])
    return {"name": field["name"], "type": _with_our_types(field["type"], names, is_wanted)}


def _read_time(format_time: Callable[[int], str], number: int, _writer: Row, _reader: Any) -> str:
    return format_time(number)


def _read_decimal(unscaled: bytes, schema: Row, _: Any) -> float:
    return scaled_decimal(unscaled, schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0)))


def _read_renamed(record: Row, schema: Row, _: Any) -> Row:
    """Gives each field its aliases too, so that a path survives a renaming."""
    return {alias: record[name] for alias, name in schema["renamed"].items()} | record


_OUR_READERS: dict[str, Any] = {
    **{
        f"{kind}-tercet.{name}": partial(_read_time, formatter)
        for kind in ("int", "long")
        for name, formatter in TIME_FORMATTERS.items()
    },
    **{f"{kind}-tercet.{name}": _read_decimal for kind in ("bytes", "fixed") for name in DECIMAL_TYPES},
    f"record-tercet.{VARIABLE_SCALE_DECIMAL}": lambda record, *_: scaled_decimal(record["value"], record["scale"]),
    "fixed-tercet.uuid": lambda data, *_: str(UUID(bytes=data)),
    "record-tercet.renamed": _read_renamed,
}
LOGICAL_READERS.update(_OUR_READERS)
