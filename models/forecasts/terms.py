"""The terms of the autoregression, from a series' latest bars and the slots of its season."""

import numpy as np

from ...schemas.settings.forecasting import LOOK_BACK
from ..bars.grid import Grid, number_of
from ..kernels import compiled

# The features of the autoregression, which forecasts the next move. A surprise is a move less the season's share.
SEASON_MOVE, PROFILE_MOVE, FROM_LEVEL, FROM_RECENT, DRIFT, FIRST_SURPRISE = range(6)
SURPRISES, RATIOS, LAGGED = 12, 4, 3
FIRST_RATIO = FIRST_SURPRISE + SURPRISES  # surprises of the values over the profile
FIRST_LAGGED = FIRST_RATIO + RATIOS  # for each lag, the surprises of the bar forecast and the two before, a lag ago

FACTOR, OFFSET, SPREAD = range(3)
"""The columns of a slot."""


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
    known, total, later = min(LOOK_BACK, len(values)), 0.0, 0.0
    for back in range(known):
        value, slot = values[-1 - back], number_of(grid, ends_us[-1 - back] - 1) % len(slots)
        adjusted[-1 - back] = value / slots[slot, FACTOR]
        total += adjusted[-1 - back] - adjusted[-1]
        if 0 < back <= SURPRISES:
            feature[FIRST_SURPRISE + back - 1] = later - (value - slots[slot, OFFSET])
        if 0 < back <= RATIOS:
            feature[FIRST_RATIO + back - 1] = (adjusted[-back] - adjusted[-1 - back]) * factor
        later = value - slots[slot, OFFSET]
    for back in range(known, LOOK_BACK):
        adjusted[-1 - back] = np.nan
    feature[PROFILE_MOVE], feature[FROM_RECENT] = adjusted[-1] * factor - values[-1], total / known * factor


@compiled
def lagged_terms(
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
        value = values[at - back] - slots[number_of(grid, ends_us[at - back] - 1) % len(slots), OFFSET]
        if back:
            terms[back - 1] = later - value
        later = value
    return values[at]
