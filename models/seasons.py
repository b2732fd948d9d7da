"""A series' season: how many bars it lasts, and its mean shape.

A period is judged by forecasting. What the last value leaves unexplained of each bar is forecast from the earlier
bars of the same slot, and that must beat doing without by more than chance allows (Diebold and Mariano, 1995).
"""

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library.grey import LONGEST_SEASON, Season
from ..schemas.spans import DAY_US, WEEK_US, Span
from .kernels import kernel

_CALENDAR = (Span(DAY_US), Span(WEEK_US), Span.parse("1y"))
_FEWEST_BARS = 12
_JUDGED_BARS = (8_192, 65_536)  # between these, enough for _JUDGED_CYCLES of the calendar's longest period
_JUDGED_CYCLES = 16
_SEARCHED_BARS = 16_384
_PROPOSALS = 3
_LEAST_GAINS = (0.0, 0.3)  # for a shape that stays put, and for one that wanders as the sunspots' does
_CALENDAR_EVIDENCE, _PROPOSAL_EVIDENCE = 2.0, 3.0  # standard errors; a proposal is the luckiest of many periods
_MARGIN = 0.98  # of the squared error, which a period must get under to replace a plainer choice


def find_season(values: np.ndarray, numbers: np.ndarray, step: Span, longest: int) -> Season | None:
    """The period of at most `longest` bars that helps most to forecast one bar ahead, if any helps.

    `values` are finite, and `numbers` count their bars on the local clock.
    """
    longest = min(longest, LONGEST_SEASON)
    calendar = [bars for span in _CALENDAR if 2 <= (bars := span.count_of(step)) <= longest]
    judged = int(np.clip(_JUDGED_CYCLES * max(calendar, default=0), *_JUDGED_BARS))
    surprises = _surprises(np.asarray(values[-judged:], np.float64))
    if surprises is None:
        return None
    places = numbers[-len(surprises) :] - numbers[-len(surprises) :].min()
    needed = dict.fromkeys(calendar, _CALENDAR_EVIDENCE)
    needed |= {bars: _PROPOSAL_EVIDENCE for bars in _proposals(surprises, places, longest) if bars not in needed}
    plain = [min(surprises**2, _losses(surprises, places, 1, gain), key=np.sum) for gain in _LEAST_GAINS]
    # The later half is compared, since a long period is still being learned in the earlier.
    later = slice(len(surprises) // 2, None)
    best, least = 0, np.inf
    for bars, evidence in needed.items():
        loss = np.inf
        for gain, without in zip(_LEAST_GAINS, plain, strict=True):
            losses = _losses(surprises, places, bars, gain)
            saved = without - losses
            if saved.sum() > evidence * np.sqrt(np.square(saved).sum()):
                loss = min(loss, losses[later].sum())
        if loss < _MARGIN * min(least, np.square(surprises[later]).sum()):
            best, least = bars, loss
    return season_of(values, numbers, best) if best else None


def season_of(values: np.ndarray, numbers: np.ndarray, bars: int) -> Season:
    """The season of a known period. A slot that was never seen takes the overall mean."""
    if not 1 <= bars <= LONGEST_SEASON:
        raise TercetError(f"a season must last from 1 to {LONGEST_SEASON:,} bars, not {bars:,}")
    slots = numbers % bars
    counts, sums = np.bincount(slots, minlength=bars), np.bincount(slots, values, bars)
    if sums.sum() <= 0:
        return Season(bars=bars, profile=None)
    profile = np.where(counts, sums / np.maximum(counts, 1) / (sums.sum() / len(values)), 1).astype(np.float32)
    return Season(bars=bars, profile=profile if profile.min() > 0 else None)


def factors(season: Season | None, numbers: np.ndarray) -> np.ndarray:
    """The profile at these bars, or ones if there is none."""
    if season is None or season.profile is None:
        return np.ones(np.shape(numbers))
    return season.profile[np.mod(numbers, season.bars)].astype(np.float64)


def _surprises(values: np.ndarray) -> np.ndarray | None:
    """What a regression on the last value leaves, with outliers pulled in. None if there is too little of it."""
    if len(values) < _FEWEST_BARS or not values.any():
        return None
    values = values / np.abs(values).max()
    before, after = values[:-1] - values[:-1].mean(), values[1:] - values[1:].mean()
    surprises = after - np.clip((before * after).sum() / (np.square(before).sum() or 1), 0, 1) * before
    limit = np.quantile(np.abs(surprises), 0.995, method="lower")
    surprises = surprises.clip(-limit, limit)
    return surprises - surprises.mean() if surprises.std() > 1e-12 else None


def _proposals(surprises: np.ndarray, places: np.ndarray, longest: int) -> list[int]:
    """The periods with the most autocorrelation: at one cycle, and over all their multiples."""
    ages = places.max() - places
    line = np.bincount(ages[ages < _SEARCHED_BARS], surprises[ages < _SEARCHED_BARS])
    periods = np.arange(2, min(longest, len(line) // 3) + 1)
    size = 1 << (2 * len(line) - 1).bit_length()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(line, size)) ** 2)[: len(line)]
    multiples = np.zeros(len(periods))
    _sum_multiples(covariances, periods, multiples)
    rankings = (np.argsort(-merits, kind="stable") for merits in (covariances[periods], multiples * np.sqrt(periods)))
    return sorted({int(bars) for ranking in rankings for bars in periods[ranking[:_PROPOSALS]]})


@kernel
def _sum_multiples(covariances: np.ndarray, periods: np.ndarray, sums: np.ndarray) -> None:
    for index, bars in enumerate(periods):
        for lag in range(bars, len(covariances), bars):
            sums[index] += covariances[lag]


def _losses(surprises: np.ndarray, places: np.ndarray, bars: int, least_gain: float) -> np.ndarray:
    """The squared errors of forecasting each surprise by a running mean of the earlier ones in its slot."""
    errors = np.empty(len(surprises))
    _track(surprises, places, least_gain, np.zeros(bars), np.ones(bars), errors)
    return errors**2


@kernel
def _track(
    surprises: np.ndarray,
    places: np.ndarray,
    least_gain: float,
    means: np.ndarray,
    seen: np.ndarray,
    errors: np.ndarray,
) -> None:
    for index in range(len(surprises)):
        slot = places[index] % len(means)
        errors[index] = surprises[index] - means[slot]
        seen[slot] += 1
        means[slot] += max(1 / seen[slot], least_gain) * errors[index]
