"""Windows as shapes: free of the series' level and scale."""

from dataclasses import dataclass

import numpy as np

from ...schemas.library.base import FIXED_POINT
from ...schemas.settings import Layout
from .tables import ArrayTable
from .windows import WindowBatch

_AMPLITUDE_FLOOR = 0.1  # of the usual move: a quieter window stays flat, and is not blown up into noise
_LARGEST = 32767 / FIXED_POINT


def quantise(values: np.ndarray) -> np.ndarray:
    """Rounds away the last bits, in which a rescaled series or another CPU would differ."""
    return (np.rint(np.clip(values, -_LARGEST, _LARGEST) * FIXED_POINT) / FIXED_POINT).astype(np.float32) + 0


def band_radius(length: int) -> int:
    """How far DTW may shift a point in a window of this length."""
    return max(1, round(length / 10))


def root_mean_square(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(np.square(values).mean(axis=axis))


@dataclass(frozen=True)
class NormalisedWindows(ArrayTable):
    """The windows of occasions, measured from each channel's latest value in units of its usual move.

    Before a window's oldest point, that point is repeated. A covariate that has never ticked is flat.
    """

    points: np.ndarray
    """(occasions, scales, channels, points)"""
    closes: np.ndarray
    """(occasions, 2, points): the target's last values in the B and C bars."""
    latest: np.ndarray
    """(occasions, channels)"""
    unit: np.ndarray
    """(occasions, channels)"""

    @classmethod
    def of(cls, occasions: WindowBatch, layout: Layout) -> "NormalisedWindows":
        points = _filled(occasions.points.transpose(0, 1, 3, 2))
        closes = _filled(occasions.closes)
        scales = layout.layers.scales
        latest = points[:, min(range(len(scales)), key=lambda index: scales[index].span.us), :, -1].copy()
        latest[:, 0] = occasions.reference
        points = np.nan_to_num(points - latest[:, None, :, None], copy=False)
        closes = closes - latest[:, :1, None]
        steps = np.diff(points[:, len(layout.layers.a)])
        steps[:, 0] = np.diff(closes[:, 0])
        # The other terms serve a series whose closes stand still, and one that is constant but for rounding.
        unit = root_mean_square(steps) + 0.05 * points.std(axis=3).max(axis=1)
        unit = np.maximum(unit, np.maximum(1e-11 * np.abs(np.nan_to_num(latest)), 1e-150))
        return cls(points / unit[:, None, :, None], closes / unit[:, :1, None], latest, unit)

    def layer(self, layout: Layout, name: str) -> np.ndarray:
        """(occasions, columns, points), with a column for each channel of each granularity. The first is the target."""
        picked = [index for index, scale in enumerate(layout.layers.scales) if scale.layer == name]
        count, _, channels, points = self.points.shape
        return self.points[:, picked[0] : picked[-1] + 1].reshape(count, len(picked) * channels, points)


def amplitude(columns: np.ndarray) -> np.ndarray:
    return np.maximum(columns.std(axis=2), _AMPLITUDE_FLOOR)


def standardised(columns: np.ndarray) -> np.ndarray:
    """(windows, columns, points) to (windows, points, columns), each column on its own mean and deviation."""
    return _for_matching((columns - columns.mean(axis=2, keepdims=True)) / amplitude(columns)[:, :, None])


def anchored(columns: np.ndarray) -> np.ndarray:
    """Like `standardised`, but about the latest value, so that a window also shows where that stands."""
    return _for_matching(columns / np.maximum(root_mean_square(columns), _AMPLITUDE_FLOOR)[:, :, None])


def column_weights(columns: int) -> np.ndarray:
    """All the other columns together weigh as much as the target."""
    return np.r_[1, np.full(columns - 1, max(columns - 1, 1) ** -0.5)]


def _for_matching(columns: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(quantise(columns * column_weights(columns.shape[1])[:, None]).transpose(0, 2, 1))


def _filled(windows: np.ndarray) -> np.ndarray:
    missing = np.isnan(windows)
    if not missing.any():
        return np.ascontiguousarray(windows)
    oldest = np.take_along_axis(windows, missing.argmin(axis=-1)[..., None], axis=-1)
    return np.ascontiguousarray(np.where(missing, oldest, windows))
