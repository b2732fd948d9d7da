"""Parses a table's times. Their format, date order and zone are chosen once, and hold for the whole table."""

import re
from collections.abc import Callable, Collection
from functools import cached_property, partial

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.settings import Columns
from ..schemas.time import DAY_US, EARLIEST_US, LATEST_US, epoch_unit_us
from .cells import ZONE_SUFFIX, CellKind, match_time
from .columns import YEAR_SUBDIVISIONS, find_time_columns, has_time_of_day
from .date_kernel import ParsedTimes, parse_times, zone_offsets_us
from .tables import SourceTable, normalise_name, text_column
from .zones import (
    Zone,
    agrees_with,
    find_zone_column,
    find_zone_in_header,
    find_zone_in_preamble,
    number_as_offset,
    resolve_zone,
    split_zone_suffix,
)

_EPOCH_UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}
_RECENT_US = 5e14
"""A time in 1985. If most epoch numbers are later, one that is a hundred times smaller is an error."""
_SERIAL_DAY_OF_1970 = 25_569
_COMPACT_DATE = r"^((1[5-9]|2[01])\d\d(\d\d){0,2}|(19|20)\d{8}(\d\d){0,2})$"
_DATE_ORDER_NAMES = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}


class TimeParser:
    """Finds the time columns of one table, and parses them a chunk at a time.

    `zone` is the `--timezone` setting. The times that it applies to stay local, for `zones.to_utc` to convert.
    The `ignored` columns hold other times than the rows' own.
    """

    def __init__(self, table: SourceTable, columns: Columns, zone: str, ignored: Collection[int] = ()) -> None:
        self._table = table
        self._columns = columns
        self._zone = zone
        self.indices = find_time_columns(table, columns.time, ignored)
        self._cells = _join_parts(table, self.indices)
        self._is_year_first = _starts_with_year(table, self.indices)
        self._parse: Callable[[pl.Series], ParsedTimes] | None = None
        self._has_zone_suffix = any(_has_zone_suffix(table, index) for index in self.indices)
        self._table_zone: str | None = None
        """The zone that the file states for all its rows, as it is written there."""
        self._overruled_zone: str | None = None
        """A zone in the preamble that gives way to `--timezone`."""
        self._zone_column: int | None = None
        self._find_stated_zone()

    @property
    def used(self) -> list[int]:
        """The columns that a chunk must have."""
        return self.indices if self._zone_column is None else [*self.indices, self._zone_column]

    def cells(self, chunk: pl.DataFrame) -> pl.Series:
        """Returns each row's time as one cell, even if the table spreads it over several columns."""
        return chunk.select(self._cells).to_series()

    def parse(self, cells: pl.Series, chunk: pl.DataFrame) -> ParsedTimes:
        """Parses what `cells` returned for this chunk. Raises TercetError if the table's times are ambiguous."""
        row_zones = None
        if self._has_zone_suffix:
            cells, row_zones = split_zone_suffix(cells.cast(pl.String))
        elif self._zone_column is not None:
            row_zones = chunk[str(self._zone_column)].cast(pl.String).str.strip_chars().replace("", None)
        self._parse = self._parse or self._choose_parser(cells)
        us, is_local, _ = self._parse(cells)
        if us.count() and not EARLIEST_US <= us.min() <= us.max() <= LATEST_US:  # type: ignore[operator]
            us = us.set(~us.is_between(EARLIEST_US, LATEST_US), None)
        if is_local is False:
            return ParsedTimes(us, False)
        if row_zones is not None:
            return self._apply_row_zones(us, is_local, row_zones)
        return self._apply_table_zone(us, is_local)

    def explain_failure(self, cell: str) -> str:
        """Says why a cell could not be parsed, as the rest of a sentence that begins with the cell."""
        match = match_time(cell)
        abbreviation = match and match.groupdict().get("zone")
        if abbreviation and abbreviation.upper() not in zone_offsets_us(self._zone):
            return f"is in the zone {abbreviation}: say which zone that means, as in --timezone America/Chicago"
        return "is not a time like the others. Give an unusual format with --time-format"

    def _find_stated_zone(self) -> None:
        """Looks in the header, then for a column of zones, and then above the table."""
        table = self._table
        date_columns = 3 if self._is_year_first else 1
        is_intraday = len(self.indices) > date_columns or any(has_time_of_day(table, index) for index in self.indices)
        in_header = find_zone_in_header(table, self.indices)
        if in_header and (is_intraday or in_header.upper() in ("UTC", "GMT")):
            self._table_zone = in_header
            return
        if not is_intraday:  # a day is the same day in any zone, and moving its midnight would put it in another bar
            return
        self._zone_column = find_zone_column(table, self.indices)
        if self._zone_column is not None:
            return
        if self._zone == "UTC":
            self._table_zone = find_zone_in_preamble(table)
        else:
            self._overruled_zone = find_zone_in_preamble(table)

    def _apply_table_zone(self, us: pl.Series, is_local: pl.Series | bool) -> ParsedTimes:
        notes = self._table.notes
        if self._overruled_zone and not agrees_with(self._overruled_zone, self._zone):
            notes.warn(f"its top rows state {self._overruled_zone}, but it is read in {self._zone}")
        if not self._table_zone:
            return ParsedTimes(us, is_local)
        zone = resolve_zone(self._table_zone, self._zone, self._table.label, per_row=False)
        if zone != Zone() or self._zone != "UTC":
            notes.detected(f"times in {self._table_zone}, as the file says")
        if zone.name:
            return ParsedTimes(us, is_local, pl.repeat(zone.name, len(us), eager=True))
        is_shifted = is_local if isinstance(is_local, bool) else is_local.cast(pl.Int64)
        return ParsedTimes(us - zone.offset_us * is_shifted, False)

    def _apply_row_zones(self, us: pl.Series, is_local: pl.Series | bool, row_zones: pl.Series) -> ParsedTimes:
        table = self._table
        rows = pl.DataFrame({"us": us}).with_columns(is_local=is_local, text=row_zones)
        texts = rows.select(pl.when(pl.col("is_local") & pl.col("us").is_not_null()).then("text")).to_series()
        heading = "" if self._zone_column is None else table.columns[self._zone_column]
        zones = {
            text: resolve_zone(number_as_offset(text, heading), self._zone, table.label, per_row=True)
            for text in texts.drop_nulls().unique()
        }
        if not zones:
            return ParsedTimes(us, is_local)
        if self._zone_column is not None:
            table.notes.detected(f"zones from {table.describe([self._zone_column])}")
        fixed_offsets_us = {text: zone.offset_us for text, zone in zones.items() if not zone.name}
        names = {text: zone.name for text, zone in zones.items()}
        offsets_us = texts.replace_strict(fixed_offsets_us, default=None, return_dtype=pl.Int64)
        return ParsedTimes(
            us=us - offsets_us.fill_null(0),
            is_local=rows["is_local"] & offsets_us.is_null(),
            zones=texts.replace_strict(names, default=None, return_dtype=pl.String),
        )

    def _choose_parser(self, cells: pl.Series) -> Callable[[pl.Series], ParsedTimes]:
        time_format = self._columns.time_format
        if cells.dtype in (pl.Date, pl.Datetime):
            return _from_datetimes
        if time_format and "%" in time_format:
            return partial(_parse_strftime, time_format)
        if not time_format and len(self.indices) == 1 and self._table.kinds[self.indices[0]] is CellKind.NUMBER:
            time_format = self._detect_numeric_format(cells)
        if time_format == "serial":
            return _parse_serial_days
        if time_format:
            unit_us = _EPOCH_UNITS_US[time_format]
            typical = _median_magnitude(cells)
            return partial(_parse_epoch, unit_us, typical / 100 if typical * unit_us > _RECENT_US else None)
        return self._parse_text

    def _parse_text(self, cells: pl.Series) -> ParsedTimes:
        cells = cells.cast(pl.String)
        if self._table.kinds[self.indices[0]] is CellKind.NUMBER:
            cells = cells.str.strip_suffix(".0")
        return parse_times(cells, self._zone, lambda: self._date_order)

    def _detect_numeric_format(self, cells: pl.Series) -> str | None:
        """Returns `serial` or an epoch unit, or None for dates such as 2018 and 20180301."""
        table = self._table
        numbers = _to_floats(cells).drop_nulls()
        digits = numbers.head(5000).cast(pl.String).str.strip_suffix(".0")
        if _nearly_all(digits.str.contains(_COMPACT_DATE)) and _nearly_all(
            parse_times(digits, "UTC", lambda: "ymd").us.is_not_null()
        ):
            table.notes.detected(f"times such as {digits[0]} as calendar dates")
            return None
        could_be_serial = numbers.is_between(3_000, 80_000).all()  # the years 1908 to 2119
        if could_be_serial and re.search("date|datum|day", table.columns[self.indices[0]], re.IGNORECASE):
            table.notes.detected("times as a spreadsheet's serial days")
            return "serial"
        if could_be_serial or numbers.is_between(1_000, 3_000).all():
            raise TercetError(
                f"{table.label}: a time such as {digits[0]} can be read in several ways. Give "
                "--time-format serial for a spreadsheet's days, or s, ms, us or ns for a count since 1970"
            )
        unit_us = epoch_unit_us(_median_magnitude(cells))
        unit = next(name for name, us in _EPOCH_UNITS_US.items() if us == unit_us)
        table.notes.detected(f"times in {unit} since 1970")
        return unit

    @cached_property
    def _date_order(self) -> str:
        """The order of day, month and year. The table is read until its dates allow only one."""
        if self._is_year_first:
            return "ymd"
        if self._columns.date_order:
            return self._columns.date_order
        orders = list(_DATE_ORDER_NAMES)
        example = None
        for chunk in self._table.chunks(self.indices):
            cells = self.cells(chunk).cast(pl.String).unique(maintain_order=True)
            if self._has_zone_suffix:
                cells, _ = split_zone_suffix(cells)
            parsed = {order: parse_times(cells, self._zone, partial(str, order)).us for order in orders}
            orders = _likeliest_orders(parsed)
            if len(orders) == 1:
                break
            example = example or cells.filter(parsed[orders[0]] != parsed[orders[-1]]).first()
        if example and len(orders) > 1:
            names = " and ".join(_DATE_ORDER_NAMES[order] for order in orders)
            flags = " or ".join(f"--date-order {order}" for order in orders)
            raise TercetError(f"{self._table.label}: dates such as {example!r} fit {names}. Say which with {flags}")
        self._table.notes.detected(f"dates as {_DATE_ORDER_NAMES[orders[0]]}")
        return orders[0]


