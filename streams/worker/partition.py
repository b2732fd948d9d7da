"""What all of a worker's partitions have in common."""

import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
from msgspec.json import encode

from ...models.bars import NEVER, Bars, Ticks
from ...models.bars.admission import COUNTED, DEFERRED, DISPROVED, FUTURE, HELD, LATE, STRAY
from ...models.bars.open_bars import FINAL, STORE
from ...models.bars.resample import RewindRequest
from ...models.bars.tables import COUNT, ArrayTable
from ...models.engine import Engine
from ...models.events import EVERY_SERIES, MAX_NAMES
from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.settings import Layout
from ...schemas.ticks import DEFAULT_SERIES, MAX_REJECT_BYTES, RejectReason
from ...schemas.time import HOUR_US, WEEK_US, iso
from ..bars_topic import BarArchive, encode_bars
from ..decode import DecodedTicks, TickDecoder
from ..decode.decoder import join_into_arrays
from ..feed import home_partition
from ..kafka.batches import END, KEY_END, KEY_START, MAX_BATCH_BYTES, OFFSET, START, Messages
from ..kafka.fetch import FetchResult
from . import metrics
from .outbox import Outbox
from .routing import ELSEWHERE, EVERYWHERE, route
from .series_cache import HeldTick, SeriesCache
from .state_format import REJECTED_PREFIX, STATE_VERSION, PartitionProgress, RejectedSeries
from .store import StateStore


@dataclass(frozen=True)
class PartitionConfig:
    app: str
    layout: Layout
    """Of the bars. The windows follow the library."""
    lateness_us: int
    partitions: int
    max_series: int
    abstentions: bool
    max_ahead_us: int | None = None
    """None for the default."""


# MERGED streams/worker/intake.py: A tick's way from its decoded run to the outbox: as a reject, to another partition, or into bars and decisions.

Steps = Generator[set[bytes], list[bytes], None]
"""Work that may stop to ask for the stored bars of some series. It is then sent their records from the bars topic."""

_REJECTS = {
    LATE: (RejectReason.LATE, "its bar has closed"),
    FUTURE: (RejectReason.FAR_AHEAD, "its time is more than --max-ahead after the time at which it was written"),
    DISPROVED: (RejectReason.FAR_AHEAD, "its time is far ahead of the next tick's"),
    STRAY: (RejectReason.BAD_TIME, "it was the series' first, and a year or more before the next"),
}
_RETRACTED = "the ticks of this bar had a wrong time, and the series has gone back to the right one"


@dataclass(frozen=True)
class Arrivals(ArrayTable):
    """Ticks on their way into the resampler: those that it had held, and then new ones."""

    series: np.ndarray
    time_us: np.ndarray
    values: np.ndarray
    written_us: np.ndarray
    source: np.ndarray
    """The index of a new tick in its decoded run. That of a held one, among the held, is given as `~index`."""


