"""Text whose cells are set apart by a separator, or aligned with spaces."""

import csv
import io
import re
from collections.abc import Iterator

import polars as pl

from .cells import CellKind, kind_of
from .heading import find_heading
from .tables import LINE, MISSHAPEN, Notes, SourceTable
from .text import Text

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
