"""Unpivots tables whose times run along the header: a column for each date, month of a year, or hour of a day."""

import re
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from ..schemas.settings import Columns
from .cells import MONTHS, CellKind
from .columns import has_time_of_day
from .csv_layout import times_in_header
from .tables import LINE, MISALIGNED, SourceTable, normalise_name, text_column

_MONTH_NAMES = {*MONTHS, *(month[:3] for month in MONTHS)}
_DAY_MINUTES = 1440
_INTERVALS_PER_DAY = (24, 48, 96, 144, 288)

_TWELVE_HOUR_CLOCK = re.compile(r"\b(\d\d?)(?::(\d\d))?(?::00)? ?([ap])m\b")
_INTERVAL_NUMBER = re.compile(
    r"(?:(?:h|he|hb|hh|hr|hour(?: ending| beginning)?|hora|heure|ora|stunde|uur|period|interval|p) ?)?"
    r"(\d{1,3}) ?h?"
)
"""A heading such as `7` or `HE07`."""
_INTERVAL_TIME = re.compile(
    r"(?:[a-z]+ ?)?(\d\d?)[:h]?(\d\d)(?::00)?(?: ?(?:-|\u2013|to) ?\d\d?[:h]?\d\d(?::00)?)?"
    r"|(\d\d?)h? ?- ?\d\d?h?"
)
"""A heading such as `07:00`, `07:00-08:00` or `7h-8h`."""


def unpivot_times(table: SourceTable, columns: Columns) -> SourceTable:
    """Returns such a table with one value a row, and any other table unchanged."""
    if columns.value == "value" and not table.matches("value") and (starts := _interval_starts(table)):
        return _unpivot_times_of_day(table, starts)
    months = [index for index, name in enumerate(table.columns) if normalise_name(name) in _MONTH_NAMES]
    has_row_per_year = len(months) == len(MONTHS) and table.kinds[0] is CellKind.NUMBER
    dates = months if has_row_per_year else times_in_header(table.columns)
    if not dates or CellKind.DATE in table.kinds:
        return table
    if has_row_per_year:
        return _unpivot_months(table, months)
    return table if table.matches(columns.value) else _unpivot_dates(table, dates, columns)


def _unpivot_months(table: SourceTable, months: list[int]) -> SourceTable:
    """Unpivots a row a year, with the year in the first column. Other columns, such as a total, are dropped."""
    month = _heading_of({index: table.columns[index] for index in months})
    cells = [pl.concat_str(text_column(0), month, separator=" "), pl.col("value")]
    table.notes.detected("a column for each month")
    return _long_table(table, months, ["time", "value"], cells)


def _unpivot_dates(table: SourceTable, dates: list[int], columns: Columns) -> SourceTable:
    """Unpivots a row a series. The first column of distinct text names the series, unless another does."""
    kept = [index for index in range(len(table.columns)) if index not in dates]
    names = [table.columns[index] for index in kept]
    key = next((index for index in kept if _identifies_rows(table, index)), None)
    if key is not None and not columns.series and not table.matches("series"):
        table.notes.detected(f"series from {table.describe([key])}")
        names[kept.index(key)] = "series"
    date = _heading_of({index: table.columns[index] for index in dates})
    cells = [*(pl.col(str(index)) for index in kept), date, pl.col("value")]
    table.notes.detected("a column for each time")
    return _long_table(table, dates, [*names, "time", "value"], cells)


def _unpivot_times_of_day(table: SourceTable, starts: dict[int, str]) -> SourceTable:
    """Unpivots a row a day. Each day's cells stay together, in order of time, and empty ones are dropped."""
    kept = [index for index in range(len(table.columns)) if index not in starts]
    cells = [*(pl.col(str(index)) for index in kept), _heading_of(starts), pl.col("value")]

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        for chunk in _unpivot_chunks(table, list(starts)):
            filled = chunk.filter(pl.col("value").is_not_null()).sort(LINE, maintain_order=True)
            yield _select(filled, cells, indices)

    table.notes.detected(f"a column for each time of day, with {table.describe(list(starts)[:1])} starting at 00:00")
    return SourceTable(
        table.label,
        [*(table.columns[index] for index in kept), "time of day", "value"],
        read,
        table.notes,
        separator=table.separator,
        preamble=table.preamble,
        time_of_day_column=len(kept),
    )


def _long_table(table: SourceTable, unpivoted: list[int], names: list[str], cells: list[pl.Expr]) -> SourceTable:
    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        for chunk in _unpivot_chunks(table, unpivoted):
            yield _select(chunk, cells, indices)

    return SourceTable(table.label, names, read, table.notes, separator=table.separator)


def _unpivot_chunks(table: SourceTable, indices: list[int]) -> Iterator[pl.DataFrame]:
    """Yields the chunks with these columns stacked in `value`, and the index of each cell's column in `variable`."""
    stacked = list(map(str, indices))
    for chunk in table.chunks(range(len(table.columns))):
        yield chunk.unpivot(stacked, index=[name for name in chunk.columns if name not in stacked])


def _heading_of(headings: dict[int, str]) -> pl.Expr:
    return pl.col("variable").replace_strict({str(index): heading for index, heading in headings.items()})


def _select(chunk: pl.DataFrame, cells: list[pl.Expr], indices: list[int]) -> pl.DataFrame:
    row_details = [name for name in (LINE, MISALIGNED) if name in chunk.columns]
    return chunk.select(*row_details, *(cells[index].alias(str(index)) for index in indices))


def _identifies_rows(table: SourceTable, index: int) -> bool:
    cells = table.sample[index]
    return table.kinds[index] is CellKind.TEXT and cells.n_unique() == len(cells) == max(map(len, table.sample))


def _interval_starts(table: SourceTable) -> dict[int, str]:
    """Returns the time of day at which each column starts, if the rows are days and the columns divide one evenly."""
    numbers = {}
    minutes = {}
    for index, name in enumerate(table.columns):
        name = _TWELVE_HOUR_CLOCK.sub(_to_24_hour_clock, normalise_name(name))
        if match := _INTERVAL_NUMBER.fullmatch(name):
            numbers[index] = int(match[1])
        if match := _INTERVAL_TIME.fullmatch(name):
            minutes[index] = 60 * int(match[1] or match[3]) + int(match[2] or 0)
    headings = max(numbers, minutes, key=len)
    # There may be an hour's worth of extra columns, for the day on which clocks go back.
    count = next((count for count in _INTERVALS_PER_DAY if count <= len(headings) <= count + count // 24), None)
    if not count or any(has_time_of_day(table, index) for index in table.of_kind(CellKind.DATE)):
        return {}
    step = _DAY_MINUTES // count
    stated = [heading * step if headings is numbers else heading for heading in headings.values()][:count]
    is_even = all((later - earlier) % _DAY_MINUTES == step for earlier, later in pairwise(stated))
    if not is_even or stated[0] not in (0, step):  # headings that begin at 1 or at 01:00 give each interval's end
        return {}
    starts = (f"{minute // 60:02}:{minute % 60:02}" for minute in range(0, _DAY_MINUTES, step))
    # A value in an extra column gets a time that cannot be parsed, so it is reported as a bad row.
    return {index: next(starts, f"in the extra column {table.name(index)}") for index in headings}


def _to_24_hour_clock(match: re.Match[str]) -> str:
    hour, minute, half = match.groups()
    return f"{int(hour) % 12 + 12 * (half == 'p')}:{minute or '00'}"
