"""Joins a time that is spread over several columns."""

import re
import time
import unicodedata
from fnmatch import fnmatchcase

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from ..schemas.text import from_cell
from ..schemas.time import YEAR_US, epoch_unit_us
from .cells import TIME_WORD, ZONE_SUFFIX, CellKind, spelling_of
from .formats import reading
from .numbers import unit_of
from .tables import NotTheTableError, SourceTable, plain

WITHIN_YEAR = ("doy", "day of year", "week", "quarter", "period")
"""Columns that place a row in its year, without a month."""


def starts_with_year(table: SourceTable, indices: list[int]) -> bool:
    return len(indices) > 1 and table.kinds[indices[0]] is CellKind.NUMBER and table.usual_size(indices[0]) < 3000


def joined(table: SourceTable, indices: list[int]) -> pl.Expr:
    """One cell for each row of a chunk."""
    if len(indices) == 1:
        return pl.col(str(indices[0]))
    if len(indices) > 6:
        raise TercetError("--time takes at most six columns: year, month, day, hour, minute and second")
    cells = [pl.col(str(index)).cast(pl.String).str.strip_chars().str.replace(r"^(\d+)\.0$", "$1") for index in indices]
    if not starts_with_year(table, indices):
        date = cells[0].str.replace(r"[T ]00:00:00(\.0+)?$", "")
        clock = cells[1:]
    elif (name := plain(table.columns[indices[1]])) in WITHIN_YEAR:
        date = _within_year(name, cells[0], cells[1])
        clock = cells[2:]
    else:
        date = pl.concat_str([cells[0].str.zfill(2), *cells[1:3], pl.lit("1")][:3], separator="-")
        clock = cells[3:]
    if len(clock) > 1:
        clock = [pl.concat_str([part.str.replace(r"^(\d)(\.|$)", "0$1$2") for part in clock], separator=":")]
    elif clock and table.kinds[indices[-1]] is CellKind.NUMBER:  # 9, 930 or 93000
        digits = max(table.sample[indices[-1]].cast(pl.String).str.extract(r"(\d+)").str.len_chars().drop_nulls())
        clock = [clock[0].str.zfill(digits + digits % 2)]
    elif clock:  # 10:00-11:00 is an interval, not an offset
        clock = [clock[0].str.replace(r"^(\d\d?:\d\d) ?- ?\d\d?:\d\d$", "$1")]
    return pl.concat_str([date, *clock], separator=" ")


def _within_year(name: str, year: pl.Expr, place: pl.Expr) -> pl.Expr:
    if name == "period":  # M01 or Q01
        return year + "-" + place.str.replace("^Q0", "Q")
    if name == "quarter":
        return year + "-Q" + place.str.strip_chars_start("Qq0")
    spelled, pattern = (year + "-" + place + "-1", "%G-%V-%u") if name == "week" else (year + "-" + place, "%Y-%j")
    return spelled.str.to_date(pattern, strict=False).cast(pl.String)


# MERGED miner/files/time_columns.py: Which columns hold the time.

_PART_NAMES = {
    "year": ("year", "yyyy", "yy", "yr"),
    "month": ("month", "mm", "mo", "mon", "mn"),
    "day": ("day", "dd", "dy", "da"),
    "hour": ("hour", "hh", "hr", "hour ending", "he"),
    "minute": ("minute", "mm", "mn", "min", "mi"),
    "second": ("second", "ss", "sec"),
}
_USUAL_NAMES = ("time", "timestamp", "datetime", "date time", "date", "open time", "ts")
_CLOCK_NAMES = {"time", "hour", "hhmm", "hr", "hh", "he", "uhrzeit", "zeit", "heure", "hora", "ora", "tijd", ""}
_CLOCK_QUALIFIERS = r"\b(utc|gmt|local|lst|ending|of|day)\b|[^a-z]"
_CALENDAR_DIGITS = r"(1[5-9]|20)\d\d((0[1-9]|1[0-2])(\d\d){0,4})?"
_LARGEST_CLOCK = 240_000


def find_time_columns(table: SourceTable, named: str) -> list[int]:
    """One column, a date and a time of day, or the year, the month and so on."""
    if named != "time":
        indices = [
            table.find(name.strip(), "--time") for name in ([named] if table.matches(named) else named.split(","))
        ]
        if table.clock is not None and table.clock not in indices:
            indices.append(table.clock)
        if len(indices) > 1:
            return indices
        if table.kinds[indices[0]] is CellKind.DATE and (clock := _clock_beside(table, indices[0])):
            table.notes.warn(
                f"{table.listed(clock)} looks like a time of day. To use it, add it to --time after a comma"
            )
        if table.kinds[indices[0]] is not CellKind.CLOCK:
            return indices
    indices = _detect(table)
    if not indices:
        raise table.needs("has no column of times", "--time")
    if [plain(table.columns[index]) for index in indices] != ["time"]:
        table.notes.found(f"time from {table.listed(indices)}")
    return indices


