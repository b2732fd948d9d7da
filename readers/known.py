"""Reads the inputs that are known in advance: from columns beside the target, or from tables of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ..models.events import EVERY_SERIES
from ..models.known.log import ALWAYS, KnownLog
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.settings.layout import Channel
from ..schemas.time import iso
from .cells import CellKind
from .columns import series_name
from .known_columns import (
    find_issue_columns,
    find_known_columns,
    is_known_only,
    note_issue_columns,
    require_known_columns,
)
from .reader import TickReader, open_tables
from .rows import FILE_PLACEHOLDER, RowReader
from .sources import Source, translate_errors
from .tables import LINE, Notes, SourceTable, print_notes
from .times import TimeParser
from .zones import to_utc

_MAX_REVISED_SHARE = 0.02  # a few times come twice in any export, as when the clocks go back


def read_known(sources: Sequence[Source], columns: Columns, feed: Feed, required: bool = True) -> KnownLog:
    """Reads the inputs that `feed.known` names. If they are `required`, one that no source has raises TercetError.

    A table without the target is read for them alone, and if it names no series, its values are those of `*`.

    >>> power = pl.DataFrame({"time": ["2024-01-12"], "value": [5.0]})
    >>> weather = pl.DataFrame({"time": ["2024-01-12", "2024-01-13"], "wind": [3.0, 9.0]})
    >>> read_known([power, weather], Columns(), Feed(known="wind")).columns("*", "wind").values.tolist()
    [3.0, 9.0]
    """
    log = KnownLog()
    if not feed.known:
        return log
    tables = open_tables(sources, columns)
    if required:
        require_known_columns(tables, feed)
    with_known = [table for table in tables if find_known_columns(table, feed)]
    if columns.issued and with_known and not any(table.matches(columns.issued) for table in with_known):
        raise with_known[-1].missing_column(f"has no column {columns.issued!r}", "--issued")

    known_only = [table for table in with_known if is_known_only(table, tables, columns, feed)]
    series_columns = [name.strip() for name in (columns.series or "series").split(",")]
    if len(known_only) < len(tables):
        reader = TickReader(sources, columns, feed)
        reader.split_mixed_series()
        series_columns = reader.series_columns or series_columns
        for ticks in reader.row_readers:
            if find_known_columns(ticks.table, feed):
                _add_beside_target(log, ticks, columns, feed, reader.series_columns)
    for table in known_only:
        with translate_errors(table.label):
            _add_known_only(log, table, columns, feed, series_columns)
    print_notes(known_only)
    return log


def has_ticks(sources: Sequence[Source], columns: Columns, feed: Feed) -> bool:
    """Returns False if the sources hold nothing but known inputs."""
    if not feed.known:
        return True
    tables = open_tables(sources, columns)
    return not all(is_known_only(table, tables, columns, feed) for table in tables)


def _add_beside_target(log: KnownLog, ticks: RowReader, columns: Columns, feed: Feed, series: list[str]) -> None:
    table = replace(ticks.table, notes=Notes())  # the reading of ticks reports on this table
    with translate_errors(table.label):
        rows = _read_rows(table, columns, feed, series)
    if not ticks.is_wide:
        _add_rows(log, rows, table, feed)
    elif series or FILE_PLACEHOLDER in columns.name:
        for index in ticks.value_columns:
            _add_rows(log, rows.with_columns(pl.col("series") + f"/{table.name(index)}"), table, feed)
    else:
        _add_rows(log, rows.with_columns(series=pl.lit(EVERY_SERIES)), table, feed)


def _add_known_only(log: KnownLog, table: SourceTable, columns: Columns, feed: Feed, series: list[str]) -> None:
    """The settings describe the target's file, so those that do not fit this table are left to be detected."""
    settings: dict[str, object] = {"name": EVERY_SERIES}
    if not all(table.matches(name.strip()) for name in columns.time.split(",")):
        settings |= {"time": "time", "time_format": None}
    series = series if all(map(table.matches, series)) else []
    rows = _read_rows(table, columns.model_copy(update=settings), feed, series)
    table.notes.detected(f"known inputs for {'each series that it names' if series else 'every series'}")
    _refuse_revisions(rows, table)
    _add_rows(log, rows, table, feed)


