"""Weighted GM(1,1) (Deng, 1982): an exponential curve, fitted to a short window through its running sum."""

import math
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.forecasts import (
    CANDIDATES,
    MAX_GREY_WINDOW,
    MIN_GREY_WINDOW,
    ORDERS_PER_LENGTH,
    WINDOW_LENGTHS,
    GreyModel,
)
from ..jit import inlined, kernel
from ..parallel import ParallelMap, serial_map
from .mic import mic

_FLOOR = 1e-6  # as a share of the window's largest value
_ROUNDING = 1e-9  # errors closer than this share of the values are tied, so that rounding wins no hits


class GreyFit(NamedTuple):
    """The solution of v + a z = u, where z is the running sum of v up to the middle of a bar."""

    a: float
    u: float
    forecast: float


def fit_window(window: ArrayLike, weights: ArrayLike | None = None) -> GreyFit:
    """Fits the values as they are, with no floor and no clipping. `weights` are of the second value and those after.

    >>> round(fit_window([1, 2, 4, 8]).forecast, 3)
    14.006
    """
    values = np.array(window, np.float64)
    if values.ndim != 1 or len(values) < 3 or not np.isfinite(values).all():
        raise TercetError("a grey fit needs a row of three or more finite values")
    weights = np.ones(len(values) - 1) if weights is None else np.array(weights, np.float64)
    if weights.shape != values[1:].shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise TercetError(f"a grey fit of {len(values)} values needs {len(values) - 1} finite weights, none negative")
    unit = float(np.abs(values).max()) or 1.0
    last = float(values[-1])
    a, start = _solve(values / unit, np.arange(len(values)), weights, len(values))
    forecast = _curve(a, start, len(values)) * unit
    if not math.isfinite(forecast):
        return GreyFit(0.0, last, last)
    return GreyFit(a, start * unit + a * float(values[0]), forecast)


@inlined
def _solve(values: np.ndarray, order: np.ndarray, weights: np.ndarray, length: int) -> tuple[float, float]:
    """a, and u - a v1. The first value only moves z, so it is left out, and one pass then loses no precision."""
    second = values[order[1]]
    running = total = sum_z = sum_v = sum_zz = sum_zv = 0.0
    for position in range(1, length):
        value = values[order[position]]
        weight = weights[position - 1]
        z = running + value / 2
        running += value
        total += weight
        sum_z += weight * z
        sum_v += weight * (value - second)
        sum_zz += weight * z * z
        sum_zv += weight * z * (value - second)
    variation = total * sum_zz - sum_z * sum_z
    if variation <= 1e-14 * total * sum_zz:
        return math.nan, math.nan
    a = (sum_z * sum_v - total * sum_zv) / variation
    return a, second + (sum_v + a * sum_z) / total


@inlined
def _curve(a: float, start: float, position: int) -> float:
    return start * (math.expm1(a) / a if abs(a) >= 1e-12 else 1.0) * math.exp(-a * position)


@inlined
def _make_positive(window: np.ndarray, length: int, values: np.ndarray) -> tuple[float, float, float]:
    """Scales the last values into (0, 1]. Returns the origin and the unit that undo it, and the least of them.

    A window with negatives is first raised until its least value equals its range. Nothing here has a unit of its own.
    """
    first = len(window) - length
    low = high = window[first]
    for position in range(first, len(window)):
        low = min(low, window[position])
        high = max(high, window[position])
    origin = low - (high - low) if low < 0 else 0.0
    unit = high - origin
    least = 1.0
    for position in range(length):
        values[position] = max((window[first + position] - origin) / unit, _FLOOR) if unit > 0 else 1.0
        least = min(least, values[position])
    return origin, unit, least


@kernel
def forecast_orders(
    window: np.ndarray, length: int, orders: np.ndarray, weights: np.ndarray, values: np.ndarray, forecasts: np.ndarray
) -> None:
    """The clipped forecast from the window's last `length` values, in each order. `values` is room to work in."""
    origin, unit, least = _make_positive(window, length, values)
    for index in range(len(orders)):
        a, start = _solve(values, orders[index], weights, length)
        scaled = _curve(a, start, length)
        forecast = origin + unit * min(max(scaled, least / 2), 2.0)
        forecasts[index] = forecast if math.isfinite(scaled) and math.isfinite(forecast) else window[-1]


