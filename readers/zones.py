"""Finds the time zone that a file states, and converts local times to UTC.

A file may state its zone after each time, in a column, in the header of its times, or above the table.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import NamedTuple
from zoneinfo import available_timezones

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US
from .cells import IANA_ZONE, ZONE_SUFFIX, CellKind
from .date_kernel import MAX_OFFSET_MINUTES, seasonal_offsets_us, zone_offsets_us
from .tables import Notes, SourceTable, normalise_name

_OFFSET = r"(?P<sign>[-+−])\s?(?P<hours>\d\d?)(?:[.,](?P<fraction>5|[27]5|0)0*|[:.]?(?P<minutes>\d\d))?"  # noqa: RUF001
_UTC_AND_OFFSET = rf"(?i:(?<![a-z])(?<!etc/)(?:utc|gmt) ?{_OFFSET})(?!\d)"  # the zone Etc/GMT+5 is five hours behind
_ZONE_PATTERNS = (
    _UTC_AND_OFFSET,
    r"(?<![\w:])[-+]\d\d:?\d\d(?!\d)",
    IANA_ZONE,
    r"(?i:(?<![a-z])(?:utc|gmt)(?![a-z]))",
    r"(?:[A-Z][a-z]+ ){1,3}(?:Standard|Daylight|Summer|Universal|Mean) Time|\b(?:Eastern|Central|Mountain|Pacific)\b",
    r"(?<![A-Za-z])[A-Z]{3,4}(?![A-Za-z])|(?<=[(\[ ])[ECMP]T\b",
    r"(?<=[_(\[])[a-z]{3,4}(?=$|[)\]])",
)
"""How a zone may be written within other text, from the most exact form to the least."""
_UTC_NAMES = ("Z", "UTC", "GMT", "COORDINATED UNIVERSAL TIME", "GREENWICH MEAN TIME")
_ALIASES = {"MEZ": "CET", "MESZ": "CEST", "ET": "EST", "CT": "CST", "MT": "MST", "PT": "PST"}
_ALIASES |= {f"{zone}PT": f"{zone}ST" for zone in "ECMP"}  # prevailing time
_OFFSET_HEADING = re.compile(r"(utc|gmt)[ _]?offset|offset from (utc|gmt)", re.IGNORECASE)
_ZONE_HEADING = re.compile(
    rf"time.?zone|zeitzone|fuseau|\btz\b|\btimes? (are |is )?(\w+ )?in\b|\btimes are\b|{_OFFSET_HEADING.pattern}",
    re.IGNORECASE,
)
_BARE_NUMBER = re.compile(r"(?![-+][01]\d(?:00|30|45)$)[-+]?\d+(?:\.\d+)?")
"""A number that is not an offset in hours and minutes, as -0500 is."""

_TIME = pl.col("time")
_LATER_TIME = pl.col("later_time")


class Zone(NamedTuple):
    """An IANA zone or, if `name` is None, a fixed offset from UTC."""

    name: str | None = None
    offset_us: int = 0


def find_zone_column(table: SourceTable, taken: list[int]) -> int | None:
    """Returns the column that is headed as a zone and holds nothing but zones, if there is one."""
    for index, name in enumerate(map(normalise_name, table.columns)):
        is_clearly_headed = bool(_ZONE_HEADING.search(name))
        is_candidate = is_clearly_headed or name in ("zone", "offset")
        if not is_candidate or index in taken or table.kinds[index] is CellKind.OTHER:
            continue
        cells = table.sample[index].cast(pl.String).str.strip_chars().unique(maintain_order=True)
        cells = cells.filter(~cells.is_in(["", table.columns[index]])).head(50)
        is_zone = _is_zone if is_clearly_headed else _parse_exact_zone  # a market's zones may be called WEST and EAST
        texts = [number_as_offset(cell, name) for cell in cells]
        if texts and all(is_zone(text) and not _BARE_NUMBER.fullmatch(text) for text in texts):
            return index
        if is_clearly_headed and texts:
            table.notes.warn(
                f"{table.describe([index])} is not used, as a cell such as {cells[0]!r} is no zone that is understood. "
                "Times without a zone follow --timezone"
            )
    return None


def find_zone_in_header(table: SourceTable, indices: list[int]) -> str | None:
    """Returns the zone as it is written in the names of these columns, or as their unit in another header row."""
    in_names = (_search_zone(table.columns[index]) for index in indices)
    units = (row[index].strip("()[] ") for row in table.header_rows for index in indices if index < len(row))
    return next(filter(None, in_names), None) or next(filter(_is_zone, units), None)


def find_zone_in_preamble(table: SourceTable) -> str | None:
    """Returns the zone as it is written above the data: under or beside a heading for it, or in a title."""
    for row, below in zip_longest(table.preamble, table.preamble[1:], fillvalue=list[str]()):
        headings = [index for index, cell in enumerate(row) if _ZONE_HEADING.search(cell.replace("_", " "))]
        if headings:
            under = [below[index] for index in headings if index < len(below) and _is_zone(below[index])]
            beside = " ".join(number_as_offset(cell, row[headings[0]]) for cell in row[headings[0] :])
            if text := under[0] if under else _search_zone(_OFFSET_HEADING.sub("", beside)):
                return text
            continue
        title = " ".join(row)
        match = re.search(_UTC_AND_OFFSET, title)
        if match and not re.search(r"\d:\d", title[: match.start()]):  # after a time of day, it is the export's zone
            return match[0] if _is_zone(match[0]) else None
    return None


def split_zone_suffix(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Splits times that end in a zone's full name into the times and the names."""
    return cells.str.replace(ZONE_SUFFIX, ""), cells.str.extract(ZONE_SUFFIX, 0).str.strip_chars(" ()[]")


