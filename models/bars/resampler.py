"""The engine's first stage: ticks to C bars, in event time, with a watermark for each series."""

import numpy as np
from numba import njit

from ...schemas.settings.layout import AGGREGATES, Layout
from ...schemas.spans import MINUTE_US
from ..series_arrays import SeriesArrays
from .batches import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN, Bars, Ticks
from .grid import Grid, bar_around, make_grid

LATE, HELD, DISPROVES_HELD = 1, 2, 4
"""Bits of a tick's verdict.

LATE: its bar has closed, so it was not counted.
HELD: it is a series' first, or far ahead of the rest, so it waits in the state until the next tick bears it out.
DISPROVES_HELD: it goes on from the old time, so the tick that was held had a wrong time, and is never counted.
"""

NEVER, FOREVER = -(2**62), 2**62

# A series' whole numbers. It has two slots for open bars, the earlier first. An empty slot starts and ends FOREVER.
WATERMARK, LAST_LEAP, CLOSED_UNTIL, B_END, HELD_TIME, START, _, END, _ = range(9)
# Its real numbers: these for each channel of each slot. Times are from the bar's start.
SUM, SUM_ERROR, OPEN_TIME, CLOSE_TIME, HELD_VALUE = MEAN, 6, 7, 8, 9


class Resampler:
    """Gives the same bars however the ticks are batched, and in whatever order they arrive within the lateness."""

    def __init__(self, layout: Layout, lateness_us: int) -> None:
        finest, step = layout.layers.finest, layout.layers.step
        self._c_grid, self._b_grid = (make_grid(s, layout.timezone, layout.session_start_us) for s in (finest, step))
        self._lateness_us = lateness_us
        self._far_us = max(10 * finest.us, 2 * step.us, MINUTE_US)
        # Of a covariate's slot, the number that its bar reports.
        kept = dict(zip(AGGREGATES, (-1, SUM, CLOSE, LOW, HIGH), strict=True))
        self._reported = np.array([-1] + [kept[channel.aggregate] for channel in layout.channels])
        fresh_clock = np.array([NEVER, 0, NEVER, FOREVER, NEVER, FOREVER, FOREVER, FOREVER, FOREVER])
        self.state = SeriesArrays(fresh_clock, np.zeros((2, len(self._reported), HELD_VALUE + 1)))

    def fold(self, ticks: Ticks) -> tuple[Bars, np.ndarray]:
        """The bars that these ticks close, and a verdict on each tick: 0 if it was simply counted."""
        if len(ticks) and not 0 <= ticks.series.min() <= ticks.series.max() < len(self.state.integers):
            raise IndexError("a tick belongs to a series that has no row")
        if ticks.values.shape != (len(ticks), len(self._reported)):
            raise ValueError("the ticks have other channels than the layout")
        verdicts, parts, done = np.zeros(len(ticks), np.uint8), [], 0
        while done < len(ticks) or not parts:
            room = min(len(ticks) - done, 1 << 16) + 2 * _MOST_ROWS_A_TICK
            when, values = np.empty((room, 3), np.int64), np.empty((room, FIRST_COVARIATE + len(self._reported) - 1))
            done, rows = _fold(
                self.state.integers,
                self.state.reals,
                ticks.series,
                ticks.time_us,
                ticks.values,
                done,
                self._c_grid,
                self._b_grid,
                self._lateness_us,
                self._far_us,
                self._reported,
                when,
                values,
                verdicts,
            )
            parts.append(Bars(when[:rows, 0], when[:rows, 1], when[:rows, 2], values[:rows]))
        return Bars.join(parts), verdicts


_MOST_ROWS_A_TICK = 8


