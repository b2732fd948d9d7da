"""A series' open bars: the kernels that open, fill and close them."""

from typing import NamedTuple

import numpy as np

from ..jit import inlined, kernel
from .aggregate import TURN, mean_direction, unit_vector
from .clock import B_END, CLOSED_UNTIL, EARLY_B_END, END, FOREVER, START, STORED, WATERMARK
from .grid import Grid, bar_around
from .tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars

# A series' real numbers: these for each channel of each of its two slots. Times are from the bar's start.
SUM = MEAN
SUM_ERROR = 6
OPEN_TIME = 7
CLOSE_TIME = 8
SLOT_FIELDS = 9

# what a direction keeps in their place
SINES = SUM
COSINES = SUM_ERROR

BY_MEAN = -1
BY_ANGLE = -2

NOT_STORED, BY_HEARTBEAT, BY_BACKFILL = range(3)
"""The values of a clock's STORED."""

STORE = 1
FINAL = 2
EARLY = 4
UNDECIDED = 8
JUMP = 16
"""Bits that say what is to be done with a bar or a mark that comes out.

STORE: write it to the bars topic. It replaces any earlier record of the same bar.
FINAL: no tick can change it any more, so it goes into the windows.
EARLY: a heartbeat has closed its B bar, which ticks may yet amend. It is decided on, and the windows stay as they are.
UNDECIDED: it is backfilled history, so nothing is decided on it.
JUMP: a mark at the watermark, from which the series' clock has made a jump that may yet be undone.
"""


class BarBuffer(NamedTuple):
    """Room for the bars that close."""

    when: np.ndarray
    """(room, 4): the series, the start, the end, and what is to be done with it."""
    values: np.ndarray
    written: np.ndarray
    """One number: how many rows are filled."""
    reported: np.ndarray
    """For each channel, the number of its slot that its bar reports, or BY_MEAN or BY_ANGLE."""


@inlined
def add_value(sums: np.ndarray, offset_us: int, value: float) -> None:
    """Counts one value into one channel of one slot."""
    if sums[COUNT] == 0:
        sums[SUM] = sums[SUM_ERROR] = 0.0
        sums[HIGH] = sums[LOW] = value
        sums[OPEN_TIME] = np.inf
        sums[CLOSE_TIME] = -np.inf
    # Knuth's two-sum keeps what rounding drops, so that the mean does not depend on the order of arrival.
    before = sums[SUM]
    total = before + value
    added = total - before
    sums[SUM_ERROR] += (before - (total - added)) + (value - added)
    sums[SUM] = total
    sums[COUNT] += 1
    sums[HIGH], sums[LOW] = max(sums[HIGH], value), min(sums[LOW], value)
    if offset_us < sums[OPEN_TIME]:
        sums[OPEN_TIME] = offset_us
        sums[OPEN] = value
    if offset_us >= sums[CLOSE_TIME]:
        sums[CLOSE_TIME] = offset_us
        sums[CLOSE] = value


@kernel
def add_direction(sums: np.ndarray, degrees: float) -> None:
    """Counts one value of an `angle` channel."""
    if sums[COUNT] == 0:
        sums[SINES] = sums[COSINES] = 0.0
        sums[HIGH] = sums[LOW] = degrees
    sine, cosine = unit_vector(degrees)
    sums[SINES] += sine
    sums[COSINES] += cosine
    sums[COUNT] += 1
    sums[HIGH] = max(sums[HIGH], degrees)
    sums[LOW] = min(sums[LOW], degrees)


@kernel
def open_bar(clock: np.ndarray, slots: np.ndarray, start: int, end: int) -> int:
    """Gives a new bar its slot, and returns which. One slot must be empty."""
    slot = 0 if start < clock[START] else 1
    if slot == 0:
        _move_slot(clock, slots, slot, 1 - slot)
    clock[START + slot] = start
    clock[END + slot] = end
    return slot


def reopen_bar(clock: np.ndarray, slots: np.ndarray, stored: Bars, reported: np.ndarray) -> None:
    """Makes one row of bars the only open one. A covariate's mean is taken to be of as many ticks as the target's."""
    clock[START : START + 2] = stored.start_us, FOREVER
    clock[END : END + 2] = stored.end_us, FOREVER
    slots[:] = 0.0
    bar = stored.values
    count = max(bar[COUNT], 1)
    for channel, value in enumerate([bar[MEAN], *bar[FIRST_COVARIATE:]]):
        if not np.isnan(value):
            sums = slots[0, channel]
            sums[OPEN : CLOSE + 1] = value if channel else bar[OPEN : CLOSE + 1]
            sums[COUNT] = count
            sums[SUM] = value * count if reported[channel] == BY_MEAN else value
            if reported[channel] == BY_ANGLE:
                sums[[SINES, COSINES]] = np.multiply(unit_vector(value), count)


