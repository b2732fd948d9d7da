"""What the detector keeps of one series, as one record of fixed size. Its bytes are the stored state.

The parts that every bar changes come first. The rest are rings, so a checkpoint finds few pages that differ.
"""

from typing import NamedTuple

import numpy as np

from ..jit import inlined, kernel

C_SLOTS = 608
B_SLOTS = 704
DAYS = 8
DAY_SLOTS = 96
MAX_POINTS = 8

LEVEL, TIME_OF_DAY, C_SHAPE, B_SHAPE, A_SHAPE, A_SPREAD = range(6)
"""The views of a series. Each has a distance, which says how far the present lies from all that is remembered."""
VIEWS = 6

NEWER, OLDER = range(2)
"""Statistics are kept for two generations of bars. The older is dropped when a third begins."""
LOW, HIGH = range(2)

_TIME_MODULUS = 1 << 32

_RING = np.dtype([("next", "i4"), ("size", "i4")])

_VIEW = np.dtype(
    [
        ("peak", "f4", 2),  # by generation, the greatest distance
        ("total", "f4", 2),
        ("count", "i4", 2),
        ("pending", "f4", 2),  # the greatest of the latest distances, which are not yet in `peak`
        ("duration", "f4"),  # how long its windows usually take, in time units
    ]
)

MEMORY = np.dtype(
    [
        ("count", "i8"),  # of C bars
        ("end_us", "i8"),  # of the latest
        ("origin", "f8"),  # values are kept as float32, less this
        ("incident_from", "i8"),  # `count` when the latest incident began
        ("incident_until", "i8"),  # and when a view was last beyond its threshold
        ("b_end_us", "i8"),
        ("b_bars", "i8"),  # the C bars in the open B bar, and their sums
        ("b_values", "f8"),
        ("b_spreads", "f8"),
        ("c_ring", _RING),
        ("b_ring", _RING),
        ("range", "f4", (2, 2)),  # by long generation, LOW and HIGH
        ("nearer", "i4", 2),  # how many bars were nearer to a distant bar than to the one before, and how many not
        ("block_moves", "f4", 2),  # the sum and the greatest of the moves in the open block
        ("tail", "f4"),  # a block's greatest move over its mean move, on average
        ("blocks", "i4"),
        ("days_seen", "i8"),
        ("days", "i4", DAYS),  # the local day of each row of `day_ranges`, which is a ring
        ("views", _VIEW, VIEWS),
        ("c_bars", [("value", "f4"), ("end", "u4")], C_SLOTS),
        ("b_history", [("value", "f4"), ("spread", "f4"), ("end", "u4")], B_SLOTS),
        ("day_ranges", "f4", (DAYS, DAY_SLOTS, 2)),
    ]
)
"""The ends in the rings are in `Scales.unit_us`, modulo 2³²."""


class Scales(NamedTuple):
    """What the kernels need to know of a `Layout`."""

    unit_us: int
    c_per_b: int
    b_per_a: int
    day_slots: int
    """0 if the bars are too long for the time of day to matter."""
    generation: int
    """In C bars."""


class WindowShape(NamedTuple):
    """A view's window. Each of its `points` is the mean of so many `bars` of a ring."""

    points: int
    bars: int


@inlined
def window_shape(view: int, scales: Scales) -> WindowShape:
    """A's windows have fewer points if they would fill more than a third of the ring, and may have none."""
    bars = scales.b_per_a if view >= A_SHAPE else 1
    return WindowShape(min(MAX_POINTS, B_SLOTS // 3 // bars), bars)


@inlined
def push_slot(ring: np.record, slots: int) -> int:
    """Takes the ring's next slot, and returns it."""
    slot = ring["next"]
    ring["next"] = (slot + 1) % slots
    ring["size"] = min(ring["size"] + 1, slots)
    return slot


@inlined
def slot_before(ring: np.record, slots: int, back: int) -> int:
    """The slot that is `back` before the newest."""
    return (ring["next"] - 1 - back) % slots


@inlined
def to_units(time_us: int, scales: Scales) -> int:
    return time_us // scales.unit_us % _TIME_MODULUS


@inlined
def units_between(earlier: int, later: int) -> int:
    return int(np.int64(later) - earlier) % _TIME_MODULUS  # the ends in a ring are unsigned


@inlined
def end_us_of(end: int, now_us: int, scales: Scales) -> int:
    """The time of an end in a ring, which is at or before `now_us`."""
    return now_us - units_between(end, to_units(now_us, scales)) * scales.unit_us


@kernel
def forget_after(memory: np.record, time_us: int, day: int, scales: Scales) -> None:
    """Drops the bars that end after this time, on this local day. Their values were real, so the statistics stay."""
    _shorten(memory["c_ring"], memory["c_bars"], memory["end_us"], time_us, scales)
    _shorten(memory["b_ring"], memory["b_history"], memory["b_end_us"], time_us, scales)
    memory["b_bars"] = 0
    for row in range(DAYS):
        if memory["days"][row] > day:
            clear_day(memory, row)


@kernel
def clear_day(memory: np.record, row: int) -> None:
    for slot in range(DAY_SLOTS):
        memory["day_ranges"][row, slot, LOW] = np.inf
        memory["day_ranges"][row, slot, HIGH] = -np.inf


@kernel
def shift_origin(memory: np.record, by: float) -> None:
    """Moves the origin of all values, which keeps float32 precise for a series that has moved far."""
    memory["origin"] += by
    memory["b_values"] -= by * memory["b_bars"]
    for slot in range(C_SLOTS):
        memory["c_bars"][slot]["value"] -= by
    for slot in range(B_SLOTS):
        memory["b_history"][slot]["value"] -= by
    for side in (LOW, HIGH):
        for generation in (NEWER, OLDER):
            memory["range"][generation, side] -= by
        for row in range(DAYS):
            for slot in range(DAY_SLOTS):
                memory["day_ranges"][row, slot, side] -= by


@inlined
def _shorten(ring: np.record, bars: np.ndarray, now_us: int, time_us: int, scales: Scales) -> None:
    while ring["size"] and end_us_of(bars[slot_before(ring, len(bars), 0)]["end"], now_us, scales) > time_us:
        ring["next"] = slot_before(ring, len(bars), 0)
        ring["size"] -= 1
