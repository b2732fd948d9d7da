"""Flags the closes whose input is unlike anything that was mined, and fits the limits by which it does so."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from ...schemas.library import Library, Patterns, StackingModel
from ...schemas.library.decisions import UNEVENNESS_MEASURES, UNLIMITED
from ...schemas.settings import Layout
from ..bars.rings import B_RING
from ..bars.windows import WindowBatch, b_scale, finest_scale
from ..jit import kernel
from .unevenness import (
    JUMP,
    MIN_POINTS,
    SHIFT,
    SLOW_BURST,
    SLOW_SPIKE,
    SPIKE,
    despike_and_measure,
    measure_window,
    remove_reversals,
)

_SPIKES = [SPIKE, SLOW_SPIKE]
_OTHER_SERIES = -1  # the last row of the bounds serves every series that has none of its own

# In the order of UNEVENNESS_MEASURES.
_MIN_LIMITS = np.array([8.0, 8.0, 5.0, 5.0, 5.0, 10.0, 4.0])
_MIN_ESTIMATED_LIMITS = np.array([20.0, 20.0, 15.0, 25.0, 25.0, 150.0, 10.0])
_FACTORS_IF_WIDE = np.array([1.0, 1.0, 0.45, 0.45, 0.35, 1.0, 0.45])  # on the limits, for a window that is also wide
_MIN_REVERSAL_LIMIT = 3.0

_LIMIT_FACTOR = 3.0  # how far a limit lies beyond the usual quantile of the mined windows
_USUAL_QUANTILE = 0.99
_USUAL_SPIKE_QUANTILE = 0.998  # a spike is the newest point of one window only, while a jump stays in many
_TARGET_MARGIN = 10.0  # in mined ranges: shapes are free of level, so only a very distant one is a sign of a fault
_COVARIATE_MARGIN = 3.0  # the model reads a covariate's level as it is
_COLLAPSE_FACTOR = 10.0  # a target's size, or its windows' range, may shrink this many times below the least mined
_WIDE_WINDOW = 1.5  # in mined ranges
_FLAT_DEVIATION = 0.5  # of a standardised window, which is 1 unless the window was nearly flat


class _Bounds(NamedTuple):
    """The limits on each series' values. A familiar value lies between `low` and `high`."""

    low: np.ndarray
    """(series, channels)"""
    high: np.ndarray
    """(series, channels)"""
    min_size: np.ndarray
    """(series): how near to zero the mined target came."""
    max_width: np.ndarray
    """(series, channels). A window with a wider range holds growth if it is even, and else a sudden change."""

    @classmethod
    def around(cls, ranges: np.ndarray, layout: Layout) -> Self:
        """Widens the mined lows and highs, (series, channels, 2). A channel that never changed has no bounds."""
        low = ranges[..., 0]
        high = ranges[..., 1]
        width = high - low
        target_sizes = np.abs(ranges[:, 0])
        margin = _COVARIATE_MARGIN * width
        # A steady price may still double.
        margin[:, 0] = np.maximum(_TARGET_MARGIN * width[:, 0], target_sizes.max(axis=1))
        margin[width == 0] = np.inf
        margin[:, layout.angles] = np.inf  # no direction is out of range
        min_size = np.where((low[:, 0] > 0) | (high[:, 0] < 0), target_sizes.min(axis=1), 0)
        max_width = np.where(width > 0, _WIDE_WINDOW * width, np.inf)
        # A sum over an A point is not in the unit of the range, which is a C bar's.
        sums = [number for number, channel in enumerate(layout.channels, 1) if channel.aggregate == "sum"]
        max_width[:, [*layout.angles, *sums]] = np.inf
        return cls(low - margin, high + margin, min_size, max_width)


