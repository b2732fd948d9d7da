"""Decodes messages by their schema: the one whose id they carry, as Confluent's serializers write it, or a file's.

Such a message starts with 0 and a 4-byte id, or with 1 and a 16-byte GUID. For Protobuf, the position of its type in
the schema comes next. All of that may be in a header instead.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from aiokafka.record.util import decode_varint_py

from ....schemas.errors import TercetError, needs_extra
from ....schemas.ticks import RejectReason
from ...decode.decoder import InvalidTick
from ...kafka.batches import Messages
from ..formats import parse_json
from .base import JsonDecoder, MessageDecoder
from .registry import RegisteredSchema, SchemaId, SchemaRegistry

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

    from .protoc import ProtoFile

_KEY_ID_HEADER = "__key_schema_id"
_VALUE_ID_HEADER = "__value_schema_id"
_ID_BYTES = 5
_GUID_BYTES = 17
_FIRST_TYPE = (0,)  # which is written as a count of 0
_MAX_TYPE_DEPTH = 100
# By its first bytes: a registry's prefix, and Avro's own, which has an 8-byte fingerprint.
_AVRO_PREFIX_BYTES = {b"\0\0": _ID_BYTES, b"\xc3\x01": 10}
_CACHED_KEYS = 1 << 16

_BodyReader = Callable[[bytes, int], Any]
"""Reads a message from a position on."""


def schema_id_in(message: bytes) -> SchemaId | None:
    """Returns the id or the GUID that a message starts with, if it starts as they do.

    >>> schema_id_in(b"\\0\\0\\0\\0\\7..."), schema_id_in(b"{}")
    (7, None)
    """
    if message.startswith(b"\0") and len(message) >= _ID_BYTES:
        schema_id = int.from_bytes(message[1:_ID_BYTES], signed=True)
        return schema_id if schema_id >= 0 else None
    if message.startswith(b"\1") and len(message) >= _GUID_BYTES:
        return UUID(bytes=message[1:_GUID_BYTES])
    return None


def has_id_headers(messages: Messages) -> bool:
    """Whether any of the messages may have its schema's id in a header."""
    return not messages.oversized and b"_schema_id" in messages.data


def _prefix_of(message: bytes) -> bytes:
    return message[:_GUID_BYTES] if message.startswith(b"\1") else message[:_ID_BYTES]


class _Schema(Protocol):
    """A compiled schema of Avro or Protobuf."""

    def read(self, message: bytes, start: int) -> Any:
        """Reads a message from a position on. Raises ValueError if it is malformed."""

    def narrow(self, names: frozenset[str] | None) -> None:
        """From now on, only the fields of these names matter."""


class _ProtobufSchema:
    """Reads the messages of any type of one file."""

    def __init__(self, file: "ProtoFile") -> None:
        self._file = file
        self._names: frozenset[str] | None = None
        self._readers: dict[tuple[int, ...], _BodyReader] = {}

    def narrow(self, names: frozenset[str] | None) -> None:
        self._names = names
        self._readers.clear()

    def reader_of(self, message_type: "Descriptor") -> _BodyReader:
        from .protobuf import ProtobufReader

        return ProtobufReader(message_type, self._names).read

    def read(self, message: bytes, start: int) -> Any:
        """Reads the position of the message's type, and then the message."""
        if message[start : start + 1] == b"\0":
            indexes: tuple[int, ...] = _FIRST_TYPE
            start += 1
        else:
            indexes, start = _read_indexes(message, start)
        read = self._readers.get(indexes)
        if read is None:
            read = self._readers[indexes] = self.reader_of(self._file.type_at(indexes))
        return read(message, start)


def _read_indexes(message: bytes, at: int) -> tuple[tuple[int, ...], int]:
    """Reads a count and so many indexes, all zigzag varints. Also returns the position after them."""
    buffer: Any = message
    try:
        count, at = decode_varint_py(buffer, at)
        indexes = []
        for _ in range(min(count, _MAX_TYPE_DEPTH)):
            index, at = decode_varint_py(buffer, at)
            indexes.append(index)
    except IndexError:
        raise ValueError("it ends within its prefix") from None
    if not 0 <= count < _MAX_TYPE_DEPTH:
        raise ValueError("its schema has no such message type")
    return tuple(indexes) or _FIRST_TYPE, at


