"""A channel as peaks are sought in it: above its baseline, smoothed, in robust deviations, and pointing up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneScale
from ...schemas.settings.tasks import drift_bars
from ..bars.grid import Grid, bar_around, bar_number
from ..jit import inlined, kernel
from .segments import SegmentRules

LOGARITHM, MEDIAN, DEVIATION, THRESHOLD, DRIFT, PERIOD, BINS, PROFILE = range(8)
"""The columns of a series' scale, which has a row for each channel. The deviation is negative for troughs.

`DRIFT` and `PERIOD` are in bars, and 0 if there is none. The cycle's profile fills `BINS` columns from `PROFILE` on.
"""

_TALLEST = 1e12  # keeps the squares of heights finite, however small the deviation


class BarTimes(NamedTuple):
    """When each bar of a run was."""

    grid: Grid
    ends_us: np.ndarray
    places: np.ndarray
    """Each bar's number, so that missing ones leave holes."""


def compute_heights(clock: BarTimes, values: np.ndarray, rules: SegmentRules, scale: np.ndarray) -> np.ndarray:
    """From values shaped (bars, channels), heights shaped (channels, bars). NaN stays NaN."""
    heights = np.empty(values.shape[::-1])
    scratch = np.empty((3, len(values)))
    for line, own, out in zip(np.ascontiguousarray(values.T), scale, heights, strict=True):
        fill_heights(clock, line, 0, len(line), rules, own, scratch, out)
    return heights


@kernel
def fill_heights(
    clock: BarTimes,
    values: np.ndarray,
    first: int,
    stop: int,
    rules: SegmentRules,
    scale: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of the rows from `first` to `stop`. Each depends only on those up to it, and not on where the work began."""
    places = clock.places
    levels = scratch[0]
    start = max(first - rules.smoothing + 1, 0)
    oldest = max(start - int(scale[DRIFT]), 0)
    for row in range(oldest, stop):
        level = (math.log(values[row]) if values[row] > 0 else np.nan) if scale[LOGARITHM] else values[row]
        if scale[PERIOD]:
            phase = (bar_number(clock.grid, clock.ends_us[row] - 1) + 0.5) / scale[PERIOD] % 1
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
    count = 0
    oldest = first
    for row in range(first, stop):
        if row > first and places[row] - places[row - 1] > afresh:
            count = 0
            oldest = row
        while places[oldest] <= places[row] - bars:
            if not math.isnan(values[oldest]):
                count -= 1
                for at in range(count):  # neither loop branches, which is quicker than a search
                    ordered[at] = ordered[at] if ordered[at] < values[oldest] else ordered[at + 1]
            oldest += 1
        out[row] = value = values[row]
        if not math.isnan(value):
            ordered[count] = np.inf
            below = -np.inf
            count += 1
            for at in range(count):
                below, ordered[at] = ordered[at], min(ordered[at], max(below, value))
            out[row] -= (ordered[(count - 1) // 2] + ordered[count // 2]) / 2


# MERGED models/scenes/placing.py: Numbers bars by their times, so that those which are missing leave holes.


def number_bars(grid: Grid, ends_us: np.ndarray) -> BarTimes:
    clock = BarTimes(grid, np.ascontiguousarray(ends_us), np.empty(len(ends_us), np.int64))
    fill_bar_numbers(*clock)
    return clock


@kernel
def fill_bar_numbers(grid: Grid, ends_us: np.ndarray, places: np.ndarray) -> None:
    """The distance between two neighbours depends on them alone, so any run of a series gets the same distances."""
    place = 0
    step_us = grid.step_us
    for row in range(len(ends_us)):
        apart_us = ends_us[row] - ends_us[row - 1] if row else 0
        # Months and clock changes make bars of other lengths. A trail's blank rows are no time apart.
        if apart_us == step_us or apart_us <= 0 or bar_around(grid, ends_us[row - 1])[1] == ends_us[row]:
            place += 1
        else:
            place += max(2, (apart_us + step_us // 2) // step_us)
        places[row] = place


# MERGED models/scenes/scales.py: A series' scale as it is stored, and as the numbers that the kernels take.


def scale_rows(channels: Sequence[SceneChannel], scales: Sequence[Sequence[SceneScale]], reach: int) -> np.ndarray:
    """(series, channels, columns)"""
    widest = max((len(scale.profile) for own in scales for scale in own), default=0)
    rows = np.zeros((len(scales), len(channels), PROFILE + widest))
    for series, own in zip(rows, scales, strict=True):
        for row, channel, scale in zip(series, channels, own, strict=True):
            bins = len(scale.profile)
            deviation = -scale.deviation if channel.trough else scale.deviation
            row[:DRIFT] = channel.logarithm, scale.median, deviation, channel.threshold
            row[DRIFT : PROFILE + bins] = (
                scale.drifts * drift_bars(reach),
                scale.period * (bins > 0),
                bins,
                *scale.profile,
            )
    return rows


def stored_scale(row: np.ndarray) -> SceneScale:
    return SceneScale(
        median=row[MEDIAN],
        deviation=row[DEVIATION],
        drifts=bool(row[DRIFT]),
        period=row[PERIOD] or 1,
        profile=row[PROFILE : PROFILE + int(row[BINS])].tolist(),
    )
