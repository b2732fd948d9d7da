"""Reads sources as ticks in order of time. The sort goes through a temporary file, so they need not fit in memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import IO, NamedTuple

import numpy as np

from ..models.bars import Ticks
from ..schemas.settings import Columns, Feed
from .reader import TickChunk, TickReader
from .sources import Source

SLICE_TICKS = 1 << 20
_INDEX_STRIDE = 256


class TickTable(NamedTuple):
    """All the ticks of some sources, in memory."""

    names: list[str]
    """The series, sorted. `ticks.series` indexes them."""
    ticks: Ticks
    """Sorted by time. Ticks with the same time keep the order of their rows, reversed if the newest are first."""
    named: bool
    """Whether the sources named the series."""


class TickSlices(NamedTuple):
    """A `TickTable` whose ticks are read from a temporary file, a slice at a time."""

    names: list[str]
    slices: Iterator[Ticks]
    named: bool
    total: int
    """The number of ticks in all slices."""


class _SortedRun(NamedTuple):
    """One sorted chunk in the temporary file."""

    sequence: tuple[int, int]
    offset: int
    length: int
    index_us: np.ndarray
    """The time of one tick in every `_INDEX_STRIDE`."""


def read_ticks(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickTable:
    """Reads all the ticks into memory. Rows with no value in any channel are left out.

    >>> import polars as pl
    >>> frame = pl.DataFrame({"time": ["2024-01-12", "2024-01-13"], "value": ["1.5", "2.5"]})
    >>> table = read_ticks([frame], Columns(), Feed())
    >>> table.names, table.ticks.values.tolist()
    (['default'], [[1.5], [2.5]])
    """
    names, slices, named, _ = read_tick_slices(sources, columns, feed)
    return TickTable(names, Ticks.join(list(slices)), named)


def read_tick_slices(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickSlices:
    """Reads all the ticks into a temporary file. Any error in the sources is raised before it returns."""

    def sort(chunks: Iterator[TickChunk]) -> tuple[Iterator[Ticks], int]:
        total = 0

        def counted() -> Iterator[TickChunk]:
            nonlocal total
            for chunk in chunks:
                total += len(chunk.ticks)
                yield chunk

        slices = sorted_slices(counted())
        first = next(slices)  # this consumes every chunk
        return chain(iter([first]), slices), total  # the iterator frees the first slice once it has been used

    reader = TickReader(sources, columns, feed)
    slices, total = reader.read(sort)
    names, positions = reader.sorted_names()
    renumbered = (Ticks(positions[ticks.series], ticks.time_us, ticks.values) for ticks in slices)
    return TickSlices(names, renumbered, reader.named, total)


def sorted_slices(chunks: Iterable[TickChunk]) -> Iterator[Ticks]:
    """Yields all the ticks in order of time, about `SLICE_TICKS` at once.

    This is an external sort. Each chunk is sorted and written out, and each slice merges one period of every chunk.
    """
    with tempfile.TemporaryFile(prefix="tercet-") as spill:
        runs = []
        for ticks, sequence in chunks:
            dtype = np.dtype([("series", "i8"), ("time_us", "i8"), ("values", "f8", ticks.values.shape[1:])])
            ticks = _sort_by_time(ticks)
            runs.append(_SortedRun(sequence, spill.tell(), len(ticks), ticks.time_us[::_INDEX_STRIDE].copy()))
            spill.write(np.rec.fromarrays([ticks.series, ticks.time_us, ticks.values], dtype=dtype).tobytes())
        runs.sort(key=lambda run: run.sequence)
        indexed_us = np.sort(np.concatenate([run.index_us for run in runs]))
        starts_us = np.unique(indexed_us[:: max(SLICE_TICKS // _INDEX_STRIDE, 1)]).tolist()
        for start_us, end_us in pairwise([*starts_us, np.iinfo(np.int64).max]):
            rows = np.concatenate([_read_period(spill, dtype, run, start_us, end_us) for run in runs])
            yield _sort_by_time(Ticks(rows["series"], rows["time_us"], rows["values"]))


def _sort_by_time(ticks: Ticks) -> Ticks:
    return ticks[np.argsort(ticks.time_us, kind="stable")]


def _read_period(spill: IO[bytes], dtype: np.dtype, run: _SortedRun, start_us: int, end_us: int) -> np.ndarray:
    """Reads a run's ticks from `start_us` up to `end_us`, and little else."""
    start_entry, end_entry = np.searchsorted(run.index_us, [start_us, end_us])
    first = max(start_entry - 1, 0) * _INDEX_STRIDE
    stop = min(end_entry * _INDEX_STRIDE, run.length)
    spill.seek(run.offset + first * dtype.itemsize)
    rows = np.frombuffer(spill.read((stop - first) * dtype.itemsize), dtype)
    return rows[slice(*np.searchsorted(rows["time_us"], [start_us, end_us]))]
