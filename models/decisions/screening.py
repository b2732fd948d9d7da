"""Finds the occasions whose input is unlike anything that was mined."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library import Library, Patterns, StackingModel
from ...schemas.library.decisions import UNEVENNESS_MEASURES, UNLIMITED
from ...schemas.settings import Layout
from ..bars.windows import WindowBatch
from .unevenness import (
    FEWEST_POINTS,
    JUMP,
    SHIFT,
    SLOW_BURST,
    SLOW_SPIKE,
    SPIKE,
    despike_and_measure,
    measure_window,
)

_SPIKES = [SPIKE, SLOW_SPIKE]
# In the order of UNEVENNESS_MEASURES.
_LEAST_LIMITS = np.array([8.0, 8.0, 5.0, 5.0, 5.0, 10.0, 4.0])
_LEAST_ESTIMATED_LIMITS = np.array([20.0, 20.0, 15.0, 25.0, 25.0, 150.0, 10.0])
_SHARES_IF_WIDE = np.array([1.0, 1.0, 0.45, 0.45, 0.35, 1.0, 0.45])  # of the limits, for a window that is also wide

_LIMIT_FACTOR = 3.0  # how far a limit lies beyond what the usual share of mined windows showed
_USUAL_SHARE = 0.99
_USUAL_SPIKE_SHARE = 0.998  # a spike is the newest point of one window only, while a jump stays in many
_TARGET_MARGIN = 10.0  # in mined ranges: shapes are free of level, so only a very distant one is a sign of a fault
_COVARIATE_MARGIN = 3.0  # the model reads a covariate's level as it is
_COLLAPSE_FACTOR = 10.0  # a target's size, or its windows' range, may shrink this many times below the least mined
_WIDE_WINDOW = 1.5  # in mined ranges
_FLAT_DEVIATION = 0.5  # of a standardised window, which is 1 unless the window was nearly flat


class _Bounds(NamedTuple):
    """Each is (series, channels). A familiar value lies between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray
    least_size: np.ndarray
    """(series): how near to zero the mined target came."""
    widest: np.ndarray
    """A window with a wider range than this holds growth if it is even, and else a sudden change."""

    @classmethod
    def around(cls, ranges: np.ndarray) -> "_Bounds":
        """From the mined lows and highs, as (series, channels, 2). A channel that never changed has no bounds."""
        low = ranges[..., 0]
        high = ranges[..., 1]
        width = high - low
        margin = _COVARIATE_MARGIN * width
        size = np.abs(ranges[:, 0])
        margin[:, 0] = np.maximum(_TARGET_MARGIN * width[:, 0], size.max(axis=1))  # a steady price may still double
        margin[width == 0] = np.inf
        least_size = np.where((low[:, 0] > 0) | (high[:, 0] < 0), size.min(axis=1), 0)
        return cls(low - margin, high + margin, least_size, np.where(width > 0, _WIDE_WINDOW * width, np.inf))


class InputScreen:
    """Applies a library's input limits. For a library that has none, it estimates them from the stored windows."""

    def __init__(self, library: Library) -> None:
        self._layout = library.layout
        scales = library.layout.layers.scales
        self._finest = min(range(len(scales)), key=lambda index: scales[index].span.us)
        if stored := library.input_limits:
            self._limits = np.array(stored.unevenness)
            self._rows = {name: row for row, name in enumerate(stored.ranges)}
            ranges = np.array([*stored.ranges.values(), [(0.0, 0.0)] * len(stored.unevenness)])
            self._narrowest = np.array([*(stored.narrowest.get(name, 0.0) for name in stored.ranges), 0.0])
        else:
            self._limits = _limits_from_patterns(library)
            self._rows = {}
            ranges = _ranges_from_episodes(library)[None]
            self._narrowest = np.zeros(1)
        self._bounds = _Bounds.around(ranges)  # the last row serves every other series
        # No direction is out of range. A sum over an A point is not in the unit of the range, which is a C bar's.
        angles = library.layout.angles
        sums = [number for number, channel in enumerate(library.layout.channels, 1) if channel.aggregate == "sum"]
        self._bounds.low[:, angles] = -np.inf
        self._bounds.high[:, angles] = np.inf
        self._bounds.widest[:, [*angles, *sums]] = np.inf

    def screen(self, occasions: WindowBatch, series: Sequence[str]) -> np.ndarray:
        """Replaces wild values in place, and returns which occasions are unfamiliar all the same."""
        rows = np.array([self._rows.get(name, -1) for name in series], np.intp)
        is_uneven = self._is_uneven(occasions, rows, strict=False)
        if is_uneven.any():
            # A value can be too mild to count as wild, and still be all that makes its windows uneven.
            doubtful = occasions[is_uneven]
            is_still_uneven = self._is_uneven(doubtful, rows[is_uneven], strict=True)
            occasions.points[is_uneven] = doubtful.points
            occasions.closes[is_uneven] = doubtful.closes
            occasions.lagged[is_uneven] = doubtful.lagged
            is_uneven[is_uneven] = is_still_uneven
        latest = occasions.points[:, self._finest, -1].copy()
        latest[:, 0] = occasions.reference
        is_far = (latest < self._bounds.low[rows]) | (latest > self._bounds.high[rows])
        return is_uneven | is_far.any(axis=1) | self._has_collapsed(occasions, rows)

    def _has_collapsed(self, occasions: WindowBatch, rows: np.ndarray) -> np.ndarray:
        """Whether the target has just fallen to nearly zero, or has all but stopped moving.

        Being near zero is no fault in itself: a temperature that was mined in summer gets there by winter.
        """
        least_size = self._bounds.least_size[rows]
        was_usual = (np.abs(occasions.closes[:, 0]) >= least_size[:, None]).any(axis=1)
        has_fallen = was_usual & (_COLLAPSE_FACTOR * np.abs(occasions.reference) < least_size)
        return has_fallen | (_COLLAPSE_FACTOR * window_widths(occasions, self._layout)[:, 0] < self._narrowest[rows])

    def _is_uneven(self, occasions: WindowBatch, rows: np.ndarray, strict: bool) -> np.ndarray:
        despiking_limits = self._limits.copy()
        if strict:
            despiking_limits[:, _SPIKES] /= _LIMIT_FACTOR
        measures = despike_and_measure(occasions, self._layout, despiking_limits, strict)
        is_wide = window_widths(occasions, self._layout) > self._bounds.widest[rows]
        return (measures > self._limits * np.where(is_wide[:, :, None], _SHARES_IF_WIDE, 1)).any(axis=(1, 2))


