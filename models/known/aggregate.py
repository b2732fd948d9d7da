"""The kernel that gives a known input's value in many bars, each as it was known at its own origin."""

import numpy as np

from ..jit import compiled, inlined

MEAN, SUM, LAST, MIN, MAX = range(5)
"""In the order of the settings' `AGGREGATES`."""


@compiled
def fill_bars(
    times_us: np.ndarray,
    issued_us: np.ndarray,
    values: np.ndarray,
    aggregate: int,
    rows: np.ndarray,
    origins_us: np.ndarray,
    starts_us: np.ndarray,
    ends_us: np.ndarray,
    filled: np.ndarray,
) -> None:
    """Fills the NaN in these `rows` of `filled`, which is (origins, bars) as the starts and the ends are.

    It is compiled because each bar needs a search, and then a scan of its own length over its times and their issues.
    """
    at = 0
    for row in rows:
        origin_us = origins_us[row]
        for bar in range(ends_us.shape[1]):
            if not np.isnan(filled[row, bar]):
                continue
            first = at = _first_from(times_us, starts_us[row, bar], at)
            count = 0
            result = np.nan
            while at < len(times_us) and times_us[at] < ends_us[row, bar]:
                value = np.nan
                time_us = times_us[at]
                while at < len(times_us) and times_us[at] == time_us:
                    if issued_us[at] <= origin_us:
                        value = values[at]
                    at += 1
                if not np.isnan(value):
                    result = _combine(aggregate, result, value) if count else value
                    count += 1
            if not count:
                result = _held_value(times_us, issued_us, values, first, origin_us, ends_us[row, bar])
            elif aggregate == MEAN:
                result /= count
            filled[row, bar] = result


@inlined
def _first_from(times_us: np.ndarray, start_us: int, guess: int) -> int:
    """The first index whose time is not before the start. When bars follow each other, the guess is right."""
    low = guess if guess and times_us[guess - 1] < start_us else 0
    high = guess if guess < len(times_us) and times_us[guess] >= start_us else len(times_us)
    while low < high:
        middle = (low + high) // 2
        if times_us[middle] < start_us:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _combine(aggregate: int, so_far: float, value: float) -> float:
    if aggregate == LAST:
        return value
    if aggregate == MIN:
        return min(so_far, value)
    if aggregate == MAX:
        return max(so_far, value)
    return so_far + value


@compiled
def _held_value(
    times_us: np.ndarray, issued_us: np.ndarray, values: np.ndarray, stop: int, origin_us: int, end_us: int
) -> float:
    """The latest value before `stop` if it lasts until the end, as a day's does through its hours. Otherwise NaN.

    A value lasts as long as the shorter of the two gaps before it, and an eighth more for long days and months.
    """
    held = np.nan
    held_us = 0
    later_us = 0
    spacing_us = 0
    found = 0
    for at in range(stop - 1, -1, -1):
        if issued_us[at] > origin_us or (found and times_us[at] == later_us):
            continue
        if not found:
            held = values[at]
            held_us = times_us[at]
        elif found == 1:
            spacing_us = later_us - times_us[at]
        else:
            spacing_us = min(spacing_us, later_us - times_us[at])
            break
        later_us = times_us[at]
        found += 1
    return held if end_us - held_us <= spacing_us + spacing_us // 8 else np.nan
