"""One partition of the ticks: fetched messages in, records and changed state out."""

import time
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from ...models.bars import Bars, Ticks
from ...models.bars.admission import COUNTED, DEFERRED, DISPROVED, FUTURE, HELD, LATE, MARKET_CLOSED, STRAY
from ...models.bars.open_bars import FINAL, STORE
from ...models.bars.resample import RewindRequest
from ...models.bars.tables import COUNT
from ...models.engine import Engine, split_after
from ...models.events import EVERY_SERIES, MAX_NAMES
from ...models.standalone import StandaloneTask
from ...models.task_set import LibraryRouter, TaskSet
from ...schemas.control import SeriesChange, series_hash
from ...schemas.settings import Layout
from ...schemas.ticks import DEFAULT_SERIES, MAX_REJECT_BYTES, RejectReason
from ...schemas.time import HOUR_US
from ..bars_index import BarsWanted
from ..bars_topic import BarArchive, bars_to_fill, encode_bars
from ..decode import DecodedTicks, TickDecoder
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
from .rebuild import StoredInputs, WindowRebuilder
from .series_cache import DORMANT_AFTER_US, NOT_CACHED, SeriesCache
from .series_changes import deletion_records, reset_records, series_named_by
from .state_format import (
    PROGRESS_KEY,
    HeldTick,
    PartitionProgress,
    RejectedSeries,
    StateRecord,
    change_key,
    rejected_key,
)
from .store import StateStore

