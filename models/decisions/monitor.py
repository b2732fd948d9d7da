"""Tells when calls have stopped coming true, and when they have started again.

It is Page's CUSUM (1954) of a likelihood ratio. While the promise is kept, the ratio's expectation is at most 1, so
however often it is looked at, a false alarm takes on average more than e ** _ALARM independent calls (Lorden, 1971).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import log
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Question
from ...schemas.time import iso
from ..bars.tables import CLOSE, COUNT, HIGH, LOW, OPEN
from ..bars.windows import WindowBatch
from ..task import KeyedState
from .outcomes import VOID, classify_outcomes, is_one_tick

_ALARM = log(2000)
# Shares of a call's stated lead on its base rate. The first allows for the wobble of a real series, and its bad days.
_KEPT = 0.85
_BROKEN = 0.3


class _Test(Struct, array_like=True):
    silenced: bool = False
    evidence: float = 0.0
    """For the opposite of the present state."""

    def add(self, against: float) -> None:
        self.evidence = max(0.0, self.evidence + (-against if self.silenced else against))
        if self.evidence >= _ALARM:
            self.silenced = not self.silenced
            self.evidence = 0.0


class DriftDetector(Struct, array_like=True):
    """One test of all of a series' calls, and one for each outcome, as a common one's hits hide a rare one's misses."""

    whole: _Test = field(default_factory=_Test)
    by_outcome: dict[int, _Test] = field(default_factory=dict)

    def update(self, outcome: int, hit: bool, confidence: float, base_rate: float, horizon: int) -> None:
        """Calls overlap `horizon` deep, so each counts for that much less."""
        kept, broken = (base_rate + share * (confidence - base_rate) for share in (_KEPT, _BROKEN))
        against = log(broken / kept if hit else (1 - broken) / (1 - kept)) / horizon
        self.whole.add(against)
        self.by_outcome.setdefault(outcome, _Test()).add(against)

    def has_drifted(self, outcome: int) -> bool:
        return self.whole.silenced or (outcome in self.by_outcome and self.by_outcome[outcome].silenced)


# MERGED models/proof/scorecard.py: Running scores of calls whose outcome is known.


class Scorecard:
    def __init__(self, calls: float = 0, stated: float = 0.0, hit_rate: float = 0.0) -> None:
        self.state = calls, stated, hit_rate
        """The number of calls, their mean confidence and their hit rate."""

    def add(self, confidence: float, hit: float, weight: float = 1) -> None:
        calls, stated, hit_rate = self.state
        share = weight / (calls + weight) if weight else 0
        self.state = calls + weight, stated + share * (confidence - stated), hit_rate + share * (hit - hit_rate)


# MERGED models/proof/standing.py: What is kept of one series between B closes, beside its bars. It is stored as MessagePack.


class OpenCall(Struct, array_like=True):
    """One whose horizon is still running."""

    id: str
    """Empty for a call that was made in the shadow, and that nobody heard."""
    time_us: int
    target_us: int
    step: str
    question: str
    """As JSON: the library may be replaced by one that asks another before the horizon ends."""
    outcome: int
    confidence: float
    base_rate: float
    entry: float
    bars: int = 0
    """How many B bars have closed since."""
    reached: float | None = None
    feeds_drift: bool = True
    """False if a heartbeat closed its bar too soon. The whole bar's call takes its place in the drift test."""


class MonitorState(Struct, array_like=True):
    time_us: int = 0
    """Of the latest B close."""
    age: int = 0
    reason: str = ""
    """Why that close got no call, if it got none."""
    drift: DriftDetector = field(default_factory=DriftDetector)
    scores: tuple[float, float, float] = (0, 0.0, 0.0)
    """The state of a `Scorecard`."""
    calls: list[OpenCall] = field(default_factory=list)


# MERGED models/proof/docket.py: Follows the open calls of many series to their outcomes.

_question = lru_cache(64)(Question.model_validate_json)
_iso = lru_cache(1024)(iso)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(MonitorState).decode


