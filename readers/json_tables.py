"""Opens JSON Lines and JSON documents as tables. Nested fields become columns that are named by their dotted paths.

The rows of a document are first found and copied to a temporary file, which is then read as JSON Lines or CSV.
"""

import csv
import io
import json
import re
import weakref
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl

from ..schemas.errors import TercetError
from .cells import TIME_WORD, CellKind, cell_kind
from .csv_layout import delimited_table
from .sources import MAX_LINE_CHARACTERS, SourceFile, TextFile, temporary_file
from .tables import LINE, SourceTable

MAX_VALUE_CHARACTERS = 1 << 26
"""The limit on one JSON object, which is held whole. A top-level array is streamed, and has no limit."""
_READ_CHARACTERS = 1 << 20
_MAX_DEPTH = 12
_EPOCH = re.compile(r"\d{10}(?:\d{3}){0,3}")
_CONTAINERS = frozenset([list, dict])
_BETWEEN_VALUES = re.compile(r"[\s,]*")

JsonObject = dict[str, Any]
FieldPath = tuple[str, ...]


def json_table(text: TextFile) -> SourceTable:
    """Opens any JSON as a table. Its cells are strings, so a field's type may change from row to row."""
    return _json_lines_table(text) if _is_json_lines(text) else _document_table(text)


def _is_json_lines(text: TextFile) -> bool:
    """Returns whether the first line is a whole object that is a row, and not a document that holds rows."""
    with text.open() as file:
        lines = filter(str.strip, iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""))
        try:
            first = json.loads(next(lines, ""))
        except (ValueError, RecursionError):
            return False
        return isinstance(first, dict) and _find_rows(first, is_document=not next(lines, None))[0] is first


def _json_lines_table(text: TextFile, examples: list[JsonObject] | None = None) -> SourceTable:
    """Opens JSON Lines. The columns are the fields of the examples, which by default are the first lines."""
    label = text.file.label
    examples = examples or _parse_lines(label, text.head(), first_line=1)
    paths = list(dict.fromkeys(path for example in examples for path in _leaf_paths(example)))
    parents = {path[:depth] for path in paths for depth in range(1, len(path))}
    paths = [path for path in paths if path not in parents]

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        schema = _string_schema([paths[index] for index in indices])
        columns = {str(index): _select_field(paths[index]) for index in indices}
        line = 1
        for block in text.blocks():
            try:
                chunk = pl.read_ndjson(block.encode(), schema=schema).select(**columns)
            except pl.exceptions.PolarsError:
                # Python's parser names the bad line. It also reads NaN and Infinity, which msgspec writes as null.
                strict = msgspec.json.Encoder().encode_lines(_parse_lines(label, block.split("\n"), line))
                line_count = block.count("\n") + (block[-1] != "\n")
                chunk = pl.read_ndjson(strict, schema=schema).select(**columns).head(line_count)
            yield chunk.with_row_index(LINE, line)
            line += len(chunk)

    return SourceTable(label, [".".join(path) for path in paths], read)


def _parse_lines(label: str, lines: list[str], first_line: int) -> list[JsonObject]:
    rows = []
    for number, line in enumerate(lines, first_line):
        try:
            row = json.loads(line.strip() or "{}")
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise TercetError(f"{label}, line {number}: {line[:60]!r} is not a JSON object. Write one on each line")
        rows.append(row)
    return rows


def _leaf_paths(row: JsonObject) -> Iterator[FieldPath]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from ((name, *path) for path in _leaf_paths(value))
        elif not isinstance(value, list):
            yield (name,)


def _string_schema(paths: list[FieldPath]) -> dict[str, Any]:
    children: dict[str, list[FieldPath]] = {path[0]: [] for path in paths}
    for path in paths:
        if len(path) > 1:
            children[path[0]].append(path[1:])
    return {name: pl.Struct(_string_schema(below)) if below else pl.String for name, below in children.items()}


def _select_field(path: FieldPath) -> pl.Expr:
    field = pl.col(path[0])
    for name in path[1:]:
        field = field.struct[name]
    return field


