"""Follows each live call to its outcome, and detects when a series' calls have stopped coming true.

The structs here are stored as MessagePack arrays, so the order of their fields is part of the state's format.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from math import log
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Question
from ...schemas.settings.mining import DEFAULT_QUESTION, is_default
from ..bars.rings import B_RING
from ..bars.tables import CLOSE, COUNT, HIGH, LOW, OPEN
from ..bars.windows import WindowBatch
from ..task import KeyedState
from .levels import shared_level
from .outcomes import CROSSED, VOID, classify_outcomes, is_one_tick
from .recalibration import MAX_OVERLAP, PlattScaler
from .records import format_time

_CUSUM_THRESHOLD = log(2000)
# The two hypotheses of the drift test: the share that calls keep of their confidence's excess over the base rate.
_HEALTHY_SHARE = 0.85  # below 1, to allow for a real series' bad days
_DRIFTED_SHARE = 0.3


class _Cusum(Struct, array_like=True):
    """A two-state CUSUM, which adds up the evidence against whichever state it is in."""

    has_drifted: bool = False
    statistic: float = 0.0

    def add(self, log_ratio: float) -> None:
        """Takes one call's log likelihood ratio, which is positive if it speaks for drift."""
        statistic = self.statistic + (-log_ratio if self.has_drifted else log_ratio)
        if statistic >= _CUSUM_THRESHOLD:
            self.has_drifted = not self.has_drifted
        self.statistic = statistic if 0.0 < statistic < _CUSUM_THRESHOLD else 0.0


class DriftDetector(Struct, array_like=True):
    """Detects when one series' calls stop coming true, and when they start again.

    It is Page's CUSUM (1954) of a likelihood ratio. While calls are healthy the ratio's expectation is at most 1, so a
    false alarm takes on average more than 2,000 independent calls, however often it is checked (Lorden, 1971). Each
    outcome has a test too, as a common outcome's hits would hide a rare one's misses.

    >>> detector = DriftDetector()
    >>> for _ in range(20):
    ...     detector.update(outcome=0, hit=False, confidence=0.9, base_rate=0.5, horizon=1)
    >>> detector.has_drifted(0)
    True
    """

    overall: _Cusum = field(default_factory=_Cusum)
    by_outcome: dict[int, _Cusum] = field(default_factory=dict)

    def update(self, outcome: int, hit: bool, confidence: float, base_rate: float, horizon: int) -> None:
        """Takes one scored call. Calls overlap `horizon` deep, so each counts for that much less."""
        healthy_rate = base_rate + _HEALTHY_SHARE * (confidence - base_rate)
        drifted_rate = base_rate + _DRIFTED_SHARE * (confidence - base_rate)
        log_ratio = log(drifted_rate / healthy_rate if hit else (1 - drifted_rate) / (1 - healthy_rate)) / horizon
        self.overall.add(log_ratio)
        if outcome not in self.by_outcome:
            self.by_outcome[outcome] = _Cusum()
        self.by_outcome[outcome].add(log_ratio)

    def has_drifted(self, outcome: int, alone: bool = False) -> bool:
        """Returns whether calls of this outcome are to be withheld.

        A warning is judged `alone`. Crossings that come unforeseen are no reason to withhold those that are foreseen.
        """
        own = self.by_outcome.get(outcome)
        return (own is not None and own.has_drifted) or (self.overall.has_drifted and not alone)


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


class OpenCall(Struct, array_like=True):
    """A call whose horizon has not ended."""

    id: str
    """Empty if the call is scored but was not published, as when the series had drifted."""
    time_us: int
    target_us: int
    step: str
    question: str
    """As JSON: the library may be replaced by one that asks another before the horizon ends."""
    outcome: int
    confidence: float
    base_rate: float
    entry: float
    """The value that the move is measured from."""
    bars: int = 0
    """How many B bars have closed since."""
    reached: float | None = None
    """The latest value or, for a crossing, the furthest. A call that ends with None is void."""
    feeds_drift: bool = True
    """False if a heartbeat closed its bar too soon. The whole bar's call takes its place in the drift test."""
    level: float | None = None
    """For a crossing, its series' own level. None if the question's holds."""
    alarm: str = ""
    """For a warning that was published, the id of its alarm."""


class Alarm(Struct, array_like=True):
    """An unbroken run of published warnings, up to a series' latest close."""

    id: str
    """That of its first call."""
    question: str
    until_us: int
    """The end of its latest warning's horizon. A warning after that, as after a gap, begins a new alarm."""


