"""How great a distance must be to count as an anomaly, as learnt from the series' own earlier distances."""

import numpy as np

from ..jit import inlined, kernel
from .distances import c_value, level_range
from .memory import (
    B_SLOTS,
    C_SHAPE,
    C_SLOTS,
    HIGH,
    LEVEL,
    LOW,
    NEWER,
    OLDER,
    TIME_OF_DAY,
    VIEWS,
    Scales,
    shift_origin,
)

WARM_UP_BARS = 128

PEAK_FACTOR = 1.5
"""A distance must exceed the greatest earlier one by this factor."""
MEAN_FACTOR = 4.0
"""It must also be so many times the mean distance, which steady noise does not reach."""
LEVEL_MARGIN_BARS = 160
"""A value must lie outside the range of n bars by this / n of its width, as a short history is soon outdone."""

_LONG_GENERATIONS = 4  # of the level and the time of day
_MIN_DISTANCES = 8
_MIN_DAYS = 4
_PEAK_DELAY_POINTS = 4
_FADE = 1.5
_FADE_OFFSET_BARS = 100
_BLOCK_BARS = 128
_TAIL_BLOCKS = 32
_NORMAL_TAIL = 3.6  # of Gaussian noise
_TAIL_WEIGHT = 0.25
_DISTANT_BARS = 37  # a prime, so seldom a multiple of a period
_DEPENDENCE_Z = 3.5
_MIN_SHARE_OF_MOVE = 0.05
_FLOAT32_ERROR = 1e-5
_FLOAT64_ERROR = 1e-12
_MAX_MOVES_FROM_ORIGIN = 1e4


@inlined
def level_threshold(memory: np.record, scales: Scales) -> float:
    """How far outside the range a value must lie."""
    low, high = level_range(memory)
    generation = _LONG_GENERATIONS * scales.generation
    bars = min(memory["count"], generation + memory["count"] % generation)
    noise_margin = _noise_margin(memory)
    tail_ratio = _tail_ratio(memory)
    # Unless they are only noise, spikes have made the range wide, so less of it is needed.
    factor = tail_ratio if noise_margin > 0 else 1 / (tail_ratio * tail_ratio)
    share = factor * LEVEL_MARGIN_BARS / max(bars, 1) + noise_margin
    return max(share * (high - low), _mean(memory["views"][LEVEL]), _resolution(memory))


@inlined
def distance_threshold(memory: np.record, view: int) -> float:
    """The threshold of any view but the level. Infinite until it has had a few distances."""
    statistics = memory["views"][view]
    if statistics["count"][NEWER] + statistics["count"][OLDER] < _MIN_DISTANCES:
        return np.inf
    if view == TIME_OF_DAY and memory["days_seen"] < _MIN_DAYS:
        return np.inf
    peak = max(statistics["peak"][NEWER], statistics["peak"][OLDER])
    return max(PEAK_FACTOR * (1 + _noise_margin(memory)) * peak, MEAN_FACTOR * _mean(statistics), _resolution(memory))


@inlined
def learn_distance(memory: np.record, view: int, distance: float, bars_per_point: int) -> None:
    """A distance joins the peak a few points later, so that an anomaly that grows does not hide itself."""
    statistics = memory["views"][view]
    pending = statistics["pending"]
    statistics["total"][NEWER] += distance
    statistics["count"][NEWER] += 1
    pending[NEWER] = max(pending[NEWER], distance)
    if statistics["count"][NEWER] % (_PEAK_DELAY_POINTS * bars_per_point) == 0:
        statistics["peak"][NEWER] = max(statistics["peak"][NEWER], pending[OLDER])
        pending[OLDER] = pending[NEWER]
        pending[NEWER] = 0


