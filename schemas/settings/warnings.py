"""The values that warnings are set with: a level, and a rate of false alarms."""

import math
from dataclasses import dataclass
from typing import Self

from ..text import TextValue
from ..time import MONTH_US, Span

_PERIODS = {"minute": "1m", "hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "year": "1y"}


def format_number(number: float) -> str:
    """Returns the shortest text that reads back as this number."""
    return repr(float(number)).removesuffix(".0")


def parse_number(text: str) -> float | None:
    """Returns None unless the text is a finite number."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Level(TextValue):
    """A value in the series' own unit, as in `150`, or a percentile of each series' history, as in `p90`."""

    number: float
    is_percentile: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        is_percentile = text.startswith("p")
        number = parse_number(text.removeprefix("p"))
        if text.endswith("%"):
            raise ValueError(
                "a level is a number in the series' own unit or a percentile such as p90, not a percentage"
            )
        if number is None:
            raise ValueError(f"{text!r} is not a number or a percentile such as p90")
        if is_percentile and not 0 < number < 100:
            raise ValueError(f"{text!r} is not a percentile: it must lie between p0 and p100, as in p99.5")
        return cls(number, is_percentile)

    def __str__(self) -> str:
        return "p" * self.is_percentile + format_number(self.number)


@dataclass(frozen=True)
class FalseAlarmRate(TextValue):
    """So many false alarms in a length of time: `2/month`, `1/week` or `1/12h`. A bare number is for a month.

    >>> FalseAlarmRate.parse("6/year").per_month
    0.5
    """

    count: float
    period: Span

    @classmethod
    def parse(cls, text: str) -> Self:
        number, slash, length = (part.strip() for part in text.partition("/"))
        length = _PERIODS.get(length, length) if slash else "1mo"
        count = parse_number(number)
        try:
            period = Span.parse(length if length[:1].isdigit() else f"1{length}")
        except ValueError:
            period = Span(0)
        if count is None or count <= 0 or not period.us:
            raise ValueError(f"{text!r} is not a rate above 0: write it as in 2/month, 1/week or 1/12h")
        return cls(count, period)

    def __str__(self) -> str:
        return f"{format_number(self.count)}/{self.period}"

    @property
    def per_month(self) -> float:
        return self.count * MONTH_US / self.period.us
