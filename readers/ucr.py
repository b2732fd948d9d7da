"""Reads labelled windows in the formats of the UCR and UEA archives: `.ts`, and rows that start with their label."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..schemas.errors import TercetError
from .sources import HEAD_BYTES, Source, SourceFile, TextFile, expand_sources, translate_errors

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan?|\?|[-+]?inf|", re.IGNORECASE)
_TIME = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d$|\d{9,}")
_TS_TAG = re.compile(r"@[a-z]+(\s|$)", re.IGNORECASE)
_TS_TIME_AND_VALUE = re.compile(r"\([^()]*,([^(),]*)\)")
_NO_LABEL = {"", "?"}
_NO_VALUE = {"", "?", "NA", "na"}


class ExpectedWindows(NamedTuple):
    """What a model was fitted on, which shows whether the rows of a plain file start with labels."""

    labels: Sequence[str]
    length: int
    channels: int


class WindowTable(NamedTuple):
    """Windows and their labels, in the order of the files and their lines."""

    windows: list[np.ndarray]
    """Each is (time, channels), with NaN for a missing value."""
    labels: list[str]
    """Empty for a window that has none."""


class _WindowRow(NamedTuple):
    line: int
    label: str
    channels: list[list[str]]


def holds_windows(sources: Sequence[Source], encoding: str | None) -> bool:
    """Returns whether the first source is in one of these formats, and is not a table of ticks."""
    if not isinstance(sources[0], str | os.PathLike):
        return False
    file = next(expand_sources(sources))
    try:
        _, first_line = next(_numbered_lines(file, encoding), (0, ""))
    except TercetError:  # not text, and the reader of tables knows more formats
        return False
    label, *cells = _split(first_line) or [""]
    # One bad cell should be reported by this reader, and a title that is followed by empty cells belongs to a table.
    filled = [cell for cell in cells if cell]
    is_numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) >= max(2, 0.75 * len(filled))
    return bool(_TS_TAG.match(first_line)) or (is_numeric and not _TIME.match(label)) or _is_header([label, *cells])


def read_windows(
    sources: Sequence[Source], encoding: str | None, expected: ExpectedWindows | None = None
) -> WindowTable:
    """Reads windows to classify as `expected` describes or, without that, windows to fit on, which need labels.

    Missing values at the end of a window are padding, and are cut off.
    """
    table = WindowTable([], [])
    channels = expected.channels if expected else None
    for file in expand_sources(sources):
        if not isinstance(file, SourceFile):
            raise TercetError("give windows as a .ts or .tsv file, or as arrays, and not as a frame")
        lines = list(_numbered_lines(file, encoding))
        is_ts = lines and (_TS_TAG.match(lines[0][1]) or re.search(r"\.ts(\.\w+)?$", file.label))
        count_before = len(table.windows)
        for row in _ts_rows(file, lines, expected) if is_ts else _plain_rows(lines, expected):
            where = f"{file.label}, line {row.line}"
            window = _parse_window(row.channels, where)
            channels = channels or window.shape[1]
            if window.shape[1] != channels:
                raise TercetError(f"{where}: {window.shape[1]} channels, where {channels} are expected")
            if not expected and row.label in _NO_LABEL:
                raise TercetError(f"{where}: the window has no label to learn from")
            table.windows.append(window)
            table.labels.append("" if row.label in _NO_LABEL else row.label)
        if len(table.windows) == count_before:
            raise TercetError(f"{file.label} holds no windows")
    return table


def _numbered_lines(file: SourceFile, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yields the lines that are neither empty nor comments."""
    with translate_errors(file.label):
        with file.open() as stream:
            text = TextFile(file, stream.read(HEAD_BYTES), encoding)
        lines = (line for block in text.blocks() for line in block.removesuffix("\n").split("\n"))
        for number, line in enumerate(lines, start=1):
            if line.strip(' \t,;"') and not line.lstrip().startswith(("#", "%")):
                yield number, line.strip(" ")


