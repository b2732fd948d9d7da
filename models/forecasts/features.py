"""What a forecast needs of a series at a close, computed from its raw bars in one pass.

That is the features of the autoregression, and the forecasts of the members that each series fits for itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.forecasts import FEATURES, SeriesParams
from ...schemas.records import MEMBERS
from ...schemas.settings.tasks import RECENT_BARS
from ..bars.grid import Grid, bar_number
from ..bars.windows import BarSeries
from ..jit import compiled, kernel
from ..seasonality import seasonal_factors
from .closures import next_open
from .despiking import FACTOR, OFFSET, SPREAD, despike_window
from .smoothing import as_row, smoothed_forecast, smoothing_scratch

# The features of the autoregression, which forecasts the next move. A surprise is a move less the season's share.
SEASON_MOVE, PROFILE_MOVE, FROM_LEVEL, FROM_RECENT, DRIFT, FIRST_SURPRISE = range(6)
SURPRISES = 12
RATIOS = 4
LAGGED = 3
FIRST_RATIO = FIRST_SURPRISE + SURPRISES  # surprises of the values over the profile
FIRST_LAGGED = FIRST_RATIO + RATIOS  # for each lag, the surprises of the bar forecast and the two before, a lag ago

# The columns of `ForecastInputs.clocks`: the numbers of the closed bar and of the target, and their end and start.
CLOSED_NUMBER, TARGET_NUMBER, CLOSE_US, TARGET_US = range(4)
# The columns of `ForecastInputs.scales`: the season's profile and spread at the target, the unit, the mean in units.
TARGET_FACTOR, TARGET_SPREAD, SERIES_UNIT, SERIES_LEVEL = range(4)

# The columns of a series' whole numbers, and of its real ones, which begin with the autoregression's coefficients.
_FIRST_SLOT, _FIRST_SKIP, _SLOT_COUNT, _SKIP_COUNT, _SEASON_LAG, _DAY_LAG, _LOOKBACK = range(7)
_LEVEL, _UNIT, _REOPENING, _JUMP_LIMIT, _SMOOTHING = range(FEATURES, FEATURES + 5)

_DEFAULT_JUMP_LIMIT = 10  # in usual moves, which is about what is fitted to normal noise
_MEMBER_COUNT = len(MEMBERS)
LAST = MEMBERS.index("last")
_SEASONAL_NAIVE = MEMBERS.index("seasonal_naive")
_AUTOREGRESSION = MEMBERS.index("autoregression")
_SMOOTHED = MEMBERS.index("smoothing")


@kernel
def _recent_terms(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    factor: float,
    adjusted: np.ndarray,
    feature: np.ndarray,
) -> None:
    """Writes the latest values over the profile to `adjusted`, and the terms that use them to `feature`."""
    known = min(RECENT_BARS, len(values))
    total = 0.0
    later = 0.0
    for back in range(known):
        value = values[-1 - back]
        slot = bar_number(grid, ends_us[-1 - back] - 1) % len(slots)
        adjusted[-1 - back] = value / slots[slot, FACTOR]
        total += adjusted[-1 - back] - adjusted[-1]
        if 0 < back <= SURPRISES:
            feature[FIRST_SURPRISE + back - 1] = later - (value - slots[slot, OFFSET])
        if 0 < back <= RATIOS:
            feature[FIRST_RATIO + back - 1] = (adjusted[-back] - adjusted[-1 - back]) * factor
        later = value - slots[slot, OFFSET]
    for back in range(known, RECENT_BARS):
        adjusted[-1 - back] = np.nan
    feature[PROFILE_MOVE] = adjusted[-1] * factor - values[-1]
    feature[FROM_RECENT] = total / known * factor


@kernel
def _lagged_terms(
    grid: Grid, ends_us: np.ndarray, values: np.ndarray, slots: np.ndarray, target: int, lag: int, terms: np.ndarray
) -> float:
    """Writes the surprises of a lag ago to `terms`. Returns the value a lag before the target, or NaN."""
    if not lag:
        return np.nan
    first = max(len(values) - 1 - lag - LAGGED, 0)
    at = first
    high = len(values) - 1
    while at < high:
        middle = (at + high) // 2
        if bar_number(grid, ends_us[middle] - 1) < target - lag:
            at = middle + 1
        else:
            high = middle
    if bar_number(grid, ends_us[at] - 1) != target - lag:
        return np.nan
    later = 0.0
    for back in range(min(LAGGED, at - first) + 1):
        value = values[at - back] - slots[bar_number(grid, ends_us[at - back] - 1) % len(slots), OFFSET]
        if back:
            terms[back - 1] = later - value
        later = value
    return values[at]


class ForecastInputs(NamedTuple):
    """What the members and the ensemble need, with a row for each close. All but `actual` is from despiked bars."""

    clocks: np.ndarray
    """(closes, 4): see `CLOSED_NUMBER`."""
    members: np.ndarray
    """(closes, MEMBERS): the forecasts of the series' own members. NaN for those that it shares."""
    windows: np.ndarray
    """(closes, RECENT_BARS): the latest values in the series' units, newest last and NaN where there are none."""
    adjusted: np.ndarray
    """(closes, RECENT_BARS): the latest values over the season's profile."""
    features: np.ndarray
    """(closes, FEATURES): the terms of the autoregression."""
    scales: np.ndarray
    """(closes, 4): see `TARGET_FACTOR`."""
    actual: np.ndarray
    """The closed bar's own value."""
    held: np.ndarray
    """How many of the latest bars were replaced as a suspected spike."""


