"""Which columns hold the value and name the series."""

from fnmatch import fnmatchcase

import polars as pl

from ...schemas.errors import TercetError
from ...schemas.settings import Columns
from .cells import Kind
from .formats import reading
from .table import Table, plain

_PRICES = ("close", "close/last", "price", "last")
_SERIES_NAMES = (
    "symbol",
    "ticker",
    "instrument",
    "station",
    "station id",
    "sensor",
    "sensor id",
    "series id",
    "unique id",
)


class ValueNeededError(TercetError):
    """Several columns could be the value."""

    def __init__(self, message: str, candidates: list[str]) -> None:
        super().__init__(message)
        self.candidates = candidates


def find_values(table: Table, named: str, taken: list[int]) -> tuple[list[int], bool]:
    """The value's columns, and whether each is a series of its own. `taken` have other roles."""
    numbers = [index for index in table.of_kind(Kind.NUMBER) if index not in taken]
    numbers = [index for index in numbers if table.columns[index] or not any(table.columns)]  # not a row count
    if table.matches(named) or (named != "value" and not {",", "*"} & set(named)):
        return [table.find(named, "--value")], False
    if named != "value":
        found = []
        for word in map(str.strip, named.split(",")):
            pattern = plain(word).replace("[", "[[]")
            like = [index for index in numbers if fnmatchcase(plain(table.name(index)), pattern)]
            found += like if "*" in word and like else [table.find(word, "--value")]
        return list(dict.fromkeys(found)), True
    prices = [index for name in _PRICES for index in numbers if plain(table.columns[index]) == name]
    if not prices and len(numbers) != 1:
        message = str(table.needs("has no column 'value'", "--value"))
        wide = ". If each column of numbers is a series, give --value '*'" * bool(numbers)
        raise ValueNeededError(message + wide, list(map(table.name, numbers)))
    table.notes.found(f"values from {table.listed((prices or numbers)[:1])}")
    return (prices or numbers)[:1], False


def find_series(tables: list[Table], columns: Columns) -> str | None:
    """The column's name. One such as `symbol` counts only if it holds several names, which must not be mixed."""
    if columns.series or any(table.matches("series") for table in tables):
        return columns.series or "series"
    for name in _SERIES_NAMES if columns.name == "default" else ():
        if all(len(table.matches(name)) == 1 for table in tables) and _varies(tables, name):
            for table in tables:
                table.notes.found(f"series from {table.listed(table.matches(name))}")
            return name
    return None


def _varies(tables: list[Table], name: str) -> bool:
    seen = set()
    for table in tables:
        with reading(table.label):
            for chunk in table.chunks(found := table.matches(name)):
                cells = chunk[str(found[0])].drop_nulls().unique().head(9).cast(pl.String).str.strip_chars()
                seen |= {cell for cell in cells if plain(cell) not in ("", name)}
                if len(seen) > 1:
                    return True
    return False


def warn_of_mixed_series(table: Table, times: pl.Series, taken: list[int]) -> None:
    """When most times repeat and one column tells their rows apart, that column probably names series."""
    if times.n_unique() > 0.6 * len(times):
        return
    first = next(table.chunks(range(len(table.columns))))
    for index in sorted(set(range(len(table.columns))) - set(taken)):
        names = first[str(index)]
        is_label = len(names) == len(times) >= 2 * names.n_unique()
        if is_label and pl.DataFrame({"time": times, "name": names}).n_unique() > 0.95 * len(names):
            table.notes.warn(
                f"most times repeat, and all rows are read as one series. If {table.name(index)!r} names several, "
                "give it as --series"
            )
            return
