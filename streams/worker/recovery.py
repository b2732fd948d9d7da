"""Reads a worker's state back from Kafka: the state header at start-up, then each partition's changelog."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Layout, Options
from ..kafka.admin import Cluster, TopicInfo, check_partition_count
from ..kafka.fetch import Fetcher
from ..kafka.produce import produce
from ..registry import layout_differences
from ..watchdog import Watchdog
from .libraries import ActiveLibraries
from .partition import Partition, PartitionConfig
from .state_format import (
    HEADER_PARTITION,
    HEADER_PREFIX,
    PROGRESS_KEY,
    UNKNOWN_BACKFILL,
    PartitionProgress,
    StateHeader,
)
from .store import StateStore

log = logging.getLogger(__name__)

OnProgress = Callable[[], None]
"""Called after each step of a long read, to restart the watchdog's timer."""

_LIBRARY_POLL_INTERVAL_S = 0.2
_STANDBY_INTERVAL_S = 1.0
_RESTORE = "Restore an export: see docs/procedures.md"


async def resolve_layout(
    options: Options,
    cluster: Cluster,
    topic_info: dict[str, TopicInfo],
    fetcher: Fetcher,
    libraries: ActiveLibraries,
    watchdog: Watchdog,
) -> Layout:
    """Returns the layout of the app's bars, which all of its workers share, from the state header.

    If there is no header yet, it writes one, with the layout of a published library or else of the settings. With
    neither, it waits for a library. Raises TercetError if the ticks topic is not the one that the state was built on.
    """
    topics = cluster.topics
    is_waiting = False
    is_waiting_for_import = False
    while True:
        with watchdog.watching("reading the layout") as on_progress:
            header = await _read_header(fetcher, topics.state, topic_info[topics.state].partitions, on_progress)
            await libraries.catch_up()  # last, as an import writes its notice before its header
        if libraries.registry.is_importing:
            if not is_waiting_for_import:
                log.info("waiting for an import to finish: if it was interrupted, run it again")
            is_waiting_for_import = True
            await asyncio.sleep(_LIBRARY_POLL_INTERVAL_S)
            continue
        if is_waiting_for_import:  # it may have finished since the header was looked for
            is_waiting_for_import = False
            continue
        if header:
            _check_header(header, options, cluster, topic_info[topics.ticks])
            return header.layout

        router = await libraries.build_router(bars_layout=None)
        if router or "layers" in options.given:
            layout = router.layout if router else options.get(Layout)
            options.get(Arrival).lateness_us(layout.layers)  # raises now, so that a mistake leaves no header behind
            await asyncio.to_thread(_write_header, cluster, layout)
            continue  # another worker's header may have come first
        if not is_waiting:
            log.info("waiting for a library: publish one, or start again with --layers to build bars meanwhile")
        is_waiting = True
        await asyncio.sleep(_LIBRARY_POLL_INTERVAL_S)


def _check_header(header: StateHeader, options: Options, cluster: Cluster, ticks: TopicInfo) -> None:
    topics = cluster.topics
    check_partition_count(topics, ticks.partitions, header.partitions)
    if header.ticks_topic_id != ticks.id:
        raise TercetError(
            f"{topics.ticks} was deleted and created again, so the offsets in {topics.state} mean nothing. "
            f"Export the app and import it into another --app or, to start afresh, delete {topics.state} too"
        )
    if differences := layout_differences(options.get(Layout, header.layout), header.layout):
        log.warning(f"the settings ask for {differences}. Bars stay as they are, and windows follow the library")


def _write_header(cluster: Cluster, layout: Layout) -> None:
    """Blocks until the broker has it."""
    ticks = cluster.ensure_topics()[cluster.topics.ticks]
    header = StateHeader(layout=layout, partitions=ticks.partitions, ticks_topic_id=ticks.id)
    produce(cluster.kafka, cluster.topics.state, [(HEADER_PARTITION, *header.to_record())])


