"""Which columns hold the time, and how several are joined into one."""

import re
from typing import NamedTuple

import polars as pl

from ...schemas.errors import TercetError
from .cells import TIME_WORD, Kind
from .table import Table, plain
from .time_spellings import spelling_of

_PART_NAMES = {
    "year": ("year", "yyyy", "yy", "yr"),
    "month": ("month", "mm", "mo", "mon", "mn"),
    "day": ("day", "dd", "dy", "da"),
    "hour": ("hour", "hh", "hr", "hour ending", "he"),
    "minute": ("minute", "mm", "mn", "min", "mi"),
    "second": ("second", "ss", "sec"),
}
_DAY_OF_YEAR = ("doy", "day of year")
_FAVOURITES = ("time", "timestamp", "datetime", "date time", "date", "open time", "ts")
_CLOCK_NAME = re.compile(r"time|hour|hhmm|^(hr|hh|he|uhrzeit|zeit|heure|hora|ora)$")


class TimeColumns(NamedTuple):
    indices: list[int]
    cells: pl.Expr
    """One cell a row, from a chunk."""
    is_year_first: bool = False


def find_time_columns(table: Table, named: str) -> TimeColumns:
    """`named` is one column, a date and a time of day, or the year, month, day and so on."""
    if named != "time":
        names = [named] if table.matches(named) else named.split(",")
        return _joined(table, [table.find(name.strip(), "--time") for name in names])
    indices = _detect(table)
    if not indices:
        raise table.needs("has no column of times", "--time")
    if [plain(table.columns[index]) for index in indices] != ["time"]:
        table.notes.found(f"time from {table.listed(indices)}")
    return _joined(table, indices)


def _detect(table: Table) -> list[int]:
    names, kinds = list(map(plain, table.columns)), table.kinds
    dates = [index for index, kind in enumerate(kinds) if kind is Kind.DATE]
    numbers = [index for index, kind in enumerate(kinds) if kind is Kind.NUMBER]
    parts = _parts(table, names)
    stamps = [index for index in numbers if TIME_WORD.search(names[index]) and index not in parts]
    large = [index for index in stamps if _size(table, index) > 240_000]
    if not any(names):
        large = [index for index in numbers if _size(table, index) > 1e7][:1]
    own = [index for index in large if names[index] == "time"]
    candidates = own or dates or large or ([] if parts[1:] else stamps)
    if not candidates:
        return parts or table.matches("time")[:1]
    date = _best_date(table, candidates, names)
    if _has_clock(table, date):
        return [date]
    clocks = [index for index, kind in enumerate(kinds) if kind is Kind.CLOCK]
    clocks += [index for index in dates if index != date and _is_dotted_clock(table, index)]
    clocks += [index for index in numbers if _CLOCK_NAME.search(names[index]) and _is_clock(table, index, date)]
    if clocks and names[clocks[0]] in _PART_NAMES["hour"] and names[clocks[0] + 1 :][:1] in (["minute"], ["min"]):
        return [date, clocks[0], clocks[0] + 1]
    return [date, *clocks[:1]]


def _best_date(table: Table, dates: list[int], names: list[str]) -> int:
    """The first, unless another has a usual name. A `Date` beside a `Timestamp` is the less exact."""
    dates = [index for index in dates if not _is_dotted_clock(table, index)] or dates
    usual = [index for name in _FAVOURITES for index in dates if names[index] == name]
    return next(iter([index for index in usual if _has_clock(table, index)] + usual), dates[0])


def _parts(table: Table, names: list[str]) -> list[int]:
    """The year, the month and so on. `mm` is the month or the minute, and `min` only counts after the hour."""
    found: list[int] = []
    for part, spellings in _PART_NAMES.items():
        places = [found[-1] + 1] if part in ("minute", "second") else range(len(names))
        index = next((i for i in places if i < len(names) and names[i] in spellings and i not in found), None)
        if index is None or (part != "month" and table.kinds[index] not in (Kind.NUMBER, Kind.CLOCK)):
            break
        found.append(index)
    if len(found) == 1:
        return found + [index for index, name in enumerate(names) if name in _DAY_OF_YEAR][:1]
    clocks = [index for index, kind in enumerate(table.kinds) if kind is Kind.CLOCK]
    return found + clocks[:1] if len(found) == 3 else found


def _size(table: Table, index: int) -> float:
    return table.sample[index].head(200).cast(pl.Float64, strict=False).abs().median() or 0  # type: ignore[return-value]


def _has_clock(table: Table, index: int) -> bool:
    cells = table.sample[index].head(200).cast(pl.String)
    if table.kinds[index] is Kind.NUMBER:
        return _size(table, index) > 3e7
    hours = (found.groupdict() for found in map(spelling_of, cells) if found)
    return any(int(parts.get(part) or 0) for parts in hours for part in ("hour", "minute", "second", "offset_hours"))


def _is_dotted_clock(table: Table, index: int) -> bool:
    return table.sample[index].head(20).cast(pl.String).str.contains(r"^\s*[012]\d\.[0-5]\d\.[0-5]\d\s*$").all()


def _is_clock(table: Table, index: int, date: int) -> bool:
    """`Hour` or `Time`, and not `travel time`."""
    words = set(re.findall(r"[a-z]+", plain(table.columns[index]))) - {
        "utc",
        "gmt",
        "local",
        "lst",
        "ending",
        "of",
        "day",
    }
    return index != date and len(words) == 1 and not words & {"hours", "overtime"} and _size(table, index) <= 240_000


def _joined(table: Table, indices: list[int]) -> TimeColumns:
    if len(indices) == 1:
        return TimeColumns(indices, pl.col(str(indices[0])))
    if len(indices) > 6:
        raise TercetError("--time takes at most six columns: year, month, day, hour, minute and second")
    cells = [pl.col(str(i)).cast(pl.String).str.strip_chars().str.replace(r"^(\d+)\.0$", "$1") for i in indices]
    is_year_first = table.kinds[indices[0]] is Kind.NUMBER and _size(table, indices[0]) < 3000
    if is_year_first and plain(table.columns[indices[1]]) in _DAY_OF_YEAR:
        date = pl.concat_str(cells[:2], separator="-").str.to_date("%Y-%j", strict=False).cast(pl.String)
        clock = cells[2:]
    elif is_year_first:
        date = pl.concat_str([cells[0].str.zfill(2), *cells[1:3], pl.lit("1")][:3], separator="-")
        clock = cells[3:]
    else:
        date, clock = cells[0].str.replace(r"[T ]00:00:00(\.0+)?$", ""), cells[1:]
    if len(clock) == 1 and table.kinds[indices[-1]] is Kind.NUMBER:  # 9, 930 or 93000
        digits = max(table.sample[indices[-1]].cast(pl.String).str.extract(r"(\d+)").str.len_chars().drop_nulls())
        clock = [clock[0].str.zfill(digits + digits % 2)]
    elif clock[1:]:
        clock = [pl.concat_str([part.str.replace(r"^(\d)(\.|$)", "0$1$2") for part in clock], separator=":")]
    return TimeColumns(indices, pl.concat_str([date, *clock], separator=" "), is_year_first)