def _read_json(message: bytes, start: int) -> Any:
    if message[start : start + 1] in (b"", b"\0"):
        raise ValueError("no JSON follows its prefix")
    return parse_json(message[start:])


def _as_row(parsed: Any) -> Any:
    """A schema may be of a number alone."""
    return parsed if type(parsed) is dict or type(parsed) is list or parsed is None else {"value": parsed}


# By a registry


class RegistryDecoder(MessageDecoder):
    """Decodes each message that has a schema's id by that schema, and leaves the others to `unframed`."""

    omits_fields = True

    def __init__(self, registry: SchemaRegistry, unframed: MessageDecoder) -> None:
        self._registry = registry
        self._unframed = unframed
        self.name = unframed.name
        self.may_lack_time = unframed.may_lack_time
        self.keys_name_series = unframed.keys_name_series
        self._readers: dict[bytes, _BodyReader] = {}
        """By the prefix that holds the schema's id."""
        self._unseen: set[bytes] = set()
        self._new_schemas: list[tuple[str, Any]] = []
        self._compiled: list[_Schema] = []
        self._names: frozenset[str] | None = None
        self._read_key = lru_cache(_CACHED_KEYS)(self._read_framed)

    def prepare(self, messages: Messages, with_keys: bool) -> Iterable[tuple[bytes, bytes]]:
        items = list(_with_header_ids(messages) if has_id_headers(messages) else messages.items())
        parts = [value for _, value in items] + ([key for key, _ in items] if with_keys else [])
        starts = {part[:_ID_BYTES] for part in parts} - self._readers.keys()
        if any(start.startswith(b"\1") for start in starts):
            starts = set(map(_prefix_of, parts)) - self._readers.keys()
        prefixes = {schema_id: prefix for prefix in starts if (schema_id := schema_id_in(prefix)) is not None}
        if prefixes:
            for schema_id, schema in self._registry.fetch(prefixes).items():
                self._readers[prefixes[schema_id]] = self._compile(schema_id, schema)
                self._unseen.add(prefixes[schema_id])
        return items

    def parse(self, message: bytes) -> Any:
        prefix = message[:_ID_BYTES]
        if prefix not in self._readers:
            prefix = _prefix_of(message)
            if prefix not in self._readers:
                return self._parse_unframed(message)
        try:
            parsed = self._readers[prefix](message, len(prefix))
        except ValueError as error:
            raise _malformed(f"it is not of schema {schema_id_in(message)}: {error}") from None
        if type(parsed) is not dict:
            parsed = _as_row(parsed)
        if prefix in self._unseen:
            self._unseen.remove(prefix)
            self._new_schemas.append((f"schema {schema_id_in(message)}", parsed))
        return parsed

    def parse_key(self, key: bytes) -> Any:
        try:
            return self._read_key(key)
        except (KeyError, ValueError, InvalidTick):  # a binary integer also starts with 0
            return super().parse_key(key)

    def narrow(self, names: frozenset[str]) -> None:
        self._names = names
        self._unframed.narrow(names)
        for schema in self._compiled:
            schema.narrow(names)

    def take_new_schemas(self) -> list[tuple[str, Any]]:
        taken = self._new_schemas
        self._new_schemas = []
        return taken

    def _read_framed(self, message: bytes) -> Any:
        prefix = _prefix_of(message)
        return self._readers[prefix](message, len(prefix))

    def _parse_unframed(self, message: bytes) -> Any:
        schema_id = schema_id_in(message)
        try:
            return self._unframed.parse(message)
        except ValueError:
            if schema_id is None:
                raise
            raise _malformed(f"the registry has no schema {schema_id}") from None

    def _compile(self, schema_id: SchemaId, schema: RegisteredSchema) -> _BodyReader:
        """Raises TercetError for a schema that we cannot use, as its messages may well be good."""
        name = f"schema {schema_id}"
        if schema.kind == "JSON":
            return _read_json
        compiled: _Schema
        if schema.kind == "AVRO":
            with needs_extra("avro", f"{name} is Avro, which"):
                from .avro import AvroReader
            with _naming(f"the registry's {name}"):
                compiled = AvroReader(schema.text, schema.imports.values())
        elif schema.kind == "PROTOBUF":
            with needs_extra("protobuf", f"{name} is Protobuf, which"):
                from .protoc import compile_registered
            with _naming(f"the registry's {name}"):
                compiled = _ProtobufSchema(compile_registered(schema.text, schema.imports))
        else:
            raise TercetError(f"the registry's {name} is {schema.kind!r:.40}, and not Avro, Protobuf or JSON Schema")
        compiled.narrow(self._names)
        self._compiled.append(compiled)
        return compiled.read


