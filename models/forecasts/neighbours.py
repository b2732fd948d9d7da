"""Forecasts by what followed the past windows that are nearest under DTW."""

import numpy as np

from ...schemas.settings.tasks import RECENT_BARS
from ..dtw import Candidates
from ..dtw.nearest import nearest
from ..jit import kernel

MAX_WINDOWS = 4096
_RADIUS = 1
_LEVEL_SHARE = 0.3
_EMPHASIS = np.geomspace(0.25, 1, RECENT_BARS)  # the latest points say most about the next
_MAX_HEIGHT = 1e6


class NeighbourForecaster:
    """Forecasts a move as the trimmed mean of the moves that followed the nearest past windows.

    `past` is in its series' units, measured from its mean. `origins` are the indices at which its windows end.

    >>> sawtooth = np.arange(100.0) % 5
    >>> forecaster = NeighbourForecaster(sawtooth, origins=np.arange(15, 99))
    >>> forecaster.moves(sawtooth[None, -16:], levels=np.zeros(1)).tolist()
    [-4.0]
    """

    def __init__(self, past: np.ndarray, origins: np.ndarray) -> None:
        past = past.astype(float)
        self._moves = past[origins + 1] - past[origins]
        self._voters = int(np.sqrt(len(origins)) / 2) | 1
        windows = past[origins[:, None] + np.arange(1 - RECENT_BARS, 1)]
        self._candidates = Candidates(_shapes(windows, np.zeros(len(origins)))) if len(origins) else None

    def moves(self, windows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Returns the move after each window, or NaN if the window is not full. All are in the series' units."""
        if self._candidates is None:
            return np.full(len(windows), np.nan)
        neighbours = nearest(self._candidates.squared(_shapes(windows, levels), _RADIUS), self._voters)
        moves = np.empty(len(windows))
        scratch = np.full((2, self._voters + -self._voters % 16), np.inf)  # whole vectors
        _trimmed_means(windows, neighbours, self._moves, scratch, moves)
        return moves


def _shapes(windows: np.ndarray, levels: np.ndarray) -> np.ndarray:
    shapes = np.empty((len(windows), RECENT_BARS, 1), np.float32)
    _fill_shapes(windows, np.ascontiguousarray(levels), _EMPHASIS, shapes)
    return shapes


@kernel
def _fill_shapes(windows: np.ndarray, levels: np.ndarray, emphasis: np.ndarray, shapes: np.ndarray) -> None:
    """Measures each window from its last value, but keeps a share of its level."""
    for row in range(len(windows)):
        origin = levels[row] + (1 - _LEVEL_SHARE) * (windows[row, -1] - levels[row])
        for point in range(RECENT_BARS):
            height = (windows[row, point] - origin) * emphasis[point]
            shapes[row, point, 0] = min(max(height, -_MAX_HEIGHT), _MAX_HEIGHT) if height == height else 0.0


@kernel
def _trimmed_means(
    windows: np.ndarray, neighbours: np.ndarray, next_moves: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Writes the mean of the middle half of each row's neighbours' moves. `scratch` has two rows."""
    voters = neighbours.shape[1]
    trimmed = voters // 4
    moves = scratch[0]
    ordered = scratch[1]
    for row in range(len(neighbours)):
        for voter in range(voters):
            moves[voter] = next_moves[neighbours[row, voter]]
            ordered[voter] = np.nan
        for voter in range(voters):  # counting the smaller ones never branches, as a sort would
            rank = 0
            for other in range(len(moves)):
                rank += moves[other] < moves[voter]
            ordered[rank] = moves[voter]
        for place in range(1, voters):  # equal moves all went to the first of their places
            if ordered[place] != ordered[place]:
                ordered[place] = ordered[place - 1]
        total = 0.0
        for place in range(trimmed, voters - trimmed):
            total += ordered[place]
        out[row] = total / (voters - 2 * trimmed) if windows[row, 0] == windows[row, 0] else np.nan
