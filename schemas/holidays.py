"""Holiday calendars by code, from the `holidays` package, which is imported only when a calendar is named."""

import warnings
from datetime import date
from difflib import get_close_matches
from functools import cache
from typing import Any

from .markets import closed_weekdays, market_named


def check_calendar(code: str) -> str:
    """Returns a calendar's usual code, or raises ValueError if there is no such country, region or market.

    >>> check_calendar("de-by"), check_calendar("NYSE")
    ('DE-BY', 'XNYS')
    """
    if market := market_named(code):
        return market
    calendar = _open_calendar(code)
    if market := getattr(calendar, "market", None):
        return market_named(market) or market
    region = calendar.subdivisions_aliases.get(calendar.subdiv, calendar.subdiv)
    return f"{calendar.country}-{region}" if region else calendar.country


@cache
def holiday_dates(code: str, year: int) -> tuple[date, ...]:
    """Returns one year's public holidays, with the weekdays that make up for them, or the days that a market is shut.

    >>> date(2024, 7, 4) in holiday_dates("US", 2024)
    True
    """
    if market := market_named(code):
        return closed_weekdays(market, year)
    with warnings.catch_warnings(action="ignore"):  # some calendars warn of years that they cover only in part
        return tuple(sorted(day for day in _open_calendar(code, year) if day.year == year))


def _open_calendar(code: str, year: int | None = None) -> Any:
    import holidays
    from holidays.registry import EntityLoader

    place, _, region = code.strip().partition("-")
    place = place.upper()
    countries = list(EntityLoader.get_country_codes())
    markets = list(EntityLoader.get_financial_codes())
    if place in markets and not region:
        return holidays.financial_holidays(place, years=year)
    if place not in countries:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(place, countries + markets, 1, 0.7))
        raise ValueError(
            f"{code!r} is not a calendar: use a country such as US, a region such as DE-BY, or a market such as "
            f"XNYS.{hint}"
        )
    if not region:
        return holidays.country_holidays(place, years=year)
    country = holidays.country_holidays(place)
    regions = {name.upper(): name for name in (*country.subdivisions_aliases, *country.subdivisions)}
    if region.upper() not in regions:
        choices = f"Its regions are {', '.join(country.subdivisions)}" if regions else f"Use {place} alone"
        raise ValueError(f"{place} has no region {region!r}. {choices}")
    return holidays.country_holidays(place, regions[region.upper()], years=year)
