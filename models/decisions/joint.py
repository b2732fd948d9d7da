"""The examples of several questions, which keep one copy of the windows of the closes that they have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..bars.windows import WindowBatch
from ..task import adjacent_slices
from .outcomes import Examples, Moves, Outcomes


class QuestionLabels(NamedTuple):
    """One question's share of some joint examples."""

    rows: np.ndarray
    """The closes that are its examples, in rising order."""
    lags: int
    """How many columns of the windows' `lagged` are its own. They follow those of the questions before it."""
    outcomes: Outcomes
    moves: Moves
    levels: np.ndarray


@dataclass(frozen=True)
class JointExamples:
    """B closes with their windows, in order of time and series. Each is an example of at least one question."""

    windows: WindowBatch
    series: np.ndarray
    """The name of each one's series."""
    labels: Sequence[QuestionLabels]
    """By the number of the question."""

    @classmethod
    def alone(cls, examples: Examples) -> Self:
        """Returns the examples of one question in this form."""
        rows = np.arange(len(examples))
        labels = QuestionLabels(
            rows, examples.windows.lagged.shape[1], examples.outcomes, examples.moves, examples.levels
        )
        return cls(examples.windows, examples.series, [labels])

    def __len__(self) -> int:
        return len(self.series)

    def of(self, question: int) -> Examples:
        """Returns one question's examples. Their windows are a copy, unless it has every close."""
        labels = self.labels[question]
        rows = self.picker(question)
        windows = replace(self.windows, lagged=self.windows.lagged[:, self._lag_columns()[question]])
        return Examples(windows[rows], labels.outcomes, self.series[rows], labels.moves, labels.levels)

    def picker(self, question: int) -> np.ndarray | slice:
        """Returns the index that picks a question's rows. If it has all, that is a slice, which copies nothing."""
        rows = self.labels[question].rows
        return slice(None) if len(rows) == len(self) else rows

    def within(self, question: int, chunk: slice) -> tuple[slice, np.ndarray]:
        """Returns which of a question's examples lie in a run of the closes, and their rows in that run."""
        rows = self.labels[question].rows
        own = slice(*np.searchsorted(rows, [chunk.start, chunk.stop]))
        return own, rows[own] - chunk.start

    def subset(self, questions: Sequence[int], is_kept: np.ndarray | None = None) -> Self:
        """Returns the examples of some of the questions, at all closes or at those that are kept."""
        has_example = np.zeros(len(self), bool)
        for question in questions:
            has_example[self.labels[question].rows] = True
        is_kept = has_example if is_kept is None else has_example & is_kept
        new_rows = np.cumsum(is_kept) - 1
        labels = []
        for question in questions:
            rows, lags, outcomes, moves, levels = self.labels[question]
            own = is_kept[rows]
            labels.append(QuestionLabels(new_rows[rows[own]], lags, outcomes[own], moves[own], levels[own]))
        lagged = np.hstack([self.windows.lagged[:, self._lag_columns()[question]] for question in questions])
        return type(self)(replace(self.windows, lagged=lagged)[is_kept], self.series[is_kept], labels)

    def _lag_columns(self) -> list[slice]:
        return adjacent_slices([labels.lags for labels in self.labels])


def sample_together(rows: Sequence[np.ndarray], sizes: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Draws at most so many of each set of rows, and returns their positions in that set, in rising order.

    All draw by one random order of the rows, so each is an even sample, and they overlap as far as they can.

    >>> evens, everything = sample_together([np.arange(0, 20, 2), np.arange(20)], [4, 4], np.random.default_rng(1))
    >>> {row for row in everything.tolist() if row % 2 == 0} <= set((2 * evens).tolist())
    True
    """
    count = max(own.max(initial=-1) for own in rows) + 1
    ranks = np.argsort(rng.permutation(count))
    return [np.sort(np.argsort(ranks[own])[:size]) for own, size in zip(rows, sizes, strict=True)]
