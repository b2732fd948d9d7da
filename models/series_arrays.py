"""Per-series state, held as rows of arrays so that kernels can walk many series at once."""

from math import prod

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
    expected, offset = sum(array.nbytes for array in arrays), 0
    if len(saved) != expected:
        raise ValueError(f"a saved series has {len(saved)} bytes, not {expected}")
    for array in arrays:
        array[...] = np.ndarray(array.shape, array.dtype, saved, offset)
        offset += array.nbytes


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched pages cost no memory
    grown[: len(array)] = array
    return grown