class InputScreen:
    """Applies a library's input limits. For a library that has none, it estimates them from the stored windows."""

    def __init__(self, library: Library) -> None:
        self._layout = library.layout
        self._finest_scale = finest_scale(library.layout)
        self._reversal_limits = np.full(1 + len(library.layout.channels), UNLIMITED)
        if stored := library.input_limits:
            self._reversal_limits[:] = stored.reversal or UNLIMITED
            self._limits = np.array(stored.unevenness)
            self._rows = {name: row for row, name in enumerate(stored.ranges)}
            no_bounds = [(0.0, 0.0)] * len(stored.unevenness)
            ranges = np.array([*stored.ranges.values(), no_bounds])
            self._min_widths = np.array([*(stored.narrowest.get(name, 0.0) for name in stored.ranges), 0.0])
        else:
            self._limits = _limits_from_patterns(library)
            self._rows = {}
            ranges = _ranges_from_episodes(library)[None]
            self._min_widths = np.zeros(1)
        self._bounds = _Bounds.around(ranges, library.layout)

    def screen(self, batch: WindowBatch, series: Sequence[str]) -> np.ndarray:
        """Replaces wild values in place, and returns which rows are unfamiliar all the same."""
        rows = np.fromiter(map(self._rows.get, series, repeat(_OTHER_SERIES)), np.intp, len(series))
        is_uneven = self._is_uneven(batch, rows, strict=False)
        if is_uneven.any():
            # A value can be too mild to count as wild, and still be all that makes its windows uneven.
            doubtful = batch[is_uneven]
            is_still_uneven = self._is_uneven(doubtful, rows[is_uneven], strict=True)
            batch.points[is_uneven] = doubtful.points
            batch.closes[is_uneven] = doubtful.closes
            batch.lagged[is_uneven] = doubtful.lagged
            is_uneven[is_uneven] = is_still_uneven
        remove_reversals(batch, self._layout, self._reversal_limits)
        return is_uneven | self._is_out_of_bounds(batch, rows) | self._has_collapsed(batch, rows)

    def _is_uneven(self, batch: WindowBatch, rows: np.ndarray, strict: bool) -> np.ndarray:
        """Despikes the batch in place, and returns whether any measure is still over its limit."""
        despiking_limits = self._limits.copy()
        if strict:
            despiking_limits[:, _SPIKES] /= _LIMIT_FACTOR
        measures = despike_and_measure(batch, self._layout, despiking_limits, strict)
        is_wide = window_widths(batch, self._layout) > self._bounds.max_width[rows]
        return (measures > self._limits * np.where(is_wide[:, :, None], _FACTORS_IF_WIDE, 1)).any(axis=(1, 2))

    def _is_out_of_bounds(self, batch: WindowBatch, rows: np.ndarray) -> np.ndarray:
        latest = batch.points[:, self._finest_scale, -1].copy()
        latest[:, 0] = batch.reference
        return ((latest < self._bounds.low[rows]) | (latest > self._bounds.high[rows])).any(axis=1)

    def _has_collapsed(self, batch: WindowBatch, rows: np.ndarray) -> np.ndarray:
        """Whether the target has just fallen to nearly zero, or has all but stopped moving.

        Being near zero is no fault in itself: a temperature that was mined in summer gets there by winter.
        """
        min_size = self._bounds.min_size[rows]
        was_usual = (np.abs(batch.closes[:, B_RING]) >= min_size[:, None]).any(axis=1)
        has_fallen = was_usual & (_COLLAPSE_FACTOR * np.abs(batch.reference) < min_size)
        has_stalled = _COLLAPSE_FACTOR * window_widths(batch, self._layout)[:, 0] < self._min_widths[rows]
        return has_fallen | has_stalled


def window_widths(batch: WindowBatch, layout: Layout) -> np.ndarray:
    """Returns (rows, channels): the range of the first scales of A and of B together."""
    widths = np.empty((len(batch), batch.points.shape[3]))
    _measure_widths(np.ascontiguousarray(batch.points), b_scale(layout), widths)
    return widths


@kernel
def _measure_widths(points: np.ndarray, b: int, widths: np.ndarray) -> None:
    for row in range(len(points)):
        for channel in range(points.shape[3]):
            low = np.inf
            high = -np.inf
            for index in range(points.shape[2]):
                for value in (points[row, 0, index, channel], points[row, b, index, channel]):
                    low = value if value < low else low  # these pass over NaN
                    high = value if value > high else high
            widths[row, channel] = high - low if low <= high else np.nan


