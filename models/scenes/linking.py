"""Chains of segments, one from each channel in turn."""

import numpy as np

from ..kernels import compiled
from .distance import dtw_corr
from .segments import CHANNEL, END, START


def link(heights: np.ndarray, segments: np.ndarray, peaks: np.ndarray, reach: int, free: np.ndarray) -> np.ndarray:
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
    count, channels = 0, len(heights)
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
            options, best = 0, -1
            while high < stop and peaks[high] <= peaks[held] + within:
                if peaks[high] < peaks[held] - within:
                    low = high + 1
                elif free[high]:
                    options, best = options + 1, high
                high += 1
            if options > 1:  # a lone candidate needs no distance
                shape, least = heights[channel - 1, segments[held, START] : segments[held, END] + 1], np.inf
                for option in range(low, high):
                    if free[option]:
                        other = heights[channel, segments[option, START] : segments[option, END] + 1]
                        distance = dtw_corr(shape, other, True)
                        if distance < least:
                            best, least = option, distance
            held = chains[count, channel] = best
        if held >= 0:
            for channel in range(channels):
                free[chains[count, channel]] = False
            count += 1
    return count
