"""Each channel's events: a peak, and the bars on each side that belong to it."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import kernel

CHANNEL, START, PEAK, END = range(4)
"""The columns of an array of segments. The last three are rows of the bars, and `END` is included."""

_FOOT = 0.1  # of the peak's height


class SegmentRules(NamedTuple):
    reach: int
    smoothing: int
    gaps: int
    windows: bool
    """The paper's rule: the whole reach of every strict local maximum."""
    afresh: int = 2**62
    """A series starts afresh where neighbouring bars lie further apart than this."""


def find_segments(places: np.ndarray, heights: np.ndarray, thresholds: np.ndarray, rules: SegmentRules) -> np.ndarray:
    """By channel, and then in order of time."""
    segments = np.empty((heights.size, 4), np.int64)  # memory that is never written costs nothing
    return segments[: _fill_segments(places, heights, np.ascontiguousarray(thresholds), rules, segments)].copy()


@kernel
def _side(places: np.ndarray, heights: np.ndarray, peak: int, way: int, rules: SegmentRules) -> tuple[int, int]:
    """On one side of a peak: the bars within reach that are not missing, and the segment's last. -1 if no peak."""
    top = heights[peak]
    known = 0
    last = peak
    is_open = True
    row = peak + way
    while True:
        if not 0 <= row < len(places) or (places[row] - places[row - way]) * way > rules.afresh:
            # An event that is seen down to its foot misses nothing beyond the series' ends.
            return known if is_open else known + rules.reach - (places[row - way] - places[peak]) * way, last
        if (places[row] - places[peak]) * way > rules.reach:
            return known, last
        height = heights[row]
        if not math.isnan(height):
            # Of equal heights, the earliest is the dominant peak.
            is_rival = height > top or (height == top and (way < 0 or rules.windows))
            if is_rival and not (rules.windows and known):
                return 0, -1
            known += 1
            if is_open:
                last = row
                is_open = rules.windows or height > _FOOT * top
        row += way


@kernel
def segment_around(places: np.ndarray, heights: np.ndarray, peak: int, rules: SegmentRules) -> tuple[int, int]:
    """The first and last rows, for a bar above the threshold. Both are -1 if it is no peak, or gaps cancel it."""
    after, end = _side(places, heights, peak, 1, rules)
    if end < 0:
        return -1, -1
    before, start = _side(places, heights, peak, -1, rules)
    return (start, end) if start >= 0 and before + after >= 2 * rules.reach - rules.gaps else (-1, -1)


@kernel
def _fill_segments(
    places: np.ndarray, heights: np.ndarray, thresholds: np.ndarray, rules: SegmentRules, out: np.ndarray
) -> int:
    count = 0
    for channel in range(len(heights)):
        own = heights[channel]
        for row in range(len(places)):
            if own[row] > thresholds[channel]:
                start, end = segment_around(places, own, row, rules)
                if start >= 0:
                    out[count, CHANNEL] = channel
                    out[count, START] = start
                    out[count, PEAK] = row
                    out[count, END] = end
                    count += 1
    return count
