"""Where bytes come from: paths, globs and standard input, compressed or not."""

import atexit
import glob
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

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
