"""A channel as peaks are sought in it: above its baseline, smoothed, in robust deviations, and pointing up."""

import math
from typing import NamedTuple

import numpy as np

from ..bars.grid import Grid, number_of
from ..kernels import inlined, kernel
from .segments import Rules

LOGARITHM, MEDIAN, DEVIATION, THRESHOLD, DRIFT, PERIOD, BINS, PROFILE = range(8)
"""The columns of a series' scale, which has a row for each channel. The deviation is negative for troughs.

`DRIFT` and `PERIOD` are in bars, and 0 if there is none. The cycle's profile fills `BINS` columns from `PROFILE` on.
"""

_TALLEST = 1e12  # keeps the squares of heights finite, however small the deviation


class Clock(NamedTuple):
    """When each bar of a run was."""

    grid: Grid
    ends_us: np.ndarray
    places: np.ndarray
    """Each bar's number, so that missing ones leave holes."""


def heights_of(clock: Clock, values: np.ndarray, rules: Rules, scale: np.ndarray) -> np.ndarray:
    """From values shaped (bars, channels), heights shaped (channels, bars). NaN stays NaN."""
    heights, scratch = np.empty(values.shape[::-1]), np.empty((3, len(values)))
    for line, own, out in zip(np.ascontiguousarray(values.T), scale, heights, strict=True):
        fill_heights(clock, line, 0, len(line), rules, own, scratch, out)
    return heights


@kernel
def fill_heights(
    clock: Clock,
    values: np.ndarray,
    first: int,
    stop: int,
    rules: Rules,
    scale: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of the rows from `first` to `stop`. Each depends only on those up to it, and not on where the work began."""
    places, levels, start = clock.places, scratch[0], max(first - rules.smoothing + 1, 0)
    oldest = max(start - int(scale[DRIFT]), 0)
    for row in range(oldest, stop):
        level = (math.log(values[row]) if values[row] > 0 else np.nan) if scale[LOGARITHM] else values[row]
        if scale[PERIOD]:
            phase = (number_of(clock.grid, clock.ends_us[row] - 1) + 0.5) / scale[PERIOD] % 1
            level -= scale[PROFILE + int(min(phase * scale[BINS], scale[BINS] - 1))]
        levels[row] = level
    if scale[DRIFT]:
        _less_trailing_median(places, levels, oldest, stop, int(scale[DRIFT]), rules.afresh, scratch[1], scratch[2])
        levels = scratch[2]
    for row in range(first, stop):
        out[row] = smooth = _smoothed(places, levels, row, rules.smoothing)
        if not math.isnan(smooth):
            height = (smooth - scale[MEDIAN]) / scale[DEVIATION] if scale[DEVIATION] else 0.0
            out[row] = max(-_TALLEST, min(height, _TALLEST))


@inlined
def _smoothed(places: np.ndarray, values: np.ndarray, row: int, smoothing: int) -> float:
    """The trailing mean. At the start, and after a hole, the first value stands in for those before it."""
    total = oldest = values[row]
    unbroken = True
    for back in range(1, smoothing):
        unbroken = unbroken and back <= row and places[row - back] == places[row] - back
        unbroken = unbroken and not math.isnan(values[row - back])
        if unbroken:
            oldest = values[row - back]
        total += oldest
    return total / smoothing


@kernel
def _less_trailing_median(
    places: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    bars: int,
    afresh: int,
    ordered: np.ndarray,
    out: np.ndarray,
) -> None:
    """`ordered` holds the known values of the last `bars` bars, rising."""
    count, oldest = 0, first
    for row in range(first, stop):
        if row > first and places[row] - places[row - 1] > afresh:
            count, oldest = 0, row
        while places[oldest] <= places[row] - bars:
            if not math.isnan(values[oldest]):
                count -= 1
                for at in range(count):  # neither loop branches, which is quicker than a search
                    ordered[at] = ordered[at] if ordered[at] < values[oldest] else ordered[at + 1]
            oldest += 1
        out[row] = value = values[row]
        if not math.isnan(value):
            ordered[count], below = np.inf, -np.inf
            count += 1
            for at in range(count):
                below, ordered[at] = ordered[at], min(ordered[at], max(below, value))
            out[row] -= (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
