"""The time zone that a file states: after each time, in a column, in the times' header, or above the table."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from ..schemas.errors import TercetError
from ..schemas.time import DAY_US, HOUR_US, MINUTE_US
from .cells import PLACE, ZONE_SUFFIX, CellKind
from .date_kernel import zone_offsets_us
from .tables import Notes, SourceTable, plain

_OFFSET = r"(?P<sign>[-+−])\s?(?P<hours>\d\d?)(?:[.,](?P<fraction>5|[27]5|0)0*|[:.]?(?P<minutes>\d\d))?"  # noqa: RUF001
_IN_TEXT = (
    rf"(?i:(?<![a-z])(?<!etc/)(?:utc|gmt) ?{_OFFSET})(?!\d)",  # the place Etc/GMT+5 is five hours behind
    r"(?<![\w:])[-+]\d\d:?\d\d(?!\d)",
    PLACE,
    r"(?i:(?<![a-z])(?:utc|gmt)(?![a-z]))",
    r"(?:[A-Z][a-z]+ ){1,3}(?:Standard|Daylight|Summer|Universal|Mean) Time|\b(?:Eastern|Central|Mountain|Pacific)\b",
    r"(?<![A-Za-z])[A-Z]{3,4}(?![A-Za-z])|(?<=[(\[ ])[ECMP]T\b",
    r"(?<=[_(\[])[a-z]{3,4}(?=$|[)\]])",
)
"""From the most exact to the least."""
_UNIVERSAL = ("Z", "UTC", "GMT", "COORDINATED UNIVERSAL TIME", "GREENWICH MEAN TIME")
_ALIASES = {"MEZ": "CET", "MESZ": "CEST", "ET": "EST", "CT": "CST", "MT": "MST", "PT": "PST"}
_ALIASES |= {f"{zone}PT": f"{zone}ST" for zone in "ECMP"}  # prevailing time
_OFFSET_HEADING = re.compile(r"(utc|gmt)[ _]?offset|offset from (utc|gmt)", re.I)
_ZONE_HEADING = re.compile(
    rf"time.?zone|zeitzone|fuseau|\btz\b|\btimes? (are |is )?(\w+ )?in\b|\btimes are\b|{_OFFSET_HEADING.pattern}", re.I
)
_BARE = re.compile(r"(?![-+][01]\d(?:00|30|45)$)[-+]?\d+(?:\.\d+)?")
"""A number that is not an offset in hours and minutes, as -0500 is."""


class Zone(NamedTuple):
    """The clock of a place, or else a fixed offset from UTC."""

    place: str | None = None
    offset_us: int = 0


def zone_column(table: SourceTable, taken: list[int]) -> int | None:
    """One that is headed as such, and holds nothing but zones."""
    for index, name in enumerate(map(plain, table.columns)):
        is_clear = bool(_ZONE_HEADING.search(name))
        if index in taken or not (is_clear or name in ("zone", "offset")) or table.kinds[index] is CellKind.OTHER:
            continue
        cells = table.sample[index].cast(pl.String).str.strip_chars().unique(maintain_order=True)
        cells = cells.filter(~cells.is_in(["", table.columns[index]])).head(50)
        is_zone = _is_zone if is_clear else _exact_zone  # a market's zones may be called WEST and EAST
        spelled = [offset_words(cell, name) for cell in cells]
        if spelled and all(is_zone(words) and not _BARE.fullmatch(words) for words in spelled):
            return index
        if is_clear and len(cells):
            table.notes.warn(
                f"{table.listed([index])} is not used, as a cell such as {cells[0]!r} is no zone that is understood. "
                "Times without a zone follow --timezone"
            )
    return None


def offset_words(cell: str, heading: str) -> str:
    """A bare number under a heading such as `utc_offset`, spelled as an offset. Any other cell as it is.

    Offsets are whole quarters of an hour, up to 14 hours, so the size tells hours from minutes and seconds. Under other
    headings the sign is in doubt: JavaScript's `timezoneOffset` counts from the local clock to UTC.
    """
    if not (_BARE.fullmatch(cell) and _OFFSET_HEADING.search(plain(heading))):
        return cell
    size = abs(float(cell))
    minutes = size * 60 if size <= 14 else size if size <= 840 else size / 60
    if minutes % 15:
        return cell
    return f"UTC{'-' if cell.startswith('-') else '+'}{int(minutes // 60):02}:{int(minutes % 60):02}"


def zone_in_header(table: SourceTable, indices: list[int]) -> str | None:
    """The words for it, in the name of a column of the time, or as its unit in another row of the header."""
    in_names = (_zone_words(table.columns[index]) for index in indices)
    units = (row[index].strip("()[] ") for row in table.other_names for index in indices if index < len(row))
    return next(filter(None, in_names), None) or next(filter(_is_zone, units), None)


def zone_in_preamble(table: SourceTable) -> str | None:
    """The words for it, in a row that speaks of the zone, in the row under such a heading, or in a title."""
    rows = table.preamble
    for row, below in zip(rows, [*rows[1:], []], strict=False):
        if headings := [place for place, cell in enumerate(row) if _ZONE_HEADING.search(cell.replace("_", " "))]:
            under = [below[place] for place in headings if place < len(below) and _is_zone(below[place])]
            beside = [offset_words(cell, row[headings[0]]) for cell in row[headings[0] :]]
            if words := under[0] if under else _zone_words(_OFFSET_HEADING.sub("", " ".join(beside))):
                return words
        elif (found := re.search(_IN_TEXT[0], title := " ".join(row))) and not re.search(
            r"\d:\d", title[: found.start()]
        ):
            return found[0] if _is_zone(found[0]) else None  # after a time of day, it is that of the export
    return None


def split_suffix(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Times that end in a zone's full name, as the times and the names."""
    return cells.str.replace(ZONE_SUFFIX, ""), cells.str.extract(ZONE_SUFFIX, 0).str.strip_chars(" ()[]")


