"""Learns one series' scale, season, closing times, autoregression and smoothing."""

import numpy as np

from ...schemas.library.forecasts import FEATURES, Season, SeriesParams
from ...schemas.settings.tasks import RECENT_BARS
from ...schemas.time import DAY_US, WEEK_US, Span
from ..bars.grid import Grid, bar_numbers
from ..bars.windows import BarSeries
from ..seasonality import calendar_periods, find_season, fit_season
from .autoregression import fit_autoregression
from .despiking import despike_history, find_jump_limit
from .features import LONGEST_CYCLE, InputBuilder, find_skips
from .smoothing import fit_smoothing

_BLOCKS = 5
_SPREAD_PRIOR = 8  # errors' worth of belief that a slot is like the others


def fit_series_params(
    line: BarSeries, grid: Grid, step: Span, trail: int, season_bars: int | None, search: bool = True
) -> SeriesParams:
    """With 0 `season_bars` there is no season. With None it is left to the data, and found if there is a `search`."""
    numbers = np.maximum.accumulate(bar_numbers(grid, line.ends_us - 1))
    day, week = (Span(us).count_of(step) for us in (DAY_US, WEEK_US))
    values = line.values
    for _ in range(2):  # spikes can hide a season, and the season says what is a spike
        period = season_bars or 0
        if season_bars is None and search:
            found = find_season(values, numbers, step, max(trail - RECENT_BARS, min(week, LONGEST_CYCLE)))
            period = found.bars if found else 0
        jump_limit = find_jump_limit(line.values, numbers, period, calendar_periods(step))
        values = despike_history(line.values, numbers, period, jump_limit)
        if np.array_equal(values, line.values):
            break
    line = BarSeries(line.ends_us, values, line.bars_before)
    season = fit_season(values, numbers, period) if period else None
    lags = [period, day if 1 < day < period and period % day == 0 else 0]
    size = float(np.abs(values).max()) or 1.0
    unit = float((values / size).std()) * size or size
    habits = SeriesParams(
        until_us=line.ends_us[-1],
        unit=unit,
        usual_move=np.abs(np.diff(values)).mean() or unit,
        level=values.mean(),
        never_negative=values.min() >= 0,
        season=season,
        offsets=np.zeros(period or 1),
        spreads=np.ones(period or 1),
        lags=[lag * (lag + RECENT_BARS <= trail) for lag in lags],
        skips=find_skips(numbers, day, week),
        reopening=1,
        came=1,
        smoothing=fit_smoothing(line, numbers, [period, *calendar_periods(step)] if season_bars != 0 else []),
        coefficients=[0.0] * FEATURES,
        jump_limit=jump_limit,
    )
    away = _from_running_mean(values, len(np.unique(numbers % (period or 1)))) / unit

    def shaped_by(rows: np.ndarray) -> SeriesParams:
        own: Season | None = fit_season(values[rows], numbers[rows], period) if season else None
        return habits.model_copy(update={"season": own, "offsets": _slot_means(away[rows], numbers[rows], period or 1)})

    # Each block is read under a season that it had no part in. Else the regression would trust the season too far.
    blocks = np.arange(len(line)) * _BLOCKS // len(line)
    closes = np.flatnonzero(line.bars_before[1:] > 0)
    readings = InputBuilder(grid, [shaped_by(blocks != block) for block in range(_BLOCKS)]).read(
        line, closes, blocks[closes + 1], smoothed=False
    )
    came = readings.clocks[:, 1] == numbers[closes + 1]
    moves = (values[closes + 1] - values[closes])[came] / unit
    coefficients, errors = fit_autoregression(readings.features[came] / unit, moves)
    _, targets, ends_us, targets_us = readings.clocks[came].T
    spreads = _spreads(np.abs(errors), targets, period or 1, lags[1])
    learnt = {
        "coefficients": coefficients.tolist(),
        "spreads": spreads,
        "reopening": _reopening(np.abs(errors) / spreads[targets % len(spreads)], targets_us > ends_us),
        "came": came.sum() / max(len(came), 1),
    }
    return SeriesParams.model_validate(dict(shaped_by(blocks >= 0)) | learnt)


def despike_series(line: BarSeries, grid: Grid, habits: SeriesParams) -> BarSeries:
    """The line as `fit_series_params` saw it."""
    if habits.jump_limit is None:
        return line
    values = despike_history(line.values, bar_numbers(grid, line.ends_us - 1), len(habits.offsets), habits.jump_limit)
    return BarSeries(line.ends_us, values, line.bars_before)


def _from_running_mean(values: np.ndarray, width: int) -> np.ndarray:
    """A whole season's mean, centred on each bar. Near the ends it is carried on in a straight line."""
    values = values - values.mean()
    if len(values) < 2 * width:
        return values
    sums = np.r_[0, np.cumsum(values)]
    means = (sums[width:] - sums[:-width]) / width
    slope = (means[-1] - means[0]) / (len(means) - 1)
    places = np.arange(len(values)) - (width - 1) / 2
    return values - np.interp(places, np.arange(len(means)), means) - slope * (places - places.clip(0, len(means) - 1))


def _slot_means(values: np.ndarray, numbers: np.ndarray, period: int) -> np.ndarray:
    counts = np.bincount(numbers % period, minlength=period)
    means = np.bincount(numbers % period, values, period) / np.maximum(counts, 1)
    return means if period > 1 else np.zeros(1)


def _spreads(errors: np.ndarray, numbers: np.ndarray, period: int, day: int) -> np.ndarray:
    """Each slot's mean error, drawn towards that of its time of day, and that towards the overall one."""
    spreads = np.ones(1)
    if not errors.any():
        return np.ones(period)
    for bars in filter(None, (day, period)):
        slots = numbers % bars
        total = np.bincount(slots, errors / errors.mean(), bars)
        count = np.bincount(slots, minlength=bars)
        spreads = (total + _SPREAD_PRIOR * np.resize(spreads, bars)) / (count + _SPREAD_PRIOR)
    return spreads.clip(0.01, 100)


def _reopening(errors: np.ndarray, reopens: np.ndarray) -> float:
    if not errors[~reopens].any():
        return 1.0
    ratios = errors[reopens] / errors[~reopens].mean()
    return float(np.clip((ratios.sum() + _SPREAD_PRIOR) / (len(ratios) + _SPREAD_PRIOR), 0.01, 100))