def _with_header_ids(messages: Messages) -> Iterable[tuple[bytes, bytes]]:
    """Yields keys and values, each after the prefix that a header holds for it."""
    for _, key, value, pairs in messages.in_full(0):
        headers = dict(pairs)
        yield (
            b"" if key is None else headers.get(_KEY_ID_HEADER, b"") + key,
            b"" if value is None else headers.get(_VALUE_ID_HEADER, b"") + value,
        )


def _malformed(detail: str) -> InvalidTick:
    return InvalidTick(RejectReason.MALFORMED, detail)


@contextmanager
def _naming(schema: str) -> Iterator[None]:
    try:
        yield
    except TercetError as error:
        raise TercetError(f"cannot use {schema}: {error}") from None


# By a file


def schema_file_decoder(path: Path, message_type: str | None) -> MessageDecoder:
    """Returns the decoder for `--schema`. Raises TercetError if the file cannot be used."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TercetError(f"cannot read --schema {path}: {error.strerror}") from None
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        if path.suffix in (".avsc", ".json"):
            raise TercetError(f"cannot use --schema {path}: it is not JSON") from None
        with needs_extra("protobuf", "a Protobuf schema"):
            from .protoc import ProtoFile, compile_file
        with _naming(f"--schema {path}"):
            file = compile_file(path) if path.suffix == ".proto" else ProtoFile(content)
        return _ProtobufFileDecoder(file, message_type)
    if type(parsed) is dict and ("$schema" in parsed or "properties" in parsed or parsed.get("type") == "object"):
        return JsonDecoder()
    with needs_extra("avro", "an Avro schema"):
        from .avro import read_schema_file
    with _naming(f"--schema {path}"):
        return _AvroFileDecoder(read_schema_file(path))


class _AvroFileDecoder(MessageDecoder):
    """Decodes Avro of one schema, bare or after a prefix. Any byte can start a bare message, so both are tried."""

    name = "Avro of --schema"

    def __init__(self, schema: _Schema) -> None:
        self._schema = schema
        self._read = schema.read

    def narrow(self, names: frozenset[str]) -> None:
        self._schema.narrow(names)

    def parse(self, message: bytes) -> Any:
        if not message:
            return None
        start = _AVRO_PREFIX_BYTES.get(message[:2])
        if start is None:
            return _as_row(self._read(message, 0))
        readings = []
        for each in (0, start) if len(message) > start else (0,):
            with suppress(ValueError):
                readings.append(self._read(message, each))
        if len(readings) != 1:
            raise ValueError("it fits both with and without a prefix" if readings else "it does not fit its schema")
        return _as_row(readings[0])


class _ProtobufFileDecoder(MessageDecoder):
    """Decodes Protobuf of one file, bare or after a registry's prefix, with which no bare message can start."""

    name = "Protobuf of --schema"

    def __init__(self, file: "ProtoFile", type_name: str | None) -> None:
        self._file = file
        self._schema = _ProtobufSchema(file)
        self._is_type_given = type_name is not None
        self._type = file.type_named(type_name) if type_name else file.main_type()
        self._read = self._schema.reader_of(self._type) if self._type else None

    def narrow(self, names: frozenset[str]) -> None:
        self._schema.narrow(names)
        self._read = self._schema.reader_of(self._type) if self._type else None

    def parse(self, message: bytes) -> Any:
        if not message:
            return None
        start = 0
        if message[0] <= 1 and schema_id_in(message) is not None:
            start = len(_prefix_of(message))
            if not self._is_type_given:
                return _as_row(self._schema.read(message, start))
            _, start = _read_indexes(message, start)
        if self._read is None:
            raise ValueError(f"--schema has several types ({self._file.list_types()}): choose one with --message-type")
        return _as_row(self._read(message, start))
