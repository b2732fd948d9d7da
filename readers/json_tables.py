"""JSON Lines. Nested fields are columns named by their dotted paths."""

import csv
import io
import json
import re
import weakref
from collections.abc import Iterator
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl

from ..schemas.errors import TercetError
from .cells import TIME_WORD, CellKind, kind_of
from .csv_layout import delimited_table
from .sources import MAX_LINE_CHARACTERS, File, Text, temporary_file
from .tables import LINE, SourceTable

FieldPath = tuple[str, ...]


def json_lines_table(text: Text, examples: list[dict[str, Any]] | None = None) -> SourceTable:
    """The columns are the fields of the examples, or of the first lines. Cells are text, so a type may change."""
    records = examples or _records(text.file.label, text.head(), 1)
    paths = list(dict.fromkeys(path for record in records for path in _paths(record)))
    parents = {path[:depth] for path in paths for depth in range(1, len(path))}
    paths = [path for path in paths if path not in parents]

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        schema = _schema([paths[index] for index in indices])
        line = 1
        cells = {
            str(index): reduce(lambda parent, name: parent.struct[name], paths[index][1:], pl.col(paths[index][0]))
            for index in indices
        }
        for block in text.blocks():
            try:
                chunk = pl.read_ndjson(block.encode(), schema=schema).select(**cells)
            except pl.exceptions.PolarsError:
                # Python says which line is wrong, and reads the NaN and Infinity that it writes. They become null.
                mended = msgspec.json.Encoder().encode_lines(_records(text.file.label, block.split("\n"), line))
                chunk = (
                    pl.read_ndjson(mended, schema=schema).select(**cells).head(block.count("\n") + (block[-1] != "\n"))
                )
            yield chunk.with_row_index(LINE, line)
            line += len(chunk)

    return SourceTable(text.file.label, list(map(".".join, paths)), read)


def _records(label: str, lines: list[str], first: int) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(lines, first):
        try:
            records.append(json.loads(line.strip() or "{}"))
        except (ValueError, RecursionError):
            records.append(None)
        if not isinstance(records[-1], dict):
            raise TercetError(f"{label}, line {number}: {line[:60]!r} is not a JSON object. Write one on each line")
    return records


def _paths(record: dict[str, Any]) -> Iterator[FieldPath]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((name, *path) for path in _paths(value))
        elif not isinstance(value, list):
            yield (name,)


def _schema(paths: list[FieldPath]) -> dict[str, Any]:
    below = {path[0]: [other[1:] for other in paths if other[0] == path[0] and other[1:]] for path in paths}
    return {name: pl.Struct(_schema(rest)) if rest else pl.String for name, rest in below.items()}


# MERGED miner/files/json_documents.py: JSON that is not JSON Lines. Its rows are found and copied to a temporary file, which is read as a table.

MAX_VALUE_CHARACTERS = 1 << 26
"""Of one JSON object, which is held whole. An array at the top is read an element at a time, and has no limit."""
_READ_CHARACTERS = 1 << 20
_MOST_DEPTH = 12
_EPOCH = re.compile(r"\d{10}(?:\d{3}){0,3}")
_CONTAINERS = frozenset([list, dict])
_BETWEEN_VALUES = re.compile(r"[\s,]*")

Row = dict[str, Any]


def is_json_lines(text: Text) -> bool:
    """Whether the first line is a whole object, and either a row itself or one of several lines."""
    with text.open() as file:
        lines = filter(str.strip, iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""))
        try:
            first = json.loads(next(lines, ""))
        except (ValueError, RecursionError):
            return False
        return isinstance(first, dict) and _rows_within(first, is_whole_document=not next(lines, None))[0] is first


def json_document_table(text: Text) -> SourceTable:
    label = text.file.label
    copy = temporary_file()
    with text.open() as file:
        is_array = file.read(_READ_CHARACTERS).lstrip().startswith("[")
    with text.open() as file:
        values = _values(file, label, is_array)
        first: Any = next(values, {})
        is_grid = isinstance(first, list)
        if is_grid:
            _write_grid(chain([first], values), copy, label)
        else:
            examples = _write_rows(first, values, is_array, copy, label)
    copy.flush()
    written = Text(File(label, Path(copy.name)), b"", "utf-8")
    table = delimited_table(written) if is_grid else json_lines_table(written, examples)
    weakref.finalize(written, copy.close)  # the table reads through `written`
    if isinstance(first, dict) and not is_array:
        table.preamble = list(_details(first))
    return table


def _values(file: IO[str], label: str, is_array: bool) -> Iterator[Any]:
    """The elements of an array, or the values that follow each other, with only one in memory."""
    decode = json.JSONDecoder().raw_decode
    text = file.read(_READ_CHARACTERS)
    place = text.index("[") + 1 if is_array else 0
    lines_before = 0
    while True:
        place = _BETWEEN_VALUES.match(text, place).end()  # type: ignore[union-attr]
        if is_array and text[place : place + 1] == "]":
            if rest := (text[place + 1 :] + file.read(_READ_CHARACTERS)).strip():
                raise TercetError(f"{label} goes on after the end of its JSON array, with {rest[:30]!r}")
            return
        try:
            value, place = decode(text, place)
        except json.JSONDecodeError as error:
            held = len(text) - place
            is_cut_off = error.pos > len(text) - 20 or error.msg.startswith("Unterminated")
            if is_cut_off and held >= MAX_VALUE_CHARACTERS:
                raise TercetError(
                    f"{label} has a JSON object of over {MAX_VALUE_CHARACTERS:,} characters. Save its rows as JSON "
                    "Lines or as one array, which may have any size"
                ) from None
            if is_cut_off and (more := file.read(min(3 * held + _READ_CHARACTERS, MAX_VALUE_CHARACTERS - held))):
                lines_before += text.count("\n", 0, place)
                text = text[place:] + more
                place = 0
            elif held or is_array:
                raise TercetError(f"{label}, line {lines_before + error.lineno}: not JSON: {error.msg}") from None
            else:
                return
        else:
            yield value