def fit_unevenness_limits(batch: WindowBatch, layout: Layout) -> np.ndarray:
    """Returns the limits, (channels, measures), that a sample of mined windows gives.

    It despikes the batch in place first, or wild values would make uneven windows look usual.
    """
    limits = np.full((1 + len(layout.channels), len(UNEVENNESS_MEASURES)), UNLIMITED)
    raw = despike_and_measure(batch, layout, limits)
    limits[:, _SPIKES] = _limits_for(raw, _USUAL_SPIKE_QUANTILE, _MIN_LIMITS)[:, _SPIKES]
    despiked = despike_and_measure(batch, layout, limits)
    limits[:, JUMP:] = _limits_for(despiked, _USUAL_QUANTILE, _MIN_LIMITS)[:, JUMP:]
    return limits.round(1)


def fit_reversal_limits(batch: WindowBatch, layout: Layout) -> np.ndarray:
    """Returns each channel's limit, from a sample of mined windows that has been despiked."""
    reversals = remove_reversals(batch, layout, np.full(1 + len(layout.channels), UNLIMITED))
    return _limits_for(reversals, _USUAL_QUANTILE, _MIN_REVERSAL_LIMIT).round(1)


def _limits_for(measures: np.ndarray, quantile: float, min_limits: np.ndarray | float) -> np.ndarray:
    usual = np.quantile(measures, quantile, axis=0, method="lower")
    return np.clip(_LIMIT_FACTOR * usual, min_limits, UNLIMITED)


# Libraries of formats 1 and 2 have no input limits. The rest of this file estimates them.


def _limits_from_patterns(library: Library) -> np.ndarray:
    """Limits from the residual sets. Those lack the oddest of the mined windows, so the minimum limits are wider."""
    a_patterns, b_patterns, _ = library.model.layers
    all_limits = np.full((1 + len(library.layout.channels), len(UNEVENNESS_MEASURES)), UNLIMITED)
    for channel, limits in enumerate(all_limits):
        a_windows = _residual_windows(a_patterns, channel)
        b_windows = _residual_windows(b_patterns, channel)
        if not a_windows or not b_windows:
            continue
        a_limits = _estimate_limits(a_windows)
        b_limits = _estimate_limits(b_windows)
        limits[:] = b_limits
        limits[SPIKE] = b_limits[[SPIKE, JUMP]].max()
        limits[SLOW_SPIKE] = a_limits[[SPIKE, JUMP]].max()
        limits[SLOW_BURST] = a_limits[SLOW_BURST]
        limits[SHIFT] *= np.sqrt(library.layout.layers.scales[0].bars)  # as a random walk's range grows with its length
        deviations = np.array([window.std() for window in b_windows])
        if np.quantile(deviations, 1 - _USUAL_QUANTILE) <= _FLAT_DEVIATION * deviations.max():
            limits[SHIFT] = UNLIMITED
    return all_limits


def _residual_windows(patterns: Patterns, channel: int) -> list[np.ndarray]:
    pairs = zip(patterns.residual, patterns.residual_lengths, strict=True)
    return [window[:length, channel] for window, length in pairs if length >= 2 * MIN_POINTS]


def _estimate_limits(windows: list[np.ndarray]) -> np.ndarray:
    measures = np.array([measure_window(window) for window in windows])
    return _limits_for(measures, _USUAL_QUANTILE, _MIN_ESTIMATED_LIMITS)


def _ranges_from_episodes(library: Library) -> np.ndarray:
    """The lows and highs, (channels, 2), in the episodes' contexts. Those have no level of the target."""
    model = library.model
    covariates = len(library.layout.channels)
    without = model.rule.without if isinstance(model.rule, StackingModel) else []
    ranges = np.zeros((1 + covariates, 2))
    contexts = model.episodes.contexts
    # This inverts `FeatureExtractor`, which puts the covariates' levels just before the tags.
    stop = contexts.shape[1] - (0 if "events" in without else len(model.context.tags))
    if covariates and "covariates" not in without and stop >= covariates:
        means, deviations = np.array(model.context.covariate_levels).T
        levels = means + deviations * np.sinh(2 * contexts[:, stop - covariates : stop].astype(float))
        ranges[1:] = np.column_stack([levels.min(axis=0), levels.max(axis=0)])
    return ranges
