"""Finds the episodes in which series went beyond their levels, and scores warnings by them."""

from dataclasses import dataclass

import numpy as np

from ...schemas.episodes import EpisodeScore
from ...schemas.settings import Question
from ...schemas.time import SECOND_US
from ..bars import Bars
from ..bars.tables import ArrayTable
from ..history import group_rows
from .alarms import AlarmCounter
from .outcomes import Examples, furthest_column, is_beyond


@dataclass(frozen=True)
class CrossingEpisodes(ArrayTable):
    """Episodes, by series and then by time. Crossings that are less than a horizon apart belong to one."""

    series: np.ndarray
    start_us: np.ndarray
    """The start of the first C bar that went beyond the level."""
    level: np.ndarray
    peak: np.ndarray
    """The value that went furthest."""
    first: np.ndarray
    stop: np.ndarray
    """The range of the closes whose horizon holds that bar, among those in order of series and then of time."""


class EpisodeScorer:
    """Scores warnings at some tested closes. Episodes that none of them could have warned of are left out."""

    def __init__(self, examples: Examples, bars: Bars, question: Question, step_us: int, months: float) -> None:
        """`months` is the length of the test, summed over its series. There must be at least one example."""
        self.alarms = AlarmCounter(examples.closes, examples.outcomes)
        self.months = months
        self._order = np.lexsort((examples.windows.time_us, examples.windows.series))
        self._times_us = examples.outcomes.time_us[self._order]
        untils_us = examples.outcomes.until_us[self._order]
        series = examples.windows.series[self._order]
        column = furthest_column(question)
        sign = question.outcome.sign

        parts = []
        bar_rows = group_rows(bars.series, int(bars.series.max()) + 1)
        for number, first, count in zip(*np.unique(series, return_index=True, return_counts=True), strict=True):
            level = examples.levels[self._order[first]]
            rows = bar_rows[number]
            beyond = bars[rows[is_beyond(question, bars.values[rows, column], level)]]
            quiet_us = beyond.start_us[1:] - beyond.end_us[:-1]
            onsets = np.flatnonzero(np.r_[True, quiet_us >= question.horizon * step_us][: len(beyond)])
            own = slice(first, first + count)
            episodes = CrossingEpisodes(
                series=beyond.series[onsets],
                start_us=beyond.start_us[onsets],
                level=np.full(len(onsets), level),
                peak=sign * np.maximum.reduceat(sign * beyond.values[:, column], onsets),
                first=first + np.searchsorted(untils_us[own], beyond.end_us[onsets]),
                stop=first + np.searchsorted(self._times_us[own], beyond.start_us[onsets], side="right"),
            )
            parts.append(episodes[episodes.first < episodes.stop])
        self.episodes = CrossingEpisodes.join(parts)

    def rows_before(self, episode: int) -> np.ndarray:
        """Returns the rows of the examples at which a warning would have been of this episode."""
        return self._order[self.episodes.first[episode] : self.episodes.stop[episode]]

    def lead_seconds(self, is_warning: np.ndarray) -> np.ndarray:
        """Returns how long before each episode its first warning came. NaN if it had none."""
        episodes = self.episodes
        warnings = np.r_[np.flatnonzero(is_warning[self._order]), len(is_warning)]
        earliest = warnings[np.searchsorted(warnings, episodes.first)]
        leads_us = episodes.start_us - self._times_us.take(earliest, mode="clip")
        return np.where(earliest < episodes.stop, leads_us / SECOND_US, np.nan)

    def score(self, is_warning: np.ndarray) -> EpisodeScore:
        leads = self.lead_seconds(is_warning)
        leads = leads[~np.isnan(leads)]
        is_false = self.alarms.are_false(is_warning)
        return EpisodeScore(
            warned=len(leads),
            median_lead_seconds=np.median(leads) if len(leads) else None,
            mean_lead_seconds=leads.mean() if len(leads) else None,
            alarms=len(is_false),
            false_alarms=is_false.sum(),
            false_alarms_per_month=is_false.sum() / self.months,
            time_in_alarm=is_warning.mean(),
        )
