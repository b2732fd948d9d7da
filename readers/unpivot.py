"""Tables whose times run along the header: a column for each date, each month of a year, or each hour of a day."""

import re
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from ..schemas.settings import Columns
from .cells import MONTHS, CellKind
from .columns import has_clock
from .csv_layout import times_among
from .tables import LINE, MISSHAPEN, SourceTable, plain

_DAY_MINUTES = 1440
_TWELVE_HOURS = re.compile(r"\b(\d\d?)(?::(\d\d))?(?::00)? ?([ap])m\b")
_NUMBERED = re.compile(
    r"(?:(?:h|he|hb|hh|hr|hour(?: ending| beginning)?|hora|heure|ora|stunde|uur|period|interval|p) ?)?"
    r"(\d{1,3}) ?h?"
)
_CLOCKED = re.compile(
    r"(?:[a-z]+ ?)?(\d\d?)[:h]?(\d\d)(?::00)?(?: ?(?:-|\u2013|to) ?\d\d?[:h]?\d\d(?::00)?)?"
    r"|(\d\d?)h? ?- ?\d\d?h?"
)


def with_times_down(table: SourceTable, columns: Columns) -> SourceTable:
    """Such a table with one value a row, under `time` and `value`. Any other as it is."""
    if columns.value == "value" and not table.matches("value") and (clocks := _times_of_day(table)):
        return _with_clock_down(table, clocks)
    months = [index for index, name in enumerate(map(plain, table.columns)) if name in MONTHS or _is_short_month(name)]
    is_calendar = len(months) == len(MONTHS) and table.kinds[0] is CellKind.NUMBER
    dated = months if is_calendar else times_among(table.columns)
    if not dated or CellKind.DATE in table.kinds or (table.matches(columns.value) and not is_calendar):
        return table
    kept = [index for index in range(len(table.columns)) if index not in dated and not is_calendar]
    names = [table.columns[index] for index in kept]
    labels = [place for place, index in enumerate(kept) if _tells_rows_apart(table, index)]
    if labels and not columns.series and not table.matches("series"):
        table.notes.found(f"series from {table.listed([kept[labels[0]]])}")
        names[labels[0]] = "series"
    time = pl.col("variable").replace_strict({str(index): table.columns[index] for index in dated})
    time = pl.concat_str(pl.col("0").cast(pl.String).str.strip_chars(), time, separator=" ") if is_calendar else time
    cells = [*(pl.col(str(index)) for index in kept), time, pl.col("value")]

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        for chunk in table.chunks(range(len(table.columns))):
            marks = [name for name in (LINE, MISSHAPEN) if name in chunk.columns]
            on = list(map(str, dated))
            long = chunk.unpivot(on, index=[name for name in chunk.columns if name not in on])
            yield long.select(*marks, *(cells[index].alias(str(index)) for index in indices))

    table.notes.found("a column for each month" if is_calendar else "a column for each time")
    return SourceTable(table.label, [*names, "time", "value"], read, table.notes, separator=table.separator)


def _times_of_day(table: SourceTable) -> dict[int, str]:
    """When each column's interval starts, if the columns divide a day evenly and the rows are days."""
    names = [_TWELVE_HOURS.sub(_as_24_hours, plain(name)) for name in table.columns]
    numbered = {index: int(found[1]) for index, name in enumerate(names) if (found := _NUMBERED.fullmatch(name))}
    minutes = {
        index: 60 * int(found[1] or found[3]) + int(found[2] or 0)
        for index, name in enumerate(names)
        if (found := _CLOCKED.fullmatch(name))
    }
    labels = max(numbered, minutes, key=len)
    # Up to an hour's columns more are for the day on which clocks go back.
    count = next((count for count in (24, 48, 96, 144, 288) if count <= len(labels) <= count + count // 24), None)
    dates = table.of_kind(CellKind.DATE)
    if not count or any(has_clock(table, index) for index in dates):
        return {}
    step = _DAY_MINUTES // count
    places = [label * step if labels is numbered else label for label in labels.values()][:count]
    if places[0] not in (0, step) or any((b - a) % _DAY_MINUTES != step for a, b in pairwise(places)):
        return {}
    # Labels that start at 1 or at 01:00 give each interval's end.
    starts = (f"{minute // 60:02}:{minute % 60:02}" for minute in range(0, _DAY_MINUTES, step))
    return {index: next(starts, f"in the extra column {table.name(index)}") for index in labels}


def _as_24_hours(found: re.Match[str]) -> str:
    return f"{int(found[1]) % 12 + 12 * (found[3] == 'p')}:{found[2] or '00'}"


def _with_clock_down(table: SourceTable, clocks: dict[int, str]) -> SourceTable:
    kept = [index for index in range(len(table.columns)) if index not in clocks]
    on = {str(index): clock for index, clock in clocks.items()}
    cells = [*(pl.col(str(index)) for index in kept), pl.col("variable").replace_strict(on), pl.col("value")]

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        for chunk in table.chunks(range(len(table.columns))):
            marks = [name for name in (LINE, MISSHAPEN) if name in chunk.columns]
            long = chunk.unpivot(list(on), index=[name for name in chunk.columns if name not in on])
            long = long.filter(pl.col("value").is_not_null()).sort(LINE, maintain_order=True)
            yield long.select(*marks, *(cells[index].alias(str(index)) for index in indices))

    table.notes.found(f"a column for each time of day, with {table.listed(list(clocks)[:1])} starting at 00:00")
    names = [*(table.columns[index] for index in kept), "time of day", "value"]
    return SourceTable(table.label, names, read, table.notes, [], table.separator, table.preamble, clock=len(kept))


def _is_short_month(name: str) -> bool:
    return any(name == month[:3] for month in MONTHS)


def _tells_rows_apart(table: SourceTable, index: int) -> bool:
    cells = table.sample[index]
    return table.kinds[index] is CellKind.TEXT and cells.n_unique() == len(cells) == max(map(len, table.sample))
