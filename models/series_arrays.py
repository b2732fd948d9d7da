"""Per-series state, held as rows of arrays so that kernels can walk many series at once."""

from collections.abc import Iterable

import numpy as np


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

    def save(self, rows: Iterable[int]) -> list[bytes]:
        return [self.integers[row].tobytes() + self.reals[row].tobytes() for row in rows]

    def load(self, row: int, saved: bytes) -> None:
        """Raises ValueError if the bytes were saved under another layout."""
        integers, reals = self._fresh
        if len(saved) != integers.nbytes + reals.nbytes:
            raise ValueError(f"a saved series has {len(saved)} bytes, not {integers.nbytes + reals.nbytes}")
        self.integers[row] = np.frombuffer(saved, integers.dtype, integers.size).reshape(integers.shape)
        self.reals[row] = np.frombuffer(saved, reals.dtype, offset=integers.nbytes).reshape(reals.shape)


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched pages cost no memory
    grown[: len(array)] = array
    return grown
