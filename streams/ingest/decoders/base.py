"""What every decoder does, and the decoders of JSON and of bare numbers."""

from collections.abc import Iterable
from typing import Any

from ....schemas.ticks import RejectReason
from ...decode.decoder import InvalidTick
from ...kafka.batches import Messages
from ..formats import parse_json, parse_key

MAX_ENCODED_BYTES = 4 << 20
"""The limit on a message in any format but JSON. Decoded, it can take a hundred times as much memory."""
MAX_ELEMENTS = 250_000
"""The limit on those elements of a message that take next to no bytes in it."""

_MAX_NUMBER_BYTES = 400


class PartlyReadable(Exception):
    """A message has a malformed part. It is rejected, and the ticks in `parsed` are still relayed."""

    def __init__(self, parsed: Any, detail: str) -> None:
        self.parsed = parsed
        self.detail = detail


class MessageDecoder:
    """Decodes JSON. The decoder of another format overrides `parse`, and whatever else it needs."""

    name = "JSON"
    """The format, as in "it is not JSON"."""
    may_lack_time = False
    """Whether a row with no time takes its record's timestamp."""
    keys_name_series = False
    """Whether a message's key names its series, if no flag does."""
    omits_fields = False
    """Whether `narrow` may hide the new name of a field that a producer has renamed."""

    def parse(self, message: bytes) -> Any:
        """Returns what JSON can hold, with times in ISO 8601, or None for a tombstone. It does no I/O.

        Raises ValueError or PartlyReadable if the message is malformed, and InvalidTick if it is too large.
        """
        return parse_json(message)

    def parse_key(self, key: bytes) -> Any:
        """Returns what a key holds, or None if it is empty or unreadable."""
        return parse_key(key)

    def prepare(self, messages: Messages, with_keys: bool) -> Iterable[tuple[bytes, bytes]]:
        """Returns a fetch's keys and values, ready to parse. It may block, and raise RegistryUnavailable."""
        return messages.items()

    def narrow(self, names: frozenset[str]) -> None:
        """Allows the decoder to leave out, or leave unconverted, the fields at any depth that have other names."""

    def take_new_schemas(self) -> list[tuple[str, Any]]:
        """Returns the name of each schema first met since the last call, with the first message that it gave."""
        return []


class JsonDecoder(MessageDecoder):
    """The default decoder, with one call fewer for each message."""

    parse = staticmethod(parse_json)  # type: ignore[assignment]


class NumberDecoder(MessageDecoder):
    """Decodes a message that is one number, as text.

    >>> NumberDecoder().parse(b"21.5\\n")
    {'value': 21.5}
    """

    name = "a number"
    may_lack_time = True
    keys_name_series = True

    def parse(self, message: bytes) -> Any:
        if not message:
            return None
        check_size(message)
        try:
            if len(message) <= _MAX_NUMBER_BYTES and b"_" not in message:  # which only Python allows in a number
                return {"value": float(message.strip().strip(b'"'))}
        except ValueError:
            pass
        raise ValueError("write it as text, as in 21.5")


def check_size(message: bytes) -> None:
    """Raises InvalidTick if a message is too large to decode."""
    if len(message) > MAX_ENCODED_BYTES:
        raise InvalidTick(RejectReason.TOO_LARGE, f"a message may have at most {MAX_ENCODED_BYTES:,} bytes")


def too_many_elements() -> InvalidTick:
    return InvalidTick(RejectReason.TOO_LARGE, f"a message may hold at most {MAX_ELEMENTS:,} elements")
