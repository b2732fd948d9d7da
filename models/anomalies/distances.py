"""How far a series' latest bars lie from all that it remembers.

A window's distance is that to its nearest earlier window, as in the left matrix profile (Yeh et al., 2016). It is the
root mean square of the differences, and is not normalised: level and size count.
"""

from typing import NamedTuple

import numpy as np

from ..jit import inlined, kernel
from .memory import (
    A_SPREAD,
    B_SLOTS,
    C_SHAPE,
    C_SLOTS,
    DAYS,
    HIGH,
    LOW,
    NEWER,
    OLDER,
    WindowShape,
    slot_before,
    units_between,
)

POINTS, SUMS = range(2)
"""The rows of the scratch array, which has `B_SLOTS` columns."""

_MIN_CANDIDATES = 8
_SPREAD_MOVES = 5


class NearestWindow(NamedTuple):
    """The earlier window that is nearest to the latest."""

    distance: float
    """NaN if there are too few earlier windows."""
    back: int
    """By how many of its ring's bars it lies before the latest."""


@kernel
def nearest_window(memory: np.record, view: int, shape: WindowShape, scratch: np.ndarray) -> NearestWindow:
    """Searches the windows that do not overlap the latest. It leaves the ring's points in `scratch`, oldest first."""
    points = scratch[POINTS]
    size = _lay_out_points(memory, view, shape.bars, points, scratch[SUMS])
    span = shape.points * shape.bars
    candidates = size - 2 * span + 1
    if not span or candidates < _MIN_CANDIDATES:
        return NearestWindow(np.nan, 0)

    # Neighbouring candidates are neighbours in memory, so these loops become vector code.
    sums = scratch[SUMS, :candidates]
    for candidate in range(candidates):
        sums[candidate] = 0
    for point in range(shape.points):
        latest = points[size - 1 - point * shape.bars]
        earlier = points[span - 1 - point * shape.bars :]
        for candidate in range(candidates):
            difference = earlier[candidate] - latest
            sums[candidate] += difference * difference
    bits = sums.view(np.int32)  # they sort as the floats do, and their minimum is vectorised too
    least = bits[0]
    for candidate in range(candidates):
        least = min(least, bits[candidate])
    best = candidates - 1
    while bits[best] != least:
        best -= 1
    return NearestWindow(np.sqrt(sums[best] / shape.points), size - span - best)


@inlined
def _lay_out_points(memory: np.record, view: int, bars: int, points: np.ndarray, spare: np.ndarray) -> int:
    """Writes the mean of the `bars` that end at each bar of the view's ring. Returns how many bars that has."""
    values = points if bars == 1 else spare
    if view <= C_SHAPE:
        size = memory["c_ring"]["size"]
        slot = slot_before(memory["c_ring"], C_SLOTS, size - 1)
        for index in range(size):
            values[index] = memory["c_bars"][slot]["value"]
            slot = slot + 1 if slot + 1 < C_SLOTS else 0
    else:
        size = memory["b_ring"]["size"]
        slot = slot_before(memory["b_ring"], B_SLOTS, size - 1)
        for index in range(size):
            bar = memory["b_history"][slot]
            values[index] = bar["spread"] if view == A_SPREAD else bar["value"]
            slot = slot + 1 if slot + 1 < B_SLOTS else 0
    if bars > 1:
        # Not a running sum, which one huge value would leave wrong for good.
        ends = points[bars - 1 : size]
        for index in range(len(ends)):
            ends[index] = 0
        share = np.float32(1 / bars)
        for offset in range(bars):
            shifted = values[offset:]
            for index in range(len(ends)):
                ends[index] += share * shifted[index]
    return size


@inlined
def ring_end(memory: np.record, view: int, back: int) -> int:
    """The end, in time units, of the bar that is `back` before the newest of the view's ring."""
    if view <= C_SHAPE:
        return memory["c_bars"][slot_before(memory["c_ring"], C_SLOTS, back)]["end"]
    return memory["b_history"][slot_before(memory["b_ring"], B_SLOTS, back)]["end"]


@inlined
def window_duration(memory: np.record, view: int, shape: WindowShape) -> int:
    """The time units between the ends of the latest window's first and last bars."""
    return units_between(ring_end(memory, view, shape.points * shape.bars - 1), ring_end(memory, view, 0))


@inlined
def c_value(memory: np.record, back: int) -> float:
    """The value of the C bar that is `back` before the newest, or else of the oldest."""
    ring = memory["c_ring"]
    return np.float64(memory["c_bars"][slot_before(ring, C_SLOTS, min(back, ring["size"] - 1))]["value"])


@kernel
def latest_spread(memory: np.record, moves: np.ndarray) -> float:
    """The median size of the last few moves between C bars. A lone spike makes two moves, so it changes little."""
    for back in range(_SPREAD_MOVES):
        move = abs(c_value(memory, back) - c_value(memory, back + 1))
        place = back
        while place and moves[place - 1] > move:
            moves[place] = moves[place - 1]
            place -= 1
        moves[place] = move
    return moves[_SPREAD_MOVES // 2]


@inlined
def level_range(memory: np.record) -> tuple[float, float]:
    """The lowest and the highest value of both long generations."""
    ranges = memory["range"]
    low = min(ranges[NEWER, LOW], ranges[OLDER, LOW])
    high = max(ranges[NEWER, HIGH], ranges[OLDER, HIGH])
    return np.float64(low), np.float64(high)


@kernel
def time_of_day_range(memory: np.record, slot: int, slots: int) -> tuple[float, float]:
    """The lowest and the highest value around this slot on the earlier days. NaN if none had a bar in the slot."""
    ranges = memory["day_ranges"]
    low = np.inf
    high = -np.inf
    is_known = False
    for row in range(DAYS):
        if row != memory["days_seen"] % DAYS:
            is_known |= ranges[row, slot, LOW] <= ranges[row, slot, HIGH]
            for near in range(slot - 1, slot + 2):
                low = min(low, ranges[row, near % slots, LOW])
                high = max(high, ranges[row, near % slots, HIGH])
    return (low, high) if is_known else (np.nan, np.nan)
