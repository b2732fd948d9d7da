"""A run of one series' bars with its segments: a whole history, or the trail at one close."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.settings.scenes import delay_bars
from .heights import THRESHOLD, heights_of
from .linking import link
from .segments import CHANNEL, PEAK, Rules, find_segments


@dataclass(frozen=True)
class Track:
    rules: Rules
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
    def of(cls, rules: Rules, ends_us: np.ndarray, places: np.ndarray, values: np.ndarray, scale: np.ndarray) -> Self:
        values = np.ascontiguousarray(values)
        heights = heights_of(places, values, rules.smoothing, scale)
        segments = find_segments(places, heights, scale[:, THRESHOLD], rules)
        return cls(rules, ends_us, places, values, scale, heights, segments)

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
        return self.segments[link(self.heights, self.segments, self.peaks, self.rules.reach, free)]

    def closing_rows(self, scenes: np.ndarray) -> np.ndarray:
        """The bar at which each scene becomes known, or the number of bars if the track ends before that."""
        return np.searchsorted(self.places, self.places[scenes[:, 0, PEAK]] + self.delay)
