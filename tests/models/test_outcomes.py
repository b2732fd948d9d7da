"""Labelling closes with what followed them."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pytest

from tercet.models.bars.grid import make_grid
from tercet.models.decisions.levels import shared_level
from tercet.models.decisions.outcomes import VOID, Closes, classify_outcomes, label_outcomes
from tercet.schemas.settings import Question
from tercet.schemas.time import HOUR_US, Span


class Bar(NamedTuple):
    series: int
    time_us: int
    age: int
    open: int
    high: int
    low: int
    close: int
    ticks: int


def random_bars(seed):
    """Three series of hourly B bars, with skipped bars and restarts."""
    rng = np.random.default_rng(seed)
    bars = []
    for series in range(3):
        time_us = age = 0
        for _ in range(60):
            time_us += int(rng.choice([1, 1, 1, 2, 5])) * HOUR_US
            age = 1 if rng.random() < 0.05 else age + 1
            values = rng.integers(36, 45, 3).tolist()
            ticks = int(rng.choice([1, 3, 3]))
            bars.append(Bar(series, time_us, age, values[0], max(values), min(values), values[-1], ticks))
    return bars


def as_closes(bars):
    series, times_us, ages, *ohlc, ticks = np.array(bars).T
    unused_means = np.ones(len(bars))
    return Closes(series, times_us, ages, np.column_stack([ticks, unused_means, *ohlc]))


def naive_outcome(bar, later_bars, question):
    """The name of the outcome at one close, or None if it is void."""
    following = []
    for later in later_bars:
        if later.age != bar.age + len(following) + 1:
            break
        following.append(later)
    kind = question.outcome.kind
    edges = [edge.number for edge in question.outcome.edges]

    if question.outcome.level:
        level = question.outcome.level.number
        if (kind == "rises_above" and bar.close > level) or (kind == "falls_below" and bar.close < level):
            return None
        end_us = bar.time_us + question.horizon * HOUR_US
        inside = [later for later in following if later.time_us <= end_us]
        if not inside or following[-1].time_us < end_us:
            return None
        crossed = any(later.low < level if kind.endswith("below") else later.high > level for later in inside)
        return question.outcome.classes[0 if crossed else 1]

    if len(following) < question.horizon:
        return None
    if question.entry == "next" and question.horizon == 1 and following[0].ticks == 1:
        return None
    entry = following[0].open if question.entry == "next" else bar.close
    move = following[question.horizon - 1].close - entry
    if kind == "bands":
        return question.outcome.classes[sum(100 * move >= edge * entry for edge in edges)]
    if move == 0 or abs(move) < question.min_move.number:
        return "flat"
    return "up" if move > 0 else "down"


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"entry": "next"},
        {"min_move": "2"},
        {"outcome": "bands:-5%,0%,5%"},
        {"outcome": "below:38"},
        {"outcome": "above:42"},
        {"outcome": "falls_below:38"},
        {"outcome": "rises_above:42"},
    ],
)
def test_outcomes_equal_the_naive_ones(settings, horizon):
    question = Question(horizon=horizon, **settings)
    bars = random_bars(seed=horizon)
    expected = []
    for _, group in groupby(bars, key=lambda bar: bar.series):
        own = list(group)
        expected += [naive_outcome(bar, own[index + 1 :], question) for index, bar in enumerate(own)]

    levels = np.full(len(bars), shared_level(question))
    actual = label_outcomes(as_closes(bars), question, make_grid(Span.parse("1h")), levels).actual
    assert [None if index == VOID else question.outcome.classes[index] for index in actual] == expected
    assert len(set(expected)) > 2


def test_a_move_of_exactly_the_minimum_counts_despite_rounding():
    assert classify_outcomes(Question(min_move="0.05"), np.array([1.1]), np.array([1.15])).tolist() == [0]


def test_a_percentage_of_a_negative_value_keeps_its_direction():
    question = Question(outcome="bands:-1%,1%")
    assert classify_outcomes(question, np.full(3, -100.0), np.array([-102, -100.5, -98])).tolist() == [0, 1, 2]
