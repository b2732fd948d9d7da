"""The kernel that takes ticks in order of arrival, and counts, holds or rejects each one."""

from typing import NamedTuple

import numpy as np

from ...schemas.time import DAY_US, END_OF_DATA_US
from ..jit import inlined, kernel
from .clock import (
    B_END,
    CLOSED_UNTIL,
    END,
    FOREVER,
    HELD_TIME,
    MOST_HELD_AHEAD,
    NEVER,
    SET_RIGHT,
    START,
    STORED,
    TICKS,
    WATERMARK,
    WRITTEN,
    ClockRules,
    advance,
    is_confirmed_by_writing,
    is_in_future,
    is_longer_step,
    is_on_time_again,
    jumps_ahead_of_writing,
    make_jumps_final,
    note_ticks_missing,
    ticks_to_believe,
    ticks_to_rewind,
)
from .grid import bar_around
from .open_bars import (
    BY_ANGLE,
    JUMP,
    NOT_STORED,
    BarBuffer,
    add_direction,
    add_value,
    close_bars,
    close_by_heartbeat,
    open_bar,
    write_mark,
)

COUNTED, LATE, FUTURE, DISPROVED, STRAY, HELD, DEFERRED = range(7)
"""The verdict on a tick.

LATE: its bar has closed.
FUTURE: its time is too far after the time at which it was written.
DISPROVED: it jumped ahead, and the series then went on from the old time.
STRAY: it was a series' first, and the next came a year or more after it.
HELD: only later ticks can tell whether its time is right. It must be given again, before the series' next tick.
DEFERRED: its series must be rewound first. It must then be given again.
"""

# What is known of a series' run of held ticks, within one call.
FIRST, LAST, LENGTH, NEEDED, RETRACT_FROM = RUN_FIELDS = range(5)
PAUSED = FOREVER
"""As a series' HELD_TIME: it is waiting to be rewound."""

MOST_ROWS_A_TICK = 5 * MOST_HELD_AHEAD
_NONE = -1
_STRAY_US = 360 * DAY_US


class AdmissionBatch(NamedTuple):
    """The ticks, and the kernel's notes on them."""

    series: np.ndarray
    time_us: np.ndarray
    values: np.ndarray
    written_us: np.ndarray
    verdicts: np.ndarray
    following: np.ndarray
    """For a held tick, the next of its run."""
    runs: np.ndarray
    """(series, RUN_FIELDS)"""


@kernel
def admit_ticks(
    clocks: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, first: int, rules: ClockRules, out: BarBuffer
) -> int:
    """Takes ticks from `first` on, until they or the output's room end. Returns the next tick."""
    for tick in range(first, len(batch.time_us)):
        if out.written[0] + MOST_ROWS_A_TICK > len(out.when):
            return tick
        row = batch.series[tick]
        clock = clocks[row]
        is_heartbeat = _is_heartbeat(batch.values[tick])
        if is_heartbeat and rules.now_us == FOREVER:  # nothing follows the end of a file
            close_bars(row, clock, slots[row], batch.time_us[tick], rules.b_grid, out)
        elif is_heartbeat or not _is_ordinary(clock, batch, tick, rules):
            _take_unusual(row, clock, slots[row], batch, tick, rules, out)
        else:
            _count(row, clock, slots[row], batch, tick, rules, out)
    return len(batch.time_us)


@inlined
def _is_heartbeat(values: np.ndarray) -> bool:
    for channel in range(len(values)):  # noqa: SIM110 (numba has no generator expressions)
        if not np.isnan(values[channel]):
            return False
    return True


