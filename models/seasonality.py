"""Finds a series' season: its period in bars, and its mean profile.

A period is chosen if it helps to forecast one bar ahead, when each bar is forecast from other cycles only. It must do
significantly better than no period, in one of two tests. Either its mean profile improves a short regression (Diebold
and Mariano, 1995), or the residuals of earlier cycles predict the next one's (Clark and West, 2007). The second test
finds a cycle whose phase drifts, such as that of sunspots.

A slot is a position in the cycle: a bar's number modulo the period.
"""

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library.forecasts import MAX_SEASON, Season
from ..schemas.time import DAY_US, WEEK_US, Span
from .jit import kernel

_CALENDAR = (Span(DAY_US), Span(WEEK_US), Span.parse("1y"))

# The tests use the latest bars: this many cycles of the longest calendar period, but a number of bars within limits.
_TESTED_CYCLES = 32
_TESTED_BARS = (8_192, 65_536)
_FEWEST_BARS = 12

_AUTOCORRELATION_BARS = 16_384
_CANDIDATES_PER_MEASURE = 2
_RECENT_GAIN = 0.3  # of the exponentially weighted means
_MAX_ERROR_RATIO = 0.99  # a period must bring the squared error below this share of that with none
_ROUNDING = 1e-10  # relative to the largest value

# The z-scores that a period needs. One from the data is the best of many, so it needs more than one from the calendar.
_CALENDAR_Z = 2.5
_CANDIDATE_Z = 3.5
_REPLACEMENT_Z = 1.5  # to replace a simpler period that has passed


def calendar_periods(step: Span) -> list[int]:
    """Returns the lengths in bars of a day, a week and a year, leaving out any that is not two or more whole bars.

    >>> calendar_periods(Span.parse("1h"))
    [24, 168]
    """
    return [bars for span in _CALENDAR if (bars := span.count_of(step)) >= 2]


def find_season(values: np.ndarray, numbers: np.ndarray, step: Span, longest: int) -> Season | None:
    """Returns the season of at most `longest` bars that helps most to forecast one bar ahead, or None if none helps.

    `values` are finite. `numbers` are their bars' numbers on the local clock, which skip where bars are missing.

    >>> hours = np.arange(240)
    >>> find_season(10 + np.sin(2 * np.pi * hours / 24), hours, Span.parse("1h"), longest=100).bars
    24
    """
    longest = min(longest, MAX_SEASON)
    calendar = [bars for bars in calendar_periods(step) if bars <= longest]
    tested = int(np.clip(_TESTED_CYCLES * max(calendar, default=0), *_TESTED_BARS))
    bars = best_period(values[-tested:], numbers[-tested:], calendar, longest)
    return fit_season(values, numbers, bars) if bars else None


def fit_season(values: np.ndarray, numbers: np.ndarray, bars: int) -> Season:
    """Returns the season of a known period, whose profile is each slot's mean divided by the overall mean.

    A slot with no values gets 1. There is no profile unless every slot's mean is positive.

    >>> fit_season(np.array([1.0, 3.0, 1.0, 3.0]), np.arange(4), bars=2).profile.tolist()
    [0.5, 1.5]
    """
    if not 1 <= bars <= MAX_SEASON:
        raise TercetError(f"a season must last from 1 to {MAX_SEASON:,} bars, not {bars:,}")
    if values.sum() <= 0:
        return Season(bars=bars, profile=None)
    slots = numbers % bars
    times = numbers - numbers.mean()
    shares = values / values.mean()
    counts = np.bincount(slots, minlength=bars)
    means = np.bincount(slots, shares, bars) / np.maximum(counts, 1)
    mean_times = np.bincount(slots, times, bars) / np.maximum(counts, 1)
    # Growth lifts the later slots, and would leave a false step at the end of every cycle.
    growth = slope(times - mean_times[slots], shares - means[slots])
    profile = np.where(counts, means / np.clip(1 + growth * mean_times, 0.5, 2), 1).astype(np.float32)
    return Season(bars=bars, profile=profile if profile.min() > 0 else None)


