"""A series' season: how many bars it lasts, and its mean shape."""

import numpy as np

from ..schemas.errors import TercetError
from ..schemas.library.grey import LONGEST_SEASON, Season
from ..schemas.spans import DAY_US, WEEK_US, Span
from .periods import best_period, slope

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
    longest = min(longest, LONGEST_SEASON)
    calendar = [bars for bars in calendar_periods(step) if bars <= longest]
    judged = int(np.clip(_JUDGED_CYCLES * max(calendar, default=0), *_JUDGED_BARS))
    bars = best_period(values[-judged:], numbers[-judged:], calendar, longest)
    return season_of(values, numbers, bars) if bars else None


def season_of(values: np.ndarray, numbers: np.ndarray, bars: int) -> Season:
    """The season of a known period. A slot that was never seen takes the overall mean."""
    if not 1 <= bars <= LONGEST_SEASON:
        raise TercetError(f"a season must last from 1 to {LONGEST_SEASON:,} bars, not {bars:,}")
    if values.sum() <= 0:
        return Season(bars=bars, profile=None)
    slots, times, shares = numbers % bars, numbers - numbers.mean(), values / values.mean()
    counts = np.bincount(slots, minlength=bars)
    means, mean_times = (np.bincount(slots, column, bars) / np.maximum(counts, 1) for column in (shares, times))
    # Growth lifts the later slots, and would leave a false step at the end of every cycle.
    growth = slope(times - mean_times[slots], shares - means[slots])
    profile = np.where(counts, means / np.clip(1 + growth * mean_times, 0.5, 2), 1).astype(np.float32)
    return Season(bars=bars, profile=profile if profile.min() > 0 else None)


def factors(season: Season | None, numbers: np.ndarray) -> np.ndarray:
    """The profile at these bars, or ones if there is none."""
    if season is None or season.profile is None:
        return np.ones(np.shape(numbers))
    return season.profile[np.mod(numbers, season.bars)].astype(np.float64)
