"""Turns one table's rows into ticks, and decides which rows are skipped and which stop the reading."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from ..schemas.settings.layout import Channel
from .cells import CellKind
from .columns import find_values, series_cells
from .formats import reading
from .numbers import NumberReader, Numbers
from .tables import LINE, MISSHAPEN, SourceTable
from .times import TimeReader
from .zones import place_in_zone

FILE_NAME = "{file}"
"""In `--name`, this stands for the file's name."""
_MANY_COLUMNS = 64


def _find_channel(table: SourceTable, channel: Channel) -> int:
    """`tercet bars` adds the aggregate to a covariate whose name is also that of a bar's field, such as `count`."""
    spelled = f"{channel.name}:{channel.aggregate}"
    return table.find(spelled if table.matches(spelled) else channel.name, "--channels")


class RowReader:
    def __init__(
        self, table: SourceTable, columns: Columns, feed: Feed, series: list[str], label: str | None = None
    ) -> None:
        self.table = table
        self._columns = columns
        self._zone = feed.timezone
        self.times = TimeReader(table, columns, feed.timezone)
        self.series = [table.find(name, "--series") for name in series]
        self._covariates = [_find_channel(table, channel) for channel in feed.channels]
        for index in (index for index in self._covariates if table.kinds[index] is CellKind.EMPTY):
            table.notes.warn(f"channel {table.name(index)!r} has no numbers in the first rows")
        self._label = {"label": table.find(label, "--label")} if label else {}
        taken = [*self.times.used, *self._covariates, *self.series, *self._label.values()]
        self.values, self.is_wide = find_values(table, columns, taken)
        self.used = {*taken, *self.values}
        """The columns that have a role."""
        # Reading thousands of columns one by one would take longer than their cells do.
        plain = [index for index in self.values if table.kinds[index] is not CellKind.TEXT]
        self._stacked = plain if len(plain) > _MANY_COLUMNS and len({table.sample[i].dtype for i in plain}) == 1 else []
        self._stack_reader = NumberReader(table, plain[0], columns, look_for_codes=False) if self._stacked else None
        single = sorted(set(self.values) - set(self._stacked)) + self._covariates
        self._numbers = {index: NumberReader(table, index, columns) for index in single}
        self.newest_first = False
        """Known once the first frame is out."""

    def frames(self, extra: dict[str, int] | None = None) -> Iterator[pl.DataFrame]:
        """In the table's order: `series`, `time`, `line`, and the channels as `0`, `1`...

        Every row has a value in some channel. The `extra` columns come too, as text, and so does a `label` column.
        """
        self.table.notes.restart()
        extra = self._label | (extra or {})
        with reading(self.table.label):
            chunks = self.table.chunks([*self.used, *extra.values()])
            frames = filter(len, (self._frame(chunk, extra) for chunk in chunks))
            if (first := next(frames, None)) is None:
                return
            steps = first.head(50_000).select(pl.col("time").diff().over("series")).to_series()
            self.newest_first = (steps < 0).sum() > 2 * (steps > 0).sum()
            if self.newest_first:
                self.table.notes.found("newest first")
            yield from filter(
                len, place_in_zone(chain([first], frames), self._zone, self.newest_first, self.table.notes)
            )

    def _frame(self, chunk: pl.DataFrame, extra: dict[str, int]) -> pl.DataFrame:
        time_cells = self.times.cells(chunk)
        times = self.times.read(time_cells, chunk)
        numbers = {index: reader.read(chunk[str(index)]) for index, reader in self._numbers.items()}
        block = self._read_values(chunk, numbers) if self.is_wide else None
        name = self._columns.name.replace(FILE_NAME, Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", self.table.label)).stem)
        frame = chunk.select(
            LINE,
            series=series_cells(self.series) if self.series else pl.lit(name),
            time=times.us,
            is_local=times.is_local,
            **{key: pl.col(str(index)).cast(pl.String) for key, index in extra.items()},
        )
        # In a wide table, any of a row's values stands for them all, until the row is known to be usable.
        value = numbers[self.values[0]].values if block is None else pl.Series(np.fmax.reduce(block), nan_to_null=True)
        channels = [value, *(numbers[index].values for index in self._covariates)]
        frame = frame.with_columns(channel.alias(str(place)) for place, channel in enumerate(channels))
        usable = self._usable(chunk, frame.drop(extra), time_cells, numbers)
        frame = frame.with_columns(place=pl.lit(times.places, pl.String)).filter(usable)
        return frame if block is None else self._long(frame, block if usable is True else block[:, usable.to_numpy()])

    def _read_values(self, chunk: pl.DataFrame, numbers: dict[int, Numbers]) -> np.ndarray:
        """By column, then row. Stacked columns that have an unreadable cell are added to `numbers`."""
        by_column = {index: read.values.to_numpy() for index, read in numbers.items()}
        if self._stack_reader and len(chunk):
            cells = chunk[list(map(str, self._stacked))].unpivot()["value"].rechunk()
            values, unreadable = self._stack_reader.read(cells)
            by_column |= zip(self._stacked, values.to_numpy().reshape(-1, len(chunk)), strict=True)
            if unreadable is not None:
                for place in np.unique(unreadable.arg_true().to_numpy() // len(chunk)).tolist():
                    rows = slice(place * len(chunk), (place + 1) * len(chunk))
                    numbers[self._stacked[place]] = Numbers(values[rows], unreadable[rows])
        return np.array([by_column.get(index, []) for index in self.values])

    def _long(self, frame: pl.DataFrame, block: np.ndarray) -> pl.DataFrame:
        """A row for each cell of a wide table that has a value, or a covariate beside it."""
        is_kept = ~np.isnan(block.T)
        for place in range(len(self._covariates)):
            is_kept |= frame[str(1 + place)].is_not_null().to_numpy()[:, None]
        rows, places = np.nonzero(is_kept)
        names = pl.Series(list(map(self.table.name, self.values))).gather(places)
        has_prefix = self.series or FILE_NAME in self._columns.name
        return frame[rows].with_columns(
            pl.Series("0", block[places, rows], nan_to_null=True),
            series=pl.col("series") + "/" + names if has_prefix else names,
        )

    def _usable(
        self, chunk: pl.DataFrame, frame: pl.DataFrame, time_cells: pl.Series, numbers: dict[int, Numbers]
    ) -> pl.Series | Literal[True]:
        """Titles, totals and rows without values are skipped. What should be a tick and is not stops the reading."""
        misshapen = chunk[MISSHAPEN].fill_null(False) if MISSHAPEN in chunk.columns else None
        has_gaps = any(column.has_nulls() for column in chain(frame, (read.values for read in numbers.values())))
        if not has_gaps and (misshapen is None or not misshapen.any()):
            return True
        table = self.table
        lines = chunk[LINE]
        usable = pl.repeat(True, len(chunk), eager=True)

        def skip(rows: pl.Series, what: str, cells: pl.Series, complaint: str = "") -> None:
            nonlocal usable
            rows = rows.fill_null(False) & usable
            if rows.any():
                row = rows.arg_true()[0]
                place = table.place(lines[row])
                cell = str(cells[row] or "")[:60]
                if complaint and self._columns.bad_rows == "stop":
                    raise TercetError(
                        f"{table.label}, {place}: {cell!r} {complaint}, or pass it over with --bad-rows skip"
                    )
                table.notes.skipped(int(rows.sum()), what, f"{place}, {cell!r}" if cell else place)
                usable &= ~rows

        written = time_cells.cast(pl.String).str.strip_chars().fill_null("")
        untimed = frame["time"].is_null()
        valueless = frame.select(pl.all_horizontal(pl.col(r"^\d+$").is_null())).to_series()
        usable &= ~(valueless & (written == ""))  # empty rows are not worth a word
        is_label = (written != "") & ~written.str.contains(r"\d") | written.str.contains(
            r"(?i)^(#|total|sum|mean|average)"
        )
        is_last = lines == lines.filter(usable).max()
        skip(untimed & (valueless | is_label | (is_last & (written == ""))), "row{s} without a time", written)
        if misshapen is not None:
            complaint = "is in a row whose cells do not line up with the header. Quote cells that hold the separator"
            skip(misshapen, "row{s} out of line with the header", written, complaint)
        if (untimed & usable).any():
            skip(
                untimed,
                "row{s} with an unreadable time",
                written,
                self.times.complaint(written.filter(untimed & usable)[0]),
            )
        for index, read in numbers.items():
            if read.unreadable is not None:
                complaint = (
                    f"in column {table.name(index)!r} is not a number like the others. "
                    "If it marks a missing one, give --missing"
                )
                skip(read.unreadable, "row{s} with an unreadable number", chunk[str(index)], complaint)
        skip(valueless, "row{s} without a value", chunk[str(self.values[0])])
        skip(frame["series"].is_null(), "row{s} without a series", written, "is in a row that names no series. Name it")
        for index, read in numbers.items():
            cells = chunk[str(index)]
            if cells.dtype == pl.String and (words := usable & read.values.is_null() & (cells != "")).any():
                row = words.arg_true()[0]
                table.notes.skipped(
                    int(words.sum()), "cell{s} marked as missing", f"{table.place(lines[row])}, {cells[row]!r}"
                )
        return usable