def seasonal_factors(season: Season | None, numbers: np.ndarray) -> np.ndarray:
    """Returns the profile's value at each of these bar numbers, or ones if there is no profile."""
    if season is None or season.profile is None:
        return np.ones(np.shape(numbers))
    return season.profile[np.mod(numbers, season.bars)].astype(np.float64)


def best_period(values: np.ndarray, numbers: np.ndarray, calendar: list[int], longest: int) -> int:
    """Returns the best period, or 0: one of `calendar`, which is in rising order, or one found by autocorrelation."""
    if len(values) < _FEWEST_BARS:
        return 0
    offsets = numbers - numbers.min()
    times = offsets - offsets.mean()
    levels = _winsorise(values - np.float64(np.median(values))) / (np.abs(values).max() or 1)
    levels -= levels.mean() + slope(times, levels) * times
    residuals = _ar1_residuals(levels)
    if residuals.std() < _ROUNDING:
        return 0
    needed = dict.fromkeys(calendar, _CALENDAR_Z)
    for bars in _candidate_periods(levels, residuals, offsets, longest):
        needed.setdefault(bars, _CANDIDATE_Z)
    baseline = _regression_losses(levels)
    best = 0
    best_losses = baseline
    for bars, needed_z in needed.items():
        slots = offsets % bars
        if np.bincount(slots)[slots].mean() < 1.5:  # few bars have another cycle to be forecast from
            continue
        adjusted = _minus_other_cycles(levels, slots)
        elapsed = _minus_other_cycles(times, slots)
        losses = _regression_losses(adjusted - slope(elapsed, adjusted) * elapsed)
        is_less_simple = bars > 1.5 * best or (best in calendar and best % bars > 0)
        if best and _z_score(best_losses - losses) < _REPLACEMENT_Z * is_less_simple:
            continue
        profile_z = _z_score(baseline - losses)
        profile_helps = profile_z > needed_z and losses.sum() < _MAX_ERROR_RATIO * baseline.sum()
        if profile_helps or (profile_z > -needed_z and _clark_west_z(residuals, slots[1:], bars) > needed_z):
            best = bars
            best_losses = losses
    return best


