from itertools import groupby

import numpy as np
import pytest

from tercet.models.bars.grid import make_grid
from tercet.models.decisions.outcomes import VOID, Closes, classify_outcomes, label_outcomes
from tercet.schemas.settings import Question
from tercet.schemas.time import HOUR_US, Span


def random_closes(seed):
    """Rows of series, time, age, open, high, low, close and ticks, with skipped bars and fresh starts."""
    rng = np.random.default_rng(seed)
    rows = []
    for series in range(3):
        time = age = 0
        for _ in range(60):
            time += int(rng.choice([1, 1, 1, 2, 5])) * HOUR_US
            age = 1 if rng.random() < 0.05 else age + 1
            values = rng.integers(36, 45, 3).tolist()
            rows.append(
                (series, time, age, values[0], max(values), min(values), values[-1], int(rng.choice([1, 3, 3])))
            )
    return rows


def obvious_outcome(row, after, question):
    _, time, age, _, _, _, close, _ = row
    following = []
    for each in after:
        if each[2] != age + len(following) + 1:
            break
        following.append(each)
    kind = question.outcome.kind
    edges = [edge.number for edge in question.outcome.edges]
    if kind in ("below", "above"):
        end = time + question.horizon * HOUR_US
        inside = [each for each in following if each[1] <= end]
        if not inside or following[-1][1] < end:
            return None
        crossed = any(each[5] < edges[0] if kind == "below" else each[4] > edges[0] for each in inside)
        return kind if crossed else f"not_{kind}"
    if len(following) < question.horizon:
        return None
    if question.entry == "next" and question.horizon == 1 and following[0][7] == 1:
        return None
    entry = following[0][3] if question.entry == "next" else close
    move = following[question.horizon - 1][6] - entry
    if kind == "bands":
        return question.outcome.classes[sum(100 * move >= edge * entry for edge in edges)]
    return "flat" if move == 0 or abs(move) < question.min_move.number else "up" if move > 0 else "down"


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"entry": "next"},
        {"min_move": "2"},
        {"outcome": "bands:-5%,0%,5%"},
        {"outcome": "below:38"},
        {"outcome": "above:42"},
    ],
)
def test_outcomes_equal_their_obvious_twin(asked, horizon):
    question = Question(horizon=horizon, **asked)
    rows = random_closes(horizon)
    table = np.array(rows)
    closes = Closes(table[:, 0], table[:, 1], table[:, 2], np.c_[table[:, 7], np.ones(len(rows)), table[:, 3:7]])
    actual = label_outcomes(closes, question, make_grid(Span.parse("1h"))).actual
    expected = []
    for _, own in groupby(rows, key=lambda row: row[0]):
        series = list(own)
        expected += [obvious_outcome(row, series[index + 1 :], question) for index, row in enumerate(series)]
    assert [None if index == VOID else question.outcome.classes[index] for index in actual] == expected
    assert len(set(expected)) > 2


def test_a_move_of_exactly_the_least_counts_despite_rounding():
    assert classify_outcomes(Question(min_move="0.05"), np.array([1.1]), np.array([1.15])).tolist() == [0]


def test_a_percentage_of_a_negative_value_keeps_its_direction():
    question = Question(outcome="bands:-1%,1%")
    assert classify_outcomes(question, np.full(3, -100.0), np.array([-102, -100.5, -98])).tolist() == [0, 1, 2]
