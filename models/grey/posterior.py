"""The streaming step: each close rewards the candidates that foresaw it, and their scores weigh the next forecast."""

import math

import numpy as np

from ...schemas.library.grey import (
    CANDIDATES,
    LONGEST_WINDOW,
    ORDERS_PER_LENGTH,
    SHORTEST_WINDOW,
    WINDOW_LENGTHS,
    GreyModel,
)
from ..kernels import kernel
from .gm11 import forecast_orders, hit_limit

_USUAL_LENGTH = 6
_MEMORY = 0.98
_REWARD = math.log(1.5)


def prior_scores(rows: int) -> np.ndarray:
    """The log of a Poisson distribution over lengths."""
    scores = [length * math.log(_USUAL_LENGTH) - _USUAL_LENGTH - math.lgamma(length + 1) for length in WINDOW_LENGTHS]
    return np.tile(np.repeat(scores, ORDERS_PER_LENGTH), (rows, 1)).astype(np.float32)


def length_probabilities(scores_row: np.ndarray) -> np.ndarray:
    """Of the window lengths 4 to 12."""
    odds = np.exp(scores_row.astype(np.float64) - scores_row.max()).reshape(len(WINDOW_LENGTHS), -1).sum(axis=1)
    return odds / odds.sum()


class Grey:
    """Holds nothing that changes: a series' whole state is its scores and its last values."""

    def __init__(self, model: GreyModel) -> None:
        self._orders, self._weights = model.orders, model.weights.astype(np.float64)

    def step(
        self, scores: np.ndarray, seats: np.ndarray, windows: np.ndarray, hours: np.ndarray, next_hours: np.ndarray
    ) -> np.ndarray:
        """Learns from each close, and returns the forecast of the bar after it, or NaN short of 12 values in a row.

        `scores` is (series, rows, 90) in float32, and is changed in place. Close i is of series `seats[i]`, and
        `windows[i]` holds its last 13 values, newest last and NaN where missing. `hours` are the rows of the bars
        that closed, and `next_hours` of those that are forecast. One series' closes come in order of time.
        """
        forecasts = np.empty(len(seats))
        if windows.shape != (len(seats), LONGEST_WINDOW + 1) or scores.shape[2:] != (CANDIDATES,):
            raise ValueError(f"windows shaped {windows.shape} and scores shaped {scores.shape} do not suit the closes")
        if not len(seats) == len(hours) == len(next_hours):
            raise ValueError("seats, hours and next_hours must be equally long")
        columns = (
            _plain(seats, np.int64),
            _plain(windows, np.float64),
            _plain(hours, np.int64),
            _plain(next_hours, np.int64),
        )
        room = np.empty(LONGEST_WINDOW), np.empty(CANDIDATES)
        if not _step(self._orders, self._weights, scores, *columns, *room, forecasts):
            raise ValueError("seats, hours and next_hours must lie within the scores")
        return forecasts


def _plain(column: np.ndarray, dtype: type) -> np.ndarray:
    """A copy of the one type that the kernel is compiled for."""
    return column.astype(dtype, "C")


@kernel
def _step(
    orders: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    seats: np.ndarray,
    windows: np.ndarray,
    hours: np.ndarray,
    next_hours: np.ndarray,
    values: np.ndarray,
    candidates: np.ndarray,
    forecasts: np.ndarray,
) -> bool:
    for close in range(len(seats)):
        low, high = min(seats[close], hours[close], next_hours[close]), max(hours[close], next_hours[close])
        if low < 0 or seats[close] >= len(scores) or high >= scores.shape[1]:
            return False
    for close in range(len(seats)):
        window = windows[close]
        complete, carried = True, close > 0
        for position in range(LONGEST_WINDOW):
            complete &= math.isfinite(window[position + 1])
            carried &= window[position] == windows[close - 1, position + 1]
        if not complete:
            forecasts[close] = math.nan
            continue
        if math.isfinite(window[0]):
            if not carried:  # else the close before left the forecasts of these very values
                _forecast_candidates(window[:-1], orders, weights, values, candidates)
            reward(scores[seats[close], hours[close]], candidates, window[-1])
        _forecast_candidates(window[1:], orders, weights, values, candidates)
        forecasts[close] = average(scores[seats[close], next_hours[close]], candidates)
    return True


@kernel
def _forecast_candidates(
    window: np.ndarray, orders: np.ndarray, weights: np.ndarray, values: np.ndarray, candidates: np.ndarray
) -> None:
    for index in range(len(orders)):
        own = candidates[index * ORDERS_PER_LENGTH :]
        forecast_orders(window, SHORTEST_WINDOW + index, orders[index], weights[index], values, own)


@kernel
def reward(scores: np.ndarray, candidates: np.ndarray, actual: float) -> None:
    limit = hit_limit(candidates, actual)
    for index in range(len(scores)):
        scores[index] = _MEMORY * scores[index] + _REWARD * (abs(candidates[index] - actual) < limit)


@kernel
def average(scores: np.ndarray, candidates: np.ndarray) -> float:
    """Weighted by the softmax of the scores. It is measured from the first, so that equal forecasts come back exact."""
    top = scores[0]
    for score in scores:
        top = max(top, score)
    total = moved = 0.0
    for index in range(len(scores)):
        odds = math.exp(np.float64(scores[index]) - top)
        total += odds
        moved += odds * (candidates[index] - candidates[0])
    return candidates[0] + moved / total
