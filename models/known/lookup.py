"""How a task reads known inputs and holidays, in fitting and in `step` alike."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...schemas.holidays import holiday_dates
from ...schemas.settings.layout import AGGREGATES, Layout
from ...schemas.time import DAY_US
from ..bars.grid import bar_starts, clock_zone, grid_of, local_us, make_grid
from ..events import EVERY_SERIES
from .aggregate import fill_bars
from .log import KnownLog

_CALENDAR_YEARS = (1850, 2150)  # no other year has holidays, which bounds the work that a wrong clock can cause


class KnownLookup:
    """Gives the known inputs and the holidays of a layout's B bars. A row's result does not depend on the others.

    A forecast for the third hour is issued after the first, and again after the second:

    >>> hour_us = 3_600_000_000
    >>> log = KnownLog()
    >>> log.add_many("*", "wind", np.array([2, 2]) * hour_us, np.array([5.0, 7.0]), np.array([1, 2]) * hour_us)
    >>> lookup = KnownLookup(Layout(layers="4h,1h,1h", known="wind"))
    >>> lookup.values(log, "north", np.arange(3) * hour_us, np.full((3, 1), 3 * hour_us)).ravel().tolist()
    [nan, 5.0, 7.0]
    """

    def __init__(self, layout: Layout) -> None:
        self.names = [channel.name for channel in layout.known]
        self.past_us = layout.known_past_us
        """How far before its origin a bar may start. A worker keeps no older values, so fitting sees none either."""
        self._aggregates = [AGGREGATES.index(channel.aggregate) for channel in layout.known]
        self._calendar = layout.holidays
        self._grid = grid_of(layout)
        self._clock = make_grid(layout.layers.step, clock_zone(layout))  # a holiday begins at midnight in any session

    def values(
        self, known: KnownLog, series: str | Sequence[str], origins_us: np.ndarray, ends_us: np.ndarray
    ) -> np.ndarray:
        """Returns (rows, bars, inputs): the values in the bars with these ends, as known at each row's origin, or NaN.

        `ends_us` is (rows, bars). `series` names the series of each row, or of all. A series' own value comes before
        that of `*`.
        """
        if not self.names:
            return np.empty((*ends_us.shape, 0))
        origins_us = np.array(origins_us, np.int64)
        ends_us = np.array(ends_us, np.int64, order="C")
        owners = _rows_by_owner(known, series, len(origins_us))
        # The series of a live batch mostly have the same bars, and those without values of their own the same result.
        is_repeat = _repeats_previous(ends_us)
        starts_us = self._starts_us(ends_us[~is_repeat])[np.cumsum(~is_repeat) - 1]
        is_repeat &= _repeats_previous(origins_us[:, None])
        has_own = np.zeros(len(origins_us), bool)
        for _, rows in owners:
            has_own[rows] = True
        is_repeat &= ~has_own & ~np.roll(has_own, 1)
        kept = np.flatnonzero(~is_repeat)
        sources = np.cumsum(~is_repeat) - 1
        bars = (origins_us[kept], starts_us[kept], ends_us[kept])
        filled = np.full((len(self.names), len(kept), ends_us.shape[1]), np.nan)
        for owner, rows in [*owners, (EVERY_SERIES, kept)]:
            for name, aggregate, own in zip(self.names, self._aggregates, filled, strict=True):
                fill_bars(*known.columns(owner, name), aggregate, sources[rows], *bars, own)
        filled[:, starts_us[kept] < origins_us[kept, None] - self.past_us] = np.nan
        return np.ascontiguousarray(filled.transpose(1, 2, 0))[sources]

    def holidays(self, ends_us: np.ndarray) -> np.ndarray:
        """Returns the share of each bar that falls on a holiday, in the shape of `ends_us`."""
        if not (self._calendar and ends_us.size):
            return np.zeros(ends_us.shape)
        local_starts_us = local_us(self._clock, self._starts_us(ends_us))
        local_ends_us = np.maximum(local_us(self._clock, ends_us - 1), local_starts_us) + 1
        years = np.array([local_starts_us.min(), local_ends_us.max()]).astype("M8[us]").astype("M8[Y]").view(np.int64)
        days = _holiday_days(self._calendar, *np.clip(1970 + years, *_CALENDAR_YEARS).tolist())
        on_holiday_us = _holiday_time_us(days, local_ends_us) - _holiday_time_us(days, local_starts_us)
        return on_holiday_us / (local_ends_us - local_starts_us)

    def _starts_us(self, ends_us: np.ndarray) -> np.ndarray:
        return bar_starts(self._grid, ends_us.ravel() - 1).reshape(ends_us.shape)


def _rows_by_owner(known: KnownLog, series: str | Sequence[str], count: int) -> list[tuple[str, np.ndarray]]:
    """The rows of each series that has values of its own."""
    if isinstance(series, str):
        return [(series, np.arange(count))]
    rows = defaultdict(list)
    for row, name in enumerate(series):
        if name in known:
            rows[name].append(row)
    return [(name, np.array(own)) for name, own in rows.items()]


def _repeats_previous(rows: np.ndarray) -> np.ndarray:
    """Whether each row equals the one before it."""
    repeats = np.zeros(len(rows), bool)
    repeats[1:] = (rows[1:] == rows[:-1]).all(axis=1)
    return repeats


@lru_cache(64)
def _holiday_days(calendar: str, first_year: int, last_year: int) -> np.ndarray:
    """These years' holidays in days since 1970, in order, and then a day that never comes."""
    dates = [day for year in range(first_year, last_year + 1) for day in holiday_dates(calendar, year)]
    return np.append(np.array(dates, "M8[D]").view(np.int64), np.iinfo(np.int64).max)


def _holiday_time_us(days: np.ndarray, local_times_us: np.ndarray) -> np.ndarray:
    """How much of these days has passed by each time."""
    day, since_midnight_us = np.divmod(local_times_us, DAY_US)
    passed = np.searchsorted(days, day)
    return passed * DAY_US + (days[passed] == day) * since_midnight_us
