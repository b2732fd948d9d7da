"""A series' event-time state, and the rules that tell a wrong timestamp from a right one.

A tick has two times: its own, and the time at which it was written to Kafka. Their difference is its lead. A jump is
a long step of the watermark that the times of writing do not confirm. It is remembered, so that it can be undone.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.time import MINUTE_US
from ..jit import inlined, kernel
from .grid import Grid, bar_around

NEVER = -(2**62)
"""Earlier than any time: what it dates has not happened."""
FOREVER = 2**62
"""Later than any time: what it dates does not fall due."""

# These two are stored in place of a time, so their values are fixed. They must compare as later than any time.
UNKNOWN = 2**62
"""As the time of a jump: the series' bars came from elsewhere, and only they can show where it jumped."""
AWAITING_REWIND = 2**62
"""As a series' HELD_TIME: no tick is counted until the series has been rewound."""

# The columns of a series' clock. Their order is part of the stored state.
WATERMARK = 0  # the latest time that has been counted
LAST_STEP = 1  # the watermark's last move
PRIOR_STEP = 2  # and the one before
CLOSED_UNTIL = 3  # earlier ticks are late
B_END = 4  # the end of the B bar that is waiting to close
HELD_TIME = 5  # the time of the latest held tick
START = 6  # two columns: the starts of the open bars, the earlier first. FOREVER for an empty slot
END = 8  # two columns: their ends
STORED = 10  # whether the earlier open bar is in the bars topic as it stands
EARLY_B_END = 11  # the end of the latest B bar that a heartbeat closed before the watermark had reached it
TICKS = 12  # how many have been counted
WRITTEN = 13  # when the tick that last moved the watermark was written
LEAD = 14  # that tick's lead
DELAY = 15  # how much later than expected the series' ticks have been coming, as when they are uploaded in batches
FIRST_TIME = 16  # the first time of a series that began with old ticks, for as long as they may turn out to be wrong
LATEST_JUMP = 17  # JUMP_FIELDS columns
LONGEST_JUMP = 20  # the same

JUMP_FIELDS = 3
FROM, TO, TICKS_BEFORE = range(JUMP_FIELDS)

INITIAL_CLOCK = np.full(LONGEST_JUMP + JUMP_FIELDS, NEVER)
INITIAL_CLOCK[[B_END, START, START + 1, END, END + 1]] = FOREVER
INITIAL_CLOCK[[LAST_STEP, PRIOR_STEP, STORED, TICKS, LEAD, DELAY]] = 0
INITIAL_CLOCK[[LATEST_JUMP + TICKS_BEFORE, LONGEST_JUMP + TICKS_BEFORE]] = 0

CLOCK_CORRECTED = -1
"""In place of a number of ticks that must agree: all that come until real time has moved on must agree."""

MAX_HELD_TICKS = 64
_FEW_TICKS = 8
_MAX_FIRST_TICKS = 64
_DELAY_DECAY = 16  # a delay is forgotten after this many times its length


class ClockRules(NamedTuple):
    """The grids and limits by which the times of a batch of ticks are checked."""

    c_grid: Grid
    b_grid: Grid
    lateness_us: int
    jump_us: int
    """A longer step forward may make right ticks late, so it is remembered."""
    far_us: int
    """After a longer step, a tick is held until later ones confirm it."""
    max_gap_us: int
    max_ahead_us: int
    from_file: bool
    """Whether the ticks come from a file, whose times are taken as they are."""
    now_us: int
    """The wall-clock time. Unused for a file."""


