"""A text file, in blocks of whole lines."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import chardet

from ..schemas.errors import TercetError
from .heading import HEAD_ROWS
from .sources import File

BLOCK_CHARACTERS = 1 << 22
MAX_LINE_CHARACTERS = 1 << 22
_HEAD_CHARACTERS = 1 << 21
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_UTF_8 = (None, "ascii", "utf-8", "UTF-8-SIG")


class Text:
    def __init__(self, file: File, start: bytes, encoding: str | None) -> None:
        """`start` is the file's first bytes."""
        self.file = file
        self.is_guess = False
        """Whether the encoding is one of many that the bytes allow."""
        if not encoding:
            encoding = chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]
            if encoding == "Windows-1252" and (words := _words_of_another_script(start)):
                encoding = chardet.detect(words)["encoding"] or encoding
                self.is_guess = True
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
        """The first lines, and fewer if they are very long."""
        lines: list[str] = []
        characters = 0
        with self.open() as text:
            for line in islice(iter(lambda: self._line(text), ""), HEAD_ROWS):
                lines.append(line.rstrip("\n"))
                characters += len(line)
                if characters > _HEAD_CHARACTERS and len(lines) >= 50:
                    break
        return lines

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


def _words_of_another_script(start: bytes) -> bytes:
    """Western text has an accent here and there. In other scripts, most bytes above ASCII stand in runs."""
    runs = re.findall(
        rb"[\x80-\xff](?:[\x40-\x7e]?[\x80-\xff]){2,}|(?<![A-Za-z\x80-\xff])[\x80-\xff]{2}(?![A-Za-z])", start
    )
    if 2 * sum(map(len, runs)) <= len(re.findall(rb"[\x80-\xff]", start)):
        return b""
    return b" ".join(dict.fromkeys(re.findall(rb"[\x40-\x7e]*[\x80-\xff][\x40-\xff]*", start)))
