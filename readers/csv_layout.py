"""Opens delimited or space-aligned text: finds its separator, its header and its first row of data.

A workbook's sheet has its header found in the same way.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import polars as pl

from .cells import TIME_WORD, CellKind, cell_kind, commonest_kind
from .sources import TextFile
from .tables import LINE, MISALIGNED, Notes, SourceTable

_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_MAX_HEADER_ROWS = 6
_MAX_METADATA_ROWS = 10
_LEADING_CELLS = 12
"""How many cells of a row are classified to tell data from a header."""

Row = list[str]


class TableHeader(NamedTuple):
    """Where a table's data begins, and what its columns are called."""

    first_data_row: int
    names: Row
    rows: list[Row]
    """All the header's rows, the main one first. Empty if it has only one."""


def delimited_table(text: TextFile) -> SourceTable:
    """Opens delimited text as a table whose cells are all strings."""
    lines = text.head()
    notes = Notes()
    separator = _find_separator(lines)
    if separator != ",":
        notes.detected(f"separated by {_SEPARATOR_NAMES[separator]}")
    rows = [_split(line, separator) for line in lines]
    if separator == " ":
        rows = [_without_comment_mark(row) for row in rows]
    start, names, header_rows = find_header(rows, notes)
    preamble = rows[:start]
    has_padded_quotes = any(f'{separator} "' in line for line in lines[start:])
    width = len(names)
    if separator != " " and any(names):  # a header may end in columns without names
        width = max([width, *(len(row) for row in preamble if [cell.strip() for cell in row[:width]] == names)])

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        selected = [*map(str, indices), _is_misaligned(separator, width).alias(MISALIGNED)]
        line = start + 1
        for block in text.blocks(start, quoted=True):
            if separator == " ":
                block = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", block))
            elif has_padded_quotes:
                block = re.sub(f'(?<={re.escape(separator)}) +"', '"', block)
            try:
                chunk = _scan(block, separator, width).select(selected).collect()
            except pl.exceptions.ComputeError:
                chunk = _scan(_requote(block, separator), separator, width).select(selected).collect()
            yield chunk.with_row_index(LINE, line)
            line += len(chunk)

    columns = names + [""] * (width - len(names))
    return SourceTable(text.file.label, columns, read, notes, header_rows, separator, preamble)


