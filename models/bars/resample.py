"""The engine's first stage: ticks to C bars, in event time, with a watermark for each series.

The work on each tick is done by kernels: `admission.py` takes the ticks, `clock.py` checks their times, and
`open_bars.py` adds them up.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...schemas.settings.layout import Arrival, Layout
from ...schemas.time import MINUTE_US
from .admission import (
    DEFERRED,
    HEAD,
    HELD,
    MARKET_CLOSED,
    MAX_ROWS_PER_TICK,
    RETRACT_FROM,
    RUN_FIELDS,
    AdmissionBatch,
    admit_ticks,
)
from .clock import (
    B_END,
    CLOSED_UNTIL,
    DELAY,
    EARLY_B_END,
    END,
    FIRST_TIME,
    FOREVER,
    FROM,
    HELD_TIME,
    INITIAL_CLOCK,
    JUMP_FIELDS,
    LAST_STEP,
    LATEST_JUMP,
    LONGEST_JUMP,
    NEVER,
    PRIOR_STEP,
    START,
    STORED,
    TICKS,
    TICKS_BEFORE,
    TO,
    UNKNOWN,
    WATERMARK,
    ClockRules,
)
from .grid import ends_after, grid_of
from .open_bars import (
    HEADER_FIELDS,
    NOT_STORED,
    REPORT_ANGLE,
    REPORT_MEAN,
    SLOT_FIELDS,
    STORED_BY_BACKFILL,
    STORED_BY_HEARTBEAT,
    SUM,
    BarBuffer,
    close_bars,
    reopen_bar,
)
from .sessions import TradingHours
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, Bars, SeriesArrays, Ticks

_REPORTED = {"mean": REPORT_MEAN, "sum": SUM, "last": CLOSE, "min": LOW, "max": HIGH, "angle": REPORT_ANGLE}
_MAX_BARS_PER_PASS = 1 << 16
_MIN_WAIT_DIVISOR = 20  # a heartbeat waits at least a twentieth of a C bar for the bar's last ticks
_VERSION_1_COLUMNS = STORED


class RewindRequest(NamedTuple):
    """Where a series must go back to, before its deferred ticks can be counted."""

    retract_from_us: int | None
    """None if the series' jumps are unknown, so that its stored bars must show them."""
    resume_us: int
    """The time of the first deferred tick."""


class RewindResult(NamedTuple):
    """One series' bars after a rewind, in order of time."""

    kept: Bars
    """The last of them is open again."""
    retracted: Bars


class Resampled(NamedTuple):
    """The result of resampling a batch of ticks."""

    bars: Bars
    flags: np.ndarray
    """For each bar, the bits STORE, FINAL, EARLY, UNDECIDED and JUMP."""
    verdicts: np.ndarray
    """For each tick, COUNTED or why it was not."""
    rewinds: dict[int, RewindRequest]
    """The series that must be rewound, by row."""


