"""Reads a column's numbers in one way throughout, which the whole table settles."""

import re
from itertools import chain
from typing import NamedTuple

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from ..schemas.ticks import MAX_MAGNITUDE
from .cells import CellKind
from .tables import SourceTable

_MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_POWERS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12"}
_WITH_UNIT = (
    r"^\s*([-+−]?(?:\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?|[\d.,]*\d)(?:[eE][-+]?\d+)?)"  # noqa: RUF001
    r"\s?((?:°\s)?[\p{L}°℃℉%][\p{L}°%/·²³]*(?:\^?[23](?:/\p{L}+)?)?\.?)\s*$"
)
_MOST_NEIGHBOURS = 50
_TRUTHS = {"true": 1.0, "false": 0.0}


class Numbers(NamedTuple):
    values: pl.Series
    """Null where a value is missing or unreadable."""
    unreadable: pl.Series | None = None
    """Where a cell has digits and is no number. A word, such as `n/a` or `MM`, only says that a value is missing."""


class NumberReader:
    def __init__(self, table: SourceTable, index: int, columns: Columns, look_for_codes: bool = True) -> None:
        self._table = table
        self._index = index
        self._mark = _MARKS.get(columns.decimal or "")
        self._missing = pl.Series(columns.missing, dtype=pl.String)
        self._codes = self._missing.cast(pl.Float64, strict=False).drop_nulls()
        self._is_first = look_for_codes
        self._unit = unit_of(table.sample[index]) if table.kinds[index] is not CellKind.EMPTY else None
        if self._unit:
            table.notes.found(f"{table.listed([index])} in {self._unit}")

    def read(self, cells: pl.Series) -> Numbers:
        unreadable = None
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
            if len(self._codes):  # compared in the column's own precision
                self._codes = self._codes.cast(pl.Float32 if cells.dtype == pl.Float32 else pl.Float64).cast(pl.Float64)
        else:
            values, unreadable = (self._from_measures if self._unit else self._from_text)(cells.cast(pl.String))
        if len(self._codes):
            values = values.set(values.is_in(self._codes.implode()), None)
        if not (values.abs() <= MAX_MAGNITUDE).all():
            too_large = values.is_finite() & (values.abs() > MAX_MAGNITUDE)
            unreadable = too_large if unreadable is None else unreadable | too_large
            values = values.set(too_large | ~values.is_finite(), None)
        if self._is_first:
            self._is_first = False
            self._look_for_codes(values)
        return Numbers(values, unreadable)

    def _from_measures(self, cells: pl.Series) -> Numbers:
        """A number in another unit, or in none, is on another scale: dashboards write 900 ms and then 1.2 s."""
        number, unit = cells.str.extract_groups(_WITH_UNIT).struct.unnest().get_columns()
        has_unit = (unit == self._unit).fill_null(False)
        values, unreadable = self._from_text(number.zip_with(has_unit, cells))
        is_other = ~has_unit & (values != 0).fill_null(False) & ~values.is_in(self._codes.implode())
        is_other = is_other.fill_null(False)
        return Numbers(values.set(is_other, None), is_other if unreadable is None else unreadable | is_other)

    def _from_text(self, cells: pl.Series) -> Numbers:
        if not self._mark and cells.str.contains(r"\d[.,]|[.,]\d").any():
            self._mark = self._settle_mark(cells)
        values = cells.cast(pl.Float64, strict=False)
        if self._mark == ",":
            values = values.set(cells.str.contains(".", literal=True), None)
        if values.null_count() == cells.null_count():
            return Numbers(values)
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        rest = cells.gather(rows).str.strip_chars()
        rest = rest.set(rest.is_in(self._missing.implode()), None)
        values = values.scatter(rows, _from_formatted(rest, self._mark or "."))
        has_digits = rest.str.contains(r"\d") & ~rest.str.starts_with("#")  # as in #DIV/0!
        return Numbers(values, values.is_null() & cells.is_not_null().scatter(rows, has_digits))

    def _settle_mark(self, cells: pl.Series) -> str:
        """1,234 and 1.234 can each be two numbers. The column decides, then its neighbours, then the later rows."""
        table = self._table
        columns = (table.sample[index] for index in table.of_kind(CellKind.NUMBER)[:_MOST_NEIGHBOURS])
        neighbours = [column.head(1000) for column in columns if column.dtype == pl.String]
        mark = _shown_mark(cells.head(1000)) or _shown_mark(cells) or _shown_mark(pl.concat([cells[:0], *neighbours]))
        if not mark and table.separator != ";" and not cells.str.contains(r"\d,\d").any():
            mark = "."
        later = (chunk[str(self._index)].cast(pl.String) for chunk in table.chunks([self._index]))
        mark = next(filter(None, chain([mark], map(_shown_mark, later))), None)
        if not mark:
            example = cells.filter(cells.str.contains(r"\d[.,]|[.,]\d"))[0]
            raise TercetError(
                f"{table.label}: {example!r} in column {table.name(self._index)!r} may have decimals or thousands. "
                "Say which mark is the decimal one, with --decimal point or --decimal comma"
            )
        if mark == ",":
            self._doubt_commas(cells, neighbours)
            table.notes.found("decimal commas")
        elif cells.head(1000).str.contains(r"\d,\d").any():
            table.notes.found("commas between thousands")
        return mark

    def _doubt_commas(self, cells: pl.Series, neighbours: list[pl.Series]) -> None:
        """A comma may also join a reading to a code, such as its quality."""
        with_comma = cells.filter(cells.str.contains(r"\d,\d"))
        if with_comma.is_empty():
            return
        is_padded = with_comma.str.contains(r"^[-+]?0\d").any()
        # Between semicolons a decimal comma is usual, and a point is more likely in a version or a time of day.
        if any(_shown_mark(column) == "." for column in neighbours) and (is_padded or self._table.separator != ";"):
            reason = "other columns have decimal points"
        elif self._table.separator == "," and is_padded:
            reason = "the column is padded with zeros, as codes are"
        else:
            return
        raise TercetError(
            f"{self._table.label}: {with_comma[0]!r} in column {self._table.name(self._index)!r} may not be one "
            f"number, since {reason}. If its comma is a decimal mark, give --decimal comma"
        )

    def _look_for_codes(self, values: pl.Series) -> None:
        """Only the owner knows that -200 or 999 means no reading, but such a number stands apart."""
        distinct = values.head(50_000).drop_nulls().unique().sort()
        if len(distinct) < 8:
            return
        gaps = distinct.diff().drop_nulls()
        for code, gap in ((distinct[0], gaps[0]), (distinct[-1], gaps[-1])):
            spelled = repr(code).removesuffix(".0")
            if re.fullmatch(r"-?99+(\.9+)?|-[1-9]00+|-32768", spelled) and gap > 20 * gaps.median():  # type: ignore[operator]
                self._table.notes.codes.add(spelled)
                self._table.notes.warn(
                    f"{spelled} in column {self._table.name(self._index)!r} is far from the other values, and is read "
                    f"as a number. If it marks a missing one, give --missing={spelled}"
                )


