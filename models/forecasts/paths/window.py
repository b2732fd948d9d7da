"""Prepares the lookback of one close: takes out the components, clips spikes, and averages its earlier cycles.

Arrays here run backwards in time: index 0 is the bar that closed. A bar's age counts slots of the local clock, so a
gap adds to it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....schemas.library.paths import EFFECT_KNOTS, EFFECT_PHASES, SeriesComponents
from ...bars.grid import Grid, bar_number
from ...jit import compiled_with

_kernel = compiled_with(_nrt=False, error_model="numpy")
# A sum's order then depends on its length alone, which does not depend on the batch.
_summing = compiled_with(_nrt=False, error_model="numpy", fastmath={"reassoc"})

LATEST, FADING, TRIMMED, SPREAD, _FADED_COUNT, _COUNT, _LOWEST, _HIGHEST = range(8)
CYCLE_ROWS = 8
"""The rows of a table of cycles. The first four are its results."""

LATEST_BARS = 6
"""How many of the latest bars are compared with their earlier cycles."""

INPUT_MEMORY = 0.85
"""Of a known input's running mean, from bar to bar. A building is still warm hours after a hot afternoon."""

_TERMS = 3
CORRECTION_ROWS = 3 * _TERMS + 3
"""The rows of `correct_effect`'s scratch space."""

_SWEEPS = 30
_FARTHEST_TERM = 3.0
_WILD_CHANGE = 5.0  # in mean changes
_RUN = 16
_SPIKES = 3
_CYCLE_MEMORY = 0.75
_FARTHEST_INPUT = 1.5  # an effect goes on in a straight line a little beyond the values that it was fitted on


class ComponentTable(NamedTuple):
    """The `SeriesComponents` of many series, a row each, in a form that kernels can read."""

    unit: np.ndarray
    level: np.ndarray
    """NaN for none."""
    periods: np.ndarray
    profile_period: np.ndarray
    profile_slots: np.ndarray
    profile: np.ndarray
    annual: np.ndarray
    input_centres: np.ndarray
    input_scales: np.ndarray
    effects: np.ndarray


def component_table(components: Sequence[SeriesComponents]) -> ComponentTable:
    """Stacks the components. Profiles are padded to the longest."""
    slots = np.array([len(each.profile) for each in components])
    profile = np.zeros((len(components), slots.max()), np.float32)
    for row, each in enumerate(components):
        profile[row, : slots[row]] = each.profile
    stacked = {
        name: np.array([getattr(each, name) for each in components])
        for name in ("unit", "periods", "profile_period", "annual", "input_centres", "input_scales", "effects")
    }
    level = np.array([each.level for each in components], float)
    return ComponentTable(level=level, profile_slots=slots, profile=profile, **stacked)


@_kernel
def find_ages(grid: Grid, ends_us: np.ndarray, close: int, ages: np.ndarray) -> int:
    """Fills in the age of each bar, and returns the number of the one that closed."""
    origin = bar_number(grid, ends_us[close] - 1)
    ages[0] = 0
    for first in range(0, len(ages) - 1, _RUN):
        last = min(first + _RUN, len(ages) - 1)
        has_no_gap = origin - bar_number(grid, ends_us[close - last] - 1) == ages[first] + last - first
        for back in range(first + 1, last + 1):
            if has_no_gap:
                ages[back] = ages[back - 1] + 1
            else:
                ages[back] = max(origin - bar_number(grid, ends_us[close - back] - 1), 0)
    return origin


@_kernel
def cycle_share(number: int, period: int) -> float:
    """How far through its cycle the middle of a bar is, from 0 to 1. A remainder of integers takes longer."""
    cycles = (number + 0.5) * (1 / period)
    return cycles - np.floor(cycles)


@_kernel
def fill_known(values: np.ndarray, first: int, period: int) -> None:
    """Replaces each missing value from `first` on with that of a cycle before, or else the last. Time runs forward."""
    for index in range(first, len(values)):
        if not math.isfinite(values[index]):
            values[index] = values[index - period] if index >= period else values[index - 1] if index else 0.0


@_kernel
def running_mean(values: np.ndarray, means: np.ndarray) -> None:
    """Fills in the exponentially weighted mean. Time runs forward."""
    mean = values[0]
    for index in range(len(values)):
        mean = INPUT_MEMORY * mean + (1 - INPUT_MEMORY) * values[index]
        means[index] = mean


@_kernel
def add_effect(table: np.ndarray, values: np.ndarray, phases: np.ndarray, effects: np.ndarray) -> None:
    """Adds what a table of (phases, knots) gives for each value, by linear interpolation."""
    for index in range(len(values)):
        place = (min(max(values[index], -_FARTHEST_INPUT), _FARTHEST_INPUT) + 1) * ((EFFECT_KNOTS - 1) / 2)
        knot = min(max(int(place), 0), EFFECT_KNOTS - 2)
        phase = min(phases[index], EFFECT_PHASES - 1)
        effects[index] += table[phase, knot] + (place - knot) * (table[phase, knot + 1] - table[phase, knot])


