"""The engine's first stage: ticks to C bars, in event time, with a watermark for each series."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...schemas.settings.layout import AGGREGATES, Arrival, Layout
from ...schemas.time import MINUTE_US
from .admission import DEFERRED, FIRST, HELD, MOST_ROWS_A_TICK, RETRACT_FROM, RUN_FIELDS, AdmissionBatch, admit_ticks
from .clock import (
    B_END,
    CLOSED_UNTIL,
    DELAY,
    EARLY_B_END,
    END,
    FIRST_TIME,
    FOREVER,
    FRESH_CLOCK,
    FROM,
    HELD_TIME,
    LAST_STEP,
    LATEST_JUMP,
    LONGEST_JUMP,
    NEVER,
    PRIOR_STEP,
    START,
    STORED,
    TICKS,
    TO,
    UNKNOWN,
    WATERMARK,
    ClockRules,
)
from .grid import ends_after, grid_of
from .open_bars import (
    BY_ANGLE,
    BY_BACKFILL,
    BY_HEARTBEAT,
    BY_MEAN,
    NOT_STORED,
    SLOT_FIELDS,
    SUM,
    BarBuffer,
    close_bars,
    reopen_bar,
)
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, Bars, SeriesArrays, Ticks

_WAIT_SHARE = 20  # a heartbeat waits at least this part of a C bar for the bar's last ticks
_VERSION_1_COLUMNS = STORED


class RewindRequest(NamedTuple):
    """Where a series must go back to."""

    retract_from_us: int
    """FOREVER if the series' jumps are unknown: only bars in the future then go, and the rest show the jumps."""
    resume_us: int
    """The time of the first tick that is waiting."""


class Resampled(NamedTuple):
    """What came of a batch of ticks."""

    bars: Bars
    uses: np.ndarray
    """For each bar, the bits STORE, FINAL, EARLY, UNDECIDED and JUMP."""
    verdicts: np.ndarray
    """For each tick."""
    rewinds: dict[int, RewindRequest]
    """By row, the series that must be rewound."""


class RewindResult(NamedTuple):
    """One series' bars after a rewind, in order of time."""

    kept: Bars
    """The last of them is open again."""
    retracted: Bars


