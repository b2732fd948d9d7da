"""A track: one series' bars with their heights and segments, from which its scenes are linked and dated."""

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
    """A run of one series' bars, segmented. It is a whole history when fitting, and one close's lookback when live."""

    rules: SegmentRules
    grid: Grid
    ends_us: np.ndarray
    bar_numbers: np.ndarray
    values: np.ndarray
    """The raw values, shaped (bars, channels)."""
    scales: np.ndarray
    """A row for each channel, with the columns that `heights` names."""
    heights: np.ndarray
    """Shaped (channels, bars)."""
    segments: np.ndarray

    @classmethod
    def of(cls, rules: SegmentRules, times: BarTimes, values: np.ndarray, scales: np.ndarray) -> Self:
        """Computes the heights of these bars, and finds their segments."""
        heights = compute_heights(times, values, rules, scales)
        segments = find_segments(times.bar_numbers, heights, scales[:, THRESHOLD], rules)
        return cls(rules, *times, np.ascontiguousarray(values), scales, heights, segments)

    @property
    def delay_bars(self) -> int:
        """How many bars after its first peak a scene becomes final."""
        return delay_bars(len(self.heights), self.rules.reach)

    @property
    def peak_bars(self) -> np.ndarray:
        """The bar number of each segment's peak."""
        return self.bar_numbers[self.segments[:, PEAK]]

    @property
    def span_bars(self) -> int:
        """How many bars lie from the first to the last, missing ones included."""
        return int(self.bar_numbers[-1] - self.bar_numbers[0]) + 1 if len(self.bar_numbers) else 0

    def with_thresholds(self, thresholds: np.ndarray) -> Self:
        """Returns the track with other thresholds, which must be no lower than its own."""
        scales = self.scales.copy()
        scales[:, THRESHOLD] = thresholds
        channels = self.segments[:, CHANNEL]
        is_kept = self.heights[channels, self.segments[:, PEAK]] > thresholds[channels]
        return replace(self, scales=scales, segments=self.segments[is_kept])

    def link_scenes(self, is_free: np.ndarray | None = None) -> np.ndarray:
        """Returns each scene's segments, shaped (scenes, channels, 4). By default every segment is free to be used."""
        if is_free is None:
            is_free = np.ones(len(self.segments), bool)
        # Each restart pushes later peaks out of reach, so that no chain crosses it.
        peak_bars = self.peak_bars + self.delay_bars * self._restarts_by(self.segments[:, PEAK])
        return self.segments[link_segments(self.heights, self.segments, peak_bars, self.rules.reach, is_free)]

    def final_times(self, scenes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns when each scene becomes final, and whether the bars go on until then. If not, no worker writes it."""
        first_peaks = scenes[:, 0, PEAK]
        rows = np.searchsorted(self.bar_numbers, self.bar_numbers[first_peaks] + self.delay_bars)
        is_final = (rows < len(self.bar_numbers)) & (self._restarts_by(rows) == self._restarts_by(first_peaks))
        times_us = self.ends_us[np.where(is_final, rows, first_peaks)]
        times_us[~is_final] = ends_after(self.grid, times_us[~is_final], self.delay_bars)
        return times_us, is_final

    def segment_times(self, scenes: np.ndarray) -> np.ndarray:
        """Returns when each segment's first, peak and last bars end, shaped (scenes, channels, 3).

        A trailing mean lags by half its width, so the first and last bars are moved back by that. The peak becomes the
        most extreme of the bars that were averaged there.
        """
        corrected = scenes.copy()
        _undo_smoothing_lag(self.bar_numbers, self.values, self.scales, self.rules.smoothing, corrected)
        return self.ends_us[corrected[:, :, START:]]

    def _restarts_by(self, rows: np.ndarray) -> np.ndarray:
        """Returns how often the series had started afresh by each of these rows."""
        return np.searchsorted(np.flatnonzero(np.diff(self.bar_numbers) > self.rules.restart_distance), rows)


@dataclass(frozen=True)
class SeriesScenes:
    """The scenes that were found in one series' history."""

    series: str
    track: Track
    scenes: np.ndarray
    """As `Track.link_scenes` returns them."""
    features: np.ndarray
    """A row for each scene."""


@kernel
def _undo_smoothing_lag(
    bar_numbers: np.ndarray, values: np.ndarray, scales: np.ndarray, smoothing: int, scenes: np.ndarray
) -> None:
    lag = (smoothing - 1) // 2
    for scene in range(len(scenes)):
        for channel in range(scenes.shape[1]):
            segment = scenes[scene, channel]
            column = values[:, channel]
            points_up = scales[channel, DEVIATION] > 0
            start = _step_back(bar_numbers, column, segment[START], lag)
            end = _step_back(bar_numbers, column, segment[END], lag)
            peak = max(_step_back(bar_numbers, column, segment[PEAK], smoothing - 1), start)
            for row in range(peak + 1, min(segment[PEAK], end) + 1):
                is_further = column[row] > column[peak] if points_up else column[row] < column[peak]
                if is_further:
                    peak = row
            segment[START] = start
            segment[PEAK] = peak
            segment[END] = end


@kernel
def _step_back(bar_numbers: np.ndarray, values: np.ndarray, row: int, bars: int) -> int:
    """Returns the row so many bars earlier, stopping short of a missing bar."""
    limit = max(row - bars, 0)
    while row > limit and bar_numbers[row - 1] == bar_numbers[row] - 1 and not math.isnan(values[row - 1]):
        row -= 1
    return row