def _ts_rows(
    file: SourceFile, lines: Iterable[tuple[int, str]], expected: ExpectedWindows | None
) -> Iterator[_WindowRow]:
    """Parses `.ts`: lines of `@` tags, and then a window a line, with colons between its channels and its label."""
    tags: dict[str, str] = {}
    for number, line in lines:
        if line.startswith("@"):
            tag, *words = line.lower().split()
            tags[tag] = words[0] if words else ""
            if tag == "@attribute" or tags.get("@targetlabel") == "true":
                raise TercetError(f"{file.label} is ARFF, or has numbers to predict: give a .ts file of class labels")
            continue
        if tags.get("@timestamps") == "true":
            line = _TS_TIME_AND_VALUE.sub(r"\1", line)
        fields = line.strip().split(":")
        # A test file may keep the header of its training file, and still lack labels.
        has_label = len(fields) > 1 and tags.get("@classlabel") != "false" and not (expected and "," in fields[-1])
        label = fields.pop().strip() if has_label else ""
        if "," in label:
            raise TercetError(f"{file.label}, line {number}: the window has no label to learn from")
        if len(fields) > 1 and not fields[-1]:  # a trailing colon
            fields.pop()
        yield _WindowRow(number, label, [field.split(",") for field in fields])


def _plain_rows(lines: list[tuple[int, str]], expected: ExpectedWindows | None) -> Iterator[_WindowRow]:
    """Parses delimited rows of one channel, which may have a header, labels and decimal commas."""
    rows = [(number, _split(line)) for number, line in lines]
    if rows and _is_header(rows[0][1]):
        rows = rows[1:]
    has_labels = not expected or _start_with_labels([cells for _, cells in rows], expected)
    for number, cells in rows:
        label = cells.pop(0) if has_labels else ""
        yield _WindowRow(number, label, [[cell.replace(",", ".") for cell in cells]])


def _is_header(cells: list[str]) -> bool:
    """Returns whether a row is like `label,t0,t1`."""
    is_numbered = len(cells) > 2 and all(re.fullmatch(r"\D*\d+", cell) for cell in cells[1:])
    return is_numbered and cells[0].lower() in ("label", "class", "target")


def _start_with_labels(rows: list[list[str]], expected: ExpectedWindows) -> bool:
    """Returns whether the rows' first cells are labels. Their width decides if it can, and otherwise those cells."""
    widths = {len(cells) for cells in rows}
    firsts = {cells[0] for cells in rows}
    if widths == {expected.length + 1}:
        return True
    could_be_values = all(first not in _NO_VALUE and _NUMBER.fullmatch(first) for first in firsts)
    if not could_be_values and firsts.isdisjoint(_NO_VALUE - _NO_LABEL):
        return True
    is_placeholder = len(firsts) == 1 and re.fullmatch(r"-?\d|\??", min(firsts)) is not None
    are_mostly_known = 2 * len(firsts & set(expected.labels)) >= len(firsts)
    return widths != {expected.length} and (is_placeholder or are_mostly_known)


def _split(line: str) -> list[str]:
    separator = next((mark for mark in "\t;," if mark in line), None)
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _parse_window(channels: list[list[str]], where: str) -> np.ndarray:
    window = np.full((max(map(len, channels)), len(channels)), np.nan)
    for channel, cells in enumerate(channels):
        try:
            window[: len(cells), channel] = [np.nan if cell.strip() in _NO_VALUE else float(cell) for cell in cells]
        except ValueError as error:
            _, _, quoted_cell = str(error).partition(": ")
            raise TercetError(f"{where}: {quoted_cell[:60]} is not a number") from None
    if np.isinf(window).any() or np.isnan(window).all():
        raise TercetError(f"{where}: the window holds infinity, or no number at all")
    filled = np.flatnonzero(~np.isnan(window).all(axis=1))
    return window[: filled[-1] + 1]
