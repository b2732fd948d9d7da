"""The records that the site shows, as their JSON, by kind and series, in a temporary SQLite database.

Kafka cannot be asked for one series, and a long history does not fit in memory. Records are decoded only when a view
needs them. SQLite unlinks the file as it opens it, so nothing is left however the process ends.
"""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import cramjam
import msgspec
import numpy as np

from ...schemas.errors import TercetError
from ...schemas.time import EARLIEST_US, LATEST_US, to_us

MAX_BYTES = 2 << 30
INPUTS = "inputs"
"""The kind of the bars topic's other records: events and known values."""
MEAN_ROW = np.dtype([("start_us", np.int64), ("end_us", np.int64), ("count", float), ("mean", float)])
"""What a search needs of a bar. It is kept beside the JSON, which takes thirty times as long to decode as to search."""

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
    first_us INTEGER, last_us INTEGER, count INTEGER,
    means BLOB,              -- of bars: rows of MEAN_ROW
    lines BLOB               -- compressed
);
CREATE INDEX by_series ON chunks (kind, series, last_us, first_us);
CREATE INDEX latest_anomalies ON chunks (last_us) WHERE kind = 'anomalies';
"""


class _Head(msgspec.Struct, gc=False):
    """What is read of a record as it is stored. Only a bar has all of it."""

    time: str
    end: str | None = None
    count: int = 0
    mean: float | None = None


class _Chunk(NamedTuple):
    """A row of the table, without its id and position."""

    kind: str
    series: str
    first_us: int
    last_us: int
    size: int
    means: bytes
    lines: bytes


_decode_head = msgspec.json.Decoder(_Head).decode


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
        self._max_bytes = min(max_bytes, _free_bytes() // 2)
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
                "INSERT INTO chunks (id, position, kind, series, first_us, last_us, count, means, lines) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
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
        return [
            line for lines in self._select("lines", kind, series, limit, start_us, end_us) for line in _unpack(lines)
        ]

    def means(self, series: str, limit: int, end_us: int = LATEST_US) -> np.ndarray:
        """Like `lines` for a series' bars, as rows of `MEAN_ROW`."""
        return np.frombuffer(b"".join(self._select("means", "bars", series, limit, EARLIEST_US, end_us)), MEAN_ROW)

    def _select(self, column: str, kind: str, series: str, limit: int, start_us: int, end_us: int) -> list[bytes]:
        query = (
            f"SELECT position, id, first_us, last_us, count, {column} FROM chunks "
            "WHERE kind = ? AND series = ? AND last_us >= ? AND first_us <= ? ORDER BY last_us DESC"
        )
        taken = []
        total = 0
        earliest_us = end_us
        with self._lock, closing(self._database.execute(query, (kind, series, start_us, end_us))) as rows:
            for position, number, first_us, last_us, count, blob in rows:
                # A chunk that overlaps those taken may correct them.
                if total >= limit and (last_us <= earliest_us or total >= 2 * limit + _LINES_PER_CHUNK):
                    break
                taken.append((position, number, blob))
                total += count if last_us <= end_us else 0
                earliest_us = min(earliest_us, first_us)
        return [blob for *_, blob in sorted(taken)]

    def latest_anomalies(self, limit: int) -> list[bytes]:
        """Returns records that include the latest `limit` anomalies of all series."""
        query = "SELECT lines FROM chunks INDEXED BY latest_anomalies WHERE kind = 'anomalies' ORDER BY last_us DESC"
        with self._lock:
            rows = self._database.execute(f"{query} LIMIT ?", (limit,)).fetchall()
        return [line for (lines,) in rows for line in _unpack(lines)[-limit:]]

    def first_time_us(self, series: str) -> int | None:
        """Returns the start of a series' earliest bar."""
        query = "SELECT first_us FROM chunks WHERE kind = 'bars' AND series = ? ORDER BY last_us LIMIT 1"
        with self._lock:
            row = self._database.execute(query, (series,)).fetchone()
        return row[0] if row else None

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


def _free_bytes() -> int:
    """The room in the folder that SQLite chooses for a temporary file."""
    for folder in (os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp", "."):
        if folder and os.access(folder, os.W_OK | os.X_OK):
            return shutil.disk_usage(folder).free
    raise TercetError("the site needs a folder that it can write to: name one in TMPDIR")


def _chunks_of(kind: str, series: str, all_lines: list[bytes]) -> Iterator[_Chunk]:
    for first in range(0, len(all_lines), _LINES_PER_CHUNK):
        lines, rows = _readable(all_lines[first : first + _LINES_PER_CHUNK])
        if not lines:
            continue
        times_us, ends_us, _, _ = zip(*rows, strict=True)
        if kind == "bars" and None in ends_us:
            pairs = list(zip(lines, ends_us, strict=True))
            yield from _chunks_of(INPUTS, series, [line for line, end_us in pairs if end_us is None])
            yield from _chunks_of(kind, series, [line for line, end_us in pairs if end_us is not None])
        else:
            means = np.array(rows, MEAN_ROW).tobytes() if kind == "bars" else b""  # None becomes NaN
            packed = bytes(cramjam.zstd.compress(_SEPARATOR.join(lines), level=1))
            yield _Chunk(kind, series, min(times_us), max(times_us), len(lines), means, packed)


def _readable(lines: list[bytes]) -> tuple[list[bytes], list[tuple[int, int | None, int, float | None]]]:
    """Those of the lines that are records with a time, and the numbers of each one's `_Head`."""
    with suppress(msgspec.DecodeError, ValueError):
        heads = map(_decode_head, lines)
        return lines, [(_parse_us(it.time), _parse_us(it.end) if it.end else None, it.count, it.mean) for it in heads]
    return _readable([line for line in lines if _readable([line])[0]]) if lines[1:] else ([], [])


@lru_cache(1 << 14)  # many series share a time
def _parse_us(time: str) -> int:
    return to_us(datetime.fromisoformat(time))


def _unpack(lines: bytes) -> list[bytes]:
    return bytes(cramjam.zstd.decompress(lines)).split(_SEPARATOR)