def _write_grid(rows: Iterator[Any], copy: IO[bytes], label: str) -> None:
    out = io.TextIOWrapper(copy, "utf-8", "replace", newline="")
    writer = csv.writer(out)
    for row in rows:
        if not isinstance(row, list):
            raise TercetError(f"{label} is not a JSON array of objects, or of rows")
        writer.writerow(row)
    out.detach()


def _write_rows(first: Any, others: Iterator[Any], is_array: bool, copy: IO[bytes], label: str) -> list[Row]:
    """Returns a row of each shape, so that a field that only late rows have is a column too."""
    encode = msgspec.json.Encoder().encode
    examples: dict[tuple[str, ...], Row] = {}
    for number, value in enumerate(chain([first], others)):
        if not isinstance(value, dict):
            raise TercetError(f"{label} is not a JSON array of objects, or of rows")
        for row in _rows_within(value, is_whole_document=not is_array and not number):
            examples.setdefault(_shape(row), row)
            copy.write(encode(row) + b"\n")
    return list(examples.values())


def _is_flat(record: Row) -> bool:
    return _CONTAINERS.isdisjoint(map(type, record.values()))


def _shape(row: Row) -> tuple[Any, ...]:
    if _is_flat(row):
        return tuple(row)
    return tuple((name, _shape(value)) if isinstance(value, dict) else name for name, value in row.items())


def _has_time(record: Row) -> bool:
    return any(
        kind_of(value) is CellKind.DATE if isinstance(value, str) else TIME_WORD.search(name)
        for name, value in record.items()
        if isinstance(value, str | int | float)
    )


def _rows_within(record: Row, is_whole_document: bool = False, depth: int = 0) -> list[Row]:
    """The longest table inside, or else the record itself. The rows get its other fields, which may name a series."""
    if depth > _MOST_DEPTH or (not is_whole_document and (_is_flat(record) or _has_time(record))):
        return [record]
    tables = _tables_in(record, depth + 1)
    longest = max(tables.values(), key=lambda rows: (_has_time(rows[0]), len(rows)), default=None)
    if longest is None or (_has_time(record) and not _has_time(longest[0])):
        return [record]
    alike = {name: rows for name, rows in tables.items() if rows[0].keys() == longest[0].keys()}
    if len(alike) > 1:
        key = "key" + "_" * sum(name.startswith("key") for name in longest[0])
        longest = [{key: name} | row for name, rows in alike.items() for row in rows]
    # The details of a whole document, such as when it was made, are the same in every row and would pass for data.
    shared = {name: value for name, value in record.items() if name not in tables and not isinstance(value, list)}
    return longest if is_whole_document else [shared | row for row in longest]


def _tables_in(record: Row, depth: int) -> dict[str, list[Row]]:
    """By the field that holds each: arrays of rows, arrays that are columns, and objects whose keys are times."""
    if len(record) > 1 and all(map(_is_time, record)):
        cells = (value if isinstance(value, dict) else {"value": value} for value in record.values())
        return {"": [{"time": time} | row for time, row in zip(record, cells, strict=True)]}
    if isinstance(rows := _as_array(record), list) and all(isinstance(row, dict) for row in rows):
        return {"": rows}
    fields = {name: _as_array(value) for name, value in record.items()}
    arrays = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    columns = {name: cells for name, cells in arrays.items() if not isinstance(cells[0], list | dict)}
    tables = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            if (rows := _rows_within(value, True, depth))[0] is not value:
                tables[name] = rows
        elif name in arrays and all(isinstance(row, dict) for row in value):
            tables[name] = [inner for row in value for inner in _rows_within(row, False, depth)]
        elif name in arrays and all(isinstance(row, list) for row in value):
            width = max(map(len, value))
            headers = (cells for cells in columns.values() if len(cells) == width and isinstance(cells[0], str))
            names = list(map(str, next(headers, _pair_names(value[0]) if width == 2 else range(1, width + 1))))
            tables[name] = [dict(zip(names, row, strict=False)) for row in value]
    length = max(map(len, columns.values()), default=0)
    columns = {name: cells for name, cells in columns.items() if len(cells) == length}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    if rows and any(_is_time(cell) for cell in rows[0].values()):  # the times may stand beside a table that has none
        rows = [{"time" if name == "index" else name: cell for name, cell in row.items()} for row in rows]
        for name, table in tables.items():
            if len(table) == length and not _has_time(table[0]):
                tables[name] = [row | own for row, own in zip(rows, table, strict=True)]
    if len(columns) > 1:
        tables[""] = rows
    return tables


def _is_time(cell: Any) -> bool:
    return bool(_EPOCH.fullmatch(str(cell))) or kind_of(str(cell)) is CellKind.DATE


def _pair_names(pair: list[Any]) -> tuple[str, str]:
    is_time_last = len(pair) == 2 and _is_time(pair[1]) and not _is_time(pair[0])
    return ("value", "time") if is_time_last else ("time", "value")


def _as_array(value: Any) -> Any:
    """Data frames write an array as an object whose keys count from 0."""
    is_counted = isinstance(value, dict) and value and all(name == str(place) for place, name in enumerate(value))
    return list(value.values()) if is_counted else value


def _details(record: Row, depth: int = 2) -> Iterator[list[str]]:
    """A document's text fields, such as its time zone."""
    for name, value in record.items():
        if isinstance(value, str):
            yield [name, value]
        elif isinstance(value, dict) and depth and len(value) < 100:
            yield from _details(value, depth - 1)
