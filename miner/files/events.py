"""Reads isolated events."""

from typing import NamedTuple

import polars as pl

from ...models.events import EVERY_SERIES
from .tables import Table
from .ticks import Source


class Event(NamedTuple):
    series: str
    name: str
    time_us: int


def read_events(source: Source, zone: str) -> list[Event]:
    """Without an `event` column, all are called `event`. Without a `series` column, they concern every series."""
    table = Table(source)
    optional = {"series": EVERY_SERIES, "event": "event"}
    raw = table.select(dict.fromkeys(["time", *(name for name in optional if name in table.columns)], "its header"))
    raw = raw.filter(pl.any_horizontal(pl.all().is_not_null()))
    times = table.times_us(raw["time"], zone)
    table.refuse(raw["time"], times.is_null(), "is no time")
    series, names = (
        raw[name].cast(pl.String).fill_null(default).to_list() if name in raw.columns else [default] * len(raw)
        for name, default in optional.items()
    )
    return sorted(map(Event, series, names, times.to_list()), key=lambda event: event.time_us)