def _scan(block: str, separator: str, width: int) -> pl.LazyFrame:
    """Parses a block with one column to spare, which shows the rows that have too many cells."""
    return pl.scan_csv(
        block.encode(),
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(map(str, range(width + 1)), pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )


def _is_misaligned(separator: str, width: int) -> pl.Expr:
    spare = pl.col(str(width))
    if separator == " ":  # an empty cell cannot be seen, so a short row has shifted
        return spare.is_not_null() | pl.col(str(width - 1)).is_null()
    return spare.str.strip_chars() != ""


def _requote(block: str, separator: str) -> str:
    """Escapes quotes inside cells, as in 5" pipe. Spreadsheets accept them, and polars does not."""
    rows = csv.reader(io.StringIO(block), delimiter=separator, strict=True)
    out = io.StringIO()
    try:
        csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    except csv.Error:
        raise csv.Error("a cell starts with a quote, and does not end with one") from None
    return out.getvalue()


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        line = " ".join(line.split())
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _without_comment_mark(row: Row) -> Row:
    """Drops the `#` before a commented header, so that its names line up with the data."""
    is_commented_data = len(row) > 1 and cell_kind(row[1]) is not CellKind.TEXT
    return row[1:] if row[:1] == ["#"] and not is_commented_data else row


def _find_separator(lines: list[str]) -> str:
    """Returns the separator that cuts the most times and numbers out of the last lines.

    Spaces also occur inside cells, so they are chosen only if the others do badly.
    """
    body = [line[:2000] for line in lines if re.search(r"\d", line)][-20:]
    data_cells = {}
    text_cells = {}
    for separator in _SEPARATOR_NAMES:
        rows = (_split(line, separator) for line in body)
        kinds = [cell_kind(cell) for row in rows if len(row) > 1 for cell in row]
        text_cells[separator] = kinds.count(CellKind.TEXT)
        data_cells[separator] = len(kinds) - text_cells[separator] - kinds.count(CellKind.EMPTY)

    marks = [separator for separator in _SEPARATOR_NAMES if separator != " "]
    best = max(marks, key=data_cells.__getitem__)
    if not data_cells[best] or 2 * data_cells[best] < len(body):
        first_line = lines[0] if lines else ""
        if data_cells[" "] and first_line.partition(" ")[2].split():
            return " "
        return next((mark for mark in marks if mark in first_line), ",")
    # Decimal commas in space-aligned text look like separators, but leave text in every row.
    spaces_do_better = data_cells[" "] > data_cells[best] and not text_cells[" "]
    return " " if best == "," and text_cells[best] >= len(body) and spaces_do_better else best


def find_header(rows: list[Row], notes: Notes) -> TableHeader:
    """Finds the header among a table's first rows, which may include titles, comments and units.

    >>> find_header([["Report"], ["day", "flow"], ["2024-01-12", "1.5"]], Notes())[:2]
    (2, ['day', 'flow'])
    """
    rows = [_trim(row) for row in rows]
    header = _header_of_times(rows) or _header_of_names(rows)
    ignored = sum(map(bool, rows[: header.first_data_row])) - any(header.names)
    if ignored:
        notes.detected(f"passed over {ignored:,} row{'s' * (ignored > 1)} of titles, comments or units")
    if not any(header.names):
        notes.detected("no header")
    return header


def times_in_header(names: Row) -> list[int]:
    """Returns the columns that are named by dates, or by consecutive years, if there are at least three."""
    dates = [index for index, name in enumerate(names) if cell_kind(name) is CellKind.DATE]
    if dates:
        return dates if len(dates) >= 3 else []
    years = [index for index, name in enumerate(names) if name.isdecimal() and 1500 < int(name[:5]) < 2200]
    are_consecutive = all(abs(int(names[left]) - int(names[right])) == 1 for left, right in pairwise(years))
    return years if len(years) >= 3 and are_consecutive else []


def _trim(row: Row) -> Row:
    cells = [" ".join(cell.split()) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header_of_times(rows: list[Row]) -> TableHeader | None:
    """Finds the header of a wide table: a row that is mostly times, with no date in the rows below it."""
    filled = [index for index, row in enumerate(rows) if row][:30]
    last_dated = next((index for index in reversed(filled) if CellKind.DATE in map(cell_kind, rows[index])), 0)
    for index in filled[:-1]:
        if index >= last_dated and 2 * len(times_in_header(rows[index])) > len(rows[index]):
            return TableHeader(index + 1, rows[index], [])
    return None


def _header_of_names(rows: list[Row]) -> TableHeader:
    """Finds the header of an ordinary table. The last rows show what data looks like, and the header is above it."""
    body = [row for row in rows if {CellKind.NUMBER, CellKind.DATE} & set(_leading_kinds(row))][-40:]
    if not body:
        first = next((index for index, row in enumerate(rows) if row), 0)
        return TableHeader(first + 1, rows[first] if rows else [], [])
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    max_width = max(map(len, body))
    full_rows = (row[:_LEADING_CELLS] for row in body if len(row) == width)
    kinds = [commonest_kind(cells) for cells in zip_longest(*full_rows, fillvalue="")]
    time_column = next((kinds.index(kind) for kind in (CellKind.DATE, CellKind.NUMBER) if kind in kinds), 0)
    start = _first_data_row(rows, time_column, kinds, width)
    width = max(width, len(rows[start]))

    above = [index for index in range(start) if rows[index]][-_MAX_HEADER_ROWS:]
    candidates = [index for index in above if _could_be_header(rows[index], width)]
    if not candidates:
        return TableHeader(start, [""] * max(width, max_width), [])

    def score(index: int) -> tuple[int, bool, bool, bool, int]:
        row = rows[index]
        names_time = _names_time(row, time_column)
        distinct_names = len(set(filter(None, row[:width]))) + (not row[0])
        fits = names_time or len(row) <= max_width
        has_no_date = CellKind.DATE not in _leading_kinds(row)
        adjoins_data = all(rows[index:start])
        return distinct_names if fits else 0, has_no_date, names_time, adjoins_data, -index

    best = max(candidates, key=score)
    start = next((index for index in above if index > best and _has_mistyped_time(rows[index], time_column)), start)
    return _merge_header(start, [rows[index] for index in above if index < start], rows[best])


def _leading_kinds(row: Row) -> Iterator[CellKind]:
    return map(cell_kind, row[:_LEADING_CELLS])


def _names_time(row: Row, time_column: int) -> bool:
    return time_column < len(row) and bool(TIME_WORD.search(row[time_column]))


def _has_mistyped_time(row: Row, time_column: int) -> bool:
    """Returns whether a row under the header is bad data, which must be refused and not ignored as a row of units."""
    return time_column < len(row) and row[time_column][:1].isdigit() and CellKind.NUMBER in map(cell_kind, row)


def _could_be_header(row: Row, width: int) -> bool:
    return bool(row) and (2 * sum(map(bool, row)) > width or (not row[0] and len(row) == width))


def _first_data_row(rows: list[Row], time_column: int, kinds: list[CellKind], width: int) -> int:
    """Returns the first row that looks like data and is not metadata.

    Metadata, such as the date of the export, can look like data. But it has few rows, and a header follows them.
    """

    def is_metadata(row: Row) -> bool:
        pairs = zip(map(cell_kind, row), kinds, strict=False)
        lacks_number = any(usual is CellKind.NUMBER and own in (CellKind.TEXT, CellKind.DATE) for own, usual in pairs)
        return 2 * len(row) <= width or lacks_number

    sections: list[list[int]] = [[]]  # the rows that look like data, under each header
    seen = set()
    for index, row in enumerate(rows):
        section = sections[-1]
        if time_column < len(row) and cell_kind(row[time_column]) is kinds[time_column] and not row[0].startswith("#"):
            section.append(index)
        elif tuple(row) not in seen:  # a repeated header starts no section
            seen.add(tuple(row))
            is_text = set(map(cell_kind, row)) <= {CellKind.TEXT, CellKind.EMPTY}
            is_header = is_text and _could_be_header(row, width) and len(section) < _MAX_METADATA_ROWS
            if is_header and (_names_time(row, time_column) or all(is_metadata(rows[earlier]) for earlier in section)):
                sections.append([])
    return next((section[0] for section in reversed(sections) if section), 0)


def _merge_header(first_data_row: int, rows: list[Row], main: Row) -> TableHeader:
    """Names the columns by the main row. The other rows fill its gaps, and tell its repeated names apart."""
    names = list(main)
    counts = Counter(main)
    below = rows[rows.index(main) + 1 :]
    filled = [_fill_merged_cells(row, len(main)) for row in rows if len(row) > 1]
    for index, name in enumerate(main):
        if not name:
            names[index] = next((row[index] for row in reversed(below) if index < len(row) and row[index]), "")
        elif counts[name] > 1:
            names[index] = " ".join(row[index] for row in filled if row[index])
    others = [row for row in rows if row is not main and len(row) <= len(main)]
    return TableHeader(first_data_row, names, [main, *others] if others else [])


def _fill_merged_cells(row: Row, width: int) -> Row:
    """Repeats each cell over the empty ones to its right, since a merged cell is saved only in its first column."""
    return [next(filter(None, reversed(row[: index + 1])), "") for index in range(width)]
