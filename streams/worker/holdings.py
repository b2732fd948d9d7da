"""The partitions that this worker owns: taking them over, checkpointing them, and letting them go."""

import asyncio
import logging
import time
from collections.abc import Callable

from aiokafka import AIOKafkaProducer, TopicPartition

from ...schemas.errors import TercetError
from ...schemas.settings import Layout, Running
from ..archive import Archive, bars_to_fill
from ..cluster import Cluster, TopicFacts
from ..log import LogReader
from ..transactions import transactional_producer
from . import metrics
from .checkpoint import Schedule, commit
from .partition import Job, Partition
from .store import Store
from .watchdog import Watchdog, fatal_errors

log = logging.getLogger(__name__)

_STANDBY_INTERVAL_S = 1.0


class Holdings:
    def __init__(
        self,
        job: Job,
        running: Running,
        cluster: Cluster,
        facts: dict[str, TopicFacts],
        reader: LogReader,
        watchdog: Watchdog,
    ) -> None:
        self._job, self._running, self._cluster, self._facts = job, running, cluster, facts
        self._reader, self._watchdog = reader, watchdog
        self._producers: dict[int, AIOKafkaProducer] = {}
        self._tasks: list[asyncio.Task] = []
        self._schedule = Schedule()
        self.partitions: dict[int, Partition] = {}
        """Those whose state is restored."""
        self.assigned: set[int] | None = None
        """None while the group rebalances."""

    @property
    def is_ready(self) -> bool:
        return self.assigned is not None and len(self.assigned) == len(self.partitions)

    def acquire(self, active: set[int], standby: set[int], store_of: Callable[[int], Store]) -> None:
        """Returns at once. Each partition appears in `partitions` when it is ready."""
        self.assigned = active
        self._tasks += [asyncio.create_task(self._take_over(number, store_of(number))) for number in active]
        self._tasks += [asyncio.create_task(self._stand_by(number, store_of(number))) for number in standby]
        log.info(f"assigned partitions {sorted(active)}" + (f", standing by for {sorted(standby)}" if standby else ""))

    async def release(self) -> None:
        self.assigned = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.checkpoint()
        producers, self._producers, self.partitions, self._tasks = self._producers, {}, {}, []
        await asyncio.gather(*(producer.stop() for producer in producers.values()))

    def checkpoint_is_due(self, in_backlog: bool) -> bool:
        partitions = list(self.partitions.values())
        is_too_big = sum(len(p.roster) * p.roster.row_bytes for p in partitions) > self._running.series_memory_mb << 20
        return is_too_big or self._schedule.is_due(partitions, in_backlog)

    async def checkpoint(self) -> None:
        """Commits each partition that has changed, and then evicts, which is safe only with nothing unsaved."""
        began, partitions = time.monotonic(), list(self.partitions.values())
        with self._watchdog.watching("a checkpoint"):
            await asyncio.gather(
                *(commit(p, self._producers[p.number], self._facts) for p in partitions if p.has_changed)
            )
        self._schedule.note_checkpoint(began)
        # Evict to below the limit, or the next new series would force another checkpoint.
        room, used = (
            0.9 * (self._running.series_memory_mb << 20),
            sum(len(p.roster) * p.roster.row_bytes for p in partitions),
        )
        for partition in partitions:
            keep = int(len(partition.roster) * room / max(room, used))
            partition.roster.evict(time.time_ns() // 1000 - self._running.evict_after.us, keep)
        metrics.SERIES.set(sum(len(partition.roster) for partition in partitions))

    async def skip_deleted_ticks(self, partition: Partition) -> None:
        """For a partition whose offset the broker no longer has."""
        topic, number, offset = self._cluster.topics.ticks, partition.number, partition.progress.offset
        start = (await self._ask(self._cluster.start_offsets, topic))[number]
        if start > offset:
            log.error(
                f"offsets {offset} to {start - 1} of {topic}, partition {number}, were deleted before they were read. "
                "Its series warm up again. Raise the topic's retention"
            )
            partition.skip_to(start)
        elif offset > (await self._ask(self._cluster.end_offsets, topic))[number]:
            raise TercetError(f"partition {number} of {topic} ends before offset {offset}, which was already read")

    async def rebuild(self, partition: Partition, layout: Layout, backfill: str) -> None:
        """Builds the partition's windows again from the bars topic. Until that is committed, the old ones stand."""
        topic, task = self._cluster.topics.bars, f"rebuilding the windows of partition {partition.number}"
        await self.checkpoint()  # so that the topic has every bar
        count, archive = self._facts[topic].partitions, Archive(layout, bars_to_fill(layout, self._job.layout))
        source = TopicPartition(topic, partition.number % count)
        with self._watchdog.watching(task):
            start, end = [
                (await asyncio.to_thread(offsets_of, topic, count))[source.partition]
                for offsets_of in (self._cluster.start_offsets, self._cluster.end_offsets)
            ]
            async for run in self._reader.read(source, start, end):
                archive.add(value for _, value in run.messages.items())
                self._watchdog.expect(task)
            partition.rebuild(layout, backfill, archive)
        await self.checkpoint()
        log.info(f"partition {partition.number} has built its windows for {layout.layers} from {topic}")

    async def _take_over(self, number: int, store: Store) -> None:
        topics, task, began = self._cluster.topics, f"restoring partition {number}", time.monotonic()
        with fatal_errors(), self._watchdog.watching(task):
            # 1. Shut the last owner out. From here on, nobody else can add to this partition's state.
            self._producers[number] = transactional_producer(self._cluster.kafka, number)
            await self._producers[number].start()
            # 2. Bring RocksDB up to the end of the changelog.
            end = (await self._ask(self._cluster.end_offsets, topics.state))[number]
            if store.applied > end:
                raise TercetError(f"--data-dir is ahead of {topics.state}, which has lost records. Use a new --app")
            async for run in self._reader.read(TopicPartition(topics.state, number), store.applied, end):
                store.apply(run.messages.items(), run.end)
                self._watchdog.expect(task)
            # 3. Go on from the offset in the state, unless the group has been further: its records would be repeated.
            first = (await self._ask(self._cluster.start_offsets, topics.ticks))[number]
            committed = (await asyncio.to_thread(self._cluster.committed_offsets, self._job.partitions))[number]
            partition = Partition(self._job, number, store, first)
            if committed > partition.progress.offset:
                raise TercetError(
                    f"the group has read partition {number} to offset {committed}, but {topics.state} stands at "
                    f"{partition.progress.offset}: it was created again, the group was moved, or another worker has "
                    f"taken over. To start over and repeat records, delete the group {self._job.app}"
                )
            partition.group_offset, self.partitions[number] = committed, partition
            log.info(
                f"partition {number} is ready at offset {partition.progress.offset} ({time.monotonic() - began:.1f} s)"
            )

    async def _stand_by(self, number: int, store: Store) -> None:
        with fatal_errors():
            while True:
                async for run in self._reader.read(TopicPartition(self._cluster.topics.state, number), store.applied):
                    store.apply(run.messages.items(), run.end)
                await asyncio.sleep(_STANDBY_INTERVAL_S)

    async def _ask(self, offsets_of: Callable[[str, int], list[int]], topic: str) -> list[int]:
        return await asyncio.to_thread(offsets_of, topic, self._job.partitions)
