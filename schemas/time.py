"""Instants and lengths of time. Inside Tercet an instant is whole microseconds since 1970-01-01T00:00:00Z."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Self
from zoneinfo import ZoneInfo

from .errors import TercetError
from .text import TextValue

MILLISECOND_US = 1_000
SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US
WEEK_US = 7 * DAY_US
YEAR_US = 31_556_952 * SECOND_US  # the Gregorian mean
MONTH_US = YEAR_US // 12

_CLOCK_UNITS = {"d": DAY_US, "h": HOUR_US, "m": MINUTE_US, "s": SECOND_US, "ms": MILLISECOND_US}
_UNITS = {"y": YEAR_US, "mo": MONTH_US, "w": WEEK_US} | _CLOCK_UNITS
_FIRST_MONDAY_US = 4 * DAY_US

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)

EARLIEST_US = (datetime(1000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST_US = (datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
"""Ticks lie between these two, which leaves room to print the end of any bar or horizon."""
END_OF_DATA_US = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH) // _MICROSECOND
"""The time of a heartbeat that closes every open bar, as the end of a file does."""

COMPACT_YEARS = range(1500, 2200)
"""Digits that begin with one of these years may be a date, as in 20240301 or 20240301100000."""
COMPACT_MINUTE_YEARS = range(1900, 2100)
"""The same for 12 digits, which are also epoch milliseconds. These years cover only 1976 in that reading."""
HOUR_MS = 3_600_000

_COMPACT = re.compile(r"(?P<digits>\d{8,23})(?:[.,](?P<fraction>\d+))?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?", re.ASCII)


@dataclass(frozen=True)
class Span(TextValue):
    """A length of time such as `90s`, `2h` or `3mo`.

    >>> str(Span.parse("120m")), Span.parse("1d").count_of(Span.parse("2h"))
    ('2h', 12)
    """

    us: int
    """The length or, for months and years, the mean length."""
    months: int = 0
    """The length in calendar months, or 0 if it is fixed."""
    origin_us: int = 0
    """Where bars of this length are counted from: the epoch, or for weeks the Monday after it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "0":
            return cls(0)
        match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?(ms|mo|[smhdwy])", text)
        if not match:
            raise ValueError(f"{text!r} is not a length of time: write a number and one of ms s m h d w mo y, as in 2h")
        number = Fraction(match[1])
        unit = match[2]
        us = number * _UNITS[unit]
        if us % MILLISECOND_US or (unit not in _CLOCK_UNITS and number.denominator > 1):
            raise ValueError(f"{text} is not a whole number of {'ms' if unit in _CLOCK_UNITS else unit}")
        if us > 500 * YEAR_US:
            raise ValueError(f"{text} is longer than 500 years")
        months = int(us / MONTH_US) if unit in ("mo", "y") else 0
        return cls(int(us), months, _FIRST_MONDAY_US if unit == "w" else 0)

    def __str__(self) -> str:
        if self.months:
            units = ["y", "mo"]
        elif self.origin_us:
            units = ["w"]
        else:
            units = list(_CLOCK_UNITS) if self.us else ["s"]
        return next(f"{self.us // _UNITS[unit]}{unit}" for unit in units if self.us % _UNITS[unit] == 0)

    @property
    def seconds(self) -> float:
        return self.us / SECOND_US

    def count_of(self, finer: "Span") -> int:
        """Returns how many of `finer` make this span, or 0 unless that is a whole, constant number."""
        return 0 if self.us % finer.us or bool(self.months) != bool(finer.months) else self.us // finer.us

    def is_tiled_by(self, finer: "Span") -> bool:
        """Returns whether every border between bars of this length is also one between `finer` bars."""
        if self.months and not finer.months:
            return DAY_US % finer.us == 0
        return self.count_of(finer) > 0 and (self.origin_us - finer.origin_us) % finer.us == 0


def to_us(moment: datetime, zone: str = "UTC") -> int:
    """Converts a datetime to an instant. One without a zone is in `zone`, and never in the machine's."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))) - _EPOCH) // _MICROSECOND


def from_us(time_us: int) -> datetime:
    """Converts an instant to a datetime in UTC."""
    return _EPOCH + time_us * _MICROSECOND


def iso(time_us: int) -> str:
    """Formats an instant as ISO 8601 in UTC, with a `Z`."""
    return f"{(_NAIVE_EPOCH + time_us * _MICROSECOND).isoformat()}Z"  # twice as fast as with a zone


def compact_time(text: str) -> datetime | None:
    """Parses ISO 8601 without separators, such as `20240301`, `202403011000` or `20240301100000123Z`.

    Returns None for other text, and for digits that are an epoch time. Raises ValueError for digits that may be
    either, or that are meant as a date and are not a valid one.
    """
    match = _COMPACT.fullmatch(text)
    if not match:
        return None
    digits = match["digits"]
    fraction = (match["fraction"] or "").rstrip("0")
    if not (match["zone"] or _looks_like_a_date(digits)):
        return None
    is_also_epoch = len(digits) == 12 and not match["zone"] and int(digits) % HOUR_MS == 0
    try:
        if (fraction and len(digits) != 14) or len(digits) not in (8, 10, 12, 14, 17, 20, 23):
            raise ValueError
        moment = datetime.fromisoformat(
            f"{digits[:8]}T{digits[8:14]:0<6}.{digits[14:] or fraction or 0}{match['zone'] or ''}"
        )
    except ValueError:
        if is_also_epoch:
            return None
        raise ValueError(f"{text} looks like a date written as YYYYMMDD, but is not a valid date and time") from None
    if is_also_epoch:
        as_epoch = iso(int(digits) * 1000)
        raise ValueError(f"{text} may be {moment.isoformat()} or, as epoch milliseconds, {as_epoch}: write which")
    return moment


def _looks_like_a_date(digits: str) -> bool:
    """Returns whether digits begin as a date does. 10, 13, 16 or 19 of them are always an epoch time."""
    year = int(digits[:4])
    month = int(digits[4:6])
    day = int(digits[6:8])
    if len(digits) == 8:  # with the month and the day exchanged, it is still meant as a date
        return year in COMPACT_YEARS and 1 <= month <= 31 and 1 <= day <= 31
    if len(digits) == 12:
        is_clock = int(digits[8:10]) <= 24 and int(digits[10:]) < 60
        return year in COMPACT_MINUTE_YEARS and 1 <= month <= 12 and 1 <= day <= 31 and is_clock
    return len(digits) in (14, 17, 20, 23) and year in COMPACT_YEARS


def parse_time(given: str | datetime, zone: str) -> int:
    """Returns the instant that an option such as `--until` gives. Raises TercetError if it is not a time."""
    try:
        return to_us(compact_time(str(given)) or datetime.fromisoformat(str(given)), zone)
    except ValueError:
        raise TercetError(f"{given!r} is not a time: write it as 2018-03-01 or 2018-03-01T06:00:00Z") from None


def epoch_unit_us(number: float) -> float:
    """Infers an epoch time's unit from its size: seconds up to the year 5138, and then ms, µs and ns from 1973 on."""
    size = abs(number)
    if size < 1e11:
        return 1e6
    if size < 1e14:
        return 1e3
    return 1 if size < 1e17 else 1e-3