def number_as_offset(cell: str, heading: str) -> str:
    """Rewrites a bare number under a heading such as `utc_offset` as an offset. Any other cell is unchanged.

    Offsets are whole quarters of an hour, up to 14 hours, so the size tells hours from minutes and seconds. Under other
    headings the sign is in doubt: JavaScript's `timezoneOffset` counts from the local clock to UTC.

    >>> [number_as_offset(cell, "utc_offset") for cell in ("5.5", "-300", "7200")]
    ['UTC+05:30', 'UTC-05:00', 'UTC+02:00']
    """
    if not (_BARE_NUMBER.fullmatch(cell) and _OFFSET_HEADING.search(normalise_name(heading))):
        return cell
    size = abs(float(cell))
    if size <= MAX_OFFSET_MINUTES / 60:
        minutes = size * 60
    elif size <= MAX_OFFSET_MINUTES:
        minutes = size
    else:
        minutes = size / 60
    if minutes % 15:
        return cell
    sign = "-" if cell.startswith("-") else "+"
    return f"UTC{sign}{int(minutes // 60):02}:{int(minutes % 60):02}"


def resolve_zone(text: str, setting: str, label: str, *, per_row: bool) -> Zone:
    """Returns the zone that a file's text means, given the `--timezone` setting.

    An abbreviation has several meanings, so it raises TercetError unless it fits the setting. Stated `per_row`, it
    gives that row's offset. Stated for a whole table, it means the setting's zone all year round.
    """
    if zone := _parse_exact_zone(text):
        return zone
    offsets_us = zone_offsets_us(setting)
    for abbreviation in _abbreviations(text):
        if per_row and abbreviation in offsets_us and text not in _ALIASES:
            return Zone(offset_us=offsets_us[abbreviation])
        if setting != "UTC" and _offsets_by_abbreviation().get(abbreviation, set()) & _local_offsets_us(setting):
            return Zone(setting)
    raise TercetError(
        f"{label} says that its times are in {text!r}: say which zone that means, as in --timezone America/Chicago"
    )


def agrees_with(text: str, setting: str) -> bool:
    """Returns whether a file's text can mean the zone of `--timezone`, at some time of the year."""
    try:
        zone = resolve_zone(text, setting, "", per_row=False)
    except TercetError:
        return False
    if zone.name:
        return zone.name == setting
    return zone.offset_us in (_local_offsets_us(setting) or {0})


def _local_offsets_us(zone: str) -> set[int]:
    return {offset_us for name, offset_us in seasonal_offsets_us(zone).items() if name not in _UTC_NAMES}


def _search_zone(text: str) -> str | None:
    matches = (match[0] for pattern in _ZONE_PATTERNS for match in re.finditer(pattern, text))
    return next(filter(_is_zone, matches), None)


def _is_zone(text: str) -> bool:
    return bool(_parse_exact_zone(text)) or any(name in _offsets_by_abbreviation() for name in _abbreviations(text))


def _parse_exact_zone(text: str) -> Zone | None:
    """Parses text that has only one meaning: UTC, an offset or an IANA name."""
    if text.upper() in _UTC_NAMES:
        return Zone()
    if match := re.fullmatch(rf"(?:utc|gmt)? ?{_OFFSET}", text, re.IGNORECASE):
        fraction = float(f"0.{match['fraction'] or 0}")
        minutes = 60 * int(match["hours"]) + int(match["minutes"] or 0) + round(60 * fraction)
        sign = 1 if match["sign"] == "+" else -1
        return Zone(offset_us=sign * minutes * MINUTE_US) if minutes <= MAX_OFFSET_MINUTES else None
    return Zone(text) if re.fullmatch(IANA_ZONE, text) and text in _iana_zones() else None


