"""`tercet export`: writes a whole app to a folder, from one point, while it runs."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import msgspec

from ....schemas.control import CHUNK_PREFIX, IMPORT_KEY, MANIFEST_PREFIX
from ....schemas.errors import TercetError
from ....schemas.export import MANIFEST_NAME, ExportedPartition, ExportManifest, FileKind
from ....schemas.settings import Kafka
from ....streams.kafka.admin import Cluster, connect
from ....streams.registry import LibraryRegistry
from ....streams.transfer.history import read_history_parts
from ....streams.transfer.series_state import StateRow, exported_rows, exported_windows
from ....streams.transfer.snapshot import Snapshot, take_snapshot
from ....streams.transfer.unread import UnreadTick, next_offsets, read_unread
from ....streams.worker.state_format import OPEN_PREFIX, STATE_VERSION
from ...console import progress_if_slow
from .files import ControlLine, ExportWriter

log = logging.getLogger(__name__)


def export_app(kafka: Kafka, folder: Path) -> ExportManifest:
    """Exports an app into a folder that is new or empty. It writes nothing to Kafka, and after an error no file."""
    if folder.exists() and (not folder.is_dir() or any(each.name != "lost+found" for each in folder.iterdir())):
        raise TercetError(f"{folder} is not an empty folder, and an export overwrites nothing: name a new one")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The scratch files are as large as the app, so they go where there must be room for that.
        with connect(kafka) as cluster, TemporaryDirectory(dir=folder, prefix="scratch-") as scratch:
            writer = ExportWriter(folder)
            manifest = _write_files(cluster, writer, Path(scratch))
        writer.write_manifest(manifest)
    except BaseException:
        (folder / MANIFEST_NAME).unlink(missing_ok=True)
        for made in [folder] if is_new else [folder / kind for kind in get_args(FileKind)]:
            shutil.rmtree(made, ignore_errors=True)
        raise
    return manifest


def _write_files(cluster: Cluster, writer: ExportWriter, scratch: Path) -> ExportManifest:
    counts = Counter[str]()

    def counted_rows(rows: Iterable[StateRow]) -> Iterator[StateRow]:
        for row in rows:
            counts["series"] += row.prefix == OPEN_PREFIX
            yield row

    def counted_ticks(fetches: Iterable[list[UnreadTick]]) -> Iterator[UnreadTick]:
        for ticks in fetches:
            counts.update(tick.kind for tick in ticks)
            yield from ticks

    with (
        progress_if_slow(f"reading {cluster.topics.state}") as advance,
        take_snapshot(cluster, scratch, advance) as snapshot,
    ):
        taken = datetime.now(UTC)
        # The ticks come first, as retention may delete them.
        offsets = next_offsets(cluster, snapshot)
        writer.write_ticks(counted_ticks(read_unread(cluster, snapshot, offsets)))
        windows = exported_windows(snapshot)
        writer.write_state(counted_rows(exported_rows(snapshot, windows.layout)))
    writer.write_lines("control", list(map(msgspec.json.encode, _control_lines(snapshot.registry, writer))))
    layout = snapshot.header.layout
    with progress_if_slow(f"reading {cluster.topics.bars}") as advance:
        for part in read_history_parts(cluster, snapshot, scratch, advance):
            writer.write_bars(part.bars, layout, part.since_reset)
            writer.write_lines("inputs", part.inputs)
    return ExportManifest(
        release=version("tercet"),
        app=cluster.kafka.app,
        time=taken,
        state_version=STATE_VERSION,
        layout=layout,
        windows=windows,
        topic_ids=_topic_ids(cluster, snapshot),
        partitions=list(_partitions(snapshot, offsets)),
        relays=snapshot.relays,
        series=counts["series"],
        unread_ticks=counts["tick"] + counts["copy"],
        files=writer.files,
    )


def _partitions(snapshot: Snapshot, offsets: list[int]) -> Iterator[ExportedPartition]:
    count = snapshot.header.partitions
    for number, (own, first) in enumerate(zip_longest(snapshot.progress[:count], offsets[:count])):
        yield ExportedPartition(
            offset=own.offset if own else first or 0,
            clock_us=own.clock_us if own else None,
            indexed=own.indexed if own and number in snapshot.with_index else 0,
            bars_end=snapshot.bar_ends[number % len(snapshot.bar_ends)],
        )


def _topic_ids(cluster: Cluster, snapshot: Snapshot) -> dict[str, str]:
    """The ticks are left out if they are not those that the state was built on, as its offsets then mean nothing."""
    ticks = snapshot.topics[cluster.topics.ticks]
    is_original = ticks == (snapshot.header.ticks_topic_id, snapshot.header.partitions)
    names = {kind: cluster.topic_names[kind] for kind in ["ticks"] * is_original + ["bars", "libraries"]}
    return {kind: snapshot.topics[name].id for kind, name in names.items() if name in snapshot.topics}


def _control_lines(registry: LibraryRegistry, writer: ExportWriter) -> Iterator[ControlLine]:
    """Writes each library to a file, and yields the topic's records in their order, which decides what is active."""
    files = {}
    for manifest in registry.manifests():
        try:
            files[manifest.id] = writer.write_library(registry.data(manifest.id))
        except TercetError as error:
            log.warning(f"Left out library {manifest.id}: {error}.")
    for raw_key, value in registry.records.items():
        key = raw_key.decode(errors="replace")
        _, _, rest = key.partition("/")
        if raw_key.startswith(CHUNK_PREFIX):
            if rest.endswith("/0") and (library_id := rest.removesuffix("/0")) in files:
                yield ControlLine(library=library_id, file=files[library_id])
        elif raw_key != IMPORT_KEY and (rest in files or not raw_key.startswith(MANIFEST_PREFIX)):
            try:
                yield ControlLine(key, msgspec.Raw(msgspec.json.format(value, indent=-1)))
            except (msgspec.DecodeError, RecursionError):
                log.warning(f"Left out the record {key!r} of the libraries topic, which is not JSON.")
