"""The terms of the autoregression, from a series' latest bars and the slots of its season."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.library.forecasts import FEATURES, SeriesParams
from ...schemas.records import MEMBERS
from ...schemas.settings.tasks import RECENT_BARS
from ..bars.grid import Grid, bar_around, bar_number
from ..bars.windows import BarSeries
from ..jit import compiled
from ..seasonality import seasonal_factors
from .despiking import FACTOR, OFFSET, SPREAD, despike_window
from .smoothing import as_row, smoothed_forecast

# The features of the autoregression, which forecasts the next move. A surprise is a move less the season's share.
SEASON_MOVE, PROFILE_MOVE, FROM_LEVEL, FROM_RECENT, DRIFT, FIRST_SURPRISE = range(6)
SURPRISES = 12
RATIOS = 4
LAGGED = 3
FIRST_RATIO = FIRST_SURPRISE + SURPRISES  # surprises of the values over the profile
FIRST_LAGGED = FIRST_RATIO + RATIOS  # for each lag, the surprises of the bar forecast and the two before, a lag ago


@compiled
def recent_terms(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    factor: float,
    adjusted: np.ndarray,
    feature: np.ndarray,
) -> None:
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


@compiled
def lagged_terms(
    grid: Grid, ends_us: np.ndarray, values: np.ndarray, slots: np.ndarray, target: int, lag: int, terms: np.ndarray
) -> float:
    """Returns the value a lag before the target, or NaN if that bar had none."""
    if not lag:
        return np.nan
    first = max(len(values) - 1 - lag - LAGGED, 0)
    at = first
    high = len(values) - 1
    while at < high:
        middle = (at + high) // 2
        at, high = (middle + 1, high) if bar_number(grid, ends_us[middle] - 1) < target - lag else (at, middle)
    if bar_number(grid, ends_us[at] - 1) != target - lag:
        return np.nan
    later = 0.0
    for back in range(min(LAGGED, at - first) + 1):
        value = values[at - back] - slots[bar_number(grid, ends_us[at - back] - 1) % len(slots), OFFSET]
        if back:
            terms[back - 1] = later - value
        later = value
    return values[at]


# MERGED models/forecasts/closures.py: The bars of the day or the week in which a series is closed, as a market is at night.

LONGEST_CYCLE = 10_080
_STRAY = 0.1
"""A closed bar may still have had ticks this often, against an open one."""
_CLOSED_BY_CHANCE = 0.01


def find_skips(numbers: np.ndarray, day: int, week: int) -> np.ndarray:
    """For each bar of the week or the day, how many closed ones follow it. Empty if none is closed."""
    cycles = [bars for bars in (day, week) if 1 < bars <= LONGEST_CYCLE]
    seen = np.unique(numbers)
    closed = np.zeros(1, bool)
    for bars in cycles:
        closed = np.resize(closed, bars) | _closed(seen, bars)
    open_slots = np.flatnonzero(~closed)
    if not 0 < len(open_slots) < len(closed):
        return np.empty(0, np.int64)
    following = np.r_[open_slots, open_slots[0] + len(closed)]
    slots = np.arange(len(closed))
    return following[np.searchsorted(open_slots, slots, side="right")] - slots - 1


def _closed(seen: np.ndarray, bars: int) -> np.ndarray:
    """The slots that have had no ticks, or next to none, in more cycles than chance explains."""
    slots = np.arange(bars)
    counts = np.bincount(seen % bars, minlength=bars)
    cycles = len(np.unique(seen // bars)) - (slots < seen[0] % bars) - (slots > seen[-1] % bars)
    rare = (counts <= _STRAY * np.median(counts[counts > 0])) & (cycles > 0)
    usual = counts[~rare].sum() / (cycles[~rare].sum() + 1)
    share = counts / np.maximum(cycles, 1)
    # Chernoff's bound on the chance that an open slot has so few.
    log_chance = (cycles - counts) * np.log((1 - usual) / np.maximum(1 - share, 1e-9))
    log_chance += counts * np.log(usual / np.maximum(share, 1e-9))
    return rare & (log_chance < np.log(_CLOSED_BY_CHANCE * max(rare.sum(), 1) / bars))


@compiled
def next_open(grid: Grid, end_us: int, number: int, skips: np.ndarray) -> int:
    """The start of the first open bar after this one. It goes by the clock, which may be reset on the way."""
    closed = skips[number % len(skips)] if len(skips) else 0
    while closed and bar_number(grid, end_us) <= number + closed:
        end_us = bar_around(grid, end_us)[1]
    return end_us


# MERGED models/forecasts/reading.py: What the members need of a series at a close, read from its raw bars in one pass.

_LEVEL, _UNIT, _REOPENING, _JUMP_LIMIT, _SMOOTHING = range(FEATURES, FEATURES + 5)
_DEFAULT_JUMP_LIMIT = 10  # usual moves, which is about what is fitted to normal noise
_MEMBERS = len(MEMBERS)
_LAST, _SEASON_AGO, _REGRESSED, _SMOOTHED = map(
    MEMBERS.index, ("last", "seasonal_naive", "autoregression", "smoothing")
)


class ForecastInputs(NamedTuple):
    """A row for each close."""

    clocks: np.ndarray
    """(closes, 4): the numbers of the closed bar and of the one forecast, the first's end, and the second's start."""
    said: np.ndarray
    """(closes, MEMBERS): the forecasts of the series' own members. NaN for those that it borrows."""
    windows: np.ndarray
    """(closes, LOOK_BACK) in the series' units, newest last and NaN where it is too young."""
    adjusted: np.ndarray
    """(closes, LOOK_BACK): the values over the profile."""
    features: np.ndarray
    scales: np.ndarray
    """(closes, 4): the profile and the spread at the bar that is forecast, the unit, and the level in units."""
    actual: np.ndarray
    """The closed bar's own value. All the above is read from bars that have had their wild values replaced."""
    held: np.ndarray
    """How many of the latest bars were taken for wild."""


