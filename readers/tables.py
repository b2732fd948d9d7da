"""What the reader found out about a file, and what it left out."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.text import for_terminal, from_cell
from .cells import CellKind, usual_kind


class Notes:
    """Stays empty for a clean file."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}
        self._warnings: dict[str, None] = {}
        self._skipped = Counter[str]()
        self._examples: dict[str, str] = {}
        self.codes: set[str] = set()
        """Numbers that seem to stand for a missing value."""

    def found(self, fact: str) -> None:
        self._found[fact] = None

    def warn(self, doubt: str) -> None:
        self._warnings[doubt] = None

    def skipped(self, count: int, what: str, example: str) -> None:
        """`what` has `{s}` where a plural would have its s."""
        self._skipped[what] += count
        self._examples.setdefault(what, example)

    def restart(self) -> None:
        """The rows are about to be counted again."""
        self._skipped.clear()

    @contextmanager
    def keeping_counts(self) -> Iterator[None]:
        """What is skipped inside is not counted."""
        counts = self._skipped.copy()
        try:
            yield
        finally:
            self._skipped = counts

    def lines(self) -> list[str]:
        skipped = [
            f"skipped {count:,} {what.format(s='s' * (count > 1))} ({'first: ' * (count > 1)}{self._examples[what]})"
            for what, count in self._skipped.items()
        ]
        return ["; ".join(self._found)] * bool(self._found) + skipped + list(self._warnings)


def report(notes_by_label: list[tuple[str, Notes]]) -> None:
    """To standard error. What holds for many files is said once."""
    labels_by_line: dict[str, list[str]] = {}
    for label, notes in notes_by_label:
        for line in notes.lines():
            labels_by_line.setdefault(line, []).append(label)
    for line, (first, *others) in labels_by_line.items():
        print(for_terminal(f"{first}{f' and {len(others):,} more' * bool(others)}: {line}"), file=sys.stderr)


# MERGED miner/files/table.py: Rows under named columns, whatever they were stored in.

LINE = "line"
"""The column of a chunk that says where each row stands in its source."""
MISSHAPEN = "misshapen"
"""The column, in chunks of text, that marks rows whose cells do not line up with the header."""
CHUNK_ROWS = 1 << 18


class NotTheTableError(TercetError):
    """A source has no rows, or lacks a column that is needed."""


@lru_cache(1 << 16)
def plain(name: str) -> str:
    """A column's name without what exports dress it in: `<CLOSE>`, `#YY` and ` Close ` lose their marks and case."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", from_cell(name)).strip("#<>\"' \t")).casefold()


@dataclass
class SourceTable:
    label: str
    columns: list[str]
    """Empty names stand for columns that have none."""
    read: Callable[[list[int]], Iterator[pl.DataFrame]]
    """Starts from the top, and yields chunks with `LINE` and these columns, each named by its index."""
    notes: Notes = field(default_factory=Notes)
    other_names: list[list[str]] = field(default_factory=list)
    """The further rows of a header that has several."""
    separator: str | None = None
    """Of a text file."""
    preamble: list[list[str]] = field(default_factory=list)
    """The rows above the data."""
    clock: int | None = None
    """The column of times of day, if those ran along the header."""

    def chunks(self, indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        return self.read(sorted(set(indices)))

    @cached_property
    def sample(self) -> list[pl.Series]:
        """The first chunk's cells that are not empty, by column."""
        first = next(self.chunks(range(len(self.columns))), None)
        if first is None or first.is_empty():
            raise NotTheTableError(f"{self.label} has no rows of data")
        return [first[str(index)].drop_nulls() for index in range(len(self.columns))]

    def forget_sample(self) -> None:
        """So that a glob of many files does not hold a chunk of each."""
        vars(self).pop("sample", None)

    @cached_property
    def kinds(self) -> list[CellKind]:
        return [_kind_of(cells) for cells in self.sample]

    def of_kind(self, kind: CellKind) -> list[int]:
        return [index for index, own in enumerate(self.kinds) if own is kind]

    def usual_size(self, index: int) -> float:
        """Of a column's numbers."""
        numbers = self.sample[index].head(200).cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
        return numbers.abs().median() or 0  # type: ignore[return-value]

    def name(self, index: int) -> str:
        """What a flag would call this column."""
        name = self.columns[index]
        return name if name and self._name_counts[name] == 1 else str(index + 1)

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(self.columns)

    def listed(self, indices: Sequence[int]) -> str:
        def shown(index: int) -> str:
            unnamed = self.name(index) != self.columns[index] and len(self.sample[index])
            return f"{index + 1} ({str(self.sample[index][0])[:30]})" if unnamed else repr(self.name(index))

        return ", ".join(map(shown, indices[:30])) + ", ..." * (len(indices) > 30)

    def matches(self, name: str) -> list[int]:
        """The columns of this name: as it is spelled, else in any case, else in another row of the header."""
        exact = [index for index, own in enumerate(self.columns) if own == name]
        loose = (
            [i for i, own in enumerate(row) if plain(own) == plain(name)] for row in [self.columns, *self.other_names]
        )
        return exact or next(filter(None, loose), [])

    def find(self, name: str, flag: str) -> int:
        """The one column that a flag names, or counts from 1."""
        found = self.matches(name)
        if len(found) > 1:
            raise TercetError(f"{self.label} has several columns {name!r}: give {flag} one of {self.listed(found)}")
        if found:
            return found[0]
        if name.isdecimal() and 0 < int(name) <= len(self.columns):
            return int(name) - 1
        raise self.needs(f"has no column {name!r}", flag)

    def needs(self, lack: str, flag: str) -> NotTheTableError:
        listed = self.listed(range(len(self.columns)))
        if not any(self.columns):
            return NotTheTableError(
                f"{self.label} {lack}, and no header: give {flag} a column's number, or name them all with --columns. "
                f"They are {listed}"
            )
        return NotTheTableError(f"{self.label} {lack}: name one with {flag}. Its columns are {listed}")

    def place(self, line: int) -> str:
        return f"{'line' if self.separator else 'row'} {line}"


def _kind_of(cells: pl.Series) -> CellKind:
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return CellKind.NUMBER if len(cells) else CellKind.EMPTY
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        return CellKind.OTHER
    # Distinct cells, so that a mark for missing values counts once however often it stands there.
    first = cells.head(40).cast(pl.String).to_list()
    if len(set(first)) > 30 or len(cells) <= 40:
        return usual_kind(set(first))
    return usual_kind(cells.head(5000).unique(maintain_order=True).head(40).cast(pl.String))


def unnested(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Nested fields become columns named by their dotted paths."""
    while nested := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame


def frame_table(label: str, frame: pl.LazyFrame, names: list[str] | None = None, first_row: int = 1) -> SourceTable:
    frame = unnested(frame)

    def read(indices: list[int]) -> Iterator[pl.DataFrame]:
        chosen = frame.select(pl.nth(index).alias(str(index)) for index in indices)
        yield from chosen.with_row_index(LINE, first_row).collect_batches(chunk_size=CHUNK_ROWS)

    return SourceTable(label, names or frame.collect_schema().names(), read)