@kernel
def hit_limit(forecasts: np.ndarray, actual: float) -> float:
    """The error that a hit stays under. To beat the mean of one's rivals is to beat the mean of all."""
    total = 0.0
    for forecast in forecasts:
        total += abs(forecast - actual)
    return total / len(forecasts) * (1 - _ROUNDING) - _ROUNDING * abs(actual)


def residuals(stretches: np.ndarray) -> np.ndarray:
    """What an unweighted fit in time order misses, from the second value of each row. It is not shown the last."""
    length = stretches.shape[1] - 1
    fitted = np.empty((len(stretches), length))
    _fit_rows(np.array(stretches[:, :-1], order="C"), np.arange(length), np.ones(length - 1), np.empty(length), fitted)
    return stretches[:, 1:] - fitted


@kernel
def _fit_rows(
    windows: np.ndarray, order: np.ndarray, weights: np.ndarray, values: np.ndarray, fitted: np.ndarray
) -> None:
    for row in range(len(windows)):
        origin, unit, _ = _make_positive(windows[row], len(order), values)
        a, start = _solve(values, order, weights, len(order))
        for position in range(len(order)):
            fitted[row, position] = origin + unit * _curve(a, start, position + 1)


# MERGED models/grey/posterior.py: The streaming step: each close rewards the candidates that foresaw it, and their scores weigh the next forecast.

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


class GreyForecaster:
    """Holds nothing that changes: a series' whole state is its scores and its last values."""

    def __init__(self, model: GreyModel) -> None:
        self._orders = model.orders
        self._weights = model.weights.astype(np.float64)

    def step(
        self, scores: np.ndarray, seats: np.ndarray, windows: np.ndarray, hours: np.ndarray, next_hours: np.ndarray
    ) -> np.ndarray:
        """Learns from each close, and returns the forecast of the bar after it, or NaN short of 12 values in a row.

        `scores` is (series, rows, 90) in float32, and is changed in place. Close i is of series `seats[i]`, and
        `windows[i]` holds its last 13 values, newest last and NaN where missing. `hours` are the rows of the bars
        that closed, and `next_hours` of those that are forecast. One series' closes come in order of time.
        """
        forecasts = np.empty(len(seats))
        if windows.shape != (len(seats), MAX_GREY_WINDOW + 1) or scores.shape[2:] != (CANDIDATES,):
            raise ValueError(f"windows shaped {windows.shape} and scores shaped {scores.shape} do not suit the closes")
        if not len(seats) == len(hours) == len(next_hours):
            raise ValueError("seats, hours and next_hours must be equally long")
        columns = (
            _plain(seats, np.int64),
            _plain(windows, np.float64),
            _plain(hours, np.int64),
            _plain(next_hours, np.int64),
        )
        room = np.empty(MAX_GREY_WINDOW), np.empty(CANDIDATES)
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
        low = min(seats[close], hours[close], next_hours[close])
        high = max(hours[close], next_hours[close])
        if low < 0 or seats[close] >= len(scores) or high >= scores.shape[1]:
            return False
    for close in range(len(seats)):
        window = windows[close]
        complete = True
        carried = close > 0
        for position in range(MAX_GREY_WINDOW):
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
        forecast_orders(window, MIN_GREY_WINDOW + index, orders[index], weights[index], values, own)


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


# MERGED models/grey/fitting.py: What the grey forecaster learns from history: its orders, its weights and its first scores.

_LATEST_BARS = 200_000
_RANKING_BARS = 1_500
_WEIGHING_BARS = 500
_FEWEST_WEIGHING_BARS = 50  # MIC of fewer pairs is mostly chance
_WARMING_BARS = 400  # for each row of scores, by when the first has all but faded
_LONGEST_TRIED_IN_FULL = 6
_LEAST_WEIGHT = 0.01


