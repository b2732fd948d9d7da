"""Reads sources as bars without holding their ticks, and writes bars as CSV or as a frame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from ..models.bars import LATE, MARKET_CLOSED, Bars, Resampler, Ticks
from ..models.bars.aggregate import coarsen
from ..models.bars.sessions import TradingHours
from ..models.bars.tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN
from ..schemas.settings import Columns, Feed, Layout
from ..schemas.settings.layout import Channel
from ..schemas.text import to_cell
from ..schemas.time import END_OF_DATA_US
from .reader import TickChunk, TickReader
from .sources import Source
from .ticks import sorted_slices
from .trading_hours import ClosedRows

_BAR_FIELDS = {"open": OPEN, "high": HIGH, "low": LOW, "close": CLOSE, "mean": MEAN, "count": COUNT}
_CANDLE_FIELDS = {"open", "high", "low", "close"}
_ROWS_PER_WRITE = 1 << 16

Reduction = Callable[[Bars], Bars]


class BarTable(NamedTuple):
    """All the C bars of some sources."""

    names: list[str]
    """The series, sorted. `bars.series` indexes them."""
    bars: Bars
    """Sorted by end and then by series, however the rows were ordered."""
    named: bool
    """Whether the sources named the series."""


class _OutOfOrder(Exception):
    """A tick came too late for its bar, or a chunk holds older ticks than the one before."""


def _whole(bars: Bars) -> Bars:
    return bars


def read_bars(sources: Sequence[Source], columns: Columns, layout: Layout, reduce: Reduction = _whole) -> BarTable:
    """Resamples the sources' ticks into C bars. Rows that `write_bars` wrote are read as bars, with all their fields.

    To save memory, `reduce` can drop rows and columns of the bars as they are made.

    >>> frame = pl.DataFrame({"time": ["2024-01-13 09:10", "2024-01-13 09:40"], "value": [1.0, 4.0]})
    >>> table = read_bars([frame], Columns(), Layout(layers="1h,1h,1h"))
    >>> table.bars.without_marks().values[:, MEAN].tolist()
    [2.5]
    """
    reader = TickReader(sources, columns, layout)
    fields = _stated_bar_fields(reader)
    if fields == list(_BAR_FIELDS):
        table = _read_rows_as_bars(sources, columns, layout, fields)
        return table._replace(bars=reduce(table.bars))
    return _read_rows_as_ticks(reader, layout, reduce)


def read_backfill(sources: Sequence[Source], columns: Columns, layout: Layout) -> tuple[BarTable, np.ndarray | None]:
    """Reads as `read_bars` does, except that any candle keeps its open, high and low.

    Also returns the time of each series' last tick, or None if the rows were bars.
    """
    reader = TickReader(sources, columns, layout)
    fields = _stated_bar_fields(reader)
    if _CANDLE_FIELDS.issubset(fields):
        return _read_rows_as_bars(sources, columns, layout, fields), None
    return _read_rows_as_ticks(reader, layout), reader.last_times_us()


def _stated_bar_fields(reader: TickReader) -> list[str]:
    """Returns the fields of a bar that every source has a column for, if its value is the close."""
    if any(rows.is_wide or rows.value_columns != rows.table.matches("close") for rows in reader.row_readers):
        return []
    return [name for name in _BAR_FIELDS if all(len(rows.table.matches(name)) == 1 for rows in reader.row_readers)]


def _read_rows_as_ticks(reader: TickReader, layout: Layout, reduce: Reduction = _whole) -> BarTable:
    """Resamples in one pass if the sources turn out to be in order, and otherwise reads them again and sorts them."""
    try:
        bars = reader.read(lambda chunks: Bars.gather(map(reduce, _resample(_in_file_order(chunks), reader, layout))))
    except _OutOfOrder:
        bars = None  # the second pass waits until the exception has released the first one's memory
    if bars is None:
        bars = reader.read(lambda chunks: Bars.gather(map(reduce, _resample(sorted_slices(chunks), reader, layout))))
    return _sorted_table(reader, bars)


def _in_file_order(chunks: Iterable[TickChunk]) -> Iterator[Ticks]:
    for ticks, (_, number) in chunks:
        if number < 0:  # a later chunk of a source that has its newest rows first
            raise _OutOfOrder
        yield ticks


def _resample(batches: Iterable[Ticks], reader: TickReader, layout: Layout) -> Iterator[Bars]:
    resampler = Resampler(layout, 0)
    closed_rows = ClosedRows(layout)
    series_count = 0
    for ticks in batches:
        for series in range(series_count, reader.series_count):
            resampler.state.reset(series)
        series_count = reader.series_count
        bars, verdicts = resampler.resample(ticks)
        if (verdicts == LATE).any():
            raise _OutOfOrder
        closed_rows.add(ticks.time_us, verdicts == MARKET_CLOSED)
        yield bars
    closed_rows.report()
    no_values = np.full((series_count, 1 + len(layout.channels)), np.nan)
    last_heartbeats = Ticks(np.arange(series_count), np.full(series_count, END_OF_DATA_US), no_values)
    bars, _ = resampler.resample(last_heartbeats)
    yield bars


def _read_rows_as_bars(sources: Sequence[Source], columns: Columns, layout: Layout, fields: list[str]) -> BarTable:
    """Reads the bars' fields as extra channels, and merges the rows into C bars."""
    field_channels = (Channel(name, aggregate="") for name in fields)
    with_fields = layout.model_copy(update={"channels": (*layout.channels, *field_channels)})
    reader = TickReader(sources, columns.model_copy(update={"value": "close"}), with_fields)
    rows = reader.read(lambda chunks: Ticks.gather(sorted_slices(chunks)))
    # Merging makes no marks. So the closes are resampled, which does, and the merged values are written over them.
    closes = Ticks(rows.series, rows.time_us, rows.values[:, : -len(fields)])
    bars = Bars.gather(_resample([closes], reader, layout))
    if layout.market:
        times_us, is_counted = TradingHours(layout).place(rows.time_us)
        rows = Ticks(rows.series, times_us, rows.values)[is_counted]
    bars.values[_rows_by_series(bars)] = coarsen(_rows_to_bars(rows, fields), layout).values
    return _sorted_table(reader, bars)


