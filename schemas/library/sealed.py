"""A stored model: one line that names the format, its version and a SHA-256, then the JSON that was hashed."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from pydantic import ValidationError

from ..errors import TercetError, first_error
from .decisions import LibraryPart

MAX_BYTES = 256 << 20
_HEADER = re.compile(rb"tercet-([a-z-]{1,40}) (\d{1,9}) ([0-9a-f]{64})\r?\n")


class ModelFile(LibraryPart):
    KIND: ClassVar[str]
    """What messages call it, as in `regime model`. The first line has it too."""
    NEWEST_VERSION: ClassVar[int] = 1

    @property
    def format_version(self) -> int:
        """The oldest that can hold it."""
        return self.NEWEST_VERSION

    @cached_property
    def _body(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"

    @cached_property
    def id(self) -> str:
        """The start of the checksum."""
        return hashlib.sha256(self._body).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        header = f"tercet-{self.KIND.replace(' ', '-')} {self.format_version} {hashlib.sha256(self._body).hexdigest()}"
        return header.encode() + b"\n" + self._body

    @classmethod
    def from_bytes(cls, data: bytes, label: str | None = None) -> Self:
        """Raises TercetError unless the bytes are a whole one that this version can use."""
        header = _HEADER.match(data)
        label = label or f"the {cls.KIND}"
        if not header or header[1].decode() != cls.KIND.replace(" ", "-"):
            raise TercetError(f"{label} is damaged or is not a Tercet {cls.KIND}: its first line is wrong")
        version = int(header[2])
        if not 1 <= version <= cls.NEWEST_VERSION:
            raise TercetError(f"{label} has format {version}, and this Tercet reads {cls.NEWEST_VERSION}: upgrade")
        if len(data) > MAX_BYTES:
            raise TercetError(f"{label} is larger than {MAX_BYTES >> 20} MiB")
        body = data[header.end() :].rstrip(b"\r\n") + b"\n"  # git on Windows rewrites line ends
        if hashlib.sha256(body).hexdigest().encode() != header[3]:
            raise TercetError(f"{label} is damaged: its checksum does not match. Copy or mine it again")
        try:
            opened = cls.model_validate_json(body)
        except ValidationError as error:
            raise TercetError(f"{label} is damaged: {first_error(error)}") from None
        vars(opened)["_body"] = body  # its id must not depend on how this version would write it
        return opened

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise TercetError(f"cannot read the {cls.KIND} {path}: {error.strerror}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """A reader sees the old file or the new one, never a part."""
        partial = Path(f"{path}.{os.getpid()}.partial")
        try:
            partial.write_bytes(self.to_bytes())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise TercetError(f"cannot write the {self.KIND} {path}: {error.strerror}") from None
