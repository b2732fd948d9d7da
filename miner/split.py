"""Splits a history's examples by time, for each question, into those that fit its model and those that test it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..models.decisions.evaluation import HOLDOUT_SHARE, MAX_HOLDOUT_HORIZONS
from ..models.decisions.joint import JointExamples, QuestionLabels, sample_together
from ..models.decisions.outcomes import Examples, Outcomes, has_next_entry
from ..models.history import History, group_rows
from ..models.statistics import independent_count
from ..models.task import adjacent_slices
from ..models.validation import PurgedFolds
from ..schemas.errors import TercetError
from ..schemas.settings import Question
from ..schemas.settings.questions import about_question
from ..schemas.time import EARLIEST_US
from .dataset import Dataset, TooLittleHistory
from .job import MiningJob

MIN_HOLDOUT_EXAMPLES = 25
"""A series with fewer examples in the holdout is not tested by it."""

_MIN_EXAMPLES = 150
_MIN_INDEPENDENT_EXAMPLES = 30


class HistorySplit(NamedTuple):
    """The examples of one question, divided by time into those that fit its model and those that test it."""

    training: Examples
    holdout: Examples
    """All later than those of `training`. They prove the library's skill."""
    total_examples: float
    """About how many the history has, of which these may be a sample."""


class JointSplit(NamedTuple):
    """The splits of questions that are mined together, with one copy of their windows. Lists are by question."""

    training: JointExamples
    holdout: JointExamples
    tails: JointExamples
    """The last examples of each series that is nearly absent from the holdout. They test only their own series."""
    last_used_us: list[np.ndarray]
    """For each series, when its last outcome became known."""
    total_examples: list[float]

    def of(self, question: int) -> HistorySplit:
        return HistorySplit(self.training.of(question), self.holdout.of(question), self.total_examples[question])


class _RowSplit(NamedTuple):
    """One question's split, as rows of its dataset, before they are sampled."""

    training: np.ndarray
    holdout: np.ndarray
    tails: np.ndarray
    last_used_us: np.ndarray
    total_examples: float


