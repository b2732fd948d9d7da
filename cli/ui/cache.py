"""The records that the site shows, by kind and series, in a temporary SQLite database.

Kafka cannot be asked for one series, and a long history does not fit in memory. Bars are kept as numbers. Other records
are kept as JSON, and decoded only when a view needs them. SQLite unlinks the file as it opens it, so nothing is left
however the process ends.
"""

import os
import shutil
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import cramjam
import msgspec
import numpy as np

from ...models.bars import Bars
from ...models.bars.tables import FIRST_COVARIATE
from ...schemas.errors import TercetError
from ...schemas.time import EARLIEST_US, LATEST_US, to_us
from ...streams.packed_bars import pack_by_series, row_type, unpack

MAX_BYTES = 2 << 30
INPUTS = "inputs"
"""The kind of the bars topic's other records: events and known values."""

_LINES_PER_CHUNK = 512
_SMALL_CHUNK_BARS = 256
_CHUNKS_PER_MERGE = 8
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
    data BLOB                -- rows of `packed_bars`, or compressed lines
);
CREATE INDEX by_series ON chunks (kind, series, last_us, first_us);
CREATE INDEX latest_anomalies ON chunks (last_us) WHERE kind = 'anomalies';
"""


class _Head(msgspec.Struct, gc=False):
    """What is read of a record as it is stored."""

    time: str


class _Chunk(NamedTuple):
    """A row of the table, without its id and position."""

    kind: str
    series: str
    first_us: int
    last_us: int
    size: int
    data: bytes | memoryview


_decode_head = msgspec.json.Decoder(_Head).decode


class RecordCache:
    """Holds up to `max_bytes` of records, and then forgets those written first. Threads may share it.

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
        self._small_chunks = defaultdict[tuple[str, bool], list[int]](list)
        """By series and `is_new`, the ids of the small chunks of bars that were added last."""
        self.names: frozenset[str] = frozenset()
        """The series that have bars."""
        self.is_full = False
        """Whether records have been forgotten for lack of room."""

    def add(self, kind: str, by_series: Mapping[str, list[bytes]], position: int, is_new: bool = True) -> None:
        """Stores records. Unless they are new, they were written before all that it has. Other text is left out."""
        chunks = [chunk for series, lines in by_series.items() for chunk in _chunks_of(kind, series, lines)]
        self._insert(chunks, position, is_new)

    def add_bars(self, names: Sequence[str], bars: Bars, position: int, is_new: bool = True) -> None:
        """Like `add`, for bars whose series index `names`."""
        numbered = self._insert(list(_bar_chunks(names, bars)), position, is_new)
        for number, chunk in numbered if is_new else reversed(numbered):
            run = self._small_chunks[chunk.series, is_new]
            run.append(number)
            if chunk.size >= _SMALL_CHUNK_BARS:
                run.clear()
            elif len(run) == _CHUNKS_PER_MERGE:
                run[:] = self._merge(run)

    def _merge(self, ids: list[int]) -> list[int]:
        """Makes one of a series' adjacent chunks of bars, and returns its id if it is still small.

        A block of thousands of series has only a few bars of each, and reading costs more by the chunk than by the bar.
        """
        chosen = f"chunks WHERE id IN ({','.join('?' * len(ids))})"
        with self._lock:  # the next insert commits: a commit for each would cost more than the merge
            query = f"SELECT position, id, first_us, last_us, count, data FROM {chosen}"
            rows = sorted(self._database.execute(query, ids))
            if len({len(data) // count for *_, count, data in rows}) != 1:  # evicted, or of several layouts
                return []
            _, kept, firsts_us, lasts_us, counts, data = zip(*rows, strict=True)
            self._database.execute(f"DELETE FROM {chosen} AND id != ?", (*ids, kept[-1]))
            self._database.execute(
                "UPDATE chunks SET first_us = ?, last_us = ?, count = ?, data = ? WHERE id = ?",
                (min(firsts_us), max(lasts_us), sum(counts), b"".join(data), kept[-1]),
            )
        return [kept[-1]] if sum(counts) < _SMALL_CHUNK_BARS else []

    def _insert(self, chunks: list[_Chunk], position: int, is_new: bool) -> list[tuple[int, _Chunk]]:
        """Returns the chunks that were stored, each after its id."""
        if self.is_full and not is_new:  # they would reuse evicted ids, which `_small_chunks` may still have
            return []
        with self._lock, self._database:
            if is_new:
                first_id = self._next_id
                self._next_id += len(chunks)
            else:
                self._least_id -= len(chunks)
                first_id = self._least_id
            numbered = list(enumerate(chunks, first_id))
            self._database.executemany(
                "INSERT INTO chunks (id, position, kind, series, first_us, last_us, count, data) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(number, position, *chunk) for number, chunk in numbered],
            )
            if new_names := {chunk.series for chunk in chunks if chunk.kind == "bars"} - self.names:
                self.names |= new_names
            while self._size_bytes() > self._max_bytes and self._least_id < self._next_id:
                self._evict()
        return numbered

    def lines(
        self, kind: str, series: str, limit: int, start_us: int = EARLIEST_US, end_us: int = LATEST_US
    ) -> list[bytes]:
        """Returns a series' records of that time, as they were written, or the latest `limit` of them.

        Whole chunks are returned, so there may be some more, and some outside that time.
        """
        return [line for _, data in self._select(kind, series, limit, start_us, end_us) for line in _unpack(data)]

    def bars(
        self, names: Iterable[str], covariates: int, limit: int, start_us: int = EARLIEST_US, end_us: int = LATEST_US
    ) -> Bars:
        """Like `lines`, for the bars of these series, which are numbered in that order.

        Any with another number of covariates are left out. They are about to be read again, under the new layout.
        """
        columns = FIRST_COVARIATE + covariates
        row_bytes = row_type(columns).itemsize
        selected = (self._select("bars", name, limit, start_us, end_us) for name in names)
        return unpack([[data for count, data in own if len(data) == count * row_bytes] for own in selected], columns)

    def _select(self, kind: str, series: str, limit: int, start_us: int, end_us: int) -> list[tuple[int, bytes]]:
        """Returns each chunk's number of records, and its data."""
        query = (
            "SELECT position, id, first_us, last_us, count, data FROM chunks "
            "WHERE kind = ? AND series = ? AND last_us >= ? AND first_us <= ? ORDER BY last_us DESC"
        )
        taken = []
        total = 0
        earliest_us = end_us
        with self._lock, closing(self._database.execute(query, (kind, series, start_us, end_us))) as rows:
            for position, number, first_us, last_us, count, data in rows:
                # A chunk that overlaps those taken may correct them.
                if total >= limit and (last_us <= earliest_us or total >= 2 * limit + _LINES_PER_CHUNK):
                    break
                taken.append((position, number, count, data))
                total += count if last_us <= end_us else 0
                earliest_us = min(earliest_us, first_us)
        return [chunk[2:] for chunk in sorted(taken)]

    def latest_anomalies(self, limit: int) -> list[bytes]:
        """Returns records that include the latest `limit` anomalies of all series."""
        query = "SELECT data FROM chunks INDEXED BY latest_anomalies WHERE kind = 'anomalies' ORDER BY last_us DESC"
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
                self._small_chunks.clear()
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


def _bar_chunks(names: Sequence[str], bars: Bars) -> Iterator[_Chunk]:
    series, rows = pack_by_series(bars)
    firsts = np.flatnonzero((np.arange(len(series)) - series.searchsorted(series)) % _LINES_PER_CHUNK == 0)
    packed = rows.view(np.uint8).data
    columns = (
        series[firsts],
        np.minimum.reduceat(rows["start_us"], firsts),
        np.maximum.reduceat(rows["start_us"], firsts),
        np.diff(firsts, append=len(rows)),
        firsts * rows.itemsize,
    )
    for number, first_us, last_us, count, start in zip(*(column.tolist() for column in columns), strict=True):
        yield _Chunk("bars", names[number], first_us, last_us, count, packed[start : start + count * rows.itemsize])


def _chunks_of(kind: str, series: str, all_lines: list[bytes]) -> Iterator[_Chunk]:
    for first in range(0, len(all_lines), _LINES_PER_CHUNK):
        lines, times_us = _readable(all_lines[first : first + _LINES_PER_CHUNK])
        if lines:
            packed = bytes(cramjam.zstd.compress(_SEPARATOR.join(lines), level=1))
            yield _Chunk(kind, series, min(times_us), max(times_us), len(lines), packed)


def _readable(lines: list[bytes]) -> tuple[list[bytes], list[int]]:
    """Those of the lines that are records with a time, and their times."""
    with suppress(msgspec.DecodeError, ValueError):
        return lines, [_parse_us(head.time) for head in map(_decode_head, lines)]
    return _readable([line for line in lines if _readable([line])[0]]) if lines[1:] else ([], [])


@lru_cache(1 << 14)  # many series share a time
def _parse_us(time: str) -> int:
    return to_us(datetime.fromisoformat(time))


def _unpack(lines: bytes) -> list[bytes]:
    return bytes(cramjam.zstd.decompress(lines)).split(_SEPARATOR)
