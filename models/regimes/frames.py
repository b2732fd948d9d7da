"""Frames: what the HMMs and the relative entropy see of each bar."""

import numpy as np

from ...schemas.library.regimes import lags_of
from .trends import Trends, find_trends
from .windows import Windows


def trends_for(windows: Windows, length: int) -> Trends:
    """Smoothed to suit windows of the usual `length`."""
    return find_trends(windows, max(length // 32, 1))


def frames_of(windows: Windows, trends: Trends, length: int) -> Windows:
    """Each channel's value and slope and, for a single channel, its changes over several lags."""
    columns = [windows.values, trends.slopes]
    points, starts = np.arange(len(windows.values)), np.repeat(windows.borders[:-1], windows.lengths)
    for lag in lags_of(length, windows.channels):
        columns.append(windows.values - windows.values[np.maximum(points - lag, starts)])
    return Windows(np.hstack(columns), windows.borders)
