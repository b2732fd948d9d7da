"""Columnar containers for the ticks, bars and state of many series, in a form that kernels can loop over."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any, Self

import numpy as np

COUNT, MEAN, OPEN, HIGH, LOW, CLOSE, FIRST_COVARIATE = range(7)
"""The columns of `Bars.values`."""

WEIGHT, LAST, FIRST_CHANNEL = range(3)
"""The columns of a bar in a lookback: the target's tick count and last value, then its mean and each covariate."""


@dataclass(frozen=True)
class ArrayTable:
    """The base of dataclasses whose fields are arrays of one length. Indexing picks the same rows of each.

    >>> ticks = Ticks(series=np.array([0, 1, 0]), time_us=np.array([10, 20, 30]), values=np.ones((3, 1)))
    >>> ticks[ticks.series == 0].time_us.tolist()
    [10, 30]
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Concatenates tables."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @classmethod
    def gather(cls, parts: Iterable[Self]) -> Self:
        """Concatenates tables that are too large to hold twice. The allocator extends a large array in place."""
        columns: list[np.ndarray] = []
        for part in parts:
            if not columns:
                columns = [np.empty((0, *column.shape[1:]), column.dtype) for column in vars(part).values()]
            for column, addition in zip(columns, vars(part).values(), strict=True):
                column.resize((len(column) + len(addition), *addition.shape[1:]), refcheck=False)
                column[len(column) - len(addition) :] = addition
        return cls(*columns)

    def reorder(self, order: np.ndarray) -> None:
        """Permutes the rows in place, with extra memory for only one column of numbers."""
        for column in vars(self).values():
            for numbers in column.T if column.ndim == 2 else [column]:
                numbers[:] = numbers[order]


@dataclass(frozen=True)
class Ticks(ArrayTable):
    """Ticks of many series, in order of arrival.

    A tick with no value in any channel is a heartbeat: it says that its series' clock has reached that time.
    """

    series: np.ndarray
    """int64: the row of each tick's series in the engine."""
    time_us: np.ndarray
    values: np.ndarray
    """float64 (ticks, channels): the target, then the covariates. NaN where a tick does not carry a channel."""


@dataclass(frozen=True)
class Bars(ArrayTable):
    """Closed C bars of many series, in order of time within each series.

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
        """Returns a table with no rows."""
        no_rows = np.empty(0, np.int64)
        return cls(no_rows, no_rows, no_rows, np.empty((0, FIRST_COVARIATE + covariates)))

    @classmethod
    def marks(cls, series: np.ndarray, times_us: np.ndarray, like: Self) -> Self:
        """Returns a mark for each series and time, with the columns of `like`."""
        values = np.full((len(series), like.values.shape[1]), np.nan)
        values[:, COUNT] = 0
        return cls(series, times_us, times_us, values)

    def sort(self) -> None:
        """Sorts in place by end and then by series, which is the order of a history."""
        self.reorder(np.lexsort((self.series, self.end_us)))

    def without_marks(self) -> Self:
        """Returns the rows that are real bars."""
        return self[self.end_us > self.start_us]


class SeriesArrays:
    """Mutable state: a row of integers and a row of reals for each series, saved as little-endian bytes."""

    def __init__(self, initial_integers: np.ndarray, initial_reals: np.ndarray) -> None:
        self._initial_integers = initial_integers.astype("<i8")
        self._initial_reals = initial_reals.astype("<f8")
        self.integers = np.empty((0, *initial_integers.shape), "<i8")
        self.reals = np.empty((0, *initial_reals.shape), "<f8")

    @property
    def row_bytes(self) -> int:
        """The size of one series' state."""
        return self._initial_integers.nbytes + self._initial_reals.nbytes

    def reset(self, row: int) -> None:
        """Gives `row` the state of a new series. Kernels check no bounds, so every row must be reset before use."""
        if row >= len(self.integers):
            self.integers = _grown(self.integers, 2 * row + 1)
            self.reals = _grown(self.reals, 2 * row + 1)
        self.integers[row] = self._initial_integers
        self.reals[row] = self._initial_reals

    def save(self, rows: np.ndarray) -> np.ndarray:
        """Returns a row of 8-byte words for each of these series."""
        return as_words(self.integers[rows], self.reals[rows])

    def load(self, row: int, saved: bytes) -> None:
        """Restores one series. Raises ValueError if the bytes were saved under another layout."""
        fill_from(saved, self.integers[row], self.reals[row])


def factorise(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Returns the distinct names in the order of their first use, and each name's index among them.

    >>> factorise(["south", "north", "south"])
    (['south', 'north'], array([0, 1, 0]))
    """
    if names and names[0] == names[-1] and names.count(names[0]) == len(names):  # the usual case for questions
        return [names[0]], np.zeros(len(names), np.int64)
    numbers = defaultdict[str, int](count().__next__)
    indexes = np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))
    return list(numbers), indexes


def as_words(*arrays: np.ndarray) -> np.ndarray:
    """Returns the bits of arrays of 8-byte numbers side by side, with one row for each item of their first axis."""
    return np.concatenate([array.reshape(len(array), prod(array.shape[1:])).view("<i8") for array in arrays], axis=1)


def fill_from(saved: bytes, *arrays: np.ndarray) -> None:
    """Fills the arrays from the bytes of one row of `as_words`."""
    expected = sum(array.nbytes for array in arrays)
    if len(saved) != expected:
        raise ValueError(f"a saved series has {len(saved)} bytes, not {expected}")
    offset = 0
    for array in arrays:
        array[...] = np.ndarray(array.shape, array.dtype, saved, offset)
        offset += array.nbytes


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched pages cost no memory
    grown[: len(array)] = array
    return grown
