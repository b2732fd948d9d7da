"""Significance tests and confidence intervals for calls whose horizons overlap in time.

Such calls are not independent trials, so each test first counts how many independent ones they are worth. A call's
horizon runs from its entry in `times_us` to its entry in `untils_us`.
"""

import numpy as np

from ..schemas.library import Score

_BATCHES = 20  # for the method of batch means


def independent_count(times_us: np.ndarray, untils_us: np.ndarray) -> int:
    """Returns how many of these horizons, which are in order of time, can be picked with no two overlapping.

    Horizons of different series count as overlapping too, as pooled series may all be moved by one cause.

    >>> times = np.arange(100)
    >>> independent_count(times, times + 10)
    10
    """
    following = np.searchsorted(times_us, untils_us).tolist()
    count = 0
    index = 0
    while index < len(following):
        count += 1
        index = max(following[index], index + 1)
    return count


def binomial_p_value(rate: np.ndarray | float, trials: np.ndarray | float, base: np.ndarray | float) -> np.ndarray:
    """Returns the probability of at least this `rate` of successes, if the true one is `base`.

    `trials` need not be a whole number.

    >>> float(binomial_p_value(1.0, trials=3, base=0.5))
    0.125
    """
    from scipy.special import betainc  # slow to import, and replay does not need it

    successes = np.multiply(rate, trials)
    return np.where(successes > 0, betainc(np.maximum(successes, 1e-9), trials - successes + 1, base), 1.0)


def benjamini_hochberg(p_values: np.ndarray, false_discovery_rate: float) -> np.ndarray:
    """Returns which tests are significant at this false discovery rate (Benjamini and Hochberg, 1995).

    A p-value that is NaN is never significant.

    >>> benjamini_hochberg(np.array([0.01, 0.04, 0.5]), 0.05).tolist()
    [True, False, False]
    """
    ranked = np.sort(p_values)  # NaN comes last
    passed = ranked[ranked * len(ranked) <= false_discovery_rate * np.arange(1, len(ranked) + 1)]
    return p_values <= passed.max(initial=-1)


def effective_trials(hits: np.ndarray, times_us: np.ndarray, untils_us: np.ndarray) -> float:
    """Returns the effective sample size: `independent_count`, or less if the hits are autocorrelated beyond that."""
    trials = float(independent_count(times_us, untils_us))
    rate = hits.mean()
    variance = batch_means_variance(hits)
    return min(trials, float(rate * (1 - rate) / variance)) if variance else trials


def batch_means_variance(values: np.ndarray) -> float:
    """Returns the variance of the values' mean by the method of batch means, or 0 if there are too few values."""
    if len(values) < 5 * _BATCHES:
        return 0.0
    return float(np.var([batch.mean() for batch in np.array_split(values, _BATCHES)], ddof=1) / _BATCHES)


def clopper_pearson_interval(rate: float, trials: float) -> tuple[float, float]:
    """Returns the exact 95% confidence interval of a rate (Clopper and Pearson, 1934).

    >>> [round(end, 2) for end in clopper_pearson_interval(0.7, trials=10)]
    [0.35, 0.93]
    """
    from scipy.special import betaincinv

    hits = rate * trials
    misses = (1 - rate) * trials
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
    return float(low), float(high)


def z_score(terms: np.ndarray, times_us: np.ndarray, untils_us: np.ndarray) -> float:
    """Returns how many standard errors the sum of the terms lies above 0. They are in order of time.

    Terms whose horizons overlap may be correlated, so their products count in the variance (Hansen and Hodrick, 1980).
    """
    totals = np.r_[0, terms.cumsum()]
    stops = np.maximum(np.searchsorted(times_us, untils_us), np.arange(1, len(terms) + 1))
    products = (terms * (totals[stops] - totals[1:])).sum()
    variance = np.square(terms).sum() + 2 * max(products, 0)
    return float(totals[-1] / np.sqrt(variance)) if variance else 0.0


def score_calls(
    closes: int,
    hits: np.ndarray,
    stated: np.ndarray,
    base: np.ndarray,
    to_beat: np.ndarray,
    times_us: np.ndarray,
    untils_us: np.ndarray,
) -> Score:
    """Scores the calls that were made at some of `closes` B closes.

    The arrays have one entry for each call, in order of time: whether it came true, its stated confidence, and its
    outcome's base rate. The p-value tests the hit rate against the mean of the rates `to_beat`.
    """
    trials = effective_trials(hits, times_us, untils_us) if len(hits) else 0.0
    return Score(
        occasions=closes,
        calls=len(hits),
        independent_calls=trials,
        stated=stated.mean() if trials else None,
        hit_rate=hits.mean() if trials else None,
        hit_interval=clopper_pearson_interval(hits.mean(), trials) if trials else None,
        base_rate=base.mean() if trials else None,
        p_value=float(binomial_p_value(hits.mean(), trials, to_beat.mean())) if trials else 1.0,
    )


def overconfidence_p_value(score: Score) -> float:
    """Returns the probability of so few hits, if the stated confidence were true."""
    if score.hit_rate is None or score.stated is None:
        return 1.0
    return float(binomial_p_value(1 - score.hit_rate, score.independent_calls, 1 - score.stated))
