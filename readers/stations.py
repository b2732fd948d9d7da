"""Reads where each series is measured."""

from collections.abc import Sequence
from pathlib import Path

from ..schemas.errors import TercetError, list_names
from ..schemas.settings import Columns

_HEADINGS = (("series", "station"), ("latitude", "lat"), ("longitude", "lon", "long", "lng"))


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