def slope(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Returns the slope of the least-squares line through the origin, or 0 if the inputs are all 0."""
    return float((inputs * targets).sum() / (np.square(inputs).sum() or 1))


def _z_score(gains: np.ndarray) -> float:
    """Returns how many standard errors the sum of the gains lies above 0, allowing for correlation at lag 1.

    The variance is taken about 0, so that a few huge gains cannot be significant.
    """
    centred = gains - gains.mean()
    lag_covariance = max(0, 2 * (centred[1:] * centred[:-1]).sum())
    return float(gains.sum() / (np.sqrt(np.square(gains).sum() + lag_covariance) or 1))


def _winsorise(errors: np.ndarray) -> np.ndarray:
    """Clips the largest 0.1% of the errors, so that an outlier cannot mask a season."""
    rank = int(0.999 * (len(errors) - 1))
    limit = np.partition(np.abs(errors), rank)[rank]
    return errors.clip(-limit, limit)


def _ar1_residuals(levels: np.ndarray) -> np.ndarray:
    """Returns the residuals of a regression on the previous value, winsorised and centred."""
    before = levels[:-1] - levels[:-1].mean()
    after = levels[1:] - levels[1:].mean()
    residuals = _winsorise(after - np.clip(slope(before, after), 0, 1) * before)
    return residuals - residuals.mean()


def _regression_losses(levels: np.ndarray) -> np.ndarray:
    """Returns the squared errors of a regression on the previous value and an exponentially weighted mean."""
    recent = _slot_means(levels - levels[0], np.zeros(len(levels), np.int64), 1, _RECENT_GAIN)[1:]
    recent = recent - recent.mean()
    last = levels[:-1] - levels[:-1].mean()
    errors = levels[1:] - levels[1:].mean()
    for column in (last, recent - slope(last, recent) * last):
        errors -= slope(column, errors) * column
    return np.maximum(_winsorise(errors) ** 2, _ROUNDING**2)


def _minus_other_cycles(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Returns each value minus the mean of the other values in its slot."""
    others = np.maximum(np.bincount(slots) - 1, 1)
    return values - (np.bincount(slots, values)[slots] - values) / others[slots]


def _clark_west_z(residuals: np.ndarray, slots: np.ndarray, bars: int) -> float:
    """Returns the z-score that a slot's earlier residuals predict its next, or 0 if they do not reduce the error."""
    z_score = 0.0
    for gain in (0.0, _RECENT_GAIN):
        seasonal = _slot_means(residuals, slots, bars, gain)
        pooled = _slot_means(residuals, 0 * slots, 1, gain)
        baseline = min(0 * pooled, pooled, key=lambda means: np.square(residuals - means).sum())
        if np.square(residuals - seasonal).sum() < _MAX_ERROR_RATIO * np.square(residuals - baseline).sum():
            # A slot also follows any slow drift, so it must beat the mean of all the slots around it too.
            sums = np.pad(seasonal, (bars // 2 + 1, (bars - 1) // 2), "reflect").cumsum()
            around = (sums[bars:] - sums[:-bars]) / bars
            tests = (_z_score((residuals - other) * (seasonal - other)) for other in (baseline, around))
            z_score = max(z_score, min(tests))
    return z_score


def _slot_means(values: np.ndarray, slots: np.ndarray, bars: int, least_gain: float) -> np.ndarray:
    """Returns the running mean of each value's slot, just before that value. Each mean starts at 0.

    A `least_gain` above 0 makes the mean exponentially weighted, once it has seen 1 / `least_gain` values.
    """
    means = np.empty(len(values))
    _running_means(values, slots, least_gain, np.zeros(bars), np.ones(bars), means)
    return means


@kernel
def _running_means(
    values: np.ndarray, slots: np.ndarray, least_gain: float, current: np.ndarray, counts: np.ndarray, means: np.ndarray
) -> None:
    for index, slot in enumerate(slots):
        means[index] = current[slot]
        counts[slot] += 1
        current[slot] += max(1 / counts[slot], least_gain) * (values[index] - current[slot])


def _candidate_periods(levels: np.ndarray, residuals: np.ndarray, offsets: np.ndarray, longest: int) -> list[int]:
    """Returns the periods with the most autocorrelation, by each of three measures.

    For the residuals, these are the autocorrelation at the period and its sum over the period's multiples. The third is
    that sum for the levels, as a smooth profile shows only in them.
    """
    ages = offsets[1:].max() - offsets[1:]
    searched = ages < _AUTOCORRELATION_BARS
    span = int(ages[searched].max()) + 1
    periods = np.arange(2, min(longest, span // 3) + 1)
    measures = []
    for values in (residuals[searched], levels[1:][searched]):
        spectrum = np.fft.rfft(np.bincount(ages[searched], values - values.mean()), 2 << (span - 1).bit_length())
        covariances = np.fft.irfft(np.abs(spectrum) ** 2)[:span]
        sums = np.zeros(len(periods))
        _sum_multiples(covariances, periods, sums)
        measures += [sums * np.sqrt(periods), covariances[periods]]
    del measures[-1]  # the levels' autocorrelation is greatest at the shortest lags, whatever the season
    best = [periods[np.argsort(-measure, kind="stable")[:_CANDIDATES_PER_MEASURE]] for measure in measures]
    return np.unique(best).tolist()


@kernel
def _sum_multiples(covariances: np.ndarray, periods: np.ndarray, sums: np.ndarray) -> None:
    for index, bars in enumerate(periods):
        for lag in range(bars, len(covariances), bars):
            sums[index] += covariances[lag]
