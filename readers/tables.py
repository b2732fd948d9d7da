"""The table that every file format is opened as, and the notes that are kept while it is read."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.text import for_terminal, from_cell
from .cells import CellKind, commonest_kind

LINE = "line"
"""The column of a chunk that has each row's number in its source."""
MISALIGNED = "misaligned"
"""The column, in chunks of text, that marks rows whose cells do not line up with the header."""
CHUNK_ROWS = 1 << 18

_MAX_DESCRIBED_COLUMNS = 30
_CLASSIFIED_CELLS = 40


class NoDataError(TercetError):
    """A source has no rows, or lacks a column that is needed."""


class Notes:
    """What was detected, skipped or doubted in one source, for the user. A clean file has no notes."""

    def __init__(self) -> None:
        self._facts: dict[str, None] = {}  # dictionaries serve as ordered sets
        self._warnings: dict[str, None] = {}
        self._skip_counts = Counter[str]()
        self._skip_examples: dict[str, str] = {}
        self.sentinels: set[str] = set()
        """Numbers such as -999 that seem to mark a missing value."""

    def detected(self, fact: str) -> None:
        self._facts[fact] = None

    def warn(self, warning: str) -> None:
        self._warnings[warning] = None

    def skipped(self, count: int, what: str, example: str) -> None:
        """Counts rows or cells that were left out. `what` has `{s}` where its plural has an s."""
        self._skip_counts[what] += count
        self._skip_examples.setdefault(what, example)

    @property
    def has_skipped(self) -> bool:
        return bool(self._skip_counts)

    def reset_counts(self) -> None:
        """Forgets what was skipped, before the source is read again."""
        self._skip_counts.clear()

    @contextmanager
    def preserving_counts(self) -> Iterator[None]:
        """Restores the counts of what was skipped when the block ends."""
        counts = self._skip_counts.copy()
        try:
            yield
        finally:
            self._skip_counts = counts

    def lines(self) -> Iterator[str]:
        if self._facts:
            yield "; ".join(self._facts)
        for what, count in self._skip_counts.items():
            example = self._skip_examples[what]
            if count > 1:
                yield f"skipped {count:,} {what.format(s='s')} (first: {example})"
            else:
                yield f"skipped {count} {what.format(s='')} ({example})"
        yield from self._warnings


@dataclass
class SourceTable:
    """The rows of one source under named columns, read in chunks and as often as needed.

    Names may be missing or repeated, so the readers refer to a column by its index. In a chunk, the index is its name.
    """

    label: str
    """The source's name in messages."""
    columns: list[str]
    """The header. A column without a name has an empty one."""
    read: Callable[[list[int]], Iterator[pl.DataFrame]]
    """The format's implementation of `chunks`."""
    notes: Notes = field(default_factory=Notes)
    header_rows: list[list[str]] = field(default_factory=list)
    """All the rows of a header that has several."""
    separator: str | None = None
    """What separates the cells, if the source is delimited text."""
    preamble: list[list[str]] = field(default_factory=list)
    """The rows above the data."""
    time_of_day_column: int | None = None
    """The column that unpivoting made from a header of times of day."""

    def chunks(self, indices: Iterable[int]) -> Iterator[pl.DataFrame]:
        """Reads from the top, and yields chunks that have these columns and `LINE`."""
        return self.read(sorted(set(indices)))

    @cached_property
    def sample(self) -> list[pl.Series]:
        """The non-null cells of the first chunk, by column."""
        indices = range(len(self.columns))
        first = next(self.chunks(indices), None)
        if first is None or first.is_empty():
            raise NoDataError(f"{self.label} has no rows of data")
        return [first[str(index)].drop_nulls() for index in indices]

    def drop_sample(self) -> None:
        """Frees the sample, so that a glob of many files does not hold a chunk of each."""
        vars(self).pop("sample", None)

    @cached_property
    def kinds(self) -> list[CellKind]:
        """What each column holds, going by the sample."""
        return [_column_kind(cells) for cells in self.sample]

    def of_kind(self, kind: CellKind) -> list[int]:
        """Returns the columns that hold this kind of cell."""
        return [index for index, own in enumerate(self.kinds) if own is kind]

    def median_magnitude(self, index: int) -> float:
        """Returns the median absolute value of a column's first numbers, or 0 if it has none."""
        numbers = self.sample[index].head(200).cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
        return numbers.abs().median() or 0  # type: ignore[return-value]

    def name(self, index: int) -> str:
        """Returns what a flag would call a column: its name if that is unique, and otherwise its number from 1."""
        name = self.columns[index]
        return name if name and self._name_counts[name] == 1 else str(index + 1)

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(self.columns)

    def matches(self, name: str) -> list[int]:
        """Returns the columns of this name: exactly, or else once normalised, or else in another row of the header."""
        if exact := [index for index, own in enumerate(self.columns) if own == name]:
            return exact
        for row in [self.columns, *self.header_rows]:
            if loose := [index for index, own in enumerate(row) if normalise_name(own) == normalise_name(name)]:
                return loose
        return []

    def find(self, name: str, flag: str) -> int:
        """Returns the one column that a flag names, or numbers from 1. Raises TercetError otherwise."""
        indices = self.matches(name)
        if len(indices) > 1:
            raise TercetError(f"{self.label} has several columns {name!r}: give {flag} one of {self.describe(indices)}")
        if indices:
            return indices[0]
        if name.isdecimal() and 0 < int(name) <= len(self.columns):
            return int(name) - 1
        raise self.missing_column(f"has no column {name!r}", flag)

    def missing_column(self, problem: str, flag: str) -> NoDataError:
        """Builds the error that asks the user to choose a column with `flag`."""
        choices = self.describe(range(len(self.columns)))
        if not any(self.columns):
            return NoDataError(
                f"{self.label} {problem}, and no header: give {flag} a column's number, or name them all with "
                f"--columns. They are {choices}"
            )
        return NoDataError(f"{self.label} {problem}: name one with {flag}. Its columns are {choices}")

    def describe(self, indices: Sequence[int]) -> str:
        """Lists columns for a message. One without a unique name is shown by its number and its first cell."""

        def describe_one(index: int) -> str:
            if self.name(index) != self.columns[index] and len(self.sample[index]):
                return f"{index + 1} ({str(self.sample[index][0])[:30]})"
            return repr(self.name(index))

        listed = ", ".join(map(describe_one, indices[:_MAX_DESCRIBED_COLUMNS]))
        return f"{listed}, ..." if len(indices) > _MAX_DESCRIBED_COLUMNS else listed

    def locate(self, line: int) -> str:
        """Names a row for a message."""
        return f"{'line' if self.separator else 'row'} {line}"


