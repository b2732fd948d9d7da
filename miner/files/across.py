"""Tables whose times run along the header: a column for each date, or for each month of a row's year."""

from collections.abc import Iterator

import polars as pl

from ...schemas.settings import Columns
from .cells import Kind
from .heading import times_among
from .table import LINE, MISSHAPEN, Table, plain
from .time_spellings import MONTHS


def with_times_down(table: Table, columns: Columns) -> Table:
    """Such a table with one value a row, under `time` and `value`. Any other as it is."""
    months = [index for index, name in enumerate(map(plain, table.columns)) if name in MONTHS or _is_short_month(name)]
    is_calendar = len(months) == len(MONTHS) and table.kinds[0] is Kind.NUMBER
    dated = months if is_calendar else times_among(table.columns)
    if not dated or Kind.DATE in table.kinds or (table.matches(columns.value) and not is_calendar):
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
    return Table(table.label, [*names, "time", "value"], read, table.notes, separator=table.separator)


def _is_short_month(name: str) -> bool:
    return any(name == month[:3] for month in MONTHS)


def _tells_rows_apart(table: Table, index: int) -> bool:
    cells = table.sample[index]
    return table.kinds[index] is Kind.TEXT and cells.n_unique() == len(cells) == max(map(len, table.sample))