def split_history(history: History, jobs: Sequence[MiningJob], end_us: int) -> JointSplit:
    """Splits a history so that no training example's horizon reaches into its question's holdout.

    Only `tails` go past `end_us`. The jobs have one layout and one seed. Raises TooLittleHistory.
    """
    datasets = []
    splits = []
    for job in jobs:
        with naming_question(job):
            mining = job.mining
            datasets.append(
                Dataset(history, job.layout, job.question, job.window, mining.examples, levels=mining.levels)
            )
            splits.append(_split_rows(datasets[-1], len(history.series), job, end_us))

    rng = np.random.default_rng(jobs[0].mining.seed)

    def sample(rows: list[np.ndarray], divisor: int) -> list[np.ndarray]:
        _, places = _union(datasets, rows)
        drawn = sample_together(places, [job.mining.examples // divisor for job in jobs], rng)
        return [own[positions] for own, positions in zip(rows, drawn, strict=True)]

    training = sample([split.training for split in splits], 1)
    holdout = sample([split.holdout for split in splits], 2)
    pairs = zip(splits, holdout, strict=True)
    tails = sample([np.setdiff1d(split.tails, rows, assume_unique=True) for split, rows in pairs], 2)
    for dataset, rows, job in zip(datasets, training, jobs, strict=True):
        with naming_question(job):
            if not can_be_fitted(dataset.outcomes[rows]):
                raise TooLittleHistory(
                    "too little history: nearly all of its examples fall at a few times, which leaves no stretches to "
                    "validate on. Give a longer history of the series"
                )
    examples = _joint_examples(history, datasets, [training, holdout, tails])
    return JointSplit(
        training=examples[0],
        holdout=examples[1],
        tails=examples[2],
        last_used_us=[split.last_used_us for split in splits],
        total_examples=[split.total_examples for split in splits],
    )


@contextmanager
def naming_question(job: MiningJob) -> Iterator[None]:
    """A block whose errors say which question they are about."""
    try:
        yield
    except TercetError as error:
        error.args = (about_question(job.question.name, error),)
        if isinstance(error, TooLittleHistory):
            error.question = job.question.name
        raise


def _split_rows(dataset: Dataset, series_count: int, job: MiningJob, end_us: int) -> _RowSplit:
    times_us = dataset.outcomes.time_us
    untils_us = dataset.outcomes.until_us
    series = dataset.closes.series
    usable = dataset.usable_rows()
    rows = usable[untils_us[usable] <= end_us]
    _check_enough_examples(dataset, rows, job)

    holdout_from_us = _holdout_start_us(times_us[rows], job.question)
    holdout = rows[times_us[rows] >= holdout_from_us]

    holdout_counts = np.bincount(series[holdout], minlength=series_count)
    has_tail = np.zeros(series_count, bool)
    tail_from_us = np.full(series_count, holdout_from_us)
    for number, own in enumerate(group_rows(series[usable], series_count)):
        if holdout_counts[number] < MIN_HOLDOUT_EXAMPLES <= HOLDOUT_SHARE * len(own):
            has_tail[number] = True
            tail_from_us[number] = _holdout_start_us(times_us[usable[own]], job.question)
    tails = usable[has_tail[series[usable]] & (times_us[usable] >= tail_from_us[series[usable]])]
    training = rows[untils_us[rows] <= np.minimum(tail_from_us, holdout_from_us)[series[rows]]]

    last_used_us = np.full(series_count, EARLIEST_US)
    np.maximum.at(last_used_us, series[rows], untils_us[rows])
    return _RowSplit(training, holdout, tails, last_used_us, len(rows) * dataset.total_closes / len(dataset.closes))


def _union(datasets: Sequence[Dataset], rows: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The numbers of the closes that any dataset's rows are at, by time and series, and each one's places in those."""
    chosen = [dataset.closes[own] for dataset, own in zip(datasets, rows, strict=True)]
    closes = type(chosen[0]).join(chosen)
    numbers, firsts, places = np.unique(closes.number, return_index=True, return_inverse=True)
    order = np.lexsort((closes.series[firsts], closes.time_us[firsts]))
    places = np.argsort(order)[places]
    return numbers[order], [places[own] for own in adjacent_slices(list(map(len, rows)))]


def _joint_examples(
    history: History, datasets: Sequence[Dataset], parts: Sequence[list[np.ndarray]]
) -> list[JointExamples]:
    """The examples of each part, which has rows of each dataset. All their windows are cut in one pass."""
    unions = [_union(datasets, rows) for rows in parts]
    lags_us = np.concatenate([dataset.lags_us for dataset in datasets])
    windows = datasets[0].cut_windows(np.concatenate([numbers for numbers, _ in unions]), lags_us)
    names = np.array(list(history.series), object)[windows.series]
    spans = adjacent_slices([len(numbers) for numbers, _ in unions])
    examples = []
    for rows, (_, places), span in zip(parts, unions, spans, strict=True):
        labels = []
        for dataset, own, own_places in zip(datasets, rows, places, strict=True):
            levels = dataset.levels[dataset.closes.series[own]]
            lags = len(dataset.lags_us)
            labels.append(QuestionLabels(own_places, lags, dataset.outcomes[own], dataset.moves[own], levels))
        examples.append(JointExamples(windows[span], names[span], labels))
    return examples


def can_be_fitted(outcomes: Outcomes) -> bool:
    """Whether every fold would have examples of its own, and others to be fitted on."""
    if len(outcomes) < _MIN_EXAMPLES // 2:
        return False
    if independent_count(outcomes.time_us, outcomes.until_us) < PurgedFolds.count * 3:
        return False
    folds = PurgedFolds(outcomes.time_us, outcomes.until_us)
    return all((folds.fold_of_row == fold).any() and folds.training(fold).any() for fold in range(folds.count))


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
