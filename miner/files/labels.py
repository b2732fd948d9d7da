"""Reads a column that names the state of each tick's series."""

from collections.abc import Sequence

import polars as pl

from ...schemas.settings import Columns, Feed
from .cells import Kind
from .formats import reading
from .reader import open_tables, series_name
from .roles import find_series
from .rows import RowReader
from .sources import Source
from .times import TimeReader

_USUAL_NAMES = ("label", "regime", "class", "state")


def find_label(sources: Sequence[Source], columns: Columns) -> str:
    """The column with a usual name or, failing that, the only one of words that has no other role."""
    tables = open_tables(sources, columns)
    table, series = tables[0], find_series(tables, columns)
    with reading(table.label):
        taken = [*TimeReader(table, columns, "UTC").indices, *(table.matches(series) if series else [])]
    named = [index for name in _USUAL_NAMES for index in table.matches(name) if index not in taken]
    found = named[:1] or [index for index in table.of_kind(Kind.TEXT) if index not in taken]
    if len(found) != 1:
        raise table.needs("has no column 'label'", "--label")
    return table.name(found[0])


def has_column(sources: Sequence[Source], columns: Columns, name: str) -> bool:
    return all(name in map(t.name, range(len(t.columns))) or t.matches(name) for t in open_tables(sources, columns))


def read_label_changes(
    sources: Sequence[Source], columns: Columns, feed: Feed, label: str
) -> list[tuple[str, str, int]]:
    """The series, the label and the time of each tick whose label is not that of the one before. Empty means none.

    Rows count as they do for ticks, and whoever reads those reports what was skipped.
    """
    tables, parts = open_tables(sources, columns), []
    series = find_series(tables, columns)
    for table in tables:
        with reading(table.label):
            reader = RowReader(table, columns, feed, series, label)
        frames = [frame.select("series", pl.col("label").str.strip_chars(), "time") for frame in reader.frames()]
        parts += [frame.reverse() for frame in reversed(frames)] if reader.newest_first else frames
        table.forget_sample()
    if not parts:
        return []
    rows = pl.concat(parts)
    names = {cell: series_name(cell) for cell in rows["series"].unique()}
    rows = rows.with_columns(pl.col("series").replace(names))
    rows = rows.unique(["series", "time"], keep="last").sort("time", "series")
    return rows.filter(pl.col("label") != pl.col("label").shift(fill_value="").over("series")).rows()
