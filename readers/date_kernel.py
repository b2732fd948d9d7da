"""Reads times that are written out. One cell is understood, and a kernel reads all that have its digits' places."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ..models.jit import inlined, kernel
from ..schemas.time import DAY_US, MINUTE_US, SECOND_US
from .cells import MONTHS, spelling_of

_PARTS = ("year", "month", "day", "hour", "minute", "second", "fraction", "offset_hours", "offset_minutes", "quarter")
_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _FRACTION, _OFFSET_HOURS, _OFFSET_MINUTES, _QUARTER = range(10)
_ORDERS = {"dmy": ("day", "month", "year"), "mdy": ("month", "day", "year"), "ymd": ("year", "month", "day")}
_UNREAD = np.iinfo(np.int64).min
_MOST_SHAPES = 2000


class Times(NamedTuple):
    us: pl.Series
    """Null where a cell is no time."""
    is_local: pl.Series | bool
    """Where `us` counts a local clock, because the cell has no zone."""
    places: pl.Series | None = None
    """Whose clock that is, where the file says so."""


class Shape(NamedTuple):
    """What cells share that differ only in their digits."""

    lowest: np.ndarray
    ranges: np.ndarray
    """For each byte, how far above `lowest` it may be: 9 for a digit, else 0."""
    spans: np.ndarray
    """Where each of the parts starts and ends."""
    month: int
    """If it is not written in digits."""
    half_day: int
    """0 for a.m., 12 for p.m., -1 for a clock of 24 hours."""
    offset_sign: int
    zone_offset_us: int
    last_year: int
    """The latest that a year of two digits may stand for."""


def parse_times(cells: pl.Series, zone: str, order: Callable[[], str]) -> Times:
    """`order` is asked only if a date such as 01/02/2024 turns up."""
    times = np.full(len(cells), _UNREAD)
    is_local = np.zeros(len(cells), bool)

    def read_like(example: str, rows: np.ndarray | slice, group: pl.Series) -> None:
        if known := _shape_of(example, zone, order):
            width = len(known[0].lowest)
            alike = group.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, width))
            if alike.has_nulls():
                rows = np.arange(len(cells))[rows][alike.is_not_null().to_numpy()]
                alike = alike.drop_nulls()
            letters = np.ascontiguousarray(alike.to_numpy())
            read = np.empty(len(alike), np.int64)
            letters.flags.writeable = False  # or the kernel would be compiled for both kinds
            _read_all(letters, known[0], read)
            times[rows] = read
            is_local[rows] = known[1]

    if example := cells.first(ignore_nulls=True):
        read_like(str(example), slice(None), cells)
    if len(rest := np.flatnonzero(times == _UNREAD)):
        others = pl.DataFrame({"row": rest, "cell": cells.gather(rest)}).filter(pl.col("cell").str.contains("[0-9]"))
        groups = others.group_by(shape=pl.col("cell").str.replace_all("[0-9]", "0"), maintain_order=True).agg("row")
        for rows in groups["row"].head(_MOST_SHAPES):
            read_like(cells[rows[0]], rows.to_numpy(), cells.gather(rows))
    us = pl.Series(times).replace(_UNREAD, None) if len(rest) else pl.Series(times)
    return Times(us, pl.Series(is_local) if is_local.any() else False)


def zone_offsets_us(zone: str) -> dict[str | None, int]:
    """Abbreviations such as CST mean several things, so only the set zone's own are understood."""
    seasons = (datetime(2020, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    own = {day.tzname(): (day.utcoffset() or timedelta()) // timedelta(microseconds=1) for day in seasons}
    return own | {"Z": 0, "UTC": 0, "GMT": 0}


def _shape_of(example: str, zone: str, order: Callable[[], str]) -> tuple[Shape, bool] | None:
    found = spelling_of(example)
    if not found:
        return None
    words = {name: text for name, text in found.groupdict().items() if text}
    zone_offset_us = zone_offsets_us(zone).get(words.get("zone", "Z").upper())
    if zone_offset_us is None:
        return None
    groups = {name: name for name in words}
    if "first" in words:
        groups |= dict(zip(_ORDERS[order()], ("first", "middle", "last"), strict=True))
        if len(words[groups["day"]]) > 2 or len(words[groups["year"]]) < 2:
            return None
    spans = [found.span(groups[part]) if part in groups else (0, 0) for part in _PARTS]
    places = np.array([[len(example[:place].encode()) for place in span] for span in spans])
    places[_FRACTION, 1] = min(places[_FRACTION, 1], places[_FRACTION, 0] + 6)
    written = np.frombuffer(example.encode(), np.uint8)
    is_digit = (written >= ord("0")) & (written <= ord("9"))
    if is_digit.sum() != sum(map(str.isdecimal, example)):  # digits of another script
        return None
    shape = Shape(
        np.where(is_digit, ord("0"), written).astype(np.uint8),
        (9 * is_digit).astype(np.uint8),
        places,
        [month[:3] for month in MONTHS].index(words.get("name", "jan")[:3].lower()) + 1,
        {"a": 0, "p": 12, "": -1}[words.get("half", "").lower()],
        -1 if words.get("sign") == "-" else 1,
        0 if "sign" in words else zone_offset_us,
        datetime.now(UTC).year + 1,
    )
    return shape, "zone" not in words and "sign" not in words


@inlined
def _part(cell: np.ndarray, spans: np.ndarray, part: int, absent: int) -> int:
    number = 0 if spans[part, 1] else absent
    for place in range(np.uint64(spans[part, 0]), np.uint64(spans[part, 1])):
        number = 10 * number + np.int64(cell[place]) - 48  # type: ignore[assignment]
    return number


@inlined
def _days_before(year: int, month: int) -> int:
    """From 1970 to the start of a month. Years are counted from March, so that the leap day comes last."""
    year, month = (year, month - 3) if month > 2 else (year - 1, month + 9)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


@kernel
def _read_all(cells: np.ndarray, shape: Shape, times_us: np.ndarray) -> None:
    lowest = shape.lowest
    ranges = shape.ranges
    spans = shape.spans
    fraction_us = 10 ** (6 - spans[_FRACTION, 1] + spans[_FRACTION, 0])
    known_month = month_start = month_days = -1
    for row in range(len(cells)):
        cell = cells[row]
        differs = False
        for place in range(len(lowest)):
            differs |= np.uint8(cell[place] - lowest[place]) > ranges[place]
        year = _part(cell, spans, _YEAR, 0)
        month = _part(cell, spans, _MONTH, shape.month)
        if spans[_YEAR, 1] - spans[_YEAR, 0] == 2:
            year = shape.last_year - (shape.last_year - year) % 100
        month += 3 * _part(cell, spans, _QUARTER, 1) - 3
        if 100 * year + month != known_month:
            known_month = 100 * year + month
            month_start = _days_before(year, month)
            month_days = _days_before(year, month + 1) - month_start if 1 <= month <= 12 else 0
        day = _part(cell, spans, _DAY, 1)
        hour = _part(cell, spans, _HOUR, 0)
        minute = _part(cell, spans, _MINUTE, 0)
        second = _part(cell, spans, _SECOND, 0)
        if shape.half_day >= 0:
            hour = hour % 12 + shape.half_day if hour <= 12 else 99
        seconds = 3600 * hour + 60 * minute + second
        offset = 60 * _part(cell, spans, _OFFSET_HOURS, 0) + _part(cell, spans, _OFFSET_MINUTES, 0)
        if differs or not 1 <= day <= month_days or minute > 59 or second > 60 or seconds > 86_400 or offset > 840:
            times_us[row] = _UNREAD
        else:
            clock_us = (month_start + day - 1) * DAY_US + seconds * SECOND_US
            clock_us += _part(cell, spans, _FRACTION, 0) * fraction_us
            times_us[row] = clock_us - shape.offset_sign * offset * MINUTE_US - shape.zone_offset_us