@inlined
def advance_watermark(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Moves the watermark on to this tick. Returns whether that is a jump."""
    is_long = is_long_step(clock, time_us, rules.jump_us)
    is_jump = is_long and not is_confirmed_by_writing(clock, time_us, written_us, rules)
    if is_jump:
        _record_jump(clock, time_us)
    if clock[WRITTEN] != NEVER and written_us > clock[WRITTEN]:
        # One outage makes heartbeats wait for no more than a C bar. Only repeated delays make them wait longer.
        max_delay_us = max(4 * clock[DELAY], rules.c_grid.step_us, MINUTE_US)
        decayed_us = clock[DELAY] - (written_us - clock[WRITTEN]) // _DELAY_DECAY
        clock[DELAY] = max(decayed_us, min(clock[LEAD] - (time_us - written_us), max_delay_us), 0)
    clock[PRIOR_STEP] = clock[LAST_STEP]
    clock[LAST_STEP] = 0 if clock[WATERMARK] == NEVER else time_us - clock[WATERMARK]
    clock[WATERMARK] = time_us
    clock[WRITTEN] = max(clock[WRITTEN], written_us)
    clock[LEAD] = time_us - written_us
    return is_jump


@kernel
def _record_jump(clock: np.ndarray, time_us: int) -> None:
    if clock[WATERMARK] == NEVER:
        clock[FIRST_TIME] = time_us
        return
    latest = clock[LATEST_JUMP:]
    longest = clock[LONGEST_JUMP:]
    if latest[TO] != UNKNOWN:
        length_us = longest[TO] - longest[FROM]
        if latest[TO] - latest[FROM] >= length_us or clock[WATERMARK] - longest[TO] > length_us:
            for field in range(JUMP_FIELDS):
                longest[field] = latest[field]
    latest[FROM] = clock[WATERMARK]
    latest[TO] = time_us
    latest[TICKS_BEFORE] = clock[TICKS]


@kernel
def make_jumps_final(clock: np.ndarray) -> None:
    """Forgets jumps at the end of a fed file, whose reader has checked it. A long jump near the end is kept."""
    clock[FIRST_TIME] = NEVER
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        if jump[TO] != UNKNOWN and 100 * float(clock[WATERMARK] - jump[TO]) > jump[TO] - jump[FROM]:
            jump[FROM] = jump[TO] = NEVER


# Ticks that are ahead of the watermark.


@inlined
def is_in_future(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Returns whether a tick is too far ahead of the wall clock, or of its time of writing.

    A series that has always led its records' timestamps may go on doing so: it may be those that are wrong.
    """
    if time_us - rules.max_ahead_us > rules.now_us:
        return True
    lead_us = time_us - max(written_us, clock[WRITTEN])  # a timestamp that has gone back is the wrong one
    return clock[WRITTEN] != NEVER and lead_us > max(clock[LEAD], 0) + rules.max_ahead_us


@inlined
def is_long_step(clock: np.ndarray, time_us: int, limit_us: int) -> bool:
    """Returns whether a tick is further past the watermark than the limit, and than is usual for its series.

    Two long steps in a row mark a sparse series. One is only an outage, and widens nothing.
    """
    return time_us - clock[WATERMARK] > max(limit_us, 2 * min(clock[LAST_STEP], clock[PRIOR_STEP]))


@kernel
def jumps_ahead_of_writing(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Returns whether a tick's lead is suddenly much greater than its series' has been."""
    return clock[WRITTEN] != NEVER and time_us - written_us > max(clock[LEAD], 0) + rules.jump_us


@kernel
def is_confirmed_by_writing(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Returns whether a step forward took about as long in real time, or brings an older series up to the present."""
    is_old = not rules.from_file and written_us + rules.max_ahead_us < rules.now_us
    if is_old and _is_copied(time_us - written_us):
        return False
    if clock[WRITTEN] == NEVER:
        return abs(time_us - written_us) <= rules.max_ahead_us
    return 2 * (written_us - clock[WRITTEN]) >= time_us - clock[WATERMARK]


@inlined
def _is_copied(lead_us: int) -> bool:
    """Whether a record's timestamp, which is in milliseconds, may be only a copy of its tick's time."""
    return 0 <= lead_us < 1000


@kernel
def ticks_to_confirm(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> int:
    """Returns how many ticks must agree, this one included, before a long step forward is accepted."""
    if clock[WATERMARK] == NEVER:
        return 1 if is_confirmed_by_writing(clock, time_us, written_us, rules) else 2
    if jumps_ahead_of_writing(clock, time_us, written_us, rules):
        return MAX_HELD_TICKS
    if not is_long_step(clock, time_us, rules.far_us):
        return 1
    is_live = abs(time_us - written_us) <= rules.max_ahead_us and clock[LEAD] >= -rules.max_ahead_us
    if is_live or is_confirmed_by_writing(clock, time_us, written_us, rules):
        return 2
    # Past the longest gap the windows restart, so waiting delays no call.
    return _FEW_TICKS if time_us - clock[WATERMARK] <= rules.max_gap_us else MAX_HELD_TICKS


# Ticks that are behind the watermark.


@kernel
def is_on_time_again(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> bool:
    """Returns whether this tick lacks the lead that its series has had."""
    if clock[WRITTEN] == NEVER or clock[LEAD] <= rules.lateness_us or written_us < clock[WRITTEN]:
        return False
    return time_us - written_us <= min(rules.lateness_us, clock[LEAD] - rules.lateness_us)


@kernel
def ticks_to_rewind(clock: np.ndarray, time_us: int, written_us: int, rules: ClockRules) -> tuple[int, int]:
    """Works out whether a tick behind the watermark may be right, and the series' latest ticks wrong.

    Returns how many such ticks must come in a row, or 0 if it is simply late, and the time from which bars are then
    retracted. That time is UNKNOWN if it must be found from the stored bars.
    """
    behind_us = clock[WATERMARK] - time_us
    is_live = clock[WRITTEN] != NEVER and abs(clock[LEAD]) <= rules.max_ahead_us

    # 1. The series was backfilled, so its jumps are unknown.
    if clock[LATEST_JUMP + TO] == UNKNOWN and not is_live and clock[TICKS] <= MAX_HELD_TICKS:
        is_suspect = behind_us < 0 or behind_us > rules.far_us or clock[WATERMARK] - rules.max_ahead_us > rules.now_us
        return int(is_suspect), UNKNOWN

    # 2. Its clock ran ahead, and has been corrected.
    slack_us = max(rules.jump_us, 2 * min(clock[LAST_STEP], clock[PRIOR_STEP]))
    is_corrected = is_on_time_again(clock, time_us, written_us, rules) and behind_us <= clock[LEAD] + slack_us
    if is_corrected and time_us < bar_around(rules.c_grid, clock[WATERMARK])[0]:
        return CLOCK_CORRECTED, time_us + 1

    # 3. The tick lies in the gap of a remembered jump.
    # Old timestamps that equal their ticks' times were times of writing, unless they go back when those do.
    was_on_time = False
    if is_live and _is_copied(clock[LEAD]) and clock[WATERMARK] < rules.now_us - rules.max_ahead_us:
        is_live = was_on_time = not _is_copied(time_us - written_us)
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        is_in_gap = jump[TO] != UNKNOWN and jump[FROM] < time_us < jump[TO]
        if not is_in_gap or (is_live and (clock[WATERMARK] - jump[TO] > MINUTE_US or was_on_time)):
            continue
        needed = _ticks_to_undo(clock, jump, time_us, slack_us)
        if 0 < needed <= (_FEW_TICKS if is_live else MAX_HELD_TICKS):
            return needed, bar_around(rules.c_grid, jump[TO])[0]

    # 4. The series' first few ticks were wrong.
    if time_us < clock[FIRST_TIME] - rules.far_us and clock[TICKS] <= _MAX_FIRST_TICKS:
        return max(2 * clock[TICKS], _FEW_TICKS), clock[FIRST_TIME] - rules.far_us
    return 0, NEVER


@kernel
def _ticks_to_undo(clock: np.ndarray, jump: np.ndarray, time_us: int, slack_us: int) -> int:
    """How many ticks must come in a row from this time, which is in the jump's gap. 0 if no number will do."""
    length_us = jump[TO] - jump[FROM]
    since_jump_us = clock[WATERMARK] - jump[TO]
    into_gap_us = time_us - jump[FROM]
    ticks_before = jump[TICKS_BEFORE]
    ticks_since = clock[TICKS] - ticks_before
    few_ticks = min(ticks_since + 1, _FEW_TICKS)
    if abs(into_gap_us - since_jump_us) <= slack_us:  # the clock has gone back by as much as it had jumped
        return few_ticks
    is_stuck = since_jump_us == 0 and ticks_since > 1
    resumes_old_time = (
        is_stuck
        or (into_gap_us <= slack_us and 2 * since_jump_us <= length_us)
        or into_gap_us + since_jump_us <= length_us // 10
    )
    # It may be the old time that was wrong, as after a second reset, so that should have the more ticks.
    if resumes_old_time and ticks_since <= max(ticks_before, _FEW_TICKS):
        return few_ticks
    is_old_time_likely = resumes_old_time and ticks_before > _MAX_FIRST_TICKS and ticks_since <= 10 * ticks_before
    return MAX_HELD_TICKS if is_old_time_likely or is_stuck or ticks_since < MAX_HELD_TICKS else 0


@kernel
def record_missing_ticks(clock: np.ndarray, time_us: int, missing: int) -> None:
    """Notes that the ticks from this time on were too few to undo a jump. The next need only make up the number."""
    for column in (LATEST_JUMP, LONGEST_JUMP):
        jump = clock[column:]
        if 0 < missing < _FEW_TICKS and jump[FROM] < time_us < jump[TO]:
            jump[TICKS_BEFORE] = max(jump[TICKS_BEFORE], clock[TICKS] - missing + 1)
