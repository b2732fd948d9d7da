"""The kernel that takes a series' bars, judges each of its views, and reports the start of each incident."""

import numpy as np

from ...schemas.time import DAY_US
from ..jit import inlined, kernel
from .distances import (
    POINTS,
    SUMS,
    latest_spread,
    level_range,
    nearest_window,
    ring_end,
    time_of_day_range,
    window_duration,
)
from .memory import (
    A_SPREAD,
    B_SHAPE,
    B_SLOTS,
    C_SHAPE,
    C_SLOTS,
    DAYS,
    HIGH,
    LEVEL,
    LOW,
    MAX_POINTS,
    TIME_OF_DAY,
    VIEWS,
    Scales,
    clear_day,
    end_us_of,
    forget_after,
    push_slot,
    to_units,
    window_shape,
)
from .thresholds import WARM_UP_BARS, distance_threshold, learn_bar, learn_distance, level_threshold

BAR = np.dtype([("start_us", "i8"), ("end_us", "i8"), ("b_end_us", "i8"), ("local_us", "i8"), ("value", "f8")])
"""A C bar, with the end of its B bar and its start on the local clock. The value is NaN if it has no target."""

_STRETCH = np.dtype([("first_end_us", "i8"), ("end_us", "i8"), ("values", "f8", MAX_POINTS)])
ALARM = np.dtype(
    [
        ("view", "i8"),
        ("score", "f8"),
        ("usual", "f8", 2),  # the range that a value has left
        ("points", "i8"),
        ("latest", _STRETCH),
        ("nearest", _STRETCH),
        ("distance", "f8"),
    ]
)

QUIET_BARS = 20
"""An incident is over once no view has been beyond its threshold for this many C bars."""
MAX_SCORE = 1000.0

_CONTINUING_SHARE = 0.5  # of its threshold, above which a view of layer C keeps an incident open
_MAX_VALUE = 1e18  # its square must fit a float32
_MAX_STRETCHING = 1.1
_DURATION_WINDOWS = 500


