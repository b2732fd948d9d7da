"""Opens a source as a table, by what it holds and not by its name."""

import csv
import io
import os
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from .csv_layout import delimited_table, find_heading
from .json_tables import is_json_lines, json_document_table, json_lines_table
from .sources import HEAD_ROWS, File, Text
from .tables import Notes, NotTheTableError, SourceTable, frame_table, unnested

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DAMAGE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    CalamineError,
    OSError,
    EOFError,
    UnicodeEncodeError,
    csv.Error,
)
_DECOMPRESSORS = re.compile(r"zip|zlib|lzma|zstd")  # by name, because xopen picks its modules by platform


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns a library's complaint about the data into a user's error."""
    try:
        yield
    except RecursionError:
        raise TercetError(f"{label} is nested too deeply to be a table") from None
    except (Exception, pl.exceptions.PanicException) as error:
        if not (isinstance(error, _DAMAGE) or _DECOMPRESSORS.search(type(error).__module__)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise TercetError(f"cannot read {label}: {cause}") from None


def open_table(source: Any, columns: Columns) -> SourceTable:
    """`source` is a `File` or a frame."""
    label = source.label if isinstance(source, File) else "the frame"
    with reading(label):
        table = _open_file(source, columns) if isinstance(source, File) else frame_table(label, _from_frame(source))
        if not table.columns:
            raise NotTheTableError(f"{label} is empty")
        if columns.columns and any(table.columns):
            table.notes.found("has a header, so --columns is not used")
        elif columns.columns:
            if len(columns.columns) != len(table.columns):
                raise TercetError(f"--columns has {len(columns.columns)} names, and {label} has {len(table.columns)}")
            table.columns = list(columns.columns)
        _ = table.kinds
    return table


def _open_file(file: File, columns: Columns) -> SourceTable:
    with file.open() as stream:
        start = stream.read(1 << 16)
        if start.startswith(_WORKBOOK_MARKS):
            return workbook_table(file.label, start + stream.read(), columns.sheet)
        if start.startswith(b"PAR1"):
            with file.path.open("rb") as stored:
                is_packed = stored.read(4) != b"PAR1"
            return frame_table(file.label, scan_parquet(start + stream.read() if is_packed else file.path))
    text = Text(file, start, columns.encoding)
    with text.open() as lines:
        opening = "".join(lines.read(2000).split())
    if not opening.startswith(("{", "[{", "[[")):
        table = delimited_table(text)
    else:
        table = json_lines_table(text) if is_json_lines(text) else json_document_table(text)
    if text.is_guess:
        table.notes.warn(f"read as {text.encoding} text. If its names look garbled, name the right one with --encoding")
    elif text.encoding != "UTF-8" and not columns.encoding:
        table.notes.found(f"{text.encoding} text")
    return table


def _from_frame(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not hasattr(frame, "reset_index"):
        raise TercetError(f"cannot read a {type(frame).__name__}: give a path, or a pandas or polars frame")
    if frame.ndim == 1:
        frame = frame.to_frame(frame.name or "value")
    is_count = frame.index.names == [None] and frame.index.dtype.kind == "i"
    frame = frame.reset_index(drop=is_count or set(frame.index.names) <= set(frame.columns))
    return pl.DataFrame([_from_pandas(name, column) for name, column in frame.items()]).lazy()


def _from_pandas(name: Any, column: Any) -> pl.Series:
    """Polars' own conversion needs pyarrow, which pandas users may not have."""
    name = " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
    if getattr(column.dtype, "tz", None):
        return pl.Series(name, column.dt.tz_convert(None).to_numpy("M8[us]")).dt.replace_time_zone("UTC")
    if column.dtype.kind in "iufbM" and (values := column.to_numpy()).dtype.kind != "O":
        return pl.Series(name, values.astype("M8[us]") if values.dtype.kind == "M" else values, nan_to_null=True)
    return pl.Series(name, column.astype(str).to_numpy(object, na_value="").tolist(), pl.String).set(
        pl.Series(column.isna().to_numpy()), None
    )


# MERGED miner/files/workbooks.py: Excel and OpenDocument workbooks.

_SECOND = timedelta(seconds=1)
_MOST_DRIFT_S = 0.05
_MOST_DRIFT_A_ROW_S = 0.0025


