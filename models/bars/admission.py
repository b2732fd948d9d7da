"""The kernel that takes ticks in order of arrival, and counts, holds or rejects each one.

Nearly every tick is ordinary, and goes straight into its bar. One with a doubtful time starts a run of held ticks. A
run ahead of the watermark is counted once enough ticks agree with it. A run behind the watermark has its series
rewound once enough agree. `clock.py` says how many are enough.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.time import DAY_US, END_OF_DATA_US
from ..jit import inlined, kernel
from .clock import (
    AWAITING_REWIND,
    B_END,
    CLOCK_CORRECTED,
    CLOSED_UNTIL,
    END,
    FOREVER,
    HELD_TIME,
    MAX_HELD_TICKS,
    NEVER,
    START,
    STORED,
    TICKS,
    WATERMARK,
    WRITTEN,
    ClockRules,
    advance_watermark,
    is_confirmed_by_writing,
    is_in_future,
    is_long_step,
    is_on_time_again,
    jumps_ahead_of_writing,
    make_jumps_final,
    record_missing_ticks,
    ticks_to_confirm,
    ticks_to_rewind,
)
from .grid import bar_around
from .open_bars import (
    JUMP,
    NOT_STORED,
    REPORT_ANGLE,
    BarBuffer,
    add_direction,
    add_value,
    close_bars,
    close_by_heartbeat,
    open_bar,
    write_mark,
)

COUNTED, LATE, FUTURE, DISPROVED, STRAY, HELD, DEFERRED, MARKET_CLOSED = range(8)
"""The verdict on a tick.

LATE: its bar has closed.
FUTURE: its time is too far after the time at which it was written.
DISPROVED: it jumped ahead, and the series then went on from the old time.
STRAY: it was a series' first, and the next came a year or more after it.
HELD: only later ticks can tell whether its time is right. It must be given again, before the series' next tick.
DEFERRED: its series must be rewound first. It must then be given again.
MARKET_CLOSED: it lies outside the trading hours of the layout's market. The kernel never sees such a tick.
"""

# The columns of a series' run of held ticks, which lasts for one batch.
HEAD = 0  # the index of its first tick
_TAIL = 1  # and of its last
_LENGTH = 2
_NEEDED = 3  # the length at which it is confirmed
RETRACT_FROM = 4  # for a run behind the watermark, the time from which it retracts bars. NEVER for a run ahead
RUN_FIELDS = 5

MAX_ROWS_PER_TICK = 5 * MAX_HELD_TICKS
"""How many bars and marks one tick can bring, when it confirms a whole run."""

_NO_TICK = -1
_STRAY_US = 360 * DAY_US


class AdmissionBatch(NamedTuple):
    """A batch of ticks, with the kernel's output and working state for it."""

    series: np.ndarray
    time_us: np.ndarray
    values: np.ndarray
    written_us: np.ndarray
    verdicts: np.ndarray
    next_held: np.ndarray
    """For a held tick, the next of its run: each run is a linked list."""
    runs: np.ndarray
    """(series, RUN_FIELDS)"""


@kernel
def admit_ticks(
    clocks: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, first: int, rules: ClockRules, out: BarBuffer
) -> int:
    """Takes ticks from `first` on, until they end or the buffer is full. Returns the index of the next tick."""
    for tick in range(first, len(batch.time_us)):
        if out.length[0] + MAX_ROWS_PER_TICK > len(out.headers):
            return tick
        row = batch.series[tick]
        clock = clocks[row]
        is_heartbeat = _is_heartbeat(batch.values[tick])
        if is_heartbeat and rules.from_file:  # nothing follows the end of a file
            close_bars(row, clock, slots[row], batch.time_us[tick], rules.b_grid, out)
        elif is_heartbeat or not _is_ordinary(clock, batch, tick, rules):
            _admit_unusual(row, clock, slots[row], batch, tick, rules, out)
        else:
            _count_tick(row, clock, slots[row], batch, tick, rules, out)
    return len(batch.time_us)


