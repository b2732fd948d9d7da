"""Opens a file or a frame as a table, and turns its columns into times and numbers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from ...models.bars.batches import MAX_MAGNITUDE
from ...schemas.errors import TercetError
from ...schemas.times import EARLIEST_US, LATEST_US, epoch_unit_us

_ISO = r"^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?)? ?(Z|[+-]\d\d(?::?\d\d)?)?$"
_MISSING = ["", "na", "n/a", "nan", "null", "none"]


class Table:
    """A source of rows. Its errors name the source, the column, the row and the value."""

    def __init__(self, source: Any) -> None:
        is_file = isinstance(source, str | os.PathLike)
        self.label = str(source) if is_file else "the frame"
        with self._reading():
            self._frame = _scan(Path(source)) if is_file else _from_frame(source)
            self.columns = self._frame.collect_schema().names()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
            raise TercetError(f"cannot read {self.label}: {cause}") from None

    def select(self, wanted: dict[str, str]) -> pl.DataFrame:
        """`wanted` maps each column to the flag that names it."""
        for name, flag in wanted.items():
            if name not in self.columns:
                raise TercetError(
                    f"{self.label} has no column {name!r}: name one with {flag}. Its columns are "
                    + ", ".join(map(repr, self.columns[:30]))
                )
        with self._reading():
            return self._frame.select(pl.nth(self.columns.index(name)) for name in wanted).collect()

    def refuse(self, column: pl.Series, bad: pl.Series, complaint: str) -> None:
        if bad.any():
            row = bad.arg_true()[0]
            raise TercetError(f"{self.label}, row {row + 1} of column {column.name!r}: {column[row]!r} {complaint}")

    def numbers(self, column: pl.Series) -> pl.Series:
        """Null where a value is missing."""
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            column = column.cast(pl.String)
        numbers = column.cast(pl.Float64, strict=False)
        if column.dtype == pl.String and numbers.null_count() > column.null_count():
            words = column.str.strip_chars().str.to_lowercase().replace(["true", "false"], ["1", "0"])
            numbers = words.cast(pl.Float64, strict=False)
            self.refuse(column, numbers.is_null() & ~words.is_in(_MISSING), "is not a number")
        numbers = numbers.fill_nan(None)
        self.refuse(column, numbers.abs() > MAX_MAGNITUDE, "is too large")
        return numbers

    def times_us(self, column: pl.Series, zone: str) -> pl.Series:
        """Null where a time is missing."""
        if column.dtype == pl.Datetime and column.dtype.time_zone:  # type: ignore[attr-defined]
            times = column.dt.epoch("us")
        elif column.dtype in (pl.Date, pl.Datetime):
            times = _in_zone(column.cast(pl.Datetime("us")), zone)
        elif column.drop_nulls().head(1).cast(pl.Float64, strict=False).is_not_null().all():
            times = self._epoch_us(column)
        else:
            times = _from_iso(column.cast(pl.String), zone)
            self.refuse(column, times.is_null() & (column != ""), "is not an ISO 8601 time like 2018-03-01T06:00:00Z")
        self.refuse(column, ~times.is_between(EARLIEST_US, LATEST_US), "is not between the years 1000 and 9000")
        return times

    def _epoch_us(self, column: pl.Series) -> pl.Series:
        numbers = self.numbers(column)
        for low, high in ((1e3, 3e3), (1e7, 3e7), (1e13, 3e13)):  # 2018, 20180301, 20180301060000
            if numbers.is_between(low, high).all():
                self.refuse(column, numbers.is_not_null(), "may be a date or an epoch time: write it in ISO 8601")
        unit_us = epoch_unit_us(numbers.abs().median() or 0)  # type: ignore[arg-type]
        whole = column.cast(pl.Int64, strict=False)
        if unit_us < 1 and whole.null_count() == numbers.null_count():  # a float cannot hold nanoseconds
            return whole // 1000
        return (numbers * unit_us).round().clip(EARLIEST_US - 1e6, LATEST_US + 1e6).cast(pl.Int64)


def _scan(path: Path) -> pl.LazyFrame:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    return pl.scan_parquet(path, glob=False) if is_parquet else pl.scan_csv(path, glob=False, infer_schema=False)


def _from_frame(frame: Any) -> pl.LazyFrame:
    if hasattr(frame, "reset_index"):  # pandas, where the time is often the index
        frame = pl.from_pandas(frame, include_index=True)
    return frame.lazy()


def _in_zone(clock: pl.Series, zone: str) -> pl.Series:
    """A time in the repeated hour is taken as the first. One in the skipped hour keeps the offset from before it."""

    def placed(times: pl.Series) -> pl.Series:
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.epoch("us")

    times = placed(clock)
    if times.null_count() > clock.null_count():
        times = times.fill_null(placed(clock.dt.offset_by("-3h")) + 3 * 3_600_000_000)
    return times


def _from_iso(text: pl.Series, zone: str) -> pl.Series:
    times = text.str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_unit="us", strict=False).dt.epoch("us")
    if times.null_count() == text.null_count():  # the usual spelling is far quicker than the pattern
        return times
    date, minute, second, offset = text.str.strip_chars().str.extract_groups(_ISO).struct.unnest()
    whole = date + "T" + minute.fill_null("00:00") + second.fill_null(":00")
    clock = whole.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
    zoned = (whole + offset).str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False)
    return zoned.dt.epoch("us").zip_with(offset.is_not_null(), _in_zone(clock, zone))
