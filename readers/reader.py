"""Which members of a zip archive hold the data. Publishers pack it with descriptions and tables of metadata."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import PurePath
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ..models.bars import Ticks
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.time import iso
from .columns import ValueNeededError, find_series, find_time_columns, find_values, series_name
from .far_rows import FarRowFinder, FarRows, without
from .formats import open_table, reading
from .mixed_series import Verdict, find_mixture
from .rows import FILE_NAME, RowReader
from .sources import File, Source, expand
from .tables import LINE, Notes, NotTheTableError, SourceTable, plain, report
from .unpivot import with_times_down


def data_members(
    members: list[File], columns: Columns, open_member: Callable[[File], SourceTable]
) -> list[SourceTable]:
    """The largest member that has times and the value, and the others like it. The rest are named and passed over."""
    tables: dict[File, SourceTable] = {}
    values: dict[File, str | None] = {}
    faults: dict[File, TercetError] = {}
    by_size = sorted(members, key=lambda member: -member.member_bytes)
    for member in by_size:
        try:
            table = open_member(member)
            values[member] = _value_name(table, columns)
            tables[member] = table
            table.forget_sample()
        except TercetError as error:
            faults[member] = error
    if not tables:
        raise faults[by_size[0]]
    main = next(iter(tables))
    for member, fault in faults.items():  # damaged data must not pass for a description
        if not isinstance(fault, NotTheTableError) and PurePath(member.label).suffix == PurePath(main.label).suffix:
            raise fault
    each_is_named = columns.value != "value" or FILE_NAME in columns.name
    kept = [member for member in members if member in tables and (each_is_named or values[member] == values[main])]
    if others := [repr(member.member) for member in members if member not in kept]:
        listed = ", ".join(others[:10]) + ", ..." * (len(others) > 10)
        tables[main].notes.warn(f"passed over what else the archive holds, which lacks these columns: {listed}")
    return [tables[member] for member in kept]


def _value_name(table: SourceTable, columns: Columns) -> str | None:
    """None if the user has yet to choose among several."""
    with reading(table.label):
        table = replace(table, notes=Notes())  # the reader finds the roles again, and knows of more
        taken = find_time_columns(table, columns.time)
        try:
            return plain(table.columns[find_values(table, columns, taken)[0][0]])
        except ValueNeededError as needed:
            if not needed.candidates:
                raise
            return None


# MERGED miner/files/reader.py: The one reader: any sources, as chunks of ticks.

Result = TypeVar("Result")


class _ReadAgain(Exception):
    """Some of the ticks that were handed out have a mistyped year, or belong to another series."""


class Chunk(NamedTuple):
    ticks: Ticks
    rank: tuple[int, int]
    """Of ticks with one time, those in a chunk of higher rank came later."""


def open_tables(sources: Sequence[Source], columns: Columns) -> list[SourceTable]:
    tables: list[SourceTable] = []
    for archive, group in groupby(expand(sources), lambda file: isinstance(file, File) and file.member and file.path):
        files = list(group)
        if archive and len(files) > 1:
            tables += data_members(files, columns, partial(_open, columns=columns))
            continue
        for file in files:
            tables.append(_open(file, columns))
            if len(tables) > 1:
                tables[-1].forget_sample()
    return tables


def _open(source: Source, columns: Columns) -> SourceTable:
    table = open_table(source, columns)
    with reading(table.label):
        return with_times_down(table, columns)


class TickReader:
    def __init__(self, sources: Sequence[Source], columns: Columns, feed: Feed, label: str | None = None) -> None:
        self._tables = open_tables(sources, columns)
        self._columns = columns
        self._feed = feed
        self._label = label
        self._last_times_us = np.empty(0, np.int64)
        self._is_settled = columns.merge_rows
        self._name_series_by(find_series(self._tables, columns))

    def _name_series_by(self, names: list[str]) -> None:
        self.series = names
        """The columns that name the series."""
        self.parts = []
        for table in self._tables:
            with reading(table.label):
                self.parts.append(RowReader(table, self._columns, self._feed, names, self._label))
            if len(self._tables) > 1:
                table.forget_sample()
        self.named = bool(names) or self.parts[0].is_wide or FILE_NAME in self._columns.name
        """Whether the sources name their series."""
        self._rows: dict[str, int] = {}
        self._spellings = pl.Enum([])
        self._spelled_rows = np.empty(0, np.int64)
        self._far_rows: list[FarRows] | None = None

    def settle_series(self) -> bool:
        """Keeps rows that share a time, and differ in a column, from being one series. Returns whether any were."""
        before = self.series
        while not self._is_settled and (mixture := find_mixture(self.parts)):
            table = self.parts[0].table
            wanted = [*self.series, *mixture.columns]
            if mixture.verdict is Verdict.SPLIT and not self._columns.series and self._columns.name == "default":
                self._name_series_by(wanted)
                continue
            doubt = f"rows that share a time differ in {' and '.join(map(repr, mixture.columns))}"
            remedy = f"give --series {shlex.quote(','.join(wanted))}"
            if mixture.verdict is not Verdict.WARN:
                raise TercetError(
                    f"{table.label}: {doubt}. To keep them apart, {remedy}. To mix them, give --merge-rows"
                )
            table.notes.warn(f"{doubt}, but move as one, and are read as one series. To keep them apart, {remedy}")
            break
        self._is_settled = True
        return self.series != before

    @property
    def series_count(self) -> int:
        """Of those met so far."""
        return len(self._rows)

    def sorted_names(self) -> tuple[list[str], np.ndarray]:
        """The series' names, and what turns the chunks' series into places among them."""
        names = sorted(self._rows)
        return names, np.argsort([self._rows[name] for name in names])

    def last_times_us(self) -> np.ndarray:
        """Of each series' last tick, in the order of the sorted names. Known once all is read."""
        return self._last_times_us[[self._rows[name] for name in sorted(self._rows)]]

    def read(self, consume: Callable[[Iterator[Chunk]], Result]) -> Result:
        """Gives `consume` the chunks from the start, and then says what it found. Series are numbered as they turn up.

        Mixed series and mistyped years show only once all is read. If there are any, `consume` is called again.
        """
        while True:
            with suppress(_ReadAgain):
                return consume(self._chunks())

    def _chunks(self) -> Iterator[Chunk]:
        extents = []
        finder = FarRowFinder() if self._far_rows is None else None
        mistyped = [rows for rows in self._far_rows or [] if rows.is_mistyped]
        channels = list(map(str, range(1 + len(self._feed.channels))))
        for number, part in enumerate(self.parts):
            ends = []
            for place, frame in enumerate(part.frames()):
                values = frame[channels].to_numpy(order="c", writable=True)
                ticks = Ticks(self._number(frame["series"], part.table), np.array(frame["time"]), values)
                lines = frame[LINE].to_numpy().astype(np.int64)
                if finder:
                    finder.add(ticks, self.series_count, number, lines)
                if mistyped and not len(ticks := without(mistyped, ticks, number, lines)):
                    continue
                ends += [ticks.time_us.min(), ticks.time_us.max()]
                yield Chunk(ticks[::-1], (number, -place)) if part.newest_first else Chunk(ticks, (number, place))
            extents += [(min(ends), max(ends), number)] if ends else []
            part.table.forget_sample()
        if finder:
            self._review(finder)
        self._warn_of_look_alikes()
        if not self.named:
            self._warn_of_overlap(sorted(extents))
        if not self._columns.series and self.series not in ([], ["series"]):
            for part in self.parts:
                part.table.notes.found(f"series from {part.table.listed(part.series)}")
        report([(part.table.label, part.table.notes) for part in self.parts])
        if not extents:
            table = self.parts[0].table
            listed = table.listed(self.parts[0].values)
            raise TercetError(f"{table.label} holds no ticks: no row has a time and a number in {listed}")

    def _review(self, finder: FarRowFinder) -> None:
        if finder.may_repeat():
            with ExitStack() as counts:  # looking reads only some of the rows
                for part in self.parts:
                    counts.enter_context(part.table.notes.keeping_counts())
                if self.settle_series():
                    raise _ReadAgain
        self._far_rows = finder.found() if self._columns.far_rows == "skip" else []
        self._name_far_rows(self._far_rows)
        mistyped = [rows for rows in self._far_rows if rows.is_mistyped]
        self._last_times_us = finder.last_times_us(mistyped)
        if mistyped:
            raise _ReadAgain

    def _name_far_rows(self, found: list[FarRows]) -> None:
        groups: dict[tuple[int, bool], dict[int, FarRows]] = {}
        for rows in found:  # by line, as one row may hold many series
            groups.setdefault((rows.source, rows.is_mistyped), {})[rows.line] = rows
        for (source, is_mistyped), by_line in groups.items():
            table = self.parts[source].table
            count = sum(rows.rows for rows in by_line.values())
            places = [
                f"{table.place(line)}, {iso(rows.time_us)}" + f", and {rows.rows - 1} after it" * (rows.rows > 1)
                for line, rows in by_line.items()
            ]
            listed = "; ".join(places[:10]) + "; ..." * (len(places) > 10)
            what = f"{count:,} row{'s' * (count > 1)} far in time from the rest ({listed})"
            if is_mistyped:
                table.notes.warn(f"left out {what}: the year looks mistyped. If it is right, give --far-rows keep")
            else:
                table.notes.warn(f"kept {what}: check the year")

    def _number(self, cells: pl.Series, table: SourceTable) -> np.ndarray:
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

    def _warn_of_look_alikes(self) -> None:
        first_spellings: dict[str, str] = {}
        for name in self._rows:
            first = first_spellings.setdefault(" ".join(name.replace("\0", " ").split()), name)
            if first != name:
                self.parts[0].table.notes.warn(f"{first!r} and {name!r} look alike, but are read as two series")
                return

    def _warn_of_overlap(self, extents: list[tuple[int, int, int]]) -> None:
        for (_, end, earlier), (start, later_end, later) in pairwise(extents):
            if 2 * (end - start) > later_end - start:
                self.parts[later].table.notes.warn(
                    f"covers the same time as {self.parts[earlier].table.label}, and both are read as one series. If "
                    f"each file is a series, give --name '{FILE_NAME}'"
                )
                return
