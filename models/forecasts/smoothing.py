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
from ..jit import compiled, kernel

_SEASON_GAINS = (0.15, 0.4, 0.7)
_TREND_GAINS = (0, 0.02, 0.1, 0.3, 0.7)
_TAKEN_BACK = (0, 0.3, 0.6, 0.8, 0.9)
_JUDGED_BARS = 1000
FEWEST_CYCLES = 2
_LOGS_BONUS = 3  # in bars' errors: a short history seldom shows it, but a positive series' season tends to grow with it
_PERIOD, _SEASON_GAIN, _TREND_GAIN, _TAKEN, _IN_LOGS = range(5)  # Smoothing's fields, as a row
_TREND_PRIOR = 3  # bars' worth of belief that there is no trend


def fit_smoothing(line: BarSeries, numbers: np.ndarray, periods: list[int]) -> Smoothing:
    """The settings that erred least on the latest bars. Each part that is used must save a bar's error or so."""
    values, numbers, reach = (each[-_JUDGED_BARS:] for each in (line.values, numbers, line.bars_before))
    if values.min() == values.max():  # nothing to go by. Other members follow the last value, so this one averages
        return Smoothing(period=0, season_gain=0, trend_gain=0, taken_back=_TAKEN_BACK[-1], in_logs=False)
    longest = min(MAX_SMOOTHED_SEASON, len(values) // FEWEST_CYCLES)
    seasons = [(0, 0.0), *product(sorted({bars for bars in periods if 1 < bars <= longest}), _SEASON_GAINS)]
    logs = (False, True) if values.min() > 0 else (False,)
    tried = np.array([(*a, *b) for a, b in product(seasons, product(_TREND_GAINS, _TAKEN_BACK, logs))])
    errors = np.zeros(len(tried))
    judged = reach > seasons[-1][0]
    judged[: seasons[-1][0] + 1] = False
    rows = np.array([values, np.log(values) if logs[-1] else values])
    _sum_errors(tried, rows, numbers, judged, np.empty((2, MAX_SMOOTHED_SEASON)), np.empty(len(values)), errors)
    parts = np.count_nonzero(tried[:, :_IN_LOGS], axis=1) - _LOGS_BONUS * tried[:, _IN_LOGS] * (tried[:, _PERIOD] > 0)
    best = tried[np.argmin(np.nan_to_num(errors, nan=np.inf) * np.exp(parts / max(judged.sum(), 1)))]
    return Smoothing.model_validate(dict(zip(Smoothing.model_fields, best, strict=True)))


def as_row(smoothing: Smoothing) -> list[float]:
    return [float(value) for _, value in smoothing]


@kernel
def _sum_errors(
    tried: np.ndarray,
    rows: np.ndarray,
    numbers: np.ndarray,
    judged: np.ndarray,
    slots: np.ndarray,
    said: np.ndarray,
    errors: np.ndarray,
) -> None:
    for index in range(len(tried)):
        in_logs = int(tried[index, _IN_LOGS])
        _smooth(tried[index], rows[in_logs, :-1], numbers, slots, said)
        for bar in range(1, len(numbers)):
            if judged[bar]:
                errors[index] += abs((math.exp(said[bar - 1]) if in_logs else said[bar - 1]) - rows[0, bar])


@kernel
def _smooth(settings: np.ndarray, values: np.ndarray, numbers: np.ndarray, slots: np.ndarray, said: np.ndarray) -> None:
    """`said[i]` becomes the forecast of bar `numbers[i + 1]` from the values up to `i`. `slots` is room to work in."""
    period = max(int(settings[_PERIOD]), 1)
    taken_back = settings[_TAKEN]
    season_gain = settings[_SEASON_GAIN]
    trend_gain = settings[_TREND_GAIN]
    for slot in range(period):
        slots[0, slot] = slots[1, slot] = 0.0  # the usual move into it, and how many were seen
    trend = error = 0.0
    slot = numbers[0] % period
    known = 0
    for bar in range(len(values)):
        if bar:
            surprise = values[bar] - values[bar - 1] - slots[0, slot]
            error = values[bar] - said[bar - 1]
            if period > 1:
                slots[1, slot] += 1
                slots[0, slot] += max(season_gain, 1 / slots[1, slot]) * surprise
                if slots[1, slot] == 1:  # a first sighting is no error
                    error = 0.0
                else:
                    trend += trend_gain * (surprise - trend)
            elif trend_gain:
                known += 1
                trend += max(trend_gain, 1 / (known + _TREND_PRIOR)) * (surprise - trend)
        slot += numbers[bar + 1] - numbers[bar]
        if not 0 <= slot < period:
            slot = slot % period if period > 1 else 0
        said[bar] = values[bar] + slots[0, slot] + trend - taken_back * error


@compiled
def smoothed_forecast(grid: Grid, ends_us: np.ndarray, values: np.ndarray, target: int, settings: np.ndarray) -> float:
    """It starts afresh on the latest bars at each close, so a series keeps nothing for it."""
    count = min(len(values), SMOOTHED_BARS)
    in_logs = settings[_IN_LOGS] > 0
    first = len(values) - count
    numbers = np.empty(count + 1, np.int64)
    taken = np.empty(count)
    said = np.empty(count)
    for bar in range(count):
        numbers[bar] = bar_number(grid, ends_us[first + bar] - 1) if settings[_PERIOD] else target
        in_logs &= values[first + bar] > 0
    for bar in range(count):
        taken[bar] = math.log(values[first + bar]) if in_logs else values[first + bar]
    numbers[count] = target
    _smooth(settings, taken, numbers, np.empty((2, MAX_SMOOTHED_SEASON)), said)
    return math.exp(said[-1]) if in_logs else said[-1]
