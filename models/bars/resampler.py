"""The engine's first stage: ticks to C bars, in event time, with a watermark for each series."""

from typing import NamedTuple

import numpy as np

from ...schemas.settings.layout import AGGREGATES, Layout
from ...schemas.spans import MINUTE_US
from ..kernels import inlined, kernel
from ..series_arrays import SeriesArrays
from .batches import CLOSE, FIRST_COVARIATE, HIGH, LOW, Bars, Ticks
from .grid import Grid, bar_around, ends_after, grid_of
from .open_bars import (
    B_END,
    BY_MEAN,
    CLOSED_UNTIL,
    END,
    FOREVER,
    FRESH_CLOCK,
    HELD_TIME,
    HELD_VALUE,
    LAST_LEAP,
    NEVER,
    PRIOR_LEAP,
    START,
    SUM,
    WATERMARK,
    Closed,
    add_value,
    close_bars,
    open_bar,
)

LATE, HELD, DISPROVES_HELD = 1, 2, 4
"""Bits of a tick's verdict.

LATE: its bar has closed, so it was not counted.
HELD: it is a series' first, or far ahead of the rest, so it waits in the state until the next tick bears it out.
DISPROVES_HELD: it goes on from the old time, so the tick that was held had a wrong time, and is never counted.
"""

_MOST_ROWS_A_TICK = 12


class Rules(NamedTuple):
    c_grid: Grid
    b_grid: Grid
    lateness_us: int
    far_us: int
    """A tick is held if it leaps further than this, unless its series often does."""


