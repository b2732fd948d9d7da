"""Reads isolated events."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ..models.events import EVERY_SERIES
from ..schemas.errors import TercetError, list_names
from ..schemas.settings import Columns, Feed, Scenes
from .cells import CellKind
from .columns import find_series, series_name
from .formats import open_table, reading
from .reader import TickReader, open_tables
from .sources import Source, expand
from .tables import LINE, SourceTable, report
from .times import TimeReader
from .zones import place_in_zone

_DEFAULTS = {"series": EVERY_SERIES, "event": "event"}


class EventRow(NamedTuple):
    series: str
    name: str
    time_us: int


def read_events(source: Source, zone: str, columns: Columns | None = None) -> list[EventRow]:
    """Without an `event` column, all are called `event`. Without a `series` column, they concern every series.

    Of `columns`, only the order of dates applies.
    """
    columns = Columns(date_order=columns.date_order if columns else None)
    events = list[EventRow]()
    for table in (open_table(each, columns) for each in expand([source])):
        with reading(table.label):
            for frame in place_in_zone(_frames(table, columns, zone), zone, False, table.notes):
                events += map(EventRow._make, frame.select("owner", "event", "time").rows())
        report([(table.label, table.notes)])
    return sorted(events, key=lambda event: event.time_us)


def _frames(table: SourceTable, columns: Columns, zone: str) -> Iterator[pl.DataFrame]:
    reader = TimeReader(table, columns, zone)
    present = {name: table.find(name, "its header") for name in _DEFAULTS if table.matches(name)}
    labels = {name: pl.lit(default) for name, default in _DEFAULTS.items()}
    for name, index in present.items():
        labels[name] = pl.col(str(index)).cast(pl.String).str.strip_chars().replace("", None).fill_null(_DEFAULTS[name])
    for chunk in table.chunks([*reader.used, *present.values()]):
        cells = reader.cells(chunk)
        times = reader.read(cells, chunk)
        frame = chunk.with_columns(
            cell=cells.cast(pl.String).str.strip_chars().fill_null(""),
            time=times.us,
            is_local=times.is_local,
            place=pl.lit(times.places, pl.String),
            **labels,
        )
        is_empty = (pl.col("cell") == "") & (pl.col("event") == _DEFAULTS["event"])
        for line, cell in frame.filter(pl.col("time").is_null() & ~is_empty).select(LINE, "cell").head(1).rows():
            raise TercetError(f"{table.label}, {table.place(line)}: {cell!r} {reader.complaint(cell)}")
        # Each kind of event has a clock of its own, so that two at one time are not taken for a repeated hour.
        yield frame.filter(~is_empty).with_columns(owner="series", series=pl.col("series") + pl.col("event"))


# MERGED miner/files/labels.py: Reads a column that names the state of each tick's series.

_USUAL_NAMES = ("label", "regime", "class", "state")


def find_label(sources: Sequence[Source], columns: Columns) -> str:
    """The column with a usual name or, failing that, the only one of words that has no other role."""
    tables = open_tables(sources, columns)
    table = tables[0]
    series = find_series(tables, columns)
    with reading(table.label):
        taken = [*TimeReader(table, columns, zone="Etc/UTC").used, *(i for name in series for i in table.matches(name))]
    named = [index for name in _USUAL_NAMES for index in table.matches(name) if index not in taken]
    found = named[:1] or [index for index in table.of_kind(CellKind.TEXT) if index not in taken]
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
    reader = TickReader(sources, columns, feed, label)
    reader.settle_series()
    parts = []
    for part in reader.parts:
        frames = list(map(_coded, part.frames()))
        parts += [frame.reverse() for frame in reversed(frames)] if part.newest_first else frames
        part.table.forget_sample()
    if not any(map(len, parts)):
        return []
    # In numpy, as polars' grouping would take five times the memory.
    rows = pl.concat(parts)
    owners, labels, times = (rows[name].to_physical().to_numpy() for name in rows.columns)
    order = np.lexsort((times, owners))
    order = order[np.r_[_differs(owners[order]) | _differs(times[order]), True]]  # of two rows of one time, the last
    is_first = np.r_[True, _differs(owners[order])]
    changed = is_first | np.r_[True, _differs(labels[order])]
    changes = rows[order[changed]].cast({"series": pl.String, "label": pl.String})
    return changes.filter((pl.col("label") != "") | ~is_first[changed]).sort("time", "series").rows()


def _coded(frame: pl.DataFrame) -> pl.DataFrame:
    names = {cell: series_name(cell) for cell in frame["series"].unique()}
    words = pl.col("series").replace(names), pl.col("label").fill_null("").str.strip_chars()
    return frame.select(*(each.cast(pl.Categorical) for each in words), "time")


def _differs(numbers: np.ndarray) -> np.ndarray:
    return numbers[1:] != numbers[:-1]


# MERGED readers/stations.py: Reads where each series is measured.

_HEADINGS = (("series", "station"), ("latitude", "lat"), ("longitude", "lon", "long", "lng"))


def read_scene_positions(series: Sequence[str], settings: Scenes) -> dict[str, tuple[float, float]]:
    """The positions that the scenes task is fitted with."""
    return read_positions(series, settings.scene_stations)


def read_positions(series: Sequence[str], stations: Path | None) -> dict[str, tuple[float, float]]:
    """Each series' latitude and longitude, or nothing if there is no file."""
    if stations is None:
        return {}
    known = _read(stations)
    if lacking := [name for name in series if name not in known]:
        raise TercetError(f"{stations} has no position for the series {list_names(lacking)}")
    return {name: known[name] for name in series}


def _read(stations: Path) -> dict[str, tuple[float, float]]:
    import polars as pl  # it starts threads, which most ranks can do without

    from .columns import series_name
    from .formats import reading
    from .numbers import NumberReader
    from .reader import open_tables

    known: dict[str, tuple[float, float]] = {}
    for table in open_tables([stations], Columns()):
        indices = []
        for headings in _HEADINGS:
            if not (found := [index for heading in headings for index in table.matches(heading)]):
                raise TercetError(
                    f"{table.label} has no column {headings[0]!r}: it needs series, latitude and longitude"
                )
            indices.append(found[0])
        readers = {str(index): NumberReader(table, index, Columns()) for index in indices[1:]}
        with reading(table.label):
            for chunk in table.chunks(indices):
                names = chunk[str(indices[0])].cast(pl.String).fill_null("")
                degrees = [reader.read(chunk[column]).values for column, reader in readers.items()]
                for name, latitude, longitude in zip(map(series_name, names), *degrees, strict=True):
                    if latitude is None or longitude is None:
                        continue
                    if abs(latitude) > 90 or abs(longitude) > 360:
                        raise TercetError(f"{table.label}: {latitude:g}, {longitude:g} for {name!r} is not in degrees")
                    if known.setdefault(name, (latitude, longitude)) != (latitude, longitude):
                        raise TercetError(f"{table.label} gives {name!r} two positions")
    return known