@kernel
def learn_bar(memory: np.record, scales: Scales) -> None:
    """Counts the newest C bar, once it has been judged."""
    memory["count"] += 1
    count = memory["count"]
    value = c_value(memory, 0)
    move = abs(value - c_value(memory, 1))
    memory["range"][NEWER, LOW] = min(memory["range"][NEWER, LOW], value)
    memory["range"][NEWER, HIGH] = max(memory["range"][NEWER, HIGH], value)
    learn_distance(memory, LEVEL, move, np.int64(1))

    distant_move = abs(value - c_value(memory, _DISTANT_BARS))
    if count > _DISTANT_BARS and distant_move != move:
        memory["nearer"][int(move < distant_move)] += 1
    block = memory["block_moves"]
    block[0] += move
    block[1] = max(block[1], move)
    if count % _BLOCK_BARS == 0:
        _end_block(memory, value)

    # Distances shrink as a ring fills, so the early peaks must shrink too.
    fade = 1 - _FADE / (count + _FADE_OFFSET_BARS)
    for view in range(C_SHAPE, VIEWS):
        if count < 2 * (C_SLOTS if view == C_SHAPE else B_SLOTS * scales.c_per_b):
            memory["views"][view]["peak"][NEWER] *= fade
            memory["views"][view]["peak"][OLDER] *= fade
    if count % scales.generation == 0:
        _begin_generation(memory, is_long=count % (_LONG_GENERATIONS * scales.generation) == 0)


@inlined
def _end_block(memory: np.record, value: float) -> None:
    block = memory["block_moves"]
    mean_move = block[0] / _BLOCK_BARS
    if mean_move:
        memory["blocks"] = min(memory["blocks"] + 1, _TAIL_BLOCKS)
        memory["tail"] += (block[1] / mean_move - memory["tail"]) / memory["blocks"]
    block[0] = 0
    block[1] = 0
    if abs(value) > _MAX_MOVES_FROM_ORIGIN * mean_move:
        shift_origin(memory, value)


@kernel
def _begin_generation(memory: np.record, is_long: bool) -> None:
    for view in range(VIEWS):
        if is_long or view != TIME_OF_DAY:
            statistics = memory["views"][view]
            _age(statistics["peak"])
            _age(statistics["total"])
            _age(statistics["count"])
    if is_long:
        for side in (LOW, HIGH):
            memory["range"][OLDER, side] = memory["range"][NEWER, side]
            memory["range"][NEWER, side] = c_value(memory, 0)
            memory["nearer"][side] //= 2


@inlined
def _age(by_generation: np.ndarray) -> None:
    by_generation[OLDER] = by_generation[NEWER]
    by_generation[NEWER] = 0


@inlined
def _mean(statistics: np.record) -> float:
    count = statistics["count"][NEWER] + statistics["count"][OLDER]
    return (np.float64(statistics["total"][NEWER]) + statistics["total"][OLDER]) / max(count, 1)


@inlined
def _tail_ratio(memory: np.record) -> float:
    """How many times heavier the tail of the series' moves is than that of Gaussian noise. At least 1."""
    return max(memory["tail"] / _NORMAL_TAIL, 1.0)


@inlined
def _noise_margin(memory: np.record) -> float:
    """The share by which thresholds rise for heavy-tailed noise, in which a new record is no news.

    A series is taken for noise until a sign test shows that its order matters. In noise of any distribution, a bar is
    as likely to be nearer to a distant bar as to the one before it.
    """
    nearer = memory["nearer"]
    if abs(nearer[1] - nearer[0]) > _DEPENDENCE_Z * np.sqrt(nearer[0] + nearer[1]):
        return 0.0
    return _TAIL_WEIGHT * (_tail_ratio(memory) - 1)


@inlined
def _resolution(memory: np.record) -> float:
    """Distances below this may be only rounding, in the source or here."""
    rounding = _FLOAT32_ERROR * abs(c_value(memory, 1)) + _FLOAT64_ERROR * abs(memory["origin"])
    return max(_MIN_SHARE_OF_MOVE * _mean(memory["views"][LEVEL]), rounding)
