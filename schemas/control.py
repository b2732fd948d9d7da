"""The libraries topic: each library's bytes in chunks and then its manifest, the watches, and notices to workers.

For each question and glob, the active library is the first usable in this order: held, and then newest first.
"""

import math
from hashlib import blake2b
from operator import not_
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, Field, NonNegativeInt

from .records import DEFAULT_QUESTION, QuestionName, Record, is_default

CHUNK_BYTES = 512 << 10
MAX_CHUNKS = 512
LIBRARIES_KEPT = 8
"""How many libraries are kept for each question and glob, besides a held one."""
CHUNK_PREFIX = b"chunk/"
MANIFEST_PREFIX = b"manifest/"
WATCH_PREFIX = b"watch/"
CHANGE_PREFIX = b"change/"
MINER_KEY = b"miner"
BACKFILL_KEY = b"backfill"
IMPORT_KEY = b"import"


class Scope(NamedTuple):
    """What a library decides: a question, by its name, for a glob of series. One library is active for each."""

    question: str
    serves: str

    def __str__(self) -> str:
        return repr(self.serves) if is_default(self.question) else f"question {self.question} on {self.serves!r}"

    @property
    def miner_key(self) -> bytes:
        """The key of its `MinerReport`."""
        is_usual = is_default(self.question) and self.serves == "*"
        return MINER_KEY if is_usual else MINER_KEY + f"/{self.question}/{self.serves}".encode()


class Manifest(Record):
    """Announces a library whose chunks have been written. Writing it again makes that library the newest.

    Its key is `manifest/ID`, and those of the chunks are `chunk/ID/NUMBER`.
    """

    version: Literal[1]
    id: str = Field(pattern=r"^[\w.:-]{1,128}$")
    chunks: int = Field(ge=1, le=MAX_CHUNKS)
    sha256: str
    """The checksum of the joined chunks."""
    serves: str
    """The glob of the series that it decides for."""
    question: QuestionName = Field(DEFAULT_QUESTION, exclude_if=is_default)
    """The name of its question."""
    published: AwareDatetime
    held: bool = False
    """It was activated by hand, and no newer library replaces it until it is released."""

    @property
    def scope(self) -> Scope:
        return Scope(self.question, self.serves)

    @property
    def key(self) -> bytes:
        return MANIFEST_PREFIX + self.id.encode()

    @property
    def chunk_keys(self) -> list[bytes]:
        return [b"%s%s/%d" % (CHUNK_PREFIX, self.id.encode(), number) for number in range(self.chunks)]


class MinerReport(Record):
    """The result of the last mining of a question, under the key `miner/QUESTION/GLOB`, or `miner` for the defaults.

    Workers export it as metrics, so that a batch job needs no port to be scraped on.
    """

    version: Literal[1]
    last_attempt: AwareDatetime
    last_success: AwareDatetime | None
    interval_s: float
    """The time between runs, or 0 for a miner that runs once."""
    result: str
    """What came of the last attempt, in words."""

    @property
    def urgency(self) -> tuple[bool, float]:
        """Highest for a mining that failed, and then for the loop that will be overdue soonest."""
        overdue_s = self.last_attempt.timestamp() + 2 * self.interval_s if self.interval_s else math.inf
        return self.last_success != self.last_attempt, -overdue_s


class Backfill(Record):
    """A notice, under the key `backfill`. When its token changes, workers rebuild their windows from the bars topic."""

    version: Literal[1]
    token: str
    marked: bool = Field(False, exclude_if=not_)
    """The new records have the field `backfilled`, so only their series need be rebuilt."""


class ImportNotice(Record):
    """A notice, under the key `import`, that the app is made from an export. Workers wait until that has finished."""

    version: Literal[1]
    export: str
    """The id of the export's manifest."""
    channels: list[str]
    """Those of the app's bars, with any that the import adds."""
    finished: bool


def series_hash(key: bytes) -> str:
    """Returns what stands for a series' name in a `SeriesChange`, which is kept for ever.

    >>> series_hash(b"north")
    '68255bc1d44f7b1c5876'
    """
    return blake2b(key, digest_size=10).hexdigest()


class SeriesChange(Record):
    """A notice, under the key `change/ID`, to delete or reset series. Each partition applies it once.

    It is written to the changes topic, and then to the libraries topic. A miner may write there too, so that copy only
    gives the notice its place among the libraries, and tells the workers to look.
    """

    version: Literal[1]
    id: str = Field(pattern=r"^\w{1,64}$")
    action: Literal["delete", "reset"]
    series: list[str]
    """The BLAKE2b hash of each name, of 10 bytes and in hexadecimal."""
    ticks_topic_id: str
    """Kafka's id for the ticks topic. An app with another, as after an import, has nothing to apply."""
    offsets: list[NonNegativeInt]
    """Where each partition of that topic ended. The change comes after the earlier ticks, and before the later."""
    time: AwareDatetime
    applied: AwareDatetime | None = None
    """When the command saw that every partition had applied it."""

    @property
    def key(self) -> bytes:
        return CHANGE_PREFIX + self.id.encode()

    def is_for(self, ticks_topic_id: str, partitions: int) -> bool:
        """Whether its offsets are those of this ticks topic."""
        return (self.ticks_topic_id, len(self.offsets)) == (ticks_topic_id, partitions)
