"""Chooses the probability from which a library warns.

A rare event is seldom likelier than not, so the usual least confidence would keep a library silent. The threshold is
chosen on predictions for data that they were not fitted on: the holdout's, and the out-of-fold ones of the training
period. The holdout alone may fall in a quiet season.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..models.bars import Bars
from ..models.decisions.alarms import AlarmCounter, lowest_threshold
from ..models.decisions.outcomes import CROSSED, Closes, Examples, Outcomes
from ..models.decisions.policy import DIGITS
from ..models.history import History, group_rows
from ..models.statistics import score_calls
from ..schemas.library import Score
from ..schemas.records import MAX_CONFIDENCE
from ..schemas.settings import Layout, Mining
from ..schemas.time import MONTH_US
from .dataset import Dataset, in_even_sample
from .job import MiningJob

_WHOLE_SHARE = 0.9  # of all examples: with so many, few runs of warnings are cut
_UNBROKEN_CLOSES = 15_000
_HORIZONS_PER_STRETCH = 32
_MIN_STRETCH = 256


@dataclass(frozen=True)
class CrossingPredictions:
    """The probability of a crossing at some closes, in order of time, and what followed."""

    closes: Closes
    outcomes: Outcomes
    probability: np.ndarray
    """Rounded as records state it. NaN where the unanimous rule has none."""

    @classmethod
    def of(cls, *parts: tuple[Examples, np.ndarray]) -> Self:
        """Joins examples, each with the probabilities of all its outcomes."""
        return cls(
            Closes.join([examples.closes for examples, _ in parts]),
            Outcomes.join([examples.outcomes for examples, _ in parts]),
            np.concatenate([probabilities[:, CROSSED] for _, probabilities in parts]).round(DIGITS),
        )

    def score(self, threshold: float) -> Score:
        """The score of the warnings from this threshold up."""
        is_warning = self.probability >= threshold
        crossed = self.outcomes.actual == CROSSED
        warned = self.outcomes[is_warning]
        base = np.full(len(warned), crossed.mean())
        stated = self.probability[is_warning]
        return score_calls(len(crossed), crossed[is_warning], stated, base, base, warned.time_us, warned.until_us)


class WarningThreshold(NamedTuple):
    """The least confidence of a warning, and the false alarms that it gave a mean series."""

    confidence: float
    false_alarms_per_month: float


def choose_threshold(
    validated: CrossingPredictions,
    total_examples: float,
    base_rate: float,
    history: History,
    job: MiningJob,
    predict: Callable[[Examples], np.ndarray],
) -> WarningThreshold:
    """The user's own threshold, or the lowest that keeps to `--false-alarms`, or else the one with the best F1 score.

    `validated` may be a scattered sample of the history's `total_examples`, in which no run of warnings is whole. It
    then gives the number of false warnings. Some unbroken stretches, which `predict` is run on, give how many of those
    make one false alarm.
    """
    is_whole = len(validated.closes) >= _WHOLE_SHARE * total_examples
    unbroken = validated if is_whole else _unbroken_stretches(total_examples, history, job, predict) or validated
    counter = AlarmCounter(unbroken.closes, unbroken.outcomes)
    if_false = np.where(validated.outcomes.actual == CROSSED, np.nan, validated.probability)
    months = covered_months(history.bars, job.layout) * len(validated.closes) / total_examples

    def false_alarms_per_month(threshold: float) -> float:
        is_warning = unbroken.probability >= threshold
        false_warnings = (is_warning & ~counter.came_true).sum()
        alarms_per_warning = counter.false_alarms(is_warning) / false_warnings if false_warnings else 1.0
        return float((if_false >= threshold).sum() * alarms_per_warning / months)

    threshold = _given_threshold(job.mining)
    if threshold is None:
        if rate := job.mining.false_alarms:
            threshold = lowest_threshold(validated.probability, false_alarms_per_month, rate.per_month)
        else:
            threshold = _best_f1_threshold(validated)
    # No call is made at its base rate or below.
    threshold = min(round(max(threshold, base_rate + 10**-DIGITS), DIGITS), MAX_CONFIDENCE)
    return WarningThreshold(threshold, false_alarms_per_month(threshold))


def covered_months(bars: Bars, layout: Layout) -> float:
    """The time that all the series cover together, without the gaps that restart their windows."""
    covered_us = 0.0
    for rows in group_rows(bars.series, int(bars.series.max(initial=0)) + 1):
        steps_us = np.diff(bars.end_us[rows])
        covered_us += float(steps_us[steps_us <= layout.max_gap_us].sum())
    return max(covered_us, layout.layers.step.us) / MONTH_US


def _given_threshold(mining: Mining) -> float | None:
    """What `--min-confidence` says of warnings. Beside `--false-alarms`, a plain number is for `stays` alone."""
    least = mining.min_confidence
    usual = least.usual if least.is_usual_given and not mining.false_alarms else None
    return dict(least.by_outcome).get("crosses", usual)


def _best_f1_threshold(predictions: CrossingPredictions) -> float:
    """For calibrated probabilities that is half of the best F1 score (Lipton, Elkan and Naryanaswamy, 2014).

    The score's peak is flat, so its height is far steadier from one history to the next than its place is.
    """
    likeliest_first = np.argsort(-np.nan_to_num(predictions.probability), kind="stable")
    hits = (predictions.outcomes.actual == CROSSED)[likeliest_first].cumsum()
    f1_scores = 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1])
    return float(f1_scores.max() / 2)


def _unbroken_stretches(
    total_examples: float, history: History, job: MiningJob, predict: Callable[[Examples], np.ndarray]
) -> CrossingPredictions | None:
    """Predictions for stretches that are spread over all the series and times. None if they hold no example."""
    stretch_us = max(_HORIZONS_PER_STRETCH * job.question.horizon, _MIN_STRETCH) * job.layout.layers.step.us

    def is_kept(closes: Closes) -> np.ndarray:
        numbers = closes.time_us // stretch_us * len(history.series) + closes.series
        return in_even_sample(numbers, _UNBROKEN_CLOSES / total_examples)

    dataset = Dataset(history, job.layout, job.question, job.window, keep=is_kept, levels=job.mining.levels)
    rows = dataset.usable_rows()
    if not len(rows):
        return None
    examples = dataset.examples(rows)
    return CrossingPredictions.of((examples, predict(examples)))
