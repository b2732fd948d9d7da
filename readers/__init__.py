"""Reads files and data frames, as their owners saved them, into ticks and bars.

A read has four steps:

1. `sources` expands paths, globs and archives into files, and decodes text.
2. `formats` opens each file or frame as a `SourceTable`, whatever it is stored as.
3. `rows` finds the table's `columns`, and parses its `times` and `numbers`, a chunk at a time.
4. `reader` joins the tables into chunks of ticks, which `ticks` sorts and `bars` resamples.

`known` reads the inputs that are known in advance, and `trading_hours` accounts for rows outside a market's sessions.

Importing this package imports polars, which starts threads. Code that runs on every MPI rank imports it late.
"""

from .annotations import EventRow, read_attributes, read_events
from .bars import BarTable, read_backfill, read_bars, write_bars
from .known import has_ticks, read_known
from .sources import Source, expand_sources
from .ticks import TickTable, read_ticks

__all__ = [
    "BarTable",
    "EventRow",
    "Source",
    "TickTable",
    "expand_sources",
    "has_ticks",
    "read_attributes",
    "read_backfill",
    "read_bars",
    "read_events",
    "read_known",
    "read_ticks",
    "write_bars",
]
