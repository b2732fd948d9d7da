"""What the members need of a series at a close, read from its raw bars in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from ...schemas.library.forecasts import FEATURES, Habits
from ...schemas.settings.forecasting import LOOK_BACK
from ..bars.batches import Table
from ..bars.grid import Grid, bar_around, number_of
from ..seasons import factors
from ..windows.lines import Line

# The features of the autoregression, which forecasts the next move. A surprise is a move less the season's share.
SEASON_MOVE, PROFILE_MOVE, FROM_LEVEL, FROM_RECENT, DRIFT, FIRST_SURPRISE = range(6)
SURPRISES, RATIOS, LAGGED = 12, 4, 3
FIRST_RATIO = FIRST_SURPRISE + SURPRISES  # surprises of the values over the profile
FIRST_LAGGED = FIRST_RATIO + RATIOS  # for each lag, the surprises of the bar forecast and the two before, a lag ago

_FACTOR, _OFFSET, _SPREAD = range(3)


@dataclass(frozen=True)
class Readings(Table):
    """A row for each close."""

    times_us: np.ndarray
    """(closes, 2): the end of the bar that closed, and the start of the one that is forecast."""
    numbers: np.ndarray
    """(closes, 2): of those bars."""
    windows: np.ndarray
    """(closes, LOOK_BACK), newest last and NaN where the series is too young."""
    adjusted: np.ndarray
    """Those over the profile."""
    features: np.ndarray
    factor: np.ndarray
    """The profile at the bar that is forecast."""
    spread: np.ndarray
    season_ago: np.ndarray
    regressed: np.ndarray
    """The autoregression's forecast."""
    level: np.ndarray
    unit: np.ndarray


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
            grid,
            np.hstack([np.cumsum(sizes, axis=0) - sizes, sizes, [each.lags for each in habits]]),
            np.array([(*each.coefficients, each.level, each.unit) for each in habits]),
            np.concatenate(slots),
            np.concatenate([each.skips for each in habits]),
        )

    def read(self, line: Line, closes: np.ndarray, seats: np.ndarray) -> Readings:
        """`closes` are places in the line, and `seats` say whose habits each has."""
        count = len(closes)
        clocks, measures = np.empty((2, count, 2), np.int64), np.empty((6, count))
        windows, features = np.full((2, count, LOOK_BACK), np.nan), np.zeros((count, FEATURES))
        _read(*self._tables, line.ends_us, line.values, line.reach, closes, seats, clocks, windows, features, measures)
        return Readings(clocks[0], clocks[1], windows[0], windows[1], features, *measures)


@njit(cache=True)
def _read(
    grid: Grid,
    places: np.ndarray,
    constants: np.ndarray,
    all_slots: np.ndarray,
    all_skips: np.ndarray,
    ends_us: np.ndarray,
    values: np.ndarray,
    reach: np.ndarray,
    closes: np.ndarray,
    seats: np.ndarray,
    clocks: np.ndarray,
    windows: np.ndarray,
    features: np.ndarray,
    measures: np.ndarray,
) -> None:
    for row, close in enumerate(closes):
        place, constant, feature = places[seats[row]], constants[seats[row]], features[row]
        level, unit = constant[FEATURES], constant[FEATURES + 1]
        slots, last = all_slots[place[0] : place[0] + place[2]], values[close]
        number, target_us = number_of(grid, ends_us[close] - 1), ends_us[close]
        for _ in range(all_skips[place[1] + number % place[3]] if place[3] else 0):
            target_us = bar_around(grid, target_us)[1]
        target_number = number_of(grid, target_us)
        now, then = slots[number % len(slots)], slots[target_number % len(slots)]
        factor, adjusted, total, later = then[_FACTOR], windows[1, row], 0.0, 0.0

        known = min(LOOK_BACK, reach[close] + 1)
        for back in range(known):
            value, slot = values[close - back], slots[number_of(grid, ends_us[close - back] - 1) % len(slots)]
            windows[0, row, -1 - back], adjusted[-1 - back] = value, value / slot[_FACTOR]
            total += adjusted[-1 - back] - adjusted[-1]
            if 0 < back <= SURPRISES:
                feature[FIRST_SURPRISE + back - 1] = later - (value - slot[_OFFSET])
            if 0 < back <= RATIOS:
                feature[FIRST_RATIO + back - 1] = (adjusted[-back] - adjusted[-1 - back]) * factor
            later = value - slot[_OFFSET]
        feature[SEASON_MOVE], feature[PROFILE_MOVE] = then[_OFFSET] - now[_OFFSET], adjusted[-1] * factor - last
        feature[FROM_LEVEL] = level + now[_OFFSET] - last
        feature[FROM_RECENT], feature[DRIFT] = total / known * factor, unit

        season_ago = np.nan
        for which in range(2):
            lag = place[4 + which]
            first = close - min(reach[close], lag + LAGGED)
            at, high = first, close
            while at < high:
                middle = (at + high) // 2
                is_before = number_of(grid, ends_us[middle] - 1) < target_number - lag
                at, high = (middle + 1, high) if is_before else (at, middle)
            if lag and number_of(grid, ends_us[at] - 1) == target_number - lag:
                season_ago = values[at] if np.isnan(season_ago) else season_ago
                for back in range(min(LAGGED, at - first) + 1):
                    value = values[at - back] - slots[number_of(grid, ends_us[at - back] - 1) % len(slots), _OFFSET]
                    if back:
                        feature[FIRST_LAGGED + which * LAGGED + back - 1] = later - value
                    later = value

        move = 0.0
        for column in range(FEATURES):
            move += constant[column] * feature[column]
        clocks[0, row, 0], clocks[0, row, 1] = ends_us[close], target_us
        clocks[1, row, 0], clocks[1, row, 1] = number, target_number
        for column, measure in enumerate((factor, then[_SPREAD], season_ago, last + move, level, unit)):
            measures[column, row] = measure
