"""Joins a time that is spread over several columns."""

import polars as pl

from ...schemas.errors import TercetError
from .cells import Kind
from .table import Table, plain

WITHIN_YEAR = ("doy", "day of year", "week", "quarter", "period")
"""Columns that place a row in its year, without a month."""


def starts_with_year(table: Table, indices: list[int]) -> bool:
    return len(indices) > 1 and table.kinds[indices[0]] is Kind.NUMBER and table.usual_size(indices[0]) < 3000


def joined(table: Table, indices: list[int]) -> pl.Expr:
    """One cell for each row of a chunk."""
    if len(indices) == 1:
        return pl.col(str(indices[0]))
    if len(indices) > 6:
        raise TercetError("--time takes at most six columns: year, month, day, hour, minute and second")
    cells = [pl.col(str(index)).cast(pl.String).str.strip_chars().str.replace(r"^(\d+)\.0$", "$1") for index in indices]
    if not starts_with_year(table, indices):
        date, clock = cells[0].str.replace(r"[T ]00:00:00(\.0+)?$", ""), cells[1:]
    elif (name := plain(table.columns[indices[1]])) in WITHIN_YEAR:
        date, clock = _within_year(name, cells[0], cells[1]), cells[2:]
    else:
        date, clock = pl.concat_str([cells[0].str.zfill(2), *cells[1:3], pl.lit("1")][:3], separator="-"), cells[3:]
    if len(clock) > 1:
        clock = [pl.concat_str([part.str.replace(r"^(\d)(\.|$)", "0$1$2") for part in clock], separator=":")]
    elif clock and table.kinds[indices[-1]] is Kind.NUMBER:  # 9, 930 or 93000
        digits = max(table.sample[indices[-1]].cast(pl.String).str.extract(r"(\d+)").str.len_chars().drop_nulls())
        clock = [clock[0].str.zfill(digits + digits % 2)]
    elif clock:  # 10:00-11:00 is an interval, not an offset
        clock = [clock[0].str.replace(r"^(\d\d?:\d\d) ?- ?\d\d?:\d\d$", "$1")]
    return pl.concat_str([date, *clock], separator=" ")


def _within_year(name: str, year: pl.Expr, place: pl.Expr) -> pl.Expr:
    if name == "period":  # M01 or Q01
        return year + "-" + place.str.replace("^Q0", "Q")
    if name == "quarter":
        return year + "-Q" + place.str.strip_chars_start("Qq0")
    spelled, pattern = (year + "-" + place + "-1", "%G-%V-%u") if name == "week" else (year + "-" + place, "%Y-%j")
    return spelled.str.to_date(pattern, strict=False).cast(pl.String)
