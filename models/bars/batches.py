"""Ticks and bars of many series, as columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...schemas.ticks import MAX_MAGNITUDE as MAX_MAGNITUDE

COUNT, MEAN, OPEN, HIGH, LOW, CLOSE, FIRST_COVARIATE = range(7)
"""The columns of `Bars.values`."""


@dataclass(frozen=True)
class Table:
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
class Ticks(Table):
    """In order of arrival. A tick with no value in any channel is a heartbeat: its series' clock has reached then."""

    series: np.ndarray
    """int64 rows of the engine."""
    time_us: np.ndarray
    values: np.ndarray
    """float64 (ticks, channels): the target, then the covariates. NaN where a tick does not carry a channel."""


@dataclass(frozen=True)
class Bars(Table):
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
