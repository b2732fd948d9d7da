"""Tests and intervals for calls that overlap in time."""

import numpy as np
from scipy.special import betainc, betaincinv

from ..schemas.library import Score

_RUNS = 20


def independent_count(times_us: np.ndarray, untils_us: np.ndarray) -> int:
    """How many of these horizons, which are in order of time, can be picked with no two overlapping.

    Horizons of different series overlap too: pooled series may all be moved by one cause.
    """
    following = np.searchsorted(times_us, untils_us).tolist()
    count = index = 0
    while index < len(following):
        count = count + 1
        index = max(following[index], index + 1)
    return count


def binomial_p_value(rate: np.ndarray | float, trials: np.ndarray | float, base: np.ndarray | float) -> np.ndarray:
    """The binomial chance of at least this share of successes. `trials` need not be whole."""
    successes = np.multiply(rate, trials)
    return np.where(successes > 0, betainc(np.maximum(successes, 1e-9), trials - successes + 1, base), 1.0)


def benjamini_hochberg(p_values: np.ndarray, false_discovery_rate: float) -> np.ndarray:
    """Which tests to believe (Benjamini and Hochberg, 1995)."""
    ordered = np.sort(p_values)
    passing = ordered[ordered <= false_discovery_rate * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return p_values <= passing.max(initial=-1.0)


def effective_trials(hits: np.ndarray, times_us: np.ndarray, untils_us: np.ndarray) -> float:
    """The independent count, or fewer if hits vary more from one run of calls to the next than chance allows."""
    trials = float(independent_count(times_us, untils_us))
    rate = hits.mean()
    variance = batch_means_variance(hits)
    return min(trials, float(rate * (1 - rate) / variance)) if variance else trials


def batch_means_variance(values: np.ndarray) -> float:
    """The variance of the mean, by batch means. 0 if there are too few values to tell."""
    if len(values) < 5 * _RUNS:
        return 0.0
    return float(np.var([run.mean() for run in np.array_split(values, _RUNS)], ddof=1) / _RUNS)


def clopper_pearson_interval(rate: float, trials: float) -> tuple[float, float]:
    """At 95% (Clopper and Pearson, 1934)."""
    hits = rate * trials
    misses = (1 - rate) * trials
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
    return float(low), float(high)


def z_score(terms: np.ndarray, times_us: np.ndarray, untils_us: np.ndarray) -> float:
    """How many standard errors the sum of the terms lies above 0. They are in order of time.

    Terms whose horizons overlap may be correlated, so their products count in the variance (Hansen and Hodrick, 1980).
    """
    totals = np.r_[0, terms.cumsum()]
    stops = np.maximum(np.searchsorted(times_us, untils_us), np.arange(1, len(terms) + 1))
    products = (terms * (totals[stops] - totals[1:])).sum()
    variance = np.square(terms).sum() + 2 * max(products, 0)
    return float(totals[-1] / np.sqrt(variance)) if variance else 0.0


def score_calls(
    occasions: int,
    hits: np.ndarray,
    stated: np.ndarray,
    base: np.ndarray,
    to_beat: np.ndarray,
    times_us: np.ndarray,
    untils_us: np.ndarray,
) -> Score:
    """The arrays have one entry for each call, in order of time. The p-value is against the rates `to_beat`."""
    trials = effective_trials(hits, times_us, untils_us) if len(hits) else 0.0
    return Score(
        occasions=occasions,
        calls=len(hits),
        independent_calls=trials,
        stated=stated.mean() if trials else None,
        hit_rate=hits.mean() if trials else None,
        hit_interval=clopper_pearson_interval(hits.mean(), trials) if trials else None,
        base_rate=base.mean() if trials else None,
        p_value=float(binomial_p_value(hits.mean(), trials, to_beat.mean())) if trials else 1.0,
    )


def overconfidence_p_value(score: Score) -> float:
    """The chance of so few hits if the stated confidence were true."""
    if score.hit_rate is None or score.stated is None:
        return 1.0
    return float(binomial_p_value(1 - score.hit_rate, score.independent_calls, 1 - score.stated))
