"""The prediction interval: adaptive conformal inference (Gibbs and Candès, 2021) on errors over their recent size.

Each miss widens it and each hit narrows it, by steps that balance only at the stated coverage. Those steps are small,
so after a run of errors of quite another size, the recent error starts afresh.

The kernels take one record of `INTERVAL`.
"""

import math

import numpy as np

from ..jit import kernel

OUTLIER = 8.0
"""The cap, in usual errors, on what one outlying tick or member can count for."""

_RECENT_ERROR_GAIN = 0.06
SETTLING_BARS = round(1 / _RECENT_ERROR_GAIN)

_WIDTH_RATE = 0.05
_MAX_LOG_WIDTH = math.log(100)
_FAR_LARGER = 6.0
_FAR_SMALLER = 4.0
_LARGE_IN_A_ROW = 2
_SMALL_IN_A_ROW = 8

INTERVAL = np.dtype(
    [
        ("coverage", "f8"),
        ("bars", "i8"),
        ("recent_error", "f8"),
        ("reach", "f8"),  # the logarithm of the half width, in recent errors
        ("run", "i8"),  # how many errors in a row were far larger than the recent error. Negative if far smaller
        ("run_error", "f8"),  # the one among them that was nearest to the recent error
        ("age", "i8"),  # how many errors the recent error rests on, since it last started afresh
    ]
)


@kernel
def half_width_of(interval: np.record, usual_error: float) -> float:
    return math.exp(interval.reach) * (interval.recent_error + min(usual_error / 4, interval.recent_error))


@kernel
def adapt_interval(
    interval: np.record, error: float, inside: bool, usual_error: float, min_error: float, is_outlier: bool
) -> None:
    """Learns from the error of one forecast."""
    interval.bars += 1
    rate = max(_WIDTH_RATE, 1 / math.sqrt(interval.bars + 10)) * math.sqrt(0.1 / (1 - interval.coverage))
    # A series that has stuck says nothing of how far it will move.
    if error > min_error or interval.recent_error > usual_error / 2 + min_error:
        interval.reach = min(max(interval.reach + rate * (interval.coverage - inside), -_MAX_LOG_WIDTH), _MAX_LOG_WIDTH)
    gain = _RECENT_ERROR_GAIN
    if not is_outlier:
        if error > min_error and _ends_run(interval, error):
            interval.recent_error = interval.run_error
            interval.run = 0
            interval.age = 1
            return
        if interval.age < SETTLING_BARS:
            interval.age += 1
            gain = 1 / interval.age
    interval.recent_error = updated_mean(interval.recent_error, max(error, min_error), gain)


@kernel
def _ends_run(interval: np.record, error: float) -> bool:
    """Counts the error, and says whether it completes a run."""
    if error > _FAR_LARGER * interval.recent_error:
        interval.run_error = min(interval.run_error, error) if interval.run > 0 else error
        interval.run = max(interval.run, 0) + 1
    elif error < interval.recent_error / _FAR_SMALLER:
        interval.run_error = max(interval.run_error, error) if interval.run < 0 else error
        interval.run = min(interval.run, 0) - 1
    else:
        interval.run = 0
    return interval.run == _LARGE_IN_A_ROW or interval.run == -_SMALL_IN_A_ROW


@kernel
def updated_mean(mean: float, error: float, gain: float) -> float:
    """One step of an exponential moving average, with the error capped."""
    return mean + gain * (min(error, OUTLIER * mean) - mean)
