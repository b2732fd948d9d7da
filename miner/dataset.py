"""Labels the B closes of a history with their outcomes, and splits them into training examples and a holdout."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..models.bars.grid import grid_of
from ..models.bars.tables import CLOSE, FIRST_COVARIATE
from ..models.decisions.evaluation import HOLDOUT_SHARE, MAX_HOLDOUT_HORIZONS
from ..models.decisions.features import season_lags
from ..models.decisions.levels import levels_of, resolve_levels
from ..models.decisions.outcomes import (
    VOID,
    Closes,
    Examples,
    Moves,
    Outcomes,
    has_next_entry,
    is_already_there,
    label_outcomes,
    moves_after,
)
from ..models.history import History, group_rows
from ..models.statistics import independent_count
from ..models.validation import PurgedFolds
from ..schemas.errors import TercetError
from ..schemas.settings import Layout, Question
from ..schemas.settings.warnings import Level
from ..schemas.time import EARLIEST_US
from .job import MiningJob

MIN_HOLDOUT_EXAMPLES = 25
"""A series with fewer examples in the holdout is not tested by it."""

_MIN_EXAMPLES = 150
_MIN_INDEPENDENT_EXAMPLES = 30
_CLOSES_PER_CHUNK = 1 << 18
_MIN_SAMPLE_SIZE = 60_000
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: its multiples spread evenly, with no period


class TooLittleHistory(TercetError):
    """The history gives too few examples to mine on. A live one may yet grow long enough."""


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
        self._max_closes = 16 * max(sample_size, _MIN_SAMPLE_SIZE)
        self._keep = keep
        self.levels = levels_of(history.series, question, resolve_levels(history, question, levels))
        """For a crossing, the level of each series."""
        self.total_closes = 0
        """How many closes the history has, whether or not they are held."""
        self.closes, self.outcomes, self._moves = self._label(question)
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
        wanted = np.zeros(self.total_closes, bool)
        wanted[self.closes.number[rows]] = True
        destinations = np.argsort(rows)
        windows = None
        filled = 0
        for batch in self._history.closes(self._layout, season_lags(self._layout, self._question), wanted=wanted):
            if windows is None:  # filled in place, as joining and sorting would each take as much memory again
                windows = batch[np.zeros(len(rows), int)]
            for column, values in zip(vars(windows).values(), vars(batch).values(), strict=True):
                column[destinations[filled : filled + len(batch)]] = values
            filled += len(batch)
        assert windows is not None
        names = np.array(list(self._history.series), object)[windows.series]
        return Examples(windows, self.outcomes[rows], names, self._moves[rows], self.levels[windows.series])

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


class HistorySplit(NamedTuple):
    """The examples of a history, divided by time into those that fit a model and those that test it."""

    training: Examples
    holdout: Examples
    """All later than those of `training`. They prove the library's skill."""
    tails: Examples
    """The last examples of each series that is nearly absent from the holdout. They test only their own series."""
    last_used_us: np.ndarray
    """For each series, when its last outcome became known."""
    total_examples: float
    """About how many the history has, of which these may be a sample."""


