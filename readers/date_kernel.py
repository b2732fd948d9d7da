"""Parses dates and times that are written as text.

One cell is matched against the known formats, and becomes a template. A compiled kernel then parses every cell that
differs from it only in its digits. The remaining cells are grouped by the positions of their digits, and each group
gets a template of its own.

This is not left to polars, because parsing times would be most of the cost of reading a file. On two million cells,
ISO 8601 or day first, the kernel took 28 ns of CPU a cell, and polars 2.2's `str.to_datetime` 180 to 190 ns when given
the format. `benchmarks/reading.py` measures the effect on a whole file.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ..models.jit import inlined, kernel
from ..schemas.time import DAY_US, MINUTE_US, SECOND_US
from .cells import MONTHS, match_time

MAX_OFFSET_MINUTES = 14 * 60

_PARTS = ("year", "month", "day", "hour", "minute", "second", "fraction", "offset_hours", "offset_minutes", "quarter")
_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _FRACTION, _OFFSET_HOURS, _OFFSET_MINUTES, _QUARTER = range(len(_PARTS))
_START, _END = range(2)
_DATE_ORDERS = {"dmy": ("day", "month", "year"), "mdy": ("month", "day", "year"), "ymd": ("year", "month", "day")}
_HALF_DAY_HOURS = {"a": 0, "p": 12, "": -1}
_FRACTION_DIGITS = 6
_ZERO = ord("0")
_UNPARSED = np.iinfo(np.int64).min
_MAX_TEMPLATES = 2000


class ParsedTimes(NamedTuple):
    """A column of times, some of which may still be on a local clock."""

    us: pl.Series
    """Microseconds since 1970, or null where a cell is not a time."""
    is_local: pl.Series | bool
    """True where `us` counts a local clock, because the cell has no offset from UTC."""
    zones: pl.Series | None = None
    """The IANA name of each local clock's zone, where the file states one."""


class _Template(NamedTuple):
    """The layout of cells that differ only in their digits."""

    lowest: np.ndarray
    """The lowest value of each byte."""
    ranges: np.ndarray
    """How far above `lowest` each byte may be: 9 for a digit, and otherwise 0."""
    spans: np.ndarray
    """The byte offsets at which each of `_PARTS` starts and ends. Both are 0 for an absent part."""
    month: int
    """The month, if it is not written in digits."""
    half_day_hours: int
    """0 for a.m., 12 for p.m., and -1 for a 24-hour clock."""
    offset_sign: int
    zone_offset_us: int
    """The offset that an abbreviation such as CET implies."""
    last_year: int
    """The latest year that two digits may stand for."""
    is_local: bool


def parse_times(cells: pl.Series, zone: str, date_order: Callable[[], str]) -> ParsedTimes:
    """Parses a column of text, which may mix formats.

    `zone` says which abbreviations are understood. `date_order` returns dmy, mdy or ymd. Finding that out is costly,
    so it is called only if a date such as 01/02/2024 turns up.

    >>> parse_times(pl.Series(["1970-01-01T01:00:02+01:00", "soon"]), "UTC", lambda: "dmy").us.to_list()
    [2000000, None]
    """
    times_us = np.full(len(cells), _UNPARSED)
    is_local = np.zeros(len(cells), bool)

    def parse_like(example: str, rows: np.ndarray | slice, group: pl.Series) -> None:
        template = _make_template(example, zone, date_order)
        if template is None:
            return
        # Cells of another length become null.
        fixed_width = group.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, len(template.lowest)))
        if fixed_width.has_nulls():
            rows = np.arange(len(cells))[rows][fixed_width.is_not_null().to_numpy()]
            fixed_width = fixed_width.drop_nulls()
        cell_bytes = np.ascontiguousarray(fixed_width.to_numpy())
        cell_bytes.flags.writeable = False  # or numba would compile for both writable and read-only arrays
        parsed_us = np.empty(len(fixed_width), np.int64)
        _parse_cells(cell_bytes, template, parsed_us)
        times_us[rows] = parsed_us
        is_local[rows] = template.is_local

    if example := cells.first(ignore_nulls=True):
        parse_like(str(example), slice(None), cells)
    rest = np.flatnonzero(times_us == _UNPARSED)
    if len(rest):
        others = pl.DataFrame({"row": rest, "cell": cells.gather(rest)}).filter(pl.col("cell").str.contains("[0-9]"))
        groups = others.group_by(layout=pl.col("cell").str.replace_all("[0-9]", "0"), maintain_order=True).agg("row")
        for rows in groups["row"].head(_MAX_TEMPLATES):
            parse_like(cells[rows[0]], rows.to_numpy(), cells.gather(rows))
    us = pl.Series(times_us).replace(_UNPARSED, None) if len(rest) else pl.Series(times_us)
    return ParsedTimes(us, pl.Series(is_local) if is_local.any() else False)


def zone_offsets_us(zone: str) -> dict[str | None, int]:
    """Returns the offset of each abbreviation that is understood in a zone: its own, and those of UTC.

    Others are not, because one such as CST has several meanings.
    """
    return seasonal_offsets_us(zone) | {"Z": 0, "UTC": 0, "GMT": 0}


