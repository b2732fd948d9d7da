"""Forecasts by what followed the past windows that are nearest under DTW."""

import numpy as np

from ...schemas.settings.tasks import RECENT_BARS
from ..dtw import Candidates
from ..dtw.search import nearest
from ..jit import kernel

MOST_WINDOWS = 4096
_RADIUS = 1
_LEVEL_SHARE = 0.3
_EMPHASIS = np.geomspace(0.25, 1, RECENT_BARS)  # the latest points say most about the next
_FARTHEST = 1e6


class NeighbourForecaster:
    """`past` is in its series' units, from its level."""

    def __init__(self, past: np.ndarray, origins: np.ndarray) -> None:
        past = past.astype(float)
        self._moves = past[origins + 1] - past[origins]
        self._voters = int(np.sqrt(len(origins)) / 2) | 1
        windows = past[origins[:, None] + np.arange(1 - RECENT_BARS, 1)]
        self._candidates = Candidates(_shapes(windows, np.zeros(len(origins)))) if len(origins) else None

    def moves(self, windows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The middle of the neighbours' next moves. NaN for a window that is not whole. All are in units."""
        if self._candidates is None:
            return np.full(len(windows), np.nan)
        near = nearest(self._candidates.squared(_shapes(windows, levels), _RADIUS), self._voters)
        moves = np.empty(len(windows))
        _middles(windows, near, self._moves, np.empty(self._voters), moves)
        return moves


def _shapes(windows: np.ndarray, levels: np.ndarray) -> np.ndarray:
    shapes = np.empty((len(windows), RECENT_BARS, 1), np.float32)
    _shape(windows, np.ascontiguousarray(levels), _EMPHASIS, shapes)
    return shapes


@kernel
def _shape(windows: np.ndarray, levels: np.ndarray, emphasis: np.ndarray, shapes: np.ndarray) -> None:
    """Measured from the last value, with a little of the level kept."""
    for row in range(len(windows)):
        origin = levels[row] + (1 - _LEVEL_SHARE) * (windows[row, -1] - levels[row])
        for point in range(RECENT_BARS):
            height = (windows[row, point] - origin) * emphasis[point]
            shapes[row, point, 0] = min(max(height, -_FARTHEST), _FARTHEST) if height == height else 0.0


@kernel
def _middles(windows: np.ndarray, near: np.ndarray, followed: np.ndarray, ordered: np.ndarray, out: np.ndarray) -> None:
    voters = len(ordered)
    trimmed = len(ordered) // 4
    for row in range(len(near)):
        for voter in range(voters):
            move = followed[near[row, voter]]
            place = voter
            while place and ordered[place - 1] > move:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = move
        total = 0.0
        for place in range(trimmed, voters - trimmed):
            total += ordered[place]
        out[row] = total / (voters - 2 * trimmed) if windows[row, 0] == windows[row, 0] else np.nan
