"""The grey member's step: each close rewards the candidates that came near it, and their scores weigh the next."""

import math

import numpy as np

from ....schemas.library.forecasts import (
    CANDIDATES,
    MAX_GREY_WINDOW,
    MIN_GREY_WINDOW,
    ORDERS_PER_LENGTH,
    WINDOW_LENGTHS,
    GreyModel,
)
from ...jit import kernel
from .exponential import exp
from .gm11 import CURVE_ROWS, extend_curves, fit_orders, hit_limit

_USUAL_LENGTH = 6
_SCORE_DECAY = 0.98
_REWARD = math.log(1.5)


def prior_scores(rows: int) -> np.ndarray:
    """Returns the first scores: the logarithm of a Poisson distribution over window lengths."""
    scores = [length * math.log(_USUAL_LENGTH) - _USUAL_LENGTH - math.lgamma(length + 1) for length in WINDOW_LENGTHS]
    return np.tile(np.repeat(scores, ORDERS_PER_LENGTH), (rows, 1)).astype(np.float32)


def length_probabilities(scores_row: np.ndarray) -> np.ndarray:
    """Returns the probability of each window length, from 4 to 12."""
    odds = np.exp(scores_row.astype(np.float64) - scores_row.max()).reshape(len(WINDOW_LENGTHS), -1).sum(axis=1)
    return odds / odds.sum()


class GreyForecaster:
    """Averages 90 GM(1,1) candidates by their scores. It holds no state: a series' scores are passed in.

    >>> from tercet.models.forecasts.grey import fit_grey
    >>> values = 1.1 ** np.arange(40)
    >>> model = fit_grey(values, hours=np.zeros(40, int))
    >>> zero = np.zeros(1, int)
    >>> forecasts = GreyForecaster(model).step(model.scores[None].copy(), zero, values[None, -13:], zero, zero)
    >>> bool(abs(forecasts[0] / 1.1**40 - 1) < 0.05)
    True
    """

    def __init__(self, model: GreyModel) -> None:
        self._orders = model.orders
        self._weights = model.weights.astype(np.float64)

    def step(
        self, scores: np.ndarray, series: np.ndarray, windows: np.ndarray, hours: np.ndarray, next_hours: np.ndarray
    ) -> np.ndarray:
        """Learns from each close, and returns the forecast of the bar after it, or NaN short of 12 values in a row.

        `scores` is (series, rows, 90) in float32, and is changed in place. Close i is of series `series[i]`, and
        `windows[i]` holds its last 13 values, newest last and NaN where missing. `hours` are the rows of the bars
        that closed, and `next_hours` of those that are forecast. One series' closes come in order of time.
        """
        forecasts = np.empty(len(series))
        if windows.shape != (len(series), MAX_GREY_WINDOW + 1) or scores.shape[2:] != (CANDIDATES,):
            raise ValueError(f"windows shaped {windows.shape} and scores shaped {scores.shape} do not suit the closes")
        if not len(series) == len(hours) == len(next_hours):
            raise ValueError("series, hours and next_hours must be equally long")
        columns = (
            _as_kernel_array(series, np.int64),
            _as_kernel_array(windows, np.float64),
            _as_kernel_array(hours, np.int64),
            _as_kernel_array(next_hours, np.int64),
        )
        scratch = np.empty(MAX_GREY_WINDOW), np.empty((CURVE_ROWS, CANDIDATES))
        latest = np.full((len(scores), MAX_GREY_WINDOW + CANDIDATES), np.nan)
        if not _step(self._orders, self._weights, scores, *columns, *scratch, latest, forecasts):
            raise ValueError("series, hours and next_hours must lie within the scores")
        return forecasts


def _as_kernel_array(column: np.ndarray, dtype: type) -> np.ndarray:
    """A copy of the one type that the kernel is compiled for."""
    return column.astype(dtype, "C")


@kernel
def _step(
    orders: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    series: np.ndarray,
    windows: np.ndarray,
    hours: np.ndarray,
    next_hours: np.ndarray,
    values: np.ndarray,
    curves: np.ndarray,
    latest: np.ndarray,
    forecasts: np.ndarray,
) -> bool:
    """Each series' row of `latest` has the values of its last close in this batch, and then their candidates."""
    for close in range(len(series)):
        low = min(series[close], hours[close], next_hours[close])
        high = max(hours[close], next_hours[close])
        if low < 0 or series[close] >= len(scores) or high >= scores.shape[1]:
            return False
    for close in range(len(series)):
        window = windows[close]
        last_values = latest[series[close], :MAX_GREY_WINDOW]
        candidates = latest[series[close], MAX_GREY_WINDOW:]
        complete = True
        carried = True
        for position in range(MAX_GREY_WINDOW):
            complete &= math.isfinite(window[position + 1])
            carried &= window[position] == last_values[position]
        if not complete:
            forecasts[close] = math.nan
            continue
        if math.isfinite(window[0]):
            if not carried:  # else these very values have their candidates already
                _forecast_candidates(window[:-1], orders, weights, values, curves, candidates)
            reward(scores[series[close], hours[close]], candidates, window[-1])
        _forecast_candidates(window[1:], orders, weights, values, curves, candidates)
        for position in range(MAX_GREY_WINDOW):
            last_values[position] = window[position + 1]
        forecasts[close] = average(scores[series[close], next_hours[close]], candidates, curves[0])
    return True


@kernel
def _forecast_candidates(
    window: np.ndarray,
    orders: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    curves: np.ndarray,
    candidates: np.ndarray,
) -> None:
    for index in range(len(orders)):
        length = MIN_GREY_WINDOW + index
        fit_orders(window, length, orders[index], weights[index], values, curves, index * ORDERS_PER_LENGTH)
    extend_curves(curves, window[-1], candidates)


@kernel
def reward(scores: np.ndarray, candidates: np.ndarray, actual: float) -> None:
    """Decays the scores, and raises those of the candidates that scored a hit."""
    limit = hit_limit(candidates, actual)
    for index in range(len(scores)):
        scores[index] = _SCORE_DECAY * scores[index] + _REWARD * (abs(candidates[index] - actual) < limit)


@kernel
def average(scores: np.ndarray, candidates: np.ndarray, odds: np.ndarray) -> float:
    """The candidates' mean under the softmax of the scores. `odds` is scratch.

    It is taken from the first, so equal ones stay exact.
    """
    top = scores[0]
    for score in scores:
        top = max(top, score)
    for index in range(len(scores)):
        odds[index] = exp(np.float64(scores[index]) - top)
    total = 0.0
    moved = 0.0
    for index in range(len(scores)):
        total += odds[index]
        moved += odds[index] * (candidates[index] - candidates[0])
    return candidates[0] + moved / total
