"""Purged cross-validation over blocks of time (López de Prado, 2018).

A row's outcome is known only at the end of its horizon. A training row whose horizon overlaps that of a test row would
leak the answer, so it is purged: left out of the training set.
"""

import numpy as np

_MAX_BLOCKS_PER_FOLD = 5
_MIN_HORIZONS_PER_BLOCK = 10  # next to a shorter block, too large a share of the rows would be purged


class PurgedFolds:
    """Cross-validation folds in which no training row's horizon overlaps a test row's.

    The rows are in order of time, and each horizon runs from `times_us` to `untils_us`. They are cut into contiguous
    blocks, which go to the folds in turn. Rows of the same time are in the same block.

    >>> times = np.arange(12)
    >>> folds = PurgedFolds(times, times + 2)
    >>> np.flatnonzero(folds.fold_of_row == 2).tolist()
    [4, 5]
    >>> np.flatnonzero(folds.training(2)).tolist()
    [0, 1, 2, 7, 8, 9, 10, 11]
    """

    count = 6

    def __init__(self, times_us: np.ndarray, untils_us: np.ndarray) -> None:
        rows = len(times_us)
        rows_per_horizon = np.median(np.searchsorted(times_us, untils_us) - np.searchsorted(times_us, times_us))
        blocks_per_fold = rows // (_MIN_HORIZONS_PER_BLOCK * self.count * max(rows_per_horizon, 1))
        blocks = self.count * int(np.clip(blocks_per_fold, 1, _MAX_BLOCKS_PER_FOLD))
        starts_us = np.unique(times_us[np.arange(blocks) * rows // blocks])
        self._block_of_row = np.searchsorted(starts_us, times_us, side="right") - 1
        self.fold_of_row = self._block_of_row % self.count

        ends_us = np.maximum.reduceat(untils_us, np.searchsorted(times_us, starts_us))
        first_purged = np.searchsorted(np.maximum.accumulate(untils_us), starts_us, side="right")
        self._purged = np.column_stack([first_purged, np.searchsorted(times_us, ends_us)])

    def training(self, fold: int) -> np.ndarray:
        """Returns a mask of the rows that may be fitted on when `fold` is the test set."""
        allowed = np.ones(len(self.fold_of_row), bool)
        for first, stop in self._purged[fold :: self.count]:
            allowed[first:stop] = False
        return allowed

    def purged_ranges(self) -> np.ndarray:
        """Returns, for each row, the start and the stop of the range of rows that its prediction must not use."""
        return self._purged[self._block_of_row]