class Recalibration(Struct, array_like=True):
    """One series' Platt scaler, and the predictions that it is waiting to learn from."""

    question: str
    """As JSON. The scaler outlives a library, but not its question."""
    scaler: PlattScaler = field(default_factory=PlattScaler)
    time_us: int = 0
    age: int = 0
    calls: list[OpenCall] = field(default_factory=list)
    """Each has the model's own probability as its confidence, whether or not that was enough for a call."""
    drift: DriftDetector = field(default_factory=DriftDetector)

    def learn(self, call: OpenCall, hit: bool, horizon: int) -> None:
        """Takes one scored prediction. If the model has stopped working, the scaler starts afresh once it works again.

        Otherwise low confidence would hide the drift from the alerts, and last long after it.
        """
        overlap = min(horizon, MAX_OVERLAP)
        self.drift.update(call.outcome, hit, call.confidence, call.base_rate, overlap)
        if self.drift.overall.has_drifted:
            self.scaler = PlattScaler()
        else:
            self.scaler.update(call.confidence, hit, overlap)


class MonitorState(Struct, array_like=True):
    """One series' open calls, scores and drift test, for one question."""

    time_us: int = 0
    """The time of its latest B close."""
    age: int = 0
    """The `WindowBatch.age` of that close."""
    reason: str = ""
    """Why that close got no call, if it got none."""
    drift: DriftDetector = field(default_factory=DriftDetector)
    scores: Scores = (0, 0.0, 0.0)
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


OutcomesByRow = dict[int, list[dict[str, Any]]]
"""Outcome records, by the row of the close that ended their horizon."""

_encode = msgspec.msgpack.Encoder().encode
decode_monitor_state = msgspec.msgpack.Decoder(MonitorState).decode


class _ParsedQuestion:
    """An open call's question, with what is asked of it at every close worked out once."""

    __slots__ = ("classes", "enters_next", "horizon", "is_warning", "name", "question", "sign")

    def __init__(self, text: str) -> None:
        self.question = question = Question.model_validate_json(text)
        self.name = question.name
        self.horizon = question.horizon
        self.enters_next = question.entry == "next"
        self.sign = question.outcome.sign
        self.is_warning = question.outcome.is_warning
        self.classes = question.outcome.classes


_parse_question = lru_cache(256)(_ParsedQuestion)


@lru_cache(256)
def _spell_out(question: str, step: str, level: float | None) -> str:
    return _parse_question(question).question.spelled_out(step, level)


class OutcomeTracker(KeyedState):
    """The state of the decisions task: each series' open calls, which it follows to their outcomes, and its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[str, MonitorState] = defaultdict(MonitorState)

    def save(self, series: str) -> bytes:
        return _encode(self.states[series])

    def load(self, series: str, saved: bytes) -> None:
        self.states[series] = decode_monitor_state(saved) if saved else MonitorState()

    def recalibrate(
        self, batch: WindowBatch, series: Sequence[str], step: str, samples: Mapping[int, OpenCall], question: str
    ) -> np.ndarray:
        """Returns each row's slope and bias, as learnt from the samples that had ended by then.

        `samples` are the batch's new predictions to learn from, by row. `question` is as JSON.
        """
        parsed = _parse_question(question)
        by_series = {}
        for name in set(series):
            state = self.states[name].of(parsed.name)
            if not state.recalibration or state.recalibration.question != question:
                state.recalibration = Recalibration(question)
            by_series[name] = state.recalibration
        states = [by_series[name] for name in series]
        ended = _advance_calls(states, batch, step, samples)
        actuals = iter(_classify_calls(ended))
        parameters: list[float] = []
        for own, row_calls in zip(states, ended, strict=True):
            for call in row_calls:
                if (actual := next(actuals)) != VOID:
                    own.learn(call, actual == call.outcome, parsed.horizon)
            parameters += own.scaler.parameters()
        return np.reshape(parameters, (-1, 2))

    def update(
        self,
        batch: WindowBatch,
        series: Sequence[str],
        step: str,
        reasons: list[str],
        calls: Mapping[int, OpenCall],
        question: str = DEFAULT_QUESTION,
    ) -> OutcomesByRow:
        """Advances one question's open calls by a batch of closes, and returns the outcomes of those that end.

        `calls` are the batch's new calls, by row. If a series has drifted, its entry in `reasons` becomes `drifted`
        and its call loses its id. That call is followed all the same, so that the series can recover.
        """
        by_series = {name: self.states[name].of(question) for name in dict.fromkeys(series)}
        states = [by_series[name] for name in series]
        self.changed.update(by_series)
        ended = _advance_calls(states, batch, step, calls)
        actuals = iter(_classify_calls(ended))
        records: OutcomesByRow = {}
        for row, state in enumerate(states):
            for call in ended[row]:
                actual = next(actuals)
                parsed = _parse_question(call.question)
                if actual != VOID:
                    _score_call(state, call, actual == call.outcome, parsed.horizon)
                if call.id:
                    records.setdefault(row, []).append(_outcome_record(series[row], call, parsed, actual, step))
            new_call = calls.get(row)
            is_warning = new_call is not None and _is_warning(new_call)
            if new_call and state.drift.has_drifted(new_call.outcome, alone=is_warning):
                reasons[row] = "drifted"
                new_call.id = ""
            state.alarm = _join_alarm(state.alarm, new_call) if is_warning and new_call and new_call.id else None
            state.reason = reasons[row]
        return records

    def update_retired(
        self, batch: WindowBatch, series: Sequence[str], step: str, asked: Collection[str]
    ) -> dict[str, OutcomesByRow]:
        """Like `update`, for each question that is not among those `asked`, so that its open calls get their outcomes.

        Once a series has no such call left, its scores and drift test for that question are forgotten.
        """
        distinct = set(series)
        retired = {DEFAULT_QUESTION}.union(*(self.states[name].questions for name in distinct)).difference(asked)
        outcomes = {}
        for question in retired:
            outcomes[question] = self.update(batch, series, step, ["no_library"] * len(series), {}, question)
            for name in distinct:
                state = self.states[name]
                if state.of(question).calls:
                    continue
                if is_default(question):
                    self.states[name] = MonitorState(state.time_us, state.age, state.reason, questions=state.questions)
                else:
                    del state.questions[question]
        return outcomes


def _is_warning(call: OpenCall) -> bool:
    return call.outcome == CROSSED and _parse_question(call.question).is_warning


def _join_alarm(alarm: Alarm | None, warning: OpenCall) -> Alarm:
    """Makes a warning part of the previous close's alarm, or the first of a new one, and returns that alarm."""
    goes_on = alarm and alarm.question == warning.question and warning.time_us <= alarm.until_us
    warning.alarm = alarm.id if alarm and goes_on else warning.id
    return Alarm(warning.alarm, warning.question, warning.target_us)


