"""Cuts the windows and the trail from a series' rings."""

import numpy as np

from ..bars.batches import CLOSE, COUNT, HIGH, LOW, MEAN, OPEN
from ..kernels import compiled
from .rings import B_AGE, B_HIGH, B_LOW, B_OPEN, merged
from .trails import FIRST_CHANNEL, LAST, WEIGHT


@compiled
def cut(
    row: int,
    clock: np.ndarray,
    kept: np.ndarray,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    recall: tuple[np.ndarray, int],
    step: int,
    out: tuple,
    at: int,
) -> None:
    """Writes what is known at the close of the series' newest B bar, as occasion `at`."""
    series, times, ages, depths, bars, points, closes, ends, recalled, trail_ends, trail_values = out
    length, b_slots = points.shape[2], rings[0, 1]
    b = (clock[B_AGE] - 1) % b_slots
    series[at], times[at], ages[at] = row, clock[b], clock[B_AGE]
    bars[at, COUNT], bars[at, MEAN], bars[at, CLOSE] = kept[b, WEIGHT], kept[b, FIRST_CHANNEL], kept[b, LAST]
    bars[at, OPEN], bars[at, HIGH], bars[at, LOW] = kept[-1, B_OPEN], kept[-1, B_HIGH], kept[-1, B_LOW]

    depths[at] = clock[B_AGE]
    for scale in range(len(scales)):
        ring, per_point = scales[scale, 0], scales[scale, 1]
        depths[at] = min(depths[at], clock[B_AGE + ring] // per_point)
        base, slots = rings[ring, 0], rings[ring, 1]
        for channel in range(len(aggregates) if length else 0):
            number = clock[B_AGE + ring] - length * per_point
            slot = number % slots
            for point in range(length):
                value, weight, whole = np.nan, 0.0, number >= 0
                for _ in range(per_point):
                    if whole:
                        weight += kept[base + slot, WEIGHT]
                        share = kept[base + slot, WEIGHT] / weight
                        value = merged(aggregates[channel], value, kept[base + slot, FIRST_CHANNEL + channel], share)
                    slot = slot + 1 if slot + 1 < slots else 0
                points[at, scale, point, channel] = value
                number += per_point

    for ring in range(2):
        for point in range(length):
            number = clock[B_AGE + ring] - length + point
            slot = rings[ring, 0] + number % rings[ring, 1]
            closes[at, ring, point] = kept[slot, LAST] if number >= 0 else np.nan
            ends[at, ring, point] = clock[slot] if number >= 0 else 0

    lags, reach = recall  # not the whole ring, or a longer trail would change the decisions
    known = min(clock[B_AGE], reach)
    for lag in range(len(lags)):
        # The newest bar that had ended by then, give or take half a step for clock changes and unequal months.
        then, low, high = clock[b] - lags[lag] + step // 2, 0, known
        while low < high:
            back = (low + high) // 2
            low, high = (low, back) if clock[(b - back) % b_slots] <= then else (back + 1, high)
        slot = (b - low) % b_slots
        recalled[at, lag] = kept[slot, LAST] if low < known and then - clock[slot] < step else np.nan

    heard_column = trail_values.shape[2]
    slot, known = b, min(clock[B_AGE], b_slots)
    for back in range(trail_ends.shape[1]):
        trail_ends[at, -1 - back] = clock[slot] if back < known else 0
        for column in range(heard_column):
            is_silent = back >= known or (
                column > FIRST_CHANNEL and not int(kept[slot, heard_column]) >> (column - FIRST_CHANNEL) & 1
            )
            trail_values[at, -1 - back, column] = np.nan if is_silent else kept[slot, column]
        slot = slot - 1 if slot else b_slots - 1
