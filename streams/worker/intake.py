"""A tick's way from its decoded run to the outbox: as a reject, to another partition, or into bars and decisions."""

from dataclasses import dataclass

import numpy as np
from msgspec.json import encode

from ...models.bars import DISPROVES_HELD, HELD, LATE, Ticks
from ...models.decisions import Panel
from ...models.engine import Engine
from ...models.events import EVERY_SERIES, MAX_NAMES
from ...schemas.rejects import MAX_REJECT_BYTES, RejectReason
from ...schemas.times import iso
from ..decoding import Decoded
from ..decoding.arrays import bundle
from ..log.batches import END, KEY_END, KEY_START, OFFSET, START
from . import metrics
from .job import Job
from .outbox import Outbox
from .roster import Roster
from .routing import ELSEWHERE, EVERYWHERE


@dataclass
class Intake:
    """Of one run of one partition."""

    job: Job
    number: int
    engine: Engine
    roster: Roster
    outbox: Outbox
    panel: Panel
    decoded: Decoded
    now_us: int
    read_at: float
    """On the monotonic clock."""

    def take(self, rows: np.ndarray) -> None:
        """`rows` is as `route` gives it. Events cut the run, since a decision may see only those that came before."""
        for index, (reason, detail) in sorted(self.decoded.refused.items()):
            self._reject(index, reason, detail)
        first = 0
        for index in [*sorted(self.decoded.events.keys() - self.decoded.refused.keys()), len(rows)]:
            self._forward(first + np.flatnonzero(rows[first:index] == ELSEWHERE))
            self._count(first + np.flatnonzero(rows[first:index] >= 0), rows)
            if index < len(rows):
                self._take_event(index, int(rows[index]))
            first = index + 1

    def _count(self, picked: np.ndarray, rows: np.ndarray) -> None:
        if not len(picked):
            return
        engine, roster, outbox = self.engine, self.roster, self.outbox
        ticks = Ticks(rows, self.decoded.time_us, self.decoded.values)
        ticks = ticks if len(picked) == len(ticks) else ticks[picked]
        heard = ticks.series[~np.isnan(ticks.values).all(axis=1)]  # all but the heartbeats
        roster.note_ticks(ticks.series)
        roster.note_heard(heard, self.now_us)
        outbox.counts[metrics.TICKS] += len(heard)
        # 1. Ticks to C bars.
        bars, verdicts = engine.resample(ticks)
        for at in np.flatnonzero(verdicts).tolist():
            self._act_on_verdict(picked[at], int(ticks.series[at]), int(verdicts[at]))
        if not len(bars):
            return
        roster.note_bars(bars.series)
        outbox.add_bars(bars.without_marks(), engine.names, roster.keys, self.job.layout)
        # 2. C bars to windows, and each B close to its records.
        for decided in engine.decide(bars, self.panel, self.job.abstentions):
            outbox.add_decisions(decided, self.read_at)

    def _act_on_verdict(self, index: int, row: int, verdict: int) -> None:
        if verdict & DISPROVES_HELD:
            offset, tick = self.roster.held.pop(row)
            detail = "its time is far ahead of the next tick's"
            self.outbox.add_reject(self.roster.keys[row], tick, offset, RejectReason.FAR_AHEAD, detail)
        if verdict & HELD:
            _, tick, offset = self._original(index)
            self.roster.held[row] = offset, tick[:MAX_REJECT_BYTES]
        if verdict & LATE:
            self._reject(index, RejectReason.LATE, "its bar has closed")

    def _take_event(self, index: int, row: int) -> None:
        if row == ELSEWHERE:
            self._forward(np.array([index]))
            return
        decoded, events = self.decoded, self.engine.events
        event, time_us, name = decoded.events[index], int(decoded.time_us[index]), decoded.series[index]
        series, is_home = decoded.names[name].decode(), decoded.hashes[name] % self.job.partitions == self.number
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
            bundles = bundle(decoded.pieces.array, decoded.pieces.spans[theirs], decoded.series[theirs])
            self.outbox.add_ticks(home, [decoded.names[name] for name, _ in bundles], [text for _, text in bundles])
        self.outbox.counts[metrics.FORWARDED] += len(picked)

    def _reject(self, index: int, reason: RejectReason, detail: str) -> None:
        self.outbox.add_reject(*self._original(index), reason, detail)

    def _original(self, index: int) -> tuple[bytes, bytes, int]:
        """A tick's key, bytes and offset."""
        data, span = self.decoded.pieces.data, self.decoded.pieces.spans[index].tolist()
        return data[span[KEY_START] : span[KEY_END]], data[span[START] : span[END]], span[OFFSET]
