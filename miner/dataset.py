"""Labels the B closes of a history with their outcomes, and cuts their windows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..models.bars.grid import grid_of
from ..models.bars.tables import CLOSE, FIRST_COVARIATE
from ..models.bars.windows import WindowBatch
from ..models.decisions.features import season_lags
from ..models.decisions.levels import levels_of, resolve_levels
from ..models.decisions.outcomes import (
    VOID,
    Closes,
    Examples,
    Moves,
    Outcomes,
    is_already_there,
    label_outcomes,
    moves_after,
)
from ..models.history import History
from ..schemas.errors import TercetError
from ..schemas.settings import Layout, Question
from ..schemas.settings.warnings import Level

_CLOSES_PER_CHUNK = 1 << 18
_MIN_SAMPLE_SIZE = 60_000
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: its multiples spread evenly, with no period


class TooLittleHistory(TercetError):
    """The history gives too few examples to mine on. A live one may yet grow long enough."""

    question: str | None = None
    """The name of the question that it gives too few for, unless that is true of all."""


@dataclass(frozen=True)
class _NumberedCloses(Closes):
    number: np.ndarray
    """Each one's place among all the history's closes."""
    depth: np.ndarray


class _LabelledCloses(NamedTuple):
    closes: _NumberedCloses
    outcomes: Outcomes
    moves: Moves

    def take(self, rows: np.ndarray) -> "_LabelledCloses":
        return _LabelledCloses(self.closes[rows], self.outcomes[rows], self.moves[rows])


class Dataset:
    """The B closes of a history with their outcomes, in the order that the engine meets them.

    Windows take far more memory than outcomes, so `examples` cuts them only for the rows that are asked for.

    Of a very long history it holds an even sample, of at least eight times the `sample_size` that is to be drawn from
    it. With `keep`, it holds exactly the closes which that function picks. `levels` is a crossing's table of levels.
    """

    def __init__(
        self,
        history: History,
        layout: Layout,
        question: Question,
        window: int,
        sample_size: int = 0,
        keep: Callable[[Closes], np.ndarray] | None = None,
        levels: Mapping[str, Level] = {},
    ) -> None:
        self._history = history
        self._layout = layout
        self._question = question
        self.lags_us = season_lags(layout, question)
        self._max_closes = 16 * max(sample_size, _MIN_SAMPLE_SIZE)
        self._keep = keep
        self.levels = levels_of(history.series, question, resolve_levels(history, question, levels))
        """For a crossing, the level of each series."""
        self.total_closes = 0
        """How many closes the history has, whether or not they are held."""
        self.closes, self.outcomes, self.moves = self._label(question)
        self.has_full_windows = self.closes.depth >= window

    def usable_rows(self) -> np.ndarray:
        """The rows with full windows and a known outcome, in order of time and then of series."""
        rows = np.flatnonzero(self.has_full_windows & (self.outcomes.actual != VOID))
        return rows[np.lexsort((self.closes.series[rows], self.closes.time_us[rows]))]

    def already_there(self) -> np.ndarray:
        """Whether each close has full windows, and is not asked about because the series is beyond the level."""
        levels = self.levels[self.closes.series]
        return self.has_full_windows & is_already_there(self._question, self.closes.bar[:, CLOSE], levels)

    def outcomes_of(self, question: Question) -> Outcomes:
        """The outcomes of the same closes under another question."""
        return self._label(question).outcomes

    def examples(self, rows: np.ndarray) -> Examples:
        """These rows with their windows, in the order given. There must be at least one."""
        windows = self.cut_windows(self.closes.number[rows], self.lags_us)
        names = np.array(list(self._history.series), object)[windows.series]
        return Examples(windows, self.outcomes[rows], names, self.moves[rows], self.levels[windows.series])

    def cut_windows(self, numbers: np.ndarray, lags_us: np.ndarray) -> WindowBatch:
        """The windows of the history's closes of these numbers, in the order given. It passes over the history once."""
        wanted = np.zeros(self.total_closes, bool)
        wanted[numbers] = True
        destinations = np.argsort(numbers)
        _, sources = np.unique(numbers[destinations], return_inverse=True)  # a close may be asked for twice
        windows = None
        cut = 0
        for batch in self._history.closes(self._layout, lags_us, wanted=wanted):
            if windows is None:  # filled in place, as joining and sorting would each take as much memory again
                windows = batch[np.zeros(len(numbers), int)]
            part = slice(*np.searchsorted(sources, [cut, cut + len(batch)]))
            for column, values in zip(vars(windows).values(), vars(batch).values(), strict=True):
                column[destinations[part]] = values[sources[part] - cut]
            cut += len(batch)
        assert windows is not None
        return windows

    def _label(self, question: Question) -> _LabelledCloses:
        """Labels a chunk at a time, and halves the sample whenever the history has doubled, to bound the memory."""
        grid = grid_of(self._layout)
        bars_ahead = max(question.horizon, 2)  # a move from the next tick may end on the second bar
        halvings = 0
        chunks: list[_LabelledCloses] = []
        for closes, is_complete in self._chunks(bars_ahead):
            while self.total_closes >> halvings > self._max_closes:
                halvings += 1
                chunks = [chunk.take(self._is_held(chunk.closes, halvings)) for chunk in chunks]
            outcomes = label_outcomes(closes, question, grid, self.levels[closes.series])
            chunk = _LabelledCloses(closes, outcomes, moves_after(closes, question.horizon))
            chunks.append(chunk.take(is_complete & self._is_held(closes, halvings)))
        whole = _LabelledCloses(
            _NumberedCloses.join([chunk.closes for chunk in chunks]),
            Outcomes.join([chunk.outcomes for chunk in chunks]),
            Moves.join([chunk.moves for chunk in chunks]),
        )
        return whole.take(np.argsort(whole.closes.number))

    def _chunks(self, bars_ahead: int) -> Iterator[tuple[_NumberedCloses, np.ndarray]]:
        """Chunks of closes sorted by series, and which of them have `bars_ahead` more of their series in the chunk.

        The others come again in the next chunk. In the last chunk, all count as complete. Keeps `total_closes`.
        """
        no_rows = np.empty(0, np.int64)
        carried = _NumberedCloses(no_rows, no_rows, no_rows, np.empty((0, FIRST_COVARIATE)), no_rows, no_rows)
        batches: list[_NumberedCloses] = []
        chunk_start = 0
        self.total_closes = 0
        for batch in self._history.closes(self._layout, windows=False):
            numbers = self.total_closes + np.arange(len(batch))
            self.total_closes += len(batch)
            columns = batch.series, batch.time_us, batch.age, batch.bar, numbers, batch.depth
            batches.append(_NumberedCloses(*map(np.array, columns)))  # copies, which free the batch's larger buffers
            if self.total_closes - chunk_start >= max(_CLOSES_PER_CHUNK, len(carried)):
                closes = _sorted_by_series([carried, *batches])
                series_ahead = np.r_[closes.series[bars_ahead:], np.full(bars_ahead, -1)][: len(closes)]
                is_complete = series_ahead == closes.series
                yield closes, is_complete
                carried = closes[~is_complete]
                batches = []
                chunk_start = self.total_closes
        closes = _sorted_by_series([carried, *batches])
        yield closes, np.ones(len(closes), bool)

    def _is_held(self, closes: _NumberedCloses, halvings: int) -> np.ndarray:
        if self._keep:
            return self._keep(closes)
        return in_even_sample(closes.number, 0.5**halvings)


def in_even_sample(numbers: np.ndarray, share: float) -> np.ndarray:
    """Whether each number is in a fixed sample that has this share of all numbers."""
    return numbers.view(np.uint64) * _GOLDEN_RATIO <= np.uint64(max(int(min(share, 1) * 2**64) - 1, 0))


def _sorted_by_series(batches: list[_NumberedCloses]) -> _NumberedCloses:
    closes = _NumberedCloses.join(batches)
    return closes[np.argsort(closes.series, kind="stable")]


def sample_rows(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` of the rows, drawn at random and left in their order."""
    return rows[np.sort(rng.permutation(len(rows))[:size])]