def split_history(history: History, job: MiningJob, end_us: int) -> HistorySplit:
    """Splits a history so that no training example's horizon reaches into the holdout, or raises TooLittleHistory.

    Only `tails` go past `end_us`.
    """
    dataset = Dataset(history, job.layout, job.question, job.window, job.mining.examples, levels=job.mining.levels)
    times_us = dataset.outcomes.time_us
    untils_us = dataset.outcomes.until_us
    series = dataset.closes.series
    usable = dataset.usable_rows()
    rows = usable[untils_us[usable] <= end_us]
    _check_enough_examples(dataset, rows, job)

    holdout_from_us = _holdout_start_us(times_us[rows], job.question)
    holdout = rows[times_us[rows] >= holdout_from_us]

    holdout_counts = np.bincount(series[holdout], minlength=len(history.series))
    has_tail = np.zeros(len(history.series), bool)
    tail_from_us = np.full(len(history.series), holdout_from_us)
    for number, own in enumerate(group_rows(series[usable], len(history.series))):
        if holdout_counts[number] < MIN_HOLDOUT_EXAMPLES <= HOLDOUT_SHARE * len(own):
            has_tail[number] = True
            tail_from_us[number] = _holdout_start_us(times_us[usable[own]], job.question)
    tails = usable[has_tail[series[usable]] & (times_us[usable] >= tail_from_us[series[usable]])]
    training = rows[untils_us[rows] <= np.minimum(tail_from_us, holdout_from_us)[series[rows]]]

    rng = np.random.default_rng(job.mining.seed)
    training = sample_rows(training, job.mining.examples, rng)
    holdout = sample_rows(holdout, job.mining.examples // 2, rng)
    tails = sample_rows(np.setdiff1d(tails, holdout, assume_unique=True), job.mining.examples // 2, rng)
    if not can_be_fitted(dataset.outcomes[training]):
        raise TooLittleHistory(
            "too little history: nearly all of its examples fall at a few times, which leaves no stretches to validate "
            "on. Give a longer history of the series"
        )

    last_used_us = np.full(len(history.series), EARLIEST_US)
    np.maximum.at(last_used_us, series[rows], untils_us[rows])
    examples = dataset.examples(np.r_[training, holdout, tails])  # together, as each call passes over the history
    first_tail = len(training) + len(holdout)
    return HistorySplit(
        training=examples[: len(training)],
        holdout=examples[len(training) : first_tail],
        tails=examples[first_tail:],
        last_used_us=last_used_us,
        total_examples=len(rows) * dataset.total_closes / len(dataset.closes),
    )


def can_be_fitted(outcomes: Outcomes) -> bool:
    """Whether every fold would have examples of its own, and others to be fitted on."""
    if len(outcomes) < _MIN_EXAMPLES // 2:
        return False
    if independent_count(outcomes.time_us, outcomes.until_us) < PurgedFolds.count * 3:
        return False
    folds = PurgedFolds(outcomes.time_us, outcomes.until_us)
    return all((folds.fold_of_row == fold).any() and folds.training(fold).any() for fold in range(folds.count))


def sample_rows(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` of the rows, drawn at random and left in their order."""
    return rows[np.sort(rng.permutation(len(rows))[:size])]


def _check_enough_examples(dataset: Dataset, rows: np.ndarray, job: MiningJob) -> None:
    question = job.question
    needs_next_entry = question.entry == "next" and not question.outcome.is_crossing
    if needs_next_entry and len(dataset.closes) and not has_next_entry(question, dataset.closes.bar):
        raise TercetError("with one tick in each B bar, --entry next leaves no move to call: use --horizon 2 or more")
    independent = independent_count(dataset.outcomes.time_us[rows], dataset.outcomes.until_us[rows])
    if len(rows) < _MIN_EXAMPLES or independent < _MIN_INDEPENDENT_EXAMPLES:
        if question.outcome.is_crossing and len(dataset.levels) and np.isnan(dataset.levels).all():
            raise TercetError(f"--outcome {question.outcome}: no series of the history is in the table of levels")
        if (already_there := dataset.already_there().sum()) > max(len(rows), _MIN_EXAMPLES):
            raise TooLittleHistory(
                f"--outcome {question.outcome} is asked only before the level is crossed, and the series was already "
                f"beyond it at {already_there:,} of {len(dataset.closes):,} B closes. Choose another level"
            )
        warm_up_bars = job.layout.warm_up_bars(job.window)
        needed = max(_MIN_EXAMPLES, _MIN_INDEPENDENT_EXAMPLES * question.horizon) + question.horizon
        raise TooLittleHistory(
            f"too little history: {dataset.total_closes:,} B bars of {job.layout.layers.step} give {len(rows):,} "
            f"examples. Mining needs {warm_up_bars:,} bars in a row to fill the windows, and then {needed:,} more. "
            "Give a longer history or finer --layers"
        )


def _holdout_start_us(times_us: np.ndarray, question: Question) -> int:
    """Where the holdout begins among these times, which are in order."""
    distinct_us = np.unique(times_us)
    by_share_us = times_us[int(len(times_us) * (1 - HOLDOUT_SHARE))]
    by_count_us = distinct_us[-min(MAX_HOLDOUT_HORIZONS * question.horizon, len(distinct_us))]
    return int(max(by_share_us, by_count_us))
