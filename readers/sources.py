"""Where bytes come from: paths, globs and standard input, compressed or not."""

import atexit
import glob
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet
from xopen import xopen

from ..schemas.errors import TercetError

Source = Any
"""A path, a glob, `-` for standard input, or a pandas or polars frame."""

_WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml"}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class File(NamedTuple):
    """Bytes that can be read as often as needed."""

    label: str
    path: Path
    member: str | None = None
    """Which file, if `path` is a zip archive."""
    member_bytes: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as stream:
                yield stream
        else:
            # By descriptor, because xopen believes a file's name over its content.
            with open(os.open(self.path, os.O_RDONLY), "rb") as file, xopen(file, "rb", threads=0) as stream:  # noqa: PTH123
                yield stream


def expand(sources: Sequence[Source]) -> Iterator[Any]:
    """Each file that the sources name. Frames pass through."""
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield source
            continue
        for path in _matches(Path(source).expanduser()):
            if str(path) == "-":
                yield from _members("standard input", Path(_spooled(sys.stdin.buffer).name))
            else:
                yield from _members(str(path), path if path.is_file() else Path(_spooled(path).name))


def _matches(path: Path) -> list[Path]:
    if path.is_dir():
        raise TercetError(f"{path} is a folder: name its files, as in '{path}/*.csv'")
    if str(path) == "-" or path.exists():
        return [path]
    found = [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207 (it may be absolute)
    if not any(map(Path.is_file, found)):
        raise TercetError(f"cannot read {path}: there is no such file")
    return list(filter(Path.is_file, found))


def temporary_file() -> IO[bytes]:
    """It has a name, and is deleted when it is closed or forgotten."""
    return tempfile.NamedTemporaryFile(prefix="tercet-")


@cache
def _spooled(pipe: Path | IO[bytes]) -> IO[bytes]:
    """A copy that lasts as long as the process, because a pipe can be read only once."""
    copy = temporary_file()
    atexit.register(copy.close)
    with pipe.open("rb") if isinstance(pipe, Path) else pipe as stream:
        shutil.copyfileobj(stream, copy)
    copy.flush()
    return copy


def _members(label: str, path: Path) -> list[File]:
    if not zipfile.is_zipfile(path):
        return [File(label, path)]
    with zipfile.ZipFile(path) as archive:
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise TercetError(f"{label} needs a password: unpack it first")
        if any(member.compress_type not in _ZIP_METHODS for member in archive.infolist()):
            raise TercetError(f"{label} is packed by a method that cannot be read, such as Deflate64: unpack it first")
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        names = sorted(name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name)
    if not names or _WORKBOOK_PARTS & set(names):
        return [File(label, path)]
    return [File(f"{label}/{name}", path, name, sizes[name]) for name in names]


# MERGED readers/text.py: A text file, in blocks of whole lines.

HEAD_ROWS = 1000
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
