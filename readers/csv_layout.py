"""Finds, in the first rows of a text file or a sheet, where the data begins and what its columns are called."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import polars as pl

from .cells import TIME_WORD, CellKind, kind_of, usual_kind
from .sources import Text
from .tables import LINE, MISSHAPEN, Notes, SourceTable

_MOST_HEADER_ROWS = 6
_MOST_DETAIL_ROWS = 10

Row = list[str]


class TableHeader(NamedTuple):
    start: int
    """The first row of data."""
    names: Row
    other_names: list[Row]


def find_heading(rows: list[Row], notes: Notes) -> TableHeader:
    rows = [_trimmed(row) for row in rows]
    heading = _with_times_across(rows) or _with_times_down(rows)
    if passed := sum(map(bool, rows[: heading.start])) - any(heading.names):
        notes.found(f"passed over {passed:,} row{'s' * (passed > 1)} of titles, comments or units")
    if not any(heading.names):
        notes.found("no header")
    return heading


def _trimmed(row: Row) -> Row:
    cells = [" ".join(cell.split()) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def times_among(names: Row) -> list[int]:
    """Where a row has dates, or years that follow each other, if it has three or more."""
    dates = [index for index, name in enumerate(names) if kind_of(name) is CellKind.DATE]
    years = [index for index, name in enumerate(names) if name.isdecimal() and 1500 < int(name[:5]) < 2200]
    in_sequence = all(abs(int(names[left]) - int(names[right])) == 1 for left, right in pairwise(years))
    return dates if len(dates) >= 3 else years if len(years) >= 3 and in_sequence and not dates else []


def _with_times_across(rows: list[Row]) -> TableHeader | None:
    filled = [index for index, row in enumerate(rows) if row][:30]
    dated = (index for index in reversed(filled) if CellKind.DATE in map(kind_of, rows[index]))
    last_dated = next(dated, 0)
    for index in filled[:-1]:
        if index >= last_dated and 2 * len(times_among(rows[index])) > len(rows[index]):
            return TableHeader(index + 1, rows[index], [])
    return None


def _with_times_down(rows: list[Row]) -> TableHeader:
    body = [row for row in rows if {CellKind.NUMBER, CellKind.DATE} & set(map(kind_of, row[:12]))][-40:]
    if not body:
        first = next((index for index, row in enumerate(rows) if row), 0)
        return TableHeader(first + 1, rows[first] if rows else [], [])
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    kinds = [usual_kind(cells) for cells in zip_longest(*(row[:12] for row in body if len(row) == width), fillvalue="")]
    anchor = next((kinds.index(kind) for kind in (CellKind.DATE, CellKind.NUMBER) if kind in kinds), 0)
    start = _first_of_data(rows, anchor, kinds, width)
    width = max(width, *(len(row) for row in rows[start : start + 1]))
    above = [index for index in range(start) if rows[index]][-_MOST_HEADER_ROWS:]
    header = [index for index in above if _may_name(rows[index], width)]
    if not header:
        return TableHeader(start, [""] * max(width, *map(len, body)), [])

    def merit(index: int) -> tuple[int, bool, bool, bool, int]:
        row = rows[index]
        says_time = any(TIME_WORD.search(name) for name in row[anchor : anchor + 1])
        distinct = len(set(filter(None, row[:width]))) + (not row[0])
        fits = says_time or len(row) <= max(map(len, body))
        has_no_date = CellKind.DATE not in map(kind_of, row[:12])
        touches_data = all(rows[index:start])
        return distinct if fits else 0, has_no_date, says_time, touches_data, -index

    best = max(reversed(header), key=merit)
    # A first row with a mistyped time is data, to be refused, and no row of units.
    mistyped = (i for i in above if i > best and rows[i][anchor:] and rows[i][anchor][:1].isdigit())
    start = next((index for index in mistyped if CellKind.NUMBER in map(kind_of, rows[index])), start)
    return TableHeader(start, *_names([rows[index] for index in above if index < start], rows[best]))


def _first_of_data(rows: list[Row], anchor: int, kinds: list[CellKind], width: int) -> int:
    """Details of the export can look like data, but they are few, and a new header follows them."""
    stretches: list[list[int]] = [[]]
    seen = set()

    def is_detail(row: Row) -> bool:
        """Such as the date of the export, beside a word where the data has a number."""
        pairs = zip(map(kind_of, row), kinds, strict=False)
        return 2 * len(row) <= width or any(
            usual is CellKind.NUMBER and own in (CellKind.TEXT, CellKind.DATE) for own, usual in pairs
        )

    for index, row in enumerate(rows):
        if anchor < len(row) and kind_of(row[anchor]) is kinds[anchor] and not row[0].startswith("#"):
            stretches[-1].append(index)
        elif tuple(row) not in seen:
            seen.add(tuple(row))
            is_words = {CellKind.TEXT, CellKind.EMPTY} >= set(map(kind_of, row))
            says_time = any(map(TIME_WORD.search, row[anchor : anchor + 1]))
            is_header = is_words and _may_name(row, width) and len(stretches[-1]) < _MOST_DETAIL_ROWS
            if is_header and (says_time or all(is_detail(rows[earlier]) for earlier in stretches[-1])):
                stretches.append([])
    return next((stretch[0] for stretch in reversed(stretches) if stretch), 0)


def _may_name(row: Row, width: int) -> bool:
    return bool(row) and (2 * sum(map(bool, row)) > width or (not row[0] and len(row) == width))


def _names(header: list[Row], best: Row) -> tuple[Row, list[Row]]:
    """A name that the best row lacks comes from another. One that it repeats is joined with the others' words."""
    others = [row for row in header if row is not best and len(row) <= len(best)]
    names = list(best)
    counts = Counter(best)
    spread = [_spread(row, len(best)) for row in header if row[1:]]
    for index, name in enumerate(best):
        if not name:
            below = header[header.index(best) + 1 :]
            names[index] = next((row[index] for row in reversed(below) if row[index:] and row[index]), "")
        elif counts[name] > 1:
            names[index] = " ".join(row[index] for row in spread if row[index])
    return names, [best, *others] if others else []