def _document_table(text: TextFile) -> SourceTable:
    """Opens an array, an object, or objects that follow each other over many lines."""
    label = text.file.label
    copy = temporary_file()
    with text.open() as file:
        is_array = file.read(_READ_CHARACTERS).lstrip().startswith("[")
    with text.open() as file:
        rest = _stream_values(file, label, is_array)
        first: Any = next(rest, {})
        values = chain([first], rest)
        is_grid = isinstance(first, list)
        if is_grid:
            _write_csv(values, copy, label)
        else:
            examples = _write_json_lines(values, is_array, copy, label)
    copy.flush()
    copied = TextFile(SourceFile(label, Path(copy.name)), b"", "utf-8")
    table = delimited_table(copied) if is_grid else _json_lines_table(copied, examples)
    weakref.finalize(copied, copy.close)  # the table reads through `copied`
    if isinstance(first, dict) and not is_array:
        table.preamble = list(_metadata(first))
    return table


def _stream_values(file: IO[str], label: str, is_array: bool) -> Iterator[Any]:
    """Yields the elements of an array, or the values that follow each other, with only one in memory."""
    decode = json.JSONDecoder().raw_decode
    buffer = file.read(_READ_CHARACTERS)
    position = buffer.index("[") + 1 if is_array else 0
    lines_before = 0
    while True:
        position = _BETWEEN_VALUES.match(buffer, position).end()  # type: ignore[union-attr]
        if is_array and buffer.startswith("]", position):
            if rest := (buffer[position + 1 :] + file.read(_READ_CHARACTERS)).strip():
                raise TercetError(f"{label} goes on after the end of its JSON array, with {rest[:30]!r}")
            return
        try:
            value, position = decode(buffer, position)
        except json.JSONDecodeError as error:
            pending = len(buffer) - position
            is_cut_off = error.pos > len(buffer) - 20 or error.msg.startswith("Unterminated")
            if is_cut_off and pending >= MAX_VALUE_CHARACTERS:
                raise TercetError(
                    f"{label} has a JSON object of over {MAX_VALUE_CHARACTERS:,} characters. Save its rows as JSON "
                    "Lines or as one array, which may have any size"
                ) from None
            # The buffer grows geometrically, because each attempt parses the value from its start.
            if is_cut_off and (more := file.read(min(3 * pending + _READ_CHARACTERS, MAX_VALUE_CHARACTERS - pending))):
                lines_before += buffer.count("\n", 0, position)
                buffer = buffer[position:] + more
                position = 0
            elif pending or is_array:
                raise TercetError(f"{label}, line {lines_before + error.lineno}: not JSON: {error.msg}") from None
            else:
                return
        else:
            yield value


def _write_csv(rows: Iterator[Any], copy: IO[bytes], label: str) -> None:
    out = io.TextIOWrapper(copy, "utf-8", "replace", newline="")
    writer = csv.writer(out)
    for row in rows:
        if not isinstance(row, list):
            raise TercetError(f"{label} is not a JSON array of objects, or of rows")
        writer.writerow(row)
    out.detach()


def _write_json_lines(values: Iterator[Any], is_array: bool, copy: IO[bytes], label: str) -> list[JsonObject]:
    """Copies the values' rows. Returns one of each shape, so that a field that only late rows have is a column too."""
    encode = msgspec.json.Encoder().encode
    examples: dict[tuple[str, ...], JsonObject] = {}
    for number, value in enumerate(values):
        if not isinstance(value, dict):
            raise TercetError(f"{label} is not a JSON array of objects, or of rows")
        for row in _find_rows(value, is_document=not is_array and number == 0):
            examples.setdefault(_field_names(row), row)
            copy.write(encode(row) + b"\n")
    return list(examples.values())


def _field_names(row: JsonObject) -> tuple[Any, ...]:
    if _is_flat(row):
        return tuple(row)
    return tuple((name, _field_names(value)) if isinstance(value, dict) else name for name, value in row.items())


def _metadata(document: JsonObject, depth: int = 2) -> Iterator[list[str]]:
    """Yields a document's text fields, such as its time zone, as rows of a name and a value."""
    for name, value in document.items():
        if isinstance(value, str):
            yield [name, value]
        elif isinstance(value, dict) and depth and len(value) < 100:
            yield from _metadata(value, depth - 1)


