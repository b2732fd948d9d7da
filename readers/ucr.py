"""Labelled windows in the formats of the UCR and UEA archives: `.ts`, and rows that start with their label."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..schemas.errors import TercetError
from .formats import reading
from .sources import File, Source, Text, expand

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan?|\?|[-+]?inf|", re.IGNORECASE)
_TIME = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d$|\d{9,}")
_STAMPED_VALUE = re.compile(r"\([^()]*,([^(),]*)\)")
_MISSING = {"", "?", "NA", "na"}
_TS_START = re.compile(r"@[a-z]+(\s|$)", re.IGNORECASE)


class ExpectedWindows(NamedTuple):
    """What a model was fitted on. It tells whether a file that does not say so has labels."""

    labels: Sequence[str]
    length: int
    channels: int


class WindowTable(NamedTuple):
    windows: list[np.ndarray]
    """Each (time, channels), with NaN for a missing value."""
    labels: list[str]
    """As they were written. Empty for a window that has none."""


def holds_windows(sources: Sequence[Source], encoding: str | None) -> bool:
    """Whether the first source is in one of these formats, and not a table of ticks."""
    if not isinstance(sources[0], str | os.PathLike):
        return False
    file = next(expand(sources))
    try:
        first = next(_lines(file, encoding), (0, ""))[1]
    except TercetError:  # not text, and the reader of tables knows more formats
        return False
    label, *cells = _cells(first) or [""]
    # One bad cell should be named by this reader, and a title followed by empty cells belongs to a table.
    written = [cell for cell in cells if cell]
    is_row = sum(bool(_NUMBER.fullmatch(cell)) for cell in written) >= max(2, 0.75 * len(written))
    return bool(_TS_START.match(first)) or (is_row and not _TIME.match(label)) or _is_header([label, *cells])


def read_windows(sources: Sequence[Source], encoding: str | None, known: ExpectedWindows | None = None) -> WindowTable:
    """In the order of the files and their lines. Missing values at the end of a window are padding, and are cut."""
    table = WindowTable([], [])
    for file in expand(sources):
        if not isinstance(file, File):
            raise TercetError("give windows as a .ts or .tsv file, or as arrays, and not as a frame")
        lines = list(_lines(file, encoding))
        count = len(table.windows)
        is_ts = lines and (_TS_START.match(lines[0][1]) or re.search(r"\.ts(\.\w+)?$", file.label))
        for number, label, channels in _ts_rows(file, lines, known) if is_ts else _plain_rows(lines, known):
            window = _window(channels, f"{file.label}, line {number}")
            if window.shape[1] != (wanted := known.channels if known else (table.windows or [window])[0].shape[1]):
                raise TercetError(
                    f"{file.label}, line {number}: {window.shape[1]} channels, where {wanted} are expected"
                )
            if not known and label in ("", "?"):
                raise TercetError(f"{file.label}, line {number}: the window has no label to learn from")
            table.windows.append(window)
            table.labels.append("" if label == "?" else label)
        if len(table.windows) == count:
            raise TercetError(f"{file.label} holds no windows")
    return table


_Row = tuple[int, str, list[list[str]]]
"""A line's number, its label, and each channel's cells."""


def _lines(file: File, encoding: str | None) -> Iterator[tuple[int, str]]:
    with reading(file.label):
        with file.open() as stream:
            text = Text(file, stream.read(1 << 16), encoding)
        lines = (line for block in text.blocks() for line in block.removesuffix("\n").split("\n"))
        for number, line in enumerate(lines, start=1):
            if line.strip(' \t,;"') and not line.lstrip().startswith(("#", "%")):
                yield number, line.strip(" ")


def _ts_rows(file: File, lines: Iterable[tuple[int, str]], known: ExpectedWindows | None) -> Iterator[_Row]:
    tags: dict[str, str] = {}
    for number, line in lines:
        if line.startswith("@"):
            tag, *words = line.lower().split()
            tags[tag] = "".join(words[:1])
            if tag == "@attribute" or tags.get("@targetlabel") == "true":
                raise TercetError(f"{file.label} is ARFF, or has numbers to predict: give a .ts file of class labels")
            continue
        is_stamped = tags.get("@timestamps") == "true"
        parts = (_STAMPED_VALUE.sub(r"\1", line) if is_stamped else line).strip().split(":")
        # A test file may keep the header of its training file, and still lack labels.
        has_label = len(parts) > 1 and tags.get("@classlabel") != "false" and not (known and "," in parts[-1])
        label = parts.pop().strip() if has_label else ""
        if "," in label:
            raise TercetError(f"{file.label}, line {number}: the window has no label to learn from")
        yield number, label, [part.split(",") for part in (parts if parts[-1] or len(parts) == 1 else parts[:-1])]


def _plain_rows(lines: list[tuple[int, str]], known: ExpectedWindows | None) -> Iterator[_Row]:
    rows = [(number, _cells(line)) for number, line in lines]
    rows = rows[1:] if rows and _is_header(rows[0][1]) else rows
    has_labels = not known or _start_with_labels([cells for _, cells in rows], known)
    for number, cells in rows:
        yield number, cells[0] if has_labels else "", [[cell.replace(",", ".") for cell in cells[has_labels:]]]


def _is_header(cells: list[str]) -> bool:
    """As in `label,t0,t1`."""
    is_numbered = len(cells) > 2 and all(re.fullmatch(r"\D*\d+", cell) for cell in cells[1:])
    return is_numbered and cells[0].lower() in ("label", "class", "target")


def _start_with_labels(rows: list[list[str]], known: ExpectedWindows) -> bool:
    """By the width of the rows if that settles it, and otherwise by whether the first cells could be labels."""
    widths = {len(cells) for cells in rows}
    firsts = {cells[0] for cells in rows}
    if widths == {known.length + 1}:
        return True
    could_be_values = all(first not in _MISSING and _NUMBER.fullmatch(first) for first in firsts)
    if not could_be_values and firsts.isdisjoint(_MISSING - {"", "?"}):
        return True
    is_placeholder = len(firsts) == 1 and re.fullmatch(r"-?\d|\??", min(firsts)) is not None
    return widths != {known.length} and (is_placeholder or 2 * len(firsts & set(known.labels)) >= len(firsts))


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in "\t;," if mark in line), None)
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _window(channels: list[list[str]], place: str) -> np.ndarray:
    window = np.full((max(map(len, channels)), len(channels)), np.nan)
    for index, cells in enumerate(channels):
        try:
            window[: len(cells), index] = [np.nan if cell.strip() in _MISSING else float(cell) for cell in cells]
        except ValueError as error:
            raise TercetError(f"{place}: {str(error).partition(': ')[2][:60]} is not a number") from None
    if np.isinf(window).any() or np.isnan(window).all():
        raise TercetError(f"{place}: the window holds infinity, or no number at all")
    return window[: np.flatnonzero(~np.isnan(window).all(axis=1))[-1] + 1]
