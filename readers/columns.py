"""Finds which columns of a table hold the time and the value, and which name the series."""

import re
import time
import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

import polars as pl

from ..schemas.settings import Columns
from ..schemas.text import from_cell
from ..schemas.time import YEAR_US, epoch_unit_us
from .cells import TIME_WORD, ZONE_SUFFIX, CellKind, match_time
from .numbers import find_unit
from .sources import translate_errors
from .tables import NoDataError, SourceTable, normalise_name, text_column

YEAR_SUBDIVISIONS = ("doy", "day of year", "week", "quarter", "period")
"""Names of columns that place a row in its year without a month."""

_TIME_NAMES = ("time", "timestamp", "datetime", "date time", "date", "open time", "ts")
_TIME_PART_NAMES = {
    "year": ("year", "yyyy", "yy", "yr"),
    "month": ("month", "mm", "mo", "mon", "mn"),
    "day": ("day", "dd", "dy", "da"),
    "hour": ("hour", "hh", "hr", "hour ending", "he"),
    "minute": ("minute", "mm", "mn", "min", "mi"),
    "second": ("second", "ss", "sec"),
}
_CLOCK_NAMES = {"time", "hour", "hhmm", "hr", "hh", "he", "uhrzeit", "zeit", "heure", "hora", "ora", "tijd", ""}
_CLOCK_NAME_FILLER = r"\b(utc|gmt|local|lst|ending|of|day)\b|[^a-z]"
_COMPACT_DATE = r"(1[5-9]|20)\d\d((0[1-9]|1[0-2])(\d\d){0,4})?"
_MAX_COMPACT_CLOCK = 24_00_00
_MAX_COMPACT_DATE = 3000_00_00

_PRICE_NAMES = ("close", "close/last", "close price", "closing price", "price", "last", "last price")
_SERIES_NAMES = (
    "symbol",
    "ticker",
    "instrument",
    "station",
    "station id",
    "sensor",
    "sensor id",
    "device id",
    "entity id",
    "meter id",
    "series id",
    "unique id",
)
_LOOK_ALIKES = str.maketrans(
    dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")  # spaces
    | dict.fromkeys([0x2010, 0x2011], "-")  # hyphens
    | dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x202A, 0x202C, 0x2060, 0xFEFF], "")  # invisible marks
)


class ValueNeededError(NoDataError):
    """The user must choose the value's column, because several could be it, or none."""

    def __init__(self, table: SourceTable, indices: list[int], taken: list[int]) -> None:
        hint = ". If each column of numbers is a series, give --value '*'" if indices else ""
        super().__init__(str(table.missing_column("has no column 'value'", "--value")) + hint)
        self.table = table
        self.indices = indices
        self.candidates = list(map(table.name, indices))
        self.taken = taken
        """The columns that have another role."""


def find_time_columns(table: SourceTable, setting: str, ignored: Collection[int] = ()) -> list[int]:
    """Returns the time's columns: one, or a date and a time of day, or the year, the month and so on."""
    if setting != "time":
        names = [setting] if table.matches(setting) else setting.split(",")
        indices = [table.find(name.strip(), "--time") for name in names]
        if table.time_of_day_column is not None and table.time_of_day_column not in indices:
            indices.append(table.time_of_day_column)
        if len(indices) > 1:
            return indices
        kind = table.kinds[indices[0]]
        if kind is CellKind.DATE and (clock := _find_time_of_day(table, indices[0])):
            table.notes.warn(
                f"{table.describe(clock)} looks like a time of day. To use it, add it to --time after a comma"
            )
        if kind is not CellKind.CLOCK:  # a time of day alone still needs its date
            return indices
    indices = _detect_time_columns(table, ignored)
    if not indices:
        raise table.missing_column("has no column of times", "--time")
    if [normalise_name(table.columns[index]) for index in indices] != ["time"]:
        table.notes.detected(f"time from {table.describe(indices)}")
    return indices


def has_time_of_day(table: SourceTable, index: int) -> bool:
    """Returns whether a column of times says more than the date."""
    if table.kinds[index] is CellKind.NUMBER:
        return table.median_magnitude(index) > _MAX_COMPACT_DATE
    cells = table.sample[index].head(200).cast(pl.String).str.replace(ZONE_SUFFIX, "")
    times = (match.groupdict() for match in map(match_time, cells) if match)
    return any(int(parts.get(part) or 0) for parts in times for part in ("hour", "minute", "second", "offset_hours"))