def fit_grey(
    values: np.ndarray,
    hours: np.ndarray,
    spread: ParallelMap = serial_map,
    rows: int | None = None,
    like: GreyModel | None = None,
) -> GreyModel:
    """`values` are divided by the profile, with NaN at each gap. `hours` gives each bar's row of scores.

    With no 13 values in a row there is nothing to learn, and the model has equal weights and the prior's scores.
    Given a model to be `like`, it keeps those orders and weights, and learns only the scores.
    """
    rows = rows or int(hours.max(initial=0)) + 1
    values = np.asarray(values[-_LATEST_BARS:], np.float64)
    hours = hours[-_LATEST_BARS:]
    gaps = np.concatenate([[0], np.cumsum(~np.isfinite(values))])
    ends = np.flatnonzero(gaps[MAX_GREY_WINDOW + 1 :] == gaps[: -MAX_GREY_WINDOW - 1]) + MAX_GREY_WINDOW
    reach = np.arange(-MAX_GREY_WINDOW, 1)
    latest = values[ends[-_RANKING_BARS:, None] + reach]

    def learn(task: int) -> np.ndarray:
        return _weights(latest[-_WEIGHING_BARS:], WINDOW_LENGTHS[task - 1]) if task else _orders(latest)

    orders, *weights = [like.orders, *like.weights] if like else spread(learn, 1 + len(WINDOW_LENGTHS))
    model = GreyModel(orders=orders, weights=np.array(weights), scores=prior_scores(rows))
    ends = np.sort(np.concatenate([ends[hours[ends] == row][-_WARMING_BARS:] for row in range(rows)]))
    GreyForecaster(model).step(
        model.scores[None], np.zeros_like(ends), values[ends[:, None] + reach], hours[ends], hours[ends]
    )
    return model


def _orders(stretches: np.ndarray) -> np.ndarray:
    """For each length, time order and the nine others that hit most often."""
    chosen = np.zeros((len(WINDOW_LENGTHS), ORDERS_PER_LENGTH, MAX_GREY_WINDOW), np.int64)
    for index, length in enumerate(WINDOW_LENGTHS):
        if length <= _LONGEST_TRIED_IN_FULL:
            tried = list(permutations(range(length)))
        else:
            shorter = (chosen[index - 1, :, : length - 1] + 1).tolist()
            tried = sorted((*order[:place], 0, *order[place:]) for order in shorter for place in range(length))
        orders = np.array(tried)
        hits = np.zeros(len(tried), np.int64)
        _count_hits(stretches, orders, np.ones(length - 1), np.empty(length), np.empty(len(orders)), hits)
        hits[0] = len(stretches) + 1  # time order, which sorts first, is always kept
        chosen[index, :, :length] = orders[np.argsort(-hits, kind="stable")[:ORDERS_PER_LENGTH]]
    return chosen


@kernel
def _count_hits(
    stretches: np.ndarray,
    orders: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    forecasts: np.ndarray,
    hits: np.ndarray,
) -> None:
    for row in range(len(stretches)):
        actual = stretches[row, -1]
        forecast_orders(stretches[row, :-1], orders.shape[1], orders, weights, values, forecasts)
        limit = hit_limit(forecasts, actual)
        for index in range(len(orders)):
            hits[index] += abs(forecasts[index] - actual) < limit


def _weights(stretches: np.ndarray, length: int) -> np.ndarray:
    """How much the residual at each position tells of the error of the forecast that follows."""
    weights = np.zeros(MAX_GREY_WINDOW - 1)
    weights[: length - 1] = 1
    if len(stretches) >= _FEWEST_WEIGHING_BARS:
        # MIC sees only ranks, so residuals that differ by rounding alone are made ties.
        *inside, error = residuals(stretches[:, -length - 1 :] / (np.abs(stretches).max() or 1)).round(11).T
        weights[: length - 1] = [max(_LEAST_WEIGHT, mic(residual, error)) for residual in inside]
    return weights