@njit(cache=True)
def _fold(
    clocks: np.ndarray,
    slots: np.ndarray,
    series: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    first: int,
    c_grid: Grid,
    b_grid: Grid,
    lateness: int,
    far: int,
    reported: np.ndarray,
    out_when: np.ndarray,
    out_values: np.ndarray,
    verdicts: np.ndarray,
) -> tuple[int, int]:
    """Folds ticks from `first` on, until they or the output's room end. Returns the next tick and the rows written."""
    channels, rows, tick, replaying = values.shape[1], 0, first, False
    while tick < len(times) and (replaying or rows + _MOST_ROWS_A_TICK <= len(out_when)):
        row, time = series[tick], times[tick]
        heartbeat = True
        for channel in range(channels):
            heartbeat &= np.isnan(values[tick, channel])
        watermark, held = clocks[row, WATERMARK], clocks[row, HELD_TIME]

        # A held tick that this one bears out is counted first, in a turn of the loop of its own.
        was_replaying, replaying = replaying, False
        if held != NEVER and not was_replaying:
            if time >= held - (0 if heartbeat else far if watermark == NEVER else lateness):
                time, heartbeat, replaying = held, False, True
                clocks[row, HELD_TIME] = NEVER
            elif not heartbeat and time >= clocks[row, CLOSED_UNTIL]:
                verdicts[tick] = DISPROVES_HELD
                clocks[row, HELD_TIME] = NEVER
        index = tick
        tick += not replaying

        if heartbeat:
            reached = time
        elif time < clocks[row, CLOSED_UNTIL]:
            verdicts[index] |= LATE
            continue
        elif not replaying and time - watermark > max(far, 2 * clocks[row, LAST_LEAP]):
            verdicts[index] |= HELD
            clocks[row, HELD_TIME] = time
            for channel in range(channels):
                slots[row, 0, channel, HELD_VALUE] = values[index, channel]
            continue
        else:
            if time > watermark:
                clocks[row, LAST_LEAP] = 0 if watermark == NEVER else time - watermark
                clocks[row, WATERMARK] = watermark = time
            reached = watermark - lateness

        if min(clocks[row, END], clocks[row, B_END]) <= reached:
            rows = _close(clocks, slots, row, reached, b_grid, reported, out_when, out_values, rows)
        if heartbeat:
            continue

        slot = 0 if time < clocks[row, END] else 1
        if time < clocks[row, START + slot] or time >= clocks[row, END + slot]:
            start, end = bar_around(c_grid, time)
            if end <= reached:  # a bar that had no ticks has closed all the same
                verdicts[index] |= LATE
                continue
            if clocks[row, END + 1] != FOREVER:  # three at once, where a clock change makes one very short
                if end <= clocks[row, START]:
                    verdicts[index] |= LATE
                    continue
                rows = _close(clocks, slots, row, clocks[row, END], b_grid, reported, out_when, out_values, rows)
            slot = 0 if start < clocks[row, START] else 1
            if slot == 0:
                _move_slot(clocks, slots, row, slot, 1 - slot)
            clocks[row, START + slot], clocks[row, END + slot] = start, end

        offset = time - clocks[row, START + slot]
        for channel in range(channels):
            value = slots[row, 0, channel, HELD_VALUE] if replaying else values[index, channel]
            if np.isnan(value):
                continue
            at = (row, slot, channel)
            if slots[(*at, COUNT)] == 0:
                slots[(*at, SUM)] = slots[(*at, SUM_ERROR)] = 0.0
                slots[(*at, HIGH)] = slots[(*at, LOW)] = value
                slots[(*at, OPEN_TIME)], slots[(*at, CLOSE_TIME)] = np.inf, -np.inf
            # Knuth's two-sum keeps what rounding drops, so that the mean does not depend on the order of arrival.
            before = slots[(*at, SUM)]
            total = before + value
            added = total - before
            slots[(*at, SUM_ERROR)] += (before - (total - added)) + (value - added)
            slots[(*at, SUM)] = total
            slots[(*at, COUNT)] += 1
            slots[(*at, HIGH)] = max(slots[(*at, HIGH)], value)
            slots[(*at, LOW)] = min(slots[(*at, LOW)], value)
            if offset < slots[(*at, OPEN_TIME)]:
                slots[(*at, OPEN_TIME)], slots[(*at, OPEN)] = offset, value
            if offset >= slots[(*at, CLOSE_TIME)]:
                slots[(*at, CLOSE_TIME)], slots[(*at, CLOSE)] = offset, value
    return tick, rows


@njit(cache=True)
def _move_slot(clocks: np.ndarray, slots: np.ndarray, row: int, source: int, target: int) -> None:
    """Leaves `source` empty."""
    for field in (START, END):
        clocks[row, field + target], clocks[row, field + source] = clocks[row, field + source], FOREVER
    for channel in range(slots.shape[2]):
        for field in range(HELD_VALUE):
            slots[row, target, channel, field] = slots[row, source, channel, field]
        slots[row, source, channel, COUNT] = 0


@njit(cache=True)
def _close(
    clocks: np.ndarray,
    slots: np.ndarray,
    row: int,
    reached: int,
    b_grid: Grid,
    reported: np.ndarray,
    out_when: np.ndarray,
    out_values: np.ndarray,
    rows: int,
) -> int:
    """Writes out a series' open bars that end by `reached`, and a mark if that is what closes their B bar."""
    while clocks[row, END] <= reached:
        start, end = clocks[row, START], clocks[row, END]
        out_when[rows, 0], out_when[rows, 1], out_when[rows, 2] = row, start, end
        for channel in range(len(reported)):
            sums = slots[row, 0, channel]
            total = sums[SUM] + sums[SUM_ERROR] if sums[COUNT] else np.nan
            mean = sums[LOW] if sums[LOW] == sums[HIGH] else total / max(sums[COUNT], 1)  # a constant stays exact
            field = reported[channel]
            value = total if field == SUM or not sums[COUNT] else mean if field < 0 else sums[field]
            out_values[rows, FIRST_COVARIATE + channel - 1 if channel else MEAN] = value
        out_values[rows, COUNT] = count = slots[row, 0, 0, COUNT]
        for field in range(OPEN, CLOSE + 1):
            out_values[rows, field] = slots[row, 0, 0, field] if count else np.nan
        rows += 1
        b_end = clocks[row, B_END]
        if b_end == FOREVER or b_end <= start:
            b_end = bar_around(b_grid, start)[1]
        clocks[row, CLOSED_UNTIL], clocks[row, B_END] = end, FOREVER if b_end == end else b_end
        _move_slot(clocks, slots, row, np.int64(1), np.int64(0))  # not literals, which would compile it again
    if clocks[row, B_END] <= reached:
        out_when[rows, 0], out_when[rows, 1], out_when[rows, 2] = row, clocks[row, B_END], clocks[row, B_END]
        for column in range(out_values.shape[1]):
            out_values[rows, column] = 0 if column == COUNT else np.nan
        clocks[row, B_END] = FOREVER
        rows += 1
    return rows
