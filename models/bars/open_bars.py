"""The kernels that open, fill and close a series' C bars.

A series has two slots for open bars, as a bar stays open for late ticks after the next has begun. A slot has a row of
running totals for each channel. Its start and end are in the series' clock.
"""

from typing import NamedTuple

import numpy as np

from ..jit import inlined, kernel
from .aggregate import TURN, mean_direction, unit_vector
from .clock import B_END, CLOSED_UNTIL, EARLY_B_END, END, FOREVER, START, STORED, WATERMARK
from .grid import Grid, bar_around
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars

# A channel's totals are the first six columns of a bar, with a sum for the mean, and three more.
SUM = MEAN
_SUM_ERROR = 6
_OPEN_TIME = 7  # from the bar's start
_CLOSE_TIME = 8
SLOT_FIELDS = 9
# A direction keeps these in place of its sum.
_SINES = SUM
_COSINES = _SUM_ERROR

# A channel's value in its bar is one of its totals, or else one of these.
REPORT_MEAN = -1
REPORT_ANGLE = -2

NOT_STORED, STORED_BY_HEARTBEAT, STORED_BY_BACKFILL = range(3)
"""The values of a clock's STORED."""

# Bit flags that say what is to be done with a bar or a mark that comes out.
STORE = 1
"""Write it to the bars topic. It replaces any earlier record of the same bar."""
FINAL = 2
"""No tick can change it any more, so it goes into the windows."""
EARLY = 4
"""A heartbeat has closed its B bar, which ticks may yet amend. It is decided on, and the windows stay as they are."""
UNDECIDED = 8
"""It is backfilled history, so nothing is decided on it."""
JUMP = 16
"""A mark at the watermark, from which the series' clock has made a jump that may yet be undone."""

HEADER_FIELDS = 4
_SERIES, _START_US, _END_US, _FLAGS = range(HEADER_FIELDS)


class BarBuffer(NamedTuple):
    """Preallocated output for the bars and marks that a kernel writes."""

    headers: np.ndarray
    """(capacity, HEADER_FIELDS): the series, the start, the end and the flags."""
    values: np.ndarray
    length: np.ndarray
    """One number: how many rows are filled."""
    reported: np.ndarray
    """For each channel, the total that is its value in a bar, or REPORT_MEAN or REPORT_ANGLE."""


@kernel
def open_bar(clock: np.ndarray, slots: np.ndarray, start_us: int, end_us: int) -> int:
    """Gives a new bar its slot, and returns which. One slot must be empty."""
    slot = 0 if start_us < clock[START] else 1
    if slot == 0:
        _move_slot(clock, slots, slot, 1 - slot)
    clock[START + slot] = start_us
    clock[END + slot] = end_us
    return slot


def reopen_bar(clock: np.ndarray, slots: np.ndarray, stored: Bars, reported: np.ndarray) -> None:
    """Makes one row of bars the only open bar. A covariate's mean is taken to be of as many ticks as the target's."""
    clock[START] = stored.start_us
    clock[END] = stored.end_us
    clock[START + 1] = clock[END + 1] = FOREVER
    slots[:] = 0.0
    bar = stored.values
    count = max(bar[COUNT], 1)
    for channel, value in enumerate([bar[MEAN], *bar[FIRST_COVARIATE:]]):
        if np.isnan(value):
            continue
        totals = slots[0, channel]
        totals[OPEN : CLOSE + 1] = value if channel else bar[OPEN : CLOSE + 1]
        totals[COUNT] = count
        totals[SUM] = value * count if reported[channel] == REPORT_MEAN else value
        if reported[channel] == REPORT_ANGLE:
            totals[[_SINES, _COSINES]] = np.multiply(unit_vector(value), count)


@inlined
def add_value(totals: np.ndarray, offset_us: int, value: float) -> None:
    """Counts one value, which is `offset_us` into its bar, into one channel of one slot."""
    if totals[COUNT] == 0:
        totals[SUM] = totals[_SUM_ERROR] = 0.0
        totals[HIGH] = totals[LOW] = value
        totals[_OPEN_TIME] = np.inf
        totals[_CLOSE_TIME] = -np.inf
    # Knuth's two-sum keeps what rounding drops, so that the mean does not depend on the order of arrival.
    before = totals[SUM]
    total = before + value
    added = total - before
    totals[_SUM_ERROR] += (before - (total - added)) + (value - added)
    totals[SUM] = total
    totals[COUNT] += 1
    totals[HIGH] = max(totals[HIGH], value)
    totals[LOW] = min(totals[LOW], value)
    if offset_us < totals[_OPEN_TIME]:
        totals[_OPEN_TIME] = offset_us
        totals[OPEN] = value
    if offset_us >= totals[_CLOSE_TIME]:
        totals[_CLOSE_TIME] = offset_us
        totals[CLOSE] = value


@kernel
def add_direction(totals: np.ndarray, degrees: float) -> None:
    """Counts one value of an `angle` channel."""
    if totals[COUNT] == 0:
        totals[_SINES] = totals[_COSINES] = 0.0
        totals[HIGH] = totals[LOW] = degrees
    sine, cosine = unit_vector(degrees)
    totals[_SINES] += sine
    totals[_COSINES] += cosine
    totals[COUNT] += 1
    totals[HIGH] = max(totals[HIGH], degrees)
    totals[LOW] = min(totals[LOW], degrees)