def window_widths(occasions: WindowBatch, layout: Layout) -> np.ndarray:
    """(occasions, channels): the range of the first scales of A and of B together."""
    windows = occasions.points[:, [0, len(layout.layers.a)]]
    return np.fmax.reduce(windows, axis=(1, 2)) - np.fmin.reduce(windows, axis=(1, 2))


def fit_unevenness_limits(occasions: WindowBatch, layout: Layout) -> np.ndarray:
    """(channels, measures). It replaces wild values in place first, or they would make uneven windows look usual."""
    limits = np.full((1 + len(layout.channels), len(UNEVENNESS_MEASURES)), UNLIMITED)
    raw = despike_and_measure(occasions, layout, limits)
    limits[:, _SPIKES] = _limits_for(raw, _USUAL_SPIKE_SHARE, _LEAST_LIMITS)[:, _SPIKES]
    despiked = despike_and_measure(occasions, layout, limits)
    limits[:, JUMP:] = _limits_for(despiked, _USUAL_SHARE, _LEAST_LIMITS)[:, JUMP:]
    return limits.round(1)


def _limits_for(measures: np.ndarray, share: float, least: np.ndarray) -> np.ndarray:
    usual = np.quantile(measures, share, axis=0, method="lower")
    return np.clip(_LIMIT_FACTOR * usual, least, UNLIMITED)


def _limits_from_patterns(library: Library) -> np.ndarray:
    """The residual sets are a sample of the mined windows without the oddest, so these limits are wider."""
    a_patterns, b_patterns, _ = library.model.layers
    limits = np.full((1 + len(library.layout.channels), len(UNEVENNESS_MEASURES)), UNLIMITED)
    for channel, own in enumerate(limits):
        a_windows = _windows_of(a_patterns, channel)
        b_windows = _windows_of(b_patterns, channel)
        if not a_windows or not b_windows:
            continue
        of_a, of_b = (
            _limits_for(np.array([measure_window(each) for each in windows]), _USUAL_SHARE, _LEAST_ESTIMATED_LIMITS)
            for windows in (a_windows, b_windows)
        )
        own[:] = of_b
        own[SPIKE] = of_b[[SPIKE, JUMP]].max()
        own[SLOW_SPIKE] = of_a[[SPIKE, JUMP]].max()
        own[SLOW_BURST] = of_a[SLOW_BURST]
        own[SHIFT] *= np.sqrt(library.layout.layers.scales[0].bars)  # as a walk's range grows with its length
        deviations = np.array([window.std() for window in b_windows])
        if np.quantile(deviations, 1 - _USUAL_SHARE) <= _FLAT_DEVIATION * deviations.max():
            own[SHIFT] = UNLIMITED
    return limits


def _windows_of(patterns: Patterns, channel: int) -> list[np.ndarray]:
    pairs = zip(patterns.residual, patterns.residual_lengths, strict=True)
    return [window[:length, channel] for window, length in pairs if length >= 2 * FEWEST_POINTS]


def _ranges_from_episodes(library: Library) -> np.ndarray:
    """(channels, 2). The episodes' contexts hold the covariates' levels, but not the target's."""
    model = library.model
    covariates = len(library.layout.channels)
    without = model.rule.without if isinstance(model.rule, StackingModel) else []
    ranges = np.zeros((1 + covariates, 2))
    contexts = model.episodes.contexts
    stop = contexts.shape[1] - (0 if "events" in without else len(model.context.tags))
    if covariates and "covariates" not in without and stop >= covariates:
        means, deviations = np.array(model.context.covariate_levels).T
        levels = means + deviations * np.sinh(2 * contexts[:, stop - covariates : stop].astype(float))
        ranges[1:] = np.column_stack([levels.min(axis=0), levels.max(axis=0)])
    return ranges
