"""The tracker of live calls, against labels worked out from a whole history and tests run a call at a time."""

from itertools import pairwise

import numpy as np
import pytest
from naive_monitor import NaiveDrift, NaiveScaler

from tercet.models.bars import Bars
from tercet.models.bars.grid import ends_after, grid_of
from tercet.models.bars.windows import WindowBatch, WindowStore
from tercet.models.decisions.following import Calls, OpenCall, SeriesRows
from tercet.models.decisions.monitor import OutcomeTracker
from tercet.models.decisions.outcomes import CROSSED, VOID, Closes, label_outcomes
from tercet.schemas.settings import Layout, Question
from tercet.schemas.time import MINUTE_US

LAYOUT = Layout(layers="4m,2m,1m", max_gap="10m")
GRID = grid_of(LAYOUT)
QUESTIONS = {
    "direction": Question(),
    "next tick": Question(horizon=1, entry="next", min_move="0.3"),
    "long": Question(horizon=5, entry="next"),
    "warning": Question(outcome="rises_above:1", horizon=3),
    "low": Question(outcome="falls_below:-1", horizon=2),
}


def random_closes(rng, series=3, minutes=3000):
    """Closes of noise, with short gaps, and long ones that restart a series."""
    kept = (rng.random((minutes, series)) < 0.8) & (rng.random((minutes // 20, series)) < 0.97).repeat(20, axis=0)
    times, owners = kept.nonzero()
    prices = rng.standard_normal((len(times), 3)).round(1)
    columns = [rng.integers(1, 3, len(times)), prices.mean(1), prices[:, 0], prices.max(1), prices.min(1), prices[:, 2]]
    store = WindowStore(LAYOUT)
    for row in range(series):
        store.state.reset(row)
    bars = Bars(owners.copy(), times * MINUTE_US, (times + 1) * MINUTE_US, np.column_stack(columns))
    return WindowBatch.join(list(store.push(bars)))


class Case:
    """Calls at most closes, which come true in some stretches and not in others."""

    def __init__(self, question, seed):
        rng = np.random.default_rng(seed)
        self.question = question
        self.closes = closes = random_closes(rng)
        order = np.argsort(closes.series, kind="stable")
        levels = np.full(len(closes), question.outcome.level.number if question.outcome.is_crossing else np.nan)
        by_series = Closes(closes.series, closes.time_us, closes.age, closes.bar)[order]
        self.labels = label_outcomes(by_series, question, GRID, levels)[np.argsort(order)]
        is_skilled = (np.arange(len(closes)) // 900 % 2 == 0) & (self.labels.actual != VOID)
        self.called = np.where(is_skilled, self.labels.actual, rng.integers(2, size=len(closes)))
        self.confidence = rng.uniform(0.8, 0.99, len(closes))
        is_asked = ~(question.outcome.sign * (closes.reference - levels) > 0)
        self.is_call = is_asked & (rng.random(len(closes)) < 0.8)
        self.borders = [0, *np.unique(rng.integers(1, len(closes), 150)), len(closes)]

    def batches(self, tracker):
        """Yields the first row of each batch, its closes, series and calls. The state is saved and loaded between."""
        for first, stop in pairwise(self.borders):
            batch = self.closes[first:stop]
            rows = np.flatnonzero(self.is_call[first:stop])
            calls = Calls.of([self._call(first + row) for row in rows])
            calls.row[:] = rows
            yield first, batch, SeriesRows.of(list(map(str, batch.series))), calls
            for name in list(tracker.states):
                tracker.load(name, tracker.save(name))

    def _call(self, row):
        time_us = self.closes.time_us[row : row + 1]
        target_us = ends_after(GRID, time_us, self.question.horizon)
        asked = (str(row), time_us[0], target_us[0], "2m", self.question.model_dump_json())
        return OpenCall(*asked, self.called[row], self.confidence[row], 0.3, self.closes.reference[row])

    def scored_at(self):
        """For each close, the calls whose outcomes become known there."""
        scored = {}
        for row in np.flatnonzero(self.is_call & (self.labels.actual != VOID)):
            scored.setdefault((self.closes.series[row], self.labels.until_us[row]), []).append(row)
        ends_us = [self.closes.time_us[self.closes.series == series] for series in range(3)]
        result = {}
        for (series, until_us), rows in scored.items():
            result.setdefault((series, ends_us[series][ends_us[series].searchsorted(until_us)]), []).extend(rows)
        return [result.get(key, []) for key in zip(self.closes.series, self.closes.time_us, strict=True)]


@pytest.mark.parametrize("name", QUESTIONS)
def test_calls_are_scored_and_withheld_as_they_would_be_one_at_a_time(name):
    case = Case(QUESTIONS[name], seed=len(name))
    tracker = OutcomeTracker()
    withheld = []
    outcomes = {}
    for first, batch, rows, calls in case.batches(tracker):
        reasons = np.full(len(batch), "", "U20")
        followed = tracker.update(batch, rows, "2m", reasons, calls, case.question.name)
        withheld += (first + np.flatnonzero(reasons == "drifted")).tolist()
        ended = zip(followed.calls.id[followed.ended], followed.actual[followed.ended], strict=True)
        outcomes |= {int(call_id): actual for call_id, actual in ended if call_id and actual != VOID}

    tests = [NaiveDrift() for _ in range(3)]
    expected = []
    for row, (series, scored) in enumerate(zip(case.closes.series, case.scored_at(), strict=True)):
        for call in scored:
            hit = case.called[call] == case.labels.actual[call]
            tests[series].update(case.called[call], hit, case.confidence[call], 0.3, case.question.horizon)
        is_warning = case.question.outcome.is_warning and case.called[row] == CROSSED
        if case.is_call[row] and tests[series].has_drifted(case.called[row], alone=is_warning):
            expected.append(row)
    assert 200 < len(expected) < 0.8 * case.is_call.sum()
    assert withheld == expected
    published = np.setdiff1d(np.flatnonzero(case.is_call & (case.labels.actual != VOID)), expected)
    assert outcomes == dict(zip(published.tolist(), case.labels.actual[published], strict=True))
    own = published[case.closes.series[published] == 0]
    hit_rate = np.mean(case.called[own] == case.labels.actual[own])
    assert tracker.states["0"].scores == pytest.approx((len(own), case.confidence[own].mean(), hit_rate))


@pytest.mark.parametrize("name", ["direction", "long"])
def test_each_series_learns_as_it_would_one_outcome_at_a_time(name):
    case = Case(QUESTIONS[name], seed=1)
    tracker = OutcomeTracker()
    question = case.question.model_dump_json()
    found = [tracker.recalibrate(batch, rows, "2m", calls, question) for _, batch, rows, calls in case.batches(tracker)]

    overlap = min(case.question.horizon, 4)
    tests = [NaiveDrift() for _ in range(3)]
    scalers = [NaiveScaler() for _ in range(3)]
    expected = []
    for series, scored in zip(case.closes.series, case.scored_at(), strict=True):
        for call in scored:
            hit = case.called[call] == case.labels.actual[call]
            tests[series].update(0, hit, case.confidence[call], 0.3, overlap)
            scalers[series].update(case.confidence[call], hit, overlap)
            if tests[series].has_drifted(0):
                scalers[series] = NaiveScaler()
        expected.append(scalers[series].parameters())
    assert np.ptp(expected, axis=0).min() > 0.1
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-9)


def withheld(question, called, hits, confidence, base_rates):
    """Whether each call is withheld, if they are made at one series' closes in turn and have these results."""
    hits = np.asarray(hits)
    count = len(hits) + question.horizon
    starts_us = np.arange(2 * count) * MINUTE_US
    store = WindowStore(LAYOUT)
    store.state.reset(0)
    values = np.ones((2 * count, 6))
    values[:, 1:] = np.arange(2 * count)[:, None] + 2  # always up, and always above the warning's level
    closes = WindowBatch.join(list(store.push(Bars(0 * starts_us, starts_us, starts_us + MINUTE_US, values))))
    times_us = closes.time_us[: len(hits)]
    calls = Calls.of([OpenCall("", 0, 0, "2m", question.model_dump_json(), 0, 0, 0, 0)] * len(hits))
    calls.row[:] = np.arange(len(hits))
    calls.target_us[:] = ends_after(GRID, times_us, question.horizon)
    calls.outcome[:] = called
    calls.confidence[:] = confidence
    calls.base_rate[:] = np.take(base_rates, called)
    calls.entry[:] = np.where(hits == (calls.outcome == 0), 0, 1e9)
    reasons = np.full(len(closes), "", "U20")
    OutcomeTracker().update(closes, SeriesRows.of(["a"] * len(closes)), "2m", reasons, calls, question.name)
    return reasons[: len(hits)] == "drifted"


@pytest.mark.parametrize("horizon", [1, 5])
def test_calibrated_calls_raise_few_alarms_even_when_they_overlap(horizon):
    rng = np.random.default_rng(0)
    stated = rng.uniform(0.7, 0.99, 20_000)
    hits = rng.random(20_000) < stated
    is_withheld = withheld(Question(horizon=horizon), 0, hits.repeat(horizon), stated.repeat(horizon), [0.5])
    assert np.count_nonzero(np.diff(is_withheld.astype(int)) > 0) <= 1


def test_a_common_outcomes_hits_do_not_hide_a_rare_ones_misses():
    is_common = np.arange(2011) % 201 > 0
    is_withheld = withheld(Question(), is_common * 1, is_common, np.where(is_common, 0.999, 0.9), [0.03, 0.97])
    assert is_withheld[-1]
    assert not is_withheld[is_common].any()


def test_crossings_that_come_unforeseen_do_not_withhold_warnings():
    called = [1 - CROSSED] * 60 + [CROSSED]
    is_withheld = withheld(QUESTIONS["warning"], called, [False] * 61, 0.999, [0.1, 0.9])
    assert is_withheld[-2:].tolist() == [True, False]
