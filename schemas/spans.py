"""Lengths of time."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from .spelled import Spelled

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


@dataclass(frozen=True)
class Span(Spelled):
    """A length of time such as `90s`, `2h` or `3mo`. For months and years, `us` is the mean length."""

    us: int
    months: int = 0
    origin_us: int = 0
    """Where bars of this length are counted from: the epoch, or for weeks the Monday after it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "0":
            return cls(0)
        found = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?(ms|mo|[smhdwy])", text)
        if not found:
            raise ValueError(f"{text!r} is not a length of time: write a number and one of ms s m h d w mo y, as in 2h")
        number, unit = Fraction(found[1]), found[2]
        us = number * _UNITS[unit]
        if us % MILLISECOND_US or (unit not in _CLOCK_UNITS and number.denominator > 1):
            raise ValueError(f"{text} is not a whole number of {'ms' if unit in _CLOCK_UNITS else unit}")
        if us > 500 * YEAR_US:
            raise ValueError(f"{text} is longer than 500 years")
        return cls(int(us), int(us / MONTH_US) if unit in ("mo", "y") else 0, _FIRST_MONDAY_US if unit == "w" else 0)

    def __str__(self) -> str:
        units = ("y", "mo") if self.months else ("w",) if self.origin_us else _CLOCK_UNITS if self.us else ("s",)
        return next(f"{self.us // _UNITS[unit]}{unit}" for unit in units if self.us % _UNITS[unit] == 0)

    @property
    def seconds(self) -> float:
        return self.us / SECOND_US

    def count_of(self, finer: "Span") -> int:
        """How many of `finer` make this span: 0 unless that is a whole, constant number."""
        return 0 if self.us % finer.us or bool(self.months) != bool(finer.months) else self.us // finer.us

    def is_tiled_by(self, finer: "Span") -> bool:
        """Whether every border between bars of this length is also one between `finer` bars."""
        if self.months and not finer.months:
            return DAY_US % finer.us == 0
        return self.count_of(finer) > 0 and (self.origin_us - finer.origin_us) % finer.us == 0
