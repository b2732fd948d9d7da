"""Decodes the messages of a relay's source, in each format, into the values that JSON would give.

`base` has the interface, and JSON. `choice` makes the decoder that the flags ask for, and recognises the formats that
they do not. `framing` finds each message's schema by its id, through `registry`. The other files have a format each.
"""

from .base import JsonDecoder, MessageDecoder, PartlyReadable
from .choice import RecognisedFormat, make_decoder, recognise_format
from .framing import has_id_headers
from .registry import RegistryUnavailable

__all__ = [
    "JsonDecoder",
    "MessageDecoder",
    "PartlyReadable",
    "RecognisedFormat",
    "RegistryUnavailable",
    "has_id_headers",
    "make_decoder",
    "recognise_format",
]