def _likeliest_orders(parsed: dict[str, pl.Series]) -> list[str]:
    """Returns the date orders under which the most cells parse."""
    best_count = max(times.count() for times in parsed.values())
    orders = [order for order, times in parsed.items() if times.count() == best_count]
    # 13/02/24 fits year first too, but then its neighbours are years away.
    if "ymd" in orders and any(_extent_us(parsed[order]) < _extent_us(parsed["ymd"]) for order in orders):
        orders.remove("ymd")
    return orders


def _extent_us(times_us: pl.Series) -> int:
    return times_us.max() - times_us.min() if times_us.count() else 0  # type: ignore[operator, return-value]


def _has_zone_suffix(table: SourceTable, index: int) -> bool:
    is_text_time = table.kinds[index] in (CellKind.DATE, CellKind.CLOCK)
    return is_text_time and table.sample[index].head(1000).cast(pl.String).str.contains(ZONE_SUFFIX).any()


def _starts_with_year(table: SourceTable, indices: list[int]) -> bool:
    return len(indices) > 1 and table.kinds[indices[0]] is CellKind.NUMBER and table.median_magnitude(indices[0]) < 3000


def _join_parts(table: SourceTable, indices: list[int]) -> pl.Expr:
    """Selects each row's time from a chunk, with the parts from several columns joined as text."""
    if len(indices) == 1:
        return pl.col(str(indices[0]))
    if len(indices) > 6:
        raise TercetError("--time takes at most six columns: year, month, day, hour, minute and second")
    parts = [text_column(index).str.replace(r"^(\d+)\.0$", "$1") for index in indices]
    second_name = normalise_name(table.columns[indices[1]])
    if not _starts_with_year(table, indices):
        date = parts[0].str.replace(r"[T ]00:00:00(\.0+)?$", "")
        clock = parts[1:]
    elif second_name in YEAR_SUBDIVISIONS:
        date = _date_within_year(parts[0], second_name, parts[1])
        clock = parts[2:]
    else:
        day = parts[2] if len(parts) > 2 else pl.lit("1")
        date = pl.concat_str(parts[0].str.zfill(2), parts[1], day, separator="-")
        clock = parts[3:]

    if len(clock) > 1:
        clock = [pl.concat_str([part.str.replace(r"^(\d)(\.|$)", "0$1$2") for part in clock], separator=":")]
    elif clock and table.kinds[indices[-1]] is CellKind.NUMBER:  # 9, 930 or 93000
        digits = max(table.sample[indices[-1]].cast(pl.String).str.extract(r"(\d+)").str.len_chars().drop_nulls())
        clock = [clock[0].str.zfill(digits + digits % 2)]
    elif clock:  # 10:00-11:00 is an interval, not an offset
        clock = [clock[0].str.replace(r"^(\d\d?:\d\d) ?- ?\d\d?:\d\d$", "$1")]
    return pl.concat_str([date, *clock], separator=" ")


