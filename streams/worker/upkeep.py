"""The work on a partition that needs the bars topic: indexing it, rebuilding windows, and deleting or resetting series.

It runs beside the agent, as one job at a time for each partition. A job reads without the agent's lock, and takes that
only for short steps, so ticks go on between them.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

from ...models.bars import FOREVER
from ...models.events import EVERY_SERIES
from ...models.standalone import StandaloneTask
from ...schemas.control import Backfill, SeriesChange
from ...schemas.settings import Layout
from ..bars_index import BarsWanted, IndexBuilder, SeriesIndex, encode_index, extent_offsets
from ..bars_topic import bars_to_fill
from ..kafka.batches import OFFSET, Messages
from ..watchdog import fatal_errors
from .partition import Partition
from .partition_manager import PartitionManager
from .rebuild import inputs_by_series
from .state_format import INDEX_PREFIX, OPEN_PREFIX, UNKNOWN_BACKFILL, change_key, is_packed
from .store import DamagedStore

log = logging.getLogger(__name__)

_MAX_EXTENTS_PER_JOB = 16  # so that indexing years of bars is committed as it goes
_MAX_YOUNG_PER_JOB = 2048  # so that a flood of names is never in memory all at once
_RECORDS_PER_STEP = 2048
_STEP_S = 0.1
_BARS_PER_CHUNK = 1 << 16
_SERIES_PER_CHUNK = 256

_Item = TypeVar("_Item")


class Targets(NamedTuple):
    """What the libraries topic asks of every partition."""

    layout: Layout | None
    """That of the active libraries, if there are any."""
    backfill: Backfill
    changes: Sequence[SeriesChange]
    standalone: Mapping[str, StandaloneTask]


class _Job(NamedTuple):
    """What one partition lacks. With nothing lacking, a job only extends the index."""

    layout: Layout | None
    """Set if every series' windows must be built again."""
    backfill: Backfill | None
    changes: list[SeriesChange]
    standalone: Mapping[str, StandaloneTask]

    @property
    def is_unmarked_backfill(self) -> bool:
        return self.backfill is not None and not self.backfill.marked


@dataclass
class _Schedule:
    """One partition's job and what is still to come."""

    partition: Partition
    task: asyncio.Task | None = None
    is_paused: bool = False
    has_run: bool = False
    """Whether the partition has been allowed new ticks since it was restored."""
    bars_when_indexed: int | None = None
    """The partition's `bars_written` when its index was last up to date. None if it is not known to have been."""
    changes: Sequence[SeriesChange] = ()
    unapplied: list[SeriesChange] = field(default_factory=list)
    """Those of `changes` that the partition had not applied when it was last checked."""

    @property
    def is_index_due(self) -> bool:
        if self.bars_when_indexed is None:
            return True
        return self.partition.bars_written - self.bars_when_indexed >= extent_offsets(len(self.partition.cache))