class Resampler:
    """Aggregates the ticks of many series into C bars.

    It gives the same bars however the ticks are batched, and in whatever order they arrive within the lateness.

    >>> resampler = Resampler(Layout(layers="20m,10m,1m"), lateness_us=0)
    >>> resampler.state.reset(0)
    >>> seconds = np.array([0, 30, 61])
    >>> bars, _ = resampler.resample(Ticks(np.zeros(3, int), seconds * 1_000_000, np.array([[4.0], [8.0], [5.0]])))
    >>> bars.values.tolist()  # the first minute's count, mean, open, high, low and close
    [[2.0, 6.0, 4.0, 8.0, 4.0, 8.0]]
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
            from_file=False,
            now_us=0,
        )
        self._hours = TradingHours(layout) if layout.market else None
        self._reported = np.array([REPORT_MEAN] + [_REPORTED[channel.aggregate] for channel in layout.channels])
        self.state = SeriesArrays(INITIAL_CLOCK, np.zeros((2, len(self._reported), SLOT_FIELDS)))
        """Each series' clock, and its two slots for open bars."""
        self._runs = np.zeros((0, RUN_FIELDS), np.int64)  # kept, as it is too large to allocate for each batch

    def set_layout(self, layout: Layout) -> None:
        """Marks the ends of this layout's B bars from now on. The C bars stay as they are."""
        self._rules = self._rules._replace(b_grid=grid_of(layout))

    def resample(self, ticks: Ticks) -> tuple[Bars, np.ndarray]:
        """Takes ticks from a file, whose times are trusted. Returns the bars that close, and each tick's verdict."""
        resampled = self._admit(ticks, ticks.time_us, self._rules._replace(from_file=True))
        return resampled.bars, resampled.verdicts

    def resample_live(self, ticks: Ticks, written_us: np.ndarray, now_us: int) -> Resampled:
        """Takes ticks from a topic, and checks their times against when each was written and against the wall clock.

        A series' HELD or DEFERRED ticks from the last batch must come before its new ones.
        """
        return self._admit(ticks, written_us, self._rules._replace(now_us=now_us))

    def has_held_ticks(self, rows: np.ndarray) -> np.ndarray:
        """Returns whether each of these series has held ticks."""
        return self.state.integers[rows, HELD_TIME] != NEVER

    def jump_starts(self, rows: np.ndarray) -> np.ndarray:
        """Returns (rows, 2): the times from which these series made the jumps that can still be undone."""
        return self.state.integers[rows][:, [LATEST_JUMP + FROM, LONGEST_JUMP + FROM]]

    def next_heartbeats(self, rows: np.ndarray, arrived_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns when each series' next heartbeat falls due if no tick comes, and the event time that it must carry.

        `arrived_us` is when each one's last tick arrived. The due time is on that clock, or FOREVER if no bar is open.
        """
        clocks = self.state.integers[rows]
        rules = self._rules
        last_us = clocks[:, WATERMARK]
        held_us = clocks[:, HELD_TIME]
        c_ends_us = np.where(clocks[:, STORED] == NOT_STORED, clocks[:, END], clocks[:, END + 1])
        b_ends_us = np.where(clocks[:, B_END] == clocks[:, EARLY_B_END], FOREVER, clocks[:, B_END])
        ends_us = np.minimum(c_ends_us, b_ends_us)

        is_behind = (held_us != NEVER) & (held_us <= last_us)
        ends_us[is_behind] = np.minimum(ends_us, last_us)[is_behind]
        # Held ticks that lay in the future when they came are more likely wrong than not: only ticks may confirm them.
        is_credible = (held_us > last_us) & (held_us <= arrived_us + MINUTE_US)
        last_us[is_credible] = held_us[is_credible]
        ends_us[is_credible] = ends_after(rules.c_grid, held_us[is_credible], 1)

        may_grow = (ends_us > last_us) | is_behind
        delay_us = np.maximum(clocks[:, DELAY], rules.c_grid.step_us // _MIN_WAIT_DIVISOR)
        if self._hours:  # the decision at the close is due then, so only a delay that has been seen holds it up
            delay_us = np.where(self._hours.is_close(ends_us), clocks[:, DELAY], delay_us)
        wait_us = rules.lateness_us + may_grow * delay_us
        # The heartbeat would make held ticks late, so the series' next tick gets its usual time to join them.
        wait_us[is_behind] += clocks[is_behind][:, [LAST_STEP, PRIOR_STEP]].min(axis=1)

        is_open = ends_us != FOREVER
        due_us = np.full(len(rows), FOREVER)
        due_us[is_open] = (arrived_us + wait_us)[is_open] + (ends_us[is_open] - last_us[is_open])
        return due_us, ends_us

    def rewind(self, row: int, request: RewindRequest, stored: Bars, now_us: int) -> RewindResult | None:
        """Carries out a request, so that the series takes ticks again. Returns None if its bars stay as they are.

        `stored` has all of the series' stored bars, in order of time.
        """
        clock = self.state.integers[row]
        clock[HELD_TIME] = NEVER
        closed = stored[stored.start_us < min(clock[START], clock[WATERMARK] + 1)]
        bars = Bars.join([closed, self._open_bars(row)])
        if request.retract_from_us is not None:
            return self._retract(row, bars, len(closed), request.retract_from_us)
        # Only bars in the future are known to be wrong. The gaps in the others show where the series jumped.
        is_in_future = clock[WATERMARK] - self._rules.max_ahead_us > now_us
        result = self._retract(row, bars, len(closed), now_us if is_in_future else FOREVER)
        _infer_jump(clock, result.kept if result else bars, request.resume_us)
        return result

    def accept_history(self, bars: Bars, last_ticks_us: Mapping[int, int]) -> Bars:
        """Takes backfilled bars, and returns those that are final and lie before their series' open bars.

        `bars` are ordered by series and time. Ticks for them are late from now on. A series' newest bar is opened
        again if the time of its last tick is known.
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
                clock[STORED] = STORED_BY_BACKFILL
                is_final[newest] = False
            else:
                last_us = bar.end_us - 1
            clock[CLOSED_UNTIL] = last_us + 1
            if last_us > clock[WATERMARK]:
                clock[WATERMARK] = last_us
                clock[LATEST_JUMP + TO] = UNKNOWN
        return bars[is_final]

    def correct_open_bar(self, row: int, stored: Bars) -> None:
        """Gives a series' open bar the values of the stored one, if it was stored and has had no tick since."""
        clock = self.state.integers[row]
        same = stored[stored.start_us == clock[START]]
        if not len(same) or clock[STORED] == NOT_STORED or clock[START + 1] != FOREVER:
            return
        if not np.array_equal(same.values, self._open_bars(row).values, equal_nan=True):
            reopen_bar(clock, self.state.reals[row], same[0], self._reported)

    def decided_until_us(self, rows: np.ndarray, decided_us: np.ndarray) -> np.ndarray:
        """Returns up to when rebuilt windows count as decided: the last decision, or an open backfilled bar's start."""
        clocks = self.state.integers[rows]
        return np.where(clocks[:, STORED] == STORED_BY_BACKFILL, np.maximum(clocks[:, START], decided_us), decided_us)

    def load_version_1(self, row: int, saved: bytes) -> tuple[int, np.ndarray]:
        """Loads a series' state of version 1. Returns the time and the values of the one tick that it may hold."""
        old = SeriesArrays(np.zeros(_VERSION_1_COLUMNS), np.zeros((2, len(self._reported), SLOT_FIELDS + 1)))
        old.reset(0)
        old.load(0, saved)
        old_slots = old.reals[0]
        clock = self.state.integers[row]
        clock[:_VERSION_1_COLUMNS] = old.integers[0]
        self.state.reals[row] = old_slots[:, :, :SLOT_FIELDS]
        if clock[WATERMARK] == NEVER and clock[CLOSED_UNTIL] != NEVER:  # it was backfilled
            clock[WATERMARK] = clock[CLOSED_UNTIL] - 1
        if clock[WATERMARK] != NEVER:
            clock[LATEST_JUMP + TO] = UNKNOWN
        return int(clock[HELD_TIME]), old_slots[0, :, SLOT_FIELDS]

    def _admit(self, ticks: Ticks, written_us: np.ndarray, rules: ClockRules) -> Resampled:
        if not self._hours:
            return self._admit_all(ticks, written_us, rules)
        is_heartbeat = np.isnan(ticks.values).all(axis=1)
        placed_us, is_counted = self._hours.place(ticks.time_us)
        self._hours.warn_if_unknown(ticks.time_us[~is_heartbeat], rules.from_file)
        is_counted |= is_heartbeat
        placed = Ticks(ticks.series, np.where(is_heartbeat, ticks.time_us, placed_us), ticks.values)[is_counted]
        resampled = self._admit_all(placed, placed.time_us if rules.from_file else written_us[is_counted], rules)
        verdicts = np.full(len(ticks), MARKET_CLOSED, np.uint8)
        verdicts[is_counted] = resampled.verdicts
        return resampled._replace(verdicts=verdicts)

    def _admit_all(self, ticks: Ticks, written_us: np.ndarray, rules: ClockRules) -> Resampled:
        batch = self._prepare(ticks, written_us)
        done = 0
        parts: list[tuple[Bars, np.ndarray]] = []
        while done < len(ticks) or not parts:
            out = self._buffer(min(len(ticks) - done, _MAX_BARS_PER_PASS) + MAX_ROWS_PER_TICK)
            done = admit_ticks(self.state.integers, self.state.reals, batch, done, rules, out)
            parts.append(_read_buffer(out))
        bars, flags = zip(*parts, strict=True)
        deferred_rows = np.unique(ticks.series[batch.verdicts == DEFERRED]).tolist()
        rewinds = {row: _rewind_request(batch, row) for row in deferred_rows}
        self._runs[ticks.series[batch.verdicts == HELD]] = 0
        return Resampled(Bars.join(list(bars)), np.concatenate(flags), batch.verdicts, rewinds)

    def _prepare(self, ticks: Ticks, written_us: np.ndarray) -> AdmissionBatch:
        """Checks the ticks, as the kernel checks no bounds, and puts them in the form that it takes."""
        rows = len(self.state.integers)
        if len(ticks) and not 0 <= ticks.series.min() <= ticks.series.max() < rows:
            raise IndexError("a tick belongs to a series that has no row")
        if ticks.values.shape != (len(ticks), len(self._reported)):
            raise ValueError("the ticks have other channels than the layout")
        if not len(ticks.time_us) == len(written_us) == len(ticks):
            raise ValueError("each tick needs one time")
        if len(self._runs) < rows:
            self._runs = np.zeros((rows, RUN_FIELDS), np.int64)
        return AdmissionBatch(
            series=np.ascontiguousarray(ticks.series),
            time_us=np.ascontiguousarray(ticks.time_us),
            values=np.ascontiguousarray(ticks.values),
            written_us=np.ascontiguousarray(written_us),
            verdicts=np.zeros(len(ticks), np.uint8),
            next_held=np.empty(len(ticks), np.int64),
            runs=self._runs,
        )

    def _retract(self, row: int, bars: Bars, closed_count: int, from_us: int) -> RewindResult | None:
        """Drops a series' bars from a time on, and reopens the last of the rest. `bars` ends with its open bars."""
        clock = self.state.integers[row]
        watermark = clock[WATERMARK]
        is_wrong = bars.start_us >= from_us
        # State of version 1 has no open bar after a heartbeat.
        must_reopen = len(bars) == closed_count and clock[CLOSED_UNTIL] > watermark + 1
        if not is_wrong.any() and not must_reopen:
            clock[FIRST_TIME:] = INITIAL_CLOCK[FIRST_TIME:]
            return None

        kept = bars[~is_wrong]
        jumps = clock[LATEST_JUMP:].reshape(-1, JUMP_FIELDS)
        earlier_jumps = jumps[(jumps[:, FROM] != NEVER) & (jumps[:, TO] < from_us)]
        self.state.reset(row)
        if len(kept):
            last = kept[-1]
            reopen_bar(clock, self.state.reals[row], last, self._reported)
            clock[STORED] = STORED_BY_HEARTBEAT if len(kept) <= closed_count else NOT_STORED
            has_watermark = last.start_us <= watermark < last.end_us
            clock[WATERMARK] = watermark if has_watermark else last.start_us
            clock[CLOSED_UNTIL] = watermark + 1 if has_watermark else last.start_us
            clock[TICKS] = kept.values[:, COUNT].sum()
            jumps[: len(earlier_jumps)] = earlier_jumps  # the clock may have been wrong twice over
        return RewindResult(kept, bars[is_wrong])

    def _open_bars(self, row: int) -> Bars:
        """A series' open bars as they stand, found by closing a copy of them."""
        out = self._buffer(MAX_ROWS_PER_TICK)
        clock = self.state.integers[row].copy()
        slots = self.state.reals[row].copy()
        close_bars(row, clock, slots, FOREVER - 1, self._rules.b_grid, out)
        bars, _ = _read_buffer(out)
        return bars.without_marks()

    def _buffer(self, capacity: int) -> BarBuffer:
        return BarBuffer(
            headers=np.empty((capacity, HEADER_FIELDS), np.int64),
            values=np.empty((capacity, FIRST_COVARIATE + len(self._reported) - 1)),
            length=np.zeros(1, np.int64),
            reported=self._reported,
        )


def _read_buffer(out: BarBuffer) -> tuple[Bars, np.ndarray]:
    """The bars that a kernel has written, and their flags."""
    length = out.length[0]
    series, starts_us, ends_us, flags = out.headers[:length].T
    return Bars(series, starts_us, ends_us, out.values[:length]), flags


def _rewind_request(batch: AdmissionBatch, row: int) -> RewindRequest:
    run = batch.runs[row]
    retract_from_us = None if run[RETRACT_FROM] == UNKNOWN else int(run[RETRACT_FROM])
    return RewindRequest(retract_from_us, resume_us=int(batch.time_us[run[HEAD]]))


def _infer_jump(clock: np.ndarray, bars: Bars, resume_us: int) -> None:
    """Takes the longest gap in a series' bars for its latest jump."""
    if len(bars) < 2:
        return
    after_gap = 1 + np.argmax(bars.start_us[1:] - bars.end_us[:-1])
    last = bars[after_gap - 1]
    counts = bars.values[:, COUNT]
    jump = clock[LATEST_JUMP:]
    # Ticks that start before that bar are being sent again, and must not be counted into it twice.
    jump[FROM] = last.start_us if resume_us > last.start_us else last.end_us - 1
    jump[TO] = bars.start_us[after_gap]
    jump[TICKS_BEFORE] = counts[:after_gap].sum()
    clock[TICKS] = counts.sum()
