"""The app that an import writes to: what it may already hold, and the order of the writes. Every call blocks.

1. A notice in the libraries topic says that the import has begun. Workers wait while it stands.
2. The bars are written in a fixed order, so a second run goes on after the last that was stored.
3. The state goes to a compacted topic, as the libraries did, where writing it twice does no harm.
4. One transaction writes the unread ticks and the offsets, which must not be written twice, and ends the notice.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, repeat
from typing import NamedTuple

from aiokafka import TopicPartition

from ...models.events import EVERY_SERIES
from ...schemas.control import CHANGE_PREFIX, IMPORT_KEY, ImportNotice
from ...schemas.errors import TercetError
from ...schemas.export import ExportedRelay, ExportManifest
from ...schemas.roles import RelaySource
from ...schemas.settings import Layout
from ...schemas.time import MINUTE_US, Span, to_us
from ...schemas.topics import POSITIONS
from ..ingest.positions import group_commits
from ..kafka.admin import Cluster, connect
from ..kafka.client import event_loop
from ..kafka.consume import TopicReader, read_ranges
from ..kafka.produce import (
    Producer,
    ProducerRecord,
    home_partition,
    produce,
    send_batches,
    stop_producer,
    topic_writer,
    transactional_producer,
)
from ..registry import LibraryRegistry, read_registry, write_changes
from ..relay_positions import read_relay_positions
from ..stored_positions import POSITIONS_PARTITION, StoredPosition
from ..worker.state_format import HEADER_PARTITION, HEADER_PREFIX, PartitionProgress, StateHeader, change_key
from .series_state import CURRENT_HOLES, StatePlacer, StateRow
from .unread import UnreadTick, route_unread

log = logging.getLogger(__name__)

SeriesRecords = tuple[bytes, list[bytes]]
"""A series' key, and some of its records in the bars topic."""

Batches = Iterable[Iterable[SeriesRecords]]

_TRANSACTIONAL_ID = "import"
_TRANSACTION_TIMEOUT = Span(15 * MINUTE_US)
_ABORT_TIMEOUT_S = 5


class RelayHandover(NamedTuple):
    """A relay that can go on from the export's point."""

    relay: ExportedRelay
    is_remote: bool
    """Whether its source is on another cluster than the app."""