def seasonal_offsets_us(zone: str) -> dict[str | None, int]:
    """Returns a zone's offsets from UTC in January and July, by their abbreviations."""
    days = (datetime(2020, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {day.tzname(): (day.utcoffset() or timedelta()) // timedelta(microseconds=1) for day in days}


def _make_template(example: str, zone: str, date_order: Callable[[], str]) -> _Template | None:
    """Returns None if the example is not a time that can be parsed."""
    match = match_time(example)
    if not match:
        return None
    texts = {group: text for group, text in match.groupdict().items() if text}
    zone_offset_us = zone_offsets_us(zone).get(texts.get("zone", "Z").upper())
    if zone_offset_us is None:
        return None
    group_of = {group: group for group in texts}
    if "first" in texts:
        group_of |= dict(zip(_DATE_ORDERS[date_order()], ("first", "middle", "last"), strict=True))
        if len(texts[group_of["day"]]) > 2 or len(texts[group_of["year"]]) < 2:
            return None
    character_spans = [match.span(group_of[part]) if part in group_of else (0, 0) for part in _PARTS]
    spans = np.array([[len(example[:offset].encode()) for offset in span] for span in character_spans])
    spans[_FRACTION, _END] = min(spans[_FRACTION, _END], spans[_FRACTION, _START] + _FRACTION_DIGITS)
    example_bytes = np.frombuffer(example.encode(), np.uint8)
    is_digit = (example_bytes >= _ZERO) & (example_bytes <= _ZERO + 9)
    if is_digit.sum() != sum(map(str.isdecimal, example)):  # digits of another script
        return None
    return _Template(
        lowest=np.where(is_digit, _ZERO, example_bytes).astype(np.uint8),
        ranges=(9 * is_digit).astype(np.uint8),
        spans=spans,
        month=[month[:3] for month in MONTHS].index(texts.get("name", "jan")[:3].lower()) + 1,
        half_day_hours=_HALF_DAY_HOURS[texts.get("half", "").lower()],
        offset_sign=-1 if texts.get("sign") == "-" else 1,
        zone_offset_us=0 if "sign" in texts else zone_offset_us,
        last_year=datetime.now(UTC).year + 1,
        is_local="zone" not in texts and "sign" not in texts,
    )


@inlined
def _parse_part(cell: np.ndarray, spans: np.ndarray, part: int, default: int) -> int:
    number = 0 if spans[part, _END] else default
    for offset in range(np.uint64(spans[part, _START]), np.uint64(spans[part, _END])):
        number = 10 * number + np.int64(cell[offset]) - _ZERO  # type: ignore[assignment]
    return number


@inlined
def _days_before(year: int, month: int) -> int:
    """Counts the days from 1970 to the start of a month, with years that begin in March so that leap days come last."""
    if month > 2:
        month -= 3
    else:
        year -= 1
        month += 9
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


@kernel
def _parse_cells(cells: np.ndarray, template: _Template, times_us: np.ndarray) -> None:
    """Writes each row's time, or `_UNPARSED` if it does not fit the template or is not on the calendar."""
    lowest = template.lowest
    ranges = template.ranges
    spans = template.spans
    fraction_us = 10 ** (_FRACTION_DIGITS - spans[_FRACTION, _END] + spans[_FRACTION, _START])
    # Neighbouring rows mostly share their month, so its start and its length are cached.
    cached_month = -1
    month_start = -1
    month_days = -1
    for row in range(len(cells)):
        cell = cells[row]
        differs = False
        for offset in range(len(lowest)):
            differs |= np.uint8(cell[offset] - lowest[offset]) > ranges[offset]

        year = _parse_part(cell, spans, _YEAR, 0)
        if spans[_YEAR, _END] - spans[_YEAR, _START] == 2:
            year = template.last_year - (template.last_year - year) % 100
        month = _parse_part(cell, spans, _MONTH, template.month)
        month += 3 * _parse_part(cell, spans, _QUARTER, 1) - 3
        if 100 * year + month != cached_month:
            cached_month = 100 * year + month
            month_start = _days_before(year, month)
            month_days = _days_before(year, month + 1) - month_start if 1 <= month <= 12 else 0
        day = _parse_part(cell, spans, _DAY, 1)

        hour = _parse_part(cell, spans, _HOUR, 0)
        minute = _parse_part(cell, spans, _MINUTE, 0)
        second = _parse_part(cell, spans, _SECOND, 0)
        if template.half_day_hours >= 0:
            hour = hour % 12 + template.half_day_hours if hour <= 12 else 99  # 99 is refused below
        seconds = 3600 * hour + 60 * minute + second
        offset_minutes = 60 * _parse_part(cell, spans, _OFFSET_HOURS, 0) + _parse_part(cell, spans, _OFFSET_MINUTES, 0)

        is_bad_clock = minute > 59 or second > 60 or seconds > 86_400  # a leap second and 24:00 are allowed
        if differs or not 1 <= day <= month_days or is_bad_clock or offset_minutes > MAX_OFFSET_MINUTES:
            times_us[row] = _UNPARSED
        else:
            clock_us = (month_start + day - 1) * DAY_US + seconds * SECOND_US
            clock_us += _parse_part(cell, spans, _FRACTION, 0) * fraction_us
            times_us[row] = clock_us - template.offset_sign * offset_minutes * MINUTE_US - template.zone_offset_us