def unit_of(cells: pl.Series) -> str | None:
    """The commonest unit, if most of the cells that have digits are a number and a unit, as in `21.5 °C`."""
    if cells.dtype != pl.String:
        return None
    cells = cells.head(1000)
    cells = cells.filter(cells.str.contains("[1-9]"))
    # Alone, these are part of a number, as in 3.5% and 162K.
    units = cells.filter(~cells.str.contains(r"\d(\s?%|[kKMBT])\s*$")).str.extract(_WITH_UNIT, 2).drop_nulls()
    return units.mode().min() if 2 * len(units) > len(cells) else None  # type: ignore[return-value]


def _shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark that most cells prove."""
    digits = cells.str.replace_all(r"[eE][-+]?\d+|[^\d.,]", "")
    proofs = {}
    for mark, other in _OTHER.items():
        own = re.escape(mark)
        group = re.escape(other)
        is_no_group = rf"^[\d{other}]*{own}(\d\d?|\d{{4,}})$|^(0?|\d{{4,}}){own}\d+$"
        other_is_a_group = rf"{group}\d{{3}}{own}|{group}\d+{group}\d{{3}}$"
        proofs[mark] = digits.str.contains(f"{is_no_group}|{other_is_a_group}").sum()
    if not any(proofs.values()) and digits.str.contains(r"^[1-9]\d{0,2}$").any():
        # Whatever writes 987 without decimals would not write 1,230 with three.
        proofs = {mark: digits.str.contains(rf"\d{re.escape(other)}\d\d0$").sum() for mark, other in _OTHER.items()}
    return max(proofs, key=proofs.__getitem__) if any(proofs.values()) else None


def _from_formatted(cells: pl.Series, mark: str) -> pl.Series:
    """Reads `$1,234.50`, `(12)`, `12-`, `3.5%` and `162.58K`. Thousands must be in threes, or as India groups them."""
    group = f"[{_OTHER[mark]}'’ ]"  # noqa: RUF001
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+{group}\d{{3}}"
    text = cells.str.normalize("NFKC").str.replace("[−–]", "-").str.replace_all(r" ?[\p{Sc}%] ?", "")  # noqa: RUF001
    text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
    is_number = text.str.contains(rf"^[-+]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+|[kKMBT])?$")
    bare = text.str.replace_all(group, "").str.replace_many({mark: ".", **_POWERS})
    truths = cells.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
    return bare.cast(pl.Float64, strict=False).zip_with(is_number.fill_null(False), truths)
