"""When a segment's bars really were. A trailing mean shows everything late, by half its width."""

import math

import numpy as np

from ..kernels import kernel
from .heights import DEVIATION
from .segments import END, PEAK, START
from .track import Track


def bar_ends(track: Track, scenes: np.ndarray) -> np.ndarray:
    """When each segment's first, peak and last bars end: (scenes, channels, 3).

    The first and last are moved back by that delay. The peak is the furthest out of the bars that were averaged there.
    """
    rows = np.empty((*scenes.shape[:2], 3), np.int64)
    _fill_rows(track.places, track.values, track.scale, scenes, track.rules.smoothing, rows)
    return track.ends_us[rows]


@kernel
def _back(places: np.ndarray, values: np.ndarray, row: int, bars: int) -> int:
    """Stops short of a hole."""
    stop = max(row - bars, 0)
    while row > stop and places[row - 1] == places[row] - 1 and not math.isnan(values[row - 1]):
        row -= 1
    return row


@kernel
def _fill_rows(
    places: np.ndarray, values: np.ndarray, scale: np.ndarray, scenes: np.ndarray, smoothing: int, out: np.ndarray
) -> None:
    for scene in range(len(scenes)):
        for channel in range(scenes.shape[1]):
            segment, own = scenes[scene, channel], values[:, channel]
            start = _back(places, own, segment[START], (smoothing - 1) // 2)
            end = _back(places, own, segment[END], (smoothing - 1) // 2)
            peak, up = max(_back(places, own, segment[PEAK], smoothing - 1), start), scale[channel, DEVIATION] > 0
            for row in range(peak + 1, min(segment[PEAK], end) + 1):
                if own[row] > own[peak] if up else own[row] < own[peak]:
                    peak = row
            out[scene, channel, 0], out[scene, channel, 1], out[scene, channel, 2] = start, peak, end
