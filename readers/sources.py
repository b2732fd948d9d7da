"""Turns paths, globs, archives and standard input into files of bytes, and those into text."""

import atexit
import codecs
import csv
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
from polars.exceptions import PanicException, PolarsError
from python_calamine import CalamineError
from xopen import xopen

from ..schemas.errors import TercetError

Source = Any
"""A path, a glob, `-` for standard input, or a pandas or polars frame."""

HEAD_BYTES = 1 << 16
"""How much of a file its format and its encoding are detected from."""
HEAD_ROWS = 1000
"""The data must begin within this many rows."""
BLOCK_CHARACTERS = 1 << 22
MAX_LINE_CHARACTERS = 1 << 22
_HEAD_CHARACTERS = 1 << 21
_MIN_HEAD_ROWS = 50

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "META-INF/manifest.xml"}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_ENCRYPTED_FLAG = 1

_DATA_ERRORS = (PolarsError, PanicException, CalamineError, OSError, EOFError, UnicodeEncodeError, csv.Error)
_DECOMPRESSOR_MODULES = re.compile(r"zip|zlib|lzma|zstd")  # by name, because xopen picks its modules by platform

_USUAL_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


@contextmanager
def translate_errors(label: str) -> Iterator[None]:
    """Raises a library's error about bad data as a TercetError that names the source."""
    try:
        yield
    except RecursionError:
        raise TercetError(f"{label} is nested too deeply to be a table") from None
    except (Exception, PanicException) as error:
        if not (isinstance(error, _DATA_ERRORS) or _DECOMPRESSOR_MODULES.search(type(error).__module__)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise TercetError(f"cannot read {label}: {cause}") from None


class SourceFile(NamedTuple):
    """A file on disk, or a member of a zip archive, that can be opened any number of times."""

    label: str
    """Its name in messages."""
    path: Path
    member: str | None = None
    """Its name inside the archive, if `path` is one."""
    member_bytes: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens a stream of the decompressed bytes."""
        if self.member:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as stream:
                yield stream
        else:
            # Given a name, xopen would go by its suffix and not by the content.
            descriptor = os.open(self.path, os.O_RDONLY)
            with open(descriptor, "rb") as file, xopen(file, "rb", threads=0) as stream:  # noqa: PTH123
                yield stream


def expand_sources(sources: Sequence[Source]) -> Iterator[Any]:
    """Yields a `SourceFile` for each file that the sources name, and each frame unchanged."""
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield source
            continue
        for path in _expand_glob(Path(source).expanduser()):
            if str(path) == "-":
                yield from _expand_archive("standard input", _spool(sys.stdin.buffer))
            else:
                yield from _expand_archive(str(path), path if path.is_file() else _spool(path))


def temporary_file() -> IO[bytes]:
    """Opens a named file that is deleted when it is closed or garbage-collected."""
    return tempfile.NamedTemporaryFile(prefix="tercet-")


def _expand_glob(path: Path) -> list[Path]:
    if path.is_dir():
        raise TercetError(f"{path} is a folder: name its files, as in '{path}/*.csv'")
    if str(path) == "-" or path.exists():
        return [path]
    names = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob refuses an absolute pattern)
    files = [Path(name) for name in names if Path(name).is_file()]
    if not files:
        raise TercetError(f"cannot read {path}: there is no such file")
    return files


@cache
def _spool(pipe: Path | IO[bytes]) -> Path:
    """Copies a pipe, which can be read only once, to a file that lasts as long as the process."""
    copy = temporary_file()
    atexit.register(copy.close)
    with pipe.open("rb") if isinstance(pipe, Path) else pipe as stream:
        shutil.copyfileobj(stream, copy)
    copy.flush()
    return Path(copy.name)


def _expand_archive(label: str, path: Path) -> list[SourceFile]:
    """Returns the members of a zip archive, or else the file itself. A workbook is a zip too, and stays whole."""
    if not zipfile.is_zipfile(path):
        return [SourceFile(label, path)]
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        names = sorted(name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name)
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
        raise TercetError(f"{label} needs a password: unpack it first")
    if any(member.compress_type not in _ZIP_METHODS for member in members):
        raise TercetError(f"{label} is packed by a method that cannot be read, such as Deflate64: unpack it first")
    if not names or _WORKBOOK_MEMBERS & set(names):
        return [SourceFile(label, path)]
    sizes = {member.filename: member.file_size for member in members}
    return [SourceFile(f"{label}/{name}", path, name, sizes[name]) for name in names]


class TextFile:
    """A file that is read as text, in blocks of whole lines.

    Unless `encoding` is given, it is detected from `head`, the file's first bytes.
    """

    def __init__(self, file: SourceFile, head: bytes, encoding: str | None) -> None:
        self.file = file
        self.encoding = encoding or chardet.detect(head, include_encodings=_USUAL_ENCODINGS)["encoding"] or "utf-8"
        self.is_guess = False
        """Whether the encoding is only the likeliest of many that the bytes allow."""
        # Chardet models prose. Left to choose among scripts for a whole table, it garbled 148 of 372 small Windows-1252
        # test files. So it is asked about other scripts only if there are words in one, and then sees only those.
        if not encoding and self.encoding == "Windows-1252" and (words := _non_latin_words(head)):
            self.encoding = chardet.detect(words)["encoding"] or self.encoding
            self.is_guess = True
        self.is_utf8 = codecs.lookup(self.encoding).name.startswith(("utf-8", "ascii"))
        """Whether it is read as UTF-8. ASCII is, since the rest of the file may go beyond it."""

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """Opens a stream of text, with no byte order mark and with every line end as `\\n`."""
        try:
            with self.file.open() as stream:
                yield io.TextIOWrapper(stream, "utf-8-sig" if self.is_utf8 else self.encoding)
        except UnicodeError:
            name = "UTF-8" if self.is_utf8 else self.encoding
            raise TercetError(
                f"{self.file.label} is not {name} text: name its encoding, as in --encoding cp1252"
            ) from None

    def head(self) -> list[str]:
        """Returns the first `HEAD_ROWS` lines, or fewer if they are very long."""
        lines: list[str] = []
        characters = 0
        with self.open() as text:
            for line in islice(iter(lambda: self._read_line(text), ""), HEAD_ROWS):
                lines.append(line.rstrip("\n"))
                characters += len(line)
                if characters > _HEAD_CHARACTERS and len(lines) >= _MIN_HEAD_ROWS:
                    break
        return lines

    def blocks(self, skip_lines: int = 0, quoted: bool = False) -> Iterator[str]:
        """Yields the text in blocks that end at a line end. If `quoted`, none ends inside double quotes."""
        with self.open() as text:
            for _ in range(skip_lines):
                text.readline()
            while block := text.read(BLOCK_CHARACTERS):
                parts = [block, self._read_line(text)]
                in_quotes = quoted and sum(part.count('"') for part in parts if '"' in part) % 2
                while in_quotes and parts[-1] and len(parts) < HEAD_ROWS:
                    parts.append(self._read_line(text))
                    in_quotes ^= parts[-1].count('"') % 2
                yield "".join(parts)

    def _read_line(self, text: io.TextIOWrapper) -> str:
        line = text.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise TercetError(
                f"{self.file.label} has a line of over {MAX_LINE_CHARACTERS:,} characters: it is no table"
            )
        return line


def _non_latin_words(head: bytes) -> bytes:
    """Returns the distinct non-ASCII words if most bytes above ASCII come in runs, which accents seldom do."""
    runs = re.findall(
        rb"[\x80-\xff](?:[\x40-\x7e]?[\x80-\xff]){2,}|(?<![A-Za-z\x80-\xff])[\x80-\xff]{2}(?![A-Za-z])", head
    )
    if 2 * sum(map(len, runs)) <= len(re.findall(rb"[\x80-\xff]", head)):
        return b""
    return b" ".join(dict.fromkeys(re.findall(rb"[\x40-\x7e]*[\x80-\xff][\x40-\xff]*", head)))
