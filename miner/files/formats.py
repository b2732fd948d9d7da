"""Opens a source as a table, by what it holds and not by its name."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from ...schemas.errors import TercetError
from ...schemas.settings import Columns
from .delimited import delimited_table
from .heading import HEAD_ROWS, find_heading
from .json_lines import json_lines_table
from .notes import Notes
from .sources import File
from .table import Table, frame_table
from .text import Text

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DAMAGE = (pl.exceptions.PolarsError, CalamineError, OSError, EOFError, csv.Error, json.JSONDecodeError)
_DECOMPRESSORS = re.compile(r"zip|zlib|lzma|zstd")  # by name, because xopen picks its modules by platform


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns a library's complaint about the data into a user's error."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, _DAMAGE) or _DECOMPRESSORS.search(type(error).__module__)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise TercetError(f"cannot read {label}: {cause}") from None


def open_table(source: Any, columns: Columns) -> Table:
    """`source` is a `File` or a frame."""
    label = source.label if isinstance(source, File) else "the frame"
    with reading(label):
        table = _open_file(source, columns) if isinstance(source, File) else frame_table(label, _from_frame(source))
        if not table.columns:
            raise TercetError(f"{label} is empty")
        if columns.columns and any(table.columns):
            table.notes.found("has a header, so --columns is not used")
        elif columns.columns:
            if len(columns.columns) != len(table.columns):
                raise TercetError(f"--columns has {len(columns.columns)} names, and {label} has {len(table.columns)}")
            table.columns = list(columns.columns)
        _ = table.kinds
    return table


def _open_file(file: File, columns: Columns) -> Table:
    with file.open() as stream:
        start = stream.read(1 << 16)
        if start.startswith(_WORKBOOK_MARKS):
            return _workbook_table(file.label, start + stream.read(), columns.sheet)
        if start.startswith(b"PAR1"):
            with file.path.open("rb") as stored:
                is_packed = stored.read(4) != b"PAR1"
            return frame_table(
                file.label, pl.scan_parquet(start + stream.read() if is_packed else file.path, glob=False)
            )
    text = Text(file, start, columns.encoding)
    with text.open() as lines:
        opening = "".join(lines.read(200).split())
        lines.seek(0)
        records = json.load(lines) if opening.startswith(("[{", "[[")) else None
    if records:
        table = _json_array_table(file.label, records)
    else:
        table = json_lines_table(text) if opening.startswith("{") else delimited_table(text)
    if text.encoding != "UTF-8" and not columns.encoding:
        table.notes.found(f"{text.encoding} text")
    return table


def _json_array_table(label: str, records: list[Any]) -> Table:
    if all(isinstance(record, list) for record in records):
        return _grid_table(label, records)
    if not all(isinstance(record, dict) for record in records):
        raise TercetError(f"{label} is not a JSON array of objects, or of rows")
    return frame_table(label, pl.json_normalize(records, strict=False, infer_schema_length=None).lazy())


def _workbook_table(label: str, content: bytes, wanted: str | None) -> Table:
    """Without a name, the sheet with the most rows: a cover sheet often comes first."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [name for name in book.sheet_names if wanted is None or name.casefold() == wanted.casefold()]
    if not names:
        raise TercetError(f"{label} has no sheet {wanted!r}: give --sheet one of {', '.join(book.sheet_names)}")
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheet = max(sheets, key=lambda sheet: sheet.height)
    table = _grid_table(label, sheet.to_python(skip_empty_area=False))
    if others := [other.name for other in sheets if other.height and other is not sheet]:
        table.notes.found(f"sheet {sheet.name!r} (--sheet chooses another: {', '.join(map(repr, others))})")
    return table


def _grid_table(label: str, cells: list[list[Any]]) -> Table:
    def spelled(cell: Any) -> str:
        return repr(cell).removesuffix(".0") if isinstance(cell, float) else "" if cell is None else str(cell)

    rows, notes = [list(map(spelled, row)) for row in cells], Notes()
    start, names, other_names = find_heading(rows[:HEAD_ROWS], notes)
    body = list(zip_longest(*rows[start:], fillvalue=""))
    body += [("",) * len(rows[start:])] * (len(names) - len(body))
    frame = pl.DataFrame(
        [pl.Series(str(index), column, pl.String).replace("", None) for index, column in enumerate(body)]
    )
    table = frame_table(label, frame.lazy(), names + [""] * (len(body) - len(names)), start + 1)
    table.notes, table.other_names = notes, other_names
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
