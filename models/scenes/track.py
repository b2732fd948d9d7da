"""A run of one series' bars with its segments: a whole history, or the trail at one close."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.settings.scenes import delay_bars
from ..bars.grid import Grid, ends_after
from .heights import THRESHOLD, Clock, heights_of
from .linking import link
from .segments import CHANNEL, PEAK, Rules, find_segments


@dataclass(frozen=True)
class Track:
    rules: Rules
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
    def of(cls, rules: Rules, clock: Clock, values: np.ndarray, scale: np.ndarray) -> Self:
        heights = heights_of(clock, values, rules, scale)
        segments = find_segments(clock.places, heights, scale[:, THRESHOLD], rules)
        return cls(rules, *clock, np.ascontiguousarray(values), scale, heights, segments)

    def above(self, thresholds: np.ndarray) -> Self:
        """With thresholds that are no lower than its own."""
        scale, owners = self.scale.copy(), self.segments[:, CHANNEL]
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
        return self.segments[link(self.heights, self.segments, peaks, self.rules.reach, free)]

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
