"""Normalises windows, so that what is compared is their shape and not the series' level or scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.library.base import FIXED_POINT
from ...schemas.settings import Layout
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
        points = _pad_start(batch.points.transpose(0, 1, 3, 2))
        closes = _pad_start(batch.closes)
        latest = points[:, finest_scale(layout), :, -1].copy()
        latest[:, 0] = batch.reference
        points = np.nan_to_num(points - latest[:, None, :, None], copy=False)
        closes = closes - latest[:, :1, None]
        steps = np.diff(points[:, b_scale(layout)])
        steps[:, 0] = np.diff(closes[:, B_RING])
        # The other terms serve a series whose closes stand still, and one that is constant but for rounding.
        unit = root_mean_square(steps) + 0.05 * points.std(axis=3).max(axis=1)
        unit = np.maximum(unit, np.maximum(1e-11 * np.abs(np.nan_to_num(latest)), 1e-150))
        return cls(points / unit[:, None, :, None], closes / unit[:, :1, None], latest, unit)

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
    return _for_dtw((columns - columns.mean(axis=2, keepdims=True)) / amplitude(columns)[:, :, None])


def anchored(columns: np.ndarray) -> np.ndarray:
    """Like `standardised`, but keeps 0 at the latest value, so that a window also shows where that value stands."""
    return _for_dtw(columns / np.maximum(root_mean_square(columns), _MIN_AMPLITUDE)[:, :, None])


def amplitude(columns: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each column of (windows, columns, points), with a floor."""
    return np.maximum(columns.std(axis=2), _MIN_AMPLITUDE)


def root_mean_square(values: np.ndarray) -> np.ndarray:
    """Returns the root mean square along the last axis."""
    return np.sqrt(np.square(values).mean(axis=-1))


def quantise(values: np.ndarray) -> np.ndarray:
    """Rounds to the library's fixed point. That drops the last bits, in which a rescaled series or a CPU may differ."""
    rounded = np.rint(np.clip(values, -_MAX_QUANTISED, _MAX_QUANTISED) * FIXED_POINT) / FIXED_POINT
    return rounded.astype(np.float32) + 0  # the addition turns -0.0 into 0.0


def band_radius(length: int) -> int:
    """Returns the radius of the Sakoe-Chiba band: how far DTW may shift a point in a window of this length."""
    return max(1, round(length / 10))


def _column_weights(columns: int) -> np.ndarray:
    """Weights under which all the other columns together count as much as the target."""
    return np.r_[1, np.full(columns - 1, max(columns - 1, 1) ** -0.5)]


def _for_dtw(columns: np.ndarray) -> np.ndarray:
    weighted = columns * _column_weights(columns.shape[1])[:, None]
    return np.ascontiguousarray(quantise(weighted).transpose(0, 2, 1))


def _pad_start(windows: np.ndarray) -> np.ndarray:
    """Replaces the NaN before each window's oldest point by that point."""
    missing = np.isnan(windows)
    if not missing.any():
        return np.ascontiguousarray(windows)
    oldest = np.take_along_axis(windows, missing.argmin(axis=-1)[..., None], axis=-1)
    return np.ascontiguousarray(np.where(missing, oldest, windows))
