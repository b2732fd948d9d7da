"""Links segments into scenes: chains of one segment from each channel in turn.

Where several segments could come next, the one that is nearest by DTWCorr is chosen.
"""

import json
import math
from typing import Self

import numpy as np

from ...schemas.errors import TercetError
from ..dtw.distances import squared_distance
from ..jit import compiled, kernel
from .segments import CHANNEL, END, START

_NONE = -1
_STATE_VERSION = 1


def link_segments(
    heights: np.ndarray, segments: np.ndarray, peak_bars: np.ndarray, reach: int, is_free: np.ndarray
) -> np.ndarray:
    """Returns the complete chains, as rows of `segments` shaped (chains, channels), in order of their first peaks.

    `peak_bars` holds the bar number of each segment's peak, rising within a channel. Linked peaks lie within twice the
    `reach` of each other. Only free segments are used, and `is_free` is cleared for those that are.
    """
    channel_offsets = np.searchsorted(segments[:, CHANNEL], np.arange(len(heights) + 1))
    chains = np.empty((channel_offsets[1], len(heights)), np.int64)
    count = _fill_chains(heights, segments, peak_bars, channel_offsets, 2 * reach, is_free, chains)
    return chains[:count]


@compiled
def _fill_chains(
    heights: np.ndarray,
    segments: np.ndarray,
    peak_bars: np.ndarray,
    channel_offsets: np.ndarray,
    max_lag: int,
    is_free: np.ndarray,
    chains: np.ndarray,
) -> int:
    channels = len(heights)
    cursors = np.empty(channels, np.int64)  # each channel's first segment that a later chain could still reach
    for channel in range(channels):
        cursors[channel] = channel_offsets[channel]

    count = 0
    for driver in range(channel_offsets[1]):
        last = driver if is_free[driver] else _NONE
        chains[count, 0] = last
        for channel in range(1, channels):
            if last == _NONE:
                break
            stop = channel_offsets[channel + 1]
            while cursors[channel] < stop and peak_bars[cursors[channel]] < peak_bars[driver] - channel * max_lag:
                cursors[channel] += 1

            # The candidates are the free segments from `low` to `high`.
            low = cursors[channel]
            high = low
            candidates = 0
            best = _NONE
            while high < stop and peak_bars[high] <= peak_bars[last] + max_lag:
                if peak_bars[high] < peak_bars[last] - max_lag:
                    low = high + 1
                elif is_free[high]:
                    candidates += 1
                    best = high
                high += 1

            if candidates > 1:  # a lone candidate needs no distance
                shape = heights[channel - 1, segments[last, START] : segments[last, END] + 1]
                min_distance = np.inf
                for candidate in range(low, high):
                    if is_free[candidate]:
                        other = heights[channel, segments[candidate, START] : segments[candidate, END] + 1]
                        distance = dtw_corr(shape, other, True)
                        if distance < min_distance:
                            best = candidate
                            min_distance = distance
            last = best
            chains[count, channel] = last

        if last != _NONE:
            for channel in range(channels):
                is_free[chains[count, channel]] = False
            count += 1
    return count


@compiled
def dtw_corr(one: np.ndarray, other: np.ndarray, standardise: bool) -> float:
    """Returns DTWCorr: the DTW distance between two segments, divided by 1 + |correlation|. It is not a metric.

    If the correlation is negative, one segment is first reflected about its mean. Missing bars are left out, and each
    segment needs at least one value.
    """
    first = _known_column(one, standardise)
    second = _known_column(other, standardise)
    correlation = _correlation(first, second) if len(first) >= len(second) else _correlation(second, first)
    if correlation < 0:
        mean, _ = _mean_and_deviation(second)
        for row in range(len(second)):
            second[row, 0] = 2 * mean - second[row, 0]
    return math.sqrt(squared_distance(first, second, len(first) + len(second), 1.0)) / (1 + abs(correlation))


@compiled
def _known_column(segment: np.ndarray, standardise: bool) -> np.ndarray:
    """Returns a copy of the values that are not missing, as the single column that DTW takes."""
    known = np.empty((len(segment), 1))
    count = 0
    for value in segment:
        if not math.isnan(value):
            known[count, 0] = value
            count += 1
    if standardise:
        mean, deviation = _mean_and_deviation(known[:count])
        for row in range(count):
            known[row, 0] = (known[row, 0] - mean) / deviation if deviation else 0.0
    return known[:count]


@kernel
def _mean_and_deviation(column: np.ndarray) -> tuple[float, float]:
    total = 0.0
    for row in range(len(column)):
        total += column[row, 0] - column[0, 0]  # from the first value, so that a constant has no deviation at all
    mean = column[0, 0] + total / len(column)
    squares = 0.0
    for row in range(len(column)):
        squares += (column[row, 0] - mean) * (column[row, 0] - mean)
    return mean, math.sqrt(squares / len(column))


@kernel
def _correlation(longer: np.ndarray, shorter: np.ndarray) -> float:
    """Returns Pearson's correlation, with the shorter stretched to the longer's length, or 0 if either is constant."""
    mean, deviation = _mean_and_deviation(longer)
    total = 0.0
    squares = 0.0
    products = 0.0
    for row in range(len(longer)):
        position = row * (len(shorter) - 1) / max(len(longer) - 1, 1)
        before = shorter[int(position), 0]
        after = shorter[min(int(position) + 1, len(shorter) - 1), 0]
        stretched = before - shorter[0, 0] + (position - int(position)) * (after - before)
        total += stretched
        squares += stretched * stretched
        products += stretched * (longer[row, 0] - mean)
    denominator = deviation * math.sqrt(max(squares * len(longer) - total * total, 0.0))
    return products / denominator if denominator else 0.0


class UsedSegments:
    """The scene task's state for one series: the segments that already belong to a scene.

    They are kept as spans of time by channel name, which mean the same to any library.
    """

    def __init__(self, spans: list[tuple[str, int, int]]) -> None:
        self._spans = spans

    @classmethod
    def read(cls, saved: bytes) -> Self:
        """Restores a saved state. No bytes give an empty one."""
        try:
            version, spans = json.loads(saved) if saved else (_STATE_VERSION, [])
            if version != _STATE_VERSION:
                raise TercetError(
                    f"the state of scenes has format {version}, and this Tercet reads {_STATE_VERSION}: upgrade"
                )
            return cls([(str(channel), int(first_us), int(last_us)) for channel, first_us, last_us in spans])
        except (ValueError, TypeError):
            raise TercetError("the state of scenes is damaged") from None

    def __bytes__(self) -> bytes:
        return json.dumps([_STATE_VERSION, self._spans], separators=(",", ":")).encode()

    def add(self, channel: str, first_us: int, last_us: int) -> None:
        """Marks a span of one channel as used. Both ends are included."""
        self._spans.append((channel, first_us, last_us))

    def forget_before(self, time_us: int) -> None:
        """Drops the spans that ended before this time."""
        self._spans = [(channel, first_us, last_us) for channel, first_us, last_us in self._spans if last_us >= time_us]

    def contains(self, channels: list[str], peaks_us: list[int]) -> np.ndarray:
        """Returns whether each of these peaks lies in a used span of its channel."""
        is_used = [
            any(first_us <= peak_us <= last_us and name == channel for name, first_us, last_us in self._spans)
            for channel, peak_us in zip(channels, peaks_us, strict=True)
        ]
        return np.array(is_used, bool)
