"""Finds where a history ends when some of its series have a clock that is ahead."""

import logging
from typing import NamedTuple

import numpy as np

from ..models.history import History
from ..schemas.errors import list_names
from ..schemas.settings import Layout
from ..schemas.time import EARLIEST_US, END_OF_DATA_US, iso

log = logging.getLogger(__name__)

_TOLERANCE_BARS = 8  # series that end within so many B bars of each other end together
_LEAST_VOTING_SHARE = 0.1  # of the median series' bars: a few stray bars say nothing about the time
_LEAST_KEPT_SHARE = 0.4  # of all bars; just under half, so that one of two series can be ahead
_STRAY_SPACING = 50  # bars that lie so many times further apart than their series' earlier ones are strays
_BARS_PER_CHUNK = 1 << 20


class SeriesExtents(NamedTuple):
    """For each series of a history: how many bars it has, and the ends of the first and the last."""

    counts: np.ndarray
    first_us: np.ndarray
    last_us: np.ndarray

    @classmethod
    def of(cls, history: History, until_us: int | np.ndarray = END_OF_DATA_US) -> "SeriesExtents":
        """Counts the bars that end by `until_us`, which may be given for each series."""
        size = len(history.series)
        limits_us = np.broadcast_to(until_us, size)
        extents = cls(np.zeros(size, np.int64), np.full(size, END_OF_DATA_US), np.full(size, EARLIEST_US))
        for first in range(0, len(history.bars), _BARS_PER_CHUNK):
            bars = history.bars[first : first + _BARS_PER_CHUNK]
            counted = (bars.end_us > bars.start_us) & (bars.end_us <= limits_us[bars.series])
            series = bars.series[counted]
            ends_us = bars.end_us[counted]
            extents.counts[:] += np.bincount(series, minlength=size)
            np.minimum.at(extents.first_us, series, ends_us)
            np.maximum.at(extents.last_us, series, ends_us)
        return extents

    def median_end_us(self) -> int:
        """The time by which half of the series have ended."""
        counts = self.counts[self.counts > 0]
        voting = self.counts >= _LEAST_VOTING_SHARE * np.median(counts)
        return int(np.quantile(self.last_us[voting], 0.5, method="lower"))


class HistoryEnd(NamedTuple):
    """Where a history ends, by the clock that its series share."""

    end_us: int
    ahead: list[str]
    """The series that have bars after that."""

    def warn(self) -> None:
        if self.ahead:
            log.warning(
                f"The clock of {list_names(self.ahead)} seems to be ahead: bars after {iso(self.end_us)} are left out."
            )


def find_history_end(history: History, layout: Layout) -> HistoryEnd:
    """Compares the series with each other and, for a live history, with the time at which it was read."""
    extents = SeriesExtents.of(history)
    if not extents.counts.any():
        return HistoryEnd(END_OF_DATA_US, [])
    step_us = layout.layers.step.us
    tolerance_us = _TOLERANCE_BARS * step_us
    end_us = int(extents.last_us.max())
    candidates_us = [_end_of_the_majority(history, extents, tolerance_us)]
    if history.read_at_us is not None:
        now_us = history.last_end_us(history.read_at_us + step_us) or EARLIEST_US
        is_current = (np.abs(extents.last_us - history.read_at_us) <= tolerance_us).any()
        if is_current:
            return _cut_at(now_us, history, extents)
        candidates_us.append(now_us)
    for candidate_us in sorted(candidates_us):
        if SeriesExtents.of(history, candidate_us).counts.sum() >= _LEAST_KEPT_SHARE * extents.counts.sum():
            end_us = candidate_us
            break
    return _cut_at(end_us, history, extents)


def without_bars_ahead(history: History, layout: Layout) -> History:
    """The history up to its present, with a warning if that leaves bars out."""
    present = find_history_end(history, layout)
    present.warn()
    return history.until(present.end_us) if present.ahead else history


def _cut_at(end_us: int, history: History, extents: SeriesExtents) -> HistoryEnd:
    return HistoryEnd(
        end_us, [name for name, last in zip(history.series, extents.last_us, strict=True) if last > end_us]
    )


def _end_of_the_majority(history: History, extents: SeriesExtents, tolerance_us: int) -> int:
    """The last end among the series that show no sign of a wrong clock.

    A wrong clock moves bars, but makes no more of them. So a series that ends after most others is ahead if it lacks
    earlier bars to match, or if its later bars are strays. One that has all its earlier bars has only run for longer.
    """
    median_us = extents.median_end_us()
    earlier = SeriesExtents.of(history, median_us)
    later_counts = extents.counts - earlier.counts
    ended = extents.last_us <= median_us + tolerance_us
    is_moved = earlier.counts + later_counts / 2 <= extents.counts[ended].max()
    earlier_spacing_us = (earlier.last_us - earlier.first_us) / np.maximum(earlier.counts - 1, 1)
    later_spacing_us = (extents.last_us - median_us) / np.maximum(later_counts, 1)
    has_strays = (earlier.counts > 1) & (later_spacing_us > _STRAY_SPACING * earlier_spacing_us)
    return int(extents.last_us[ended | ~(is_moved | has_strays)].max())