def workbook_table(label: str, content: bytes, wanted: str | None) -> SourceTable:
    """Without a name, the sheet with the most rows: a cover sheet often comes first."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [name for name in book.sheet_names if wanted is None or name.casefold() == wanted.casefold()]
    if not names:
        raise TercetError(f"{label} has no sheet {wanted!r}: give --sheet one of {', '.join(book.sheet_names)}")
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheet = max(sheets, key=lambda sheet: sheet.height)
    columns = map(_without_drift, zip(*sheet.to_python(skip_empty_area=False), strict=True))
    table = _grid_table(label, list(zip(*columns, strict=True)))
    if others := [other.name for other in sheets if other.height and other is not sheet]:
        table.notes.found(f"sheet {sheet.name!r} (--sheet chooses another: {', '.join(map(repr, others))})")
    return table


def _without_drift(cells: Sequence[Any]) -> Sequence[Any]:
    """Times that were filled down by a formula creep off the second, and a spreadsheet shows them rounded.

    Fractions that were measured differ from row to row, and are kept.
    """
    if not any(getattr(cell, "microsecond", 0) for cell in cells):
        return cells
    rows = [row for row, cell in enumerate(cells) if isinstance(cell, date | time)]
    errors_s = np.array([(getattr(cells[row], "microsecond", 0) / 1e6 + 0.5) % 1 - 0.5 for row in rows])
    is_small = np.abs(errors_s) <= _MOST_DRIFT_S
    is_creeping = np.median(np.abs(np.diff(errors_s, prepend=errors_s[0]))) <= _MOST_DRIFT_A_ROW_S
    if not (is_creeping and (is_small[0] or is_small[-1])):
        return cells
    rounded = list(map(_to_the_second, cells))
    is_finer_than_seconds = 2 * len(set(rounded)) < len(set(cells))
    return cells if is_finer_than_seconds else rounded


def _to_the_second(cell: Any) -> Any:
    if isinstance(cell, datetime):
        return (cell + _SECOND / 2).replace(microsecond=0)
    if isinstance(cell, time):
        rounded = _to_the_second(datetime.combine(date.min, cell))
        return rounded.time() if rounded.date() == date.min else "24:00:00"
    return cell


def _grid_table(label: str, cells: Sequence[Sequence[Any]]) -> SourceTable:
    def spelled(cell: Any) -> str:
        return repr(cell).removesuffix(".0") if isinstance(cell, float) else "" if cell is None else str(cell)

    rows = [list(map(spelled, row)) for row in cells]
    notes = Notes()
    start, names, other_names = find_heading(rows[:HEAD_ROWS], notes)
    body = list(zip_longest(*rows[start:], fillvalue=""))
    body += [("",) * len(rows[start:])] * (len(names) - len(body))
    frame = pl.DataFrame(
        [pl.Series(str(index), column, pl.String).replace("", None) for index, column in enumerate(body)]
    )
    table = frame_table(label, frame.lazy(), names + [""] * (len(body) - len(names)), start + 1)
    table.notes = notes
    table.other_names = other_names
    table.preamble = rows[:start]
    return table


# MERGED miner/files/parquet.py: Parquet files, with their timestamps as their writers meant them.

_IGNORE_ZONES = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def scan_parquet(source: Path | bytes) -> pl.LazyFrame:
    """Instants come out in UTC, whatever zone they were stored with."""
    arrow_schema = b64decode(pl.read_parquet_metadata(source).get("ARROW:schema", ""))
    if not re.search(rb"[-+]\d\d(?!:00)(:?\d\d)?\0", arrow_schema):
        return _scan_in_utc(source)
    # Arrow allows a zone such as +05:30, on which polars panics unless this is set. It must not stay set in a program
    # that uses polars itself, so the file is read at once.
    was_set = _IGNORE_ZONES in os.environ
    os.environ.setdefault(_IGNORE_ZONES, "1")
    try:
        return _scan_in_utc(source).collect().lazy()
    finally:
        if not was_set:
            del os.environ[_IGNORE_ZONES]


def _scan_in_utc(source: Path | bytes) -> pl.LazyFrame:
    frame = unnested(pl.scan_parquet(source, glob=False))
    footer = _footer(source)
    instants = [
        pl.col(name).cast(pl.Int64).cast(pl.Datetime(dtype.time_unit, "UTC"))
        for name, dtype in frame.collect_schema().items()
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or _is_int96_instant(footer, name))
    ]
    return frame.with_columns(instants)


def _footer(source: Path | bytes) -> bytes:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        end = file.seek(-8, os.SEEK_END)
        length = min(int.from_bytes(file.read(4), "little"), end)
        file.seek(end - length)
        return file.read(length)


def _is_int96_instant(footer: bytes, name: str) -> bool:
    """Spark and Hive store instants as INT96, which has no mark for UTC. Arrow's writers say what they mean.

    Polars does not tell physical types. This finds the column's SchemaElement in Thrift's compact encoding: the type,
    perhaps a length, the repetition and the name.
    """
    spellings = (name.encode(), name.rpartition(".")[2].encode())  # a nested field is stored under its own name
    names = b"|".join(re.escape(bytes([len(spelled) % 128]) + spelled) for spelled in spellings)
    element = rb"\x15\x06(?:\x15.\x15.|\x25.)\x18(?:" + names + b")"
    return b"ARROW:schema" not in footer and bool(re.search(element, footer, re.DOTALL))
