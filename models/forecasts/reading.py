"""What the members need of a series at a close, read from its raw bars in one pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from ...schemas.forecasts import MEMBERS
from ...schemas.library.forecasts import FEATURES, Habits
from ...schemas.settings.forecasting import LONGEST_SMOOTHED_SEASON, LOOK_BACK, SMOOTHED_BARS
from ..bars.grid import Grid, number_of
from ..seasons import factors
from ..windows.lines import Line
from .closures import next_open
from .smoothing import as_row, smooth

# The features of the autoregression, which forecasts the next move. A surprise is a move less the season's share.
SEASON_MOVE, PROFILE_MOVE, FROM_LEVEL, FROM_RECENT, DRIFT, FIRST_SURPRISE = range(6)
SURPRISES, RATIOS, LAGGED = 12, 4, 3
FIRST_RATIO = FIRST_SURPRISE + SURPRISES  # surprises of the values over the profile
FIRST_LAGGED = FIRST_RATIO + RATIOS  # for each lag, the surprises of the bar forecast and the two before, a lag ago

_FACTOR, _OFFSET, _SPREAD = range(3)
_LEVEL, _UNIT, _REOPENING, _SMOOTHING = range(FEATURES, FEATURES + 4)
_MEMBERS = len(MEMBERS)
_LAST, _SEASON_AGO, _REGRESSED, _SMOOTHED = map(
    MEMBERS.index, ("last", "seasonal_naive", "autoregression", "smoothing")
)


class Readings(NamedTuple):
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


class Reader:
    def __init__(self, grid: Grid, habits: Sequence[Habits]) -> None:
        slots = [
            np.column_stack(
                [
                    factors(each.season, np.arange(len(each.offsets))),
                    each.offsets.astype(float) * each.unit,
                    each.spreads,
                ]
            )
            for each in habits
        ]
        sizes = np.array([(len(each.offsets), len(each.skips)) for each in habits])
        self._tables = (
            *grid,  # numba is slow to take a named tuple from Python
            np.hstack([np.cumsum(sizes, axis=0) - sizes, sizes, [each.lags for each in habits]]),
            np.array(
                [
                    (*each.coefficients, each.level, each.unit, each.reopening, *as_row(each.smoothing))
                    for each in habits
                ]
            ),
            np.concatenate(slots),
            np.concatenate([each.skips for each in habits]),
        )

    def read(self, line: Line, closes: np.ndarray, seats: np.ndarray, smoothed: bool = True) -> Readings:
        """`closes` are places in the line, and `seats` say whose habits each has."""
        count = len(closes)
        readings = Readings(
            np.empty((count, 4), np.int64),
            np.empty((count, _MEMBERS)),
            np.empty((count, LOOK_BACK)),
            np.empty((count, LOOK_BACK)),
            np.zeros((count, FEATURES)),
            np.empty((count, 4)),
        )
        _read(*self._tables, line.ends_us, line.values, line.reach, closes, seats, smoothed, *readings)
        return readings


@njit(cache=True)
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
) -> None:
    grid = Grid(step_us, origin_us, month_edges_us, changes_us, offsets_us)
    for row, close in enumerate(closes):
        place, constant, feature = places[seats[row]], constants[seats[row]], features[row]
        slots, skips = all_slots[place[0] : place[0] + place[2]], all_skips[place[1] : place[1] + place[3]]
        ends, seen = ends_us[close - reach[close] : close + 1], values[close - reach[close] : close + 1]
        number = number_of(grid, ends[-1] - 1)
        target_us = next_open(grid, ends[-1], number, skips)
        target = number_of(grid, target_us)
        now, then = slots[number % len(slots)], slots[target % len(slots)]
        clocks[row, 0], clocks[row, 1], clocks[row, 2], clocks[row, 3] = number, target, ends[-1], target_us
        reopening = constant[_REOPENING] if target_us > ends[-1] else 1.0
        scales[row, 0], scales[row, 1] = then[_FACTOR], then[_SPREAD] * reopening
        scales[row, 2], scales[row, 3] = constant[_UNIT], constant[_LEVEL] / constant[_UNIT]
        for member in range(_MEMBERS):
            said[row, member] = np.nan

        _recent_terms(grid, ends, seen, slots, then[_FACTOR], adjusted[row], feature)
        feature[SEASON_MOVE], feature[DRIFT] = then[_OFFSET] - now[_OFFSET], constant[_UNIT]
        feature[FROM_LEVEL] = constant[_LEVEL] + now[_OFFSET] - seen[-1]
        for which in (1, 0):  # the season's value takes the place of the day's
            terms = feature[FIRST_LAGGED + which * LAGGED :]
            ago = _lagged_terms(grid, ends, seen, slots, target, place[4 + which], terms)
            if not math.isnan(ago):
                said[row, _SEASON_AGO] = ago
        move = 0.0
        for column in range(FEATURES):
            move += constant[column] * feature[column]
        said[row, _LAST], said[row, _REGRESSED] = seen[-1], seen[-1] + move
        if smoothed:
            said[row, _SMOOTHED] = _smoothed(grid, ends, seen, target, constant[_SMOOTHING:])
        for back in range(1, LOOK_BACK + 1):
            value = seen[-back] if back <= len(seen) else np.nan
            windows[row, -back] = value / constant[_UNIT]


@njit(cache=True)
def _recent_terms(
    grid: Grid,
    ends_us: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    factor: float,
    adjusted: np.ndarray,
    feature: np.ndarray,
) -> None:
    known, total, later = min(LOOK_BACK, len(values)), 0.0, 0.0
    for back in range(known):
        value, slot = values[-1 - back], number_of(grid, ends_us[-1 - back] - 1) % len(slots)
        adjusted[-1 - back] = value / slots[slot, _FACTOR]
        total += adjusted[-1 - back] - adjusted[-1]
        if 0 < back <= SURPRISES:
            feature[FIRST_SURPRISE + back - 1] = later - (value - slots[slot, _OFFSET])
        if 0 < back <= RATIOS:
            feature[FIRST_RATIO + back - 1] = (adjusted[-back] - adjusted[-1 - back]) * factor
        later = value - slots[slot, _OFFSET]
    for back in range(known, LOOK_BACK):
        adjusted[-1 - back] = np.nan
    feature[PROFILE_MOVE], feature[FROM_RECENT] = adjusted[-1] * factor - values[-1], total / known * factor


@njit(cache=True)
def _lagged_terms(
    grid: Grid, ends_us: np.ndarray, values: np.ndarray, slots: np.ndarray, target: int, lag: int, terms: np.ndarray
) -> float:
    """Returns the value a lag before the target, or NaN if that bar had none."""
    if not lag:
        return np.nan
    first = max(len(values) - 1 - lag - LAGGED, 0)
    at, high = first, len(values) - 1
    while at < high:
        middle = (at + high) // 2
        at, high = (middle + 1, high) if number_of(grid, ends_us[middle] - 1) < target - lag else (at, middle)
    if number_of(grid, ends_us[at] - 1) != target - lag:
        return np.nan
    later = 0.0
    for back in range(min(LAGGED, at - first) + 1):
        value = values[at - back] - slots[number_of(grid, ends_us[at - back] - 1) % len(slots), _OFFSET]
        if back:
            terms[back - 1] = later - value
        later = value
    return values[at]


@njit(cache=True)
def _smoothed(grid: Grid, ends_us: np.ndarray, values: np.ndarray, target: int, settings: np.ndarray) -> float:
    """It starts afresh on the latest bars at each close, so a series keeps nothing for it."""
    count, in_logs = min(len(values), SMOOTHED_BARS), settings[4] > 0
    first = len(values) - count
    numbers, taken, said = np.empty(count + 1, np.int64), np.empty(count), np.empty(count)
    for bar in range(count):
        numbers[bar] = number_of(grid, ends_us[first + bar] - 1) if settings[0] else target
        in_logs &= values[first + bar] > 0
    for bar in range(count):
        taken[bar] = math.log(values[first + bar]) if in_logs else values[first + bar]
    numbers[count] = target
    smooth(settings, taken, numbers, np.empty((2, LONGEST_SMOOTHED_SEASON)), said)
    return math.exp(said[-1]) if in_logs else said[-1]