@kernel
def detect(
    memories: np.ndarray, bars: np.ndarray, scales: Scales, scratch: np.ndarray, alarms: np.ndarray
) -> tuple[int, int]:
    """Takes one series' bars into `memories[0]`. Returns how many alarms it wrote, and how many bars it judged.

    `alarms` must have room for one in every `QUIET_BARS` bars, and two more.
    """
    memory = memories[0]
    count = 0
    judged = 0
    for index in range(len(bars)):
        bar = bars[index]
        has_value = not np.isnan(bar["value"])
        if has_value and not memory["count"]:
            _begin(memory, bar)
        elif has_value and bar["start_us"] < memory["end_us"]:
            forget_after(memory, bar["start_us"], bar["local_us"] // DAY_US, scales)

        # A bar may close the B bar before it, and then its own.
        if memory["b_bars"] and memory["b_end_us"] <= bar["start_us"]:
            count += _close_b_bar(memory, scales, scratch, alarms[count])
        if has_value:
            judged += memory["c_ring"]["size"] >= WARM_UP_BARS
            count += _add_c_bar(memory, bar, scales, scratch, alarms[count])
        if memory["b_bars"] and memory["b_end_us"] <= bar["end_us"]:
            count += _close_b_bar(memory, scales, scratch, alarms[count])
    return count, judged


@inlined
def _begin(memory: np.record, bar: np.record) -> None:
    memory["origin"] = min(max(bar["value"], -_MAX_VALUE), _MAX_VALUE)
    for row in range(DAYS):
        clear_day(memory, row)


@kernel
def _add_c_bar(memory: np.record, bar: np.record, scales: Scales, scratch: np.ndarray, alarm: np.record) -> bool:
    """Judges the bar, and then learns from it. Returns whether it began an incident, which `alarm` then describes."""
    value = np.float64(np.float32(min(max(bar["value"], -_MAX_VALUE), _MAX_VALUE) - memory["origin"]))
    stored = memory["c_bars"][push_slot(memory["c_ring"], C_SLOTS)]
    stored["value"] = value
    stored["end"] = to_units(bar["end_us"], scales)
    memory["end_us"] = bar["end_us"]

    if not memory["b_bars"]:
        memory["b_end_us"] = bar["b_end_us"]
        memory["b_values"] = 0
        memory["b_spreads"] = 0
    memory["b_bars"] += 1
    memory["b_values"] += value
    memory["b_spreads"] += latest_spread(memory, scratch[SUMS])

    low, high = level_range(memory)
    view = np.int64(LEVEL)  # numba would compile what it calls again for each literal
    is_new = _begins_incident(memory, view, max(value - high, low - value), level_threshold(memory, scales), 0, alarm)
    if is_new:
        _note_usual(alarm, low + memory["origin"], high + memory["origin"])
    if scales.day_slots:
        is_new |= _judge_time_of_day(memory, value, bar["local_us"], scales.day_slots, alarm)
    is_new |= _judge_window(memory, np.int64(C_SHAPE), scales, scratch, alarm)
    if is_new:
        _describe(memory, bar["end_us"], scales, scratch, alarm)
    learn_bar(memory, scales)
    return is_new


@kernel
def _close_b_bar(memory: np.record, scales: Scales, scratch: np.ndarray, alarm: np.record) -> bool:
    """Like `_add_c_bar`, for the views of layers B and A."""
    stored = memory["b_history"][push_slot(memory["b_ring"], B_SLOTS)]
    stored["value"] = memory["b_values"] / memory["b_bars"]
    stored["spread"] = memory["b_spreads"] / memory["b_bars"]
    stored["end"] = to_units(memory["b_end_us"], scales)
    memory["b_bars"] = 0
    is_new = False
    for view in range(B_SHAPE, VIEWS):
        is_new |= _judge_window(memory, view, scales, scratch, alarm)
    if is_new:
        _describe(memory, memory["b_end_us"], scales, scratch, alarm)
    return is_new


@inlined
def _judge_time_of_day(memory: np.record, value: float, local_us: int, slots: int, alarm: np.record) -> bool:
    day = local_us // DAY_US
    slot = local_us % DAY_US * slots // DAY_US
    row = np.int64(memory["days_seen"] % DAYS)
    if not memory["days_seen"] or day != memory["days"][row]:
        memory["days_seen"] += 1
        row = (row + 1) % DAYS
        memory["days"][row] = day
        clear_day(memory, row)
    today = memory["day_ranges"][row, slot]
    today[LOW] = min(today[LOW], value)
    today[HIGH] = max(today[HIGH], value)

    low, high = time_of_day_range(memory, slot, slots)
    if np.isnan(low):
        return False
    view = np.int64(TIME_OF_DAY)
    distance = max(value - high, low - value, 0.0)
    is_new = _begins_incident(memory, view, distance, distance_threshold(memory, view), 0, alarm)
    if is_new:
        _note_usual(alarm, low + memory["origin"], high + memory["origin"])
    learn_distance(memory, view, distance, np.int64(1))
    return is_new


@kernel
def _judge_window(memory: np.record, view: int, scales: Scales, scratch: np.ndarray, alarm: np.record) -> bool:
    shape = window_shape(view, scales)
    distance = nearest_window(memory, view, shape, scratch).distance
    if np.isnan(distance) or _spans_gap(memory["views"][view], window_duration(memory, view, shape)):
        return False
    c_bars = shape.points * shape.bars * (1 if view == C_SHAPE else scales.c_per_b)
    is_new = _begins_incident(memory, view, distance, distance_threshold(memory, view), c_bars, alarm)
    learn_distance(memory, view, distance, shape.bars)
    return is_new


@inlined
def _spans_gap(statistics: np.record, duration: int) -> bool:
    """Whether a window has taken longer than usual, so that its shape may be due to missing bars."""
    usual = statistics["duration"] or np.float32(duration)
    windows = min(statistics["count"][0] + statistics["count"][1] + 1, _DURATION_WINDOWS)
    statistics["duration"] = usual + (min(duration, 4 * usual) - usual) / windows
    return duration > _MAX_STRETCHING * statistics["duration"]


@inlined
def _begins_incident(
    memory: np.record, view: int, distance: float, threshold: float, window_bars: int, alarm: np.record
) -> bool:
    """A window that reaches back to the start of the latest incident only continues that."""
    count = memory["count"]
    is_open = memory["incident_from"] > 0 and count - memory["incident_until"] <= QUIET_BARS
    if is_open and view <= C_SHAPE and distance > _CONTINUING_SHARE * threshold:
        memory["incident_until"] = count
    if distance <= threshold or memory["c_ring"]["size"] <= WARM_UP_BARS:
        return False
    is_apart = not memory["incident_from"] or count - memory["incident_from"] > window_bars
    is_new = is_apart and not is_open
    memory["incident_until"] = count
    if is_new:
        memory["incident_from"] = count
        alarm["view"] = view
        alarm["score"] = distance / max(threshold, distance / MAX_SCORE)
    return is_new


@inlined
def _note_usual(alarm: np.record, low: float, high: float) -> None:
    alarm["usual"][LOW] = low
    alarm["usual"][HIGH] = high


@kernel
def _describe(memory: np.record, now_us: int, scales: Scales, scratch: np.ndarray, alarm: np.record) -> None:
    """Adds the alarm's window, and the nearest earlier one."""
    view = alarm["view"]
    shape = window_shape(view, scales)
    match = nearest_window(memory, view, shape, scratch)
    size = memory["c_ring"]["size"] if view <= C_SHAPE else memory["b_ring"]["size"]
    origin = 0.0 if view == A_SPREAD else memory["origin"]
    alarm["points"] = shape.points
    alarm["distance"] = match.distance
    for stretch, back in ((alarm["latest"], 0), (alarm["nearest"], match.back)):
        first_end = ring_end(memory, view, back + shape.points * shape.bars - 1)
        stretch["first_end_us"] = end_us_of(first_end, now_us, scales)
        stretch["end_us"] = end_us_of(ring_end(memory, view, back), now_us, scales)
        for point in range(shape.points):
            value = scratch[POINTS, size - 1 - back - point * shape.bars]
            stretch["values"][shape.points - 1 - point] = origin + value
