"""Fixes one point in an app that may be running, without pausing it. Every call blocks.

A series depends only on its own partition's ticks, so each partition may stop at a checkpoint of its own. What must
agree is a partition's state with its bars, and the end of the ticks with the relays' offsets. Kafka has no snapshot of
several partitions, but each of those pairs is written in one transaction. So one of the pair is read before and after
the other, until it has not moved meanwhile: the double collect of Afek et al. (1993).
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import ge
from pathlib import Path

from rocksdict import Options, Rdict

from ...schemas.errors import TercetError
from ...schemas.export import ExportedRelay
from ...schemas.roles import RelaySource
from ...schemas.topics import POSITIONS
from ..bars_index import decode_index
from ..kafka.admin import Cluster, TopicInfo
from ..kafka.consume import ProgressCallback, read_ranges
from ..kafka.groups import settled_offsets
from ..registry import LibraryRegistry, read_registry
from ..relay_positions import read_relay_positions
from ..state_topic import read_header
from ..stored_positions import read_stored_positions
from ..worker.state_format import HEADER_PREFIX, INDEX_PREFIX, PROGRESS_KEY, PartitionProgress, StateHeader, change_key
from ..worker.store import StateStore

_TIMEOUT_S = 180  # longer than Kafka takes to abort the transaction of a writer that has died
_RETRY_INTERVAL_S = 0.005
_MAX_RETRY_INTERVAL_S = 0.5
_WRITE_BUFFER_BYTES = 4 << 20


@dataclass
class Snapshot:
    """An app at one point."""

    header: StateHeader
    topics: dict[str, TopicInfo]
    stores: list[StateStore]
    """Each partition's state, as of one of its checkpoints."""
    progress: list[PartitionProgress | None]
    """None for a partition that has had no checkpoint."""
    bar_ends: list[int]
    """Where the bars topic ended at those checkpoints."""
    with_index: set[int]
    """The partitions whose index is of the present bars topic."""
    reset_offsets: dict[bytes, int]
    """For each series that has been reset, where its partition of the bars then ended."""
    registry: LibraryRegistry
    tick_ends: list[int]
    """Where the ticks ended a little later, when the relays stood at `relays`."""
    relays: list[ExportedRelay]
    idle: set[int]
    """The partitions of the ticks in which no worker committed between their checkpoint and `tick_ends`."""


@contextmanager
def scratch_database(folder: Path) -> Iterator[Rdict]:
    """Yields a new RocksDB database, for more than would fit in memory. The caller deletes its folder."""
    options = Options(raw_mode=True)
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    try:
        with Rdict(str(folder), options) as database:
            yield database
    except Exception as error:
        if type(error) is not Exception:  # rocksdict raises nothing narrower
            raise
        raise TercetError(f"cannot use the scratch files in {folder.parent}: {error}") from None


@contextmanager
def take_snapshot(cluster: Cluster, scratch: Path, advance: ProgressCallback) -> Iterator[Snapshot]:
    """Yields a snapshot, whose state is copied into `scratch`. Raises TercetError if the app has none to give."""
    tick_partitions = cluster.count_tick_partitions()
    topics = cluster.describe()
    header = read_header(cluster.kafka)
    if header is None or cluster.topics.bars not in topics:
        raise TercetError(f"the app {cluster.kafka.app!r} has no state or no bars, so there is nothing to export")
    with ExitStack() as databases:
        folders = (scratch / f"state-{number}" for number in range(topics[cluster.topics.state].partitions))
        stores = [StateStore(databases.enter_context(scratch_database(folder))) for folder in folders]
        bar_ends, registry = _copy_state(cluster, stores, topics[cluster.topics.bars].partitions, advance)
        tick_ends, relays = _ticks_and_relays(cluster, tick_partitions)
        state_ends = cluster.end_offsets(cluster.topics.state, len(stores))
        moved = {number for number, store in enumerate(stores) if state_ends[number] > store.changelog_offset}
        saved = (store.get(PROGRESS_KEY) for store in stores)
        progress = [PartitionProgress.read(each) if each else None for each in saved]
        idle = set(range(tick_partitions)) - moved
        bars_id = topics[cluster.topics.bars].id
        with_index = {number for number, own in enumerate(progress) if own and own.bars_topic_id == bars_id}
        resets = {
            series: offset
            for number in with_index
            for series, saved in stores[number].scan(INDEX_PREFIX)
            if (offset := decode_index(saved).reset_offset)
        }
        yield Snapshot(
            header, topics, stores, progress, bar_ends, with_index, resets, registry, tick_ends, relays, idle
        )


