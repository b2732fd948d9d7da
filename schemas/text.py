"""Keeps users' text from acting on a terminal or in a spreadsheet."""

import re
from abc import ABC, abstractmethod
from typing import Any, Self

from pydantic_core import core_schema

_CONTROLS = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
"""They move the cursor, start an escape sequence or turn the direction of writing."""
_IN_TEXT = re.compile(f"[{_CONTROLS}]|(?<=[^\r])\r(?=[^\n])")  # a progress bar starts and ends its writes with a return
_IN_CELL = re.compile(f"[{_CONTROLS}\r]")
_IN_JSON = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_HARMLESS_BYTES = bytes([9, 10, *range(32, 127)])
_FORMULA = r"'*\s*[=+\-@]"


def for_terminal(text: str) -> str:
    """With control characters spelled out, as in `\\u001b`. Tabs and line ends stay."""
    return _IN_TEXT.sub(_spelled, text)


def json_for_terminal(lines: bytes) -> bytes:
    """The same JSON values. Encoders escape only the first 32 control characters."""
    if not lines.translate(None, _HARMLESS_BYTES):
        return lines
    return _IN_JSON.sub(lambda found: _IN_CELL.sub(_spelled, found[0].decode()).encode(), lines.replace(b"\r", b" "))


def to_cell(text: str) -> str:
    """For CSV: control characters are spelled out, and an apostrophe keeps a spreadsheet from running a formula."""
    text = _IN_CELL.sub(_spelled, text)
    return f"'{text}" if re.match(_FORMULA, text) else text


def from_cell(cell: str) -> str:
    """Undoes `to_cell`."""

    def restored(found: re.Match[str]) -> str:
        character = chr(int(found[1], 16))
        return character if _IN_CELL.match(character) else found[0]

    return re.sub(r"\\u([0-9a-f]{4})", restored, re.sub(f"^'(?={_FORMULA})", "", cell))


def _spelled(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


# MERGED schemas/spelled.py: Values that users write as short text, such as `2h` or `below:40`.


class TextValue(ABC):
    """Has one spelling in flags, variables, `tercet.toml` and JSON. Pydantic reads and writes it as that string."""

    @classmethod
    @abstractmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the cause."""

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
