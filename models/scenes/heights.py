"""A channel as peaks are sought in it: smoothed, in robust deviations, and with its events pointing up."""

import math

import numpy as np

from ..kernels import inlined, kernel

LOGARITHM, MEDIAN, DEVIATION, THRESHOLD = range(4)
"""The columns of a series' scale, which has a row for each channel. The deviation is negative for troughs."""

_DEVIATIONS_A_MAD = 1.4826
_TALLEST = 1e12  # keeps the squares of heights finite, however small the deviation


def heights_of(places: np.ndarray, values: np.ndarray, smoothing: int, scale: np.ndarray) -> np.ndarray:
    """From values shaped (bars, channels), heights shaped (channels, bars). NaN stays NaN."""
    heights = np.empty(values.shape[::-1])
    _fill_heights(places, np.ascontiguousarray(values), smoothing, scale, heights)
    return heights


def measure(places: np.ndarray, values: np.ndarray, smoothing: int, logarithms: list[bool]) -> np.ndarray:
    """Each channel's median and robust deviation. The deviation is 0 if it never varies."""
    smooth = np.empty(values.shape[::-1])
    _fill_smooth(places, np.ascontiguousarray(values), smoothing, np.array(logarithms), smooth)
    measured = np.zeros((len(smooth), 2))
    for channel, bars in enumerate(smooth):
        known = bars[~np.isnan(bars)]
        if len(known) and known.min() < known.max():
            median = _median(known)
            mad = _median(np.abs(known - median))
            # Means of equal values can differ in the last bit, which is no spread.
            measured[channel] = median, _DEVIATIONS_A_MAD * mad if mad > 1e-14 * abs(median) else known.std()
    return measured


def _median(values: np.ndarray) -> float:
    """Reorders them. With a single pivot numpy selects in vector code, which its own median misses."""
    middle = len(values) // 2
    values.partition(middle)
    return values[middle] if len(values) % 2 else (values[:middle].max() + values[middle]) / 2


@inlined
def _taken(value: float, logarithm: bool) -> float:
    return (math.log(value) if value > 0 else np.nan) if logarithm else value


@inlined
def _smoothed(places: np.ndarray, values: np.ndarray, row: int, smoothing: int, logarithm: bool) -> float:
    """The trailing mean. At the start, and after a hole, the first value stands in for those before it."""
    total = oldest = _taken(values[row], logarithm)
    unbroken = True
    for back in range(1, smoothing):
        unbroken = unbroken and back <= row and places[row - back] == places[row] - back
        if unbroken:
            earlier = _taken(values[row - back], logarithm)
            unbroken = not math.isnan(earlier)
            oldest = earlier if unbroken else oldest
        total += oldest
    return total / smoothing


@inlined
def height_at(places: np.ndarray, values: np.ndarray, row: int, smoothing: int, scale: np.ndarray) -> float:
    smooth = _smoothed(places, values, row, smoothing, scale[LOGARITHM] != 0)
    if math.isnan(smooth):
        return smooth
    return max(-_TALLEST, min((smooth - scale[MEDIAN]) / scale[DEVIATION], _TALLEST)) if scale[DEVIATION] else 0.0


@kernel
def _fill_heights(places: np.ndarray, values: np.ndarray, smoothing: int, scale: np.ndarray, out: np.ndarray) -> None:
    for channel in range(len(out)):
        column, own = values[:, channel], scale[channel]
        for row in range(len(places)):
            out[channel, row] = height_at(places, column, row, smoothing, own)


@kernel
def _fill_smooth(places: np.ndarray, values: np.ndarray, smoothing: int, logs: np.ndarray, out: np.ndarray) -> None:
    for channel in range(len(out)):
        column = values[:, channel]
        for row in range(len(places)):
            out[channel, row] = _smoothed(places, column, row, smoothing, logs[channel])
