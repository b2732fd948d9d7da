"""Measures how well calls and probabilities did against what followed, and how much history would prove them."""

import numpy as np
from scipy.special import ndtri

from ...schemas.backtest import CalibrationBin, Interval, Rate
from ...schemas.library import Score
from ..statistics import (
    batch_means_variance,
    clopper_pearson_interval,
    effective_trials,
    independent_count,
    score_calls,
)
from .outcomes import Outcomes
from .policy import Decisions

HOLDOUT_SHARE = 0.2
"""The share of a history, at its end, that mining keeps back to test the model on."""
MAX_HOLDOUT_HORIZONS = 3000
"""Enough to measure a hit rate within two points, so a long history keeps back no more."""
SKILL_P_VALUE = 0.01
"""Calls that beat their base rate at this level are proven."""
OUTCOME_P_VALUE = 0.1
"""The level for the calls of one outcome, once the calls as a whole are proven."""
PROMISING_P_VALUE = 0.2
"""Calls that do this well are not proven, but more history may prove them."""

_POWER = 0.8
_CALIBRATION_EDGES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_MIN_BIN_SIZE = 10


def score_decisions(decisions: Decisions, called: np.ndarray, outcomes: Outcomes, base_rates: np.ndarray) -> Score:
    """Scores the rows that the mask `called` picks.

    To count as skill they must beat `base_rates`, and also the outcomes' rates in the stretch that is scored.
    """
    stretch_rates = np.bincount(outcomes.actual, minlength=len(base_rates)) / max(len(outcomes), 1)
    calls = decisions[called]
    settled = outcomes[called]
    hits = calls.outcome == settled.actual
    base = stretch_rates[calls.outcome]
    to_beat = np.maximum(base, base_rates[calls.outcome])
    return score_calls(len(outcomes), hits, calls.confidence, base, to_beat, settled.time_us, settled.until_us)


def history_to_prove(p_value: float, outcome_p_value: float, scored_us: float, horizons: float) -> int | None:
    """The length of history, in microseconds, whose holdout would prove some calls four times in five.

    The p-values are what the calls reached, as a whole and for the outcome that matters, in a stretch of `scored_us`
    that held this many `horizons`. A z-score grows with the square root of the time. None if no length would do.
    """
    growth = 0.0
    for reached, wanted in ((p_value, SKILL_P_VALUE), (outcome_p_value, OUTCOME_P_VALUE)):
        z = -ndtri(np.clip(reached, 1e-100, PROMISING_P_VALUE))
        growth = max(growth, ((ndtri(_POWER) - ndtri(wanted)) / z) ** 2)
    return int(growth * scored_us / HOLDOUT_SHARE) if growth * horizons <= MAX_HOLDOUT_HORIZONS else None


def hit_rate_of(hits: np.ndarray, outcomes: Outcomes) -> Rate | None:
    """The share of hits, with a 95% interval that allows for overlapping horizons. None if there are no calls."""
    if not len(hits):
        return None
    trials = effective_trials(hits, outcomes.time_us, outcomes.until_us)
    return Rate(rate=hits.mean(), interval=clopper_pearson_interval(hits.mean(), trials))


def lead_of(hits: np.ndarray, rival_hits: np.ndarray, outcomes: Outcomes) -> Interval | None:
    """A 95% interval for the paired difference between two methods' hit rates. None if there are no calls."""
    if not len(hits):
        return None
    leads = hits.astype(float) - rival_hits
    trials = independent_count(outcomes.time_us, outcomes.until_us)
    # Counting one more win and one more loss keeps a handful of calls from looking certain.
    variance = max((leads.var() + 2 / trials) / trials, batch_means_variance(leads))
    margin = 2 * np.sqrt(variance)
    return max(float(leads.mean() - margin), -1), min(float(leads.mean() + margin), 1)


def hit_rate_curve(probabilities: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Hit rate against coverage: entry n is the likeliest outcome's hit rate over the n + 1 surest rows.

    Rows without probabilities are left out.

    >>> hit_rate_curve(np.array([[0.6, 0.4], [0.1, 0.9]]), actual=np.array([1, 1])).tolist()
    [1.0, 0.5]
    """
    known = ~np.isnan(probabilities[:, 0])
    stated = probabilities[known]
    surest_first = np.argsort(-stated.max(axis=1), kind="stable")
    hits = (stated.argmax(axis=1) == actual[known])[surest_first]
    return hits.cumsum() / np.arange(1, len(hits) + 1)


def error_at_coverage(probabilities: np.ndarray, actual: np.ndarray, coverage: float) -> float:
    """The likeliest outcome's error rate over that share of the rows, the surest first."""
    curve = hit_rate_curve(probabilities, actual)
    return float(1 - curve[int(coverage * (len(curve) - 1))])


def brier_losses(probabilities: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Each row's squared error. Their mean is the Brier (1950) score.

    >>> brier_losses(np.array([[1.0, 0.0], [0.5, 0.5]]), actual=np.array([0, 1])).tolist()
    [0.0, 0.5]
    """
    return np.square(probabilities - np.eye(probabilities.shape[1])[actual]).sum(axis=1)


def calibration_of(probabilities: np.ndarray, outcomes: Outcomes) -> list[CalibrationBin]:
    """The likeliest outcome's stated probability against its hit rate, in each bin that has enough rows."""
    known = ~np.isnan(probabilities[:, 0])
    outcomes = outcomes[known]
    stated = probabilities[known].max(axis=1)
    hits = probabilities[known].argmax(axis=1) == outcomes.actual
    bin_numbers = np.digitize(stated, _CALIBRATION_EDGES)
    bins = []
    for number in np.unique(bin_numbers):
        rows = bin_numbers == number
        hit_rate = hit_rate_of(hits[rows], outcomes[rows])
        if hit_rate and rows.sum() >= _MIN_BIN_SIZE:
            bins.append(CalibrationBin(occasions=rows.sum(), stated=stated[rows].mean(), actual=hit_rate))
    return bins
