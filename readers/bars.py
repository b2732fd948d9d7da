"""Streams sources into bars, and writes bars as CSV."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from ..models.bars import Bars, Resampler, Ticks
from ..models.bars.aggregate import coarsen
from ..models.bars.tables import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN
from ..schemas.settings import Columns, Feed, Layout
from ..schemas.settings.layout import Channel
from ..schemas.text import to_cell
from ..schemas.time import END_OF_DATA_US
from .reader import Chunk, TickReader
from .sources import Source
from .ticks import sorted_slices

_PRINTED = {"open": OPEN, "high": HIGH, "low": LOW, "close": CLOSE, "mean": MEAN, "count": COUNT}
_ROWS_A_WRITE = 1 << 16


class _OutOfOrder(Exception):
    """A tick came too late for its bar, or a chunk holds older ticks than the one before."""


class BarTable(NamedTuple):
    names: list[str]
    """The series, sorted. `bars.series` indexes them."""
    bars: Bars
    """By their ends, then by series, however the rows were ordered."""
    named: bool
    """Whether the sources named the series."""


def read_bars(sources: Sequence[Source], columns: Columns, layout: Layout) -> BarTable:
    """Holds the bars in memory, but never all the ticks. Rows that `write_bars` wrote keep all their fields."""
    reader = TickReader(sources, columns, layout)
    fields = _bar_fields(reader)
    if fields == list(_PRINTED):
        return _from_bars(sources, columns, layout, fields)
    return _from_ticks(reader, layout)


def read_backfill(source: Source, columns: Columns, layout: Layout) -> tuple[BarTable, np.ndarray | None]:
    """As `read_bars`, but any candle keeps its open, high and low. For ticks, also the time of each series' last."""
    reader = TickReader([source], columns, layout)
    fields = _bar_fields(reader)
    if set(fields) >= {"open", "high", "low", "close"}:
        return _from_bars([source], columns, layout, fields), None
    return _from_ticks(reader, layout), reader.last_times_us()


def _from_ticks(reader: TickReader, layout: Layout) -> BarTable:
    """Sources that turn out not to be in order are read again."""

    def fold(chunks: Iterable[Chunk]) -> Bars:
        return Bars.gather(_fold(chunks, reader, layout))

    bars = None
    with suppress(_OutOfOrder):
        bars = reader.read(fold)
    if bars is None:
        bars = reader.read(lambda chunks: fold(Chunk(ticks, (0, 0)) for ticks in sorted_slices(chunks)))
    return _sorted_table(reader, bars)


def _from_bars(sources: Sequence[Source], columns: Columns, layout: Layout, fields: list[str]) -> BarTable:
    """The fields are read as further channels."""
    own = (Channel(name, aggregate="") for name in fields)
    with_fields = layout.model_copy(update={"channels": (*layout.channels, *own)})
    reader = TickReader(sources, columns.model_copy(update={"value": "close"}), with_fields)
    rows = reader.read(lambda chunks: Ticks.gather(sorted_slices(chunks)))
    closes = Ticks(rows.series, rows.time_us, rows.values[:, : -len(fields)])
    # Folding the closes gives the same bars with the marks among them, which merging does not.
    bars = Bars.gather(_fold([Chunk(closes, (0, 0))], reader, layout))
    order = np.lexsort((bars.start_us, bars.series))
    bars.values[order[(bars.end_us > bars.start_us)[order]]] = coarsen(_as_bars(rows, fields), layout).values
    return _sorted_table(reader, bars)


def _sorted_table(reader: TickReader, bars: Bars) -> BarTable:
    names, places = reader.sorted_names()
    bars.series[:] = places[bars.series]
    bars.sort()
    return BarTable(names, bars, reader.named)


def _bar_fields(reader: TickReader) -> list[str]:
    """Those that every source has, if its value is the close."""
    if any(part.is_wide or part.values != part.table.matches("close") for part in reader.parts):
        return []
    return [name for name in _PRINTED if all(len(part.table.matches(name)) == 1 for part in reader.parts)]


def _as_bars(rows: Ticks, fields: list[str]) -> Bars:
    """The rows' channels are the close, the covariates and then these fields. What a row lacks is as for one tick."""
    rows = rows[~np.isnan(rows.values[:, : -len(fields)]).all(axis=1)]
    close = rows.values[:, 0]
    values = np.column_stack([~np.isnan(close), *[close] * (FIRST_COVARIATE - 1), rows.values[:, 1 : -len(fields)]])
    for name, given in zip(fields, rows.values[:, -len(fields) :].T, strict=True):
        is_given = ~np.isnan(given) & ~np.isnan(close)
        values[is_given, _PRINTED[name]] = np.maximum(given[is_given], 1) if name == "count" else given[is_given]
    return Bars(rows.series, rows.time_us, rows.time_us, values)


def _fold(chunks: Iterable[Chunk], reader: TickReader, layout: Layout) -> Iterator[Bars]:
    resampler = Resampler(layout, 0)
    rows = 0
    for ticks, (_, place) in chunks:
        for row in range(rows, reader.series_count):
            resampler.state.reset(row)
        rows = reader.series_count
        bars, verdicts = resampler.resample(ticks)
        if place < 0 or verdicts.any():
            raise _OutOfOrder
        yield bars
    the_end = Ticks(np.arange(rows), np.full(rows, END_OF_DATA_US), np.full((rows, 1 + len(layout.channels)), np.nan))
    yield resampler.resample(the_end)[0]


def write_bars(names: list[str], bars: Bars, feed: Feed, out: IO[bytes]) -> None:
    """Each series in turn, with times in UTC and the covariates after `count`."""
    safe_names = pl.Series(list(map(to_cell, names)), dtype=pl.String)
    order = np.lexsort((bars.start_us, bars.series))
    order = order[(bars.end_us > bars.start_us)[order]]
    fields = dict(_PRINTED)
    for place, channel in enumerate(feed.channels):
        is_taken = channel.name.casefold() in _PRINTED
        fields[to_cell(f"{channel.name}:{channel.aggregate}" if is_taken else channel.name)] = FIRST_COVARIATE + place
    for first in range(0, max(len(order), 1), _ROWS_A_WRITE):
        part = bars[order[first : first + _ROWS_A_WRITE]]
        starts, places = np.unique(part.start_us, return_inverse=True)  # series share them, and spelling is slow
        times = pl.Series(starts).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        frame = pl.DataFrame(
            {"series": safe_names.gather(part.series), "time": times.gather(places)}
            | {name: pl.Series(part.values[:, field], nan_to_null=True) for name, field in fields.items()}
        )
        out.write(frame.cast({"count": pl.Int64}).write_csv(include_header=not first).encode())


def bar_frame(names: list[str], bars: Bars, feed: Feed) -> pl.DataFrame:
    """Returns the rows of `write_bars` as a frame, with names that are not escaped for a spreadsheet."""
    bars = bars.without_marks()
    bars = bars[np.lexsort((bars.start_us, bars.series))]
    fields = dict(_PRINTED)
    for place, channel in enumerate(feed.channels):
        is_taken = channel.name.casefold() in _PRINTED
        fields[f"{channel.name}:{channel.aggregate}" if is_taken else channel.name] = FIRST_COVARIATE + place
    columns = {
        "series": pl.Series(names, dtype=pl.String).gather(bars.series),
        "time": pl.Series(bars.start_us).cast(pl.Datetime("us", "UTC")),
    }
    columns |= {name: pl.Series(bars.values[:, field], nan_to_null=True) for name, field in fields.items()}
    return pl.DataFrame(columns).cast({"count": pl.Int64})