class ForecastInputBuilder:
    """Computes `ForecastInputs` for the series of a model, whose parameters it packs into arrays for the kernel."""

    def __init__(self, grid: Grid, params: Sequence[SeriesParams]) -> None:
        sizes = np.array([(len(each.offsets), len(each.skips)) for each in params])
        firsts = np.cumsum(sizes, axis=0) - sizes
        self._tables = (
            *grid,  # numba is slow to take a named tuple from Python
            np.hstack([firsts, sizes, [(*each.lags, each.lookback) for each in params]]),
            np.array([_real_params(each) for each in params]),
            np.concatenate([_season_slots(each) for each in params]),
            np.concatenate([each.skips for each in params]),
        )

    def build(self, bars: BarSeries, closes: np.ndarray, series: np.ndarray, smoothed: bool = True) -> ForecastInputs:
        """`closes` are indices into `bars`, and `series` has the index of each one's parameters."""
        count = len(closes)
        inputs = ForecastInputs(
            np.empty((count, 4), np.int64),
            np.empty((count, _MEMBER_COUNT)),
            np.empty((count, RECENT_BARS)),
            np.empty((count, RECENT_BARS)),
            np.zeros((count, FEATURES)),
            np.empty((count, 4)),
            np.empty(count),
            np.empty(count, np.int64),
        )
        columns = bars.ends_us, bars.values, bars.bars_before
        _build(*self._tables, *columns, closes, series, smoothed, *smoothing_scratch(), *inputs)
        return inputs


def _season_slots(params: SeriesParams) -> np.ndarray:
    factors = seasonal_factors(params.season, np.arange(len(params.offsets)))
    return np.column_stack([factors, params.offsets.astype(float) * params.unit, params.spreads])


def _real_params(params: SeriesParams) -> list[float]:
    jump_limit = _DEFAULT_JUMP_LIMIT * params.usual_move if params.jump_limit is None else params.jump_limit
    return [*params.coefficients, params.level, params.unit, params.reopening, jump_limit, *as_row(params.smoothing)]


