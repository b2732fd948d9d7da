"""Sorts more ticks than fit in memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from ..models.bars import Ticks
from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Feed
from .columns import find_series, series_cells, series_name
from .formats import reading
from .reader import Chunk, TickReader, open_tables
from .sources import Source

SLICE_TICKS = 1 << 20
_MARK_EVERY = 256


class _Run(NamedTuple):
    """A sorted chunk on disk."""

    rank: tuple[int, int]
    offset: int
    length: int
    marks_us: np.ndarray
    """The time of every so many ticks."""


def by_time(ticks: Ticks) -> Ticks:
    """Ticks with one time keep their order."""
    return ticks[np.argsort(ticks.time_us, kind="stable")]


def sorted_slices(chunks: Iterable[Chunk]) -> Iterator[Ticks]:
    """All the ticks by time, a slice at once. They wait in a temporary file."""
    with tempfile.TemporaryFile(prefix="tercet-") as spill:
        runs = []
        for ticks, rank in chunks:
            record = np.dtype([("series", "i8"), ("time_us", "i8"), ("values", "f8", ticks.values.shape[1:])])
            ticks = by_time(ticks)
            runs.append(_Run(rank, spill.tell(), len(ticks), ticks.time_us[::_MARK_EVERY].copy()))
            spill.write(np.rec.fromarrays(list(vars(ticks).values()), dtype=record).tobytes())
        runs.sort(key=lambda run: run.rank)
        step = max(SLICE_TICKS // _MARK_EVERY, 1)
        borders = np.unique(np.sort(np.concatenate([run.marks_us for run in runs]))[::step]).tolist()
        for low, high in zip(borders, [*borders[1:], np.iinfo(np.int64).max], strict=True):
            records = np.concatenate([_between(spill, record, run, low, high) for run in runs])
            yield by_time(Ticks(records["series"], records["time_us"], records["values"]))


def _between(spill: IO[bytes], record: np.dtype, run: _Run, low_us: int, high_us: int) -> np.ndarray:
    after_low, after_high = np.searchsorted(run.marks_us, [low_us, high_us])
    first = max(after_low - 1, 0) * _MARK_EVERY
    stop = min(after_high * _MARK_EVERY, run.length)
    spill.seek(run.offset + first * record.itemsize)
    records = np.frombuffer(spill.read((stop - first) * record.itemsize), record)
    return records[slice(*np.searchsorted(records["time_us"], [low_us, high_us]))]


# MERGED miner/files/ticks.py: Reads all the ticks, and the fixed properties of their series.


class TickTable(NamedTuple):
    names: list[str]
    """The series, sorted. `ticks.series` indexes them."""
    ticks: Ticks
    """Sorted by time. Ticks with one time keep the order of their rows, from the bottom if the newest are first."""
    named: bool
    """Whether the sources named the series."""


class TickSlices(NamedTuple):
    """A `TickTable` whose ticks wait in a temporary file."""

    names: list[str]
    slices: Iterator[Ticks]
    named: bool
    total: int


def read_ticks(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickTable:
    names, slices, named, _ = read_tick_slices(sources, columns, feed)
    return TickTable(names, Ticks.join(list(slices)), named)


def read_tick_slices(sources: Sequence[Source], columns: Columns, feed: Feed) -> TickSlices:
    """Any fault in the sources is raised before it returns. Rows with no value in any channel are left out."""
    reader = TickReader(sources, columns, feed)
    lengths: list[int] = []

    def counted(chunk: Chunk) -> Chunk:
        lengths.append(len(chunk.ticks))
        return chunk

    def sort(chunks: Iterator[Chunk]) -> Iterator[Ticks]:
        lengths.clear()
        slices = sorted_slices(map(counted, chunks))
        return chain(iter([next(slices)]), slices)  # the first comes once all is read

    slices = reader.read(sort)
    names, places = reader.sorted_names()
    renumbered = (Ticks(places[ticks.series], ticks.time_us, ticks.values) for ticks in slices)
    return TickSlices(names, renumbered, reader.named, sum(lengths))


def read_attributes(sources: Sequence[Source], columns: Columns, attributes: Sequence[str]) -> dict[str, list[str]]:
    """Each series' attributes, spelled `column=value`."""
    if not attributes:
        return {}
    tables = open_tables(sources, columns)
    found = defaultdict[str, dict[str, str]](dict)
    series = find_series(tables, columns) or ["series"]
    with suppress(TercetError):  # whoever reads the ticks reports it
        reader = TickReader(sources, columns, Feed())
        reader.settle_series()
        series = reader.series or series
    for table, attribute in ((table, attribute) for table in tables for attribute in attributes):
        indices = [*(table.find(name, "--series") for name in series), table.find(attribute, "--attributes")]
        owner = series_cells(indices[:-1]).str.strip_chars()
        held = pl.col(str(indices[-1])).cast(pl.String).str.strip_chars()
        with reading(table.label):
            pairs = pl.concat(chunk.select(owner=owner, held=held).unique() for chunk in table.chunks(indices))
        for name, value in pairs.filter(pl.col("owner") != "", pl.col("held") != "").unique().sort("*").rows():
            if (first := found[series_name(name)].setdefault(attribute, value)) != value:
                raise TercetError(
                    f"{attribute!r} is not fixed: series {name!r} has both {first!r} and {value!r}. "
                    "Give a number that changes with --channels, or a happening with --events"
                )
    return {name: sorted(f"{key}={value}" for key, value in held.items()) for name, held in found.items()}