def resolve(words: str, setting: str, label: str, is_of_one_time: bool) -> Zone:
    """An abbreviation means several things, so it must be one that `--timezone` can have.

    Beside one time, it gives that time's offset. In a heading, it stands for the place's clock all year.
    """
    if zone := _exact_zone(words):
        return zone
    own = zone_offsets_us(setting)
    for name in _abbreviations(words):
        if name in own and is_of_one_time and words not in _ALIASES:
            return Zone(offset_us=own[name])
        if setting != "UTC" and _offsets_by_abbreviation().get(name, set()) & {
            own[key] for key in own if key not in _UNIVERSAL
        }:
            return Zone(setting)
    raise TercetError(
        f"{label} says that its times are in {words!r}: say which place's that is, as in --timezone America/Chicago"
    )


def may_be(words: str, setting: str) -> bool:
    """Whether these words can stand for the clock of `--timezone`, at some time of the year."""
    try:
        zone = resolve(words, setting, "", is_of_one_time=False)
    except TercetError:
        return False
    own = {offset_us for name, offset_us in zone_offsets_us(setting).items() if name not in _UNIVERSAL}
    return zone.place == setting if zone.place else zone.offset_us in (own or {0})


def _zone_words(text: str) -> str | None:
    return next((found[0] for form in _IN_TEXT for found in re.finditer(form, text) if _is_zone(found[0])), None)


def _is_zone(words: str) -> bool:
    return bool(_exact_zone(words)) or any(name in _offsets_by_abbreviation() for name in _abbreviations(words))


def _exact_zone(words: str) -> Zone | None:
    if words.upper() in _UNIVERSAL:
        return Zone()
    if found := re.fullmatch(rf"(?:utc|gmt)? ?{_OFFSET}", words, re.IGNORECASE):
        minutes = (
            60 * int(found["hours"]) + int(found["minutes"] or 0) + round(60 * float(f"0.{found['fraction'] or 0}"))
        )
        return Zone(offset_us=minutes * MINUTE_US * (1 if found["sign"] == "+" else -1)) if minutes <= 840 else None
    return Zone(words) if re.fullmatch(PLACE, words) and words in _places() else None


def _abbreviations(words: str) -> list[str]:
    """What the words may be shortened to. Central European Standard Time is CET, and not CEST."""
    if words in ("Eastern", "Central", "Mountain", "Pacific"):
        words += " Standard Time"
    if words.endswith(" Time"):
        initials = ["".join(word[0] for word in each.split()) for each in (words.replace("Standard", ""), words)]
        return [_ALIASES.get(name, name) for name in initials]
    name = _ALIASES.get(words.upper(), words.upper())
    is_word = name in ("EAT", "CAT", "WET", "WEST") and words.islower()
    return [name] if re.fullmatch(r"[A-Z]{2,3}T|MSK|WIB", name) and not is_word else []


