"""Makes the decoder that the flags ask for, and recognises a message of a format that they do not."""

import re
from typing import NamedTuple

from ....schemas.settings.encoding import Encoding
from .base import JsonDecoder, MessageDecoder, NumberDecoder, PartlyReadable
from .framing import RegistryDecoder, schema_file_decoder, schema_id_in
from .influx import InfluxDecoder
from .otlp import OtlpDecoder
from .registry import SchemaRegistry

_DECODERS = {"influx": InfluxDecoder, "otlp": OtlpDecoder, "number": NumberDecoder}
_SAMPLE_BYTES = 4096  # recognising a format must cost little, however large the message
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# A resource's metrics, which start with the resource or with a scope's metrics. Each is a field with a length.
_BINARY_OTLP = re.compile(rb"\n[\x80-\xff]*[\0-\x7f][\n\x12][\x80-\xff]*[\0-\x7f][\n\x12]")
_JSON = re.compile(rb'(\0.{4})?\s*(\{\s*["}a-z]|\[\s*[-\d"{\[\]])', re.DOTALL)
_JSON_OTLP = re.compile(rb'\s*\{\s*"resourceMetrics"')


class RecognisedFormat(NamedTuple):
    """What a message looks like."""

    name: str
    advice: str
    """How to have it read."""
    format: str | None = None
    """The value of `--format` that is all it takes, if there is one."""

    def __str__(self) -> str:
        return f"{self.name}: {self.advice}"


def make_decoder(encoding: Encoding) -> MessageDecoder:
    """Raises TercetError if a schema file or the registry's login cannot be used. It does not contact the registry."""
    decoder: MessageDecoder
    if encoding.format in _DECODERS:
        decoder = _DECODERS[encoding.format]()
    elif encoding.schema:
        decoder = schema_file_decoder(encoding.schema, encoding.message_type)
    else:
        decoder = JsonDecoder()
    return RegistryDecoder(SchemaRegistry(encoding), decoder) if encoding.registry else decoder


def recognise_format(message: bytes, encoding: Encoding, has_id_header: bool = False) -> RecognisedFormat | None:
    """Returns the format of a message that gave no tick, unless it is unknown or is the one that was asked for.

    >>> print(recognise_format(b"cpu,host=a idle=97.5", Encoding()))
    Influx line protocol: give --format influx
    """
    if encoding.registry and (has_id_header or schema_id_in(message) is not None):
        return None
    found = _recognise(message[:_SAMPLE_BYTES], has_id_header, has_schema=bool(encoding.schema))
    asked_for = encoding.format if encoding.format in _DECODERS else None if encoding.schema else "json"
    return None if found and found.format and found.format == asked_for else found


def _recognise(start: bytes, has_id_header: bool, has_schema: bool) -> RecognisedFormat | None:
    if _JSON_OTLP.match(start):
        return _by_flag("OTLP metrics in JSON", "otlp")
    if _can_parse(NumberDecoder(), start):
        return _by_flag("a bare number", "number")
    if _JSON.match(start) and (len(start) == _SAMPLE_BYTES or _can_parse(JsonDecoder(), start)):
        return RecognisedFormat("JSON", "leave --format and --schema out", "json")
    if _is_text(start) or _JSON.match(start):
        return _by_flag("Influx line protocol", "influx") if _can_parse(InfluxDecoder(), start) else None
    if start.startswith(b"Obj\1"):
        return RecognisedFormat("an Avro container file", "the producer must write one record to a message")
    if has_id_header or (start.startswith(b"\0\0") and schema_id_in(start)):
        return RecognisedFormat("Avro or Protobuf from a schema registry", "give --registry URL")
    if has_schema:
        return None
    if _BINARY_OTLP.match(start):
        return RecognisedFormat(
            "binary OTLP metrics", "give --format otlp or, for other Protobuf, --schema FILE", "otlp"
        )
    return RecognisedFormat("a binary format, such as Avro or Protobuf", "give its --schema FILE")


def _is_text(start: bytes) -> bool:
    """The last character may have been cut short."""
    return not _CONTROL_BYTES.search(start) and "\ufffd" not in start.decode(errors="replace")[:-1]


def _by_flag(name: str, format: str) -> RecognisedFormat:
    return RecognisedFormat(name, f"give --format {format}", format)


def _can_parse(decoder: MessageDecoder, message: bytes) -> bool:
    try:
        return bool(decoder.parse(message))
    except PartlyReadable:
        return True
    except ValueError:
        return False
