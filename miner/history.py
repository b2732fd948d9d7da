"""Reads a history from files or frames, and finds where it ends if some of its series have a clock that is ahead."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..models.bars import Bars
from ..models.events import EVERY_SERIES
from ..models.history import MIN_SERIES_BARS, History
from ..schemas.errors import list_names
from ..schemas.settings import Columns, Extras, Layout
from ..schemas.time import EARLIEST_US, END_OF_DATA_US, iso

log = logging.getLogger(__name__)

_TOLERANCE_BARS = 8  # series that end within this many B bars of each other end together
_MIN_VOTING_SHARE = 0.1  # of the median series' bars: a few stray bars are no evidence of the time
_MIN_KEPT_SHARE = 0.4  # of all bars; just under half, so that one of two series can be ahead
_STRAY_SPACING = 50  # bars that lie this many times further apart than their series' earlier ones are strays
_BARS_PER_CHUNK = 1 << 20


def read_history(
    sources: Sequence[Any],
    layout: Layout,
    columns: Columns,
    extras: Extras,
    known: Literal["required", "optional", "unused"] = "required",
) -> History:
    """Reads paths or frames as C bars, with the events and attributes that `extras` names, and the known inputs.

    A known input that no source has raises TercetError if they are required, and is missing throughout if they are
    optional. If they are unused, none is read, and a source that holds nothing else is passed over.
    """
    from .. import readers  # polars starts threads, and only the first rank needs it

    events = readers.read_events(extras.events, layout.timezone, columns) if extras.events else []
    if not sources:
        return replace(History.of([], Bars.none(len(layout.channels)), events), named=False)
    sources = list(readers.expand_sources(sources))  # a pipe can be read only once
    wanted = layout.model_copy(update={"known": ()}) if known == "unused" else layout
    known_log = readers.read_known(sources, columns, wanted, required=known == "required")
    names, bars, named = readers.read_bars(sources, columns, layout)
    attributes = readers.read_attributes(sources, columns, extras.attributes)
    history = History({name: attributes.get(name, []) for name in names}, named, events, bars, known=known_log)
    warn_of_known_inputs(history, wanted)
    return history


def warn_of_known_inputs(history: History, layout: Layout) -> None:
    """Names the series that have no value at all of a known input, as when a weather file spells them otherwise."""
    for channel in layout.known:
        owners = {series for series, name, _ in history.known if name == channel.name}
        lacking = [] if EVERY_SERIES in owners else [series for series in history.series if series not in owners]
        if lacking:
            whose = f" for the series {list_names(lacking)}" if owners else ""
            log.warning(f"There are no values of the known input {channel.name!r}{whose}. It counts as missing.")


class SeriesExtents(NamedTuple):
    """For each series of a history: how many bars it has, and the ends of its first and its last."""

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
        median_count = np.median(self.counts[self.counts > 0])
        is_voting = self.counts >= _MIN_VOTING_SHARE * median_count
        return int(np.quantile(self.last_us[is_voting], 0.5, method="lower"))


def without_short_series(history: History, kept: Collection[str] = ()) -> History:
    """The history without the series that have too few bars to mine, unless all have. Those with attributes stay."""
    counts = SeriesExtents.of(history).counts.tolist()
    if max(counts, default=0) < MIN_SERIES_BARS:
        return history
    series = zip(history.series.items(), counts, strict=True)
    return history.of_series(
        [name for (name, tags), count in series if count >= MIN_SERIES_BARS or tags or name in kept]
    )


class HistoryEnd(NamedTuple):
    """Where a history ends, by the clock that its series share."""

    end_us: int
    ahead: list[str]
    """The series that have bars after that."""

    def warn(self) -> None:
        """Logs the series whose clocks are ahead, if there are any."""
        if self.ahead:
            log.warning(
                f"The clock of {list_names(self.ahead)} seems to be ahead: bars after {iso(self.end_us)} are left out."
            )


def find_history_end(history: History, layout: Layout) -> HistoryEnd:
    """Where a history ends, by comparing its series with each other and with the time at which it was read."""
    extents = SeriesExtents.of(history)
    if not extents.counts.any():
        return HistoryEnd(END_OF_DATA_US, [])
    end_us = _shared_end_us(history, extents, layout.layers.step.us)
    ahead = [name for name, last_us in zip(history.series, extents.last_us, strict=True) if last_us > end_us]
    return HistoryEnd(end_us, ahead)


def without_bars_ahead(history: History, layout: Layout) -> History:
    """The history up to `find_history_end`, with a warning if that leaves bars out."""
    end = find_history_end(history, layout)
    end.warn()
    return history.until(end.end_us) if end.ahead else history


def _shared_end_us(history: History, extents: SeriesExtents, step_us: int) -> int:
    """The time of reading if some series is up to date. Otherwise the earliest plausible end that keeps enough bars."""
    tolerance_us = _TOLERANCE_BARS * step_us
    candidates_us = [_majority_end_us(history, extents, tolerance_us)]
    if history.read_at_us is not None:
        now_us = history.last_end_us(history.read_at_us + step_us) or EARLIEST_US
        if (np.abs(extents.last_us - history.read_at_us) <= tolerance_us).any():
            return now_us
        candidates_us.append(now_us)
    for candidate_us in sorted(candidates_us):
        if SeriesExtents.of(history, candidate_us).counts.sum() >= _MIN_KEPT_SHARE * extents.counts.sum():
            return candidate_us
    return int(extents.last_us.max())


def _majority_end_us(history: History, extents: SeriesExtents, tolerance_us: int) -> int:
    """The last end among the series that show no sign of a wrong clock.

    A wrong clock moves bars, but makes no more of them. So a series that ends after most others is ahead if it lacks
    earlier bars to match, or if its later bars are strays. One that has all its earlier bars has only run for longer.
    """
    median_us = extents.median_end_us()
    earlier = SeriesExtents.of(history, median_us)
    later_counts = extents.counts - earlier.counts
    has_ended = extents.last_us <= median_us + tolerance_us
    is_shifted = earlier.counts + later_counts / 2 <= extents.counts[has_ended].max()
    earlier_spacing_us = (earlier.last_us - earlier.first_us) / np.maximum(earlier.counts - 1, 1)
    later_spacing_us = (extents.last_us - median_us) / np.maximum(later_counts, 1)
    has_strays = (earlier.counts > 1) & (later_spacing_us > _STRAY_SPACING * earlier_spacing_us)
    return int(extents.last_us[has_ended | ~(is_shifted | has_strays)].max())
