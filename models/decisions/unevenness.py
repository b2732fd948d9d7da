"""Measures how uneven a channel's windows are, and replaces single wild values in them.

Shapes are measured in units of a window's own moves. So one wild value flattens all the others for as long as it stays
in a window, and so does a change of scale or offset. Each measure is a ratio, so it is free of level and scale.
"""

import numpy as np

from ...schemas.library.decisions import UNEVENNESS_MEASURES, UNLIMITED
from ...schemas.settings import Layout
from ..bars.windows import WindowBatch
from ..jit import kernel

SPIKE, SLOW_SPIKE, JUMP, BURST, SLOW_BURST, STALL, SHIFT = range(len(UNEVENNESS_MEASURES))

FEWEST_POINTS = 8
_ORDINARY_RANK = 5  # two wild values make four steps, so the fifth largest is an ordinary one
_MEDIAN_POINTS = 5


def despike_and_measure(occasions: WindowBatch, layout: Layout, limits: np.ndarray, strict: bool = False) -> np.ndarray:
    """Replaces wild values in place, and returns (occasions, channels, measures) of what is left.

    `limits` is (channels, measures). The newest B and C points are never replaced, as they may begin a lasting change.
    If `strict`, B and C points are judged by B's ordinary step even where A's is larger.
    """
    measures = np.zeros((len(occasions), *limits.shape))
    windows = occasions.points, occasions.closes, occasions.lagged
    _despike_and_measure(*windows, len(layout.layers.a), limits, strict, measures, np.empty(_ORDINARY_RANK))
    return measures


def measure_window(window: np.ndarray) -> np.ndarray:
    """The measures that one window gives if it stands for both A and B."""
    line = np.ascontiguousarray(window, float).reshape(1, 1, -1, 1).repeat(2, axis=1)
    measures = np.zeros((1, 1, len(UNEVENNESS_MEASURES)))
    limits = np.full(measures.shape[1:], UNLIMITED)
    windows = line, line[..., 0].copy(), np.empty((1, 0))
    _despike_and_measure(*windows, 1, limits, False, measures, np.empty(_ORDINARY_RANK))
    return measures[0, 0]


@kernel
def _despike_and_measure(
    points: np.ndarray,
    closes: np.ndarray,
    recalled: np.ndarray,
    b_scale: int,
    limits: np.ndarray,
    strict: bool,
    measures: np.ndarray,
    largest: np.ndarray,
) -> None:
    """`largest` is room for a window's largest steps."""
    for row in range(len(points)):
        for channel in range(points.shape[3]):
            lines = points[row, :, :, channel]
            a_line = lines[0, _first_known(lines[0]) :]
            b_line = lines[b_scale, _first_known(lines[b_scale]) :]
            if min(len(a_line), len(b_line)) < FEWEST_POINTS:
                continue
            found = measures[row, channel]
            limit = limits[channel]
            # A short window may be quiet by chance, so no ordinary step counts as smaller than A's or B's.
            least_step = max(0.0 if strict else _ordinary_step(a_line, largest), _ordinary_step(b_line, largest))
            for scale in range(points.shape[1]):
                measure = SLOW_SPIKE if scale < b_scale else SPIKE
                newest = _despike(lines[scale], least_step, limit[measure], measure == SLOW_SPIKE, largest)
                found[measure] = max(found[measure], newest)
            if channel == 0:
                for ring in range(closes.shape[1]):
                    newest = _despike(closes[row, ring], least_step, limit[SPIKE], False, largest)
                    found[SPIKE] = max(found[SPIKE], newest)

            b_step = _ordinary_step(b_line, largest)
            a_low, a_high = _extremes(a_line)
            b_low, b_high = _extremes(b_line)
            b_range = b_high - b_low
            whole_range = max(a_high, b_high) - min(a_low, b_low)
            found[JUMP] = _ratio(largest[0], b_step)
            found[BURST] = _ratio(b_range, _range(b_line[: len(b_line) // 2]))
            found[SLOW_BURST] = _ratio(a_high - a_low, _range(a_line[: max(len(a_line) // 3, 4)]))
            found[STALL] = _ratio(b_range, _range(b_line[-max(len(b_line) // 4, 4) :])) if b_range else UNLIMITED
            found[SHIFT] = _ratio(whole_range, b_range)
            if channel == 0:
                _forget_wild(recalled[row], whole_range, limit[SPIKE])


@kernel
def _despike(window: np.ndarray, least_step: float, limit: float, newest_too: bool, largest: np.ndarray) -> float:
    """Moves wild points to their neighbours' median, and returns how far the newest then lies from its own."""
    line = window[_first_known(window) :]
    if len(line) < FEWEST_POINTS:
        return 0.0
    step = max(_ordinary_step(line, largest), least_step)
    last = len(line) - 1
    newest = _ratio(abs(line[last] - _median_around(line, last)), step)
    if newest > limit and not newest_too:
        return newest
    if _ratio(largest[0] * (_MEDIAN_POINTS - 1), step) > limit:  # else no point can be that far from its median
        for index in range(len(line)):
            median = _median_around(line, index)
            if _ratio(abs(line[index] - median), step) > limit:
                line[index] = median
    return 0.0 if newest > limit else newest


@kernel
def _forget_wild(recalled: np.ndarray, usual_range: float, limit: float) -> None:
    """Each earlier season has three values: before, at and after the time that corresponds to now."""
    for first in range(0, len(recalled), 3):
        season = recalled[first : first + 3]
        if np.isnan(season[0] + season[1] + season[2]):
            continue
        median = _median_of_three(season[0], season[1], season[2])
        for index in range(3):
            if usual_range and _ratio(abs(season[index] - median), usual_range) > limit:
                season[index] = np.nan


@kernel
def _ordinary_step(line: np.ndarray, largest: np.ndarray) -> float:
    """Fills `largest` with the largest steps between neighbouring points, in falling order, and returns the last."""
    largest[:] = 0
    for index in range(1, len(line)):
        step = abs(line[index] - line[index - 1])
        for rank in range(len(largest)):
            smaller = min(step, largest[rank])
            largest[rank] = max(step, largest[rank])
            step = smaller
    return largest[-1]


@kernel
def _median_around(line: np.ndarray, index: int) -> float:
    """Of the five points nearest to this one."""
    first = min(max(index - _MEDIAN_POINTS // 2, 0), len(line) - _MEDIAN_POINTS)
    pair = line[first : first + 2]
    other = line[first + 2 : first + 4]
    # Neither the least nor the greatest of four points can be the median of five.
    low = max(min(pair[0], pair[1]), min(other[0], other[1]))
    high = min(max(pair[0], pair[1]), max(other[0], other[1]))
    return _median_of_three(low, high, line[first + 4])


@kernel
def _median_of_three(first: float, second: float, third: float) -> float:
    return max(min(first, second), min(max(first, second), third))


@kernel
def _first_known(line: np.ndarray) -> int:
    """A window is NaN before its oldest point."""
    first = 0
    while first < len(line) and np.isnan(line[first]):
        first += 1
    return first


@kernel
def _range(line: np.ndarray) -> float:
    low, high = _extremes(line)
    return high - low


@kernel
def _extremes(line: np.ndarray) -> tuple[float, float]:
    """A plain loop: with the array's own `min` and `max`, loading this from the cache would import the compiler."""
    low = high = line[0]
    for value in line:
        low = min(low, value)
        high = max(high, value)
    return low, high


@kernel
def _ratio(size: float, usual: float) -> float:
    if size == 0:
        return 0.0
    return UNLIMITED if size >= UNLIMITED * usual else size / usual
