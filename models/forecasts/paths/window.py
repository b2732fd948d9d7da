"""Kernels that work on one lookback: its ages, its spikes, its changes and its earlier cycles.

Arrays here run backwards in time: index 0 is the bar that closed. A bar's age counts slots of the local clock, so a
gap adds to it.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...bars.grid import Grid, bar_number
from ...jit import compiled_with, vectorised

inner_kernel: Any = register_jitable(_nrt=False, error_model="numpy")
"""For a `vectorised` kernel that only kernels call. The code that unpacks tuples from Python is slow to compile."""

summing_kernel = compiled_with(_nrt=False, error_model="numpy", fastmath={"reassoc"})
"""A `vectorised` with sums in vector lanes. Their order then depends on their length, but not on the batch."""

# The columns of a table of cycles. The first three are forecasts.
LATEST, FADING, TRIMMED, SPREAD, COUNT = range(5)

SPIKES = 3

_RUN = 16
_CYCLE_MEMORY = 0.75


@vectorised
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


@inner_kernel
def cycle_share(number: int, period: int) -> float:
    """How far through its cycle the middle of a bar is, from 0 to 1. A remainder of integers takes longer."""
    cycles = (number + 0.5) * (1 / period)
    return cycles - np.floor(cycles)


@vectorised
def clip_spikes(values: np.ndarray, resolution: float, extremes: np.ndarray) -> None:
    """Pulls in up to three values at each end that lie far outside the rest. `extremes` is scratch space.

    Two such values in a row at the close may well be a new level, and are left.
    """
    if len(values) < 6 * SPIKES:
        return
    for side in range(2):
        for rank in range(SPIKES + 1):
            extremes[side, rank] = -np.inf
        for value in values:
            signed = value if side else -value
            if signed > extremes[side, SPIKES]:
                rank = SPIKES
                while rank and signed > extremes[side, rank - 1]:
                    extremes[side, rank] = extremes[side, rank - 1]
                    rank -= 1
                extremes[side, rank] = signed
    margin = extremes[1, SPIKES] + extremes[0, SPIKES] + 2 * resolution
    low = -extremes[0, SPIKES] - margin
    high = extremes[1, SPIKES] + margin
    run = 0
    while not low <= values[run] <= high and run < SPIKES:
        run += 1
    for back in range(run if run > 1 else 0, len(values)):
        values[back] = min(max(values[back], low), high)


@summing_kernel
def mean_of(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total / len(values)


@summing_kernel
def mean_change(values: np.ndarray, lag: int, count: int) -> float:
    """The mean size of the latest `count` changes over `lag` bars, or of as many as there are."""
    earlier = values[lag:]
    count = min(count, len(earlier))
    total = 0.0
    for index in range(count):
        total += abs(values[index] - earlier[index])
    return total / max(count, 1)


@inner_kernel
def insertion_sort(values: np.ndarray) -> None:
    """For a few values, or those that are seldom out of order."""
    for index in range(1, len(values)):
        value = values[index]
        while index and values[index - 1] > value:
            values[index] = values[index - 1]
            index -= 1
        values[index] = value


@inner_kernel
def lay_out(values: np.ndarray, ages: np.ndarray, by_age: np.ndarray) -> None:
    """Puts each value at its age, with NaN in the gaps."""
    for age in range(len(by_age)):
        by_age[age] = np.nan
    for back in range(len(values) - 1, -1, -1):
        if ages[back] < len(by_age):
            by_age[ages[back]] = values[back]


@inner_kernel
def average_cycles(by_age: np.ndarray, period: int, table: np.ndarray) -> None:
    """Fills a table whose row p describes the values of ages p, p + period, p + 2 period and so on.

    `by_age` is NaN where there is no bar, and is centred, so that a row with no bar can say 0.
    """
    for phase in range(len(table)):
        latest = faded = faded_count = total = changes = previous = count = 0.0
        weight = 1.0
        lowest = np.inf
        highest = -np.inf
        age = phase
        while age < len(by_age):
            value = by_age[np.uint64(age)]  # unsigned, which saves a check for a negative index
            age += period
            if value == value:
                latest = latest if count else value
                faded += weight * value
                faded_count += weight
                weight *= _CYCLE_MEMORY
                total += value
                changes += abs(value - previous) if count else 0.0
                previous = value
                count += 1
                lowest = min(lowest, value)
                highest = max(highest, value)
        mean = total / max(count, 1)
        table[phase, LATEST] = latest
        table[phase, FADING] = faded / max(faded_count, 1)
        table[phase, TRIMMED] = (total - lowest - highest) / (count - 2) if count > 2 else mean
        table[phase, SPREAD] = changes / max(count - 1, 1)
        table[phase, COUNT] = count
