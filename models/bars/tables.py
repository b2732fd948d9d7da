"""Ticks and bars of many series, as columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from ...schemas.ticks import MAX_MAGNITUDE as MAX_MAGNITUDE

COUNT, MEAN, OPEN, HIGH, LOW, CLOSE, FIRST_COVARIATE = range(7)
"""The columns of `Bars.values`."""


@dataclass(frozen=True)
class ArrayTable:
    """Arrays of one length. Indexing picks the same rows of each."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @classmethod
    def gather(cls, parts: Iterable[Self]) -> Self:
        """`join` for tables too large to hold twice: the allocator extends a large array where it lies."""
        columns: list[np.ndarray] = []
        for part in parts:
            columns = columns or [np.empty((0, *each.shape[1:]), each.dtype) for each in vars(part).values()]
            for column, more in zip(columns, vars(part).values(), strict=True):
                column.resize((len(column) + len(more), *more.shape[1:]), refcheck=False)
                column[len(column) - len(more) :] = more
        return cls(*columns)

    def reorder(self, order: np.ndarray) -> None:
        """In place, with room for one column of numbers."""
        for column in vars(self).values():
            for numbers in column.T if column.ndim == 2 else [column]:
                numbers[:] = numbers[order]


@dataclass(frozen=True)
class Ticks(ArrayTable):
    """In order of arrival. A tick with no value in any channel is a heartbeat: its series' clock has reached then."""

    series: np.ndarray
    """int64 rows of the engine."""
    time_us: np.ndarray
    values: np.ndarray
    """float64 (ticks, channels): the target, then the covariates. NaN where a tick does not carry a channel."""


@dataclass(frozen=True)
class Bars(ArrayTable):
    """Closed C bars, in order of time within each series.

    A bar of covariates alone has a count of 0. A row of no length is not a bar but a mark: it closes a B bar that has
    ended by then, and whose last C bar had no ticks.
    """

    series: np.ndarray
    start_us: np.ndarray
    end_us: np.ndarray
    values: np.ndarray
    """float64 (bars, 6 + covariates). NaN where a bar had no tick of a channel."""

    @classmethod
    def none(cls, covariates: int) -> Self:
        no_rows = np.empty(0, np.int64)
        return cls(no_rows, no_rows, no_rows, np.empty((0, FIRST_COVARIATE + covariates)))

    @classmethod
    def marks(cls, series: np.ndarray, times_us: np.ndarray, like: Self) -> Self:
        values = np.full((len(series), like.values.shape[1]), np.nan)
        values[:, COUNT] = 0
        return cls(series, times_us, times_us, values)

    def sort(self) -> None:
        """By their ends, then by series, as a history holds them."""
        self.reorder(np.lexsort((self.series, self.end_us)))

    def without_marks(self) -> Self:
        return self[self.end_us > self.start_us]


# MERGED models/series_arrays.py: Per-series state, held as rows of arrays so that kernels can walk many series at once.


class SeriesArrays:
    """A row of whole numbers and a row of real numbers for each series. Saved rows are little-endian raw bytes."""

    def __init__(self, fresh_integers: np.ndarray, fresh_reals: np.ndarray) -> None:
        self._fresh = fresh_integers.astype("<i8"), fresh_reals.astype("<f8")
        self.integers, self.reals = (np.empty((0, *fresh.shape), fresh.dtype) for fresh in self._fresh)

    def reset(self, row: int) -> None:
        """Make `row` a series that has seen nothing. Kernels check no bounds, so every row starts here."""
        if row >= len(self.integers):
            self.integers, self.reals = (_with_room(array, 2 * row + 1) for array in (self.integers, self.reals))
        self.integers[row], self.reals[row] = self._fresh

    @property
    def row_bytes(self) -> int:
        return sum(fresh.nbytes for fresh in self._fresh)

    def save(self, rows: np.ndarray) -> np.ndarray:
        """A row of words for each series."""
        return as_words(self.integers[rows], self.reals[rows])

    def load(self, row: int, saved: bytes) -> None:
        """Raises ValueError if the bytes were saved under another layout."""
        fill_from(saved, self.integers[row], self.reals[row])


def as_words(*arrays: np.ndarray) -> np.ndarray:
    """The bits of arrays of 8-byte numbers side by side, with one row for each item of their first axis."""
    return np.concatenate([array.reshape(len(array), prod(array.shape[1:])).view("<i8") for array in arrays], axis=1)


def fill_from(saved: bytes, *arrays: np.ndarray) -> None:
    """The reverse of `as_words`, for the bytes of one row."""
    expected = sum(array.nbytes for array in arrays)
    offset = 0
    if len(saved) != expected:
        raise ValueError(f"a saved series has {len(saved)} bytes, not {expected}")
    for array in arrays:
        array[...] = np.ndarray(array.shape, array.dtype, saved, offset)
        offset += array.nbytes


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched pages cost no memory
    grown[: len(array)] = array
    return grown
