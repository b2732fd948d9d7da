"""Normalises windows, so that what is compared is their shape and not the series' level or scale."""

from dataclasses import dataclass
from math import isnan, sqrt
from typing import Self

import numpy as np

from ...schemas.library.base import FIXED_POINT
from ...schemas.settings import Layout
from ..jit import inlined, vectorised
from .rings import B_RING
from .tables import ArrayTable
from .windows import WindowBatch, b_scale, finest_scale

_MIN_AMPLITUDE = 0.1  # in typical moves: a quieter window stays flat, and is not blown up into noise
_MAX_QUANTISED = 32767 / FIXED_POINT


@dataclass(frozen=True)
class NormalisedWindows(ArrayTable):
    """The windows of a batch, measured from each channel's latest value in units of its typical move.

    Before a window's oldest point, that point is repeated. A covariate that has never ticked is flat.
    """

    points: np.ndarray
    """(rows, scales, channels, points)"""
    closes: np.ndarray
    """(rows, 2, points): the target's last values in the B and C bars."""
    latest: np.ndarray
    """(rows, channels): the value that was subtracted."""
    unit: np.ndarray
    """(rows, channels): the typical move that was divided by."""

    @classmethod
    def of(cls, batch: WindowBatch, layout: Layout) -> Self:
        """Normalises each row of a batch on its own values."""
        rows, scales, points, channels = batch.points.shape
        windows = cls(
            np.empty((rows, scales, channels, points)), np.empty(batch.closes.shape), *np.empty((2, rows, channels))
        )
        raw = map(np.ascontiguousarray, (batch.points, batch.closes, batch.reference))
        _normalise(*raw, finest_scale(layout), b_scale(layout), *vars(windows).values())
        return windows

    def layer(self, layout: Layout, name: str) -> np.ndarray:
        """Returns one layer as (rows, columns, points): a column for each channel of each scale, the target first."""
        scales = [index for index, scale in enumerate(layout.layers.scales) if scale.layer == name]
        rows, _, channels, points = self.points.shape
        return self.points[:, scales[0] : scales[-1] + 1].reshape(rows, len(scales) * channels, points)


def standardised(columns: np.ndarray) -> np.ndarray:
    """Z-normalises each column for DTW, turning (windows, columns, points) into (windows, points, columns).

    >>> standardised(np.array([[[10.0, 30.0, 10.0, 30.0]]])).ravel().tolist()
    [-1.0, 1.0, -1.0, 1.0]
    """
    return _for_dtw(columns, centred=True)


def anchored(columns: np.ndarray) -> np.ndarray:
    """Like `standardised`, but keeps 0 at the latest value, so that a window also shows where that value stands."""
    return _for_dtw(columns, centred=False)


def amplitude(columns: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each column of (windows, columns, points), with a floor."""
    return np.maximum(columns.std(axis=2), _MIN_AMPLITUDE)


def quantise(values: np.ndarray) -> np.ndarray:
    """Rounds to the library's fixed point. That drops the last bits, in which a rescaled series or a CPU may differ."""
    rounded = np.empty(values.shape, np.float32)
    _quantise(np.ascontiguousarray(values, float).ravel(), rounded.ravel())
    return rounded


def band_radius(length: int) -> int:
    """Returns the radius of the Sakoe-Chiba band: how far DTW may shift a point in a window of this length."""
    return max(1, round(length / 10))


@inlined
def extremes_of(values: np.ndarray) -> tuple[float, float]:
    """With an array's own `min` and `max`, loading a kernel from the cache would import numba's compiler."""
    low = high = values[0]
    for value in values:
        low = min(low, value)
        high = max(high, value)
    return low, high


@inlined
def mean_of(values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@inlined
def deviation_from(centre: float, values: np.ndarray) -> float:
    """Returns the root mean square of the values' differences from a centre."""
    total = 0.0
    for value in values:
        total += (value - centre) * (value - centre)
    return sqrt(total / len(values))


@inlined
def typical_step(values: np.ndarray) -> float:
    """Returns the root mean square of the steps between neighbouring values."""
    total = 0.0
    for index in range(len(values) - 1):
        step = values[index + 1] - values[index]
        total += step * step
    return sqrt(total / (len(values) - 1))


@vectorised
def _normalise(
    raw_points: np.ndarray,
    raw_closes: np.ndarray,
    references: np.ndarray,
    finest: int,
    b: int,
    all_points: np.ndarray,
    all_closes: np.ndarray,
    latests: np.ndarray,
    units: np.ndarray,
) -> None:
    rows, scales, channels, length = all_points.shape
    for row in range(rows):
        closes = all_closes[row]
        for ring in range(len(closes)):
            _measure_from(references[row], raw_closes[row, ring], closes[ring])
        for channel in range(channels):
            latest = raw_points[row, finest, length - 1, channel] if channel else references[row]
            widest = 0.0
            for scale in range(scales):
                points = all_points[row, scale, channel]
                _measure_from(latest, raw_points[row, scale, :, channel], points)
                widest = max(widest, deviation_from(mean_of(points), points))
            # The other terms serve a series whose closes stand still, and one that is constant but for rounding.
            unit = typical_step(all_points[row, b, channel] if channel else closes[B_RING]) + 0.05 * widest
            unit = max(unit, 1e-150, 0.0 if isnan(latest) else 1e-11 * abs(latest))
            for scale in range(scales):
                for index in range(length):
                    all_points[row, scale, channel, index] /= unit
            latests[row, channel] = latest
            units[row, channel] = unit
        unit = units[row, 0]
        for ring in range(len(closes)):
            for index in range(length):
                closes[ring, index] /= unit


@inlined
def _measure_from(latest: float, window: np.ndarray, moves: np.ndarray) -> None:
    """Fills in `moves`. NaN counts as the window's oldest point and, if it has none, as `latest`."""
    oldest = 0.0
    for value in window:
        if not isnan(value - latest):
            oldest = value - latest
            break
    for index in range(len(window)):
        move = window[index] - latest
        moves[index] = oldest if isnan(move) else move


def _for_dtw(columns: np.ndarray, centred: bool) -> np.ndarray:
    count, width, length = columns.shape
    windows = np.empty((count, length, width), np.float32)
    # All the other columns together count as much as the target.
    _scale(np.ascontiguousarray(columns, float), centred, max(width - 1, 1) ** -0.5, windows)
    return windows


@vectorised
def _scale(columns: np.ndarray, centred: bool, other_weight: float, windows: np.ndarray) -> None:
    for row in range(len(columns)):
        for column in range(columns.shape[1]):
            values = columns[row, column]
            centre = mean_of(values) if centred else 0.0
            size = max(deviation_from(centre, values), _MIN_AMPLITUDE)
            weight = other_weight if column else 1.0
            for index in range(len(values)):
                windows[row, index, column] = _quantised((values[index] - centre) / size * weight)


@vectorised
def _quantise(values: np.ndarray, rounded: np.ndarray) -> None:
    for index in range(len(values)):
        rounded[index] = _quantised(values[index])


@inlined
def _quantised(value: float) -> float:
    clipped = _MAX_QUANTISED if value > _MAX_QUANTISED else -_MAX_QUANTISED if value < -_MAX_QUANTISED else value
    return np.rint(clipped * FIXED_POINT) * (1 / FIXED_POINT) + 0.0  # the addition turns -0.0 into 0.0
