"""The library registry: publishing libraries to the topic `<app>.libraries`, and selecting the active ones.

That compacted topic holds each library as chunks and a manifest, beside the miner's last report, a backfill token
and copies of the notices that delete or reset series. Workers read each change to it before any tick that is written
afterwards.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple, Self
from uuid import uuid4

from pydantic import ValidationError

from ..schemas.control import (
    BACKFILL_KEY,
    CHANGE_PREFIX,
    CHUNK_BYTES,
    CHUNK_PREFIX,
    IMPORT_KEY,
    LIBRARIES_KEPT,
    MANIFEST_PREFIX,
    MAX_CHUNKS,
    MINER_KEY,
    Backfill,
    ImportNotice,
    Manifest,
    MinerReport,
    Scope,
    SeriesChange,
)
from ..schemas.errors import TercetError, first_error
from ..schemas.library import Library
from ..schemas.settings import Kafka, Layout, Question
from ..schemas.settings.base import flag
from ..schemas.settings.mining import DEFAULT_QUESTION
from ..schemas.settings.questions import check_question_limits
from ..schemas.topics import CHANGES
from ..schemas.watches import Watch
from .kafka.admin import connect
from .kafka.consume import TopicReader
from .kafka.produce import produce

log = logging.getLogger(__name__)

# A library may differ from the stored bars in these fields of its layout: they only shape windows.
_WINDOW_FIELDS = ("layers", "max_gap", "points", "trail", "extremes", "known", "holidays")


class LibraryRegistry:
    """The contents of the libraries topic, built up from its records. It does no I/O.

    >>> registry = LibraryRegistry()
    >>> registry.add(BACKFILL_KEY, b'{"version": 1, "token": "f00d"}')
    >>> registry.backfill_token, registry.manifests()
    ('f00d', [])
    """

    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        """The latest value of each key, oldest first."""
        self.unverified: set[bytes] = set()
        """The keys of the notices that have been added since `verify_changes`."""

    def add(self, key: bytes, value: bytes | None) -> None:
        """Applies the topic's next record. An empty value deletes the key."""
        self.records.pop(key, None)
        if value:
            self.records[key] = value
            if key.startswith(CHANGE_PREFIX):
                self.unverified.add(key)

    def verify_changes(self, originals: Mapping[bytes, bytes]) -> None:
        """Replaces each new notice by the one in the changes topic, and drops any that is not there."""
        for key in sorted(self.unverified & self.records.keys()):
            if original := originals.get(key):
                self.records[key] = original
            else:
                del self.records[key]
                log.warning(f"Ignoring the notice {key[:80].decode('latin-1')!r}, which no operator has written.")
        self.unverified.clear()

    def newest_first(self) -> list[str]:
        """Returns the id of each library that has a manifest, the most recently written first."""
        keys = (key for key in reversed(self.records) if key.startswith(MANIFEST_PREFIX))
        return [key.removeprefix(MANIFEST_PREFIX).decode("latin-1") for key in keys]

    def manifest(self, library_id: str) -> Manifest:
        """Returns a library's manifest. Raises TercetError if it is missing or unreadable."""
        value = self.records.get(_manifest_key(library_id))
        if not value:
            raise TercetError(f"there is no library {library_id!r}: see `tercet library list`")
        try:
            return Manifest.model_validate_json(value)
        except ValidationError as error:
            raise TercetError(f"its manifest is unreadable ({first_error(error)})") from None

    def manifests(self) -> list[Manifest]:
        """Returns the readable manifests, newest first."""
        manifests = []
        for library_id in self.newest_first():
            with suppress(TercetError):
                manifests.append(self.manifest(library_id))
        return manifests

    def get(self, library_id: str) -> Library:
        """Returns a library from its chunks. Raises TercetError if it is incomplete or damaged."""
        return Library.from_bytes(self.data(library_id))

    def data(self, library_id: str) -> bytes:
        """Returns a library's file, as `get` would read it."""
        manifest = self.manifest(library_id)
        data = b"".join(self.records.get(key, b"") for key in manifest.chunk_keys)
        if sha256(data).hexdigest() != manifest.sha256:
            raise TercetError("its chunks are missing or damaged")
        return data

    def ranked_by_scope(self) -> dict[Scope, list[str]]:
        """Returns the ids of the libraries of each question and glob: a held one first, then the newest.

        The scope that changed most recently comes first. A library with an unreadable manifest is listed under the
        default question and `*`.
        """
        by_scope = defaultdict(list)
        held = set()
        for library_id in self.newest_first():
            try:
                manifest = self.manifest(library_id)
            except TercetError:
                by_scope[Scope(DEFAULT_QUESTION, "*")].append(library_id)
                continue
            by_scope[manifest.scope].append(library_id)
            if manifest.held:
                held.add(library_id)
        return {scope: sorted(ids, key=lambda library_id: library_id not in held) for scope, ids in by_scope.items()}

    def expired_keys(self, kept: int) -> list[bytes]:
        """Returns the keys to delete: each scope's oldest manifests, and then older chunks that no manifest needs."""
        expired_ids = [library_id for ids in self.ranked_by_scope().values() for library_id in ids[kept:]]
        manifest_keys = list(map(_manifest_key, expired_ids))
        needed = {key for manifest in self.manifests() if manifest.id not in expired_ids for key in manifest.chunk_keys}
        # Newer chunks without a manifest are spared: their library may be in the middle of being published.
        keys = list(self.records)
        older_keys = keys[: max(map(keys.index, manifest_keys), default=0)]
        return manifest_keys + [key for key in older_keys if key.startswith(CHUNK_PREFIX) and key not in needed]

    @property
    def miner_report(self) -> MinerReport | None:
        """The most urgent of the latest report and those of the active libraries, so that no miner hides another."""
        keys = [key for key in reversed(self.records) if key.startswith(MINER_KEY)]
        active = {scope.miner_key for scope in self.ranked_by_scope()}
        reports = (self.report_under(key) for key in keys if key in active or key == keys[0])
        return max(filter(None, reports), key=attrgetter("urgency"), default=None)

    def report_under(self, key: bytes) -> MinerReport | None:
        """Returns the miner's report that has this key, if there is a readable one."""
        with suppress(ValidationError):
            return MinerReport.model_validate_json(self.records.get(key, b""))
        return None

    @property
    def backfill_token(self) -> str:
        """A token that changes with each backfill. Empty before the first."""
        return self.backfill.token

    @property
    def backfill(self) -> Backfill:
        """The latest backfill's notice."""
        with suppress(ValidationError):
            return Backfill.model_validate_json(self.records.get(BACKFILL_KEY, b""))
        return Backfill(version=1, token="", marked=True)

    @property
    def import_notice(self) -> ImportNotice | None:
        """The notice of the latest import into the app, if there has been one."""
        with suppress(ValidationError):
            return ImportNotice.model_validate_json(self.records.get(IMPORT_KEY, b""))
        return None

    @property
    def is_importing(self) -> bool:
        """Whether an import is under way or was interrupted, so that the app is not whole."""
        notice = self.import_notice
        return notice is not None and not notice.finished

    def series_changes(self) -> list[SeriesChange]:
        """Returns the readable notices that delete or reset series, oldest first."""
        changes = []
        for key, value in self.records.items():
            if key.startswith(CHANGE_PREFIX):
                with suppress(ValidationError):
                    changes.append(SeriesChange.model_validate_json(value))
        return sorted(changes, key=lambda change: change.time)


