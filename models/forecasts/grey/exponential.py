"""The exponential function in plain arithmetic, which loops can run in SIMD lanes, as they cannot a call of `math.exp`.

A close needs 270 exponentials, which were most of its time. These are right to a few parts in 10¹⁶.
"""

import math

import numpy as np

from ...jit import compiled_with

_inlined = compiled_with(_nrt=False, forceinline=True, error_model="numpy")

_LIMIT = 708.0  # beyond it, the result has no normal float
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in a float's last bits
_LOG_2_HIGH = 0.6931471803691238  # its last 21 bits are zero, so its multiples are exact
_LOG_2_LOW = 1.9082149292705877e-10
_SERIES = tuple(1 / math.factorial(power + 1) for power in reversed(range(13)))


@_inlined
def exp(power: float) -> float:
    """e to the power. It is 0 below -708, and infinite above 708."""
    rounded = power * (1 / math.log(2)) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = power - twos * _LOG_2_HIGH - twos * _LOG_2_LOW
    scale = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    result = (1 + rest * _small_exprel(rest)) * scale
    return 0.0 if power < -_LIMIT else np.inf if power > _LIMIT else result


@_inlined
def exprel(power: float) -> float:
    """(e to the power, less 1) over the power, with no loss of precision near 0."""
    near_zero = _small_exprel(power)
    elsewhere = (exp(power) - 1) / power
    return near_zero if abs(power) < math.log(2) / 2 else elsewhere


@_inlined
def _small_exprel(power: float) -> float:
    """Taylor's series, for powers within half of log 2."""
    total = 0.0
    for coefficient in _SERIES:
        total = total * power + coefficient
    return total
