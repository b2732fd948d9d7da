"""Kernels that forecast from a lookback's earlier cycles, above all from those that began as this one (Lorenz, 1969).

A regression has one set of coefficients for all hours. But a hot morning says more about the afternoon than a warm
night does, and the days that were like today show it. Arrays here run by age, and are NaN where there is no bar.
"""

import math

import numpy as np

from .window import inner_kernel, insertion_sort, summing_kernel

MOST_ANALOGUES = 28
MEDIAN_CYCLES = 5

_FEWEST_ANALOGUES = 3
_FADING = 3.0  # over a cycle, a bar's weight in the distance falls by this many powers of e
_LEVEL_FORGIVEN = 0.85  # of the difference in level between two cycles
_SHARPNESS = 3.0
_AGEING = 0.02  # for each cycle


@summing_kernel
def weigh_analogues(by_age: np.ndarray, period: int, fading: np.ndarray, weights: np.ndarray) -> int:
    """Fills in the weight of each earlier cycle, and returns how many there are. `fading` is scratch space."""
    count = min(len(by_age) // max(period, 1) - 1, MOST_ANALOGUES) if period else 0
    if count < _FEWEST_ANALOGUES:
        return 0
    weight = 1.0
    memory = math.exp(-_FADING / period)
    for age in range(period):
        fading[age] = weight
        weight *= memory
    nearest = second = third = np.inf
    for cycle in range(count):
        earlier = by_age[(cycle + 1) * period :]
        total = seen = 0.0
        for age in range(period):
            difference = by_age[age] - earlier[age]
            total += fading[age] * difference if difference == difference else 0.0
            seen += fading[age] if difference == difference else 0.0
        forgiven = _LEVEL_FORGIVEN * total / seen
        total = 0.0
        for age in range(period):
            difference = by_age[age] - earlier[age]
            total += fading[age] * abs(difference - forgiven) if difference == difference else 0.0
        is_comparable = earlier[0] == earlier[0] and seen * (1 - memory) > 0.5
        distance = total / seen if is_comparable else np.inf
        weights[cycle] = distance
        third = min(third, max(second, distance))
        second = min(second, max(nearest, distance))
        nearest = min(nearest, distance)
    if third == np.inf:
        return 0
    for cycle in range(count):
        weights[cycle] = math.exp(-_SHARPNESS * weights[cycle] / (third + 1e-100) - _AGEING * cycle)
    return count


@inner_kernel
def follow_analogues(by_age: np.ndarray, period: int, weights: np.ndarray, ahead: int) -> tuple[float, float]:
    """Two forecasts of the move in `ahead` bars: to where the analogues then were, and by as much as they moved."""
    level = start = total = 0.0
    for cycle in range((ahead - 1) // period, len(weights)):
        value = by_age[np.uint64((cycle + 1) * period - ahead)]
        if value == value and weights[cycle]:
            level += weights[cycle] * value
            start += weights[cycle] * by_age[np.uint64((cycle + 1) * period)]
            total += weights[cycle]
    return (level / total - by_age[0], (level - start) / total) if total else (0.0, 0.0)


@inner_kernel
def move_to_median(by_age: np.ndarray, period: int, ahead: int, scratch: np.ndarray) -> float:
    """The move to the median of the latest cycles at the target's phase, which a holiday among them does not sway."""
    count = 0
    age = -ahead % period
    while period > 1 and count < MEDIAN_CYCLES and age < len(by_age):
        scratch[count] = by_age[age]
        count += by_age[age] == by_age[age]
        age += period
    insertion_sort(scratch[:count])
    return (scratch[(count - 1) // 2] + scratch[count // 2]) / 2 - by_age[0] if count else 0.0