class Resampler:
    """Gives the same bars however the ticks are batched, and in whatever order they arrive within the lateness."""

    def __init__(self, layout: Layout, lateness_us: int) -> None:
        c_step, b_step = layout.layers.finest, layout.layers.step
        c_grid, b_grid = (grid_of(layout, span) for span in (c_step, b_step))
        self._rules = Rules(c_grid, b_grid, lateness_us, max(10 * c_step.us, 2 * b_step.us, MINUTE_US))
        kept = dict(zip(AGGREGATES, (BY_MEAN, SUM, CLOSE, LOW, HIGH), strict=True))
        self._reported = np.array([BY_MEAN] + [kept[channel.aggregate] for channel in layout.channels])
        self.state = SeriesArrays(np.array(FRESH_CLOCK), np.zeros((2, len(self._reported), HELD_VALUE + 1)))

    def follow(self, layout: Layout) -> None:
        """Marks the ends of this layout's B bars from now on. The C bars stay as they are."""
        self._rules = self._rules._replace(b_grid=grid_of(layout))

    def accept_history(self, bars: Bars) -> Bars:
        """Those that lie before their series' open bars. Ticks for them are late from now on."""
        clocks = self.state.integers
        bars = bars[bars.end_us <= clocks[bars.series, START]]
        np.maximum.at(clocks[:, CLOSED_UNTIL], bars.series, bars.end_us)
        return bars

    def fold(self, ticks: Ticks) -> tuple[Bars, np.ndarray]:
        """The bars that these ticks close, and a verdict on each tick: 0 if it was simply counted."""
        if len(ticks) and not 0 <= ticks.series.min() <= ticks.series.max() < len(self.state.integers):
            raise IndexError("a tick belongs to a series that has no row")
        if ticks.values.shape != (len(ticks), len(self._reported)) or len(ticks.time_us) != len(ticks):
            raise ValueError("the ticks have other channels than the layout")
        columns = tuple(np.ascontiguousarray(column) for column in vars(ticks).values())
        verdicts, done = np.zeros(len(ticks), np.uint8), 0
        parts: list[Bars] = []
        while done < len(ticks) or not parts:
            room = min(len(ticks) - done, 1 << 16) + _MOST_ROWS_A_TICK
            when, values = np.empty((room, 3), np.int64), np.empty((room, FIRST_COVARIATE + len(self._reported) - 1))
            out = Closed(when, values, np.zeros(1, np.int64), self._reported)
            done = _fold(self.state.integers, self.state.reals, columns, done, self._rules, out, verdicts)
            parts.append(Bars(when[:, 0], when[:, 1], when[:, 2], values)[: out.written[0]])
        return Bars.join(parts), verdicts

    def holding(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these series has a held tick."""
        return self.state.integers[rows, HELD_TIME] != NEVER

    def next_heartbeats(self, rows: np.ndarray, heard_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """If these series stay silent: when each one's next bar falls due, and the time of the heartbeat to close it.

        `heard_us` is when each one's last tick arrived. The first result is on that clock, or FOREVER if none is open.
        """
        clocks = self.state.integers[rows]
        last, ends = clocks[:, WATERMARK], np.minimum(clocks[:, END], clocks[:, B_END])
        # A held tick that lay in the future when it came is more likely wrong than not: only a tick may bear it out.
        held = clocks[:, HELD_TIME]
        credible = (held != NEVER) & (held <= heard_us + MINUTE_US)
        last[credible], ends[credible] = held[credible], ends_after(self._rules.c_grid, held[credible], 1)
        due_us, is_open = np.full(len(rows), FOREVER), ends != FOREVER
        due_us[is_open] = heard_us[is_open] + (ends[is_open] - last[is_open]) + self._rules.lateness_us
        return due_us, ends


@kernel
def _fold(
    clocks: np.ndarray, slots: np.ndarray, ticks: tuple, first: int, rules: Rules, out: Closed, verdicts: np.ndarray
) -> int:
    """Folds ticks from `first` on, until they or the output's room end. Returns the next tick."""
    series, times, values = ticks
    for tick in range(first, len(times)):
        if out.written[0] + _MOST_ROWS_A_TICK > len(out.when):
            return tick
        row, time = series[tick], times[tick]
        heartbeat = _is_heartbeat(values[tick])
        if clocks[row, HELD_TIME] != NEVER:
            verdicts[tick] = _settle_held(row, clocks[row], slots[row], time, heartbeat, rules, out)
        if heartbeat:
            close_bars(row, clocks[row], slots[row], time, rules.b_grid, out)
        elif time < clocks[row, CLOSED_UNTIL]:
            verdicts[tick] |= LATE
        elif _is_far_ahead(clocks[row], time, rules.far_us):
            verdicts[tick] |= HELD
            clocks[row, HELD_TIME] = time
            for channel in range(values.shape[1]):
                slots[row, 0, channel, HELD_VALUE] = values[tick, channel]
        else:
            verdicts[tick] |= _count(row, clocks[row], slots[row], time, values[tick], rules, out)
    return len(times)


@inlined
def _is_heartbeat(values: np.ndarray) -> bool:
    for channel in range(len(values)):  # noqa: SIM110 (numba has no generator expressions)
        if not np.isnan(values[channel]):
            return False
    return True


@inlined
def _is_far_ahead(clock: np.ndarray, time: int, far_us: int) -> bool:
    """Two long leaps running mark a sparse series. One is only an outage, and widens nothing."""
    return time - clock[WATERMARK] > max(far_us, 2 * min(clock[LAST_LEAP], clock[PRIOR_LEAP]))


@kernel
def _settle_held(
    row: int, clock: np.ndarray, slots: np.ndarray, time: int, heartbeat: bool, rules: Rules, out: Closed
) -> int:
    """Counts the held tick if the next one, at `time`, bears it out. Drops it if that one goes on from before."""
    held = clock[HELD_TIME]
    slack = 0 if heartbeat else rules.far_us if clock[WATERMARK] == NEVER else rules.lateness_us
    if time >= held - slack:
        clock[HELD_TIME] = NEVER
        _count(row, clock, slots, held, slots[0, :, HELD_VALUE], rules, out)
    elif not heartbeat and time >= clock[CLOSED_UNTIL]:
        clock[HELD_TIME] = NEVER
        return DISPROVES_HELD
    return 0


@inlined
def _count(
    row: int, clock: np.ndarray, slots: np.ndarray, time: int, values: np.ndarray, rules: Rules, out: Closed
) -> int:
    """Moves the watermark, closes what it passes, and adds the tick to its bar. Returns LATE if that has closed."""
    if time > clock[WATERMARK]:
        clock[PRIOR_LEAP] = clock[LAST_LEAP]
        clock[LAST_LEAP] = 0 if clock[WATERMARK] == NEVER else time - clock[WATERMARK]
        clock[WATERMARK] = time
    reached = clock[WATERMARK] - rules.lateness_us
    if min(clock[END], clock[B_END]) <= reached:
        close_bars(row, clock, slots, reached, rules.b_grid, out)

    slot = 0 if time < clock[END] else 1
    if not clock[START + slot] <= time < clock[END + slot]:
        start, end = bar_around(rules.c_grid, time)
        if end <= reached:  # a bar that had no ticks has closed all the same
            return LATE
        if clock[END + 1] != FOREVER:  # three at once, where a clock change makes one very short
            if end <= clock[START]:
                return LATE
            close_bars(row, clock, slots, clock[END], rules.b_grid, out)
        slot = open_bar(clock, slots, start, end)

    for channel in range(len(values)):
        if not np.isnan(values[channel]):
            add_value(slots[slot, channel], time - clock[START + slot], values[channel])
    return 0