def _rows_to_bars(rows: Ticks, fields: list[str]) -> Bars:
    """Converts rows of the close, the covariates and then these fields. A missing field is as for a single tick."""
    first_field = rows.values.shape[1] - len(fields)
    rows = rows[~np.isnan(rows.values[:, :first_field]).all(axis=1)]
    close = rows.values[:, 0]
    has_close = ~np.isnan(close)
    values = np.column_stack([*[close] * FIRST_COVARIATE, rows.values[:, 1:first_field]])
    values[:, COUNT] = has_close
    for name, stated in zip(fields, rows.values[:, first_field:].T, strict=True):
        is_stated = has_close & ~np.isnan(stated)
        values[is_stated, _BAR_FIELDS[name]] = (
            np.maximum(stated[is_stated], 1) if name == "count" else stated[is_stated]
        )
    return Bars(rows.series, rows.time_us, rows.time_us, values)


def _sorted_table(reader: TickReader, bars: Bars) -> BarTable:
    names, positions = reader.sorted_names()
    bars.series[:] = positions[bars.series]
    bars.sort()
    return BarTable(names, bars, reader.named)


def _rows_by_series(bars: Bars) -> np.ndarray:
    """Returns the indices of the rows that are not marks, by series and then by time."""
    order = np.lexsort((bars.start_us, bars.series))
    return order[(bars.end_us > bars.start_us)[order]]


def write_bars(names: list[str], bars: Bars, feed: Feed, out: IO[bytes]) -> None:
    """Writes CSV of each series in turn, with times in UTC and the covariates after `count`."""
    escaped_names = pl.Series(list(map(to_cell, names)), dtype=pl.String)
    order = _rows_by_series(bars)
    for first in range(0, max(len(order), 1), _ROWS_PER_WRITE):
        part = bars[order[first : first + _ROWS_PER_WRITE]]
        starts_us, positions = np.unique(part.start_us, return_inverse=True)  # to format each time only once
        times = pl.Series(starts_us).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        frame = _to_frame(escaped_names, times.gather(positions), part, feed).rename(to_cell)
        out.write(frame.write_csv(include_header=not first).encode())


def bar_frame(names: list[str], bars: Bars, feed: Feed) -> pl.DataFrame:
    """Returns the rows of `write_bars` as a frame, with names that are not escaped for a spreadsheet."""
    bars = bars[_rows_by_series(bars)]
    times = pl.Series(bars.start_us).cast(pl.Datetime("us", "UTC"))
    return _to_frame(pl.Series(names, dtype=pl.String), times, bars, feed)


def _to_frame(names: pl.Series, times: pl.Series, bars: Bars, feed: Feed) -> pl.DataFrame:
    fields = dict(_BAR_FIELDS)
    for column, channel in enumerate(feed.channels, FIRST_COVARIATE):
        is_taken = channel.name.casefold() in _BAR_FIELDS
        fields[f"{channel.name}:{channel.aggregate}" if is_taken else channel.name] = column
    values = {name: pl.Series(bars.values[:, column], nan_to_null=True) for name, column in fields.items()}
    return pl.DataFrame({"series": names.gather(bars.series), "time": times} | values).cast({"count": pl.Int64})