def _abbreviations(text: str) -> list[str]:
    """Returns the abbreviations that the text may stand for. Central European Standard Time is first CET, then CEST."""
    if text in ("Eastern", "Central", "Mountain", "Pacific"):
        text += " Standard Time"
    if text.endswith(" Time"):
        initials = ["".join(word[0] for word in name.split()) for name in (text.replace("Standard", ""), text)]
        return [_ALIASES.get(name, name) for name in initials]
    name = _ALIASES.get(text.upper(), text.upper())
    is_english_word = name in ("EAT", "CAT", "WET", "WEST") and text.islower()
    return [name] if re.fullmatch(r"[A-Z]{2,3}T|MSK|WIB", name) and not is_english_word else []


@cache
def _iana_zones() -> set[str]:
    return available_timezones()


@cache
def _offsets_by_abbreviation() -> dict[str | None, set[int]]:
    offsets_us: dict[str | None, set[int]] = {}
    for zone in _iana_zones():
        for abbreviation, offset_us in seasonal_offsets_us(zone).items():
            offsets_us.setdefault(abbreviation, set()).add(offset_us)
    return offsets_us


def to_utc(frames: Iterable[pl.DataFrame], zone: str, newest_first: bool, notes: Notes) -> Iterator[pl.DataFrame]:
    """Converts the local times in `time` to UTC. The frames also need `series`, `is_local` and `zone`.

    A row whose own zone is null is in `zone`. When clocks go back an hour occurs twice, and the order of the rows tells
    which is meant. That hour may go on in the next frame, so the rows in it are held back until it ends.
    """
    held_back = None
    for frame in frames:
        is_utc = zone == "UTC" and not frame["zone"].count()
        if held_back is None and (is_utc or not frame["is_local"].any()):
            yield frame
            continue
        frame = _with_earlier_and_later_times(frame, zone, notes)
        if held_back is not None:
            frame = pl.concat([held_back, frame])
        unambiguous = (frame["time"] == frame["later_time"]).arg_true()
        end = unambiguous[-1] + 1 if len(unambiguous) else 0
        held_back = frame[end:] if end < len(frame) else None
        yield _resolve_repeated_hour(frame[:end], newest_first, notes)
    if held_back is not None:
        yield _resolve_repeated_hour(held_back, newest_first, notes)


def _with_earlier_and_later_times(frame: pl.DataFrame, zone: str, notes: Notes) -> pl.DataFrame:
    """Converts `time` by its earlier meaning, and adds `later_time`. They differ only in an hour that repeats."""
    row_zone = pl.col("zone").fill_null(zone)
    zones = frame.select(row_zone.unique()).to_series().to_list() if frame["zone"].count() else [zone]

    def convert(clock_us: pl.Expr, ambiguous: str) -> pl.Expr:
        utc_us = clock_us
        for name in zones:
            is_in_zone = pl.col("is_local") & (row_zone == name) if len(zones) > 1 else pl.col("is_local")
            naive = pl.when(is_in_zone).then(clock_us).cast(pl.Datetime("us"))
            aware = naive.dt.replace_time_zone(name, ambiguous=pl.lit(ambiguous), non_existent="null")
            utc_us = pl.when(is_in_zone).then(aware.dt.epoch("us")).otherwise(utc_us)
        return utc_us

    frame = frame.with_columns(clock=_TIME, time=convert(_TIME, "earliest"), later_time=convert(_TIME, "latest"))
    if frame["time"].has_nulls():
        skipped, name = frame.filter(_TIME.is_null()).select(pl.col("clock").cast(pl.Datetime("us")), row_zone).row(0)
        notes.warn(f"clocks in {name} skipped {skipped}, so it is read by the offset before. Is --timezone right?")
        shift_us = DAY_US + 3 * HOUR_US  # to before the change, even where a whole day was skipped
        by_old_offset = convert(pl.col("clock") - shift_us, "earliest") + shift_us
        frame = frame.with_columns(_TIME.fill_null(by_old_offset), _LATER_TIME.fill_null(by_old_offset))
    return frame.drop("clock")


def _resolve_repeated_hour(frame: pl.DataFrame, newest_first: bool, notes: Notes) -> pl.DataFrame:
    """Gives `later_time` to the rows in the second pass through a repeated hour.

    That pass begins where a series' clock steps back or, if it has each time exactly twice, at the repeats.
    """
    ambiguous = frame.with_row_index("row").filter(_TIME != _LATER_TIME)
    if len(ambiguous):
        if newest_first:
            ambiguous = ambiguous.reverse()
        clock_change = (_TIME.diff().abs() > DAY_US).fill_null(False).cum_sum().over("series")
        steps_back = (_TIME.diff() < 0).fill_null(False)
        comes_in_pairs = (pl.len() == 2 * _TIME.n_unique()) & ~steps_back.any()
        is_second_pass = (steps_back.cum_sum() > 0) | (comes_in_pairs & ~_TIME.is_first_distinct())
        second = ambiguous.with_columns(change=clock_change).filter(is_second_pass.over("series", "change"))
        frame = frame.with_columns(time=frame["time"].clone().scatter(second["row"], second["later_time"]))
        notes.detected("the hour that repeats when clocks go back follows the order of the rows")
    return frame.drop("later_time")
