"""Exponential smoothing of a series' moves: Box and Jenkins' airline model, with a trend and in logarithms if need be.

It has three gains and learns its season as it goes, so it suits histories that are short, or whose season changes.
"""

import math
from itertools import product

import numpy as np

from ...schemas.library.forecasts import Smoothing
from ...schemas.settings.tasks import MAX_SMOOTHED_SEASON, SMOOTHED_BARS
from ..bars.grid import Grid, bar_number
from ..bars.windows import BarSeries
from ..jit import kernel

_SEASON_GAINS = (0.15, 0.4, 0.7)
_TREND_GAINS = (0, 0.02, 0.1, 0.3, 0.7)
_ERROR_SHARES = (0, 0.3, 0.6, 0.8, 0.9)
_SCORED_BARS = 1000
MIN_CYCLES = 2
_LOGS_BONUS = 3  # in bars' errors: a short history seldom shows it, but a positive series' season tends to grow with it
_PERIOD, _SEASON_GAIN, _TREND_GAIN, _ERROR_SHARE, _IN_LOGS = range(5)  # Smoothing's fields, as a row
_MEAN_MOVE, _MOVE_COUNT = range(2)  # what is tracked of each slot of the season
_TREND_PRIOR = 3  # bars' worth of belief that there is no trend


def fit_smoothing(bars: BarSeries, numbers: np.ndarray, periods: list[int]) -> Smoothing:
    """Returns the parameters with the least error on the latest bars. Each one in use must save about a bar's error."""
    values = bars.values[-_SCORED_BARS:]
    numbers = numbers[-_SCORED_BARS:]
    if values.min() == values.max():  # nothing to go by. Other members follow the last value, so this one averages
        return Smoothing(period=0, season_gain=0, trend_gain=0, taken_back=_ERROR_SHARES[-1], in_logs=False)
    longest = min(MAX_SMOOTHED_SEASON, len(values) // MIN_CYCLES)
    seasons = [(0, 0.0), *product(sorted({period for period in periods if 1 < period <= longest}), _SEASON_GAINS)]
    logs = (False, True) if values.min() > 0 else (False,)
    candidates = np.array([(*a, *b) for a, b in product(seasons, product(_TREND_GAINS, _ERROR_SHARES, logs))])
    errors = np.zeros(len(candidates))
    scored = bars.bars_before[-_SCORED_BARS:] > seasons[-1][0]
    scored[: seasons[-1][0] + 1] = False
    rows = np.array([values, np.log(values) if logs[-1] else values])
    _sum_errors(candidates, rows, numbers, scored, np.empty((2, MAX_SMOOTHED_SEASON)), np.empty(len(values)), errors)
    parts = np.count_nonzero(candidates[:, :_IN_LOGS], axis=1) - _LOGS_BONUS * candidates[:, _IN_LOGS] * (
        candidates[:, _PERIOD] > 0
    )
    best = candidates[np.argmin(np.nan_to_num(errors, nan=np.inf) * np.exp(parts / max(scored.sum(), 1)))]
    return Smoothing.model_validate(dict(zip(Smoothing.model_fields, best, strict=True)))


def as_row(smoothing: Smoothing) -> list[float]:
    """Returns the parameters as the kernels take them."""
    return [float(value) for _, value in smoothing]


@kernel
def _sum_errors(
    candidates: np.ndarray,
    rows: np.ndarray,
    numbers: np.ndarray,
    scored: np.ndarray,
    slots: np.ndarray,
    forecasts: np.ndarray,
    errors: np.ndarray,
) -> None:
    for index in range(len(candidates)):
        in_logs = int(candidates[index, _IN_LOGS])
        _smooth(candidates[index], rows[in_logs, :-1], numbers, slots, forecasts)
        for bar in range(1, len(numbers)):
            if scored[bar]:
                errors[index] += abs((math.exp(forecasts[bar - 1]) if in_logs else forecasts[bar - 1]) - rows[0, bar])


@kernel
def _smooth(
    settings: np.ndarray, values: np.ndarray, numbers: np.ndarray, slots: np.ndarray, forecasts: np.ndarray
) -> None:
    """Sets `forecasts[i]` to the forecast of bar `numbers[i + 1]` from the values up to `i`. `slots` is scratch."""
    period = max(int(settings[_PERIOD]), 1)
    taken_back = settings[_ERROR_SHARE]
    season_gain = settings[_SEASON_GAIN]
    trend_gain = settings[_TREND_GAIN]
    for slot in range(period):
        slots[_MEAN_MOVE, slot] = 0.0
        slots[_MOVE_COUNT, slot] = 0.0
    trend = 0.0
    error = 0.0
    forecast = 0.0
    slot = numbers[0] % period
    for bar in range(len(values)):
        if bar:
            surprise = values[bar] - values[bar - 1] - slots[_MEAN_MOVE, np.uintp(slot)]
            error = values[bar] - forecast
            if period > 1:
                count = slots[_MOVE_COUNT, np.uintp(slot)] + 1
                slots[_MOVE_COUNT, np.uintp(slot)] = count
                slots[_MEAN_MOVE, np.uintp(slot)] += max(season_gain, 1 / count) * surprise
                if count == 1:  # a slot's first move could not be foreseen
                    error = 0.0
                else:
                    trend += trend_gain * (surprise - trend)
            elif trend_gain:
                trend += max(trend_gain, 1 / (bar + _TREND_PRIOR)) * (surprise - trend)
        slot += numbers[bar + 1] - numbers[bar]
        if not 0 <= slot < period:
            slot = slot % period if period > 1 else 0
        forecast = values[bar] + slots[_MEAN_MOVE, np.uintp(slot)] + trend - taken_back * error
        forecasts[bar] = forecast


def smoothing_scratch() -> tuple[np.ndarray, np.ndarray]:
    """Returns the `numbers` and `scratch` of `smoothed_forecast`."""
    return np.empty(SMOOTHED_BARS + 1, np.int64), np.empty((4, max(SMOOTHED_BARS, MAX_SMOOTHED_SEASON)))


@kernel
def smoothed_forecast(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    target: int,
    settings: np.ndarray,
    numbers: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Forecasts the bar numbered `target`. It starts afresh on the latest bars, so a series needs no state for it."""
    ends_us = ends_us[-SMOOTHED_BARS:]
    values = values[-SMOOTHED_BARS:]
    count = len(values)
    if settings[_PERIOD]:
        _number_bars(grid, ends_us, numbers)
    else:
        for bar in range(count):
            numbers[bar] = target
    numbers[count] = target
    in_logs = settings[_IN_LOGS] > 0
    for bar in range(count):
        in_logs &= values[bar] > 0
    if in_logs:
        for bar in range(count):
            scratch[0, bar] = math.log(values[bar])
        values = scratch[0][:count]
    forecasts = scratch[1]
    _smooth(settings, values, numbers, scratch[2:], forecasts)
    return math.exp(forecasts[count - 1]) if in_logs else forecasts[count - 1]


@kernel
def _number_bars(grid: Grid, ends_us: np.ndarray, numbers: np.ndarray) -> None:
    """Writes each bar's number. On a clock that never changes, most follow from the last, which saves a division."""
    is_steady = not (len(grid.changes_us) or len(grid.month_edges_us) or grid.periods.shape[1])
    number = 0
    for bar in range(len(ends_us)):
        if is_steady and bar and ends_us[bar] - ends_us[bar - 1] == grid.step_us:
            number += 1
        else:
            number = bar_number(grid, ends_us[bar] - 1)
        numbers[bar] = number
