"""Opens a file or a frame as a table. A file's content decides its format, and its name plays no part.

Workbooks, Parquet and data frames are opened here. Text goes on to `csv_layout` or `json_tables`.
"""

import io
import os
import re
from base64 import b64decode
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineWorkbook

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from .csv_layout import delimited_table, find_header
from .json_tables import json_table
from .sources import HEAD_BYTES, HEAD_ROWS, SourceFile, TextFile, translate_errors
from .tables import NoDataError, Notes, SourceTable, flatten_structs, frame_table

_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip, or the older compound file
_PARQUET_MAGIC = b"PAR1"
_JSON_STARTS = ("{", "[{", "[[")

_HALF_SECOND = timedelta(seconds=0.5)
_MAX_DRIFT_S = 0.05
_MAX_DRIFT_PER_ROW_S = 0.0025

_IGNORE_ZONE_ERRORS = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def open_table(source: Any, columns: Columns) -> SourceTable:
    """Opens a `SourceFile` or a frame. Raises TercetError if it cannot be read or has no rows."""
    label = source.label if isinstance(source, SourceFile) else "the frame"
    with translate_errors(label):
        if isinstance(source, SourceFile):
            table = _open_file(source, columns)
        else:
            table = frame_table(label, _as_lazy_frame(source))
        if not table.columns:
            raise NoDataError(f"{label} is empty")
        if columns.columns:
            _name_columns(table, columns.columns)
        _ = table.kinds  # reads the first chunk, so that its errors are raised here
    return table


def _name_columns(table: SourceTable, names: Sequence[str]) -> None:
    if any(table.columns):
        table.notes.detected("has a header, so --columns is not used")
    elif len(names) != len(table.columns):
        raise TercetError(f"--columns has {len(names)} names, and {table.label} has {len(table.columns)}")
    else:
        table.columns = list(names)


def _open_file(file: SourceFile, columns: Columns) -> SourceTable:
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
        if head.startswith(_WORKBOOK_MAGIC):
            return _workbook_table(file.label, head + stream.read(), columns.sheet)
        if head.startswith(_PARQUET_MAGIC):
            with file.path.open("rb") as stored:
                is_compressed = stored.read(len(_PARQUET_MAGIC)) != _PARQUET_MAGIC
            return frame_table(file.label, _scan_parquet(head + stream.read() if is_compressed else file.path))
    return _text_table(file, head, columns.encoding)


def _text_table(file: SourceFile, head: bytes, encoding: str | None) -> SourceTable:
    text = TextFile(file, head, encoding)
    with text.open() as stream:
        is_json = "".join(stream.read(2000).split()).startswith(_JSON_STARTS)
    table = json_table(text) if is_json else delimited_table(text)
    if text.is_guess:
        table.notes.warn(f"read as {text.encoding} text. If its names look garbled, name the right one with --encoding")
    elif not encoding and not text.is_utf8:
        table.notes.detected(f"{text.encoding} text")
    return table


