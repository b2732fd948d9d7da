"""The manifest of an export: the point at which it was taken, and each of its files with a checksum.

`tests/formats` keeps an export of every version, which every later release must import.
"""

import json
from hashlib import sha256
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, ValidationError

from .errors import TercetError, first_error
from .records import Record
from .settings import Layout

EXPORT_FORMAT = "tercet-export"
EXPORT_VERSION = 1
MANIFEST_NAME = "manifest.json"

FileKind = Literal["bars", "inputs", "state", "ticks", "libraries", "control"]


class ExportedFile(Record):
    """One file of an export. Those of one kind are listed in the order in which they must be read."""

    kind: FileKind
    path: str = Field(pattern=r"^[a-z]+/\w[\w.:-]*$")
    bytes: int = Field(ge=0)
    sha256: str
    rows: int = Field(ge=0)
    since_reset: bool = False
    """For bars: they were stored since `tercet series reset`, and their series' windows take no others."""


class ExportedPartition(Record):
    """One partition of the ticks, at the checkpoint that the state is from."""

    offset: int = Field(ge=0)
    """That of its next tick."""
    clock_us: int | None
    """The end of its latest bar, if the series `*` has known values."""
    indexed: int = Field(0, ge=0)
    """The offset of the bars topic up to which the state has its index, and has taken in every backfill."""
    bars_end: int = Field(0, ge=0)
    """Where its partition of the bars topic ended."""


class ExportedRelay(Record):
    """Where a relay had got to. The state and the unread ticks together hold all that it had written by then."""

    name: str
    topic: str
    topic_id: str
    broker: str
    """The cluster of its source."""
    offsets: list[int] = Field(min_length=1)
    from_us: int | None
    """The `--from` of its first run."""


class ExportedWindows(Record):
    """What the series' saved windows were built under."""

    layout: Layout
    backfill: str
    """The token of the latest backfill that they include."""
    rebuilds_on_load: bool
    """Whether a series whose windows are out of date gets them from the stored bars when it next ticks."""


class ExportManifest(Record):
    """Describes an export. It is written last, so a folder without it is an export that was cut off."""

    format: Literal["tercet-export"] = "tercet-export"
    version: int = EXPORT_VERSION
    id: str = ""
    """The SHA-256 of the other fields, as compact JSON in ASCII with sorted keys."""
    release: str
    """That of the Tercet which wrote it."""
    app: str
    time: AwareDatetime
    state_version: int
    layout: Layout
    """That of the bars."""
    windows: ExportedWindows
    topic_ids: dict[str, str]
    """Kafka's ids for the topics `ticks`, `bars` and `libraries`. A restore keeps those that have survived."""
    partitions: list[ExportedPartition] = Field(min_length=1)
    relays: list[ExportedRelay]
    series: int
    unread_ticks: int
    """How many ticks, events and known values the workers had yet to read. Heartbeats do not count."""
    files: list[ExportedFile]

    def count_rows(self, kind: FileKind) -> int:
        """Returns how many rows the files of one kind have."""
        return sum(file.rows for file in self.files if file.kind == kind)

    def to_bytes(self) -> bytes:
        """Returns the manifest's file, with its `id` filled in."""
        fields = self.model_dump(mode="json")
        return json.dumps(fields | {"id": _checksum(fields)}, indent=2).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Reads a manifest's file. Raises TercetError if it is damaged, or of a later version."""
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError):
            raise TercetError(f"its {MANIFEST_NAME} is cut off, or is not JSON") from None
        if not isinstance(fields, dict) or fields.get("format") != EXPORT_FORMAT:
            raise TercetError(f"its {MANIFEST_NAME} is not that of a Tercet export")
        if fields.get("version") not in range(1, EXPORT_VERSION + 1):
            raise TercetError(
                f"it has version {fields.get('version')!r}, and this Tercet reads up to {EXPORT_VERSION}: upgrade it"
            )
        if fields.get("id") != _checksum(fields):
            raise TercetError(f"its {MANIFEST_NAME} has been changed since it was written")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise TercetError(f"its {MANIFEST_NAME} is not valid ({first_error(error)})") from None


def _checksum(fields: dict[str, Any]) -> str:
    others = {name: value for name, value in fields.items() if name != "id"}
    return sha256(json.dumps(others, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
