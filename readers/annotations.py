"""Reads what is known beside the ticks: events, regime labels, and each series' attributes and position."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError, list_names
from ..schemas.settings import Columns, Feed, Scenes
from .cells import CellKind
from .columns import find_series, series_cells, series_name
from .formats import open_table
from .numbers import NumberParser
from .reader import TickReader, open_tables
from .sources import Source, expand_sources, translate_errors
from .tables import LINE, SourceTable, print_notes, text_column
from .times import TimeParser
from .zones import to_utc

_EVENT_DEFAULTS = {"series": EVERY_SERIES, "event": "event"}
_LABEL_NAMES = ("label", "regime", "class", "state")


class EventRow(NamedTuple):
    """One row of a file of events."""

    series: str
    name: str
    time_us: int


def read_events(source: Source, zone: str, columns: Columns | None = None) -> list[EventRow]:
    """Reads events, in order of time. Of `columns`, only the date order applies.

    Without an `event` column, all are called `event`. Without a `series` column, they concern every series.

    >>> read_events(pl.DataFrame({"time": ["1970-01-01 00:00:01"], "event": ["strike"]}), "UTC")
    [EventRow(series='*', name='strike', time_us=1000000)]
    """
    columns = Columns(date_order=columns.date_order if columns else None)
    events: list[EventRow] = []
    for file in expand_sources([source]):
        table = open_table(file, columns)
        with translate_errors(table.label):
            for frame in to_utc(_event_frames(table, columns, zone), zone, newest_first=False, notes=table.notes):
                events += map(EventRow._make, frame.select("own_series", "event", "time").rows())
        print_notes([table])
    return sorted(events, key=lambda event: event.time_us)


def _event_frames(table: SourceTable, columns: Columns, zone: str) -> Iterator[pl.DataFrame]:
    parser = TimeParser(table, columns, zone)
    indices = {name: table.find(name, "its header") for name in _EVENT_DEFAULTS if table.matches(name)}
    fields = {name: pl.lit(default) for name, default in _EVENT_DEFAULTS.items()}
    for name, index in indices.items():
        fields[name] = text_column(index).replace("", None).fill_null(_EVENT_DEFAULTS[name])
    is_empty = (pl.col("cell") == "") & (pl.col("event") == _EVENT_DEFAULTS["event"])
    for chunk in table.chunks([*parser.used, *indices.values()]):
        cells = parser.cells(chunk)
        times = parser.parse(cells, chunk)
        frame = chunk.with_columns(
            cell=cells.cast(pl.String).str.strip_chars().fill_null(""),
            time=times.us,
            is_local=times.is_local,
            zone=pl.lit(times.zones, pl.String),
            **fields,
        ).filter(~is_empty)
        if frame["time"].has_nulls():
            line, cell = frame.filter(pl.col("time").is_null()).select(LINE, "cell").row(0)
            raise TercetError(f"{table.label}, {table.locate(line)}: {cell!r} {parser.explain_failure(cell)}")
        # `to_utc` sees each kind of event as a series, so that two at one time are not taken for a repeated hour.
        yield frame.with_columns(own_series="series", series=pl.col("series") + pl.col("event"))


def find_label(sources: Sequence[Source], columns: Columns) -> str:
    """Returns the column of regime labels: one with a usual name, or else the only column of text without a role."""
    tables = open_tables(sources, columns)
    table = tables[0]
    series_columns = [index for name in find_series(tables, columns) for index in table.matches(name)]
    with translate_errors(table.label):
        taken = [*TimeParser(table, columns, zone="Etc/UTC").used, *series_columns]
    well_named = [index for name in _LABEL_NAMES for index in table.matches(name) if index not in taken]
    candidates = well_named[:1] or [index for index in table.of_kind(CellKind.TEXT) if index not in taken]
    if len(candidates) != 1:
        raise table.missing_column("has no column 'label'", "--label")
    return table.name(candidates[0])


def has_column(sources: Sequence[Source], columns: Columns, name: str) -> bool:
    """Returns whether every source has a column that a flag could call by this name."""
    return all(
        name in map(table.name, range(len(table.columns))) or table.matches(name)
        for table in open_tables(sources, columns)
    )


def read_label_changes(
    sources: Sequence[Source], columns: Columns, feed: Feed, label: str
) -> list[tuple[str, str, int]]:
    """Returns the series, the label and the time of each tick whose label differs from that of the tick before.

    An empty label means none. Rows are skipped as they are for ticks, and only the reading of ticks reports that.
    """
    reader = TickReader(sources, columns, feed, label)
    reader.split_mixed_series()
    frames = []
    for row_reader in reader.row_readers:
        encoded = list(map(_encode_labels, row_reader.frames()))
        frames += [frame.reverse() for frame in reversed(encoded)] if row_reader.newest_first else encoded
        row_reader.table.drop_sample()
    if not any(map(len, frames)):
        return []
    # This is done in numpy, as polars' grouping would take five times the memory.
    rows = pl.concat(frames)
    series, labels, times_us = (rows[name].to_physical().to_numpy() for name in ("series", "label", "time"))
    order = np.lexsort((times_us, series))
    is_last_of_its_time = np.r_[_differs_from_next(series[order]) | _differs_from_next(times_us[order]), True]
    order = order[is_last_of_its_time]
    starts_series = np.r_[True, _differs_from_next(series[order])]
    is_change = starts_series | np.r_[True, _differs_from_next(labels[order])]
    changes = rows[order[is_change]].cast({"series": pl.String, "label": pl.String})
    return changes.filter((pl.col("label") != "") | ~starts_series[is_change]).sort("time", "series").rows()


def _encode_labels(frame: pl.DataFrame) -> pl.DataFrame:
    names = {cell: series_name(cell) for cell in frame["series"].unique()}
    return frame.select(
        pl.col("series").replace(names).cast(pl.Categorical),
        pl.col("label").fill_null("").str.strip_chars().cast(pl.Categorical),
        "time",
    )


def _differs_from_next(numbers: np.ndarray) -> np.ndarray:
    return numbers[1:] != numbers[:-1]


def read_attributes(sources: Sequence[Source], columns: Columns, attributes: Sequence[str]) -> dict[str, list[str]]:
    """Returns each series' attributes, as `column=value`. Raises TercetError if one changes within a series."""
    if not attributes:
        return {}
    tables = open_tables(sources, columns)
    series_columns = find_series(tables, columns) or ["series"]
    with suppress(TercetError):  # the reading of ticks reports it
        reader = TickReader(sources, columns, Feed())
        reader.split_mixed_series()
        series_columns = reader.series_columns or series_columns
    by_series = defaultdict[str, dict[str, str]](dict)
    for table, attribute in product(tables, attributes):
        for name, value in _distinct_attribute_values(table, series_columns, attribute):
            first = by_series[series_name(name)].setdefault(attribute, value)
            if first != value:
                raise TercetError(
                    f"{attribute!r} is not fixed: series {name!r} has both {first!r} and {value!r}. "
                    "Give a number that changes with --channels, or a happening with --events"
                )
    return {name: sorted(f"{key}={value}" for key, value in own.items()) for name, own in by_series.items()}


