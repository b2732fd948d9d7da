"""Sorts more ticks than fit in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from ...models.bars import Ticks
from .reader import Chunk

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
    first, stop = max(after_low - 1, 0) * _MARK_EVERY, min(after_high * _MARK_EVERY, run.length)
    spill.seek(run.offset + first * record.itemsize)
    records = np.frombuffer(spill.read((stop - first) * record.itemsize), record)
    return records[slice(*np.searchsorted(records["time_us"], [low_us, high_us]))]
