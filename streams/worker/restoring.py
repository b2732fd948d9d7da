"""Brings a partition's state up from Kafka: from the changelog, or its windows from the bars topic."""

import asyncio
from collections.abc import Callable

from aiokafka import TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Layout
from ..archive import Archive, bars_to_fill
from ..cluster import Cluster
from ..log import LogReader
from .job import Job
from .partition import Partition
from .store import Store

_STANDBY_INTERVAL_S = 1.0


class Restorer:
    """Where a call may take long, it reports each step to `on_progress`."""

    def __init__(self, job: Job, cluster: Cluster, reader: LogReader) -> None:
        self._job, self._cluster, self._topics, self._reader = job, cluster, cluster.topics, reader

    async def restore(self, number: int, store: Store, on_progress: Callable[[], None]) -> Partition:
        """The last owner must have been shut out."""
        topics = self._topics
        _, end = await self.extent(topics.state, number)
        if store.applied > end:
            raise TercetError(f"--data-dir is ahead of {topics.state}, which has lost records. Use a new --app")
        await self._follow(number, store, end, on_progress)
        # Go on from the offset in the state, unless the group has been further: its records would be repeated.
        first, _ = await self.extent(topics.ticks, number)
        committed = (await asyncio.to_thread(self._cluster.committed_offsets, self._job.partitions))[number]
        partition = Partition(self._job, number, store, first)
        if committed > partition.progress.offset:
            raise TercetError(
                f"the group has read partition {number} to offset {committed}, but {topics.state} stands at "
                f"{partition.progress.offset}: it was created again, the group was moved, or another worker has "
                f"taken over. To start over and repeat records, delete the group {self._job.app}"
            )
        partition.group_offset = committed
        return partition

    async def stand_by(self, number: int, store: Store) -> None:
        """Never returns."""
        while True:
            await self._follow(number, store, None, lambda: None)
            await asyncio.sleep(_STANDBY_INTERVAL_S)

    async def read_bars(self, number: int, layout: Layout, on_progress: Callable[[], None]) -> Archive:
        """Enough of one partition of the bars topic to fill windows of this layout."""
        archive, topic = Archive(layout, bars_to_fill(layout, self._job.layout)), self._topics.bars
        async for run in self._reader.read(TopicPartition(topic, number), *await self.extent(topic, number)):
            archive.add(value for _, value in run.messages.items())
            on_progress()
        return archive

    async def extent(self, topic: str, number: int) -> tuple[int, int]:
        return await asyncio.to_thread(self._cluster.extent, topic, number)

    async def _follow(self, number: int, store: Store, end: int | None, on_progress: Callable[[], None]) -> None:
        async for run in self._reader.read(TopicPartition(self._topics.state, number), store.applied, end):
            store.apply(run.messages.items(), run.end)
            on_progress()
