"""Reads any number of sources as one stream of ticks. Every command that takes a file goes through `TickReader`."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ..models.bars import Ticks
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.time import iso
from .columns import ValueNeededError, find_series, find_time_columns, find_value_columns, series_name
from .far_rows import FarRowFinder, FarRows, drop_far_rows
from .formats import open_table
from .known_columns import is_known_only
from .mixed_series import MixtureAction, find_mixture
from .rows import FILE_PLACEHOLDER, RowReader
from .sources import Source, SourceFile, expand_sources, translate_errors
from .tables import LINE, NoDataError, Notes, SourceTable, normalise_name, print_notes
from .unpivot import unpivot_times

Result = TypeVar("Result")

_MAX_LISTED = 10


class TickChunk(NamedTuple):
    """Ticks from one source, reversed if the source has its newest rows first."""

    ticks: Ticks
    sequence: tuple[int, int]
    """The source's number and the chunk's, negated if it was reversed. It orders ticks that have the same time."""


class _Extent(NamedTuple):
    """The period that one source covers."""

    start_us: int
    end_us: int
    source: int


class _ReadAgain(Exception):
    """Some of the ticks that were yielded have a mistyped year, or belong to another series."""


class TickReader:
    """Reads sources as chunks of ticks, without holding them all.

    Series are numbered in order of appearance. `label` names a column of regime labels, which the row readers add to
    their frames. Raises TercetError for a source that cannot be read.

    >>> frame = pl.DataFrame({"time": ["2024-01-12", "2024-01-13"], "series": ["b", "a"], "value": [1.5, 2.5]})
    >>> reader = TickReader([frame], Columns(), Feed())
    >>> reader.read(lambda chunks: sum(len(chunk.ticks) for chunk in chunks))
    2
    >>> reader.sorted_names()
    (['a', 'b'], array([1, 0]))
    """

    def __init__(self, sources: Sequence[Source], columns: Columns, feed: Feed, label: str | None = None) -> None:
        tables = open_tables(sources, columns)
        self._tables = [table for table in tables if not is_known_only(table, tables, columns, feed)]
        if not self._tables:
            raise tables[0].missing_column(f"has known inputs, but no column {columns.value!r} to predict", "--value")
        self._columns = columns
        self._feed = feed
        self._label = label
        self._last_times_us = np.empty(0, np.int64)
        self._may_be_mixed = not columns.merge_rows
        self._set_series_columns(find_series(self._tables, columns))

    def _set_series_columns(self, names: list[str]) -> None:
        """Starts afresh, with the series named by these columns."""
        self.series_columns = names
        self.row_readers = []
        for table in self._tables:
            try:
                with translate_errors(table.label):
                    self.row_readers.append(RowReader(table, self._columns, self._feed, names, self._label))
            except NoDataError as error:
                if self.row_readers and "--value" in str(error):
                    error.args = (f"{error}. If it holds inputs that are known in advance, name them with --known",)
                raise
            if len(self._tables) > 1:
                table.drop_sample()
        self.named = bool(names) or self.row_readers[0].is_wide or FILE_PLACEHOLDER in self._columns.name
        """Whether the sources name their series."""
        self._series = _SeriesEncoder()
        self._far_rows: list[FarRows] | None = None
        """None until the sources have been read to the end."""

    def read(self, consume: Callable[[Iterator[TickChunk]], Result]) -> Result:
        """Passes all the chunks to `consume`, prints the notes on the sources, and returns what `consume` returned.

        Mixed series and mistyped years show only once everything has been read. If there are any, the iterator raises
        and `consume` is called again, so it must keep nothing from an unfinished call.
        """
        while True:
            with suppress(_ReadAgain):
                return consume(self._chunks())

    @property
    def series_count(self) -> int:
        """The number of series that have appeared so far."""
        return len(self._series.numbers)

    def sorted_names(self) -> tuple[list[str], np.ndarray]:
        """Returns the series' names in sorted order, and the position among them of each series' number."""
        names = sorted(self._series.numbers)
        return names, np.argsort([self._series.numbers[name] for name in names])

    def last_times_us(self) -> np.ndarray:
        """Returns the time of each series' last tick, in the order of the sorted names. Call it after `read`."""
        return self._last_times_us[[number for _, number in sorted(self._series.numbers.items())]]

    def split_mixed_series(self) -> bool:
        """Adds to `series_columns` any that tell rows with the same time apart, and returns whether it did.

        Raises TercetError if the rows may be separate series and only the user can say.
        """
        before = self.series_columns
        user_named_series = self._columns.series or self._columns.name != "default"
        while self._may_be_mixed and (mixture := find_mixture(self.row_readers)):
            wanted = [*self.series_columns, *mixture.columns]
            if mixture.action is MixtureAction.SPLIT and not user_named_series:
                self._set_series_columns(wanted)
                continue
            table = self._tables[0]
            problem = f"rows that share a time differ in {' and '.join(map(repr, mixture.columns))}"
            remedy = f"To keep them apart, give --series {shlex.quote(','.join(wanted))}"
            if mixture.action is not MixtureAction.WARN:
                raise TercetError(f"{table.label}: {problem}. {remedy}. To mix them, give --merge-rows")
            table.notes.warn(f"{problem}, but move as one, and are read as one series. {remedy}")
            break
        self._may_be_mixed = False
        return self.series_columns != before

    def _chunks(self) -> Iterator[TickChunk]:
        finder = FarRowFinder() if self._far_rows is None else None
        extents = []
        for source in range(len(self._tables)):
            bounds_us = []
            for chunk in self._source_chunks(source, finder):
                bounds_us += [chunk.ticks.time_us.min(), chunk.ticks.time_us.max()]
                yield chunk
            if bounds_us:
                extents.append(_Extent(min(bounds_us), max(bounds_us), source))
        if finder:
            self._review_first_pass(finder)
        self._report(extents)

    def _source_chunks(self, source: int, finder: FarRowFinder | None) -> Iterator[TickChunk]:
        reader = self.row_readers[source]
        mistyped = [rows for rows in self._far_rows or [] if rows.is_mistyped]
        channels = [str(channel) for channel in range(1 + len(self._feed.channels))]
        for number, frame in enumerate(reader.frames()):
            series = self._series.encode(frame["series"], reader.table.label)
            ticks = Ticks(series, np.array(frame["time"]), frame[channels].to_numpy(order="c", writable=True))
            lines = frame[LINE].to_numpy().astype(np.int64)
            if finder:
                finder.add(ticks, self.series_count, source, lines)
            if mistyped:
                ticks = drop_far_rows(mistyped, ticks, source, lines)
            if not len(ticks):
                continue
            if reader.newest_first:
                yield TickChunk(ticks[::-1], (source, -number))
            else:
                yield TickChunk(ticks, (source, number))
        reader.table.drop_sample()

    def _review_first_pass(self, finder: FarRowFinder) -> None:
        """Raises _ReadAgain if series were mixed or years mistyped."""
        if finder.may_share_times():
            with ExitStack() as stack:  # the search reads only some of the rows
                for table in self._tables:
                    stack.enter_context(table.notes.preserving_counts())
                if self.split_mixed_series():
                    raise _ReadAgain
        self._far_rows = finder.find() if self._columns.far_rows == "skip" else []
        self._warn_of_far_rows(self._far_rows)
        mistyped = [rows for rows in self._far_rows if rows.is_mistyped]
        self._last_times_us = finder.last_times_us(mistyped)
        if mistyped:
            raise _ReadAgain

    def _report(self, extents: list[_Extent]) -> None:
        """Prints the notes, and raises TercetError if no source had a tick."""
        first = self._tables[0]
        if pair := self._series.find_look_alikes():
            first.notes.warn(f"{pair[0]!r} and {pair[1]!r} look alike, but are read as two series")
        if not (self.named or self._columns.merge_rows):
            self._refuse_overlap(extents)
        if not self._columns.series and self.series_columns not in ([], ["series"]):
            for reader in self.row_readers:
                reader.table.notes.detected(f"series from {reader.table.describe(reader.series_columns)}")
        print_notes(self._tables)
        if not extents:
            values = first.describe(self.row_readers[0].value_columns)
            raise TercetError(f"{first.label} holds no ticks: no row has a time and a number in {values}")

    def _warn_of_far_rows(self, far_rows: list[FarRows]) -> None:
        groups: dict[tuple[int, bool], dict[int, FarRows]] = {}
        for rows in far_rows:  # by line, as one row may hold many series
            groups.setdefault((rows.source, rows.is_mistyped), {})[rows.line] = rows
        for (source, is_mistyped), by_line in groups.items():
            table = self._tables[source]
            count = sum(rows.rows for rows in by_line.values())
            where = _join_first([_describe_far_rows(table, rows) for rows in by_line.values()], "; ")
            what = f"{count:,} row{'s' * (count > 1)} far in time from the rest ({where})"
            if is_mistyped:
                table.notes.warn(f"left out {what}: the year looks mistyped. If it is right, give --far-rows keep")
            else:
                table.notes.warn(f"kept {what}: check the year")

    def _refuse_overlap(self, extents: list[_Extent]) -> None:
        """Two files of one period are two series or two copies, and would be averaged or counted twice."""
        for earlier, later in pairwise(sorted(extents)):
            if 2 * (earlier.end_us - later.start_us) > later.end_us - later.start_us:
                raise TercetError(
                    f"{self._tables[later.source].label} covers the same time as {self._tables[earlier.source].label}. "
                    f"If each file is a series, give --name '{FILE_PLACEHOLDER}'. To mix them, give --merge-rows. "
                    "If one holds an input that is known in advance, name its column with --known"
                )


