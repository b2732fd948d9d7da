"""A text file, in blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import chardet

from ...schemas.errors import TercetError
from .heading import HEAD_ROWS
from .sources import File

BLOCK_CHARACTERS = 1 << 22
MAX_LINE_CHARACTERS = 1 << 22
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_UTF_8 = (None, "ascii", "utf-8", "UTF-8-SIG")


class Text:
    def __init__(self, file: File, start: bytes, encoding: str | None) -> None:
        """`start` is the file's first bytes."""
        self.file = file
        encoding = encoding or chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]
        self.encoding = "UTF-8" if encoding in _UTF_8 else encoding

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        try:
            with self.file.open() as stream:
                yield io.TextIOWrapper(stream, "utf-8-sig" if self.encoding == "UTF-8" else self.encoding)
        except UnicodeError:
            raise TercetError(
                f"{self.file.label} is not {self.encoding} text: name its encoding, as in --encoding cp1252"
            ) from None

    def head(self) -> list[str]:
        with self.open() as text:
            return [line.rstrip("\n") for line in islice(iter(lambda: self._line(text), ""), HEAD_ROWS)]

    def blocks(self, skipped_lines: int = 0, quoted: bool = False) -> Iterator[str]:
        """If `quoted`, a line end between quotes ends no block."""
        with self.open() as text:
            for _ in range(skipped_lines):
                text.readline()
            while block := text.read(BLOCK_CHARACTERS):
                lines = [block, self._line(text)]
                is_open = quoted and sum(part.count('"') for part in lines if '"' in part) % 2
                while is_open and lines[-1] and len(lines) < HEAD_ROWS:
                    lines.append(self._line(text))
                    is_open ^= lines[-1].count('"') % 2
                yield "".join(lines)

    def _line(self, text: io.TextIOWrapper) -> str:
        line = text.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise TercetError(
                f"{self.file.label} has a line of over {MAX_LINE_CHARACTERS:,} characters: it is no table"
            )
        return line