def _find_rows(parent: JsonObject, is_document: bool = False, depth: int = 0) -> list[JsonObject]:
    """Returns the rows of the longest table inside an object, or else the object as the only row.

    The rows inherit the object's other fields, which may name their series. A whole document's are not inherited:
    such fields as its date are the same in every row, and would be mistaken for data.
    """
    if depth > _MAX_DEPTH or (not is_document and (_is_flat(parent) or _has_time(parent))):
        return [parent]
    tables = _find_tables(parent, depth + 1)
    rows = max(tables.values(), key=lambda table: (_has_time(table[0]), len(table)), default=None)
    if rows is None or (_has_time(parent) and not _has_time(rows[0])):
        return [parent]
    alike = {name: table for name, table in tables.items() if table[0].keys() == rows[0].keys()}
    if len(alike) > 1:  # a table for each series
        key = "key" + "_" * sum(name.startswith("key") for name in rows[0])
        rows = [{key: name} | row for name, table in alike.items() for row in table]
    if is_document:
        return rows
    inherited = {name: value for name, value in parent.items() if name not in tables and not isinstance(value, list)}
    return [inherited | row for row in rows]


def _find_tables(parent: JsonObject, depth: int) -> dict[str, list[JsonObject]]:
    """Returns an object's tables, by the field that holds each. The name is empty for the object as a whole."""
    if len(parent) > 1 and all(map(_is_time, parent)):
        cells = (value if isinstance(value, dict) else {"value": value} for value in parent.values())
        return {"": [{"time": time} | row for time, row in zip(parent, cells, strict=True)]}
    if _is_array_of(_as_array(parent), dict):
        return {"": _as_array(parent)}

    fields = {name: _as_array(value) for name, value in parent.items()}
    columns = {
        name: value
        for name, value in fields.items()
        if isinstance(value, list) and value and not isinstance(value[0], list | dict)
    }
    tables = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            rows = _find_rows(value, is_document=True, depth=depth)
            if rows[0] is not value:
                tables[name] = rows
        elif _is_array_of(value, dict):
            tables[name] = [row for element in value for row in _find_rows(element, depth=depth)]
        elif _is_array_of(value, list):
            names = _grid_names(value, columns)
            tables[name] = [dict(zip(names, row, strict=False)) for row in value]

    rows = _rows_of_columns(columns)
    is_table = bool(rows) and len(rows[0]) > 1
    if rows and any(map(_is_time, rows[0].values())):
        rows = [{"time" if name == "index" else name: cell for name, cell in row.items()} for row in rows]
        for name, table in tables.items():
            if len(table) == len(rows) and not _has_time(table[0]):  # its times are in an array beside it
                tables[name] = [row | own for row, own in zip(rows, table, strict=True)]
    if is_table:
        tables[""] = rows
    return tables


def _rows_of_columns(columns: dict[str, list[Any]]) -> list[JsonObject]:
    """Turns the longest of these arrays into rows."""
    length = max(map(len, columns.values()), default=0)
    longest = {name: cells for name, cells in columns.items() if len(cells) == length}
    return [dict(zip(longest, cells, strict=True)) for cells in zip(*longest.values(), strict=True)]


def _grid_names(grid: list[list[Any]], siblings: dict[str, list[Any]]) -> list[str]:
    """Names the columns of an array of arrays: by an array of strings beside it, as a time and a value, or from 1."""
    width = max(map(len, grid))
    for cells in siblings.values():
        if len(cells) == width and isinstance(cells[0], str):
            return list(map(str, cells))
    if width != 2:
        return [str(number) for number in range(1, width + 1)]
    first = grid[0]
    is_time_last = len(first) == 2 and _is_time(first[1]) and not _is_time(first[0])
    return ["value", "time"] if is_time_last else ["time", "value"]


def _as_array(value: Any) -> Any:
    """Turns an object whose keys count from 0, as pandas writes them, into an array. Other values are unchanged."""
    is_counted = isinstance(value, dict) and value and all(name == str(index) for index, name in enumerate(value))
    return list(value.values()) if is_counted else value


def _is_array_of(value: Any, element_type: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(element, element_type) for element in value)


def _is_flat(row: JsonObject) -> bool:
    return _CONTAINERS.isdisjoint(map(type, row.values()))


def _is_time(cell: Any) -> bool:
    return bool(_EPOCH.fullmatch(str(cell))) or cell_kind(str(cell)) is CellKind.DATE


def _has_time(row: JsonObject) -> bool:
    return any(
        cell_kind(value) is CellKind.DATE if isinstance(value, str) else TIME_WORD.search(name)
        for name, value in row.items()
        if isinstance(value, str | int | float)
    )
