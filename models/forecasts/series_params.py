"""Learns one series' scale, season, closing times, autoregression and smoothing."""

import numpy as np

from ...schemas.library.forecasts import FEATURES, Season, SeriesParams
from ...schemas.settings.tasks import RECENT_BARS
from ...schemas.time import DAY_US, WEEK_US, Span
from ..bars.grid import Grid, bar_numbers
from ..bars.windows import BarSeries
from ..seasonality import calendar_periods, find_season, fit_season
from .autoregression import fit_autoregression
from .closures import LONGEST_CYCLE, find_skips
from .despiking import despike_history, find_jump_limit
from .features import TARGET_NUMBER, ForecastInputBuilder
from .smoothing import fit_smoothing

_BLOCKS = 5
_SPREAD_PRIOR = 8  # errors' worth of belief that a slot is like the others


def fit_series_params(
    bars: BarSeries, grid: Grid, step: Span, lookback: int, season_bars: int | None, search: bool = True
) -> SeriesParams:
    """Fits one series. `season_bars` is 0 for no season. If it is None, a season is looked for, given `search`."""
    numbers = np.maximum.accumulate(bar_numbers(grid, bars.ends_us - 1))
    day = Span(DAY_US).count_of(step)
    week = Span(WEEK_US).count_of(step)
    values = bars.values
    for _ in range(2):  # spikes can hide a season, and the season says what is a spike
        period = season_bars or 0
        if season_bars is None and search:
            found = find_season(values, numbers, step, max(lookback - RECENT_BARS, min(week, LONGEST_CYCLE)))
            period = found.bars if found else 0
        jump_limit = find_jump_limit(bars.values, numbers, period, calendar_periods(step))
        values = despike_history(bars.values, numbers, period, jump_limit)
        if np.array_equal(values, bars.values):
            break
    bars = BarSeries(bars.ends_us, values, bars.bars_before)
    season = fit_season(values, numbers, period) if period else None
    lags = [period, day if 1 < day < period and period % day == 0 else 0]
    size = float(np.abs(values).max()) or 1.0
    unit = float((values / size).std()) * size or size
    params = SeriesParams(
        until_us=bars.ends_us[-1],
        unit=unit,
        usual_move=np.abs(np.diff(values)).mean() or unit,
        level=values.mean(),
        never_negative=values.min() >= 0,
        season=season,
        offsets=np.zeros(period or 1),
        spreads=np.ones(period or 1),
        lags=[lag * (lag + RECENT_BARS <= lookback) for lag in lags],
        skips=find_skips(numbers, day, week),
        reopening=1,
        came=1,
        smoothing=fit_smoothing(bars, numbers, [period, *calendar_periods(step)] if season_bars != 0 else []),
        coefficients=[0.0] * FEATURES,
        jump_limit=jump_limit,
    )
    deviations = _less_running_mean(values, len(np.unique(numbers % (period or 1)))) / unit

    def with_season_from(rows: np.ndarray) -> SeriesParams:
        own: Season | None = fit_season(values[rows], numbers[rows], period) if season else None
        return params.model_copy(
            update={"season": own, "offsets": _slot_means(deviations[rows], numbers[rows], period or 1)}
        )

    # Each block's features use a season fitted on the other blocks, or the regression would overrate the season.
    blocks = np.arange(len(bars)) * _BLOCKS // len(bars)
    closes = np.flatnonzero(bars.bars_before[1:] > 0)
    inputs = ForecastInputBuilder(grid, [with_season_from(blocks != block) for block in range(_BLOCKS)]).build(
        bars, closes, blocks[closes + 1], smoothed=False
    )
    is_target = inputs.clocks[:, TARGET_NUMBER] == numbers[closes + 1]
    moves = (values[closes + 1] - values[closes])[is_target] / unit
    coefficients, errors = fit_autoregression(inputs.features[is_target] / unit, moves)
    _, targets, ends_us, targets_us = inputs.clocks[is_target].T
    spreads = _fit_spreads(np.abs(errors), targets, period or 1, lags[1])
    regression = {
        "coefficients": coefficients.tolist(),
        "spreads": spreads,
        "reopening": _fit_reopening(np.abs(errors) / spreads[targets % len(spreads)], targets_us > ends_us),
        "came": is_target.sum() / max(len(is_target), 1),
    }
    return SeriesParams.model_validate(dict(with_season_from(blocks >= 0)) | regression)


def despike_series(bars: BarSeries, grid: Grid, params: SeriesParams) -> BarSeries:
    """Returns the bars without spikes, as `fit_series_params` saw them."""
    if params.jump_limit is None:
        return bars
    values = despike_history(bars.values, bar_numbers(grid, bars.ends_us - 1), len(params.offsets), params.jump_limit)
    return BarSeries(bars.ends_us, values, bars.bars_before)


def _less_running_mean(values: np.ndarray, width: int) -> np.ndarray:
    """Subtracts a centred mean of `width` bars, which is extended in a straight line near the ends."""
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


def _fit_spreads(errors: np.ndarray, numbers: np.ndarray, period: int, day: int) -> np.ndarray:
    """Returns each slot's relative mean error, shrunk towards that of its time of day, and that towards 1."""
    spreads = np.ones(1)
    if not errors.any():
        return np.ones(period)
    for cycle in filter(None, (day, period)):
        slots = numbers % cycle
        total = np.bincount(slots, errors / errors.mean(), cycle)
        count = np.bincount(slots, minlength=cycle)
        spreads = (total + _SPREAD_PRIOR * np.resize(spreads, cycle)) / (count + _SPREAD_PRIOR)
    return spreads.clip(0.01, 100)


def _fit_reopening(errors: np.ndarray, reopens: np.ndarray) -> float:
    """Returns how much larger the errors are after closed bars, shrunk towards 1."""
    if not errors[~reopens].any():
        return 1.0
    ratios = errors[reopens] / errors[~reopens].mean()
    return float(np.clip((ratios.sum() + _SPREAD_PRIOR) / (len(ratios) + _SPREAD_PRIOR), 0.01, 100))
