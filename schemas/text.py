"""Values that users write as short text, and the escaping of users' text for terminals and spreadsheets."""

import re
from abc import ABC, abstractmethod
from typing import Any, Self

from pydantic_core import core_schema

_CONTROLS = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
"""Characters that move the cursor, start an escape sequence or change the direction of writing."""
# A return at either end of the text is allowed, because a progress bar starts and ends its writes with one.
_UNSAFE_IN_TEXT = re.compile(f"[{_CONTROLS}]|(?<=[^\r])\r(?=[^\n])")
_UNSAFE_IN_CELL = re.compile(f"[{_CONTROLS}\r]")
_UNSAFE_IN_JSON = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
)
_HARMLESS_BYTES = bytes([9, 10, *range(32, 127)])
_FORMULA = r"'*\s*[=+\-@]"


class TextValue(ABC):
    """The base of values such as `2h` or `below:40`, which are the same string in flags, TOML and JSON.

    A subclass can be the type of a pydantic field, which is then parsed from that string and serialised to it.
    """

    @classmethod
    @abstractmethod
    def parse(cls, text: str) -> Self:
        """Parses the text, or raises ValueError with the cause."""

    @abstractmethod
    def __str__(self) -> str: ...

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.parse(str(value).strip()),
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(when_used="unless-none"),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, str]:
        return {"type": "string"}


def for_terminal(text: str) -> str:
    """Escapes control characters, as in `\\u001b`. Tabs and line ends stay."""
    return _UNSAFE_IN_TEXT.sub(_escape, text)


def json_for_terminal(lines: bytes) -> bytes:
    """Escapes the control characters that JSON encoders leave, without changing any value."""
    if not lines.translate(None, _HARMLESS_BYTES):
        return lines
    lines = lines.replace(b"\r", b" ")
    return _UNSAFE_IN_JSON.sub(lambda match: _UNSAFE_IN_CELL.sub(_escape, match[0].decode()).encode(), lines)


def to_cell(text: str) -> str:
    """Escapes text for CSV. An apostrophe keeps a spreadsheet from running it as a formula.

    >>> to_cell("=1+1")
    "'=1+1"
    """
    text = _UNSAFE_IN_CELL.sub(_escape, text)
    return f"'{text}" if re.match(_FORMULA, text) else text


def from_cell(cell: str) -> str:
    """Undoes `to_cell`."""

    def unescape(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if _UNSAFE_IN_CELL.match(character) else match[0]

    return re.sub(r"\\u([0-9a-f]{4})", unescape, re.sub(f"^'(?={_FORMULA})", "", cell))


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
