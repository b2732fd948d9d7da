"""A series' scale as it is stored, and as the numbers that the kernels take."""

from collections.abc import Sequence

import numpy as np

from ...schemas.library.scenes import SceneChannel, SceneScale
from ...schemas.settings.scenes import drift_bars
from .heights import BINS, DEVIATION, DRIFT, MEDIAN, PERIOD, PROFILE


def scale_rows(channels: Sequence[SceneChannel], scales: Sequence[Sequence[SceneScale]], reach: int) -> np.ndarray:
    """(series, channels, columns)"""
    widest = max((len(scale.profile) for own in scales for scale in own), default=0)
    rows = np.zeros((len(scales), len(channels), PROFILE + widest))
    for series, own in zip(rows, scales, strict=True):
        for row, channel, scale in zip(series, channels, own, strict=True):
            bins, deviation = len(scale.profile), -scale.deviation if channel.trough else scale.deviation
            row[:DRIFT] = channel.logarithm, scale.median, deviation, channel.threshold
            row[DRIFT : PROFILE + bins] = (
                scale.drifts * drift_bars(reach),
                scale.period * (bins > 0),
                bins,
                *scale.profile,
            )
    return rows


def stored_scale(row: np.ndarray) -> SceneScale:
    return SceneScale(
        median=row[MEDIAN],
        deviation=row[DEVIATION],
        drifts=bool(row[DRIFT]),
        period=row[PERIOD] or 1,
        profile=row[PROFILE : PROFILE + int(row[BINS])].tolist(),
    )