class InputBuilder:
    def __init__(self, grid: Grid, habits: Sequence[SeriesParams]) -> None:
        slots = [
            np.column_stack(
                [
                    seasonal_factors(each.season, np.arange(len(each.offsets))),
                    each.offsets.astype(float) * each.unit,
                    each.spreads,
                ]
            )
            for each in habits
        ]
        sizes = np.array([(len(each.offsets), len(each.skips)) for each in habits])
        self._tables = (
            *grid,  # numba is slow to take a named tuple from Python
            np.hstack([np.cumsum(sizes, axis=0) - sizes, sizes, [(*each.lags, each.lookback) for each in habits]]),
            np.array(
                [
                    (
                        *each.coefficients,
                        each.level,
                        each.unit,
                        each.reopening,
                        _jump_limit(each),
                        *as_row(each.smoothing),
                    )
                    for each in habits
                ]
            ),
            np.concatenate(slots),
            np.concatenate([each.skips for each in habits]),
        )

    def read(self, line: BarSeries, closes: np.ndarray, seats: np.ndarray, smoothed: bool = True) -> ForecastInputs:
        """`closes` are places in the line, and `seats` say whose habits each has."""
        count = len(closes)
        readings = ForecastInputs(
            np.empty((count, 4), np.int64),
            np.empty((count, _MEMBERS)),
            np.empty((count, RECENT_BARS)),
            np.empty((count, RECENT_BARS)),
            np.zeros((count, FEATURES)),
            np.empty((count, 4)),
            np.empty(count),
            np.empty(count, np.int64),
        )
        _read(*self._tables, line.ends_us, line.values, line.bars_before, closes, seats, smoothed, *readings)
        return readings


def _jump_limit(habits: SeriesParams) -> float:
    return _DEFAULT_JUMP_LIMIT * habits.usual_move if habits.jump_limit is None else habits.jump_limit


@compiled
def _read(
    step_us: int,
    origin_us: int,
    month_edges_us: np.ndarray,
    changes_us: np.ndarray,
    offsets_us: np.ndarray,
    places: np.ndarray,
    constants: np.ndarray,
    all_slots: np.ndarray,
    all_skips: np.ndarray,
    ends_us: np.ndarray,
    values: np.ndarray,
    reach: np.ndarray,
    closes: np.ndarray,
    seats: np.ndarray,
    smoothed: bool,
    clocks: np.ndarray,
    said: np.ndarray,
    windows: np.ndarray,
    adjusted: np.ndarray,
    features: np.ndarray,
    scales: np.ndarray,
    actual: np.ndarray,
    held: np.ndarray,
) -> None:
    grid = Grid(step_us, origin_us, month_edges_us, changes_us, offsets_us)
    for row, close in enumerate(closes):
        place = places[seats[row]]
        constant = constants[seats[row]]
        feature = features[row]
        slots = all_slots[place[0] : place[0] + place[2]]
        skips = all_skips[place[1] : place[1] + place[3]]
        first = close - min(reach[close], place[6] - 1)  # a file offers more bars than a worker keeps
        ends = ends_us[first : close + 1]
        seen, held[row] = despike_window(grid, ends, values[first : close + 1], slots, constant[_JUMP_LIMIT])
        actual[row] = values[close]
        number = bar_number(grid, ends[-1] - 1)
        target_us = next_open(grid, ends[-1], number, skips)
        target = bar_number(grid, target_us)
        now = slots[number % len(slots)]
        then = slots[target % len(slots)]
        clocks[row, 0] = number
        clocks[row, 1] = target
        clocks[row, 2] = ends[-1]
        clocks[row, 3] = target_us
        reopening = constant[_REOPENING] if target_us > ends[-1] else 1.0
        scales[row, 0] = then[FACTOR]
        scales[row, 1] = then[SPREAD] * reopening
        scales[row, 2] = constant[_UNIT]
        scales[row, 3] = constant[_LEVEL] / constant[_UNIT]
        for member in range(_MEMBERS):
            said[row, member] = np.nan

        recent_terms(grid, ends, seen, slots, then[FACTOR], adjusted[row], feature)
        feature[SEASON_MOVE] = then[OFFSET] - now[OFFSET]
        feature[DRIFT] = constant[_UNIT]
        feature[FROM_LEVEL] = constant[_LEVEL] + now[OFFSET] - seen[-1]
        for which in (1, 0):  # the season's value takes the place of the day's
            terms = feature[FIRST_LAGGED + which * LAGGED :]
            ago = lagged_terms(grid, ends, seen, slots, target, place[4 + which], terms)
            if not math.isnan(ago):
                said[row, _SEASON_AGO] = ago
        move = 0.0
        for column in range(FEATURES):
            move += constant[column] * feature[column]
        said[row, _LAST] = seen[-1]
        said[row, _REGRESSED] = seen[-1] + move
        if smoothed:
            said[row, _SMOOTHED] = smoothed_forecast(grid, ends, seen, target, constant[_SMOOTHING:])
        for back in range(1, RECENT_BARS + 1):
            value = seen[-back] if back <= len(seen) else np.nan
            windows[row, -back] = value / constant[_UNIT]
