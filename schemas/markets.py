"""The trading sessions of exchanges, from exchange_calendars, which is imported only when one is named."""

import re
import warnings
from datetime import date, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

# Fixed, so that no bar depends on the day on which a program runs. Some lunar calendars end with 2049.
FIRST_DATE = date(1970, 1, 1)
LAST_DATE = date(2049, 12, 31)

_COUNTRY_OR_REGION = re.compile(r"[A-Z]{2}(-.*)?")
_ON_THE_LOCAL_CLOCK = ("24/5", "24/7")
# exchange_calendars gives all of CME one calendar, which has no daily break and the holiday hours of stock indices.
_ENERGY_AND_METALS = ("NYMEX", "COMEX")
_SAME_SESSIONS = {"XCME": "CMES", "XJPX": "XTKS", "XNSE": "XBOM", "NSE": "XBOM", "XSHE": "XSHG", "XATH": "ASEX"}


class Schedule(NamedTuple):
    """When a market trades. The arrays have a row for each unbroken period, so a session with a lunch break has two."""

    zone: str
    days: "np.ndarray"
    """The date of the period's session, in days since 1970. A session that opens in the evening has the next date."""
    opens_us: "np.ndarray"
    closes_us: "np.ndarray"
    first_known: date
    last_known: date
    """Before the first and after the last, the schedule has the usual hours, and may lack holidays."""


@cache
def market_named(name: str) -> str | None:
    """Returns the usual code of a market whose sessions are known, or else None.

    >>> market_named("nyse"), market_named("DE-BY")
    ('XNYS', None)
    """
    code = name.strip().upper()
    if _COUNTRY_OR_REGION.fullmatch(code):
        return None
    if code in _ENERGY_AND_METALS:
        return code
    import exchange_calendars

    code = _SAME_SESSIONS.get(code, code)
    return exchange_calendars.resolve_alias(code) if code in exchange_calendars.get_calendar_names() else None


def schedule_of(market: str, local_zone: str = "UTC") -> Schedule:
    """Returns the schedule of a market, by its usual code. `24/5` and `24/7` have whole days in `local_zone`."""
    return _read_schedule(market, local_zone if market in _ON_THE_LOCAL_CLOCK else None)


def closed_weekdays(market: str, year: int) -> tuple[date, ...]:
    """Returns the dates of one year that have no session, on the days of the week that mostly have one."""
    open_days = set(schedule_of(market).days.tolist())
    first = date(year, 1, 1)
    dates = [first + timedelta(number) for number in range((date(year, 12, 31) - first).days + 1)]
    closed = [day for day in dates if (day - FIRST_DATE).days not in open_days]
    weekdays = [day.weekday() for day in closed]
    return tuple(day for day in closed if weekdays.count(day.weekday()) < len(dates) / 14)


@cache
def _read_schedule(market: str, zone: str | None) -> Schedule:
    import numpy as np

    with warnings.catch_warnings(action="ignore"):  # pandas warns that holiday rules are slow
        table, zone_name, first_known, last_known = _read_table(market)
    if zone:
        zone_name = zone
        table = table[["open", "close"]].apply(
            lambda times: times.dt.tz_localize(None).dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        )

    # A session without a break gets a first period of no length.
    breaks = table.reindex(columns=["break_start", "break_end"])
    columns = [table["open"], *(_or_else(breaks[name], table["open"]) for name in breaks), table["close"]]
    borders_us = np.column_stack([column.to_numpy("M8[us]").view(np.int64) for column in columns])
    # An early close may come before the break ends, and a session may not reach into the next.
    borders_us = np.minimum.accumulate(borders_us.ravel()[::-1])[::-1]
    opens_us, closes_us = borders_us.reshape(-1, 2).T
    days = table.index.to_numpy("M8[D]").view(np.int64).repeat(2)
    is_real = closes_us > opens_us
    return Schedule(zone_name, days[is_real], opens_us[is_real], closes_us[is_real], first_known, last_known)


def _or_else(times: Any, others: Any) -> Any:
    return others if times.isna().all() else times.fillna(others)


def _read_table(market: str) -> tuple[Any, str, date, date]:
    """A pandas frame of the sessions by date, their time zone, and the first and last dates with known holidays."""
    if market in _ENERGY_AND_METALS:
        import pandas_market_calendars

        globex = pandas_market_calendars.get_calendar("CMEGlobex_EnergyAndMetals")
        table = globex.schedule(FIRST_DATE, LAST_DATE).rename(columns=lambda name: name.removeprefix("market_"))
        return table, str(globex.tz), FIRST_DATE, LAST_DATE
    import exchange_calendars

    # Some exchanges announce their holidays a year at a time. A worker must not stop when those run out.
    bounded = type(exchange_calendars.get_calendar(market, "2024-01-01", "2024-01-31"))
    overrides = dict.fromkeys(("bound_min", "bound_max"), classmethod(lambda _: None))
    calendar = type(market, (bounded,), overrides)(start=FIRST_DATE, end=LAST_DATE)
    first_known = max(bounded.bound_min().date(), FIRST_DATE) if bounded.bound_min() else FIRST_DATE
    last_known = min(bounded.bound_max().date(), LAST_DATE) if bounded.bound_max() else LAST_DATE
    return calendar.schedule, str(calendar.tz), first_known, last_known
