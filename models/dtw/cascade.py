"""The DTW distance from a query to one window, unless a cascade of ever dearer lower bounds puts it past a limit.

The bounds are those of `bounds.py`, which has many windows in a vector. A live series has only one new window at a
time, so here a vector holds consecutive points. They are summed in any order, so the limit is given some slack, and a
distance that is within it has the same bits on every processor.
"""

from typing import NamedTuple, Self

import numpy as np

from ..jit import compiled_with, inlined
from .bounds import LOWER, UPPER, VALUE
from .distances import squared_distance_within

BOUND_SLACK = 1 + 1e-9
"""The factor by which a limit is raised before a bound is compared with it."""

_summing = compiled_with(_nrt=False, forceinline=True, fastmath={"reassoc"})


class CascadeSpace(NamedTuple):
    """The working arrays for a window of up to some length."""

    window: np.ndarray
    """(time, channels), normalised."""
    window_bounds: np.ndarray
    """(channels, time): the least that each point of the window adds to the distance."""
    query_bounds: np.ndarray
    """The same for each point of the query, beyond that."""
    extremes: np.ndarray
    """Two pairs of rows, for sliding minima and maxima."""
    budgets: np.ndarray
    costs: np.ndarray

    @classmethod
    def of(cls, length: int, channels: int) -> Self:
        return cls(
            window=np.zeros((length, channels)),
            window_bounds=np.zeros((channels, length)),
            query_bounds=np.zeros((channels, length)),
            extremes=np.zeros((4, 3 * length)),
            budgets=np.zeros(length),
            costs=np.zeros(length + 1),
        )


@inlined
def cascade(
    values: np.ndarray,
    scales: np.ndarray,
    query: np.ndarray,
    envelope: np.ndarray,
    radius: int,
    limit: float,
    space: CascadeSpace,
) -> float:
    """Returns the squared distance of the window that ends `values`. It may be infinity if that is past the limit.

    `values` is (channels, time), and `scales` has the scale and the shift that normalise each channel. `envelope` is an
    `Envelope.by_time` with its last two axes swapped.
    """
    length, channels = query.shape
    first = values.shape[1] - length
    limit *= BOUND_SLACK
    bound = 0.0
    for channel in range(channels):
        window = values[channel, first:]
        bound += _keogh(window, scales[channel], envelope[channel], space.window_bounds[channel])
        if bound > limit:
            return np.inf
    for channel in range(channels):
        window = values[channel, first:]
        bound += _improvement(
            window, scales[channel], envelope[channel], radius, space.extremes, space.query_bounds[channel]
        )
        if bound > limit:
            return np.inf

    for time in range(length - 1, -1, -1):
        space.budgets[time] = limit
        for channel in range(channels):
            space.window[time, channel] = values[channel, first + time] * scales[channel, 0] + scales[channel, 1]
            limit -= space.window_bounds[channel, time]
            if time + radius < length - 1:  # no earlier point of the window reaches this one of the query
                limit -= space.query_bounds[channel, time + radius]
    return squared_distance_within(space.window[:length], query, radius, 1.0, space.budgets, space.costs)


@inlined
def _smaller(one: float, other: float) -> float:
    """Unlike `min`, this makes no case of NaN, and so is one instruction."""
    return one if one < other else other


@inlined
def _larger(one: float, other: float) -> float:
    return one if one > other else other


@inlined
def squared_excess(value: float, lower: float, upper: float) -> float:
    """Returns the squared distance of a value from a range."""
    excess = value - _smaller(_larger(value, lower), upper)
    return excess * excess


@_summing
def _keogh(window: np.ndarray, scales: np.ndarray, envelope: np.ndarray, bounds: np.ndarray) -> float:
    """Returns one channel's LB_Keogh, and puts its terms in `bounds`. The two ends count their whole cost."""
    scale = scales[0]
    shift = scales[1]
    last = len(window) - 1
    bounds[0] = (window[0] * scale + shift - envelope[VALUE, 0]) ** 2
    bounds[last] = (window[last] * scale + shift - envelope[VALUE, last]) ** 2
    total = bounds[0] + bounds[last]
    for time in range(1, last):
        bound = squared_excess(window[time] * scale + shift, envelope[LOWER, time], envelope[UPPER, time])
        bounds[time] = bound
        total += bound
    return total


@_summing
def _improvement(
    window: np.ndarray, scales: np.ndarray, envelope: np.ndarray, radius: int, extremes: np.ndarray, bounds: np.ndarray
) -> float:
    """Returns what LB_Improved adds to `_keogh`, and puts its terms in `bounds`."""
    scale = scales[0]
    shift = scales[1]
    length = len(window)
    clipped = extremes[0, radius:]
    for time in range(length):
        clipped[time] = _smaller(_larger(window[time] * scale + shift, envelope[LOWER, time]), envelope[UPPER, time])
    for time in range(radius):
        extremes[0, time] = clipped[0]
        clipped[length + time] = clipped[length - 1]

    # Each pass doubles the span of the minima and maxima. Two spans that overlap then cover a band.
    lows = highs = extremes[0]
    width = 2 * radius + 1
    span = 1
    row = 2
    while 2 * span <= width:
        _widen(lows, highs, span, length + width - 2 * span, extremes[row], extremes[row + 1])
        lows = extremes[row]
        highs = extremes[row + 1]
        row = 2 - row
        span *= 2
    later_lows = lows[width - span :]
    later_highs = highs[width - span :]
    bounds[0] = 0
    total = 0.0
    for time in range(1, length - 1):
        lower = _smaller(lows[time], later_lows[time])
        bound = squared_excess(envelope[VALUE, time], lower, _larger(highs[time], later_highs[time]))
        bounds[time] = bound
        total += bound
    return total


@inlined
def _widen(
    lows: np.ndarray, highs: np.ndarray, span: int, count: int, wider_lows: np.ndarray, wider_highs: np.ndarray
) -> None:
    later_lows = lows[span:]
    later_highs = highs[span:]
    for time in range(count):
        wider_lows[time] = _smaller(lows[time], later_lows[time])
        wider_highs[time] = _larger(highs[time], later_highs[time])