@compiled
def _build(
    step_us: int,
    origin_us: int,
    month_edges_us: np.ndarray,
    changes_us: np.ndarray,
    offsets_us: np.ndarray,
    periods: np.ndarray,
    all_integers: np.ndarray,
    all_reals: np.ndarray,
    all_slots: np.ndarray,
    all_skips: np.ndarray,
    ends_us: np.ndarray,
    values: np.ndarray,
    bars_before: np.ndarray,
    closes: np.ndarray,
    series: np.ndarray,
    smoothed: bool,
    numbers: np.ndarray,
    scratch: np.ndarray,
    clocks: np.ndarray,
    members: np.ndarray,
    windows: np.ndarray,
    adjusted: np.ndarray,
    features: np.ndarray,
    scales: np.ndarray,
    actual: np.ndarray,
    held: np.ndarray,
) -> None:
    """Takes a `Grid`, the packed parameters, a `BarSeries` and the `ForecastInputs` to fill, each field by field."""
    grid = Grid(step_us, origin_us, month_edges_us, changes_us, offsets_us, periods)
    for row, close in enumerate(closes):
        integers = all_integers[series[row]]
        reals = all_reals[series[row]]
        feature = features[row]
        slots = all_slots[integers[_FIRST_SLOT] : integers[_FIRST_SLOT] + integers[_SLOT_COUNT]]
        skips = all_skips[integers[_FIRST_SKIP] : integers[_FIRST_SKIP] + integers[_SKIP_COUNT]]
        first = close - min(bars_before[close], integers[_LOOKBACK] - 1)  # a file offers more bars than a worker keeps
        ends = ends_us[first : close + 1]
        despiked, held[row] = despike_window(grid, ends, values[first : close + 1], slots, reals[_JUMP_LIMIT])
        actual[row] = values[close]

        number = bar_number(grid, ends[-1] - 1)
        target_us = next_open(grid, ends[-1], number, skips)
        target = bar_number(grid, target_us)
        clocks[row, CLOSED_NUMBER] = number
        clocks[row, TARGET_NUMBER] = target
        clocks[row, CLOSE_US] = ends[-1]
        clocks[row, TARGET_US] = target_us

        closed_slot = slots[number % len(slots)]
        target_slot = slots[target % len(slots)]
        reopening = reals[_REOPENING] if target_us > ends[-1] else 1.0
        scales[row, TARGET_FACTOR] = target_slot[FACTOR]
        scales[row, TARGET_SPREAD] = target_slot[SPREAD] * reopening
        scales[row, SERIES_UNIT] = reals[_UNIT]
        scales[row, SERIES_LEVEL] = reals[_LEVEL] / reals[_UNIT]
        for member in range(_MEMBER_COUNT):
            members[row, member] = np.nan

        _recent_terms(grid, ends, despiked, slots, target_slot[FACTOR], adjusted[row], feature)
        feature[SEASON_MOVE] = target_slot[OFFSET] - closed_slot[OFFSET]
        feature[DRIFT] = reals[_UNIT]
        feature[FROM_LEVEL] = reals[_LEVEL] + closed_slot[OFFSET] - despiked[-1]
        for lag_column in (_DAY_LAG, _SEASON_LAG):  # the value a season ago, if there is one, replaces the day's
            terms = feature[FIRST_LAGGED + (lag_column - _SEASON_LAG) * LAGGED :]
            lagged = _lagged_terms(grid, ends, despiked, slots, target, integers[lag_column], terms)
            if not math.isnan(lagged):
                members[row, _SEASONAL_NAIVE] = lagged
        move = 0.0
        for column in range(FEATURES):
            move += reals[column] * feature[column]
        members[row, LAST] = despiked[-1]
        members[row, _AUTOREGRESSION] = despiked[-1] + move
        if smoothed:
            settings = reals[_SMOOTHING:]
            members[row, _SMOOTHED] = smoothed_forecast(grid, ends, despiked, target, settings, numbers, scratch)
        for back in range(1, RECENT_BARS + 1):
            value = despiked[-back] if back <= len(despiked) else np.nan
            windows[row, -back] = value / reals[_UNIT]
