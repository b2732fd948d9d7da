"""Settles the one layout that all of an app's workers keep their state in."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from uuid import uuid4

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Arrival, Layout, Options
from ..bars_topic import BarArchive, bars_to_fill
from ..kafka.admin import Cluster, TopicInfo, check_partition_count
from ..kafka.fetch import Fetcher
from ..kafka.produce import produce
from ..registry import layout_differences
from ..watchdog import Watchdog
from .libraries import ActiveLibraries
from .partition import PROGRESS_KEY, Partition, PartitionConfig
from .state_format import HEADER_PREFIX, PartitionProgress, StateHeader
from .store import StateStore

log = logging.getLogger(__name__)


async def resolve_layout(
    options: Options,
    cluster: Cluster,
    facts: dict[str, TopicInfo],
    reader: Fetcher,
    libraries: ActiveLibraries,
    watchdog: Watchdog,
) -> Layout:
    """That of the stored state, else of a published library, else of the settings. With none, waits for one."""
    topics = cluster.topics
    has_said = False
    ticks = facts[topics.ticks]
    while True:
        with watchdog.watching("reading the layout") as on_progress:
            await libraries.catch_up()
            if charter := await _read_header(reader, topics.state, facts[topics.state].partitions, on_progress):
                break
        panel = await libraries.panel(None)
        if panel or "layers" in options.given:
            layout = panel.layout if panel else options.get(Layout)
            options.get(Arrival).lateness_us(layout.layers)  # a mistake must not leave a charter behind
            await asyncio.to_thread(write_header, cluster, layout)
            continue
        if not has_said:
            log.info("waiting for a library: publish one, or start again with --layers to build bars meanwhile")
        has_said = True
        await asyncio.sleep(0.2)

    check_partition_count(topics, ticks.partitions, charter.partitions)
    if charter.ticks_topic_id != ticks.id:
        raise TercetError(
            f"{topics.ticks} was deleted and created again, so the offsets in {topics.state} mean nothing. "
            f"Delete {topics.state} too, or use a new --app"
        )
    if different := layout_differences(options.get(Layout, charter.layout), charter.layout):
        log.warning(f"the settings ask for {different}. Bars stay as they are, and windows follow the library")
    return charter.layout


def write_header(cluster: Cluster, layout: Layout) -> None:
    """Blocks. Workers that start together each write one. Its key is unique, so the first outlives compaction."""
    ticks = cluster.ensure_topics()[cluster.topics.ticks]
    charter = StateHeader(layout=layout, partitions=ticks.partitions, ticks_topic_id=ticks.id)
    key = HEADER_PREFIX + uuid4().hex.encode()
    produce(cluster.kafka, cluster.topics.state, [(0, key, charter.model_dump_json().encode())])


async def _read_header(
    reader: Fetcher, topic: str, partitions: int, on_progress: Callable[[], None]
) -> StateHeader | None:
    """None if the topic holds no state. Raises TercetError if it holds state but no charter."""

    async def first_record(number: int, prefix: bytes) -> tuple[bytes, bytes] | None:
        async for run in reader.read(TopicPartition(topic, number), 0):
            on_progress()
            for key, value in run.messages.items():
                if value and key.startswith(prefix):
                    return key, value
        return None

    # The charter is looked for last, because a worker that starts meanwhile writes its charter before any state.
    for number in range(partitions):
        if await first_record(number, b""):
            break
    else:
        return None
    if record := await first_record(0, HEADER_PREFIX):
        return StateHeader.read(*record, topic)
    raise TercetError(
        f"{topic} has lost its header, the record that says how to read the rest. Use a new --app or, to start over "
        "and repeat records, delete that topic and the app's consumer group"
    )


# MERGED streams/worker/restoring.py: Brings a partition's state up from Kafka: from the changelog, or its windows from the bars topic.

_STANDBY_INTERVAL_S = 1.0
_MOST_KEYS_TO_SEARCH = 8  # with more, searching a run for each costs about as much as going through it


class Restorer:
    """Where a call may take long, it reports each step to `on_progress`."""

    def __init__(self, job: PartitionConfig, cluster: Cluster, reader: Fetcher) -> None:
        self._job = job
        self._cluster = cluster
        self._topics = cluster.topics
        self._reader = reader

    async def restore(self, number: int, store: StateStore, on_progress: Callable[[], None]) -> Partition:
        """The last owner must have been shut out."""
        topics = self._topics
        _, end = await self.extent(topics.state, number)
        if store.applied > end:
            raise TercetError(f"--data-dir is ahead of {topics.state}, which has lost records. Use a new --app")
        await self._follow(number, store, end, on_progress)
        if number == 0 and not any(store.scan(HEADER_PREFIX)):
            # This worker read the header as it started. Once compaction has removed it, no other could.
            log.warning(f"the header of {topics.state} has been deleted: writing it again")
            await asyncio.to_thread(write_header, self._cluster, self._job.layout)
        # Go on from the offset in the state, unless the group has been further: its records would be repeated.
        first, _ = await self.extent(topics.ticks, number)
        committed = (await asyncio.to_thread(self._cluster.committed_offsets, self._job.partitions))[number]
        if store.get(PROGRESS_KEY) is None and any(not key.startswith(HEADER_PREFIX) for key, _ in store.scan(b"")):
            self._replace_progress(number, store, committed)
        partition = Partition(self._job, number, store, first)
        if committed > partition.progress.offset:
            raise TercetError(
                f"the group has read partition {number} to offset {committed}, but {topics.state} stands at "
                f"{partition.progress.offset}: it was created again, a record was deleted from it, the group was "
                f"moved, or another worker has taken over. To start over and repeat records, "
                f"delete the group {self._job.app}"
            )
        partition.group_offset = committed
        return partition

    async def stand_by(self, number: int, store: StateStore) -> None:
        """Never returns."""
        while True:
            await self._follow(number, store, None, lambda: None)
            await asyncio.sleep(_STANDBY_INTERVAL_S)

    async def read_bars(self, number: int, layout: Layout, on_progress: Callable[[], None]) -> BarArchive:
        """Enough of one partition of the bars topic to fill windows of this layout."""
        archive = BarArchive(layout, bars_to_fill(layout, self._job.layout))
        topic = self._topics.bars
        async for run in self._reader.read(TopicPartition(topic, number), *await self.extent(topic, number)):
            archive.add(value for _, value in run.messages.items())
            on_progress()
        return archive

    async def read_series(self, number: int, keys: Collection[bytes], on_progress: Callable[[], None]) -> list[bytes]:
        """The committed values that one partition of the bars topic has under these keys, in the order of the log."""
        topic = self._topics.bars
        wanted = set(keys)
        values: list[bytes] = []
        async for run in self._reader.read(TopicPartition(topic, number), *await self.extent(topic, number)):
            if len(wanted) > _MOST_KEYS_TO_SEARCH or any(key in run.messages.data for key in wanted):
                values += (value for key, value in run.messages.items() if key in wanted)
            on_progress()
        return values

    async def extent(self, topic: str, number: int) -> tuple[int, int]:
        return await asyncio.to_thread(self._cluster.extent, topic, number)

    def _replace_progress(self, number: int, store: StateStore, committed: int) -> None:
        """For state whose progress record has been deleted. The group's offset was committed together with it."""
        loss = f"the progress record of partition {number} has been deleted from {self._topics.state}"
        if not committed:
            raise TercetError(
                f"{loss}, and the group has no offset either, so ticks could be counted twice. Use a new --app"
            )
        log.warning(f"{loss}: going on from the group's offset, {committed}")
        # The layout of the saved windows is unknown. A count of holes that none was saved under sets them aside, and
        # a backfill token that matches no other has them built again from the bars topic.
        progress = PartitionProgress(offset=committed, holes=time.time_ns() // 1_000_000, backfill="unknown")
        store.apply([(PROGRESS_KEY, progress.model_dump_json().encode())], store.applied)

    async def _follow(self, number: int, store: StateStore, end: int | None, on_progress: Callable[[], None]) -> None:
        async for run in self._reader.read(TopicPartition(self._topics.state, number), store.applied, end):
            store.apply(run.messages.items(), run.end)
            on_progress()