@kernel
def close_bars(row: int, clock: np.ndarray, slots: np.ndarray, until_us: int, b_grid: Grid, out: BarBuffer) -> None:
    """Closes for good a series' open bars that end by `until_us`, with a mark if that is what closes their B bar."""
    while clock[END] <= until_us:
        end_us = clock[END]
        flags = FINAL
        if clock[STORED] == NOT_STORED:
            flags |= STORE
        elif clock[STORED] == STORED_BY_BACKFILL:
            flags |= UNDECIDED
        _write_bar(out, row, clock, slots[0], flags)
        b_end_us = _b_end(clock, b_grid)
        clock[CLOSED_UNTIL] = end_us
        clock[B_END] = FOREVER if b_end_us == end_us else b_end_us
        clock[STORED] = NOT_STORED
        _move_slot(clock, slots, np.int64(1), np.int64(0))  # numba would compile it again for each literal
    if clock[B_END] <= until_us:
        write_mark(out, row, clock[B_END], np.int64(FINAL))
        clock[CLOSED_UNTIL] = max(clock[CLOSED_UNTIL], clock[B_END])
        clock[B_END] = FOREVER


@kernel
def close_by_heartbeat(
    row: int, clock: np.ndarray, slots: np.ndarray, time_us: int, b_grid: Grid, out: BarBuffer
) -> None:
    """Writes out the bars that end by `time_us`. The one that contains the watermark stays open for later ticks."""
    final_until_us = time_us if clock[END] == FOREVER else min(time_us, clock[WATERMARK])
    close_bars(row, clock, slots, final_until_us, b_grid, out)
    if clock[END] > time_us or clock[STORED] == STORED_BY_BACKFILL:
        return
    b_end_us = _b_end(clock, b_grid)
    closes_b = b_end_us <= time_us and b_end_us != clock[EARLY_B_END]
    flags = (STORE if clock[STORED] == NOT_STORED else 0) | (EARLY if closes_b else 0)
    if flags:
        _write_bar(out, row, clock, slots[0], flags)
    if closes_b:
        write_mark(out, row, b_end_us, np.int64(EARLY))
        clock[EARLY_B_END] = b_end_us
    clock[B_END] = b_end_us
    clock[STORED] = STORED_BY_HEARTBEAT
    clock[CLOSED_UNTIL] = clock[WATERMARK] + 1  # so that ticks which are sent again are not counted again


@kernel
def write_mark(out: BarBuffer, row: int, time_us: int, flags: int) -> None:
    """Appends a row of no length, which says that the series has reached this time."""
    mark = out.values[_append_header(out, row, time_us, time_us, flags)]
    for column in range(len(mark)):
        mark[column] = 0 if column == COUNT else np.nan


@kernel
def _write_bar(out: BarBuffer, row: int, clock: np.ndarray, slot: np.ndarray, flags: int) -> None:
    """Appends the earlier open bar, whose totals are in `slot`."""
    bar = out.values[_append_header(out, row, clock[START], clock[END], flags)]
    for channel in range(len(out.reported)):
        column = FIRST_COVARIATE + channel - 1 if channel else MEAN
        bar[column] = _channel_value(slot[channel], out.reported[channel])
    bar[COUNT] = slot[0, COUNT]
    for column in range(OPEN, CLOSE + 1):
        bar[column] = slot[0, column] if bar[COUNT] else np.nan


@inlined
def _channel_value(totals: np.ndarray, reported: int) -> float:
    if not totals[COUNT]:
        return np.nan
    is_constant = totals[LOW] == totals[HIGH]  # a constant stays exact
    if reported == REPORT_MEAN:
        return totals[LOW] if is_constant else (totals[SUM] + totals[_SUM_ERROR]) / totals[COUNT]
    if reported == REPORT_ANGLE:
        if is_constant:
            return totals[LOW] % TURN
        return mean_direction(totals[_SINES], totals[_COSINES], totals[COUNT])
    if reported == SUM:
        return totals[SUM] + totals[_SUM_ERROR]
    return totals[reported]


@kernel
def _append_header(out: BarBuffer, row: int, start_us: int, end_us: int, flags: int) -> int:
    """Takes the buffer's next row, and returns its index."""
    index = out.length[0]
    out.length[0] += 1
    out.headers[index, _SERIES] = row
    out.headers[index, _START_US] = start_us
    out.headers[index, _END_US] = end_us
    out.headers[index, _FLAGS] = flags
    return index


@kernel
def _b_end(clock: np.ndarray, b_grid: Grid) -> int:
    """The end of the B bar that the earlier open bar is part of."""
    if clock[B_END] != FOREVER and clock[START] < clock[B_END]:
        return clock[B_END]
    return bar_around(b_grid, clock[START])[1]


@kernel
def _move_slot(clock: np.ndarray, slots: np.ndarray, source: int, target: int) -> None:
    """Moves an open bar to the other slot, and leaves `source` empty."""
    for column in (START, END):
        clock[column + target] = clock[column + source]
        clock[column + source] = FOREVER
    for channel in range(slots.shape[1]):
        for field in range(SLOT_FIELDS):
            slots[target, channel, field] = slots[source, channel, field]
        slots[source, channel, COUNT] = 0