def _detect_time_columns(table: SourceTable, ignored: Collection[int]) -> list[int]:
    names = list(map(normalise_name, table.columns))
    parts = _find_time_parts(table)
    numbers = table.of_kind(CellKind.NUMBER)
    time_named = [
        index for index, name in enumerate(names) if TIME_WORD.search(name) and index not in (*parts, *ignored)
    ]
    stamps = [index for index in numbers if index in time_named and table.median_magnitude(index) > _MAX_COMPACT_CLOCK]
    candidates = (
        [index for index in stamps if names[index] == "time"]
        or [index for index in table.of_kind(CellKind.DATE) if index not in ignored]
        or (stamps if any(names) else _find_unnamed_timestamps(table, numbers))
    )
    if not candidates:
        # What is left may be serial days, or times whose format will be refused with its line. `T` is a temperature.
        return parts or table.matches("time")[:1] or [index for index in time_named if len(names[index]) > 2][:1]
    candidates = [index for index in candidates if not _is_dotted_clock(table, index)] or candidates[:1]
    well_named = [index for name in _TIME_NAMES for index in candidates if names[index] == name]
    intraday = [index for index in well_named if has_time_of_day(table, index)]
    date = (intraday or well_named or candidates)[0]  # a `Timestamp` is more exact than the `Date` beside it
    return [date, *_find_time_of_day(table, date)]


def _find_unnamed_timestamps(table: SourceTable, numbers: list[int]) -> list[int]:
    """Returns the columns that hold recent epoch times, if they roughly agree. A trade's id can look like one."""
    if numbers and re.fullmatch(_COMPACT_DATE, str(table.sample[numbers[0]][0]).strip()):
        return numbers[:1]
    recent_us = {}
    for index in numbers:
        magnitude = table.median_magnitude(index)
        time_us = magnitude * epoch_unit_us(magnitude)
        if 10 * YEAR_US < time_us < time.time() * 1e6 + YEAR_US:
            recent_us[index] = time_us
    agree = recent_us and max(recent_us.values()) - min(recent_us.values()) < YEAR_US / 10
    return list(recent_us) if agree else []


def _find_time_parts(table: SourceTable) -> list[int]:
    """Returns the columns of the year, the month and so on, up to the first that is missing."""
    names = list(map(normalise_name, table.columns))
    parts: list[int] = []
    for part, part_names in _TIME_PART_NAMES.items():
        # `mm` and `min` have other meanings, so a minute or a second must directly follow the part before.
        allowed = range(len(names))[parts[-1] + 1 :][:1] if part in ("minute", "second") else range(len(names))
        index = next((index for index in allowed if names[index] in part_names and index not in parts), None)
        if index is None or (part != "month" and table.kinds[index] not in (CellKind.NUMBER, CellKind.CLOCK)):
            break
        parts.append(index)
    if len(parts) == 1:  # only the year
        return parts + [index for index, name in enumerate(names) if name in YEAR_SUBDIVISIONS][:1]
    if len(parts) == 3:  # only the date
        return parts + table.of_kind(CellKind.CLOCK)[:1]
    return parts


def _find_time_of_day(table: SourceTable, date: int) -> list[int]:
    """Returns the columns that add a time of day to a date: none, one, or the hour and the minute.

    A column such as `sunrise` is a measurement. So one with an unusual name counts only if the dates repeat.
    """
    if has_time_of_day(table, date):
        return []
    names = [re.sub(_CLOCK_NAME_FILLER, "", normalise_name(name)) for name in table.columns]
    dotted = [index for index in table.of_kind(CellKind.DATE) if index != date and _is_dotted_clock(table, index)]
    textual = table.of_kind(CellKind.CLOCK) + dotted
    numeric = [
        index
        for index in table.of_kind(CellKind.NUMBER)
        if names[index] and index != date and table.median_magnitude(index) <= _MAX_COMPACT_CLOCK
    ]
    clock = next((index for index in textual + numeric if names[index] in _CLOCK_NAMES), None)
    if clock is None:
        dates_repeat = 2 * table.sample[date].n_unique() <= len(table.sample[date])
        return textual[:1] if dates_repeat else []
    has_minutes = clock in numeric and clock + 1 < len(names) and names[clock + 1] in ("minute", "min")
    return [clock, clock + 1] if has_minutes else [clock]


def _is_dotted_clock(table: SourceTable, index: int) -> bool:
    """Returns whether a column holds times of day such as 18.00.00, which look like dates."""
    cells = table.sample[index].head(200).cast(pl.String)
    is_called_date = re.search("dat", table.columns[index], re.IGNORECASE)
    return not is_called_date and cells.str.contains(r"^\s*[012]\d\.[0-5]\d\.[0-5]\d\s*$").all()


