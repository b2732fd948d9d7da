"""A series' season: how many bars it lasts, and its mean shape."""

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library.forecasts import MAX_SEASON, Season
from ..schemas.time import DAY_US, WEEK_US, Span
from .jit import kernel

_CALENDAR = (Span(DAY_US), Span(WEEK_US), Span.parse("1y"))
_JUDGED_BARS = (8_192, 65_536)  # between these, enough for _JUDGED_CYCLES of the calendar's longest period
_JUDGED_CYCLES = 32


def calendar_periods(step: Span) -> list[int]:
    """The day, the week and the year, as far as they are two or more whole bars."""
    return [bars for span in _CALENDAR if (bars := span.count_of(step)) >= 2]


def find_season(values: np.ndarray, numbers: np.ndarray, step: Span, longest: int) -> Season | None:
    """The period of at most `longest` bars that helps most to forecast one bar ahead, if any helps.

    `values` are finite, and `numbers` count their bars on the local clock, so that a gap is a jump.
    """
    longest = min(longest, MAX_SEASON)
    calendar = [bars for bars in calendar_periods(step) if bars <= longest]
    judged = int(np.clip(_JUDGED_CYCLES * max(calendar, default=0), *_JUDGED_BARS))
    bars = best_period(values[-judged:], numbers[-judged:], calendar, longest)
    return fit_season(values, numbers, bars) if bars else None


def fit_season(values: np.ndarray, numbers: np.ndarray, bars: int) -> Season:
    """The season of a known period. A slot that was never seen takes the overall mean."""
    if not 1 <= bars <= MAX_SEASON:
        raise TercetError(f"a season must last from 1 to {MAX_SEASON:,} bars, not {bars:,}")
    if values.sum() <= 0:
        return Season(bars=bars, profile=None)
    slots = numbers % bars
    times = numbers - numbers.mean()
    shares = values / values.mean()
    counts = np.bincount(slots, minlength=bars)
    means, mean_times = (np.bincount(slots, column, bars) / np.maximum(counts, 1) for column in (shares, times))
    # Growth lifts the later slots, and would leave a false step at the end of every cycle.
    growth = slope(times - mean_times[slots], shares - means[slots])
    profile = np.where(counts, means / np.clip(1 + growth * mean_times, 0.5, 2), 1).astype(np.float32)
    return Season(bars=bars, profile=profile if profile.min() > 0 else None)


def seasonal_factors(season: Season | None, numbers: np.ndarray) -> np.ndarray:
    """The profile at these bars, or ones if there is none."""
    if season is None or season.profile is None:
        return np.ones(np.shape(numbers))
    return season.profile[np.mod(numbers, season.bars)].astype(np.float64)


# MERGED models/periods.py: Which period, if any, helps to forecast a series one bar ahead.
#
# Each bar is forecast from other cycles only. A period must beat doing without by more than chance allows, in one of two
# ways: its mean shape improves a short regression (Diebold and Mariano, 1995), or earlier cycles foretell what the last
# value does not (Clark and West, 2007). The second way finds a cycle that wanders, as the sunspots' does.

_FEWEST_BARS = 12
_SEARCHED_BARS = 16_384
_PROPOSALS = 2  # by each of three measures
_RECENT_GAIN = 0.3
_WORTHWHILE = 0.99  # of the squared error without a period
_ROUNDING = 1e-10  # of the largest value
# In standard errors. A proposal is the luckiest of many periods, so it needs more than one from the calendar.
_CALENDAR_EVIDENCE = 2.5
_PROPOSAL_EVIDENCE = 3.5
_REPLACING_EVIDENCE = 1.5


def best_period(values: np.ndarray, numbers: np.ndarray, calendar: list[int], longest: int) -> int:
    """One of `calendar`, which is in rising order, or a period that the values suggest. 0 if none helps."""
    if len(values) < _FEWEST_BARS:
        return 0
    places = numbers - numbers.min()
    times = places - places.mean()
    levels = _winsorise(values - np.float64(np.median(values))) / (np.abs(values).max() or 1)
    levels -= levels.mean() + slope(times, levels) * times
    surprises = _surprises(levels)
    if surprises.std() < _ROUNDING:
        return 0
    needed = dict.fromkeys(calendar, _CALENDAR_EVIDENCE)
    for bars in _proposals(levels, surprises, places, longest):
        needed.setdefault(bars, _PROPOSAL_EVIDENCE)
    without = _regression_losses(levels)
    best = 0
    least = without
    for bars, evidence in needed.items():
        slots = places % bars
        if np.bincount(slots)[slots].mean() < 1.5:  # few bars have another cycle to be forecast from
            continue
        left = _less_other_cycles(levels, slots)
        elapsed = _less_other_cycles(times, slots)
        losses = _regression_losses(left - slope(elapsed, left) * elapsed)
        is_less_plain = bars > 1.5 * best or (best in calendar and best % bars > 0)
        if best and _standard_errors(least - losses) < _REPLACING_EVIDENCE * is_less_plain:
            continue
        benefit = _standard_errors(without - losses)
        shape_helps = benefit > evidence and losses.sum() < _WORTHWHILE * without.sum()
        if shape_helps or (benefit > -evidence and _foretelling(surprises, slots[1:], bars) > evidence):
            best = bars
            least = losses
    return best


