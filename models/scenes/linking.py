"""Chains of segments, one from each channel in turn."""

import json
import math
from typing import Self

import numpy as np

from ...schemas.errors import TercetError
from ..dtw.distances import squared_distance
from ..jit import compiled, kernel
from .segments import CHANNEL, END, START


def link_segments(
    heights: np.ndarray, segments: np.ndarray, peaks: np.ndarray, reach: int, free: np.ndarray
) -> np.ndarray:
    """Complete chains, as indices of segments: (chains, channels), in order of their first peaks.

    `peaks` holds each segment's place, rising within a channel. Only `free` segments are used, and once used are not.
    """
    firsts = np.searchsorted(segments[:, CHANNEL], np.arange(len(heights) + 1))
    chains = np.empty((firsts[1], len(heights)), np.int64)
    return chains[: _fill_chains(heights, segments, peaks, firsts, 2 * reach, free, chains)]


@compiled
def _fill_chains(
    heights: np.ndarray,
    segments: np.ndarray,
    peaks: np.ndarray,
    firsts: np.ndarray,
    within: int,
    free: np.ndarray,
    chains: np.ndarray,
) -> int:
    count = 0
    channels = len(heights)
    cursors = np.empty(channels, np.int64)  # each channel's first segment that a later chain could still reach
    for channel in range(channels):
        cursors[channel] = firsts[channel]
    for driver in range(firsts[1]):
        held = chains[count, 0] = driver if free[driver] else -1
        for channel in range(1, channels):
            if held < 0:
                break
            stop = firsts[channel + 1]
            while cursors[channel] < stop and peaks[cursors[channel]] < peaks[driver] - channel * within:
                cursors[channel] += 1
            low = high = cursors[channel]
            options = 0
            best = -1
            while high < stop and peaks[high] <= peaks[held] + within:
                if peaks[high] < peaks[held] - within:
                    low = high + 1
                elif free[high]:
                    options = options + 1
                    best = high
                high += 1
            if options > 1:  # a lone candidate needs no distance
                shape = heights[channel - 1, segments[held, START] : segments[held, END] + 1]
                least = np.inf
                for option in range(low, high):
                    if free[option]:
                        other = heights[channel, segments[option, START] : segments[option, END] + 1]
                        distance = dtw_corr(shape, other, True)
                        if distance < least:
                            best = option
                            least = distance
            held = chains[count, channel] = best
        if held >= 0:
            for channel in range(channels):
                free[chains[count, channel]] = False
            count += 1
    return count


# MERGED models/scenes/distance.py: DTWCorr: a DTW distance that correlation shortens, and that a mirror image does not lengthen.


@compiled
def dtw_corr(one: np.ndarray, other: np.ndarray, standardise: bool) -> float:
    """Between two segments, each with at least one value. Missing bars are left out. It is not a metric."""
    first = _known(one, standardise)
    second = _known(other, standardise)
    correlation = _correlation(first, second) if len(first) >= len(second) else _correlation(second, first)
    if correlation < 0:
        mean = _moments(second)[0]
        for row in range(len(second)):
            second[row, 0] = 2 * mean - second[row, 0]
    return math.sqrt(squared_distance(first, second, len(first) + len(second), 1.0)) / (1 + abs(correlation))


@compiled
def _known(segment: np.ndarray, standardise: bool) -> np.ndarray:
    """A copy, as a column."""
    known = np.empty((len(segment), 1))
    count = 0
    for value in segment:
        if not math.isnan(value):
            known[count, 0] = value
            count += 1
    if standardise:
        mean, deviation = _moments(known[:count])
        for row in range(count):
            known[row, 0] = (known[row, 0] - mean) / deviation if deviation else 0.0
    return known[:count]


@kernel
def _moments(column: np.ndarray) -> tuple[float, float]:
    """Measured from the first value, so that a constant has no deviation at all."""
    total = squares = 0.0
    for row in range(len(column)):
        total += column[row, 0] - column[0, 0]
    mean = column[0, 0] + total / len(column)
    for row in range(len(column)):
        squares += (column[row, 0] - mean) * (column[row, 0] - mean)
    return mean, math.sqrt(squares / len(column))


@kernel
def _correlation(longer: np.ndarray, shorter: np.ndarray) -> float:
    """Pearson's, with the shorter stretched to the longer's length. 0 if either is constant."""
    mean, deviation = _moments(longer)
    total = squares = products = 0.0
    for row in range(len(longer)):
        time = row * (len(shorter) - 1) / max(len(longer) - 1, 1)
        before = shorter[int(time), 0]
        after = shorter[min(int(time) + 1, len(shorter) - 1), 0]
        stretched = before - shorter[0, 0] + (time - int(time)) * (after - before)
        total += stretched
        squares += stretched * stretched
        products += stretched * (longer[row, 0] - mean)
    spread = deviation * math.sqrt(max(squares * len(longer) - total * total, 0.0))
    return products / spread if spread else 0.0


# MERGED models/scenes/taken.py: All that a series' trail cannot tell: which of its segments already belong to scenes.

_VERSION = 1


class UsedSegments:
    """Stretches of time by channel name, which mean the same to any library."""

    def __init__(self, stretches: list[tuple[str, int, int]]) -> None:
        self._stretches = stretches

    @classmethod
    def read(cls, saved: bytes) -> Self:
        try:
            version, stretches = json.loads(saved) if saved else (_VERSION, [])
            if version != _VERSION:
                raise TercetError(
                    f"the state of scenes has format {version}, and this Tercet reads {_VERSION}: upgrade"
                )
            return cls([(str(channel), int(first_us), int(last_us)) for channel, first_us, last_us in stretches])
        except (ValueError, TypeError):
            raise TercetError("the state of scenes is damaged") from None

    def __bytes__(self) -> bytes:
        return json.dumps([_VERSION, self._stretches], separators=(",", ":")).encode()

    def add(self, channel: str, first_us: int, last_us: int) -> None:
        self._stretches.append((channel, first_us, last_us))

    def forget_before(self, time_us: int) -> None:
        self._stretches = [stretch for stretch in self._stretches if stretch[2] >= time_us]

    def holds(self, channels: list[str], peaks_us: list[int]) -> np.ndarray:
        """Whether each of these peaks lies in a stretch of its channel."""
        return np.array(
            [
                any(first <= peak <= last and own == channel for own, first, last in self._stretches)
                for channel, peak in zip(channels, peaks_us, strict=True)
            ],
            bool,
        )
