"""Small plots, as the points of SVG polylines, and numbers and times as the pages show them."""

import math
import time
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from ...schemas.settings.mining import OutcomeSpec
from ...schemas.time import DAY_US, HOUR_US, MINUTE_US, SECOND_US, from_us, parse_time

Moment = int | str | datetime
"""An instant, or a time of a record or of a status."""

SIGNS = {"up": "▲", "down": "▼", "crosses": "◆", "above": "◆", "below": "◆"}
"""The sign of a call of each outcome. Any other has a dot."""

_CROSSING_VERBS = {"rises_above": "rise above", "falls_below": "fall below", "above": "be above", "below": "be below"}
_WIDTH = 100
_HEIGHT = 40
"""The view box of the macro `plot`."""
_MAX_POINTS = 400
_AGE_UNITS = {"d": DAY_US, "h": HOUR_US, "min": MINUTE_US, "s": SECOND_US}
_MAX_AGE_US = 60 * DAY_US


class Line(NamedTuple):
    """A polyline, and the CSS class that says how it is drawn."""

    style: str
    points: str


def plot(*curves: tuple[str, Sequence[float] | np.ndarray], length: int = 0) -> list[Line]:
    """Scales curves, each with its style, to one box. They start together, and the box is at least `length` wide.

    >>> plot(("now", [0, 2, 1]))
    [Line(style='now', points='0.0,40.0 50.0,0.0 100.0,20.0')]
    """
    arrays = [np.asarray(values, float) for _, values in curves]
    joined = np.concatenate([[], *arrays])
    finite = joined[np.isfinite(joined)]
    if not len(finite):
        return []
    middle = finite.min() / 2 + finite.max() / 2
    half_range = (finite.max() - middle) or 1
    last = max(length, *map(len, arrays), 2) - 1
    lines = []
    for (style, _), values in zip(curves, arrays, strict=True):
        rows = np.flatnonzero(np.isfinite(values))[:: 1 + len(values) // _MAX_POINTS]
        xs = (rows * _WIDTH / last).tolist()
        ys = (_HEIGHT / 2 * (1 - (values[rows] - middle) / half_range)).tolist()
        lines.append(Line(style, " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))))
    return lines


def number(value: float | None) -> str:
    """Returns a value to six digits.

    >>> number(12345.678), number(0.000123), number(2_500_000)
    ('12,345.7', '0.000123', '2,500,000')
    """
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e6 <= abs(value) < 1e12 else f"{value:,.6g}"


def percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def crossing(asked: str) -> str:
    """Returns what a question's `asked` says that a series may do, or "" if it is not about a level.

    >>> crossing("falls_below:1500.25 within 3 bars of 1h"), crossing("direction after 1 bar of 2h")
    ('fall below 1,500.25', '')
    """
    outcome = OutcomeSpec.parse(asked.partition(" ")[0] or "direction")
    if not outcome.level:
        return ""
    level = outcome.level if outcome.level.is_percentile else number(outcome.level.number)
    return f"{_CROSSING_VERBS[outcome.kind]} {level}"


def local_time(moment: Moment, zone: str) -> str:
    """Returns a time on a zone's clock, with no more digits than it needs.

    >>> local_time("2024-03-01T06:00:00Z", "Europe/Paris")
    '2024-03-01 07:00'
    """
    local = from_us(_as_us(moment)).astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    return local.isoformat(" ", "milliseconds" if local.microsecond else "seconds" if local.second else "minutes")


def age(moment: Moment, zone: str) -> str:
    """Returns how long ago a time was, as in `3 min ago`. One that is long past, or ahead, is given as it is."""
    age_us = time.time_ns() // 1000 - _as_us(moment)
    if not -SECOND_US < age_us < _MAX_AGE_US:
        return local_time(_as_us(moment) // SECOND_US * SECOND_US, zone)
    ages = (f"{age_us // unit_us} {unit} ago" for unit, unit_us in _AGE_UNITS.items() if age_us >= 2 * unit_us)
    return next(ages, "just now")


def sentence(text: object) -> str:
    """Returns a phrase, such as an error's message, as a sentence."""
    text = str(text)
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def _as_us(moment: Moment) -> int:
    return moment if isinstance(moment, int) else parse_time(moment, "UTC")