def _spread(row: Row, width: int) -> Row:
    """A merged cell is saved once, over the first of its columns."""
    return [next(filter(None, reversed(row[: index + 1])), "") for index in range(width)]


# MERGED readers/csv_layout.py: Text whose cells are set apart by a separator, or aligned with spaces.

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def delimited_table(text: Text) -> SourceTable:
    lines = text.head()
    notes = Notes()
    separator = _find_separator(lines)
    if separator != ",":
        notes.found(f"separated by {_SEPARATORS[separator]}")
    rows = [_split(line, separator) for line in lines]
    if separator == " ":
        rows = [row[1:] if row[:1] == ["#"] and not _is_data(row[1:]) else row for row in rows]
    start, names, other_names = find_heading(rows, notes)
    padded = any(f'{separator} "' in line for line in lines[start:])
    width = len(names)
    if separator != " " and any(names):  # a header may end in columns without names
        width = max([width, *(len(row) for row in rows[:start] if [cell.strip() for cell in row[:width]] == names)])

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        line = start + 1
        surplus = pl.col(str(width))
        last = pl.col(str(width - 1))
        misshapen = surplus.is_not_null() | last.is_null() if separator == " " else surplus.str.strip_chars() != ""
        wanted = [*map(str, indices), misshapen.alias(MISSHAPEN)]
        for block in text.blocks(start, quoted=True):
            if separator == " ":
                block = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", block))
            elif padded:
                block = re.sub(f'(?<={re.escape(separator)}) +"', '"', block)
            try:
                chunk = _scan(block, separator, width).select(wanted).collect()
            except pl.exceptions.ComputeError:
                chunk = _scan(_requoted(block, separator), separator, width).select(wanted).collect()
            yield chunk.with_row_index(LINE, line)
            line += len(chunk)

    return SourceTable(
        text.file.label, names + [""] * (width - len(names)), read, notes, other_names, separator, rows[:start]
    )


def _scan(block: str, separator: str, width: int) -> pl.LazyFrame:
    """As text, with one more column than there should be."""
    return pl.scan_csv(
        block.encode(),
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(map(str, range(width + 1)), pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )


def _requoted(block: str, separator: str) -> str:
    """A spreadsheet takes a quote inside a cell, as in 5" pipe, for a letter. Polars does not."""
    out = io.StringIO()
    rows = csv.reader(io.StringIO(block), delimiter=separator, strict=True)
    try:
        csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    except csv.Error:
        raise csv.Error("a cell starts with a quote, and does not end with one") from None
    return out.getvalue()


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_data(cells: list[str]) -> bool:
    return bool(cells) and kind_of(cells[0]) is not CellKind.TEXT


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the most times and numbers out of the last lines. Spaces also stand inside cells."""
    body = [line[:2000] for line in lines if re.search(r"\d", line)][-20:]

    def harvest(separator: str) -> tuple[int, int]:
        rows = [cells for line in body if len(cells := _split(line, separator)) > 1]
        kinds = [kind_of(cell) for cells in rows for cell in cells]
        return len(kinds) - kinds.count(CellKind.TEXT) - kinds.count(CellKind.EMPTY), kinds.count(CellKind.TEXT)

    harvests = {separator: harvest(separator) for separator in _SEPARATORS}
    by_spaces, text_by_spaces = harvests.pop(" ")
    best = max(harvests, key=lambda separator: harvests[separator][0])
    found, text = harvests[best]
    if 2 * found < len(body) or not found:
        headed = next((mark for mark in harvests if lines and mark in lines[0]), None)
        is_one_column = not any(map(str.split, (line.partition(" ")[2] for line in lines[:1])))
        return headed or "," if is_one_column or not by_spaces else " "
    return " " if best == "," and text >= len(body) and by_spaces > found and not text_by_spaces else best
