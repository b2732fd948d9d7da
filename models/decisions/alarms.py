"""Groups warnings into alarms over a whole history, and finds the threshold for a number of false ones.

An alarm is an unbroken run of warnings for one series. It is false if none of them came true. `monitor.py` forms the
same runs live.
"""

from collections.abc import Callable

import numpy as np

from .outcomes import CROSSED, Closes, Outcomes

NO_ALARM = -1

_CANDIDATE_THRESHOLDS = 400


class AlarmCounter:
    """Counts the alarms that warnings at some closes would make. Every array has a row for each of those closes."""

    def __init__(self, closes: Closes, outcomes: Outcomes) -> None:
        self.came_true = outcomes.actual == CROSSED
        """Whether a warning at each close would have come true."""
        self._order = np.lexsort((closes.time_us, closes.series))
        rows = self._order[1:]
        previous = self._order[:-1]
        is_next = (closes.series[rows] == closes.series[previous]) & (closes.age[rows] == closes.age[previous] + 1)
        self._follows = np.r_[False, is_next & (closes.time_us[rows] <= outcomes.until_us[previous])]

    def alarms(self, is_warning: np.ndarray) -> np.ndarray:
        """Returns the number of each close's alarm, or NO_ALARM. They count from 0, by series and then by time."""
        in_order = is_warning[self._order]
        is_first = in_order & ~(self._follows & np.roll(in_order, 1))
        numbers = np.empty(len(in_order), np.int64)
        numbers[self._order] = np.where(in_order, is_first.cumsum() - 1, NO_ALARM)
        return numbers

    def are_false(self, is_warning: np.ndarray) -> np.ndarray:
        """Returns whether each alarm was false."""
        return np.bincount(self.alarms(is_warning)[is_warning], self.came_true[is_warning]) == 0

    def false_alarms(self, is_warning: np.ndarray) -> int:
        return int(self.are_false(is_warning).sum())

    def threshold_for(self, scores: np.ndarray, false_alarms: float) -> float:
        """Returns the lowest score from which to warn, for at most so many false alarms. NaN scores never warn."""
        return lowest_threshold(scores, lambda threshold: self.false_alarms(scores >= threshold), false_alarms)


def lowest_threshold(scores: np.ndarray, false_alarms_at: Callable[[float], float], limit: float) -> float:
    """Lowers a threshold through the scores for as long as its false alarms stay within the limit.

    It stops at the threshold that gives the most of them. Below that, alarms only look better by merging, until one
    that never ends is never false. Returns infinity if even the highest score gives too many.
    """
    highest_first = np.sort(scores[~np.isnan(scores)])[::-1]
    if not len(highest_first):
        return np.inf
    ranks = np.geomspace(1, len(highest_first), _CANDIDATE_THRESHOLDS).round().astype(int)
    thresholds = [np.inf]
    counts = [0.0]
    for threshold in np.unique(highest_first[ranks - 1])[::-1].tolist():
        counts.append(false_alarms_at(threshold))
        if counts[-1] > limit:
            return thresholds[-1]
        thresholds.append(threshold)
    return thresholds[int(np.argmax(counts))] if max(counts) else thresholds[(len(thresholds) + 1) // 2]
