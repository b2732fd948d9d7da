"""Parses a column's numbers. Their decimal mark and unit are chosen once, and hold for the whole column."""

import re
from itertools import takewhile
from typing import NamedTuple

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from ..schemas.ticks import MAX_MAGNITUDE
from .cells import CellKind
from .tables import SourceTable

_DECIMAL_MARKS = {"point": ".", "comma": ","}
_THOUSANDS_MARK_FOR = {".": ",", ",": "."}
_SUFFIX_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_MARK_BY_DIGIT = r"\d[.,]|[.,]\d"
_COMMA_BETWEEN_DIGITS = r"\d,\d"
_NUMBER_AND_UNIT = (
    r"^\s*([-+−]?(?:\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?|[\d.,]*\d)(?:[eE][-+]?\d+)?)"  # noqa: RUF001
    r"\s?((?:°\s)?[\p{L}°℃℉%][\p{L}°%/·²³]*(?:\^?[23](?:/\p{L}+)?)?\.?)\s*$"
)
_USUAL_SENTINEL = re.compile(r"-?99+(\.9+)?|-[1-9]00+|-32768")
_HIGHEST_CODE = -200  # -99 and -100 are often real, as dBm and as a percentage
_MIN_DISTINCT = 8
_MIN_ROUND_CODES = 3  # a single -500 may be an incident
_FAR_GAPS = 20
_FAR_RANGES = 5
_SAMPLE_CELLS = 1000
_MAX_SAMPLED_COLUMNS = 50


class ParsedNumbers(NamedTuple):
    """A column of numbers, and which of its cells are errors."""

    values: pl.Series
    """Null where a value is missing or unreadable."""
    unreadable: pl.Series | None = None
    """True where a cell has digits and is not a number. A word, such as `n/a` or `MM`, only marks a missing value."""


