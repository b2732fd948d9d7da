"""One partition of the ticks: fetched messages in, records and changed state out."""

import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from ...models.bars import NEVER, Bars, Ticks
from ...models.bars.admission import COUNTED, DEFERRED, DISPROVED, FUTURE, HELD, LATE, MARKET_CLOSED, STRAY
from ...models.bars.open_bars import FINAL, STORE
from ...models.bars.resample import RewindRequest
from ...models.bars.tables import COUNT
from ...models.engine import Engine, split_after
from ...models.events import EVERY_SERIES, MAX_NAMES
from ...models.known.log import KnownLog
from ...models.standalone import BarInput, StandaloneTask
from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.settings import Layout
from ...schemas.ticks import DEFAULT_SERIES, MAX_REJECT_BYTES, RejectReason
from ...schemas.time import HOUR_US, WEEK_US
from ..bars_topic import BarArchive, encode_bars
from ..decode import TickDecoder
from ..decode.decoder import join_into_arrays
from ..kafka.batches import MAX_BATCH_BYTES, OFFSET, Messages
from ..kafka.fetch import FetchResult
from ..kafka.produce import home_partition
from ..known_messages import KnownMessage
from . import metrics
from .intake import ELSEWHERE, EVERYWHERE, Intake, PendingTicks, RawTick, route
from .known_inputs import NO_ROOM, KnownInputs
from .open_alarms import OpenAlarms
from .outbox import Outbox
from .series_cache import NOT_CACHED, SeriesCache
from .state_format import PROGRESS_KEY, HeldTick, PartitionProgress, RejectedSeries, StateRecord, rejected_key
from .store import StateStore

Steps = Generator[set[bytes], list[bytes], None]
"""Work that may pause to ask for stored bars: it yields series' keys, and is sent their records from the bars topic."""

_DORMANT_AFTER_US = WEEK_US
_RECOUNT_INTERVAL_US = HOUR_US
_MAX_SLOW_TICKS = 50_000  # a fetch of junk could hold millions, and each is a reject in memory

_REJECTS_BY_VERDICT = {
    LATE: (RejectReason.LATE, "its bar has closed"),
    FUTURE: (RejectReason.FAR_AHEAD, "its time is more than --max-ahead after the time at which it was written"),
    DISPROVED: (RejectReason.FAR_AHEAD, "its time is far ahead of the next tick's"),
    STRAY: (RejectReason.BAD_TIME, "it was the series' first, and a year or more before the next"),
    MARKET_CLOSED: (RejectReason.MARKET_CLOSED, "its time is outside the trading hours of the app's market"),
}
_RETRACTED = "the ticks of this bar had a wrong time, and the series has gone back to the right one"
_REASONS_WITH_A_NAME = (
    RejectReason.UNKEYED,
    RejectReason.TOO_MANY_SERIES,
    RejectReason.TOO_MANY_EVENTS,
    RejectReason.TOO_MANY_KNOWN,
)


@dataclass(frozen=True)
class PartitionConfig:
    """The settings that all of a worker's partitions share."""

    app: str
    layout: Layout
    """The layout of the bars. The windows follow the library."""
    lateness_us: int
    partitions: int
    max_series: int
    abstentions: bool
    """Whether a B close with no call gets a record."""
    max_ahead_us: int | None = None
    """None for the default."""