@dataclass
class Intake:
    """Turns one fetch from a partition into bars, records and rejects."""

    job: PartitionConfig
    number: int
    engine: Engine
    roster: SeriesCache
    outbox: Outbox
    rejected: RejectedSeries
    panel: LibraryRouter
    messages: Messages
    decoded: DecodedTicks
    now_us: int
    read_at: float
    """On the monotonic clock."""
    _archived: set[bytes] = field(default_factory=set, init=False)
    """The series whose committed bars are in `_archive`. They are read once, however often a clock jumps."""

    def take(self, rows: np.ndarray) -> Steps:
        """`rows` is as `route` gives it. Events cut the run, since a decision may see only those that came before."""
        for index, (reason, detail) in sorted(self.decoded.refused.items()):
            self._reject(index, reason, detail)
        first = 0
        for index in [*sorted(self.decoded.events.keys() - self.decoded.refused.keys()), len(rows)]:
            self._forward(first + np.flatnonzero(rows[first:index] == ELSEWHERE))
            yield from self._count(first + np.flatnonzero(rows[first:index] >= 0), rows)
            if index < len(rows):
                self._take_event(index, int(rows[index]))
            first = index + 1
        self.rejected.note_counted(self.roster.heard_us)

    @cached_property
    def _written_us(self) -> np.ndarray:
        """When each tick was written: its record's timestamp, unless that cannot be a time of writing."""
        messages = self.messages
        pieces = self.decoded.pieces
        if messages.timestamps_ms is None:
            return np.full(len(pieces.spans), self.now_us)
        timestamps_ms = messages.timestamps_ms[: len(messages.spans)]
        if not np.array_equal(messages.spans[:, OFFSET], pieces.spans[:, OFFSET]):  # some were arrays
            timestamps_ms = timestamps_ms[np.searchsorted(messages.spans[:, OFFSET], pieces.spans[:, OFFSET])]
        is_credible = (timestamps_ms <= self.now_us // 1000) & (timestamps_ms > (self.now_us - WEEK_US) // 1000)
        return np.where(is_credible, timestamps_ms * 1000, self.now_us)

    @cached_property
    def _archive(self) -> BarArchive:
        return BarArchive(self.job.layout)

    def _count(self, picked: np.ndarray, rows: np.ndarray) -> Steps:
        if not len(picked):
            return
        engine = self.engine
        roster = self.roster
        outbox = self.outbox
        whole = slice(None) if len(picked) == len(rows) else picked
        columns = rows, self.decoded.time_us, self.decoded.values, self._written_us
        arrivals = Arrivals(*(column[whole] for column in columns), picked)  # type: ignore[call-arg]
        roster.note_ticks(arrivals.series)
        arrivals, held = self._after_held(arrivals)
        while True:
            # 1. Ticks to C bars.
            ticks = Ticks(arrivals.series, arrivals.time_us, arrivals.values)
            bars, uses, verdicts, rewinds = engine.resampler.resample_live(ticks, arrivals.written_us, self.now_us)
            self._act_on_verdicts(arrivals, verdicts, held)
            if len(bars):
                is_stored = uses & STORE > 0
                roster.note_bars(bars.series[uses & FINAL > 0])
                outbox.add_bars(
                    bars[is_stored], uses[is_stored] & FINAL == 0, engine.names, roster.keys, self.job.layout
                )
                # 2. C bars to windows, and each B close to its records.
                for decided in engine.run_live(bars, uses, self.panel, self.job.abstentions):
                    outbox.add_outputs(decided, self.read_at)
            if not rewinds:
                return
            # 3. Series that are coming back from a wrong time. Their ticks have waited, and then go round again.
            arrivals = arrivals[verdicts == DEFERRED]
            sources = arrivals.source[np.unique(arrivals.series, return_index=True)[1]].tolist()
            offsets = [self._original(source)[2] if source >= 0 else held[~source].original[1] for source in sources]
            yield from self._rewind(rewinds, offsets)

    def _after_held(self, arrivals: Arrivals) -> tuple[Arrivals, list[HeldTick]]:
        """Puts the held ticks of these series first."""
        if not self.roster.held:
            return arrivals, []
        rows = np.unique(arrivals.series[self.engine.resampler.has_held_ticks(arrivals.series)]).tolist()
        runs = [self.roster.held.pop(row) for row in rows]
        held = list(chain.from_iterable(runs))
        if not held:
            return arrivals, []
        earlier = Arrivals(
            np.repeat(rows, list(map(len, runs))),
            np.array([tick.time_us for tick in held]),
            np.array([tick.values for tick in held]),
            np.array([tick.written_us for tick in held]),
            ~np.arange(len(held)),
        )
        return Arrivals.join([earlier, arrivals]), held

    def _act_on_verdicts(self, arrivals: Arrivals, verdicts: np.ndarray, held: list[HeldTick]) -> None:
        roster = self.roster
        is_new = (arrivals.source >= 0) & (verdicts != DEFERRED) & ~np.isnan(arrivals.values).all(axis=1)
        self.outbox.counts[metrics.TICKS] += np.count_nonzero(is_new)
        roster.note_heard(arrivals.series[is_new & ((verdicts == COUNTED) | (verdicts == HELD))], self.now_us)
        unusual = np.flatnonzero(verdicts)
        unusual = unusual[verdicts[unusual] != DEFERRED]
        columns = (column.tolist() for column in vars(arrivals[unusual]).values())
        for verdict, row, time_us, values, written_us, source in zip(verdicts[unusual].tolist(), *columns, strict=True):
            key, text, offset = self._original(source) if source >= 0 else (roster.keys[row], *held[~source].original)
            if verdict == HELD:
                tick = HeldTick(time_us, values, written_us, (text[:MAX_REJECT_BYTES], offset))
                roster.held.setdefault(row, []).append(tick)
            else:
                self._add_reject(roster.keys[row], key, text, offset, *_REJECTS[verdict])

    def _rewind(self, rewinds: dict[int, RewindRequest], offsets: list[int]) -> Steps:
        """`offsets` has each series' first right tick, which the rejects name as their source."""
        engine = self.engine
        roster = self.roster
        outbox = self.outbox
        keys = {roster.keys[row] for row in rewinds}
        if unread := keys - self._archived:
            self._archive.add((yield unread))
            self._archived |= unread
        self._archive.add(outbox.unsent_bars(keys))
        stored = self._archive.bars_by_series()
        for (row, rewind), offset in zip(rewinds.items(), offsets, strict=True):
            own = stored.get(engine.names[row], Bars.none(len(self.job.layout.channels)))
            own = replace(own, series=np.full(len(own), row))
            retracted = engine.rewind(row, rewind, own, self.now_us)
            if retracted is None:
                continue
            roster.note_rebuilt(row)
            key = roster.keys[row]
            outbox.add_retractions(retracted[np.isin(retracted.start_us, own.start_us)], key, self.job.layout)
            counts = np.maximum(retracted.values[:, COUNT], 1).astype(int).tolist()
            for text, count in zip(encode_bars(retracted, engine.names, self.job.layout), counts, strict=True):
                self._add_reject(key, key, text, offset, RejectReason.FAR_AHEAD, _RETRACTED, count)

    def _take_event(self, index: int, row: int) -> None:
        if row == ELSEWHERE:
            self._forward(np.array([index]))
            return
        decoded = self.decoded
        events = self.engine.state.events
        event = decoded.events[index]
        time_us = int(decoded.time_us[index])
        name = decoded.series[index]
        series = decoded.names[name].decode()
        is_home = decoded.hashes[name] % self.job.partitions == self.number
        is_new = not events.has(series, event.name, time_us)
        if not events.add_within_limits(series, event.name, time_us):
            self._reject(index, RejectReason.TOO_MANY_EVENTS, f"a series may have {MAX_NAMES} kinds of event")
            return
        if is_new and is_home:
            self.outbox.add_event(series, event.name, time_us)
        if row != EVERYWHERE:
            self.roster.note_ticks(np.array([row]))  # a series is found by the part that ticks change
        elif not event.copied:
            copy = encode({"time": iso(time_us), "event": event.name, "copied": True})
            for other in set(range(self.job.partitions)) - {self.number}:
                self.outbox.add_ticks(other, [EVERY_SERIES.encode()], [copy])

    def _forward(self, picked: np.ndarray) -> None:
        """To the homes of their series, keyed by series."""
        decoded = self.decoded
        homes = decoded.hashes[decoded.series[picked]] % self.job.partitions
        for home in np.flatnonzero(np.bincount(homes)).tolist():
            theirs = picked[homes == home]
            bundles = join_into_arrays(decoded.pieces.array, decoded.pieces.spans[theirs], decoded.series[theirs])
            self.outbox.add_ticks(home, [decoded.names[name] for name, _ in bundles], [text for _, text in bundles])
        self.outbox.counts[metrics.FORWARDED] += len(picked)

    def _reject(self, index: int, reason: RejectReason, detail: str) -> None:
        """A tick that could not be read is put down to the series that its key names."""
        key, text, offset = self._original(index)
        was_read = reason in (RejectReason.UNKEYED, RejectReason.TOO_MANY_SERIES, RejectReason.TOO_MANY_EVENTS)
        name = self.decoded.names[self.decoded.series[index]] if was_read else key or DEFAULT_SERIES.encode()
        self._add_reject(name, key, text, offset, reason, detail)

    def _add_reject(
        self, name: bytes, key: bytes, text: bytes, offset: int, reason: RejectReason, detail: str, ticks: int = 1
    ) -> None:
        self.outbox.add_reject(key, text, offset, reason, detail, ticks)
        self.rejected.add(name, reason, ticks, self.now_us)

    def _original(self, index: int) -> tuple[bytes, bytes, int]:
        """A tick's key, bytes and offset."""
        data = self.decoded.pieces.data
        span = self.decoded.pieces.spans[index].tolist()
        return data[span[KEY_START] : span[KEY_END]], data[span[START] : span[END]], span[OFFSET]


# MERGED streams/worker/partition.py: One partition of the ticks: runs of messages in, records and changed state out. It talks to no broker.

PROGRESS_KEY = b"progress"

_DORMANT_AFTER_US = WEEK_US
_RECOUNT_US = HOUR_US
_MOST_SLOW_TICKS = 50_000  # a run of junk could hold millions, and each is a reject in memory


class Partition:
    def __init__(self, job: PartitionConfig, number: int, store: StateStore, first_offset: int = 0) -> None:
        """`first_offset` is where to start if the store is empty."""
        self.job = job
        self.number = number
        self.store = store
        saved = store.get(PROGRESS_KEY)
        self.progress = (
            PartitionProgress.model_validate_json(saved) if saved else PartitionProgress(offset=first_offset)
        )
        self.group_offset = self.progress.offset
        """What the group has on record. It differs from the state's if Kafka has let it expire."""
        self.progress.version = STATE_VERSION
        self._decoder = TickDecoder(job.layout)
        self._engine = Engine(job.layout, job.lateness_us, job.app, job.max_ahead_us)
        if self.progress.layout:
            self._engine.rebuild_windows(self.progress.layout, Bars.none(len(job.layout.channels)))
        self.roster = SeriesCache(self._engine, store, self.progress.holes)
        self._rejected_key = REJECTED_PREFIX + b"%d" % number
        self.rejected = RejectedSeries(store.get(self._rejected_key), job.layout.layers.step.us)
        self.outbox = Outbox(job.app, number)
        self._is_rebuilt = False
        self._counted_us = 0

    @property
    def has_changed(self) -> bool:
        return self.progress.offset != self.group_offset or bool(self.outbox.records) or self._is_rebuilt

    @property
    def layout(self) -> Layout:
        """Of the windows. The bars keep the job's."""
        return self._engine.layout

    @cached_property
    def no_library(self) -> LibraryRouter:
        return LibraryRouter(TaskSet.of(self.layout))

    def take(self, run: FetchResult, panel: LibraryRouter, now_us: int) -> Steps:
        """Ignores a run that does not start at this partition's offset. What it leaves, the next fetch brings.

        There must be no checkpoint before the steps have ended.
        """
        if run.start != self.progress.offset:
            return
        job = self.job
        roster = self.roster
        messages = run.messages
        end = run.end
        if messages.oversized:
            detail = f"a batch of {messages.oversized:,} messages inflates to more than {MAX_BATCH_BYTES >> 20} MiB"
            offset = int(messages.spans[0, OFFSET])
            self.outbox.add_reject(b"", messages.data, offset, RejectReason.TOO_LARGE, detail, messages.oversized)
        elif len(messages.spans):
            read_at = time.monotonic()
            decoded = self._decoder.decode(messages, _MOST_SLOW_TICKS)
            row_for = partial(self._row_for, now_us=now_us)
            rows = route(decoded, self.number, job.partitions, row_for, roster.rows_of(decoded.names))
            state = self._engine, roster, self.outbox, self.rejected
            yield from Intake(job, self.number, *state, panel, messages, decoded, now_us, read_at).take(rows)
            end = decoded.stopped_at or end
        self.progress.offset = end

    def rebuild(self, layout: Layout, backfill: str, archive: BarArchive, now_us: int) -> None:
        """There must be nothing unsaved. Series that the archive lacks warm up again."""
        progress = self.progress
        keys = [name.encode() for name in archive.names]
        progress.layout, progress.backfill, progress.holes = layout, backfill, progress.holes + 1
        self.roster.restart_windows(progress.holes)
        rows = self.roster.rows_of(keys)
        for index, key in enumerate(keys):
            if rows[index] < 0 and home_partition(key, self.job.partitions) == self.number:
                rows[index] = -1 if (row := self._row_for(key, now_us)) is None else row
        bars = archive.bars()
        bars = replace(bars, series=rows[bars.series])[rows[bars.series] >= 0]
        last_ticks_us = {
            row: archive.last_ticks_us.get(name, NEVER) for row, name in zip(rows.tolist(), archive.names, strict=True)
        }
        self._engine.rebuild_windows(layout, bars, last_ticks_us)
        self.roster.note_ticks(bars.series)
        self.roster.note_bars(bars.series)
        for series, name, time_us in sorted(archive.events):
            if series == EVERY_SERIES or self.roster.rows_of([series.encode()])[0] >= 0:
                self._engine.state.events.add_within_limits(series, name, time_us)
        self._is_rebuilt = True

    def skip_to(self, offset: int) -> None:
        """The ticks before this offset are gone, so no window can be trusted to be whole."""
        self.outbox.counts[metrics.LOST] += offset - self.progress.offset
        self.progress.offset, self.progress.holes = offset, self.progress.holes + 1
        self.roster.restart_windows(self.progress.holes)

    def send_heartbeats(self, due_by_us: int) -> None:
        """They close bars only once they are read back, so reading the topic again gives the same records."""
        if overdue := self.roster.overdue(due_by_us):
            beats = [encode({"time": iso(time_us), "heartbeat": True}) for _, time_us in overdue]
            self.outbox.add_ticks(self.number, [key for key, _ in overdue], beats)
            self.outbox.counts[metrics.HEARTBEATS] += len(beats)

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        yield from self.roster.changes()
        if self.rejected.has_changed:
            yield self._rejected_key, bytes(self.rejected)
        yield PROGRESS_KEY, self.progress.model_dump_json().encode()

    def note_committed(self, changelog_end: int) -> None:
        self.store.apply(self.changes(), changelog_end)
        self.roster.note_saved()
        self._is_rebuilt = self.rejected.has_changed = False
        self.outbox.publish_metrics()
        self.group_offset, self.outbox = self.progress.offset, Outbox(self.job.app, self.number)

    def _row_for(self, key: bytes, now_us: int) -> int | None:
        """For a series that is not in memory. None if it is new, and there is no room for it."""
        if (row := self.roster.load(key)) is not None:
            return row
        progress = self.progress
        if progress.series >= self.job.max_series and now_us - self._counted_us >= _RECOUNT_US:
            # A dormant series gives up its place but keeps its state, so it can always come back.
            progress.series = self.roster.count_awake(now_us - _DORMANT_AFTER_US)
            self._counted_us = now_us
        if progress.series >= self.job.max_series:
            return None
        progress.series += 1
        return self.roster.add(key)