class Resampler:
    """Folds the ticks of many series into C bars.

    It gives the same bars however the ticks are batched, and in whatever order they arrive within the lateness.
    """

    def __init__(self, layout: Layout, lateness_us: int, max_ahead_us: int | None = None) -> None:
        c_step = layout.layers.finest
        b_step = layout.layers.step
        self._rules = ClockRules(
            c_grid=grid_of(layout, c_step),
            b_grid=grid_of(layout, b_step),
            lateness_us=lateness_us,
            jump_us=c_step.us + lateness_us,
            far_us=max(10 * c_step.us, 2 * b_step.us, MINUTE_US),
            max_gap_us=layout.max_gap_us,
            max_ahead_us=Arrival().max_ahead_us(layout.layers) if max_ahead_us is None else max_ahead_us,
            now_us=FOREVER,
        )
        kept = dict(zip(AGGREGATES, (BY_MEAN, SUM, CLOSE, LOW, HIGH, BY_ANGLE), strict=True))
        self._reported = np.array([BY_MEAN] + [kept[channel.aggregate] for channel in layout.channels])
        self.state = SeriesArrays(FRESH_CLOCK, np.zeros((2, len(self._reported), SLOT_FIELDS)))
        self._runs = np.zeros((0, len(RUN_FIELDS)), np.int64)  # the kernel's notes, too many to allocate for each batch

    def set_layout(self, layout: Layout) -> None:
        """Marks the ends of this layout's B bars from now on. The C bars stay as they are."""
        self._rules = self._rules._replace(b_grid=grid_of(layout))

    def resample(self, ticks: Ticks) -> tuple[Bars, np.ndarray]:
        """For ticks from a file, whose times are taken as they are: the bars that they close, and which were LATE."""
        folded = self.resample_live(ticks, ticks.time_us, FOREVER)
        return folded.bars, folded.verdicts

    def resample_live(self, ticks: Ticks, written_us: np.ndarray, now_us: int) -> Resampled:
        """`written_us` is when each was written. A series' HELD or DEFERRED ticks must come before its new ones."""
        clocks = self.state.integers
        if len(ticks) and not 0 <= ticks.series.min() <= ticks.series.max() < len(clocks):
            raise IndexError("a tick belongs to a series that has no row")
        if ticks.values.shape != (len(ticks), len(self._reported)):
            raise ValueError("the ticks have other channels than the layout")
        if not len(ticks.time_us) == len(written_us) == len(ticks):
            raise ValueError("each tick needs one time")
        if len(self._runs) < len(clocks):
            self._runs = np.zeros((len(clocks), len(RUN_FIELDS)), np.int64)
        batch = AdmissionBatch(
            series=np.ascontiguousarray(ticks.series),
            time_us=np.ascontiguousarray(ticks.time_us),
            values=np.ascontiguousarray(ticks.values),
            written_us=np.ascontiguousarray(written_us),
            verdicts=np.zeros(len(ticks), np.uint8),
            following=np.empty(len(ticks), np.int64),
            runs=self._runs,
        )
        rules = self._rules._replace(now_us=now_us)
        done = 0
        parts: list[tuple[Bars, np.ndarray]] = []
        while done < len(ticks) or not parts:
            out = self._room(min(len(ticks) - done, 1 << 16) + MOST_ROWS_A_TICK)
            done = admit_ticks(clocks, self.state.reals, batch, done, rules, out)
            parts.append(_filled(out))
        bars, uses = zip(*parts, strict=True)
        paused = np.unique(ticks.series[batch.verdicts == DEFERRED]).tolist()
        rewinds = {
            row: RewindRequest(int(batch.runs[row, RETRACT_FROM]), int(ticks.time_us[batch.runs[row, FIRST]]))
            for row in paused
        }
        self._runs[ticks.series[batch.verdicts == HELD]] = 0
        return Resampled(Bars.join(list(bars)), np.concatenate(uses), batch.verdicts, rewinds)

    def rewind(self, row: int, rewind: RewindRequest, stored: Bars, now_us: int) -> RewindResult | None:
        """Takes back a series' bars from a time on. `stored` has all of its bars, in order of time.

        None if the bars stand as they are.
        """
        retract_from_us = rewind.retract_from_us
        clock = self.state.integers[row]
        clock[HELD_TIME] = NEVER
        watermark = clock[WATERMARK]
        closed_until_us = clock[CLOSED_UNTIL]
        still_open = self._open_bars(row)
        closed = stored[stored.start_us < min(clock[START], watermark + 1)]
        bars = Bars.join([closed, still_open])
        are_jumps_unknown = retract_from_us == FOREVER
        if are_jumps_unknown and watermark - self._rules.max_ahead_us > now_us:
            retract_from_us = now_us
        wrong = bars.start_us >= retract_from_us
        kept = bars[~wrong]
        # State of version 1 has no open bar after a heartbeat.
        must_reopen = not len(still_open) and closed_until_us > watermark + 1
        jumps = clock[LATEST_JUMP:].reshape(2, -1)
        earlier_jumps = jumps[(jumps[:, FROM] != NEVER) & (jumps[:, TO] < retract_from_us)]
        if not wrong.any() and not must_reopen:
            clock[FIRST_TIME:] = FRESH_CLOCK[FIRST_TIME:]
            if are_jumps_unknown:
                _note_longest_gap(clock, kept, rewind.resume_us)
            return None

        self.state.reset(row)
        if len(kept):
            last = kept[-1]
            reopen_bar(clock, self.state.reals[row], last, self._reported)
            clock[STORED] = BY_HEARTBEAT if len(kept) <= len(closed) else NOT_STORED
            is_intact = last.start_us <= watermark < last.end_us
            clock[WATERMARK] = watermark if is_intact else last.start_us
            clock[CLOSED_UNTIL] = watermark + 1 if is_intact else last.start_us
            clock[TICKS] = kept.values[:, COUNT].sum()
            jumps[: len(earlier_jumps)] = earlier_jumps  # the clock may have been wrong twice over
            if are_jumps_unknown:
                _note_longest_gap(clock, kept, rewind.resume_us)
        return RewindResult(kept, bars[wrong])

    def accept_history(self, bars: Bars, last_ticks_us: Mapping[int, int]) -> Bars:
        """Those that lie before their series' open bars. Ticks for them are late from now on.

        `bars` are by series and time. A series' newest bar is opened again if the time of its last tick is known.
        """
        clocks = self.state.integers
        bars = bars[bars.end_us <= clocks[bars.series, START]]
        is_final = np.ones(len(bars), bool)
        for newest in np.flatnonzero(np.diff(bars.series, append=-1)).tolist():
            bar = bars[newest]
            clock = clocks[bar.series]
            if bar.end_us <= clock[CLOSED_UNTIL]:
                continue
            last_us = last_ticks_us.get(int(bar.series), NEVER)
            if clock[START] == FOREVER and bar.start_us <= last_us < bar.end_us:
                reopen_bar(clock, self.state.reals[bar.series], bar, self._reported)
                clock[STORED] = BY_BACKFILL
                is_final[newest] = False
            else:
                last_us = bar.end_us - 1
            clock[CLOSED_UNTIL] = last_us + 1
            if last_us > clock[WATERMARK]:
                clock[WATERMARK] = last_us
                clock[LATEST_JUMP + TO] = UNKNOWN
        return bars[is_final]

    def decided_until_us(self, rows: np.ndarray, decided_us: np.ndarray) -> np.ndarray:
        """Up to when rebuilt windows count as decided: the last decision, or the start of an open backfilled bar."""
        clocks = self.state.integers[rows]
        return np.where(clocks[:, STORED] == BY_BACKFILL, np.maximum(clocks[:, START], decided_us), decided_us)

    def jump_starts(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 2): the times from which these series made the jumps that they remember."""
        return self.state.integers[rows][:, [LATEST_JUMP + FROM, LONGEST_JUMP + FROM]]

    def has_held_ticks(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these series has held ticks."""
        return self.state.integers[rows, HELD_TIME] != NEVER

    def next_heartbeats(self, rows: np.ndarray, heard_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """If these series stay silent: when each one's next bar falls due, and the time of the heartbeat to close it.

        `heard_us` is when each one's last tick arrived. The first result is on that clock, or FOREVER if none is open.
        """
        clocks = self.state.integers[rows]
        rules = self._rules
        last = clocks[:, WATERMARK]
        held = clocks[:, HELD_TIME]
        c_ends = np.where(clocks[:, STORED] == NOT_STORED, clocks[:, END], clocks[:, END + 1])
        b_ends = np.where(clocks[:, B_END] == clocks[:, EARLY_B_END], FOREVER, clocks[:, B_END])
        ends = np.minimum(c_ends, b_ends)
        is_behind = (held != NEVER) & (held <= last)
        ends[is_behind] = np.minimum(ends, last)[is_behind]
        # Held ticks that lay in the future when they came are more likely wrong than not: only ticks may confirm them.
        credible = (held > last) & (held <= heard_us + MINUTE_US)
        last[credible] = held[credible]
        ends[credible] = ends_after(rules.c_grid, held[credible], 1)
        may_grow = (ends > last) | is_behind
        wait_us = rules.lateness_us + may_grow * np.maximum(clocks[:, DELAY], rules.c_grid.step_us // _WAIT_SHARE)
        # The heartbeat would make held ticks late, so the series' next tick gets its usual time to join them.
        wait_us[is_behind] += clocks[is_behind][:, [LAST_STEP, PRIOR_STEP]].min(axis=1)
        due_us = np.full(len(rows), FOREVER)
        is_open = ends != FOREVER
        due_us[is_open] = (heard_us + wait_us)[is_open] + (ends[is_open] - last[is_open])
        return due_us, ends

    def load_version_1(self, row: int, saved: bytes) -> tuple[int, np.ndarray]:
        """Loads a row of version 1. Returns the time and the values of the one tick that it may hold."""
        old = SeriesArrays(np.zeros(_VERSION_1_COLUMNS), np.zeros((2, len(self._reported), SLOT_FIELDS + 1)))
        old.reset(0)
        old.load(0, saved)
        clock = self.state.integers[row]
        clock[:_VERSION_1_COLUMNS] = old.integers[0]
        self.state.reals[row] = old.reals[0, :, :, :SLOT_FIELDS]
        if clock[WATERMARK] == NEVER != clock[CLOSED_UNTIL]:  # backfilled
            clock[WATERMARK] = clock[CLOSED_UNTIL] - 1
        if clock[WATERMARK] != NEVER:
            clock[LATEST_JUMP + TO] = UNKNOWN
        return int(clock[HELD_TIME]), old.reals[0, 0, :, SLOT_FIELDS]

    def _open_bars(self, row: int) -> Bars:
        out = self._room(MOST_ROWS_A_TICK)
        clock = self.state.integers[row].copy()
        slots = self.state.reals[row].copy()
        close_bars(row, clock, slots, FOREVER - 1, self._rules.b_grid, out)
        return _filled(out)[0].without_marks()

    def _room(self, rows: int) -> BarBuffer:
        values = np.empty((rows, FIRST_COVARIATE + len(self._reported) - 1))
        return BarBuffer(np.empty((rows, 4), np.int64), values, np.zeros(1, np.int64), self._reported)


def _note_longest_gap(clock: np.ndarray, bars: Bars, resume_us: int) -> None:
    """Takes the longest gap in a series' bars for its latest jump."""
    if len(bars) < 2:
        return
    after = 1 + np.argmax(bars.start_us[1:] - bars.end_us[:-1])
    last = bars[after - 1]
    # Ticks that start before that bar are being sent again, and must not be counted into it twice.
    from_us = last.start_us if resume_us > last.start_us else last.end_us - 1
    counts = bars.values[:, COUNT]
    clock[LATEST_JUMP : LATEST_JUMP + 3] = from_us, bars.start_us[after], counts[:after].sum()
    clock[TICKS] = counts.sum()


def _filled(out: BarBuffer) -> tuple[Bars, np.ndarray]:
    series, starts, ends, uses = out.when[: out.written[0]].T
    return Bars(series, starts, ends, out.values[: out.written[0]]), uses