def _date_within_year(year: pl.Expr, subdivision: str, number: pl.Expr) -> pl.Expr:
    if subdivision == "period":  # M01 or Q01
        return year + "-" + number.str.replace("^Q0", "Q")
    if subdivision == "quarter":
        return year + "-Q" + number.str.strip_chars_start("Qq0")
    if subdivision == "week":
        return (year + "-" + number + "-1").str.to_date("%G-%V-%u", strict=False).cast(pl.String)
    return (year + "-" + number).str.to_date("%Y-%j", strict=False).cast(pl.String)


def _to_floats(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and numbers.null_count() > cells.null_count():
        numbers = cells.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers.fill_nan(None)


def _median_magnitude(cells: pl.Series) -> float:
    return _to_floats(cells).abs().median() or 0  # type: ignore[return-value]


def _nearly_all(flags: pl.Series) -> bool:
    return bool(flags.mean() > 0.9)  # type: ignore[operator]


def _from_datetimes(cells: pl.Series) -> ParsedTimes:
    return ParsedTimes(cells.dt.epoch("us"), is_local=not getattr(cells.dtype, "time_zone", None))


def _parse_strftime(pattern: str, cells: pl.Series) -> ParsedTimes:
    text = cells.cast(pl.String).str.strip_chars()
    return _from_datetimes(text.str.to_datetime(pattern, time_unit="us", strict=False))


def _parse_serial_days(cells: pl.Series) -> ParsedTimes:
    """Parses a spreadsheet's days to the second. It writes too few digits for more, and 09:59:59.99 is a bar early."""
    seconds = ((_to_floats(cells) - _SERIAL_DAY_OF_1970) * (DAY_US / 1e6)).round()
    return ParsedTimes((seconds * 1e6).cast(pl.Int64, strict=False), is_local=True)


def _parse_epoch(unit_us: float, minimum: float | None, cells: pl.Series) -> ParsedTimes:
    """Parses counts since 1970. One under `minimum` is refused, as it is in another unit or is a placeholder."""
    numbers = cells.cast(pl.Int64, strict=False)  # a float cannot hold nanoseconds
    if cells.dtype.is_float() or numbers.null_count() > cells.null_count():
        numbers = _to_floats(cells)
    high = LATEST_US / unit_us
    low = minimum or -high
    if not low <= (numbers.min() or 0) <= (numbers.max() or 0) <= high:  # type: ignore[operator]
        numbers = numbers.set(~numbers.cast(pl.Float64).is_between(low, high), None)
    if numbers.dtype.is_float():
        return ParsedTimes((numbers * unit_us).round().cast(pl.Int64), is_local=False)
    return ParsedTimes(numbers // 1000 if unit_us < 1 else numbers * int(unit_us), is_local=False)
