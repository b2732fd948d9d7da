"""Weighted GM(1,1) (Deng, 1982): an exponential curve, fitted to a short window through its running sum."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ....schemas.errors import TercetError
from ...jit import inlined, kernel, vectorised
from .exponential import exp, exprel

_FLOOR = 1e-6  # as a share of the window's largest value
_ROUNDING = 1e-9  # errors closer than this share of the values are tied, so that rounding wins no hits

CURVE_ROWS = 6
"""The rows of an array of fitted curves, which has a column for each."""
_A, _START, _LENGTH, _ORIGIN, _UNIT, _LEAST = range(CURVE_ROWS)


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
    """Returns a, and u - a v1. The first value only shifts z, so it is left out, and one pass loses no precision."""
    second = values[order[1]]
    running = 0.0
    total = 0.0
    sum_z = 0.0
    sum_v = 0.0
    sum_zz = 0.0
    sum_zv = 0.0
    for position in range(1, length):
        value = values[np.uintp(order[position])]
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
def _curve(a: float, start: float, position: float) -> float:
    return start * exprel(a) * exp(-a * position)


@inlined
def _make_positive(window: np.ndarray, length: int, values: np.ndarray) -> tuple[float, float, float]:
    """Scales the last values into (0, 1]. Returns the origin and the unit that undo it, and the least of them.

    A window with negatives is first raised until its least value equals its range. Nothing here has a unit of its own.
    """
    first = len(window) - length
    low = window[first]
    high = window[first]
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
def fit_orders(
    window: np.ndarray,
    length: int,
    orders: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    curves: np.ndarray,
    first: int,
) -> None:
    """Fits the window's last `length` values in each order, into `curves` from column `first`. `values` is scratch."""
    origin, unit, least = _make_positive(window, length, values)
    for index in range(len(orders)):
        column = np.uintp(first + index)
        curves[_A, column], curves[_START, column] = _solve(values, orders[index], weights, length)
        curves[_LENGTH, column] = length
        curves[_ORIGIN, column] = origin
        curves[_UNIT, column] = unit
        curves[_LEAST, column] = least


@vectorised
def extend_curves(curves: np.ndarray, last: float, forecasts: np.ndarray) -> None:
    """Writes each curve's clipped forecast, or the `last` value where it has none."""
    for column in range(len(forecasts)):
        scaled = _curve(curves[_A, column], curves[_START, column], curves[_LENGTH, column])
        forecast = curves[_ORIGIN, column] + curves[_UNIT, column] * min(max(scaled, curves[_LEAST, column] / 2), 2.0)
        forecasts[column] = forecast if (abs(scaled) < np.inf) & (abs(forecast) < np.inf) else last


@kernel
def hit_limit(forecasts: np.ndarray, actual: float) -> float:
    """A candidate scores a hit if its error is under this: the mean error of all, less a margin for rounding."""
    total = 0.0
    for forecast in forecasts:
        total += abs(forecast - actual)
    return total / len(forecasts) * (1 - _ROUNDING) - _ROUNDING * abs(actual)


def residuals(stretches: np.ndarray) -> np.ndarray:
    """Returns the residuals of an unweighted fit to each row, from its second value. The last value is held out."""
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
