"""What is kept of a series' clock, and the rules that tell a wrong time from a right one.

A tick has two times: its own, and the time at which it was written to Kafka. Their difference is its lead.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.time import MINUTE_US
from ..jit import inlined, kernel
from .grid import Grid, bar_around

NEVER = -(2**62)
FOREVER = 2**62

# The columns of a series' whole numbers. Their order is part of the stored state.
WATERMARK = 0  # the latest time that has been counted
# the watermark's last two moves
LAST_STEP = 1
PRIOR_STEP = 2
CLOSED_UNTIL = 3  # earlier ticks are late
B_END = 4  # the end of the B bar that is waiting to close
HELD_TIME = 5  # of the latest tick that is held
# two of each: the open bars, the earlier first. An empty slot starts and ends FOREVER
START = 6
END = 8
STORED = 10  # whether the earlier open bar is in the bars topic as it stands
EARLY_B_END = 11  # the end of the latest B bar that a heartbeat closed before the watermark had reached it
TICKS = 12  # how many have been counted
# of the tick that last moved the watermark
WRITTEN = 13
LEAD = 14
DELAY = 15  # how much later than expected the series' ticks have been coming, as when they are uploaded in batches
FIRST_TIME = 16  # of a series that began with old ticks, for as long as they may turn out to be wrong
# three columns each
LATEST_JUMP = 17
LONGEST_JUMP = 20
FROM, TO, TICKS_BEFORE = range(3)

FRESH_CLOCK = np.full(LONGEST_JUMP + 3, NEVER)
FRESH_CLOCK[[B_END, START, START + 1, END, END + 1]] = FOREVER
FRESH_CLOCK[[LAST_STEP, PRIOR_STEP, STORED, TICKS, LEAD, DELAY]] = 0
FRESH_CLOCK[[LATEST_JUMP + TICKS_BEFORE, LONGEST_JUMP + TICKS_BEFORE]] = 0

UNKNOWN = FOREVER
"""As the end of the latest jump: the series' bars came from elsewhere, and only they can show its jumps."""

SET_RIGHT = -1
"""As the number of ticks that must come in a row: all that come until real time has moved on."""

MOST_HELD_AHEAD = 64
_FEW_TICKS = 8
_MOST_FIRST_TICKS = 64
_DELAY_MEMORY = 16  # a delay is forgotten after this many times its length


class ClockRules(NamedTuple):
    c_grid: Grid
    b_grid: Grid
    lateness_us: int
    jump_us: int
    """A longer step forward may make right ticks late, so it is remembered."""
    far_us: int
    """After a longer step, a tick is held until later ones confirm it."""
    max_gap_us: int
    max_ahead_us: int
    now_us: int
    """FOREVER for ticks from a file, whose times are taken as they are."""


