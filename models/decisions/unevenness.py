"""The kernels that despike a channel's windows and measure how uneven they are.

Windows are normalised by their own moves. So one wild value flattens all the others for as long as it stays in a
window, and so does a change of scale or offset. Each measure is a ratio, so it is free of level and scale.
`InputLimits.unevenness` defines the seven, and `InputLimits.reversal` an eighth.
"""

from typing import NamedTuple

import numpy as np

from ...schemas.library.decisions import UNEVENNESS_MEASURES, UNLIMITED
from ...schemas.settings import Layout
from ..bars.normalise import extremes_of
from ..bars.windows import WindowBatch, b_scale
from ..jit import kernel

SPIKE, SLOW_SPIKE, JUMP, BURST, SLOW_BURST, STALL, SHIFT = range(len(UNEVENNESS_MEASURES))

MIN_POINTS = 8
"""A shorter window is neither despiked nor measured."""

_ORDINARY_RANK = 5  # two wild values make four steps, so the fifth largest is an ordinary one
_MEDIAN_POINTS = 5


class _Despiking(NamedTuple):
    """The settings of one pass over a batch, and its scratch space."""

    b_scale: int
    limits: np.ndarray
    strict: bool
    largest_steps: np.ndarray


def despike_and_measure(batch: WindowBatch, layout: Layout, limits: np.ndarray, strict: bool = False) -> np.ndarray:
    """Replaces wild values in place, and returns (rows, channels, measures) of what is left.

    `limits` is (channels, measures). The newest B and C points are never replaced, as they may begin a lasting change.
    If `strict`, B and C points are compared with B's ordinary step even where A's is larger.
    """
    measures = np.zeros((len(batch), *limits.shape))
    despiking = _Despiking(b_scale(layout), limits, strict, np.empty(_ORDINARY_RANK))
    _despike_and_measure(batch.points, batch.closes, batch.lagged, despiking, measures)
    return measures


def remove_reversals(batch: WindowBatch, layout: Layout, limits: np.ndarray) -> np.ndarray:
    """Replaces each B or C point that reverses by more than its channel's limit. Returns (rows, channels): the largest.

    `InputLimits.reversal` defines the measure. The newest points are never replaced.
    """
    reversals = np.zeros((len(batch), len(limits)))
    _remove_reversals(batch.points, batch.closes, b_scale(layout), limits, np.empty(_ORDINARY_RANK), reversals)
    return reversals


def measure_window(window: np.ndarray) -> np.ndarray:
    """Returns the measures of a single window, which stands for both A and B."""
    points = np.ascontiguousarray(window, float).reshape(1, 1, -1, 1).repeat(2, axis=1)
    measures = np.zeros((1, 1, len(UNEVENNESS_MEASURES)))
    no_limits = np.full(measures.shape[1:], UNLIMITED)
    despiking = _Despiking(b_scale=1, limits=no_limits, strict=False, largest_steps=np.empty(_ORDINARY_RANK))
    _despike_and_measure(points, points[..., 0].copy(), np.empty((1, 0)), despiking, measures)
    return measures[0, 0]


@kernel
def _despike_and_measure(
    points: np.ndarray, closes: np.ndarray, lagged: np.ndarray, despiking: _Despiking, all_measures: np.ndarray
) -> None:
    largest = despiking.largest_steps
    for row in range(len(points)):
        for channel in range(points.shape[3]):
            windows = points[row, :, :, channel]
            a_window = windows[0, _first_known(windows[0]) :]
            b_window = windows[despiking.b_scale, _first_known(windows[despiking.b_scale]) :]
            if min(len(a_window), len(b_window)) < MIN_POINTS:
                continue
            measures = all_measures[row, channel]
            limits = despiking.limits[channel]
            is_target = channel == 0

            # A short window may be quiet by chance, so no ordinary step counts as smaller than A's or B's.
            a_step = 0.0 if despiking.strict else _ordinary_step(a_window, largest)
            min_step = max(a_step, _ordinary_step(b_window, largest))
            for scale in range(len(windows)):
                is_a = scale < despiking.b_scale
                measure = SLOW_SPIKE if is_a else SPIKE
                spike = _despike(windows[scale], min_step, limits[measure], is_a, largest)
                measures[measure] = max(measures[measure], spike)
            if is_target:
                for ring in range(closes.shape[1]):
                    spike = _despike(closes[row, ring], min_step, limits[SPIKE], False, largest)
                    measures[SPIKE] = max(measures[SPIKE], spike)

            joint_range = _measure_changes(a_window, b_window, largest, measures)
            if is_target:
                _drop_wild_lags(lagged[row], joint_range, limits[SPIKE])