def slope(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Of the least-squares line through the origin, or 0."""
    return float((inputs * targets).sum() / (np.square(inputs).sum() or 1))


def _standard_errors(gains: np.ndarray) -> float:
    """How far their sum is above 0. It is scaled by their own sizes, so a few huge ones prove nothing."""
    centred = gains - gains.mean()
    between_neighbours = max(0, 2 * (centred[1:] * centred[:-1]).sum())
    return float(gains.sum() / (np.sqrt(np.square(gains).sum() + between_neighbours) or 1))


def _winsorise(errors: np.ndarray) -> np.ndarray:
    """With the largest one in a thousand pulled in, lest an outlier hide a season."""
    rank = int(0.999 * (len(errors) - 1))
    limit = np.partition(np.abs(errors), rank)[rank]
    return errors.clip(-limit, limit)


def _surprises(levels: np.ndarray) -> np.ndarray:
    """What the last value leaves unexplained."""
    before = levels[:-1] - levels[:-1].mean()
    after = levels[1:] - levels[1:].mean()
    surprises = _winsorise(after - np.clip(slope(before, after), 0, 1) * before)
    return surprises - surprises.mean()


def _regression_losses(levels: np.ndarray) -> np.ndarray:
    """The squared errors of a regression on the last value and a recent mean."""
    recent = _slot_means(levels - levels[0], np.zeros(len(levels), np.int64), 1, _RECENT_GAIN)[1:]
    last, recent, errors = (column - column.mean() for column in (levels[:-1], recent, levels[1:]))
    for column in (last, recent - slope(last, recent) * last):
        errors -= slope(column, errors) * column
    return np.maximum(_winsorise(errors) ** 2, _ROUNDING**2)


def _less_other_cycles(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Each value less the mean of the others in its slot."""
    others = np.maximum(np.bincount(slots) - 1, 1)
    return values - (np.bincount(slots, values)[slots] - values) / others[slots]


def _foretelling(surprises: np.ndarray, slots: np.ndarray, bars: int) -> float:
    """The evidence that a slot's earlier surprises foretell its next. 0 if heeding them errs no less."""
    evidence = 0.0
    for gain in (0.0, _RECENT_GAIN):
        seasonal = _slot_means(surprises, slots, bars, gain)
        pooled = _slot_means(surprises, 0 * slots, 1, gain)
        plain = min(0 * pooled, pooled, key=lambda means: np.square(surprises - means).sum())
        if np.square(surprises - seasonal).sum() < _WORTHWHILE * np.square(surprises - plain).sum():
            # A slot also follows any slow drift, so it must beat the mean of all the slots around it too.
            sums = np.pad(seasonal, (bars // 2 + 1, (bars - 1) // 2), "reflect").cumsum()
            around = (sums[bars:] - sums[:-bars]) / bars
            tests = (_standard_errors((surprises - rival) * (seasonal - rival)) for rival in (plain, around))
            evidence = max(evidence, min(tests))
    return evidence


def _slot_means(values: np.ndarray, slots: np.ndarray, bars: int, least_gain: float) -> np.ndarray:
    """Before each value, a running mean of its slot that began at 0. With a least gain, it forgets."""
    means = np.empty(len(values))
    _track(values, slots, least_gain, np.zeros(bars), np.ones(bars), means)
    return means


@kernel
def _track(
    values: np.ndarray, slots: np.ndarray, least_gain: float, held: np.ndarray, seen: np.ndarray, means: np.ndarray
) -> None:
    for index, slot in enumerate(slots):
        means[index] = held[slot]
        seen[slot] += 1
        held[slot] += max(1 / seen[slot], least_gain) * (values[index] - held[slot])


def _proposals(levels: np.ndarray, surprises: np.ndarray, places: np.ndarray, longest: int) -> list[int]:
    """The periods with the most autocorrelation, over all cycles and at one. A smooth shape shows only in levels."""
    ages = places[1:].max() - places[1:]
    searched = ages < _SEARCHED_BARS
    span = int(ages[searched].max()) + 1
    periods = np.arange(2, min(longest, span // 3) + 1)
    merits = []
    for values in (surprises[searched], levels[1:][searched]):
        spectrum = np.fft.rfft(np.bincount(ages[searched], values - values.mean()), 2 << (span - 1).bit_length())
        covariances = np.fft.irfft(np.abs(spectrum) ** 2)[:span]
        sums = np.zeros(len(periods))
        _sum_multiples(covariances, periods, sums)
        merits += [sums * np.sqrt(periods), covariances[periods]]
    del merits[-1]  # at one cycle, levels are most alike at the shortest periods whatever the season
    return sorted({int(bars) for merit in merits for bars in periods[np.argsort(-merit, kind="stable")[:_PROPOSALS]]})


@kernel
def _sum_multiples(covariances: np.ndarray, periods: np.ndarray, sums: np.ndarray) -> None:
    for index, bars in enumerate(periods):
        for lag in range(bars, len(covariances), bars):
            sums[index] += covariances[lag]