@inlined
def is_in_future(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    """A series that has always led its records' timestamps may go on doing so: it may be those that are wrong."""
    if time - rules.max_ahead_us > rules.now_us:
        return True
    lead = time - max(written, clock[WRITTEN])  # a timestamp that has gone back is the wrong one
    return clock[WRITTEN] != NEVER and lead > max(clock[LEAD], 0) + rules.max_ahead_us


@inlined
def is_longer_step(clock: np.ndarray, time: int, limit_us: int) -> bool:
    """Two long steps running mark a sparse series. One is only an outage, and widens nothing."""
    return time - clock[WATERMARK] > max(limit_us, 2 * min(clock[LAST_STEP], clock[PRIOR_STEP]))


@kernel
def jumps_ahead_of_writing(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    return clock[WRITTEN] != NEVER and time - written > max(clock[LEAD], 0) + rules.jump_us


@kernel
def is_confirmed_by_writing(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    """Whether a step forward took about as long in real time, or brings an older series up to the present."""
    if _is_copied(time - written) and written + rules.max_ahead_us < rules.now_us != FOREVER:
        return False
    if clock[WRITTEN] == NEVER:
        return abs(time - written) <= rules.max_ahead_us
    return 2 * (written - clock[WRITTEN]) >= time - clock[WATERMARK]


@inlined
def _is_copied(lead_us: int) -> bool:
    """Whether a record's timestamp, which is in milliseconds, may be only a copy of its tick's time."""
    return 0 <= lead_us < 1000


@kernel
def ticks_to_believe(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> int:
    """How many ticks must agree, this one included, before a long step forward is believed."""
    if clock[WATERMARK] == NEVER:
        return 1 if is_confirmed_by_writing(clock, time, written, rules) else 2
    if jumps_ahead_of_writing(clock, time, written, rules):
        return MOST_HELD_AHEAD
    if not is_longer_step(clock, time, rules.far_us):
        return 1
    is_live = abs(time - written) <= rules.max_ahead_us and clock[LEAD] >= -rules.max_ahead_us
    if is_live or is_confirmed_by_writing(clock, time, written, rules):
        return 2
    # Past the longest gap the windows start afresh, so waiting delays no call.
    return _FEW_TICKS if time - clock[WATERMARK] <= rules.max_gap_us else MOST_HELD_AHEAD


@inlined
def advance(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    """Moves the watermark on to this tick. Returns whether that is a jump, which may be undone."""
    is_jump = is_longer_step(clock, time, rules.jump_us) and not is_confirmed_by_writing(clock, time, written, rules)
    if is_jump:
        _note_jump(clock, time)
    if written > clock[WRITTEN] != NEVER:
        # One outage makes heartbeats wait for no more than a C bar. Only a habit makes them wait longer.
        most = max(4 * clock[DELAY], rules.c_grid.step_us, MINUTE_US)
        remembered = clock[DELAY] - (written - clock[WRITTEN]) // _DELAY_MEMORY
        clock[DELAY] = max(remembered, min(clock[LEAD] - (time - written), most), 0)
    clock[PRIOR_STEP] = clock[LAST_STEP]
    clock[LAST_STEP] = 0 if clock[WATERMARK] == NEVER else time - clock[WATERMARK]
    clock[WATERMARK] = time
    clock[WRITTEN] = max(clock[WRITTEN], written)
    clock[LEAD] = time - written
    return is_jump


@kernel
def _note_jump(clock: np.ndarray, time: int) -> None:
    if clock[WATERMARK] == NEVER:
        clock[FIRST_TIME] = time
        return
    latest = clock[LATEST_JUMP:]
    longest = clock[LONGEST_JUMP:]
    if latest[TO] != UNKNOWN:
        length = longest[TO] - longest[FROM]
        if latest[TO] - latest[FROM] >= length or clock[WATERMARK] - longest[TO] > length:
            for field in (FROM, TO, TICKS_BEFORE):
                longest[field] = latest[field]
    latest[FROM] = clock[WATERMARK]
    latest[TO] = time
    latest[TICKS_BEFORE] = clock[TICKS]


@kernel
def make_jumps_final(clock: np.ndarray) -> None:
    """At the end of a file, which its reader has checked. Only a few rows after a long jump can still be undone."""
    clock[FIRST_TIME] = NEVER
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        if jump[TO] != UNKNOWN and 100 * float(clock[WATERMARK] - jump[TO]) > jump[TO] - jump[FROM]:
            jump[FROM] = jump[TO] = NEVER


@kernel
def is_on_time_again(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> bool:
    """Whether this tick lacks the lead that its series has had."""
    if clock[WRITTEN] == NEVER or clock[LEAD] <= rules.lateness_us or written < clock[WRITTEN]:
        return False
    return time - written <= min(rules.lateness_us, clock[LEAD] - rules.lateness_us)


@kernel
def ticks_to_rewind(clock: np.ndarray, time: int, written: int, rules: ClockRules) -> tuple[int, int]:
    """For a tick that is behind the watermark: whether it may be right, and the series' latest ticks wrong.

    Returns how many such ticks must come in a row, or 0 if it is simply late, and the time from which bars are then
    retracted. FOREVER asks for a look at the stored bars, to find that time.
    """
    behind = clock[WATERMARK] - time
    is_live = clock[WRITTEN] != NEVER and abs(clock[LEAD]) <= rules.max_ahead_us
    if clock[LATEST_JUMP + TO] == UNKNOWN and not is_live and clock[TICKS] <= MOST_HELD_AHEAD:
        is_suspect = behind < 0 or behind > rules.far_us or clock[WATERMARK] - rules.max_ahead_us > rules.now_us
        return int(is_suspect), FOREVER
    slack = max(rules.jump_us, 2 * min(clock[LAST_STEP], clock[PRIOR_STEP]))
    is_set_right = is_on_time_again(clock, time, written, rules) and behind <= clock[LEAD] + slack
    if is_set_right and time < bar_around(rules.c_grid, clock[WATERMARK])[0]:
        return SET_RIGHT, time + 1
    # Old timestamps that equal their ticks' times were times of writing, unless they go back when those do.
    was_on_time = False
    if is_live and _is_copied(clock[LEAD]) and clock[WATERMARK] < rules.now_us - rules.max_ahead_us:
        is_live = was_on_time = not _is_copied(time - written)
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        is_in_gap = jump[FROM] < time < jump[TO] != UNKNOWN
        if not is_in_gap or (is_live and (clock[WATERMARK] - jump[TO] > MINUTE_US or was_on_time)):
            continue
        needed = _ticks_to_undo(clock, jump, time, slack)
        if 0 < needed <= (_FEW_TICKS if is_live else MOST_HELD_AHEAD):
            return needed, bar_around(rules.c_grid, jump[TO])[0]
    if time < clock[FIRST_TIME] - rules.far_us and clock[TICKS] <= _MOST_FIRST_TICKS:
        return max(2 * clock[TICKS], _FEW_TICKS), clock[FIRST_TIME] - rules.far_us
    return 0, NEVER


@kernel
def _ticks_to_undo(clock: np.ndarray, jump: np.ndarray, time: int, slack: int) -> int:
    """How many ticks must come in a row from this time, which is in the jump's gap. 0 if no number will do."""
    length = jump[TO] - jump[FROM]
    run = clock[WATERMARK] - jump[TO]
    pause = time - jump[FROM]
    before = jump[TICKS_BEFORE]
    since = clock[TICKS] - before
    few = min(since + 1, _FEW_TICKS)
    if abs(pause - run) <= slack:  # the clock has gone back by as much as it had jumped
        return few
    has_stood_still = run == 0 and since > 1
    goes_on = has_stood_still or (pause <= slack and 2 * run <= length) or pause + run <= length // 10
    # It may be the old time that was wrong, as after a second reset, so that should have the more ticks.
    if goes_on and since <= max(before, _FEW_TICKS):
        return few
    is_old_time_likely = goes_on and before > _MOST_FIRST_TICKS and since <= 10 * before
    return MOST_HELD_AHEAD if is_old_time_likely or has_stood_still or since < MOST_HELD_AHEAD else 0


@kernel
def note_ticks_missing(clock: np.ndarray, time: int, missing: int) -> None:
    """Ticks from this time on were too few to undo a jump. The next ones need only make up the number."""
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        if 0 < missing < _FEW_TICKS and jump[FROM] < time < jump[TO]:
            jump[TICKS_BEFORE] = max(jump[TICKS_BEFORE], clock[TICKS] - missing + 1)
