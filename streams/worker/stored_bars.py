"""Reads the bars topic for a worker's partitions, through their index."""

import asyncio
from collections.abc import AsyncGenerator, Mapping

from aiokafka import TopicPartition

from ...models.bars import FOREVER
from ..bars_index import BarsWanted, ReadPlan, SeriesIndex, decode_index, has_enough
from ..bars_topic import BarArchive, BarLimit
from ..kafka.admin import Cluster, TopicInfo
from ..kafka.batches import Messages
from ..kafka.fetch import Fetcher
from ..watchdog import Watchdog
from .partition import Partition
from .state_format import INDEX_PREFIX

_SERIES_PER_PAUSE = 256
_WIDENING = 4


class StoredBars:
    """The bars topic, as a worker reads it. No call holds up the event loop for longer than one fetch takes."""

    def __init__(self, cluster: Cluster, fetcher: Fetcher, info: TopicInfo, watchdog: Watchdog) -> None:
        self._cluster = cluster
        self._fetcher = fetcher
        self._topic = cluster.topics.bars
        self._info = info
        self._watchdog = watchdog

    @property
    def topic_id(self) -> str:
        return self._info.id

    def index_of(self, partition: Partition, key: bytes) -> SeriesIndex:
        """Returns a series' stored entry. An index of a topic that has since been created again is empty."""
        is_valid = partition.progress.bars_topic_id == self.topic_id
        return decode_index(partition.store.get(INDEX_PREFIX + key) if is_valid else None)

    async def offset_range(self, partition: Partition) -> tuple[int, int]:
        """Returns the first offset and the end of the partition's bars."""
        return await asyncio.to_thread(self._cluster.offset_range, self._topic, self._number(partition))

    async def unindexed(self, partition: Partition) -> range:
        """Returns the offsets that the partition's index does not cover yet."""
        start, end = await self.offset_range(partition)
        end = _present_end(partition, end)
        return range(min(max(start, self._indexed(partition)), end), end)

    async def read(self, partition: Partition, offsets: range) -> AsyncGenerator[Messages, None]:
        """Yields the committed records of a range of offsets."""
        source = TopicPartition(self._topic, self._number(partition))
        with self._watchdog.watching(_activity(partition)) as on_progress:
            async for fetched in self._fetcher.read(source, offsets.start, offsets.stop):
                yield fetched.until(offsets.stop).messages
                on_progress()

    def abandon(self, partition: Partition) -> None:
        """Stops the watchdog's timer of a `read` that was left before its end."""
        self._watchdog.done(_activity(partition))

    async def latest(
        self,
        partition: Partition,
        wanted: Mapping[bytes, BarsWanted],
        entries: Mapping[bytes, SeriesIndex] = {},
        indexed: int | None = None,
    ) -> BarArchive:
        """Returns at least the wanted bars of each series, or all that it has.

        `entries` are newer than the stored ones, and take the index up to the offset `indexed`.
        """
        layout = partition.config.layout
        if not wanted:
            return BarArchive(layout)
        indexed = self._indexed(partition) if indexed is None else indexed
        start, end = await self.offset_range(partition)
        is_latest_only = all(each.from_us == FOREVER for each in wanted.values())
        if is_latest_only:  # a rewind needs the bars up to its own time, and leaves out the later ones itself
            end = _present_end(partition, end)
        limit = BarLimit(max(each.bars for each in wanted.values())) if is_latest_only else None
        margin = 9 / 8
        while True:
            archive = BarArchive(layout, limit)
            plan = ReadPlan(archive)
            for done, (key, (count, from_us)) in enumerate(wanted.items(), 1):
                entry = entries.get(key) or self.index_of(partition, key)
                plan.include(key, entry, BarsWanted(int(count * margin), from_us), indexed, for_windows=True)
                if done % _SERIES_PER_PAUSE == 0:
                    await asyncio.sleep(0)
            for offsets in plan.ranges(start, indexed, end):
                async for messages in self.read(partition, offsets):
                    await asyncio.to_thread(archive.add_items, plan.items(messages))
            await asyncio.to_thread(archive.bars)
            if await asyncio.to_thread(has_enough, archive, wanted):
                return archive
            margin *= _WIDENING

    def _indexed(self, partition: Partition) -> int:
        return partition.progress.indexed if partition.progress.bars_topic_id == self.topic_id else 0

    def _number(self, partition: Partition) -> int:
        """The bars topic may have fewer partitions than the ticks."""
        return partition.number % self._info.partitions


def _present_end(partition: Partition, end: int) -> int:
    """After a restore, bars that the ticks have yet to make again would close them, and those would be late."""
    return min(end, partition.progress.bars_end) if partition.progress.is_behind_its_bars else end


def _activity(partition: Partition) -> str:
    return f"reading the bars of partition {partition.number}"
