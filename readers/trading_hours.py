"""Accounts for the rows that fall outside a market's trading hours, and notices when a wrong time zone is the cause."""

import logging

import numpy as np

from ..models.bars.sessions import TradingHours
from ..schemas.errors import TercetError
from ..schemas.settings import Layout
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US, iso

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 4000
_SHIFTS_US = sorted(range(-14 * HOUR_US, 14 * HOUR_US + 1, 30 * MINUTE_US), key=abs)
# A wrong zone leaves out at least this share of the rows, and a shift of the clock brings back most of those.
_MIN_CLOSED_SHARE = 0.02
_MIN_CURED_SHARE = 0.6


class ClosedRows:
    """Counts a source's rows outside trading hours as it is read, and keeps an even sample of all rows' times."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._rows = 0
        self._closed = 0
        self._first_closed_us = 0
        self._rng = np.random.default_rng(0)
        self._sample_us = np.empty(0, np.int64)
        self._sampled_share = 1.0

    def add(self, times_us: np.ndarray, is_closed: np.ndarray) -> None:
        """Takes a batch of rows."""
        if not self._layout.market:
            return
        if is_closed.any() and not self._closed:
            self._first_closed_us = int(times_us[is_closed][0])
        self._rows += len(times_us)
        self._closed += int(is_closed.sum())
        self._sample_us = np.r_[self._sample_us, self._thin(times_us, self._sampled_share)]
        while len(self._sample_us) > 2 * _SAMPLE_SIZE:
            self._sample_us = self._thin(self._sample_us, 0.5)
            self._sampled_share /= 2

    def report(self) -> None:
        """Warns of the rows that were left out. Raises TercetError if they show that the times were misread."""
        if not self._closed:
            return
        layout = self._layout
        hours = TradingHours(layout)
        found = (
            f"{self._closed:,} of {self._rows:,} rows lie outside the trading hours of {layout.market}, "
            f"the first at {iso(self._first_closed_us)}"
        )
        is_daily = np.diff(np.unique(self._sample_us)).min(initial=DAY_US) >= DAY_US - HOUR_US
        if is_daily and 2 * self._closed > self._rows:
            raise TercetError(f"{found}. Daily rows need C bars of 1d or more, and a date or a time within the session")
        if not is_daily and (shift_us := self._curing_shift_us(hours)):
            shift = f"{abs(shift_us) / HOUR_US:g} h {'later' if shift_us > 0 else 'earlier'}"
            raise TercetError(
                f"{found}. Most would fit if they were {shift}. Times without a zone were read in {layout.timezone}: "
                f"give their own --timezone (the market's is {hours.schedule.zone}), or the right market"
            )
        if self._closed == self._rows:
            raise TercetError(f"{found}. Are --holidays and --timezone right?")
        log.warning(f"{found}. They are left out.")

    def _curing_shift_us(self, hours: TradingHours) -> int:
        """The least shift of the clock that fits the sessions best, or 0. None cures rows from extended hours."""
        closed_shares = np.array([1 - hours.place(self._sample_us + shift_us)[1].mean() for shift_us in _SHIFTS_US])
        best = int(closed_shares.argmin())
        is_cured = closed_shares[best] <= (1 - _MIN_CURED_SHARE) * closed_shares[0]
        return _SHIFTS_US[best] if is_cured and closed_shares[0] >= _MIN_CLOSED_SHARE else 0

    def _thin(self, times_us: np.ndarray, share: float) -> np.ndarray:
        return times_us[self._rng.random(len(times_us)) < share]
