"""Reads ticks from files or frames."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...models.bars import Ticks
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed
from .tables import Table

Source = Any
"""A path, or a pandas or polars frame."""


class TickTable(NamedTuple):
    names: list[str]
    """The series, sorted. `ticks.series` indexes them."""
    ticks: Ticks
    """Sorted by time. Ticks with one time keep the order of their rows."""
    named: bool
    """Whether a column named the series."""


def read_ticks(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickTable:
    """Rows with no value in any channel are left out."""
    tables = [Table(source) for source in sources]
    named = bool(columns.series) or any("series" in table.columns for table in tables)
    frame = pl.concat([_read(table, columns, feed, named) for table in tables])
    if frame.is_empty():
        raise TercetError(f"{tables[0].label} holds no ticks: column {columns.value!r} has no values")
    frame = frame.sort("time", maintain_order=True)
    names = frame["series"].unique().sort().to_list()
    rows = frame["series"].cast(pl.Enum(names)).to_physical().cast(pl.Int64)
    values = frame.drop("time", "series").to_numpy(order="c", writable=True)
    return TickTable(names, Ticks(np.array(rows), np.array(frame["time"]), values), named)


def _read(table: Table, columns: Columns, feed: Feed, named: bool) -> pl.DataFrame:
    series = columns.series or "series"
    channels = [columns.value, *(channel.name for channel in feed.channels)]
    wanted = {columns.time: "--time", columns.value: "--value"} | dict.fromkeys(channels[1:], "--channels")
    raw = table.select(wanted | {series: "--series"} if named else wanted)
    frame = pl.DataFrame({f"channel {index}": table.numbers(raw[name]) for index, name in enumerate(channels)})
    has_value = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    frame = frame.with_columns(
        time=table.times_us(raw[columns.time], feed.timezone),
        series=raw[series].cast(pl.String) if named else pl.lit(columns.name),
    )
    table.refuse(raw[columns.time], has_value & frame["time"].is_null(), "is no time, in a row that has a value")
    if named:
        table.refuse(raw[series], has_value & (frame["series"].fill_null("") == ""), "does not name a series")
    return frame.filter(has_value)


def read_attributes(sources: Sequence[Source], columns: Columns, attributes: Sequence[str]) -> dict[str, list[str]]:
    """Each series' attributes, spelled `column=value`."""
    series, found = columns.series or "series", defaultdict[str, dict[str, str]](dict)
    for table in map(Table, sources if attributes else ()):
        raw = table.select({series: "--series"} | dict.fromkeys(attributes, "--attributes")).cast(pl.String)
        for attribute in attributes:
            for name, value in (
                raw.select(owner=raw[series], value=raw[attribute]).drop_nulls().unique().sort("*").rows()
            ):
                if found[name].setdefault(attribute, value) != value:
                    raise TercetError(
                        f"{attribute!r} is not fixed: series {name!r} has both {found[name][attribute]!r} and "
                        f"{value!r}. Give a number that changes with --channels, or a happening with --events"
                    )
    return {name: sorted(f"{key}={value}" for key, value in held.items()) for name, held in found.items()}
