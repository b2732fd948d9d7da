"""Occasions of a history together with what followed them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..models.bars.grid import grid_of
from ..models.bars.tables import FIRST_COVARIATE
from ..models.decisions.features import season_lags
from ..models.decisions.outcomes import VOID, Closes, Examples, Moves, Outcomes, label_outcomes, moves_after
from ..models.history import History
from ..schemas.settings import Layout, Question

_CLOSES_AT_ONCE = 1 << 18
_FEWEST_DRAWN = 60_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples are spread evenly over the 64-bit numbers, with no period

CloseFilter = Callable[[Closes], np.ndarray]


@dataclass(frozen=True)
class _Entries(Closes):
    number: np.ndarray
    """Its place among all the history's closes."""
    depth: np.ndarray


_Settled = tuple[_Entries, Outcomes, Moves]


class Dataset:
    """The B closes of a history, in the order that the engine meets them. Windows are cut only for those asked for.

    Of a very long history it holds an even sample, of at least eight times the `examples` that are to be drawn.
    With `keep`, it holds exactly the closes which that picks.
    """

    def __init__(
        self,
        history: History,
        layout: Layout,
        question: Question,
        window: int,
        examples: int = 0,
        keep: CloseFilter | None = None,
    ) -> None:
        self._history = history
        self._layout = layout
        self._question = question
        self._most = 16 * max(examples, _FEWEST_DRAWN)
        self._keep = keep
        self.count = 0
        """Of all the closes."""
        self.closes, self.outcomes, self._moves = self._settle(question)
        self.full = self.closes.depth >= window

    def settled(self, question: Question) -> Outcomes:
        return self._settle(question)[1]

    def usable(self) -> np.ndarray:
        """The rows with full windows and a known outcome, in order of time."""
        rows = np.flatnonzero(self.full & (self.outcomes.actual != VOID))
        return rows[np.lexsort((self.closes.series[rows], self.closes.time_us[rows]))]

    def examples(self, rows: np.ndarray) -> Examples:
        wanted = np.zeros(self.count, bool)
        places = np.argsort(rows)
        first = 0
        occasions = None
        wanted[self.closes.number[rows]] = True
        lags_us = season_lags(self._layout, self._question)
        for part in self._history.closes(self._layout, lags_us, wanted=wanted):
            if occasions is None:  # filled in place, as joining and sorting would each take as much memory again
                occasions = part[np.zeros(len(rows), int)]
            own = places[first : first + len(part)]
            first = first + len(part)
            for column, values in zip(vars(occasions).values(), vars(part).values(), strict=True):
                column[own] = values
        assert occasions is not None
        names = np.array(list(self._history.series), object)[occasions.series]
        return Examples(occasions, self.outcomes[rows], names, self._moves[rows])

    def _settle(self, question: Question) -> _Settled:
        """A stretch at a time. Each series' last closes wait for the next stretch, where their horizon ends."""
        layout = self._layout
        no_rows = np.empty(0, np.int64)
        grid = grid_of(layout)
        waiting = [_Entries(no_rows, no_rows, no_rows, np.empty((0, FIRST_COVARIATE)), no_rows, no_rows)]
        kept: list[_Settled] = []
        bars_ahead = max(question.horizon, 2)  # a move from the next tick may end on the second bar
        halvings = self.count = settled_at = 0

        def sampled(entries: _Entries, outcomes: Outcomes, moves: Moves, rows: np.ndarray | bool = True) -> _Settled:
            if self._keep:
                rows = rows & self._keep(entries)
            else:
                rows = rows & (entries.number.view(np.uint64) * _GOLDEN <= np.uint64(2**64 - 1 >> halvings))
            return entries[rows], outcomes[rows], moves[rows]

        for part in chain(self._history.closes(layout, windows=False), [None]):
            if part:
                numbers = self.count + np.arange(len(part))
                self.count = self.count + len(part)
                waiting.append(
                    _Entries(*map(np.array, (part.series, part.time_us, part.age, part.bar, numbers, part.depth)))
                )
                if self.count - settled_at < max(_CLOSES_AT_ONCE, len(waiting[0])):
                    continue
            entries = _Entries.join(waiting)
            settled_at = self.count
            entries = entries[np.argsort(entries.series, kind="stable")]
            ahead = np.r_[entries.series[bars_ahead:], np.full(bars_ahead, -1)][: len(entries)]
            is_over = (ahead == entries.series) | (part is None)
            while self.count >> halvings > self._most:
                halvings += 1
                kept = [sampled(*each) for each in kept]
            outcomes = label_outcomes(entries, question, grid)
            kept.append(sampled(entries, outcomes, moves_after(entries, question.horizon), is_over))
            waiting = [entries[~is_over]]
        entries = _Entries.join([each[0] for each in kept])
        outcomes = Outcomes.join([each[1] for each in kept])
        moves = Moves.join([each[2] for each in kept])
        order = np.argsort(entries.number)
        return entries[order], outcomes[order], moves[order]
