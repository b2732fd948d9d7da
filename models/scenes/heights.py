"""Turns a channel's values into heights, in which peaks are sought.

A height is a value less its baseline, smoothed, in robust deviations, and signed so that events point up.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneScale
from ...schemas.settings.tasks import drift_bars
from ..bars.grid import Grid, bar_around, bar_number
from ..jit import inlined, kernel
from .segments import SegmentRules

# The columns of a scale, which packs a `SceneChannel` and a `SceneScale` for the kernels. The deviation is negative for
# troughs. `DRIFT` and `PERIOD` are in bars, or 0 for none. The cycle's profile fills `BINS` columns from `PROFILE` on.
LOGARITHM, MEDIAN, DEVIATION, THRESHOLD, DRIFT, PERIOD, BINS, PROFILE = range(8)

SCRATCH_ROWS = 3
"""How many rows of scratch space `fill_heights` needs."""

_MAX_HEIGHT = 1e12  # keeps the squares of heights finite, however small the deviation


def pack_scales(channels: Sequence[SceneChannel], scales: Sequence[Sequence[SceneScale]], reach: int) -> np.ndarray:
    """Converts the stored scales of some series into an array shaped (series, channels, columns)."""
    max_bins = max((len(scale.profile) for series_scales in scales for scale in series_scales), default=0)
    packed = np.zeros((len(scales), len(channels), PROFILE + max_bins))
    for rows, series_scales in zip(packed, scales, strict=True):
        for row, channel, scale in zip(rows, channels, series_scales, strict=True):
            row[LOGARITHM] = channel.logarithm
            row[MEDIAN] = scale.median
            row[DEVIATION] = -scale.deviation if channel.trough else scale.deviation
            row[THRESHOLD] = channel.threshold
            row[DRIFT] = drift_bars(reach) if scale.drifts else 0
            row[PERIOD] = scale.period if scale.profile else 0
            row[BINS] = len(scale.profile)
            row[PROFILE : PROFILE + len(scale.profile)] = scale.profile
    return packed


def unpack_scale(row: np.ndarray) -> SceneScale:
    """Converts one channel's scale, whose deviation must not be negative, into its stored form."""
    return SceneScale(
        median=row[MEDIAN],
        deviation=row[DEVIATION],
        drifts=bool(row[DRIFT]),
        period=row[PERIOD] or 1,
        profile=row[PROFILE : PROFILE + int(row[BINS])].tolist(),
    )


class BarTimes(NamedTuple):
    """The times of a run of one series' bars."""

    grid: Grid
    ends_us: np.ndarray
    bar_numbers: np.ndarray
    """Counted from the start of the run. They skip the bars that are missing."""


def number_bars(grid: Grid, ends_us: np.ndarray) -> BarTimes:
    """Numbers the bars that end at these rising times."""
    times = BarTimes(grid, np.ascontiguousarray(ends_us), np.empty(len(ends_us), np.int64))
    fill_bar_numbers(grid, times.ends_us, times.bar_numbers)
    return times


@kernel
def fill_bar_numbers(grid: Grid, ends_us: np.ndarray, out: np.ndarray) -> None:
    """Writes the bars' numbers. The step between two neighbours depends on them alone, so any run gets the same."""
    step_us = grid.step_us
    number = 0
    for row in range(len(ends_us)):
        apart_us = ends_us[row] - ends_us[row - 1] if row else 0
        # Months and clock changes make bars of other lengths. A lookback's blank rows are no time apart.
        if apart_us == step_us or apart_us <= 0 or bar_around(grid, ends_us[row - 1])[1] == ends_us[row]:
            number += 1
        else:
            number += max(2, (apart_us + step_us // 2) // step_us)
        out[row] = number


def compute_heights(times: BarTimes, values: np.ndarray, rules: SegmentRules, scales: np.ndarray) -> np.ndarray:
    """Returns heights shaped (channels, bars), from values shaped (bars, channels). NaN stays NaN."""
    heights = np.empty(values.shape[::-1])
    scratch = np.empty((SCRATCH_ROWS, len(values)))
    for channel_values, scale, out in zip(np.ascontiguousarray(values.T), scales, heights, strict=True):
        fill_heights(times, channel_values, 0, len(values), rules, scale, scratch, out)
    return heights


@kernel
def fill_heights(
    times: BarTimes,
    values: np.ndarray,
    first: int,
    stop: int,
    rules: SegmentRules,
    scale: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes one channel's heights from row `first` to `stop`. A height depends on no later row, nor on `first`."""
    levels = scratch[0]
    first_averaged = max(first - rules.smoothing + 1, 0)
    oldest = max(first_averaged - int(scale[DRIFT]), 0)
    for row in range(oldest, stop):
        level = values[row]
        if scale[LOGARITHM]:
            level = math.log(level) if level > 0 else np.nan
        if scale[PERIOD]:
            phase = (bar_number(times.grid, times.ends_us[row] - 1) + 0.5) / scale[PERIOD] % 1
            level -= scale[PROFILE + int(min(phase * scale[BINS], scale[BINS] - 1))]
        levels[row] = level

    if scale[DRIFT]:
        detrended = scratch[2]
        _subtract_trailing_median(
            times.bar_numbers, levels, oldest, stop, int(scale[DRIFT]), rules.restart_distance, scratch[1], detrended
        )
        levels = detrended

    for row in range(first, stop):
        mean = _trailing_mean(times.bar_numbers, levels, row, rules.smoothing)
        if math.isnan(mean):
            out[row] = mean
        else:
            height = (mean - scale[MEDIAN]) / scale[DEVIATION] if scale[DEVIATION] else 0.0
            out[row] = max(-_MAX_HEIGHT, min(height, _MAX_HEIGHT))


@inlined
def _trailing_mean(bar_numbers: np.ndarray, values: np.ndarray, row: int, width: int) -> float:
    """Returns the mean of the last `width` bars. At the start and after a gap, the first value is repeated."""
    oldest = values[row]
    total = oldest
    is_unbroken = True
    for lag in range(1, width):
        is_unbroken = is_unbroken and lag <= row and bar_numbers[row - lag] == bar_numbers[row] - lag
        is_unbroken = is_unbroken and not math.isnan(values[row - lag])
        if is_unbroken:
            oldest = values[row - lag]
        total += oldest
    return total / width


@kernel
def _subtract_trailing_median(
    bar_numbers: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    width: int,
    restart_distance: int,
    ordered: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes each value less the median of the last `width` bars, whose known values are kept sorted in `ordered`.

    Removal and insertion each sweep the whole of `ordered` without branching, which is quicker than a search.
    """
    count = 0
    oldest = first
    for row in range(first, stop):
        if row > first and bar_numbers[row] - bar_numbers[row - 1] > restart_distance:
            count = 0
            oldest = row
        while bar_numbers[oldest] <= bar_numbers[row] - width:
            if not math.isnan(values[oldest]):
                count -= 1
                for rank in range(count):
                    ordered[rank] = ordered[rank] if ordered[rank] < values[oldest] else ordered[rank + 1]
            oldest += 1
        value = values[row]
        out[row] = value
        if not math.isnan(value):
            ordered[count] = np.inf
            count += 1
            below = -np.inf
            for rank in range(count):
                displaced = ordered[rank]
                ordered[rank] = min(displaced, max(below, value))
                below = displaced
            out[row] -= (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
