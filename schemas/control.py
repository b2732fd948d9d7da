"""The libraries topic: a library's bytes in chunks, then its manifest. The newest usable manifest is the active one."""

from typing import Literal

from pydantic import Field

from .records import Record

CHUNK_BYTES = 512 << 10
MAX_CHUNKS = 512
CHUNK_PREFIX, MANIFEST_PREFIX = b"chunk/", b"manifest/"


class Manifest(Record):
    """Keyed `manifest/ID`. Its chunks are keyed `chunk/ID/NUMBER`."""

    version: Literal[1]
    id: str = Field(pattern=r"^[\w.:-]{1,128}$")
    chunks: int = Field(ge=1, le=MAX_CHUNKS)
    sha256: str
    """Of the chunks, joined."""

    @property
    def key(self) -> bytes:
        return MANIFEST_PREFIX + self.id.encode()

    @property
    def chunk_keys(self) -> list[bytes]:
        return [b"%s%s/%d" % (CHUNK_PREFIX, self.id.encode(), number) for number in range(self.chunks)]