def find_value_columns(table: SourceTable, columns: Columns, taken: list[int]) -> tuple[list[int], bool]:
    """Returns the value's columns, and whether the table is wide, with a series in each. `taken` have other roles."""
    setting = columns.value
    has_header = any(table.columns)
    # Under a header, a column without a name only counts the rows.
    spare = [index for index, name in enumerate(table.columns) if index not in taken and (name or not has_header)]
    numbers = [index for index in spare if table.kinds[index] is CellKind.NUMBER]
    prices = _find_prices(table, numbers)

    if table.matches(setting) or (setting != "value" and not {",", "*"} & set(setting)):
        value = table.find(setting, "--value")
        may_be_turnover = not columns.has_explicit_value and value in numbers and prices
        if not (may_be_turnover and _is_turnover(table, value, prices[0], numbers)):
            return [value], False
        table.notes.detected(f"{table.describe([value])} as the turnover (--value {value + 1} reads it)")

    with_units = [index for index in spare if table.kinds[index] is CellKind.TEXT and find_unit(table.sample[index])]
    if setting != "value":
        return _match_value_list(table, setting, sorted(numbers + with_units)), True

    # Beside a column of plain numbers, one that has a few values such as `10 m` is a label.
    numbers += [index for index in with_units if not numbers or _is_mostly_distinct(table.sample[index].head(100))]
    if not prices and len(numbers) != 1:
        raise ValueNeededError(table, sorted(numbers), taken)
    chosen = (prices or numbers)[:1]
    table.notes.detected(f"values from {table.describe(chosen)}")
    return chosen, False


def _find_prices(table: SourceTable, numbers: list[int]) -> list[int]:
    prices = [index for name in _PRICE_NAMES for index in numbers if normalise_name(table.columns[index]) == name]
    if not prices and all(map(table.matches, ("o", "h", "l"))):
        return [index for index in table.matches("c") if index in numbers]
    return prices


def _match_value_list(table: SourceTable, setting: str, numbers: list[int]) -> list[int]:
    """Returns the columns of a list such as `a,b,Close*`. A pattern matches only columns of numbers."""
    indices = []
    for word in map(str.strip, setting.split(",")):
        pattern = normalise_name(word).replace("[", "[[]")
        matched = [i for i in numbers if "*" in word and fnmatchcase(normalise_name(table.name(i)), pattern)]
        indices += matched or [table.find(word, "--value")]
    return list(dict.fromkeys(indices))


def _is_mostly_distinct(cells: pl.Series) -> bool:
    return 2 * cells.n_unique() > len(cells)


def _is_turnover(table: SourceTable, value: int, price: int, numbers: list[int]) -> bool:
    """Returns whether the column `value` is the money that changed hands, which is what exchanges mean by that name.

    It is if it is far from the price in a candle, or if it is the price times another column.
    """
    rows = next(table.chunks(numbers)).head(200).select(pl.col(map(str, numbers)).cast(pl.Float64, strict=False))
    sizes = rows[str(value)] / rows[str(price)]
    names = {normalise_name(table.columns[index]).removesuffix(" price") for index in numbers}
    if names >= {"high", "low"} or names >= {"h", "l"}:
        return not 0.5 < (sizes.median() or 0) < 2  # type: ignore[operator]
    # A close is only near the mean price of its bar.
    tolerance = 0.1 if normalise_name(table.columns[price]).startswith("clos") else 0.01
    return any(((rows[str(index)] / sizes - 1).abs() < tolerance).mean() == 1 for index in numbers if index != value)


def find_series(tables: list[SourceTable], columns: Columns) -> list[str]:
    """Returns the names of the columns that name the series. One such as `symbol` counts only if it varies."""
    if columns.series and not tables[0].matches(columns.series):
        return [name.strip() for name in columns.series.split(",")]
    if columns.series or any(table.matches("series") for table in tables):
        return [columns.series or "series"]
    if columns.name == "default":
        for name in _SERIES_NAMES:
            if all(len(table.matches(name)) == 1 for table in tables) and _varies(tables, name):
                return [name]
    return []


def series_cells(indices: list[int]) -> pl.Expr:
    """Selects each row's series from a chunk. Several columns are joined, as in `hall/temperature`."""
    if len(indices) == 1:
        return pl.col(str(indices[0])).cast(pl.String)
    names = [text_column(index).replace("", None) for index in indices]
    return pl.concat_str(names, separator="/", ignore_nulls=True).replace("", None)


def series_name(cell: str) -> str:
    """Normalises a cell, so that names that look the same are one series.

    >>> series_name("\\u200bCafe\\u0301\\u00a0Nord ")
    'Café Nord'
    """
    return unicodedata.normalize("NFC", from_cell(cell.translate(_LOOK_ALIKES).strip()))


def _varies(tables: list[SourceTable], name: str) -> bool:
    seen = set()
    for table in tables:
        [index] = table.matches(name)
        with translate_errors(table.label):
            for chunk in table.chunks([index]):
                cells = chunk[str(index)].drop_nulls().unique().head(9).cast(pl.String).str.strip_chars()
                seen |= {cell for cell in cells if normalise_name(cell) not in ("", name)}  # not a repeated header
                if len(seen) > 1:
                    return True
    return False
