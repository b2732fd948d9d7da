"""Kernels that work out what known inputs add to a series. Arrays here run forward in time."""

import math

import numpy as np

from ....schemas.library.paths import EFFECT_KNOTS, EFFECT_PHASES
from ...jit import vectorised
from .window import inner_kernel, mean_change, summing_kernel

_TERMS = 3
CORRECTION_ROWS = 3 * _TERMS + 3
"""The rows of `correct_effect`'s scratch space."""

WILD_INPUT = 5.0
"""An input that is further than this from its centre, in halves of its fitted range, counts as missing."""

_INPUT_MEMORY = 0.85  # from bar to bar: a building is still warm hours after a hot afternoon
_FARTHEST_INPUT = 1.5  # an effect goes on in a straight line a little beyond the values that it was fitted on
_FARTHEST_TERM = 3.0
_WILD_CHANGE = 5.0  # in mean changes
_SWEEPS = 30


@inner_kernel
def is_usable(value: float, centre: float, scale: float) -> bool:
    """Whether an input has a value, and that is no sensor's code such as -999."""
    return abs(value - centre) <= WILD_INPUT * scale


@vectorised
def fill_known(values: np.ndarray, period: int) -> None:
    """Interpolates short gaps. Replaces any other missing value with that of a cycle before, or else the last."""
    longest = max(period // 4, 1)
    stop = 0
    is_short = False
    for index in range(len(values)):
        if math.isfinite(values[index]):
            continue
        if index >= stop:
            stop = index + 1
            while stop < len(values) and not math.isfinite(values[stop]):
                stop += 1
            is_short = index > 0 and stop < len(values) and stop - index <= longest
        if is_short:
            values[index] = values[index - 1] + (values[stop] - values[index - 1]) / (stop - index + 1)
        else:
            values[index] = values[index - period] if index >= period else values[index - 1] if index else 0.0


@vectorised
def running_mean(values: np.ndarray, means: np.ndarray) -> None:
    """Fills in the exponentially weighted mean."""
    mean = values[0]
    for index in range(len(values)):
        mean = _INPUT_MEMORY * mean + (1 - _INPUT_MEMORY) * values[index]
        means[index] = mean


@inner_kernel
def add_effect(table: np.ndarray, values: np.ndarray, phases: np.ndarray, effects: np.ndarray) -> None:
    """Adds what a table of (phases, knots) gives for each value, by linear interpolation."""
    for index in range(len(values)):
        place = (min(max(values[index], -_FARTHEST_INPUT), _FARTHEST_INPUT) + 1) * ((EFFECT_KNOTS - 1) / 2)
        knot = min(max(int(place), 0), EFFECT_KNOTS - 2)
        phase = min(phases[index], EFFECT_PHASES - 1)
        effects[index] += table[phase, knot] + (place - knot) * (table[phase, knot + 1] - table[phase, knot])


@summing_kernel
def correct_effect(known: np.ndarray, lag: int, residuals: np.ndarray, effects: np.ndarray, work: np.ndarray) -> None:
    """Moves from the residuals to the effects whatever a known input still explains of this lookback.

    An effect that was fitted in winter is wrong in summer, and a new series has none. So changes of the residual over
    `lag` bars are regressed on those of the input, its running mean and their square. The result is kept only as far
    as it explains more than chance would (James and Stein, 1961).
    """
    count = len(residuals) - lag
    if count < 4 * _TERMS or not mean_change(known[0], lag, count):  # most lookbacks have no holiday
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
