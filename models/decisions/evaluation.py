"""How well probabilities and calls did."""

import numpy as np

from ...schemas.backtest import CalibrationBin, Interval, Rate
from ..statistics import batch_means_variance, clopper_pearson_interval, effective_trials, independent_count
from .outcomes import Outcomes

_BIN_EDGES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_FEWEST_IN_A_BIN = 10


def hit_rate_curve(probabilities: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Entry n is the hit rate of the likeliest outcome over the n + 1 surest occasions that have probabilities."""
    known = ~np.isnan(probabilities[:, 0])
    said = probabilities[known]
    hits = (said.argmax(axis=1) == actual[known])[np.argsort(-said.max(axis=1), kind="stable")]
    return hits.cumsum() / np.arange(1, len(hits) + 1)


def error_at_coverage(probabilities: np.ndarray, actual: np.ndarray, coverage: float) -> float:
    curve = hit_rate_curve(probabilities, actual)
    return float(1 - curve[int(coverage * (len(curve) - 1))])


def brier_score(probabilities: np.ndarray, actual: np.ndarray) -> float:
    return float(np.square(probabilities - np.eye(probabilities.shape[1])[actual]).sum(axis=1).mean())


def hit_rate_of(hits: np.ndarray, outcomes: Outcomes) -> Rate | None:
    if not len(hits):
        return None
    trials = effective_trials(hits, outcomes.time_us, outcomes.until_us)
    return Rate(rate=hits.mean(), interval=clopper_pearson_interval(hits.mean(), trials))


def lead_of(hits: np.ndarray, rival_hits: np.ndarray, outcomes: Outcomes) -> Interval | None:
    """Paired, as both are judged on the same occasions."""
    if not len(hits):
        return None
    leads = hits.astype(float) - rival_hits
    trials = independent_count(outcomes.time_us, outcomes.until_us)
    # Counting one more win and one more loss keeps a handful of calls from looking certain.
    variance = max((leads.var() + 2 / trials) / trials, batch_means_variance(leads))
    margin = 2 * np.sqrt(variance)
    return max(float(leads.mean() - margin), -1), min(float(leads.mean() + margin), 1)


def calibration_of(probabilities: np.ndarray, outcomes: Outcomes) -> list[CalibrationBin]:
    known = ~np.isnan(probabilities[:, 0])
    said = probabilities[known]
    outcomes = outcomes[known]
    stated = said.max(axis=1)
    hits = said.argmax(axis=1) == outcomes.actual
    bins = np.digitize(stated, _BIN_EDGES)
    return [
        CalibrationBin(occasions=rows.sum(), stated=stated[rows].mean(), actual=rate)
        for rows in (bins == number for number in np.unique(bins))
        if rows.sum() >= _FEWEST_IN_A_BIN and (rate := hit_rate_of(hits[rows], outcomes[rows]))
    ]