@kernel
def _measure_changes(a_window: np.ndarray, b_window: np.ndarray, largest: np.ndarray, measures: np.ndarray) -> float:
    """Fills in every measure but the two of spikes. Returns the range of both windows together."""
    b_step = _ordinary_step(b_window, largest)
    a_low, a_high = extremes_of(a_window)
    b_low, b_high = extremes_of(b_window)
    b_range = b_high - b_low
    joint_range = max(a_high, b_high) - min(a_low, b_low)
    measures[JUMP] = _ratio(largest[0], b_step)
    measures[BURST] = _ratio(b_range, _range(b_window[: len(b_window) // 2]))
    measures[SLOW_BURST] = _ratio(a_high - a_low, _range(a_window[: max(len(a_window) // 3, 4)]))
    measures[STALL] = _ratio(b_range, _range(b_window[-max(len(b_window) // 4, 4) :])) if b_range else UNLIMITED
    measures[SHIFT] = _ratio(joint_range, b_range)
    return joint_range


@kernel
def _despike(window: np.ndarray, min_step: float, limit: float, replace_newest: bool, largest: np.ndarray) -> float:
    """Moves wild points to their neighbours' median. Returns how far the newest then lies from its own, in steps."""
    values = window[_first_known(window) :]
    if len(values) < MIN_POINTS:
        return 0.0
    step = max(_ordinary_step(values, largest), min_step)
    last = len(values) - 1
    newest_spike = _ratio(abs(values[last] - _median_around(values, last)), step)
    if newest_spike > limit and not replace_newest:
        return newest_spike
    if _ratio(largest[0] * (_MEDIAN_POINTS - 1), step) > limit:  # else no point can be that far from its median
        for index in range(len(values)):
            median = _median_around(values, index)
            if _ratio(abs(values[index] - median), step) > limit:
                values[index] = median
    return 0.0 if newest_spike > limit else newest_spike


@kernel
def _remove_reversals(
    points: np.ndarray, closes: np.ndarray, b: int, limits: np.ndarray, largest: np.ndarray, reversals: np.ndarray
) -> None:
    for row in range(len(points)):
        for channel in range(points.shape[3]):
            windows = points[row, :, :, channel]
            b_window = windows[b, _first_known(windows[b]) :]
            if len(b_window) < MIN_POINTS:
                continue
            step = _ordinary_step(b_window, largest)
            limit = limits[channel] * step if limits[channel] < UNLIMITED else np.inf
            size = 0.0
            for scale in range(b, len(windows)):
                size = max(size, _smooth_reversals(windows[scale], limit))
            if channel == 0:
                for ring in range(closes.shape[1]):
                    size = max(size, _smooth_reversals(closes[row, ring], limit))
            reversals[row, channel] = _ratio(size, step)


@kernel
def _smooth_reversals(window: np.ndarray, limit: float) -> float:
    """Moves each point that is over `limit` from its running median of three to that. Returns the greatest distance."""
    values = window[_first_known(window) :]
    if len(values) < MIN_POINTS:
        return 0.0
    greatest = 0.0
    for index in range(len(values) - 2, -1, -1):
        # The oldest point lacks a neighbour, so Tukey's end-point rule extrapolates one.
        before = values[index - 1] if index else 3 * values[1] - 2 * values[2]
        median = _median_of_three(before, values[index], values[index + 1])
        distance = abs(values[index] - median)
        if index:  # an extrapolation is too rough to set a limit by
            greatest = max(greatest, distance)
        if distance > limit:
            values[index] = median
    return greatest


@kernel
def _drop_wild_lags(lagged: np.ndarray, usual_range: float, limit: float) -> None:
    """Replaces by NaN any of an earlier season's three values that lies far from their median."""
    for first in range(0, len(lagged), 3):
        season = lagged[first : first + 3]
        if np.isnan(season[0] + season[1] + season[2]):
            continue
        median = _median_of_three(season[0], season[1], season[2])
        for index in range(3):
            if usual_range and _ratio(abs(season[index] - median), usual_range) > limit:
                season[index] = np.nan


@kernel
def _ordinary_step(values: np.ndarray, largest: np.ndarray) -> float:
    """Fills `largest` with the largest steps between neighbouring points, in falling order, and returns the last."""
    largest[:] = 0
    for index in range(1, len(values)):
        step = abs(values[index] - values[index - 1])
        for rank in range(len(largest)):
            smaller = min(step, largest[rank])
            largest[rank] = max(step, largest[rank])
            step = smaller
    return largest[-1]


@kernel
def _median_around(values: np.ndarray, index: int) -> float:
    """The median of the five points nearest to this one."""
    first = min(max(index - _MEDIAN_POINTS // 2, 0), len(values) - _MEDIAN_POINTS)
    pair = values[first : first + 2]
    other = values[first + 2 : first + 4]
    # Neither the least nor the greatest of four points can be the median of five.
    low = max(min(pair[0], pair[1]), min(other[0], other[1]))
    high = min(max(pair[0], pair[1]), max(other[0], other[1]))
    return _median_of_three(low, high, values[first + 4])


@kernel
def _median_of_three(first: float, second: float, third: float) -> float:
    return max(min(first, second), min(max(first, second), third))


@kernel
def _first_known(window: np.ndarray) -> int:
    """The index of a window's oldest point, before which it is NaN."""
    first = 0
    while first < len(window) and np.isnan(window[first]):
        first += 1
    return first


@kernel
def _range(values: np.ndarray) -> float:
    low, high = extremes_of(values)
    return high - low


@kernel
def _ratio(size: float, usual: float) -> float:
    """`size / usual`, capped at UNLIMITED, with 0 / 0 as 0."""
    if size == 0:
        return 0.0
    return UNLIMITED if size >= UNLIMITED * usual else size / usual
