"""The worker's main loop: fetch a batch, process it partition by partition, and checkpoint."""

import asyncio
import logging
import time
from collections import ChainMap
from collections.abc import AsyncIterable
from contextlib import suppress
from itertools import chain

from aiokafka import TopicPartition
from faust.types import TP

from ...models.task_set import LibraryRouter
from ...schemas.settings import Layout
from ..kafka.fetch import Fetcher, FetchResult
from ..watchdog import Watchdog, fatal_errors
from . import metrics
from .libraries import ActiveLibraries, ActiveStandaloneTasks
from .partition import Partition
from .partition_manager import PartitionManager, StoreOpener
from .topic_monitor import TopicMonitor
from .upkeep import Targets, Upkeep

log = logging.getLogger(__name__)

FetchBatch = dict[TopicPartition, FetchResult]
"""The result of one fetch, for each restored partition of the ticks and for the libraries topic."""

READING_TICKS = "reading ticks"
"""The watchdog's name for the main loop."""

_FETCH_WAIT_MS = 20
_BUSY_FETCH_WAIT_MS = 5  # while ticks are coming
_HANDOVER_TIMEOUT_S = 1.0  # after this, Faust is taken to have dropped the last batch
_MAX_BATCH_S = 1.0  # partitions that are left over are fetched again, in another order
_COMPILE_TIMEOUT_S = 600
_SERIES_METRICS_INTERVAL_S = 1.0


