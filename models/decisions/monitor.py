"""The state of the decisions task: it scores each live call by its outcome, and withholds those of drifted series.

The structs here are stored as MessagePack arrays, so the order of their fields is part of the state's format.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field

from ...schemas.settings.mining import DEFAULT_QUESTION, is_default
from ..bars.windows import WindowBatch
from ..jit import inlined, kernel
from ..task import KeyedState
from . import drift
from .drift import HAS_BEGUN, HAS_DRIFTED, OVERALL, DriftTests, add_evidence, drift_evidence
from .following import Calls, FollowedCalls, OpenCall, SeriesRows, parse_question
from .outcomes import CROSSED, VOID
from .recalibration import Recalibration, learn

Scores = tuple[float, float, float]


class Scorecard:
    """Running means of the confidence and the hits of scored calls."""

    def __init__(self, calls: float = 0, confidence: float = 0.0, hit_rate: float = 0.0) -> None:
        self.state = (calls, confidence, hit_rate)
        """The number of calls, their mean confidence and their hit rate."""

    def add(self, confidence: float, hit: float, weight: float = 1) -> None:
        """Takes one call, or the means of `weight` calls."""
        self.state = _add_scores(self.state, confidence, hit, weight)


def _add_scores(scores: Scores, confidence: float, hit: float, weight: float) -> Scores:
    calls, mean_confidence, hit_rate = scores
    share = weight / (calls + weight) if weight else 0
    return calls + weight, mean_confidence + share * (confidence - mean_confidence), hit_rate + share * (hit - hit_rate)


_compiled_add_scores = inlined(_add_scores)


class Alarm(Struct, array_like=True):
    """An unbroken run of published warnings, up to a series' latest close."""

    id: str
    """That of its first call."""
    question: str
    until_us: int
    """The end of its latest warning's horizon. A warning after that, as after a gap, begins a new alarm."""


class MonitorState(Struct, array_like=True):
    """One series' open calls, scores and drift test, for one question."""

    time_us: int = 0
    """The time of its latest B close."""
    age: int = 0
    """The `WindowBatch.age` of that close."""
    reason: str = ""
    """Why that close got no call, if it got none."""
    drift: DriftTests = field(default_factory=DriftTests)
    scores: Scores = (0.0, 0.0, 0.0)
    """The state of a `Scorecard` of its published calls."""
    calls: list[OpenCall] = field(default_factory=list)
    questions: "dict[str, MonitorState]" = field(default_factory=dict)
    """A series' stored state is that of the default question, which holds those of the others here, by name."""
    alarm: Alarm | None = None
    recalibration: Recalibration | None = None

    def of(self, question: str) -> "MonitorState":
        """Returns the series' state for a question, and starts one if it has none."""
        if is_default(question):
            return self
        if question not in self.questions:
            self.questions[question] = MonitorState(self.time_us, self.age)
        return self.questions[question]

    def by_question(self) -> "dict[str, MonitorState]":
        """Returns the series' state for each question. The default's is there even if it is not asked."""
        return {DEFAULT_QUESTION: self, **self.questions}


_encode = msgspec.msgpack.Encoder().encode
decode_monitor_state = msgspec.msgpack.Decoder(MonitorState).decode


class OutcomeTracker(KeyedState):
    """The state of the decisions task: each series' open calls, which it follows to their outcomes, and its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[str, MonitorState] = defaultdict(MonitorState)

    def save(self, series: str) -> bytes:
        return _encode(self.states[series])

    def load(self, series: str, saved: bytes) -> None:
        self.states[series] = decode_monitor_state(saved) if saved else MonitorState()

    def recalibrate(self, batch: WindowBatch, rows: SeriesRows, step: str, samples: Calls, question: str) -> np.ndarray:
        """Returns each row's slope and bias, as learnt from the samples that had ended by then.

        `samples` are the batch's new predictions to learn from. `question` is as JSON.
        """
        parsed = parse_question(question)
        states = []
        for state in self._states_of(rows, parsed.name):
            if not state.recalibration or state.recalibration.question != question:
                state.recalibration = Recalibration(question)
            states.append(state.recalibration)
        followed = FollowedCalls(states, rows, batch, step, samples)
        followed.keep_open()
        return learn(states, rows.owners, followed, parsed.horizon)

    def update(
        self, batch: WindowBatch, rows: SeriesRows, step: str, reasons: np.ndarray, calls: Calls, question: str
    ) -> FollowedCalls:
        """Advances one question's open calls by a batch of closes, and returns those that end and the new `calls`.

        If a series has drifted, its entry in `reasons` becomes `drifted` and its call loses its id. That call is
        followed all the same, so that the series can recover.
        """
        states = self._states_of(rows, question)
        self.changed.update(rows.names)
        followed = FollowedCalls(states, rows, batch, step, calls)
        is_warning = np.array([each.outcome.is_warning for each in followed.questions], bool)[followed.asks]
        is_warning &= followed.calls.outcome == CROSSED
        is_withheld = _score_calls(states, rows, followed, is_warning)
        reasons[followed.calls.row[is_withheld]] = "drifted"
        followed.calls.id[is_withheld] = ""
        _join_alarms(states, rows, followed.calls, is_warning & (followed.calls.row >= 0))
        followed.keep_open()
        for state, reason in zip(states, reasons[rows.lasts].tolist(), strict=True):
            state.reason = reason
        return followed

    def update_retired(
        self, batch: WindowBatch, rows: SeriesRows, step: str, asked: Collection[str]
    ) -> dict[str, FollowedCalls]:
        """Like `update`, for each question that is not among those `asked`, so that its open calls get their outcomes.

        Once a series has no such call left, its scores and drift test for that question are forgotten.
        """
        retired = {DEFAULT_QUESTION}.union(*(self.states[name].questions for name in rows.names)).difference(asked)
        outcomes = {}
        for question in retired:
            reasons = np.full(len(batch), "no_library")
            outcomes[question] = self.update(batch, rows, step, reasons, Calls.of([]), question)
            for name in rows.names:
                state = self.states[name]
                if state.of(question).calls:
                    continue
                if is_default(question):
                    self.states[name] = MonitorState(state.time_us, state.age, state.reason, questions=state.questions)
                else:
                    del state.questions[question]
        return outcomes

    def _states_of(self, rows: SeriesRows, question: str) -> list[MonitorState]:
        states = list(map(self.states.__getitem__, rows.names))
        return states if is_default(question) else [state.of(question) for state in states]


def _join_alarms(states: Sequence[MonitorState], rows: SeriesRows, calls: Calls, is_warning: np.ndarray) -> None:
    """Makes each published warning part of the previous close's alarm, or the first of a new one."""
    # By the row that may continue it, which after a series' last is `~owner`.
    alarms = {first: state.alarm for first, state in zip(rows.firsts.tolist(), states, strict=True) if state.alarm}
    warnings = np.flatnonzero(is_warning)
    columns = (calls.row, rows.nexts[calls.row], calls.id, calls.question, calls.time_us, calls.target_us)
    for index, row, next_row, call_id, question, time_us, target_us in zip(
        warnings.tolist(), *(column[warnings].tolist() for column in columns), strict=True
    ):
        if call_id:
            alarm = alarms.get(row)
            goes_on = alarm and alarm.question == question and time_us <= alarm.until_us
            calls.alarm[index] = alarm.id if alarm and goes_on else call_id
            alarms[next_row] = Alarm(calls.alarm[index], question, target_us)
    for owner, state in enumerate(states):
        state.alarm = alarms.get(~owner)