class Partition:
    """Turns one partition's ticks into bars, records and rejects. It talks to no broker.

    All that it produces stays in memory until a checkpoint, which sends `outbox.records` and `changes()` to Kafka and
    then calls `mark_committed`.

    >>> from tempfile import TemporaryDirectory
    >>> from rocksdict import Options, Rdict
    >>> layout = Layout(layers="4m,2m,1m")
    >>> config = PartitionConfig("app", layout, lateness_us=0, partitions=1, max_series=10, abstentions=False)
    >>> data = b'a[{"time": 0, "value": 1}, {"time": 60, "value": 2}]'
    >>> messages = Messages(data, spans=np.array([(0, 0, 1, 1, len(data))]))  # offset 0, with the key "a"
    >>> with TemporaryDirectory() as folder, Rdict(folder, Options(raw_mode=True)) as database:
    ...     partition = Partition(config, 0, StateStore(database))
    ...     _ = list(partition.process(FetchResult(0, 1, messages, 1), partition.empty_router, now_us=10**9))
    >>> list(partition.outbox.records), [key for key, _ in partition.changes()]
    ([('app.bars', 0)], [b'open/a', b'recent/a', b'older/a', b'progress'])
    """

    def __init__(self, config: PartitionConfig, number: int, store: StateStore, first_offset: int = 0) -> None:
        """Resumes from the state in the store or, if there is none, starts at `first_offset`."""
        self.config = config
        self.number = number
        self.store = store
        saved = store.get(PROGRESS_KEY)
        self.progress = PartitionProgress.read(saved) if saved else PartitionProgress(offset=first_offset)
        self.group_offset = self.progress.offset
        """The group's committed offset. At the start it is behind the state's if Kafka has let it expire."""
        self._decoder = TickDecoder(config.layout)
        self._engine = Engine(config.layout, config.lateness_us, config.app, config.max_ahead_us)
        if self.progress.layout:
            self._engine.rebuild_windows(self.progress.layout, Bars.none(len(config.layout.channels)))
        self.cache = SeriesCache(self._engine, store, self.progress.holes)
        self._known_inputs = KnownInputs(self._engine, self.progress)
        self.rejected = RejectedSeries(store.get(rejected_key(number)), config.layout.layers.step.us)
        self.alarms = OpenAlarms(store)
        self.outbox = Outbox(config.app, number)
        self._was_rebuilt = False
        self._last_recount_us = 0

    @property
    def has_changed(self) -> bool:
        """Whether there is anything for a checkpoint to commit."""
        return self.progress.offset != self.group_offset or bool(self.outbox.records) or self._was_rebuilt

    @property
    def layout(self) -> Layout:
        """The layout of the windows. The bars keep that of `config`."""
        return self._engine.layout

    @cached_property
    def empty_router(self) -> LibraryRouter:
        """A router with no library, to process with until one is published."""
        return LibraryRouter(TaskSet.of(self.layout))

    def process(
        self, fetched: FetchResult, router: LibraryRouter, now_us: int, standalone: Mapping[str, StandaloneTask] = {}
    ) -> Steps:
        """Processes a fetch as it is iterated. There must be no checkpoint before it has ended.

        A fetch that does not start at this partition's offset is ignored. One that is full of junk is processed only
        in part, and the next fetch brings the rest.
        """
        if fetched.start != self.progress.offset:
            return
        messages = fetched.messages
        next_offset = fetched.end
        if messages.oversized:
            self._reject_oversized(messages)
        elif len(messages.spans):
            read_at = time.monotonic()
            decoded = self._decoder.decode(messages, _MAX_SLOW_TICKS)
            yield from self._process_decoded(Intake(messages, decoded, router, now_us, read_at, standalone))
            next_offset = decoded.stopped_at or next_offset
        self.progress.offset = next_offset

    def send_heartbeats(self, cutoff_us: int) -> None:
        """Queues a heartbeat to the ticks topic for each silent series whose bar fell due by the cutoff.

        They close bars only once they are read back, so reading the topic again gives the same records.
        """
        if due := self.cache.due_heartbeats(cutoff_us):
            self.outbox.add_heartbeats(due)

    def changes(self) -> Iterator[StateRecord]:
        """Yields the state that has changed since the last checkpoint, ending with the progress record."""
        yield from self.cache.changes()
        if self.rejected.has_changed:
            yield rejected_key(self.number), bytes(self.rejected)
        yield self.progress.to_record()

    def mark_committed(self, changelog_end: int) -> None:
        """Writes the committed changes to the store, adds the outbox's counts to the metrics, and empties it."""
        self.store.apply(self.changes(), changelog_end)
        self.alarms.update(self._engine.state)
        self.cache.mark_saved()
        self.rejected.has_changed = False
        self._was_rebuilt = False
        self.group_offset = self.progress.offset
        self.outbox.publish_metrics()
        self.outbox = Outbox(self.config.app, self.number)

    def skip_to(self, offset: int) -> None:
        """Moves past ticks that were deleted unread. All windows start afresh, as any of them may lack ticks."""
        self.outbox.counts[metrics.LOST] += offset - self.progress.offset
        self.progress.offset = offset
        self._reset_windows()

    def rebuild_windows(self, layout: Layout, backfill_token: str, archive: BarArchive, now_us: int) -> Bars:
        """Replaces all windows with ones of this layout, filled from the archive. Series that it lacks warm up again.

        There must be nothing unsaved. Returns the archive's final bars, for `catch_up`.
        """
        self.progress.layout = layout
        self.progress.backfill = backfill_token
        self._reset_windows()
        rows = self._admit_own([name.encode() for name in archive.names], now_us)
        bars = archive.bars()
        bars = replace(bars, series=rows[bars.series])
        bars = bars[bars.series != NOT_CACHED]
        last_ticks_us = {
            row: archive.last_ticks_us.get(name, NEVER) for row, name in zip(rows.tolist(), archive.names, strict=True)
        }
        final = self._engine.rebuild_windows(layout, bars, last_ticks_us)
        self.cache.mark_ticked(bars.series)
        self.cache.mark_bar_closed(bars.series)
        for series, name, time_us in sorted(archive.events):
            if series == EVERY_SERIES or series.encode() in self.cache:
                self._engine.state.events.add_within_limits(series, name, time_us)
        self._known_inputs.advance_clock(bars)
        self._add_stored_known(archive.known.log(), now_us)
        self._was_rebuilt = True
        return final

    def catch_up(self, standalone: Mapping[str, StandaloneTask], stored: Bars) -> Iterator[None]:
        """Shows stored bars to the standalone tasks. It yields after each series, as all of them may take minutes."""
        engine = self._engine
        for _, bars in BarInput(stored, engine.names).by_series() if standalone else ():
            for name, task in standalone.items():
                task.catch_up(BarInput(bars, engine.names, engine.app), engine.state.by_task[name])
            yield

    def _add_stored_known(self, stored: KnownLog, now_us: int) -> None:
        owners = sorted({series for series, _, _ in stored} - {EVERY_SERIES})
        rows = self._admit_own([series.encode() for series in owners], now_us)
        self.cache.mark_ticked(rows[rows != NOT_CACHED])
        own_rows = {series: row for series, row in zip(owners, rows.tolist(), strict=True) if row != NOT_CACHED}
        self._known_inputs.add_stored(stored, own_rows, now_us)

    # The path of a tick

    def _process_decoded(self, intake: Intake) -> Steps:
        """Routes each tick of a fetch, and then rejects, forwards or processes it."""
        decoded = intake.decoded
        admit = partial(self._admit, now_us=intake.now_us)
        destinations = route(decoded, self.number, self.config.partitions, admit, self.cache.rows_of(decoded.names))
        for index, (reason, detail) in sorted(decoded.rejected.items()):
            self._reject_unusable(intake, index, reason, detail)
        # Events split the fetch, since a decision may see only what came before it. So do the known values of `*`.
        shared = [index for index in decoded.known if destinations[index] == EVERYWHERE]
        start = 0
        for end in [*sorted({*decoded.events, *shared} - decoded.rejected.keys()), len(destinations)]:
            if end > start:
                self._forward(intake, start + np.flatnonzero(destinations[start:end] == ELSEWHERE))
                yield from self._process_own(intake, start + np.flatnonzero(destinations[start:end] >= 0), destinations)
            if end in decoded.known:
                self._process_known(intake, end, EVERYWHERE)
            elif end < len(destinations):
                self._process_event(intake, end, int(destinations[end]))
            start = end + 1
        self.rejected.end_streaks(self.cache.last_arrival_us)

    def _process_own(self, intake: Intake, indices: np.ndarray, destinations: np.ndarray) -> Steps:
        """Processes this partition's ticks and known values in rounds, which keep the order within each series."""
        if not (intake.decoded.known and len(indices)):
            yield from self._process_ticks(intake, indices, destinations)
            return
        is_known = intake.is_known[indices]
        for rows in split_after(destinations[indices], is_known):
            yield from self._process_ticks(intake, indices[rows[~is_known[rows]]], destinations)
            for index in indices[rows[is_known[rows]]].tolist():
                self._process_known(intake, index, int(destinations[index]))

    def _process_ticks(self, intake: Intake, indices: np.ndarray, destinations: np.ndarray) -> Steps:
        """Runs the ticks at these indices of the fetch through the engine."""
        if not len(indices):
            return
        chosen = slice(None) if len(indices) == len(destinations) else indices  # the slice copies nothing
        pending = PendingTicks(
            series=destinations[chosen],
            time_us=intake.decoded.time_us[chosen],
            values=intake.decoded.values[chosen],
            written_us=intake.written_us[chosen],
            source=indices,
        )
        self.cache.mark_ticked(pending.series)
        pending, held = self._prepend_held(pending)
        resampler = self._engine.resampler
        while True:
            # 1. Ticks to C bars. Each tick gets a verdict, such as counted, held or late.
            ticks = Ticks(pending.series, pending.time_us, pending.values)
            bars, uses, verdicts, rewinds = resampler.resample_live(ticks, pending.written_us, intake.now_us)
            self._apply_verdicts(intake, pending, verdicts, held)
            # 2. C bars to windows, and each B close to its records.
            if len(bars):
                self._process_bars(intake, bars, uses)
            if not rewinds:
                return
            # 3. Series that are coming back from a wrong time are rewound, and their deferred ticks go round again.
            pending = pending[verdicts == DEFERRED]
            rows, firsts = np.unique(pending.series, return_index=True)
            first_ticks = zip(rows.tolist(), pending.source[firsts].tolist(), strict=True)
            offsets = [self._raw(intake, held, row, source).offset for row, source in first_ticks]
            yield from self._rewind(intake, rewinds, offsets)

    def _process_bars(self, intake: Intake, bars: Bars, uses: np.ndarray) -> None:
        """Queues closed bars for the bars topic, and runs the tasks on them. `uses` has the resampler's flags."""
        is_final = uses & FINAL > 0
        is_stored = uses & STORE > 0
        self.cache.mark_bar_closed(bars.series[is_final])
        self._known_inputs.advance_clock(bars)
        by_heartbeat = ~is_final[is_stored]
        self.outbox.add_bars(bars[is_stored], by_heartbeat, self._engine.names, self.cache.keys, self.config.layout)
        for outputs in self._engine.run_live(bars, uses, intake.router, self.config.abstentions, intake.standalone):
            self.outbox.add_outputs(outputs, intake.read_at)

    def _process_event(self, intake: Intake, index: int, destination: int) -> None:
        """Adds an event to the engine's log and, if it is new, to the bars topic."""
        if destination == ELSEWHERE:
            self._forward(intake, np.array([index]))
            return
        decoded = intake.decoded
        event = decoded.events[index]
        time_us = int(decoded.time_us[index])
        series = decoded.names[decoded.series[index]].decode()
        is_home = decoded.hashes[decoded.series[index]] % self.config.partitions == self.number
        event_log = self._engine.state.events
        is_new = not event_log.has(series, event.name, time_us)
        if not event_log.add_within_limits(series, event.name, time_us):
            detail = f"a series may have {MAX_NAMES} kinds of event"
            self._reject_unusable(intake, index, RejectReason.TOO_MANY_EVENTS, detail)
            return
        if is_new and is_home:
            self.outbox.add_event(series, event.name, time_us)
        if destination != EVERYWHERE:
            self.cache.mark_ticked(np.array([destination]))  # a series with no `open` record is never loaded
        elif not event.copied:
            self.outbox.add_event_copies(event.name, time_us, self.config.partitions)

    def _process_known(self, intake: Intake, index: int, destination: int) -> None:
        """Adds known values to the engine's log and, if they are new, to the bars topic."""
        decoded = intake.decoded
        known = decoded.known[index]
        series = decoded.names[decoded.series[index]].decode()
        message = KnownMessage(series, int(decoded.time_us[index]), known.values, known.issued_us)
        records = self._known_inputs.add(message, destination, int(intake.written_us[index]))
        if records is None:
            self._reject_unusable(intake, index, RejectReason.TOO_MANY_KNOWN, NO_ROOM)
            return
        self.outbox.add_known(series, records)
        if destination != EVERYWHERE:
            self.cache.mark_ticked(np.array([destination]))
        elif not known.copied:
            self.outbox.add_copies(message.for_ticks(copied=True), self.config.partitions)

    def _forward(self, intake: Intake, indices: np.ndarray) -> None:
        """Queues ticks for their series' own partitions, keyed by series."""
        decoded = intake.decoded
        homes = decoded.hashes[decoded.series[indices]] % self.config.partitions
        for home in np.flatnonzero(np.bincount(homes)).tolist():
            theirs = indices[homes == home]
            arrays = join_into_arrays(decoded.raw.array, decoded.raw.spans[theirs], decoded.series[theirs])
            self.outbox.add_ticks(home, [decoded.names[name] for name, _ in arrays], [text for _, text in arrays])
        self.outbox.counts[metrics.FORWARDED] += len(indices)

    # Wrong clocks

    def _prepend_held(self, pending: PendingTicks) -> tuple[PendingTicks, list[HeldTick]]:
        """Takes these series' held ticks out of the cache. Returns all the ticks, held ones first, and those held."""
        if not self.cache.held:
            return pending, []
        rows = np.unique(pending.series[self._engine.resampler.has_held_ticks(pending.series)]).tolist()
        held_by_row = [self.cache.held.pop(row) for row in rows]
        held = list(chain.from_iterable(held_by_row))
        if not held:
            return pending, []
        earlier = PendingTicks(
            series=np.repeat(rows, list(map(len, held_by_row))),
            time_us=np.array([tick.time_us for tick in held]),
            values=np.array([tick.values for tick in held]),
            written_us=np.array([tick.written_us for tick in held]),
            source=~np.arange(len(held)),
        )
        return PendingTicks.join([earlier, pending]), held

    def _apply_verdicts(
        self, intake: Intake, pending: PendingTicks, verdicts: np.ndarray, held: list[HeldTick]
    ) -> None:
        """Counts the new ticks, and holds or rejects those that the resampler did not accept."""
        is_new_tick = (pending.source >= 0) & (verdicts != DEFERRED) & ~np.isnan(pending.values).all(axis=1)
        self.outbox.counts[metrics.TICKS] += np.count_nonzero(is_new_tick)
        is_accepted = is_new_tick & ((verdicts == COUNTED) | (verdicts == HELD))
        self.cache.record_arrivals(pending.series[is_accepted], intake.now_us)

        uncounted = np.flatnonzero(verdicts != COUNTED)
        uncounted = uncounted[verdicts[uncounted] != DEFERRED]
        ticks = zip(verdicts[uncounted].tolist(), pending[uncounted].tuples(), strict=True)
        for verdict, (row, time_us, values, written_us, source) in ticks:
            raw = self._raw(intake, held, row, source)
            if verdict == HELD:
                tick = HeldTick(time_us, values, written_us, (raw.text[:MAX_REJECT_BYTES], raw.offset))
                self.cache.held.setdefault(row, []).append(tick)
            else:
                self._reject(intake, self.cache.keys[row], raw, *_REJECTS_BY_VERDICT[verdict])

    def _raw(self, intake: Intake, held: list[HeldTick], row: int, source: int) -> RawTick:
        """Returns a pending tick as it was in the ticks topic."""
        return intake.raw(source) if source >= 0 else RawTick(self.cache.keys[row], *held[~source].original)

    def _rewind(self, intake: Intake, rewinds: dict[int, RewindRequest], offsets: list[int]) -> Steps:
        """Retracts the bars that wrong clocks made. Their rejects cite `offsets`: each series' first right tick."""
        keys = {self.cache.keys[row] for row in rewinds}
        if intake.stored_bars is None:
            intake.stored_bars = BarArchive(self.config.layout)
        if unread := keys - intake.keys_read:
            intake.stored_bars.add((yield unread))
            intake.keys_read |= unread
        intake.stored_bars.add(self.outbox.unsent_bars(keys))
        by_series = intake.stored_bars.bars_by_series()
        for (row, request), offset in zip(rewinds.items(), offsets, strict=True):
            stored = by_series.get(self._engine.names[row], Bars.none(len(self.config.layout.channels)))
            stored = replace(stored, series=np.full(len(stored), row))
            retracted = self._engine.rewind(row, request, stored, intake.now_us)
            if retracted is not None:
                self.cache.mark_rewound(row)
                self._retract(intake, self.cache.keys[row], retracted, stored, offset)

    def _retract(self, intake: Intake, key: bytes, retracted: Bars, stored: Bars, offset: int) -> None:
        """Makes a reject of each retracted bar, and replaces those that are in the bars topic with empty ones."""
        layout = self.config.layout
        self.outbox.add_retractions(retracted[np.isin(retracted.start_us, stored.start_us)], key, layout)
        tick_counts = np.maximum(retracted.values[:, COUNT], 1).astype(int).tolist()
        for text, ticks in zip(encode_bars(retracted, self._engine.names, layout), tick_counts, strict=True):
            self._reject(intake, key, RawTick(key, text, offset), RejectReason.FAR_AHEAD, _RETRACTED, ticks)

    # Rejects

    def _reject_oversized(self, messages: Messages) -> None:
        detail = f"a batch of {messages.oversized:,} messages inflates to more than {MAX_BATCH_BYTES >> 20} MiB"
        raw = RawTick(b"", messages.data, int(messages.spans[0, OFFSET]))
        self.outbox.add_reject(raw, RejectReason.TOO_LARGE, detail, messages.oversized)

    def _reject_unusable(self, intake: Intake, index: int, reason: RejectReason, detail: str) -> None:
        """Rejects a tick before it reaches the engine. One that could not be read counts against its key."""
        raw = intake.raw(index)
        if reason in _REASONS_WITH_A_NAME:
            name = intake.decoded.names[intake.decoded.series[index]]
        else:
            name = raw.key or DEFAULT_SERIES.encode()
        self._reject(intake, name, raw, reason, detail)

    def _reject(
        self, intake: Intake, name: bytes, raw: RawTick, reason: RejectReason, detail: str, ticks: int = 1
    ) -> None:
        """Queues a record for the rejects topic, and counts its ticks against the series of this name."""
        self.outbox.add_reject(raw, reason, detail, ticks)
        if reason != RejectReason.MARKET_CLOSED:  # trades after hours are no fault of their series
            self.rejected.add(name, reason, ticks, intake.now_us)

    # Series

    def _admit(self, key: bytes, now_us: int) -> int | None:
        """Returns a row for a series that is not in memory, or None if it is new and --max-series is reached."""
        if (row := self.cache.load(key)) is not None:
            return row
        progress = self.progress
        if progress.series >= self.config.max_series and now_us - self._last_recount_us >= _RECOUNT_INTERVAL_US:
            # A dormant series gives up its place but keeps its state, so it can always come back.
            progress.series = self.cache.count_active(since_us=now_us - _DORMANT_AFTER_US)
            self._last_recount_us = now_us
        if progress.series >= self.config.max_series:
            return None
        progress.series += 1
        return self.cache.add(key)

    def _admit_own(self, keys: list[bytes], now_us: int) -> np.ndarray:
        """Returns each series' row, or NOT_CACHED if it belongs to another partition or there is no room."""
        rows = self.cache.rows_of(keys)
        for index, key in enumerate(keys):
            if rows[index] == NOT_CACHED and home_partition(key, self.config.partitions) == self.number:
                row = self._admit(key, now_us)
                rows[index] = NOT_CACHED if row is None else row
        return rows

    def _reset_windows(self) -> None:
        self.progress.holes += 1
        self.cache.reset_windows(self.progress.holes)
