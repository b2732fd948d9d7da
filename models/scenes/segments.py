"""Finds each channel's segments: a peak above the threshold, and the bars on each side that belong to it."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import kernel

# The columns of an array of segments. The last three are rows of the bars, and the row `END` is included.
CHANNEL, START, PEAK, END = range(4)

NO_PEAK = -1

_FOOT_SHARE = 0.1  # a segment ends where it falls to this share of its peak's height


class SegmentRules(NamedTuple):
    """The settings that define a segment, in a form that kernels take. All lengths are in bars."""

    reach: int
    """How far a segment may run on each side of its peak."""
    smoothing: int
    """The width of the trailing mean."""
    max_missing: int
    """How many bars within reach of a peak may be missing."""
    fixed_windows: bool
    """Whether to use the paper's rule, which takes the whole reach of every strict local maximum."""
    restart_distance: int = 2**62
    """A series starts afresh where neighbouring bars lie further apart than this."""


def find_segments(
    bar_numbers: np.ndarray, heights: np.ndarray, thresholds: np.ndarray, rules: SegmentRules
) -> np.ndarray:
    """Returns the segments of heights shaped (channels, bars), by channel and then in order of time.

    >>> heights = np.array([[0.0, 0, 0, 1, 5, 3, 4, 0, 0, 0, 0]])
    >>> rules = SegmentRules(reach=3, smoothing=1, max_missing=0, fixed_windows=False)
    >>> find_segments(np.arange(11), heights, np.array([2.0]), rules).tolist()
    [[0, 2, 4, 7]]
    """
    segments = np.empty((heights.size, END + 1), np.int64)  # memory that is never written costs nothing
    count = _fill_segments(bar_numbers, heights, np.ascontiguousarray(thresholds), rules, segments)
    return segments[:count].copy()


@kernel
def _fill_segments(
    bar_numbers: np.ndarray, heights: np.ndarray, thresholds: np.ndarray, rules: SegmentRules, out: np.ndarray
) -> int:
    count = 0
    for channel in range(len(heights)):
        channel_heights = heights[channel]
        for row in range(len(bar_numbers)):
            if channel_heights[row] > thresholds[channel]:
                start, end = segment_around(bar_numbers, channel_heights, row, rules)
                if start != NO_PEAK:
                    out[count, CHANNEL] = channel
                    out[count, START] = start
                    out[count, PEAK] = row
                    out[count, END] = end
                    count += 1
    return count


@kernel
def segment_around(bar_numbers: np.ndarray, heights: np.ndarray, peak: int, rules: SegmentRules) -> tuple[int, int]:
    """Returns the first and last rows of the segment around a bar that is above the threshold.

    Both are `NO_PEAK` if the bar is not a peak, or if too many bars near it are missing.
    """
    known_after, end = _scan_side(bar_numbers, heights, peak, 1, rules)
    if end == NO_PEAK:
        return NO_PEAK, NO_PEAK
    known_before, start = _scan_side(bar_numbers, heights, peak, -1, rules)
    if start == NO_PEAK or known_before + known_after < 2 * rules.reach - rules.max_missing:
        return NO_PEAK, NO_PEAK
    return start, end


@kernel
def _scan_side(
    bar_numbers: np.ndarray, heights: np.ndarray, peak: int, direction: int, rules: SegmentRules
) -> tuple[int, int]:
    """Scans one side of a peak. Returns how many bars within reach are known, and the segment's outermost row.

    That row is `NO_PEAK` if another bar dominates the peak.
    """
    peak_height = heights[peak]
    known = 0
    outermost = peak
    is_growing = True
    row = peak + direction
    while True:
        previous = row - direction
        is_inside = 0 <= row < len(bar_numbers)
        if not is_inside or (bar_numbers[row] - bar_numbers[previous]) * direction > rules.restart_distance:
            if not is_growing:  # an event that was seen down to its foot misses nothing beyond the series' end
                known += rules.reach - (bar_numbers[previous] - bar_numbers[peak]) * direction
            return known, outermost
        if (bar_numbers[row] - bar_numbers[peak]) * direction > rules.reach:
            return known, outermost
        height = heights[row]
        if not math.isnan(height):
            # Of equal heights, the earliest is the peak. Under the paper's rule, only the nearest bar can dominate.
            dominates = height > peak_height or (height == peak_height and (direction < 0 or rules.fixed_windows))
            if dominates and not (rules.fixed_windows and known):
                return 0, NO_PEAK
            known += 1
            if is_growing:
                outermost = row
                is_growing = rules.fixed_windows or height > _FOOT_SHARE * peak_height
        row += direction
