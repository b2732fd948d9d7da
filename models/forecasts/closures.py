"""The bars of the day or the week in which a series is closed, as a market is at night."""

import numpy as np

from ..bars.grid import Grid, bar_around, number_of
from ..kernels import compiled

LONGEST_CYCLE = 10_080
_STRAY = 0.1
"""A closed bar may still have had ticks this often, against an open one."""
_CLOSED_BY_CHANCE = 0.01


def find_skips(numbers: np.ndarray, day: int, week: int) -> np.ndarray:
    """For each bar of the week or the day, how many closed ones follow it. Empty if none is closed."""
    cycles = [bars for bars in (day, week) if 1 < bars <= LONGEST_CYCLE]
    seen, closed = np.unique(numbers), np.zeros(1, bool)
    for bars in cycles:
        closed = np.resize(closed, bars) | _closed(seen, bars)
    open_slots = np.flatnonzero(~closed)
    if not 0 < len(open_slots) < len(closed):
        return np.empty(0, np.int64)
    following, slots = np.r_[open_slots, open_slots[0] + len(closed)], np.arange(len(closed))
    return following[np.searchsorted(open_slots, slots, side="right")] - slots - 1


def _closed(seen: np.ndarray, bars: int) -> np.ndarray:
    """The slots that have had no ticks, or next to none, in more cycles than chance explains."""
    slots, counts = np.arange(bars), np.bincount(seen % bars, minlength=bars)
    cycles = len(np.unique(seen // bars)) - (slots < seen[0] % bars) - (slots > seen[-1] % bars)
    rare = (counts <= _STRAY * np.median(counts[counts > 0])) & (cycles > 0)
    usual, share = counts[~rare].sum() / (cycles[~rare].sum() + 1), counts / np.maximum(cycles, 1)
    # Chernoff's bound on the chance that an open slot has so few.
    log_chance = (cycles - counts) * np.log((1 - usual) / np.maximum(1 - share, 1e-9))
    log_chance += counts * np.log(usual / np.maximum(share, 1e-9))
    return rare & (log_chance < np.log(_CLOSED_BY_CHANCE * max(rare.sum(), 1) / bars))


@compiled
def next_open(grid: Grid, end_us: int, number: int, skips: np.ndarray) -> int:
    """The start of the first open bar after this one. It goes by the clock, which may be reset on the way."""
    closed = skips[number % len(skips)] if len(skips) else 0
    while closed and number_of(grid, end_us) <= number + closed:
        end_us = bar_around(grid, end_us)[1]
    return end_us
