"""History files and data frames."""

from .ticks import Source, TickTable, read_ticks

__all__ = ["Source", "TickTable", "read_ticks"]