class KafkaRegistry(LibraryRegistry):
    """A registry that reads and writes the topic itself, with blocking calls. It is as fresh as its last `catch_up`."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__()
        self.kafka = kafka
        self._reader = TopicReader(kafka, "libraries", on_reset=self.records.clear)

    def catch_up(self) -> Self:
        """Reads what has been written since the last call."""
        for key, value in self._reader.items():
            self.add(key, value)
        if self.unverified:
            self.verify_changes(read_changes(self.kafka))
        return self

    def write(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Writes keys and values, and catches up with them and with whatever others have written meanwhile."""
        _write(self.kafka, records)
        self.catch_up()


def read_registry(kafka: Kafka) -> KafkaRegistry:
    """Returns an app's registry, read to the end of its topic."""
    return KafkaRegistry(kafka).catch_up()


def read_changes(kafka: Kafka) -> dict[bytes, bytes]:
    """Returns the notices of the changes topic by their keys. Call it after reading their copies."""
    return dict(TopicReader(kafka, CHANGES).items())


def write_changes(kafka: Kafka, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Writes notices to the changes topic. They count once they have been copied to the libraries topic."""
    with connect(kafka, [CHANGES]) as cluster:
        cluster.ensure_topics()
        produce(kafka, cluster.topic_names[CHANGES], ((0, key, value) for key, value in records))


def _manifest_key(library_id: str) -> bytes:
    return MANIFEST_PREFIX + library_id.encode("latin-1", "replace")


# Selecting the active libraries


class LibrarySelection(NamedTuple):
    """Which of the published libraries are active, and which were passed over."""

    active: dict[Scope, Library]
    """All have one layout."""
    refused: dict[str, str]
    """By id, why each library that would otherwise be active is not."""

    def by_glob(self, question: str) -> dict[str, Library]:
        """Returns the active libraries of one question, by the glob that each serves."""
        return {scope.serves: library for scope, library in self.active.items() if scope.question == question}


def select_libraries(
    registry: LibraryRegistry, collected: Layout | None, load: Callable[[str], Library] | None = None
) -> LibrarySelection:
    """Selects the best-ranked usable library of each scope. Workers and commands both call this, and so agree.

    `collected` is the layout that the app's bars are built under, if it has any yet. `load` replaces `registry.get`.
    Series share their windows, so one library sets the layout for all: a held one, or else the last to become active.
    """
    load = load or registry.get
    selection = LibrarySelection(active={}, refused={})
    ranked = registry.ranked_by_scope()
    held = {manifest.scope for manifest in registry.manifests() if manifest.held}
    for scope in sorted(ranked, key=lambda scope: scope not in held):
        for library_id in ranked[scope]:
            try:
                library = load(library_id)
                if library.question.name != scope.question:
                    raise TercetError(f"it is for question {library.question.name}, and its manifest is not")
                check_layout_fits(library.layout, collected)
                _check_same_layout(library, selection.active.values())
            except Exception as error:  # any error that escaped would stop every worker, again at each start
                selection.refused[library_id] = str(error)
            else:
                selection.active[scope] = library
                break
    return selection


def warn_of_refusals(registry: LibraryRegistry, collected: Layout | None) -> None:
    """Logs each library that workers will pass over, with the reason."""
    for library_id, reason in select_libraries(registry, collected).refused.items():
        log.warning(f"Workers refuse library {library_id}: {reason}")


def check_layout_fits(wanted: Layout, collected: Layout | None) -> None:
    """Raises TercetError unless windows of the wanted layout can be made from the bars that are collected."""
    if collected is None:
        return
    if wanted.market != collected.market:
        raise TercetError(
            f"its bars follow {_describe_hours(wanted)}, and this app's follow {_describe_hours(collected)}. "
            "Mine it with the app's --holidays, or use a new --app"
        )
    with_same_windows = wanted.model_copy(update={name: getattr(collected, name) for name in _WINDOW_FIELDS})
    if wanted.channels == collected.channels[: len(wanted.channels)]:  # an import may have added the others
        with_same_windows = with_same_windows.model_copy(update={"channels": collected.channels})
    if differences := layout_differences(with_same_windows, collected):
        has_new_channels = len(wanted.channels) > len(collected.channels)
        remedy = "add the channels with `tercet import`" if has_new_channels else "use a new --app"
        raise TercetError(f"it was mined with {differences}. Mine it like the state, or {remedy}")
    if not wanted.layers.finest.is_tiled_by(collected.layers.finest):
        raise TercetError(
            f"it needs bars of {wanted.layers.finest}, which cannot be made from this app's bars of "
            f"{collected.layers.finest}. Use a new --app"
        )


def _describe_hours(layout: Layout) -> str:
    return f"the sessions of {layout.market}" if layout.market else "the clock"


def check_other_questions_go_on(library: Library, selection: LibrarySelection, replaced: Collection[str] = ()) -> None:
    """Raises TercetError if making a library active would stop a question other than its own and those `replaced`.

    The same if the app would ask more than it can.
    """
    others = [other for scope, other in selection.active.items() if scope != library.scope]
    check_question_limits(each.question for each in (library, *others))
    for scope, other in selection.active.items():
        if scope.question == library.question.name or scope.question in replaced:
            continue
        if differences := layout_differences(library.layout, other.layout, f"question {scope.question}"):
            raise TercetError(
                f"it was mined with {differences}. An app's questions share one layout. To change it, mine them all "
                "together and publish them with --force, or retire the others"
            )


def _check_same_layout(library: Library, others: Iterable[Library]) -> None:
    for other in others:
        if differences := layout_differences(library.layout, other.layout, f"library {other.id}"):
            raise TercetError(f"it was mined with {differences}. An app's libraries share one layout")


def layout_differences(wanted: Layout, present: Layout, holder: str = "the state") -> str:
    """Describes how two layouts differ, by their flags. Returns "" if they do not.

    >>> layout_differences(Layout(layers="6d,1d,2h", timezone="Asia/Tokyo"), Layout(layers="6d,1d,2h"))
    '--timezone Asia/Tokyo, but the state has UTC'
    """
    defaults = {"trail": 0, "extremes": False, "known": [], "holidays": None}  # a dump leaves these fields out
    wanted_fields = defaults | wanted.model_dump(mode="json")
    present_fields = defaults | present.model_dump(mode="json")
    return "; ".join(
        f"{flag(name)} {wanted_fields[name]}, but {holder} has {value}"
        for name, value in present_fields.items()
        if value != wanted_fields[name]
    )


def describe_question_change(question: Question, active: Library) -> str:
    """Describes how a question differs from that of the active library. Returns "" if it does not."""
    changed = [name for name in Question.model_fields if getattr(question, name) != getattr(active.question, name)]
    if not changed:
        return ""

    def as_flags(asked: Question) -> str:
        return " ".join(f"{flag(name)} {getattr(asked, name)}" for name in changed)

    return (
        f"it asks another question ({as_flags(question)}) than the active library {active.id} "
        f"({as_flags(active.question)})"
    )


# Changing the registry


def publish(
    kafka: Kafka, library: Library, registry: KafkaRegistry | None = None, dated: datetime | None = None
) -> None:
    """Stores a library as the newest for its question and glob, and deletes the oldest. It applies no gate."""
    data = library.to_bytes()
    registry = registry or read_registry(kafka)
    if len(data) > MAX_CHUNKS * CHUNK_BYTES:
        raise TercetError(f"a library may have at most {MAX_CHUNKS * CHUNK_BYTES >> 20} MiB")
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    manifest = Manifest(
        version=1,
        id=library.id,
        chunks=len(chunks),
        sha256=sha256(data).hexdigest(),
        serves=library.policy.serves,
        question=library.question.name,
        published=dated or datetime.now(UTC),
        held=any(stored.held and stored.id == library.id for stored in registry.manifests()),
    )
    registry.write(
        [
            *_missing_watches(registry, library),
            *zip(manifest.chunk_keys, chunks, strict=True),
            _manifest_record(manifest),
        ]
    )
    if expired := registry.expired_keys(LIBRARIES_KEPT):
        registry.write((key, None) for key in expired)


def hold(registry: KafkaRegistry, library_id: str) -> None:
    """Makes a stored library the active one for its question and glob, whatever is published later, until `release`."""
    chosen = registry.manifest(library_id)
    holding = _manifest_record(chosen, held=True)
    releases = [
        _manifest_record(other, held=False)
        for other in registry.manifests()
        if other.held and other.scope == chosen.scope and other.id != chosen.id
    ]
    # Written first, so that no third library is active for a moment, and last, so that it is the newest.
    registry.write([*_missing_watches(registry, registry.get(library_id)), holding, *releases, holding])


def release(registry: KafkaRegistry, held: Iterable[Manifest]) -> None:
    """Ends the hold on these libraries. Each stays active until a newer one is published."""
    registry.write([_manifest_record(manifest, held=False) for manifest in held])


def retire(registry: KafkaRegistry, scopes: Collection[Scope]) -> None:
    """Deletes these scopes' libraries. An active one goes last, so that no older one becomes active for a moment."""
    oldest_first = [manifest for manifest in reversed(registry.manifests()) if manifest.scope in scopes]
    held_last = sorted(oldest_first, key=lambda manifest: manifest.held)
    registry.write((key, None) for manifest in held_last for key in (manifest.key, *manifest.chunk_keys))


def report_mining(kafka: Kafka, scopes: Iterable[Scope], result: str, succeeded: bool, interval_s: float) -> None:
    """Stores the result of a round of the mining loop, which workers export as metrics."""
    now = datetime.now(UTC)
    registry = None if succeeded else read_registry(kafka)
    records = []
    for scope in scopes:
        last_success: datetime | None = now
        if registry:
            previous = registry.report_under(scope.miner_key)
            last_success = previous.last_success if previous else None
        report = MinerReport(
            version=1, last_attempt=now, last_success=last_success, interval_s=interval_s, result=result
        )
        records.append((scope.miner_key, report.model_dump_json().encode()))
    _write(kafka, records)


def announce_backfill(kafka: Kafka, marked: bool = False) -> str:
    """Writes and returns a new token, on which workers rebuild every series, or those with `marked` records."""
    backfill = Backfill(version=1, token=uuid4().hex, marked=marked)
    _write(kafka, [(BACKFILL_KEY, backfill.model_dump_json().encode())])
    return backfill.token


def _missing_watches(registry: LibraryRegistry, library: Library) -> Iterator[tuple[bytes, bytes]]:
    """Yields the record of each watch that a library needs and the app lacks. Raises TercetError if a name is taken."""
    for watch in library.watches:
        key, value = watch.control_record()
        try:
            present = Watch.model_validate_json(registry.records.get(key, b""))
        except ValidationError:
            yield key, value
        else:
            if not present.matches_like(watch):
                raise TercetError(
                    f"library {library.id} was mined with another watch {watch.name} than the app's. Mine it with the "
                    "app's, or give its watch a new name"
                )


def _manifest_record(manifest: Manifest, **changes: bool) -> tuple[bytes, bytes]:
    return manifest.key, manifest.model_copy(update=changes).model_dump_json().encode()


def _write(kafka: Kafka, records: Iterable[tuple[bytes, bytes | None]]) -> None:
    with connect(kafka) as cluster:
        cluster.ensure_topics()
        produce(kafka, cluster.topics.libraries, ((0, key, value) for key, value in records))
