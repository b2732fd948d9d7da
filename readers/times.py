"""Reads a table's times in one way throughout, which the whole table settles."""

import re
from collections.abc import Callable
from functools import cached_property, partial

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from ..schemas.time import DAY_US, EARLIEST_US, LATEST_US, epoch_unit_us
from .cells import ZONE_SUFFIX, CellKind, spelling_of
from .columns import find_time_columns, has_clock, joined, starts_with_year
from .date_kernel import Times, parse_times, zone_offsets_us
from .tables import SourceTable
from .zones import may_be, offset_words, resolve, split_suffix, zone_column, zone_in_header, zone_in_preamble

_EPOCH_UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}
_SERIAL_OF_1970 = 25_569
_ORDER_NAMES = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}


class TimeReader:
    def __init__(self, table: SourceTable, columns: Columns, zone: str) -> None:
        self._table = table
        self._columns = columns
        self._zone = zone
        self.indices = find_time_columns(table, columns.time)
        self._cells, self._is_year_first = joined(table, self.indices), starts_with_year(table, self.indices)
        self._name = " ".join(table.columns[index] for index in self.indices)
        self._parse: Callable[[pl.Series], Times] | None = None
        self._has_zone_names = any(
            table.kinds[index] in (CellKind.DATE, CellKind.CLOCK)
            and table.sample[index].head(1000).cast(pl.String).str.contains(ZONE_SUFFIX).any()
            for index in self.indices
        )
        # A day is the same day in any zone, and moving its midnight would put it in the bar before.
        is_intraday = len(self.indices) > (3 if self._is_year_first else 1) or any(
            has_clock(table, index) for index in self.indices
        )
        self._heading = zone_in_header(table, self.indices)
        if not is_intraday and (self._heading or "").upper() not in ("UTC", "GMT"):
            self._heading = None
        self.zone_column = zone_column(table, self.indices) if is_intraday and not self._heading else None
        self._overruled = None
        if is_intraday and not self._heading and self.zone_column is None:
            if zone == "UTC":
                self._heading = zone_in_preamble(table)
            else:
                self._overruled = zone_in_preamble(table)
        self.used = self.indices + ([] if self.zone_column is None else [self.zone_column])
        """The columns that `cells` and `read` need."""

    def cells(self, chunk: pl.DataFrame) -> pl.Series:
        return chunk.select(self._cells).to_series()

    def read(self, cells: pl.Series, chunk: pl.DataFrame) -> Times:
        zones = None
        if self._has_zone_names:
            cells, zones = split_suffix(cells.cast(pl.String))
        elif self.zone_column is not None:
            zones = chunk[str(self.zone_column)].cast(pl.String).str.strip_chars().replace("", None)
        self._parse = self._parse or self._choose(cells)
        us, is_local, _ = self._parse(cells)
        if us.count() and not EARLIEST_US <= us.min() <= us.max() <= LATEST_US:  # type: ignore[operator]
            us = us.set(~us.is_between(EARLIEST_US, LATEST_US), None)
        if is_local is False:
            return Times(us, False)
        if zones is not None:
            return self._in_own_zones(us, is_local, zones)
        if self._overruled and not may_be(self._overruled, self._zone):
            self._table.notes.warn(f"its top rows speak of {self._overruled}, but it is read in {self._zone}")
        if not self._heading:
            return Times(us, is_local)
        place, offset_us = resolve(self._heading, self._zone, self._table.label, is_of_one_time=False)
        if (place, offset_us, self._zone) != (None, 0, "UTC"):
            self._table.notes.found(f"times in {self._heading}, as the file says")
        if place:
            return Times(us, is_local, pl.repeat(place, len(us), eager=True))
        return Times(us - offset_us * (is_local if is_local is True else is_local.cast(pl.Int64)), False)

    def _in_own_zones(self, us: pl.Series, is_local: pl.Series | bool, zones: pl.Series) -> Times:
        rows = pl.DataFrame({"us": us}).with_columns(is_local=is_local, words=zones)
        rows = rows.with_columns(words=pl.when(pl.col("is_local") & pl.col("us").is_not_null()).then("words"))
        heading = "" if self.zone_column is None else self._table.columns[self.zone_column]
        found = {
            words: resolve(offset_words(words, heading), self._zone, self._table.label, is_of_one_time=True)
            for words in rows["words"].drop_nulls().unique()
        }
        if not found:
            return Times(us, is_local)
        if self.zone_column is not None:
            self._table.notes.found(f"zones from {self._table.listed([self.zone_column])}")
        offsets = {words: zone.offset_us for words, zone in found.items() if not zone.place}
        places = {words: zone.place for words, zone in found.items()}
        offsets_us = rows["words"].replace_strict(offsets, default=None, return_dtype=pl.Int64)
        return Times(
            us - offsets_us.fill_null(0),
            rows["is_local"] & offsets_us.is_null(),
            rows["words"].replace_strict(places, default=None, return_dtype=pl.String),
        )

    def complaint(self, cell: str) -> str:
        found = spelling_of(cell)
        name = found and found.groupdict().get("zone")
        if name and name.upper() not in zone_offsets_us(self._zone):
            return f"is in the zone {name}: say which place's that is, as in --timezone America/Chicago"
        return "is not a time like the others. Give an unusual spelling with --time-format"

    def _choose(self, cells: pl.Series) -> Callable[[pl.Series], Times]:
        spelling = self._columns.time_format
        if cells.dtype in (pl.Date, pl.Datetime):
            return _from_typed
        if spelling and "%" in spelling:
            return partial(_from_pattern, spelling)
        if not spelling and len(self.indices) == 1 and self._table.kinds[self.indices[0]] is CellKind.NUMBER:
            spelling = self._spelling_of_numbers(cells)
        if spelling == "serial":
            return _from_serial
        if spelling:
            least = _usual_size(cells) / 100
            is_recent = least * _EPOCH_UNITS_US[spelling] > 5e12
            return partial(_from_epoch, _EPOCH_UNITS_US[spelling], least if is_recent else None)
        return self._from_written

    def _from_written(self, cells: pl.Series) -> Times:
        if self._table.kinds[self.indices[0]] is CellKind.NUMBER:
            cells = cells.cast(pl.String).str.strip_suffix(".0")
        return parse_times(cells.cast(pl.String), self._zone, lambda: self._order)

    def _spelling_of_numbers(self, cells: pl.Series) -> str | None:
        """None for digits such as 2018 and 20180301, which spell a date."""
        numbers = _numbers(cells).drop_nulls()
        notes = self._table.notes
        digits = numbers.head(5000).cast(pl.String).str.strip_suffix(".0")
        is_dated = digits.str.contains(r"^((1[5-9]|2[01])\d\d(\d\d){0,2}|(19|20)\d{8}(\d\d){0,2})$").mean() > 0.9  # type: ignore[operator]
        if is_dated and parse_times(digits, "UTC", str).us.is_not_null().mean() > 0.9:  # type: ignore[operator]
            notes.found(f"times such as {digits[0]} as calendar dates")
            return None
        is_serial = numbers.is_between(3_000, 80_000).all()
        if is_serial and re.search("date|datum|day", self._name, re.IGNORECASE):
            notes.found("times as a spreadsheet's serial days")
            return "serial"
        if is_serial or numbers.is_between(1_000, 3_000).all():
            raise TercetError(
                f"{self._table.label}: a time such as {digits[0]} can be read in several ways. Give "
                "--time-format serial for a spreadsheet's days, or s, ms, us or ns for a count since 1970"
            )
        size = _usual_size(cells)
        unit = next(name for name, unit_us in _EPOCH_UNITS_US.items() if unit_us == epoch_unit_us(size))
        notes.found(f"times in {unit} since 1970")
        return unit

    @cached_property
    def _order(self) -> str:
        """Reads on until the dates allow only one order."""
        if self._is_year_first or self._columns.date_order:
            return "ymd" if self._is_year_first else str(self._columns.date_order)
        orders = list(_ORDER_NAMES)
        example = None
        for chunk in self._table.chunks(self.indices):
            cells = self.cells(chunk).cast(pl.String).unique(maintain_order=True)
            cells = split_suffix(cells)[0] if self._has_zone_names else cells
            readings = {order: parse_times(cells, self._zone, partial(str, order)).us for order in orders}
            most = max(times.count() for times in readings.values())
            orders = [order for order in orders if readings[order].count() == most]
            # 13/02/24 fits year first too, but then its neighbours are years away.
            if "ymd" in orders and any(_extent(readings[order]) < _extent(readings["ymd"]) for order in orders):
                orders.remove("ymd")
            if len(orders) == 1:
                break
            differing = cells.filter(readings[orders[0]] != readings[orders[-1]])
            example = example or differing.first()
        if example and len(orders) > 1:
            raise TercetError(
                f"{self._table.label}: dates such as {example!r} fit {' and '.join(_ORDER_NAMES[o] for o in orders)}. "
                f"Say which with {' or '.join(f'--date-order {order}' for order in orders)}"
            )
        self._table.notes.found(f"dates as {_ORDER_NAMES[orders[0]]}")
        return orders[0]