@cache
def _places() -> set[str]:
    return available_timezones()


@cache
def _offsets_by_abbreviation() -> dict[str | None, set[int]]:
    found: dict[str | None, set[int]] = {}
    for zone in map(ZoneInfo, _places()):
        for day in (datetime(2020, month, 1, tzinfo=zone) for month in (1, 7)):
            found.setdefault(day.tzname(), set()).add((day.utcoffset() or timedelta()) // timedelta(microseconds=1))
    return found


# MERGED miner/files/local_clock.py: Turns the times of a local clock into instants.

_TIME = pl.col("time")
_LATER = pl.col("later")


def place_in_zone(
    frames: Iterable[pl.DataFrame], zone: str, newest_first: bool, notes: Notes
) -> Iterator[pl.DataFrame]:
    """Takes `series`, `time`, `is_local` and `place`, and leaves instants in `time`. A null place means `zone`.

    When clocks go back, a time happens twice, and the order of the rows tells which is meant.
    """
    waiting = None
    for frame in frames:
        is_utc = zone == "UTC" and not frame["place"].count()
        if waiting is None and (is_utc or not frame["is_local"].any()):
            yield frame
            continue
        frame = _with_both_readings(frame, zone, notes)
        frame = frame if waiting is None else pl.concat([waiting, frame])
        # The repeated hour may go on in the next chunk.
        settled = (frame["time"] == frame["later"]).arg_true()
        end = settled[-1] + 1 if len(settled) else 0
        waiting = frame[end:] if end < len(frame) else None
        yield _choose(frame[:end], newest_first, notes)
    if waiting is not None:
        yield _choose(waiting, newest_first, notes)


def _with_both_readings(frame: pl.DataFrame, zone: str, notes: Notes) -> pl.DataFrame:
    place = pl.col("place").fill_null(zone)
    places = frame.select(place.unique()).to_series().to_list() if frame["place"].count() else [zone]

    def instant(clock: pl.Expr, which: str) -> pl.Expr:
        instants = clock
        for name in places:
            is_there = pl.col("is_local") & (place == name) if len(places) > 1 else pl.col("is_local")
            local = pl.when(is_there).then(clock).cast(pl.Datetime("us"))
            placed = local.dt.replace_time_zone(name, ambiguous=pl.lit(which), non_existent="null")
            instants = pl.when(is_there).then(placed.dt.epoch("us")).otherwise(instants)
        return instants

    frame = frame.with_columns(clock=_TIME, time=instant(_TIME, "earliest"), later=instant(_TIME, "latest"))
    if frame["time"].has_nulls():
        skipped, name = frame.filter(_TIME.is_null()).select(pl.col("clock").cast(pl.Datetime("us")), place).row(0)
        notes.warn(f"clocks in {name} skipped {skipped}, so it is read by the offset before. Is --timezone right?")
        by_day_before = instant(pl.col("clock") - DAY_US - 3 * HOUR_US, "earliest") + DAY_US + 3 * HOUR_US
        frame = frame.with_columns(_TIME.fill_null(by_day_before), _LATER.fill_null(by_day_before))
    return frame.drop("clock")


def _choose(frame: pl.DataFrame, newest_first: bool, notes: Notes) -> pl.DataFrame:
    """The second pass begins where a series' clock steps back or, if it has each time just twice, at the repeats."""
    twice = frame.with_row_index("row").filter(_TIME != _LATER)
    if len(twice):
        twice = (twice.reverse() if newest_first else twice).with_columns(
            change=(_TIME.diff().abs() > DAY_US).fill_null(False).cum_sum().over("series")
        )
        stepped_back = (_TIME.diff() < 0).fill_null(False)
        is_repeat = ~_TIME.is_first_distinct()
        in_pairs = (pl.len() == 2 * _TIME.n_unique()) & ~stepped_back.any()
        second = twice.filter(((stepped_back.cum_sum() > 0) | (in_pairs & is_repeat)).over("series", "change"))
        frame = frame.with_columns(time=frame["time"].clone().scatter(second["row"], second["later"]))
        notes.found("the hour that repeats when clocks go back follows the order of the rows")
    return frame.drop("later")
