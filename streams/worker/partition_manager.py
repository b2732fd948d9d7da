"""The partitions that this worker owns: restoring them, checkpointing them and releasing them."""

import asyncio
import logging
import time
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from aiokafka import AIOKafkaProducer

from ...schemas.errors import TercetError
from ...schemas.settings import Running
from ..kafka.admin import Cluster, TopicInfo
from ..kafka.fetch import Fetcher, TransactionBudget
from ..kafka.produce import transactional_producer
from ..watchdog import Watchdog, fatal_errors
from . import metrics
from .checkpoint import CheckpointSchedule, commit
from .partition import Partition, PartitionConfig
from .recovery import Restorer
from .store import DamagedStore, StateStore
from .stored_bars import StoredBars

log = logging.getLogger(__name__)

# Eviction goes down to this share of the memory limit, or the next new series would force another checkpoint.
_EVICTION_TARGET = 0.9


class StoreOpener(Protocol):
    """A function that opens a partition's local store."""

    def __call__(self, number: int, *, empty: bool = False) -> StateStore:
        """With `empty`, deletes what the store held first. Raises DamagedStore if it does not open."""


class PartitionManager:
    """Owns this worker's partitions, from their assignment to their release, and does their I/O with Kafka.

    Each active partition has a transactional producer of its own. Restores run in the background. All else is
    called under the agent's lock, so that no partition changes while it is committed.
    """

    def __init__(
        self,
        config: PartitionConfig,
        running: Running,
        cluster: Cluster,
        topic_info: dict[str, TopicInfo],
        fetcher: Fetcher,
        watchdog: Watchdog,
        budget: TransactionBudget,
    ) -> None:
        self.assigned: set[int] | None = None
        """The numbers of the active partitions. None while the group rebalances."""
        self.partitions: dict[int, Partition] = {}
        """Those of them whose state is restored."""
        self.stored_bars = StoredBars(cluster, fetcher, topic_info[cluster.topics.bars], watchdog)
        self.ticks_info = topic_info[cluster.topics.ticks]
        self._running = running
        self._cluster = cluster
        self._topic_info = topic_info
        self._watchdog = watchdog
        self._budget = budget
        self._restorer = Restorer(config, cluster, fetcher)
        self._schedule = CheckpointSchedule()
        self._memory_limit_bytes = running.series_memory_mb << 20
        self._producers: dict[int, AIOKafkaProducer] = {}
        self._restores: list[asyncio.Task] = []
        self._jobs: dict[int, asyncio.Task] = {}

    @property
    def is_ready(self) -> bool:
        """Whether every assigned partition is restored."""
        return self.assigned is not None and len(self.assigned) == len(self.partitions)

    # Assignment and restoring

    def assign(self, active: set[int], standby: set[int], open_store: StoreOpener) -> None:
        """Starts to restore these partitions, and returns at once. Each active one enters `partitions` when ready."""
        self._open_store = open_store
        self.assigned = active
        self._restores += [asyncio.create_task(self._restore_active(number)) for number in active]
        self._restores += [asyncio.create_task(self._follow_standby(number)) for number in standby]
        log.info(f"assigned partitions {sorted(active)}" + (f", standing by for {sorted(standby)}" if standby else ""))

    async def release(self) -> None:
        """Cancels any restores and jobs, commits what has been processed, and gives up every partition."""
        self.assigned = None
        tasks = [*self._restores, *self._jobs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(DamagedStore):  # all is committed, and the damage is met again when the store is next used
            await self.checkpoint()
        producers = self._producers.values()
        self._producers = {}
        self._restores = []
        self._jobs = {}
        self.partitions = {}
        await asyncio.gather(*(producer.stop() for producer in producers))

    @contextmanager
    def restoring_damaged_stores(self) -> Iterator[None]:
        """Ends the block if it meets a damaged store, and restarts that partition from its last checkpoint."""
        try:
            yield
        except DamagedStore as damage:
            self.restore_damaged_stores(damage)

    def restore_damaged_stores(self, damage: DamagedStore) -> None:
        """Restarts each partition whose store is damaged from its last checkpoint."""
        for number in [number for number, partition in self.partitions.items() if partition.store.is_damaged]:
            del self.partitions[number]
            if job := self._jobs.get(number):
                job.cancel()
            self._restores.append(asyncio.create_task(self._restore_damaged(number, str(damage))))

    def start_job(self, partition: Partition, job: Coroutine[None, None, None]) -> asyncio.Task:
        """Runs work on a partition in the background, for as long as this worker has that partition."""
        self._jobs[partition.number] = asyncio.create_task(job)
        return self._jobs[partition.number]

    async def _restore_active(self, number: int) -> None:
        started = time.monotonic()
        with fatal_errors(), self._watchdog.watching(f"restoring partition {number}") as on_progress:
            # Starting the producer fences the last owner, so nobody else can add to the state that is then read.
            self._producers[number] = transactional_producer(self._cluster.kafka, number, self._running.stall_timeout)
            await self._producers[number].start()
            try:
                partition = await self._restorer.restore(number, self._open_store(number), on_progress)
            except DamagedStore as damage:
                partition = await self._restorer.restore(number, self._replace_store(number, str(damage)), on_progress)
            self.partitions[number] = partition
        elapsed_s = time.monotonic() - started
        log.info(f"partition {number} is ready at offset {partition.progress.offset} ({elapsed_s:.1f} s)")

    async def _restore_damaged(self, number: int, damage: str) -> None:
        """Keeps the partition's producer: a new one would fence a worker that had rightly taken the partition over."""
        with fatal_errors(), self._watchdog.watching(f"restoring partition {number}") as on_progress:
            store = self._replace_store(number, damage)
            self.partitions[number] = await self._restorer.restore(number, store, on_progress)
        log.info(f"partition {number} is restored")

    async def _follow_standby(self, number: int) -> None:
        with fatal_errors():
            try:
                await self._restorer.follow_changelog(number, self._open_store(number))
            except DamagedStore as damage:
                await self._restorer.follow_changelog(number, self._replace_store(number, str(damage)))

    def _replace_store(self, number: int, damage: str) -> StateStore:
        log.warning(f"partition {number}: {damage}. Restoring it from {self._cluster.topics.state}")
        return self._open_store(number, empty=True)

    # Checkpoints

    async def checkpoint_if_due(self, lagging: Collection[int]) -> None:
        """Checkpoints if the schedule or a limit calls for it. `lagging` has the partitions with a backlog."""
        partitions = list(self.partitions.values())
        is_at_limit = self._budget.is_spent or self._memory_bytes() > self._memory_limit_bytes
        is_at_limit |= any(partition.cache.has_many_young for partition in partitions)
        if is_at_limit or self._schedule.is_due(partitions, in_backlog=bool(lagging)):
            await self.checkpoint()
        elif lagging:
            caught_up = [partition for partition in partitions if partition.number not in lagging]
            await self._commit(self._schedule.select_urgent(caught_up))

    async def checkpoint(self) -> None:
        """Commits each partition that needs it, and then evicts series, which is safe only with nothing unsaved."""
        started = time.monotonic()
        partitions = list(self.partitions.values())
        is_urgent = any(partition.outbox.is_urgent for partition in partitions)
        with self._budget.committing():
            await self._commit(self._schedule.select(partitions))
        self._schedule.record_checkpoint(started, is_urgent)
        self._evict_series(partitions)

    async def _commit(self, partitions: list[Partition]) -> None:
        """Commits the partitions concurrently, and then updates their stores. One that is damaged stops no other."""
        errors: list[DamagedStore] = []
        with self._watchdog.watching("a checkpoint"):
            commits = (commit(each, self._producers[each.number], self._topic_info) for each in partitions)
            changelog_ends = await asyncio.gather(*commits)
            # Only now RocksDB, so that it never holds what may be aborted, and no reader waits for it.
            for partition, changelog_end in zip(partitions, changelog_ends, strict=True):
                try:
                    partition.mark_committed(changelog_end)
                except DamagedStore as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    def _evict_series(self, partitions: list[Partition]) -> None:
        caches = [partition.cache for partition in partitions]
        share_kept = min(1.0, _EVICTION_TARGET * self._memory_limit_bytes / max(1, self._memory_bytes()))
        for cache in caches:
            silent_since_us = time.time_ns() // 1000 - self._running.evict_after.us
            cache.evict(silent_since_us, keep=int(len(cache) * share_kept))
        metrics.SERIES.set(sum(map(len, caches)))
        metrics.SERIES_BYTES.set(self._memory_bytes())

    def _memory_bytes(self) -> int:
        return sum(partition.cache.memory_bytes for partition in self.partitions.values())

    # Reading from Kafka on a partition's behalf

    async def skip_deleted_ticks(self, partition: Partition) -> None:
        """Moves on a partition whose offset retention has deleted. Raises TercetError if the log ends before it."""
        topic = self._cluster.topics.ticks
        number = partition.number
        offset = partition.progress.offset
        start, end = await self._restorer.offset_range(topic, number)
        if start > offset:
            log.error(
                f"offsets {offset} to {start - 1} of {topic}, partition {number}, were deleted before they were read. "
                "Its series warm up again. Raise the topic's retention"
            )
            partition.skip_to(start)
        elif offset > end:
            raise TercetError(f"partition {number} of {topic} ends before offset {offset}, which was already read")
