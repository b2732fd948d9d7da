"""Fits the grey member: its orders, its weights and its first scores."""

from itertools import permutations

import numpy as np

from ....schemas.library.forecasts import (
    MAX_GREY_WINDOW,
    ORDERS_PER_LENGTH,
    WINDOW_LENGTHS,
    GreyModel,
)
from ...jit import kernel
from ...parallel import ParallelMap, serial_map
from .forecaster import GreyForecaster, prior_scores
from .gm11 import CURVE_ROWS, extend_curves, fit_orders, hit_limit, residuals
from .mic import mic

_MAX_BARS = 200_000
_RANKING_BARS = 1_500
_WEIGHING_BARS = 500
_MIN_WEIGHING_BARS = 50  # MIC of fewer pairs is mostly chance
_WARMING_BARS = 400  # for each row of scores, by when the first has all but faded
_LONGEST_TRIED_IN_FULL = 6
_MIN_WEIGHT = 0.01


def fit_grey(
    values: np.ndarray,
    hours: np.ndarray,
    parallel_map: ParallelMap = serial_map,
    rows: int | None = None,
    like: GreyModel | None = None,
) -> GreyModel:
    """Fits the grey model.

    `values` are divided by the profile, with NaN at each gap. `hours` gives each bar's row of scores.
    With no 13 values in a row there is nothing to learn, and the model has equal weights and the prior's scores.
    Given a model to be `like`, it keeps those orders and weights, and learns only the scores.
    """
    rows = rows or int(hours.max(initial=0)) + 1
    values = np.asarray(values[-_MAX_BARS:], np.float64)
    hours = hours[-_MAX_BARS:]
    gaps = np.concatenate([[0], np.cumsum(~np.isfinite(values))])
    ends = np.flatnonzero(gaps[MAX_GREY_WINDOW + 1 :] == gaps[: -MAX_GREY_WINDOW - 1]) + MAX_GREY_WINDOW
    offsets = np.arange(-MAX_GREY_WINDOW, 1)
    latest = values[ends[-_RANKING_BARS:, None] + offsets]

    def learn(task: int) -> np.ndarray:
        return _weights(latest[-_WEIGHING_BARS:], WINDOW_LENGTHS[task - 1]) if task else _orders(latest)

    orders, *weights = [like.orders, *like.weights] if like else parallel_map(learn, 1 + len(WINDOW_LENGTHS))
    model = GreyModel(orders=orders, weights=np.array(weights), scores=prior_scores(rows))
    ends = np.sort(np.concatenate([ends[hours[ends] == row][-_WARMING_BARS:] for row in range(rows)]))
    GreyForecaster(model).step(
        model.scores[None], np.zeros_like(ends), values[ends[:, None] + offsets], hours[ends], hours[ends]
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
        scratch = np.empty(length), np.empty((CURVE_ROWS, len(orders))), np.empty(len(orders))
        _count_hits(stretches, orders, np.ones(length - 1), *scratch, hits)
        hits[0] = len(stretches) + 1  # time order, which sorts first, is always kept
        chosen[index, :, :length] = orders[np.argsort(-hits, kind="stable")[:ORDERS_PER_LENGTH]]
    return chosen


@kernel
def _count_hits(
    stretches: np.ndarray,
    orders: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    curves: np.ndarray,
    forecasts: np.ndarray,
    hits: np.ndarray,
) -> None:
    for row in range(len(stretches)):
        actual = stretches[row, -1]
        fit_orders(stretches[row, :-1], orders.shape[1], orders, weights, values, curves, 0)
        extend_curves(curves, stretches[row, -2], forecasts)
        limit = hit_limit(forecasts, actual)
        for index in range(len(orders)):
            hits[index] += abs(forecasts[index] - actual) < limit


def _weights(stretches: np.ndarray, length: int) -> np.ndarray:
    """Weighs each position by the MIC of its residual with the error of the forecast that follows."""
    weights = np.zeros(MAX_GREY_WINDOW - 1)
    weights[: length - 1] = 1
    if len(stretches) >= _MIN_WEIGHING_BARS:
        # MIC sees only ranks, so residuals that differ by rounding alone are made ties.
        *inside, error = residuals(stretches[:, -length - 1 :] / (np.abs(stretches).max() or 1)).round(11).T
        weights[: length - 1] = [max(_MIN_WEIGHT, mic(residual, error)) for residual in inside]
    return weights