def _advance_calls(
    states: Sequence[MonitorState | Recalibration], batch: WindowBatch, step: str, new_calls: Mapping[int, OpenCall]
) -> list[list[OpenCall]]:
    """Gives each row's bar to its series' open calls, and then opens its new call. Returns those that end, by row."""
    ended = []
    columns = (batch.ends_us[:, B_RING, -2], batch.ends_us[:, B_RING, -1], batch.age, batch.bar)
    rows = zip(states, map(new_calls.get, range(len(states))), *map(np.ndarray.tolist, columns), strict=True)
    for state, new_call, previous_us, time_us, age, bar in rows:
        is_unbroken = age > 1 and previous_us == state.time_us
        still_open = []
        ending = []
        for call in state.calls:
            if not is_unbroken or call.step != step:
                call.reached = None
                ending.append(call)
            elif _advance_call(call, time_us, bar):
                ending.append(call)
            else:
                still_open.append(call)
        if new_call is not None:
            still_open.append(new_call)
        state.calls = still_open
        state.time_us = time_us
        state.age = age
        ended.append(ending)
    return ended


def _advance_call(call: OpenCall, time_us: int, bar: list[float]) -> bool:
    """Takes in the next B bar, and returns whether the horizon has ended."""
    question = _parse_question(call.question)
    call.bars += 1
    if question.enters_next and call.bars == 1:
        call.entry = bar[OPEN]
    if not question.sign:
        is_void = question.enters_next and is_one_tick(question.horizon, bar[COUNT])
        call.reached = None if is_void else bar[CLOSE]
        return call.bars == question.horizon
    if time_us <= call.target_us:
        value = bar[LOW if question.sign < 0 else HIGH]
        if call.reached is None or (value < call.reached if question.sign < 0 else value > call.reached):
            call.reached = value
    return time_us >= call.target_us


def _classify_calls(ended: list[list[OpenCall]]) -> list[int]:
    """The actual outcome of each call of each row in turn. They are classified together, as numpy is slow singly."""
    calls = list(chain.from_iterable(ended))
    # None becomes NaN.
    entry = np.array([call.entry for call in calls], float)
    reached = np.array([call.reached for call in calls], float)
    own_levels = np.array([call.level for call in calls], float)
    actuals = np.full(len(calls), VOID)
    for question in {call.question for call in calls}:
        parsed = _parse_question(question).question
        own = np.array([call.question == question and call.reached is not None for call in calls])
        levels = np.where(np.isnan(own_levels[own]), shared_level(parsed), own_levels[own])
        actuals[own] = classify_outcomes(parsed, entry[own], reached[own], levels)
    return actuals.tolist()


def _score_call(state: MonitorState, call: OpenCall, hit: bool, horizon: int) -> None:
    if call.feeds_drift:
        state.drift.update(call.outcome, hit, call.confidence, call.base_rate, horizon)
    if call.id:
        state.scores = _add_scores(state.scores, call.confidence, hit, 1)


def _outcome_record(series: str, call: OpenCall, question: _ParsedQuestion, actual: int, step: str) -> dict[str, Any]:
    """`step` stands in for that of a call which lost its own when it was made void."""
    classes = question.classes
    is_void = actual == VOID
    return {
        "version": RECORD_VERSION,
        "id": call.id,
        "series": series,
        "question": question.name,
        "asked": _spell_out(call.question, call.step or step, call.level),
        "time": format_time(call.time_us),
        "called": classes[call.outcome],
        "confidence": call.confidence,
        "void": is_void,
        "actual": None if is_void else classes[actual],
        "hit": None if is_void else actual == call.outcome,
        "move": None if call.reached is None else call.reached - call.entry,
    }