def _detect(table: SourceTable) -> list[int]:
    names = list(map(plain, table.columns))
    parts = _parts(table)
    dates = table.of_kind(CellKind.DATE)
    numbers = table.of_kind(CellKind.NUMBER)
    worded = [index for index, name in enumerate(names) if TIME_WORD.search(name) and index not in parts]
    stamps = [index for index in numbers if index in worded and table.usual_size(index) > _LARGEST_CLOCK]
    own = [index for index in stamps if names[index] == "time"]
    if candidates := own or dates or (stamps if any(names) else _unnamed_stamps(table, numbers)):
        # A `Date` beside a `Timestamp` is the less exact.
        candidates = [index for index in candidates if not _is_dotted_clock(table, index)] or candidates[:1]
        usual = [index for name in _USUAL_NAMES for index in candidates if names[index] == name]
        date = [*(index for index in usual if has_clock(table, index)), *usual, *candidates][0]
        return [date, *_clock_beside(table, date)]
    # What is left may be serial days, or times whose spelling will be refused with its line. `T` is a temperature.
    return parts or table.matches("time")[:1] or [index for index in worded if len(names[index]) > 2][:1]


def _unnamed_stamps(table: SourceTable, numbers: list[int]) -> list[int]:
    """A trade's number can pass for a time, so all columns that could be recent times must roughly agree."""
    if numbers and re.fullmatch(_CALENDAR_DIGITS, str(table.sample[numbers[0]][0]).strip()):
        return numbers[:1]
    times_us = {index: (size := table.usual_size(index)) * epoch_unit_us(size) for index in numbers}
    recent = {index: us for index, us in times_us.items() if 10 * YEAR_US < us < time.time() * 1e6 + YEAR_US}
    return list(recent) if recent and max(recent.values()) - min(recent.values()) < YEAR_US / 10 else []


def _parts(table: SourceTable) -> list[int]:
    """`mm` is the month or the minute, and `min` only counts after the hour."""
    names = list(map(plain, table.columns))
    found = list[int]()
    for part, spellings in _PART_NAMES.items():
        places = [found[-1] + 1] if part in ("minute", "second") else range(len(names))
        index = next((i for i in places if i < len(names) and names[i] in spellings and i not in found), None)
        if index is None or (part != "month" and table.kinds[index] not in (CellKind.NUMBER, CellKind.CLOCK)):
            break
        found.append(index)
    if len(found) == 1:
        return found + [index for index, name in enumerate(names) if name in WITHIN_YEAR][:1]
    return found + table.of_kind(CellKind.CLOCK)[:1] if len(found) == 3 else found


def _clock_beside(table: SourceTable, date: int) -> list[int]:
    """A column such as `sunrise` or `travel time` is a reading. Any other name will do if the dates repeat."""
    if has_clock(table, date):
        return []
    names = [re.sub(_CLOCK_QUALIFIERS, "", plain(name)) for name in table.columns]
    repeats = 2 * table.sample[date].n_unique() <= len(table.sample[date])
    written = table.of_kind(CellKind.CLOCK) + [
        i for i in table.of_kind(CellKind.DATE) if i != date and _is_dotted_clock(table, i)
    ]
    counted = [
        i for i in table.of_kind(CellKind.NUMBER) if names[i] and i != date and table.usual_size(i) <= _LARGEST_CLOCK
    ]
    clock = [index for index in written + counted if names[index] in _CLOCK_NAMES][:1] or written[: int(repeats)]
    has_minutes = clock and clock[0] in counted and names[clock[0] + 1 :][:1] in (["minute"], ["min"])
    return [clock[0], clock[0] + 1] if has_minutes else clock


def has_clock(table: SourceTable, index: int) -> bool:
    if table.kinds[index] is CellKind.NUMBER:
        return table.usual_size(index) > 3e7  # more digits than 20240113
    cells = table.sample[index].head(200).cast(pl.String)
    cells = cells.str.replace(ZONE_SUFFIX, "")
    spelled = (found.groupdict() for found in map(spelling_of, cells) if found)
    return any(int(parts.get(part) or 0) for parts in spelled for part in ("hour", "minute", "second", "offset_hours"))


def _is_dotted_clock(table: SourceTable, index: int) -> bool:
    """18.00.00, which is spelled like a date."""
    cells = table.sample[index].head(200).cast(pl.String)
    is_called_date = re.search("dat", table.columns[index], re.IGNORECASE)
    return not is_called_date and cells.str.contains(r"^\s*[012]\d\.[0-5]\d\.[0-5]\d\s*$").all()


# MERGED miner/files/roles.py: Which columns hold the value and name the series.

_PRICES = ("close", "close/last", "close price", "closing price", "price", "last", "last price")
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
    dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
    | dict.fromkeys([0x2010, 0x2011], "-")
    | dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x202A, 0x202C, 0x2060, 0xFEFF], "")
)