async def _read_header(fetcher: Fetcher, topic: str, partitions: int, on_progress: OnProgress) -> StateHeader | None:
    """Returns None if the topic holds no state. Raises TercetError if it holds state but no header."""

    async def first_record(number: int, prefix: bytes) -> tuple[bytes, bytes] | None:
        async for fetched in fetcher.read(TopicPartition(topic, number), 0):
            on_progress()
            for key, value in fetched.messages.items():
                if value and key.startswith(prefix):
                    return key, value
        return None

    # The header is looked for last, because a worker that starts meanwhile writes its header before any state.
    for number in range(partitions):
        if await first_record(number, b""):
            break
    else:
        return None
    if record := await first_record(HEADER_PARTITION, HEADER_PREFIX):
        return StateHeader.read(*record, topic)
    raise TercetError(
        f"{topic} has lost its header, the record that says how to read the rest. Restore an export or, to start "
        "over and repeat records, delete that topic and the app's consumer group"
    )


class Restorer:
    """Reads the changelog into a partition's local store."""

    def __init__(self, config: PartitionConfig, cluster: Cluster, fetcher: Fetcher) -> None:
        self._config = config
        self._cluster = cluster
        self._topics = cluster.topics
        self._fetcher = fetcher

    async def restore(self, number: int, store: StateStore, on_progress: OnProgress) -> Partition:
        """Brings the store up to the end of its changelog, and returns the partition, ready for its next tick.

        The last owner must have been fenced. Raises TercetError if going on could repeat or lose records.
        """
        topics = self._topics
        _, changelog_end = await self.offset_range(topics.state, number)
        if store.changelog_offset > changelog_end:
            raise TercetError(f"--data-dir is ahead of {topics.state}, which has lost records. {_RESTORE}")
        await self._apply_changelog(number, store, changelog_end, on_progress)
        if number == HEADER_PARTITION and not any(store.scan(HEADER_PREFIX)):
            # This worker read the header as it started. Once compaction has removed it, no other could.
            log.warning(f"the header of {topics.state} has been deleted: writing it again")
            await asyncio.to_thread(_write_header, self._cluster, self._config.layout)

        first_offset, _ = await self.offset_range(topics.ticks, number)
        group_offsets = await asyncio.to_thread(self._cluster.committed_offsets, self._config.partitions)
        group_offset = group_offsets[number]
        if store.get(PROGRESS_KEY) is None and any(not key.startswith(HEADER_PREFIX) for key, _ in store.scan(b"")):
            self._replace_progress(number, store, group_offset)
        partition = Partition(self._config, number, store, first_offset)
        # Go on from the offset in the state, unless the group has been further: its records would be repeated.
        if group_offset > partition.progress.offset:
            raise TercetError(
                f"the group has read partition {number} to offset {group_offset}, but {topics.state} stands at "
                f"{partition.progress.offset}: it was created again, a record was deleted from it, the group was "
                f"moved, or another worker has taken over. Restore an export or, to start over and repeat records, "
                f"delete the group {self._config.app}"
            )
        partition.group_offset = group_offset
        return partition

    async def follow_changelog(self, number: int, store: StateStore) -> NoReturn:
        """Keeps a standby's store up to date, until it is cancelled."""
        while True:
            await self._apply_changelog(number, store, end=None, on_progress=lambda: None)
            await asyncio.sleep(_STANDBY_INTERVAL_S)

    async def offset_range(self, topic: str, number: int) -> tuple[int, int]:
        """Returns the offsets at which one partition of a topic starts and ends."""
        return await asyncio.to_thread(self._cluster.offset_range, topic, number)

    async def _apply_changelog(self, number: int, store: StateStore, end: int | None, on_progress: OnProgress) -> None:
        changelog = TopicPartition(self._topics.state, number)
        async for fetched in self._fetcher.read(changelog, store.changelog_offset, end):
            store.apply(fetched.messages.items(), fetched.end)
            on_progress()

    def _replace_progress(self, number: int, store: StateStore, group_offset: int) -> None:
        """Replaces a deleted progress record, using the group's offset, which was committed together with it."""
        loss = f"the progress record of partition {number} has been deleted from {self._topics.state}"
        if not group_offset:
            raise TercetError(
                f"{loss}, and the group has no offset either, so ticks could be counted twice. {_RESTORE}"
            )
        log.warning(f"{loss}: going on from the group's offset, {group_offset}")
        # The layout of the saved windows is unknown. A count of holes that none was saved under invalidates them, and
        # a backfill token that matches no other has them built again from the bars topic.
        progress = PartitionProgress(offset=group_offset, holes=time.time_ns() // 1_000_000, backfill=UNKNOWN_BACKFILL)
        store.apply([progress.to_record()], store.changelog_offset)
