"""Reads all the ticks, and the fixed properties of their series."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ...models.bars import Ticks
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed
from .formats import reading
from .reader import Reader, open_tables, series_name
from .roles import find_series
from .sorting import by_time
from .sources import Source


class TickTable(NamedTuple):
    names: list[str]
    """The series, sorted. `ticks.series` indexes them."""
    ticks: Ticks
    """Sorted by time. Ticks with one time keep the order of their rows, from the bottom if the newest are first."""
    named: bool
    """Whether the sources named the series."""


def read_ticks(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickTable:
    """Rows with no value in any channel are left out."""
    reader = Reader(sources, columns, feed)
    ticks = Ticks.join([chunk.ticks for chunk in sorted(reader.chunks(), key=lambda chunk: chunk.rank)])
    names, places = reader.sorted_names()
    ticks.series[:] = places[ticks.series]
    return TickTable(names, by_time(ticks), reader.named)


def read_attributes(sources: Sequence[Source], columns: Columns, attributes: Sequence[str]) -> dict[str, list[str]]:
    """Each series' attributes, spelled `column=value`."""
    tables, found = open_tables(sources, columns) if attributes else [], defaultdict[str, dict[str, str]](dict)
    series = find_series(tables, columns) or "series"
    for table, attribute in ((table, attribute) for table in tables for attribute in attributes):
        indices = [table.find(series, "--series"), table.find(attribute, "--attributes")]
        owner, held = (pl.col(str(index)).cast(pl.String).str.strip_chars() for index in indices)
        with reading(table.label):
            pairs = pl.concat(chunk.select(owner=owner, held=held).unique() for chunk in table.chunks(indices))
        for name, value in pairs.filter(pl.col("owner") != "", pl.col("held") != "").unique().sort("*").rows():
            if (first := found[series_name(name)].setdefault(attribute, value)) != value:
                raise TercetError(
                    f"{attribute!r} is not fixed: series {name!r} has both {first!r} and {value!r}. "
                    "Give a number that changes with --channels, or a happening with --events"
                )
    return {name: sorted(f"{key}={value}" for key, value in held.items()) for name, held in found.items()}
