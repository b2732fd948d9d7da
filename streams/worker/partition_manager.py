"""The partitions that this worker owns: taking them over, checkpointing them, and letting them go."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from aiokafka import AIOKafkaProducer

from ...schemas.errors import TercetError
from ...schemas.settings import Layout, Running
from ..kafka.admin import Cluster, TopicInfo
from ..kafka.fetch import Fetcher, TransactionBudget
from ..kafka.produce import transactional_producer
from ..watchdog import Watchdog, fatal_errors
from . import metrics
from .checkpoint import CheckpointSchedule, commit
from .partition import Partition, PartitionConfig
from .recovery import Restorer
from .store import DamagedStore, StateStore

log = logging.getLogger(__name__)


class PartitionManager:
    def __init__(
        self,
        job: PartitionConfig,
        running: Running,
        cluster: Cluster,
        facts: dict[str, TopicInfo],
        reader: Fetcher,
        watchdog: Watchdog,
        budget: TransactionBudget,
    ) -> None:
        self._running = running
        self._cluster = cluster
        self._facts = facts
        self._watchdog = watchdog
        self._restorer = Restorer(job, cluster, reader)
        self._most_bytes = running.series_memory_mb << 20
        self._producers: dict[int, AIOKafkaProducer] = {}
        self._tasks: list[asyncio.Task] = []
        self._schedule = CheckpointSchedule()
        self._budget = budget
        self.partitions: dict[int, Partition] = {}
        """Those whose state is restored."""
        self.assigned: set[int] | None = None
        """None while the group rebalances."""

    @property
    def is_ready(self) -> bool:
        return self.assigned is not None and len(self.assigned) == len(self.partitions)

    def acquire(self, active: set[int], standby: set[int], open_store: Callable[..., StateStore]) -> None:
        """Returns at once. Each partition appears in `partitions` when it is ready."""
        self._open_store = open_store
        self.assigned = active
        self._tasks += [asyncio.create_task(self._take_over(number)) for number in active]
        self._tasks += [asyncio.create_task(self._stand_by(number)) for number in standby]
        log.info(f"assigned partitions {sorted(active)}" + (f", standing by for {sorted(standby)}" if standby else ""))

    async def release(self) -> None:
        self.assigned = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(DamagedStore):  # all is committed, and the damage is met again when the store is next used
            await self.checkpoint()
        producers = self._producers
        self._producers = {}
        self.partitions = {}
        self._tasks = []
        await asyncio.gather(*(producer.stop() for producer in producers.values()))

    @contextmanager
    def restoring_damaged_stores(self) -> Iterator[None]:
        """If the block meets a damaged store, it ends, and that partition starts again from its last checkpoint."""
        try:
            yield
        except DamagedStore as damage:
            for number in [number for number, partition in self.partitions.items() if partition.store.is_damaged]:
                del self.partitions[number]
                self._tasks.append(asyncio.create_task(self._restore_again(number, str(damage))))

    async def checkpoint_if_due(self, behind: Collection[int]) -> None:
        """`behind` has the partitions with a backlog."""
        partitions = list(self.partitions.values())
        is_full = self._budget.is_spent or self._memory_bytes() > self._most_bytes
        if is_full or self._schedule.is_due(partitions, in_backlog=bool(behind)):
            await self.checkpoint()
        elif behind:
            await self._commit(self._schedule.pick_live([p for p in partitions if p.number not in behind]))

    async def checkpoint(self) -> None:
        """Commits each partition that needs it, and then evicts, which is safe only with nothing unsaved."""
        began = time.monotonic()
        partitions = list(self.partitions.values())
        with self._budget.committing():
            await self._commit(self._schedule.pick(partitions))
        self._schedule.note_checkpoint(began)
        # Evict to below the limit, or the next new series would force another checkpoint.
        share = min(1.0, 0.9 * self._most_bytes / max(1, self._memory_bytes()))
        for roster in (partition.roster for partition in partitions):
            roster.evict(time.time_ns() // 1000 - self._running.evict_after.us, keep=int(len(roster) * share))
        metrics.SERIES.set(sum(len(partition.roster) for partition in partitions))
        metrics.SERIES_BYTES.set(self._memory_bytes())

    async def skip_deleted_ticks(self, partition: Partition) -> None:
        """For a partition whose offset the broker no longer has."""
        topic = self._cluster.topics.ticks
        number = partition.number
        offset = partition.progress.offset
        start, end = await self._restorer.extent(topic, number)
        if start > offset:
            log.error(
                f"offsets {offset} to {start - 1} of {topic}, partition {number}, were deleted before they were read. "
                "Its series warm up again. Raise the topic's retention"
            )
            partition.skip_to(start)
        elif offset > end:
            raise TercetError(f"partition {number} of {topic} ends before offset {offset}, which was already read")

    async def rebuild(self, partition: Partition, layout: Layout, backfill: str) -> None:
        """Builds the partition's windows again from the bars topic. Until that is committed, the old ones stand."""
        topic = self._cluster.topics.bars
        number = partition.number
        await self.checkpoint()  # so that the topic has every bar
        with self._watchdog.watching(f"rebuilding the windows of partition {number}") as on_progress:
            archive = await self._restorer.read_bars(number % self._facts[topic].partitions, layout, on_progress)
            partition.rebuild(layout, backfill, archive, time.time_ns() // 1000)
        await self.checkpoint()
        log.info(f"partition {number} has built its windows for {layout.layers} from {topic}")

    async def read_series(self, number: int, keys: Collection[bytes]) -> list[bytes]:
        """What the bars topic has committed for these series of a partition of the ticks, oldest record first."""
        bars_partition = number % self._facts[self._cluster.topics.bars].partitions
        with self._watchdog.watching(f"reading the bars of partition {number}") as on_progress:
            return await self._restorer.read_series(bars_partition, keys, on_progress)

    async def _commit(self, partitions: list[Partition]) -> None:
        """Raises DamagedStore only once every transaction has ended."""
        damage: list[DamagedStore] = []

        async def commit_one(partition: Partition) -> None:
            try:
                await commit(partition, self._producers[partition.number], self._facts)
            except DamagedStore as error:
                damage.append(error)

        with self._watchdog.watching("a checkpoint"):
            await asyncio.gather(*map(commit_one, partitions))
        if damage:
            raise damage[0]

    async def _take_over(self, number: int) -> None:
        began = time.monotonic()
        with fatal_errors(), self._watchdog.watching(f"restoring partition {number}") as on_progress:
            # Starting the producer shuts the last owner out, so nobody else can add to the state that is then read.
            self._producers[number] = transactional_producer(self._cluster.kafka, number, self._running.stall_timeout)
            await self._producers[number].start()
            restore = partial(self._restorer.restore, number, on_progress=on_progress)
            try:
                partition = await restore(self._open_store(number))
            except DamagedStore as damage:
                partition = await restore(self._replace_store(number, str(damage)))
            self.partitions[number] = partition
        log.info(
            f"partition {number} is ready at offset {partition.progress.offset} ({time.monotonic() - began:.1f} s)"
        )

    async def _restore_again(self, number: int, damage: str) -> None:
        """It keeps its producer: a new one would shut out a worker that had rightly taken the partition over."""
        with fatal_errors(), self._watchdog.watching(f"restoring partition {number}") as on_progress:
            store = self._replace_store(number, damage)
            self.partitions[number] = await self._restorer.restore(number, store, on_progress)
        log.info(f"partition {number} is restored")

    async def _stand_by(self, number: int) -> None:
        with fatal_errors():
            try:
                await self._restorer.stand_by(number, self._open_store(number))
            except DamagedStore as damage:
                await self._restorer.stand_by(number, self._replace_store(number, str(damage)))

    def _replace_store(self, number: int, damage: str) -> StateStore:
        log.warning(f"partition {number}: {damage}. Restoring it from {self._cluster.topics.state}")
        return self._open_store(number, empty=True)

    def _memory_bytes(self) -> int:
        return sum(partition.roster.memory_bytes for partition in self.partitions.values())
