"""Purged cross-validation over stretches of time (López de Prado, 2018)."""

import numpy as np

from .decisions.outcomes import Outcomes

_STRETCHES_A_FOLD = 5


class PurgedFolds:
    """Cuts occasions, which are in order of time, into stretches, and deals those out to folds in turn.

    Simultaneous occasions share a stretch. What is fitted for a stretch sees no horizon that overlaps any of its own.
    """

    count = 6

    def __init__(self, outcomes: Outcomes) -> None:
        times = outcomes.time_us
        untils = outcomes.until_us
        # Stretches that are short beside the horizon would be mostly purged away.
        overlap = np.median(np.searchsorted(times, untils) - np.searchsorted(times, times))
        stretches = self.count * int(np.clip(len(times) // (10 * self.count * max(overlap, 1)), 1, _STRETCHES_A_FOLD))
        borders = np.unique(times[np.arange(stretches) * len(times) // stretches])
        self._stretch = np.searchsorted(borders, times, side="right") - 1
        self.fold_of_row = self._stretch % self.count
        ends = np.maximum.reduceat(untils, np.searchsorted(times, borders))
        first = np.searchsorted(np.maximum.accumulate(untils), borders, side="right")
        self._purged = np.column_stack([first, np.searchsorted(times, ends)])

    def training(self, fold: int) -> np.ndarray:
        """Which rows may be fitted on when `fold` is left out."""
        allowed = np.ones(len(self.fold_of_row), bool)
        for first, stop in self._purged[fold :: self.count]:
            allowed[first:stop] = False
        return allowed

    def hidden(self) -> np.ndarray:
        """(rows, 2): the first row and the stop of the range that each row must not learn from."""
        return self._purged[self._stretch]
