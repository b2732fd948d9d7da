"""Compresses a series whose moves grow with its level, so that one model suits its nights and its days.

The compression is the modulus transformation (John and Draper, 1980) with a power of a half: a straight line near 0,
and a square root far from it. It keeps the order of values, so quantiles pass through it, and it keeps their sign.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

_STRENGTHS = (0.0, 1.0, 16.0)  # over the series' mean
_STRONGEST_FOR_COUNTS = 0.25  # or a step from 0 to 1 would count for more than its noise


@register_jitable
def compress(values: Any, strength: Any) -> Any:
    """A strength of 0 changes nothing.

    >>> compress(np.array([-8.0, 0.0, 3.0, 99.0]), 1.0).tolist()
    [-4.0, 0.0, 2.0, 18.0]
    """
    return values / (0.5 + 0.5 * np.sqrt(1 + strength * np.abs(values)))


@register_jitable
def expand(values: Any, strength: Any) -> Any:
    """The inverse of `compress`."""
    return values * (1 + strength / 4 * np.abs(values))


@register_jitable
def expansion_rate(values: Any, strength: Any) -> Any:
    """The slope of `expand`."""
    return 1 + strength / 2 * np.abs(values)


def choose_compression(values: np.ndarray, period: int) -> float:
    """The strength under which the changes over a bar and over a season are likeliest, as Laplace errors."""
    if values.min() < 0 or not values.mean() > 1e-100:
        return 0.0
    strongest = _STRONGEST_FOR_COUNTS if (values == np.floor(values)).all() else np.inf

    def cost(strength: float) -> float:
        compressed = compress(values, strength)
        lags = {1, period} if 0 < period < len(values) // 2 else {1}
        sizes = [np.abs(compressed[lag:] - compressed[:-lag]).mean() + 1e-100 for lag in sorted(lags)]
        return float(np.log(sizes).mean() + np.log(expansion_rate(compressed, strength)).mean())

    return min((min(each / float(values.mean()), strongest) for each in _STRENGTHS), key=cost)
