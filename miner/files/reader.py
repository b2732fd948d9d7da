"""The one reader: any sources, as chunks of ticks."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from ...models.bars import Ticks
from ...schemas.errors import TercetError
from ...schemas.settings import Columns, Feed
from .across import with_times_down
from .formats import open_table, reading
from .notes import report
from .roles import find_series
from .rows import FILE_NAME, RowReader
from .sources import Source, expand
from .table import Table

FORMULA = r"[=+\-@\t\r]"
"""A spreadsheet runs a cell that starts so. `tercet bars` puts an apostrophe before it, and the reader takes it off."""


class Chunk(NamedTuple):
    ticks: Ticks
    rank: tuple[int, int]
    """Of ticks with one time, those in a chunk of higher rank came later."""


def open_tables(sources: Sequence[Source], columns: Columns) -> list[Table]:
    tables = []
    for table in (open_table(source, columns) for source in expand(sources)):
        with reading(table.label):
            tables.append(with_times_down(table, columns))
        if len(tables) > 1:
            table.forget_sample()
    return tables


def series_name(cell: str) -> str:
    return re.sub(f"^'(?={FORMULA})", "", cell.strip())


class Reader:
    def __init__(self, sources: Sequence[Source], columns: Columns, feed: Feed) -> None:
        tables = open_tables(sources, columns)
        series = find_series(tables, columns)
        self.parts = []
        for table in tables:
            with reading(table.label):
                self.parts.append(RowReader(table, columns, feed, series))
            if len(tables) > 1:
                table.forget_sample()
        self.named = bool(series) or self.parts[0].is_wide or FILE_NAME in columns.name
        """Whether the sources name their series."""
        self._rows: dict[str, int] = {}
        self._spellings, self._spelled_rows = pl.Enum([]), np.empty(0, np.int64)

    @property
    def series_count(self) -> int:
        """Of those met so far."""
        return len(self._rows)

    def sorted_names(self) -> tuple[list[str], np.ndarray]:
        """The series' names, and what turns the chunks' series into places among them."""
        names = sorted(self._rows)
        return names, np.argsort([self._rows[name] for name in names])

    def chunks(self) -> Iterator[Chunk]:
        """Reads from the start. Series are numbered as they turn up. After the last chunk, says what it found."""
        extents = []
        for number, part in enumerate(self.parts):
            ends = []
            for place, frame in enumerate(part.frames()):
                channels = frame.drop("series", "time", "is_local").to_numpy(order="c", writable=True)
                ticks = Ticks(self._number(frame["series"], part.table), np.array(frame["time"]), channels)
                ends += [ticks.time_us.min(), ticks.time_us.max()]
                yield Chunk(ticks[::-1], (number, -place)) if part.newest_first else Chunk(ticks, (number, place))
            extents += [(min(ends), max(ends), number)] if ends else []
            part.table.forget_sample()
        if not self.named:
            self._warn_of_overlap(sorted(extents))
        report([(part.table.label, part.table.notes) for part in self.parts])
        if not extents:
            table, values = self.parts[0].table, self.parts[0].values
            raise TercetError(f"{table.label} holds no ticks: no row has a time and a number in {table.listed(values)}")

    def _number(self, cells: pl.Series, table: Table) -> np.ndarray:
        known = cells.cast(self._spellings, strict=False)
        if known.has_nulls():
            new = cells.filter(known.is_null()).unique(maintain_order=True)
            names = list(map(series_name, new))
            if "" in names:
                raise TercetError(f"{table.label} has a row whose series has an empty name")
            rows = [self._rows.setdefault(name, len(self._rows)) for name in names]
            self._spellings = pl.Enum(pl.concat([self._spellings.categories, new.rename("category")]))
            self._spelled_rows = np.append(self._spelled_rows, rows)
            known = cells.cast(self._spellings)
        return self._spelled_rows.take(known.to_physical().to_numpy())

    def _warn_of_overlap(self, extents: list[tuple[int, int, int]]) -> None:
        for (_, end, earlier), (start, later_end, later) in pairwise(extents):
            if 2 * (end - start) > later_end - start:
                self.parts[later].table.notes.warn(
                    f"covers the same time as {self.parts[earlier].table.label}, and both are read as one series. If "
                    f"each file is a series, give --name '{FILE_NAME}'"
                )
                return
