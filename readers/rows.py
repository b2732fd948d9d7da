"""Turns one table's rows into ticks, and decides which bad rows are skipped and which are errors."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.settings.layout import Channel
from .cells import CellKind
from .columns import find_value_columns, series_cells
from .known_columns import find_issue_columns, find_known_columns, note_issue_columns
from .numbers import NumberParser, ParsedNumbers
from .sources import translate_errors
from .tables import LINE, MISALIGNED, SourceTable
from .times import TimeParser
from .zones import to_utc

FILE_PLACEHOLDER = "{file}"
"""In `--name`, this stands for the file's name."""
TARGET = "0"
"""The column of a frame that holds the target. The covariates follow as `1`, `2` and so on."""

_MANY_COLUMNS = 64


class RowReader:
    """Gives the columns of one table their roles, and reads its rows as frames of ticks.

    `series` has the names of the columns that name the series, and `label` that of a column of regime labels.
    The `ignored` columns get no role. Those of known inputs are checked, but are no part of a tick.
    """

    def __init__(
        self,
        table: SourceTable,
        columns: Columns,
        feed: Feed,
        series: list[str],
        label: str | None = None,
        ignored: Sequence[int] = (),
    ) -> None:
        self.table = table
        self._columns = columns
        self._zone = feed.timezone
        issue_columns = find_issue_columns(table, columns, feed)
        ignored = [*ignored, *issue_columns]
        self.time_parser = TimeParser(table, columns, feed.timezone, ignored)
        self._known_columns = list(find_known_columns(table, feed).values())
        self.series_columns = [table.find(name, "--series") for name in series]
        self._covariate_columns = [_find_channel(table, channel) for channel in feed.channels]
        for index in self._covariate_columns:
            if table.kinds[index] is CellKind.EMPTY:
                table.notes.warn(f"channel {table.name(index)!r} has no numbers in the first rows")
        self._label_column = {"label": table.find(label, "--label")} if label else {}
        taken = [*self.time_parser.used, *self._covariate_columns, *self.series_columns, *self._label_column.values()]
        taken += [*self._known_columns, *ignored]
        self.value_columns, self.is_wide = find_value_columns(table, columns, taken)
        self._used_columns = {*taken, *self.value_columns}
        if self._known_columns:
            self._check_known_columns(issue_columns)

        self._stacked_columns = _stackable_columns(table, self.value_columns)
        self._stack_parser = None
        if self._stacked_columns:
            self._stack_parser = NumberParser(table, self._stacked_columns[0], columns, warn_of_sentinels=False)
        unstacked = sorted(set(self.value_columns) - set(self._stacked_columns)) + self._covariate_columns
        unstacked += self._known_columns
        self._number_parsers = {index: NumberParser(table, index, columns) for index in unstacked}
        self.newest_first = False
        """Whether the rows go back in time. It is known once the first frame has been yielded."""

    def spare_columns(self, kind: CellKind) -> list[int]:
        """Returns the columns of this kind that have no role."""
        return [index for index in self.table.of_kind(kind) if index not in self._used_columns]

    def frames(self, extra: dict[str, int] | None = None) -> Iterator[pl.DataFrame]:
        """Yields the ticks in the table's order, with `series`, `time` in UTC, `LINE`, `TARGET` and the covariates.

        Every row has a value in some channel. The `extra` columns are added as text, and so is `label`.
        """
        notes = self.table.notes
        notes.reset_counts()
        extra = self._label_column | (extra or {})
        with translate_errors(self.table.label):
            chunks = self.table.chunks([*self._used_columns, *extra.values()])
            frames = filter(len, (self._parse_chunk(chunk, extra) for chunk in chunks))
            first = next(frames, None)
            if first is None:
                return
            steps = first.head(50_000).select(pl.col("time").diff().over("series")).to_series()
            self.newest_first = (steps < 0).sum() > 2 * (steps > 0).sum()
            if self.newest_first:
                notes.detected("newest first")
            yield from filter(len, to_utc(chain([first], frames), self._zone, self.newest_first, notes))

    def _check_known_columns(self, issue_columns: list[int]) -> None:
        """Refuses, or warns of, each way in which a value could be seen before it was known."""
        table = self.table
        if both := sorted(set(self._known_columns) & set(self.value_columns)):
            raise TercetError(f"--known: {table.describe(both)} is what is predicted, so it cannot be known in advance")
        if issue_columns and (both := sorted(set(self._known_columns) & set(self._covariate_columns))):
            raise TercetError(
                f"--channels takes no account of when {table.describe(both)} was issued: give only --known"
            )
        note_issue_columns(table, issue_columns, self.spare_columns(CellKind.DATE))

    def _parse_chunk(self, chunk: pl.DataFrame, extra: dict[str, int]) -> pl.DataFrame:
        time_cells = self.time_parser.cells(chunk)
        times = self.time_parser.parse(time_cells, chunk)
        numbers = {index: parser.parse(chunk[str(index)]) for index, parser in self._number_parsers.items()}
        if self.is_wide:
            matrix = self._parse_wide_values(chunk, numbers)
            target = pl.Series(np.fmax.reduce(matrix), nan_to_null=True)  # shows only whether the row has any value
        else:
            target = numbers[self.value_columns[0]].values
        channels = [target]
        for index in self._covariate_columns:
            values = numbers[index].values
            # The rows that hold the future of a known input are no ticks.
            channels.append(values.set(target.is_null(), None) if index in self._known_columns else values)
        frame = chunk.select(
            LINE,
            *(channel.alias(str(number)) for number, channel in enumerate(channels)),
            series=self._series(),
            time=times.us,
            is_local=times.is_local,
        )
        is_usable = self._find_usable_rows(chunk, frame, time_cells, numbers)
        extra_cells = {name: chunk[str(index)].cast(pl.String) for name, index in extra.items()}
        frame = frame.with_columns(zone=pl.lit(times.zones, pl.String), **extra_cells)
        if is_usable is not None:
            frame = frame.filter(is_usable)
        if not self.is_wide:
            return frame
        return self._unpivot(frame, matrix if is_usable is None else matrix[:, is_usable.to_numpy()])

    def _series(self) -> pl.Expr:
        if self.series_columns:
            return series_cells(self.series_columns)
        file_name = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", self.table.label)).stem
        return pl.lit(self._columns.name.replace(FILE_PLACEHOLDER, file_name))

    def _parse_wide_values(self, chunk: pl.DataFrame, numbers: dict[int, ParsedNumbers]) -> np.ndarray:
        """Returns the values as (columns, rows). Stacked columns with an unreadable cell are added to `numbers`."""
        by_column = {index: parsed.values.to_numpy() for index, parsed in numbers.items()}
        height = len(chunk)
        if self._stack_parser and height:
            cells = chunk[list(map(str, self._stacked_columns))].unpivot()["value"].rechunk()
            values, unreadable = self._stack_parser.parse(cells)
            by_column |= zip(self._stacked_columns, values.to_numpy().reshape(-1, height), strict=True)
            if unreadable is not None:
                for position in np.unique(unreadable.arg_true().to_numpy() // height).tolist():
                    rows = slice(position * height, (position + 1) * height)
                    numbers[self._stacked_columns[position]] = ParsedNumbers(values[rows], unreadable[rows])
        return np.array([by_column.get(index, []) for index in self.value_columns])

    def _unpivot(self, frame: pl.DataFrame, matrix: np.ndarray) -> pl.DataFrame:
        """Makes a row of each cell of a wide table that has a value, or a covariate beside it."""
        is_kept = ~np.isnan(matrix.T)
        for channel in range(1, 1 + len(self._covariate_columns)):
            is_kept |= frame[str(channel)].is_not_null().to_numpy()[:, None]
        rows, columns = np.nonzero(is_kept)
        names = pl.Series(list(map(self.table.name, self.value_columns))).gather(columns)
        has_prefix = self.series_columns or FILE_PLACEHOLDER in self._columns.name
        return frame[rows].with_columns(
            pl.Series(TARGET, matrix[columns, rows], nan_to_null=True),
            series=pl.col("series") + "/" + names if has_prefix else names,
        )

    def _find_usable_rows(
        self, chunk: pl.DataFrame, frame: pl.DataFrame, time_cells: pl.Series, numbers: dict[int, ParsedNumbers]
    ) -> pl.Series | None:
        """Returns which rows are ticks, or None if the chunk is flawless.

        Titles, totals and rows without values are skipped. A row that should be a tick and is not raises TercetError,
        unless the user gave `--bad-rows skip`.
        """
        misaligned = chunk[MISALIGNED].fill_null(False) if MISALIGNED in chunk.columns else None
        has_nulls = any(column.has_nulls() for column in chain(frame, (parsed.values for parsed in numbers.values())))
        if not has_nulls and (misaligned is None or not misaligned.any()):
            return None
        rows = _RowFilter(self.table, chunk[LINE], is_strict=self._columns.bad_rows == "stop")
        time_texts = time_cells.cast(pl.String).str.strip_chars().fill_null("")
        is_blank_time = time_texts == ""
        lacks_time = frame["time"].is_null()
        lacks_value = frame.select(pl.all_horizontal(pl.col(r"^\d+$").is_null())).to_series()

        rows.is_usable &= ~(lacks_value & is_blank_time)  # empty rows are not reported
        is_words = ~is_blank_time & ~time_texts.str.contains(r"\d")
        is_caption = is_words | time_texts.str.contains(r"(?i)^(#|total|sum|mean|average)")
        is_unnamed_total = is_blank_time & (chunk[LINE] == chunk[LINE].filter(rows.is_usable).max())
        rows.skip(lacks_time & (lacks_value | is_caption | is_unnamed_total), "row{s} without a time", time_texts)
        if misaligned is not None:
            error = "is in a row whose cells do not line up with the header. Quote cells that hold the separator"
            rows.skip(misaligned, "row{s} out of line with the header", time_texts, error)
        bad_times = time_texts.filter(lacks_time & rows.is_usable)
        if len(bad_times):
            error = self.time_parser.explain_failure(bad_times[0])
            rows.skip(lacks_time, "row{s} with an unreadable time", time_texts, error)
        for index, parsed in numbers.items():
            if parsed.unreadable is not None:
                error = (
                    f"in column {self.table.name(index)!r} is not a number like the others. "
                    "If it marks a missing one, give --missing"
                )
                rows.skip(parsed.unreadable, "row{s} with an unreadable number", chunk[str(index)], error)
        for index in self._known_columns:  # nor are those that hold only known inputs
            rows.is_usable &= ~lacks_value | numbers[index].values.is_null()
        rows.skip(lacks_value, "row{s} without a value", chunk[str(self.value_columns[0])])
        error = "is in a row that names no series. Name it"
        rows.skip(frame["series"].is_null(), "row{s} without a series", time_texts, error)
        for index, parsed in numbers.items():
            rows.count_missing_marks(chunk[str(index)], parsed.values)
        return rows.is_usable


class _RowFilter:
    """Tracks which rows of a chunk are still usable, and reports each of the others once."""

    def __init__(self, table: SourceTable, lines: pl.Series, is_strict: bool) -> None:
        self._table = table
        self._lines = lines
        self._is_strict = is_strict
        self.is_usable = pl.repeat(True, len(lines), eager=True)

    def skip(self, is_bad: pl.Series, what: str, cells: pl.Series, error: str = "") -> None:
        """Drops and counts these rows. If there is an `error` and the filter is strict, the first raises instead."""
        is_bad = is_bad.fill_null(False) & self.is_usable
        if not is_bad.any():
            return
        row = is_bad.arg_true()[0]
        where = self._table.locate(self._lines[row])
        cell = str(cells[row] or "")[:60]
        if error and self._is_strict:
            raise TercetError(f"{self._table.label}, {where}: {cell!r} {error}, or pass it over with --bad-rows skip")
        self._table.notes.skipped(int(is_bad.sum()), what, f"{where}, {cell!r}" if cell else where)
        self.is_usable &= ~is_bad

    def count_missing_marks(self, cells: pl.Series, values: pl.Series) -> None:
        """Counts the cells of usable rows that hold a mark such as `n/a`."""
        if cells.dtype != pl.String:
            return
        is_mark = self.is_usable & values.is_null() & (cells != "")
        if is_mark.any():
            row = is_mark.arg_true()[0]
            example = f"{self._table.locate(self._lines[row])}, {cells[row]!r}"
            self._table.notes.skipped(int(is_mark.sum()), "cell{s} marked as missing", example)


def _find_channel(table: SourceTable, channel: Channel) -> int:
    """Returns a covariate's column. `tercet bars` writes `count:max` for one that has the name of a bar's field."""
    qualified = f"{channel.name}:{channel.aggregate}"
    return table.find(qualified if table.matches(qualified) else channel.name, "--channels")


def _stackable_columns(table: SourceTable, indices: list[int]) -> list[int]:
    """Returns the columns to parse as one, if there are so many that a call for each would dominate the cost."""
    plain = [index for index in indices if table.kinds[index] is not CellKind.TEXT]
    is_worthwhile = len(plain) > _MANY_COLUMNS and len({table.sample[index].dtype for index in plain}) == 1
    return plain if is_worthwhile else []