def _distinct_attribute_values(table: SourceTable, series_columns: list[str], attribute: str) -> list[tuple[str, str]]:
    series_indices = [table.find(name, "--series") for name in series_columns]
    index = table.find(attribute, "--attributes")
    selected = {"series": series_cells(series_indices).str.strip_chars(), "value": text_column(index)}
    with translate_errors(table.label):
        pairs = pl.concat(chunk.select(**selected).unique() for chunk in table.chunks([*series_indices, index]))
    return pairs.filter(pl.col("series") != "", pl.col("value") != "").unique().sort("series", "value").rows()


def read_scene_positions(series: Sequence[str], settings: Scenes) -> dict[str, tuple[float, float]]:
    """Returns the positions that the scenes task is fitted with."""
    return read_positions(series, settings.scene_stations)


def read_positions(series: Sequence[str], stations: Path | None) -> dict[str, tuple[float, float]]:
    """Returns each series' latitude and longitude from a file of stations, or nothing if there is no file."""
    if stations is None:
        return {}
    positions: dict[str, tuple[float, float]] = {}
    for table in open_tables([stations], Columns()):
        for name, latitude, longitude in _station_rows(table):
            if abs(latitude) > 90 or abs(longitude) > 360:
                raise TercetError(f"{table.label}: {latitude:g}, {longitude:g} for {name!r} is not in degrees")
            if positions.setdefault(name, (latitude, longitude)) != (latitude, longitude):
                raise TercetError(f"{table.label} gives {name!r} two positions")
    if missing := [name for name in series if name not in positions]:
        raise TercetError(f"{stations} has no position for the series {list_names(missing)}")
    return {name: positions[name] for name in series}


def _station_rows(table: SourceTable) -> Iterator[tuple[str, float, float]]:
    series = _find_station_column(table, "series", "station")
    latitude = _find_station_column(table, "latitude", "lat")
    longitude = _find_station_column(table, "longitude", "lon", "long", "lng")
    parsers = {index: NumberParser(table, index, Columns()) for index in (latitude, longitude)}
    with translate_errors(table.label):
        for chunk in table.chunks([series, latitude, longitude]):
            names = map(series_name, chunk[str(series)].cast(pl.String).fill_null(""))
            latitudes, longitudes = (parser.parse(chunk[str(index)]).values for index, parser in parsers.items())
            yield from (row for row in zip(names, latitudes, longitudes, strict=True) if None not in row)


def _find_station_column(table: SourceTable, *names: str) -> int:
    indices = [index for name in names for index in table.matches(name)]
    if not indices:
        raise TercetError(f"{table.label} has no column {names[0]!r}: it needs series, latitude and longitude")
    return indices[0]