class _Scoring(NamedTuple):
    """What scoring needs of each call of a `FollowedCalls`."""

    row: np.ndarray
    end: np.ndarray
    outcome: np.ndarray
    actual: np.ndarray
    confidence: np.ndarray
    base_rate: np.ndarray
    horizon: np.ndarray
    feeds_drift: np.ndarray
    is_warning: np.ndarray
    has_id: np.ndarray


def _score_calls(
    states: Sequence[MonitorState], rows: SeriesRows, followed: FollowedCalls, is_warning: np.ndarray
) -> np.ndarray:
    """Adds the calls that have ended to their series' scores and drift tests. Returns which new ones are withheld."""
    calls = followed.calls
    is_withheld = np.zeros(len(calls), bool)
    scoring = _Scoring(
        calls.row,
        followed.ends,
        calls.outcome,
        followed.actual,
        calls.confidence,
        calls.base_rate,
        np.array([question.horizon for question in followed.questions], np.int64)[followed.asks],
        calls.feeds_drift,
        is_warning,
        calls.id.astype(bool),
    )
    tests = drift.to_array([state.drift for state in states], calls.outcome.max(initial=0) + 1)
    scores = np.array([state.scores for state in states], float)
    _score_in_order(scoring, followed.ended, rows.owners, tests, scores, is_withheld)
    for state, own_tests, own_scores in zip(
        states, drift.from_array(tests), zip(*scores.T.tolist(), strict=True), strict=True
    ):
        state.drift = own_tests
        state.scores = own_scores
    return is_withheld


@kernel
def _score_in_order(
    calls: _Scoring,
    ended: np.ndarray,
    owners: np.ndarray,
    all_tests: np.ndarray,
    all_scores: np.ndarray,
    is_withheld: np.ndarray,
) -> None:
    """At each row in turn, scores the calls that end there, and then judges the call that is made there."""
    scored = 0
    made = 0
    while made < len(calls.row) and calls.row[made] < 0:
        made += 1
    for row in range(len(owners)):
        tests = all_tests[owners[row]]
        scores = all_scores[owners[row]]
        while scored < len(ended) and calls.end[ended[scored]] == row:
            call = ended[scored]
            scored += 1
            if calls.actual[call] == VOID:
                continue
            hit = calls.actual[call] == calls.outcome[call]
            if calls.feeds_drift[call]:
                log_ratio = drift_evidence(hit, calls.confidence[call], calls.base_rate[call], calls.horizon[call])
                add_evidence(tests[OVERALL], log_ratio)
                add_evidence(tests[calls.outcome[call]], log_ratio)
                tests[calls.outcome[call], HAS_BEGUN] = True
            if calls.has_id[call] and not is_withheld[call]:
                before = scores[0], scores[1], scores[2]
                scores[0], scores[1], scores[2] = _compiled_add_scores(before, calls.confidence[call], hit, 1)
        if made < len(calls.row) and calls.row[made] == row:
            # Crossings that come unforeseen are no reason to withhold those that are foreseen.
            has_drifted_overall = tests[OVERALL, HAS_DRIFTED] > 0 and not calls.is_warning[made]
            is_withheld[made] = has_drifted_overall or tests[calls.outcome[made], HAS_DRIFTED] > 0
            made += 1