class Agent:
    """The worker's Faust agent, and the source of its events.

    Faust calls `fetch` for each event and passes the result to `run`. It calls `reassign` and `release` when the group
    rebalances. One lock makes sure that those come only between batches.
    """

    def __init__(
        self,
        *,
        ticks_topic: str,
        bars_layout: Layout,
        idle_us: int,
        router: LibraryRouter | None,
        fetcher: Fetcher,
        manager: PartitionManager,
        libraries: ActiveLibraries,
        standalone: ActiveStandaloneTasks,
        topic_monitor: TopicMonitor,
        watchdog: Watchdog,
    ) -> None:
        """`router` is None while no library has been published."""
        self._ticks_topic = ticks_topic
        self._bars_layout = bars_layout
        self._idle_us = idle_us
        self._router = router
        self._fetcher = fetcher
        self._manager = manager
        self._libraries = libraries
        self._standalone = standalone
        self._topic_monitor = topic_monitor
        self._watchdog = watchdog
        self._targets = self._read_targets()
        self._lock = asyncio.Lock()
        self._upkeep = Upkeep(manager, self._lock)
        self._handed_over = asyncio.Event()
        """Clear while a fetched batch is on its way through Faust to `run`."""
        self._handed_over.set()
        self._lagging: set[int] = set()
        """The partitions that had a backlog at the last fetch."""
        self._wait_ms = _FETCH_WAIT_MS
        self._is_stopping = False
        self._series_metrics_due = 0.0

    async def run(self, batches: AsyncIterable[FetchBatch]) -> None:
        """Processes batches until the process ends, which it does on any error."""
        async for batch in batches:
            async with self._lock:
                self._handed_over.set()
                with fatal_errors(), self._manager.restoring_damaged_stores():
                    # 1. Swap libraries and standalone tasks, if their topic has changed.
                    control = batch.pop(self._libraries.partition, None)
                    if control and control.last_stable_offset > self._libraries.offset:
                        await self._swap_libraries()
                    # 2. Ticks to bars, windows and records. All of it stays in memory for now.
                    # Rebuilds, deletes and resets start here, and go on beside this loop.
                    await self._process_batch(batch)
                    # 3. Heartbeats for silent series, once no partition can be hiding their ticks.
                    if cutoff_us := self._topic_monitor.take_heartbeat_cutoff_us(self._idle_us):
                        for partition in self._manager.partitions.values():
                            partition.send_heartbeats(cutoff_us)
                    # 4. Records, state and offset in one transaction for each partition, and then RocksDB.
                    await self._manager.checkpoint_if_due(self._lagging)
                    self._update_series_metrics()

    async def fetch(self) -> tuple[TP, FetchBatch] | None:
        """Returns the next batch and a partition for Faust to route it by, or None if no partition is ready.

        It always fetches from the offsets in the partitions' state, so a batch that Faust drops in a rebalance is
        simply read again.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_TIMEOUT_S):
                await self._handed_over.wait()
        async with self._lock:
            partitions = self._manager.partitions
            offsets = {
                TopicPartition(self._ticks_topic, number): partition.progress.offset
                for number, partition in partitions.items()
                if not self._upkeep.is_paused(partition)
            }
            first = min(partitions, default=None)
        if first is None:
            await self._wait_for_partitions()
            return None

        with fatal_errors():
            requested = offsets | {self._libraries.partition: self._libraries.offset}
            batch = await self._fetcher.fetch(requested, wait_ms=0 if self._lagging else self._wait_ms)
        has_news = any(fetched.end > fetched.start for fetched in batch.values())
        self._wait_ms = _BUSY_FETCH_WAIT_MS if has_news else min(2 * self._wait_ms, _FETCH_WAIT_MS)
        self._watchdog.hint = self._fetcher.problem
        if len(batch) == len(requested):
            self._watchdog.expect(READING_TICKS)
        self._update_lag(batch)
        self._handed_over.clear()
        return TP(self._ticks_topic, first), batch

    async def reassign(self, active: set[int], standby: set[int], open_store: StoreOpener) -> None:
        """Releases every partition, and starts to restore those of the new assignment."""
        async with self._lock:
            await self._manager.release()
            self._handed_over.set()  # Faust has dropped any batch that was on its way
            if not self._is_stopping:
                self._manager.assign(active, standby, open_store)

    async def release(self) -> None:
        """Commits and releases every partition, once the current batch is done."""
        async with self._lock:
            await self._manager.release()

    async def stop(self) -> None:
        """Releases every partition, and accepts no further assignment."""
        self._is_stopping = True
        await self.release()

    async def _swap_libraries(self) -> None:
        await self._libraries.catch_up()
        self._watchdog.expect(READING_TICKS, _COMPILE_TIMEOUT_S)
        self._router = await self._libraries.build_router(self._bars_layout)
        await asyncio.to_thread(self._standalone.update, self._libraries.registry.records)
        self._targets = self._read_targets()
        self._watchdog.expect(READING_TICKS)

    def _read_targets(self) -> Targets:
        registry = self._libraries.registry
        ticks = self._manager.ticks_info
        changes = [change for change in registry.series_changes() if change.is_for(ticks.id, ticks.partitions)]
        layout = self._router.layout if self._router else None
        return Targets(layout, registry.backfill, changes, self._standalone.tasks)

    async def _process_batch(self, batch: FetchBatch) -> None:
        deadline = time.monotonic() + _MAX_BATCH_S
        for source, fetched in batch.items():
            partition = self._manager.partitions.get(source.partition)
            if partition and time.monotonic() < deadline:
                limit = self._upkeep.offset_limit(partition, self._targets)
                if limit > partition.progress.offset:
                    await self._process(partition, fetched.until(limit))
                    if fetched.out_of_range:
                        await self._manager.skip_deleted_ticks(partition)

    async def _process(self, partition: Partition, fetched: FetchResult) -> None:
        """Drives `Partition.process` to its end, and reads for it any stored bars that it asks for."""
        router = self._router or partition.empty_router
        steps = partition.process(fetched, router, time.time_ns() // 1000, self._standalone.tasks)
        wanted = next(steps, None)
        while wanted:
            log.info(f"reading the stored bars of {len(wanted):,} series that have come back, or had a wrong clock")
            self._watchdog.done(READING_TICKS)  # this read has a timer of its own
            archive = await self._manager.stored_bars.latest(partition, wanted)
            self._watchdog.expect(READING_TICKS)
            try:
                wanted = steps.send(archive)
            except StopIteration:
                return

    async def _wait_for_partitions(self) -> None:
        metrics.LAG.set(0)
        self._update_series_metrics()  # its series are now another worker's to report
        if self._manager.assigned is not None:  # a spare worker, or one whose restores have timers of their own
            self._watchdog.expect(READING_TICKS)
        self._handed_over.set()
        await asyncio.sleep(_FETCH_WAIT_MS / 1000)

    def _update_lag(self, batch: FetchBatch) -> None:
        lags = {
            source.partition: fetched.last_stable_offset - fetched.end
            for source, fetched in batch.items()
            if source.topic == self._ticks_topic
        }
        self._lagging = {number for number, lag in lags.items() if lag > 0}
        metrics.LAG.set(sum(lags[number] for number in self._lagging))

    def _update_series_metrics(self) -> None:
        if time.monotonic() < self._series_metrics_due:
            return
        self._series_metrics_due = time.monotonic() + _SERIES_METRICS_INTERVAL_S
        now_us = time.time_ns() // 1000
        partitions = self._manager.partitions.values()
        metrics.set_rejected_series(ChainMap(*(partition.rejected.current(now_us) for partition in partitions)))
        alarms = (partition.alarms.current(now_us, partition.layout.layers.step.us) for partition in partitions)
        metrics.set_open_alarms(list(chain.from_iterable(alarms)))
