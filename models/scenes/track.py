"""A run of one series' bars with its segments: a whole history, or the trail at one close."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.settings.tasks import delay_bars
from ..bars.grid import Grid, ends_after
from ..jit import kernel
from .heights import DEVIATION, THRESHOLD, BarTimes, compute_heights
from .linking import link_segments
from .segments import CHANNEL, END, PEAK, START, SegmentRules, find_segments


@dataclass(frozen=True)
class Track:
    rules: SegmentRules
    grid: Grid
    ends_us: np.ndarray
    places: np.ndarray
    """Each bar's number on the grid."""
    values: np.ndarray
    """(bars, channels), as they came."""
    scale: np.ndarray
    heights: np.ndarray
    """(channels, bars)"""
    segments: np.ndarray

    @classmethod
    def of(cls, rules: SegmentRules, clock: BarTimes, values: np.ndarray, scale: np.ndarray) -> Self:
        heights = compute_heights(clock, values, rules, scale)
        segments = find_segments(clock.places, heights, scale[:, THRESHOLD], rules)
        return cls(rules, *clock, np.ascontiguousarray(values), scale, heights, segments)

    def above(self, thresholds: np.ndarray) -> Self:
        """With thresholds that are no lower than its own."""
        scale = self.scale.copy()
        owners = self.segments[:, CHANNEL]
        scale[:, THRESHOLD] = thresholds
        kept = self.heights[owners, self.segments[:, PEAK]] > thresholds[owners]
        return replace(self, scale=scale, segments=self.segments[kept])

    @property
    def delay(self) -> int:
        return delay_bars(len(self.heights), self.rules.reach)

    @property
    def peaks(self) -> np.ndarray:
        """Each segment's place."""
        return self.places[self.segments[:, PEAK]]

    def scenes(self, free: np.ndarray | None = None) -> np.ndarray:
        """The segments of each complete chain: (scenes, channels, 4). By default every segment is free to be taken."""
        free = np.ones(len(self.segments), bool) if free is None else free
        peaks = self.peaks + self.delay * self._runs(self.segments[:, PEAK])  # no chain crosses a fresh start
        return self.segments[link_segments(self.heights, self.segments, peaks, self.rules.reach, free)]

    def closings(self, scenes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When each scene becomes final, and whether the bars went on until then. If not, a worker never tells it."""
        firsts = scenes[:, 0, PEAK]
        rows = np.searchsorted(self.places, self.places[firsts] + self.delay)
        is_final = (rows < len(self.places)) & (self._runs(rows) == self._runs(firsts))
        times_us = self.ends_us[np.where(is_final, rows, firsts)]
        times_us[~is_final] = ends_after(self.grid, times_us[~is_final], self.delay)
        return times_us, is_final

    def _runs(self, rows: np.ndarray) -> np.ndarray:
        """How often the series had started afresh by each of these rows."""
        return np.searchsorted(np.flatnonzero(np.diff(self.places) > self.rules.afresh), rows)


# MERGED models/scenes/dating.py: When a segment's bars really were. A trailing mean shows everything late, by half its width.


def bar_ends(track: Track, scenes: np.ndarray) -> np.ndarray:
    """When each segment's first, peak and last bars end: (scenes, channels, 3).

    The first and last are moved back by that delay. The peak is the furthest out of the bars that were averaged there.
    """
    rows = np.empty((*scenes.shape[:2], 3), np.int64)
    _fill_rows(track.places, track.values, track.scale, scenes, track.rules.smoothing, rows)
    return track.ends_us[rows]


@kernel
def _back(places: np.ndarray, values: np.ndarray, row: int, bars: int) -> int:
    """Stops short of a hole."""
    stop = max(row - bars, 0)
    while row > stop and places[row - 1] == places[row] - 1 and not math.isnan(values[row - 1]):
        row -= 1
    return row


@kernel
def _fill_rows(
    places: np.ndarray, values: np.ndarray, scale: np.ndarray, scenes: np.ndarray, smoothing: int, out: np.ndarray
) -> None:
    for scene in range(len(scenes)):
        for channel in range(scenes.shape[1]):
            segment = scenes[scene, channel]
            own = values[:, channel]
            start = _back(places, own, segment[START], (smoothing - 1) // 2)
            end = _back(places, own, segment[END], (smoothing - 1) // 2)
            peak = max(_back(places, own, segment[PEAK], smoothing - 1), start)
            up = scale[channel, DEVIATION] > 0
            for row in range(peak + 1, min(segment[PEAK], end) + 1):
                if own[row] > own[peak] if up else own[row] < own[peak]:
                    peak = row
            out[scene, channel, 0] = start
            out[scene, channel, 1] = peak
            out[scene, channel, 2] = end


# MERGED models/scenes/sighting.py: What was found in one series.


@dataclass(frozen=True)
class SeriesScenes:
    """One series' complete chains."""

    series: str
    track: Track
    scenes: np.ndarray
    features: np.ndarray
