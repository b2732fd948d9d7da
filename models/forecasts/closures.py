"""The bars of the day or the week in which a series is closed, as a market is at night."""

import numpy as np

from ..bars.grid import Grid, bar_around, bar_number
from ..jit import compiled

LONGEST_CYCLE = 10_080
_STRAY_SHARE = 0.1
"""A closed bar may still have had ticks this often, relative to an open one."""
_CLOSED_BY_CHANCE = 0.01


def find_skips(numbers: np.ndarray, day: int, week: int) -> np.ndarray:
    """For each bar of the week or the day, how many closed ones follow it. Empty if none is closed.

    `numbers` are those of the bars that had ticks, and `day` and `week` are in bars.

    >>> days = np.arange(70)
    >>> find_skips(days[days % 7 < 5], day=1, week=7).tolist()
    [0, 0, 0, 0, 2, 1, 0]
    """
    cycles = [bars for bars in (day, week) if 1 < bars <= LONGEST_CYCLE]
    seen = np.unique(numbers)
    closed = np.zeros(1, bool)
    for bars in cycles:
        closed = np.resize(closed, bars) | _closed_slots(seen, bars)
    open_slots = np.flatnonzero(~closed)
    if not 0 < len(open_slots) < len(closed):
        return np.empty(0, np.int64)
    following = np.r_[open_slots, open_slots[0] + len(closed)]
    slots = np.arange(len(closed))
    return following[np.searchsorted(open_slots, slots, side="right")] - slots - 1


def _closed_slots(seen: np.ndarray, bars: int) -> np.ndarray:
    """The slots that have had no ticks, or next to none, in more cycles than chance explains."""
    slots = np.arange(bars)
    counts = np.bincount(seen % bars, minlength=bars)
    cycles = len(np.unique(seen // bars)) - (slots < seen[0] % bars) - (slots > seen[-1] % bars)
    rare = (counts <= _STRAY_SHARE * np.median(counts[counts > 0])) & (cycles > 0)
    usual = counts[~rare].sum() / (cycles[~rare].sum() + 1)
    share = counts / np.maximum(cycles, 1)
    # Chernoff's bound on the chance that an open slot has so few.
    log_chance = (cycles - counts) * np.log((1 - usual) / np.maximum(1 - share, 1e-9))
    log_chance += counts * np.log(usual / np.maximum(share, 1e-9))
    return rare & (log_chance < np.log(_CLOSED_BY_CHANCE * max(rare.sum(), 1) / bars))


@compiled
def next_open(grid: Grid, end_us: int, number: int, skips: np.ndarray) -> int:
    """The start of the first open bar after this one. It goes by the clock, which may be reset on the way."""
    closed = skips[number % len(skips)] if len(skips) else 0
    while closed and bar_number(grid, end_us) <= number + closed:
        end_us = bar_around(grid, end_us)[1]
    return bar_around(grid, end_us)[0]  # a market's next bar may start long after its last has ended


@compiled
def _fill_targets(
    grid: Grid, times_us: np.ndarray, skips: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray
) -> None:
    for row, end_us in enumerate(times_us):
        if row and end_us == times_us[row - 1]:  # the series of a live batch mostly close together
            for step in range(ends_us.shape[1]):
                starts_us[row, step] = starts_us[row - 1, step]
                ends_us[row, step] = ends_us[row - 1, step]
            continue
        for step in range(ends_us.shape[1]):
            start_us, end_us = bar_around(grid, next_open(grid, end_us, bar_number(grid, end_us - 1), skips))
            starts_us[row, step] = start_us
            ends_us[row, step] = end_us


def next_targets(grid: Grid, skips: np.ndarray, steps: int, times_us: np.ndarray) -> np.ndarray:
    """Returns (2, closes, steps): the starts and the ends of the open bars that follow each close."""
    targets_us = np.empty((2, len(times_us), steps), np.int64)
    _fill_targets(grid, np.ascontiguousarray(times_us), skips, *targets_us)
    return targets_us
