"""The state of all tasks, and how it follows bars that are closed early or taken back."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, Self, cast

import msgspec

from ..schemas.tasks import DECISIONS, STANDALONE_TASKS, TASKS
from .decisions.following import OpenCall
from .decisions.monitor import MonitorState, OutcomeTracker
from .events import EVERY_SERIES, EventLog
from .known.log import KnownLog
from .task import KeyedState

_VOID_STEP = ""
"""A call of another step than the library's is void at the next close, so this step voids any call."""

_SNAPSHOT_TASKS = {name: spec for name, spec in TASKS.items() if name not in STANDALONE_TASKS}
"""A standalone task has its own history, so it can go back without a snapshot."""

Snapshot = dict[str, bytes]
"""One series' saved state, by each task's state prefix."""


class EarlyCloses(OutcomeTracker):
    """For each series whose B bar a heartbeat has closed early: its calls and scores, as they were published."""

    def save(self, series: str) -> bytes:
        """Empty once the bar is final."""
        return super().save(series) if series in self else b""

    def add(self, series: str, published: MonitorState) -> None:
        self.states[series] = published
        self.changed.add(series)

    def pop(self, series: str) -> MonitorState:
        self.changed.add(series)
        return self.states.pop(series)


class EarlyRecords(KeyedState):
    """For each series, the ids of the latest records that standalone tasks published before their bar was final."""

    def has(self, record: dict[str, Any]) -> bool:
        return record["id"].encode() in self.states.get(record["series"], b"").split()

    def replace(self, records: list[dict[str, Any]]) -> None:
        """Keeps the ids of these records, in place of their series' earlier ones."""
        ids = defaultdict(list)
        for record in records:
            ids[record["series"]].append(record["id"])
        for series, own in ids.items():
            self.load(series, " ".join(own).encode())
        self.changed.update(ids)


class JumpSnapshots(KeyedState):
    """Each series' state from just before each jump of its clock that may yet be undone, by the time of the jump."""

    def get(self, series: str) -> dict[int, Snapshot]:
        saved = self.save(series) if series in self else b""
        return msgspec.msgpack.decode(saved, type=dict[int, Snapshot]) if saved else {}

    def put(self, series: str, by_time: dict[int, Snapshot]) -> None:
        self.load(series, msgspec.msgpack.encode(by_time) if by_time else b"")
        self.changed.add(series)


class EngineState:
    """All that the engine keeps of each series apart from its bars: events, known inputs, and each task's state.

    Tasks learn only from final bars. A bar that a heartbeat closes early is run on a copy of the state. Once that bar
    is final, the tasks run on it again and publish nothing, so that later records are those that the whole bar gives.
    """

    def __init__(self) -> None:
        self.events = EventLog()
        self.known = KnownLog()
        self.by_task = defaultdict[str, KeyedState](KeyedState)
        self.by_task.update({name: spec.load("state")() for name, spec in TASKS.items()})
        self.outcome_tracker = cast(OutcomeTracker, self.by_task[DECISIONS])
        self.early_closes = EarlyCloses()
        self.early_records = EarlyRecords()
        self.snapshots = JumpSnapshots()

    def copy_of(self, series: Collection[str]) -> Self:
        """A deep copy that has just these series, and nothing of the standalone tasks."""
        copy = type(self)()
        copy.known = self.known  # tasks only read it
        for name in (*series, EVERY_SERIES):
            copy.events.load(name, self.events.save(name))
        for name in series:
            copy._restore(name, self._snapshot(name))
        return copy

    def is_latest_close(self, series: str, time_us: int) -> bool:
        """Whether this was the series' latest final close. Only a rewind brings it again."""
        monitor = self.outcome_tracker.states.get(series)
        return monitor is not None and monitor.time_us == time_us and monitor.age > 0

    def may_have_published(self, series: set[str], from_us: int) -> set[str]:
        """Those of the series that have an early close, or a final one at this time or later."""
        monitors = self.outcome_tracker.states
        early = self.early_closes.states
        return {name for name in series if name in early or (name in monitors and monitors[name].time_us >= from_us)}

    def early_close_us(self, series: str) -> int | None:
        """The time of the series' early close, if its bar is not yet final."""
        published = self.early_closes.states.get(series)
        return published.time_us if published else None

    def adopt_early_close(self, series: str) -> None:
        """Takes the early close as final, for a bar that will never be closed again."""
        self.outcome_tracker.states[series] = self.early_closes.pop(series)
        self.outcome_tracker.changed.add(series)

    def finish_early_close(self, series: str) -> None:
        """Reconciles the early close with the final one, on which the tasks have just run.

        The call that was published gets the outcome record and the score. The final one goes into the drift test.
        """
        final = self.outcome_tracker.states[series]
        published = self.early_closes.pop(series)
        for question in final.by_question() | published.by_question():
            _reconcile(final.of(question), published.of(question))

    def note_jump(self, series: str, from_us: int, remembered_us: Collection[int]) -> None:
        """Takes a snapshot, and drops those of the jumps that the series' clock no longer remembers."""
        by_time = self.snapshots.get(series) | {from_us: self._snapshot(series)}
        self.snapshots.put(series, {time_us: each for time_us, each in by_time.items() if time_us in remembered_us})

    def rewind(self, series: str, start_us: int, end_us: int) -> None:
        """Goes back to within the B bar of these bounds. Calls that have seen a later bar will be void."""
        by_time = self.snapshots.get(series)
        snapshot = next((each for time_us, each in by_time.items() if start_us <= time_us < end_us), None)
        self.snapshots.put(series, {})
        early_us = self.early_close_us(series)
        if early_us is not None and early_us > end_us:
            self.adopt_early_close(series)
        published = self.outcome_tracker.states.get(series)
        if not published or published.time_us < end_us:
            return
        if published.time_us > end_us:
            for state in published.by_question().values():
                state.time_us = end_us
                state.alarm = None
            for call in _all_calls(published):
                call.step = _VOID_STEP
            self.outcome_tracker.changed.add(series)
        if snapshot is not None:  # the jump closed that bar early, as a heartbeat would have
            self._restore(series, snapshot)
            still_open = {call.id for call in _all_calls(published) if call.step != _VOID_STEP}
            for call in _all_calls(self.outcome_tracker.states[series]):
                call.id = call.id if call.id in still_open else ""
            self.early_closes.add(series, published)

    def _snapshot(self, series: str) -> Snapshot:
        states = ((spec.state_prefix, self.by_task[name]) for name, spec in _SNAPSHOT_TASKS.items())
        return {prefix: state.save(series) for prefix, state in states if series in state}

    def _restore(self, series: str, snapshot: Snapshot) -> None:
        for name, spec in _SNAPSHOT_TASKS.items():
            state = self.by_task[name]
            if spec.state_prefix in snapshot or series in state:
                state.load(series, snapshot.get(spec.state_prefix, b""))
                state.changed.add(series)


def _reconcile(final: MonitorState, published: MonitorState) -> None:
    """Brings what was published of one question at an early close into its final state."""
    final.scores = published.scores
    final.reason = published.reason
    final.alarm = published.alarm
    final_calls = [call for call in final.calls if call.time_us == final.time_us]
    published_calls = [call for call in published.calls if call.time_us == final.time_us or call.step == _VOID_STEP]
    if final_calls != published_calls:
        for call in final_calls:
            call.id = ""
        final.calls += [msgspec.structs.replace(call, feeds_drift=False) for call in published_calls if call.id]


def _all_calls(state: MonitorState) -> list[OpenCall]:
    """A series' open calls, of every question."""
    return [call for each in state.by_question().values() for call in each.calls]