def _workbook_table(label: str, content: bytes, sheet_name: str | None) -> SourceTable:
    """Opens the named sheet, or else the one with the most rows, since a cover sheet often comes first."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [name for name in book.sheet_names if sheet_name is None or name.casefold() == sheet_name.casefold()]
    if not names:
        raise TercetError(f"{label} has no sheet {sheet_name!r}: give --sheet one of {', '.join(book.sheet_names)}")
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheet = max(sheets, key=lambda sheet: sheet.height)
    columns = map(_round_drifting_times, zip(*sheet.to_python(skip_empty_area=False), strict=True))
    table = _grid_table(label, [list(map(_cell_text, row)) for row in zip(*columns, strict=True)])
    if others := [other.name for other in sheets if other.height and other is not sheet]:
        table.notes.detected(f"sheet {sheet.name!r} (--sheet chooses another: {', '.join(map(repr, others))})")
    return table


def _grid_table(label: str, rows: list[list[str]]) -> SourceTable:
    notes = Notes()
    start, names, header_rows = find_header(rows[:HEAD_ROWS], notes)
    body = rows[start:]
    columns = list(zip_longest(*body, fillvalue=""))
    columns += [("",) * len(body)] * (len(names) - len(columns))
    names = names + [""] * (len(columns) - len(names))
    series = [pl.Series(str(index), cells, pl.String).replace("", None) for index, cells in enumerate(columns)]
    table = frame_table(label, pl.DataFrame(series).lazy(), names, first_row=start + 1)
    table.notes = notes
    table.header_rows = header_rows
    table.preamble = rows[:start]
    return table


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _round_drifting_times(cells: Sequence[Any]) -> Sequence[Any]:
    """Rounds a column's times to the second if they drift slowly off it, as those that a formula filled down do.

    A spreadsheet shows such times rounded. Measured fractions of a second jump from row to row, and are kept.
    """
    if not any(getattr(cell, "microsecond", 0) for cell in cells):
        return cells
    fractions_s = np.array([getattr(cell, "microsecond", 0) / 1e6 for cell in cells if isinstance(cell, date | time)])
    errors_s = (fractions_s + 0.5) % 1 - 0.5
    is_small = np.abs(errors_s) <= _MAX_DRIFT_S
    is_slow = np.median(np.abs(np.diff(errors_s, prepend=errors_s[0]))) <= _MAX_DRIFT_PER_ROW_S
    if not (is_slow and (is_small[0] or is_small[-1])):
        return cells
    rounded = list(map(_round_to_second, cells))
    is_finer_than_seconds = 2 * len(set(rounded)) < len(set(cells))
    return cells if is_finer_than_seconds else rounded


def _round_to_second(cell: Any) -> Any:
    if isinstance(cell, datetime):
        return (cell + _HALF_SECOND).replace(microsecond=0)
    if isinstance(cell, time):
        rounded = _round_to_second(datetime.combine(date.min, cell))
        return rounded.time() if rounded.date() == date.min else "24:00:00"
    return cell


def _scan_parquet(source: Path | bytes) -> pl.LazyFrame:
    """Scans a Parquet file, with its instants in UTC whatever zone they were stored with."""
    arrow_schema = b64decode(pl.read_parquet_metadata(source).get("ARROW:schema", ""))
    if not re.search(rb"[-+]\d\d(?!:00)(:?\d\d)?\0", arrow_schema):
        return _scan_in_utc(source)
    # Arrow allows a zone such as +05:30, on which polars panics unless this variable is set. It must not stay set in a
    # program that uses polars itself, so the file is read at once.
    was_set = _IGNORE_ZONE_ERRORS in os.environ
    os.environ.setdefault(_IGNORE_ZONE_ERRORS, "1")
    try:
        return _scan_in_utc(source).collect().lazy()
    finally:
        if not was_set:
            del os.environ[_IGNORE_ZONE_ERRORS]


def _scan_in_utc(source: Path | bytes) -> pl.LazyFrame:
    frame = flatten_structs(pl.scan_parquet(source, glob=False))
    footer = _parquet_footer(source)
    instants = [
        pl.col(name).cast(pl.Int64).cast(pl.Datetime(dtype.time_unit, "UTC"))
        for name, dtype in frame.collect_schema().items()
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or _is_int96_instant(footer, name))
    ]
    return frame.with_columns(instants)


def _parquet_footer(source: Path | bytes) -> bytes:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        end = file.seek(-8, os.SEEK_END)  # the footer is followed by its length and the magic number
        length = min(int.from_bytes(file.read(4), "little"), end)
        file.seek(end - length)
        return file.read(length)


def _is_int96_instant(footer: bytes, name: str) -> bool:
    """Returns whether a column is INT96, in which Spark and Hive store UTC without saying so.

    A file from Arrow is exempt, since its schema states the zone. Polars does not expose physical types, so this finds
    the column's SchemaElement in Thrift's compact encoding: the type, perhaps a length, the repetition and the name.
    """
    stored_names = (name.encode(), name.rpartition(".")[2].encode())  # a nested field is stored under its own name
    names = b"|".join(re.escape(bytes([len(stored) % 128]) + stored) for stored in stored_names)
    element = rb"\x15\x06(?:\x15.\x15.|\x25.)\x18(?:" + names + b")"
    return b"ARROW:schema" not in footer and bool(re.search(element, footer, re.DOTALL))


def _as_lazy_frame(frame: Any) -> pl.LazyFrame:
    """Converts a polars or pandas frame. A pandas index becomes a column, unless it only counts the rows."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not hasattr(frame, "reset_index"):
        raise TercetError(f"cannot read a {type(frame).__name__}: give a path, or a pandas or polars frame")
    if frame.ndim == 1:
        frame = frame.to_frame(frame.name or "value")
    is_row_count = frame.index.names == [None] and frame.index.dtype.kind == "i"
    frame = frame.reset_index(drop=is_row_count or set(frame.index.names) <= set(frame.columns))
    return pl.DataFrame([_from_pandas(name, column) for name, column in frame.items()]).lazy()


def _from_pandas(name: Any, column: Any) -> pl.Series:
    """Converts one column. Polars' own conversion needs pyarrow, which pandas users may not have."""
    name = " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
    if getattr(column.dtype, "tz", None):
        return pl.Series(name, column.dt.tz_convert(None).to_numpy("M8[us]")).dt.replace_time_zone("UTC")
    if column.dtype.kind in "iufbM":
        values = column.to_numpy()
        if values.dtype.kind != "O":  # as it is for a nullable type with missing values
            return pl.Series(name, values.astype("M8[us]") if values.dtype.kind == "M" else values, nan_to_null=True)
    strings = pl.Series(name, column.astype(str).to_numpy(object, na_value="").tolist(), pl.String)
    return strings.set(pl.Series(column.isna().to_numpy()), None)