@kernel
def close_bars(row: int, clock: np.ndarray, slots: np.ndarray, reached: int, b_grid: Grid, out: BarBuffer) -> None:
    """Closes for good a series' open bars that end by `reached`, with a mark if that is what closes their B bar."""
    while clock[END] <= reached:
        start = clock[START]
        end = clock[END]
        stored = clock[STORED]
        use = FINAL | (STORE if stored == NOT_STORED else UNDECIDED if stored == BY_BACKFILL else 0)
        _report(slots[0], out.reported, out.values[_next_row(out, row, start, end, use)])
        b_end = _b_end(clock, b_grid)
        clock[CLOSED_UNTIL] = end
        clock[B_END] = FOREVER if b_end == end else b_end
        clock[STORED] = NOT_STORED
        _move_slot(clock, slots, np.int64(1), np.int64(0))  # not literals, which would compile it again
    if clock[B_END] <= reached:
        write_mark(out, row, clock[B_END], np.int64(FINAL))
        clock[CLOSED_UNTIL] = max(clock[CLOSED_UNTIL], clock[B_END])
        clock[B_END] = FOREVER


@kernel
def close_by_heartbeat(row: int, clock: np.ndarray, slots: np.ndarray, time: int, b_grid: Grid, out: BarBuffer) -> None:
    """Writes out the bars that end by `time`. The one that holds the watermark stays open for later ticks."""
    close_bars(row, clock, slots, time if clock[END] == FOREVER else min(time, clock[WATERMARK]), b_grid, out)
    if clock[END] > time or clock[STORED] == BY_BACKFILL:
        return
    b_end = _b_end(clock, b_grid)
    closes_b = b_end <= time and b_end != clock[EARLY_B_END]
    use = (STORE if clock[STORED] == NOT_STORED else 0) | (EARLY if closes_b else 0)
    if use:
        _report(slots[0], out.reported, out.values[_next_row(out, row, clock[START], clock[END], use)])
    if closes_b:
        write_mark(out, row, b_end, np.int64(EARLY))
        clock[EARLY_B_END] = b_end
    clock[B_END] = b_end
    clock[STORED] = BY_HEARTBEAT
    clock[CLOSED_UNTIL] = clock[WATERMARK] + 1  # so that ticks which are sent again are not counted again


@kernel
def _b_end(clock: np.ndarray, b_grid: Grid) -> int:
    """Of the B bar that the earlier open bar is part of."""
    if clock[START] < clock[B_END] != FOREVER:
        return clock[B_END]
    return bar_around(b_grid, clock[START])[1]


@kernel
def _next_row(out: BarBuffer, row: int, start: int, end: int, use: int) -> int:
    at = out.written[0]
    out.written[0] += 1
    out.when[at, 0] = row
    out.when[at, 1] = start
    out.when[at, 2] = end
    out.when[at, 3] = use
    return at


@kernel
def write_mark(out: BarBuffer, row: int, time: int, use: int) -> None:
    mark = out.values[_next_row(out, row, time, time, use)]
    for column in range(len(mark)):
        mark[column] = 0 if column == COUNT else np.nan


@kernel
def _report(slot: np.ndarray, reported: np.ndarray, bar: np.ndarray) -> None:
    for channel in range(len(reported)):
        sums = slot[channel]
        field = reported[channel]
        if not sums[COUNT]:
            value = np.nan
        elif field == SUM:
            value = sums[SUM] + sums[SUM_ERROR]
        elif field == BY_ANGLE and sums[LOW] == sums[HIGH]:
            value = sums[LOW] % TURN
        elif field == BY_ANGLE:
            value = mean_direction(sums[SINES], sums[COSINES], sums[COUNT])
        elif field != BY_MEAN:
            value = sums[field]
        else:  # a constant stays exact
            value = sums[LOW] if sums[LOW] == sums[HIGH] else (sums[SUM] + sums[SUM_ERROR]) / sums[COUNT]
        bar[FIRST_COVARIATE + channel - 1 if channel else MEAN] = value
    bar[COUNT] = slot[0, COUNT]
    for field in range(OPEN, CLOSE + 1):
        bar[field] = slot[0, field] if bar[COUNT] else np.nan


@kernel
def _move_slot(clock: np.ndarray, slots: np.ndarray, source: int, target: int) -> None:
    """Leaves `source` empty."""
    for field in (START, END):
        clock[field + target] = clock[field + source]
        clock[field + source] = FOREVER
    for channel in range(slots.shape[1]):
        for field in range(SLOT_FIELDS):
            slots[target, channel, field] = slots[source, channel, field]
        slots[source, channel, COUNT] = 0