@inlined
def _is_heartbeat(values: np.ndarray) -> bool:
    for channel in range(len(values)):  # noqa: SIM110 (numba has no generator expressions)
        if not np.isnan(values[channel]):
            return False
    return True


@inlined
def _is_ordinary(clock: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> bool:
    time_us = batch.time_us[tick]
    if rules.from_file:
        return True
    return (
        clock[HELD_TIME] == NEVER
        and not _is_behind(clock, time_us, rules)
        and not is_long_step(clock, time_us, rules.jump_us)
        and not is_in_future(clock, time_us, batch.written_us[tick], rules)
    )


@inlined
def _is_behind(clock: np.ndarray, time_us: int, rules: ClockRules) -> bool:
    return time_us < clock[CLOSED_UNTIL] or time_us < clock[WATERMARK] - rules.jump_us


@inlined
def _count_tick(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> None:
    """Moves the watermark, closes the bars that it passes, and adds the tick to its bar, unless that has closed."""
    time_us = batch.time_us[tick]
    batch.verdicts[tick] = LATE
    if time_us < clock[CLOSED_UNTIL]:
        return

    # 1. Close what has ended.
    old_watermark = clock[WATERMARK]
    is_jump = time_us > old_watermark and advance_watermark(clock, time_us, batch.written_us[tick], rules)
    # A clock that runs a little ahead closes no bar before its time, so that correcting it makes no tick late.
    close_until_us = min(clock[WATERMARK], clock[WRITTEN]) - rules.lateness_us
    if is_jump and old_watermark != NEVER:  # bars that were only waiting out the lateness are kept if it is undone
        close_bars(row, clock, slots, min(old_watermark, close_until_us), rules.b_grid, out)
        write_mark(out, row, old_watermark, np.int64(JUMP))
    if min(clock[END], clock[B_END]) <= close_until_us:
        close_bars(row, clock, slots, close_until_us, rules.b_grid, out)

    # 2. Find or open the tick's bar.
    slot = 0 if time_us < clock[END] else 1
    if not clock[START + slot] <= time_us < clock[END + slot]:
        start_us, end_us = bar_around(rules.c_grid, time_us)
        if end_us <= close_until_us:  # a bar that had no ticks has closed all the same
            return
        if clock[END + 1] != FOREVER:  # three at once: the clock is ahead, or a clock change makes one very short
            if end_us <= clock[START]:
                return
            close_bars(row, clock, slots, clock[END], rules.b_grid, out)
        slot = open_bar(clock, slots, start_us, end_us)

    # 3. Add its values.
    values = batch.values[tick]
    for channel in range(len(values)):
        if np.isnan(values[channel]):
            continue
        if channel and out.reported[channel] == REPORT_ANGLE:
            add_direction(slots[slot, channel], values[channel])
        else:
            add_value(slots[slot, channel], time_us - clock[START + slot], values[channel])
    if slot == 0:
        clock[STORED] = NOT_STORED
    clock[TICKS] += 1
    batch.verdicts[tick] = COUNTED


@kernel
def _admit_unusual(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> None:
    """Takes the slow path. When a tick confirms a run, the run's first is counted and the rest are checked again."""
    run = batch.runs[row]
    # A held time without a run is left from the last batch, whose held ticks are coming again.
    if not run[_LENGTH] and clock[HELD_TIME] != AWAITING_REWIND:
        clock[HELD_TIME] = NEVER
    batch.next_held[tick] = _NO_TICK
    while tick != _NO_TICK:
        next_tick = batch.next_held[tick]
        if _check_tick(row, clock, slots, batch, tick, rules, out):
            batch.next_held[tick] = next_tick
            next_tick = batch.next_held[run[HEAD]]
            _count_tick(row, clock, slots, batch, run[HEAD], rules, out)
            run[_LENGTH] = 0
            clock[HELD_TIME] = NEVER
        tick = next_tick


@kernel
def _check_tick(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> bool:
    """Gives one tick its verdict. Returns True if it has joined a run ahead of the watermark, and confirmed it."""
    run = batch.runs[row]
    time_us = batch.time_us[tick]
    written_us = batch.written_us[tick]
    batch.verdicts[tick] = COUNTED
    if clock[HELD_TIME] == AWAITING_REWIND:
        batch.verdicts[tick] = DEFERRED
        return False
    if _is_heartbeat(batch.values[tick]):
        return _admit_heartbeat(row, clock, slots, batch, tick, rules, out)
    if is_in_future(clock, time_us, written_us, rules):
        batch.verdicts[tick] = FUTURE
        return False

    # 1. Does it continue the run that is held?
    if run[_LENGTH] and run[RETRACT_FROM] != NEVER:
        if _continues_behind(clock, run, time_us, written_us, rules):
            _hold_behind(clock, run, batch, tick, rules)
            return False
        _release_after(clock, run, batch, NEVER, LATE)
    if run[_LENGTH] and clock[WATERMARK] == NEVER:
        return _continue_first_run(clock, run, batch, tick, rules)
    if run[_LENGTH] and time_us > clock[WATERMARK]:
        # Held ticks are in order with this one for as long as they would leave its bar open.
        _release_after(clock, run, batch, bar_around(rules.c_grid, time_us)[1] + rules.lateness_us - 1, DISPROVED)
        if run[_LENGTH]:
            _hold(clock, run, batch, tick)
            return _is_confirmed(clock, run, batch, tick, rules)

    # 2. Does it start one, behind the watermark or ahead of it?
    if _is_behind(clock, time_us, rules):
        needed, retract_from_us = ticks_to_rewind(clock, time_us, written_us, rules)
        if needed:
            _release_after(clock, run, batch, NEVER, DISPROVED)
            run[_NEEDED] = needed
            run[RETRACT_FROM] = retract_from_us
            _hold_behind(clock, run, batch, tick, rules)
            return False
    elif is_long_step(clock, time_us, rules.jump_us):
        needed = ticks_to_confirm(clock, time_us, written_us, rules)
        if needed > 1:
            run[_NEEDED] = needed
            run[RETRACT_FROM] = NEVER
            _hold(clock, run, batch, tick)
            return False
    _count_tick(row, clock, slots, batch, tick, rules, out)
    return False


@kernel
def _admit_heartbeat(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> bool:
    """Ends a run that is behind, and closes bars. Returns True instead if it reaches, and so confirms, a run ahead."""
    run = batch.runs[row]
    time_us = batch.time_us[tick]
    if run[_LENGTH] and run[RETRACT_FROM] != NEVER:
        record_missing_ticks(clock, batch.time_us[run[HEAD]], run[_NEEDED] - run[_LENGTH])
        _release_after(clock, run, batch, NEVER, LATE)
    if run[_LENGTH] and clock[WATERMARK] == NEVER:
        _keep_nearest(clock, run, batch, clock[HELD_TIME])
    if run[_LENGTH] and time_us >= batch.time_us[run[HEAD]]:
        _hold(clock, run, batch, tick)
        return True
    close_by_heartbeat(row, clock, slots, time_us, rules.b_grid, out)
    if time_us >= END_OF_DATA_US:
        make_jumps_final(clock)
    return False


@kernel
def _continue_first_run(
    clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules
) -> bool:
    """Holds a tick of a series that has had none counted, and returns whether that confirms the run.

    If the series' first two times disagree, the third chooses between them.
    """
    time_us = batch.time_us[tick]
    _keep_nearest(clock, run, batch, time_us)
    agrees = -rules.far_us <= time_us - clock[HELD_TIME] <= max(_STRAY_US, rules.max_gap_us)
    _hold(clock, run, batch, tick)
    if agrees:
        return _is_confirmed(clock, run, batch, tick, rules)
    if is_confirmed_by_writing(clock, time_us, batch.written_us[tick], rules):
        _keep_nearest(clock, run, batch, time_us)
        return True
    return False


@kernel
def _keep_nearest(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, time_us: int) -> None:
    """Cuts a series' first run, which has one time or two, down to the ticks whose time is nearer to this one."""
    first_us = batch.time_us[run[HEAD]]
    kept_us = first_us if abs(time_us - first_us) < abs(time_us - clock[HELD_TIME]) else clock[HELD_TIME]
    tick = run[HEAD]
    length = run[_LENGTH]
    run[_LENGTH] = 0
    for _ in range(length):
        if batch.time_us[tick] == kept_us:
            _hold(clock, run, batch, tick)
        elif batch.time_us[tick] > kept_us:
            batch.verdicts[tick] = DISPROVED
        else:
            batch.verdicts[tick] = LATE if kept_us == first_us else STRAY
        tick = batch.next_held[tick]


@kernel
def _continues_behind(clock: np.ndarray, run: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Whether a tick agrees with a run that is behind the watermark."""
    if time_us < clock[HELD_TIME] - rules.lateness_us:
        return False
    if run[_NEEDED] == CLOCK_CORRECTED:
        return is_on_time_again(clock, time_us, written_us, rules)
    return time_us < run[RETRACT_FROM] or _is_behind(clock, time_us, rules)


@kernel
def _is_confirmed(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> bool:
    """Whether this tick, which has just joined a run ahead of the watermark, confirms it."""
    first_us = batch.time_us[run[HEAD]]
    if run[_LENGTH] >= MAX_HELD_TICKS:
        return True
    if batch.time_us[tick] == first_us:  # it may be the same tick, sent again
        return False
    # A clock that stays ahead for longer than it is ahead by is taken to be skewed, and its ticks are counted.
    is_skew = jumps_ahead_of_writing(clock, first_us, batch.written_us[run[HEAD]], rules)
    return run[_LENGTH] >= run[_NEEDED] or (is_skew and batch.written_us[tick] >= first_us)


@kernel
def _hold(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int) -> None:
    """Appends a tick to its series' run."""
    if run[_LENGTH]:
        batch.next_held[run[_TAIL]] = tick
    else:
        run[HEAD] = tick
    run[_TAIL] = tick
    run[_LENGTH] += 1
    batch.verdicts[tick] = HELD
    clock[HELD_TIME] = batch.time_us[tick]


@kernel
def _hold_behind(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> None:
    """Appends a tick to a run that is behind the watermark, and asks for a rewind if that confirms it."""
    _hold(clock, run, batch, tick)
    is_confirmed = run[_LENGTH] >= run[_NEEDED]
    if run[_NEEDED] == CLOCK_CORRECTED:  # old ticks that are sent again look on time too, but come all at once
        lasted_us = batch.written_us[tick] - batch.written_us[run[HEAD]]
        is_confirmed = lasted_us > rules.lateness_us or run[_LENGTH] >= MAX_HELD_TICKS
    if is_confirmed:
        _release_after(clock, run, batch, NEVER, DEFERRED)
        clock[HELD_TIME] = AWAITING_REWIND


@kernel
def _release_after(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, limit_us: int, verdict: int) -> None:
    """Cuts a run at its first tick that is later than the limit, and gives that tick and the rest the verdict."""
    tick = run[HEAD]
    length = run[_LENGTH]
    run[_LENGTH] = 0
    clock[HELD_TIME] = NEVER
    for position in range(length):
        if run[_LENGTH] == position and batch.time_us[tick] <= limit_us:
            run[_TAIL] = tick
            run[_LENGTH] += 1
            clock[HELD_TIME] = batch.time_us[tick]
        else:
            batch.verdicts[tick] = verdict
        tick = batch.next_held[tick]
