"""The records that the site shows, as their JSON, by kind and series, in a temporary SQLite database.

Kafka cannot be asked for one series, and a long history does not fit in memory. Records are decoded only when a view
needs them. SQLite unlinks the file as it opens it, so nothing is left however the process ends.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from operator import attrgetter
from typing import NamedTuple

import cramjam
import msgspec

from ...schemas.time import EARLIEST_US, LATEST_US, SECOND_US, iso, parse_time

MAX_BYTES = 2 << 30
INPUTS = "inputs"
"""The kind of the bars topic's other records: events and known values."""

_LINES_PER_CHUNK = 512
_EVICTED_SHARE = 0.02
_SEPARATOR = b"\0"  # JSON may hold a line break, but not this
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -32768;
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY,  -- the least is evicted first
    kind TEXT, series TEXT,
    position INTEGER,        -- orders a series' chunks as they were written
    first_time TEXT, last_time TEXT, count INTEGER,
    lines BLOB               -- compressed
);
CREATE INDEX by_series ON chunks (kind, series, last_time, first_time, count);
CREATE INDEX latest_anomalies ON chunks (last_time) WHERE kind = 'anomalies';
"""


class _Timed(msgspec.Struct, gc=False):
    time: str
    end: str | None = None


class _Chunk(NamedTuple):
    """A row of the table, without its id and position."""

    kind: str
    series: str
    first_time: str
    last_time: str
    size: int
    lines: bytes


_decoder = msgspec.json.Decoder(_Timed)
_time_of = attrgetter("time")
_end_of = attrgetter("end")


class RecordCache:
    """Holds up to `max_bytes` of compressed records, and then forgets those written first. Threads may share it.

    >>> cache = RecordCache()
    >>> cache.add("decisions", {"north": [b'{"time":"1970-01-01T00:01:00Z"}', b"no record"]}, position=0)
    >>> cache.lines("decisions", "north", limit=10)
    [b'{"time":"1970-01-01T00:01:00Z"}']
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._lock = threading.Lock()
        self._max_bytes = max_bytes
        self._least_id = 0
        self._next_id = 0
        self.names: frozenset[str] = frozenset()
        """The series that have bars."""
        self.is_full = False
        """Whether records have been forgotten for lack of room."""

    def add(self, kind: str, by_series: Mapping[str, list[bytes]], position: int, is_new: bool = True) -> None:
        """Stores records. Unless they are new, they were written before all that it has. Other text is left out."""
        chunks = [chunk for series, lines in by_series.items() for chunk in _chunks_of(kind, series, lines)]
        with self._lock, self._database:
            if is_new:
                first_id = self._next_id
                self._next_id += len(chunks)
            else:
                self._least_id -= len(chunks)
                first_id = self._least_id
            self._database.executemany(
                "INSERT INTO chunks (id, position, kind, series, first_time, last_time, count, lines) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(number, position, *chunk) for number, chunk in enumerate(chunks, first_id)],
            )
            if new_names := {chunk.series for chunk in chunks if chunk.kind == "bars"} - self.names:
                self.names |= new_names
            while self._size_bytes() > self._max_bytes and self._least_id < self._next_id:
                self._evict()

    def lines(
        self, kind: str, series: str, limit: int, start_us: int = EARLIEST_US, end_us: int = LATEST_US
    ) -> list[bytes]:
        """Returns a series' records of that time, as they were written, or the latest `limit` of them.

        Whole chunks are returned, so there may be some more, and some outside that time.
        """
        # As text, times are in order only to the second.
        bounds = (iso(start_us - SECOND_US), iso(end_us + SECOND_US))
        query = (
            "SELECT position, id, first_time, last_time, count, lines FROM chunks "
            "WHERE kind = ? AND series = ? AND last_time >= ? AND first_time <= ? ORDER BY last_time DESC"
        )
        taken = []
        total = 0
        earliest = bounds[1]
        with self._lock, closing(self._database.execute(query, (kind, series, *bounds))) as rows:
            for position, number, first_time, last_time, count, lines in rows:
                # A chunk that overlaps those taken may correct them.
                if total >= limit and (last_time <= earliest or total >= 2 * limit + _LINES_PER_CHUNK):
                    break
                taken.append((position, number, lines))
                total += count if last_time <= bounds[1] else 0
                earliest = min(earliest, first_time)
        return [line for *_, lines in sorted(taken) for line in _unpack(lines)]

    def count(self, kind: str, series: str) -> int:
        """Returns how many records of this kind a series has."""
        query = "SELECT total(count) FROM chunks WHERE kind = ? AND series = ?"
        with self._lock:
            return int(self._database.execute(query, (kind, series)).fetchone()[0])

    def latest_anomalies(self, limit: int) -> list[bytes]:
        """Returns records that include the latest `limit` anomalies of all series."""
        query = "SELECT lines FROM chunks INDEXED BY latest_anomalies WHERE kind = 'anomalies' ORDER BY last_time DESC"
        with self._lock:
            rows = self._database.execute(f"{query} LIMIT ?", (limit,)).fetchall()
        return [line for (lines,) in rows for line in _unpack(lines)[-limit:]]

    def first_time_us(self, series: str) -> int | None:
        """Returns the start of a series' earliest bar."""
        query = "SELECT first_time FROM chunks WHERE kind = 'bars' AND series = ? ORDER BY last_time LIMIT 1"
        with self._lock:
            row = self._database.execute(query, (series,)).fetchone()
        return parse_time(row[0], "UTC") if row else None

    def forget(self, kind: str) -> None:
        """Deletes the records of one topic."""
        with self._lock, self._database:
            self._database.execute("DELETE FROM chunks WHERE kind = ?", (kind,))
            if kind == "bars":
                self._database.execute("DELETE FROM chunks WHERE kind = ?", (INPUTS,))
                self.names = frozenset()
                self.is_full = False

    def _size_bytes(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return self._database.execute(query).fetchone()[0]

    def _evict(self) -> None:
        self.is_full = True
        self._least_id += 1 + int(_EVICTED_SHARE * (self._next_id - self._least_id))
        self._database.execute("DELETE FROM chunks WHERE id < ?", (self._least_id,))
        rows = self._database.execute("SELECT DISTINCT series FROM chunks WHERE kind = 'bars'")
        self.names = frozenset(series for (series,) in rows)


def _chunks_of(kind: str, series: str, all_lines: list[bytes]) -> Iterator[_Chunk]:
    for first in range(0, len(all_lines), _LINES_PER_CHUNK):
        lines, records = _readable(all_lines[first : first + _LINES_PER_CHUNK])
        if kind == "bars" and not all(map(_end_of, records)):
            pairs = list(zip(lines, records, strict=True))
            yield from _chunks_of(INPUTS, series, [line for line, record in pairs if not record.end])
            yield from _chunks_of(kind, series, [line for line, record in pairs if record.end])
        elif lines:
            times = list(map(_time_of, records))
            packed = bytes(cramjam.zstd.compress(_SEPARATOR.join(lines), level=1))
            yield _Chunk(kind, series, min(times), max(times), len(lines), packed)


def _readable(lines: list[bytes]) -> tuple[list[bytes], list[_Timed]]:
    """Those of the lines that are records with a time, and what they say of it."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return lines, list(map(_decoder.decode, lines))
    readable = []
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            _decoder.decode(line)
            readable.append(line)
    return _readable(readable)


def _unpack(lines: bytes) -> list[bytes]:
    return bytes(cramjam.zstd.decompress(lines)).split(_SEPARATOR)
