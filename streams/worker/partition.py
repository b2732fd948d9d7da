"""One partition of the ticks: runs of messages in, records and changed state out. It talks to no broker."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec.json import encode

from ...models.bars import DISPROVES_HELD, HELD, LATE, Bars, Ticks
from ...models.decisions import Judge, Panel
from ...models.engine import Engine
from ...models.events import EVERY_SERIES, MAX_NAMES
from ...schemas.rejects import MAX_REJECT_BYTES, RejectReason
from ...schemas.settings import Layout
from ...schemas.state import Progress
from ...schemas.times import iso
from ..archive import Archive
from ..decoding import Decoded, Decoder
from ..decoding.arrays import bundle
from ..feed import home_partition
from ..log import Run
from ..log.batches import END, KEY_END, KEY_START, OFFSET, START
from . import metrics
from .outbox import Outbox
from .roster import Roster
from .routing import ELSEWHERE, EVERYWHERE, route
from .store import Store

PROGRESS_KEY = b"progress"


@dataclass(frozen=True)
class Job:
    """What all partitions have in common."""

    app: str
    layout: Layout
    lateness_us: int
    partitions: int
    max_series: int
    abstentions: bool


class Partition:
    def __init__(self, job: Job, number: int, store: Store, first_offset: int = 0) -> None:
        """`first_offset` is where to start if the store is empty."""
        self.job, self.number, self.store = job, number, store
        saved = store.get(PROGRESS_KEY)
        self.progress = Progress.model_validate_json(saved) if saved else Progress(offset=first_offset)
        self.group_offset = self.progress.offset
        """What the group has on record. It differs from the state's if Kafka has let it expire."""
        self._decoder, self._engine = Decoder(job.layout), Engine(job.layout, job.lateness_us, job.app)
        if self.progress.layout:
            self._engine.rebuild_windows(self.progress.layout, Bars.none(len(job.layout.channels)))
        self.roster = Roster(self._engine, store, self.progress.holes)
        self.outbox, self._is_rebuilt = Outbox(job.app, number), False

    @property
    def has_changed(self) -> bool:
        return self.progress.offset != self.group_offset or bool(self.outbox.records) or self._is_rebuilt

    @property
    def layout(self) -> Layout:
        """Of the windows. The bars keep the job's."""
        return self._engine.layout

    @cached_property
    def no_library(self) -> Panel:
        return Panel(Judge(self.layout))

    def rebuild(self, layout: Layout, backfill: str, archive: Archive) -> None:
        """There must be nothing unsaved. Series that the archive lacks warm up again."""
        progress, keys = self.progress, [name.encode() for name in archive.names]
        progress.layout, progress.backfill, progress.holes = layout, backfill, progress.holes + 1
        self.roster.restart_windows(progress.holes)
        rows = self.roster.rows_of(keys)
        for index, key in enumerate(keys):
            if rows[index] < 0 and home_partition(key, self.job.partitions) == self.number:
                rows[index] = -1 if (row := self._row_for(key)) is None else row
        bars = archive.bars()
        bars = replace(bars, series=rows[bars.series])[rows[bars.series] >= 0]
        self._engine.rebuild_windows(layout, bars)
        self.roster.note_ticks(bars.series)
        self.roster.note_bars(bars.series)
        for series, name, time_us in sorted(archive.events):
            if series == EVERY_SERIES or self.roster.rows_of([series.encode()])[0] >= 0:
                self._engine.events.add_within_limits(series, name, time_us)
        self._is_rebuilt = True

    def take(self, run: Run, panel: Panel, now_us: int) -> None:
        """Ignores a run that does not start at this partition's offset: the next fetch will."""
        if run.start != self.progress.offset:
            return
        if len(run.messages.spans):
            read_at, decoded = time.monotonic(), self._decoder.decode(run.messages)
            rows = route(decoded, self.number, self.job.partitions, self._row_for, self.roster.rows_of(decoded.names))
            for index, (reason, detail) in sorted(decoded.refused.items()):
                self._reject(decoded, index, reason, detail)
            first = 0
            for index in [*sorted(decoded.events.keys() - decoded.refused.keys()), len(rows)]:
                self._forward(decoded, first + np.flatnonzero(rows[first:index] == ELSEWHERE))
                self._count(decoded, first + np.flatnonzero(rows[first:index] >= 0), rows, panel, now_us, read_at)
                if index < len(rows):
                    self._take_event(decoded, index, int(rows[index]))
                first = index + 1
        self.progress.offset = run.end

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
        yield PROGRESS_KEY, self.progress.model_dump_json().encode()

    def note_committed(self, changelog_end: int) -> None:
        self.store.apply(self.changes(), changelog_end)
        self.roster.note_saved()
        self._is_rebuilt = False
        self.outbox.publish_metrics()
        self.group_offset, self.outbox = self.progress.offset, Outbox(self.job.app, self.number)

    def _row_for(self, key: bytes) -> int | None:
        """For a series that is not in memory. None if it is new, and there is no room for it."""
        row = self.roster.load(key)
        if row is None and self.progress.series < self.job.max_series:
            self.progress.series += 1
            return self.roster.add(key)
        return row

    def _count(
        self, decoded: Decoded, picked: np.ndarray, rows: np.ndarray, panel: Panel, now_us: int, read_at: float
    ) -> None:
        if not len(picked):
            return
        ticks = Ticks(rows, decoded.time_us, decoded.values)
        ticks = ticks if len(picked) == len(ticks) else ticks[picked]
        heard = ticks.series[~np.isnan(ticks.values).all(axis=1)]
        self.roster.note_ticks(ticks.series)
        self.roster.note_heard(heard, now_us)
        self.outbox.counts[metrics.TICKS] += len(heard)
        bars, verdicts = self._engine.resample(ticks)
        for at in np.flatnonzero(verdicts).tolist():
            self._act_on_verdict(decoded, picked[at], int(ticks.series[at]), int(verdicts[at]))
        if len(bars):
            self.roster.note_bars(bars.series)
            self.outbox.add_bars(bars.without_marks(), self._engine.names, self.roster.keys, self.job.layout)
            for decided in self._engine.decide(bars, panel, self.job.abstentions):
                self.outbox.add_decisions(decided, read_at)

    def _act_on_verdict(self, decoded: Decoded, index: int, row: int, verdict: int) -> None:
        if verdict & DISPROVES_HELD:
            offset, tick = self.roster.held.pop(row)
            detail = "its time is far ahead of the next tick's"
            self.outbox.add_reject(self.roster.keys[row], tick, offset, RejectReason.FAR_AHEAD, detail)
        if verdict & HELD:
            span = decoded.pieces.spans[index]
            self.roster.held[row] = int(span[OFFSET]), decoded.pieces.data[span[START] : span[END]][:MAX_REJECT_BYTES]
        if verdict & LATE:
            self._reject(decoded, index, RejectReason.LATE, "its bar has closed")

    def _take_event(self, decoded: Decoded, index: int, row: int) -> None:
        if row == ELSEWHERE:
            self._forward(decoded, np.array([index]))
            return
        event, time_us, number = decoded.events[index], int(decoded.time_us[index]), decoded.series[index]
        series, is_home = decoded.names[number].decode(), decoded.hashes[number] % self.job.partitions == self.number
        is_new = not self._engine.events.has(series, event.name, time_us)
        if not self._engine.events.add_within_limits(series, event.name, time_us):
            self._reject(decoded, index, RejectReason.TOO_MANY_EVENTS, f"a series may have {MAX_NAMES} kinds of event")
            return
        if is_new and is_home:
            self.outbox.add_event(series, event.name, time_us)
        if row != EVERYWHERE:
            self.roster.note_ticks(np.array([row]))  # a series is found by the part that ticks change
        elif not event.copied:
            copy = encode({"time": iso(time_us), "event": event.name, "copied": True})
            for other in set(range(self.job.partitions)) - {self.number}:
                self.outbox.add_ticks(other, [EVERY_SERIES.encode()], [copy])

    def _forward(self, decoded: Decoded, picked: np.ndarray) -> None:
        """To the homes of their series, keyed by series."""
        homes = decoded.hashes[decoded.series[picked]] % self.job.partitions
        for home in np.flatnonzero(np.bincount(homes)).tolist():
            theirs = picked[homes == home]
            bundles = bundle(decoded.pieces.array, decoded.pieces.spans[theirs], decoded.series[theirs])
            self.outbox.add_ticks(home, [decoded.names[name] for name, _ in bundles], [text for _, text in bundles])
        self.outbox.counts[metrics.FORWARDED] += len(picked)

    def _reject(self, decoded: Decoded, index: int, reason: RejectReason, detail: str) -> None:
        data, span = decoded.pieces.data, decoded.pieces.spans[index].tolist()
        key, tick = data[span[KEY_START] : span[KEY_END]], data[span[START] : span[END]]
        self.outbox.add_reject(key, tick, span[OFFSET], reason, detail)