class ImportTarget:
    """Checks that an app may take an export, and then writes it. Call the public methods in their order here."""

    def __init__(self, cluster: Cluster, manifest: ExportManifest, layout: Layout) -> None:
        """`layout` may add channels to the export's. Writes nothing, and raises TercetError if the app is in use."""
        self._cluster = cluster
        self._kafka = cluster.kafka
        self._topics = cluster.topics
        self._manifest = manifest
        self._layout = layout
        self._notice = ImportNotice(
            version=1, export=manifest.id, channels=list(map(str, layout.channels)), finished=False
        )
        self._reset_offsets: list[int] = []
        existing = cluster.describe([self._topics.ticks, self._topics.bars, self._topics.libraries, self._topics.state])
        ids = {kind: existing[name].id for kind, name in cluster.topic_names.items() if name in existing}
        self.kept = {kind for kind, topic_id in manifest.topic_ids.items() if ids.get(kind) == topic_id}
        """The kinds of topic that are the very ones that were exported, and so hold all that the export has of them."""
        ticks = existing.get(self._topics.ticks)
        self.partitions = ticks.partitions if ticks else self._kafka.partitions or len(manifest.partitions)
        if self._topics.libraries in existing and self._is_transaction_open():
            with event_loop(self._kafka) as loop:
                loop.run(self._abort_earlier_run())
        self._check_unused(read_registry(self._kafka))
        self._check_ticks()

    def begin(self, control: Collection[tuple[bytes, bytes]]) -> None:
        """Creates the topics, and writes the notice, the rest of the libraries topic and the state's header."""
        with connect(self._kafka.model_copy(update={"partitions": self._kafka.partitions or self.partitions})) as new:
            self._topic_info = new.ensure_topics()
        if changes := [(key, value) for key, value in control if key.startswith(CHANGE_PREFIX)]:
            write_changes(self._kafka, changes)
        records = chain([self._notice_record()], () if "libraries" in self.kept else control)
        produce(self._kafka, self._topics.libraries, ((0, key, value) for key, value in records))
        ticks_id = self._topic_info[self._topics.ticks].id
        header = StateHeader(layout=self._layout, partitions=self.partitions, ticks_topic_id=ticks_id)
        key = HEADER_PREFIX + self._manifest.id.encode()  # the same on each run, so that there is one header
        produce(self._kafka, self._topics.state, [(HEADER_PARTITION, key, header.model_dump_json().encode())])

    def write_history(self, earlier: Batches, since_reset: Batches) -> None:
        """Writes a new bars topic. Every run must be given the same records in the same order."""
        topic = self._topics.bars
        partitions = self._topic_info[topic].partitions
        offsets = self._cluster.start_offsets(topic, partitions)
        resume_after = self._last_bar_records(offsets)

        def unwritten(batch: Iterable[SeriesRecords]) -> dict[int, list[ProducerRecord]]:
            by_partition = defaultdict[int, list[ProducerRecord]](list)
            for key, values in batch:
                is_shared = key == EVERY_SERIES.encode()
                for number in range(partitions) if is_shared else [home_partition(key, self.partitions) % partitions]:
                    offsets[number] += len(values)
                    first = 0
                    if number in resume_after:
                        if resume_after[number] not in values:
                            continue
                        first = values.index(resume_after.pop(number)) + 1
                    if first < len(values):
                        by_partition[number] += zip(repeat(key), values[first:], repeat(()))
            return by_partition

        with topic_writer(self._kafka, topic) as write:
            for batch in earlier:
                write(unwritten(batch))
            self._reset_offsets = list(offsets)
            for batch in since_reset:
                write(unwritten(batch))
        if resume_after:
            raise TercetError(f"{topic} holds records that are not this export's: delete the app's topics, and retry")

    def write_state(self, rows: Iterable[StateRow], applied: LibraryRegistry) -> None:
        """Writes each series' state and each partition's progress. `applied` is the export's registry."""
        manifest = self._manifest
        ticks_id = self._topic_info[self._topics.ticks].id
        in_place = "ticks" in self.kept
        placer = StatePlacer(manifest, self._layout, self.partitions, in_place, self._keeps_index, self._reset_offsets)
        changes = [change for change in applied.series_changes() if change.is_for(ticks_id, self.partitions)]
        self._progress = list(self._first_progress())

        def records() -> Iterator[tuple[int, bytes, bytes]]:
            for row in rows:
                yield from placer.place(row)
            for number, progress in enumerate(self._progress):
                yield from ((number, change_key(change.id), b"0") for change in changes)
                progress.series = placer.series_counts[number]
                yield number, *progress.to_record()

        produce(self._kafka, self._topics.state, records())

    def finish(self, unread: Iterable[list[UnreadTick]]) -> list[RelayHandover]:
        """Lets the workers start. Returns the relays whose positions it has set."""
        self._check_ticks()  # producers may have begun meanwhile
        handovers = [] if "ticks" in self.kept else list(self._handovers())
        if handovers:
            with connect(self._kafka, [POSITIONS]) as cluster:
                cluster.ensure_topics()
        with event_loop(self._kafka) as loop:
            loop.run(self._commit(() if "ticks" in self.kept else unread, handovers))
        return handovers

    @property
    def is_read_again(self) -> bool:
        """Whether the workers will read some ticks for a second time."""
        return any(progress.published for progress in self._progress)

    @property
    def _keeps_index(self) -> bool:
        """With the export's index, workers do not take the backfills in a surviving bars topic for new ones."""
        return "bars" in self.kept and self.partitions == len(self._manifest.partitions)

    # Checks

    def _check_unused(self, registry: LibraryRegistry) -> None:
        app = self._kafka.app
        earlier = registry.import_notice
        is_same = earlier is not None and earlier.model_copy(update={"finished": False}) == self._notice
        if earlier and not earlier.finished:
            if is_same:
                return
            raise TercetError(
                f"an import into {app!r} of another export, or with other channels, has not finished: run that one "
                "again, or delete the app's topics"
            )
        if self._has_records("state"):
            if is_same:
                raise TercetError(f"this export has already been imported into {app!r}, so there is nothing to do")
            raise TercetError(
                f"the app {app!r} already has state, which an import never overwrites. Give another --app or, to "
                f"restore this one, stop its workers and delete the topic {self._topics.state}"
            )
        if self._cluster.group_members(app):
            raise TercetError(f"workers of {app!r} are running: stop them first")
        for kind in {"bars", "libraries"} - self.kept:
            if self._has_records(kind):
                raise TercetError(f"{app}.{kind} already has records: give another --app, or delete that topic")

    def _check_ticks(self) -> None:
        ticks = self._topics.ticks
        exported = self._manifest
        if "ticks" in self.kept:
            if {self.partitions, self._kafka.partitions or self.partitions} != {len(exported.partitions)}:
                raise TercetError(
                    f"the export was taken from {ticks} with {len(exported.partitions)} partitions. For another "
                    "number, give another --app"
                )
        elif exported.unread_ticks and self._has_records("ticks"):
            raise TercetError(
                f"the export has {exported.unread_ticks:,} unread ticks, which must come before those that {ticks} "
                f"already has. Let the workers of {exported.app!r} catch up and export it again, or give another --app"
            )

    def _is_transaction_open(self) -> bool:
        """Only an import writes to the libraries topic in a transaction, and it does so first."""
        topic = self._topics.libraries
        return self._cluster.stable_offsets(topic, 1) < self._cluster.end_offsets(topic, 1)

    def _has_records(self, kind: str) -> bool:
        with closing(TopicReader(self._kafka, kind).read()) as fetches:
            return any(fetches)

    # Writing

    def _notice_record(self, finished: bool = False) -> tuple[bytes, bytes]:
        return IMPORT_KEY, self._notice.model_copy(update={"finished": finished}).model_dump_json().encode()

    def _first_progress(self) -> Iterator[PartitionProgress]:
        """A new ticks topic is read from its start. One that has survived is read again from the export's point."""
        exported = self._manifest.partitions
        windows = self._manifest.windows
        starts = self._cluster.start_offsets(self._topics.ticks, self.partitions)
        committed = self._cluster.committed_offsets(self.partitions)
        latest_clock_us = max(filter(None, (each.clock_us for each in exported)), default=None)
        for number, start in enumerate(starts):
            progress = PartitionProgress(
                offset=start,
                holes=CURRENT_HOLES,
                layout=windows.layout,
                backfill=windows.backfill,
                rebuilds_on_load=windows.rebuilds_on_load,
                clock_us=latest_clock_us,
                bars_topic_id=self._topic_info[self._topics.bars].id,
            )
            if self._keeps_index:
                progress.indexed = exported[number].indexed
            if "ticks" in self.kept:
                progress.offset = exported[number].offset
                progress.clock_us = exported[number].clock_us
                progress.published = committed[number] if committed[number] > progress.offset else 0
                progress.lost_bars = "bars" not in self.kept
                progress.bars_end = exported[number].bars_end
                if start > progress.offset:
                    lost = start - progress.offset
                    log.warning(f"{self._topics.ticks}/{number} has lost {lost:,} messages since the export.")
            yield progress

    def _last_bar_records(self, starts: list[int]) -> dict[int, bytes]:
        topic = self._topics.bars
        stored = map(range, starts, self._cluster.end_offsets(topic, len(starts)))
        ranges = {number: offsets[-1:] for number, offsets in enumerate(stored)}
        fetches = read_ranges(self._kafka, topic, ranges)
        return {number: value for number, messages in fetches for _, value in messages.items()}

    def _handovers(self) -> Iterator[RelayHandover]:
        """A relay that has already written to the new ticks topic stays where it is."""
        running = {each.name for each in read_relay_positions(self._cluster)} if self._has_records("ticks") else set()
        for relay in self._manifest.relays:
            if relay.name in running:
                log.warning(f"The relay {relay.name} has already run for {self._kafka.app!r}, and keeps its position.")
                continue
            source = self._cluster.describe_topic(relay.topic)
            yield RelayHandover(relay, is_remote=not source or source.id != relay.topic_id)

    async def _abort_earlier_run(self) -> None:
        """Ends the transaction of a run that was killed, which would hold up every read for many minutes."""
        producer = transactional_producer(self._kafka, _TRANSACTIONAL_ID)
        try:
            await producer.start()
        finally:
            await stop_producer(producer)

    async def _commit(self, unread: Iterable[list[UnreadTick]], handovers: list[RelayHandover]) -> None:
        producer = transactional_producer(self._kafka, _TRANSACTIONAL_ID, _TRANSACTION_TIMEOUT)
        try:
            await producer.start()
            await producer.begin_transaction()
            await _send(producer, self._topics.libraries, 0, [(*self._notice_record(finished=True), ())])
            for ticks in unread:
                for number, records in route_unread(ticks, self.partitions).items():
                    await _send(producer, self._topics.ticks, number, records)
            for handover in handovers:
                await self._hand_over(producer, handover)
            offsets = {TopicPartition(self._topics.ticks, n): each.offset for n, each in enumerate(self._progress)}
            await producer.send_offsets_to_transaction(offsets, self._kafka.app)
            await producer.commit_transaction()
        except BaseException:
            with suppress(Exception):  # left open, it would hold up every reader until the next run
                await asyncio.wait_for(producer.abort_transaction(), _ABORT_TIMEOUT_S)
            raise
        finally:
            await stop_producer(producer)

    async def _hand_over(self, producer: Producer, handover: RelayHandover) -> None:
        relay = handover.relay
        position = StoredPosition(
            topic=relay.topic,
            topic_id=relay.topic_id,
            broker=relay.broker,
            offsets=relay.offsets,
            ends=relay.offsets,
            time_us=to_us(self._manifest.time),
            from_us=relay.from_us,
            in_group=not handover.is_remote,
        )
        await _send(producer, f"{self._kafka.app}.{POSITIONS}", POSITIONS_PARTITION, [position.to_record(relay.name)])
        if position.in_group:
            group = RelaySource(relay.topic, relay.name).id_in(self._kafka.app)
            await producer.send_offsets_to_transaction(group_commits(position), group)


async def _send(producer: Producer, topic: str, partition: int, records: list[ProducerRecord]) -> None:
    acks, _ = await send_batches(producer, topic, partition, records)
    await asyncio.gather(*acks)  # aiokafka would commit a transaction in which a send has failed
