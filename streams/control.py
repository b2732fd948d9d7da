"""Writes to the control topic. Workers take up each change before any tick that is written afterwards."""

from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Self
from uuid import uuid4

from ..schemas.control import (
    BACKFILL_KEY,
    CHUNK_BYTES,
    LIBRARIES_KEPT,
    MAX_CHUNKS,
    MINER_KEY,
    Backfill,
    Manifest,
    MinerReport,
)
from ..schemas.errors import TercetError
from ..schemas.library import Library
from ..schemas.settings import Kafka
from .cluster import connect
from .producing import produce
from .reading import TopicReader
from .shelf import Shelf


class StoredShelf(Shelf):
    """As the control topic stood when it was last read."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__()
        self.kafka, self._reader = kafka, TopicReader(kafka, "libraries", self.records.clear)

    def catch_up(self) -> Self:
        for key, value in self._reader.items():
            self.add(key, value)
        return self

    def write(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Then catches up, with these and with whatever others have written meanwhile."""
        _write(self.kafka, records)
        self.catch_up()


def read_shelf(kafka: Kafka) -> StoredShelf:
    return StoredShelf(kafka).catch_up()


def publish(kafka: Kafka, library: Library, shelf: StoredShelf | None = None, dated: datetime | None = None) -> None:
    """Stores the library as the newest for its glob, with no question asked, and prunes the oldest."""
    data, shelf = library.to_bytes(), shelf or read_shelf(kafka)
    if len(data) > MAX_CHUNKS * CHUNK_BYTES:
        raise TercetError(f"a library may have at most {MAX_CHUNKS * CHUNK_BYTES >> 20} MiB")
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    manifest = Manifest(
        version=1,
        id=library.id,
        chunks=len(chunks),
        sha256=sha256(data).hexdigest(),
        serves=library.policy.serves,
        published=dated or datetime.now(UTC),
        held=any(each.held and each.id == library.id for each in shelf.manifests()),
    )
    shelf.write([*zip(manifest.chunk_keys, chunks, strict=True), _record(manifest)])
    if unneeded := shelf.unneeded(LIBRARIES_KEPT):
        shelf.write((key, None) for key in unneeded)


def hold(shelf: StoredShelf, library_id: str) -> None:
    """Makes a stored library the active one for its glob, whatever is published later, until `release`."""
    chosen = shelf.manifest(library_id).model_copy(update={"held": True})
    others = [each for each in shelf.manifests() if each.held and each.serves == chosen.serves and each.id != chosen.id]
    # In this order, no third library is active for a moment between two records.
    shelf.write([_record(chosen), *(_record(each, held=False) for each in others), _record(chosen)])


def release(shelf: StoredShelf, held: Iterable[Manifest]) -> None:
    """Each stays active, until a newer one is published."""
    shelf.write([_record(manifest, held=False) for manifest in held])


def retire(shelf: StoredShelf, glob: str) -> None:
    """Removes a glob's libraries, the active one last, so that no older one stands in for a moment."""
    doomed = sorted((each for each in shelf.manifests()[::-1] if each.serves == glob), key=lambda each: each.held)
    shelf.write((key, None) for manifest in doomed for key in (manifest.key, *manifest.chunk_keys))


def report_mining(kafka: Kafka, result: str, succeeded: bool, interval_s: float) -> None:
    now, before = datetime.now(UTC), None if succeeded else read_shelf(kafka).miner
    success = now if succeeded else before.last_success if before else None
    report = MinerReport(version=1, last_attempt=now, last_success=success, interval_s=interval_s, result=result)
    _write(kafka, [(MINER_KEY, report.model_dump_json().encode())])


def announce_backfill(kafka: Kafka) -> None:
    _write(kafka, [(BACKFILL_KEY, Backfill(version=1, token=uuid4().hex).model_dump_json().encode())])


def _record(manifest: Manifest, **changes: bool) -> tuple[bytes, bytes]:
    return manifest.key, manifest.model_copy(update=changes).model_dump_json().encode()


def _write(kafka: Kafka, records: Iterable[tuple[bytes, bytes | None]]) -> None:
    with connect(kafka) as cluster:
        cluster.ensure_topics()
        produce(kafka, cluster.topics.libraries, ((0, key, value) for key, value in records))