class ValueNeededError(NotTheTableError):
    """Several columns could be the value."""

    def __init__(self, message: str, table: SourceTable, indices: list[int], taken: list[int]) -> None:
        super().__init__(message)
        self.table = table
        self.indices = indices
        self.candidates = list(map(table.name, indices))
        self.taken = taken


def find_values(table: SourceTable, columns: Columns, taken: list[int]) -> tuple[list[int], bool]:
    """The value's columns, and whether each is a series of its own. `taken` have other roles."""
    named = columns.value
    has_header = any(table.columns)
    spare = [i for i, name in enumerate(table.columns) if i not in taken and (name or not has_header)]  # no row count
    numbers = [index for index in spare if table.kinds[index] is CellKind.NUMBER]
    prices = [index for name in _PRICES for index in numbers if plain(table.columns[index]) == name]
    if not prices and all(map(table.matches, "ohl")):
        prices = [index for index in table.matches("c") if index in numbers]
    if table.matches(named) or (named != "value" and not {",", "*"} & set(named)):
        value = table.find(named, "--value")
        if (
            columns.has_explicit_value
            or value not in numbers
            or not prices
            or not _is_turnover(table, value, prices[0], numbers)
        ):
            return [value], False
        table.notes.found(f"{table.listed([value])} as the turnover (--value {value + 1} reads it)")
    measures = [index for index in spare if table.kinds[index] is CellKind.TEXT and unit_of(table.sample[index])]
    if named != "value":
        found = []
        for word in map(str.strip, named.split(",")):
            pattern = plain(word).replace("[", "[[]")
            like = [i for i in sorted(numbers + measures) if "*" in word and fnmatchcase(plain(table.name(i)), pattern)]
            found += like or [table.find(word, "--value")]
        return list(dict.fromkeys(found)), True
    # Beside a column of plain numbers, one that has few values such as `10 m` is a label.
    numbers += [
        i for i in measures if not numbers or 2 * table.sample[i].head(100).n_unique() > len(table.sample[i].head(100))
    ]
    if not prices and len(numbers) != 1:
        message = str(table.needs("has no column 'value'", "--value"))
        wide = ". If each column of numbers is a series, give --value '*'" * bool(numbers)
        raise ValueNeededError(message + wide, table, sorted(numbers), taken)
    table.notes.found(f"values from {table.listed((prices or numbers)[:1])}")
    return (prices or numbers)[:1], False


def _is_turnover(table: SourceTable, value: int, price: int, numbers: list[int]) -> bool:
    """Exchanges call the money that changed hands `value`: it stands beside a candle, or is a price times a size."""
    first = next(table.chunks(numbers)).head(200).select(pl.col(map(str, numbers)).cast(pl.Float64, strict=False))
    sizes = first[str(value)] / first[str(price)]
    words = {plain(table.columns[index]).removesuffix(" price") for index in numbers}
    if words >= {"high", "low"} or words >= {"h", "l"}:
        return not 0.5 < (sizes.median() or 0) < 2  # type: ignore[operator]
    # A close is only near the mean price of its bar.
    tolerance = 0.1 if plain(table.columns[price]).startswith("clos") else 0.01
    return any(((first[str(index)] / sizes - 1).abs() < tolerance).mean() == 1 for index in numbers if index != value)


def find_series(tables: list[SourceTable], columns: Columns) -> list[str]:
    """The columns' names. One such as `symbol` counts only if it holds several names, which must not be mixed."""
    if columns.series and not tables[0].matches(columns.series):
        return [name.strip() for name in columns.series.split(",")]
    if columns.series or any(table.matches("series") for table in tables):
        return [columns.series or "series"]
    for name in _SERIES_NAMES if columns.name == "default" else ():
        if all(len(table.matches(name)) == 1 for table in tables) and _varies(tables, name):
            return [name]
    return []


def series_cells(indices: list[int]) -> pl.Expr:
    """For each row of a chunk. The names in several columns are joined, as in `hall/temperature`."""
    cells = [pl.col(str(index)).cast(pl.String) for index in indices]
    if len(cells) == 1:
        return cells[0]
    names = [cell.str.strip_chars().replace("", None) for cell in cells]
    return pl.concat_str(names, separator="/", ignore_nulls=True).replace("", None)


def series_name(cell: str) -> str:
    """Names that look the same are the same: odd spaces become plain, and invisible marks go."""
    return unicodedata.normalize("NFC", from_cell(cell.translate(_LOOK_ALIKES).strip()))


def _varies(tables: list[SourceTable], name: str) -> bool:
    seen = set()
    for table in tables:
        with reading(table.label):
            for chunk in table.chunks(found := table.matches(name)):
                cells = chunk[str(found[0])].drop_nulls().unique().head(9).cast(pl.String).str.strip_chars()
                seen |= {cell for cell in cells if plain(cell) not in ("", name)}
                if len(seen) > 1:
                    return True
    return False
