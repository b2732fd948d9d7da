"""History files and data frames, as their owners saved them."""

from .annotations import EventRow, read_events
from .bars import BarTable, read_backfill, read_bars, write_bars
from .sources import Source
from .ticks import TickTable, read_attributes, read_ticks

__all__ = [
    "BarTable",
    "EventRow",
    "Source",
    "TickTable",
    "read_attributes",
    "read_backfill",
    "read_bars",
    "read_events",
    "read_ticks",
    "write_bars",
]
