"""Forecasts by what followed the past windows that are nearest under DTW."""

import numpy as np

from ...schemas.settings.forecasting import LOOK_BACK
from ..dtw import Candidates
from ..nearest import nearest

MOST_WINDOWS = 4096
_RADIUS = 1
_LEVEL_SHARE = 0.3
_EMPHASIS = np.geomspace(0.25, 1, LOOK_BACK)  # the latest points say most about the next
_FARTHEST = 1e6


class Continuations:
    """`past` and the windows that are asked about are in their own series' units, from its level."""

    def __init__(self, past: np.ndarray, origins: np.ndarray) -> None:
        past = past.astype(float)
        self._moves = past[origins + 1] - past[origins]
        self._voters = int(np.sqrt(len(origins)) / 2) | 1
        self._candidates = (
            Candidates(_shapes(past[origins[:, None] + np.arange(1 - LOOK_BACK, 1)])) if len(origins) else None
        )

    def moves(self, windows: np.ndarray) -> np.ndarray:
        """The middle of the neighbours' next moves. NaN for a window that is not whole."""
        moves, whole = np.full(len(windows), np.nan), windows[:, 0] == windows[:, 0]
        if self._candidates and whole.any():
            near = nearest(self._candidates.squared(_shapes(windows[whole]), _RADIUS), self._voters)
            middle = np.sort(self._moves[near])[:, self._voters // 4 : self._voters - self._voters // 4]
            moves[whole] = middle.cumsum(axis=1)[:, -1] / middle.shape[1]  # a sum whose order no batch can change
        return moves


def _shapes(windows: np.ndarray) -> np.ndarray:
    """Measured from the last value, with a little of the level kept."""
    return ((windows - (1 - _LEVEL_SHARE) * windows[:, -1:]) * _EMPHASIS).clip(-_FARTHEST, _FARTHEST)