def frame_table(label: str, frame: pl.LazyFrame, names: list[str] | None = None, first_row: int = 1) -> SourceTable:
    """Opens a polars frame as a table."""
    frame = flatten_structs(frame)

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        chosen = frame.select(pl.nth(index).alias(str(index)) for index in indices)
        yield from chosen.with_row_index(LINE, first_row).collect_batches(chunk_size=CHUNK_ROWS)

    return SourceTable(label, names or frame.collect_schema().names(), read)


def flatten_structs(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Turns nested fields into columns that are named by their dotted paths."""
    while nested := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame


def text_column(index: int) -> pl.Expr:
    """Selects a column of a chunk as text without surrounding spaces."""
    return pl.col(str(index)).cast(pl.String).str.strip_chars()


@lru_cache(1 << 16)
def normalise_name(name: str) -> str:
    """Returns a column's name in lower case, without the marks that exports put around it.

    >>> [normalise_name(name) for name in ("<CLOSE>", "#YY", " Open_Time ")]
    ['close', 'yy', 'open time']
    """
    bare = unicodedata.normalize("NFKC", from_cell(name)).strip("#<>\"' \t")
    return re.sub(r"[\s_]+", " ", bare).casefold()


def print_notes(tables: Iterable[SourceTable]) -> None:
    """Prints the tables' notes to standard error. A note that many tables share is printed once."""
    labels_by_line: dict[str, list[str]] = {}
    for table in tables:
        for line in table.notes.lines():
            labels_by_line.setdefault(line, []).append(table.label)
    for line, (first, *others) in labels_by_line.items():
        labels = f"{first} and {len(others):,} more" if others else first
        print(for_terminal(f"{labels}: {line}"), file=sys.stderr)


def _column_kind(cells: pl.Series) -> CellKind:
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return CellKind.NUMBER if len(cells) else CellKind.EMPTY
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        return CellKind.OTHER
    # Only distinct cells count, so that a frequent mark for missing values cannot outvote the numbers.
    distinct = set(cells.head(_CLASSIFIED_CELLS).cast(pl.String).to_list())
    if len(distinct) > 0.75 * _CLASSIFIED_CELLS or len(cells) <= _CLASSIFIED_CELLS:
        return commonest_kind(distinct)
    return commonest_kind(cells.head(5000).unique(maintain_order=True).head(_CLASSIFIED_CELLS).cast(pl.String))
