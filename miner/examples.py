"""Occasions of a history together with what followed them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..models.bars.batches import FIRST_COVARIATE
from ..models.fusion.features import season_lags
from ..models.outcomes import VOID, Closes, Outcomes, settle
from ..models.windows import Occasions
from ..models.windows.shapes import are_full
from ..schemas.settings import Layout, Question
from .history import History


@dataclass(frozen=True)
class Examples:
    """In order of time."""

    occasions: Occasions
    outcomes: Outcomes
    series: np.ndarray
    """The name of each one's series."""

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.occasions[rows], self.outcomes[rows], self.series[rows])


class Ledger:
    """Every B close of a history, in the order that the engine meets them. Windows are cut only for those asked for."""

    def __init__(self, history: History, layout: Layout, question: Question, window: int) -> None:
        self._history, self._layout, self._question = history, layout, question
        windows = history.engine(layout).windows
        self._grid = windows.grid
        no_rows = np.empty(0, np.int64)
        parts, full = [Closes(no_rows, no_rows, no_rows, np.empty((0, FIRST_COVARIATE)))], [np.empty(0, bool)]
        for part in windows.push(history.bars):
            parts.append(Closes(*map(np.array, (part.series, part.time_us, part.age, part.bar))))
            full.append(are_full(part, window))
        self.closes, self.full = Closes.join(parts), np.concatenate(full)
        self.by_series = np.argsort(self.closes.series, kind="stable")
        self.outcomes = self.settled(question)

    def settled(self, question: Question) -> Outcomes:
        return settle(self.closes[self.by_series], question, self._grid)[np.argsort(self.by_series)]

    def usable(self) -> np.ndarray:
        """The rows with full windows and a known outcome, in order of time."""
        rows = np.flatnonzero(self.full & (self.outcomes.actual != VOID))
        return rows[np.lexsort((self.closes.series[rows], self.closes.time_us[rows]))]

    def examples(self, rows: np.ndarray) -> Examples:
        places, first, occasions = np.full(len(self.closes), -1), 0, None
        places[rows] = np.arange(len(rows))
        lags_us = season_lags(self._layout, self._question)
        for part in self._history.engine(self._layout).windows.push(self._history.bars, lags_us):
            if occasions is None:  # filled in place, as joining and sorting would each take as much memory again
                occasions = part[np.zeros(len(rows), int)]
            own, first = places[first : first + len(part)], first + len(part)
            for column, values in zip(vars(occasions).values(), vars(part[own >= 0]).values(), strict=True):
                column[own[own >= 0]] = values
        assert occasions is not None
        return Examples(occasions, self.outcomes[rows], np.array(list(self._history.series), object)[occasions.series])