class OutcomeTracker(KeyedState):
    """The state of the decisions task: each series' open calls, which it follows to their outcomes, and its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[str, MonitorState] = defaultdict(MonitorState)

    def save(self, series: str) -> bytes:
        return _encode(self.states[series])

    def load(self, series: str, saved: bytes) -> None:
        self.states[series] = _decode(saved) if saved else MonitorState()

    def update(
        self,
        occasions: WindowBatch,
        series: Sequence[str],
        step: str,
        reasons: list[str],
        calls: Mapping[int, OpenCall],
    ) -> list[dict[str, Any]]:
        """Returns the outcome records that these closes bring, and turns the reason of a silenced call to `drifted`.

        `calls` are those that the evidence makes, by row. A silenced one is followed all the same, in the shadow.
        """
        standings = [self.states[name] for name in series]
        self.changed.update(series)
        ended: defaultdict[int, list[OpenCall]] = defaultdict(list)
        columns = occasions.ends_us[:, 0, -2:].tolist(), occasions.age.tolist(), occasions.bar.tolist()
        for row, (standing, (before_us, time_us), age, bar) in enumerate(zip(standings, *columns, strict=True)):
            if standing.calls:
                waiting = standing.calls
                standing.calls = []
                for call in waiting:
                    unbroken = age > 1 and before_us == standing.time_us and call.step == step
                    is_over = _advance(call, time_us, bar, unbroken)
                    (ended[row] if is_over else standing.calls).append(call)
            standing.time_us = time_us
            standing.age = age
            if row in calls:
                standing.calls.append(calls[row])

        actuals = _actuals([call for over in ended.values() for call in over])
        records = []
        for row, standing in enumerate(standings):
            for call in ended.get(row, ()):
                actual = actuals[id(call)]
                if actual != VOID:
                    _score(standing, call, actual == call.outcome)
                if call.id:
                    records.append(_record(series[row], call, actual))
            if row in calls and standing.drift.has_drifted(calls[row].outcome):
                reasons[row] = "drifted"
                calls[row].id = ""
            standing.reason = reasons[row]
        return records


def _advance(call: OpenCall, time_us: int, bar: list[float], unbroken: bool) -> bool:
    """Takes in the next B bar, and says whether the horizon is over. It is void if `reached` is then None."""
    question = _question(call.question)
    if not unbroken:
        call.reached = None
        return True
    call.bars += 1
    if call.bars == 1 and question.entry == "next":
        call.entry = bar[OPEN]
    if not question.outcome.is_crossing:
        is_void = question.entry == "next" and is_one_tick(question.horizon, bar[COUNT])
        call.reached = None if is_void else bar[CLOSE]
        return call.bars == question.horizon
    if time_us <= call.target_us:
        value, furthest = (bar[LOW], min) if question.outcome.kind == "below" else (bar[HIGH], max)
        call.reached = value if call.reached is None else furthest(call.reached, value)
    return time_us >= call.target_us


def _actuals(ended: list[OpenCall]) -> dict[int, int]:
    """By each call's identity. They are classified together, as numpy is slow one at a time."""
    actuals = dict.fromkeys(map(id, ended), VOID)
    by_question = defaultdict(list)
    for call in ended:
        if call.reached is not None:
            by_question[call.question].append(call)
    for question, calls in by_question.items():
        entry, reached = np.array([(call.entry, call.reached) for call in calls]).T
        actuals.update(
            zip(map(id, calls), classify_outcomes(_question(question), entry, reached).tolist(), strict=True)
        )
    return actuals


def _score(standing: MonitorState, call: OpenCall, hit: bool) -> None:
    if call.feeds_drift:
        standing.drift.update(call.outcome, hit, call.confidence, call.base_rate, _question(call.question).horizon)
    if call.id:
        card = Scorecard(*standing.scores)
        card.add(call.confidence, hit)
        standing.scores = card.state


def _record(series: str, call: OpenCall, actual: int) -> dict[str, Any]:
    classes = _question(call.question).outcome.classes
    void = actual == VOID
    return {
        "version": RECORD_VERSION,
        "id": call.id,
        "series": series,
        "time": _iso(call.time_us),
        "called": classes[call.outcome],
        "confidence": call.confidence,
        "void": void,
        "actual": None if void else classes[actual],
        "hit": None if void else actual == call.outcome,
        "move": None if call.reached is None else call.reached - call.entry,
    }
