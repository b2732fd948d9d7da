"""Which ticks fall in a market's trading hours, and at what time they count."""

import logging
from functools import cache

import numpy as np

from ...schemas.markets import FIRST_DATE, schedule_of
from ...schemas.settings import Layout
from ...schemas.time import DAY_US, Span
from .grid import bar_numbers, local_us, make_grid

log = logging.getLogger(__name__)


class TradingHours:
    """Places ticks in the sessions of a layout's market. What it makes of a tick depends on that tick's time alone.

    >>> hours = TradingHours(Layout(layers="1d,1h,1h", holidays="XNYS"))
    >>> times_us = np.array(["2024-11-29T17:59", "2024-11-29T18:01"], "M8[us]").view(np.int64)  # an early close
    >>> hours.place(times_us)[1].tolist()
    [True, False]
    """

    def __init__(self, layout: Layout) -> None:
        assert layout.market
        self._market = layout.market
        self._step = layout.layers.finest
        self.schedule = schedule_of(layout.market, layout.timezone)
        self._known_from_us = (self.schedule.first_known - FIRST_DATE).days * DAY_US
        self._known_until_us = ((self.schedule.last_known - FIRST_DATE).days + 1) * DAY_US
        zones = dict.fromkeys(("UTC", layout.timezone, self.schedule.zone))
        self._date_clocks = [make_grid(Span(DAY_US), zone) for zone in zones] if self._step.us >= DAY_US else []

    def place(self, times_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the time at which each tick counts, and whether it counts at all.

        A tick at the very close is the closing price, so it counts in the last bar. Where C bars are a day or longer,
        a tick at midnight is a date, and counts at that date's open. Beyond the schedule, all ticks count.
        """
        schedule = self.schedule
        periods = np.searchsorted(schedule.opens_us, times_us, side="right") - 1
        closes_us = schedule.closes_us[periods]
        is_counted = (times_us <= closes_us) | (times_us > schedule.closes_us[-1])
        placed_us = times_us - (times_us == closes_us)
        for clock in self._date_clocks:
            days, time_of_day_us = np.divmod(local_us(clock, times_us), DAY_US)
            rows = np.flatnonzero((time_of_day_us == 0) & ~is_counted)
            following = np.minimum(np.searchsorted(schedule.days, days[rows]), len(schedule.days) - 1)
            # A week's or a month's row is dated its first day, which may have no session.
            is_counted[rows] = self._in_one_bar(days[rows], schedule.days[following])
            placed_us[rows] = schedule.opens_us[following]
        return placed_us, is_counted

    def is_close(self, times_us: np.ndarray) -> np.ndarray:
        """Returns whether trading stops at each of these times."""
        closes_us = self.schedule.closes_us
        return closes_us.take(np.searchsorted(closes_us, times_us), mode="clip") == times_us

    def warn_if_unknown(self, times_us: np.ndarray, from_file: bool) -> None:
        """Says, once in a process, that some of these ticks are from years whose holidays the calendar lacks."""
        # A live tick from before the calendar is a wrong clock's, or one that warms the kernels.
        is_early = from_file and (times_us < self._known_from_us).any()
        if is_early or (times_us >= self._known_until_us).any():
            _warn_of_unknown_years(self._market, self.schedule.first_known.year, self.schedule.last_known.year)

    def _in_one_bar(self, days: np.ndarray, later_days: np.ndarray) -> np.ndarray:
        dates = _date_grid(self._step)
        return bar_numbers(dates, days * DAY_US) == bar_numbers(dates, later_days * DAY_US)


def max_missing_bars(layout: Layout) -> int:
    """Returns `max_gap` as a number of C bars of the layout's market. A day of it is one usual session."""
    step_us = layout.layers.finest.us
    if step_us >= DAY_US or layout.max_gap_us < DAY_US:
        return layout.max_gap_us // step_us
    assert layout.market
    schedule = schedule_of(layout.market, layout.timezone)
    bars_by_day = np.bincount(schedule.days, np.ceil((schedule.closes_us - schedule.opens_us) / step_us))
    return int(layout.max_gap_us / DAY_US * np.median(bars_by_day[bars_by_day > 0]))


_date_grid = cache(make_grid)


@cache
def _warn_of_unknown_years(market: str, first_year: int, last_year: int) -> None:
    log.warning(
        f"The calendar of {market} covers {first_year} to {last_year}, so bars and horizons of other years may run "
        "over days on which it is closed. A newer exchange_calendars may cover more."
    )
