"""Finds the columns of known inputs and of their time of issue, and the tables that hold nothing else."""

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from .cells import CellKind
from .tables import LINE, SourceTable, normalise_name, text_column

_ISSUE_NAMES = (
    "issued",
    "issued at",
    "issued time",
    "issue time",
    "issue date",
    "issuetime",
    "as of",
    "asof",
    "published",
    "published at",
    "publish time",
    "known at",
    "available at",
    "init time",
    "run time",
    "reference time",
    "forecast reference time",
)


def find_known_columns(table: SourceTable, feed: Feed) -> dict[str, int]:
    """Returns the column of each known input that the table has, by name."""
    names = [channel.name for channel in feed.known]
    return {name: table.find(name, "--known") for name in names if table.matches(name)}


def find_issue_columns(table: SourceTable, columns: Columns, feed: Feed) -> list[int]:
    """Returns the column that says when each row's known values were issued, or no column."""
    if not find_known_columns(table, feed):
        return []
    if columns.issued:
        return [table.find(columns.issued, "--issued")] if table.matches(columns.issued) else []
    names = list(map(normalise_name, table.columns))
    return [names.index(name) for name in _ISSUE_NAMES if name in names and name != normalise_name(columns.time)][:1]


def note_issue_columns(table: SourceTable, issue_columns: list[int], spare_dates: list[int]) -> None:
    """Tells the user which column gives the times of issue, or which one might."""
    if issue_columns:
        table.notes.detected(f"times of issue from {table.describe(issue_columns)}")
    elif spare_dates:
        table.notes.warn(f"if {table.describe(spare_dates)} says when the known values were issued, give --issued")


def is_known_only(table: SourceTable, tables: list[SourceTable], columns: Columns, feed: Feed) -> bool:
    """Whether one of the tables has known inputs and no target, as a weather file does."""
    known = find_known_columns(table, feed)
    first_value = columns.value.split(",")[0].strip()
    if not known or table.matches(columns.value) or table.matches(first_value):
        return False
    if columns.value != "value" and "*" not in first_value and not first_value.isdecimal():
        return True
    # No column is named. Any other number might be the target, unless another table is more likely to hold that.
    taken = {*known.values(), *find_issue_columns(table, columns, feed), *table.matches(columns.time)}
    spare = [table.columns[index] for index in table.of_kind(CellKind.NUMBER) if index not in taken]
    likelier = (other for other in tables if other.matches("value") or not find_known_columns(other, feed))
    return not spare or any(not any(map(other.matches, spare)) for other in likelier)


def find_future_columns(table: SourceTable, value: int, candidates: list[int], newest_first: bool) -> list[int]:
    """Returns the candidates that go on after the target's last value, as an input that is known in advance does."""
    indices = [value, *candidates]
    order = pl.col(LINE).cast(pl.Int64) * (-1 if newest_first else 1)
    latest = [order.filter(text_column(index).str.contains(r"\d")).max().alias(str(index)) for index in indices]
    ends = pl.concat(chunk.select(latest) for chunk in table.chunks(indices)).max()
    return [index for index in candidates if (ends[str(index)] > ends[str(value)] + 1).any()]


def require_known_columns(tables: list[SourceTable], feed: Feed) -> None:
    """Raises TercetError if a known input is in none of the tables."""
    found = {name for table in tables for name in find_known_columns(table, feed)}
    for channel in feed.known:
        if channel.name not in found:
            last = tables[-1]
            lacking = f"{last.label} has no" if len(tables) == 1 else "no file has a"
            raise TercetError(
                f"--known: {lacking} column {channel.name!r}. If it is in another file, name that file too. "
                f"The columns of {last.label} are {last.describe(range(len(last.columns)))}"
            )