Steps = Generator[dict[bytes, BarsWanted], BarArchive, None]
"""Work that may pause to ask for stored bars: it yields what it wants of some series, and is sent those committed."""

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
        self._began_at = 0 if saved else first_offset
        self._decoder = TickDecoder(config.layout)
        self._engine = Engine(config.layout, config.lateness_us, config.app, config.max_ahead_us)
        if self.progress.layout:
            self._engine.set_layout(self.progress.layout)
        self.cache = SeriesCache(self._engine, store, self.progress)
        self._known_inputs = KnownInputs(self._engine, self.progress)
        self._rebuilder = WindowRebuilder(self._engine, self.cache, self._known_inputs, self.progress, self._admit_own)
        self.rejected = RejectedSeries(store.get(rejected_key(number)), config.layout.layers.step.us)
        self.alarms = OpenAlarms(store)
        self.outbox = Outbox(config.app, number)
        self.bars_written = 0
        """How many records it has committed to the bars topic since it was restored."""
        self.new_bars: dict[bytes, list[bytes]] = {}
        """Each of those that has one of these keys is added here, for a rebuild that is under way."""
        self._written: dict[bytes, bytes] = {}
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

    @property
    def _bars_to_fill(self) -> int:
        return bars_to_fill(self.layout, self.config.layout)

    def is_own(self, key: bytes) -> bool:
        """Whether a key of the bars topic is that of one of this partition's series, or `*`."""
        return key == EVERY_SERIES.encode() or (
            bool(key) and home_partition(key, self.config.partitions) == self.number
        )

    def process(
        self, fetched: FetchResult, router: LibraryRouter, now_us: int, standalone: Mapping[str, StandaloneTask] = {}
    ) -> Steps:
        """Processes a fetch as it is iterated. There must be no checkpoint before it has ended.

        A fetch that does not start at this partition's offset is ignored. One that is full of junk or of series that
        are not in memory is processed only in part, and the next fetch brings the rest.
        """
        if fetched.start != self.progress.offset:
            return
        is_repeat = fetched.start < self.progress.published
        if is_repeat:
            fetched = fetched.until(self.progress.published)
        messages = fetched.messages
        next_offset = fetched.end
        if messages.oversized:
            self._reject_oversized(messages)
        elif len(messages.spans):
            read_at = time.monotonic()
            decoded = self._decoder.decode(messages, _MAX_SLOW_TICKS)
            if next_offset := self._offset_with_too_many_series(decoded):
                messages = fetched.until(next_offset).messages
                decoded = self._decoder.decode(messages, _MAX_SLOW_TICKS)
            yield from self._process_decoded(Intake(messages, decoded, router, now_us, read_at, standalone))
            next_offset = decoded.stopped_at or next_offset or fetched.end
        self.progress.offset = next_offset
        if is_repeat:
            self.outbox.discard(keep_bars=self.progress.lost_bars)

    def send_heartbeats(self, cutoff_us: int) -> None:
        """Queues a heartbeat to the ticks topic for each silent series whose bar fell due by the cutoff.

        They close bars only once they are read back, so reading the topic again gives the same records.
        """
        if due := self.cache.due_heartbeats(cutoff_us):
            self.outbox.add_heartbeats(due)

    def changes(self) -> Iterator[StateRecord]:
        """Yields the state that has changed since the last checkpoint, ending with the progress record."""
        yield from self._written.items()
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
        self._written = {}
        self.bars_written += len(self.outbox.bars)
        for key, value, _ in self.outbox.bars if self.new_bars else ():
            if key in self.new_bars and value:
                self.new_bars[key].append(value)
        self.group_offset = self.progress.offset
        self.outbox.publish_metrics()
        self.outbox = Outbox(self.config.app, self.number)

    def skip_to(self, offset: int) -> None:
        """Moves past ticks that were deleted unread. All windows start afresh, as any of them may lack ticks."""
        self.outbox.counts[metrics.LOST] += offset - self.progress.offset
        self.progress.offset = offset
        self.progress.holes += 1
        self.progress.rebuilds_on_load = False
        self.cache.reset_windows()

    # Upkeep

    def write(self, records: Mapping[bytes, bytes]) -> None:
        """Has the next checkpoint write these records of the state, whatever else it has."""
        self._written |= records
        self._was_rebuilt = True

    def discard_windows(self, layout: Layout) -> None:
        """See `WindowRebuilder.discard_windows`. There must be nothing unsaved."""
        self._rebuilder.discard_windows(layout)
        vars(self).pop("empty_router", None)
        self._was_rebuilt = True

    def rebuild(
        self,
        keys: list[bytes],
        archive: BarArchive,
        now_us: int,
        standalone: Mapping[str, StandaloneTask] = {},
        corrected: Collection[bytes] = (),
    ) -> None:
        """Builds these series' windows from the archive, and from the bars that they have closed since it was read."""
        own = archive.of_series(key.decode() for key in keys)
        own.add(chain.from_iterable(self.new_bars.get(key, ()) for key in keys))
        own.add(chain.from_iterable(self.outbox.unsent_bars(keys).values()))
        self._rebuilder.rebuild(keys, own, now_us, standalone, corrected)
        self._was_rebuilt = True

    def add_inputs(self, inputs: StoredInputs, now_us: int) -> None:
        """Adds a backfill's events and known values."""
        self._rebuilder.add_inputs(inputs, now_us)
        self._was_rebuilt = True

    def apply_change(self, change: SeriesChange, bars_end: int = 0) -> int:
        """Deletes or resets series, and returns how many. `bars_end` is where the bars topic ends.

        There must be nothing unsaved, the index must be up to date, and a checkpoint must come before the next tick.
        """
        is_older_than_state = change.offsets[self.number] < self._began_at
        keys = [] if is_older_than_state else series_named_by(change, self.store)
        self.cache.drop(keys)
        self.alarms.forget(key.decode() for key in keys)
        hashes = set(change.series)
        self.rejected.forget(lambda key: series_hash(key) in hashes)
        if change.action == "delete":
            self.write(dict(chain.from_iterable(deletion_records(self.store, key) for key in keys)))
            if not self.progress.is_behind_its_bars:
                self.outbox.add_tombstones(keys)
            self.progress.series = max(0, self.progress.series - len(keys))
        else:
            self.write(dict(reset_records(self.store, keys, self.config.layout, bars_end)))
        self.write({change_key(change.id): b"%d" % len(keys)})
        return len(keys)

    # The path of a tick

    def _offset_with_too_many_series(self, decoded: DecodedTicks) -> int:
        """Returns where to stop, so that a flood of names is never in memory all at once. 0 if there is no need."""
        limit = self.cache.max_young
        if len(decoded.names) <= limit:
            return 0
        is_own = decoded.hashes % self.config.partitions == self.number
        is_uncached = is_own & (self.cache.rows_of(decoded.names) == NOT_CACHED)
        if np.count_nonzero(is_uncached) <= limit:
            return 0
        numbers, firsts = np.unique(decoded.series, return_index=True)
        firsts = np.sort(firsts[is_uncached[numbers]])
        offsets = decoded.raw.spans[:, OFFSET]
        return int(max(offsets[firsts[limit]], offsets[0] + 1)) if len(firsts) > limit else 0

    def _process_decoded(self, intake: Intake) -> Steps:
        """Routes each tick of a fetch, and then rejects, forwards or processes it."""
        decoded = intake.decoded
        admit = partial(self._admit, now_us=intake.now_us)
        rows = self.cache.rows_of(decoded.names)
        destinations = route(decoded, self.number, self.config.partitions, admit, rows)
        if stale := self.cache.stale_keys(rows[rows >= 0]):
            self.rebuild(stale, (yield dict.fromkeys(stale, BarsWanted(self._bars_to_fill))), intake.now_us)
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
        wanted = {}
        for row, request in rewinds.items():
            key = self.cache.keys[row]
            from_us = min(request.resume_us, request.retract_from_us or request.resume_us)
            if not intake.has_bars_of(key, from_us):
                wanted[key] = BarsWanted(self._bars_to_fill, from_us)
        if wanted:
            archive = yield wanted
            intake.stored_bars |= {key: (each.from_us, archive) for key, each in wanted.items()}
        keys = [self.cache.keys[row] for row in rewinds]
        unsent = self.outbox.unsent_bars(keys)
        for (row, request), key, offset in zip(rewinds.items(), keys, offsets, strict=True):
            own = intake.stored_bars[key][1].of_series([key.decode()])
            own.add(unsent[key])
            stored = own.bars()
            stored = replace(stored, series=np.full(len(stored), row))
            retracted = self._engine.rewind(row, request, stored, intake.now_us)
            if retracted is not None:
                self.cache.mark_rebuilt(np.array([row]))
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

    def _admit(self, key: bytes, may_be_new: bool, now_us: int) -> int | None:
        """Returns a row for a series that is not in memory, or None if it is new and may not be, or has no room."""
        if (row := self.cache.load(key)) is not None or not may_be_new:
            return row
        progress = self.progress
        if progress.series >= self.config.max_series and now_us - self._last_recount_us >= _RECOUNT_INTERVAL_US:
            # A dormant series gives up its place but keeps its state, so it can always come back.
            progress.series = self.cache.count_active(since_us=now_us - DORMANT_AFTER_US)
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
                row = self._admit(key, True, now_us)
                rows[index] = NOT_CACHED if row is None else row
        return rows