def _extent(times: pl.Series) -> int:
    return times.max() - times.min() if times.count() else 0  # type: ignore[operator, return-value]


def _numbers(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and numbers.null_count() > cells.null_count():
        numbers = cells.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers.fill_nan(None)


def _usual_size(cells: pl.Series) -> float:
    return _numbers(cells).abs().median() or 0  # type: ignore[return-value]


def _from_typed(cells: pl.Series) -> Times:
    return Times(cells.dt.epoch("us"), not getattr(cells.dtype, "time_zone", None))


def _from_pattern(pattern: str, cells: pl.Series) -> Times:
    return _from_typed(cells.cast(pl.String).str.strip_chars().str.to_datetime(pattern, time_unit="us", strict=False))


def _from_serial(cells: pl.Series) -> Times:
    """To the second, because a spreadsheet writes too few digits for more, and 09:59:59.99 is in the wrong bar."""
    seconds = ((_numbers(cells) - _SERIAL_OF_1970) * (DAY_US / 1e6)).round()
    return Times((seconds * 1e6).cast(pl.Int64, strict=False), True)


def _from_epoch(unit_us: float, least: float | None, cells: pl.Series) -> Times:
    """Among recent times, a number under `least` is in another unit, or stands for none."""
    numbers = cells.cast(pl.Int64, strict=False)
    if cells.dtype.is_float() or numbers.null_count() > cells.null_count():
        numbers = _numbers(cells)
    limit = LATEST_US / unit_us
    if not (least or -limit) <= (numbers.min() or 0) <= (numbers.max() or 0) <= limit:  # type: ignore[operator]
        numbers = numbers.set(~numbers.cast(pl.Float64).is_between(least or -limit, limit), None)
    if numbers.dtype.is_float():
        return Times((numbers * unit_us).round().cast(pl.Int64), False)
    return Times(numbers // 1000 if unit_us < 1 else numbers * int(unit_us), False)  # a float cannot hold nanoseconds