@inlined
def _is_ordinary(clock: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> bool:
    time = batch.time_us[tick]
    if rules.now_us == FOREVER:
        return True
    return (
        clock[HELD_TIME] == NEVER
        and not _is_behind(clock, time, rules)
        and not is_longer_step(clock, time, rules.jump_us)
        and not is_in_future(clock, time, batch.written_us[tick], rules)
    )


@inlined
def _is_behind(clock: np.ndarray, time: int, rules: ClockRules) -> bool:
    return time < clock[CLOSED_UNTIL] or time < clock[WATERMARK] - rules.jump_us


@kernel
def _take_unusual(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> None:
    """When a tick confirms a run, the run's first is counted, and the others are judged again from there."""
    run = batch.runs[row]
    if not run[LENGTH] and clock[HELD_TIME] != PAUSED:  # left from the last call, whose held ticks are coming again
        clock[HELD_TIME] = NEVER
    batch.following[tick] = _NONE
    while tick != _NONE:
        waiting = batch.following[tick]
        if _judge(row, clock, slots, batch, tick, rules, out):
            batch.following[tick] = waiting
            waiting = batch.following[run[FIRST]]
            _count(row, clock, slots, batch, run[FIRST], rules, out)
            run[LENGTH] = 0
            clock[HELD_TIME] = NEVER
        tick = waiting


@kernel
def _judge(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> bool:
    """Gives one tick its verdict. Returns True if it has joined a run ahead of the watermark, and confirmed it."""
    run = batch.runs[row]
    time = batch.time_us[tick]
    written = batch.written_us[tick]
    batch.verdicts[tick] = COUNTED
    if clock[HELD_TIME] == PAUSED:
        batch.verdicts[tick] = DEFERRED
        return False
    if _is_heartbeat(batch.values[tick]):
        return _take_heartbeat(row, clock, slots, batch, tick, rules, out)
    if is_in_future(clock, time, written, rules):
        batch.verdicts[tick] = FUTURE
        return False

    # 1. Does it go on with the run that is held?
    if run[LENGTH] and run[RETRACT_FROM] != NEVER:
        if _goes_on_behind(clock, run, time, written, rules):
            _hold_behind(clock, run, batch, tick, rules)
            return False
        _drop_after(clock, run, batch, NEVER, LATE)
    if run[LENGTH] and clock[WATERMARK] == NEVER:
        return _follow_first(clock, run, batch, tick, rules)
    if run[LENGTH] and time > clock[WATERMARK]:
        # Held ticks are in order with this one for as long as they would leave its bar open.
        _drop_after(clock, run, batch, bar_around(rules.c_grid, time)[1] + rules.lateness_us - 1, DISPROVED)
        if run[LENGTH]:
            _hold(clock, run, batch, tick)
            return _is_confirmed(clock, run, batch, tick, rules)

    # 2. Does it start one, behind the watermark or ahead of it?
    if _is_behind(clock, time, rules):
        needed, retract_from = ticks_to_rewind(clock, time, written, rules)
        if needed:
            _drop_after(clock, run, batch, NEVER, DISPROVED)
            run[NEEDED] = needed
            run[RETRACT_FROM] = retract_from
            _hold_behind(clock, run, batch, tick, rules)
            return False
    elif is_longer_step(clock, time, rules.jump_us):
        needed = ticks_to_believe(clock, time, written, rules)
        if needed > 1:
            run[NEEDED] = needed
            run[RETRACT_FROM] = NEVER
            _hold(clock, run, batch, tick)
            return False
    _count(row, clock, slots, batch, tick, rules, out)
    return False


@kernel
def _take_heartbeat(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> bool:
    """It confirms a run that is ahead if it has reached that far, and ends one that is behind."""
    run = batch.runs[row]
    time = batch.time_us[tick]
    if run[LENGTH] and run[RETRACT_FROM] != NEVER:
        note_ticks_missing(clock, batch.time_us[run[FIRST]], run[NEEDED] - run[LENGTH])
        _drop_after(clock, run, batch, NEVER, LATE)
    if run[LENGTH] and clock[WATERMARK] == NEVER:
        _keep_nearest(clock, run, batch, clock[HELD_TIME])
    if run[LENGTH] and time >= batch.time_us[run[FIRST]]:
        _hold(clock, run, batch, tick)
        return True
    close_by_heartbeat(row, clock, slots, time, rules.b_grid, out)
    if time >= END_OF_DATA_US:
        make_jumps_final(clock)
    return False


@kernel
def _follow_first(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> bool:
    """For a series of which nothing is counted yet. If its first two times disagree, the third chooses between them."""
    time = batch.time_us[tick]
    _keep_nearest(clock, run, batch, time)
    agrees = -rules.far_us <= time - clock[HELD_TIME] <= max(_STRAY_US, rules.max_gap_us)
    _hold(clock, run, batch, tick)
    if agrees:
        return _is_confirmed(clock, run, batch, tick, rules)
    if is_confirmed_by_writing(clock, time, batch.written_us[tick], rules):
        _keep_nearest(clock, run, batch, time)
        return True
    return False


@kernel
def _keep_nearest(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, time: int) -> None:
    """Of a series' first run, which has one time or two, keeps the ticks whose time is the nearer to this one."""
    first_us = batch.time_us[run[FIRST]]
    kept_us = first_us if abs(time - first_us) < abs(time - clock[HELD_TIME]) else clock[HELD_TIME]
    tick = run[FIRST]
    length = run[LENGTH]
    run[LENGTH] = 0
    for _ in range(length):
        if batch.time_us[tick] == kept_us:
            _hold(clock, run, batch, tick)
        elif batch.time_us[tick] > kept_us:
            batch.verdicts[tick] = DISPROVED
        else:
            batch.verdicts[tick] = LATE if kept_us == first_us else STRAY
        tick = batch.following[tick]


@kernel
def _goes_on_behind(clock: np.ndarray, run: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    if time < clock[HELD_TIME] - rules.lateness_us:
        return False
    if run[NEEDED] == SET_RIGHT:
        return is_on_time_again(clock, time, written, rules)
    return time < run[RETRACT_FROM] or _is_behind(clock, time, rules)


@kernel
def _is_confirmed(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> bool:
    first_us = batch.time_us[run[FIRST]]
    if run[LENGTH] >= MOST_HELD_AHEAD:
        return True
    if batch.time_us[tick] == first_us:  # it may be the same tick, sent again
        return False
    # A clock that stays ahead for longer than it is ahead by is taken to be skewed, and its ticks are counted.
    is_skew = jumps_ahead_of_writing(clock, first_us, batch.written_us[run[FIRST]], rules)
    return run[LENGTH] >= run[NEEDED] or (is_skew and batch.written_us[tick] >= first_us)


@kernel
def _hold(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int) -> None:
    if run[LENGTH]:
        batch.following[run[LAST]] = tick
    else:
        run[FIRST] = tick
    run[LAST] = tick
    run[LENGTH] += 1
    batch.verdicts[tick] = HELD
    clock[HELD_TIME] = batch.time_us[tick]


@kernel
def _hold_behind(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules) -> None:
    _hold(clock, run, batch, tick)
    is_confirmed = run[LENGTH] >= run[NEEDED]
    if run[NEEDED] == SET_RIGHT:  # old ticks that are sent again look on time too, but come all at once
        lasted_us = batch.written_us[tick] - batch.written_us[run[FIRST]]
        is_confirmed = lasted_us > rules.lateness_us or run[LENGTH] >= MOST_HELD_AHEAD
    if is_confirmed:
        _drop_after(clock, run, batch, NEVER, DEFERRED)
        clock[HELD_TIME] = PAUSED


@kernel
def _drop_after(clock: np.ndarray, run: np.ndarray, batch: AdmissionBatch, limit_us: int, verdict: int) -> None:
    """Gives the verdict to a run's ticks from the first that is later than the limit."""
    tick = run[FIRST]
    length = run[LENGTH]
    run[LENGTH] = 0
    clock[HELD_TIME] = NEVER
    for place in range(length):
        if run[LENGTH] == place and batch.time_us[tick] <= limit_us:
            run[LAST] = tick
            run[LENGTH] += 1
            clock[HELD_TIME] = batch.time_us[tick]
        else:
            batch.verdicts[tick] = verdict
        tick = batch.following[tick]


@inlined
def _count(
    row: int, clock: np.ndarray, slots: np.ndarray, batch: AdmissionBatch, tick: int, rules: ClockRules, out: BarBuffer
) -> None:
    """Moves the watermark, closes what it passes, and adds the tick to its bar, unless that has closed."""
    time = batch.time_us[tick]
    batch.verdicts[tick] = LATE
    if time < clock[CLOSED_UNTIL]:
        return
    before = clock[WATERMARK]
    is_jump = time > before and advance(clock, time, batch.written_us[tick], rules)
    # A clock that runs a little ahead closes no bar before its time, so that setting it right makes no tick late.
    reached = min(clock[WATERMARK], clock[WRITTEN]) - rules.lateness_us
    if is_jump and before != NEVER:  # bars that were only waiting out the lateness will stand if it is undone
        close_bars(row, clock, slots, min(before, reached), rules.b_grid, out)
        write_mark(out, row, before, np.int64(JUMP))
    if min(clock[END], clock[B_END]) <= reached:
        close_bars(row, clock, slots, reached, rules.b_grid, out)

    slot = 0 if time < clock[END] else 1
    if not clock[START + slot] <= time < clock[END + slot]:
        start, end = bar_around(rules.c_grid, time)
        if end <= reached:  # a bar that had no ticks has closed all the same
            return
        if clock[END + 1] != FOREVER:  # three at once: the clock is ahead, or a clock change makes one very short
            if end <= clock[START]:
                return
            close_bars(row, clock, slots, clock[END], rules.b_grid, out)
        slot = open_bar(clock, slots, start, end)

    values = batch.values[tick]
    for channel in range(len(values)):
        if np.isnan(values[channel]):
            continue
        if channel and out.reported[channel] == BY_ANGLE:
            add_direction(slots[slot, channel], values[channel])
        else:
            add_value(slots[slot, channel], time - clock[START + slot], values[channel])
    if slot == 0:
        clock[STORED] = NOT_STORED
    clock[TICKS] += 1
    batch.verdicts[tick] = COUNTED
