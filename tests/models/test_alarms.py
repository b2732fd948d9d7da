"""The counting of false alarms, and the threshold for a number of them."""

import numpy as np
import pytest

from tercet.models.decisions.alarms import AlarmCounter
from tercet.models.decisions.outcomes import CROSSED, NOT_CROSSED, Closes, Outcomes

HORIZON = 2


def random_closes(rng, count=600):
    """Those of three series in order of time, with gaps in time and closes that were not asked about."""
    series = rng.integers(3, size=count)
    times = np.arange(count) // 2
    _, rows = np.unique(times * 3 + series, return_index=True)
    ages = np.empty(len(rows), int)
    for number in range(3):
        is_own = series[rows] == number
        ages[is_own] = rng.choice([1, 1, 1, 2], is_own.sum()).cumsum()
    actual = np.where(rng.random(len(rows)) < 0.2, CROSSED, NOT_CROSSED)
    closes = Closes(series[rows], times[rows], ages, np.zeros((len(rows), 6)))
    return closes, Outcomes(times[rows], times[rows] + HORIZON, actual, np.zeros(len(rows)))


def naive_false_alarms(closes, outcomes, is_warning):
    came_true = []
    latest = {}
    for row in np.flatnonzero(is_warning):
        age, time, alarm = latest.get(closes.series[row], (None, 0, None))
        if age != closes.age[row] - 1 or closes.time_us[row] > time + HORIZON:
            alarm = len(came_true)
            came_true.append(False)
        came_true[alarm] |= outcomes.actual[row] == CROSSED
        latest[closes.series[row]] = (closes.age[row], closes.time_us[row], alarm)
    return came_true.count(False)


@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
def test_false_alarms_equal_the_naive_count(share):
    rng = np.random.default_rng(0)
    closes, outcomes = random_closes(rng)
    is_warning = rng.random(len(closes)) < share
    assert AlarmCounter(closes, outcomes).false_alarms(is_warning) == naive_false_alarms(closes, outcomes, is_warning)


def test_a_threshold_keeps_to_its_false_alarms_and_never_escapes_them_by_warning_all_the_time():
    rng = np.random.default_rng(0)
    times = np.arange(2000)
    actual = np.where(rng.random(2000) < 0.05, CROSSED, NOT_CROSSED)
    counter = AlarmCounter(Closes(times * 0, times, times, times), Outcomes(times, times + 1, actual, times))
    scores = rng.random(2000)
    assert counter.false_alarms(scores >= 0) == 0
    assert 45 <= counter.false_alarms(scores >= counter.threshold_for(scores, 50)) <= 50
    assert 0.3 < counter.threshold_for(scores, 2000) < 0.7
    assert counter.threshold_for(np.where(actual == CROSSED, 0.0, 1.0), 0) == np.inf