def _read_rows(table: SourceTable, columns: Columns, feed: Feed, series: list[str]) -> pl.DataFrame:
    """Returns `series`, `time` and `issued`, oldest row first, with the table's known inputs as `0`, `1` and so on."""
    first, *others = find_known_columns(table, feed)
    issue_columns = find_issue_columns(table, columns, feed)
    as_ticks = Feed(channels=tuple(map(Channel, others)), timezone=feed.timezone)
    reader = RowReader(table, columns.model_copy(update={"value": first}), as_ticks, series, ignored=issue_columns)
    note_issue_columns(table, issue_columns, reader.spare_columns(CellKind.DATE))
    frames = [frame.select("series", "time", LINE, pl.col(r"^\d+$")) for frame in reader.frames()]
    if not frames:
        return pl.DataFrame(schema={"series": pl.String, "time": pl.Int64, "issued": pl.Int64})
    rows = pl.concat(frames).sort(LINE, descending=reader.newest_first)
    if not issue_columns:
        return rows.with_columns(issued=pl.lit(ALWAYS, pl.Int64))
    frames = list(to_utc(_issue_frames(table, issue_columns[0], columns, feed), feed.timezone, False, Notes()))
    issues = pl.concat(frames).select(LINE, "unreadable", issued="time")
    rows = rows.join(issues, LINE, "left", maintain_order="left")
    if rows["unreadable"].count():
        line, cell = rows.drop_nulls("unreadable").select(LINE, "unreadable").row(0)
        column = table.describe(issue_columns)
        raise TercetError(f"{table.label}, {table.locate(line)}: {cell[:60]!r} in {column} is not a time of issue")
    # Among forecasts, a value with no time of issue is a measurement, which nobody knew before its time.
    return rows.with_columns(pl.col("issued").fill_null(pl.col("time")))


def _issue_frames(table: SourceTable, index: int, columns: Columns, feed: Feed) -> Iterator[pl.DataFrame]:
    """Yields the time of issue of each row that states one, and as `unreadable` any cell that is no time."""
    settings = Columns(time=table.name(index), date_order=columns.date_order, time_format=columns.time_format)
    parser = TimeParser(replace(table, notes=Notes(), time_of_day_column=None), settings, feed.timezone)
    for chunk in table.chunks(parser.used):
        chunk = chunk.filter(parser.cells(chunk).cast(pl.String).str.strip_chars() != "")
        if not len(chunk):
            continue
        cells = parser.cells(chunk)
        times = parser.parse(cells, chunk)
        yield chunk.select(
            LINE,
            series=pl.lit(""),
            time=times.us.fill_null(0),
            is_local=times.is_local,
            zone=pl.lit(times.zones, pl.String),
            unreadable=pl.when(times.us.is_null()).then(cells.cast(pl.String)),
        )


def _refuse_revisions(rows: pl.DataFrame, table: SourceTable) -> None:
    """Raises TercetError if many times have several values, and nothing says which was known when, or for whom."""
    key = ["series", "time", "issued"]
    distinct = rows.drop(LINE, "unreadable", strict=False).unique(maintain_order=True)
    if distinct.width == len(key):
        return
    counts = distinct.group_by(key, maintain_order=True).agg(pl.all().drop_nulls().n_unique())
    revised = counts.filter(pl.max_horizontal(pl.exclude(key)) > 1)
    if len(revised) > _MAX_REVISED_SHARE * len(counts):
        spare = table.describe(table.of_kind(CellKind.DATE) + table.of_kind(CellKind.TEXT))
        raise TercetError(
            f"{table.label} has several values for {iso(revised['time'][0])}. If they are forecasts, name the column "
            "that says when each was issued with --issued. If they are of several places, give it the column that "
            f"names the target's series. It has {spare}"
        )


def _add_rows(log: KnownLog, rows: pl.DataFrame, table: SourceTable, feed: Feed) -> None:
    names = find_known_columns(table, feed)
    for (series,), own in rows.group_by("series", maintain_order=True):
        times_us = own["time"].to_numpy()
        issued_us = own["issued"].to_numpy()
        for number, name in enumerate(names):
            values = own[str(number)].to_numpy()
            is_given = ~np.isnan(values)
            log.add_many(series_name(str(series)), name, times_us[is_given], values[is_given], issued_us[is_given])
