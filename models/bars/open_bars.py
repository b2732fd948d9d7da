"""A series' open bars: the layout of its rows, and the kernels that open, fill and close them."""

from typing import NamedTuple

import numpy as np

from ..kernels import inlined, kernel
from .batches import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN
from .grid import Grid, bar_around

NEVER, FOREVER = -(2**62), 2**62

# A series' whole numbers. It has two slots for open bars, the earlier first. An empty slot starts and ends FOREVER.
WATERMARK, LAST_LEAP, PRIOR_LEAP, CLOSED_UNTIL, B_END, HELD_TIME, START, _, END, _ = range(10)
FRESH_CLOCK = (NEVER, 0, 0, NEVER, FOREVER, NEVER, FOREVER, FOREVER, FOREVER, FOREVER)
# Its real numbers: these for each channel of each slot. Times are from the bar's start.
SUM, SUM_ERROR, OPEN_TIME, CLOSE_TIME, HELD_VALUE = MEAN, 6, 7, 8, 9

BY_MEAN = -1


class Closed(NamedTuple):
    """Room for the bars that close."""

    when: np.ndarray
    """(room, 3): the series, the start and the end."""
    values: np.ndarray
    written: np.ndarray
    """One number: how many rows are filled."""
    reported: np.ndarray
    """For each channel, the number of its slot that its bar reports, or BY_MEAN."""


@inlined
def add_value(sums: np.ndarray, offset_us: int, value: float) -> None:
    """Counts one value into one channel of one slot."""
    if sums[COUNT] == 0:
        sums[SUM] = sums[SUM_ERROR] = 0.0
        sums[HIGH] = sums[LOW] = value
        sums[OPEN_TIME], sums[CLOSE_TIME] = np.inf, -np.inf
    # Knuth's two-sum keeps what rounding drops, so that the mean does not depend on the order of arrival.
    before = sums[SUM]
    total = before + value
    added = total - before
    sums[SUM_ERROR] += (before - (total - added)) + (value - added)
    sums[SUM] = total
    sums[COUNT] += 1
    sums[HIGH], sums[LOW] = max(sums[HIGH], value), min(sums[LOW], value)
    if offset_us < sums[OPEN_TIME]:
        sums[OPEN_TIME], sums[OPEN] = offset_us, value
    if offset_us >= sums[CLOSE_TIME]:
        sums[CLOSE_TIME], sums[CLOSE] = offset_us, value


@kernel
def open_bar(clock: np.ndarray, slots: np.ndarray, start: int, end: int) -> int:
    """Gives a new bar its slot, and returns which. One slot must be empty."""
    slot = 0 if start < clock[START] else 1
    if slot == 0:
        _move_slot(clock, slots, slot, 1 - slot)
    clock[START + slot], clock[END + slot] = start, end
    return slot


@kernel
def close_bars(row: int, clock: np.ndarray, slots: np.ndarray, reached: int, b_grid: Grid, out: Closed) -> None:
    """Writes out a series' open bars that end by `reached`, and a mark if that is what closes their B bar."""
    while clock[END] <= reached:
        start, end = clock[START], clock[END]
        _report(slots[0], out.reported, out.values[_next_row(out, row, start, end)])
        b_end = clock[B_END]
        if b_end == FOREVER or b_end <= start:
            b_end = bar_around(b_grid, start)[1]
        clock[CLOSED_UNTIL], clock[B_END] = end, FOREVER if b_end == end else b_end
        _move_slot(clock, slots, np.int64(1), np.int64(0))  # not literals, which would compile it again
    if clock[B_END] <= reached:
        mark = out.values[_next_row(out, row, clock[B_END], clock[B_END])]
        for column in range(len(mark)):
            mark[column] = 0 if column == COUNT else np.nan
        clock[CLOSED_UNTIL], clock[B_END] = clock[B_END], FOREVER


@kernel
def _next_row(out: Closed, row: int, start: int, end: int) -> int:
    at = out.written[0]
    out.written[0] += 1
    out.when[at, 0], out.when[at, 1], out.when[at, 2] = row, start, end
    return at


@kernel
def _report(slot: np.ndarray, reported: np.ndarray, bar: np.ndarray) -> None:
    for channel in range(len(reported)):
        sums, field = slot[channel], reported[channel]
        if not sums[COUNT]:
            value = np.nan
        elif field == SUM:
            value = sums[SUM] + sums[SUM_ERROR]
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
        clock[field + target], clock[field + source] = clock[field + source], FOREVER
    for channel in range(slots.shape[1]):
        for field in range(HELD_VALUE):
            slots[target, channel, field] = slots[source, channel, field]
        slots[source, channel, COUNT] = 0
