"""Known values as messages: their JSON, when a feed sends each, and how the bars topic's are read back."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from math import isnan, nan
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from ..models.events import EVERY_SERIES
from ..models.known.log import ALWAYS, KnownColumns, KnownLog
from ..schemas.records import BARS_VERSION
from ..schemas.ticks import MAX_KNOWN_VALUES
from ..schemas.time import iso

_LEAD_BARS = 1100  # more than the longest horizon
_MAX_LEAD_VALUES = MAX_KNOWN_VALUES // 2  # the rest of a worker's room is for the past
_BLOCK_MESSAGES = 128  # a worker decides a series' ticks in batches that end at its next known value

_encode = msgspec.json.Encoder().encode  # it writes NaN as null


class KnownMessage(NamedTuple):
    """One series' known values for one time."""

    series: str
    time_us: int
    values: dict[str, float]
    """By name. NaN withdraws a value."""
    issued_us: int = ALWAYS

    def for_ticks(self, copied: bool = False) -> bytes:
        """Returns its message in the ticks topic, where the key names the series.

        >>> KnownMessage("north", 0, {"temperature": 31.5}).for_ticks()
        b'{"time":"1970-01-01T00:00:00Z","known":{"temperature":31.5}}'
        """
        return _encode(self._fields_of_json() | ({"copied": True} if copied else {}))

    def for_bars(self, received_us: int = ALWAYS) -> bytes:
        """Returns its record in the bars topic. `received_us` stands in for a time of issue that was not stated."""
        fields = {"version": BARS_VERSION, "series": self.series} | self._fields_of_json()
        if self.issued_us == ALWAYS and received_us != ALWAYS:
            fields["received"] = iso(received_us)
        return _encode(fields)

    def _fields_of_json(self) -> dict[str, object]:
        fields: dict[str, object] = {"time": iso(self.time_us), "known": self.values}
        return fields if self.issued_us == ALWAYS else fields | {"issued": iso(self.issued_us)}


class _SeriesRows(NamedTuple):
    """One series' inputs side by side, with a row for each time and time of issue, in that order."""

    series: str
    names: list[str]
    times_us: np.ndarray
    issued_us: np.ndarray
    values: np.ndarray

    def message(self, row: int) -> KnownMessage:
        cells = zip(self.names, self.values[row].tolist(), strict=True)
        values = {name: value for name, value in cells if not isnan(value)}
        return KnownMessage(self.series, int(self.times_us[row]), values, int(self.issued_us[row]))


def _rows_by_series(known: KnownLog) -> Iterator[_SeriesRows]:
    for series, inputs in groupby(known, itemgetter(0)):
        by_name = {name: columns for _, name, columns in inputs}
        times_us, issued_us, values = map(np.concatenate, zip(*by_name.values(), strict=True))
        numbers = np.repeat(np.arange(len(by_name)), [len(columns.values) for columns in by_name.values()])
        order = np.lexsort((issued_us, times_us))
        starts_row = np.r_[True, (np.diff(times_us[order]) != 0) | (np.diff(issued_us[order]) != 0)]
        table = np.full((starts_row.sum(), len(by_name)), np.nan)
        table[starts_row.cumsum() - 1, numbers[order]] = values[order]
        yield _SeriesRows(series, list(by_name), times_us[order[starts_row]], issued_us[order[starts_row]], table)


def messages_of(known: KnownLog) -> Iterator[KnownMessage]:
    """Yields a log's values, series by series and in order of time. Those that were withdrawn are left out."""
    for rows in _rows_by_series(known):
        yield from (message for message in map(rows.message, range(len(rows.values))) if message.values)


def schedule_messages(known: KnownLog, step_us: int) -> Iterator[tuple[int, KnownMessage]]:
    """Yields a log's values in the order to feed them, each after the time of the first tick that must follow it.

    A value goes before any close could need it, but not so early that a worker would have no room for it.
    """
    return heapq.merge(*(_schedule_series(rows, step_us) for rows in _rows_by_series(known)), key=itemgetter(0))


def _schedule_series(rows: _SeriesRows, step_us: int) -> Iterator[tuple[int, KnownMessage]]:
    distinct_us, places = np.unique(rows.times_us, return_inverse=True)

    def earlier_us(times: int) -> np.ndarray:
        return np.where(places >= times, distinct_us[np.maximum(places - times, 0)], ALWAYS)

    needed_us = np.minimum(rows.times_us - _LEAD_BARS * step_us, earlier_us(_LEAD_BARS))  # bars may skip the nights
    due_us = np.maximum.reduce([needed_us, earlier_us(_MAX_LEAD_VALUES // len(rows.names)), rows.issued_us])
    order = np.argsort(due_us, kind="stable")
    for first in range(0, len(order), _BLOCK_MESSAGES):
        block_due_us = int(due_us[order[first]])
        for row in order[first : first + _BLOCK_MESSAGES].tolist():
            yield block_due_us, rows.message(row)


class _Records(NamedTuple):
    """The records of one input of one series, in the order that they were read."""

    times_us: array
    issued_us: array
    values: array
    was_stated: array


def _no_records() -> _Records:
    return _Records(array("q"), array("q"), array("d"), array("b"))


class KnownArchive:
    """Collects the known values of the bars topic, each with the time from which decisions could see it."""

    def __init__(self) -> None:
        self._records = defaultdict[tuple[str, str], _Records](_no_records)

    def add(
        self, series: str, time_us: int, values: Mapping[str, float | None], issued_us: int, was_stated: bool
    ) -> None:
        for name, value in values.items():
            records = self._records[series, name]
            records.times_us.append(time_us)
            records.issued_us.append(issued_us)
            records.values.append(nan if value is None else value)
            records.was_stated.append(was_stated)

    def delete(self, series: Collection[str]) -> None:
        """Drops all values of these series."""
        for key in [key for key in self._records if key[0] in series]:
            del self._records[key]

    def log(self) -> KnownLog:
        known = KnownLog()
        for (series, name), records in self._records.items():
            columns = KnownColumns(np.array(records.times_us), np.array(records.issued_us), np.array(records.values))
            if series == EVERY_SERIES:
                columns = columns.take(_latest_copies(columns, np.array(records.was_stated, bool)))
            known.add_many(series, name, columns.times_us, columns.values, columns.issued_us)
        return known


def _latest_copies(columns: KnownColumns, was_stated: np.ndarray) -> np.ndarray:
    """Marks the records of `*` to keep. Each partition dates its copy by its own clock, and only the latest is safe."""
    order = np.lexsort((columns.issued_us, columns.values, columns.times_us, was_stated))
    bits = columns.values.view(np.int64)[order]
    has_later_copy = (np.diff(columns.times_us[order]) == 0) & (bits[1:] == bits[:-1]) & ~was_stated[order[1:]]
    is_kept = np.ones(len(order), bool)
    is_kept[order[:-1][has_later_copy]] = False
    return is_kept
