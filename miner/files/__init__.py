"""History files and data frames."""

from .events import Event, read_events
from .ticks import Source, TickTable, read_attributes, read_ticks

__all__ = ["Event", "Source", "TickTable", "read_attributes", "read_events", "read_ticks"]
