"""The libraries topic: each library's bytes in chunks and then its manifest, and a few notes to the workers.

For each glob that libraries serve, the active one is the first usable in this order: held, and then newest first.
"""

from typing import Literal

from pydantic import AwareDatetime, Field

from .records import Record

CHUNK_BYTES = 512 << 10
MAX_CHUNKS = 512
LIBRARIES_KEPT = 8
"""For each glob. A held library is kept besides."""
CHUNK_PREFIX = b"chunk/"
MANIFEST_PREFIX = b"manifest/"
MINER_KEY = b"miner"
BACKFILL_KEY = b"backfill"


class Manifest(Record):
    """Keyed `manifest/ID`. Its chunks are keyed `chunk/ID/NUMBER`. Writing it again makes it the newest."""

    version: Literal[1]
    id: str = Field(pattern=r"^[\w.:-]{1,128}$")
    chunks: int = Field(ge=1, le=MAX_CHUNKS)
    sha256: str
    """Of the chunks, joined."""
    serves: str
    published: AwareDatetime
    held: bool = False
    """It was activated by hand, and no newer library replaces it until it is released."""

    @property
    def key(self) -> bytes:
        return MANIFEST_PREFIX + self.id.encode()

    @property
    def chunk_keys(self) -> list[bytes]:
        return [b"%s%s/%d" % (CHUNK_PREFIX, self.id.encode(), number) for number in range(self.chunks)]


class MinerReport(Record):
    """Keyed `miner`. Workers export it as metrics, so that a batch job needs no port to be scraped on."""

    version: Literal[1]
    last_attempt: AwareDatetime
    last_success: AwareDatetime | None
    interval_s: float
    """0 for a miner that runs once."""
    result: str
    """What came of the last attempt, in words."""


class Backfill(Record):
    """Keyed `backfill`. When it changes, workers build their windows again from the bars topic."""

    version: Literal[1]
    token: str