class NumberParser:
    """Parses one column of a table, a chunk at a time."""

    def __init__(self, table: SourceTable, index: int, columns: Columns, warn_of_sentinels: bool = True) -> None:
        self._table = table
        self._index = index
        self._decimal_mark = _DECIMAL_MARKS.get(columns.decimal or "")
        self._missing_texts = pl.Series(columns.missing, dtype=pl.String)
        self._missing_numbers = self._missing_texts.cast(pl.Float64, strict=False).drop_nulls()
        self._needs_sentinel_search = warn_of_sentinels
        self._detects_codes = not columns.missing
        self._codes: list[float] = []
        self._unit = find_unit(table.sample[index]) if table.kinds[index] is not CellKind.EMPTY else None
        if self._unit:
            table.notes.detected(f"{table.describe([index])} in {self._unit}")

    def parse(self, cells: pl.Series) -> ParsedNumbers:
        """Parses one chunk's cells. Raises TercetError if the column's decimal mark is ambiguous."""
        missing_numbers = self._missing_numbers
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values, unreadable = ParsedNumbers(cells.cast(pl.Float64))
            if cells.dtype == pl.Float32:  # -999.9 must be compared in the column's own precision
                missing_numbers = missing_numbers.cast(pl.Float32).cast(pl.Float64)
        elif self._unit:
            values, unreadable = self._parse_with_unit(cells.cast(pl.String))
        else:
            values, unreadable = self._parse_text(cells.cast(pl.String))
        if len(missing_numbers):
            values = values.set(values.is_in(missing_numbers.implode()), None)
        if not (values.abs() <= MAX_MAGNITUDE).all():
            too_large = values.is_finite() & (values.abs() > MAX_MAGNITUDE)
            unreadable = too_large if unreadable is None else unreadable | too_large
            values = values.set(too_large | ~values.is_finite(), None)
        if self._detects_codes:
            values = self._without_codes(values)
        if self._needs_sentinel_search:
            self._needs_sentinel_search = False
            self._warn_of_sentinels(values)
        return ParsedNumbers(values, unreadable)

    def _parse_with_unit(self, cells: pl.Series) -> ParsedNumbers:
        """Refuses a number in another unit or in none, except 0. Dashboards write 900 ms and then 1.2 s."""
        number, unit = cells.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest().get_columns()
        has_unit = (unit == self._unit).fill_null(False)
        values, unreadable = self._parse_text(number.zip_with(has_unit, cells))
        is_off_scale = ~has_unit & (values != 0).fill_null(False) & ~values.is_in(self._missing_numbers.implode())
        is_off_scale = is_off_scale.fill_null(False)
        unreadable = is_off_scale if unreadable is None else unreadable | is_off_scale
        return ParsedNumbers(values.set(is_off_scale, None), unreadable)

    def _parse_text(self, cells: pl.Series) -> ParsedNumbers:
        """Casts the plain numbers, which is fast, and then parses the rest as formatted ones."""
        if not self._decimal_mark and cells.str.contains(_MARK_BY_DIGIT).any():
            self._decimal_mark = self._find_decimal_mark(cells)
        values = cells.cast(pl.Float64, strict=False)
        if self._decimal_mark == ",":
            values = values.set(cells.str.contains(".", literal=True), None)
        if values.null_count() == cells.null_count():
            return ParsedNumbers(values)
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        rest = cells.gather(rows).str.strip_chars()
        rest = rest.set(rest.is_in(self._missing_texts.implode()), None)
        values = values.scatter(rows, _parse_formatted(rest, self._decimal_mark or "."))
        has_digits = rest.str.contains(r"\d") & ~rest.str.starts_with("#")  # as in #DIV/0!
        return ParsedNumbers(values, values.is_null() & cells.is_not_null().scatter(rows, has_digits))

    def _find_decimal_mark(self, cells: pl.Series) -> str:
        """Decides whether 1,234 and 1.234 have decimals: by this chunk, then by other columns, then by later rows."""
        table = self._table
        samples = (table.sample[index] for index in table.of_kind(CellKind.NUMBER)[:_MAX_SAMPLED_COLUMNS])
        others = [sample.head(_SAMPLE_CELLS) for sample in samples if sample.dtype == pl.String]
        mark = (
            _evident_decimal_mark(cells.head(_SAMPLE_CELLS))
            or _evident_decimal_mark(cells)
            or _evident_decimal_mark(pl.concat([cells.clear(), *others]))
        )
        if not mark and table.separator != ";" and not cells.str.contains(_COMMA_BETWEEN_DIGITS).any():
            mark = "."
        if not mark:
            chunks = (chunk[str(self._index)].cast(pl.String) for chunk in table.chunks([self._index]))
            mark = next(filter(None, map(_evident_decimal_mark, chunks)), None)
        if not mark:
            example = cells.filter(cells.str.contains(_MARK_BY_DIGIT))[0]
            raise TercetError(
                f"{table.label}: {example!r} in column {table.name(self._index)!r} may have decimals or thousands. "
                "Say which mark is the decimal one, with --decimal point or --decimal comma"
            )
        if mark == ",":
            self._refuse_joined_fields(cells, others)
            table.notes.detected("decimal commas")
        elif cells.head(_SAMPLE_CELLS).str.contains(_COMMA_BETWEEN_DIGITS).any():
            table.notes.detected("commas between thousands")
        return mark

    def _refuse_joined_fields(self, cells: pl.Series, others: list[pl.Series]) -> None:
        """Raises TercetError if the commas may instead join a value to a code, such as its quality."""
        table = self._table
        with_comma = cells.filter(cells.str.contains(_COMMA_BETWEEN_DIGITS))
        if with_comma.is_empty():
            return
        is_padded = with_comma.str.contains(r"^[-+]?0\d").any()
        # Between semicolons a decimal comma is usual, and a point is more likely in a version or a time of day.
        if any(_evident_decimal_mark(other) == "." for other in others) and (is_padded or table.separator != ";"):
            reason = "other columns have decimal points"
        elif table.separator == "," and is_padded:
            reason = "the column is padded with zeros, as codes are"
        else:
            return
        raise TercetError(
            f"{table.label}: {with_comma[0]!r} in column {table.name(self._index)!r} may not be one "
            f"number, since {reason}. If its comma is a decimal mark, give --decimal comma"
        )

    def _without_codes(self, values: pl.Series) -> pl.Series:
        """Reads a code such as -999 as missing, from the first chunk in which it can hardly be a measurement."""
        values = self._without_found_codes(values)
        least = values.min()
        if isinstance(least, float) and _is_negative_code(least):
            for code in _find_codes(values):
                self._codes.append(code)
                self._table.notes.sentinels.add(_code_text(code))
                self._table.notes.warn(
                    f"{_code_text(code)} is read as a missing value. If it is a number, give --missing none"
                )
            values = self._without_found_codes(values)
        return values

    def _without_found_codes(self, values: pl.Series) -> pl.Series:
        return values.set(values.is_in(self._codes), None) if self._codes else values

    def _warn_of_sentinels(self, values: pl.Series) -> None:
        """Warns of an outlier such as 999, which may be a code, a sensor's limit or an incident."""
        distinct = values.head(50_000).drop_nulls().unique().sort()
        if len(distinct) < _MIN_DISTINCT:
            return
        gaps = distinct.diff().drop_nulls()
        for extreme, gap in ((distinct[0], gaps[0]), (distinct[-1], gaps[-1])):
            text = _code_text(extreme)
            if _USUAL_SENTINEL.fullmatch(text) and gap > _FAR_GAPS * gaps.median():  # type: ignore[operator]
                self._table.notes.sentinels.add(text)
                self._table.notes.warn(
                    f"{text} in column {self._table.name(self._index)!r} is far from the other values, and is read "
                    f"as a number. If it marks a missing one, give --missing={text}"
                )


