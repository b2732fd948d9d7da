"""What the control topic holds, put together from its records."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple, Self
from uuid import uuid4

from pydantic import ValidationError

from ..schemas.control import (
    BACKFILL_KEY,
    CHUNK_BYTES,
    CHUNK_PREFIX,
    LIBRARIES_KEPT,
    MANIFEST_PREFIX,
    MAX_CHUNKS,
    MINER_KEY,
    Backfill,
    Manifest,
    MinerReport,
)
from ..schemas.errors import TercetError, first_error
from ..schemas.library import Library
from ..schemas.settings import Kafka, Layout, Question
from ..schemas.settings.base import flag
from .kafka.admin import connect
from .kafka.consume import TopicReader
from .kafka.produce import produce


class LibraryRegistry:
    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        """The latest value of each key, oldest first."""

    def add(self, key: bytes, value: bytes | None) -> None:
        self.records.pop(key, None)
        if value:
            self.records[key] = value

    def newest_first(self) -> list[str]:
        keys = (key for key in reversed(self.records) if key.startswith(MANIFEST_PREFIX))
        return [key.removeprefix(MANIFEST_PREFIX).decode("latin-1") for key in keys]

    def by_preference(self) -> dict[str, list[str]]:
        """For each glob, its libraries in the order in which they are tried. The most recently changed comes first."""
        ranked = defaultdict(list)
        for library_id in self.newest_first():
            try:
                manifest = self.manifest(library_id)
                ranked[manifest.serves].append((not manifest.held, library_id))
            except TercetError:
                ranked["*"].append((True, library_id))
        return {glob: [pair[1] for pair in sorted(pairs, key=lambda pair: pair[0])] for glob, pairs in ranked.items()}

    def manifest(self, library_id: str) -> Manifest:
        written = self.records.get(MANIFEST_PREFIX + library_id.encode("latin-1", "replace"))
        if not written:
            raise TercetError(f"there is no library {library_id!r}: see `tercet library list`")
        try:
            return Manifest.model_validate_json(written)
        except ValidationError as error:
            raise TercetError(f"its manifest is unreadable ({first_error(error)})") from None

    def manifests(self) -> list[Manifest]:
        """Those that can be read, newest first."""
        found = []
        for library_id in self.newest_first():
            with suppress(TercetError):
                found.append(self.manifest(library_id))
        return found

    def get(self, library_id: str) -> Library:
        """Raises TercetError if it is incomplete or damaged."""
        manifest = self.manifest(library_id)
        data = b"".join(self.records.get(key, b"") for key in manifest.chunk_keys)
        if sha256(data).hexdigest() != manifest.sha256:
            raise TercetError("its chunks are missing or damaged")
        return Library.from_bytes(data)

    def unneeded(self, kept_per_glob: int) -> list[bytes]:
        """The keys of the oldest libraries, manifests first, and of older chunks whose publishing never finished."""
        doomed = [each for ranked in self.by_preference().values() for each in ranked[kept_per_glob:]]
        keys = [MANIFEST_PREFIX + each.encode("latin-1") for each in doomed]
        places = list(self.records)
        needed = {key for manifest in self.manifests() if manifest.id not in doomed for key in manifest.chunk_keys}
        older = places[: max(map(places.index, keys), default=0)]
        return keys + [key for key in older if key.startswith(CHUNK_PREFIX) and key not in needed]

    @property
    def miner(self) -> MinerReport | None:
        with suppress(ValidationError):
            return MinerReport.model_validate_json(self.records.get(MINER_KEY, b""))
        return None

    @property
    def backfill_token(self) -> str:
        with suppress(ValidationError):
            return Backfill.model_validate_json(self.records.get(BACKFILL_KEY, b"")).token
        return ""


# MERGED streams/choosing.py: Which of the published libraries are active. Workers and commands choose in the same way.

log = logging.getLogger(__name__)


class LibrarySelection(NamedTuple):
    active: dict[str, Library]
    """By the glob that each serves. All have one layout."""
    refused: dict[str, str]
    """Why each library that would otherwise be active is not."""


def select_libraries(
    shelf: LibraryRegistry, collected: Layout | None, load: Callable[[str], Library] | None = None
) -> LibrarySelection:
    """`collected` is the layout that the app's bars are built under, if it has any yet.

    Series share their windows, so one library sets the layout for all: a held one, or else the last put in force.
    """
    choice = LibrarySelection({}, {})
    held = {manifest.serves for manifest in shelf.manifests() if manifest.held}
    for glob, ranked in sorted(shelf.by_preference().items(), key=lambda item: item[0] not in held):
        for library_id in ranked:
            try:
                library = (load or shelf.get)(library_id)
                check_layout_fits(library.layout, collected)
                for other in choice.active.values():
                    if different := layout_differences(library.layout, other.layout, f"library {other.id}"):
                        raise TercetError(f"it was mined with {different}. An app's libraries share one layout")
            except Exception as error:  # whatever it is, it would stop every worker, again at each start
                choice.refused[library_id] = str(error)
            else:
                choice.active[glob] = library
                break
    return choice


def warn_of_refusals(shelf: LibraryRegistry, collected: Layout | None) -> None:
    for library_id, why in select_libraries(shelf, collected).refused.items():
        log.warning(f"Workers refuse library {library_id}: {why}")


def companions_of(library: Library) -> list[str]:
    return [kind for kind, model in library.companions if model]


def check_layout_fits(wanted: Layout, collected: Layout | None) -> None:
    """Raises TercetError unless windows of the wanted layout can be made from the bars that are collected."""
    if collected is None:
        return
    free = {name: getattr(collected, name) for name in ("layers", "max_gap", "points", "trail")}
    if different := layout_differences(wanted.model_copy(update=free), collected):
        raise TercetError(f"it was mined with {different}. Mine it like the state, or use a new --app")
    if not wanted.layers.finest.is_tiled_by(collected.layers.finest):
        raise TercetError(
            f"it needs bars of {wanted.layers.finest}, which cannot be made from this app's bars of "
            f"{collected.layers.finest}. Use a new --app"
        )


def describe_question_change(question: Question, active: Library) -> str:
    """Says how a question differs from that of the active library. Empty if it does not."""
    changed = [name for name in Question.model_fields if getattr(question, name) != getattr(active.question, name)]
    if not changed:
        return ""
    new, old = (
        " ".join(f"{flag(name)} {getattr(each, name)}" for name in changed) for each in (question, active.question)
    )
    return f"it asks another question ({new}) than the active library {active.id} ({old})"


def layout_differences(wanted: Layout, present: Layout, holder: str = "the state") -> str:
    ours, theirs = ({"trail": 0} | layout.model_dump(mode="json") for layout in (present, wanted))
    return "; ".join(
        f"{flag(name)} {theirs[name]}, but {holder} has {ours[name]}" for name in ours if ours[name] != theirs[name]
    )


# MERGED streams/control.py: Writes to the control topic. Workers take up each change before any tick that is written afterwards.


class KafkaRegistry(LibraryRegistry):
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


def read_registry(kafka: Kafka) -> KafkaRegistry:
    return KafkaRegistry(kafka).catch_up()


def publish(kafka: Kafka, library: Library, shelf: KafkaRegistry | None = None, dated: datetime | None = None) -> None:
    """Stores the library as the newest for its glob, with no question asked, and prunes the oldest."""
    data = library.to_bytes()
    shelf = shelf or read_registry(kafka)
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


def hold(shelf: KafkaRegistry, library_id: str) -> None:
    """Makes a stored library the active one for its glob, whatever is published later, until `release`."""
    chosen = shelf.manifest(library_id).model_copy(update={"held": True})
    others = [each for each in shelf.manifests() if each.held and each.serves == chosen.serves and each.id != chosen.id]
    # In this order, no third library is active for a moment between two records.
    shelf.write([_record(chosen), *(_record(each, held=False) for each in others), _record(chosen)])


def release(shelf: KafkaRegistry, held: Iterable[Manifest]) -> None:
    """Each stays active, until a newer one is published."""
    shelf.write([_record(manifest, held=False) for manifest in held])


def retire(shelf: KafkaRegistry, glob: str) -> None:
    """Removes a glob's libraries, the active one last, so that no older one stands in for a moment."""
    doomed = sorted((each for each in shelf.manifests()[::-1] if each.serves == glob), key=lambda each: each.held)
    shelf.write((key, None) for manifest in doomed for key in (manifest.key, *manifest.chunk_keys))


def report_mining(kafka: Kafka, result: str, succeeded: bool, interval_s: float) -> None:
    now = datetime.now(UTC)
    before = None if succeeded else read_registry(kafka).miner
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