def _copy_state(
    cluster: Cluster, stores: list[StateStore], bar_partitions: int, advance: ProgressCallback
) -> tuple[list[int], LibraryRegistry]:
    """Brings each store to a checkpoint. Returns where the bars ended at those, and the libraries."""
    # Compaction removes a value once it has a successor. So the bulk is read first, and the point is chosen only then.
    _read_changelog(cluster, stores, cluster.stable_offsets(cluster.topics.state, len(stores)), advance)
    for _ in _attempts("the workers have not applied the latest `tercet series` command"):
        state_ends, bar_ends = _checkpoint_ends(cluster, len(stores), bar_partitions)
        if not _read_changelog(cluster, stores, state_ends, advance):
            continue
        registry = read_registry(cluster.kafka)
        if registry.is_importing:
            raise TercetError(f"an import into {cluster.kafka.app!r} has not finished: run it again first")
        started = [store for store in stores if store.get(PROGRESS_KEY)]
        ticks = cluster.describe()[cluster.topics.ticks]
        changes = [change for change in registry.series_changes() if change.is_for(*ticks)]
        if all(store.get(change_key(change.id)) for change in changes for store in started):
            return bar_ends, registry
        if not cluster.group_members(cluster.kafka.app):
            raise TercetError("a `tercet series` delete or reset has not been applied yet: start a worker first")
    raise AssertionError


def _read_changelog(cluster: Cluster, stores: list[StateStore], ends: list[int], advance: ProgressCallback) -> bool:
    """Applies the changelog up to these offsets. Returns False if compaction has cut into a last checkpoint."""
    topic = cluster.topics.state
    starts = cluster.start_offsets(topic, len(stores))
    ranges = {n: range(max(starts[n], store.changelog_offset), ends[n]) for n, store in enumerate(stores)}
    last_keys = {}
    for number, messages in read_ranges(cluster.kafka, topic, ranges, advance):
        records = list(messages.items())
        stores[number].apply(records, ranges[number].start)
        last_keys[number], _ = records[-1]
    for store, end in zip(stores, ends, strict=True):
        store.apply((), end)
    return all(key == PROGRESS_KEY or key.startswith(HEADER_PREFIX) for key in last_keys.values())


def _checkpoint_ends(cluster: Cluster, state_partitions: int, bar_partitions: int) -> tuple[list[int], list[int]]:
    """Returns offsets of the state and of the bars, before which lie the same checkpoints."""
    topics = cluster.topics
    state_ends: dict[int, int] = {}
    bar_ends: dict[int, int] = {}
    for _ in _attempts(f"a transaction stays open in {topics.state} or {topics.bars}"):
        before = cluster.stable_offsets(topics.state, state_partitions)
        ends = cluster.end_offsets(topics.bars, bar_partitions)
        stable = cluster.stable_offsets(topics.bars, bar_partitions)
        after = cluster.end_offsets(topics.state, state_partitions)
        for number in set(range(bar_partitions)).difference(bar_ends):
            writers = range(number, state_partitions, bar_partitions)
            if stable[number] >= ends[number] and all(before[each] == after[each] for each in writers):
                bar_ends[number] = ends[number]
                state_ends |= {each: after[each] for each in writers}
        if len(bar_ends) == bar_partitions:
            break
    return [state_ends[n] for n in range(state_partitions)], [bar_ends[n] for n in range(bar_partitions)]


def _ticks_and_relays(cluster: Cluster, partitions: int) -> tuple[list[int], list[ExportedRelay]]:
    """Returns where the ticks end, and the relays' positions, before which lies just what they had written by then."""
    kafka = cluster.kafka
    ticks = cluster.topics.ticks
    relays = read_relay_positions(cluster)
    if not relays:
        return cluster.stable_offsets(ticks, partitions), []

    local = [relay for relay in relays if not relay.source_broker]
    positions_topic = f"{kafka.app}.{POSITIONS}"
    positions_partitions = int(len(local) < len(relays))
    with ExitStack() as clients:
        readers = {}
        for relay in local:
            group = RelaySource(relay.topic, relay.name).id_in(kafka.app)
            reader = settled_offsets(cluster, group, relay.topic, len(relay.offsets))
            readers[relay.name] = clients.enter_context(reader)
        for _ in _attempts(f"the relays never pause, or a transaction stays open in {ticks}: stop the relays"):
            offsets = {name: read() for name, read in readers.items()}
            positions_ends = cluster.stable_offsets(positions_topic, positions_partitions)
            ends = cluster.end_offsets(ticks, partitions)
            if (
                all(map(ge, cluster.stable_offsets(ticks, partitions), ends))
                and cluster.end_offsets(positions_topic, positions_partitions) == positions_ends
                and all(read() == offsets[name] for name, read in readers.items())
            ):
                break
    if positions_ends:
        stored = read_stored_positions(cluster, positions_ends[0])
        offsets = {name: position.offsets for name, position in stored.items()} | offsets
    return ends, [
        ExportedRelay(
            name=relay.name,
            topic=relay.topic,
            topic_id=relay.topic_id,
            broker=relay.source_broker or kafka.broker,
            offsets=offsets[relay.name],
            from_us=relay.from_us,
        )
        for relay in relays
    ]


def _attempts(obstacle: str) -> Iterator[None]:
    """Yields for each attempt. They come quickly at first, and it raises TercetError once the time is up."""
    began = time.monotonic()
    while (elapsed_s := time.monotonic() - began) < _TIMEOUT_S:
        yield
        time.sleep(min(_RETRY_INTERVAL_S + elapsed_s / 100, _MAX_RETRY_INTERVAL_S))
    raise TercetError(f"found no point to export from in {_TIMEOUT_S} s: {obstacle}")