def _code_text(number: float) -> str:
    return f"{number:.7g}"  # the digits that a Float32 has


def _is_negative_code(number: float) -> bool:
    return number <= _HIGHEST_CODE and bool(_USUAL_SENTINEL.fullmatch(_code_text(number)))


def _find_codes(values: pl.Series) -> list[float]:
    """The lowest values, if they are usual codes, and the others are never negative or are far above them.

    >>> _find_codes(pl.Series([-9999.0, -999.0, *range(10)]))
    [-9999.0, -999.0]
    """
    distinct = values.drop_nulls().unique().sort()
    codes = list(takewhile(_is_negative_code, distinct))
    rest = distinct[len(codes) :]
    is_lone_round_number = any(code % 100 == 0 and (values == code).sum() < _MIN_ROUND_CODES for code in codes)
    if len(rest) < _MIN_DISTINCT or is_lone_round_number:
        return []
    gap = rest[0] - codes[-1]
    is_impossible = rest[0] >= 0 and gap > _FAR_GAPS * rest.diff().median()  # type: ignore[operator]
    return codes if is_impossible or gap > _FAR_RANGES * (rest[-1] - rest[0]) else []


def find_unit(cells: pl.Series) -> str | None:
    """Returns the commonest unit, if most cells that have digits are a number and a unit.

    >>> find_unit(pl.Series(["21.5 °C", "n/a", "19 °C"]))
    '°C'
    """
    if cells.dtype != pl.String:
        return None
    cells = cells.head(_SAMPLE_CELLS)
    cells = cells.filter(cells.str.contains("[1-9]"))
    is_number_suffix = cells.str.contains(r"\d(\s?%|[kKMBT])\s*$")  # as in 3.5% and 162K
    units = cells.filter(~is_number_suffix).str.extract(_NUMBER_AND_UNIT, 2).drop_nulls()
    return units.mode().min() if 2 * len(units) > len(cells) else None  # type: ignore[return-value]


def _evident_decimal_mark(cells: pl.Series) -> str | None:
    """Returns the decimal mark that most of the unambiguous cells have, or None if all are ambiguous."""
    digits = cells.str.replace_all(r"[eE][-+]?\d+|[^\d.,]", "")
    votes = {}
    for mark, thousands in _THOUSANDS_MARK_FOR.items():
        point = re.escape(mark)
        group = re.escape(thousands)
        mark_cannot_group = rf"^[\d{thousands}]*{point}(\d\d?|\d{{4,}})$|^(0?|\d{{4,}}){point}\d+$"  # 1.5 or 0.125
        other_must_group = rf"{group}\d{{3}}{point}|{group}\d+{group}\d{{3}}$"  # 1,234.567 or 1,234,567
        votes[mark] = digits.str.contains(f"{mark_cannot_group}|{other_must_group}").sum()
    if not any(votes.values()) and digits.str.contains(r"^[1-9]\d{0,2}$").any():
        # A program that writes 987 without decimals would not write 1,230 with three.
        for mark, thousands in _THOUSANDS_MARK_FOR.items():
            votes[mark] = digits.str.contains(rf"\d{re.escape(thousands)}\d\d0$").sum()
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _parse_formatted(cells: pl.Series, mark: str) -> pl.Series:
    """Parses `$1,234.50`, `(12)`, `12-`, `3.5%`, `162.58K` and `true`. Groups are of three digits, or as in India."""
    group = f"[{_THOUSANDS_MARK_FOR[mark]}'’ ]"  # noqa: RUF001
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+{group}\d{{3}}"
    text = cells.str.normalize("NFKC").str.replace("[−–]", "-").str.replace_all(r" ?[\p{Sc}%] ?", "")  # noqa: RUF001
    text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
    is_number = text.str.contains(rf"^[-+]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+|[kKMBT])?$")
    plain = text.str.replace_all(group, "").str.replace_many({mark: ".", **_SUFFIX_EXPONENTS})
    booleans = cells.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)
    return plain.cast(pl.Float64, strict=False).zip_with(is_number.fill_null(False), booleans)