class Upkeep:
    """Starts each partition's jobs, and says how far its ticks may go meanwhile.

    Ticks wait only where they must: for new layers, which every series needs; for a delete or a reset, which has its
    place among them; and for a backfill that came while no worker ran. Otherwise `feed --backfill` does the waiting.
    """

    def __init__(self, manager: PartitionManager, lock: asyncio.Lock) -> None:
        self._manager = manager
        self._stored_bars = manager.stored_bars
        self._lock = lock
        self._turn = asyncio.Lock()
        """Held by the job that is taking a step, so that the agent never waits for more than one."""
        self._schedules: dict[int, _Schedule] = {}

    def is_paused(self, partition: Partition) -> bool:
        """Whether the partition's ticks are waiting for a job."""
        schedule = self._schedules.get(partition.number)
        return schedule is not None and schedule.partition is partition and schedule.is_paused

    def offset_limit(self, partition: Partition, targets: Targets) -> int:
        """Starts a job if one is needed, and returns the offset at which the partition's ticks must stop."""
        schedule = self._schedules.get(partition.number)
        if schedule is None or schedule.partition is not partition:
            schedule = self._schedules[partition.number] = _Schedule(partition)
        if schedule.changes is not targets.changes:
            schedule.changes = targets.changes
            schedule.unapplied = list(targets.changes)
        schedule.unapplied = [each for each in schedule.unapplied if not partition.store.get(change_key(each.id))]

        job = _lacking(partition, targets, schedule.unapplied)
        schedule.is_paused |= bool(job.layout or job.changes or (job.backfill and not schedule.has_run))
        is_live = not partition.progress.is_behind_its_bars
        if not schedule.task and (schedule.is_paused or job.backfill or (is_live and schedule.is_index_due)):
            schedule.task = self._manager.start_job(partition, self._run(schedule, job))
        if schedule.is_paused:
            return partition.progress.offset
        schedule.has_run = is_live
        return min((change.offsets[partition.number] for change in schedule.unapplied), default=FOREVER)

    async def _run(self, schedule: _Schedule, job: _Job) -> None:
        partition = schedule.partition
        bars_written = partition.bars_written
        with fatal_errors():
            try:
                schedule.bars_when_indexed = bars_written if await self._do(partition, job) else None
            except DamagedStore as damage:
                async with self._lock:
                    self._manager.restore_damaged_stores(damage)
            finally:
                self._stored_bars.abandon(partition)
                partition.new_bars = {}
                schedule.task = None
                schedule.is_paused = False

    async def _do(self, partition: Partition, job: _Job) -> bool:
        """Returns whether the index is up to date. Its progress is saved last, so after a crash all is done again."""
        is_asked = bool(job.layout or job.backfill or job.changes)

        # 1. Index the records that are new. A series that is to be deleted or reset must have all its bars among them.
        if job.changes:
            async with self._lock:
                await self._manager.checkpoint()
        offsets = await self._stored_bars.unindexed(partition)
        extent = extent_offsets(len(partition.cache))
        if not is_asked and len(offsets) < extent // 2:
            return True
        indexed = offsets if is_asked else offsets[: _MAX_EXTENTS_PER_JOB * extent]
        builder = IndexBuilder(partition.config.layout, partition.is_own, job.is_unmarked_backfill)
        indexed = await self._index(partition, builder, indexed, FOREVER if is_asked else _MAX_YOUNG_PER_JOB)
        entries: dict[bytes, SeriesIndex] = {}
        for keys in _chunks(sorted(builder.changed_keys()), _SERIES_PER_CHUNK):
            entries |= {key: builder.updated(key, self._stored_bars.index_of(partition, key)) for key in keys}
            await asyncio.sleep(0)

        # 2. Rebuild the series that need it.
        await self._rebuild(partition, job, builder, entries, indexed.stop)
        inputs = await asyncio.to_thread(list, inputs_by_series(builder.inputs))
        await self._in_steps(inputs, lambda each: partition.add_inputs(each, time.time_ns() // 1000))

        # 3. Save the index, and then delete and reset.
        async with self._lock:
            self._save_index(partition, entries, indexed.stop)
            if job.backfill:
                partition.progress.backfill = job.backfill.token
            await self._manager.checkpoint()
        for change in job.changes:
            _, bars_end = await self._stored_bars.offset_range(partition)
            async with self._lock:
                count = partition.apply_change(change, bars_end)
                await self._manager.checkpoint()
            if count:
                log.info(f"partition {partition.number} has applied a {change.action} to {count:,} series")
        if job.layout:
            log.info(f"partition {partition.number} has built its windows for {job.layout.layers} from the bars topic")
        return indexed == offsets

    async def _index(self, partition: Partition, builder: IndexBuilder, offsets: range, most_young: int) -> range:
        """Gives the builder records until it has so many young series, and returns the offsets that it has had."""
        young = 0
        async with aclosing(self._stored_bars.read(partition, offsets)) as fetches:
            async for messages in fetches:
                for first in range(0, len(messages.spans), _RECORDS_PER_STEP):
                    if young >= most_young:
                        return range(offsets.start, int(messages.spans[first, OFFSET]))
                    count = len(builder.added)
                    builder.add(Messages(messages.data, messages.spans[first : first + _RECORDS_PER_STEP]))
                    new_keys = islice(reversed(builder.added), max(0, len(builder.added) - count))
                    young += sum(is_packed(partition.store.get(OPEN_PREFIX + key) or b"") for key in new_keys)
                    await asyncio.sleep(0)
        return offsets

    async def _rebuild(
        self, partition: Partition, job: _Job, builder: IndexBuilder, entries: Mapping[bytes, SeriesIndex], indexed: int
    ) -> None:
        """Backfilled series are rebuilt, and under new layers those that are in use. The rest wait for their return."""
        layout = job.layout or partition.layout
        backfilled = set(builder.backfilled)
        if job.is_unmarked_backfill:
            backfilled.update(key for key, _ in partition.store.scan(INDEX_PREFIX))
        backfilled.discard(EVERY_SERIES.encode())
        others = partition.cache.keys_in_use(time.time_ns() // 1000) - backfilled if job.layout else set()
        count = bars_to_fill(layout, partition.config.layout)
        lookback = max([count, *(task.lookback for task in job.standalone.values())])
        wanted = dict.fromkeys(backfilled, BarsWanted(lookback)) | dict.fromkeys(others, BarsWanted(count))

        # From here on the partition keeps these series' new bars, so that none falls between the read and the rebuild.
        partition.new_bars = {key: [] for key in wanted}
        archive = await self._stored_bars.latest(partition, wanted, entries, indexed)
        if job.layout:
            async with self._lock:
                await self._manager.checkpoint()
                partition.discard_windows(layout)

        size = max(1, min(_SERIES_PER_CHUNK, _BARS_PER_CHUNK // lookback))
        await self._in_steps(
            _chunks(sorted(backfilled), 1 if job.standalone else size),
            lambda keys: partition.rebuild(keys, archive, time.time_ns() // 1000, job.standalone, builder.corrected),
        )
        await self._in_steps(
            _chunks(sorted(others), size), lambda keys: partition.rebuild(keys, archive, time.time_ns() // 1000)
        )

    async def _in_steps(self, items: Iterable[_Item], apply: Callable[[_Item], None]) -> None:
        """Applies a function to each item under the agent's lock, which it gives back every _STEP_S."""
        remaining = list(items)
        while remaining:
            async with self._turn:
                async with self._lock:
                    deadline = time.monotonic() + _STEP_S
                    while remaining and time.monotonic() < deadline:
                        apply(remaining.pop())
                    await self._manager.checkpoint_if_due(lagging=())
                await asyncio.sleep(_STEP_S / 4)  # the agent takes the lock before a fetch, and again after it

    def _save_index(self, partition: Partition, entries: Mapping[bytes, SeriesIndex], indexed: int) -> None:
        progress = partition.progress
        records = {}
        if progress.bars_topic_id != self._stored_bars.topic_id:
            records = {INDEX_PREFIX + key: b"" for key, _ in partition.store.scan(INDEX_PREFIX)}
        for key, entry in entries.items():
            if entry != SeriesIndex() or partition.store.get(INDEX_PREFIX + key):
                records[INDEX_PREFIX + key] = b"" if entry == SeriesIndex() else encode_index(entry)
        partition.write(records)
        progress.indexed = indexed
        progress.bars_topic_id = self._stored_bars.topic_id


def _lacking(partition: Partition, targets: Targets, unapplied: list[SeriesChange]) -> _Job:
    progress = partition.progress
    layout = targets.layout or partition.layout
    is_backfill_due = targets.backfill.token != progress.backfill and not progress.is_behind_its_bars
    backfill = targets.backfill if is_backfill_due else None
    if backfill and progress.backfill == UNKNOWN_BACKFILL:
        backfill = backfill.model_copy(update={"marked": False})
    is_whole = layout != partition.layout or (backfill and not backfill.marked)
    due = [change for change in unapplied if change.offsets[partition.number] <= progress.offset]
    return _Job(layout if is_whole else None, backfill, due, targets.standalone)


def _chunks(keys: list[bytes], size: int) -> Iterator[list[bytes]]:
    return (keys[first : first + size] for first in range(0, len(keys), size))
