"""The life of a batch."""

import asyncio
import logging
import time
from collections import ChainMap
from collections.abc import AsyncIterable, Callable
from contextlib import suppress

from aiokafka import TopicPartition
from faust.types import TP

from ...models.task_set import LibraryRouter
from ...schemas.settings import Layout, Running
from ..kafka.fetch import Fetcher, FetchResult
from ..watchdog import Watchdog, fatal_errors
from . import metrics
from .libraries import ActiveLibraries
from .partition import Partition
from .partition_manager import PartitionManager
from .store import StateStore
from .topic_monitor import TopicMonitor

FetchBatch = dict[TopicPartition, FetchResult]
"""One fetch: a run of each ready partition of the ticks, and one of the control topic."""

log = logging.getLogger(__name__)

READING = "reading ticks"
_LINGER_MS = 20
_BATCH_S = 1.0  # runs that are left over are fetched again, in another order
_COMPILING_S = 600
_REJECT_METRICS_INTERVAL_S = 1.0


class Agent:
    def __init__(
        self,
        topic: str,
        layout: Layout,
        running: Running,
        panel: LibraryRouter | None,
        reader: Fetcher,
        holdings: PartitionManager,
        libraries: ActiveLibraries,
        survey: TopicMonitor,
        watchdog: Watchdog,
    ) -> None:
        self._topic = topic
        self._layout = layout
        self._idle_us = running.idle.us
        self._panel = panel
        self._reader = reader
        self._holdings = holdings
        self._libraries = libraries
        self._survey = survey
        self._watchdog = watchdog
        self._turn = asyncio.Lock()
        self._taken = asyncio.Event()
        self._taken.set()
        self._is_stopping = False
        self._backfill = libraries.shelf.backfill_token
        self._behind: set[int] = set()
        self._reject_metrics_due = 0.0

    async def run(self, batches: AsyncIterable[FetchBatch]) -> None:
        holdings = self._holdings
        async for batch in batches:
            async with self._turn:  # a rebalance or a shutdown comes between batches
                self._taken.set()
                with fatal_errors(), holdings.restoring_damaged_stores():
                    # 1. Swap libraries, if one was published.
                    control = batch.pop(self._libraries.partition, None)
                    if control and control.last_stable_offset > self._libraries.offset:
                        await self._swap_library()
                    # 2. Ticks to bars, windows and decisions. All of it stays in memory for now.
                    stop_at = time.monotonic() + _BATCH_S
                    for source, run in batch.items():
                        if (partition := holdings.partitions.get(source.partition)) and time.monotonic() < stop_at:
                            await self._fit_windows(partition)
                            await self._take(partition, run)
                            if run.out_of_range:
                                await holdings.skip_deleted_ticks(partition)
                    # 3. Heartbeats for silent series, once no partition can be hiding their ticks.
                    if silent_since_us := self._survey.take_heartbeat_cutoff_us(self._idle_us):
                        for partition in holdings.partitions.values():
                            partition.send_heartbeats(silent_since_us)
                    # 4. Records, state and offset in one transaction for each partition, and then RocksDB.
                    await holdings.checkpoint_if_due(self._behind)
                    self._update_reject_metrics()

    async def fetch(self) -> tuple[TP, FetchBatch] | None:
        """Always from where the partitions stand, so a batch that Faust drops in a rebalance is simply read again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._taken.wait()
        async with self._turn:
            partitions = self._holdings.partitions
            offsets = {TopicPartition(self._topic, number): p.progress.offset for number, p in partitions.items()}
        if not offsets:
            metrics.LAG.set(0)
            if self._holdings.assigned is not None:  # a spare worker, or one whose restores have their own deadlines
                self._watchdog.expect(READING)
            self._taken.set()
            await asyncio.sleep(_LINGER_MS / 1000)
            return None
        with fatal_errors():
            wanted = offsets | {self._libraries.partition: self._libraries.offset}
            batch = await self._reader.fetch(wanted, wait_ms=0 if self._behind else _LINGER_MS)
        self._watchdog.hint = self._reader.problem
        if len(batch) == len(wanted):
            self._watchdog.expect(READING)
        lags = {
            source.partition: run.last_stable_offset - run.end for source, run in batch.items() if source in offsets
        }
        self._behind = {number for number, lag in lags.items() if lag > 0}
        metrics.LAG.set(sum(lags[number] for number in self._behind))
        self._taken.clear()
        return TP(*min(offsets)), batch

    async def reassign(self, active: set[int], standby: set[int], store_of: Callable[[int], StateStore]) -> None:
        async with self._turn:
            await self._holdings.release()
            self._taken.set()  # Faust has dropped any batch that was on its way
            if not self._is_stopping:
                self._holdings.acquire(active, standby, store_of)

    async def release(self, for_good: bool = False) -> None:
        self._is_stopping |= for_good
        async with self._turn:
            await self._holdings.release()

    async def _take(self, partition: Partition, run: FetchResult) -> None:
        steps = partition.take(run, self._panel or partition.no_library, time.time_ns() // 1000)
        wanted = next(steps, None)
        while wanted:
            log.info(f"reading the stored bars of {len(wanted):,} series whose clock may have been wrong")
            self._watchdog.done(READING)  # reading has a deadline of its own
            records = await self._holdings.read_series(partition.number, wanted)
            self._watchdog.expect(READING)
            wanted = None
            with suppress(StopIteration):
                wanted = steps.send(records)

    def _update_reject_metrics(self) -> None:
        if time.monotonic() >= self._reject_metrics_due:
            self._reject_metrics_due = time.monotonic() + _REJECT_METRICS_INTERVAL_S
            partitions = self._holdings.partitions.values()
            now_us = time.time_ns() // 1000
            metrics.show_rejected(ChainMap(*(partition.rejected.current(now_us) for partition in partitions)))

    async def _swap_library(self) -> None:
        await self._libraries.catch_up()
        self._backfill = self._libraries.shelf.backfill_token
        self._watchdog.expect(READING, _COMPILING_S)
        self._panel = await self._libraries.panel(self._layout)
        self._watchdog.expect(READING)

    async def _fit_windows(self, partition: Partition) -> None:
        """Builds them again from the bars topic, if the library has other layers or history has been backfilled."""
        layout = self._panel.layout if self._panel else partition.layout
        if (layout, self._backfill) != (partition.layout, partition.progress.backfill):
            self._watchdog.done(READING)  # rebuilding has a deadline of its own
            await self._holdings.rebuild(partition, layout, self._backfill)
            self._watchdog.expect(READING)