class _SeriesEncoder:
    """Numbers series in order of appearance. Cells that normalise to the same name get the same number."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._known_cells = pl.Enum([])
        self._number_of_cell = np.empty(0, np.int64)

    def encode(self, cells: pl.Series, label: str) -> np.ndarray:
        codes = cells.cast(self._known_cells, strict=False)
        if codes.has_nulls():
            new_cells = cells.filter(codes.is_null()).unique(maintain_order=True)
            names = list(map(series_name, new_cells))
            if "" in names:
                raise TercetError(f"{label} has a row whose series has an empty name")
            numbers = [self.numbers.setdefault(name, len(self.numbers)) for name in names]
            self._known_cells = pl.Enum(pl.concat([self._known_cells.categories, new_cells.rename("category")]))
            self._number_of_cell = np.append(self._number_of_cell, numbers)
            codes = cells.cast(self._known_cells)
        return self._number_of_cell.take(codes.to_physical().to_numpy())

    def find_look_alikes(self) -> tuple[str, str] | None:
        """Returns the first two names that differ only in their white space."""
        first_names: dict[str, str] = {}
        for name in self.numbers:
            first = first_names.setdefault(" ".join(name.replace("\0", " ").split()), name)
            if first != name:
                return first, name
        return None


def open_tables(sources: Sequence[Source], columns: Columns) -> list[SourceTable]:
    """Opens every file and frame that the sources name, with times running down the rows."""
    tables: list[SourceTable] = []
    for archive, group in groupby(expand_sources(sources), _archive_of):
        files = list(group)
        if archive and len(files) > 1:
            tables += _open_data_members(files, columns)
            continue
        for file in files:
            tables.append(_open_unpivoted(file, columns))
            if len(tables) > 1:
                tables[-1].drop_sample()
    return tables


def _archive_of(source: Source) -> Path | None:
    return source.path if isinstance(source, SourceFile) and source.member else None


def _open_unpivoted(source: Source, columns: Columns) -> SourceTable:
    table = open_table(source, columns)
    with translate_errors(table.label):
        return unpivot_times(table, columns)


def _open_data_members(members: list[SourceFile], columns: Columns) -> list[SourceTable]:
    """Opens the largest member of an archive that has times and a value, and the others like it.

    Publishers pack their data with descriptions and tables of metadata. Those are named in a warning, and ignored.
    """
    tables: dict[SourceFile, SourceTable] = {}
    value_names: dict[SourceFile, str | None] = {}
    errors: dict[SourceFile, TercetError] = {}
    by_size = sorted(members, key=lambda member: -member.member_bytes)
    for member in by_size:
        try:
            table = _open_unpivoted(member, columns)
            value_names[member] = _value_name(table, columns)
        except TercetError as error:
            errors[member] = error
        else:
            tables[member] = table
            table.drop_sample()
    if not tables:
        raise errors[by_size[0]]
    main = next(iter(tables))
    for member, failure in errors.items():  # damaged data must not be taken for a description
        if not isinstance(failure, NoDataError) and PurePath(member.label).suffix == PurePath(main.label).suffix:
            raise failure
    keeps_all = columns.value != "value" or FILE_PLACEHOLDER in columns.name
    kept = [
        member for member in members if member in tables and (keeps_all or value_names[member] == value_names[main])
    ]
    if ignored := [repr(member.member) for member in members if member not in kept]:
        listed = _join_first(ignored, ", ")
        tables[main].notes.warn(f"passed over what else the archive holds, which lacks these columns: {listed}")
    return [tables[member] for member in kept]


def _value_name(table: SourceTable, columns: Columns) -> str | None:
    """Returns the name of a table's value column, or None if the user has yet to choose among several."""
    table = replace(table, notes=Notes())  # the row reader will make these notes again
    with translate_errors(table.label):
        time_columns = find_time_columns(table, columns.time)
        try:
            value_columns, _ = find_value_columns(table, columns, time_columns)
        except ValueNeededError as error:
            if not error.candidates:
                raise
            return None
    return normalise_name(table.columns[value_columns[0]])


def _describe_far_rows(table: SourceTable, rows: FarRows) -> str:
    first = f"{table.locate(rows.line)}, {iso(rows.time_us)}"
    return f"{first}, and {rows.rows - 1} after it" if rows.rows > 1 else first


def _join_first(items: list[str], separator: str) -> str:
    return separator.join([*items[:_MAX_LISTED], "..."] if len(items) > _MAX_LISTED else items)