@_summing
def correct_effect(known: np.ndarray, lag: int, residuals: np.ndarray, effects: np.ndarray, work: np.ndarray) -> None:
    """Moves from the residuals to the effects whatever a known input still explains of this lookback.

    An effect that was fitted in winter is wrong in summer, and a new series has none. So changes of the residual over
    `lag` bars are regressed on those of the input, its running mean and their square. The result is kept only as far
    as it explains more than chance would (James and Stein, 1961). `residuals` runs forward in time here.
    """
    count = len(residuals) - lag
    if count < 4 * _TERMS:
        return
    for place in range(len(effects)):
        work[0, place] = min(max(known[0, place], -_FARTHEST_TERM), _FARTHEST_TERM)
        work[1, place] = min(max(known[1, place], -_FARTHEST_TERM), _FARTHEST_TERM)
        work[2, place] = (work[0, place] + work[1, place]) ** 2 / 4
    # The changes follow the terms, and then come their products, with the coefficients in the last row.
    size = mean_change(residuals, lag, count) + 1e-100
    for term in range(_TERMS + 1):
        earlier = residuals if term == _TERMS else work[term]
        later = earlier[lag:]
        changes = work[_TERMS + term]
        for place in range(count):
            changes[place] = later[place] - earlier[place]
    for place in range(count):
        work[2 * _TERMS, place] = min(max(work[2 * _TERMS, place] * (1 / size), -_WILD_CHANGE), _WILD_CHANGE)
    products = work[2 * _TERMS + 1 :]
    for term in range(_TERMS + 1):
        for other in range(term + 1):
            total = 0.0
            for place in range(count):
                total += work[_TERMS + term, place] * work[_TERMS + other, place]
            products[term, other] = products[other, term] = total / count

    coefficients = products[_TERMS + 1]
    for term in range(_TERMS):
        coefficients[term] = 0.0
    for _ in range(_SWEEPS):  # Gauss-Seidel, on the ridge's normal equations
        for term in range(_TERMS):
            rest = products[term, _TERMS]
            for other in range(_TERMS):
                rest -= products[term, other] * coefficients[other] if other != term else 0.0
            coefficients[term] = rest / (1.02 * products[term, term] + 1e-4)
    explained = 1e-12
    for term in range(_TERMS):
        explained += coefficients[term] * products[term, _TERMS] / (products[_TERMS, _TERMS] + 1e-12)
    by_chance = _TERMS * max(lag / 3, 2) / count * (1 - explained)
    gain = size * max(1 - by_chance / explained, 0.0)
    for term in range(_TERMS if gain else 0):
        weight = gain * coefficients[term]
        for place in range(len(effects)):
            effects[place] += weight * work[term, place]
        for place in range(len(residuals)):
            residuals[place] -= weight * work[term, place]


@_kernel
def clip_spikes(values: np.ndarray, resolution: float, extremes: np.ndarray) -> None:
    """Pulls in up to three values at each end that lie far outside the rest. `extremes` is scratch space.

    Two such values in a row at the close may well be a new level, and are left.
    """
    if len(values) < 6 * _SPIKES:
        return
    for side in range(2):
        for rank in range(_SPIKES + 1):
            extremes[side, rank] = -np.inf
        for value in values:
            signed = value if side else -value
            if signed > extremes[side, _SPIKES]:
                rank = _SPIKES
                while rank and signed > extremes[side, rank - 1]:
                    extremes[side, rank] = extremes[side, rank - 1]
                    rank -= 1
                extremes[side, rank] = signed
    margin = extremes[1, _SPIKES] + extremes[0, _SPIKES] + 2 * resolution
    low = -extremes[0, _SPIKES] - margin
    high = extremes[1, _SPIKES] + margin
    run = 0
    while not low <= values[run] <= high and run < _SPIKES:
        run += 1
    for back in range(run if run > 1 else 0, len(values)):
        values[back] = min(max(values[back], low), high)


@_summing
def mean_of(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total / len(values)


@_summing
def mean_change(values: np.ndarray, lag: int, count: int) -> float:
    """The mean size of the latest `count` changes over `lag` bars, or of as many as there are."""
    earlier = values[lag:]
    count = min(count, len(earlier))
    total = 0.0
    for index in range(count):
        total += abs(values[index] - earlier[index])
    return total / max(count, 1)


@_kernel
def average_cycles(by_age: np.ndarray, period: int, table: np.ndarray) -> None:
    """Fills a table whose column c describes the values of ages c, c + period, c + 2 period and so on.

    `by_age` is NaN where there is no bar, and is centred, so that a column with no bar can say 0.
    """
    columns = min(period + LATEST_BARS, table.shape[1])
    for row in range(CYCLE_ROWS):
        start = np.inf if row == _LOWEST else -np.inf if row == _HIGHEST else 0.0
        for column in range(columns):
            table[row, column] = start
    for cycle in range((len(by_age) - 1) // period, -1, -1):
        values = by_age[cycle * period :]
        for column in range(min(columns, len(values))):
            value = values[column]
            if value == value:
                table[LATEST, column] = value
                table[FADING, column] = _CYCLE_MEMORY * table[FADING, column] + value
                table[_FADED_COUNT, column] = _CYCLE_MEMORY * table[_FADED_COUNT, column] + 1
                table[TRIMMED, column] += value
                table[SPREAD, column] += value * value
                table[_COUNT, column] += 1
                table[_LOWEST, column] = min(table[_LOWEST, column], value)
                table[_HIGHEST, column] = max(table[_HIGHEST, column], value)


@_kernel
def cycle_result(table: np.ndarray, row: int, column: int) -> float:
    """One of a column's four results. They are worked out here, as few of a long period's columns are read."""
    count = table[_COUNT, column] if column < table.shape[1] else 0.0
    if count == 0:
        return 0.0
    if row == LATEST:
        return table[LATEST, column]
    if row == FADING:
        return table[FADING, column] / table[_FADED_COUNT, column]
    total = table[TRIMMED, column]
    if row == SPREAD:
        return math.sqrt(max(table[SPREAD, column] / count - (total / count) ** 2, 0.0))
    if count < 3:
        return total / count
    return (total - table[_LOWEST, column] - table[_HIGHEST, column]) / (count - 2)
